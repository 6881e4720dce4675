"""Fitting a server's power to a real meter."""

import numpy as np
import pandas as pd

from wattbook.core import series
from wattbook.core.cluster import Cluster, ClusterLike, read_cluster
from wattbook.core.schedule import Schedule, check_is_schedule
from wattbook.errors import InputError
from wattbook.evaluation import metering
from wattbook.evaluation.integrating import AWAKE, BUSY


def fit_power(schedule: Schedule, cluster: ClusterLike, metered_w: pd.Series) -> Cluster:
    """Fit the servers' power to a real meter on them.

    All servers get the same straight line. It is found by least squares, with none of the three terms negative, over
    the readings that lie within the schedule's window::

        P = servers·sleep + awake servers·(idle - sleep) + busy cores / cores a server·(peak - idle)

    Parameters
    ----------
    schedule
        What ran while the meter was read, such as the schedule of a log's replay.
    cluster
        A cluster whose servers all have the same number of cores, and no GPUs.
    metered_w
        The power of all the servers together, in W. Ten or more readings must lie within the window.

    Returns
    -------
    Cluster
        The cluster with a linear curve and the fitted `sleep_w`, `idle_w` and `peak_w`. Here `sleep_w` is the power
        of a server without a task, asleep or not.
    """
    from scipy.optimize import nnls

    check_is_schedule(schedule)
    cluster = read_cluster(cluster)
    if cluster.has_gpus:
        raise InputError(
            "a fit cannot tell GPUs from the rest of a server, so it needs a cluster without gpus"
        )
    edges, watts = series.steps(metered_w)
    inside = (edges[:-1] >= schedule.start) & (edges[1:] <= schedule.end) & np.isfinite(watts)
    cores = cluster.hardware().servers.cores
    if inside.sum() < 10 or (cores != cores[0]).any():
        raise InputError(
            "a fit needs servers of one size, and ten or more readings within the run; see start_at"
        )
    sums, _ = metering.measure(schedule, cluster, edges)
    means = (sums / np.diff(edges)[:, None])[inside]
    terms = np.column_stack([np.full(len(means), cluster.size), means[:, AWAKE], means[:, BUSY] / cores[0]])
    rises_w, _ = nnls(terms, watts[inside])
    sleep_w, idle_w, peak_w = rises_w.cumsum().tolist()
    return cluster.with_servers(
        sleep_w=sleep_w, idle_w=idle_w, peak_w=peak_w, curve="linear", table=None, polynomial=None
    )
