"""The most that moving work in time could gain."""

from dataclasses import replace

import numpy as np
import pandas as pd

from wattbook.battery import JOULES_PER_KWH
from wattbook.core import series, workload
from wattbook.core.cluster import Cluster, ClusterLike, read_cluster
from wattbook.core.schedule import Schedule, check_is_schedule
from wattbook.errors import InputError
from wattbook.evaluation import bounds, readings
from wattbook.evaluation.loads import loads

# The linear program's steps, beside those of the series.
SHORTEST_STEP_S = 600
MOST_STEPS = 5000


def shifting_bound(
    schedule: Schedule,
    tasks: pd.DataFrame,
    cluster: ClusterLike,
    max_delay_s: float,
    *,
    carbon: pd.Series | None = None,
    price: pd.Series | None = None,
    supply: pd.Series | None = None,
    weather: pd.Series | None = None,
    **unknown: pd.Series,
) -> float:
    """A lower bound on the grid energy, carbon or cost of any schedule that delays tasks by at most a limit.

    Parameters
    ----------
    schedule
        A schedule in which every task starts at once. Its window is the one that counts, so work that is moved
        past its end is free. To count all work, give ``run.until(run.schedule.end + max_delay_s).schedule``.
    tasks
        Its workload. Tasks of `latency` class 0 may be delayed, or all of them where there is no such column.
    cluster
        The cluster that it ran on.
    max_delay_s
        The longest delay in seconds.
    carbon, price
        The grid's carbon intensity in g/kWh, and its price per kWh.
    supply
        Renewable power in W, which is used before the grid.
    weather
        The outside temperature in °C, for a cluster whose cooling follows it.
    **unknown
        A series of any other name is refused with an `InputError`.

    Returns
    -------
    float
        The bound in kg if `carbon` is given, or else in money if `price` is, or else in kWh from the grid.

    Notes
    -----
    In any such schedule, the work that the movable tasks have done by an instant lies between what they did here by
    that instant and by the limit earlier. A linear program picks the best such curve, with work divisible, every
    server and GPU at its most efficient, cooling at a constant PUE or else free, and switching free. Where a price is
    negative, the whole data centre is allowed to run flat out. There is no battery.

    Examples
    --------
    An hour's delay moves 0.1 kWh into a cleaner hour.

    >>> import pandas as pd
    >>> import wattbook as wb
    >>> task = pd.DataFrame({"submit": [0], "duration": [3600], "cores": [1]})
    >>> cluster = wb.read_cluster({"servers": [{"count": 1, "cores": 1, "idle_w": 0, "peak_w": 100}]})
    >>> schedule = wb.simulate(task, cluster).until(7200).schedule
    >>> carbon = pd.Series([400, 100], index=[0, 3600])
    >>> [round(wb.shifting_bound(schedule, task, cluster, delay_s, carbon=carbon), 3) for delay_s in (0, 3600)]
    [0.04, 0.01]
    """
    check_is_schedule(schedule)
    cluster = read_cluster(cluster)
    given = series.named({"carbon": carbon, "price": price, "supply": supply, "weather": weather, **unknown})
    cluster.check_weather("weather" in given)
    step_s = max(SHORTEST_STEP_S, (schedule.end - schedule.start) / MOST_STEPS)
    cuts = np.arange(schedule.start, schedule.end, step_s)
    edges, values = readings.common_steps(schedule.start, schedule.end, cuts, given)
    seconds = np.diff(edges)
    hardware = cluster.hardware()

    least_kwh, most_kwh = _movable_kwh(schedule, tasks, cluster, edges, max_delay_s)
    unmoved_kwh = _least_kwh(schedule, cluster, edges) - np.diff(most_kwh)
    supply_w = series.means(given["supply"], edges) if "supply" in given else 0
    resting_w = hardware.plant.pue * hardware.servers.sleep_w.sum()
    shortfall_kwh = unmoved_kwh + (resting_w - supply_w) * seconds / JOULES_PER_KWH
    cost = _cost_per_kwh(given, edges)
    paid = _least_cost(cost.clip(0), shortfall_kwh, least_kwh, most_kwh)

    most_w = bounds.most_w(hardware, cluster.plants(values.get("weather")))
    at_negative_prices = cost.clip(max=0) @ seconds * most_w / JOULES_PER_KWH
    return float(paid + at_negative_prices)


