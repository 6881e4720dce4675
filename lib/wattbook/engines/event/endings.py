"""The running tasks of each server, in the order in which they are expected to end.

A reservation needs to know how much of a server will be free at a later time, going by estimates. So each server has
a circular, doubly linked list of its placements, sorted by expected end. One more link, the sentinel, closes the circle:
its `later` is the first placement to end, and its `earlier` is the last.

A placement is only added once a reservation needs it, so a run in which nothing waits pays next to nothing.
"""

from typing import NamedTuple

import numpy as np

from wattbook.core.hardware import RESOURCE_COUNT
from wattbook.engines.event.books import Books, Tasks
from wattbook.engines.event.fleet import less
from wattbook.engines.event.room import BLOCK
from wattbook.jit import inlined

LINK = np.dtype(
    [
        ("end", "f8"),  # when the placement is expected to end; inf in a sentinel
        ("earlier", "u4"),  # the links before and after it
        ("later", "u4"),
        ("task", "u4"),
        ("is_over", "?"),  # whether it has ended, perhaps before it was added
    ],
    align=True,
)


class Endings(NamedTuple):
    """The lists of all servers."""

    links: np.recarray  # link s is the sentinel of server s; a link for each placement follows the sentinels
    first_end: np.ndarray  # for each server, when the first of its tasks is expected to end, or inf
    floors: np.ndarray  # for each block of servers, a lower bound on their `first_end`
    rows_seen: np.ndarray  # ``rows_seen[0]`` placements have been through `add_new`


def prepare(servers: int, rows: int) -> Endings:
    """Empty lists for so many servers, with links for so many placements."""
    links = np.zeros(servers + rows, LINK)
    links["end"][:servers] = np.inf
    links["earlier"][:servers] = np.arange(servers)
    links["later"][:servers] = np.arange(servers)
    return Endings(
        links=links.view(np.recarray),
        first_end=np.full(servers, np.inf),
        floors=np.full(servers // BLOCK + 1, np.inf),
        rows_seen=np.zeros(1, np.int64),
    )


@inlined
def link_of(row: int, endings: Endings) -> int:
    """The number of the link for the placement in this row."""
    return len(endings.first_end) + row


@inlined
def add_new(tasks: Tasks, books: Books, endings: Endings) -> None:
    """Add the placements that were made since the last call, and are still running."""
    links = endings.links
    for row in range(endings.rows_seen[0], books.progress[0].rows):
        new = link_of(row, endings)
        link = links[new]
        if link.is_over:
            continue
        t = books.task[row]
        s = books.server[row]
        speed = books.speed[row] if len(books.speed) else 1.0
        link.task = t
        link.end = books.start[row] + min(tasks.estimate[t] / speed, tasks.timeout[t])

        # Search from the back, since a new task tends to end late.
        earlier = links[s].earlier
        while earlier != s and links[earlier].end > link.end:
            earlier = links[earlier].earlier
        link.earlier = earlier
        link.later = links[earlier].later
        links[link.earlier].later = new
        links[link.later].earlier = new
        endings.first_end[s] = min(endings.first_end[s], link.end)
        endings.floors[s // BLOCK] = min(endings.floors[s // BLOCK], link.end)
    endings.rows_seen[0] = books.progress[0].rows


@inlined
def remove(row: int, s: int, endings: Endings) -> None:
    """Forget a placement on server s that has ended."""
    links = endings.links
    link = links[link_of(row, endings)]
    link.is_over = True
    if row < endings.rows_seen[0]:
        links[link.earlier].later = link.later
        links[link.later].earlier = link.earlier
        if link.earlier == s:
            endings.first_end[s] = links[link.later].end


@inlined
def subtract_running(time: float, s: int, left: np.ndarray, requests: np.ndarray, endings: Endings) -> float:
    """Subtract from `left`, in place, what the tasks of server s will still hold after `time`.

    It goes back in time from the last task to end. If a task needs more than is left, it stops and returns that task's
    end, which is the earliest time from which the remaining tasks fit into `left`. Otherwise it returns -inf.
    """
    place = endings.links[s].earlier
    while place != s and endings.links[place].end > time:
        link = endings.links[place]
        is_short = False
        for r in range(min(requests.shape[1], RESOURCE_COUNT)):
            left[r] = less(left[r], requests[link.task, r])
            is_short |= left[r] < 0
        if is_short:
            return link.end
        place = link.earlier
    return -np.inf
