"""What a schedule comes to: the meter's energy, the supply that covers it, and its carbon and cost."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from wattbook.battery import JOULES_PER_KWH
from wattbook.core import series, site
from wattbook.core.cluster import Cluster, ClusterLike, read_cluster
from wattbook.core.schedule import Schedule, check_is_schedule
from wattbook.core.site import Battery, Embodied, Surroundings
from wattbook.errors import InputError
from wattbook.evaluation import metering
from wattbook.evaluation.integrating import (
    BUSY,
    COOLING,
    OVERLOADED,
    PEAK,
    SERVER,
    TRANSITION,
    UNSERVED,
    Draw,
)

MAX_STEPS = 10_000_000
YEAR_S = 365.25 * series.DAY
POWER = ["server_w", "cooling_w", "transition_w"]
USE = ["busy_cores", "awake_servers", "unserved_cores", "overloaded_servers"]


class Metered(NamedTuple):
    """A window in steps: their `edges`, each series' `values` in them, the meter's `sums`, and the `draw`.

    `prepared` is where the supply stage keeps what it can use again.
    """

    edges: np.ndarray
    values: dict[str, np.ndarray]
    sums: np.ndarray
    draw: Draw
    prepared: dict


def meter(
    schedule: Schedule,
    cluster: ClusterLike,
    carbon: pd.Series | None = None,
    price: pd.Series | None = None,
    supply: pd.Series | None = None,
    *,
    weather: pd.Series | None = None,
    battery: Battery | None = None,
    embodied: Embodied | None = None,
) -> pd.Series:
    """Meter any schedule: its energy and peak power, and with series its carbon, cost and sources of power.

    Energy is the exact integral of power over the schedule's window. The meter reads only the schedule and the
    cluster, so it judges a schedule that was made elsewhere as it does one of ours.

    Parameters
    ----------
    schedule
        What ran where and when, and when each server was awake.
    cluster
        A cluster, its file, its dict or a bundled name.
    carbon, price
        The grid's carbon intensity in g/kWh, and its price per kWh. They apply to the energy from the grid.
    supply
        Renewable power in W. It splits the total into renewable and grid energy, and what is left is curtailed.
    weather
        The outside temperature in °C, for a cluster whose cooling follows it.
    battery
        A `Battery` between the supply, the grid and the load.
    embodied
        The carbon from making the equipment, as an `Embodied`.

    Returns
    -------
    pandas.Series
        `server_kwh`, `cooling_kwh`, `transition_kwh` (switching), their sum `total_kwh`, `peak_w` and `pue`. Each
        series, a battery, GPUs and use profiles add their figures, under the names that they have in a run's summary.

    Examples
    --------
    Half of one server is busy for an hour.

    >>> import pandas as pd
    >>> import wattbook as wb
    >>> tasks = pd.DataFrame({"submit": [0], "duration": [3600], "cores": [2]})
    >>> cluster = {"servers": [{"count": 1, "cores": 4, "idle_w": 100, "peak_w": 300}]}
    >>> schedule = wb.simulate(tasks, cluster).schedule
    >>> carbon = pd.Series([400, 200], index=[0, 1800])
    >>> wb.meter(schedule, cluster, carbon)[["total_kwh", "carbon_kg", "peak_w"]].round(3).to_dict()
    {'total_kwh': 0.2, 'carbon_kg': 0.06, 'peak_w': 200.0}
    """
    check_is_schedule(schedule)
    around = site.surroundings(
        "UTC", battery, embodied, carbon=carbon, price=price, supply=supply, weather=weather
    )
    cluster = read_cluster(cluster)
    check(cluster, around)
    return pd.Series(readings(schedule, cluster, around))


def check(cluster: Cluster, around: Surroundings) -> None:
    """Raise if the cluster or the battery lacks a series, or could not honour one."""
    cluster.check_weather("weather" in around.series)
    if around.battery:
        from wattbook.evaluation import supply

        supply.check(around)


def battery_looks_at(around: Surroundings) -> set[str]:
    """The series whose forecasts the battery goes by."""
    if around.battery is None:
        return set()
    from wattbook.evaluation import supply

    return supply.looks_at(around.battery, around.series)


def readings(schedule: Schedule, cluster: Cluster, around: Surroundings) -> dict[str, float]:
    """What `meter` gives, as a dict, for arguments that are already checked."""
    found = metered(schedule, cluster, around)
    figures = totals(found, around) | embodied_kg(found, cluster, around)
    figures |= {"peak_w": found.sums[:, PEAK].max(initial=0), "pue": pue(figures)}
    if cluster.has_gpus:
        figures |= metering.gpu_use(schedule, cluster)
    if schedule.usage is not None:
        asked, unserved, overloaded = found.sums[:, [BUSY, UNSERVED, OVERLOADED]].sum(axis=0) / 3600
        has_speeds = "speed" in schedule.placements
        figures["core_hours"] = metering.work_done(schedule, cluster) if has_speeds else asked - unserved
        figures["unserved_core_hours"] = unserved
        figures["overloaded_server_hours"] = overloaded
    return {name: float(value) for name, value in figures.items()}


def metered(
    schedule: Schedule, cluster: Cluster, around: Surroundings, cuts: ArrayLike = (), keeps_draw: bool = False
) -> Metered:
    """Meter a schedule, with an edge at every step of the series and at the further times `cuts`.

    The draw is empty unless the supply stage needs it, or it is asked for.
    """
    edges, values = common_steps(schedule.start, schedule.end, cuts, around.series)
    keeps_draw = keeps_draw or _has_supply_or_battery(values, around)
    sums, draw = metering.measure(schedule, cluster, edges, values.get("weather"), keeps_draw)
    return Metered(edges, values, sums, draw, {})


def common_steps(
    start: float, end: float, cuts: ArrayLike, given: dict[str, pd.Series]
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """A window's edges at every cut and every step of the series, and each series' values between them."""
    if start < end and not given and not np.size(cuts):
        return np.array([start, end], float), {}
    steps = {name: series.over(values, start, end) for name, values in given.items()}
    edges_of_series = [own_edges for own_edges, _ in steps.values()]
    # A stable sort merges runs that are in order already, as each series' edges are.
    times = np.sort(np.concatenate([[start, end], cuts, *edges_of_series]), kind="stable")
    edges = times[np.append(True, times[1:] > times[:-1])]
    return edges, {name: _in_finer_steps(values, own, edges) for name, (own, values) in steps.items()}


def _in_finer_steps(values: np.ndarray, own_edges: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Values that hold between their own edges, repeated for each step between finer ones."""
    if len(own_edges) == len(edges):
        return values.copy()
    return values.repeat(np.diff(np.searchsorted(edges, own_edges)))


