"""A battery as a store of energy with a limit on its power and a constant efficiency.

Power is measured at its terminals, and is positive while it charges. The losses of a round trip are shared equally
between the way in and the way out. There is no ageing, no self-discharge and no slower charging near the top.
All of these functions take numbers, and can be called from compiled code.
"""

import numpy as np

from wattbook.jit import inlined

JOULES_PER_KWH = 3.6e6


@inlined
def filling_w(battery_w: float, efficiency: float) -> float:
    """How fast the stored energy E changes.

    ::

        dE/dt = P·√η    while charging
        dE/dt = P/√η    while discharging

    Parameters
    ----------
    battery_w
        The power P at the terminals, in W. It is negative while discharging.
    efficiency
        The share η of the energy that survives a round trip.

    Returns
    -------
    float
        The rate in W, with the sign of `battery_w`.

    Examples
    --------
    >>> import wattbook as wb
    >>> round(wb.battery.filling_w(900, efficiency=0.81))
    810
    >>> round(wb.battery.filling_w(-900, efficiency=0.81))
    -1000
    """
    one_way = np.sqrt(efficiency)
    return battery_w * one_way if battery_w > 0 else battery_w / one_way


@inlined
def power_to_reach(change_kwh: float, seconds: float, efficiency: float) -> float:
    """The steady power that changes the stored energy by a given amount in a given time.

    This is the inverse of `filling_w`::

        P = ΔE / (t·√η)    to charge
        P = ΔE·√η / t      to discharge

    Parameters
    ----------
    change_kwh
        The change ΔE in the stored energy, in kWh. It is negative to discharge.
    seconds
        The time t, in s.
    efficiency
        The share η of the energy that survives a round trip.

    Returns
    -------
    float
        The power at the terminals, in W.

    Examples
    --------
    >>> import wattbook as wb
    >>> round(wb.battery.power_to_reach(9, seconds=3600, efficiency=0.81))
    10000
    """
    one_way = np.sqrt(efficiency)
    watts = change_kwh * JOULES_PER_KWH / seconds
    return watts / one_way if watts > 0 else watts * one_way


@inlined
def seconds_to_limit(battery_w: float, stored_kwh: float, kwh: float, efficiency: float) -> float:
    """How long a steady power can last, until the battery is full or empty.

    ::

        t = (capacity - E) / (P·√η)    while charging
        t = E·√η / -P                  while discharging

    Parameters
    ----------
    battery_w
        The power P at the terminals, in W. It is negative while discharging.
    stored_kwh
        The energy E that is stored now, in kWh.
    kwh
        The capacity, in kWh.
    efficiency
        The share η of the energy that survives a round trip.

    Returns
    -------
    float
        The time in s, which is infinite at zero power.

    Examples
    --------
    >>> import wattbook as wb
    >>> round(wb.battery.seconds_to_limit(-9000, stored_kwh=10, kwh=100, efficiency=0.81))
    3600
    """
    if battery_w == 0:
        return np.inf
    limit_kwh = kwh if battery_w > 0 else 0.0
    return (limit_kwh - stored_kwh) * JOULES_PER_KWH / filling_w(battery_w, efficiency)


@inlined
def worth_holding(
    worth: float, later_kwh: float, price: float, net_kwh: float, most_kwh: float, efficiency: float
) -> float:
    """How much energy to have in store at the start of a period, given what a stored kWh costs now.

    Hold what will be used at a higher value, less what can be stored more cheaply before then::

        E = later + shortfall / √η          if price·√η > worth
                  - (most - surplus)·√η     if price/√η ≤ worth
                  - surplus·√η              if worth ≥ 0

    The shortfall and the surplus are the two signs of `net_kwh`, each limited to `most_kwh`. Applied from the last
    period back to the first, and kept between empty and full, this is the exact plan for known prices of zero or more.

    Parameters
    ----------
    worth
        The cost of a kWh in store now, in money or in carbon.
    later_kwh
        The answer for the next period, in kWh.
    price
        The cost of a kWh from the grid in the period, in the unit of `worth`.
    net_kwh
        The period's load less its renewable supply, in kWh.
    most_kwh
        What the battery's power can move in the period, in kWh.
    efficiency
        The share η of the energy that survives a round trip.

    Returns
    -------
    float
        The energy in kWh, not yet limited to the battery's capacity.

    Examples
    --------
    A dear hour with a load of 9 kWh is worth storing for, losses included.

    >>> import wattbook as wb
    >>> round(wb.battery.worth_holding(0.1, later_kwh=0, price=0.3, net_kwh=9, most_kwh=50, efficiency=0.81))
    10
    """
    one_way = np.sqrt(efficiency)
    shortfall_kwh = min(max(net_kwh, 0.0), most_kwh)
    surplus_kwh = min(max(-net_kwh, 0.0), most_kwh)
    kwh = later_kwh
    if price * one_way > worth:
        kwh += shortfall_kwh / one_way
    if price / one_way <= worth:
        kwh -= (most_kwh - surplus_kwh) * one_way
    if worth >= 0:
        kwh -= surplus_kwh * one_way
    return kwh
