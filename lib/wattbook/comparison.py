"""Setting runs side by side: one workload, one clock, one window and one rule for savings."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from wattbook.core import series, workload
from wattbook.core.cluster import ClusterLike, read_cluster
from wattbook.core.schedule import Schedule
from wattbook.engines.record import Policy
from wattbook.errors import InputError, unknown
from wattbook.evaluation import savings, summary
from wattbook.policies import naming
from wattbook.policies.naming import DEFAULT, PolicyLike
from wattbook.simulation import Run, Setting, setting_of, simulate

ALWAYS_ON = "always on"
NO_DELAY = "no delay"
METERING = [*series.NAMES, "start_at", "window", "timezone"]  # the options that apply to a finished schedule
Row = PolicyLike | Schedule | Run | Mapping[str, Any]


def compare(
    tasks: pd.DataFrame,
    cluster: ClusterLike,
    policies: Iterable[Row] | Mapping[Any, Row],
    baseline: Any = False,
    **options: Any,
) -> pd.DataFrame:
    """A summary per row, all metered over one window.

    Parameters
    ----------
    policies
        The rows, as a list or as a dict whose keys label them. A row is a policy; a `Schedule` of these tasks;
        or a dict of a `policy` with options of its own, and perhaps a `cluster`.
    baseline
        A row's label, to add the savings over that row. True first adds a row for the first policy at full speed, with
        every server always on and nothing deferred. Where it defers, another row leaves out only the deferral.
    options
        Those of `simulate`, for every row. A setting that some of the policies have goes to those alone.
    """
    runs = simulate_each(tasks, cluster, policies, baseline is True, **options)
    if baseline is False:
        return tabulate(runs)
    return tabulate(runs, ALWAYS_ON if baseline is True else baseline)


def simulate_each(
    tasks: pd.DataFrame,
    cluster: ClusterLike,
    rows: Iterable[Row] | Mapping[Any, Row],
    with_baselines: bool = False,
    **options: Any,
) -> list[Run]:
    """The runs that `compare` sums up, each with its label as its `policy`."""
    plans = _plans(rows)
    chosen = [plan["policy"] for plan in plans.values() if isinstance(plan["policy"], Policy)]
    cluster = read_cluster(cluster)
    for label, plan in plans.items():
        if isinstance(plan["policy"], Policy):
            shared = options_for(plan["policy"], chosen, options)
            if "ranking" in options and isinstance(plan.get("awake"), pd.DataFrame):
                shared["ranking"] = options["ranking"]  # the row's own patterns count servers in this order
        else:
            shared = {name: value for name, value in options.items() if name in METERING or not chosen}
        plans[label] = {"cluster": cluster} | shared | plan
    if with_baselines:
        plans |= _baselines(plans)
    return [replace(_run(tasks, label, **plan), policy=label) for label, plan in plans.items()]


def options_for(own: Policy, every: Sequence[Policy], shared: dict[str, Any]) -> dict[str, Any]:
    """The shared options, less those that belong to others of the compared policies and not to this one."""

    def takes(policy: Policy, name: str) -> bool:
        if name == "ranking" and "awake" not in shared:
            return "how_many" in policy.functions
        if name == "max_delay_s" and any("when" in other.functions for other in every):
            return "when" in policy.functions or name in policy.settings
        if name == "forecast":
            return _takes_forecast(policy, shared[name])
        return name in policy.setting_names() or (policy is own and name in own.honours)

    def is_for_others(name: str) -> bool:
        return not takes(own, name) and any(takes(other, name) for other in every)

    return {name: value for name, value in shared.items() if not is_for_others(name)}


def _takes_forecast(policy: Policy, forecast: Any) -> bool:
    is_of_others = isinstance(forecast, Mapping) and policy.sees.isdisjoint(forecast)
    return "forecast" in policy.honours and not is_of_others


def _plans(rows: Iterable[Row] | Mapping[Any, Row]) -> dict[Any, dict[str, Any]]:
    """Each row as a dict with a `policy`, under its label."""
    if isinstance(rows, str | Policy | Schedule | Run) or callable(rows):
        rows = [rows]
    plans = [_plan(row) for row in (rows.values() if isinstance(rows, Mapping) else rows)]
    if not plans:
        raise InputError("name at least one policy")
    return dict(zip(rows if isinstance(rows, Mapping) else _labels(plans), plans, strict=True))


def _plan(row: Row) -> dict[str, Any]:
    plan = {"policy": DEFAULT, **row} if isinstance(row, Mapping) else {"policy": row}
    if not isinstance(plan["policy"], Schedule | Run):
        plan["policy"] = naming.policy(plan["policy"])
    return plan


def _labels(plans: list[dict[str, Any]]) -> list[str]:
    """The policies' names. Where two are the same they also show their settings, and failing that a number."""
    names = [_name(plan["policy"]) for plan in plans]
    labels = []
    for name, plan in zip(names, plans, strict=True):
        own = {key: value for key, value in plan.items() if isinstance(value, str | int | float)}
        shown = {**getattr(plan["policy"], "settings", {}), **own}
        labels.append(naming.with_settings_shown(name, shown) if names.count(name) > 1 else name)
    seen: Counter[str] = Counter()
    for place, label in enumerate(labels):
        seen[label] += 1
        if seen[label] > 1:
            labels[place] = f"{label} #{seen[label]}"
    return labels


