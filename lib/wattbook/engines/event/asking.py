"""The policy's functions in the form that the event engine calls.

The engine is compiled once, for functions with fixed signatures, and is given the address of each. So a new policy
compiles only itself. Uncompiled functions are wrapped so that their answers are checked as the compiler would.
"""

from collections.abc import Callable
from functools import partial
from numbers import Real

import numba
import numpy as np

from wattbook import calling, inspecting, numba_internals
from wattbook.core.hardware import Record
from wattbook.engines import compiling
from wattbook.engines.event import engine
from wattbook.engines.event.interface import NO_ANSWER, State
from wattbook.engines.record import QUESTIONS, Policy
from wattbook.errors import PolicyError
from wattbook.numba_internals import Dispatcher, Options, Signature

MUST_RETURN = {
    "choose": "a server's number or wb.WAIT",
    "when": "a time",
    "how_fast": "a speed",
    "how_many": "a number of servers",
}
# What has been compiled so far: users' functions, or the reason why one cannot be; the addresses of built-in ones; and
# the forms of the engine.
_users: dict[tuple, Dispatcher | str] = {}
_ours: dict[tuple, int] = {}
_engines: dict[tuple, tuple[Callable, dict[str, Signature]]] = {}


def wrong_answer(policy: Policy, question: str, found: str) -> PolicyError:
    """The error for a function that returned something other than a number. `found` says what."""
    subject = f"policy {policy.name}" if question == "choose" else f"the {question} of policy {policy.name}"
    return PolicyError(f"{subject} must return {MUST_RETURN[question]} on every path, not {found}")


def compiled_engine(policy: Policy, arguments: tuple, asks_all: bool) -> Callable[..., int]:
    """`engine.run` with this policy's functions filled in, compiled for `arguments` of the same types as these.

    Unless it `asks_all` four questions, it asks only `choose`.
    """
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
    functions = dict(engine.DEFAULTS)
    for question in policy.functions:
        functions[question] = partial(_checked, policy, question, compiling.as_python(policy, question))
    return partial(
        engine.run, functions["choose"], functions["when"], functions["how_fast"], functions["how_many"]
    )


def _engine(arguments: tuple, asks_all: bool) -> tuple[Callable, dict[str, Signature]]:
    """The compiled engine's entry point, and the signature that it wants of each function."""
    tasks, plan, queue_limit, easy, control, fleet, books = map(numba.typeof, arguments)
    # A column may be whole or one value repeated. Any stride is accepted, so that one engine serves both.
    tasks = numba_internals.with_any_strides(tasks)
    task = books[0].dtype  # `Books.offer`
    servers = fleet[0]
    state = fleet[1]
    signatures = {"choose": numba.int64(task, servers, state)}
    if asks_all:
        tick = control[0].dtype  # `Control.tick`
        signatures["when"] = numba.float64(task, state)
        signatures["how_fast"] = numba.float64(task, servers.dtype, state)
        signatures["how_many"] = numba.float64(tick, servers, state)
    functions = [
        numba_internals.Pointer(signatures[question]) if question in signatures else numba.none
        for question in QUESTIONS["event"]
    ]
    kinds = (*functions, tasks, plan, queue_limit, easy, control, fleet, books)
    return calling.entry_point(engine.run, kinds), signatures


def _address(policy: Policy, question: str, signature: Signature) -> int:
    """The address of the compiled function that answers a question."""
    function = policy.functions.get(question) or engine.DEFAULTS[question]
    if not inspecting.is_built_in(function):
        return numba_internals.address(_users_compiled(policy, question, signature), signature)
    key = (function, id(signature))  # a signature is slow to hash, and `_engines` keeps each one alive
    if key not in _ours:
        makes_arrays = not {"zeros", "empty"}.isdisjoint(inspecting.attributes_in(function))
        with_settings = compiling.built_in(function, "event", question)
        compiled = calling.kept_on_disk(with_settings, signature, makes_arrays)
        _ours[key] = numba_internals.address(compiled, signature)
    return _ours[key]


def _users_compiled(policy: Policy, question: str, signature: Signature) -> Dispatcher:
    """A user's function, compiled only if it or anything that it reads has changed since the last run."""
    key = (question, compiling.key_of(policy, question))
    if key not in _users:
        try:
            _users[key] = calling.first_that_compiles(partial(_build, policy, question, signature))
        except calling.NotCompilable as reason:
            _users[key] = str(reason)  # so that the next run does not spend seconds to find the same
    if isinstance(_users[key], str):
        raise calling.NotCompilable(_users[key])
    return _users[key]


def _build(policy: Policy, question: str, signature: Signature, options: Options) -> Dispatcher:
    """A user's function compiled to exactly this signature."""
    function = compiling.users_function(policy, question, options)
    numba_internals.compile_for(function, signature.args)
    returned = numba_internals.return_type(function)
    if returned != signature.return_type:
        number = returned.type if isinstance(returned, numba.types.Optional) else returned
        allowed = numba.types.Integer if question == "choose" else numba.types.Integer | numba.types.Float
        if not isinstance(number, allowed):
            raise calling.NotCompilable(f"its {question} does not always return {MUST_RETURN[question]}")
        function = numba.njit(signature, nogil=True, **options)(_without_none(function, question))
    numba_internals.compile_no_more(function)
    return function


def _without_none(function: Callable, question: str) -> Callable:
    """The function with a number in place of None. Adding 0 tells numba that any other answer is a number."""
    nothing = NO_ANSWER if question == "choose" else np.nan

    def of_two(subject: Record, state: State) -> float:
        answer = function(subject, state)
        return nothing if answer is None else answer + 0

    def of_three(subject: Record, servers: np.recarray, state: State) -> float:
        answer = function(subject, servers, state)
        return nothing if answer is None else answer + 0

    return of_two if question == "when" else of_three


def _checked(policy: Policy, question: str, function: Callable, *arguments: object) -> float:
    """The answer of an uncompiled function, as a compiled one would give it."""
    answer = function(*arguments)
    if answer is None:
        return NO_ANSWER if question == "choose" else np.nan
    if isinstance(answer, np.void):
        raise wrong_answer(policy, question, "the server itself; its number is server.number")
    is_number = isinstance(answer, int | np.integer) if question == "choose" else isinstance(answer, Real)
    if isinstance(answer, bool) or not is_number:
        raise wrong_answer(policy, question, f"{answer!r:.60}")
    return int(answer) if question == "choose" else float(answer)
