"""Running a policy on one cluster: sharing out the options, and calling its engine."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from importlib import import_module
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from wattbook.core import clock, series, site, workload
from wattbook.core.cluster import Cluster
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
# The options that a policy may or may not honour.
OPTIONS = ["queue", "queue_limit", "awake", "ranking", "max_delay_s", "power_cap_w", "forecast", "compiled"]


class UnusedForecast(InputError):
    """Neither the policy nor the battery looks at the series that a forecast is of."""


class Prepared(NamedTuple):
    """A policy with its settings, the options for its engine, what meters it, and what it reads of the future."""

    policy: Policy
    options: dict[str, Any]
    around: Surroundings
    foresight: str


def at_cluster(setting: Setting, cluster: Cluster, chosen: Policy, seed: int, options: dict[str, Any]) -> Run:
    """Schedule the setting's tasks. `options` are those of `simulate`, less the ones that the setting has used."""
    tasks = setting.tasks
    chosen, options, around, known = prepare(setting, cluster, chosen, options)
    if chosen.engine == "replay":
        from wattbook.engines.replay import replay

        found = replay(tasks, cluster, POLICIES["best-fit"], **options)
        known = known or found.foresight
        metered = setting.metered(found.schedule)
        return Run(
            chosen.name, metered, tasks.copy(deep=False), cluster, bool(known), around, known, found.remarks
        )

    if agent := _agent_of(chosen):
        schedule = agent.schedule(tasks, cluster, chosen, around.series, seed=seed, **options)
    else:
        engine = import_module(f"wattbook.engines.{ENGINES[chosen.engine]}")
        schedule = engine.schedule(tasks, cluster, chosen, seed=seed, **options)
    schedule = setting.metered(schedule)
    if isinstance(options.get("power_cap_w"), pd.Series) and len(tasks):
        with about("power_cap_w"):
            series.over(options["power_cap_w"], workload.first_submission(tasks), schedule.end)
    return Run(chosen.name, schedule, tasks.copy(deep=False), cluster, bool(known), around, known)


def prepare(setting: Setting, cluster: Cluster, chosen: Policy, options: dict[str, Any]) -> Prepared:
    """Check the options of `at_cluster`, and share them out."""
    tasks = setting.tasks
    around = surroundings_in(options, cluster, setting.timezone)
    forecast = options.get("forecast")
    for_policy = {name: value for name, value in options.items() if name not in [*site.OPTIONS, "forecast"]}
    _refuse_answers_for_agent(chosen)
    chosen, options = _with_options(chosen, for_policy)
    chosen.check(tasks, cluster, options.get("awake"))
    _refuse_threads_for_cores(tasks, cluster)
    chosen = _with_deferral(chosen, options, around.series)
    if forecast is not None:
        seen, around = shared_out(forecast, chosen, around, setting.timezone)
        options |= {"forecast": seen} if seen else {}
    if chosen.sees:
        options["given"] = {name: values for name, values in around.series.items() if name in chosen.sees}
    known = _foresight(chosen, tasks, options, around)

    if isinstance(options.get("awake"), pd.DataFrame) and chosen.engine != "replay":
        patterns = options["awake"]
        times = patterns.columns.intersection(["start", "end"])
        options["awake"] = patterns.assign(**{name: setting.moved(patterns[name]) for name in times})
    if "power_cap_w" in options:
        options["power_cap_w"] = _checked_cap(options["power_cap_w"], tasks, setting.timezone)
        options["weather"] = around.series.get("weather")
    return Prepared(chosen, options, around, known)


def _refuse_answers_for_agent(chosen: Policy) -> None:
    """Raise if a policy from ``env.policy`` has been given a `when` or `how_many`, which its agent answers."""
    if "agent" not in chosen.rules:
        return
    for question, own in steering.ANSWERS.items():
        if chosen.functions.get(question, own) is not own:
            raise InputError(f"{chosen.name} cannot honour another {question}, since its agent answers it")


def _agent_of(chosen: Policy) -> Any:
    """What runs the engine tick by tick for a policy from ``env.policy``, unless its `how_many` has been taken away."""
    return chosen.rules["agent"] if chosen.functions.get("how_many") is steering.as_told else None


def _foresight(chosen: Policy, tasks: pd.DataFrame, options: dict[str, Any], around: Surroundings) -> str:
    """What the run reads of the future, in words. An agent is searched for copies of it, as a user's function is."""
    if "agent" in chosen.rules:
        options = options | {"max_delay_s": chosen.settings["max_delay_s"]}
    if (agent := _agent_of(chosen)) and agent.act:
        chosen = replace(chosen, functions={**chosen.functions, "act": agent.act})
    return foresight.foresight_of(chosen, tasks, options, around.series) or foresight.of_battery(around)


def _checked_cap(given: Any, tasks: pd.DataFrame, timezone: str) -> float | pd.Series:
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
    if len(tasks):
        with about("power_cap_w"):
            series.over(cap_w, workload.first_submission(tasks), tasks["submit"].max())
    return cap_w


