"""The kernel of CB, CP-A and N-CP-A, and of our align-wind.

In each slot, waiting tasks are tried by latency class, high first, and go to the first machine that passes.
An `aligned` search wants one that is also busy until the task ends, or else the one that is busy longest.
A task that may still wait then wakes no machine.
"""

from typing import NamedTuple

import numpy as np

from wattbook.core.schedule import OVERFULL
from wattbook.core.workload import Profiles
from wattbook.jit import inlined, kernel
from wattbook.stopping import stop_if_asked

LOW, MEDIUM, HIGH = range(3)
AHEAD = 36  # slots for which the wind is looked at: three hours
BLOCK = 32  # machines that share a ceiling on their room, so that a search can skip them together
MARGIN = 1024  # slots that the bookings hold beyond the longest task, so that they seldom need to slide


class Arrivals(NamedTuple):
    """`order[firsts[c]:firsts[c + 1]]` are the tasks of class c in order of `slot`. The last two are predictions."""

    order: np.ndarray
    firsts: np.ndarray
    slot: np.ndarray
    slots: np.ndarray
    use: np.ndarray


@inlined
def with_room(room: np.ndarray, ceilings: np.ndarray, m: int, limit: int, need: float) -> int:
    """The first machine from m on with this much room now, or one from `limit` on."""
    while m < limit:
        block = m // BLOCK
        if need <= ceilings[block]:
            for other in range(m, (block + 1) * BLOCK):
                if need <= room[other]:
                    return other
            if m % BLOCK == 0:
                ceilings[block] = room[m]
                for other in range(m, m + BLOCK):
                    ceilings[block] = max(ceilings[block], room[other])
        m = (block + 1) * BLOCK
    return m


@inlined
def slide(booked: np.ndarray, used: int, slots: int) -> None:
    """Drop the oldest slots from the bookings of the first `used` machines.

    Bookings reach only as far ahead as the longest task, so memory does not grow with the length of the run.
    """
    width = booked.shape[2]
    for layer in range(len(booked)):
        for m in range(used):
            for i in range(width):
                booked[layer, m, i] = booked[layer, m, i + slots] if i + slots < width else 0


@inlined
def _fits_throughout(
    booked: np.ndarray, tight: np.ndarray, m: int, now: int, at: int, usage: Profiles, t: int, full: float
) -> bool:
    """`tight[m]` is the slot that last refused a task, with its use then. It is likely to refuse this one too."""
    first = usage.offsets[t]
    length = usage.offsets[t + 1] - first
    i = int(tight[m, 0]) - now
    if 0 < i < length and tight[m, 1] + usage.values[first + i] > full:
        return False
    for i in range(1, length):
        if booked[0, m, at + i] + usage.values[first + i] > full:
            tight[m, 0] = now + i
            tight[m, 1] = booked[0, m, at + i]
            return False
    return True


@inlined
def _next_slot(now: int, arrivals: Arrivals, arrived: np.ndarray, deferred: np.ndarray) -> int:
    """The next slot in which any task waits or arrives."""
    soonest = np.iinfo(np.int64).max
    for level in (HIGH, MEDIUM, LOW):
        if deferred[level] > arrivals.firsts[level]:
            return now + 1
        if arrived[level] < arrivals.firsts[level + 1]:
            soonest = min(soonest, arrivals.slot[arrivals.order[arrived[level]]])
    return soonest


