"""Which series a run looks ahead at, and so which of the user's forecasts it goes by.

A run may look ahead in three places: in its policy's functions, in the deferral that `max_delay_s` adds to a policy,
and in its battery's dispatch.
"""

import logging
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from wattbook.core import clock, series, site
from wattbook.core.series import Forecast
from wattbook.core.site import Battery, Surroundings
from wattbook.engines.record import Policy
from wattbook.errors import InputError, unknown
from wattbook.evaluation import readings
from wattbook.policies import deferral


def deferring(policy: Policy, given: Collection[str]) -> Policy | None:
    """The policy with the built-in `when` that suits the series so named, or None if none suits them.

    A policy that has one of the built-in deferrals keeps it, and so needs that one's series.
    """
    when = policy.functions.get("when")
    for name, built_in in deferral.BY_SERIES.items():
        if name in given and when in (None, built_in):
            sees = policy.sees | {name}
            if "supply" in given:  # a deferral by carbon or price counts only what the grid gives
                sees |= {"supply"}
            return replace(policy, functions={**policy.functions, "when": built_in}, sees=sees)
    return None


def series_looked_at(
    policy: Policy | None, around: Surroundings, max_delay_s: float | None = None
) -> set[str]:
    """The series whose forecasts a run would go by. The policy is None for a finished schedule."""
    if (
        policy
        and max_delay_s is not None
        and policy.engine == "event"
        and "max_delay_s" not in policy.settings
    ):
        policy = deferring(policy, around.series) or policy
    by_battery = readings.battery_looks_at(around) & set(series.SIGNALS)
    return by_battery | _looked_at_by(policy)


def _looked_at_by(policy: Policy | None) -> frozenset[str]:
    if policy and (policy.engine == "event" or "forecast" in policy.honours):
        return policy.sees
    return frozenset()


def uses_forecast(policy: Policy | None, options: Mapping[str, Any]) -> bool:
    """Whether a run on one cluster with these options of `simulate` would go by some of their `forecast`.

    Of the series it matters only which are given, so they need not have been read yet.
    """
    given = {name: options[name] for name in series.NAMES if options.get(name) is not None}
    around = Surroundings(given, site.record(Battery, options.get("battery")))
    seen = series_looked_at(policy, around, options.get("max_delay_s"))
    forecast = _by_series(options.get("forecast"), seen)
    return not seen.isdisjoint(forecast) if isinstance(forecast, Mapping) else bool(seen)


def _by_series(forecast: object, seen: set[str]) -> object:
    """A table by itself is of the supply, and a series by itself is of the only series that the run looks at."""
    if isinstance(forecast, pd.DataFrame):
        return {"supply": forecast}
    if isinstance(forecast, pd.Series) and len(seen) == 1:
        return dict.fromkeys(seen, forecast)
    return forecast


def checked(
    forecast: object, policy: Policy | None, around: Surroundings, seen: set[str]
) -> Mapping[str, Forecast]:
    """The option `forecast` by the name of each series, for a run that looks at those in `seen`."""
    forecasts = _by_series(forecast, seen)
    if not isinstance(forecasts, Mapping) or not all(
        isinstance(values, pd.Series | pd.DataFrame) for values in forecasts.values()
    ):
        raise InputError("give forecast as a dict of series or tables, such as forecast={'carbon': series}")
    needs_series = policy is None or policy.engine != "slot"
    for name in forecasts:
        if name not in series.SIGNALS:
            raise unknown("series in forecast:", name, series.SIGNALS)
        if needs_series and name not in around.series:
            raise InputError(f"a forecast of {name} needs the {name} itself too, to meter by")
    return forecasts


def share_out(
    forecast: object, policy: Policy | None, around: Surroundings, timezone: str
) -> tuple[dict[str, Forecast], Surroundings]:
    """The forecasts that the policy goes by, and the surroundings with all those that the run goes by.

    The policy must have its deferral already. A forecast of which nothing would be used is refused.
    """
    seen = series_looked_at(policy, around)
    who = policy.name if policy else "a finished schedule"
    if not seen:
        raise InputError(f"{who} cannot honour the option forecast, since it looks at no series")
    forecasts = checked(forecast, policy, around, seen)
    if seen.isdisjoint(forecasts):
        raise InputError(f"{who} cannot honour a forecast of {', '.join(forecasts)}, which it never looks at")
    for name in sorted(forecasts.keys() - seen):  # in a comparison it may be for another row
        logging.getLogger("wattbook").warning("The forecast of %s is unused in a run of %s.", name, who)

    zoned = {name: clock.zoned(values, timezone) for name, values in forecasts.items()}
    for_policy = {name: zoned[name] for name in zoned if name in _looked_at_by(policy)}
    for_run = {name: zoned[name] for name in zoned if name in seen and name in around.series}
    return for_policy, replace(around, forecast=for_run)
