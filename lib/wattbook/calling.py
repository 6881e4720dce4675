"""Calling a user's Python function from compiled code."""

import inspect
import logging
import os
import re
import types
from collections.abc import Callable
from functools import cache, partial
from numbers import Real
from typing import Any

import numba
import numpy as np
from numba.core.errors import NumbaError, UnsupportedBytecodeError

from wattbook import inspecting, jit, stopping, warmup
from wattbook.errors import PolicyError, line_in, unknown

_compiled: dict[tuple, Any] = {}  # users' functions, or None for those that numba cannot compile
_types: dict[Any, Any] = {}


class NotCompilable(Exception):
    """A user's function is Python that numba cannot compile. The message says where."""


def loop_with(loop: Callable, function: Callable, what: str, seen: tuple, *more: Any) -> Any:
    """``loop(function, *seen, *more)``, compiled if the function can be.

    The loop gets the function as a pointer, so it is compiled once for all functions.

    Parameters
    ----------
    loop
        It calls ``function(seen[0][0], *seen[1:])``, which returns a number.
    what
        What messages call the function, such as ``"dispatch"``.
    """
    asked = seen[0][0], *seen[1:]
    name = f"the {what} {getattr(function, '__name__', '')}".strip()
    arguments = *seen, *more
    plain = partial(loop, partial(_number_from, function))

    def load() -> Callable:
        signature = numba.float64(*map(_type_of, asked))
        pointer = _pointer(function, signature, name)
        if pointer is None:
            return plain
        kinds = numba.types.FunctionType(signature), *map(_type_of, arguments)
        (overload,) = kept_on_disk(loop, kinds).overloads.values()
        return partial(overload.entry_point, pointer)

    if jit.DISABLED:
        chosen: Callable = plain
    else:
        chosen = (
            warmup.compiled_or_plain(load, plain, arguments) if inspecting.is_built_in(function) else load()
        )
    try:
        return plain(*arguments) if chosen is plain else stopping.run(partial(chosen, *arguments))
    except (MemoryError, stopping.Stopped):
        raise
    except Exception as error:
        raise _blame(function, name, error, asked) from error


def _type_of(value: Any) -> Any:
    """``numba.typeof``, remembered, since for records it takes longer than a small run."""
    key = _shape_of(value)
    if key not in _types:
        _types[key] = numba.typeof(value)
    return _types[key]


def _shape_of(value: Any) -> Any:
    if isinstance(value, tuple):
        return type(value), *map(_shape_of, value)
    if isinstance(value, np.ndarray):
        return value.dtype, value.ndim, value.flags.num
    return getattr(value, "dtype", type(value))


@cache
def kept_on_disk(function: Callable, signature: Any, makes_arrays: bool = False) -> Any:
    """One of our own functions, compiled for exactly this signature."""
    # Only code that makes arrays needs to count references, which for a dozen arrays per event would double its time.
    return jit.kernel(function, signature, _nrt=makes_arrays)


def _pointer(function: Callable, signature: Any, name: str) -> Any:
    """The function compiled to this signature, or None, with a notice, if it cannot be."""
    if inspecting.is_built_in(function):
        return kept_on_disk(function, signature)

    def build(**options: Any) -> Any:
        if not isinstance(function, types.FunctionType):
            raise NotCompilable("it is not a plain function")
        compiled = with_helpers(function, {}, options)
        # Calling it from here fills in the defaults of any further parameters.
        return numba.njit(signature, nogil=True, **options)(lambda first, second: compiled(first, second))

    key = inspecting.fingerprint(function), signature
    if key not in _compiled:
        try:
            _compiled[key] = first_that_compiles(build)
        except NotCompilable as reason:
            _compiled[key] = None
            logging.getLogger("wattbook").warning(
                "Since %s, %s runs as plain Python, which is much slower.", reason, name
            )
    return _compiled[key]


def _number_from(function: Callable, *arguments: Any) -> float:
    answer = function(*arguments)
    return float(answer) if isinstance(answer, Real) else np.nan


