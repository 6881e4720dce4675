"""`wattbook course`: handing out, collecting, grading and starting a new term, with nbgrader underneath.

Each step first takes those that it needs, so they work in any order.
"""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import nbformat
import pandas as pd

from wattbook.core import storing
from wattbook.core.ownership import OwnFiles
from wattbook.errors import InputError
from wattbook.teaching import collecting

CONFIG = "nbgrader_config.py"
MARKS = ["marks.csv", "marks-by-task.csv"]
# All that belongs to one term, apart from the masters.
OF_THE_TERM = [
    "release",
    "submitted",
    "replaced",
    "autograded",
    "feedback",
    "gradebook.db",
    "term.key",
    *MARKS,
]
TERM = re.compile(r"^TERM = (\d+)", re.MULTILINE)


def with_our_programs() -> dict[str, str]:
    """The environment, with this installation's programs first on the PATH, where nbgrader looks for alembic."""
    return os.environ | {"PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])}


class Course:
    """A folder with nbgrader's configuration, and the masters in source/LAB/LAB.ipynb."""

    def __init__(self, folder: Path) -> None:
        if importlib.util.find_spec("nbgrader") is None:
            raise InputError("running a course needs nbgrader: install Wattbook with its `teach` extra")
        self.folder = folder.absolute()
        self.masters = {path.stem: path for path in sorted(self.folder.glob("source/*/*.ipynb"))}
        if not (self.masters and (folder / CONFIG).is_file()):
            raise InputError(
                f"{folder} is not a course, which has {CONFIG} and the masters in source/. "
                "Name the repository's `teaching` folder, or your copy of it, with --course"
            )

    def hand_out(self) -> list[Path]:
        """Make the students' copies, without solutions and hidden tests, and return their paths."""
        self._nbgrader("generate_assignment", "*", "--force")
        return [self.folder / "release" / lab / path.name for lab, path in self.masters.items()]

    def collect(self, folder: Path) -> tuple[int, list[str]]:
        """Copy a folder's notebooks in. Return how many there are, and why each other file was left out.

        A notebook that replaces an earlier one of the same student moves that one to replaced/.
        """
        masters = {lab: nbformat.read(path, 4) for lab, path in self.masters.items()}
        found, problems = collecting.sort(folder, masters)
        for (student, lab), path in found.items():
            target = self.folder / "submitted" / student / lab / f"{lab}.ipynb"
            text = path.read_text(encoding="utf-8-sig")
            if target.exists() and target.read_text(encoding="utf-8") == text:
                continue
            if target.exists():
                kept = self.folder / "replaced" / student / f"{lab}-{datetime.now():%Y%m%d-%H%M%S-%f}.ipynb"
                with storing.replacing(kept) as partial:
                    shutil.copy(target, partial)
            with storing.replacing(target) as partial:
                partial.write_text(text, encoding="utf-8")
        return len(found), problems

    def grade(self) -> int:
        """Grade each submission that is new, or that has changed or whose master has. Return how many that was."""
        if not list(self._submissions()):
            raise InputError(
                f"{self.folder / 'submitted'} has no notebooks yet: run `wattbook course collect FOLDER`"
            )
        stale = [(student, lab) for student, lab in self._submissions() if not self._is_graded(student, lab)]
        if stale:
            self.hand_out()
            for student, lab in stale:
                if (self.folder / "autograded" / student / lab).exists():
                    shutil.rmtree(self.folder / "autograded" / student / lab)
            self._nbgrader("autograde", "*")
        return len(stale)

    def feedback(self) -> Path:
        """Write a page for each student and lab, with the marks and hints, and return their folder."""
        self.grade()
        self._nbgrader("generate_feedback", "*", "--force")
        return self.folder / "feedback"

    def marks(self) -> pd.DataFrame:
        """Save marks.csv, with a row for each student and lab, and marks-by-task.csv. Return the first."""
        self.grade()
        tasks, labs = self._read_gradebook()
        files = OwnFiles(
            self.folder, MARKS, lambda path: path.read_bytes().startswith(b"assignment,duedate,")
        )
        files.refuse_others(MARKS)
        for name, table in zip(MARKS, (labs, tasks), strict=True):
            with files.writing(name) as partial:
                storing.save_table(table, partial)
        return labs

    def new_term(self, term: int) -> Path:
        """Move the old term's work to terms/OLD, which is returned, and hand out the new term's labs.

        First the new masters are graded as a submission elsewhere. Nothing changes unless they score full marks.
        """
        old = self.term()
        archive = self.folder / "terms" / str(old)
        if term == old or (self.folder / "terms" / str(term)).exists():
            raise InputError(f"there has been a term {term} already; choose another number")
        if archive.exists():
            raise InputError(f"{archive} is in the way of term {old}'s marks and submissions; rename it")
        with tempfile.TemporaryDirectory() as name:
            trial = self._trial(Path(name), term)
            if list(self._submissions()) and not (self.folder / MARKS[0]).exists():
                self.marks()
            shutil.copytree(self.folder / "source", archive / "source")
            shutil.copy(self.folder / CONFIG, archive)
            for entry in [*OF_THE_TERM, ".wattbook.json"]:
                if (self.folder / entry).exists():
                    shutil.move(self.folder / entry, archive)
            for lab, path in self.masters.items():
                with storing.replacing(path) as partial:
                    shutil.copyfile(trial.masters[lab], partial)
            shutil.copy(trial.folder / "term.key", self.folder)
        self.hand_out()
        return archive

    def term(self) -> int:
        """The number that the masters' `TERM` has."""
        cells = [cell for path in self.masters.values() for cell in nbformat.read(path, 4).cells]
        terms = [int(number) for cell in cells for number in TERM.findall(cell.source)]
        if not terms:
            raise InputError(f"no master in {self.folder / 'source'} has a line TERM = NUMBER")
        return min(terms)

    def _trial(self, folder: Path, term: int) -> "Course":
        """A copy of the course in a new term, in which the masters have been graded and have scored full marks."""
        shutil.copytree(self.folder / "source", folder / "source")
        shutil.copy(self.folder / CONFIG, folder)
        trial = Course(folder)
        for path in trial.masters.values():
            master = nbformat.read(path, 4)
            for cell in master.cells:
                cell.source = TERM.sub(f"TERM = {term}", cell.source)
            nbformat.write(master, path)
        shutil.copytree(folder / "source", folder / "submitted" / "master")
        try:
            short = trial.marks().query("score < max_score")
        except InputError as error:
            raise InputError(
                f"nothing was changed: {str(error).replace(str(folder), str(self.folder))}"
            ) from None
        if len(short):
            raise InputError(
                f"nothing was changed: the master of {short.lab.iloc[0]} fails: {short.note.iloc[0]}"
            )
        return trial

    def _submissions(self) -> Iterator[tuple[str, str]]:
        for lab in self.masters:
            for path in sorted(self.folder.glob(f"submitted/*/{lab}/{lab}.ipynb")):
                yield path.parent.parent.name, lab

    def _is_graded(self, student: str, lab: str) -> bool:
        graded = self.folder / "autograded" / student / lab / f"{lab}.ipynb"
        sources = [
            self.folder / "submitted" / student / lab / graded.name,
            self.masters[lab],
            self.folder / CONFIG,
        ]
        if not (graded.exists() and (self.folder / "gradebook.db").exists()):
            return False
        # A file's ctime also moves when it is copied in with an old date.
        return graded.stat().st_mtime_ns > max(path.stat().st_ctime_ns for path in sources)

    def _read_gradebook(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The marks by task and by lab. They come from nbgrader's gradebook, so they hold a teacher's corrections."""
        from nbgrader.api import Gradebook

        handed_in = list(self._submissions())
        students = sorted({student for student, _ in handed_in})
        by_task = []
        by_lab = []
        with Gradebook(f"sqlite:///{self.folder / 'gradebook.db'}") as book:
            for lab in dict.fromkeys(lab for _, lab in handed_in):
                for student in students:
                    row = {
                        "student": student,
                        "lab": lab,
                        "score": 0.0,
                        "max_score": book.find_assignment(lab).max_score,
                    }
                    if (student, lab) not in handed_in:
                        by_lab.append(row | {"note": "nothing was handed in"})
                        continue
                    submission = book.find_submission(lab, student)
                    grades = {grade.name: grade for grade in submission.notebooks[0].grades}
                    failures = []
                    for name, (outcome, message) in self._outcomes(student, lab).items():
                        task = name.removeprefix("check_")
                        points = {"score": grades[name].score, "max_score": grades[name].max_score}
                        by_task.append(row | points | {"task": task, "outcome": outcome, "note": message})
                        failures += [] if outcome == "correct" else [f"{task}: {outcome}"]
                    score = max(submission.score - submission.late_submission_penalty, 0.0)
                    by_lab.append(row | {"score": score, "note": "; ".join(failures)})
        columns = ["student", "lab", "task", "score", "max_score", "outcome", "note"]
        return pd.DataFrame(by_task, columns=columns), pd.DataFrame(by_lab)

    def _outcomes(self, student: str, lab: str) -> dict[str, tuple[str, str]]:
        """What the grader wrote beneath each check."""
        outcomes = {}
        for cell in nbformat.read(self.folder / "autograded" / student / lab / f"{lab}.ipynb", 4).cells:
            if cell.metadata.get("nbgrader", {}).get("grade") and cell.get("outputs"):
                said = cell.outputs[-1]
                message = said.get("evalue", said.get("text", "")).strip()
                outcomes[cell.metadata.nbgrader.grade_id] = (said.get("ename", "correct"), message)
        return outcomes

    def _nbgrader(self, *words: str) -> None:
        command = [sys.executable, "-m", "nbgrader", *words, "--log-level=ERROR"]
        done = subprocess.run(
            command, cwd=self.folder, env=with_our_programs(), capture_output=True, text=True
        )
        if done.returncode:
            causes = re.findall(r"^\s*[\w.]+(?:Error|Exception): (.*)", done.stderr, re.MULTILINE)
            places = re.findall(r"error processing (assignment .* for student .*)", done.stderr)
            said = [*places[:3], *causes[-1:]] or done.stderr.strip().splitlines()[-1:]
            raise InputError(f"nbgrader {words[0]} failed: {'; '.join(said)}")
