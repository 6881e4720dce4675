"""Sorting a folder of handed-in notebooks by student and lab."""

import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import nbformat
from nbformat import NotebookNode

from wattbook.errors import InputError

MOST_BYTES = 50 * 2**20
# What learning platforms add to a student's name: Moodle to a folder's, and Canvas to a file's.
MOODLE = re.compile(r"_assignsubmission_file_?.*")
CANVAS = re.compile(r"^([a-z]+)_(?:LATE_)?(\d+)_\d+_.*")
# Words that students add to a file's name, as in ann_final2.
NOT_A_NAME = re.compile(
    r"(?<![^\W_])(late|untitled|draft|final|fixed|copy|resubmi[a-z]+|submi[a-z]+|solutions?|notebooks?|v(?=\d))\d*(?![^\W_])",
    re.IGNORECASE,
)


class Submission(NamedTuple):
    student: str
    lab: str


def sort(folder: Path, masters: dict[str, NotebookNode]) -> tuple[dict[Submission, Path], list[str]]:
    """The notebook of each student and lab in a folder, and why each other file was left out."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    candidates = defaultdict(list)
    problems = []
    for path in sorted(folder.rglob("*")):
        inside = path.relative_to(folder)
        if path.is_dir() or any(part.startswith((".", "__MACOSX")) for part in inside.parts):
            continue
        try:
            lab = _lab(_read(path), masters)
            candidates[Submission(_student(inside, list(masters)), lab)].append(path)
        except InputError as error:
            problems.append(f"{path}: {error}")
    found = {}
    for submission, paths in candidates.items():
        if len({path.read_bytes() for path in paths}) == 1:
            found[submission] = paths[0]
        else:
            both = " and ".join(map(str, paths))
            problems.append(f"{both}: each is {submission.student}'s {submission.lab}. Remove all but one")
    return found, problems


def _read(path: Path) -> NotebookNode:
    if path.is_symlink() or path.stat().st_size > MOST_BYTES:
        raise InputError(f"it is a link, or larger than {MOST_BYTES >> 20} MiB")
    try:
        notebook = nbformat.reads(path.read_text(encoding="utf-8-sig"), 4)
        if not all(isinstance(cell.source, str) for cell in notebook.cells):
            raise ValueError
    except (ValueError, AttributeError, TypeError, nbformat.ValidationError):
        raise InputError("it is not a notebook, or it is damaged") from None
    return notebook


def _lab(notebook: NotebookNode, masters: dict[str, NotebookNode]) -> str:
    """The lab whose functions a notebook defines most of. Students rename files, so the name is no guide."""
    shared = {lab: len(_functions(notebook) & _functions(master)) for lab, master in masters.items()}
    best = [lab for lab, count in shared.items() if count == max(shared.values()) > 0]
    if len(best) != 1:
        raise InputError("it is none of the labs")
    return best[0]


def _functions(notebook: NotebookNode) -> set[str]:
    return {name for cell in notebook.cells for name in re.findall(r"^def (\w+)", cell.source, re.MULTILINE)}


def _student(path: Path, labs: list[str]) -> str:
    """The first of a file's folders, or else its own name, that is more than the name of a lab."""
    lab_names = "|".join([*map(re.escape, labs), r"(?<![a-z])lab[ _-]?\d+(?!\d)"])
    for part in [*path.parent.parts, re.sub(r"(?i)\.ipynb.*", "", path.name)]:
        name = CANVAS.sub(r"\1_\2", MOODLE.sub("", part))
        name = re.sub(rf"(?i){lab_names}|\(\d+\)", " ", name)
        name = NOT_A_NAME.sub(" ", name)
        # nbgrader takes a name as a pattern of files, and writes it into CSV as it is.
        words = re.findall(r"[^\W_]+(?:[.-][^\W_]+)*", name.lower())
        if words:
            return "_".join(words)
    raise InputError("its name does not say whose it is. Put it in a folder named after the student")
