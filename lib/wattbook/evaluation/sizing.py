"""One schedule under many sizes of supply and battery."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import partial
from itertools import chain

import joblib
import numpy as np
import pandas as pd

from wattbook import progress, stopping
from wattbook.core import series, site
from wattbook.core.cluster import Cluster
from wattbook.core.schedule import Schedule
from wattbook.core.site import Battery, Surroundings
from wattbook.errors import InputError
from wattbook.evaluation import metering, readings

OWN = "the run's"  # the label of the run's own supply or battery, where no others are given
MAX_PAIRS = 1_000_000


def sizing(
    schedule: Schedule,
    cluster: Cluster,
    around: Surroundings,
    supplies: Mapping[Hashable, pd.Series | None] | None,
    batteries: Mapping[Hashable, Battery | None] | None,
    timezone: str,
) -> pd.DataFrame:
    """The table of `Run.sizing`. The schedule is metered once, and only the supply stage repeats."""
    supplies = {OWN: around.series.get("supply")} if supplies is None else supplies
    batteries = {OWN: around.battery} if batteries is None else batteries
    _check(supplies, batteries)
    start = schedule.start
    end = schedule.end
    others = {name: values for name, values in around.series.items() if name != "supply"}
    offers = {label: site.surroundings(timezone, supply=supply).series for label, supply in supplies.items()}
    cuts = [series.over(offer["supply"], start, end)[0] for offer in offers.values() if offer]
    edges, values = readings.common_steps(start, end, np.concatenate([[], *cuts]), others)
    sums, draw = metering.measure(schedule, cluster, edges, values.get("weather"), keeps_draw=True)

    work = progress.Work("sizing", len(supplies) * len(batteries), "pairs")

    def with_each_battery(label: Hashable) -> list[dict[str, object]]:
        _, offered = readings.common_steps(start, end, edges, offers[label])
        supply_w = offered.get("supply", np.zeros(len(sums)))
        found = readings.Metered(edges, values | {"supply": supply_w}, sums, draw, {})
        forecast = dict(around.forecast)
        if supplies[label] is not around.series.get("supply"):
            forecast.pop("supply", None)  # it is a forecast of the run's own supply
        supplied = replace(around, series=others | offers[label], forecast=forecast)
        rows: list[dict[str, object]] = []
        for size, battery in batteries.items():
            sized = replace(supplied, battery=site.record(Battery, battery))
            readings.check(cluster, sized)
            figures = readings.totals(found, sized) | readings.embodied_kg(found, cluster, sized)
            rows.append({"supply": label, "battery": size, **figures})
            work.done += 1
        return rows

    with progress.shown(work):
        tables = stopping.run_all(
            [partial(with_each_battery, label) for label in supplies], joblib.cpu_count()
        )
    return pd.DataFrame(chain(*tables)).set_index(["supply", "battery"]).fillna(0.0)


def _check(supplies: Mapping, batteries: Mapping) -> None:
    for name, given in {"supply": supplies, "battery": batteries}.items():
        if not isinstance(given, Mapping) or not given:
            raise InputError(
                f"sizing takes {name} as a dict with a label for each, as in {{'small': ..., 'none': None}}"
            )
    pairs = len(supplies) * len(batteries)
    if pairs > MAX_PAIRS:
        raise InputError(f"{pairs:,} pairs are over the limit of {MAX_PAIRS:,}")
