"""How kernels are compiled and cached.

numba notices a change to a kernel's own file, but not to a file that the kernel calls into. So the cache
folder is named after every source file that holds compiled code, and an edit to any of them starts afresh.
"""

import hashlib
import logging
import sys
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import numba
from numba.core import event
from numba.extending import register_jitable

from wattbook.paths import CACHE, PACKAGE

F = TypeVar("F", bound=Callable[..., Any])

_sources = (path.read_bytes() for path in sorted(PACKAGE.rglob("*.py")))
_digest = hashlib.sha256(b"".join(text for text in _sources if b"wattbook.jit" in text)).hexdigest()
_FOLDER = str(CACHE / "kernels" / _digest[:16])
_lock = threading.Lock()


def kernel(function: Callable[..., Any], signature: Any = None, **options: Any) -> Any:
    """Compile a function, keep the result on disk, and let threads run it side by side."""
    with _lock:
        folder, numba.config.CACHE_DIR = numba.config.CACHE_DIR, _FOLDER
        compiled = numba.njit(cache=True, nogil=True, error_model="numpy", **options)(function)
        numba.config.CACHE_DIR = folder
    if signature is not None:
        compiled.compile(signature)
        compiled.disable_compile()
    return compiled


def jitable(function: F) -> F:
    """Leave a function as plain Python, and let kernels call it too."""
    return register_jitable(error_model="numpy")(function)


def inlined(function: F) -> F:
    """Like `jitable`, for a function that runs once per event. It may not make or return an array."""
    return register_jitable(error_model="numpy", forceinline=True, _nrt=False)(function)


def inlined_array(function: F) -> F:
    """Like `inlined`, for a function that may return an array, at the price of counting references."""
    return register_jitable(error_model="numpy", forceinline=True, _nrt=True)(function)


class _Notice(event.Listener):
    """Says once why the first run after installing is slow."""

    said = False

    def on_start(self, compiling: Any) -> None:
        ours = (compiling.data["dispatcher"].stats.cache_path or "").startswith(_FOLDER)
        if ours and not self.said and "ipykernel" not in sys.modules:
            self.said = True
            logging.getLogger("wattbook").warning(
                "Compiling kernels. This takes some seconds, the first time that each is used."
            )

    def on_end(self, compiling: Any) -> None:
        pass


event.register("numba:compile", _Notice())
