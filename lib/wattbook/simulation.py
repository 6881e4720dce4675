"""Running policies and summing up what they did."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cache, partial
from inspect import signature
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from wattbook import accounting, bounds, metering, shifting, workload
from wattbook.cluster import Cluster, read_cluster
from wattbook.errors import InputError, unknown
from wattbook.schedule import OUTCOMES, Schedule, floats, labels
from wattbook.scheduling import events, policies
from wattbook.scheduling.policies import DEFAULT, PolicyLike

SERIES = ["carbon", "price", "supply"]
ALWAYS_ON = "always on"
ClusterLike = Cluster | str | Path | dict[str, Any]


@dataclass(frozen=True, repr=False)
class Run:
    """A policy's schedule with what it was made from."""

    policy: str
    schedule: Schedule
    tasks: pd.DataFrame
    cluster: Cluster
    clairvoyant: bool = False
    series: dict[str, pd.Series] = field(default_factory=dict)

    def summary(self) -> pd.Series:
        """Outcomes, work done, delay and energy, with the lower bound for that work."""
        schedule, rows = self.schedule, self.schedule.placements
        codes, waits = schedule.outcomes["outcome"].array.codes, floats(schedule.outcomes, "wait_s")
        waits = waits[~np.isnan(waits)] if np.isnan(waits.sum()) else waits
        counts = {name: int(np.count_nonzero(codes == code)) for code, name in enumerate(OUTCOMES)}
        seconds = floats(rows, "end") - floats(rows, "start")
        core_s = np.einsum("i,i,i", seconds, floats(rows, "cores"), workload.column(rows, "speed", 1.0))
        service = {
            "core_hours": float(core_s) / 3600,
            "makespan_s": schedule.end - schedule.start,
            "mean_wait_s": float(waits.mean()) if waits.any() else 0.0,
            "p95_wait_s": float(np.quantile(waits, 0.95)) if waits.any() else 0.0,
        }
        head = {"policy": self.policy, "tasks": len(codes)}
        found = head | counts | service | self._energy() | {"clairvoyant": self.clairvoyant}
        return pd.Series(list(found.values()), labels(*found).view(), object)

    def _energy(self) -> dict[str, float]:
        energy = metering.readings(self.schedule, self.cluster, **self.series)
        first = {
            name: energy.pop(name) for name in ("server_kwh", "cooling_kwh", "transition_kwh", "total_kwh")
        }
        return first | {"bound_kwh": bounds.energy_bound(self.schedule, self.cluster)} | energy

    def power(self, step_s: float = 60.0) -> pd.DataFrame:
        """Mean power, busy cores and awake servers in each step of time."""
        return metering.power_over_time(self.schedule, self.cluster, step_s)

    def accounts(self, by: str = "task") -> pd.DataFrame:
        """Energy, carbon and cost for each task, or for each value of a column such as `user` or `job`."""
        return accounting.accounts(self.schedule, self.tasks, self.cluster, by, **self.series)

    def rejected(self) -> pd.DataFrame:
        """The tasks that were rejected."""
        return self.tasks[(self.schedule.outcomes.outcome == "rejected").to_numpy()]

    def plot_power(self, ax: Any = None) -> Any:
        """Draw power over time."""
        from wattbook import plots

        return plots.power(self, ax)

    def plot_occupancy(self, ax: Any = None) -> Any:
        """Draw how full each server was over time."""
        from wattbook import plots

        return plots.occupancy(self, ax)

    def __repr__(self) -> str:
        return self.summary().to_string()

    def _repr_html_(self) -> str:
        return tabulate([self]).T.to_html(float_format="{:,.2f}".format)


