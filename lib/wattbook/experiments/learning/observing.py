"""What an agent sees at a tick. The series reach it as news, as they reach any policy, so it cannot see their future."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from wattbook.core import series
from wattbook.core.cluster import Cluster
from wattbook.core.hardware import NO_PLANTS, Record, Records, copy_of, record_type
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
BUSY, QUEUED, HELD, DUE, ARRIVED, AWAKE, WANTED = range(len(OF_CLUSTER))
FIRST_OF_CLOCK = len(OF_CLUSTER)
FIRST_OF_SERIES = len(OF_CLUSTER) + len(OF_CLOCK)
PER_SERIES = len(OF_SERIES)
# What the observer keeps from tick to tick.
NOTES = record_type(
    {
        "cores": float,  # of the whole cluster
        "servers": float,
        "held_cores": float,  # what the held tasks asked for at the last observation
        "published": int,  # items of news so far
        "weather_step": int,  # temperatures read so far
    },
    [("units", "f8", len(SIGNALS))],  # what each of the signals is divided by
)
TEMPERATURE = record_type({"known_at": float, "celsius": float})


class Observer(NamedTuple):
    """The series as they are known so far, the news that will fill them, and the observer's own notes."""

    notes: np.ndarray
    carbon: np.recarray
    price: np.recarray
    supply: np.recarray
    news: np.recarray
    weather: np.ndarray

    def afresh(self) -> "Observer":
        """A copy for one episode to write to."""
        written = {name: copy_of(getattr(self, name)) for name in ["notes", *SIGNALS]}
        return self._replace(**written)


def names(given: list[str]) -> list[str]:
    """What each number in an observation is, in a run with these series."""
    found = [*OF_CLUSTER, *OF_CLOCK]
    for name in SIGNALS:
        if name in given:
            found += [name + suffix for suffix in OF_SERIES]
    if "weather" in given:
        found.append("weather")
    return found


def prepare(
    cluster: Cluster,
    given: dict[str, pd.Series],
    forecast: dict[str, pd.Series | pd.DataFrame],
    start: float,
    end: float,
) -> Observer:
    """The observer before any episode that lies between two times."""
    hardware = cluster.hardware()
    notes = np.zeros(1, NOTES)
    notes["cores"] = hardware.servers.cores.sum()
    notes["servers"] = cluster.size
    units = {"carbon": 1000.0, "price": 1.0, "supply": bounds.most_w(hardware, NO_PLANTS) or 1.0}
    notes["units"] = [units[name] for name in SIGNALS]

    seen = dict.fromkeys(SIGNALS, signals.NO_SIGNAL)
    news = signals.NO_NEWS
    watched = {name: given[name] for name in SIGNALS if name in given}
    if watched:
        filled, news = signals.prepare(watched, forecast, start, end)
        seen |= filled

    weather = np.zeros(0, TEMPERATURE)
    if "weather" in given:
        edges, celsius = series.steps(given["weather"].ffill())
        weather = np.zeros(len(celsius), TEMPERATURE)
        weather["known_at"] = edges[1:]
        weather["celsius"] = celsius
    return Observer(notes, news=news, weather=weather, **seen)


def observe(ticks: Records, held: Heap, cores: np.ndarray, observer: Observer, seen: np.ndarray) -> None:
    """Fill `seen` in the order of `names`. `cores` has what each task asks for."""
    tick = ticks[0]
    notes = observer.notes[0]
    _see_cluster(tick, held, cores, notes, seen)
    for number, period_s in enumerate((DAY, WEEK)):
        angle = 2 * np.pi * (tick.now % period_s) / period_s
        seen[FIRST_OF_CLOCK + 2 * number] = np.sin(angle)
        seen[FIRST_OF_CLOCK + 2 * number + 1] = np.cos(angle)

    by_number = observer.carbon, observer.price, observer.supply
    while notes.published < len(observer.news) and observer.news[notes.published].time <= tick.now:
        item = observer.news[notes.published]
        signals.publish(item, by_number[item.signal])
        notes.published += 1
    place = FIRST_OF_SERIES
    for number, signal in enumerate(by_number):
        if len(signal):
            _see_series(signal, tick.now, notes.units[number], seen[place:])
            place += PER_SERIES
    if len(observer.weather):
        seen[place] = _last_temperature(observer.weather, tick.now, notes) / WEATHER_UNIT_C

    for place in range(len(seen)):
        seen[place] = 0.0 if np.isnan(seen[place]) else min(max(seen[place], -LIMIT), LIMIT)


@inlined
def _see_cluster(tick: Record, held: Heap, cores: np.ndarray, notes: Record, seen: np.ndarray) -> None:
    next_tick = tick.now + tick.step_s
    held_cores = 0.0
    due_cores = 0.0
    for place in range(1, heap.size(held) + 1):
        asked = cores[held.items[place]]
        held_cores += asked
        due_cores += asked if held.keys[place] < next_tick else 0.0
    notes.held_cores = held_cores
    seen[BUSY] = tick.busy_cores / notes.cores
    seen[QUEUED] = tick.waiting_cores / notes.cores
    seen[HELD] = held_cores / notes.cores
    seen[DUE] = due_cores / notes.cores
    seen[ARRIVED] = tick.arrived_cores / notes.cores
    seen[AWAKE] = tick.awake / notes.servers
    seen[WANTED] = tick.wanted / notes.servers


@inlined
def _see_series(signal: Records, now: float, unit: float, seen: np.ndarray) -> None:
    """Fill in one series, in the order of `OF_SERIES`.

    The present value and the last day's standard deviation come first. The rest are in deviations above the present.
    """
    present = signals.expected(signal, now, now)
    usual = signals.usual(signal)
    deviation = signals.deviation(signal)
    seen[0] = present / unit
    seen[1] = deviation / unit
    scale = max(deviation, 1e-3 * abs(usual), 1e-12)  # the rounding of a steady series is no news
    seen[2] = (usual - present) / scale
    start = now
    for number, hours in enumerate(AHEAD_H):
        end = now + hours * HOUR
        seen[3 + number] = (signals.expected(signal, start, end) - present) / scale
        start = end


@inlined
def _last_temperature(weather: Records, now: float, notes: Record) -> float:
    while notes.weather_step < len(weather) and weather[notes.weather_step].known_at <= now:
        notes.weather_step += 1
    return weather[notes.weather_step - 1].celsius if notes.weather_step else np.nan
