"""The marks as tables. The scores come from nbgrader's gradebook, so they hold a teacher's corrections."""

import itertools
from pathlib import Path
from typing import TYPE_CHECKING, Any

import nbformat
import pandas as pd

from wattbook.teaching.marking import CORRECT, role

if TYPE_CHECKING:
    from nbgrader.api import SubmittedAssignment

TASK_COLUMNS = ["student", "lab", "task", "score", "max_score", "outcome", "note"]


def read(course: Path, handed_in: list[tuple[str, str]]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The marks by task and by lab, for these graded pairs of student and lab."""
    from nbgrader.api import Gradebook

    students = sorted({student for student, _ in handed_in})
    labs = dict.fromkeys(lab for _, lab in handed_in)
    by_task = []
    by_lab = []
    with Gradebook(f"sqlite:///{course / 'gradebook.db'}") as book:
        for lab, student in itertools.product(labs, students):
            score = 0.0
            note = "nothing was handed in"
            if (student, lab) in handed_in:
                submission = book.find_submission(lab, student)
                tasks = _tasks(course / "autograded" / student / lab / f"{lab}.ipynb", submission)
                by_task += [{"student": student, "lab": lab} | task for task in tasks]
                score = max(submission.score - submission.late_submission_penalty, 0.0)
                missed = [task for task in tasks if task["outcome"] != CORRECT]
                note = "; ".join(f"{task['task']}: {task['outcome']}" for task in missed)
            most = book.find_assignment(lab).max_score
            by_lab.append({"student": student, "lab": lab, "score": score, "max_score": most, "note": note})
    return pd.DataFrame(by_task, columns=TASK_COLUMNS), pd.DataFrame(by_lab)


def _tasks(graded: Path, submission: "SubmittedAssignment") -> list[dict[str, Any]]:
    """Each task's points in one of nbgrader's submissions, with what the grader wrote beneath its check."""
    grades = {grade.name: grade for grade in submission.notebooks[0].grades}
    tasks = []
    for cell in nbformat.read(graded, 4).cells:
        grade = grades.get(role(cell).get("grade_id"))
        if grade is None:
            continue
        said = (cell.get("outputs") or [{}])[-1]
        outcome = said.get("ename", CORRECT)
        note = said.get("evalue", said.get("text", "")).strip()
        if grade.manual_score is not None:
            outcome = "marked by hand"
            note = f"The grader gives {grade.auto_score or 0:g} to the present notebook. {note}"
        task = grade.name.removeprefix("check_")
        tasks.append(
            {
                "task": task,
                "score": grade.score,
                "max_score": grade.max_score,
                "outcome": outcome,
                "note": note,
            }
        )
    return tasks
