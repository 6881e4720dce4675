"""The figures of a run, and the common windows over which those of several runs are compared."""

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from wattbook.core import workload
from wattbook.core.cluster import Cluster
from wattbook.core.schedule import COMPLETED, OUTCOMES, Schedule, floats, integers, slack
from wattbook.core.series import SIGNALS
from wattbook.core.site import Surroundings
from wattbook.errors import InputError
from wattbook.evaluation import bounds, metering, readings
from wattbook.evaluation.resting import Rest, rest_when_asked, with_rest

Figures = dict[str, Any]  # a run's summary: numbers, the policy's name, and whether it is clairvoyant

SHORT_S = 10.0  # in the bounded slowdown, a shorter run counts as this long
MANY = 50_000  # placements, from which a second thread saves more time than it costs
ENERGY = ["server_kwh", "cooling_kwh", "transition_kwh", "total_kwh"]
OF_SUPPLY_AND_BATTERY = [
    "renewable_kwh",
    "grid_kwh",
    "curtailed_kwh",
    "charged_kwh",
    "discharged_kwh",
    "stored_kwh",
    "battery_loss_kwh",
]


@dataclass(frozen=True)
class Result:
    """A run's figures, and how to meter it for longer.

    Attributes
    ----------
    figures
        The run's summary.
    workload
        The `identity` of its tasks, which is equal for runs of the same tasks.
    may_go_on
        False where the user set the window's end.
    rest, series
        What it draws after its last task, and its series. These are enough to lengthen its window without the schedule.
        With a battery or weather, and for several sites, they would not be, so `rest` is None.
    afresh
        Gives the figures up to a later end from the schedule itself, while that is at hand.
    """

    figures: Figures
    workload: tuple[float, ...]
    may_go_on: bool
    rest: Callable[[], Rest] | None = None
    series: dict[str, pd.Series] = field(default_factory=dict)
    afresh: Callable[[float], Figures] | None = None

    def reaches(self, end: float) -> bool:
        """Whether its figures can be carried on to this end without making the run again."""
        return bool(self.rest or self.afresh) or not self.falls_short_of(end)

    def falls_short_of(self, end: float) -> bool:
        """Whether its window has to be lengthened to this end, by more than rounding."""
        rounding_s = 0 if self.rest else 1e-6  # without a rest, lengthening means metering it all again
        return self.may_go_on and end > self.figures["window_end"] + rounding_s

    @property
    def case(self) -> Hashable:
        """What is equal for runs of the same tasks from the same date."""
        return self.workload, self.figures["window_start"]


class Watch(NamedTuple):
    """How `study` learns of the results that its function takes, and has them metered for longer.

    `ends` gives the end of the common window for a workload and the start of its window.
    """

    results: list[Result]
    ends: dict[Hashable, float]


watch: ContextVar[Watch | None] = ContextVar("watch", default=None)


def watched(result: Result) -> Result:
    """A result as the study that is under way in this thread wants it, if there is one."""
    study = watch.get()
    if study is not None:
        result = replace(result, figures=padded(result, study.ends.get(result.case, -np.inf)))
        study.results.append(replace(result, afresh=None))  # a study's schedules would fill the memory
    return result


def result_of(
    figures: Figures, schedule: Schedule, tasks: pd.DataFrame, cluster: Cluster, around: Surroundings
) -> Result:
    """A schedule's `summed_up` figures, with what a comparison needs beside them."""
    may_go_on = schedule.window != "set"
    has_rest = may_go_on and set(around.given()) <= set(SIGNALS)
    rest = rest_when_asked(schedule, cluster) if has_rest else None
    return Result(figures, identity(tasks), may_go_on, rest, around.series)


def summed_up(
    schedule: Schedule,
    tasks: pd.DataFrame,
    cluster: Cluster,
    around: Surroundings,
    policy: str,
    clairvoyant: bool | None,
) -> Figures:
    """Meter a schedule, and give the figures of its summary."""
    energy = _energy(schedule, cluster, around)
    core_hours = energy.pop("core_hours")
    if "gpus" in tasks and not cluster.has_gpus:
        energy["gpu_hours_left_out"] = workload.gpu_hours(tasks)
    return figures_of(schedule, tasks, core_hours, energy, policy, clairvoyant)


def _energy(schedule: Schedule, cluster: Cluster, around: Surroundings) -> dict[str, float]:
    """The meter's readings, with the bound and the `core_hours`.

    Those of a large schedule are worked out side by side, unless this is one of a study's threads, which fill the cores
    already, or the schedule has profiles, whose rows would then be in memory twice.
    """
    beside = partial(_bound_and_work, schedule, cluster, around)
    is_large = len(schedule.placements) >= MANY and schedule.usage is None
    if not is_large or threading.current_thread() is not threading.main_thread():
        return readings.readings(schedule, cluster, around) | beside()
    _ = schedule.timeline  # sorted once, before both need it
    with ThreadPoolExecutor(1) as thread:
        more = thread.submit(beside)
        return readings.readings(schedule, cluster, around) | more.result()


def _bound_and_work(schedule: Schedule, cluster: Cluster, around: Surroundings) -> dict[str, float]:
    figures = {"bound_kwh": bounds.energy_bound(schedule, cluster, around.series.get("weather"))}
    if schedule.usage is None:  # with profiles, the work is among the readings
        figures["core_hours"] = metering.work_done(schedule, cluster)
    return figures


