"""Where the metered power comes from: renewable supply first, then the battery, then the grid.

This stage follows the meter, and is exact between events, down to the moment at which a battery runs full or empty.
Switching takes no time, so no supply or battery can cover it, and it is left to the grid.
"""

from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np
import pandas as pd

from wattbook import calling, inspecting
from wattbook.battery import JOULES_PER_KWH, filling_w, seconds_to_limit
from wattbook.core import series
from wattbook.core.hardware import Record
from wattbook.core.series import HOUR
from wattbook.core.site import GOALS, Battery, Surroundings
from wattbook.errors import InputError, PolicyError
from wattbook.evaluation import dispatch, optimum
from wattbook.evaluation.dispatch import ASK_S, Outlook
from wattbook.evaluation.integrating import Draw
from wattbook.forecast import signals
from wattbook.jit import inlined, kernel
from wattbook.stopping import stop_if_asked

MAX_YEARS = 300  # of a window with a battery
# What the stage gives for each step of time, in joules. `STORED` is the change in what the battery holds.
FLOWS = ["renewable", "grid", "curtailed", "charged", "discharged", "stored"]
RENEWABLE, GRID, CURTAILED, CHARGED, DISCHARGED, STORED = range(6)
LOAD = len(series.SIGNALS)  # the load's number among the signals


class Steps(NamedTuple):
    """The edges of the steps of time, and the value of each series between them."""

    edges: np.ndarray
    supply_w: np.ndarray
    carbon: np.ndarray
    price: np.ndarray
    goal: np.ndarray


def flows(
    draw: Draw, edges: np.ndarray, values: dict[str, np.ndarray], around: Surroundings, prepared: dict
) -> np.ndarray:
    """A row of `FLOWS` for each step between the edges, given each series' `values` in those steps.

    `prepared` keeps the forecasts for the next battery on the same draw and series.
    """
    found = np.zeros((len(edges) - 1, len(FLOWS)))
    supply_w = np.array(values["supply"]) if "supply" in values else np.zeros(len(found))
    if supply_w.min(initial=0) < 0:
        raise InputError(f"the supply cannot be negative, but falls to {supply_w.min():g} W")
    battery = around.battery
    if battery is None or not len(found):
        _without_battery(draw, edges, supply_w, found)
        return found
    if edges[-1] - edges[0] > MAX_YEARS * 365 * series.DAY:
        raise InputError(f"a battery can be followed for at most {MAX_YEARS} years; meter a shorter window")

    absent = np.full(len(found), np.nan)
    steps = Steps(
        edges,
        supply_w,
        carbon=values.get("carbon", absent),
        price=values.get("price", absent),
        goal=values.get(goal_of(battery, around.series), absent),
    )
    optimum_w = np.zeros(0)
    if battery.dispatch == "optimum":
        draw, optimum_w = _optimum(draw, steps, battery)
    state, news = _outlook(battery, draw, edges[0], around, prepared)
    function = dispatch.BY_NAME[battery.dispatch] if isinstance(battery.dispatch, str) else battery.dispatch
    site = _site(battery)
    always_answered = calling.loop_with(
        _with_battery, function, "dispatch", (site, state), draw, steps, news, optimum_w, found
    )
    if not always_answered:
        raise PolicyError(
            f"the dispatch {getattr(function, '__name__', '')} must return watts on every path, "
            f"but gave None or NaN at {site[0].now:.12g} s"
        )
    return found


def goal_of(battery: Battery, given: Collection[str]) -> str:
    """Which of the given series the battery is to save on, or an empty text if there is none."""
    return battery.goal or next((name for name in GOALS if name in given), "")


def looks_at(battery: Battery, given: Collection[str]) -> set[str]:
    """The fields of `Outlook` whose forecasts the battery's dispatch may read, in a run with the series so named."""
    if callable(battery.dispatch):
        fields = inspecting.fields_read(battery.dispatch)
        if fields.isdisjoint({"expected", "last_reading", "usual", "readings"}):
            return set()
    elif battery.dispatch == "plan":
        fields = {"goal", "load", "supply"}
    else:
        return set()
    if "goal" in fields:
        fields.add(goal_of(battery, given))
    return fields & {"load", *given} & set(Outlook._fields)


