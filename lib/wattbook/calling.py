"""Calling a user's Python function from compiled code.

A user writes plain Python. We compile a copy of the function, and of every function of the user's that it calls, with
bounds checks and in such a way that Ctrl-C stops it. What numba cannot compile runs as plain Python, with a notice.
"""

import inspect
import logging
import os
import re
import types
from collections.abc import Callable
from functools import cache, partial
from numbers import Real
from typing import Any, TypeVar

import numba
import numpy as np

from wattbook import inspecting, jit, numba_internals, stopping, warmup
from wattbook.errors import PolicyError, line_in, unknown
from wattbook.numba_internals import Dispatcher, NumbaType, Options, Signature, reference_counting

T = TypeVar("T")

# Users' functions by fingerprint and signature, with None for those that numba cannot compile.
_compiled: dict[tuple[str, Signature], Dispatcher | None] = {}
_types: dict[object, NumbaType] = {}


class NotCompilable(Exception):
    """A user's function is Python that numba cannot compile. The message says where."""


def loop_with(loop: Callable, function: Callable, what: str, seen: tuple, *more: Any) -> Any:
    """Return ``loop(function, *seen, *more)``, compiled if the function can be.

    The loop gets the function as a pointer, so it is compiled once for all functions.

    Parameters
    ----------
    loop
        One of our own functions. It calls ``function(seen[0][0], seen[1])``, which returns a number.
    function
        The user's function, or a built-in one.
    what
        What messages call the function, such as ``"dispatch"``.
    seen
        What the function is shown: an array of one record, and a second argument.
    more
        The loop's other arguments.
    """
    asked = (seen[0][0], *seen[1:])
    name = f"the {what} {getattr(function, '__name__', '')}".strip()
    arguments = (*seen, *more)
    plain = partial(loop, partial(_number_from, function))

    def load() -> Callable:
        signature = numba.float64(*map(_type_of, asked))
        compiled = _compiled_to(signature, function, name)
        if compiled is None:
            return plain
        kinds = (numba.types.FunctionType(signature), *map(_type_of, arguments))
        return partial(entry_point(loop, kinds), compiled)

    if jit.DISABLED:
        chosen: Callable = plain
    elif inspecting.is_built_in(function):
        chosen = warmup.compiled_or_plain(load, plain, arguments)
    else:
        chosen = load()
    try:
        return plain(*arguments) if chosen is plain else stopping.run(partial(chosen, *arguments))
    except (MemoryError, stopping.Stopped):
        raise
    except Exception as error:
        raise _blame(function, name, error, asked) from error


def _type_of(value: object) -> NumbaType:
    """``numba.typeof``, remembered, since for records it takes longer than a small run."""
    key = _type_key(value)
    if key not in _types:
        _types[key] = numba.typeof(value)
    return _types[key]


def _type_key(value: object) -> object:
    """A key that is quick to make, and is equal only for values of the same numba type."""
    if isinstance(value, tuple):
        return type(value), *map(_type_key, value)
    if isinstance(value, np.ndarray):
        return value.dtype, value.ndim, value.flags.num
    return getattr(value, "dtype", type(value))


@cache
def kept_on_disk(
    function: Callable, signature: Signature | tuple[NumbaType, ...], makes_arrays: bool = False
) -> Dispatcher:
    """One of our own functions, compiled for exactly this signature. It counts references only if it `makes_arrays`."""
    return jit.kernel(function, signature, counts_references=makes_arrays)


def entry_point(function: Callable, kinds: tuple[NumbaType, ...]) -> Callable:
    """One of our own functions, compiled for arguments of exactly these types. A call does not check them."""
    return numba_internals.entry_point(kept_on_disk(function, kinds))


def _compiled_to(signature: Signature, function: Callable, name: str) -> Dispatcher | None:
    """The function compiled to this signature, or None, with a notice, if it cannot be."""
    if inspecting.is_built_in(function):
        return kept_on_disk(function, signature)

    def build(options: Options) -> Dispatcher:
        if not isinstance(function, types.FunctionType):
            raise NotCompilable("it is not a plain function")
        compiled = with_helpers(function, options)
        # Calling it from here fills in the defaults of any further parameters.
        return numba.njit(signature, nogil=True, **options)(lambda first, second: compiled(first, second))

    key = (inspecting.fingerprint(function), signature)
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
    """An uncompiled function's answer as a float, or NaN if it is not a number."""
    answer = function(*arguments)
    return float(answer) if isinstance(answer, Real) else np.nan


