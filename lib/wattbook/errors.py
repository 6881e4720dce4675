"""The errors that a user can put right. The command line prints them without a traceback."""

import difflib
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

OUT_OF_MEMORY = (
    "out of memory. A run needs about 150 bytes a task: read less with --start, --end, --sample or "
    "--max-instances, or use a machine with more"
)


class InputError(ValueError):
    """A file, table or argument cannot be used. The message names the place and the cause."""

    def _render_traceback_(self) -> list[str]:
        """What Jupyter shows in place of a traceback through the library."""
        return [f"{type(self).__name__}: {self}"]


class PolicyError(InputError):
    """A policy does not compile, raised, or chose a server that cannot take the task."""


@contextmanager
def about(place: object) -> Iterator[None]:
    """Begin any `InputError` with the file or site that it is about."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{place}: {error}") from error.__cause__


def unknown(what: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a name that is not among those known, with the nearest one as a hint."""
    known = list(known)
    near = difflib.get_close_matches(str(name).lower(), known, n=1)
    if near:
        return InputError(f"unknown {what} {name!r}; did you mean {near[0]!r}?")
    advice = f"choose from {', '.join(known)}" if known else "it has none"
    return InputError(f"unknown {what} {name!r}; {advice}")


def line_in(file: str, error: BaseException) -> str:
    """The last line of a file that an error passed through, as a phrase."""
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
    return f", line {lines[-1]}" if lines else ""