def surroundings_in(options: Mapping[str, Any], cluster: Cluster, timezone: str) -> Surroundings:
    """Those of the options that describe the site, checked against its cluster."""
    around = site.surroundings(timezone, **{name: options[name] for name in site.OPTIONS if name in options})
    readings.check(cluster, around)
    return around


def _with_options(chosen: Policy, options: dict[str, Any]) -> tuple[Policy, dict[str, Any]]:
    """The policy with those options that are its settings, and the others, all of which it honours."""
    own = list(chosen.settings)
    if options.keys() - {*OPTIONS, *own}:  # it may be a parameter that has no default
        own = chosen.setting_names()
    known = [name for name in OPTIONS if name in chosen.honours] + own
    given = {name: value for name, value in options.items() if value is not None}
    for name in options:
        if name in known or (name in OPTIONS and name not in given):
            continue
        if name in ANSWERS:
            raise InputError(
                f"{name} belongs to the policy: give it as wb.policy({chosen.name!r}, {name}=...)"
            )
        if name in [*OPTIONS, "control_s"] or any(name in other.settings for other in POLICIES.values()):
            raise InputError(f"{chosen.name} cannot honour the option {name}; it takes {', '.join(known)}")
        general = [*site.OPTIONS, "route", "start_at", "window", "timezone", "seed"]
        raise unknown(f"option of {chosen.name}:", name, known + general)
    settings = {name: given.pop(name) for name in own if name in given}
    return (naming.policy(chosen, chosen.name, **settings) if settings else chosen), given


def _with_deferral(chosen: Policy, options: dict[str, Any], given: dict[str, pd.Series]) -> Policy:
    """The policy with the built-in `when` that `max_delay_s` asks for, unless it has a `when` already."""
    if chosen.engine != "event":
        return chosen
    when = chosen.functions.get("when")
    if when is None and "max_delay_s" not in options:
        return chosen
    max_delay_s = options.get("max_delay_s")
    if when is auto.in_batches and isinstance(max_delay_s, Real) and max_delay_s > chosen.settings["batch_s"]:
        raise InputError(
            f"{chosen.name} holds tasks for batch_s at most, so it cannot honour a longer max_delay_s; "
            "to defer tasks, use a policy without batches, such as auto"
        )
    if when is not None and when not in deferral.BY_SERIES.values():
        return chosen
    suited = [name for name, own in deferral.BY_SERIES.items() if name in given and when in (None, own)]
    if not (suited and isinstance(max_delay_s, Real) and 0 <= float(max_delay_s) < np.inf):
        needed = "supply, carbon or price" if when is None else when.__name__.removeprefix("for_")
        raise InputError(f"max_delay_s must be finite and zero or more, and needs a series of {needed}")
    functions = {**chosen.functions, "when": deferral.BY_SERIES[suited[0]]}
    return replace(chosen, functions=functions, sees=chosen.sees | {suited[0]} | (given.keys() & {"supply"}))


def shared_out(
    forecast: Any, chosen: Policy | None, around: Surroundings, timezone: str
) -> tuple[dict[str, Any], Surroundings]:
    """Of the option `forecast`, those that the policy goes by, and the surroundings with all that are used."""
    for_policy = (
        chosen.sees if chosen and (chosen.engine == "event" or "forecast" in chosen.honours) else frozenset()
    )
    for_battery = readings.battery_looks_at(around) & set(series.SIGNALS)
    seen = for_policy | for_battery
    name = chosen.name if chosen else "a finished schedule"
    if not seen:
        raise UnusedForecast(f"{name} cannot honour the option forecast, since it looks at no series")
    if isinstance(forecast, pd.DataFrame):
        forecast = {"supply": forecast}
    if isinstance(forecast, pd.Series) and len(seen) == 1:
        forecast = dict.fromkeys(seen, forecast)
    if not isinstance(forecast, Mapping) or not all(
        isinstance(values, pd.Series | pd.DataFrame) for values in forecast.values()
    ):
        raise InputError("give forecast as a dict of series or tables, such as forecast={'carbon': series}")
    for of in forecast:
        if of not in series.SIGNALS:
            raise unknown("series in forecast:", of, series.SIGNALS)
        if of not in around.series and not (chosen and chosen.engine == "slot"):
            raise InputError(f"a forecast of {of} needs the {of} itself too, to meter by")
    if seen.isdisjoint(forecast):
        raise UnusedForecast(
            f"{name} cannot honour a forecast of {', '.join(forecast)}, which it never looks at"
        )
    for of in sorted(forecast.keys() - seen):  # in a comparison it may be for another row
        logging.getLogger("wattbook").warning("The forecast of %s is unused in a run of %s.", of, name)
    zoned = {of: clock.zoned(values, timezone) for of, values in forecast.items()}
    around = replace(around, forecast={of: zoned[of] for of in zoned if of in seen & around.series.keys()})
    return {of: zoned[of] for of in zoned if of in for_policy}, around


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
