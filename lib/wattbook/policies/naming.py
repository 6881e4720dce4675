"""Making a policy: from a built-in's name, a function or ``FILE.py:FUNCTION``, with further functions and settings."""

import inspect
import logging
from collections.abc import Callable, Container, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from wattbook import inspecting
from wattbook.core import series
from wattbook.engines.record import QUESTIONS, Policy
from wattbook.errors import InputError, PolicyError, unknown
from wattbook.loading import load
from wattbook.policies import deferral
from wattbook.policies.catalogue import ANSWERS, ESTIMATE, EVENT_HONOURS, POLICIES

DEFAULT = "auto"
AS_IT_RAN = "as-it-ran"
CONTROL_S = 60.0
NUMBER = int | float | np.integer | np.floating | np.bool_
# The fields that are made from estimates of run time, in each engine that hides the true ones.
FROM_ESTIMATES = {
    "event": {"estimate", "busy_until", "arrived_work", "calendar"},
    "slot": {"slots", "booked", "high"},
}
PolicyLike = str | Callable | Policy


def policy(source: PolicyLike, name: str = "", **settings: Any) -> Policy:
    """Make a policy from a built-in or from your own function, with other functions, other settings or another name.

    Parameters
    ----------
    source
        A built-in's name, a function ``choose(task, servers, state)``, or a policy. ``"FILE.py:NAME"`` takes a
        function or a policy from a file.
    name
        What results call it. By default the name shows what was changed.
    **settings
        Functions that answer the questions below, and the values of settings. A function takes its settings as further
        parameters, as in ``def fullest(task, servers, state, below=4)``. They are numbers, though a few of the
        built-ins' are words.

    Returns
    -------
    Policy
        A new policy, to give to `wb.simulate` or `wb.compare`. The `source` is not changed.

    Raises
    ------
    InputError
        If a name or a setting is unknown, or the policy's engine does not ask such a question.
    PolicyError
        If a function does not take its question's arguments.

    Notes
    -----
    A policy of the event engine may answer three questions besides `choose`. Give each as a function, as
    ``"FILE.py:FUNCTION"`` or by a built-in answer's name. None takes an answer away.

    ``when(task, state)``
        Returns a time in seconds, and up to ``task.now`` means now. The task waits outside the queue and is asked about
        again at that time, up to ``task.latest``. Built in: ``"supply"``, ``"carbon"``, ``"price"`` and ``"batch"``.
    ``how_fast(task, server, state)``
        Returns a share of the server's top speed. It is raised to the next of the server's levels, for the task's whole
        run. Built in: ``"deadline"`` and ``"level"``.
    ``how_many(tick, servers, state)``
        Returns how many servers to keep awake. It is asked every `control_s` seconds, which is a setting and by default
        60. Built in: ``"pcpb"`` and ``"autoscale"``.

    `wb.Task`, `wb.Server`, `wb.Tick` and `wb.State` describe what these functions see. The keywords `choose`, `room`,
    `speed` and `share` replace a built-in's own functions, which `wb.source` shows.

    Examples
    --------
    >>> import wattbook as wb
    >>> wb.policy("tech-1", wake="table")
    <policy tech-1 (wake=table)>
    >>> def after_a_minute(task, state, delay_s=60):
    ...     return task.submit + delay_s
    >>> wb.policy("first-fit", when=after_a_minute, delay_s=90).settings
    {'delay_s': 90}
    """
    record = _record(source)
    has_own_name = record.name != _describe(record)
    functions = {key: value for key, value in settings.items() if _is_answer(record, key, value)}
    numbers = {key: value for key, value in settings.items() if key not in functions}
    if functions:
        record = _with_functions(record, functions, also_set=numbers)
    if numbers:
        record = _with_settings(record, numbers)
    if not name:
        name = record.name if has_own_name else _describe(record)
    return record if name == record.name else replace(record, name=name)