def _name(source: Policy | Schedule | Run) -> str:
    if isinstance(source, Policy):
        return source.name
    return source.policy if isinstance(source, Run) else "schedule"


def _baselines(plans: dict[Any, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """The first policy without deferral, if it had any, and then also at full speed with every server always on."""
    first = next((plan for plan in plans.values() if isinstance(plan["policy"], Policy)), None)
    if first is None:
        raise InputError("baseline=True needs a policy among the rows; or give a row's label as the baseline")
    added = {}
    if "max_delay_s" in first["policy"].settings:
        first = added[NO_DELAY] = first | {"max_delay_s": 0}
    elif first.get("max_delay_s") is not None or "when" in first["policy"].functions:
        first = added[NO_DELAY] = _without(first, "when") | {"max_delay_s": None}
    if "how_many" in first["policy"].functions:
        first = _without(first, "how_many") | {"ranking": None}
    added[ALWAYS_ON] = _without(first, "how_fast") | {"awake": "always"}
    if taken := added.keys() & plans.keys():
        raise InputError(f"baseline=True adds a row {taken.pop()!r}, so give yours another label")
    return added


def _without(plan: dict[str, Any], question: str) -> dict[str, Any]:
    """A row whose policy does not answer a question, less the options that only that answer took."""
    before = plan["policy"]
    if question not in before.functions:
        return plan
    unanswered: dict[str, Any] = {question: None}
    after = naming.policy(before, **unanswered)
    unused = set(before.setting_names()) - set(after.setting_names())
    if not _takes_forecast(after, plan.get("forecast")):
        unused.add("forecast")
    return {name: value for name, value in plan.items() if name not in unused} | {"policy": after}


def _run(tasks: pd.DataFrame, label: Any, policy: Any, cluster: ClusterLike, **options: Any) -> Run:
    if isinstance(policy, Policy):
        return simulate(tasks, cluster, policy, **options)
    if strange := options.keys() - set(METERING):
        raise unknown(f"option for the finished schedule {label!r}:", strange.pop(), METERING)
    if isinstance(policy, Run):
        for name in policy.series.keys() - options.keys():
            raise InputError(f"{label} was metered with {name}, so give {name} to compare too")
        made = _own_schedule(tasks, label, policy.schedule, policy.cluster, options)
        return replace(made, clairvoyant=policy.clairvoyant, foresight=policy.foresight)
    return _own_schedule(tasks, label, policy, cluster, options)


def _own_schedule(
    tasks: pd.DataFrame, label: Any, schedule: Schedule, cluster: ClusterLike, options: dict[str, Any]
) -> Run:
    """A user's schedule on the comparison's clock, demand and window. What it knew of the future is unknown."""
    from wattbook.evaluation import auditing

    setting = setting_of(tasks, **options)
    cluster = read_cluster(cluster)
    if faults := auditing.malformed(schedule, len(tasks), cluster.size):
        raise InputError(f"{label}: not a schedule of these tasks on this cluster: {faults[0]}")
    if shift_s := _shift_to(setting, schedule):
        placements = schedule.placements.assign(**schedule.placements[["start", "end"]] + shift_s)
        states = schedule.states.assign(**schedule.states[["wake", "ready", "sleep"]] + shift_s)
        schedule = replace(schedule, placements=placements, states=states)
    instants = setting.tasks["submit"][setting.tasks["duration"] == 0]
    schedule = replace(
        schedule,
        start=setting.new_start,
        end=summary.last_end(schedule, instants.to_numpy(), setting.new_start),
        usage=workload.profiles(setting.tasks) if schedule.slotted else workload.demand(setting.tasks),
        window="whole",
    )
    for fault in auditing.audit(schedule, setting.tasks, cluster):
        logging.getLogger("wattbook").warning("%s fails the audit: %s", label, fault)
    return Run(label, setting.metered(schedule), setting.tasks, cluster, None, setting.series)


def _shift_to(setting: Setting, schedule: Schedule) -> float:
    """How far to move a schedule. Its waits show when its tasks were submitted, whatever `start_at` made it."""
    started = schedule.placements.groupby("task")["start"].min()
    submitted = started.to_numpy() - schedule.outcomes["wait_s"].to_numpy(float)[started.index]
    shifts_s = setting.tasks["submit"].to_numpy()[started.index] - submitted
    usual_s = setting.new_start - setting.old_start
    waits_agree = len(shifts_s) > 0 and np.ptp(shifts_s) < 1e-3
    if not waits_agree:  # then take it to be on the workload's own clock
        return usual_s
    for exact_s in (0.0, usual_s):
        if abs(shifts_s[0] - exact_s) < 1e-3:
            return exact_s
    return float(shifts_s[0])


def tabulate(runs: Sequence[Run], baseline: Any = None) -> pd.DataFrame:
    """The summaries of runs over one window, with the savings over the run labelled `baseline`."""
    figures = summary.on_common_windows([run.result() for run in runs], [0] * len(runs))
    table = pd.DataFrame(figures).set_index("policy")
    return table if baseline is None else savings.against(table, baseline)


def placements(runs: list[Run]) -> pd.DataFrame:
    """The placements of runs in one table, with a `policy` column if there are several."""
    if len(runs) == 1:
        return runs[0].schedule.placements
    return pd.concat([run.schedule.placements.assign(policy=run.policy) for run in runs], ignore_index=True)
