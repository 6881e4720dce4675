import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import nbformat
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


@pytest.mark.parametrize(
    ("policy", "helper"),
    [
        (
            "import enum\nclass Use(enum.IntEnum):\n    ONE = %d\ndef mine(t, s, state):\n    return Use.ONE.value",
            "",
        ),
        ("from helper import pick\ndef mine(t, s, state):\n    return pick()", "def pick():\n    return %d"),
        (
            "import helper\ndef mine(t, s, state):\n    return helper.pick()",
            "N = %d\ndef pick():\n    return N",
        ),
        ("import wattbook as wb\ndef pick(t, s, state):\n    return %d\nmine = wb.policy(pick)", ""),
    ],
    ids=["enum", "helper", "module", "whole policy"],
)
@pytest.mark.parametrize("workers", [1, 2])
def test_an_edit_to_anything_that_a_policy_reads_is_not_stale(
    write, tmp_path, policy, helper, workers, monkeypatch
):
    monkeypatch.syspath_prepend(tmp_path / "in")  # as for a script that lies beside the policy
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    kinds = [servers(1, 1, peak_w=watts)["servers"][0] for watts in (1000, 2000)]
    task = pd.DataFrame({"submit": [0], "duration": 3600, "cores": 1})
    for server in (0, 1):
        write(helper.replace("%d", str(server)), "in/helper.py")
        file = write(policy.replace("%d", str(server)), "in/p.py")
        study = {
            "workloads": [task],
            "clusters": [{"servers": kinds}],
            "policies": [f"{file}:mine"],
            "seeds": 2,
        }
        assert list(wb.sweep(study, tmp_path / "out", workers=workers).total_kwh) == [1 + server] * 2


def test_a_file_named_in_a_list_of_a_notebook_study_is_not_stale(write, tmp_path):
    body = """import pandas as pd, wattbook as wb
wb.Report("n", out_dir).table(pd.DataFrame({"server": [wb.policy(policies[0]).choose(0, 0, 0)]}), "t")"""
    first = nbformat.v4.new_code_cell('out_dir = ""\npolicies = ["auto"]', metadata={"tags": ["parameters"]})
    study = write("notebook: n.ipynb\nparameters: {policies: [[p.py:mine]]}", "in/study.yml")
    nbformat.write(
        nbformat.v4.new_notebook(cells=[first, nbformat.v4.new_code_cell(body)]), study.with_name("n.ipynb")
    )
    write("from helper import N\ndef mine(task, servers, state):\n    return N", "in/p.py")
    for server in (0, 1):
        write(f"N = {server}", "in/helper.py")
        assert list(wb.sweep(study, tmp_path / "out", workers=1).server) == [server]


