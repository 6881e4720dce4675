"""Running a policy on one cluster: checking the options, sharing them out, and calling the policy's engine."""

from collections.abc import Mapping
from dataclasses import replace
from importlib import import_module
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from wattbook import lookahead
from wattbook.core import clock, series, site, workload
from wattbook.core.cluster import Cluster
from wattbook.core.options import OPTIONS, SCHEDULING_OPTIONS, SITE_OPTIONS
from wattbook.core.schedule import Schedule
from wattbook.core.setting import Setting
from wattbook.core.site import Surroundings
from wattbook.engines.record import Policy
from wattbook.errors import InputError, about, unknown
from wattbook.evaluation import readings
from wattbook.policies import auto, deferral, foresight, naming, steering
from wattbook.policies.catalogue import ANSWERS, POLICIES
from wattbook.runs import Run

# Each engine's module, which is imported when it is first needed.
ENGINES = {"event": "event.events", "deadline": "deadline.bags", "slot": "slot.slotted"}


class Prepared(NamedTuple):
    """A policy with its settings, the options for its engine, what meters it, and what it reads of the future."""

    policy: Policy
    options: dict[str, Any]
    around: Surroundings
    foresight: str


def at_cluster(setting: Setting, cluster: Cluster, chosen: Policy, seed: int, options: dict[str, Any]) -> Run:
    """Schedule the setting's tasks. `options` are the site's, those of scheduling, and the policy's settings."""
    tasks = setting.tasks
    prepared = prepare(setting, cluster, chosen, options)
    foreseen = prepared.foresight
    remarks = []
    if prepared.policy.engine == "replay":
        from wattbook.engines.replay import replay

        replayed = replay(tasks, cluster, POLICIES["best-fit"], **prepared.options)
        schedule = replayed.schedule
        foreseen = foreseen or replayed.foresight
        remarks = replayed.remarks
    else:
        schedule = _schedule(tasks, cluster, prepared, seed)
    schedule = setting.metered(schedule)
    _check_cap_lasts(prepared.options.get("power_cap_w"), tasks, schedule.end)
    return Run(
        policy=prepared.policy.name,
        schedule=schedule,
        tasks=tasks.copy(deep=False),
        cluster=cluster,
        clairvoyant=bool(foreseen),
        around=prepared.around,
        foresight=foreseen,
        remarks=remarks,
    )


def _schedule(tasks: pd.DataFrame, cluster: Cluster, prepared: Prepared, seed: int) -> Schedule:
    """Call the policy's engine, or the agent that steps through it."""
    chosen = prepared.policy
    if _is_steered(chosen):
        agent = chosen.rules["agent"]
        return agent.schedule(tasks, cluster, chosen, prepared.around.series, seed=seed, **prepared.options)
    engine = import_module(f"wattbook.engines.{ENGINES[chosen.engine]}")
    return engine.schedule(tasks, cluster, chosen, seed=seed, **prepared.options)


def prepare(setting: Setting, cluster: Cluster, chosen: Policy, options: dict[str, Any]) -> Prepared:
    """Check the options of `at_cluster`, and share them out among the policy, its engine and the meter."""
    tasks = setting.tasks
    around = surroundings_in(options, cluster, setting.timezone)
    _refuse_answers_for_agent(chosen)
    chosen, for_engine = _with_settings(chosen, options)
    chosen.check(tasks, cluster, for_engine.get("awake"))
    _refuse_threads_for_cores(tasks, cluster)
    chosen = _with_deferral(chosen, for_engine.get("max_delay_s"), around.series)
    if options.get("forecast") is not None:
        forecasts, around = lookahead.share_out(options["forecast"], chosen, around, setting.timezone)
        if forecasts:
            for_engine["forecast"] = forecasts
    if chosen.sees:
        for_engine["given"] = {name: values for name, values in around.series.items() if name in chosen.sees}
    foreseen = _foresight(chosen, tasks, for_engine, around)

    if isinstance(for_engine.get("awake"), pd.DataFrame) and chosen.engine != "replay":
        patterns = for_engine["awake"]
        times = patterns.columns.intersection(["start", "end"])
        for_engine["awake"] = patterns.assign(**{name: setting.moved(patterns[name]) for name in times})
    if "power_cap_w" in for_engine:
        for_engine["power_cap_w"] = _checked_cap(for_engine["power_cap_w"], tasks, setting.timezone)
        for_engine["weather"] = around.series.get("weather")
    return Prepared(chosen, for_engine, around, foreseen)


def _refuse_answers_for_agent(chosen: Policy) -> None:
    """Raise if a policy from ``env.policy`` has been given a `when` or `how_many`, which its agent answers."""
    if "agent" not in chosen.rules:
        return
    for question, own in steering.ANSWERS.items():
        if chosen.functions.get(question, own) is not own:
            raise InputError(f"{chosen.name} cannot honour another {question}, since its agent answers it")


def _is_steered(chosen: Policy) -> bool:
    """Whether an agent from ``env.policy`` answers `how_many`. A baseline takes that answer away."""
    return chosen.functions.get("how_many") is steering.as_told


def _foresight(chosen: Policy, tasks: pd.DataFrame, options: dict[str, Any], around: Surroundings) -> str:
    """What the run reads of the future, in words. An agent is searched for copies of it, as a user's function is."""
    if "agent" in chosen.rules:
        options = options | {"max_delay_s": chosen.settings["max_delay_s"]}
    if _is_steered(chosen) and chosen.rules["agent"].act:
        chosen = replace(chosen, functions={**chosen.functions, "act": chosen.rules["agent"].act})
    return foresight.foresight_of(chosen, tasks, options, around.series) or foresight.of_battery(around)


