"""Power drawn to cool one module of servers.

Each model of heat removal takes the servers' power first, in watts, as a number or an array, and returns
watts. Equations and defaults are those of Ji et al. (2021), doi:10.3390/en14092382. All but `cop_at` can be
called from compiled code.
"""

import numpy as np

from wattbook.jit import inlined_array
from wattbook.power import Numbers

KW = 1000.0


@inlined_array
def constant_pue(server_w: Numbers, pue: Numbers) -> Numbers:
    """P = (PUE - 1)·server power: everything that the building adds."""
    return (pue - 1) * server_w


@inlined_array
def chiller(server_w: Numbers, cop: Numbers = 5.0) -> Numbers:
    """P = server power / COP (Eq. 4)."""
    return server_w / cop


def cop_at(outside_c: Numbers, points: dict[float, float]) -> Numbers:
    """The COP at an outside temperature: straight lines between measured points, and flat beyond them.

    Parameters
    ----------
    outside_c
        The outside air's dry-bulb temperature in °C.
    points
        The COP at some temperatures, as in a plant's data sheet. Xu, Feng and Li (ICAC 2013) model cooling in this way,
        from a plant that adds 5 % to its servers' power at -3.9 °C and 30 % at 35 °C.

    Examples
    --------
    >>> float(cop_at(20, {5: 9, 35: 3}))
    6.0
    """
    temperatures = sorted(points)
    return np.interp(outside_c, temperatures, [points[temperature] for temperature in temperatures])


@inlined_array
def outside_air(server_w: Numbers, k: Numbers = 5e-4) -> Numbers:
    """P = k·(server power)³, with both powers in kW (Eq. 3).

    The paper gives k no unit. With watts, outside air would take only the first 12 W of a module.
    """
    return KW * k * _cube(server_w / KW)


@inlined_array
def air_handler(idle_w: Numbers = 100.0, peak_w: Numbers = 3000.0, fan_rate: Numbers = 0.66) -> Numbers:
    """P = idle + peak·rate³, whatever the heat (Eq. 5)."""
    return idle_w + peak_w * _cube(fan_rate)


@inlined_array
def _cube(value: Numbers) -> Numbers:
    """Multiplied out, as numba does it, so that plain Python gets the same last digit."""
    return value * value * value


@inlined_array
def optimal_split(server_w: Numbers, k: Numbers = 5e-4, cop: Numbers = 5.0) -> Numbers:
    """The share of heat given to outside air that minimises Eq. 8: min(1, 1 / (P·√(3·k·COP))), P in kW.

    Outside air takes heat until one more watt costs it as much as it costs the chiller.
    The paper prints another expression, which does not minimise its Eq. 8.
    """
    break_even_w = KW / np.sqrt(3 * k * cop)
    return break_even_w / np.maximum(server_w, break_even_w)


@inlined_array
def split(server_w: Numbers, share: Numbers, k: Numbers = 5e-4, cop: Numbers = 5.0) -> Numbers:
    """Outside air for `share` of the heat and the chiller for the rest (Eq. 7, without the air handler)."""
    return outside_air(share * server_w, k) + chiller((1 - share) * server_w, cop)


@inlined_array
def hybrid(server_w: Numbers, k: Numbers = 5e-4, cop: Numbers = 5.0) -> Numbers:
    """Outside air and the chiller at their optimal split (Eq. 8, without the air handler)."""
    return split(server_w, optimal_split(server_w, k, cop), k, cop)