def simulate(tasks: pd.DataFrame, cluster: ClusterLike, policy: PolicyLike = DEFAULT, **options: Any) -> Run:
    """Schedule a workload on a cluster with a policy: a name, a function or a `wattbook.policy`.

    queue
        ``"fifo"``; ``"priority"`` to try the lowest `priority` first; or ``"easy"`` for backfilling.
    queue_limit
        How many tasks may wait; one that finds the queue full is rejected. By default there is no limit.
    awake
        ``"on-demand"``, where empty servers sleep after their timeout; ``"always"``; or scaling patterns,
        a DataFrame of `n` and `start`. The first holds from the outset and the last to the end.
    ranking
        The servers in the order that patterns keep them awake; by default, by number.
    carbon, price, supply
        Series from `read_series`. They add carbon, cost and the renewable share to the summary.
    max_delay_s
        Holds tasks back, at most this long, for more supply, less carbon or a lower price.
    start_at
        A date or second at which to place the first submission, so that the run falls within the series.
    seed
        Seeds ``task.draw``, the uniform number that each task brings for policies that choose at random.
    compiled
        False runs engine and policy as plain Python, for `print`, a debugger and full tracebacks.
    """
    cluster, chosen = read_cluster(cluster), policies.policy(policy)
    make = partial(chosen.choose) if chosen.own_kernel else partial(events.schedule, policy=chosen)
    known = _options(make.func)
    given = {name: options.pop(name) for name in SERIES if name in options}
    given = {name: series for name, series in given.items() if series is not None}
    if (start_at := options.pop("start_at", None)) is not None:
        tasks = _moved(tasks, start_at)
    if "max_delay_s" in options and "max_delay_s" not in known:
        tasks = tasks.assign(release=shifting.release(tasks, options.pop("max_delay_s"), **given))
    if strange := (options.keys() | make.keywords.keys()) - {"policy", *known}:
        raise unknown(
            f"option of {chosen.name}:", strange.pop(), [*known, *SERIES, "start_at", "max_delay_s"]
        )
    schedule = make(tasks, cluster, **options, **{name: given[name] for name in given if name in known})
    return Run(
        chosen.name, schedule, tasks.copy(deep=False), cluster, policies.is_clairvoyant(tasks, chosen), given
    )


@cache
def _options(make: Callable) -> list[str]:
    return [name for name, given in signature(make).parameters.items() if given.kind == given.KEYWORD_ONLY]


def _moved(tasks: pd.DataFrame, start_at: Any) -> pd.DataFrame:
    from wattbook.traces.spelling import unix_time

    workload.check(tasks)
    first, new = tasks["submit"].min(), unix_time(start_at)
    return tasks.assign(
        **{name: tasks[name] - first + new for name in ("submit", "deadline") if name in tasks}
    )


def compare(
    tasks: pd.DataFrame,
    cluster: ClusterLike,
    policies: Iterable[PolicyLike],
    baseline: bool = False,
    **options: Any,
) -> pd.DataFrame:
    """A summary per policy, metered over one common window. The options are those of `simulate`.

    `baseline` adds a row for the first policy with every server always on and nothing deferred, and with
    `max_delay_s` another with only the deferral left out.
    """
    return tabulate(simulate_each(tasks, cluster, policies, baseline, **options))


def simulate_each(
    tasks: pd.DataFrame,
    cluster: ClusterLike,
    chosen: Iterable[PolicyLike],
    baseline: bool = False,
    **options: Any,
) -> list[Run]:
    """The runs that `compare` sums up."""
    cluster, chosen = read_cluster(cluster), [chosen] if isinstance(chosen, str) else list(chosen)
    runs = [simulate(tasks, cluster, policy, **options) for policy in chosen]
    if baseline and chosen:
        plain = {name: value for name, value in options.items() if name != "max_delay_s"}
        if "max_delay_s" in options:
            runs.append(simulate(tasks, cluster, policies.policy(chosen[0], "no delay"), **plain))
        runs.append(
            simulate(tasks, cluster, policies.policy(chosen[0], ALWAYS_ON), **plain | {"awake": "always"})
        )
    return runs


def tabulate(runs: list[Run]) -> pd.DataFrame:
    """The summaries of runs, with each shorter one padded with resting power to the end of the longest."""
    if not runs:
        raise InputError("name at least one policy")
    end = max(run.schedule.end for run in runs)
    rows = [replace(run, schedule=replace(run.schedule, end=end)).summary() for run in runs]
    table = pd.DataFrame(rows).infer_objects().set_index("policy")
    return table.assign(makespan_s=[run.schedule.end - run.schedule.start for run in runs])


def placements(runs: list[Run]) -> pd.DataFrame:
    """The placements of runs in one table, with a `policy` column if there are several."""
    if len(runs) == 1:
        return runs[0].schedule.placements
    return pd.concat([run.schedule.placements.assign(policy=run.policy) for run in runs], ignore_index=True)
