"""What an agent sees at a tick. The series reach it as news, as they reach any policy, so it cannot see their future."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from wattbook.core import series
from wattbook.core.cluster import Cluster
from wattbook.core.hardware import NO_PLANTS, Record, Records, record_type
from wattbook.core.series import DAY, HOUR, SIGNALS, WEEK
from wattbook.engines.event import heap
from wattbook.engines.event.heap import Heap
from wattbook.evaluation import bounds
from wattbook.forecast import signals
from wattbook.jit import inlined

LIMIT = 10.0  # no number in an observation is further from zero
OF_CLUSTER = ["busy", "queued", "held", "due", "arrived", "awake", "wanted"]
OF_CLOCK = ["day_sin", "day_cos", "week_sin", "week_cos"]
AHEAD_H = (1, 2, 4, 8, 12, 24)
OF_SERIES = ["", "_spread", "_usual", *(f"_to_{hours}h" for hours in AHEAD_H)]
WEATHER_UNIT_C = 30.0
FIRST_OF_CLOCK = len(OF_CLUSTER)
FIRST_OF_SERIES = len(OF_CLUSTER) + len(OF_CLOCK)
PER_SERIES = len(OF_SERIES)
# `told` counts the news published and `weather_step` the temperatures read. `units` has one for each of the signals.
GAUGE = record_type(
    {"cores": float, "servers": float, "held_cores": float, "told": int, "weather_step": int},
    [("units", "f8", len(SIGNALS))],
)
TEMPERATURE = record_type({"known_at": float, "celsius": float})


class Outlook(NamedTuple):
    """The series as they are known so far, and the news that will fill them."""

    gauge: np.ndarray
    carbon: np.recarray
    price: np.recarray
    supply: np.recarray
    news: np.recarray
    weather: np.ndarray

    def afresh(self) -> "Outlook":
        """A copy for one episode to write to."""
        written = {name: _copy(getattr(self, name)) for name in ["gauge", *SIGNALS]}
        return self._replace(**written)


def _copy(records: np.ndarray) -> Any:
    """As plain bytes, records are copied several times as fast."""
    return records.view(np.ndarray).view(np.uint8).copy().view(records.dtype).view(type(records))


def names(given: list[str]) -> list[str]:
    """What each number in an observation is, in a run with these series."""
    of_series = [name + suffix for name in SIGNALS if name in given for suffix in OF_SERIES]
    of_weather = ["weather"] if "weather" in given else []
    return [*OF_CLUSTER, *OF_CLOCK, *of_series, *of_weather]


def prepare(
    cluster: Cluster, given: dict[str, pd.Series], forecast: dict[str, Any], start: float, end: float
) -> Outlook:
    """The outlook before any episode that lies between two times."""
    hardware = cluster.hardware()
    gauge = np.zeros(1, GAUGE)
    gauge["cores"] = hardware.servers.cores.sum()
    gauge["servers"] = cluster.size
    gauge["units"] = 1000.0, 1.0, bounds.most_w(hardware, NO_PLANTS) or 1.0

    seen = dict.fromkeys(SIGNALS, signals.NO_SIGNAL)
    news = signals.NO_NEWS
    if watched := {name: given[name] for name in SIGNALS if name in given}:
        filled, news = signals.prepare(watched, forecast, start, end)
        seen |= filled

    weather = np.zeros(0, TEMPERATURE)
    if "weather" in given:
        edges, celsius = series.steps(given["weather"].ffill())
        weather = np.zeros(len(celsius), TEMPERATURE)
        weather["known_at"] = edges[1:]
        weather["celsius"] = celsius
    return Outlook(gauge, news=news, weather=weather, **seen)


def observe(ticks: Records, held: Heap, cores: np.ndarray, outlook: Outlook, seen: np.ndarray) -> None:
    """Fill `seen` in the order of `names`. `cores` has what each task asks for."""
    tick = ticks[0]
    gauge = outlook.gauge[0]
    _see_cluster(tick, held, cores, gauge, seen)
    for number, period_s in enumerate((DAY, WEEK)):
        angle = 2 * np.pi * (tick.now % period_s) / period_s
        seen[FIRST_OF_CLOCK + 2 * number] = np.sin(angle)
        seen[FIRST_OF_CLOCK + 2 * number + 1] = np.cos(angle)

    every = outlook.carbon, outlook.price, outlook.supply
    while gauge.told < len(outlook.news) and outlook.news[gauge.told].time <= tick.now:
        item = outlook.news[gauge.told]
        signals.publish(item, every[item.signal])
        gauge.told += 1
    place = FIRST_OF_SERIES
    for number, signal in enumerate(every):
        if len(signal):
            _see_series(signal, tick.now, gauge.units[number], seen[place:])
            place += PER_SERIES
    if len(outlook.weather):
        seen[place] = _last_temperature(outlook.weather, tick.now, gauge) / WEATHER_UNIT_C

    for place in range(len(seen)):
        seen[place] = 0.0 if np.isnan(seen[place]) else min(max(seen[place], -LIMIT), LIMIT)


@inlined
def _see_cluster(tick: Record, held: Heap, cores: np.ndarray, gauge: Record, seen: np.ndarray) -> None:
    next_tick = tick.now + tick.step_s
    held_cores = 0.0
    due_cores = 0.0
    for place in range(1, heap.size(held) + 1):
        asked = cores[held.items[place]]
        held_cores += asked
        due_cores += asked if held.keys[place] < next_tick else 0.0
    gauge.held_cores = held_cores
    for place, amount in enumerate(
        (tick.busy_cores, tick.waiting_cores, held_cores, due_cores, tick.arrived_cores)
    ):
        seen[place] = amount / gauge.cores
    seen[FIRST_OF_CLOCK - 2] = tick.awake / gauge.servers
    seen[FIRST_OF_CLOCK - 1] = tick.wanted / gauge.servers


@inlined
def _see_series(signal: Records, now: float, unit: float, seen: np.ndarray) -> None:
    """The present value and the last day's spread. Then the rest, as so many spreads above the present value."""
    present = signals.expected(signal, now, now)
    usual = signals.usual(signal)
    spread = signals.spread(signal)
    seen[0] = present / unit
    seen[1] = spread / unit
    scale = max(spread, 1e-3 * abs(usual), 1e-12)  # the rounding of a steady series is no news
    seen[2] = (usual - present) / scale
    start = now
    for number, hours in enumerate(AHEAD_H):
        end = now + hours * HOUR
        seen[3 + number] = (signals.expected(signal, start, end) - present) / scale
        start = end


@inlined
def _last_temperature(weather: Records, now: float, gauge: Record) -> float:
    while gauge.weather_step < len(weather) and weather[gauge.weather_step].known_at <= now:
        gauge.weather_step += 1
    return weather[gauge.weather_step - 1].celsius if gauge.weather_step else np.nan
