"""A built-in policy as source code to paste into a cell."""

import ast
import inspect
import re
from collections.abc import Callable

from wattbook.policies.naming import PolicyLike, policy


def source(built_in: PolicyLike) -> str:
    """The code of a policy's functions, with their imports and a last line that makes them a policy called `mine`.

    ``print(wb.source("cp-a"))`` shows it. Paste it into a cell, change a line, and run `mine` like any other policy.
    """
    record = policy(built_in)
    functions = list(dict.fromkeys(record.functions.values()))
    definitions = [re.sub(r"\A(@.*\n)+", "", inspect.getsource(function)) for function in functions]
    defined = {function.__name__ for function in functions}
    needed: dict[str, set[str]] = {}
    for function, definition in zip(functions, definitions, strict=True):
        needed.setdefault(function.__module__, set()).update(_globals_in(definition, function) - defined)

    imports = ["import wattbook as wb"]
    if any("np" in names for names in needed.values()):
        imports.insert(0, "import numpy as np")
    for module, names in needed.items():
        if names - {"np", "wb"}:
            imports.append(f"from {module} import {', '.join(sorted(names - {'np', 'wb'}))}")
    own = policy(record.base).settings if record.base else {}
    arguments = [repr(record.base) if record.base else record.choose.__name__]
    arguments += [f"{question}={function.__name__}" for question, function in record.functions.items()]
    arguments += [f"{name}={value!r}" for name, value in record.settings.items() if value != own.get(name)]
    last = f"mine = wb.policy({', '.join(arguments)}, name='mine')\n"
    return "\n\n".join(["\n".join(imports) + "\n", *definitions, last])


def _globals_in(definition: str, function: Callable) -> set[str]:
    """The names from its module that a function's text uses, in its annotations too."""
    names = {node.id for node in ast.walk(ast.parse(definition)) if isinstance(node, ast.Name)}
    return (names & function.__globals__.keys()) - set(function.__code__.co_varnames)
