"""The policy's functions in the form that the event engine calls.

They reach the engine as pointers with fixed signatures, so a new policy compiles only itself.
"""

from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any

import numba
import numpy as np

from wattbook import calling, inspecting
from wattbook.engines import compiling, pointers
from wattbook.engines.event import engine
from wattbook.engines.event.interface import NO_ANSWER
from wattbook.engines.record import QUESTIONS, Policy
from wattbook.errors import PolicyError

MUST_RETURN = {
    "choose": "a server's number or wb.WAIT",
    "when": "a time",
    "how_fast": "a speed",
    "how_many": "a number of servers",
}
_users: dict[tuple, Any] = {}
_ours: dict[tuple, int] = {}
_engines: dict[tuple, tuple[Callable, dict[str, Any]]] = {}


def wrong_answer(policy: Policy, question: str, found: str) -> PolicyError:
    subject = f"policy {policy.name}" if question == "choose" else f"the {question} of policy {policy.name}"
    return PolicyError(f"{subject} must return {MUST_RETURN[question]} on every path, not {found}")


def compiled_engine(policy: Policy, arguments: tuple, asks_all: bool) -> Callable[..., int]:
    """`engine.run` with this policy's `choose`, or all its functions, for arguments of the same types as these."""
    kinds = tuple(map(type, arguments))  # these settle every array's type, which takes long to work out
    if kinds not in _engines:
        _engines.setdefault(kinds, _engine(arguments, asks_all))  # another thread may have been first
    entry, signatures = _engines[kinds]
    addresses = dict.fromkeys(QUESTIONS["event"])
    for question, signature in signatures.items():
        addresses[question] = _address(policy, question, signature)
    return partial(entry, *addresses.values())


def python_engine(policy: Policy) -> Callable[..., int]:
    """`engine.run` with this policy's functions, all as plain Python."""
    functions: list[Any] = [
        partial(_checked, policy, question, compiling.as_python(policy, question))
        if question in policy.functions
        else engine.DEFAULTS[question]
        for question in QUESTIONS["event"]
    ]
    return partial(engine.run, *functions)


def _engine(arguments: tuple, asks_all: bool) -> tuple[Callable, dict[str, Any]]:
    """The compiled engine's entry point, and the signature that it wants of each function."""
    tasks, *others, fleet, books = map(numba.typeof, arguments)
    # A column may be whole or one value repeated. Any stride is accepted, so that one engine serves both.
    columns = [column.copy(layout="A") if column.ndim == 1 else column for column in tasks]
    tasks = numba.types.BaseTuple.from_types(columns, tasks.instance_class)
    task = books.types[0].dtype
    servers, state = fleet.types[:2]
    signatures = {"choose": numba.int64(task, servers, state)}
    if asks_all:
        tick = others[-1].types[0].dtype
        signatures["when"] = numba.float64(task, state)
        signatures["how_fast"] = numba.float64(task, servers.dtype, state)
        signatures["how_many"] = numba.float64(tick, servers, state)
    functions = [
        pointers.Pointer(signatures[question]) if question in signatures else numba.none
        for question in QUESTIONS["event"]
    ]
    (overload,) = calling.kept_on_disk(
        engine.run, (*functions, tasks, *others, fleet, books)
    ).overloads.values()
    return overload.entry_point, signatures


def _address(policy: Policy, question: str, signature: Any) -> int:
    """Where the compiled answer to a question is."""
    function = policy.functions.get(question) or engine.DEFAULTS[question]
    if not inspecting.is_built_in(function):
        return pointers.address(_users_compiled(policy, question, signature), signature)
    key = function, id(signature)  # a signature is slow to hash, and `_engines` keeps each one alive
    if key not in _ours:
        makes_arrays = not {"zeros", "empty"}.isdisjoint(inspecting.attributes_in(function))
        compiled = calling.kept_on_disk(
            compiling.built_in(function, "event", question), signature, makes_arrays
        )
        _ours[key] = pointers.address(compiled, signature)
    return _ours[key]


def _users_compiled(policy: Policy, question: str, signature: Any) -> Any:
    key = question, compiling.key_of(policy, question)
    if key not in _users:
        try:
            _users[key] = calling.first_that_compiles(partial(_build, policy, question, signature))
        except calling.NotCompilable as reason:
            _users[key] = str(reason)  # so that the next run does not spend seconds to find the same
    if isinstance(_users[key], str):
        raise calling.NotCompilable(_users[key])
    return _users[key]


def _build(policy: Policy, question: str, signature: Any, **options: Any) -> Any:
    """A user's function compiled to exactly this signature."""
    function = compiling.users(policy, question, **options)
    function.compile(signature.args)
    returned = function.nopython_signatures[0].return_type
    if returned != signature.return_type:
        number = getattr(returned, "type", returned)  # that within an optional type
        allowed = numba.types.Integer if question == "choose" else numba.types.Integer | numba.types.Float
        if not isinstance(number, allowed):
            raise calling.NotCompilable(f"its {question} does not always return {MUST_RETURN[question]}")
        function = numba.njit(signature, nogil=True, **options)(_without_none(function, question))
    function.disable_compile()
    return function


def _without_none(function: Callable, question: str) -> Callable:
    """The function with a number in place of None. Adding 0 tells numba that any other answer is a number."""
    nothing = NO_ANSWER if question == "choose" else np.nan

    def of_two(subject: Any, state: Any) -> Any:
        answer = function(subject, state)
        return nothing if answer is None else answer + 0

    def of_three(subject: Any, servers: Any, state: Any) -> Any:
        answer = function(subject, servers, state)
        return nothing if answer is None else answer + 0

    return of_two if question == "when" else of_three


def _checked(policy: Policy, question: str, function: Callable, *arguments: Any) -> Any:
    """The answer of an uncompiled function, as a compiled one would give it."""
    answer = function(*arguments)
    if answer is None:
        return NO_ANSWER if question == "choose" else np.nan
    if isinstance(answer, np.void):
        raise wrong_answer(policy, question, "the server itself; its number is server.number")
    if isinstance(answer, bool) or not isinstance(answer, int | np.integer if question == "choose" else Real):
        raise wrong_answer(policy, question, f"{answer!r:.60}")
    return int(answer) if question == "choose" else float(answer)