def _has_supply_or_battery(values: dict[str, np.ndarray], around: Surroundings) -> bool:
    return "supply" in values or around.battery is not None


def amounts(found: Metered, around: Surroundings) -> dict[str, np.ndarray]:
    """For each step, the energy, its carbon and cost, and where it came from."""
    total_kwh = found.sums[:, SERVER : TRANSITION + 1].sum(axis=1) / JOULES_PER_KWH
    grid_kwh = total_kwh
    sources = {}
    if _has_supply_or_battery(found.values, around):
        from wattbook.evaluation import supply

        flows_j = supply.flows(found.draw, found.edges, found.values, around, found.prepared)
        flows_kwh = flows_j / JOULES_PER_KWH
        flows_kwh[:, supply.GRID] += found.sums[:, TRANSITION] / JOULES_PER_KWH
        grid_kwh = flows_kwh[:, supply.GRID]
        names = supply.FLOWS if around.battery else supply.FLOWS[: supply.CHARGED]
        sources = {f"{name}_kwh": flows_kwh[:, place] for place, name in enumerate(names)}
    each = {"total_kwh": total_kwh}
    if "carbon" in found.values:
        each["carbon_kg"] = grid_kwh * found.values["carbon"] / 1000
    if "price" in found.values:
        each["cost"] = grid_kwh * found.values["price"]
    return each | sources


def totals(found: Metered, around: Surroundings) -> dict[str, float]:
    """The readings that add up over time."""
    server, cooling, transition = found.sums[:, [SERVER, COOLING, TRANSITION]].sum(axis=0) / JOULES_PER_KWH
    figures = {"server_kwh": server, "cooling_kwh": cooling, "transition_kwh": transition}
    figures |= {name: values.sum() for name, values in amounts(found, around).items()}
    if around.battery:  # rounding may leave an empty store, or no loss, below zero
        figures["stored_kwh"] = max(figures["stored_kwh"], 0.0)
        lost_kwh = figures["charged_kwh"] - figures["discharged_kwh"] - figures["stored_kwh"]
        figures["battery_loss_kwh"] = max(lost_kwh, 0.0)
    return {name: float(value) for name, value in figures.items()}


