"""The kernel of follow-wind, which packs by measured use and its uncertainty, and never knows the future.

A machine passes if its expected use plus `SIGMAS` standard deviations fits. Errors of independent tasks add in
squares, so many small tasks need less margin than one large one, where N-CP-A keeps a fixed fifth free.
The constants were chosen on generated tasks under the wind of May 2014.
"""

import numpy as np

from wattbook.core.workload import Profiles
from wattbook.engines.slot.slots import BLOCK, MARGIN, slide, with_room
from wattbook.jit import inlined, kernel
from wattbook.stopping import stop_if_asked

SIGMAS = 3.0
SKEW = 1.5  # a new task's expected use, and its standard deviation, as multiples of its predicted use
WANDER = 0.4  # a measured task's standard deviation, as a share of its use in the slot before


@inlined
def _room(use: float, variance: float, cores: float) -> float:
    return cores - use - SIGMAS * np.sqrt(variance)


@kernel
def place(
    order: np.ndarray,
    slot: np.ndarray,
    latest: np.ndarray,
    predicted: np.ndarray,
    usage: Profiles,
    green: np.ndarray,
    cores: float,
    measured: np.ndarray,
    server: np.ndarray,
    start: np.ndarray,
) -> None:
    """Fill in each task's server and starting slot, which is its `latest` at the most.

    A task that may wait does so if it would wake a machine that the wind cannot run, or a second machine in
    one slot: waking them all as the wind returns leaves long tasks strewn over them. `measured[:, m, at]` is the
    sum, and the sum of squares, of what the tasks still on a machine used in the slot before the present one.
    """
    size, arrived, held, used = measured.shape[1], 0, 0, 0
    waiting, busy_until = np.empty(len(order), np.int64), np.zeros(size, np.int64)
    room, use, variance = np.full((size // BLOCK + 1) * BLOCK, cores), np.zeros(size), np.zeros(size)
    ceilings = np.zeros(len(room) // BLOCK)
    now = -1
    oldest = 0  # the slot at place 0 of `measured`
    while held or arrived < len(order):
        now = now + 1 if held else slot[order[arrived]]
        if now - oldest >= MARGIN:
            slide(measured, used, now - oldest)
            oldest = now
        at = now - oldest
        for m in range(used):
            use[m] = measured[0, m, at]
            variance[m] = WANDER**2 * measured[1, m, at]
            room[m] = _room(use[m], variance[m], cores)
        before = active = (busy_until > now).sum()
        ceilings[:] = np.inf
        while arrived < len(order) and slot[order[arrived]] <= now:
            waiting[held], arrived, held = order[arrived], arrived + 1, held + 1
        for may_wait in (False, True):
            count, held = held, 0
            for t in waiting[:count]:
                stop_if_asked()
                need, m = SKEW * predicted[t], size
                if (latest[t] > now) == may_wait:
                    m = with_room(room, ceilings, 0, size, min(need, cores))
                    while m < size and use[m] > 0 and _room(use[m], variance[m] + need**2, cores) < need:
                        m = with_room(room, ceilings, m + 1, size, min(need, cores))
                    if (
                        may_wait
                        and m < size
                        and busy_until[m] <= now
                        and active >= min(green[now], before + 1)
                    ):
                        m = size
                    elif m >= size and not may_wait:
                        m = int(np.argmin(use))
                if m >= size:
                    waiting[held], held = t, held + 1
                    continue
                profile = usage.values[usage.offsets[t] : usage.offsets[t + 1]]
                for i in range(len(profile) - 1):
                    measured[0, m, at + i + 1] += profile[i]
                    measured[1, m, at + i + 1] += np.float64(profile[i]) ** 2
                use[m], variance[m], active = (
                    use[m] + need,
                    variance[m] + need**2,
                    active + (busy_until[m] <= now),
                )
                room[m], busy_until[m] = (
                    _room(use[m], variance[m], cores),
                    max(busy_until[m], now + len(profile)),
                )
                server[t], start[t], used = m, now, max(used, m + 1)
