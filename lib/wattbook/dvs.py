"""Dynamic voltage scaling, after Kim, Buyya and Kim (2007), doi:10.1109/CCGRID.2007.85.

A level, or operating point, is a supply voltage and the speed that it allows. A processor's levels are a dict from
volts to speed. Speeds are in any unit, such as MIPS, and are used relative to the highest.
"""

import numpy as np

from wattbook.errors import InputError
from wattbook.jit import jitable
from wattbook.power import Numbers

ROUNDING = 1e-11  # a speed this close above a level, relatively, is on that level


def levels(
    count: int = 7, low: tuple[float, float] = (0.9, 0.4), high: tuple[float, float] = (1.5, 1.0)
) -> dict[float, float]:
    """Make levels in equal steps of voltage and speed.

    Parameters
    ----------
    count
        How many levels there are. A single one is the highest.
    low, high
        The lowest and the highest level, each as (volts, speed).

    Returns
    -------
    dict
        The speed at each voltage, from the lowest up, as a cluster's `levels` takes it.

    Examples
    --------
    >>> import wattbook as wb
    >>> wb.dvs.levels(4)
    {0.9: 0.4, 1.1: 0.6, 1.3: 0.8, 1.5: 1.0}
    """
    if not (count >= 1 and count % 1 == 0):
        raise InputError(f"count must be a whole number, 1 or more, not {count}")
    from_the_top = np.linspace(high, low, int(count)).round(12)
    return dict(from_the_top[::-1].tolist())


def points(levels: dict[float, float]) -> tuple[np.ndarray, np.ndarray]:
    """Check a processor's levels, and turn them into arrays.

    Parameters
    ----------
    levels
        The speed at each voltage. A higher voltage must give a higher speed.

    Returns
    -------
    volts : numpy.ndarray
        The voltages in V, rising.
    speeds : numpy.ndarray
        The speed at each, as a share of the highest.

    Examples
    --------
    >>> import wattbook as wb
    >>> wb.dvs.points({1.5: 10_000, 0.9: 4_000})
    (array([0.9, 1.5]), array([0.4, 1. ]))
    """
    voltages = sorted(levels)
    volts = np.array(voltages, float)
    speeds = np.array([levels[voltage] for voltage in voltages], float)
    if not (len(volts) and volts[0] > 0 and speeds[0] > 0 and (np.diff(speeds) > 0).all()):
        raise InputError(
            "levels map volts to speeds above zero, and a higher voltage must give a higher speed"
        )
    return volts, speeds / speeds[-1]


@jitable
def lowest_level(speed: Numbers, speeds: np.ndarray) -> Numbers:
    """Find the lowest level that is fast enough.

    Parameters
    ----------
    speed
        The speed that is needed.
    speeds
        The levels' speeds in the same unit, rising.

    Returns
    -------
    int or numpy.ndarray
        The level's position in `speeds`, or ``len(speeds)`` if even the highest is too slow.

    Examples
    --------
    >>> import wattbook as wb
    >>> volts, speeds = wb.dvs.points(wb.dvs.levels(4))
    >>> float(volts[wb.dvs.lowest_level(0.7, speeds)])
    1.3
    """
    too_slow = 0  # the levels are counted without a branch, so that `speed` may be an array
    for level_speed in speeds:
        too_slow = too_slow + (speed > level_speed * (1 + ROUNDING))
    return too_slow


@jitable
def energy(volts: Numbers, length: Numbers, alpha: float = 1.0) -> Numbers:
    """The dynamic energy of a task, which depends on the voltage and not on the time that it takes.

    ::

        E = α·V²·L

    Parameters
    ----------
    volts
        The supply voltage V, in V.
    length
        The task's length L, in instructions or any multiple of them.
    alpha
        The energy α of one unit of length at 1 V.

    Returns
    -------
    float or numpy.ndarray
        The energy, in the unit that `alpha` gives it.

    References
    ----------
    Kim, Buyya and Kim (2007), doi:10.1109/CCGRID.2007.85.

    Examples
    --------
    >>> import wattbook as wb
    >>> wb.dvs.energy(volts=1.5, length=1000)
    2250.0
    """
    return alpha * volts**2 * length


def least_energy(speed: Numbers, speeds: np.ndarray, costs: np.ndarray) -> Numbers:
    """The least energy for a unit of work at a mean speed s, by any mix of levels.

    A level's power is its speed times its cost. Mixing levels in time reaches the lower convex hull H of those powers.
    Below the lowest level, the processor rests for a part of the time. So::

        E = H(s) / s

    Parameters
    ----------
    speed
        The mean speed s. Above the highest level, it counts as that level's.
    speeds
        The levels' speeds in the same unit, rising.
    costs
        The energy of a unit of work at each level.

    Returns
    -------
    float or numpy.ndarray
        The energy of a unit of work, in the unit of `costs`.

    Examples
    --------
    >>> import wattbook as wb
    >>> volts, speeds = wb.dvs.points(wb.dvs.levels(4))
    >>> round(float(wb.dvs.least_energy(0.7, speeds, costs=volts**2)), 3)
    1.484
    """
    hull_speeds = [0.0]
    hull_powers = [0.0]
    for level_speed, power in zip(speeds, speeds * costs, strict=True):
        while len(hull_speeds) > 1:
            # Drop the last corner if a mix of its neighbours reaches its speed for no more power.
            mixed = np.interp(hull_speeds[-1], [hull_speeds[-2], level_speed], [hull_powers[-2], power])
            if mixed > hull_powers[-1]:
                break
            hull_speeds.pop()
            hull_powers.pop()
        hull_speeds.append(level_speed)
        hull_powers.append(power)
    speed = np.clip(speed, speeds[0], speeds[-1])
    return np.interp(speed, hull_speeds, hull_powers) / speed
