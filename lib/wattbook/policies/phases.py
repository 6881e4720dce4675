"""The policies of `deadlines` as the deadline engine's screen estimates them. `screening` explains the arguments."""

from collections.abc import Callable, Mapping

import numpy as np

from wattbook.core.hardware import Record
from wattbook.engines.deadline.screening import DEPTH, Ladder, at_level, note_speed, spend
from wattbook.jit import inlined
from wattbook.policies import deadlines


def phase_of(functions: Mapping[str, Callable]) -> Callable | None:
    """The phase that restates exactly these functions, if there is one."""
    known = [
        ((deadlines.edf_room, deadlines.edf_speed, deadlines.edf_share), edf_phase),
        ((deadlines.edf_room, deadlines.mixed_speed, deadlines.edf_share), mixed_phase),
        ((deadlines.pshare_room, deadlines.pshare_speed, deadlines.pshare_share), pshare_phase),
    ]
    given = functions["room"], functions["speed"], functions["share"]
    return next((phase for restated, phase in known if restated == given), None)


@inlined
def edf_phase(sheet: Record, first: int, lane: int, ladder: Ladder) -> None:
    """The first task runs alone, at the lowest level that meets every deadline."""
    needed, error = _edf_utilisation(sheet, first, lane, ladder)
    _run_on_a_level(sheet, first, lane, needed, error, sheet.work[first, lane], ladder)


@inlined
def mixed_phase(sheet: Record, first: int, lane: int, ladder: Ladder) -> None:
    """The first task runs alone, at just the speed that meets every deadline."""
    needed, error = _edf_utilisation(sheet, first, lane, ladder)
    speed = max(needed, ladder.lowest)
    seconds = sheet.work[first, lane] / speed
    power = at_level(speed, ladder, ladder.intercepts) + at_level(speed, ladder, ladder.slopes) * speed
    spend(sheet, first, lane, seconds, power * seconds, error * ladder.steepness)


@inlined
def pshare_phase(sheet: Record, first: int, lane: int, ladder: Ladder) -> None:
    """Each task does the work that its e / d asks for until the first deadline."""
    first_s = sheet.left[first, lane] - sheet.elapsed[lane]
    per_s = 1 / first_s
    if first > 0:  # a task with the deadline of the one before has finished with it
        first_s = 0.0 if sheet.left[first, lane] == sheet.left[first - 1, lane] else first_s
    needed = sheet.work[first, lane] * per_s
    for place in range(DEPTH):
        if place > first:
            share = sheet.work[place, lane] / (sheet.left[place, lane] - sheet.elapsed[lane])
            sheet.work[place, lane] -= share * first_s
            needed += share
    error = note_speed(sheet, first, lane, needed, per_s, ladder)
    _run_on_a_level(sheet, first, lane, needed, error, needed * first_s, ladder)


@inlined
def _edf_utilisation(sheet: Record, first: int, lane: int, ladder: Ladder) -> tuple[float, float]:
    """The highest utilisation over the deadlines, and a bound on its error."""
    per_s = 1 / (sheet.left[first, lane] - sheet.elapsed[lane])
    work = sheet.work[first, lane]
    highest = work * per_s
    for place in range(DEPTH):
        if place > first:
            work += sheet.work[place, lane]
            utilisation = work / (sheet.left[place, lane] - sheet.elapsed[lane])
            highest = utilisation if utilisation > highest else highest
    return highest, note_speed(sheet, first, lane, highest, per_s, ladder)


@inlined
def _run_on_a_level(
    sheet: Record, first: int, lane: int, needed: float, error: float, work: float, ladder: Ladder
) -> None:
    most = needed + error
    is_sure = needed - error > at_level(most, ladder, ladder.belows)
    seconds = work * at_level(most, ladder, ladder.per_speeds)
    energy = work * at_level(most, ladder, ladder.costs)
    spend(sheet, first, lane, seconds, energy, error if is_sure else np.inf)
