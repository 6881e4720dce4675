"""Answers to `route`, which picks a task's site. docs/sites.md lists what a route sees of tasks and of sites."""

from collections.abc import Callable

import numpy as np

from wattbook.core.hardware import Record, Records
from wattbook.errors import InputError, unknown
from wattbook.jit import inlined
from wattbook.loading import load


@inlined
def spread(task: Record, sites: Records) -> int:
    """Of the sites that could run the task, the one that would have the smallest share of its cores busy.

    For a task that needs GPUs, their share counts if it is larger. One that fits nowhere goes to a site that has some.
    """
    best = 0
    least = np.inf
    for site in sites:
        share = (site.busy_cores + task.cores) / site.cores
        if task.gpus and site.gpus:
            share = max(share, (site.busy_gpus + task.gpus) / site.gpus)
            if least == np.inf:  # no site has fitted so far
                best = site.number
        if site.fits and share < least:
            best = site.number
            least = share
    return best


@inlined
def has_room(task: Record, site: Record) -> bool:
    """Whether the site is expected to be able to start the task at once."""
    lacks_gpus = task.gpus > 0 and site.gpus > 0 and site.busy_gpus + task.gpus - 1e-9 > site.gpus
    return site.fits and site.busy_cores + task.cores <= site.cores and not lacks_gpus


@inlined
def lowest_with_room(values: np.ndarray, task: Record, sites: Records) -> int:
    """The site with room that has the lowest of these values. If none has room, spread."""
    best = spread(task, sites)
    least = np.inf
    for site in sites:
        if has_room(task, site) and values[site.number] < least:
            best = site.number
            least = values[site.number]
    return best


def cleanest(task: Record, sites: Records) -> int:
    """The site with room whose grid last had the least carbon."""
    return lowest_with_room(sites.carbon, task, sites)


def cheapest(task: Record, sites: Records) -> int:
    """The site with room that has the lowest price."""
    return lowest_with_room(sites.price, task, sites)


ROUTES = {"spread": spread, "carbon": cleanest, "price": cheapest}


def resolve(route: str | Callable | None, sites: list[str]) -> Callable | int:
    """The function that `route` names, or the number of the one site that is to run everything."""
    if route is None:
        return spread
    if callable(route):
        return route
    if isinstance(route, str) and ".py" in route:
        return load(route)
    name = str(route)
    if name in ROUTES and name in sites:
        raise InputError(f"{name!r} is both a route and a site; rename the site")
    if name in sites:
        return sites.index(name)
    if name not in ROUTES:
        raise unknown("route", route, [*ROUTES, *sites])
    return ROUTES[name]
