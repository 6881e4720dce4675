"""Compiling the engine and policies against one signature, so that the engine is compiled only once."""

import dis
import hashlib
import inspect
import marshal
import re
import types
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np
from numba.core.errors import NumbaError, UnsupportedBytecodeError

from wattbook.errors import PolicyError, unknown
from wattbook.jit import kernel
from wattbook.scheduling import engine
from wattbook.scheduling.interface import MODULE, SERVER, TASK

MUST_RETURN = "must return a server's number or wb.WAIT on every path"
UNCOMPILED = "pass compiled=False (--no-compile)"
FIELDS = [name for record in (TASK, SERVER, MODULE) for name in record.names or ()]
_compiled: dict[str, Any] = {}
_engines: dict[tuple, tuple[Callable, Any]] = {}


def compiled_run(choose: Callable, name: str, arguments: tuple) -> Callable[[], int]:
    """The engine with this policy, ready to run on the arguments of `engine.run` that follow `choose`."""
    kinds = tuple(map(type, arguments))  # these settle every array's type, which takes long to work out
    if kinds not in _engines:
        _engines[kinds] = _engine(arguments)
    entry, signature = _engines[kinds]
    policy = _library(choose, signature) if _is_ours(choose) else _users(choose, name, signature)
    return lambda: entry(policy, *arguments)


def _engine(arguments: tuple) -> tuple[Callable, Any]:
    """The compiled engine's entry point, and the signature that it wants of a policy."""
    tasks, *others, fleet, books = map(numba.typeof, arguments)
    # A column may be whole or one value repeated. Any stride is accepted, so that one engine serves both.
    columns = [column.copy(layout="A") for column in tasks]
    tasks = numba.types.BaseTuple.from_types(columns, tasks.instance_class)
    signature = numba.int64(books.types[0].dtype, *fleet.types[:2])
    run = _library(engine.run, (numba.types.FunctionType(signature), tasks, *others, fleet, books))
    (overload,) = run.overloads.values()
    return overload.entry_point, signature


@cache
def _library(function: Callable, signature: Any) -> Any:
    # These allocate nothing, and counting references to a dozen arrays per event would double their time.
    return kernel(function, signature, _nrt=False)


def _is_ours(function: Callable) -> bool:
    return (function.__module__ or "").startswith("wattbook.")


def _is_helper(value: Any) -> bool:
    return isinstance(value, types.FunctionType) and not (value.__module__ or "").startswith(
        ("wattbook.", "numpy")
    )


def _users(choose: Callable, name: str, signature: Any) -> Any:
    if not isinstance(choose, types.FunctionType) or choose.__code__.co_argcount != 3:
        raise PolicyError(f"policy {name} must be a plain function of (task, servers, state)")
    key = fingerprint(choose)
    if key not in _compiled:
        try:
            compiled = _with_helpers(choose, {})
            compiled.compile(signature.args)
            returned = compiled.nopython_signatures[0].return_type
            if returned == numba.none:  # it either forgets to return or always raises: running it tells which
                compiled = numba.njit(signature)(_never_answering(compiled))
            elif not isinstance(returned, numba.types.Integer):
                found = re.sub(
                    r"Record\(.*", "the server itself", re.sub("Optional.*", "None", str(returned))
                )
                raise PolicyError(f"policy {name} {MUST_RETURN}, not {found}")
            elif returned != signature.return_type:
                compiled = numba.njit(signature, nogil=True, boundscheck=True)(compiled.py_func)
        except KeyError as error:
            raise PolicyError(f"policy {name}: {unknown('field', error.args[0], FIELDS)}") from None
        except (NumbaError, UnsupportedBytecodeError) as error:
            raise PolicyError(
                f"policy {name} does not compile: {_cause(error)}. To run it as plain Python, {UNCOMPILED}"
            ) from None
        compiled.disable_compile()
        _compiled[key] = compiled
    return _compiled[key]


def _never_answering(choose: Callable) -> Callable:
    def policy(task: Any, servers: Any, state: Any) -> int:
        choose(task, servers, state)
        if task.cores >= 0:
            raise TypeError(MUST_RETURN)
        return 0

    return policy


def _with_helpers(function: types.FunctionType, done: dict) -> Any:
    """Compile a user's function, with bounds checks, and every plain function that it calls."""
    if function not in done:
        for step in dis.get_instructions(function):
            if step.opname == "STORE_ATTR" and step.argval not in ("label", "tag", "pick"):
                raise PolicyError(
                    f"{function.__name__} sets {step.argval}, but the engine keeps the books: write only to state.notes"
                )
        scope = dict(function.__globals__)
        cells = tuple(types.CellType(cell.cell_contents) for cell in function.__closure__ or ())
        copy = types.FunctionType(function.__code__, scope, function.__name__, function.__defaults__, cells)
        done[function] = numba.njit(nogil=True, boundscheck=True)(copy)
        scope.update(
            {n: _with_helpers(scope[n], done) for n in _names(function.__code__) if _is_helper(scope.get(n))}
        )
        for cell in cells:
            if _is_helper(cell.cell_contents):
                cell.cell_contents = _with_helpers(cell.cell_contents, done)
    return done[function]


def _names(code: types.CodeType) -> list[str]:
    inner = (name for const in code.co_consts if isinstance(const, types.CodeType) for name in _names(const))
    return [*code.co_names, *inner]


def fingerprint(value: Any, within: tuple = (), names: tuple[str, ...] = ()) -> str:
    """A digest of a function's code and of every value that compiling would freeze into it."""
    value = getattr(value, "py_func", value)
    if any(value is outer for outer in within):
        return "itself"
    if _is_helper(value):
        used = tuple(_names(value.__code__))
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        frozen = [value.__globals__.get(name) for name in used] + cells + list(value.__defaults__ or ())
        code = marshal.dumps(value.__code__.replace(co_filename="", co_firstlineno=1), 2).hex()
        text = code + "".join(fingerprint(item, (*within, value), used) for item in frozen)
    elif inspect.ismodule(value) and value.__name__.split(".")[0] not in ("wattbook", "numpy", "math"):
        text = "".join(fingerprint(vars(value).get(name), (*within, value), names) for name in names)
    elif isinstance(value, np.ndarray):
        text = f"{value.dtype}{value.shape}{value.tobytes().hex()}"
    elif isinstance(value, tuple | list):
        text = "".join(fingerprint(item, within, names) for item in value)
    else:
        text = getattr(value, "__qualname__", None) or getattr(value, "__name__", None) or repr(value)
    return hashlib.sha256(text.encode()).hexdigest()


def _cause(error: Exception) -> str:
    """numba's report, cut to its first statement and the line of the user's code."""
    lines = [line.strip() for line in re.sub(r"\x1b\[[\d;]*m", "", str(error)).splitlines()]
    cause = next((line for line in lines if line and not line.startswith("Failed in")), type(error).__name__)
    cause = re.sub(r"Record\(.*", "a task or server", cause)
    place = re.search(r'File "(.*)", line (\d+)', "\n".join(lines))
    return f"{cause[:200].rstrip('.:')}{f' (line {place[2]})' if place else ''}"
