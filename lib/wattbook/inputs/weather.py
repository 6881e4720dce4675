"""Seeded wind with the statistics of a real turbine.

The normal scores of wind speed are a sum of autoregressions with memories from minutes to days, weighted to
the real power's autocorrelation. Quantiles turn them into speeds, and the measured power curve, with its scatter,
into power. There are no seasons and no stops for repair.
"""

from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import nnls
from scipy.signal import lfilter
from scipy.special import ndtr

from wattbook.errors import InputError
from wattbook.inputs.generating import LEVELS, statistics

MEMORIES = np.exp(-1 / np.array([0.5, 3, 18, 72, 288, 1440]))  # over one step of ten minutes


def calibrate(turbine: pd.DataFrame) -> dict[str, Any]:
    """The statistics of `power_w` and `speed` at ten-minute steps."""
    lags = np.array([0, 1, 2, 3, 6, 12, 18, 36, 72, 144, 288, 576, 1152])
    curve = turbine.groupby((2 * turbine.speed).round() / 2).power_w.agg(["mean", "std"]).dropna().round(-2)
    fitted = {
        "speeds": turbine.speed.quantile(LEVELS).round(2).tolist(),
        "curve": curve.reset_index().to_numpy().T.tolist(),
        "rated_w": round(turbine.power_w.max(), -4),
    }
    real = np.array([turbine.power_w.autocorr(lag) for lag in lags])
    aim = real.copy()
    for _ in range(4):  # the power curve weakens correlation, so aim higher by what is lost
        weights, _ = nnls(MEMORIES ** lags[:, None], aim)
        fitted["weights"] = (weights / weights.sum()).round(4).tolist()
        made = _draw(fitted, 10**6, np.random.default_rng(0)).power_w
        aim += real - [made.autocorr(lag) for lag in lags]
    return fitted


def generate_wind(days: float = 365, seed: int = 0, start: str = "2014-06-01") -> pd.DataFrame:
    """`power_w` and `speed` every ten minutes, like a 2 MW turbine at La Haute Borne."""
    if not 0 < days <= 40_000:
        raise InputError(f"days must be above 0 and at most 40,000, not {days}")
    wind = _draw(statistics("wind"), int(np.ceil(days * 144)), np.random.default_rng(seed))
    return wind.set_axis(
        pd.date_range(pd.to_datetime(start, utc=True), periods=len(wind), freq="10min", name="time")
    )


def _draw(fitted: dict[str, Any], count: int, rng: np.random.Generator) -> pd.DataFrame:
    def wandering(memory: float) -> np.ndarray:
        return lfilter(
            [np.sqrt(1 - memory**2)], [1, -memory], rng.normal(size=count), zi=[memory * rng.normal()]
        )[0]

    scores = sum(
        np.sqrt(weight) * wandering(memory)
        for weight, memory in zip(fitted["weights"], MEMORIES, strict=True)
    )
    speed, (speeds, means, scatter) = np.interp(ndtr(scores), LEVELS, fitted["speeds"]), fitted["curve"]
    power = np.interp(speed, speeds, means) + np.interp(speed, speeds, scatter) * wandering(MEMORIES[2])
    return pd.DataFrame({"power_w": power.clip(0, fitted["rated_w"]), "speed": speed})
