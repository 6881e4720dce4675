"""The best that a battery could do with the whole future known, by linear program."""

import numpy as np

from wattbook.battery import JOULES_PER_KWH
from wattbook.core.site import Battery
from wattbook.errors import InputError

MAX_PERIODS = 250_000
TIE_BREAK = 1e-7  # of the mean price, for each kWh moved: among equal plans, the one that moves least wins


def best_power(seconds: np.ndarray, net_w: np.ndarray, price: np.ndarray, battery: Battery) -> np.ndarray:
    """For each interval, the battery's power in W that makes the grid's energy cost least in all.

    Intervals in a row with one price, and with only surplus or only shortfall, form a period. Within one, the order of
    charging or discharging does not matter, so the program needs only each period's energy, and is still exact.
    At a negative price it could gain a little more by wasting energy in the battery's losses, which is not done.

    Parameters
    ----------
    seconds
        The length of each interval.
    net_w
        The load less the renewable supply, in each.
    price
        What a kWh from the grid costs in each, in money or in carbon.
    """
    begins_period = np.append(True, (np.diff(price) != 0) | np.diff(net_w > 0))
    period = begins_period.cumsum() - 1
    if period[-1] >= MAX_PERIODS:
        raise InputError(
            f"the optimum would need {period[-1] + 1:,} periods, over the limit of {MAX_PERIODS:,}; "
            "meter a shorter window, or use series with longer steps"
        )
    most_w = 1000.0 * battery.kw
    surplus_w = (-net_w).clip(0, most_w)
    # The most that can be charged from surplus, charged from the grid, and discharged.
    limits_w = np.array([surplus_w, most_w - surplus_w, net_w.clip(0, most_w)])
    limits_kwh = np.array([np.bincount(period, watts * seconds) for watts in limits_w]) / JOULES_PER_KWH

    change_kwh = np.diff(_best_stored_kwh(limits_kwh, price[begins_period], battery), prepend=0)
    one_way = np.sqrt(battery.efficiency)
    charged_kwh = change_kwh.clip(0) / one_way
    from_surplus_kwh = np.minimum(charged_kwh, limits_kwh[0])
    discharged_kwh = (-change_kwh).clip(0) * one_way
    moved_kwh = np.array([from_surplus_kwh, charged_kwh - from_surplus_kwh, discharged_kwh])
    # Within a period, each interval moves the same share of its limit.
    shares = np.divide(moved_kwh, limits_kwh, np.zeros_like(moved_kwh), where=limits_kwh > 0)
    from_surplus_w, from_grid_w, discharged_w = shares[:, period] * limits_w
    return from_surplus_w + from_grid_w - discharged_w


def _best_stored_kwh(limits_kwh: np.ndarray, price: np.ndarray, battery: Battery) -> np.ndarray:
    """What to have in store at the end of each period.

    The unknowns, in kWh for each period, are the charge from surplus, the charge from the grid, the discharge, and the
    store at its end. Each period's store is the last one's, plus the charge and less the discharge, with their losses.
    """
    from scipy import sparse
    from scipy.optimize import linprog

    count = len(price)
    size_kwh = battery.usable_kwh or 1.0  # the solver's tolerances suit numbers near 1
    price = price / (np.abs(price).mean() or 1.0)
    one_way = np.sqrt(battery.efficiency)
    each = sparse.eye(count)
    rise = each - sparse.eye(count, k=-1)
    balance = sparse.hstack([-one_way * each, -one_way * each, each / one_way, rise])
    costs = np.concatenate([np.zeros(count), price, -price, np.zeros(count)])
    costs[: 3 * count] += TIE_BREAK
    most = np.append(limits_kwh, np.full(count, battery.usable_kwh)) / size_kwh
    bounds = np.column_stack([np.zeros(4 * count), most])
    solved = linprog(costs, A_eq=balance, b_eq=np.zeros(count), bounds=bounds)
    if not solved.success:
        raise InputError(f"the linear program was not solved: {solved.message}")
    return solved.x[3 * count :] * size_kwh
