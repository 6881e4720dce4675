import os
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pandas as pd
import pytest

from wattbook.paths import NOTEBOOKS

COURSE = Path(__file__).parent.parent / "teaching"
LABS = sorted(path.name for path in (COURSE / "source").iterdir())
WRONG = {
    "lab1_power": ("server_w", "lambda u, idle, peak: idle + peak * u", "peak minus idle"),
    "lab2_queues": ("replicate", "lambda *given: [0.21] * 8", "its own seed"),
    "lab3_dvs": ("level", "lambda need: min(s for s in VOLTS if s >= need)", "rounding error"),
    "lab4_wind": ("split", "lambda t, now: (t[t.submit <= now], t[t.submit > now])", "still running"),
    "lab5_scheduler": ("mine", "lambda task, servers, state: wb.first_fit(task, servers, state)", "Not yet"),
}


def master(lab):
    return nbformat.read(COURSE / "source" / lab / f"{lab}.ipynb", 4)


def test_a_class_of_three_is_graded_end_to_end(tmp_path):
    pytest.importorskip("nbgrader")
    shutil.copytree(COURSE / "source", tmp_path / "source")
    shutil.copy(COURSE / "nbgrader_config.py", tmp_path)

    def nbgrader(*words):
        environment = os.environ | {"JUPYTER_PREFER_ENV_PATH": "1"}
        environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        subprocess.run(
            [Path(sys.executable).with_name("nbgrader"), *words], cwd=tmp_path, check=True, env=environment
        )

    nbgrader("generate_assignment", "*")
    for lab in LABS:
        released = nbformat.read(tmp_path / "release" / lab / f"{lab}.ipynb", 4)
        sources = [cell.source for cell in released.cells]
        assert sources == [
            cell.source for cell in nbformat.read(NOTEBOOKS / "labs" / f"{lab}.ipynb", 4).cells
        ], "run `make labs`"
        assert not any(
            word in text for text in sources for word in ("SOLUTION", "HIDDEN", "other numbers too")
        )
        solved, slipped, (name, wrong, _) = master(lab), master(lab), WRONG[lab]
        next(
            cell for cell in slipped.cells if cell.source.startswith(f"def {name}(")
        ).source = f"{name} = {wrong}"
        for student, notebook in {"solved": solved, "blank": released, "slipped": slipped}.items():
            (tmp_path / "submitted" / student / lab).mkdir(parents=True)
            nbformat.write(notebook, tmp_path / "submitted" / student / lab / f"{lab}.ipynb")
    nbgrader("autograde", "*")
    nbgrader("export", "--to", "marks.csv")
    marks = (
        pd.read_csv(tmp_path / "marks.csv")
        .eval("share = score / max_score")
        .pivot(index="assignment", columns="student_id", values="share")
    )
    assert marks[["solved", "blank"]].to_numpy().tolist() == [[1, 0]] * len(LABS)
    assert marks.slipped.between(0.4, 0.9).all()
    for lab, (_, _, hint) in WRONG.items():
        cells = nbformat.read(tmp_path / "autograded" / "slipped" / lab / f"{lab}.ipynb", 4).cells
        assert any(hint in output.get("evalue", "") for cell in cells for output in cell.get("outputs", []))


def test_lab_never_overwrites_an_edit(command, write, tmp_path):
    mine = write("my work", "my lab/labs/lab1_power.ipynb")
    done = command("lab", "my lab", "--no-launch")
    assert (done.returncode, mine.read_text()) == (0, "my work")
    assert "Kept 1" in done.stderr
    assert (tmp_path / "my lab/papers/eats.ipynb").exists()
