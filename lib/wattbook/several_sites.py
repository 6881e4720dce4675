"""Running a policy on several sites."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from wattbook import inspecting, lookahead
from wattbook.core import site
from wattbook.core.setting import Setting
from wattbook.core.site import Sites, Surroundings
from wattbook.engines.record import Policy
from wattbook.errors import InputError, about
from wattbook.one_site import at_cluster, surroundings_in
from wattbook.policies import foresight
from wattbook.runs import RoutedRun, Run


def at_sites(
    setting: Setting,
    sites: Sites,
    chosen: Policy,
    route: str | Callable | None,
    seed: int,
    shared: dict[str, Any],
) -> RoutedRun:
    """Route the tasks, let each site schedule its own, and meter all of them over one window.

    `shared` has the options for all sites, to which each adds its own.
    """
    from wattbook.engines import routing
    from wattbook.policies import routes

    if chosen.engine == "replay":
        raise InputError(f"{chosen.name} replays the log of one cluster, so it cannot honour several sites")
    names = list(sites.clusters)
    options = {}
    arounds = {}
    for name, cluster in sites.clusters.items():
        with about(f"site {name}"):
            options[name] = _site_options(sites, name, shared)
            arounds[name] = surroundings_in(options[name], cluster, setting.timezone)
    given = [around.series for around in arounds.values()]
    rule = routes.resolve(route, names)
    _check_series(names, given, rule)
    _drop_unused_forecasts(options, arounds, chosen, is_shared="forecast" in shared)

    tasks = setting.tasks
    if isinstance(rule, int):
        numbers = np.full(len(tasks), rule)
    else:
        whole_jobs = chosen.engine == "deadline"
        numbers = routing.send(rule, tasks, list(sites.clusters.values()), given, seed, whole_jobs)
    runs = {}
    for number, name in enumerate(names):
        own = setting._replace(tasks=tasks[numbers == number], window=None)
        with about(f"site {name}"):
            runs[name] = at_cluster(own, sites.clusters[name], chosen, seed, options[name])

    foreseen = [foresight.of_route(rule, tasks, given), *(run.foresight for run in runs.values())]
    return RoutedRun(
        policy=runs[names[0]].policy,
        runs=_on_one_window(runs, setting),
        tasks=tasks.copy(deep=False),
        site=pd.Categorical.from_codes(numbers, names),
        foresight=next(filter(None, foreseen), ""),
    )


def _site_options(sites: Sites, name: str, shared: dict[str, Any]) -> dict[str, Any]:
    """One site's own options, with the shared ones that are for it."""
    for option in sites.options[name]:
        if option in shared:
            raise InputError(f"it has its own {option}, so do not give one for all sites too")
    options = shared | sites.options[name]
    if "weather" in shared and sites.follows_weather and not sites.clusters[name].follows_weather:
        del options["weather"]  # it is for the other sites
    return options


def _drop_unused_forecasts(
    options: dict[str, dict[str, Any]], arounds: dict[str, Surroundings], chosen: Policy, is_shared: bool
) -> None:
    """Take the forecast out of the options of each site at which nothing looks at it."""
    unused = [
        name
        for name, own in options.items()
        if "forecast" in own and not lookahead.uses_forecast(chosen, own)
    ]
    if is_shared and len(unused) == len(options):
        return  # it is of no use anywhere, so the first run will refuse it
    for name in unused:
        forecast = options[name].pop("forecast")
        seen = lookahead.series_looked_at(chosen, arounds[name], options[name].get("max_delay_s"))
        if seen:  # the forecast may be unused only because it is wrong
            with about(f"site {name}"):
                lookahead.checked(forecast, chosen, arounds[name], seen)
        if not is_shared:
            logging.getLogger("wattbook").warning(
                "The forecast of site %s is unused in a run whose policy and battery do not look at it.", name
            )


def _on_one_window(runs: dict[str, Run], setting: Setting) -> dict[str, Run]:
    """The sites' runs, each metered from the first submission anywhere to the last end, or as the user set."""
    end = max(setting.new_start, *(run.schedule.end for run in runs.values()))
    metered = {}
    for name, run in runs.items():
        schedule = replace(run.schedule, start=setting.new_start, end=end)
        metered[name] = replace(run, schedule=setting.metered(schedule))
    return metered


def _check_series(names: list[str], given: list[dict[str, pd.Series]], route: int | Callable) -> None:
    """Raise if a total would leave out a site, or if the route reads a series that is not there."""
    for name in site.GOALS:
        lacking = [own_name for own_name, own in zip(names, given, strict=True) if name not in own]
        if lacking and len(lacking) < len(names):
            raise InputError(
                f"site {lacking[0]} has no {name}, so there could be no total; give it to all or to none"
            )
        if lacking and name in inspecting.fields_read(route):
            raise InputError(f"the route needs each site's {name}")
    if "outside_c" in inspecting.fields_read(route) and not all("weather" in own for own in given):
        raise InputError("the route needs each site's weather")
