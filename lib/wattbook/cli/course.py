"""The commands of `wattbook course`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from wattbook.teaching.course import Course

in_a_course = click.option(
    "--course",
    "folder",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="The course's folder.  [default: ./teaching if there is one, or else here]",
)


def _open(folder: Path | None) -> "Course":
    from wattbook.teaching.course import Course

    return Course(folder or Path("teaching" if Path("teaching").is_dir() else "."))


@click.group()
def course() -> None:
    """Hand out, collect and grade the labs. Each step first takes those that it needs."""


@course.command()
@in_a_course
def hand_out(folder: Path | None) -> None:
    """Make the students' copies of the labs."""
    for path in _open(folder).hand_out():
        click.echo(path)


@course.command()
@click.argument("notebooks", type=click.Path(path_type=Path), metavar="FOLDER")
@in_a_course
def collect(notebooks: Path, folder: Path | None) -> None:
    """Take in a folder of notebooks, each named after its student or in a folder that is."""
    taken, problems = _open(folder).collect(notebooks)
    for line in taken:
        click.echo(line)
    click.echo(
        f"Collected {len(taken)} notebook(s), and left out {len(problems)}. Check the students' names above."
    )
    if problems:
        sys.exit("\n".join(f"Left out {problem}" for problem in problems))


@course.command()
@in_a_course
def grade(folder: Path | None) -> None:
    """Grade what is new or has changed. This runs the students' code."""
    click.echo(f"Graded {_open(folder).grade()} notebook(s).")


@course.command()
@in_a_course
def feedback(folder: Path | None) -> None:
    """Write a page for each student and lab, with the marks and a hint for each miss."""
    click.echo(f"The pages are in {_open(folder).feedback()}")


@course.command()
@in_a_course
def marks(folder: Path | None) -> None:
    """Save the marks as marks.csv and marks-by-task.csv."""
    opened = _open(folder)
    click.echo(opened.marks().drop(columns="note").to_string(index=False))
    click.echo(f"Saved marks.csv and marks-by-task.csv in {opened.folder}")


@course.command()
@click.argument("term", type=click.IntRange(0, 10**9))
@in_a_course
def new_term(term: int, folder: Path | None) -> None:
    """Put the old term's work aside, and hand out labs with new numbers. TERM is a number, such as 2028."""
    archive = _open(folder).new_term(term)
    click.echo(f"The masters score full marks in term {term}, and the students' copies are ready.")
    click.echo(f"The old term's marks and submissions are in {archive}")
