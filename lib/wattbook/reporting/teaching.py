"""For the labs: checking an answer with a hint, and setting up a folder for JupyterLab."""

import logging
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

import wattbook as wb
from wattbook.paths import NOTEBOOKS


def check(answer: Any, expected: Any, hint: str, *mistakes: tuple[Any, str], tolerance: float = 1e-6) -> None:
    """Pass if the numbers agree. Otherwise fail with the advice for a known wrong answer, or with the hint."""
    __tracebackhide__ = True

    def is_answer(value: Any) -> bool:
        try:
            return np.shape(answer) == np.shape(value) and np.allclose(answer, value, rtol=tolerance, atol=0)
        except (TypeError, ValueError):
            return False

    if answer is None:
        raise AssertionError("Your function returned nothing. Does it end with `return`?")
    if not is_answer(expected):
        advice = next((advice for wrong, advice in mistakes if is_answer(wrong)), hint)
        with np.printoptions(legacy="1.25"):  # 0.5 in place of np.float64(0.5)
            raise AssertionError(f"You got {str(answer)[:80]}. {advice}")


def prepare(folder: Path) -> None:
    """Copy the notebooks that the folder lacks, leaving every existing file as it is, and compile the kernels."""
    kept = 0
    for source in sorted(
        path for path in NOTEBOOKS.rglob("*.ipynb") if ".ipynb_checkpoints" not in path.parts
    ):
        target = folder / source.relative_to(NOTEBOOKS)
        if os.path.lexists(target):
            kept += not target.is_file() or target.read_bytes() != source.read_bytes()
        else:
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(source.read_bytes())
    if kept:
        logging.getLogger("wattbook").warning(
            "Kept %d changed notebook(s). Rename one to get a fresh copy.", kept
        )
    _compile()


def _compile() -> None:
    from wattbook.policies.catalogue import POLICIES

    month, wind = wb.generate_month(5, 1), wb.generate_wind(3, start="2015-05-01").power_w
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
        wb.audit(run.schedule, run.tasks, run.cluster)


def launch(folder: Path) -> int:
    """Run JupyterLab on `start_here`, with this environment's kernel."""
    words = [
        sys.executable,
        "-m",
        "jupyterlab",
        "start_here.ipynb",
        "--LabApp.default_url=/lab/tree/start_here.ipynb",
    ]
    words += ["--allow-root"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    with subprocess.Popen(words, cwd=folder, env=os.environ | {"JUPYTER_PREFER_ENV_PATH": "1"}) as server:
        try:
            while True:
                try:
                    return server.wait()
                except KeyboardInterrupt:  # JupyterLab gets it too, and asks whether to stop
                    continue
        finally:
            server.terminate()
