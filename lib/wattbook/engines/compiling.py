"""Compiling the engine and policies against one signature, so that the engine is compiled only once."""

import inspect
import re
import types
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
from numba.core.errors import NumbaError, UnsupportedBytecodeError
from numba.np.unsafe.ndarray import to_fixed_tuple

from wattbook.engines import inspecting
from wattbook.engines.event import engine
from wattbook.engines.event.interface import GROUP, MODULE, SERVER, TALLY, TASK
from wattbook.engines.record import Policy
from wattbook.errors import PolicyError, unknown
from wattbook.jit import kernel
from wattbook.stopping import StoppableCompiler

MUST_RETURN = "must return a server's number or wb.WAIT on every path"
UNCOMPILED = "pass compiled=False (--no-compile)"
FIELDS = [name for record in (TASK, SERVER, MODULE, GROUP, TALLY) for name in record.names or ()]
_compiled: dict[tuple, Any] = {}
_engines: dict[tuple, tuple[Callable, Any]] = {}


def compiled_run(policy: Policy, arguments: tuple) -> Callable[[], int]:
    """The engine with this policy, ready to run on the arguments of `engine.run` that follow `choose`."""
    kinds = tuple(map(type, arguments))  # these settle every array's type, which takes long to work out
    if kinds not in _engines:
        _engines[kinds] = _engine(arguments)
    entry, signature = _engines[kinds]
    if inspecting.is_built_in(policy.choose):
        choose = _library(_given_its_settings(policy.choose), signature)
    else:
        choose = _users(policy, signature)
    return lambda: entry(choose, *arguments)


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


@cache
def _given_its_settings(choose: Callable) -> Callable:
    """A built-in as a function of three arguments. Its further parameters must be in alphabetical order."""
    count = len(inspecting.parameters(choose))
    if not count:
        return choose

    def with_settings(task: Any, servers: Any, state: Any) -> int:
        return choose(task, servers, state, *to_fixed_tuple(state.settings, count))

    with_settings.__qualname__ = f"{choose.__name__}_with_settings"  # names its own file in the cache
    return with_settings


def _users(policy: Policy, signature: Any) -> Any:
    choose, name = policy.choose, policy.name
    if not isinstance(choose, types.FunctionType) or choose.__code__.co_argcount < 3:
        raise PolicyError(f"policy {name} must be a plain function of (task, servers, state)")
    call = _call_with_settings(policy)
    key = inspecting.fingerprint(choose), call
    if key not in _compiled:
        try:
            compiled = _with_helpers(choose, {})
            if call:
                compiled = numba.njit(nogil=True)(eval(call, {"choose": compiled}))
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


def _call_with_settings(policy: Policy) -> str:
    """The source of a function that hands a user's policy its settings, or nothing if it has no parameters for them.

    The values are read from ``state.settings`` as the run goes, so that trying another compiles nothing.
    """
    parameters = inspecting.parameters(policy.choose)
    if not parameters:
        return ""
    arguments = []
    for place, (name, value) in enumerate(policy.numbers().items()):
        kind = next(kind for kind in (bool, int, float) if isinstance(value, kind))
        if name in parameters:
            arguments.append(f"{name}={kind.__name__}(state.settings[{place}])")
    return f"lambda task, servers, state: choose(task, servers, state, {', '.join(arguments)})"


def _with_helpers(function: types.FunctionType, done: dict) -> Any:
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
        done[function] = numba.njit(nogil=True, boundscheck=True, pipeline_class=StoppableCompiler)(copy)
        mentioned = list(inspecting.attributes_in(function))
        for name, value in inspecting.globals_in(function).items():
            scope[name] = _compilable(value, mentioned, done)
        for cell in cells:
            cell.cell_contents = _compilable(cell.cell_contents, mentioned, done)
    return done[function]


def _compilable(value: Any, mentioned: list[str], done: dict) -> Any:
    """A user's function compiled, or a copy of a user's module with the mentioned functions compiled."""
    source = inspecting.plain(value)
    if isinstance(source, types.FunctionType) and inspecting.is_users(source):
        return _with_helpers(source, done)
    if inspect.ismodule(value) and inspecting.is_users(value):
        copy = types.ModuleType(value.__name__)
        for name in vars(value).keys() & mentioned:
            others = [other for other in mentioned if other != name]
            setattr(copy, name, _compilable(vars(value)[name], others, done))
        return copy
    return value


def refuse_writing(choose: Any) -> None:
    """Raise if a user's function, or a helper, sets a field that the engine keeps."""
    kept = set(FIELDS) - {"label", "tag", "pick"}
    for function in inspecting.reachable(choose):
        if isinstance(function, types.FunctionType) and inspecting.is_users(function):
            for field in kept.intersection(inspecting.operands(function.__code__, "STORE_ATTR")):
                raise PolicyError(
                    f"{function.__name__} sets {field}, but the engine keeps the books: write only to state.notes"
                )


def _cause(error: Exception) -> str:
    """numba's report, cut to its first statement and the line of the user's code."""
    lines = [line.strip() for line in re.sub(r"\x1b\[[\d;]*m", "", str(error)).splitlines()]
    cause = next((line for line in lines if line and not line.startswith("Failed in")), type(error).__name__)
    cause = re.sub(r"Record\(.*", "a task or server", cause)
    place = re.search(r'File "(.*)", line (\d+)', "\n".join(lines))
    return f"{cause[:200].rstrip('.:')}{f' (line {place[2]})' if place else ''}"
