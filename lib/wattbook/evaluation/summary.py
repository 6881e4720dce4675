"""The figures of a run, and how those of a shorter run are carried on to the end of a common window."""

import threading
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from wattbook.battery import JOULES_PER_KWH
from wattbook.core import workload
from wattbook.core.cluster import Cluster
from wattbook.core.hardware import gpus_w
from wattbook.core.schedule import COMPLETED, OUTCOMES, Schedule, floats, integers, slack
from wattbook.core.series import SIGNALS
from wattbook.core.site import Surroundings
from wattbook.errors import InputError
from wattbook.evaluation import bounds, metering, readings
from wattbook.evaluation.metering import COOLING, PEAK, SERVER, TRANSITION

SHORT_S = 10.0  # in the bounded slowdown, a shorter run counts as this long
MANY = 50_000  # placements, from which a second thread saves more time than it costs
ENERGY = ["server_kwh", "cooling_kwh", "transition_kwh", "total_kwh"]
OF_OWN_POWER = [
    "renewable_kwh",
    "grid_kwh",
    "curtailed_kwh",
    "charged_kwh",
    "discharged_kwh",
    "stored_kwh",
    "battery_loss_kwh",
]


class Rest(NamedTuple):
    """What a data centre draws after a run's last task, as its servers time out or follow their patterns.

    Each power holds from its time to the next, and the last for ever. `bound_w` is with every server asleep.
    """

    times: list[float]
    server_w: list[float]
    cooling_w: list[float]
    switching_j: list[float]
    bound_w: float
    gpu_w: list[float] | None = None  # the GPUs' part of `server_w`, where there are any


@dataclass(frozen=True)
class Result:
    """A run's figures, and how to meter it for longer.

    Attributes
    ----------
    workload
        It is equal for runs of the same tasks.
    may_go_on
        False where the user set the window's end.
    rest, series
        The little that is needed to go on once the schedule is gone. With a battery or weather, and for several sites,
        that would not be little, so `rest` is None.
    afresh
        Gives the figures up to a later end from the schedule itself, while that is at hand.
    """

    figures: dict[str, Any]
    workload: tuple[float, ...]
    may_go_on: bool
    rest: Callable[[], Rest] | None = None
    series: dict[str, pd.Series] = field(default_factory=dict)
    afresh: Callable[[float], dict[str, Any]] | None = None

    def reaches(self, end: float) -> bool:
        """Whether its figures can be carried on to this end without making the run again."""
        return bool(self.rest or self.afresh) or not self.falls_short_of(end)

    def falls_short_of(self, end: float) -> bool:
        """Whether its window has to be lengthened to this end, by more than rounding."""
        return self.may_go_on and end > self.figures["window_end"] + (0 if self.rest else 1e-6)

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
    if (study := watch.get()) is not None:
        result = replace(result, figures=padded(result, study.ends.get(result.case, -np.inf)))
        study.results.append(replace(result, afresh=None))  # a study's schedules would fill the memory
    return result


def result_of(
    schedule: Schedule,
    tasks: pd.DataFrame,
    cluster: Cluster,
    around: Surroundings,
    policy: str,
    clairvoyant: bool | None,
) -> Result:
    """The `summed_up` figures, with what a comparison needs beside them."""
    figures = summed_up(schedule, tasks, cluster, around, policy, clairvoyant)
    may_go_on = schedule.window != "set"
    has_rest = may_go_on and set(around.given()) <= set(SIGNALS)
    rest = _deferred_rest(schedule, cluster) if has_rest else None
    return Result(figures, identity(tasks), may_go_on, rest, around.series)


def summed_up(
    schedule: Schedule,
    tasks: pd.DataFrame,
    cluster: Cluster,
    around: Surroundings,
    policy: str,
    clairvoyant: bool | None,
) -> dict[str, Any]:
    """The figures of a schedule. docs/simulation.md defines each."""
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
) -> dict[str, Any]:
    """The summary, from what was metered and from the tasks' outcomes and times."""
    codes = schedule.codes
    counts = {name: int(np.count_nonzero(codes == code)) for code, name in enumerate(OUTCOMES)}
    if sum(counts.values()) < len(codes):
        raise InputError(f"the outcome of task {codes.argmin()} must be one of {', '.join(OUTCOMES)}")
    submit = workload.column(tasks, "submit", np.nan)
    first = float(submit.min()) if len(submit) else 0.0
    instant = (workload.column(tasks, "duration", np.nan) == 0) & (codes == COMPLETED)
    waits = floats(schedule.outcomes, "wait_s")
    waited = bool(waits.any())  # NaN, for a task that never started, counts until it is left out
    if waited:
        waits = waits[~np.isnan(waits)]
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
    if not (waited or "deadline" in tasks) or not (completed := schedule.codes == COMPLETED).any():
        return {"late": 0, "bounded_slowdown": 1.0}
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


