"""What a user's function reads: which fields, which other functions, and which values outside itself.

The answers come from the function's bytecode and from the values that it can reach, without calling it. They tell an
engine what it need not prepare (`fields_read`), whether a policy has the true future in hand (`holds`), and whether a
function has changed since it was last compiled (`fingerprint`).
"""

import dis
import enum
import functools
import hashlib
import inspect
import marshal
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from numba.extending import is_jitted

LIBRARIES = {"wattbook", "numpy", "numba", "pandas", "scipy", *sys.stdlib_module_names} - {"__main__"}
CONTAINERS = (
    dict | tuple | list | functools.partial | types.MethodType | staticmethod | classmethod | property
)


def is_users(value: object) -> bool:
    """Whether a function, class or module is the user's own, and so may change between runs.

    A function of an installed package counts too, since a policy may come from one. Its classes and modules do not.
    """
    name = value.__name__ if inspect.ismodule(value) else str(getattr(value, "__module__", ""))
    if name.partition(".")[0] in LIBRARIES:
        return False
    file = getattr(sys.modules.get(name), "__file__", None) or ""
    return not (isinstance(value, type | types.ModuleType) and "site-packages" in file)


def is_built_in(function: object) -> bool:
    """Whether a policy's function is one of Wattbook's own."""
    return isinstance(function, types.FunctionType) and (function.__module__ or "").startswith("wattbook.")


def plain(value: Any) -> Any:
    """The Python function behind one that numba compiled. Any other value is returned as it is."""
    return value.py_func if is_jitted(value) else value


def parameters(function: Any, arguments: int) -> dict[str, Any]:
    """A function's parameters with their defaults, leaving out the first `arguments` of them."""
    if is_built_in(function):
        return dict(_parameters_of_ours(function, arguments))
    return _parameters(function, arguments)


def _parameters(function: Any, arguments: int) -> dict[str, Any]:
    try:
        further = list(inspect.signature(function).parameters.values())[arguments:]
    except (TypeError, ValueError):
        return {}
    named = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
    return {parameter.name: parameter.default for parameter in further if parameter.kind in named}


_parameters_of_ours = functools.lru_cache(maxsize=256)(_parameters)  # a user's may change between runs


@functools.lru_cache(maxsize=4096)
def operands(code: types.CodeType, *operations: str) -> tuple[str, ...]:
    """The names or strings that these bytecode `operations` use, in a function and in those defined within it.

    For example, ``operands(code, "STORE_ATTR")`` gives the attributes that the function sets.
    """
    found: list = []
    for step in dis.get_instructions(code):
        if step.opname in operations:
            found += step.argval if isinstance(step.argval, tuple) else [step.argval]
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            found += operands(inner, *operations)
    return tuple(dict.fromkeys(word for word in found if isinstance(word, str)))


def globals_in(function: Callable) -> dict[str, Any]:
    """The global values that a function reads, by name."""
    scope = function.__globals__
    return {name: scope[name] for name in operands(function.__code__, "LOAD_GLOBAL") if name in scope}


def attributes_in(function: Callable) -> tuple[str, ...]:
    """The attributes that a function reads, of whatever object."""
    return operands(function.__code__, "LOAD_ATTR", "LOAD_METHOD")


def reachable(value: object, through_ours: bool = False) -> list[Any]:
    """A value and all that using it can read: helpers, globals, closures, defaults, attributes and items.

    The search does not enter libraries. With `through_ours`, it does enter Wattbook's own functions and modules.
    """
    found: dict[int, Any] = {}
    visited = set()
    to_visit: list[tuple[Any, tuple[str, ...]]] = [(value, ())]
    while to_visit:
        value, mentioned = to_visit.pop()
        value = plain(value)
        if isinstance(value, types.FunctionType):
            mentioned = attributes_in(value)
        # A module is visited for each function that uses it, since they may mention different names.
        visit = (id(value), mentioned if inspect.ismodule(value) else ())
        if visit not in visited:
            visited.add(visit)
            found[id(value)] = value
            to_visit += [(part, mentioned) for part in _contents(value, mentioned, through_ours)]
    return list(found.values())


def _contents(value: Any, mentioned: tuple[str, ...], through_ours: bool) -> list[Any]:
    """What a value holds. Of a module, only what the calling function mentions."""
    if isinstance(value, dict):
        return [*value.keys(), *value.values()]
    if isinstance(value, tuple | list):
        return [] if _is_numbers(value) else list(value)
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if isinstance(value, property):
        return [value.fget]
    if inspect.ismodule(value):
        return _module_contents(value, mentioned, through_ours)
    if isinstance(value, types.FunctionType):
        if not (is_users(value) or (through_ours and value.__module__.startswith("wattbook"))):
            return []
        return [*globals_in(value).values(), *_cell_contents(value), value.__defaults__, value.__kwdefaults__]
    if isinstance(value, enum.EnumType):
        return list(value.__members__.values())
    if isinstance(value, type):
        return [*value.__bases__, *_members(value).values()] if is_users(value) else []
    if _is_users_object(value):
        return [type(value), vars(value)]
    return []


