"""What a data centre draws after a run's last task, so that a shorter run can be metered to a common end."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from wattbook.battery import JOULES_PER_KWH
from wattbook.core.cluster import Cluster
from wattbook.core.hardware import gpus_w
from wattbook.core.schedule import Schedule, floats, integers
from wattbook.core.site import Surroundings
from wattbook.evaluation import bounds, metering, readings
from wattbook.evaluation.integrating import COLUMNS, COOLING, SERVER, TRANSITION, Draw


class Rest(NamedTuple):
    """The power after a run's last task, as its servers time out or follow their patterns.

    Each power holds from its time to the next, and the last for ever. `bound_w` is with every server asleep.
    """

    times: list[float]
    server_w: list[float]
    cooling_w: list[float]
    switching_j: list[float]
    bound_w: float
    gpu_w: list[float] | None = None  # the GPUs' part of `server_w`, where there are any


def rest_when_asked(schedule: Schedule, cluster: Cluster) -> Callable[[], Rest]:
    """A function that gives the schedule's rest. Few runs need it, so this only keeps the states that reach the end."""
    sleep = floats(schedule.states, "sleep")
    later = sleep >= schedule.end
    states = {
        "server": integers(schedule.states, "server")[later],
        "wake": floats(schedule.states, "wake")[later],
        "sleep": sleep[later],
    }
    return partial(_rest, states, schedule.end, cluster)


def _rest(states: dict[str, np.ndarray], end: float, cluster: Cluster) -> Rest:
    """Meter a schedule without tasks, with a step from each switch to the next, and a second after the last."""
    switches = np.concatenate([[end], states["wake"], states["sleep"]])
    times = np.unique(switches[(switches >= end) & np.isfinite(switches)])
    edges = np.append(times, times[-1] + 1)
    nothing = pd.DataFrame(columns=["task", "server", "start", "end", "cores"], dtype=float)
    idle = Schedule(nothing, pd.DataFrame(states), pd.DataFrame(), edges[0], edges[-1])
    sums, _ = metering.measure(idle, cluster, edges)
    return Rest(
        times=times.tolist(),
        server_w=(sums[:, SERVER] / np.diff(edges)).tolist(),
        cooling_w=(sums[:, COOLING] / np.diff(edges)).tolist(),
        switching_j=sums[:, TRANSITION].tolist(),
        bound_w=bounds.resting_w(cluster).item(),
        gpu_w=_idle_gpus_w(states, times, cluster) if cluster.has_gpus else None,
    )


def _idle_gpus_w(states: dict[str, np.ndarray], times: np.ndarray, cluster: Cluster) -> list[float]:
    """What the GPUs of the awake servers draw from each of the times on."""
    watts = gpus_w(cluster.hardware().servers, 0.0)[states["server"]]
    woken_w = np.bincount(np.searchsorted(times, states["wake"]), watts, len(times) + 1)
    slept_w = np.bincount(np.searchsorted(times, states["sleep"]), watts, len(times) + 1)
    return np.cumsum(woken_w - slept_w)[:-1].tolist()


def with_rest(figures: dict[str, Any], rest: Rest, given: dict[str, pd.Series], end: float) -> dict[str, Any]:
    """A run's figures with its rest added, from the end of its window until `end`, under the `given` series."""
    own_end = figures["window_end"]
    times = np.array(rest.times)
    edges, values = readings.common_steps(own_end, end, times[times < end], given)
    step = np.searchsorted(times, edges[:-1], "right") - 1
    server_w = np.take(rest.server_w, step)
    cooling_w = np.take(rest.cooling_w, step)
    draw = Draw(edges[1:], server_w + cooling_w)
    seconds = np.diff(edges)

    sums = np.zeros((len(seconds), COLUMNS))
    sums[:, SERVER] = server_w * seconds
    sums[:, COOLING] = cooling_w * seconds
    sums[:, TRANSITION] = np.where(edges[:-1] == times[step], np.take(rest.switching_j, step), 0)
    added = readings.totals(readings.Metered(edges, values, sums, draw, {}), Surroundings(given))
    added["bound_kwh"] = rest.bound_w * (end - own_end) / JOULES_PER_KWH
    if rest.gpu_w:
        added["gpu_kwh"] = float(np.take(rest.gpu_w, step) @ seconds) / JOULES_PER_KWH

    longer = figures | {name: figures[name] + amount for name, amount in added.items()}
    longer["peak_w"] = max(figures["peak_w"], float(draw.watts.max()))
    longer["pue"] = readings.pue(longer)
    longer["window_end"] = float(end)
    return longer
