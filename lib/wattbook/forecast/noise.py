"""The truth with a stated error, to ask how good a forecast would have to be."""

import numpy as np
import pandas as pd

from wattbook.errors import InputError


def noisy_truth(truth: pd.Series, error: float = 0.05, seed: int = 0) -> pd.Series:
    """A forecast that is the series itself plus independent normal noise. A run that uses it is `clairvoyant`.

    Parameters
    ----------
    truth
        Carbon, price or supply. A series with no negative value gets none.
    error
        The noise's standard deviation, as a share of the series' mean size.
    seed
        Seeds the noise.
    """
    if not 0 <= error < np.inf:
        raise InputError(f"error must be a share, zero or more, not {error}")
    noisy = truth + np.random.default_rng(seed).normal(0, error * truth.abs().mean(), len(truth))
    if truth.min() >= 0:
        noisy = noisy.clip(lower=0)
    noisy.attrs = truth.attrs | {"clairvoyant": True}
    return noisy