def with_its_line(error: Exception, ask_again: Callable[[], Any]) -> bool:
    """Compiled code has no traceback, so ask the same question uncompiled. If that fails too, `error` gets its line."""
    try:
        with np.errstate(divide="raise", invalid="raise"):
            ask_again()
    except Exception as again:
        error.__traceback__ = again.__traceback__
        return True
    return False


def _blame(function: Callable, name: str, error: Exception, asked: tuple) -> PolicyError:
    """The error for an exception in a user's function, with its line."""
    with_its_line(error, partial(function, *asked))
    line = line_in(function.__code__.co_filename, error) if inspect.isfunction(function) else ""
    if isinstance(error, AttributeError) and isinstance(error.obj, np.record | np.recarray | tuple):
        fields = error.obj._fields if isinstance(error.obj, tuple) else error.obj.dtype.names  # type: ignore[attr-defined]
        return PolicyError(f"{name}{line}: {unknown('field', error.name, fields or ())}")
    return PolicyError(f"{name}{line} raised {type(error).__name__}: {error}")


def first_that_compiles(build: Callable[..., Any]) -> Any:
    """``build(_nrt=False)``, or else ``build(_nrt=True)``.

    Counting references to the state's arrays can double a policy's time. Only a function that makes arrays of its
    own needs it, and such a function does not compile without.
    """
    for counts_references in (False, True):
        try:
            return build(_nrt=counts_references)
        except (NumbaError, UnsupportedBytecodeError, KeyError, NotImplementedError) as error:
            failure = error
    places = re.findall(r'File "(.*)", line (\d+)', re.sub(r"\x1b\[[\d;]*m", "", str(failure)))
    lines = [line for file, line in places if not file.endswith(os.path.join("wattbook", "calling.py"))]
    raise NotCompilable(f"numba cannot compile {f'its line {lines[0]}' if lines else 'it'}")


def with_helpers(function: types.FunctionType, done: dict, options: dict[str, Any]) -> Any:
    """Compile a user's function, with bounds checks, and every function of the user's that it calls."""
    if function not in done:
        scope = dict(function.__globals__)
        cells = tuple(types.CellType(cell.cell_contents) for cell in function.__closure__ or ())
        # numba cannot pass keyword-only parameters, so the copy takes them as ordinary ones.
        code = function.__code__
        count = code.co_argcount + code.co_kwonlyargcount
        keyword_defaults = map(
            (function.__kwdefaults__ or {}).get, code.co_varnames[code.co_argcount : count]
        )
        defaults = (*(function.__defaults__ or ()), *keyword_defaults)
        code = code.replace(co_argcount=count, co_kwonlyargcount=0)
        copy = types.FunctionType(code, scope, function.__name__, defaults, cells)
        done[function] = numba.njit(
            nogil=True,
            boundscheck=True,
            error_model="python",
            pipeline_class=stopping.StoppableCompiler,
            **options,
        )(copy)
        mentioned = list(inspecting.attributes_in(function))
        for name, value in inspecting.globals_in(function).items():
            scope[name] = _compilable(value, mentioned, done, options)
        for cell in cells:
            cell.cell_contents = _compilable(cell.cell_contents, mentioned, done, options)
    return done[function]


def _compilable(value: Any, mentioned: list[str], done: dict, options: dict[str, Any]) -> Any:
    """A user's function compiled, or a copy of a user's module with the mentioned functions compiled."""
    source = inspecting.plain(value)
    if isinstance(source, types.FunctionType) and inspecting.is_users(source):
        return with_helpers(source, done, options)
    if inspect.ismodule(value) and inspecting.is_users(value):
        copy = types.ModuleType(value.__name__)
        for name in vars(value).keys() & mentioned:
            others = [other for other in mentioned if other != name]
            setattr(copy, name, _compilable(vars(value)[name], others, done, options))
        return copy
    return value
