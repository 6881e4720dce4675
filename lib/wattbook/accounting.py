"""Whose energy it was, and fitting a server's power to a real meter."""

import numpy as np
import pandas as pd

from wattbook import metering, series
from wattbook.cluster import Cluster
from wattbook.errors import InputError, unknown
from wattbook.schedule import Schedule


def accounts(
    schedule: Schedule, tasks: pd.DataFrame, cluster: Cluster, by: str = "task", **given: pd.Series
) -> pd.DataFrame:
    """Energy, and carbon and cost if there are series, for each task or for each value of a column such as `user`.

    At each instant everything that the data centre draws, idle servers and cooling included, is shared among
    the running tasks by the cores that they hold. What it draws while nothing runs is shared by core hours.
    So the rows add up to the meter's totals.
    """
    if by != "task" and by not in tasks:
        raise unknown("column", by, ["task", *tasks.columns])
    rows = schedule.placements
    start, end = (rows[name].clip(schedule.start, schedule.end).to_numpy() for name in ("start", "end"))
    edges, _, amounts = metering.priced(schedule, cluster, np.append(start, end), **given)
    first, stop, cores = np.searchsorted(edges, start), np.searchsorted(edges, end), rows.cores.to_numpy()
    running, held = (
        (np.bincount(first, w, len(edges)) - np.bincount(stop, w, len(edges))).cumsum()[:-1]
        for w in (None, cores)
    )
    table = pd.DataFrame(
        {"core_hours": np.bincount(rows.task, (end - start) * cores / 3600, len(tasks))}
    ).rename_axis("task")
    for name in amounts.keys() & {"total_kwh", "carbon_kg", "cost"}:
        per_core = np.append(
            0, np.divide(amounts[name], held, np.zeros(len(held)), where=running > 0).cumsum()
        )
        own = np.bincount(rows.task, cores * (per_core[stop] - per_core[first]), len(tasks))
        table[name] = own + amounts[name][running == 0].sum() * table.core_hours / (
            table.core_hours.sum() or 1
        )
    table = table[["core_hours", *(name for name in amounts if name in table)]]
    return (
        table
        if by == "task"
        else table.groupby(tasks[by].set_axis(table.index), dropna=False, observed=True).sum()
    )


def fit_power(schedule: Schedule, cluster: Cluster, metered_w: pd.Series) -> Cluster:
    """The cluster with the `sleep_w`, `idle_w` and `peak_w` that best explain a meter on its servers.

    Least squares, over the steps of the series that lie within the schedule. Here `sleep_w` is the power of
    a server without a task, asleep or not. All servers get the same straight line.
    """
    from scipy.optimize import nnls

    edges, watts = series.steps(metered_w)
    inside = (edges[:-1] >= schedule.start) & (edges[1:] <= schedule.end) & np.isfinite(watts)
    cores = cluster.hardware().servers.cores
    if inside.sum() < 10 or (cores != cores[0]).any():
        raise InputError(
            "a fit needs servers of one size, and ten or more readings within the run; see start_at"
        )
    means = (metering.integrate(schedule, cluster, edges) / np.diff(edges)[:, None])[inside]
    terms = np.column_stack(
        [np.full(len(means), cluster.size), means[:, metering.AWAKE], means[:, metering.BUSY] / cores[0]]
    )
    sleep_w, idle_w, peak_w = nnls(terms, watts[inside])[0].cumsum().tolist()
    return cluster.with_servers(
        sleep_w=sleep_w, idle_w=idle_w, peak_w=peak_w, curve="linear", table=None, polynomial=None
    )