def check(around: Surroundings) -> None:
    """Raise if the battery's dispatch needs a series or a threshold that is not given."""
    if around.battery is None:
        return
    function = around.battery.dispatch
    fields = inspecting.fields_read(function) if callable(function) else set()
    called = getattr(function, "__name__", function)
    needed = fields.intersection(GOALS)
    if around.battery.goal or "goal" in fields or function in ("threshold", "plan"):
        needed.add(goal_of(around.battery, around.series) or "carbon or price")
    missing = needed - around.series.keys()
    if missing:
        raise InputError(f"the battery's dispatch {called} needs a series of {min(missing)}")
    if "threshold" in fields and around.battery.threshold is None:
        raise InputError(f"the battery's dispatch {called} reads a threshold, so give the battery one")


def _site(battery: Battery) -> np.recarray:
    site = np.zeros(1, dispatch.SITE).view(np.recarray)
    site.kwh = battery.usable_kwh
    site.kw = battery.kw
    site.efficiency = battery.efficiency
    site.threshold = np.nan if battery.threshold is None else battery.threshold
    return site


def _outlook(
    battery: Battery, draw: Draw, start: float, around: Surroundings, prepared: dict
) -> tuple[Outlook, np.recarray]:
    """A new `state` for the battery's dispatch, and the news that will fill it."""
    names = frozenset(looks_at(battery, around.series))
    if names not in prepared:
        prepared[names] = _signals(names, draw, start, around)
    empty, news = prepared[names]
    seen = {name: signal.copy() for name, signal in empty.items()}
    goal = seen.get(goal_of(battery, around.series), signals.NO_SIGNAL)
    return Outlook(**seen, goal=goal), news


def _signals(
    names: frozenset[str], draw: Draw, start: float, around: Surroundings
) -> tuple[dict[str, np.recarray], np.recarray]:
    """Empty signals for the series that the dispatch looks at, and the news that will fill them."""
    seen: dict[str, np.recarray] = {}
    news = [signals.NO_NEWS]
    given = {name: around.series[name] for name in series.SIGNALS if name in names}
    if given:
        seen, of_series = signals.prepare(given, around.forecast, start, draw.ends[-1])
        news.append(of_series)
    if "load" in names:
        own, of_load = signals.prepare({"supply": _hourly(draw, start)}, {})  # it is forecast as any power is
        seen["load"] = own["supply"]
        of_load.signal = LOAD
        news.append(of_load)
    return seen, signals.in_order(news)


def _hourly(draw: Draw, start: float) -> pd.Series:
    """The mean draw in each hour. It runs on for two days, so that a plan cannot tell where the window ends."""
    edges = np.arange(start, draw.ends[-1] + 2 * series.DAY, HOUR)
    return pd.Series(series.integrals(np.append(start, draw.ends), draw.watts, edges) / HOUR, edges[:-1])


def _optimum(draw: Draw, steps: Steps, battery: Battery) -> tuple[Draw, np.ndarray]:
    """The draw cut at every step, and the best power for each of its rows. With no goal, each kWh costs the same."""
    ends = np.union1d(draw.ends, steps.edges[1:])
    watts = draw.watts[np.searchsorted(draw.ends, ends)]
    step = np.searchsorted(steps.edges[1:], ends)
    seconds = np.diff(ends, prepend=steps.edges[0])
    price = np.nan_to_num(steps.goal[step], nan=1.0)
    return Draw(ends, watts), optimum.best_power(seconds, watts - steps.supply_w[step], price, battery)


@inlined
def _book(
    found: np.ndarray, step: int, load_w: float, supply_w: float, battery_w: float, seconds: float
) -> None:
    """Add some seconds of steady power to a step's flows."""
    lacking_w = load_w + battery_w - supply_w
    found[step, RENEWABLE] += min(load_w, supply_w) * seconds
    found[step, GRID] += max(lacking_w, 0.0) * seconds
    found[step, CURTAILED] += max(-lacking_w, 0.0) * seconds
    found[step, CHARGED] += max(battery_w, 0.0) * seconds
    found[step, DISCHARGED] += max(-battery_w, 0.0) * seconds


@kernel
def _without_battery(draw: Draw, edges: np.ndarray, supply_w: np.ndarray, found: np.ndarray) -> None:
    now = edges[0]
    row = step = 0
    while step < len(found):
        until = min(draw.ends[row], edges[step + 1])
        _book(found, step, draw.watts[row], supply_w[step], 0.0, until - now)
        now = until
        if now == draw.ends[row]:
            row += 1
        if now == edges[step + 1]:
            step += 1


