"""Sending each task to one of several sites, in order of submission, before any site schedules its share."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from wattbook import calling
from wattbook.core import series, workload
from wattbook.core.cluster import Cluster
from wattbook.core.hardware import Record, Records, record_type
from wattbook.engines.event import heap, preparing
from wattbook.engines.event.heap import Heap
from wattbook.errors import PolicyError
from wattbook.jit import inlined
from wattbook.stopping import stop_if_asked

COLUMNS = ["submit", "cores", "memory", "gpus", "estimate", "priority", "latency", "deadline", "draw"]
ARRIVAL = record_type(dict.fromkeys([*COLUMNS, "now"], float) | {"number": int})
# Each series, and the field that has its last reading.
READINGS = {"carbon": "carbon", "price": "price", "supply": "supply_w", "weather": "outside_c"}
CARBON, PRICE, SUPPLY, WEATHER = range(4)  # their positions
DESTINATION = record_type(
    dict.fromkeys(["cores", "busy_cores", "gpus", "busy_gpus", *READINGS.values()], float)
    | {"number": int, "tasks": int, "fits": bool}
)
READING = record_type({"time": float, "value": float, "site": int, "series": int})
ALL_SENT = -1


class Books(NamedTuple):
    """What the loop reads and writes.

    Attributes
    ----------
    arrivals
        The tasks as a route sees them, in order of submission.
    fits
        ``fits[site, task]`` is whether the site could run the task if it were empty.
    leader
        For each task, the task whose site it must share. Mostly that is itself.
    readings
        The values of all sites' series, in the order in which they become known.
    running
        The positions in `arrivals` of the tasks that are expected to be running, by their expected ends.
    sent_to
        Each task's site.
    last_answer
        The route's last answer, for the message if it is not a site.
    """

    arrivals: np.recarray
    fits: np.ndarray
    leader: np.ndarray
    readings: np.recarray
    running: Heap
    sent_to: np.ndarray
    last_answer: np.ndarray


def send(
    route: Callable,
    tasks: pd.DataFrame,
    clusters: list[Cluster],
    given: list[dict[str, pd.Series]],
    seed: int,
    whole_jobs: bool,
) -> np.ndarray:
    """The number of each task's site, by ``route(task, sites)``. With `whole_jobs`, a job's tasks follow its first."""
    arrivals = _arrivals(tasks, seed)
    books = Books(
        arrivals=arrivals,
        fits=_fits(tasks, clusters),
        leader=_first_of_job(tasks, arrivals.number)
        if whole_jobs and "job" in tasks
        else np.arange(len(tasks)),
        readings=_readings(given),
        running=heap.empty(len(tasks)),
        sent_to=np.zeros(len(tasks), np.int64),
        last_answer=np.zeros(1),
    )
    offer = np.zeros(1, ARRIVAL).view(np.recarray)
    failed = calling.loop_with(_send_all, route, "route", (offer, _destinations(clusters)), books)
    if failed != ALL_SENT:
        answer = "something else" if np.isnan(books.last_answer[0]) else f"{books.last_answer[0]:g}"
        raise PolicyError(
            f"the route {getattr(route, '__name__', '')} must return a site's number, from 0 to {len(clusters) - 1}, "
            f"but gave {answer} for task {failed}"
        )
    return books.sent_to


def _destinations(clusters: list[Cluster]) -> np.recarray:
    """The sites as a route sees them, before any task or reading."""
    sites = np.zeros(len(clusters), DESTINATION).view(np.recarray)
    sites.number = np.arange(len(clusters))
    sites.cores = [cluster.hardware().servers.cores.sum() for cluster in clusters]
    sites.gpus = [cluster.hardware().servers.gpus.sum() for cluster in clusters]
    for field in READINGS.values():
        sites[field] = 0.0 if field == "supply_w" else np.nan
    return sites


def _fits(tasks: pd.DataFrame, clusters: list[Cluster]) -> np.ndarray:
    """Whether each site could run each task. Once any site has GPUs, a task that needs some fits only such sites."""
    fits = np.array([preparing.can_run(tasks, cluster) for cluster in clusters])
    has_gpus = np.array([cluster.has_gpus for cluster in clusters])
    if has_gpus.any():
        fits[~has_gpus] &= workload.column(tasks, "gpus", 0) == 0
    return fits


def _first_of_job(tasks: pd.DataFrame, order: np.ndarray) -> np.ndarray:
    """For each task, the first of its job in this order. For a task without a job, that is itself."""
    job = tasks["job"].to_numpy()[order]
    first = pd.Series(order).groupby(job).transform("first")
    leader = np.arange(len(tasks))
    leader[order] = np.where(first.isna(), order, first)
    return leader


def _arrivals(tasks: pd.DataFrame, seed: int) -> np.recarray:
    """The tasks as a route sees them, in order of submission."""
    arrivals = np.zeros(len(tasks), ARRIVAL)
    defaults: dict[str, float | np.ndarray] = {
        "estimate": workload.column(tasks, "duration", np.nan),
        "priority": 10,
        "deadline": np.inf,
    }
    for name in COLUMNS:
        arrivals[name] = workload.column(tasks, name, defaults.get(name, 0))
    arrivals["now"] = arrivals["submit"]
    arrivals["number"] = np.arange(len(tasks))
    generator = np.random.default_rng([seed, 2])  # unrelated to the sites' own draws
    arrivals["draw"] = generator.random(len(tasks))
    return arrivals[np.argsort(arrivals["submit"], kind="stable")].view(np.recarray)


def _readings(given: list[dict[str, pd.Series]]) -> np.recarray:
    """Every value of every site's series, at the time when it is known: a price at once, and others after their step."""
    parts = [np.zeros(0, READING)]
    for site, own in enumerate(given):
        for name, values in own.items():
            edges, readings = series.steps(values)
            part = np.zeros(len(readings), READING)
            part["time"] = edges[:-1] if name == "price" else edges[1:]
            part["value"] = readings
            part["site"] = site
            part["series"] = list(READINGS).index(name)
            parts.append(part[np.isfinite(readings)])
    every = np.concatenate(parts, dtype=READING)
    return every[np.argsort(every["time"], kind="stable")].view(np.recarray)


