"""Forecasts of tasks, of wind, and of carbon, price or supply.

By default each learns only from what was over before its first forecast is due. `noisy_truth` and `known_ahead` are
made from the truth, to ask how good a forecast would have to be.

torch and scikit-learn are imported only when a model is trained, and results are cached by their inputs.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
