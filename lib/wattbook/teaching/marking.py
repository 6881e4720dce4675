"""Marking each task of a notebook by itself, in a process of its own.

An answer that works in the student's notebook must score, and so must one that is right but for another cell. So a
task gets a few chances, each with another selection of the notebook's statements, and scores if any of them passes.
"""

import contextlib
import io
import multiprocessing
import os
import resource
import signal
import tempfile
import warnings
from collections.abc import Iterable, Iterator
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from nbformat import NotebookNode

from wattbook.teaching import checks, slicing
from wattbook.teaching.slicing import Statement

CORRECT = "correct"
TIMED_OUT = "timed out"
CRASHED = "crashed"
MEMORY_BYTES = 6 * 2**30


class Task(NamedTuple):
    """A task of a master: the ids of its two cells, the names that an answer defines, and the code that checks them."""

    answer_id: str
    check_id: str
    names: frozenset[str]
    before: list[Statement]
    solution: list[Statement]
    check: list[Statement]
    given: frozenset[str]  # the text of each statement that the students are handed


class Mark(NamedTuple):
    """How a task fared, such as `CORRECT`, and what the student is told."""

    outcome: str
    message: str


def role(cell: NotebookNode) -> dict[str, Any]:
    """What nbgrader knows of a cell: its `grade_id`, and whether it is a `solution`, is `locked` or gives a `grade`."""
    return cell.metadata.get("nbgrader") or {}


def tasks(master: NotebookNode) -> list[Task]:
    """A master's tasks. Each check belongs to the last answer cell above it."""
    found = []
    program: list[Statement] = []
    before: list[Statement] = []
    solution: list[Statement] = []
    answer_id = ""
    cells = [(cell, slicing.statements(cell.source)) for cell in master.cells if cell.cell_type == "code"]
    given = frozenset(statement.text for _, code in cells for statement in code)
    for cell, code in cells:
        if not role(cell):
            continue
        if role(cell)["grade"] and not role(cell)["solution"]:
            found.append(
                Task(answer_id, role(cell)["grade_id"], _names(solution), before, solution, code, given)
            )
            continue
        if role(cell)["solution"]:
            answer_id = role(cell)["grade_id"]
            before = list(program)
            solution = code
        program += code
    return found


def mark(task: Task, notebook: NotebookNode, timeout_s: float) -> Mark:
    """The mark of one task in a student's notebook, which has that task's check cell."""
    above: list[Statement] = []
    below: list[Statement] = []
    answer: list[Statement] = []
    part = above
    for cell in notebook.cells:
        if role(cell).get("grade_id") == task.check_id:
            part = below
        if cell.cell_type != "code" or role(cell).get("grade"):
            continue
        is_answer = role(cell).get("grade_id") == task.answer_id
        try:
            code = slicing.statements(cell.source)
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            if is_answer:
                return Mark(checks.ERROR, f"The cell with the answer is not valid Python: {error}")
            continue
        part += code
        if is_answer:
            answer = code

    marks: dict[tuple[str, ...], Mark] = {}
    for program in _chances(task, above, below, answer):
        texts = tuple(statement.text for statement in program)
        if texts not in marks:
            marks[texts] = _isolated(task, program, timeout_s)
        if marks[texts].outcome == CORRECT:
            return marks[texts]
    return next(iter(marks.values()))  # the first chance says most about this task alone


def _chances(
    task: Task, above: list[Statement], below: list[Statement], answer: list[Statement]
) -> Iterator[list[Statement]]:
    """The programs to try. `above` and `below` are the statements around the check."""
    # First the answer by itself, with the student's helpers, on the master's setup and its earlier answers.
    masters_names = _names(task.before)
    helpers = [
        statement
        for statement in above + below
        if statement not in answer and masters_names.isdisjoint(statement.sets | statement.changes)
    ]
    by_itself = slicing.needed(task.before + helpers + answer, task.names)
    yield by_itself

    as_it_ran = slicing.needed(above, task.names)
    yield as_it_ran

    after_the_cells_below = slicing.needed(above + below, task.names)
    yield after_the_cells_below

    # Last with all else that the student wrote above, since a call can change what no name shows.
    own = [
        statement
        for statement in above
        if not (statement.is_definition or statement.is_import or statement.text in task.given)
    ]
    if any(statement not in as_it_ran for statement in own):
        read_by_own = task.names.union(*(statement.reads for statement in own))
        needed = slicing.needed(above, read_by_own)
        yield [statement for statement in above if statement in own or statement in needed]


def mark_the_master(task: Task) -> Mark:
    """The mark of the master's own answer. It runs in this process, which loads the kernels for all later ones."""
    return _attempt(task, slicing.needed(task.before + task.solution, task.names))


def _names(program: Iterable[Statement]) -> frozenset[str]:
    return frozenset(name for statement in program for name in statement.sets)


def _attempt(task: Task, program: list[Statement]) -> Mark:
    """Run an answer, and then its check. The check has the master's names, and from the student only the answer."""
    students: dict[str, Any] = {"__name__": "__main__", "display": print}  # every cell has `display`
    masters = dict(students)
    reads = frozenset(name for statement in task.check for name in statement.reads)
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(_Nowhere()):
        for statement in slicing.needed(task.before, reads - task.names):
            exec(statement.code, masters)
        mishap = Mark(checks.NO_ANSWER, f"The notebook does not define `{min(task.names)}`.")
        for statement in program:
            try:
                exec(statement.code, students)
            except (Exception, SystemExit) as error:  # in Jupyter too, a failed cell leaves the others be
                mishap = Mark(checks.ERROR, f"Defining the answer raised {type(error).__name__}: {error}")
        if not task.names <= students.keys():
            return mishap
        masters |= {name: students[name] for name in task.names}
        try:
            for statement in task.check:
                exec(statement.code, masters)
        except checks.NotYet as failure:
            return Mark(failure.outcome, str(failure))
        except Exception as error:  # from a check that does not use `checking`
            return Mark(checks.ERROR, f"{type(error).__name__}: {error}")
    return Mark(CORRECT, "Correct.")


class _Nowhere(io.TextIOBase):
    """A file that forgets what an answer prints."""

    def write(self, text: str) -> int:
        return len(text)


def _isolated(task: Task, program: list[Statement], timeout_s: float) -> Mark:
    """`_attempt` in a copy of this process, so that nothing that the answer does outlasts it."""
    forking = multiprocessing.get_context("fork")
    receiver, sender = forking.Pipe(duplex=False)
    with tempfile.TemporaryDirectory() as folder, receiver:
        process = forking.Process(target=_in_the_copy, args=(task, program, folder, sender))
        process.start()
        sender.close()
        try:
            if not receiver.poll(timeout_s):
                return Mark(
                    TIMED_OUT, f"It had not finished after {timeout_s:g} seconds. Does every loop end?"
                )
            outcome, _, message = receiver.recv_bytes().decode().partition("\n")
            return Mark(outcome, message)
        except EOFError:
            return Mark(CRASHED, "It crashed Python, ended it, or ran out of memory.")
        finally:
            process.kill()
            with contextlib.suppress(ProcessLookupError, PermissionError):  # the group is empty
                os.killpg(int(process.pid or 0), signal.SIGKILL)
            process.join()


def _in_the_copy(task: Task, program: list[Statement], folder: str, sender: Connection) -> None:
    os.setpgid(0, 0)  # so that any process that the answer starts ends with it
    os.chdir(folder)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # standard error
    with contextlib.suppress(ValueError):  # a lower limit is in force already
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    sender.send_bytes("\n".join(_attempt(task, program)).encode(errors="replace"))
