"""Setting runs side by side: one workload, one clock, one window and one rule for savings."""

import logging
from collections.abc import Hashable, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from wattbook import lookahead, progress
from wattbook.core import workload
from wattbook.core.cluster import Cluster, ClusterLike, read_cluster
from wattbook.core.options import CLOCK_OPTIONS, METERING_OPTIONS
from wattbook.core.schedule import Schedule
from wattbook.core.setting import Setting, setting_of
from wattbook.core.site import Sites
from wattbook.engines.record import Policy
from wattbook.errors import InputError, unknown
from wattbook.evaluation import logged, savings, summary
from wattbook.one_site import surroundings_in
from wattbook.plans import ALWAYS_ON, Plan, Rows, plans_of
from wattbook.policies import foresight
from wattbook.runs import RoutedRun, Run
from wattbook.simulation import simulate

ROUNDING_S = 1e-3  # times that are closer than this count as the same


def compare(
    tasks: pd.DataFrame,
    cluster: ClusterLike | Sites,
    policies: Rows,
    baseline: Hashable = False,
    **options: Any,
) -> pd.DataFrame:
    """Run several policies on one workload, and meter all of them over one window.

    A run that ends sooner than the others is metered until they end, with its servers at rest.

    Parameters
    ----------
    tasks
        The workload.
    cluster
        A cluster, its file, its dict or a bundled name; or several sites, from `read_sites`.
    policies
        The rows, as a list or as a dict whose keys label them. A row is a policy; a `Schedule` or `Run` of these tasks;
        or a dict of a `policy` with options of its own, such as a `battery` or a `route`, and perhaps a `cluster`.
    baseline
        A row's label, to add the savings over that row. True first adds a row for the first policy at full speed, with
        every server always on, no cap and nothing deferred. Where it defers, another row leaves out only the deferral.
        ``"as-it-ran"`` adds the log's own schedule, unless a row has that label already. False adds no savings.
    **options
        Those of `simulate`, for every row. One that only some rows can take, such as a setting of their
        policy, `weather` or a `route`, goes to those alone. So does one that as-it-ran cannot honour, such as `queue`.

    Returns
    -------
    pandas.DataFrame
        For each label, the figures of `Run.summary`. A baseline adds `saved_pct`, and the like for carbon and cost.
        A row that did other work than the baseline has no saving, and its `note` says so.

    Examples
    --------
    >>> import pandas as pd
    >>> import wattbook as wb
    >>> tasks = pd.DataFrame({"submit": [0, 0], "duration": [3600, 3600], "cores": [4, 4]})
    >>> cluster = {"servers": [{"count": 2, "cores": 8, "idle_w": 100, "peak_w": 300}]}
    >>> table = wb.compare(tasks, cluster, ["first-fit"], baseline=True)
    >>> table[["total_kwh", "saved_pct"]].round(1)
               total_kwh  saved_pct
    policy
    first-fit        0.3       25.0
    always on        0.4        0.0
    """
    runs = simulate_each(tasks, cluster, policies, baseline, options)
    return tabulate(runs, baseline_label(baseline))


def baseline_label(baseline: Hashable) -> Hashable:
    """The label of the row that savings are over, or None if there is none."""
    if baseline is True:
        return ALWAYS_ON
    return None if baseline is False else baseline


def simulate_each(
    tasks: pd.DataFrame, cluster: ClusterLike | Sites, rows: Rows, baseline: Hashable, options: dict[str, Any]
) -> list[Run | RoutedRun]:
    """The runs that `compare` sums up, each with its label as its `policy`."""
    plans = plans_of(rows, cluster, baseline, options)
    work = progress.Work("compare", len(plans), "runs")
    return [replace(_run(tasks, label, plans[label]), policy=label) for label in progress.each(plans, work)]


def _run(tasks: pd.DataFrame, label: str, plan: Plan) -> Run | RoutedRun:
    """Simulate a row's policy, or meter its finished schedule."""
    options = dict(plan)
    source = options.pop("policy")
    cluster = options.pop("cluster")
    if isinstance(source, Policy):
        return simulate(tasks, cluster, source, **options)
    for name in options:
        if name not in METERING_OPTIONS:
            raise unknown(f"option for the finished schedule {label!r}:", name, METERING_OPTIONS)
    if isinstance(source, Run):
        return _finished_run(tasks, label, source, options)
    if isinstance(cluster, Sites):
        raise InputError(f"the schedule {label!r} is of one cluster, so give its row that `cluster`")
    return _finished_schedule(tasks, label, source, cluster, options)


