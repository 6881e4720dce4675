"""Forecasts of tasks and of wind. By default each learns only from what was over before its first forecast is due.

torch and scikit-learn are imported only when a model is trained, and results are cached by their inputs.
"""

from wattbook.forecast.noise import noisy_truth
from wattbook.forecast.tasks import by_median, by_network
from wattbook.forecast.wind import persistence, rmse, svr

__all__ = ["by_median", "by_network", "noisy_truth", "persistence", "rmse", "svr"]
