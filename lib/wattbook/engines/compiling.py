"""Turning a policy's functions into compiled ones, or into checked Python where numba cannot compile them."""

import inspect
import logging
import re
import types
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any

import numba
from numba.np.unsafe import ndarray

from wattbook import calling, inspecting, jit, progress, stopping, warmup
from wattbook.calling import NotCompilable, first_that_compiles, with_helpers
from wattbook.engines.record import QUESTIONS, Policy
from wattbook.errors import PolicyError, line_in, unknown
from wattbook.jit import inlined, kernel

MAX_PARAMETERS = 8  # of a built-in function
_specialised: dict[tuple, Any] = {}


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
    logging.getLogger("wattbook").warning(
        "Policy %s runs as plain Python, which is much slower, since %s.", policy.name, reason
    )


def blame(policy: Policy, error: Exception, about: str, fields: Iterable[str]) -> PolicyError:
    """The error for an exception in a policy, with the user's line if it passed through one."""
    files = [f.__code__.co_filename for f in policy.users_functions() if inspect.isfunction(f)]
    line = max((line_in(file, error) for file in files), default="")
    missing = re.search(r"'(?:record|recarray|State)' object has no attribute '(\w+)'", str(error))
    if isinstance(error, AttributeError) and missing:
        return PolicyError(f"policy {policy.name}{line}: {unknown('field', missing[1], fields)}")
    return PolicyError(f"policy {policy.name}{line} raised {type(error).__name__}: {error}{about}")


def with_its_line(error: Exception, policy: Policy, question: str, arguments: Iterable[Any]) -> bool:
    """`calling.with_its_line`, for one of a policy's questions."""
    return calling.with_its_line(error, lambda: as_python(policy, question)(*arguments))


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
    def of_two(subject: Any, state: Any) -> Any:
        return function(subject, state, *ndarray.to_fixed_tuple(state.tally[0].arguments[row], count))

    def of_three(subject: Any, servers: Any, state: Any) -> Any:
        return function(
            subject, servers, state, *ndarray.to_fixed_tuple(state.tally[0].arguments[row], count)
        )

    with_settings = of_two if len(arguments) == 2 else of_three
    with_settings.__qualname__ = f"{function.__name__}_with_settings"  # names its own file in the cache
    return inlined(with_settings)


def users(policy: Policy, question: str, **options: Any) -> Any:
    """A user's function as the engine calls it, to be compiled with numba's `options` on first use.

    It reads its settings from ``state.settings`` as the run goes, so that trying another value compiles nothing.
    """
    function = policy.functions[question]
    if not isinstance(function, types.FunctionType):
        raise NotCompilable(f"its {question} is not a plain function")
    compiled = with_helpers(function, {}, options)
    call = _call_with_settings(policy, question)
    return numba.njit(nogil=True, **options)(eval(call, {"function": compiled})) if call else compiled


def key_of(policy: Policy, question: str) -> tuple[str, str]:
    """What decides the compiled form of a function."""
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
    """Call the deadline or the slot engine as ``run(*functions, arguments)``, compiled if it can be.

    `asked` has, for some questions, arguments on which to repeat an error so as to find its line. `work` reads how far
    the engine has got.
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
        repeats = (with_its_line(error, policy, question, seen) for question, seen in asked.items())
        has_line = not compiled or any(repeats)
        hint = "" if has_line else ". To see the line, pass compiled=False"
        raise blame(policy, error, hint, fields) from error


def call_engine(call: Callable[[], Any], compiled: bool, work: progress.Work) -> Any:
    """Run an engine, and show its work if it lasts. Plain Python stays in this thread, where a debugger finds it."""
    if compiled:
        return stopping.run(call, work)
    with progress.shown(work):
        return call()


def warmed_up(policy: Policy, load: Callable[[], Callable], plain: Callable, arguments: tuple) -> Callable:
    """`warmup.compiled_or_plain` for an engine. A user's function may act otherwise uncompiled, so it is compiled."""
    return load() if policy.users_functions() else warmup.compiled_or_plain(load, plain, arguments)


def _specialise(run: Callable, policy: Policy, arguments: tuple) -> Callable[[tuple], Any]:
    """An engine compiled together with a policy.

    The deadline and slot engines ask their policy many times for each task, and a call through a pointer would take
    longer than the answer. Ours are kept on disk. A user's policy compiles the engine again, in a few seconds.
    """
    questions = list(QUESTIONS[policy.engine])
    if not policy.users_functions():
        ours = tuple(built_in(policy.functions[question], policy.engine, question) for question in questions)
        return _kept_on_disk(run, ours).compile((numba.typeof(arguments),))

    def build(**options: Any) -> Any:
        functions = [
            built_in(policy.functions[question], policy.engine, question)
            if inspecting.is_built_in(policy.functions[question])
            else users(policy, question, forceinline=True, **options)
            for question in questions
        ]
        joined = numba.njit(nogil=True, error_model="numpy", _nrt=False)(_joined(run, *functions))
        joined.compile((numba.typeof(arguments),))
        return joined

    key = run, *(key_of(policy, question) for question in questions)
    if key not in _specialised:
        _specialised[key] = first_that_compiles(build)
    return _specialised[key]


@cache
def _kept_on_disk(run: Callable, functions: tuple[Callable, ...]) -> Any:
    joined = _joined(run, *functions)
    joined.__qualname__ = "_".join(function.__qualname__ for function in functions)
    return kernel(joined, _nrt=False)


def _joined(run: Callable, first: Callable, second: Callable, third: Any = None) -> Callable:
    """numba takes the functions in a closure as constants, and so can inline them."""
    if third is None:
        return lambda arguments: run(first, second, arguments)
    return lambda arguments: run(first, second, third, arguments)


def _call_with_settings(policy: Policy, question: str) -> str:
    """The source of a function that hands a user's its settings, or nothing if it has no parameters for them."""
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
