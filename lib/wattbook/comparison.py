"""Setting runs side by side: one workload, one clock, one window and one rule for savings."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from wattbook import progress
from wattbook.core import series, site, workload
from wattbook.core.cluster import ClusterLike, read_cluster
from wattbook.core.schedule import Schedule
from wattbook.core.setting import Setting, setting_of
from wattbook.core.site import Battery, Sites
from wattbook.engines.record import Policy
from wattbook.errors import InputError, unknown
from wattbook.evaluation import logged, savings, summary
from wattbook.inputs.sitesfile import read_cluster_or_sites
from wattbook.one_site import shared_out, surroundings_in
from wattbook.policies import foresight, naming
from wattbook.policies.naming import AS_IT_RAN, DEFAULT, PolicyLike
from wattbook.runs import RoutedRun, Run
from wattbook.simulation import simulate

ALWAYS_ON = "always on"
NO_DELAY = "no delay"
CLOCK = ["start_at", "window", "timezone"]
METERING = [*site.OPTIONS, *CLOCK, "forecast"]  # the options that apply to a finished schedule
Plan = dict[str, Any]  # a row's `policy`, its `cluster` and its own options
Row = PolicyLike | Schedule | Run | Mapping[str, Any]


def compare(
    tasks: pd.DataFrame,
    cluster: ClusterLike | Sites,
    policies: Iterable[Row] | Mapping[Any, Row],
    baseline: Any = False,
    **options: Any,
) -> pd.DataFrame:
    """A summary per row, all metered over one window.

    Parameters
    ----------
    policies
        The rows, as a list or as a dict whose keys label them. A row is a policy; a `Schedule` of these tasks;
        or a dict of a `policy` with options of its own, such as a `battery` or a `route`, and perhaps a `cluster`.
    baseline
        A row's label, to add the savings over that row. True first adds a row for the first policy at full speed, with
        every server always on, no cap and nothing deferred. Where it defers, another row leaves out only the deferral.
        ``"as-it-ran"`` adds the log's own schedule, unless a row has that label already.
    options
        Those of `simulate`, for every row. One that only some rows can take, such as a setting of their
        policy, `weather` or a `route`, goes to those alone. So does one that as-it-ran cannot honour, such as `queue`.
    """
    runs = simulate_each(tasks, cluster, policies, baseline, **options)
    if baseline is False:
        return tabulate(runs)
    return tabulate(runs, ALWAYS_ON if baseline is True else baseline)


def simulate_each(
    tasks: pd.DataFrame,
    cluster: ClusterLike | Sites,
    rows: Iterable[Row] | Mapping[Any, Row],
    baseline: Any = False,
    **options: Any,
) -> list[Run | RoutedRun]:
    """The runs that `compare` sums up, each with its label as its `policy`."""
    plans = _plans(rows)
    if isinstance(baseline, str) and baseline == AS_IT_RAN and AS_IT_RAN not in plans:
        plans[AS_IT_RAN] = _plan({"policy": AS_IT_RAN, "awake": "always"})
    shared_cluster = read_cluster_or_sites(cluster)
    for plan in plans.values():
        plan["cluster"] = read_cluster_or_sites(plan.get("cluster", shared_cluster))
    every = list(plans.values())
    plans = {label: options_for(plan, every, options) | plan for label, plan in plans.items()}
    if baseline is True:
        plans |= _baselines(plans)
    work = progress.Work("compare", len(plans), "runs")
    return [replace(_run(tasks, label, **plans[label]), policy=label) for label in progress.each(plans, work)]


def options_for(own: Plan, every: Sequence[Plan], shared: dict[str, Any]) -> dict[str, Any]:
    """The shared options, less those that belong to others of the compared rows and not to this one."""
    some_hold = any("when" in getattr(plan["policy"], "functions", ()) for plan in every)

    def takes(plan: Plan, name: str) -> bool:
        options = shared | plan
        policy = plan["policy"]
        if name == "route":
            return isinstance(plan["cluster"], Sites)
        if name == "weather":
            return plan["cluster"].follows_weather
        if name == "forecast":
            gets_limit = "max_delay_s" in plan or takes(plan, "max_delay_s") or not some_hold
            return _takes_forecast(options if gets_limit else options | {"max_delay_s": None})
        if not isinstance(policy, Policy):
            return name in METERING
        if name == "ranking" and "awake" not in shared:
            return "how_many" in policy.functions or isinstance(plan.get("awake"), pd.DataFrame)
        if name == "max_delay_s" and some_hold:
            return "when" in policy.functions or name in policy.settings
        is_general = plan is own and name in policy.honours
        return is_general or name in policy.setting_names() or name in METERING

    def is_for_others(name: str) -> bool:
        if takes(own, name):
            return False
        if not isinstance(own["policy"], Policy) and name not in METERING:
            return any(isinstance(other["policy"], Policy) for other in every)
        if _is_replay(own) and any(name in getattr(other["policy"], "honours", ()) for other in every):
            return True
        return any(takes(other, name) for other in every)

    return {name: value for name, value in shared.items() if not is_for_others(name)}


def _is_replay(plan: Plan) -> bool:
    return isinstance(plan["policy"], Policy) and plan["policy"].engine == "replay"


def _takes_forecast(options: Plan) -> bool:
    """Whether a row's policy, its deferral or its battery looks at a series that its `forecast` is of."""
    policy = options["policy"]
    seen: set[str] = set()
    if isinstance(policy, Policy) and "forecast" in policy.honours:
        seen |= policy.sees
    if isinstance(policy, Policy) and policy.engine == "event" and "when" not in policy.functions:
        seen |= set(series.SIGNALS if options.get("max_delay_s") is not None else ())
    seen |= _seen_by_batteries(options)
    forecast = options.get("forecast")
    return not seen.isdisjoint(forecast) if isinstance(forecast, Mapping) else bool(seen)