def figures_of(
    schedule: Schedule,
    tasks: pd.DataFrame,
    core_hours: float,
    energy: dict[str, float],
    policy: str,
    clairvoyant: bool | None,
) -> Figures:
    """The summary, from what was metered and from the tasks' outcomes and times."""
    codes = schedule.codes
    counts = {name: int(np.count_nonzero(codes == code)) for code, name in enumerate(OUTCOMES)}
    if sum(counts.values()) < len(codes):
        raise InputError(f"the outcome of task {codes.argmin()} must be one of {', '.join(OUTCOMES)}")
    submit = workload.column(tasks, "submit", np.nan)
    first = float(submit.min()) if len(submit) else 0.0
    instant = (workload.column(tasks, "duration", np.nan) == 0) & (codes == COMPLETED)
    waits = floats(schedule.outcomes, "wait_s")
    if waits.any():  # often nothing waits, which spares this pass
        waits = waits[~np.isnan(waits)]  # NaN is for a task that never started
    waited = bool(waits.any())
    return {
        "policy": policy,
        "tasks": len(codes),
        **counts,
        "core_hours": core_hours,
        "makespan_s": last_end(schedule, submit[instant], first) - first,
        "mean_wait_s": float(waits.mean()) if waited else 0.0,
        "p95_wait_s": float(np.quantile(waits, 0.95)) if waited else 0.0,
        **{name: energy[name] for name in [*ENERGY, "bound_kwh"]},
        **energy,
        **_timeliness(schedule, tasks, waited),
        "window_start": float(schedule.start),
        "window_end": float(schedule.end),
        "clairvoyant": clairvoyant,
    }


def identity(tasks: pd.DataFrame) -> tuple[float, ...]:
    """Numbers that are equal for the same tasks, wherever the clock puts them."""
    submit, duration, cores = (workload.column(tasks, name, np.nan) for name in workload.REQUIRED)
    span_s = round(float(submit.max() - submit.min()), 3) if len(submit) else 0.0
    return len(tasks), span_s, float(duration.sum()), float(cores.sum())


def last_end(schedule: Schedule, instants: np.ndarray, first: float) -> float:
    """When the last task ends, given when those of no duration were submitted. It is `first` if none runs."""
    return float(max(floats(schedule.placements, "end").max(initial=first), instants.max(initial=first)))


def _timeliness(schedule: Schedule, tasks: pd.DataFrame, waited: bool) -> dict[str, float]:
    """How many completed tasks were late, and their mean of max(1, response time / max(run time, 10 s))."""
    on_time = {"late": 0, "bounded_slowdown": 1.0}
    if not waited and "deadline" not in tasks:
        return on_time
    completed = schedule.codes == COMPLETED
    if not completed.any():
        return on_time
    submit = workload.column(tasks, "submit", np.nan)
    end = submit.copy()
    np.maximum.at(end, integers(schedule.placements, "task"), floats(schedule.placements, "end"))
    response_s = end - submit
    run_s = response_s - floats(schedule.outcomes, "wait_s")
    slowdown = np.fmax(response_s / np.maximum(run_s, SHORT_S), 1)
    late = 0
    if "deadline" in tasks:
        deadline = workload.column(tasks, "deadline", np.inf)
        late = int(np.count_nonzero(completed & _is_past(end, deadline)))
    return {"late": late, "bounded_slowdown": float(slowdown.mean(where=completed))}


def _is_past(end: np.ndarray, deadline: np.ndarray) -> np.ndarray:
    """Whether each end is after its deadline by more than rounding, which is worked out only for the close ones."""
    most_slack_s = slack(np.abs(end).max(where=np.isfinite(end), initial=0))
    is_past = end > deadline + most_slack_s
    close = np.flatnonzero((end > deadline) & ~is_past)
    is_past[close] = end[close] > deadline[close] + slack(end[close])
    return is_past


def common_ends(results: Sequence[Result], groups: Sequence[Hashable]) -> list[float]:
    """Where each run's window must end for it to be as long as the longest of its group.

    A window that the user set is left as it is.
    """
    windows = [(result.figures["window_start"], result.figures["window_end"]) for result in results]
    open_windows = defaultdict(list)
    for result, group, window in zip(results, groups, windows, strict=True):
        if result.may_go_on:
            open_windows[group].append(window)
    longest = {group: max(own, key=_length) for group, own in open_windows.items()}

    ends = []
    for result, group, (start, end) in zip(results, groups, windows, strict=True):
        if result.may_go_on:
            longest_start, longest_end = longest[group]
            end = max(end, longest_end + (start - longest_start))
        ends.append(end)
    return ends


def _length(window: tuple[float, float]) -> float:
    start, end = window
    return end - start


def padded(result: Result, end: float) -> Figures:
    """The figures of a run that is metered until `end`, with its servers at rest after its own end."""
    if not result.falls_short_of(end):
        return dict(result.figures)
    if result.rest is not None:
        return with_rest(result.figures, result.rest(), result.series, end)
    assert result.afresh, "a result without a rest must be made again over the longer window"
    return result.afresh(end)


def on_common_windows(results: Sequence[Result], groups: Sequence[Hashable]) -> list[Figures]:
    """The figures of each run, metered for as long as the longest of its group. Every comparison goes through here."""
    ends = common_ends(results, groups)
    return with_same_figures([padded(result, end) for result, end in zip(results, ends, strict=True)])


def with_same_figures(summaries: list[Figures]) -> list[Figures]:
    """Where only some runs have a supply or a battery, give the others those figures too, with all energy from the grid."""
    filled = [dict(figures) for figures in summaries]
    for name in OF_SUPPLY_AND_BATTERY:
        if any(name in figures for figures in summaries):
            for figures in filled:
                if name not in figures:
                    figures[name] = figures["total_kwh"] if name == "grid_kwh" else 0.0
    return filled


def replicate(result: Result, labels: Mapping[str, object]) -> Hashable:
    """In a grid, the group of runs that are compared: those of the same tasks, from the same date, with one seed."""
    return result.case, repr(labels.get("seed"))
