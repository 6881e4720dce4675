"""The steps that `nbgrader autograde` takes with a lab. A course's nbgrader_config.py names them."""

import copy
import functools
import re
import secrets
from pathlib import Path
from typing import Any

import nbformat
from nbformat import NotebookNode
from nbgrader.coursedir import CourseDirectory
from nbgrader.preprocessors import NbGraderPreprocessor
from traitlets import Float

from wattbook.errors import InputError
from wattbook.teaching import checks, marking
from wattbook.teaching.course import KEY_FILE
from wattbook.teaching.marking import role

HIDDEN_TESTS = re.compile(r"\n[^\n]*BEGIN HIDDEN TESTS.*?END HIDDEN TESTS[^\n]*", re.DOTALL)
Resources = dict[str, Any]


class WithMaster(NbGraderPreprocessor):
    """A step that needs the teacher's own copy of the lab."""

    def master(self, resources: Resources) -> Path:
        """The master of the notebook that is being graded."""
        course = CourseDirectory(config=self.config)
        folder = course.format_path(course.source_directory, ".", resources["nbgrader"]["assignment"])
        return Path(folder, f"{resources['nbgrader']['notebook']}.ipynb")


class RestoreCells(WithMaster):
    """Undo what editing does to a lab's own cells: copies, changes, deleted checks and lost metadata."""

    def preprocess(self, nb: NotebookNode, resources: Resources) -> tuple[NotebookNode, Resources]:
        master = nbformat.read(self.master(resources), 4)
        originals = {role(cell)["grade_id"]: cell for cell in master.cells if role(cell)}
        cells = []
        for cell in reversed(nb.cells):  # of several copies, the last is the one that counts
            original = originals.pop(str(role(cell).get("grade_id")), None)
            cell.metadata.pop("nbgrader", None)
            if original is None:
                cells.append(cell)
            elif role(original)["solution"]:
                cell.metadata.nbgrader = copy.deepcopy(role(original))
                cells.append(cell)
            elif role(original)["grade"] or cell.source == original.source:
                cells.append(original)
            else:  # what the student added to the setup may be needed
                cells += [cell, original]
        lost_checks = [cell for cell in originals.values() if role(cell)["grade"]]
        nb.cells = cells[::-1] + lost_checks
        nb.nbformat_minor = 5
        for number, cell in enumerate(nb.cells):
            cell.id = f"cell-{number}"
            if cell.cell_type != "code":  # a student's HTML must not run in the teacher's browser
                cell.source = cell.source.replace("<", "&lt;")
                cell.pop("attachments", None)
        return nb, resources


class GradeEachTask(WithMaster):
    """In place of running the notebook, mark each task by itself, and write what happened beneath its check."""

    timeout = Float(60, help="The seconds that a task may take.").tag(config=True)

    def preprocess(self, nb: NotebookNode, resources: Resources) -> tuple[NotebookNode, Resources]:
        checks.course_key.set(key(Path(CourseDirectory(config=self.config).root)))
        cells = {role(cell).get("grade_id"): cell for cell in nb.cells}
        for task in proven_tasks(self.master(resources)):
            mark = marking.mark(task, nb, self.timeout)
            cell = cells[task.check_id]
            cell.source = HIDDEN_TESTS.sub("", cell.source)  # the feedback shows this notebook
            cell.outputs = [_output(mark)]
        return nb, resources


def key(course: Path) -> str:
    """The secret that seeds the hidden tests, which is made on first use. Without it they cannot be foreseen."""
    file = course / KEY_FILE
    if not file.exists():
        file.write_text(secrets.token_hex(16) + "\n", encoding="utf-8")
    return file.read_text(encoding="utf-8").strip()


@functools.cache
def proven_tasks(master: Path) -> list[marking.Task]:
    """A master's tasks, once its own answers have passed. Nobody is marked by a test that the master fails."""
    tasks = marking.tasks(nbformat.read(master, 4))
    for task in tasks:
        mark = marking.mark_the_master(task)
        if mark.outcome != marking.CORRECT:
            raise InputError(f"{master}: its own answer fails {task.check_id}: {mark.message}")
    return tasks


def _output(mark: marking.Mark) -> NotebookNode:
    """nbgrader gives a check its points unless an error stands beneath it."""
    if mark.outcome == marking.CORRECT:
        return nbformat.v4.new_output("stream", name="stdout", text=mark.message + "\n")
    line = f"{mark.outcome.capitalize()}. {mark.message}"
    return nbformat.v4.new_output("error", ename=mark.outcome, evalue=mark.message, traceback=[line])
