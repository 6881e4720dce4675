"""Turning a policy's functions into compiled ones, or into plain Python where numba cannot compile them.

An engine calls each function with the arguments of its question alone, such as ``(task, servers, state)``. A function
may have further parameters, which are the policy's settings. So it is wrapped in one that reads the settings from the
state as the run goes, and trying another value of a setting compiles nothing.
"""

import inspect
import logging
import re
import types
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any

import numba
import numpy as np

from wattbook import calling, inspecting, jit, numba_internals, progress, stopping, warmup
from wattbook.calling import NotCompilable, first_that_compiles, with_helpers
from wattbook.core.hardware import Record
from wattbook.engines.record import QUESTIONS, Policy
from wattbook.errors import PolicyError, line_in, unknown
from wattbook.jit import inlined, kernel
from wattbook.numba_internals import Dispatcher, Options, reference_counting

MAX_PARAMETERS = 8  # of a built-in function
_specialised: dict[tuple, Dispatcher] = {}  # engines that were compiled together with a user's policy


def check(policy: Policy, fields: Iterable[str], writable: Iterable[str]) -> None:
    """Raise if a function lacks one of its settings, or if a user's sets a field that the engine keeps."""
    for question in policy.functions:
        for name, default in policy.parameters(question).items():
            if default is inspect.Parameter.empty and policy.settings.get(name) is None:
                raise PolicyError(
                    f"policy {policy.name} needs its setting {name}, as in wb.policy(f, {name}=1)"
                )
    kept = set(fields) - set(writable)
    for function in inspecting.reachable(policy.users_functions()):
        if isinstance(function, types.FunctionType) and inspecting.is_users(function):
            for field in kept.intersection(inspecting.operands(function.__code__, "STORE_ATTR")):
                raise PolicyError(
                    f"{function.__name__} sets {field}, but the engine keeps the books: write only to state.notes"
                )


def as_python(policy: Policy, question: str) -> Callable:
    """One of the policy's functions with its settings, uncompiled."""
    parameters = policy.parameters(question)
    settings = {name: value for name, value in policy.numbers().items() if name in parameters}
    return partial(policy.functions[question], **settings)


def say_uncompiled(policy: Policy, reason: NotCompilable) -> None:
    """Warn that a policy runs as plain Python, and say why."""
    logging.getLogger("wattbook").warning(
        "Policy %s runs as plain Python, which is much slower, since %s.", policy.name, reason
    )


def blame(policy: Policy, error: Exception, about: str, fields: Iterable[str]) -> PolicyError:
    """The error for an exception in a policy, with the user's line if it passed through one.

    `about` is added to the message, and `fields` are the names to suggest if the policy asked for one that is unknown.
    """
    files = [
        function.__code__.co_filename for function in policy.users_functions() if inspect.isfunction(function)
    ]
    line = max((line_in(file, error) for file in files), default="")
    missing = re.search(r"'(?:record|recarray|State)' object has no attribute '(\w+)'", str(error))
    if isinstance(error, AttributeError) and missing:
        return PolicyError(f"policy {policy.name}{line}: {unknown('field', missing[1], fields)}")
    return PolicyError(f"policy {policy.name}{line} raised {type(error).__name__}: {error}{about}")


def add_traceback(error: Exception, policy: Policy, question: str, arguments: Iterable[Any]) -> bool:
    """`calling.add_traceback`, for one of a policy's questions."""
    return calling.add_traceback(error, lambda: as_python(policy, question)(*arguments))


def arguments_of(policy: Policy) -> list[list[float]]:
    """For each question, the settings that a built-in function takes, in its order and filled up with zeros."""
    numbers = policy.numbers()
    rows = []
    for question in QUESTIONS[policy.engine]:
        is_ours = inspecting.is_built_in(policy.functions.get(question))
        row = [numbers[name] for name in policy.parameters(question)] if is_ours else []
        rows.append(row + [0.0] * (MAX_PARAMETERS - len(row)))
    return rows


@cache
def built_in(function: Callable, engine: str, question: str) -> Callable:
    """One of our functions as the engine calls it. It takes its settings from ``state.tally[0].arguments``."""
    arguments = QUESTIONS[engine][question]
    count = len(inspecting.parameters(function, len(arguments)))
    row = list(QUESTIONS[engine]).index(question)
    if not count:
        return function

    # `to_fixed_tuple` is reached through its module: by itself it would put a random number into the cache's key.
    def of_two(subject: Record, state: Any) -> float:
        settings = numba_internals.to_fixed_tuple(state.tally[0].arguments[row], count)
        return function(subject, state, *settings)

    def of_three(subject: Record, servers: np.recarray, state: Any) -> float:
        settings = numba_internals.to_fixed_tuple(state.tally[0].arguments[row], count)
        return function(subject, servers, state, *settings)

    with_settings = of_two if len(arguments) == 2 else of_three
    with_settings.__qualname__ = f"{function.__name__}_with_settings"  # names its own file in the cache
    return inlined(with_settings)


