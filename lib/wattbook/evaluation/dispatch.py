"""When a battery charges and discharges: what a dispatch function sees, and the built-in ones.

Each returns the power that it wants at the battery's terminals in W: above zero to charge, and below to discharge.
The battery follows as far as its power and its store allow, and never gives more than the data centre lacks.
"""

from typing import NamedTuple

import numpy as np

from wattbook.battery import power_to_reach, worth_holding
from wattbook.core.hardware import Record, record_type
from wattbook.core.series import HOUR
from wattbook.forecast.signals import NO_SIGNAL, expected, next_step
from wattbook.jit import inlined

ASK_S = 900.0  # the longest time between two questions
HOURS_AHEAD = 24
# What `plan` keeps in `site.notes`: when the plan runs out, and the two results of `_to_buy_and_keep`.
UNTIL, BUY_KWH, KEEP_KWH = range(3)


class Site:
    """What a battery's dispatch function is told.

    A `Battery` takes a function ``dispatch(site, state)``, which returns the power that it wants at the terminals in W:
    above zero to charge, and below to discharge. It is asked whenever the load or a series changes, and every quarter
    of an hour. Its `state` has the series `carbon`, `price`, `supply`, `load` and `goal`, to pass to `expected`.

    Attributes
    ----------
    now
        The time in seconds, which is Unix time for dates.
    load_w
        What servers and cooling draw now, in W.
    supply_w
        The renewable power on offer, in W.
    carbon
        The carbon intensity in force, as from a live feed, in g/kWh. It is NaN without that series.
    price
        The price in force, per kWh. It is NaN without that series.
    goal
        Whichever of `carbon` and `price` the battery is to save on, or NaN.
    threshold
        The battery's threshold, in the unit of `goal`, or NaN.
    stored_kwh
        What the battery holds above its reserve, in kWh.
    kwh
        What it can hold above its reserve, in kWh.
    kw
        The most that it takes in or gives out, in kW.
    efficiency
        The share of the energy that survives a round trip.
    notes
        64 floats of your own, which start at zero.

    Examples
    --------
    This dispatch stores any surplus, and covers a shortfall only while the grid is dear.

    >>> import wattbook as wb
    >>> def when_dear(site: wb.Site, state):
    ...     surplus_w = site.supply_w - site.load_w
    ...     return surplus_w if site.price > 0.3 else max(surplus_w, 0.0)
    >>> battery = wb.Battery(kwh=100, kw=50, dispatch=when_dear)
    """

    now: float
    load_w: float
    supply_w: float
    carbon: float
    price: float
    goal: float
    threshold: float
    stored_kwh: float
    kwh: float
    kw: float
    efficiency: float


# `optimum_w` is the linear program's answer for this moment, and zero under every other dispatch.
SITE = record_type(Site.__annotations__ | {"optimum_w": float}, [("notes", "f8", 64)])


class Outlook(NamedTuple):
    """A dispatch function's `state`: the series as known so far, to pass to `wb.expected` and its like.

    `load` is the data centre's own draw in W, by the hour. `goal` is whichever of carbon and price the battery has.
    """

    carbon: np.recarray = NO_SIGNAL
    price: np.recarray = NO_SIGNAL
    supply: np.recarray = NO_SIGNAL
    load: np.recarray = NO_SIGNAL
    goal: np.recarray = NO_SIGNAL


def self_consumption(site: Record, state: Outlook) -> float:
    """Store surplus supply, and cover shortfalls."""
    return site.supply_w - site.load_w


def threshold(site: Record, state: Outlook) -> float:
    """Charge at full power while the grid is cleaner or cheaper than the threshold. Otherwise cover shortfalls."""
    if site.goal < site.threshold:
        return 1000 * site.kw
    return site.supply_w - site.load_w


def plan(site: Record, state: Outlook) -> float:
    """Charge for the dearer hours of the next day, keep what those will need, and spend the rest.

    The plan is made anew with each reading of the goal, but no more often than `ASK_S`, and at least every hour.
    """
    notes = site.notes
    if site.now >= notes[UNTIL]:
        notes[UNTIL] = min(next_step(state.goal, site.now + ASK_S - 1), site.now + HOUR)
        notes[BUY_KWH], notes[KEEP_KWH] = _to_buy_and_keep(notes[UNTIL], site, state)
    target_kwh = max(notes[BUY_KWH], min(notes[KEEP_KWH], site.stored_kwh))
    planned_w = power_to_reach(target_kwh - site.stored_kwh, notes[UNTIL] - site.now, site.efficiency)
    return max(planned_w, site.supply_w - site.load_w)


@inlined
def _to_buy_and_keep(start: float, site: Record, state: Outlook) -> tuple[float, float]:
    """Two levels of stored kWh for the time `start`: it pays to charge up to the first, and to keep up to the second.

    The present price is taken from the forecast too, so that an error which they share cancels.
    """
    price_now = _expected_or(site.goal, state.goal, site.now, start)
    buying = price_now / np.sqrt(site.efficiency)  # what a kWh in store costs now
    spending = price_now * np.sqrt(site.efficiency)  # and what it would save now
    buy_kwh = keep_kwh = site.kwh if price_now < 0 else 0.0
    for hour in range(HOURS_AHEAD - 1, -1, -1):
        begins = start + hour * HOUR
        price = _expected_or(site.goal, state.goal, begins, begins + HOUR)
        load_w = _expected_or(site.load_w, state.load, begins, begins + HOUR)
        supply_w = _expected_or(site.supply_w, state.supply, begins, begins + HOUR)
        net_kwh = (load_w - supply_w) / 1000
        buy_kwh = worth_holding(buying, buy_kwh, price, net_kwh, site.kw, site.efficiency)
        keep_kwh = worth_holding(spending, keep_kwh, price, net_kwh, site.kw, site.efficiency)
        buy_kwh = min(max(buy_kwh, 0.0), site.kwh)
        keep_kwh = min(max(keep_kwh, 0.0), site.kwh)
    return buy_kwh, keep_kwh


@inlined
def _expected_or(present: float, signal: np.recarray, start: float, end: float) -> float:
    """The mean that is expected between two times, or the present value while nothing is known."""
    mean = expected(signal, start, end) if len(signal) else np.nan
    return present if np.isnan(mean) else mean


def optimum(site: Record, state: Outlook) -> float:
    """Follow the linear program."""
    return site.optimum_w


BY_NAME = {"self-consumption": self_consumption, "threshold": threshold, "plan": plan, "optimum": optimum}
