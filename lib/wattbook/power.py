"""The power that one awake server draws.

Each model takes the utilisation u first, which is the busy cores over all cores, and returns watts. It may be a number
or an array. All but `fit_polynomial` can be called from a compiled policy.
"""

from typing import Any

import numpy as np

from wattbook.errors import InputError
from wattbook.jit import inlined_array, jitable

# A float or a NumPy array of them. A union would make every caller test which of the two it got back.
Numbers = Any


@inlined_array
def linear(utilisation: Numbers, idle_w: Numbers, peak_w: Numbers) -> Numbers:
    """Power that rises in a straight line from idle to peak.

    ::

        P = idle + (peak - idle)·u

    Parameters
    ----------
    utilisation
        The share u of the cores that are busy, from 0 to 1.
    idle_w, peak_w
        The power with no core busy and with all of them busy, in W.

    Returns
    -------
    float or numpy.ndarray
        The power in W.

    Examples
    --------
    >>> import wattbook as wb
    >>> wb.power.linear(0.5, idle_w=100, peak_w=300)
    200.0
    """
    return idle_w + (peak_w - idle_w) * utilisation


@inlined_array
def fan(utilisation: Numbers, idle_w: Numbers, peak_w: Numbers) -> Numbers:
    """Power on the curve of Fan, Weber and Barroso, which rises fastest at low utilisation.

    ::

        P = idle + (peak - idle)·(2u - u^1.4)

    Parameters
    ----------
    utilisation
        The share u of the cores that are busy, from 0 to 1.
    idle_w, peak_w
        The power with no core busy and with all of them busy, in W.

    Returns
    -------
    float or numpy.ndarray
        The power in W.

    References
    ----------
    Ji et al. (2021), Eq. 2, doi:10.3390/en14092382.

    Examples
    --------
    >>> import wattbook as wb
    >>> round(wb.power.fan(0.5, idle_w=100, peak_w=300), 1)
    224.2
    """
    return linear(2 * utilisation - utilisation**1.4, idle_w, peak_w)


@jitable
def polynomial(utilisation: Numbers, coefficients: Numbers) -> Numbers:
    """Power as a polynomial in the utilisation.

    ::

        P = c0 + c1·u + c2·u² + ...

    Parameters
    ----------
    utilisation
        The share u of the cores that are busy, from 0 to 1. The paper takes it in per cent.
    coefficients
        c0, c1 and so on, each in W, as `fit_polynomial` gives them.

    Returns
    -------
    float or numpy.ndarray
        The power in W.

    References
    ----------
    Globa et al. (2019), Eq. 1, doi:10.5772/intechopen.86874.

    Examples
    --------
    >>> import wattbook as wb
    >>> wb.power.polynomial(0.5, (100, 300, -100))
    225.0
    """
    watts = 0.0 * utilisation
    for i in range(len(coefficients) - 1, -1, -1):
        watts = watts * utilisation + coefficients[i]
    return watts


@jitable
def table(utilisation: Numbers, loads: Numbers, watts: Numbers) -> Numbers:
    """Power on straight lines between measured points.

    Between the points (u0, P0) and (u1, P1)::

        P = P0 + (P1 - P0)·(u - u0) / (u1 - u0)

    Parameters
    ----------
    utilisation
        The share u of the cores that are busy, from 0 to 1.
    loads
        The utilisation at each measured point, rising from 0 to 1.
    watts
        The power at each of those points, in W.

    Returns
    -------
    float or numpy.ndarray
        The power in W.

    Examples
    --------
    >>> import wattbook as wb
    >>> float(wb.power.table(0.75, loads=(0, 0.5, 1), watts=(100, 240, 300)))
    270.0
    """
    # A sum of ramps, because np.interp allocates an array per call in compiled code.
    total = watts[0] + 0.0 * utilisation
    for i in range(1, len(loads)):
        climbed = (utilisation - loads[i - 1]) / (loads[i] - loads[i - 1])
        total = total + (watts[i] - watts[i - 1]) * np.minimum(np.maximum(climbed, 0.0), 1.0)
    return total


def fit_polynomial(loads: Numbers, watts: Numbers, degree: int = 4) -> tuple[float, ...]:
    """Fit the coefficients of `polynomial` to measured points, by least squares.

    Parameters
    ----------
    loads
        The utilisation at each point, from 0 to 1. There must be more different values than `degree`.
    watts
        The power at each point, in W.
    degree
        The highest power of the utilisation.

    Returns
    -------
    tuple of float
        The coefficients in W, with the constant first.

    Examples
    --------
    >>> import wattbook as wb
    >>> coefficients = wb.power.fit_polynomial([0, 0.5, 1], [100, 225, 300], degree=2)
    >>> [round(coefficient) for coefficient in coefficients]
    [100, 300, -100]
    """
    loads = np.array(list(loads), float)
    watts = np.array(list(watts), float)
    if loads.shape != watts.shape or len(set(loads)) <= degree or not np.isfinite(watts).all():
        raise InputError(f"a fit of degree {degree} needs watts for {degree + 1} or more different loads")
    if not ((loads >= 0) & (loads <= 1)).all():
        raise InputError("loads run from 0 to 1; divide percentages by 100")
    return tuple(np.polynomial.polynomial.polyfit(loads, watts, degree).tolist())