def _record(source: PolicyLike) -> Policy:
    """The policy that a `source` stands for, before any changes."""
    if isinstance(source, str) and ".py" in source:
        source = load(source, also=Policy)
    if isinstance(source, Policy):
        return source
    if callable(source):
        choose = inspecting.plain(source)
        ours = next((record for record in POLICIES.values() if record.choose is choose), None)
        record = ours or _with_functions(Policy("", "event", EVENT_HONOURS), {"choose": choose})
        return replace(record, name=_name_of(choose))
    key = str(source).lower().replace("_", "-")
    if key not in POLICIES:
        raise unknown("policy", source, POLICIES)
    return POLICIES[key]


def _is_answer(record: Policy, key: str, value: object) -> bool:
    """Whether a keyword gives a function. A user's setting may have a question's name, but is then a number."""
    is_question = key in QUESTIONS["event"] or key in QUESTIONS[record.engine]
    return callable(value) or (is_question and not isinstance(value, NUMBER))


def _function(record: Policy, question: str, given: object) -> Callable:
    """The function that a user gave for a question, as itself, in a file or by a built-in's name."""
    asked = QUESTIONS[record.engine]
    decides_nothing = bool(record.base) and not record.functions  # it replays a log
    if question not in asked or decides_nothing:
        takes = ", ".join(asked) if record.functions else "none"
        raise InputError(f"{record.name} cannot honour a function {question}; it takes {takes}")
    if isinstance(given, str) and ".py" in given:
        given = load(given)
    if not callable(given):
        built_in = ANSWERS.get(question, {})
        if not isinstance(given, str) or given.lower() not in built_in:
            raise unknown(f"answer to {question}:", given, [*built_in, "FILE.py:FUNCTION"])
        return built_in[given.lower()]
    function = inspecting.plain(given)
    try:
        signature = inspect.signature(function)
        signature.bind_partial(*asked[question])
    except TypeError:
        raise PolicyError(
            f"{_name_of(function)} must be a function of ({', '.join(asked[question])})"
        ) from None
    names = list(signature.parameters)
    takes_state_second = len(names) > 1 and names[1] == "state"
    if question == "choose" and takes_state_second:
        name = _name_of(function)
        raise PolicyError(
            f'{name} takes (task, state), so it answers when and not where: use wb.policy("auto", when={name})'
        )
    return function


def _with_functions(record: Policy, given: dict[str, Any], also_set: Container[str] = ()) -> Policy:
    """The record with these functions, and with the settings and the knowledge that go with them."""
    functions = dict(record.functions)
    for question, value in given.items():
        if value is None and question in ANSWERS:
            functions.pop(question, None)
        else:
            functions[question] = _function(record, question, value)
    changed = replace(record, functions=functions)
    settings = _settings_after(record, changed, also_set)
    if "how_many" in functions:
        settings.setdefault("control_s", CONTROL_S)
    elif "how_many" in record.functions:
        settings.pop("control_s", None)
    choices = {name: words for name, words in record.choices.items() if name in settings}
    return _with_knowledge(replace(changed, settings=settings, choices=choices))


def _settings_after(before: Policy, after: Policy, also_set: Container[str]) -> dict[str, Any]:
    """The settings once the functions have changed.

    A setting keeps a value that was chosen for it, and otherwise takes its functions' default. Those must agree,
    unless it is about to be set.
    """
    old_defaults = before.defaults()
    settings = {name: value for name, value in before.settings.items() if name not in old_defaults}
    chosen = {name for name, value in before.numbers().items() if value != old_defaults.get(name)}
    parameters = [item for question in after.functions for item in after.parameters(question).items()]
    for name, default in parameters:
        if name in chosen:
            settings[name] = before.settings[name]
        elif isinstance(default, NUMBER):
            number = _checked(name, default, before.name)
            # Where a setting is a word, a function's default is that word's position.
            words: dict[float, str] = dict(enumerate(before.choices.get(name, [])))
            value = words.get(number, number)
            settings.setdefault(name, value)
            if settings[name] != value and name not in also_set:
                raise PolicyError(
                    f"two functions of the policy share the setting {name}, with the defaults {settings[name]} "
                    f"and {value}; rename one, or give wb.policy a {name} for both"
                )
    return settings