@pytest.mark.parametrize(
    "damage", ["{}", "", "[]", '{"format": 1, "labels": {}, "rows": []}', '{"format": 1, "ro']
)
def test_a_damaged_run_is_run_again(study, tmp_path, damage):
    table = wb.sweep(study(1), tmp_path / "out", workers=1)
    next(tmp_path.glob("out/runs/*.json")).write_text(damage)
    pd.testing.assert_frame_equal(table, wb.sweep(study(1), tmp_path / "out", workers=1))


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_only_the_allowed_cores_are_used():
    code = """import os, threading, time, wattbook as wb
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
print(wb.study(lambda n: time.sleep(0.02) or threading.get_ident(), n=range(8)).value.nunique())"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "1\n"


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


def until(condition):
    deadline = time.monotonic() + 200
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture
def dask(tmp_path):
    """Starts processes that end with the test: a scheduler on loopback, its workers, and any other command."""
    pytest.importorskip("distributed")
    file = tmp_path / "scheduler.json"
    local = [
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
        "--scheduler-file",
        file,
    ]
    with ExitStack() as stack:

        def start(*words, stderr=subprocess.DEVNULL):
            process = subprocess.Popen([BIN / words[0], *words[1:]], cwd=tmp_path, stderr=stderr, text=True)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        def scheduler(*more):
            process = start("dask", "scheduler", "--port", "0", *local, *more)
            until(lambda: file.exists() and file.stat().st_size)
            return process, json.loads(file.read_text())["address"]

        def worker(*more):
            return start("dask", "worker", "--no-nanny", "--nthreads", "1", *local, *more)

        yield SimpleNamespace(start=start, scheduler=scheduler, worker=worker)


def test_dask_says_that_it_waits_for_a_worker_and_that_the_scheduler_died(study, dask):
    scheduler, address = dask.scheduler()
    driver = dask.start("wattbook", "sweep", study(1), "--scheduler", address, stderr=subprocess.PIPE)
    assert any("has no workers" in line for line in driver.stderr)
    scheduler.kill()
    said = driver.stderr.read()
    assert (driver.wait(), "stopped answering" in said, "Traceback" in said) == (1, True, False), said


def test_a_dask_scheduler_without_wattbook_is_named(study, dask, write, command):
    _, address = dask.scheduler("--preload", write("import sys\nsys.modules['wattbook'] = None\n", "hide.py"))
    assert "without Wattbook" in command("sweep", study(1), "--scheduler", address).stderr


@pytest.mark.thorough
def test_dask_survives_a_killed_worker_and_a_killed_driver(study, dask, tmp_path):
    out, start = tmp_path / "out", dask.start
    _, address = dask.scheduler()
    workers = [dask.worker(), dask.worker()]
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
    dask.worker()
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


WHOLE_SITE = """workloads: {log: {file: jobs.csv, sample: 0.8}}
clusters: {one: c.yml, both: {sites: sites.yml}}
policies: {plain: first-fit, waits: {policy: first-fit, when: "own.py:cleaner_soon"}}
batteries: {none: none, plans: {kwh: 5, kw: 2, dispatch: plan}, own: {kwh: 5, kw: 2, dispatch: "own.py:level"}}
routes: [carbon, "own.py:by_turns"]
series: {carbon: north.csv}
parameters: {start_at: [2023-01-03]}
seeds: 2
baseline: plain
"""
OWN = """import wattbook as wb
HOUR = 3600
def mean(task, state, delay):
    return wb.expected(state.carbon, task.now + delay, task.now + delay + HOUR)
def cleaner_soon(task, state):
    is_worth_it = mean(task, state, HOUR) < 0.95 * mean(task, state, 0)
    return task.now + HOUR if is_worth_it and task.now < task.submit + 3 * HOUR else task.now
def level(site, state):
    return 300 - site.load_w
def by_turns(task, sites):
    return task.number % 2
"""


@pytest.mark.thorough
def test_two_dask_workers_equal_one_process_with_batteries_sites_and_own_functions(
    study, dask, write, command, tmp_path
):
    for name, like in {"north": "germany", "south": "california"}.items():
        carbon = wb.generate_site(like, days=9).carbon
        write(carbon.rename("carbon (gCO2/kWh)").to_csv(), f"in/{name}.csv")
    write("sites: {north: {cluster: c.yml}, south: {cluster: c.yml, supply: sun.csv}}", "in/sites.yml")
    write((500 * wb.generate_site("california", days=9).solar).rename("power (W)").to_csv(), "in/sun.csv")
    write(OWN, "in/own.py")
    file = write(WHOLE_SITE, "in/study.yml")
    _, address = dask.scheduler()
    dask.worker()
    dask.worker()
    with pytest.importorskip("distributed").Client(address) as client:
        client.wait_for_workers(2)
        done = command("sweep", file, "--out", "dask", "--scheduler", address)
        executed = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert done.returncode == 0, done.stderr
    assert min(executed.values()) > 5
    serial = wb.sweep(file, tmp_path / "serial", workers=1)
    assert (tmp_path / "dask/results.csv").read_text() == (tmp_path / "serial/results.csv").read_text()
    for axis in ("cluster", "policy", "battery", "route"):
        assert serial.groupby(axis).carbon_kg.sum().is_unique


def test_a_series_of_the_power_cap_passes_over_the_replay_of_the_log(tmp_path):
    log = pd.DataFrame({"submit": [0, 0], "duration": 600, "cores": 8, "logged_wait": 0})
    study = {
        "workloads": [log],
        "clusters": [{"servers": [{"count": 2, "cores": 8, "idle_w": 100, "peak_w": 300}]}],
        "policies": ["first-fit", "as-it-ran"],
        "series": {"power_cap_w": pd.Series(350.0, [0, 3600])},
    }
    assert list(wb.sweep(study, tmp_path / "out", workers=1).peak_w) == [300, 600]