def _module_contents(module: types.ModuleType, mentioned: tuple[str, ...], through_ours: bool) -> list[Any]:
    """The values in a module that have one of the `mentioned` names."""
    names = vars(module)
    if through_ours and module.__name__.startswith("wattbook"):
        lazy_names = names.get("__all__", ())  # these load on first use
        return [getattr(module, name) for name in mentioned if name in names or name in lazy_names]
    if is_users(module):
        return [names[name] for name in mentioned if name in names]
    return []


def _is_numbers(value: object) -> bool:
    """Whether a value is a list of numbers. A long one is quicker to take whole than item by item."""
    return isinstance(value, list) and set(map(type, value)) <= {int, float}


def _cell_contents(function: types.FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # the variable has not been assigned yet
            continue


def _members(cls: type) -> dict[str, Any]:
    """What a class defines, without its special names other than ``__call__``."""
    return {
        name: member for name, member in vars(cls).items() if name == "__call__" or not name.startswith("__")
    }


def _is_users_object(value: object) -> bool:
    own_class = is_users(type(value)) or isinstance(value, types.SimpleNamespace)
    return own_class and hasattr(value, "__dict__") and not isinstance(value, enum.Enum)


def fields_read(function: object) -> set[str]:
    """The names of the fields that a function, or a list or dict of functions, may read.

    These are the attributes that it and its helpers load, and the strings by which they could look a field up.
    """
    fields = set()
    for value in reachable(function, through_ours=True):
        if isinstance(value, str):
            fields.add(value)
        if isinstance(value, types.FunctionType):
            fields.update(attributes_in(value), operands(value.__code__, "LOAD_CONST"))
    return fields


def may_read(function: object, field: str) -> bool:
    """Whether a policy's function could read this field. Any of a user's could, in ways that its code does not show."""
    return not is_built_in(function) or field in _fields_read_by_ours(function)


_fields_read_by_ours = functools.lru_cache(maxsize=256)(fields_read)


def holds(function: object, values: np.ndarray) -> bool:
    """Whether a function can reach a copy of these values, as an array, a list or a table's column."""
    found = reachable(function)
    tables = [value for value in found if isinstance(value, pd.DataFrame)]
    for table in tables:
        found += [column for _, column in table.items()]
    return any(_equals(value, values) for value in found)


def _equals(value: Any, values: np.ndarray) -> bool:
    if isinstance(value, list | tuple):
        return len(value) == len(values) and all(map(np.isscalar, value)) and np.array_equal(value, values)
    return isinstance(value, np.ndarray | pd.Series) and np.array_equal(value, values)


def fingerprint(value: object) -> str:
    """A digest of a function's code and of every value that it can read."""
    digest = hashlib.sha256()
    seen: dict[Any, int] = {}  # the functions, classes and modules met so far, each with a number

    def add(value: Any, mentioned: tuple[str, ...], within: tuple[int, ...]) -> None:
        """`within` has the ids of the values that hold this one, so that a list that holds itself ends the walk."""
        value = plain(value)
        if isinstance(value, types.FunctionType):
            mentioned = attributes_in(value)
        if isinstance(value, types.FunctionType | type | types.ModuleType):
            key = (value, mentioned if inspect.ismodule(value) else ())
            if key in seen:
                digest.update(f"again {seen[key]}".encode())
                return
            seen[key] = len(seen)
        parts = [] if id(value) in within else _contents(value, mentioned, through_ours=False)
        digest.update(repr((_identity(value), len(parts))).encode())
        for part in parts:
            add(part, mentioned, (*within, id(value)))

    add(value, (), ())
    return digest.hexdigest()


def _identity(value: Any) -> Any:
    """What tells a value from others, apart from its `_contents`."""
    if isinstance(value, types.FunctionType) and is_users(value):
        return marshal.dumps(value.__code__.replace(co_filename="", co_firstlineno=1), 2)
    if isinstance(value, type) and is_users(value):
        return value.__qualname__, list(_members(value))
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, hashlib.sha256(value.tobytes()).digest()
    if isinstance(value, pd.Series | pd.DataFrame):
        return value.to_csv()
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    if _is_numbers(value):
        return value
    if isinstance(value, CONTAINERS) or _is_users_object(value):
        return type(value).__name__, getattr(value, "_fields", ())
    return getattr(value, "__qualname__", None) or getattr(value, "__name__", None) or repr(value)