def _finished_run(tasks: pd.DataFrame, label: str, run: Run, options: dict[str, Any]) -> Run:
    """An earlier run, metered as the other rows are. It keeps its cluster, and what it knew of the future."""
    for name in run.around.given():
        if name not in options:
            raise InputError(f"{label} was metered with {name}, so give {name} to compare too")
    metered = _finished_schedule(tasks, label, run.schedule, read_cluster(run.cluster), options)
    foreseen = run.foresight or metered.foresight
    clairvoyant = True if foreseen else run.clairvoyant
    return replace(metered, clairvoyant=clairvoyant, foresight=foreseen, remarks=run.remarks)


def _finished_schedule(
    tasks: pd.DataFrame, label: str, schedule: Schedule, cluster: Cluster, options: dict[str, Any]
) -> Run:
    """A user's schedule on the comparison's clock, demand and window. What it knew of the future is unknown."""
    from wattbook.evaluation import auditing

    setting = setting_of(tasks, **{name: options[name] for name in CLOCK_OPTIONS if name in options})
    around = surroundings_in(options, cluster, setting.timezone)
    if options.get("forecast") is not None:
        _, around = lookahead.share_out(options["forecast"], None, around, setting.timezone)
    faults = auditing.malformed(schedule, len(tasks), cluster.size)
    if faults:
        raise InputError(f"{label}: not a schedule of these tasks on this cluster: {faults[0]}")

    schedule = _moved(schedule, _shift_to(setting, schedule))
    if cluster.has_gpus and "gpus" in tasks and "gpus" not in schedule.placements:
        schedule = _with_gpus(schedule, tasks)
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
    foreseen = foresight.of_battery(around)
    clairvoyant = True if foreseen else None
    return Run(label, setting.metered(schedule), setting.tasks, cluster, clairvoyant, around, foreseen)


def _moved(schedule: Schedule, shift_s: float) -> Schedule:
    if not shift_s:
        return schedule
    placements = schedule.placements.assign(**schedule.placements[["start", "end"]] + shift_s)
    states = schedule.states.assign(**schedule.states[["wake", "ready", "sleep"]] + shift_s)
    return replace(schedule, placements=placements, states=states)


def _with_gpus(schedule: Schedule, tasks: pd.DataFrame) -> Schedule:
    """The schedule with each task's GPUs divided among its placements as its cores are."""
    rows = schedule.placements
    gpus_per_core = workload.column(tasks, "gpus", 0) / workload.column(tasks, "cores", np.nan)
    return replace(schedule, placements=rows.assign(gpus=rows["cores"] * gpus_per_core[rows["task"]]))


def _shift_to(setting: Setting, schedule: Schedule) -> float:
    """The seconds to add to a schedule's times, to put it on the comparison's clock.

    It may have been made with any `start_at`. A task's start less its wait is when it was submitted there, and the
    distance from that to its submission here is the shift.
    """
    started = schedule.placements.groupby("task")["start"].min()
    submitted = started.to_numpy() - schedule.outcomes["wait_s"].to_numpy(float)[started.index]
    shifts_s = setting.tasks["submit"].to_numpy()[started.index] - submitted
    from_own_clock_s = setting.new_start - setting.old_start
    waits_agree = len(shifts_s) > 0 and np.ptp(shifts_s) < ROUNDING_S
    if not waits_agree:  # then take it to be on the workload's own clock
        return from_own_clock_s
    # If it was made on this clock or on the workload's own, use the exact shift, without the waits' rounding.
    for exact_s in (0.0, from_own_clock_s):
        if abs(shifts_s[0] - exact_s) < ROUNDING_S:
            return exact_s
    return float(shifts_s[0])


def tabulate(runs: Sequence[Run | RoutedRun], baseline: Hashable = None) -> pd.DataFrame:
    """The summaries of runs over one window, with the savings over the run labelled `baseline`."""
    results = [run.result() for run in progress.each(runs, progress.Work("metering", len(runs), "runs"))]
    one_group = [0] * len(runs)
    figures = summary.on_common_windows(results, one_group)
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

    Examples
    --------
    The second job waited 20 minutes on the real cluster, and waits 10 here:

    >>> import pandas as pd
    >>> import wattbook as wb
    >>> log = pd.DataFrame({"submit": [0, 0], "duration": 600, "cores": 8, "logged_wait": [0, 1200]})
    >>> cluster = {"servers": [{"count": 1, "cores": 8, "idle_w": 100, "peak_w": 300}]}
    >>> found = wb.waits_against_log(wb.simulate(log, cluster, "first-fit"), tolerance_s=60)
    >>> found[["mean_s", "logged_mean_s", "within_pct"]].tolist()
    [300.0, 600.0, 50.0]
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