def _seen_by_batteries(options: Plan) -> set[str]:
    """The series whose forecasts a row's battery, or that of any of its sites, may go by."""
    places = [
        options,
        *(options["cluster"].options.values() if isinstance(options["cluster"], Sites) else ()),
    ]
    seen: set[str] = set()
    for place in places:
        if battery := site.record(Battery, place.get("battery")):
            from wattbook.evaluation import supply

            for goal in site.GOALS:  # which of them the run has is not known here
                seen |= supply.looks_at(battery, [goal, "supply"])
    return seen & set(series.SIGNALS)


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
    if isinstance(plan["policy"], RoutedRun):
        raise InputError(
            "a finished run on several sites cannot be a row; give its policy, `cluster` and `route`"
        )
    if not isinstance(plan["policy"], Schedule | Run):
        plan["policy"] = naming.policy(plan["policy"])
    return plan


def _labels(plans: list[dict[str, Any]]) -> list[str]:
    """The policies' names. Where two are the same they also show their settings, and failing that a number."""
    names = [_name(plan["policy"]) for plan in plans]
    labels = []
    for name, plan in zip(names, plans, strict=True):
        own = {key: value for key, value in plan.items() if isinstance(value, str | int | float)}
        shown = naming.chosen_settings(plan["policy"]) | own if isinstance(plan["policy"], Policy) else own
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
    candidates = [plan for plan in plans.values() if isinstance(plan["policy"], Policy)]
    first = min(candidates, key=_is_replay, default=None)  # as-it-ran only if there is no other
    if first is None:
        raise InputError("baseline=True needs a policy among the rows; or give a row's label as the baseline")
    added = {}
    if "max_delay_s" in first["policy"].settings:
        first = added[NO_DELAY] = first | {"max_delay_s": 0}
    elif first.get("max_delay_s") is not None or "when" in first["policy"].functions:
        first = added[NO_DELAY] = _without(first | {"max_delay_s": None}, "when")
    if "how_many" in first["policy"].functions:
        first = _without(first, "how_many") | {"ranking": None}
    added[ALWAYS_ON] = _without(first, "how_fast") | {"awake": "always", "power_cap_w": None}
    if taken := added.keys() & plans.keys():
        raise InputError(f"baseline=True adds a row {taken.pop()!r}, so give yours another label")
    return added


def _without(plan: dict[str, Any], question: str) -> dict[str, Any]:
    """A row whose policy does not answer a question, less the options that only that answer took."""
    before = plan["policy"]
    unanswered: dict[str, Any] = {question: None}
    after = naming.policy(before, **unanswered) if question in before.functions else before
    unused = set(before.setting_names()) - set(after.setting_names())
    if not _takes_forecast(plan | {"policy": after}):
        unused.add("forecast")
    return {name: value for name, value in plan.items() if name not in unused} | {"policy": after}


def _run(tasks: pd.DataFrame, label: Any, policy: Any, cluster: Any, **options: Any) -> Run | RoutedRun:
    if isinstance(policy, Policy):
        return simulate(tasks, cluster, policy, **options)
    if strange := options.keys() - set(METERING):
        raise unknown(f"option for the finished schedule {label!r}:", strange.pop(), METERING)
    if isinstance(cluster, Sites) and not isinstance(policy, Run):
        raise InputError(f"the schedule {label!r} is of one cluster, so give its row that `cluster`")
    if isinstance(policy, Run):
        for name in set(policy.around.given()) - options.keys():
            raise InputError(f"{label} was metered with {name}, so give {name} to compare too")
        made = _own_schedule(tasks, label, policy.schedule, policy.cluster, options)
        known = policy.foresight or made.foresight
        return replace(
            made, clairvoyant=bool(known) or policy.clairvoyant, foresight=known, remarks=policy.remarks
        )
    return _own_schedule(tasks, label, policy, cluster, options)


