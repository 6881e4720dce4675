"""One schedule under many sizes of supply and battery."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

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

OWN = "the run's"
MAX_PAIRS = 1_000_000


def sizing(
    schedule: Schedule,
    cluster: Cluster,
    around: Surroundings,
    supplies: Mapping[Any, pd.Series | None] | None,
    batteries: Mapping[Any, Battery | None] | None,
    timezone: str,
) -> pd.DataFrame:
    """`Run.sizing`. The schedule is metered once, and only the supply stage repeats."""
    supplies = {OWN: around.series.get("supply")} if supplies is None else supplies
    batteries = {OWN: around.battery} if batteries is None else batteries
    for name, given in {"supply": supplies, "battery": batteries}.items():
        if not isinstance(given, Mapping) or not given:
            raise InputError(
                f"sizing takes {name} as a dict with a label for each, as in {{'small': ..., 'none': None}}"
            )
    if len(supplies) * len(batteries) > MAX_PAIRS:
        raise InputError(f"{len(supplies) * len(batteries):,} pairs are over the limit of {MAX_PAIRS:,}")
    window = schedule.start, schedule.end
    others = {name: values for name, values in around.series.items() if name != "supply"}
    offers = {label: site.surroundings(timezone, supply=supply).series for label, supply in supplies.items()}
    cuts = [series.over(offer["supply"], *window)[0] for offer in offers.values() if offer]
    edges, values = readings.common_steps(*window, np.concatenate([[], *cuts]), others)
    sums, draw = metering.measure(schedule, cluster, edges, values.get("weather"), keeps_draw=True)

    work = progress.Work("sizing", len(supplies) * len(batteries), "pairs")

    def rows(label: Any) -> list[dict[str, Any]]:
        """One supply with each battery."""
        offered = {"supply": np.zeros(len(sums))} | readings.common_steps(*window, edges, offers[label])[1]
        found = readings.Metered(edges, values | offered, sums, draw, {})
        is_own = supplies[label] is around.series.get("supply")  # no other is what its forecast is of
        forecast = {name: values for name, values in around.forecast.items() if is_own or name != "supply"}
        supplied = replace(around, series=others | offers[label], forecast=forecast)
        made = []
        for size, battery in batteries.items():
            own = replace(supplied, battery=site.record(Battery, battery))
            readings.check(cluster, own)
            figures = readings.totals(found, own) | readings.embodied_kg(found, cluster, own)
            made.append({"supply": label, "battery": size} | figures)
            work.done += 1
        return made

    with progress.shown(work):
        tables = stopping.run_all([partial(rows, label) for label in supplies], joblib.cpu_count())
    return pd.DataFrame(chain(*tables)).set_index(["supply", "battery"]).fillna(0.0)
