"""The running tasks of each server, in the order in which they are expected to end.

Each server has a ring of its placements, with a link of its own between the last and the first. A placement is only
filed once a reservation needs it, so a run in which nothing waits pays next to nothing.
"""

from typing import NamedTuple

import numpy as np

from wattbook.core.hardware import RESOURCE_COUNT
from wattbook.engines.event.books import Books, Tasks
from wattbook.engines.event.fleet import less
from wattbook.engines.event.room import BLOCK
from wattbook.jit import inlined

LINK = np.dtype(
    [("end", "f8"), ("earlier", "u4"), ("later", "u4"), ("task", "u4"), ("is_over", "?")], align=True
)


class Endings(NamedTuple):
    """`links` has one for each server, and then one for each placement, of which ``filed[0]`` have been looked at.

    ``first_end[s]`` is when the first of the tasks of server s is expected to end, or inf. Nothing is expected to
    end in a block of servers before ``floors[block]``.
    """

    links: np.recarray
    first_end: np.ndarray
    floors: np.ndarray
    filed: np.ndarray


def prepare(servers: int, rows: int) -> Endings:
    links = np.zeros(servers + rows, LINK)
    links["end"][:servers] = np.inf
    links["earlier"][:servers] = np.arange(servers)
    links["later"][:servers] = np.arange(servers)
    floors = np.full(servers // BLOCK + 1, np.inf)
    return Endings(links.view(np.recarray), np.full(servers, np.inf), floors, np.zeros(1, np.int64))


@inlined
def link_of(row: int, endings: Endings) -> int:
    return len(endings.first_end) + row


@inlined
def file_new(tasks: Tasks, books: Books, endings: Endings) -> None:
    """File the placements that were made since the last call, and are still running."""
    links = endings.links
    for row in range(endings.filed[0], books.progress[0].rows):
        new = link_of(row, endings)
        link = links[new]
        if link.is_over:
            continue
        t = books.task[row]
        s = books.server[row]
        speed = books.speed[row] if len(books.speed) else 1.0
        link.task = t
        link.end = books.start[row] + min(tasks.estimate[t] / speed, tasks.timeout[t])
        earlier = links[s].earlier
        while earlier != s and links[earlier].end > link.end:
            earlier = links[earlier].earlier
        link.earlier = earlier
        link.later = links[earlier].later
        links[link.earlier].later = new
        links[link.later].earlier = new
        endings.first_end[s] = min(endings.first_end[s], link.end)
        endings.floors[s // BLOCK] = min(endings.floors[s // BLOCK], link.end)
    endings.filed[0] = books.progress[0].rows


@inlined
def remove(row: int, s: int, endings: Endings) -> None:
    """Forget a placement on server s that has ended."""
    links = endings.links
    link = links[link_of(row, endings)]
    link.is_over = True
    if row < endings.filed[0]:
        links[link.earlier].later = link.later
        links[link.later].earlier = link.earlier
        if link.earlier == s:
            endings.first_end[s] = links[link.later].end


@inlined
def left_after(time: float, s: int, left: np.ndarray, requests: np.ndarray, endings: Endings) -> float:
    """Take from `left` what the tasks of server s hold after this time, starting with the last to end.

    At the first task that there is not enough left for, this stops and returns its end. Otherwise it returns -inf.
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