def users_function(policy: Policy, question: str, options: Options) -> Dispatcher:
    """A user's function as the engine calls it, to be compiled with numba's `options` on first use.

    It reads its settings from ``state.settings`` as the run goes.
    """
    function = policy.functions[question]
    if not isinstance(function, types.FunctionType):
        raise NotCompilable(f"its {question} is not a plain function")
    compiled = with_helpers(function, options)
    call = _call_with_settings(policy, question)
    if not call:
        return compiled
    return numba.njit(nogil=True, **options)(eval(call, {"function": compiled}))


def key_of(policy: Policy, question: str) -> tuple[str, str]:
    """A key that changes whenever the compiled form of one of the policy's functions would."""
    return inspecting.fingerprint(policy.functions[question]), _call_with_settings(policy, question)


def run_with(
    run: Callable,
    policy: Policy,
    arguments: tuple,
    compiled: bool,
    fields: Iterable[str],
    asked: dict[str, tuple],
    work: progress.Work,
) -> Any:
    """Call the deadline or the slot engine as ``run(*functions, arguments)``, and return its result.

    Parameters
    ----------
    run, policy, arguments
        The engine, the policy whose functions it is given, and its other arguments.
    compiled
        Whether to compile it, if the policy can be.
    fields
        The names that a policy can read, to suggest if it asks for another.
    asked
        For some questions, the arguments on which to repeat an error so as to find its line.
    work
        It reads how far the engine has got, for the progress bar.
    """
    plain = partial(run, *(as_python(policy, question) for question in QUESTIONS[policy.engine]))
    engine: Callable = plain
    compiled = compiled and not jit.DISABLED
    if compiled:
        try:
            engine = warmed_up(policy, partial(_specialise, run, policy, arguments), plain, arguments)
        except NotCompilable as reason:
            say_uncompiled(policy, reason)
            compiled = False
    try:
        return call_engine(partial(engine, arguments), compiled, work)
    except (MemoryError, stopping.Stopped):
        raise
    except Exception as error:
        repeats = (add_traceback(error, policy, question, seen) for question, seen in asked.items())
        has_line = not compiled or any(repeats)
        hint = "" if has_line else ". To see the line, pass compiled=False"
        raise blame(policy, error, hint, fields) from error


def call_engine(call: Callable[[], Any], compiled: bool, work: progress.Work) -> Any:
    """Run an engine, with a progress bar if it is slow. Plain Python stays in this thread, where a debugger finds it."""
    if compiled:
        return stopping.run(call, work)
    with progress.shown(work):
        return call()


def warmed_up(policy: Policy, load: Callable[[], Callable], plain: Callable, arguments: tuple) -> Callable:
    """`warmup.compiled_or_plain` for an engine. A user's function may act otherwise uncompiled, so it is compiled."""
    if policy.users_functions():
        return load()
    return warmup.compiled_or_plain(load, plain, arguments)


def _specialise(run: Callable, policy: Policy, arguments: tuple) -> Callable[[tuple], Any]:
    """An engine compiled together with a policy.

    The deadline and slot engines ask their policy many times for each task, and a call through a pointer would take
    longer than the answer. Ours are kept on disk. A user's policy compiles the engine again, in a few seconds.
    """
    questions = list(QUESTIONS[policy.engine])
    if not policy.users_functions():
        ours = tuple(built_in(policy.functions[question], policy.engine, question) for question in questions)
        return numba_internals.compile_for(_kept_on_disk(run, ours), (numba.typeof(arguments),))

    def answer_to(question: str, options: Options) -> Callable:
        function = policy.functions[question]
        if inspecting.is_built_in(function):
            return built_in(function, policy.engine, question)
        return users_function(policy, question, options | {"forceinline": True})

    def build(options: Options) -> Dispatcher:
        joined = _joined(run, *(answer_to(question, options) for question in questions))
        engine = numba.njit(nogil=True, error_model="numpy", **reference_counting(False))(joined)
        numba_internals.compile_for(engine, (numba.typeof(arguments),))
        return engine

    key = (run, *(key_of(policy, question) for question in questions))
    if key not in _specialised:
        _specialised[key] = first_that_compiles(build)
    return _specialised[key]


@cache
def _kept_on_disk(run: Callable, functions: tuple[Callable, ...]) -> Dispatcher:
    joined = _joined(run, *functions)
    joined.__qualname__ = "_".join(function.__qualname__ for function in functions)
    return kernel(joined, counts_references=False)


def _joined(run: Callable, first: Callable, second: Callable, third: Callable | None = None) -> Callable:
    """The engine with its policy's functions filled in. numba takes those in a closure as constants, and can inline them."""
    if third is None:
        return lambda arguments: run(first, second, arguments)
    return lambda arguments: run(first, second, third, arguments)


def _call_with_settings(policy: Policy, question: str) -> str:
    """The source of a wrapper that passes a user's function its settings, or "" if it takes none.

    For example, ``lambda task, state: function(task, state, margin=float(state.settings[0]))``.
    """
    parameters = policy.parameters(question)
    if not parameters:
        return ""
    arguments = QUESTIONS[policy.engine][question]
    settings = []
    for place, (name, value) in enumerate(policy.numbers().items()):
        kind = next(kind for kind in (bool, int, float) if isinstance(value, kind))
        if name in parameters:
            settings.append(f"{name}={kind.__name__}(state.settings[{place}])")
    return f"lambda {', '.join(arguments)}: function({', '.join([*arguments, *settings])})"
