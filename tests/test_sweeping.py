import json
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pandas as pd
import pytest

import wattbook as wb
from cases import common_job, servers

BIN = Path(sys.executable).parent
STUDY = """workloads: {log: {file: jobs.csv, sample: 0.8}}
clusters: [c.yml]
policies: [first-fit, "p.py:mine"]
parameters: {idle_timeout_s: [0, 60]}
seeds: %d
baseline: first-fit
"""
POLICY = (
    "import wattbook as wb\nSTEP = %d\ndef mine(task, servers, state):\n    return task.number * STEP %% 50\n"
)


@pytest.fixture
def study(write):
    write(common_job(2000).to_csv(index=False), "in/jobs.csv")
    write("servers: [{count: 50, cores: 32, idle_w: 100, peak_w: 300}]", "in/c.yml")
    write(POLICY % 1, "in/p.py")
    return lambda seeds: write(STUDY % seeds, "in/study.yml")


def stored(out):
    return {path.name: path.stat().st_mtime_ns for path in out.glob("runs/[!.]*.json")}


def test_a_study_resumes_and_an_edit_is_never_stale(study, write, command, tmp_path):
    out = tmp_path / "results/study"
    assert "Saving in total_kwh against policy first-fit" in command("sweep", study(3)).stdout
    first, table = stored(out), wb.sweep(study(3), out, workers=1)
    assert (len(table), stored(out), (out / "savings.png").exists()) == (12, first, True)
    assert json.loads(next(out.glob("runs/*.json")).read_text())["format"] == 1
    pd.testing.assert_frame_equal(table, wb.sweep(study(3), tmp_path / "serial", workers=1))
    write(POLICY % 25, "in/p.py")
    assert list(wb.sweep(study(3), out, workers=1).total_kwh == table.total_kwh) == [True] * 6 + [False] * 6
    write(common_job(1999).to_csv(index=False), "in/jobs.csv")
    wb.sweep(study(3), out, workers=1)
    assert len(stored(out)) == 12 + 6 + 12


def test_a_failing_run_is_named_and_stops_no_other(study, write, command, tmp_path):
    write("def mine(task, servers, state):\n    return 99\n", "in/p.py")
    done = command("sweep", study(1), "--workers", 1)
    assert done.returncode == 1
    assert "policy=mine, idle_timeout_s=60, seed=0: policy mine chose server 99" in done.stderr
    assert len(pd.read_csv(tmp_path / "results/study/results.csv")) == 2


def test_a_notebook_study(tmp_path):
    table = wb.sweep(
        {"notebook": "your_cluster", "parameters": {"queue": ["fifo"], "timeouts_min": [[0], [5]]}},
        tmp_path,
        workers=1,
    )
    assert list(table.query("table == 'timeouts'").minutes) == [0, 5]


def test_dask_survives_a_killed_worker_and_a_killed_driver(study, tmp_path):
    pytest.importorskip("distributed")
    out, file = tmp_path / "out", tmp_path / "scheduler.json"

    def until(condition):
        deadline = time.monotonic() + 200
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.02)

    with ExitStack() as stack:

        def start(*words):
            process = stack.enter_context(
                subprocess.Popen([BIN / words[0], *words[1:]], cwd=tmp_path, stderr=subprocess.DEVNULL)
            )
            stack.callback(process.kill)
            return process

        local = [
            "--host",
            "127.0.0.1",
            "--no-dashboard",
            "--dashboard-address",
            "127.0.0.1:0",
            "--scheduler-file",
            file,
        ]
        start("dask", "scheduler", "--port", "0", *local)
        until(lambda: file.exists() and file.stat().st_size)
        workers = [start("dask", "worker", "--no-nanny", "--nthreads", "1", *local) for _ in range(2)]
        address = json.loads(file.read_text())["address"]
        sweep = ["wattbook", "sweep", study(150), "--out", out, "--scheduler", address]
        driver = start(*sweep)
        until(lambda: len(stored(out)) > 30)
        driver.kill(), driver.wait()
        finished, driver = stored(out), start(*sweep)
        until(lambda: len(stored(out)) > len(finished) + 30)
        workers[0].kill()
        until(lambda: len(stored(out)) > len(finished) + 90)
        workers[1].kill()  # no copy of the inputs is left on any worker
        assert len(stored(out)) < 600
        start("dask", "worker", "--no-nanny", "--nthreads", "1", *local)
        assert driver.wait(200) == 0
    assert finished.items() <= stored(out).items()
    wb.sweep(study(150), tmp_path / "serial", workers=1)
    assert (out / "results.csv").read_text() == (tmp_path / "serial/results.csv").read_text()


def test_the_baseline_may_be_a_parameters_value(tmp_path):
    cluster = servers(2, 1, peak_w=100)
    tasks = pd.DataFrame({"submit": [0], "duration": 60, "cores": 1})
    study = {"workloads": [tasks], "clusters": [cluster], "parameters": {"awake": ["always", "on-demand"]}}
    for baseline in ("always", {"awake": "always"}):
        wb.sweep(study | {"baseline": baseline}, tmp_path, workers=1)
        assert list(pd.read_csv(tmp_path / "savings.csv")["mean"]) == pytest.approx([50])
