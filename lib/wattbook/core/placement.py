"""Where a task may run: what it asks of each resource, and which servers its partition opens to it."""

import numpy as np
import pandas as pd

from wattbook.core import workload
from wattbook.core.cluster import Cluster
from wattbook.core.hardware import RESOURCES
from wattbook.errors import InputError


def requests(tasks: pd.DataFrame, cluster: Cluster) -> np.ndarray:
    """A row for each task and a column for each of the `RESOURCES`, up to the last one that any task asks for.

    On a cluster without GPUs, no task asks for any.
    """
    asked_for = [name for name in RESOURCES if name in tasks.columns and (name != "gpus" or cluster.has_gpus)]
    count = RESOURCES.index(asked_for[-1]) + 1
    columns = [workload.column(tasks, name, 0) for name in RESOURCES[:count]]
    if count == 1:
        return columns[0][:, None]  # without a copy
    return np.column_stack(columns)


def allowed_pools(tasks: pd.DataFrame, cluster: Cluster) -> tuple[np.ndarray, np.ndarray]:
    """Which of the cluster's pools of servers each task may use.

    A task without a partition may run anywhere, as may all if the cluster names none. A partition that no server
    names has the servers that name none, and so may have no servers at all.

    Returns
    -------
    partition
        Each task's partition as a number. It is 0 for a task without one.
    may_use
        ``may_use[partition, pool]`` is whether the partition's tasks may run in that pool.
    """
    pools = cluster.pools()
    anywhere = np.ones(len(pools), bool)
    named = _named_partitions(cluster)
    if not named or "partition" not in tasks:
        return workload.repeated(0, len(tasks), np.int32), anywhere[None]
    try:
        codes, labels = pd.factorize(tasks["partition"])  # an empty cell has the code -1
    except TypeError:
        raise InputError("the column 'partition' must hold text; join several names by commas") from None
    may_use = [anywhere]
    for label in labels:
        wanted = _names_in(label)
        wants_unnamed = not wanted <= named
        row = [bool(pool.partitions & wanted) if pool.partitions else wants_unnamed for pool in pools]
        may_use.append(np.array(row) if wanted else anywhere)
    return (codes + 1).astype(np.int32), np.array(may_use)


def partitions(tasks: pd.DataFrame, cluster: Cluster) -> tuple[np.ndarray, np.ndarray]:
    """The `allowed_pools` of tasks that are about to be scheduled. A partition without servers is an `InputError`."""
    partition, may_use = allowed_pools(tasks, cluster)
    for number in range(1, len(may_use)):
        if not may_use[number].any():
            labels = tasks["partition"][partition == number]
            named = ", ".join(sorted(_named_partitions(cluster)))
            raise InputError(
                f"{len(labels):,} task(s) are of the partition {str(labels.iloc[0])!r:.60}, but the cluster has only "
                f"{named:.300}; add it to some servers' partition, or leave out those tasks"
            )
    return partition, may_use


def _named_partitions(cluster: Cluster) -> set[str]:
    return {name for pool in cluster.pools() for name in pool.partitions}


def _names_in(label: object) -> set[str]:
    """The partitions in a cell. A job may name several, joined by commas, and a log may number them."""
    text = f"{label:.15g}" if isinstance(label, float) else str(label)
    return {name.strip() for name in text.split(",")} - {""}
