"""Power drawn by one awake server.

Each model takes the utilisation first: busy cores over all cores, from 0 to 1, as a number or an array.
Each returns watts, and can be called from compiled code.
"""

from typing import Any

import numpy as np

from wattbook.errors import InputError
from wattbook.jit import inlined_array, jitable

Numbers = Any  # a float or a NumPy array of them


@inlined_array
def linear(utilisation: Numbers, idle_w: Numbers, peak_w: Numbers) -> Numbers:
    """P = idle + (peak - idle)·u."""
    return idle_w + (peak_w - idle_w) * utilisation


@inlined_array
def fan(utilisation: Numbers, idle_w: Numbers, peak_w: Numbers) -> Numbers:
    """P = idle + (peak - idle)·(2u - u^1.4).

    The curve of Fan, Weber and Barroso, as used in Eq. 2 of Ji et al. (2021), doi:10.3390/en14092382.
    """
    return linear(2 * utilisation - utilisation**1.4, idle_w, peak_w)


@jitable
def polynomial(utilisation: Numbers, coefficients: Numbers) -> Numbers:
    """P = c0 + c1·u + c2·u² + ..., with the constant first and each coefficient in watts.

    Eq. 1 of Globa et al. (2019), doi:10.5772/intechopen.86874, which takes u in per cent.
    """
    watts = 0.0 * utilisation
    for i in range(len(coefficients) - 1, -1, -1):
        watts = watts * utilisation + coefficients[i]
    return watts


@jitable
def table(utilisation: Numbers, loads: Numbers, watts: Numbers) -> Numbers:
    """Straight lines between measured points, with `loads` rising from 0 to 1."""
    # A sum of ramps, because np.interp allocates an array per call in compiled code.
    total = watts[0] + 0.0 * utilisation
    for i in range(1, len(loads)):
        climbed = (utilisation - loads[i - 1]) / (loads[i] - loads[i - 1])
        total = total + (watts[i] - watts[i - 1]) * np.minimum(np.maximum(climbed, 0.0), 1.0)
    return total


def fit_polynomial(loads: Numbers, watts: Numbers, degree: int = 4) -> tuple[float, ...]:
    """The least-squares coefficients for `polynomial` from measured points, with loads from 0 to 1."""
    loads, watts = np.array(list(loads), float), np.array(list(watts), float)
    if loads.shape != watts.shape or len(set(loads)) <= degree or not np.isfinite(watts).all():
        raise InputError(f"a fit of degree {degree} needs watts for {degree + 1} or more different loads")
    if not ((loads >= 0) & (loads <= 1)).all():
        raise InputError("loads run from 0 to 1; divide percentages by 100")
    return tuple(np.polynomial.polynomial.polyfit(loads, watts, degree).tolist())
