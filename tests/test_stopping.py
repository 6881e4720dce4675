"""Any run stops when asked, and compiled code survives a damaged cache and a user's own use of numba."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numba
import pytest
from jupyter_client.manager import start_new_kernel

import wattbook as wb
from cases import jobs, servers
from wattbook import jit

ENDLESS = """
def spin(task, servers, state):
    s = 0
    print("spinning")
    while not servers[s].awake:
        s = (s + 1) % len(servers)
    return s
"""
SETUP = f"""{ENDLESS}
import pandas as pd, wattbook as wb
tasks = pd.DataFrame({{"submit": [0], "duration": 60, "cores": 1}})
"""
WATTBOOK = Path(sys.executable).with_name("wattbook")
SIMULATE = [WATTBOOK, "simulate", "jobs.csv", "--policy", "p.py:spin"]


def python(code):
    return [sys.executable, "-c", SETUP + code]


@pytest.mark.parametrize(
    ("words", "stop"),
    [
        (SIMULATE, signal.SIGINT),
        (SIMULATE, signal.SIGTERM),
        ([WATTBOOK, "sweep", "study.yml", "--workers", "2"], signal.SIGINT),
        (python("wb.study(lambda n: wb.simulate(tasks, 'eats', spin), n=range(9))"), signal.SIGINT),
        (
            python("wb.study(lambda n: wb.simulate(tasks, 'eats', spin, compiled=False), n=[0])"),
            signal.SIGINT,
        ),
    ],
    ids=["Ctrl-C", "SIGTERM", "sweep", "study", "uncompiled study"],
)
def test_an_endless_policy_stops(write, tmp_path, words, stop):
    write("submit,duration,cores\n0,60,1\n")
    write(ENDLESS, "p.py")
    write("workloads: [jobs.csv]\npolicies: [p.py:spin]\nseeds: 4", "study.yml")
    with subprocess.Popen(
        words,
        cwd=tmp_path,
        env=os.environ | {"PYTHONUNBUFFERED": "1"},
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            assert process.stdout.readline().startswith(b"spinning")
            process.send_signal(stop)
            process.communicate(timeout=60)  # returns only once every worker has let go of the pipe too
        finally:
            process.kill()
    assert process.returncode not in (0, -signal.SIGKILL)


def test_jupyters_stop_button_ends_the_loop_and_the_kernel_goes_on():
    manager, client = start_new_kernel()
    try:
        client.execute(SETUP + "wb.simulate(tasks, 'eats', spin)")
        while "spinning" not in str(client.get_iopub_msg(timeout=200)["content"].get("text")):
            pass
        time.sleep(0.2)
        manager.interrupt_kernel()
        assert client.get_shell_msg(timeout=60)["content"]["ename"] == "KeyboardInterrupt"
        after = """import threading, time
time.sleep(0.5)
assert not [thread for thread in threading.enumerate() if "(work)" in thread.name]
assert wb.simulate(tasks, "eats").summary().completed == 1"""
        time.sleep(0.5)  # a kernel drops the requests that arrive just after an error
        assert client.execute_interactive(after, timeout=200)["content"]["status"] == "ok"
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def double(x):
    return 2 * x


@pytest.mark.parametrize("kind", ["nbi", "nbc"])
@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_damaged_cache_heals(monkeypatch, tmp_path, kind, kept):
    monkeypatch.setattr(jit, "_FOLDER", str(tmp_path))
    jit.kernel(double)(1)
    (file,) = tmp_path.rglob(f"*.{kind}")
    file.write_bytes(file.read_bytes()[: int(kept * file.stat().st_size)])
    healed, reloaded = jit.kernel(double), jit.kernel(double)
    assert (healed(2), reloaded(3), sum(reloaded.stats.cache_hits.values())) == (4, 6, 1)


def test_a_users_own_object_mode_works():
    wb.simulate(jobs((0, 1, 1)), servers())

    @numba.njit
    def through_python(x):
        with numba.objmode(y="float64"):
            y = float(str(x))
        return y

    assert through_python(2.5) == 2.5


def test_every_engine_runs_with_numba_switched_off():
    code = """
tasks = tasks.assign(deadline=900, latency=0, use_estimate=0.4)
wind = pd.Series(9000, range(-600, 9000, 600))
table = wb.compare(tasks, "dvs", ["eats", "edf-dvs", "cp-a", "follow-wind", lambda t, s, state: 0], supply=wind)
print(table.total_kwh.tolist())"""
    plain, compiled = (
        eval(subprocess.check_output(python(code), env=os.environ | {"NUMBA_DISABLE_JIT": flag}))
        for flag in "10"
    )
    assert plain == pytest.approx(compiled)


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on memory that is enforced")
def test_running_out_of_memory_is_one_line(command, write):
    import resource

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (1_500_000_000,) * 2)

    write("M1,45000000,j_1,1,Terminated,100,200,100,0.5\n", "batch_task.csv")
    done = command("simulate", "batch_task.csv", preexec_fn=cap)
    assert (done.returncode, "Error: out of memory" in done.stderr) == (1, True)
