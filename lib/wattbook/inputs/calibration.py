"""What the generators share: the statistics that were fitted to real data, and ways to draw from them."""

import json
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from wattbook.core.series import DAY, HOUR
from wattbook.paths import BUNDLED

Statistics: TypeAlias = dict[str, Any]  # what a `calibrate` function returns; it can be saved as JSON
LEVELS = ndtr(np.linspace(-3.5, 3.5, 29))  # quantile levels, denser in the tails


def bundled(name: str) -> Statistics:
    """The statistics of this name that come with the library."""
    return json.loads((BUNDLED / "calibration" / f"{name}.json").read_text(encoding="utf-8"))


def count_by_hour(seconds: np.ndarray | pd.Series) -> np.ndarray:
    """How many of these times fall in each hour of the day."""
    return np.bincount((seconds % DAY // HOUR).astype(int), minlength=24)


def normal_scores(values: pd.DataFrame | pd.Series) -> pd.DataFrame | pd.Series:
    """Each value replaced by the standard normal quantile of its rank in its column."""
    return ndtri(values.rank() / (len(values) + 1))


def fit_copula(features: pd.DataFrame) -> list[list[float]]:
    """The correlation matrix of a Gaussian copula of these columns. A constant column is independent of the rest."""
    correlation = np.array(normal_scores(features).corr().fillna(0).round(3))
    np.fill_diagonal(correlation, 1)
    return correlation.tolist()


def draw_copula(correlation: list[list[float]], expected: float, rng: np.random.Generator) -> np.ndarray:
    """Quantile levels from a Gaussian copula, with a column for each feature and `expected` rows on average.

    The draw is stratified: n rows have one level from each n-th of every feature's range. So every seed has its
    share of the tails.
    """
    count = int(expected + rng.random())
    scores = rng.multivariate_normal(np.zeros(len(correlation)), correlation, count, check_valid="ignore")
    ranks = scores.argsort(axis=0).argsort(axis=0)
    return (ranks + rng.random(scores.shape)) / max(count, 1)


def arrival_times(shares: np.ndarray, hourly: list[float], first_hour: float, last_hour: float) -> np.ndarray:
    """The seconds by which these shares of a period's arrivals have come.

    `hourly` is the relative rate in each hour of the day, and `first_hour` must be a midnight.
    """
    edges_h = np.append(np.arange(first_hour, last_hour), last_hour)
    arrived = np.append(0, np.cumsum(np.resize(hourly, len(edges_h) - 1) * np.diff(edges_h)))
    return HOUR * np.interp(shares * arrived[-1], arrived, edges_h)
