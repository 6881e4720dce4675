"""The last step of every engine: from the arrays that it has filled in to a `Schedule`."""

import numpy as np

from wattbook.core.cluster import Cluster
from wattbook.core.schedule import COMPLETED, Schedule, outcome_table, table
from wattbook.core.workload import Profiles
from wattbook.jit import kernel

Columns = dict[str, np.ndarray]  # a table, as an array for each column


def assemble(
    submit: np.ndarray,
    placements: Columns,
    states: Columns,
    codes: np.ndarray,
    wait_s: np.ndarray,
    *,
    usage: Profiles | None = None,
    slotted: bool = False,
    overbooks: bool = False,
    obeys: frozenset[str] = frozenset(),
) -> Schedule:
    """Make a schedule whose window runs from the first submission to the `last_end`.

    The tables take over the arrays without a copy, so no array may serve as two columns.

    Parameters
    ----------
    submit, codes, wait_s
        For each task, its submission, its outcome (`COMPLETED`, `REJECTED` or `INTERRUPTED`) and its wait.
    placements, states
        The columns of those tables of a `Schedule`.
    usage, slotted, overbooks, obeys
        As in `Schedule`.
    """
    start = float(submit.min()) if len(submit) else 0.0
    return Schedule(
        placements=table(placements),
        states=table(states),
        outcomes=outcome_table(codes, wait_s),
        start=start,
        end=last_end(start, placements["end"], submit, codes),
        usage=usage,
        slotted=slotted,
        overbooks=overbooks,
        obeys=obeys,
    )


def last_end(start: float, ends: np.ndarray, submit: np.ndarray, codes: np.ndarray) -> float:
    """When the last task is over, given the `ends` of the placements. It is `start` if no task ran.

    A task of no duration has no placement, and is completed at its submission.
    """
    last = ends.max(initial=start)
    if submit.max(initial=start) > last:
        last = submit[codes == COMPLETED].max(initial=last)
    return float(last)


def always_awake(cluster: Cluster) -> Columns:
    """The states of servers that never sleep."""
    return {
        "server": np.arange(cluster.size),
        "wake": np.full(cluster.size, -np.inf),
        "ready": np.full(cluster.size, -np.inf),
        "sleep": np.full(cluster.size, np.inf),
    }


def awake_on_demand(cluster: Cluster, placements: Columns) -> Columns:
    """The states of servers that are ready just as a placement starts, and sleep after their idle timeout.

    A server stays awake through a gap that is too short for both its timeout and a boot.
    """
    servers = cluster.hardware().servers
    server = placements["server"].astype(np.int64, copy=False)
    ready = placements["start"]
    wake = ready - servers.boot_s[server]
    sleep = placements["end"] + servers.idle_timeout_s[server]
    rows = _merge_periods(np.argsort(ready), server, wake, sleep)
    return {"server": server[rows], "wake": wake[rows], "ready": ready[rows], "sleep": sleep[rows]}


@kernel
def _merge_periods(order: np.ndarray, server: np.ndarray, wake: np.ndarray, sleep: np.ndarray) -> np.ndarray:
    """Merge each server's periods that overlap, or that only rounding keeps apart. `order` has the rows by time.

    Returns the first row of each merged period, and extends that row's `sleep` to the period's end.
    """
    first_rows = np.empty(len(order), np.int64)
    count = 0
    current = np.full(server.max() + 1 if len(order) else 0, -1)  # the first row of each server's last period
    for row in order:
        first = current[server[row]]
        rounding_s = 4 * np.spacing(abs(wake[row]))
        if first >= 0 and sleep[first] >= wake[row] - rounding_s:
            sleep[first] = max(sleep[first], sleep[row])
        else:
            current[server[row]] = row
            first_rows[count] = row
            count += 1
    return first_rows[:count]
