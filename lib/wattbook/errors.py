"""The errors that a user can put right. The command line prints them without a traceback."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """A file, table or argument cannot be used. The message names the place and the cause."""


class PolicyError(InputError):
    """A policy does not compile, raised, or chose a server that cannot take the task."""


def unknown(what: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a name that is not among those known, with the nearest one as a hint."""
    known = list(known)
    near = difflib.get_close_matches(str(name).lower(), known, n=1)
    hint = f"did you mean {near[0]!r}?" if near else f"choose from {', '.join(known)}"
    return InputError(f"unknown {what} {name!r}; {hint}")