def embodied_kg(found: Metered, cluster: Cluster, around: Surroundings) -> dict[str, float]:
    """The window's share of the carbon from making the equipment, where that is given."""
    made = around.embodied
    if made is None:
        return {}
    years = (found.edges[-1] - found.edges[0]) / YEAR_S
    kg = {}
    if made.server_kg is not None and made.server_years:
        kg["embodied_servers_kg"] = cluster.size * made.server_kg * years / made.server_years
    if made.battery_kg_per_kwh is not None and made.battery_years:
        capacity_kwh = around.battery.kwh if around.battery else 0.0
        kg["embodied_battery_kg"] = capacity_kwh * made.battery_kg_per_kwh * years / made.battery_years
    if made.supply_g_per_kwh is not None:
        offered_kwh = np.sum(found.values.get("supply", 0.0) * np.diff(found.edges)) / JOULES_PER_KWH
        kg["embodied_supply_kg"] = offered_kwh * made.supply_g_per_kwh / 1000
    return kg | {"embodied_kg": sum(kg.values())}


def joint_peak_w(sites: list[tuple[Schedule, Cluster, Surroundings]]) -> float:
    """The most that several sites draw at one instant of the window that they share."""
    draws = [metered(schedule, cluster, around, keeps_draw=True).draw for schedule, cluster, around in sites]
    ends = np.unique(np.concatenate([draw.ends for draw in draws]))
    total_w = np.zeros(len(ends))
    for draw in draws:
        total_w += draw.watts[np.searchsorted(draw.ends, ends)]
    return float(total_w.max(initial=0))


def pue(figures: dict[str, float]) -> float:
    """Power usage effectiveness, without switching."""
    return 1 + figures["cooling_kwh"] / figures["server_kwh"] if figures["server_kwh"] else 1.0


def power_over_time(
    schedule: Schedule, cluster: ClusterLike, step_s: float = 60.0, weather: pd.Series | None = None
) -> pd.DataFrame:
    """A schedule's mean power, busy cores and awake servers in equal steps of time.

    Parameters
    ----------
    schedule
        What ran where and when, and when each server was awake.
    cluster
        A cluster, its file, its dict or a bundled name.
    step_s
        The length of a step in seconds. The last step may be shorter.
    weather
        The outside temperature in °C, for a cluster whose cooling follows it.

    Returns
    -------
    pandas.DataFrame
        A row of means for each step, indexed by its start in seconds. `server_w`, `cooling_w`, `transition_w`
        (switching) and their sum `total_w` are in W. The other columns are `busy_cores`, `awake_servers`,
        `unserved_cores` and `overloaded_servers`.

    Examples
    --------
    >>> import pandas as pd
    >>> import wattbook as wb
    >>> tasks = pd.DataFrame({"submit": [0, 0], "duration": [3600, 1800], "cores": [2, 2]})
    >>> cluster = {"servers": [{"count": 1, "cores": 4, "idle_w": 100, "peak_w": 300}]}
    >>> schedule = wb.simulate(tasks, cluster).schedule
    >>> wb.power_over_time(schedule, cluster, step_s=1800)[["total_w", "busy_cores"]]
            total_w  busy_cores
    time
    0.0       300.0         4.0
    1800.0    200.0         2.0
    """
    check_is_schedule(schedule)
    cluster = read_cluster(cluster)
    around = site.surroundings(weather=weather)
    check(cluster, around)
    edges = _even_edges(schedule, step_s)
    found = metered(schedule, cluster, around, edges)
    integrals = _in_coarser_steps(found.sums[:, :PEAK], found.edges, edges)
    means = integrals / np.diff(edges)[:, None]
    table = pd.DataFrame(means, pd.Index(edges[:-1], name="time"), [*POWER, *USE])
    table.insert(len(POWER), "total_w", table[POWER].sum(axis=1))
    return table


def flows_over_time(
    schedule: Schedule, cluster: Cluster, around: Surroundings, step_s: float
) -> pd.DataFrame:
    """The `amounts` in each step, indexed by its start. `stored_kwh` is what the battery holds at the step's end."""
    edges = _even_edges(schedule, step_s)
    found = metered(schedule, cluster, around, edges)
    each = {
        name: _in_coarser_steps(values, found.edges, edges) for name, values in amounts(found, around).items()
    }
    if around.battery:
        each["stored_kwh"] = each["stored_kwh"].cumsum().clip(0)
    return pd.DataFrame(each, pd.Index(edges[:-1], name="time"))


def _even_edges(schedule: Schedule, step_s: float) -> np.ndarray:
    span = schedule.end - schedule.start
    if not step_s > 0 or span / step_s > MAX_STEPS:
        raise InputError(f"step_s must be above zero and give at most {MAX_STEPS:,} steps, not {step_s}")
    starts = schedule.start + step_s * np.arange(np.ceil(span / step_s))
    return np.append(starts[starts < schedule.end], schedule.end)


def _in_coarser_steps(rows: np.ndarray, own_edges: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Rows that lie between their own edges, added up between some of those edges."""
    if len(own_edges) == len(edges):
        return rows
    return np.add.reduceat(rows, np.searchsorted(own_edges, edges[:-1]))
