"""The wind as a policy of the slot engine sees it: how many machines it will keep running, slot by slot."""

import numpy as np
import pandas as pd

from wattbook.core import series
from wattbook.core.cluster import Cluster
from wattbook.core.hardware import heat_removal_w
from wattbook.core.workload import SLOT_S
from wattbook.engines.record import Policy
from wattbook.engines.slot.interface import AHEAD
from wattbook.errors import InputError


def green_machines(
    policy: Policy,
    cluster: Cluster,
    supply: pd.Series | None,
    forecast: pd.DataFrame | None,
    first: float,
    last: float,
) -> np.ndarray:
    """For each slot, how many machines the wind is expected to keep running for 1 to `AHEAD` slots.

    The slots begin at the time `first`, and go on as long as the series does, which must be at least until `last`.
    A clairvoyant policy goes by the `supply`, and another by the `forecast`, which by default is persistence.
    The wind runs one machine for each `machine_w`, which by default is a machine's peak power with its cooling.
    """
    if "supply" not in policy.sees:
        return np.zeros((0, AHEAD), np.int32)
    if supply is None and (forecast is None or policy.foresees):
        raise InputError("a power-aware policy needs the wind: give supply (--supply)")
    if policy.foresees:
        watts = _true_watts(supply, first, last)
    elif forecast is None:
        from wattbook.forecast import persistence

        watts = _forecast_watts(persistence(supply), first, last)
    else:
        watts = _forecast_watts(forecast, first, last)

    hardware = cluster.hardware()
    peak_w = hardware.servers[0].peak_w
    machine_w = policy.settings["machine_w"] or peak_w + heat_removal_w(peak_w, hardware.plant)
    lasting_w = np.minimum.accumulate(watts, axis=1)
    return np.minimum(lasting_w // machine_w, cluster.size).astype(np.int32)


def _true_watts(supply: pd.Series, first: float, last: float) -> np.ndarray:
    """A row for each slot, with the supply at the start of each of the `AHEAD` slots from there on."""
    series.over(supply, first, last)
    edges, watts = series.steps(supply)
    slots = int((edges[-1] - first) // SLOT_S)
    times = first + SLOT_S * np.arange(slots + AHEAD)
    step = np.searchsorted(edges, times, "right") - 1
    # Past the series' end, its last value holds.
    in_slot = np.nan_to_num(watts[step.clip(max=len(watts) - 1)])
    return np.lib.stride_tricks.sliding_window_view(in_slot, AHEAD)[:slots]


def _forecast_watts(forecast: pd.DataFrame, first: float, last: float) -> np.ndarray:
    """A row for each slot, with what its latest forecast expects of each of the `AHEAD` slots from there on."""
    if not isinstance(forecast, pd.DataFrame):
        raise InputError(
            "the wind policies take their forecast as a table by horizon, as wb.forecast makes it"
        )
    issued, _ = series.steps(forecast.iloc[:, 0])
    first_due = first + 2 * SLOT_S  # a forecast from the supply's own past begins a step late
    series.over(forecast.iloc[:, 0].rename("forecast"), first_due, max(last, first_due))
    times = first + SLOT_S * np.arange((issued[-1] - first) // SLOT_S)
    latest = np.searchsorted(issued, times, "right") - 1
    horizons_s = forecast.columns.to_numpy(float)
    column = np.searchsorted(horizons_s, SLOT_S * np.arange(1, AHEAD + 1)).clip(max=len(horizons_s) - 1)
    watts = np.nan_to_num(forecast.to_numpy(float))[latest][:, column]
    watts[latest < 0] = 0.0  # before the first forecast, no wind is expected
    return watts
