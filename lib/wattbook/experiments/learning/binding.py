"""Calling a kernel at every step, without numba's usual check of the arguments' types, which outlasts the kernel."""

from collections.abc import Callable
from typing import Any

import numba

from wattbook import calling, jit

_entries: dict[Callable, Callable] = {}


def call(function: Callable, *arguments: Any) -> Any:
    """Call a function compiled. Every call must have arguments of the same types and layouts as the first."""
    if function not in _entries:
        _entries[function] = function if jit.DISABLED else _entry(function, arguments)
    return _entries[function](*arguments)


def _entry(function: Callable, arguments: tuple) -> Callable:
    kinds = tuple(map(numba.typeof, arguments))
    return calling.entry_point(function, kinds)
