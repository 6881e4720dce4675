"""The power that it takes to cool one module of servers.

A module is a group of servers that share their cooling. All of the servers' power becomes heat, so each model of heat
removal takes that power first, as a number or an array. The defaults are those of Ji et al. (2021),
doi:10.3390/en14092382. All but `cop_at` can be called from a compiled policy.
"""

import numpy as np

from wattbook.jit import inlined_array
from wattbook.power import Numbers

W_PER_KW = 1000.0


@inlined_array
def constant_pue(server_w: Numbers, pue: Numbers) -> Numbers:
    """All that the building adds to the servers' power, at a constant power usage effectiveness.

    ::

        P_cooling = (PUE - 1)·P

    Parameters
    ----------
    server_w
        The servers' power P, in W.
    pue
        The whole site's power over the servers' power, 1 or more.

    Returns
    -------
    float or numpy.ndarray
        The added power in W.

    Examples
    --------
    >>> import wattbook as wb
    >>> wb.cooling.constant_pue(10_000, pue=1.5)
    5000.0
    """
    return (pue - 1) * server_w


@inlined_array
def chiller(server_w: Numbers, cop: Numbers = 5.0) -> Numbers:
    """The power of a chiller, which is in proportion to the heat that it removes.

    ::

        P_chiller = P / COP

    Parameters
    ----------
    server_w
        The servers' power P, in W.
    cop
        The coefficient of performance: the watts of heat removed for each watt drawn.

    Returns
    -------
    float or numpy.ndarray
        The chiller's power in W.

    References
    ----------
    Ji et al. (2021), Eq. 4, doi:10.3390/en14092382.

    Examples
    --------
    >>> import wattbook as wb
    >>> wb.cooling.chiller(10_000, cop=5)
    2000.0
    """
    return server_w / cop


def cop_at(outside_c: Numbers, points: dict[float, float]) -> Numbers:
    """The COP at an outside temperature: straight lines between measured points, and flat beyond them.

    Parameters
    ----------
    outside_c
        The outside air's dry-bulb temperature in °C.
    points
        The COP at some temperatures in °C, as in a plant's data sheet.

    Returns
    -------
    float or numpy.ndarray
        The coefficient of performance, for `chiller`.

    References
    ----------
    Xu, Feng and Li (ICAC 2013) model cooling in this way, from a plant that adds 5 % to its servers' power at -3.9 °C
    and 30 % at 35 °C.

    Examples
    --------
    >>> import wattbook as wb
    >>> float(wb.cooling.cop_at(20, {5: 9, 35: 3}))
    6.0
    """
    temperatures = sorted(points)
    return np.interp(outside_c, temperatures, [points[temperature] for temperature in temperatures])


@inlined_array
def outside_air(server_w: Numbers, k: Numbers = 5e-4) -> Numbers:
    """The power of cooling with outside air, which is cheap for little heat and dear for much.

    With both powers in kW::

        P_air = k·P³

    Parameters
    ----------
    server_w
        The servers' power P, in W.
    k
        The cooling coefficient, per kW². The paper gives it no unit. Were it per W², outside air would pay only for
        the first 12 W of a module.

    Returns
    -------
    float or numpy.ndarray
        The cooling power in W.

    References
    ----------
    Ji et al. (2021), Eq. 3, doi:10.3390/en14092382.

    Examples
    --------
    >>> import wattbook as wb
    >>> wb.cooling.outside_air(10_000)
    500.0
    """
    return W_PER_KW * k * _cube(server_w / W_PER_KW)


@inlined_array
def air_handler(idle_w: Numbers = 100.0, peak_w: Numbers = 3000.0, fan_rate: Numbers = 0.66) -> Numbers:
    """The power of a module's air handler, which does not depend on the heat.

    ::

        P_handler = idle + peak·rate³

    Parameters
    ----------
    idle_w
        Its power with the fan at rest, in W.
    peak_w
        What the fan adds at full speed, in W.
    fan_rate
        The fan's speed as a share of its highest, from 0 to 1.

    Returns
    -------
    float or numpy.ndarray
        The air handler's power in W.

    References
    ----------
    Ji et al. (2021), Eq. 5, doi:10.3390/en14092382.

    Examples
    --------
    >>> import wattbook as wb
    >>> round(wb.cooling.air_handler())
    962
    """
    return idle_w + peak_w * _cube(fan_rate)


@inlined_array
def _cube(value: Numbers) -> Numbers:
    """Multiplied out, as numba does it, so that plain Python gets the same last digit."""
    return value * value * value


@inlined_array
def optimal_split(server_w: Numbers, k: Numbers = 5e-4, cop: Numbers = 5.0) -> Numbers:
    """The share of the heat to give to outside air, so that `split` is least.

    Outside air takes heat until one more watt costs it as much as it costs the chiller. With P in kW::

        share = min(1, 1 / (P·√(3·k·COP)))

    Parameters
    ----------
    server_w
        The servers' power P, in W.
    k
        The coefficient of `outside_air`, per kW².
    cop
        The coefficient of performance of the `chiller`.

    Returns
    -------
    float or numpy.ndarray
        The share, from 0 to 1.

    References
    ----------
    This minimises Eq. 8 of Ji et al. (2021), doi:10.3390/en14092382. The paper prints another expression, which does not.

    Examples
    --------
    >>> import wattbook as wb
    >>> round(float(wb.cooling.optimal_split(20_000)), 3)
    0.577
    """
    break_even_w = W_PER_KW / np.sqrt(3 * k * cop)
    return break_even_w / np.maximum(server_w, break_even_w)


@inlined_array
def split(server_w: Numbers, share: Numbers, k: Numbers = 5e-4, cop: Numbers = 5.0) -> Numbers:
    """The power of cooling a share of the heat with outside air, and the rest with the chiller.

    With all powers in kW::

        P_cooling = k·(share·P)³ + (1 - share)·P / COP

    Parameters
    ----------
    server_w
        The servers' power P, in W.
    share
        The share of the heat that outside air takes, from 0 to 1.
    k
        The coefficient of `outside_air`, per kW².
    cop
        The coefficient of performance of the `chiller`.

    Returns
    -------
    float or numpy.ndarray
        The cooling power in W, without the `air_handler`.

    References
    ----------
    Ji et al. (2021), Eq. 7, doi:10.3390/en14092382.

    Examples
    --------
    >>> import wattbook as wb
    >>> wb.cooling.split(20_000, share=0.5)
    2500.0
    """
    return outside_air(share * server_w, k) + chiller((1 - share) * server_w, cop)


@inlined_array
def hybrid(server_w: Numbers, k: Numbers = 5e-4, cop: Numbers = 5.0) -> Numbers:
    """The power of outside air and the chiller together, at their best split.

    ::

        P_cooling = split(P, optimal_split(P))

    Parameters
    ----------
    server_w
        The servers' power P, in W.
    k
        The coefficient of `outside_air`, per kW².
    cop
        The coefficient of performance of the `chiller`.

    Returns
    -------
    float or numpy.ndarray
        The cooling power in W, without the `air_handler`.

    References
    ----------
    Ji et al. (2021), Eq. 8, doi:10.3390/en14092382.

    Examples
    --------
    At 20 kW, either way alone would draw 4,000 W.

    >>> import wattbook as wb
    >>> round(wb.cooling.hybrid(20_000))
    2460
    """
    return split(server_w, optimal_split(server_w, k, cop), k, cop)
