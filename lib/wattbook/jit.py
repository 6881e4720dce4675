"""How kernels are compiled and cached.

A *kernel* is a compiled function that Python calls. The functions that a kernel calls are marked `jitable` or
`inlined`. They stay plain Python, and are compiled as part of each kernel that uses them.

numba notices a change to a kernel's own file, but not to a file that the kernel calls into. So the cache
folder is named after every source file that holds compiled code, and an edit to any of them starts afresh.
"""

import hashlib
import logging
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.extending import register_jitable

from wattbook import numba_internals, warmup
from wattbook.numba_internals import Dispatcher, NumbaType, Signature, reference_counting
from wattbook.paths import CACHE, PACKAGE

F = TypeVar("F", bound=Callable[..., Any])

DISABLED = bool(numba.config.DISABLE_JIT)  # by NUMBA_DISABLE_JIT=1: everything then runs as plain Python


def compiled_sources() -> dict[Path, bytes]:
    """The files that decide what a kernel's code is: `numba_internals`, and those that mention it or this module."""
    sources = {}
    for path in sorted(PACKAGE.rglob("*.py")):
        text = path.read_bytes()
        if path.stem == "numba_internals" or b"numba_internals" in text or b"wattbook.jit" in text:
            sources[path] = text
    return sources


_digest = hashlib.sha256(b"".join(compiled_sources().values())).hexdigest()
_FOLDER = str(CACHE / "kernels" / _digest[:16])


def kernel(
    function: Callable,
    signature: Signature | tuple[NumbaType, ...] | None = None,
    *,
    counts_references: bool | None = None,
) -> Dispatcher:
    """Compile a function, keep the result on disk, and let threads run it side by side.

    Parameters
    ----------
    function
        The function to compile.
    signature
        The only types to compile it for, at once. Without them it is compiled on first use, unless `warmup` runs it
        as plain Python.
    counts_references
        False makes a kernel that handles many arrays faster, but it can then make none. By default a kernel counts,
        unless its caller is compiled code that does not.
    """
    if DISABLED:
        return function
    options = {} if counts_references is None else reference_counting(counts_references)
    compiled = numba.njit(nogil=True, error_model="numpy", **options)(function)
    numba_internals.keep_on_disk(compiled, _FOLDER, on_miss=_before_compiling)
    if signature is None:
        numba_internals.intercept_new_types(
            compiled, lambda load, arguments: warmup.compiled_or_plain(load, function, arguments)
        )
    else:
        numba_internals.compile_for(compiled, signature)
        numba_internals.compile_no_more(compiled)
    return compiled


def jitable(function: F) -> F:
    """Leave a function as plain Python, and let kernels call it too."""
    return register_jitable(error_model="numpy")(function)


def inlined(function: F) -> F:
    """Like `jitable`, for a function that runs once per event. It may not make or return an array."""
    return register_jitable(error_model="numpy", forceinline=True, **reference_counting(False))(function)


def inlined_array(function: F) -> F:
    """Like `inlined`, for a function that may return an array, at the price of counting references."""
    return register_jitable(error_model="numpy", forceinline=True, **reference_counting(True))(function)


def _before_compiling() -> None:
    warmup.before_compiling()  # this raises if plain Python will do
    _explain_the_wait()


@cache
def _explain_the_wait() -> None:
    """Say once why the first run after installing is slow."""
    if "ipykernel" not in sys.modules:
        logging.getLogger("wattbook").warning(
            "Compiling kernels. This takes some seconds, the first time that each is used."
        )
