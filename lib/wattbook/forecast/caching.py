"""The store of trained results, keyed by a function's code and arguments."""

import joblib

from wattbook.paths import CACHE

cached = joblib.Memory(CACHE / "forecasts", verbose=0).cache
