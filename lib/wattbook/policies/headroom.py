"""The rule behind `autoscale`, planned or live: a forecast of the load, and a margin from that forecast's own errors.

The constants were chosen on the World Cup's requests before 10 June 1998. Those have no crowds, so generated crowds
and outages were laid over them.
"""

import numpy as np

from wattbook.jit import inlined

# The weight of the latest step in each running mean.
LEVEL_WEIGHT = 0.4
TREND_WEIGHT = 0.1
ERROR_WEIGHT = 0.01
LEVEL_LAG = (1 - LEVEL_WEIGHT) / LEVEL_WEIGHT  # the steps by which the level trails a steady rise
# The share of the last answer's surplus that is kept a minute later. This rides out noise.
KEPT_SURPLUS = 0.8
# The least share of the last answer that is kept then. This rides out an outage, after which traffic returns at once.
KEPT_SHARE = 0.97
# The places in `memory`. From FORECASTS on, it holds the forecasts whose steps are still to come.
STEPS, LEVEL, TREND, ERROR, KEPT, FORECASTS = range(6)


@inlined
def load_to_keep(load: float, memory: np.ndarray, ahead: int, safety: float, step_min: float) -> float:
    """Note one more step's load, and return the load to be ready for `ahead` steps later.

    That is forecast · (1 + safety · error). The forecast is the smoothed load, carried forward by its trend if that
    rises. The error is the running mean of how far the forecasts made `ahead` steps earlier were off, as a share of
    the larger of load and forecast. The answer rises at once. It falls gradually, by at most 3 % a minute.

    Parameters
    ----------
    load
        The latest load, in any unit.
    memory
        ``FORECASTS + ahead`` floats that start at zero, and that only this function changes.
    ahead
        How many steps ahead to look, 1 or more.
    safety
        The margin, in mean errors.
    step_min
        The length of a step in minutes.
    """
    step = int(memory[STEPS])
    memory[STEPS] += 1
    if step == 0:
        memory[LEVEL] = load

    # Score the forecast that was made for this step.
    due = FORECASTS + step % ahead
    if step >= ahead:
        larger = max(load, memory[due])
        error = abs(load - memory[due]) / larger if larger > 0 else 0.0
        memory[ERROR] += ERROR_WEIGHT * (error - memory[ERROR])

    # Smooth the level and the trend, and forecast from them.
    change = LEVEL_WEIGHT * (load - memory[LEVEL])
    memory[LEVEL] += change
    memory[TREND] += TREND_WEIGHT * (change - memory[TREND])
    forecast = memory[LEVEL] + (ahead + LEVEL_LAG) * max(memory[TREND], 0.0)
    memory[due] = forecast

    # Add the margin, and let the answer fall only gradually.
    wanted = forecast * (1 + safety * memory[ERROR])
    surplus = max(memory[KEPT] - wanted, 0.0)
    memory[KEPT] = max(wanted + surplus * KEPT_SURPLUS**step_min, memory[KEPT] * KEPT_SHARE**step_min)
    return memory[KEPT]