def _own_schedule(
    tasks: pd.DataFrame, label: Any, schedule: Schedule, cluster: ClusterLike, options: dict[str, Any]
) -> Run:
    """A user's schedule on the comparison's clock, demand and window. What it knew of the future is unknown."""
    from wattbook.evaluation import auditing

    setting = setting_of(tasks, **{name: options[name] for name in CLOCK if name in options})
    cluster = read_cluster(cluster)
    around = surroundings_in(options, cluster, setting.timezone)
    if options.get("forecast") is not None:
        _, around = shared_out(options["forecast"], None, around, setting.timezone)
    if faults := auditing.malformed(schedule, len(tasks), cluster.size):
        raise InputError(f"{label}: not a schedule of these tasks on this cluster: {faults[0]}")
    if shift_s := _shift_to(setting, schedule):
        placements = schedule.placements.assign(**schedule.placements[["start", "end"]] + shift_s)
        states = schedule.states.assign(**schedule.states[["wake", "ready", "sleep"]] + shift_s)
        schedule = replace(schedule, placements=placements, states=states)
    if cluster.has_gpus and "gpus" in tasks and "gpus" not in schedule.placements:
        rows = schedule.placements
        gpus_per_core = workload.column(tasks, "gpus", 0) / workload.column(tasks, "cores", np.nan)
        schedule = replace(schedule, placements=rows.assign(gpus=rows["cores"] * gpus_per_core[rows["task"]]))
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
    known = foresight.of_battery(around)
    return Run(label, setting.metered(schedule), setting.tasks, cluster, bool(known) or None, around, known)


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


def tabulate(runs: Sequence[Run | RoutedRun], baseline: Any = None) -> pd.DataFrame:
    """The summaries of runs over one window, with the savings over the run labelled `baseline`."""
    results = [run.result() for run in progress.each(runs, progress.Work("metering", len(runs), "runs"))]
    figures = summary.on_common_windows(results, [0] * len(runs))
    table = pd.DataFrame(figures).set_index("policy")
    return table if baseline is None else savings.against(table, baseline)


def waits_against_log(run: Run | RoutedRun, tolerance_s: float = logged.TOLERANCE_S) -> pd.Series:
    """How far a run's waits are from those that the real cluster logged, and so how far to trust a what-if.

    Parameters
    ----------
    run
        A run of a workload that has `logged_wait`. To judge the scheduler alone, make it with ``queue="easy"`` and
        ``awake="always"``.
    tolerance_s
        A job's wait counts as close if it is within so many seconds of the logged one.

    Returns
    -------
    pandas.Series
        `jobs`, the number that ran, took any time and have a logged wait. For those, `mean_s`, `median_s` and `p95_s`
        of the run's waits, and the log's as `logged_mean_s` and so on. Job by job, `mean_error_s` is the mean absolute
        difference, and `within_pct` the share within the tolerance. In a cut log, waits count from the cut.
    """
    if not (isinstance(tolerance_s, Real) and tolerance_s >= 0):
        raise InputError(f"tolerance_s must be zero or more, not {tolerance_s!r}")
    both = logged.waits(run.schedule, run.tasks)
    if both.empty:
        raise InputError("no task that ran has a logged_wait to compare with")
    figures = {"jobs": float(len(both))}
    for prefix, waits_s in {"": both["simulated"], "logged_": both["logged"]}.items():
        figures[f"{prefix}mean_s"] = waits_s.mean()
        figures[f"{prefix}median_s"] = waits_s.median()
        figures[f"{prefix}p95_s"] = waits_s.quantile(0.95)
    errors_s = (both["simulated"] - both["logged"]).abs()
    figures["mean_error_s"] = errors_s.mean()
    figures["within_pct"] = 100 * (errors_s <= tolerance_s).mean()
    return pd.Series(figures)


def placements(runs: Sequence[Run | RoutedRun]) -> pd.DataFrame:
    """The placements of runs in one table, with a `policy` column if there are several."""
    if len(runs) == 1:
        return runs[0].schedule.placements
    return pd.concat([run.schedule.placements.assign(policy=run.policy) for run in runs], ignore_index=True)