def add_traceback(error: Exception, ask_again: Callable[[], Any]) -> bool:
    """Give an error from compiled code, which has no traceback, that of the same call made uncompiled.

    Returns whether that call failed too. If it did not, the error is left as it was.
    """
    try:
        with np.errstate(divide="raise", invalid="raise"):
            ask_again()
    except Exception as again:
        error.__traceback__ = again.__traceback__
        return True
    return False


def _blame(function: Callable, name: str, error: Exception, asked: tuple) -> PolicyError:
    """The error for an exception in a user's function, with its line."""
    add_traceback(error, partial(function, *asked))
    line = line_in(function.__code__.co_filename, error) if inspect.isfunction(function) else ""
    if isinstance(error, AttributeError) and isinstance(error.obj, np.record | np.recarray | tuple):
        fields = error.obj._fields if isinstance(error.obj, tuple) else error.obj.dtype.names  # type: ignore[attr-defined]
        return PolicyError(f"{name}{line}: {unknown('field', error.name, fields or ())}")
    return PolicyError(f"{name}{line} raised {type(error).__name__}: {error}")


def first_that_compiles(build: Callable[[Options], T]) -> T:
    """Return ``build(options)`` with numba's options for not counting references or, if that fails, for counting them.

    Counting references to the state's arrays can double a policy's time. Only a function that makes arrays of its
    own needs it, and such a function does not compile without.
    """
    for counts_references in (False, True):
        try:
            return build(reference_counting(counts_references))
        except numba_internals.COMPILE_ERRORS as error:
            failure = error
    raise NotCompilable(f"numba cannot compile {_place_of(failure)}")


def _place_of(failure: Exception) -> str:
    """The user's line that numba's message names, in words, or just "it"."""
    without_colours = re.sub(r"\x1b\[[\d;]*m", "", str(failure))
    for file, line in re.findall(r'File "(.*)", line (\d+)', without_colours):
        if not file.endswith(os.path.join("wattbook", "calling.py")):
            return f"its line {line}"
    return "it"


def with_helpers(function: types.FunctionType, options: Options) -> Dispatcher:
    """A user's function, set to compile on first use together with every function of the user's that it calls."""
    return _compilable_function(function, {}, options)


def _compilable_function(
    function: types.FunctionType, done: dict[Callable, Dispatcher], options: Options
) -> Dispatcher:
    """Work on a copy, whose globals and closure can hold compiled helpers. `done` has the functions met so far."""
    if function in done:
        return done[function]
    copy = _copy_of(function)
    done[function] = numba.njit(
        nogil=True,
        boundscheck=True,
        error_model="python",
        pipeline_class=stopping.StoppableCompiler,
        **options,
    )(copy)
    mentioned = list(inspecting.attributes_in(function))
    for name, value in inspecting.globals_in(function).items():
        copy.__globals__[name] = _compilable(value, mentioned, done, options)
    for cell in copy.__closure__ or ():
        cell.cell_contents = _compilable(cell.cell_contents, mentioned, done, options)
    return done[function]


def _copy_of(function: types.FunctionType) -> types.FunctionType:
    """A copy with its own globals and closure. Keyword-only parameters, which numba cannot pass, become ordinary."""
    code = function.__code__
    count = code.co_argcount + code.co_kwonlyargcount
    keyword_only = code.co_varnames[code.co_argcount : count]
    keyword_defaults = function.__kwdefaults__ or {}
    defaults = (*(function.__defaults__ or ()), *map(keyword_defaults.get, keyword_only))
    cells = tuple(types.CellType(cell.cell_contents) for cell in function.__closure__ or ())
    code = code.replace(co_argcount=count, co_kwonlyargcount=0)
    return types.FunctionType(code, dict(function.__globals__), function.__name__, defaults, cells)


def _compilable(
    value: object, mentioned: list[str], done: dict[Callable, Dispatcher], options: Options
) -> object:
    """A value that a user's function reads, in the form that compiled code needs.

    A function of the user's is compiled. A module of the user's is copied, with the `mentioned` names treated in the
    same way. Any other value stays as it is.
    """
    source = inspecting.plain(value)
    if isinstance(source, types.FunctionType) and inspecting.is_users(source):
        return _compilable_function(source, done, options)
    if inspect.ismodule(value) and inspecting.is_users(value):
        copy = types.ModuleType(value.__name__)
        for name in vars(value).keys() & mentioned:
            others = [other for other in mentioned if other != name]
            setattr(copy, name, _compilable(vars(value)[name], others, done, options))
        return copy
    return value
