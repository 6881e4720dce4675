"""A screen for large clusters: estimates that rule out nearly every processor before the exact search.

The energy that a task would add is estimated for many processors at once and without branches, so that the compiler can
use vector instructions. Each estimate has a margin for rounding. Whatever is in doubt stays on the shortlist, as does a
processor with more tasks than a tile holds, and the search then decides as it would among all processors.

A policy's `phase(sheet, first, lane, ladder)` restates its rules for one lane of the sheet: it runs the tasks from `first`
on until that one finishes. Only built-in policies have one. Its loops must have fixed lengths, or the
compiler falls back on one lane at a time.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from wattbook.core.hardware import Record, Records
from wattbook.dvs import ROUNDING
from wattbook.engines.deadline.processors import Levels
from wattbook.jit import inlined

LANES = 64  # processors in a tile
DEPTH = 4  # tasks in a lane, the one on offer included
RUNGS = 8  # the most levels that a ladder holds
FAR_S = 1e15  # beyond every deadline
TIME_ERROR = 1e-14  # a bound on the rounding of the time to a deadline, as a share of it
CLOSE = 1e-9  # deadlines that differ by less than this share of the time to them may be confused
MOST_DOUBT = 1e-6

TILE = np.dtype(
    (
        np.record,
        [
            # The tasks as of the processor's last event, and the work that each does in a second. They are in order
            # of deadline, and fill the last places.
            ("processor", "i8", LANES),
            ("since", "f8", LANES),
            *((name, "f8", (DEPTH - 1, LANES)) for name in ("held_work", "held_due", "held_rate")),
            # The same as a job arrives, and the least and the most energy that they take by themselves.
            *((name, "f8", (DEPTH - 1, LANES)) for name in ("own_work", "own_left")),
            *((name, "f8", LANES) for name in ("own_least", "own_most")),
            # The least and the most energy that the task on offer adds.
            *((name, "f8", LANES) for name in ("least", "most")),
        ],
    )
)
# What the phases work on, one tile after another, and what they add up. `doubt` is the relative error of `energy`, and
# is infinite if a level is in doubt. `overload` is above zero if some phase surely needs more than the top speed.
SHEET = np.dtype(
    (
        np.record,
        [
            *((name, "f8", (DEPTH, LANES)) for name in ("work", "left")),
            *((name, "f8", LANES) for name in ("elapsed", "energy", "doubt", "overload")),
        ],
    )
)


class Ladder(NamedTuple):
    """The levels as tuples of `RUNGS` numbers. A level is used for speeds above `belows`, which is the one before it.

    `per_speeds` is one over each level's speed. Switching between a level and the one before, the power at a mean speed
    is ``intercepts + slopes * speed``. `steepness` bounds the relative change of energy for a relative change of that
    speed, and `clock_error_s` bounds the rounding of the run's times.
    """

    belows: tuple
    per_speeds: tuple
    costs: tuple
    intercepts: tuple
    slopes: tuple
    lowest: float
    top: float
    steepness: float
    clock_error_s: float


class Screen(NamedTuple):
    """Processors are grouped by how many tasks they have, so that a tile runs no more phases than it needs.

    Group g has `counts[g]` of them, in the first lanes of ``tiles[g]``. The last group has all that are too full to
    estimate, or have deadlines too close.

    Processor k is number `seat[k]` in `group[k]`. `marks` has a bit for each, to put a shortlist in order.
    """

    tiles: Records
    sheet: Records
    counts: np.ndarray
    group: np.ndarray
    seat: np.ndarray
    marks: np.ndarray
    ladder: Ladder


def pays(tasks: int, processors: int, levels: Levels, compiled: bool) -> bool:
    """Whether a screen can be used, on a run that is large enough to be worth compiling one for."""
    is_large = processors >= 2 * LANES and tasks * processors >= 100_000_000
    return compiled and is_large and 1 < len(levels.speeds) <= RUNGS


def of_idle(processors: int, levels: Levels, last_submit: float) -> Screen:
    """The screen of a cluster without tasks."""
    tile_count = -(-processors // LANES)
    tiles = np.zeros((DEPTH + 1, tile_count), TILE).view(np.recarray)
    tiles.held_due = -FAR_S
    tiles.processor = np.arange(tile_count * LANES).reshape(tile_count, LANES)
    return Screen(
        tiles=tiles,
        sheet=np.zeros(1, SHEET).view(np.recarray),
        counts=np.append(processors, np.zeros(DEPTH, np.int64)),
        group=np.zeros(processors, np.int64),
        seat=np.arange(processors),
        marks=np.zeros(processors // 64 + 1, np.int64),
        ladder=_ladder(levels, last_submit),
    )


def _ladder(levels: Levels, last_submit: float) -> Ladder:
    speeds = levels.speeds
    powers = speeds * levels.costs
    slopes = np.diff(powers, prepend=0) / np.diff(speeds, prepend=0)

    def rungs(values: np.ndarray) -> tuple:
        return tuple(values[np.minimum(np.arange(RUNGS), len(values) - 1)].tolist())

    return Ladder(
        belows=rungs(np.append(-1, speeds[:-1] * (1 + ROUNDING))),
        per_speeds=rungs(1 / speeds),
        costs=rungs(levels.costs),
        intercepts=rungs(powers - slopes * speeds),
        slopes=rungs(slopes),
        lowest=speeds[0],
        top=speeds[-1] * (1 + ROUNDING),
        steepness=1
        + abs(slopes / levels.costs).max() * (levels.costs[1:] / levels.costs[:-1]).max(initial=1),
        clock_error_s=2 * np.spacing(last_submit),
    )


@inlined
def at_level(speed: float, ladder: Ladder, values: tuple) -> float:
    """Of one of the ladder's tuples, the value for the lowest level that reaches a speed."""
    value = values[0]
    for rung in range(1, RUNGS):
        higher = values[rung]
        value = higher if speed > ladder.belows[rung] else value
    return value


