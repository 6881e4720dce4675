"""`wattbook lab`: a folder of notebooks to work in, and JupyterLab on it."""

import logging
import os
import subprocess
import sys
from pathlib import Path

import wattbook as wb
from wattbook import warmup
from wattbook.paths import NOTEBOOKS


def prepare(folder: Path) -> None:
    """Copy the notebooks that the folder lacks, leaving every existing file as it is, and compile the kernels."""
    kept = 0
    for source in sorted(NOTEBOOKS.rglob("*.ipynb")):
        if ".ipynb_checkpoints" in source.parts:
            continue
        target = folder / source.relative_to(NOTEBOOKS)
        if not os.path.lexists(target):
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(source.read_bytes())
        elif not target.is_file() or target.read_bytes() != source.read_bytes():
            kept += 1
    if kept:
        logging.getLogger("wattbook").warning(
            "Kept %d changed notebook(s). Rename one to get a fresh copy.", kept
        )
    compile_kernels()


def compile_kernels() -> None:
    """Run each engine once, so that its kernels are in the cache."""
    from wattbook.policies.catalogue import POLICIES

    warmup.budget_s = 0.0
    month = wb.generate_month(5, 1)
    wind = wb.generate_wind(3, start="2015-05-01").power_w
    runs = [
        wb.simulate(wb.generate_workload(scale=0.001), "eats", name)
        for name, record in POLICIES.items()
        if record.engine == "event"
    ]
    runs += [
        wb.simulate(wb.generate_bags(5), "dvs", "edf-dvs"),
        wb.simulate(month, "wind", "cp-a", supply=wind),
    ]
    for run in runs:
        run.summary()
        for own in run.runs.values():
            wb.audit(own.schedule, own.tasks, own.cluster)


def launch(folder: Path) -> int:
    """Run JupyterLab on `start_here`, with this environment's kernel."""
    words = [
        sys.executable,
        "-m",
        "jupyterlab",
        "start_here.ipynb",
        "--LabApp.default_url=/lab/tree/start_here.ipynb",
    ]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        words.append("--allow-root")
    with subprocess.Popen(words, cwd=folder, env=os.environ | {"JUPYTER_PREFER_ENV_PATH": "1"}) as server:
        try:
            while True:
                try:
                    return server.wait()
                except KeyboardInterrupt:  # JupyterLab gets it too, and asks whether to stop
                    continue
        finally:
            server.terminate()
