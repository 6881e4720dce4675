"""Seeded wind with the statistics of a real turbine.

The normal scores of wind speed are a sum of autoregressions with memories from minutes to days, weighted to
the real power's autocorrelation. Quantiles turn them into speeds, and the measured power curve, with its scatter,
into power. There are no seasons and no stops for repair.
"""

import numpy as np
import pandas as pd
from scipy.optimize import nnls
from scipy.signal import lfilter
from scipy.special import ndtr

from wattbook.errors import InputError
from wattbook.inputs import calibration
from wattbook.inputs.calibration import LEVELS, Statistics

STEPS_A_DAY = 144  # of ten minutes
# A memory is an autoregression's correlation from one step to the next. These fade in so many steps.
MEMORIES = np.exp(-1 / np.array([0.5, 3, 18, 72, 288, 1440]))
SCATTER_MEMORY = MEMORIES[2]  # of the power's departure from its curve


def calibrate(turbine: pd.DataFrame) -> Statistics:
    """The statistics of `power_w` and `speed` at ten-minute steps."""
    lags = np.array([0, 1, 2, 3, 6, 12, 18, 36, 72, 144, 288, 576, 1152])
    to_half_m_s = (2 * turbine.speed).round() / 2
    curve = turbine.groupby(to_half_m_s).power_w.agg(["mean", "std"]).dropna().round(-2)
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
    """Generate the wind and the power of a 2 MW turbine like those at La Haute Borne.

    The wind has the real distribution of speeds, and the power has the real autocorrelation and power curve.
    There are no seasons and no stops for repair. `datasets.turbine` gives the data that it is fitted to.

    Parameters
    ----------
    days : float, default 365
        How long the series last.
    seed : int, default 0
        The same seed and days give the same wind.
    start : str, default "2014-06-01"
        The first stamp, in UTC unless it states an offset. The values do not depend on it.

    Returns
    -------
    pandas.DataFrame
        `power_w` and the wind's `speed` in m/s, every ten minutes on a UTC index.

    Examples
    --------
    >>> import wattbook as wb
    >>> wb.generate_wind(days=2).shape
    (288, 2)
    """
    if not 0 < days <= 40_000:
        raise InputError(f"days must be above 0 and at most 40,000, not {days}")
    steps = int(np.ceil(days * STEPS_A_DAY))
    wind = _draw(calibration.bundled("wind"), steps, np.random.default_rng(seed))
    times = pd.date_range(pd.to_datetime(start, utc=True), periods=steps, freq="10min", name="time")
    return wind.set_axis(times)


def _draw(fitted: Statistics, steps: int, rng: np.random.Generator) -> pd.DataFrame:
    scores = np.zeros(steps)
    for weight, memory in zip(fitted["weights"], MEMORIES, strict=True):
        scores += np.sqrt(weight) * _autoregression(memory, steps, rng)
    speed = np.interp(ndtr(scores), LEVELS, fitted["speeds"])
    curve_speeds, means_w, scatters_w = fitted["curve"]
    scatter_w = np.interp(speed, curve_speeds, scatters_w) * _autoregression(SCATTER_MEMORY, steps, rng)
    power_w = np.interp(speed, curve_speeds, means_w) + scatter_w
    return pd.DataFrame({"power_w": power_w.clip(0, fitted["rated_w"]), "speed": speed})


def _autoregression(memory: float, steps: int, rng: np.random.Generator) -> np.ndarray:
    """A stationary AR(1) series of standard normal values, with this correlation between neighbours."""
    shocks = rng.normal(size=steps)
    before_the_first = rng.normal()
    values, _ = lfilter([np.sqrt(1 - memory**2)], [1, -memory], shocks, zi=[memory * before_the_first])
    return values