@inlined
def note_speed(sheet: Record, first: int, lane: int, needed: float, per_s: float, ladder: Ladder) -> float:
    """Note the speed that a phase needs, and return a bound on its error. The first deadline is 1 / `per_s` away."""
    error = (TIME_ERROR * sheet.left[first, lane] + ladder.clock_error_s) * abs(per_s)
    sheet.overload[lane] += 1.0 if needed - error > ladder.top else 0.0
    sheet.doubt[lane] += 0.0 if needed + error < ladder.top else np.inf
    return error


@inlined
def spend(sheet: Record, first: int, lane: int, seconds: float, energy: float, doubt: float) -> None:
    """End a phase."""
    if first < DEPTH - 1:
        sheet.elapsed[lane] += seconds
    sheet.energy[lane] += energy
    sheet.doubt[lane] += doubt


@inlined
def hold(screen: Screen | None, k: int, tasks: Records, since: float, pace: Record) -> None:
    """Note the tasks of processor k and their pace, in the group for so many."""
    if screen is not None:
        _seat(screen, k, tasks, since, pace)


@inlined
def _seat(screen: Screen, k: int, tasks: Records, since: float, pace: Record) -> None:
    _leave_group(screen, k)
    group = min(len(tasks), DEPTH)
    for later in range(1, len(tasks)):
        if _are_close(tasks[later - 1].due, tasks[later].due, since):
            group = DEPTH
    screen.group[k] = group
    screen.seat[k] = screen.counts[group]
    screen.counts[group] += 1
    tile = screen.tiles[group, screen.seat[k] // LANES]
    lane = screen.seat[k] % LANES
    tile.processor[lane] = k
    tile.since[lane] = since
    place = DEPTH - 1 - group
    for task in tasks[: 0 if group == DEPTH else group]:
        tile.held_work[place, lane] = task.work
        tile.held_due[place, lane] = task.due
        tile.held_rate[place, lane] = pace.speed * task.weight / pace.weights
        place += 1


@inlined
def _are_close(due: float, other: float, now: float) -> bool:
    """Whether rounding might take two deadlines for the same, though they are not."""
    return (due != other) & (abs(due - other) <= CLOSE * (other - now))


@inlined
def _leave_group(screen: Screen, k: int) -> None:
    """Give processor k's seat to the last of its group."""
    group = screen.group[k]
    screen.counts[group] -= 1
    last = screen.tiles[group, screen.counts[group] // LANES]
    last_lane = screen.counts[group] % LANES
    tile = screen.tiles[group, screen.seat[k] // LANES]
    lane = screen.seat[k] % LANES
    screen.seat[last.processor[last_lane]] = screen.seat[k]
    tile.processor[lane] = last.processor[last_lane]
    tile.since[lane] = last.since[last_lane]
    for place in range(DEPTH - 1):
        tile.held_work[place, lane] = last.held_work[place, last_lane]
        tile.held_due[place, lane] = last.held_due[place, last_lane]
        tile.held_rate[place, lane] = last.held_rate[place, last_lane]


@inlined
def keep_listed(screen: Screen, k: int) -> None:
    """Keep processor k on every shortlist until the next job, since its tile lacks a task that it is trying."""
    screen.tiles[screen.group[k], screen.seat[k] // LANES].own_most[screen.seat[k] % LANES] = np.inf


@inlined
def begin_job(phase: Callable, screen: Screen, now: float, due: float) -> None:
    """Bring every lane up to now, and estimate its energy without the job."""
    for group in range(DEPTH):
        for tile in screen.tiles[group, : _tiles_used(screen, group)]:
            for lane in range(LANES):
                is_close = False
                for place in range(DEPTH - 1):
                    done = tile.held_rate[place, lane] * (now - tile.since[lane])
                    tile.own_work[place, lane] = tile.held_work[place, lane] - done
                    tile.own_left[place, lane] = tile.held_due[place, lane] - now
                    is_close |= _are_close(tile.held_due[place, lane], due, now)
                tile.own_least[lane] = 0.0
                tile.own_most[lane] = np.inf if is_close else 0.0
            _estimate(phase, tile, group, 0.0, FAR_S, screen)
            for lane in range(LANES):
                tile.own_least[lane] = tile.least[lane]
                tile.own_most[lane] = tile.most[lane]
        _close_vacant_lanes(screen, group)


@inlined
def shortlist(
    phase: Callable, screen: Screen, work: float, left_s: float, tie: float, listed: np.ndarray
) -> tuple[int, float]:
    """List in order the processors that the search may choose, if it prefers the first of those within a `tie`.

    Returns their count, and a bound on the energy that the chosen one adds.
    """
    lowest = np.finfo(np.float64).max
    for group in range(DEPTH):
        for tile in screen.tiles[group, : _tiles_used(screen, group)]:
            _estimate(phase, tile, group, work, left_s, screen)
            lowest = _lowest(tile.most, lowest)

    first_tied = len(listed)  # hundreds of processors may add just the same
    for group in range(DEPTH):
        for tile in screen.tiles[group, : _tiles_used(screen, group)]:
            for lane in range(LANES):
                k = tile.processor[lane]
                first_tied = min(first_tied, k if tile.most[lane] <= lowest + tie / 2 else len(listed))

    bound = lowest + 4 * tie
    for group in range(DEPTH):
        for tile in screen.tiles[group, : _tiles_used(screen, group)]:
            _mark(tile, first_tied, bound, lowest - tie / 2, screen.marks)
    for seat in range(screen.counts[DEPTH]):
        k = screen.tiles[DEPTH, seat // LANES].processor[seat % LANES]
        screen.marks[k // 64] |= 1 << k % 64
    return _list_marked(screen.marks, listed), bound


@inlined
def _close_vacant_lanes(screen: Screen, group: int) -> None:
    """Give the lanes beyond a group's last processor a task that leaves no room for any other."""
    for seat in range(screen.counts[group], _tiles_used(screen, group) * LANES):
        tile = screen.tiles[group, seat // LANES]
        lane = seat % LANES
        tile.own_work[DEPTH - 2, lane] = FAR_S
        tile.own_left[DEPTH - 2, lane] = FAR_S / 2
        tile.own_most[lane] = 0.0


@inlined
def _tiles_used(screen: Screen, group: int) -> int:
    return (screen.counts[group] + LANES - 1) // LANES


@inlined
def _lowest(values: np.ndarray, lowest: float) -> float:
    """The lower of `lowest` and a tile's least value. Counting comes first, since it takes vector instructions."""
    lower = 0
    for lane in range(LANES):
        lower += int(values[lane] < lowest)
    for lane in range(LANES if lower else 0):
        if values[lane] < lowest:
            lowest = values[lane]
    return lowest


@inlined
def _mark(tile: Record, last_early: int, early_most: float, late_most: float, marks: np.ndarray) -> None:
    """Mark the processors up to `last_early` that may add `early_most` or less, and the others by `late_most`."""
    lanes = 0
    for lane in range(LANES):
        most = early_most if tile.processor[lane] <= last_early else late_most
        lanes |= int(tile.least[lane] <= most) << lane
    while lanes:
        lane = trailing_zeros(lanes)
        lanes ^= 1 << lane
        k = tile.processor[lane]
        marks[k // 64] |= 1 << k % 64


@inlined
def _list_marked(marks: np.ndarray, listed: np.ndarray) -> int:
    """List the numbers of the bits that are set, and clear them. Returns their count."""
    count = 0
    for word in range(len(marks)):
        while marks[word]:
            bit = trailing_zeros(marks[word])
            marks[word] ^= 1 << bit
            listed[count] = 64 * word + bit
            count += 1
    return count


@inlined
def _estimate(phase: Callable, tile: Record, tasks: int, work: float, left_s: float, screen: Screen) -> None:
    """Set `least` and `most` for one more task on lanes that have so many `tasks`. Both are infinite if it cannot fit."""
    sheet = screen.sheet[0]
    ladder = screen.ladder
    for lane in range(LANES):
        _insert(sheet, tile, lane, work, left_s)
    if tasks >= 3:  # the phases are written out, so that each is compiled for its own `first`
        for lane in range(LANES):
            phase(sheet, 0, lane, ladder)
    if tasks >= 2:
        for lane in range(LANES):
            phase(sheet, 1, lane, ladder)
    if tasks >= 1:
        for lane in range(LANES):
            phase(sheet, 2, lane, ladder)
    for lane in range(LANES):
        phase(sheet, 3, lane, ladder)

    for lane in range(LANES):
        is_known = tile.own_most[lane] < np.inf
        is_sure = is_known & (sheet.doubt[lane] < MOST_DOUBT)
        margin = sheet.energy[lane] * sheet.doubt[lane]
        least = sheet.energy[lane] - margin - tile.own_most[lane]
        most = sheet.energy[lane] + margin - tile.own_least[lane]
        least = least if is_sure else -np.inf
        tile.least[lane] = np.inf if is_known & (sheet.overload[lane] > 0) else least
        tile.most[lane] = most if is_sure else np.inf


@inlined
def _insert(sheet: Record, tile: Record, lane: int, work: float, left_s: float) -> None:
    """Lay out a lane's own tasks and one more, in order of deadline, for the first phase."""
    carried_work = work
    carried_left = left_s
    for place in range(DEPTH - 1):
        own_work = tile.own_work[place, lane]
        own_left = tile.own_left[place, lane]
        stays = own_left <= left_s
        sheet.work[place, lane] = own_work if stays else carried_work
        sheet.left[place, lane] = own_left if stays else carried_left
        carried_work = carried_work if stays else own_work
        carried_left = carried_left if stays else own_left
    sheet.work[DEPTH - 1, lane] = carried_work
    sheet.left[DEPTH - 1, lane] = carried_left
    sheet.elapsed[lane] = 0.0
    sheet.energy[lane] = 0.0
    sheet.doubt[lane] = 0.0
    sheet.overload[lane] = 0.0