def _send_all(route: Callable, offer: np.recarray, sites: np.recarray, books: Books) -> int:
    """Fill in each task's site. Returns `ALL_SENT`, or the task for which the route gave no site."""
    told = 0
    for place in range(len(books.arrivals)):
        stop_if_asked()
        task = books.arrivals[place]
        while told < len(books.readings) and books.readings[told].time <= task.now:
            _tell(books.readings[told], sites)
            told += 1
        _forget_ended(task.now, sites, books)
        chosen = books.sent_to[books.leader[task.number]]
        if books.leader[task.number] == task.number:
            for s in range(len(sites)):
                sites[s].fits = books.fits[s, task.number]
            offer[0] = task
            answer = route(offer[0], sites)
            books.last_answer[0] = answer
            if not (0 <= answer < len(sites) and answer == np.floor(answer)):
                return task.number
            chosen = int(answer)
        books.sent_to[task.number] = chosen
        if books.fits[chosen, task.number]:
            sites[chosen].tasks += 1
            sites[chosen].busy_cores += task.cores
            sites[chosen].busy_gpus += task.gpus
            heap.push(books.running, task.now + task.estimate, place)
    return ALL_SENT


@inlined
def _forget_ended(now: float, sites: Records, books: Books) -> None:
    """Take the tasks that are expected to have ended off their sites' counts."""
    while heap.first(books.running) <= now:
        task = books.arrivals[heap.pop(books.running)]
        site = sites[books.sent_to[task.number]]
        site.tasks -= 1
        site.busy_cores -= task.cores
        site.busy_gpus -= task.gpus
        if site.tasks == 0:  # clear what rounding has left
            site.busy_cores = 0.0
            site.busy_gpus = 0.0


@inlined
def _tell(reading: Record, sites: Records) -> None:
    """Make this its site's last reading of its series."""
    site = sites[reading.site]
    if reading.series == CARBON:
        site.carbon = reading.value
    elif reading.series == PRICE:
        site.price = reading.value
    elif reading.series == SUPPLY:
        site.supply_w = reading.value
    else:
        site.outside_c = reading.value
