"""A built-in policy as source code to paste into a cell."""

import ast
import inspect
import re
from collections.abc import Callable
from typing import Any

from wattbook.engines.record import Policy
from wattbook.errors import InputError
from wattbook.policies.catalogue import ANSWERS, POLICIES
from wattbook.policies.naming import PolicyLike, policy


def source(built_in: PolicyLike) -> str:
    """The code of a policy's functions, with their imports and a last line that makes them a policy called `mine`.

    ``print(wb.source("cp-a"))`` shows it. Paste it into a cell, change a line, and run `mine` like any other policy.
    The name of an answer, such as ``"autoscale"``, gives that answer with first fit.
    """
    record = _record(built_in)
    functions = functions_of(built_in)
    definitions = [definition(function) for function in functions]
    defined = {function.__name__ for function in functions}
    needed: dict[str, set[str]] = {}
    for function, text in zip(functions, definitions, strict=True):
        needed.setdefault(function.__module__, set()).update(_globals_in(text, function) - defined)

    imports = ["import wattbook as wb"]
    if any("np" in names for names in needed.values()):
        imports.insert(0, "import numpy as np")
    for module, names in needed.items():
        if names - {"np", "wb"}:
            imports.append(f"from {module} import {', '.join(sorted(names - {'np', 'wb'}))}")
    arguments = [repr(record.base)]
    arguments += [f"{question}={function.__name__}" for question, function in record.functions.items()]
    defaults = {**record.defaults(), **POLICIES[record.base].settings}
    changed = {name: value for name, value in record.settings.items() if value != defaults.get(name)}
    arguments += [f"{name}={value!r}" for name, value in changed.items()]
    last = f"mine = wb.policy({', '.join(arguments)}, name='mine')\n"
    return "\n\n".join(["\n".join(imports) + "\n", *definitions, last])


def functions_of(built_in: PolicyLike) -> list[Callable]:
    """The functions that make up a built-in policy or answer."""
    return list(dict.fromkeys(_record(built_in).functions.values()))


def _record(built_in: PolicyLike) -> Policy:
    answers: dict[str, Any] = {
        question: built_in
        for question, known in ANSWERS.items()
        if isinstance(built_in, str) and built_in in known and built_in not in POLICIES
    }
    record = policy("first-fit", **answers) if answers else policy(built_in)
    if record.users_functions() or not record.functions:
        raise InputError(
            f"source shows the functions of built-in policies, and {record.name} is not made of those"
        )
    return record


def definition(function: Callable) -> str:
    """A function's code, without the decorators that compile it."""
    return re.sub(r"\A(@.*\n)+", "", inspect.getsource(getattr(function, "py_func", function)))


def _globals_in(text: str, function: Callable) -> set[str]:
    """The names from its module that a function's text uses, in its annotations too."""
    names = {node.id for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Name)}
    return (names & function.__globals__.keys()) - set(function.__code__.co_varnames)