def _with_knowledge(record: Policy) -> Policy:
    """The record with the estimates and the series that its functions read."""
    if record.foresees:
        return record
    deferring = {name for name, when in deferral.BY_SERIES.items() if record.functions.get("when") is when}
    # What a built-in deferral reads depends on the tasks, and is judged with them.
    inspected = dict(record.functions)
    if deferring:
        del inspected["when"]
    fields = inspecting.fields_read(list(inspected.values()))
    reads = ESTIMATE if fields & FROM_ESTIMATES[record.engine] else frozenset()
    if record.engine == "slot":
        needs = tuple(dict.fromkeys([*record.needs, *reads]))
        return replace(record, reads=record.reads | reads, needs=needs)
    seen = fields.intersection(series.SIGNALS)
    if deferring:
        seen |= deferring | {"supply"}  # a deferral by carbon or price counts only what the grid gives
    honours = EVENT_HONOURS | {"forecast"} if seen else EVENT_HONOURS
    return replace(record, reads=reads, sees=frozenset(seen), honours=honours)


def _with_settings(record: Policy, given: dict[str, Any]) -> Policy:
    """The record with these values for its settings. None means a built-in's default."""
    known = record.setting_names()
    takes_any_name = "settings" in inspecting.fields_read(record.users_functions())  # as ``state.settings``
    if takes_any_name:
        known = list(given)
        if known != sorted(known):
            logging.getLogger("wattbook").warning(
                "%s: state.settings is in alphabetical order: %s", record.name, ", ".join(sorted(known))
            )
    defaults = POLICIES[record.base].settings if record.base else {}
    settings = dict(record.settings)
    for setting, value in given.items():
        if setting not in known:
            raise unknown(f"setting of {record.name}:", setting, known)
        if setting in record.choices:
            if not isinstance(value, str) or value not in record.choices[setting]:
                raise unknown(f"value of {setting}:", value, record.choices[setting])
            settings[setting] = value
        elif value is None and setting in defaults:
            settings[setting] = defaults[setting]
        else:
            settings[setting] = _checked(setting, value, record.name)
    if "slot_s" in defaults and not settings.get("slot_s", 1) > 0:
        raise InputError(f"the setting slot_s of {record.name} must be above zero, not {settings['slot_s']}")
    return replace(record, settings=settings)


def _checked(setting: str, value: object, owner: str) -> float:
    """A setting's value as a plain Python number."""
    if not isinstance(value, NUMBER) or np.isnan(float(value)):
        raise InputError(f"the setting {setting} of {owner} must be a number, not {value!r:.40}")
    return value.item() if isinstance(value, np.generic) else value


def _name_of(function: object) -> str:
    return getattr(function, "__name__", "policy")


def _describe(record: Policy) -> str:
    """A name that shows what differs from the built-in, such as ``tech-1 (wake=table) + by_loss``."""
    if record.base:
        base = POLICIES[record.base]
        changed = {
            name: value for name, value in record.settings.items() if value != base.settings.get(name, value)
        }
        first = with_settings_shown(base.name, changed)
        own = base.functions
    else:
        first = _name_of(record.choose)
        own = {"choose": record.choose}
    added = [function for question, function in record.functions.items() if function is not own.get(question)]
    return " + ".join([first, *map(_name_of, added)])


def chosen_settings(record: Policy) -> dict[str, Any]:
    """A policy's settings, less those that are as its built-in has them."""
    usual = POLICIES[record.base].settings if record.base else {}
    return {name: value for name, value in record.settings.items() if (name, value) not in usual.items()}


def with_settings_shown(name: str, settings: Mapping[str, Any]) -> str:
    """A label such as ``tech-1 (wake=table)``."""
    shown = ", ".join(f"{setting}={value}" for setting, value in settings.items())
    return f"{name} ({shown})" if shown else name
