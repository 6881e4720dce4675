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
from wattbook.teaching import collecting, gradebook

CONFIG = "nbgrader_config.py"
KEY_FILE = "term.key"
MARKS = ["marks.csv", "marks-by-task.csv"]
# All that belongs to one term, apart from the masters.
OF_THE_TERM = [
    "release",
    "submitted",
    "replaced",
    "autograded",
    "feedback",
    "gradebook.db",
    KEY_FILE,
    *MARKS,
]
REGRADING = (
    "to grade that lab afresh with its new tasks, run `nbgrader db assignment remove LAB --force` in the course's "
    "folder, which forgets the marks that you changed by hand"
)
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

    def collect(self, folder: Path) -> tuple[list[str], list[str]]:
        """Copy a folder's notebooks in. Return a line on each that was taken, and on each file that was left out.

        A notebook that replaces an earlier one of the same student moves that one to replaced/.
        """
        masters = {lab: nbformat.read(path, 4) for lab, path in self.masters.items()}
        found, problems = collecting.sort(folder, masters)
        taken = []
        for (student, lab), path in found.items():
            target = self.folder / "submitted" / student / lab / f"{lab}.ipynb"
            replaced = self.folder / "replaced" / student
            text = path.read_text(encoding="utf-8-sig")
            line = f"{path}: {student}, {lab}"
            if target.exists() and target.read_text(encoding="utf-8") == text:
                taken.append(f"{line}, as before")
                continue
            if any(old.read_text(encoding="utf-8") == text for old in replaced.glob(f"{lab}-*.ipynb")):
                problems.append(f"{path}: {student} has handed in a later {lab} since")
                continue
            if target.exists():
                earlier = replaced / f"{lab}-{datetime.now():%Y%m%d-%H%M%S-%f}.ipynb"
                with storing.replacing(earlier) as partial:
                    shutil.copy(target, partial)
                line += ", in place of an earlier one"
            with storing.replacing(target) as partial:
                partial.write_text(text, encoding="utf-8")
            taken.append(line)
        return taken, problems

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
        tasks, labs = gradebook.read(self.folder, list(self._submissions()))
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
            if list(self._submissions()):
                self.marks()
            shutil.copytree(self.folder / "source", archive / "source")
            shutil.copy(self.folder / CONFIG, archive)
            for entry in [*OF_THE_TERM, ".wattbook.json"]:
                if (self.folder / entry).exists():
                    shutil.move(self.folder / entry, archive)
            for lab, path in self.masters.items():
                with storing.replacing(path) as partial:
                    shutil.copyfile(trial.masters[lab], partial)
            shutil.copy(trial.folder / KEY_FILE, self.folder)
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
        """The student and the lab of each notebook that was handed in."""
        for lab in self.masters:
            for path in sorted(self.folder.glob(f"submitted/*/{lab}/{lab}.ipynb")):
                yield path.parent.parent.name, lab

    def _is_graded(self, student: str, lab: str) -> bool:
        """Whether the graded notebook is newer than all that its marks depend on."""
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

    def _nbgrader(self, *words: str) -> None:
        """Run one of nbgrader's commands, and turn its failure into one line."""
        command = [sys.executable, "-m", "nbgrader", *words, "--log-level=ERROR"]
        done = subprocess.run(
            command, cwd=self.folder, env=with_our_programs(), capture_output=True, text=True
        )
        if done.returncode:
            causes = re.findall(r"^\s*[\w.]+(?:Error|Exception): (.*)", done.stderr, re.MULTILINE)
            places = re.findall(r"error processing (assignment .* for student .*)", done.stderr)
            said = [*places[:3], *causes[-1:]] or done.stderr.strip().splitlines()[-1:]
            if "Cannot add or remove cells" in done.stderr:
                said.append(REGRADING)
            raise InputError(f"nbgrader {words[0]} failed: {'; '.join(said)}")
