"""Dynamic voltage scaling, after Kim, Buyya and Kim (2007), doi:10.1109/CCGRID.2007.85.

A set of operating points is a dict from volts to speed. Speeds are in any unit, such as MIPS, and are used
relative to the highest.
"""

import numpy as np

from wattbook.errors import InputError
from wattbook.jit import jitable
from wattbook.power import Numbers

ROUNDING = 1e-11  # a speed this close above a level, relatively, is on that level


def levels(
    count: int = 7, low: tuple[float, float] = (0.9, 0.4), high: tuple[float, float] = (1.5, 1.0)
) -> dict[float, float]:
    """Operating points in equal steps between two (volts, speed) pairs. A single one is the highest."""
    if not (count >= 1 and count % 1 == 0):
        raise InputError(f"count must be a whole number, 1 or more, not {count}")
    return dict(np.linspace(high, low, int(count))[::-1].round(12).tolist())


def points(levels: dict[float, float]) -> tuple[np.ndarray, np.ndarray]:
    """Volts and relative speeds as rising arrays."""
    volts, speeds = np.array(sorted(levels.items()), float).reshape(-1, 2).T.copy()
    if not (len(volts) and volts[0] > 0 and speeds[0] > 0 and (np.diff(speeds) > 0).all()):
        raise InputError(
            "levels map volts to speeds above zero, and a higher voltage must give a higher speed"
        )
    return volts, speeds / speeds[-1]


@jitable
def lowest_level(speed: Numbers, speeds: np.ndarray) -> Numbers:
    """The position of the lowest of the rising `speeds` that reaches `speed`, or their count if none does."""
    level = 0
    for reached in speeds:
        level = level + (speed > reached * (1 + ROUNDING))
    return level


@jitable
def energy(volts: Numbers, length: Numbers, alpha: float = 1.0) -> Numbers:
    """E = α·V²·L for a task of L instructions, whatever time it takes."""
    return alpha * volts**2 * length


def least_energy(speed: Numbers, speeds: np.ndarray, costs: np.ndarray) -> Numbers:
    """The least energy for a unit of work at this mean speed, by any mix of levels that cost `costs` a unit.

    Power is the lower convex hull of the levels' powers. Below the lowest level, the processor rests between.
    """
    hull = [(0.0, 0.0)]
    for x, y in zip(speeds, speeds * costs, strict=True):
        while len(hull) > 1 and np.interp(hull[-1][0], [hull[-2][0], x], [hull[-2][1], y]) <= hull[-1][1]:
            hull.pop()
        hull.append((x, y))
    speed = np.clip(speed, speeds[0], speeds[-1])
    return np.interp(speed, *np.transpose(hull)) / speed
