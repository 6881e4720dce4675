"""How kernels are compiled and cached.

numba notices a change to a kernel's own file, but not to a file that the kernel calls into. So the cache
folder is named after every source file that holds compiled code, and an edit to any of them starts afresh.
"""

import hashlib
import logging
import sys
import threading
from collections.abc import Callable
from functools import cache, partial
from typing import Any, TypeVar

import numba
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.environment import Environment
from numba.core.runtime import rtsys
from numba.extending import register_jitable

from wattbook import warmup
from wattbook.paths import CACHE, PACKAGE

F = TypeVar("F", bound=Callable[..., Any])

DISABLED = bool(numba.config.DISABLE_JIT)  # by NUMBA_DISABLE_JIT=1: everything then runs as plain Python

_sources = (path.read_bytes() for path in sorted(PACKAGE.rglob("*.py")))
_digest = hashlib.sha256(b"".join(text for text in _sources if b"wattbook.jit" in text)).hexdigest()
_FOLDER = str(CACHE / "kernels" / _digest[:16])
_lock = threading.Lock()


def kernel(function: Callable[..., Any], signature: Any = None, **options: Any) -> Any:
    """Compile a function, keep the result on disk, and let threads run it side by side.

    Without a `signature` it is compiled on first use, unless `warmup` runs it as plain Python.
    """
    if DISABLED:
        return function
    compiled = numba.njit(nogil=True, error_model="numpy", **options)(function)
    compiled._cache = _HealingCache(function)
    if signature is None:
        compiled._compile_for_args = partial(_for_new_types, compiled._compile_for_args, function)
        # This would search every installed package for extensions of numba. Compiling does that by itself.
        compiled._compilation_chain_init_hook = lambda: None
    else:
        compiled.compile(signature)
        compiled.disable_compile()
    return compiled


def _for_new_types(compile_for: Callable, function: Callable, *arguments: Any) -> Callable:
    """What numba is to call with arguments for whose types it has no code yet."""
    return warmup.compiled_or_plain(partial(compile_for, *arguments), function, arguments)


def jitable(function: F) -> F:
    """Leave a function as plain Python, and let kernels call it too."""
    return register_jitable(error_model="numpy")(function)


def inlined(function: F) -> F:
    """Like `jitable`, for a function that runs once per event. It may not make or return an array."""
    return register_jitable(error_model="numpy", forceinline=True, _nrt=False)(function)


def inlined_array(function: F) -> F:
    """Like `inlined`, for a function that may return an array, at the price of counting references."""
    return register_jitable(error_model="numpy", forceinline=True, _nrt=True)(function)


class _WithoutImports(CompileResultCacheImpl):
    """Saves a kernel so that loading it imports none of numba's own modules.

    numba notes the module of each function that a kernel calls, such as its `sum`, and imports it again for global
    names that compiled code never reads. One of those modules brings in SciPy, for a fifth of a second.
    """

    def reduce(self, compiled: Any) -> tuple:
        *rest, environments = super().reduce(compiled)
        return *rest, tuple(map(_without_module, environments))


def _without_module(environment: Any) -> Any:
    if not environment.globals["__name__"].startswith("numba."):
        return environment
    bare = Environment(vars(numba))
    bare.consts[:] = environment.consts
    bare.env_name = environment.env_name
    return bare


class _HealingCache(FunctionCache):
    """numba's cache, in our folder. A damaged file counts as missing, so its kernel is compiled again."""

    _impl_class = _WithoutImports

    def __init__(self, function: Callable[..., Any]) -> None:
        with _lock:  # numba takes the folder from a global setting
            users_folder = numba.config.CACHE_DIR
            numba.config.CACHE_DIR = _FOLDER
            try:
                super().__init__(function)
            finally:
                numba.config.CACHE_DIR = users_folder

    def load_overload(self, signature: Any, context: Any) -> Any:
        # numba's own method first sets up its whole compiler, which takes a third of a second.
        # Code that is compiled already needs only the runtime.
        rtsys.initialize(context)
        try:
            found = self._load_overload(signature, context)
        except Exception:  # unpickling a damaged file can raise almost anything
            self.flush()
            found = None
        if found is None:
            warmup.before_compiling()
            _explain_the_wait()
        return found


@cache
def _explain_the_wait() -> None:
    """Say once why the first run after installing is slow."""
    if "ipykernel" not in sys.modules:
        logging.getLogger("wattbook").warning(
            "Compiling kernels. This takes some seconds, the first time that each is used."
        )
