"""A built-in policy as source code to paste into a cell."""

import ast
import inspect
import re
from collections.abc import Callable

from wattbook.engines.record import Policy
from wattbook.errors import InputError
from wattbook.policies.catalogue import ANSWERS, POLICIES
from wattbook.policies.naming import PolicyLike, policy


def source(built_in: PolicyLike) -> str:
    """Give the code of a built-in policy, to paste into a cell and change.

    The code has its imports, the policy's functions, and a last line that makes them a policy called `mine`. That policy
    knows and honours what the original does, and runs like any other.

    Parameters
    ----------
    built_in
        A built-in's name, such as ``"cp-a"``, or a policy that `wb.policy` made from built-ins alone. The name of an
        answer to `when`, `how_fast` or `how_many`, such as ``"autoscale"``, gives that answer with first fit.

    Returns
    -------
    str
        Python source, to `print`. The helpers that the functions call are imported, and not shown.

    Examples
    --------
    >>> import wattbook as wb
    >>> print(wb.source("cb").splitlines()[-1])
    mine = wb.policy('cb', choose=cb, room=unused_cores, name='mine')
    """
    record = _record(built_in)
    functions = functions_of(built_in)
    definitions = [definition(function) for function in functions]
    return "\n\n".join([_imports(functions), *definitions, _last_line(record)])


def _imports(functions: list[Callable]) -> str:
    """The lines that import whatever these functions use, other than each other."""
    defined = {function.__name__ for function in functions}
    needed: dict[str, set[str]] = {}  # by module
    for function in functions:
        needed.setdefault(function.__module__, set()).update(_globals_in(function) - defined)

    lines = ["import wattbook as wb"]
    if any("np" in names for names in needed.values()):
        lines.insert(0, "import numpy as np")
    for module, names in needed.items():
        ours = sorted(names - {"np", "wb"})
        if ours:
            lines.append(f"from {module} import {', '.join(ours)}")
    return "\n".join(lines) + "\n"


def _last_line(record: Policy) -> str:
    """The line that makes the pasted functions a policy, with the settings that differ from their defaults."""
    arguments = [repr(record.base)]
    arguments += [f"{question}={function.__name__}" for question, function in record.functions.items()]
    defaults = {**record.defaults(), **POLICIES[record.base].settings}
    arguments += [
        f"{name}={value!r}" for name, value in record.settings.items() if value != defaults.get(name)
    ]
    return f"mine = wb.policy({', '.join(arguments)}, name='mine')\n"


def functions_of(built_in: PolicyLike) -> list[Callable]:
    """The functions that make up a built-in policy or answer."""
    return list(dict.fromkeys(_record(built_in).functions.values()))


def _record(built_in: PolicyLike) -> Policy:
    """The policy to show. A name that is both a policy's and an answer's, as ``"pcpb"`` is, means the policy."""
    if isinstance(built_in, str) and built_in not in POLICIES:
        for question, answers in ANSWERS.items():
            if built_in in answers:
                return policy("first-fit", **{question: built_in})
    record = policy(built_in)
    if record.users_functions() or not record.functions:
        raise InputError(
            f"source shows the functions of built-in policies, and {record.name} is not made of those"
        )
    return record


def definition(function: Callable) -> str:
    """A function's code, without the decorators that compile it."""
    return re.sub(r"\A(@.*\n)+", "", inspect.getsource(getattr(function, "py_func", function)))


def _globals_in(function: Callable) -> set[str]:
    """The names from its module that a function's text uses, in its annotations too."""
    names = {node.id for node in ast.walk(ast.parse(definition(function))) if isinstance(node, ast.Name)}
    return (names & function.__globals__.keys()) - set(function.__code__.co_varnames)
