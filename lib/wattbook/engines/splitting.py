"""How a logged job's cores were split among its nodes. Slurm logs only their sum, and often splits unevenly."""

from typing import NamedTuple

import numpy as np

ROUNDS = 60  # of gradient descent, at most
LEAST_SHARE = 1e-3  # of an equal part: a job holds something on each of its nodes
ROUNDING = 1e-6  # a server that holds this much more than it has is not overfull
SETTLED = 1e-9  # a mean excess, in cores, that counts as none
MOMENTUM = 0.9


class Changes(NamedTuple):
    """The starts and ends of placements, by server and then by time. At one instant ends come first.

    Attributes
    ----------
    order
        The indices that sort all the ends, followed by all the starts, into that order.
    server, time
        Where and when each change happens.
    first, last
        For each placement, the positions of its start and of its end among the changes.
    """

    order: np.ndarray
    server: np.ndarray
    time: np.ndarray
    first: np.ndarray
    last: np.ndarray

    def held(self, amounts: np.ndarray) -> np.ndarray:
        """What the server of each change holds after it, given what each placement holds."""
        return np.append(-amounts, amounts)[self.order].cumsum()

    def mean(self, levels: np.ndarray) -> np.ndarray:
        """For each placement, the mean over its run of a level that holds from each change to the next."""
        so_far = np.append(0, np.cumsum(levels[:-1] * np.diff(self.time)))
        run_s = self.time[self.last] - self.time[self.first]
        return (so_far[self.last] - so_far[self.first]) / np.where(run_s > 0, run_s, np.inf)


def changes_of(server: np.ndarray, start: np.ndarray, end: np.ndarray) -> Changes:
    """The changes of the placements with these servers, starts and ends."""
    count = len(server)
    servers = np.tile(server, 2)
    times = np.append(end, start)
    order = np.lexsort((times, servers))
    position = np.empty_like(order)
    position[order] = np.arange(len(order))
    return Changes(order, servers[order], times[order], first=position[count:], last=position[:count])


def split(
    changes: Changes, task: np.ndarray, job_cores: np.ndarray, size: np.ndarray, may_move: np.ndarray
) -> np.ndarray:
    """The cores of each placement, given its `task`, that whole job's cores, and the `size` of its server.

    A job starts with equal parts, or with parts in proportion to its nodes if an equal one is more than a node has.
    If servers are then overfull, the jobs that `may_move` shift cores to their emptier nodes. That is gradient descent,
    with momentum, on the square of the servers' excess, summed over time.
    """
    nodes = np.bincount(task)[task]

    def job_sum(values: np.ndarray) -> np.ndarray:
        """For each placement, the sum of the values over all placements of its job."""
        return np.bincount(task, values)[task]

    equal = job_cores / nodes
    cores = np.where(job_sum(equal > size) > 0, job_cores * size / job_sum(size), equal)
    moves = may_move & (nodes > 1)
    size_at_change = np.tile(size, 2)[changes.order]
    # Jobs that share a node all shift at once, so each goes only its share of the way.
    sharers = np.ones(task.max(initial=0) + 1)
    np.maximum.at(sharers, task, changes.mean(changes.held(moves.astype(float))))
    rate = np.where(moves, 1 / sharers[task], 0.0)
    least = LEAST_SHARE * equal
    step = np.zeros(len(cores))
    for _ in range(ROUNDS):
        excess = changes.mean((changes.held(cores) - size_at_change).clip(0))
        if excess.max(initial=0, where=moves) <= SETTLED:
            break
        step = MOMENTUM * step + rate * (job_sum(excess) / nodes - excess)
        # Each part stays above its least, and each job's parts still add up to its cores.
        above_least = (cores + step - least).clip(0)
        shifted = least + above_least * (job_cores - nodes * least) / job_sum(above_least)
        step = np.where(moves, shifted - cores, 0)
        cores = cores + step
    return cores
