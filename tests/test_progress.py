"""Long work shows one bar, late, to a person alone, and leaves nothing behind."""

import contextlib
import io
import os
import subprocess
import sys
import time

import nbformat
import pytest

import wattbook as wb
from cases import common_job, servers
from wattbook import progress

KERNEL = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
STUDY = """
import time, wattbook as wb
from wattbook import progress
progress.DELAY_S = 0.1
table = wb.study(lambda seed: time.sleep(PAUSE), seed=range(4))
"""


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def quickly(monkeypatch):
    monkeypatch.setattr(progress, "DELAY_S", 0.0)
    monkeypatch.setattr(progress, "REFRESH_S", 0.005)


def wait_for(text, screen):
    deadline = time.monotonic() + 30
    while text not in screen.getvalue():
        assert time.monotonic() < deadline, screen.getvalue()
        time.sleep(0.005)


def test_inner_work_is_a_note_on_the_one_bar_which_an_error_wipes(quickly):
    with contextlib.redirect_stderr(Terminal()) as screen, pytest.raises(ZeroDivisionError):
        for number in progress.each([1, 0], progress.Work("outer", 2, "runs")):
            with progress.shown(progress.Work("inner", 4, "tasks", lambda: 3)):
                wait_for(f"{1 - number}/2", screen)
                wait_for("inner 75%", screen)
                assert 1 / number
    *lines, wiped, end = screen.getvalue().split("\r")
    assert all(line.startswith("outer") for line in lines if line)
    assert (wiped.strip(), end) == ("", "")
    assert not progress._under_way


def test_short_work_and_a_pipe_show_nothing(monkeypatch):
    with contextlib.redirect_stderr(Terminal()) as screen, progress.shown(progress.Work("short")):
        pass
    monkeypatch.setattr(progress, "DELAY_S", 0.0)
    with contextlib.redirect_stderr(io.StringIO()) as pipe, progress.shown(progress.Work("long")):
        time.sleep(0.02)
    assert screen.getvalue() == pipe.getvalue() == ""


def test_each_kind_of_work_counts_to_its_end(monkeypatch, write, tmp_path):
    drawn = []
    monkeypatch.setattr(progress, "_draw", lambda work, *_: drawn.append(work))
    with contextlib.redirect_stderr(Terminal()):
        tasks = wb.read_workload(write(common_job(30).to_csv(index=False)))
        wb.simulate(tasks, servers(), "first-fit", queue="easy")
        wb.compare(tasks, servers(), ["first-fit", "auto"])
        wb.study(lambda seed: seed, seed=range(3))
        wb.sweep({"workloads": [tasks], "clusters": [servers()], "seeds": 4}, tmp_path / "out", workers=1)
    counts = {work.name: work.so_far() for work in drawn}
    assert counts == {
        "reading jobs.csv": 30,
        "first-fit": 30,
        "compare": 2,
        "metering": 2,
        "study": 3,
        "sweep": 4,
    }


@pytest.mark.thorough
def test_a_real_terminal_gets_the_bar_and_stdout_does_not():
    pty = pytest.importorskip("pty")
    termios = pytest.importorskip("termios")
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    words = [sys.executable, "-c", STUDY.replace("PAUSE", "0.7")]
    done = subprocess.run(words, stdout=subprocess.PIPE, stderr=theirs, check=True)
    shown = os.read(ours, 1 << 16).decode()
    os.close(ours)
    os.close(theirs)
    assert ("study:" in shown, "\n" in shown, done.stdout) == (True, False, b"")


@pytest.mark.thorough
def test_papermill_keeps_no_trace(tmp_path):
    import papermill

    cell = nbformat.v4.new_code_cell(STUDY.replace("PAUSE", "0.7"))
    nbformat.write(nbformat.v4.new_notebook(cells=[cell], metadata=KERNEL), tmp_path / "in.ipynb")
    assert not papermill.execute_notebook(tmp_path / "in.ipynb", None, progress_bar=False).cells[0].outputs


@pytest.mark.thorough
def test_jupyterlab_shows_the_bar_while_the_cell_runs(lab):
    cell = nbformat.v4.new_code_cell(STUDY.replace("PAUSE", "3"))
    nbformat.write(nbformat.v4.new_notebook(cells=[cell], metadata=KERNEL), lab.folder / "long.ipynb")
    lab.open("long.ipynb")
    lab.command("notebook:run-all-cells")
    output = f"{lab.NOTEBOOK}.node.querySelector('.jp-OutputArea').innerText"
    lab.wait(f"{output}.includes('study:')")
    lab.wait(f"{lab.CELLS}[0].executionCount")
    assert not lab.get(output).strip()