def _deferred_rest(schedule: Schedule, cluster: Cluster) -> Callable[[], Rest]:
    """Most runs are never padded, so this only keeps the states that reach past the end."""
    sleep = floats(schedule.states, "sleep")
    later = sleep >= schedule.end
    states = {
        "server": integers(schedule.states, "server")[later],
        "wake": floats(schedule.states, "wake")[later],
        "sleep": sleep[later],
    }
    return partial(_rest, states, schedule.end, cluster)


def _rest(states: dict[str, np.ndarray], end: float, cluster: Cluster) -> Rest:
    switches = np.concatenate([[end], states["wake"], states["sleep"]])
    times = np.unique(switches[(switches >= end) & np.isfinite(switches)])
    edges = np.append(times, times[-1] + 1)
    nothing = pd.DataFrame(columns=["task", "server", "start", "end", "cores"], dtype=float)
    idle = Schedule(nothing, pd.DataFrame(states), pd.DataFrame(), edges[0], edges[-1])
    sums = metering.integrate(idle, cluster, edges)
    return Rest(
        times=times.tolist(),
        server_w=(sums[:, SERVER] / np.diff(edges)).tolist(),
        cooling_w=(sums[:, COOLING] / np.diff(edges)).tolist(),
        switching_j=sums[:, TRANSITION].tolist(),
        bound_w=bounds.resting_w(cluster).item(),
        gpu_w=_idle_gpus_w(states, times, cluster) if cluster.has_gpus else None,
    )


def _idle_gpus_w(states: dict[str, np.ndarray], times: np.ndarray, cluster: Cluster) -> list[float]:
    watts = gpus_w(cluster.hardware().servers, 0.0)[states["server"]]
    woken, slept = (
        np.bincount(np.searchsorted(times, states[name]), watts, len(times) + 1) for name in ("wake", "sleep")
    )
    return np.cumsum(woken - slept)[:-1].tolist()


def common_ends(results: Sequence[Result], groups: Sequence[Hashable]) -> list[float]:
    """Where each run's window must end for it to be as long as the longest of its group.

    A window that the user set is left as it is.
    """
    windows = [(result.figures["window_start"], result.figures["window_end"]) for result in results]
    longest: dict[Hashable, tuple[float, float]] = {}
    for result, group, (start, end) in zip(results, groups, windows, strict=True):
        if result.may_go_on and (group not in longest or end - start > longest[group][1] - longest[group][0]):
            longest[group] = start, end
    return [
        max(end, longest[group][1] + (start - longest[group][0])) if result.may_go_on else end
        for result, group, (start, end) in zip(results, groups, windows, strict=True)
    ]


def padded(result: Result, end: float) -> dict[str, Any]:
    """The figures of a run that is metered until `end`, with its servers at rest after its own end."""
    figures = dict(result.figures)
    own_end = figures["window_end"]
    if not result.falls_short_of(end):
        return figures
    if result.rest is None:
        assert result.afresh, "a result without a rest must be made again over the longer window"
        return result.afresh(end)
    rest = result.rest()
    times = np.array(rest.times)
    edges, values = readings.common_steps(own_end, end, times[times < end], result.series)
    step = np.searchsorted(times, edges[:-1], "right") - 1
    server_w = np.take(rest.server_w, step)
    cooling_w = np.take(rest.cooling_w, step)
    seconds = np.diff(edges)

    sums = np.zeros((len(seconds), PEAK + 1))
    sums[:, SERVER] = server_w * seconds
    sums[:, COOLING] = cooling_w * seconds
    sums[:, TRANSITION] = np.where(edges[:-1] == times[step], np.take(rest.switching_j, step), 0)
    found = readings.Metered(edges, values, sums, metering.Draw(edges[1:], server_w + cooling_w), {})
    added = readings.totals(found, Surroundings(result.series))
    added["bound_kwh"] = rest.bound_w * (end - own_end) / JOULES_PER_KWH
    if rest.gpu_w:
        added["gpu_kwh"] = float(np.take(rest.gpu_w, step) @ seconds) / JOULES_PER_KWH
    for name, amount in added.items():
        figures[name] += amount
    figures["peak_w"] = max(figures["peak_w"], float((server_w + cooling_w).max()))
    figures["pue"] = readings.pue(figures)
    figures["window_end"] = float(end)
    return figures


def on_common_windows(results: Sequence[Result], groups: Sequence[Hashable]) -> list[dict[str, Any]]:
    """The figures of each run, metered for as long as the longest of its group. Every comparison goes through here."""
    return with_same_figures(list(map(padded, results, common_ends(results, groups))))


def with_same_figures(summaries: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Where only some runs have a supply or a battery, give the others those figures too. All of theirs is the grid's."""
    names = [name for name in OF_OWN_POWER if any(name in figures for figures in summaries)]
    filled = []
    for figures in summaries:
        absent = {
            name: figures["total_kwh"] if name == "grid_kwh" else 0.0 for name in names if name not in figures
        }
        filled.append(figures | absent)
    return filled


def replicate(result: Result, labels: dict[str, Any]) -> Hashable:
    """In a grid, the group of runs that are compared: those of the same tasks, from the same date, with one seed."""
    return result.case, repr(labels.get("seed"))
