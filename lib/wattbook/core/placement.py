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
    names = [name for name in RESOURCES if name in tasks.columns and (name != "gpus" or cluster.has_gpus)]
    columns = [workload.column(tasks, name, 0) for name in RESOURCES[: RESOURCES.index(names[-1]) + 1]]
    return columns[0][:, None] if len(columns) == 1 else np.column_stack(columns)


def partitions(tasks: pd.DataFrame, cluster: Cluster, refuses: bool = True) -> tuple[np.ndarray, np.ndarray]:
    """Each task's partition as a number, and for each such number whether it may use each of the cluster's pools.

    A task without a partition may run anywhere, as may all if the cluster names none. A partition that no server
    names has the servers that name none. If there are none, it is an error, unless `refuses` is false.
    """
    pools = cluster.pools()
    anywhere = np.ones(len(pools), bool)
    named = {name for pool in pools for name in pool.partitions}
    if not named or "partition" not in tasks:
        return workload.repeated(0, len(tasks), np.int32), anywhere[None]
    try:
        codes, labels = pd.factorize(tasks["partition"])
    except TypeError:
        raise InputError("the column 'partition' must hold text; join several names by commas") from None
    may_use = [anywhere]
    for code, label in enumerate(labels):
        wanted = _names_in(label)
        has_others = not wanted <= named
        row = [bool(pool.partitions & wanted) if pool.partitions else has_others for pool in pools]
        if refuses and wanted and not any(row):
            raise InputError(
                f"{(codes == code).sum():,} task(s) are of the partition {str(label)!r:.60}, but the cluster has only "
                f"{', '.join(sorted(named)):.300}; add it to some servers' partition, or leave out those tasks"
            )
        may_use.append(np.array(row) if wanted else anywhere)
    return (codes + 1).astype(np.int32), np.array(may_use)


def _names_in(label: object) -> set[str]:
    """A job may name several partitions, joined by commas. A log may number them."""
    text = f"{label:.15g}" if isinstance(label, float) else str(label)
    return {name.strip() for name in text.split(",")} - {""}
