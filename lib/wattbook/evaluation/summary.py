"""The figures of a run, and how those of a shorter run are carried on to the end of a common window."""

from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from wattbook.core import workload
from wattbook.core.cluster import Cluster
from wattbook.core.schedule import COMPLETED, OUTCOMES, Schedule, floats, integers, slack
from wattbook.errors import InputError
from wattbook.evaluation import bounds, metering
from wattbook.evaluation.metering import COOLING, JOULES_PER_KWH, PEAK, RENEWABLE, SERVER, TRANSITION

SHORT_S = 10.0  # in the bounded slowdown, a shorter run counts as this long
ENERGY = ["server_kwh", "cooling_kwh", "transition_kwh", "total_kwh"]


class Rest(NamedTuple):
    """What a data centre draws after a run's last task, as its servers time out or follow their patterns.

    Each power holds from its time to the next, and the last for ever. `bound_w` is with every server asleep.
    """

    times: list[float]
    server_w: list[float]
    cooling_w: list[float]
    switching_j: list[float]
    bound_w: float


@dataclass(frozen=True)
class Result:
    """A run's figures, with the little that is needed to meter it for longer once its schedule is gone.

    `workload` is equal for runs of the same tasks. `rest` is None where the user set the window's end.
    """

    figures: dict[str, Any]
    workload: tuple[float, ...]
    series: dict[str, pd.Series]
    rest: Callable[[], Rest] | None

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
        study.results.append(result)
    return result


def result_of(
    schedule: Schedule,
    tasks: pd.DataFrame,
    cluster: Cluster,
    series: dict[str, pd.Series],
    policy: str,
    clairvoyant: bool | None,
) -> Result:
    """Sum up a schedule. docs/simulation.md defines each figure."""
    codes = schedule.codes
    if (codes < 0).any():
        raise InputError(f"the outcome of task {codes.argmin()} must be one of {', '.join(OUTCOMES)}")
    submit, duration, cores = (workload.column(tasks, name, np.nan) for name in workload.REQUIRED)
    first = workload.first_submission(tasks)
    instant = (duration == 0) & (codes == COMPLETED)
    wait_s = floats(schedule.outcomes, "wait_s")
    waits = wait_s[~np.isnan(wait_s)] if np.isnan(wait_s.sum()) else wait_s
    energy = metering.readings(schedule, cluster, **series)
    figures = {
        "policy": policy,
        "tasks": len(codes),
        **{name: int(np.count_nonzero(codes == code)) for code, name in enumerate(OUTCOMES)},
        "core_hours": energy.pop("core_hours")
        if "core_hours" in energy
        else metering.work_done(schedule, cluster),
        "makespan_s": last_end(schedule, submit[instant], first) - first,
        "mean_wait_s": float(waits.mean()) if waits.any() else 0.0,
        "p95_wait_s": float(np.quantile(waits, 0.95)) if waits.any() else 0.0,
        **{name: energy.pop(name) for name in ENERGY},
        "bound_kwh": bounds.energy_bound(schedule, cluster),
        **energy,
        **_timeliness(schedule, tasks, waited=bool(waits.any())),
        **({"gpu_hours_left_out": workload.gpu_hours(tasks)} if "gpus" in tasks else {}),
        "window_start": float(schedule.start),
        "window_end": float(schedule.end),
        "clairvoyant": clairvoyant,
    }
    span_s = round(float(submit.max(initial=0)) - first, 3)
    identity = len(tasks), span_s, float(duration.sum()), float(cores.sum())
    may_go_on = schedule.window != "set"
    return Result(figures, identity, series, _deferred_rest(schedule, cluster) if may_go_on else None)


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
        late = int(np.count_nonzero(completed & (end > deadline + slack(end))))
    return {"late": late, "bounded_slowdown": float(slowdown.mean(where=completed))}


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
        bound_w=bounds.resting_w(cluster),
    )


def common_ends(results: Sequence[Result], groups: Sequence[Hashable]) -> list[float]:
    """Where each run's window must end for it to be as long as the longest of its group.

    A window that the user set is left as it is.
    """
    windows = [(result.figures["window_start"], result.figures["window_end"]) for result in results]
    longest: dict[Hashable, tuple[float, float]] = {}
    for result, group, (start, end) in zip(results, groups, windows, strict=True):
        if result.rest and (group not in longest or end - start > longest[group][1] - longest[group][0]):
            longest[group] = start, end
    return [
        max(end, longest[group][1] + (start - longest[group][0])) if result.rest else end
        for result, group, (start, end) in zip(results, groups, windows, strict=True)
    ]


def padded(result: Result, end: float) -> dict[str, Any]:
    """The figures of a run that is metered until `end`, with its servers at rest after its own end."""
    figures = dict(result.figures)
    own_end = figures["window_end"]
    if result.rest is None or end <= own_end:
        return figures
    rest = result.rest()
    times = np.array(rest.times)
    edges, values = metering.common_steps(own_end, end, times[times < end], result.series)
    step = np.searchsorted(times, edges[:-1], "right") - 1
    server_w = np.take(rest.server_w, step)
    cooling_w = np.take(rest.cooling_w, step)
    seconds = np.diff(edges)

    sums = np.zeros((len(seconds), PEAK + 1))
    sums[:, SERVER] = server_w * seconds
    sums[:, COOLING] = cooling_w * seconds
    sums[:, TRANSITION] = np.where(edges[:-1] == times[step], np.take(rest.switching_j, step), 0)
    sums[:, RENEWABLE] = np.minimum(server_w + cooling_w, values.get("supply", 0)) * seconds
    added = metering.totals(sums, metering.amounts_of(edges, sums, values))
    added["bound_kwh"] = rest.bound_w * (end - own_end) / JOULES_PER_KWH
    for name, amount in added.items():
        figures[name] += amount
    figures["peak_w"] = max(figures["peak_w"], float((server_w + cooling_w).max()))
    figures["pue"] = metering.pue(figures)
    figures["window_end"] = float(end)
    return figures


def on_common_windows(results: Sequence[Result], groups: Sequence[Hashable]) -> list[dict[str, Any]]:
    """The figures of each run, metered for as long as the longest of its group. Every comparison goes through here."""
    return list(map(padded, results, common_ends(results, groups)))


def replicate(result: Result, labels: dict[str, Any]) -> Hashable:
    """In a grid, the group of runs that are compared: those of the same tasks, from the same date, with one seed."""
    return result.case, repr(labels.get("seed"))
