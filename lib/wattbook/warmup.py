"""The warm-up: running small inputs as plain Python while their kernel is not in the cache.

Compiling takes ten seconds or so, and a small run needs less than one without it. A process may spend `budget_s` in
all on such runs. The one that uses it up is undone and made again compiled, so a study loses no more than that.

Only the cache knows whether a kernel is missing. So `compiled_or_plain` notes the arguments and starts to load the
kernel. If the cache lacks it, the cache calls `before_compiling`, which looks at those arguments and may end the loading.
"""

import os
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import cache, partial
from operator import itemgetter
from typing import Any

import numpy as np

from wattbook.errors import InputError

SMALL = 20_000  # the most rows in any array of a small input
SETTING = "WATTBOOK_WARMUP_S"


def _budget_s() -> float:
    """The budget that the environment sets, by default two seconds."""
    given = os.environ.get(SETTING) or "2"
    if not given.replace(".", "", 1).isdecimal():
        raise InputError(f"{SETTING} must be a number of seconds, zero or more, not {given!r}")
    return float(given)


budget_s = _budget_s()  # the CPU seconds that are left
_loading_for: ContextVar[tuple | None] = ContextVar("the arguments of the kernel being loaded", default=None)
_deadline: ContextVar[float | None] = ContextVar("when this thread's plain run must end", default=None)


class _NotWorthCompiling(Exception):
    """Ends the loading of a kernel that is not in the cache."""


def compiled_or_plain(load: Callable[[], Callable], plain: Callable, arguments: tuple) -> Callable:
    """The compiled function that `load` returns, or else a stand-in that tries `plain`.

    The stand-in is given if `load` would have to compile, the `arguments` are small and some budget is left.
    """
    token = _loading_for.set(arguments)
    try:
        return load()
    except _NotWorthCompiling:
        return partial(_try_plain, cache(load), plain)
    finally:
        _loading_for.reset(token)


def before_compiling() -> None:
    """The cache calls this when it lacks a kernel. It raises if plain Python will do."""
    arguments = _loading_for.get()
    if arguments is not None and budget_s > 0 and _suit_plain_python(arguments):
        raise _NotWorthCompiling


def check_the_time() -> None:
    """Long loops call this, through `stopping.stop_if_asked`. It ends a plain run that has used up the budget."""
    deadline = _deadline.get()
    if deadline is not None and time.thread_time() > deadline:
        raise TimeoutError


def _try_plain(load: Callable[[], Callable], plain: Callable, *arguments: Any) -> Any:
    """Call `plain`. If it runs out of time or fails, put the arrays back as they were and call the compiled function."""
    global budget_s
    if budget_s <= 0:
        return load()(*arguments)
    began = time.thread_time()
    arrays = [part for part in _leaves(arguments) if isinstance(part, np.ndarray)]
    saved = [(array, array.copy()) for array in arrays if array.flags.writeable]
    token = _deadline.set(began + budget_s)
    try:
        # Compiled code widens the integers that NumPy lets overflow.
        with np.errstate(all="ignore", over="raise"):
            return plain(*map(_with_quick_fields, arguments))
    except Exception:
        for array, before in saved:
            array[...] = before
    finally:
        _deadline.reset(token)
        budget_s -= time.thread_time() - began
    return load()(*arguments)


def _suit_plain_python(arguments: tuple) -> bool:
    """Whether these are numbers and small arrays. float32 is left out, since numba widens it where NumPy does not."""
    parts = list(_leaves(arguments))
    arrays = [part for part in parts if isinstance(part, np.ndarray)]
    if not arrays or not all(isinstance(part, np.ndarray | np.number | int | float | None) for part in parts):
        return False
    filled = [array for array in arrays if array.size]
    return all(max(array.shape, default=1) <= SMALL and array.dtype != np.float32 for array in filled)


def _with_quick_fields(value: Any) -> Any:
    """The same memory, with fields that Python reads several times as fast as those of a `np.recarray`."""
    if isinstance(value, tuple):
        items = map(_with_quick_fields, value)
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    if isinstance(value, np.ndarray) and value.dtype.names:
        return value.view(_quick_type(value.dtype), _QuickArray)
    return value


class _QuickArray(np.ndarray):
    """An array of records, whose columns are attributes."""

    __slots__ = ()

    def __getattr__(self, name: str) -> np.ndarray:
        if name not in (self.dtype.names or ()):
            raise AttributeError(name)
        return np.asarray(self)[name]


@cache
def _quick_type(dtype: np.dtype) -> np.dtype:
    """The same record, with a property for each field."""

    def field(name: str) -> property:
        return property(itemgetter(name), lambda record, value: record.__setitem__(name, value))

    record = type("QuickRecord", (np.void,), {name: field(name) for name in dtype.names or ()})
    return np.dtype((record, dtype))


def _leaves(value: object) -> Iterator[object]:
    """Everything in a tuple and in the tuples within it."""
    if isinstance(value, tuple):
        for item in value:
            yield from _leaves(item)
    else:
        yield value