@kernel
def place(
    arrivals: Arrivals,
    usage: Profiles,
    green: np.ndarray,
    predicted: bool,
    aligned: bool,
    cores: float,
    buffer: float,
    latest: np.ndarray,
    booked: np.ndarray,
    server: np.ndarray,
    start: np.ndarray,
) -> None:
    """Fill in each task's server and starting slot. No task is held for wind in its `latest` slot or after.

    `booked[0]` is each machine's use in each slot, and the present slot is at place `at`. With predictions it is
    instead the use measured in the slot before, of tasks that still run, and `booked[1]` is the predicted use.
    """
    size, full, firsts = booked.shape[1], cores * (1 + OVERFULL / 2), arrivals.firsts
    room = np.full((size // BLOCK + 1) * BLOCK, buffer * full if predicted else full)
    ceilings, current = np.zeros(len(room) // BLOCK), np.zeros(size)
    busy_until = np.zeros(size, np.int64)
    high_until = np.zeros(size, np.int64)
    high_bookings = np.zeros((1, 1, booked.shape[2]), np.int64)
    high = high_bookings[0, 0]  # in each slot, the machines that are expected to run a high task
    tight = np.zeros((size, 2))
    waiting = arrivals.order.copy()  # each class's deferred tasks gather at the front of its part
    deferred, arrived, left, used = firsts[:-1].copy(), firsts[:-1].copy(), len(waiting), 0
    now = -1
    oldest = 0  # the slot at place 0 of the bookings
    first_limit = np.inf  # the earliest `latest` among the low tasks that wait
    while left:
        stop_if_asked()
        now = _next_slot(now, arrivals, arrived, deferred)
        if now - oldest >= MARGIN:
            slide(booked, used, now - oldest)
            slide(high_bookings, 1, now - oldest)
            oldest = now
        at = now - oldest
        active = 0
        ceilings[:] = np.inf
        for m in range(used):
            current[m] = booked[0, m, at]
            active += busy_until[m] > now
            room[m] = (
                min(buffer * full - current[m], full - booked[1, m, at]) if predicted else full - current[m]
            )
        for level in (HIGH, MEDIUM, LOW):
            while arrived[level] < firsts[level + 1] and arrivals.slot[arrivals.order[arrived[level]]] <= now:
                waiting[deferred[level]] = arrivals.order[arrived[level]]
                if level == LOW:
                    first_limit = min(first_limit, latest[waiting[deferred[level]]])
                arrived[level] += 1
                deferred[level] += 1
            capped = level == LOW and now < len(green)
            if capped and not predicted and now < first_limit and green[now, 0] < max(active, 1):
                continue  # every low task would be held
            if level == LOW:
                first_limit = np.inf
            stop, deferred[level] = deferred[level], firsts[level]
            for place in range(firsts[level], stop):
                stop_if_asked()
                t, limit = waiting[place], size
                slots, first = arrivals.slots[t], usage.offsets[t]
                held = capped and now < latest[t]
                if held and predicted:
                    limit = max(high[at + slots - 1], green[now, AHEAD - 1])
                elif held:
                    limit = green[now, min(slots, AHEAD) - 1]
                    limit *= limit >= active
                    if aligned and limit > 0:  # the wind caps how many machines run, not which
                        limit = size
                need = arrivals.use[t] if predicted else np.float64(usage.values[first])
                m, other, reach, stop_at = limit, -1, -1, min(limit, used + 1)
                while reach < now + aligned * slots:
                    other = with_room(room, ceilings, other + 1, stop_at, need)
                    if other >= stop_at:
                        break
                    if max(busy_until[other], now) > reach and (
                        predicted or _fits_throughout(booked, tight, other, now, at, usage, t, full)
                    ):
                        m, reach = other, max(busy_until[other], now)
                if m >= limit or (aligned and held and reach == now):
                    if not (predicted and level == HIGH):
                        waiting[deferred[level]] = t
                        deferred[level] += 1
                        if level == LOW:
                            first_limit = min(first_limit, latest[t])
                        continue
                    m = int(np.argmin(current))
                length = usage.offsets[t + 1] - first
                lag = 1 if predicted else 0  # use is measured a slot after it happens
                for i in range(length - lag):
                    booked[0, m, at + i + lag] += usage.values[first + i]
                if predicted:
                    booked[1, m, at : at + slots] += need
                    if level == HIGH and now + slots > high_until[m]:
                        high[max(high_until[m], now) - oldest : at + slots] += 1
                        high_until[m] = now + slots
                room[m], current[m], active = (
                    room[m] - need,
                    current[m] + need,
                    active + (busy_until[m] <= now),
                )
                busy_until[m], used, left = max(busy_until[m], now + length), max(used, m + 1), left - 1
                server[t], start[t] = m, now