def _with_battery(
    ask: Callable,
    sites: np.recarray,
    state: Outlook,
    draw: Draw,
    steps: Steps,
    news: np.recarray,
    optimum_w: np.ndarray,
    found: np.ndarray,
) -> bool:
    """Walk from change to change, filling `found`, and return whether the dispatch always answered with a number."""
    site = sites[0]
    # These are read once, so that a dispatch which writes to `site` cannot change the battery.
    usable_kwh = site.kwh
    most_w = 1000 * site.kw
    efficiency = site.efficiency
    now = next_ask = steps.edges[0]
    stored_kwh = renewable_kwh = wanted_w = 0.0
    row = step = published = 0
    while step < len(found):
        stop_if_asked()
        load_w = draw.watts[row]
        supply_w = steps.supply_w[step]
        if now >= next_ask or len(optimum_w) or _has_changed(site, load_w, steps, step):
            published = _publish_until(now, news, published, state)
            _describe(site, now, load_w, steps, step, stored_kwh)
            site.optimum_w = optimum_w[row] if len(optimum_w) else 0.0
            wanted_w = ask(site, state)
            if np.isnan(wanted_w):
                return False
            if now >= next_ask:
                next_ask += ASK_S

        # The battery follows until the next change, or until it is full or empty. It gives no more than is lacking.
        until = min(draw.ends[row], steps.edges[step + 1], next_ask)
        surplus_w = supply_w - load_w
        battery_w = min(max(wanted_w, -most_w, min(surplus_w, 0.0)), most_w)
        active_s = min(seconds_to_limit(battery_w, stored_kwh, usable_kwh, efficiency), until - now)
        _book(found, step, load_w, supply_w, battery_w, active_s)
        _book(found, step, load_w, supply_w, 0.0, until - now - active_s)

        change_j = filling_w(battery_w, efficiency) * active_s
        share = _renewable_share(battery_w, surplus_w, renewable_kwh, stored_kwh)
        if battery_w < 0:
            found[step, RENEWABLE] -= share * battery_w * active_s
        found[step, STORED] += change_j
        stored_kwh = min(max(stored_kwh + change_j / JOULES_PER_KWH, 0.0), usable_kwh)
        renewable_kwh = max(renewable_kwh + share * change_j / JOULES_PER_KWH, 0.0)

        now = until
        if now == draw.ends[row]:
            row += 1
        if now == steps.edges[step + 1]:
            step += 1
    return True


@inlined
def _publish_until(now: float, news: np.recarray, published: int, state: Outlook) -> int:
    """Write the news that is due into the state, and return how many items are then published."""
    while published < len(news) and news[published].time <= now:
        item = news[published]
        by_number = (state.carbon, state.price, state.supply, state.load)
        signals.publish(item, by_number[item.signal])
        published += 1
    return published


@inlined
def _renewable_share(battery_w: float, surplus_w: float, renewable_kwh: float, stored_kwh: float) -> float:
    """The share of the battery's power that is renewable.

    The store is taken to be well mixed: what it gives out is renewable by the share of it that came from surplus.
    """
    if battery_w > 0:
        return min(max(surplus_w, 0.0) / battery_w, 1.0)
    return min(renewable_kwh / stored_kwh, 1.0) if stored_kwh > 0 else 0.0


@inlined
def _has_changed(site: Record, load_w: float, steps: Steps, step: int) -> bool:
    """Whether the load or a series differs from what the dispatch last saw.

    A mere cut in time, as for a plot, is no change, and so alters no result.
    """
    # A series that is not given is NaN, for which != would always be true.
    series_changed = abs(steps.carbon[step] - site.carbon) > 0 or abs(steps.price[step] - site.price) > 0
    return series_changed or load_w != site.load_w or steps.supply_w[step] != site.supply_w


@inlined
def _describe(site: Record, now: float, load_w: float, steps: Steps, step: int, stored_kwh: float) -> None:
    site.now = now
    site.load_w = load_w
    site.supply_w = steps.supply_w[step]
    site.carbon = steps.carbon[step]
    site.price = steps.price[step]
    site.goal = steps.goal[step]
    site.stored_kwh = stored_kwh