def _checked_cap(
    given: float | pd.Series | list[pd.Series], tasks: pd.DataFrame, timezone: str
) -> float | pd.Series:
    """The option `power_cap_w` as a number, or as one series that covers every submission."""
    cap_w = clock.zoned(given, timezone)
    if isinstance(cap_w, list):
        with about("power_cap_w"):
            cap_w = series.add(*cap_w)
    if not isinstance(cap_w, pd.Series):
        is_number = isinstance(cap_w, Real) and not isinstance(cap_w, bool)
        if not (is_number and cap_w >= 0):
            shown = repr(cap_w) if np.isscalar(cap_w) else f"a {type(cap_w).__name__}"
            raise InputError(f"power_cap_w must be watts, zero or more, or a series of them, not {shown:.60}")
        return float(cap_w)
    if cap_w.dtype.kind not in "iuf" or (cap_w < 0).any():
        raise InputError("every value of the series power_cap_w must be watts, zero or more")
    _check_cap_lasts(cap_w, tasks, tasks["submit"].max())
    return cap_w


def _check_cap_lasts(cap_w: float | pd.Series | None, tasks: pd.DataFrame, end: float) -> None:
    """Raise if a power cap is a series that does not cover the time from the first submission to `end`."""
    if isinstance(cap_w, pd.Series) and len(tasks):
        with about("power_cap_w"):
            series.over(cap_w, workload.first_submission(tasks), end)


def surroundings_in(options: Mapping[str, Any], cluster: Cluster, timezone: str) -> Surroundings:
    """Those of the options that describe the site, checked against its cluster."""
    around = site.surroundings(timezone, **{name: options[name] for name in SITE_OPTIONS if name in options})
    readings.check(cluster, around)
    return around


def _with_settings(chosen: Policy, options: dict[str, Any]) -> tuple[Policy, dict[str, Any]]:
    """The policy with those options that are its settings, and the options of scheduling for its engine."""
    setting_names = list(chosen.settings)
    if options.keys() - {*OPTIONS, *setting_names}:  # it may be a parameter that has no default
        setting_names = chosen.setting_names()
    honoured = [name for name in SCHEDULING_OPTIONS if name in chosen.honours] + setting_names
    given = {}
    for name, value in options.items():
        if name in SITE_OPTIONS or name == "forecast":  # the battery may take one that the policy does not
            continue
        if value is None and (name in OPTIONS or name in honoured):
            continue
        if name not in honoured:
            raise _refusal(chosen, name, honoured)
        given[name] = value
    settings = {name: given.pop(name) for name in setting_names if name in given}
    if settings:
        chosen = naming.policy(chosen, chosen.name, **settings)
    return chosen, given


def _refusal(chosen: Policy, name: str, honoured: list[str]) -> InputError:
    """The error for a keyword that the policy does not take: it is misplaced, for other policies, or misspelled."""
    if name in ANSWERS:
        return InputError(f"{name} belongs to the policy: give it as wb.policy({chosen.name!r}, {name}=...)")
    if name in [*OPTIONS, "control_s"] or any(name in other.settings for other in POLICIES.values()):
        return InputError(f"{chosen.name} cannot honour the option {name}; it takes {', '.join(honoured)}")
    for question, answers in ANSWERS.items():
        for answer in answers:
            if name in naming.policy(naming.DEFAULT, **{question: answer}).settings:
                flag = question.replace("_", "-")
                advice = f"it goes with {question}={answer!r} (--{flag} {answer})"
                return InputError(f"{chosen.name} has no setting {name}; {advice}")
    for_every_policy = [option for option in OPTIONS if option not in SCHEDULING_OPTIONS]
    return unknown(f"option of {chosen.name}:", name, honoured + for_every_policy)


def _with_deferral(chosen: Policy, max_delay_s: object, given: dict[str, pd.Series]) -> Policy:
    """The policy with the built-in `when` that `max_delay_s` asks for, unless it has a `when` of another kind."""
    when = chosen.functions.get("when")
    if chosen.engine != "event" or (when is None and max_delay_s is None):
        return chosen
    if when is auto.in_batches and isinstance(max_delay_s, Real) and max_delay_s > chosen.settings["batch_s"]:
        raise InputError(
            f"{chosen.name} holds tasks for batch_s at most, so it cannot honour a longer max_delay_s; "
            "to defer tasks, use a policy without batches, such as auto"
        )
    if when is not None and when not in deferral.BY_SERIES.values():
        return chosen
    deferring = lookahead.deferring(chosen, given)
    has_limit = isinstance(max_delay_s, Real) and 0 <= float(max_delay_s) < np.inf
    if deferring is None:
        needed = "supply, carbon or price" if when is None else when.__name__.removeprefix("for_")
        raise InputError(f"deferring tasks by max_delay_s needs a series of {needed}")
    if not has_limit:
        raise InputError(
            f"deferring tasks needs a limit: max_delay_s must be finite and zero or more, not {max_delay_s!r}"
        )
    return deferring


def _refuse_threads_for_cores(tasks: pd.DataFrame, cluster: Cluster) -> None:
    """Raise if over 1 % of a Slurm log's work had more CPUs on a node than any server has cores."""
    if tasks.attrs.get("format") != "sacct" or "nodes" not in tasks:
        return
    most = max(kind.cpus for kind in cluster.servers)
    per_node = tasks["cores"] / tasks["nodes"].where(tasks["nodes"] >= 1)
    work = tasks["cores"] * tasks["duration"]
    if work[per_node > most].sum() > 0.01 * work.sum():
        raise InputError(
            f"{(per_node > most).sum():,} job(s) had up to {per_node.max():g} CPUs on one node, but no server has over "
            f"{most:g} cores. Slurm counts hardware threads as CPUs, so give each server its threads for each core in "
            "the cluster file, and describe every kind of node"
        )