def _cost_per_kwh(given: dict[str, pd.Series], edges: np.ndarray) -> np.ndarray:
    """What a kWh from the grid counts for in each step: kg of carbon, or else money, or else itself."""
    if "carbon" in given:
        return series.means(given["carbon"], edges) / 1000
    if "price" in given:
        return series.means(given["price"], edges)
    return np.ones(len(edges) - 1)


def _movable_kwh(
    schedule: Schedule, tasks: pd.DataFrame, cluster: Cluster, edges: np.ndarray, max_delay_s: float
) -> tuple[np.ndarray, np.ndarray]:
    """The energy that the movable tasks have used by each edge: with the longest delay, and with none."""
    is_movable = workload.column(tasks, "latency", 0) == 0
    movable = replace(schedule, placements=schedule.placements[is_movable[schedule.placements.task]])
    times = np.union1d(edges, (edges - max_delay_s).clip(edges[0]))
    so_far_kwh = np.append(0, _least_kwh(movable, cluster, times).cumsum())
    return np.interp(edges - max_delay_s, times, so_far_kwh), np.interp(edges, times, so_far_kwh)


def _least_cost(
    cost: np.ndarray, shortfall_kwh: np.ndarray, least_kwh: np.ndarray, most_kwh: np.ndarray
) -> float:
    """Solve the linear program, whose unknowns are the movable energy used by each step's end, and its grid energy.

    In each step, the grid covers the shortfall and the rise in movable energy, and that rise is not negative.
    """
    from scipy import sparse
    from scipy.optimize import linprog

    count = len(cost)
    each = sparse.eye(count)
    rise = each - sparse.eye(count, k=-1)
    movable_limits = zip(np.minimum(least_kwh, most_kwh)[1:], most_kwh[1:], strict=True)
    grid_limits = [(0, None)] * count
    solved = linprog(
        np.append(np.zeros(count), cost),
        A_ub=sparse.block_array([[rise, -each], [-rise, None]]),
        b_ub=np.append(-shortfall_kwh, np.zeros(count)),
        bounds=[*movable_limits, *grid_limits],
    )
    if not solved.success:
        raise InputError(f"the linear program was not solved: {solved.message}")
    return solved.fun


def _least_kwh(schedule: Schedule, cluster: Cluster, edges: np.ndarray) -> np.ndarray:
    """The least energy above rest that the work of cores and GPUs in each step between the edges could take."""
    core_s = np.zeros(len(edges) - 1)
    for load in loads(schedule):
        core_s += _work(load.rows, "cores", edges.clip(load.start, load.end))
    joules = bounds.slopes(cluster, 0.0).min() * core_s
    if cluster.has_gpus:
        has_gpus = [kind.gpus > 0 for kind in cluster.servers]
        joules += bounds.gpu_slopes(cluster, 0.0)[has_gpus].min() * _work(schedule.placements, "gpus", edges)
    return cluster.hardware().plant.pue * joules / JOULES_PER_KWH


def _work(rows: pd.DataFrame, resource: str, edges: np.ndarray) -> np.ndarray:
    """What these rows do with a resource between each two edges, in seconds of one unit at speed 1."""
    if rows.empty:
        return np.zeros(len(edges) - 1)
    rate = workload.column(rows, resource, 0) * workload.column(rows, "speed", 1.0)
    times = np.append(rows["start"], rows["end"])
    order = np.argsort(times)
    total_rate = np.append(rate, -rate)[order].cumsum()
    return series.integrals(times[order], total_rate[:-1], edges)
