"""How many servers to keep awake for a load that is given, after section 4 of Globa et al. (2019).

`rank` orders the nodes, `nodes_needed` sizes each step, and `patterns` makes the table that `wb.simulate` takes as
`awake`. `adjust` and `autoscale` forecast the load to size for. `total_w` and `shared_w` estimate power without a run.
As in the chapter, a node is a server of the cluster, and a server of the loss formula is one of its cores.
"""

from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from wattbook import queueing
from wattbook.core.cluster import Cluster
from wattbook.errors import InputError, unknown
from wattbook.jit import kernel
from wattbook.policies.headroom import FORECASTS, load_to_keep
from wattbook.policies.monitoring import mean, monitoring_interval, update_correction

SAFETY = 2.5  # the default margin of `autoscale`, in mean errors


def rank(cluster: Cluster) -> pd.DataFrame:
    """Rank the nodes from best to worst, by power and performance together.

    The nodes are listed twice from worst to best: by flops, and by the area under their power curve (Eq. 2)::

        area = ∫ P(CPU) dCPU,  for CPU from 0 to 100 %

    A node's mark is the sum of its two places. Equal values share a place. Equal marks, which the chapter leaves open,
    go to the smaller area and then to the lower number.

    Parameters
    ----------
    cluster
        The cluster, as `wb.read_cluster` gives it.

    Returns
    -------
    pandas.DataFrame
        A row for each node, best first: its `kind`, `cores`, `area` in watts times per cent, `flops` as cores times
        speed, and `mark`. The index is the nodes' numbers, which `wb.simulate` takes as `ranking`.

    References
    ----------
    Globa et al. (2019), doi:10.5772/intechopen.86874, section 4.1.

    Examples
    --------
    >>> import wattbook as wb
    >>> small = {"count": 1, "cores": 2, "idle_w": 100, "peak_w": 400}
    >>> large = {"count": 1, "cores": 8, "idle_w": 100, "peak_w": 300}
    >>> wb.scaling.rank(wb.read_cluster({"servers": [small, large]})).mark.to_dict()
    {1: 4, 0: 2}
    """
    load = np.linspace(0, 1, 2001)
    table = cluster.table()
    areas = np.array([np.trapezoid(kind.power_w(load), 100 * load) for kind in cluster.servers])
    table = table[["kind", "cores"]].assign(area=areas[table.kind], flops=table.cores * table.speed)
    place_by_area = table.area.rank(ascending=False, method="min")
    place_by_flops = table.flops.rank(method="min")
    table["mark"] = (place_by_area + place_by_flops).astype(int)
    return table.sort_values(["mark", "area", "server"], ascending=[False, True, True])


def total_w(cluster: Cluster, nodes: ArrayLike, utilisation: ArrayLike) -> float:
    """Estimate the power of some nodes from their average utilisation, by Eq. 9::

        P = Σ P_j(utilisation_j)

    Parameters
    ----------
    cluster
        The cluster, whose power curves are the P_j.
    nodes
        The numbers of the nodes that are awake. The others count for nothing.
    utilisation
        A share from 0 to 1 for each of those nodes, or one for all. Values beyond that range are clipped.

    Returns
    -------
    float
        Watts, without cooling.

    References
    ----------
    Globa et al. (2019), doi:10.5772/intechopen.86874, section 4.3.

    Examples
    --------
    >>> import wattbook as wb
    >>> cluster = wb.read_cluster({"servers": [{"count": 3, "cores": 4, "idle_w": 100, "peak_w": 300}]})
    >>> wb.scaling.total_w(cluster, nodes=[0, 1], utilisation=0.5)
    400.0
    """
    kinds = cluster.hardware().servers.kind[np.asarray(nodes)]
    loads = np.broadcast_to(np.asarray(utilisation).clip(0, 1), kinds.shape)
    by_kind_w = [cluster.servers[kind].power_w(loads[kinds == kind]).sum() for kind in np.unique(kinds)]
    return float(sum(by_kind_w))


def shared_w(cluster: Cluster, nodes: ArrayLike, busy_cores: float, shares: ArrayLike | None = None) -> float:
    """Estimate the power of some nodes that each get a share of the work, by Eq. 8::

        P = Σ P_j(share_j · busy_cores / cores_j)

    Parameters
    ----------
    cluster
        The cluster, whose power curves are the P_j.
    nodes
        The numbers of the nodes that are awake. The others count for nothing.
    busy_cores
        The work of all of them together, in cores.
    shares
        Each node's share of that work. By default they are equal, as under round robin, which is Eq. 7.

    Returns
    -------
    float
        Watts, without cooling. A node that is given more than its cores counts as full.

    References
    ----------
    Globa et al. (2019), doi:10.5772/intechopen.86874, section 4.3.
    """
    cores = cluster.hardware().servers.cores[np.asarray(nodes)]
    share = 1 / len(cores) if shares is None else np.asarray(shares)
    return total_w(cluster, nodes, busy_cores * share / cores)


def nodes_needed(
    load: ArrayLike, cores: ArrayLike, loss: float, queue: int = 0, spare: int = 0
) -> np.ndarray:
    """Find the fewest nodes that keep the loss of requests within a target, by Eqs. 10 and 11.

    The cores of the first n nodes are the servers of an M/M/c/K queue, and a request takes one core::

        minimise the power of n nodes,  subject to  p_loss(load, cores_1 + ... + cores_n, queue) <= loss

    Power only rises with n, so the fewest nodes are the optimum.

    Parameters
    ----------
    load
        The offered load in erlangs, which is the mean number of cores asked for. One number, or one for each step.
    cores
        Each node's cores, in the order in which nodes are switched on, such as ``rank(cluster).cores``.
    loss
        The share of requests that may be lost.
    queue
        The places in the queue, in requests for one core.
    spare
        Nodes to add to each answer.

    Returns
    -------
    numpy.ndarray
        A number of nodes for each load. Where even all of them are too few, it is all of them.

    References
    ----------
    Globa et al. (2019), doi:10.5772/intechopen.86874, section 4.3.

    Examples
    --------
    >>> import wattbook as wb
    >>> wb.scaling.nodes_needed([1, 10, 100], cores=[8, 8, 8, 8], loss=0.01).tolist()
    [1, 3, 4]
    """
    cores_so_far = np.cumsum(np.asarray(cores))
    cores_needed = queueing.fewest_servers(load, loss, queue)
    needed = np.searchsorted(cores_so_far, cores_needed) + 1
    return np.minimum(needed + spare, len(cores_so_far))


def patterns(nodes: ArrayLike, step_s: float = 60.0, start: float = 0.0, lead_s: float = 0.0) -> pd.DataFrame:
    """Turn a number of nodes for each step into the chapter's scaling patterns {n, start, end}.

    Parameters
    ----------
    nodes
        How many nodes must serve in each step, as from `nodes_needed`.
    step_s
        The length of a step, in seconds.
    start
        When the first step begins, in seconds on the workload's clock.
    lead_s
        How much earlier nodes are switched on, so that they have booted when needed. It is rounded up to whole steps.

    Returns
    -------
    pandas.DataFrame
        A row for each stretch with one number of nodes: `n`, `start` and `end`. `wb.simulate` takes it as `awake`.

    References
    ----------
    Globa et al. (2019), doi:10.5772/intechopen.86874, section 4.3.

    Examples
    --------
    >>> import wattbook as wb
    >>> wb.scaling.patterns([1, 1, 3, 2])
       n  start    end
    0  1    0.0  120.0
    1  3  120.0  180.0
    2  2  180.0  240.0
    """
    counts = paid_nodes(nodes, int(np.ceil(lead_s / step_s)))
    firsts = np.flatnonzero(np.diff(counts, prepend=-1))
    times = start + step_s * np.append(firsts, len(counts))
    return pd.DataFrame({"n": counts[firsts], "start": times[:-1], "end": times[1:]})


class _Reading(NamedTuple):
    """One way to read Eqs. 12 and 13. A difference that is not from the statistical rate is from the adjusted one."""

    errors_from_statistical: bool  # in Eq. 13
    shortfalls_from_statistical: bool  # in Eq. 12
    averages_shortfalls: bool  # if not, Eq. 12 has only the latest


_AS_PRINTED = _Reading(
    errors_from_statistical=False, shortfalls_from_statistical=False, averages_shortfalls=False
)
_CORRECTED = _Reading(
    errors_from_statistical=True, shortfalls_from_statistical=False, averages_shortfalls=True
)


def adjust(
    base: ArrayLike,
    observed: ArrayLike,
    history: int = 5,
    interval: int = 1,
    gain: float = 0.0,
    corrected: bool = True,
    *,
    predicted: Literal["adjusted", "statistical"] | None = None,
    summand: Literal["t", "j"] | None = None,
) -> pd.DataFrame:
    """Adjust a statistical forecast to the observed rate, and look more often while it falls short.

    After each monitoring interval, the next interval (Eq. 12) and its forecast (Eq. 13) are::

        W(t)        = interval · (1 - gain · Σ_j max(0, observed(t) - predicted(t)) / history)
        forecast(t) = base(t) + Σ_j (observed(j) - predicted(j)) / history

    The sums are over the last `history` intervals j. An interval lasts at least one step, and no forecast is below zero.

    As printed, the equations have three faults. Eq. 13 takes its errors from the adjusted forecast, so it recovers only
    half of a lasting change. Eq. 12's summand has the index t where j is meant. And W can fall to zero or below.
    `corrected` chooses whether all three are mended. `predicted` and `summand` each override one part of that choice.

    Parameters
    ----------
    base, observed
        The statistical and the observed rate in each step, in one unit, such as jobs per minute.
    history
        How many intervals the sums run over: the chapter's h.
    interval
        The base monitoring interval, in steps.
    gain
        The chapter's K: the share by which the interval shrinks for each unit of shortfall. With 0 it is fixed.
    corrected
        If true, Eq. 13's errors are from `base`, Eq. 12 averages the shortfalls from the adjusted forecast, and W is
        reported as at least 1. If false, both equations are as printed, and W is reported as the formula gives it.
    predicted
        What the predicted rate means in both sums: the ``"adjusted"`` forecast, or the ``"statistical"`` one, which is
        `base`. By default `corrected` decides.
    summand
        The index in Eq. 12's sum: ``"t"`` repeats the latest shortfall, and ``"j"`` takes each interval's own.
        By default `corrected` decides.

    Returns
    -------
    pandas.DataFrame
        A row for each step: the `forecast` in the unit of the rates, and the `interval` W in force, in steps.

    References
    ----------
    Globa et al. (2019), doi:10.5772/intechopen.86874, section 4.4.

    Examples
    --------
    The rate stays 40 above the statistical one. As printed, the forecast settles halfway.

    >>> import wattbook as wb
    >>> base = [100] * 400
    >>> observed = [140] * 400
    >>> round(wb.scaling.adjust(base, observed).forecast.iloc[-1])
    140
    >>> round(wb.scaling.adjust(base, observed, corrected=False).forecast.iloc[-1])
    120
    """
    base = np.array(base, float)
    observed = np.array(observed, float)
    if base.shape != observed.shape or base.ndim != 1 or not np.isfinite(base + observed).all():
        raise InputError("base and observed must be finite rates, one for each step")
    if history < 1 or interval < 1:
        raise InputError(f"history and interval must be 1 or more, not {history} and {interval}")
    reading = _reading(corrected, predicted, summand)
    forecast, intervals = _adjust(base, observed, history, float(interval), float(gain), reading)
    return pd.DataFrame({"forecast": forecast, "interval": intervals.clip(1) if corrected else intervals})


def _reading(corrected: bool, predicted: str | None, summand: str | None) -> _Reading:
    """The reading that the switches of `adjust` ask for."""
    if predicted not in (None, "adjusted", "statistical"):
        raise unknown("value of predicted", predicted, ["adjusted", "statistical"])
    if summand not in (None, "t", "j"):
        raise unknown("value of summand", summand, ["t", "j"])
    reading = _CORRECTED if corrected else _AS_PRINTED
    if predicted is not None:
        statistical = predicted == "statistical"
        reading = reading._replace(
            errors_from_statistical=statistical, shortfalls_from_statistical=statistical
        )
    if summand is not None:
        reading = reading._replace(averages_shortfalls=summand == "j")
    return reading


@kernel
def _adjust(
    base: np.ndarray, observed: np.ndarray, history: int, interval: float, gain: float, reading: _Reading
) -> tuple[np.ndarray, np.ndarray]:
    """The forecast and the monitoring interval in each step, worked out one interval at a time."""
    forecast = np.empty(len(base))
    intervals = np.empty(len(base))
    errors = np.zeros(history)
    shortfalls = np.zeros(history)
    correction = 0.0
    now = 0
    while now < len(base):
        shortfall = mean(shortfalls) if reading.averages_shortfalls else shortfalls[-1]
        wanted = monitoring_interval(interval, gain, shortfall)  # Eq. 12
        stop = min(now + max(1, round(wanted)), len(base))
        for step in range(now, stop):
            forecast[step] = max(base[step] + correction, 0.0)  # Eq. 13
            intervals[step] = wanted
        seen = mean(observed[now:stop])
        above_base = seen - mean(base[now:stop])
        above_forecast = seen - mean(forecast[now:stop])
        error = above_base if reading.errors_from_statistical else above_forecast
        missed = above_base if reading.shortfalls_from_statistical else above_forecast
        correction = update_correction(errors, shortfalls, error, missed)
        now = stop
    return forecast, intervals


def autoscale(
    load: ArrayLike,
    boot: int = 2,
    hold: int | None = None,
    margin: float | None = None,
    floor: float | None = None,
    *,
    safety: float | None = None,
) -> np.ndarray:
    """Give the load to be ready for in each step, from what was known when the nodes had to start booting.

    This rule is ours, and not the chapter's. It adds a margin from the forecast's own recent errors::

        ready = forecast · (1 + safety · mean relative error)

    The forecast is the smoothed load, carried forward by its trend if that rises. The answer rises at once, and falls by
    at most 3 % a step. Giving any of `hold`, `margin` and `floor` chooses a fixed margin instead::

        ready = max(peak of the last hold steps, floor · median of the last 60) · (1 + margin)

    Parameters
    ----------
    load
        The load in each step, in any unit, such as erlangs. The rule is made for steps of a minute.
    boot
        How many whole steps a node takes to boot.
    hold
        For a fixed margin: the peak is that of so many steps, by default 10.
    margin
        For a fixed margin: the share to add to the peak, by default 0.1.
    floor
        For a fixed margin: the peak counts as at least this share of the last 60 steps' median, by default 0.8.
    safety
        The margin in mean errors of the forecast, by default 2.5. More of it loses fewer requests for more energy.

    Returns
    -------
    numpy.ndarray
        A load for each step, in the unit of `load`. The first ``boot + 1`` steps go by the very first load. Pass it to
        `nodes_needed`, which adds the room for random arrivals. Where jobs take several cores, count whole jobs there.

    Examples
    --------
    The plain rule of the last complete step plus 15 %:

    >>> import wattbook as wb
    >>> wb.scaling.autoscale([100, 200, 100, 100], boot=0, hold=1, margin=0.15, floor=0).round().tolist()
    [115.0, 115.0, 230.0, 115.0]
    """
    seen = np.array(load, float)
    if seen.ndim != 1 or not np.isfinite(seen).all() or (seen < 0).any():
        raise InputError("load must be a finite number, zero or more, for each step")
    if not (boot >= 0 and boot % 1 == 0):
        raise InputError(f"boot must be a whole number of steps, zero or more, not {boot}")
    ahead = int(boot) + 1
    given = {"hold": hold, "margin": margin, "floor": floor}
    fixed = {name: value for name, value in given.items() if value is not None}
    if fixed and safety is not None:
        raise InputError(f"safety does not apply to a fixed margin: leave out it or {', '.join(fixed)}")
    if fixed:
        answers = _with_fixed_margin(seen, **fixed)
    elif safety is None or 0 <= safety < np.inf:
        answers = _with_learnt_margin(seen, ahead, SAFETY if safety is None else float(safety))
    else:
        raise InputError(f"safety must be a finite number, zero or more, not {safety}")
    last_complete = np.maximum(np.arange(len(seen)) - ahead, 0)
    return answers[last_complete]


def _with_fixed_margin(
    load: np.ndarray, hold: float = 10, margin: float = 0.1, floor: float = 0.8
) -> np.ndarray:
    """The answer after each step, by the recent peak."""
    if not (hold >= 1 and hold % 1 == 0 and np.isfinite(margin + floor)):
        raise InputError("hold must be a whole number of steps, 1 or more, and margin and floor finite")
    peak = pd.Series(load).rolling(int(hold), min_periods=1).max().to_numpy()
    if floor:
        usual = pd.Series(load).rolling(60, min_periods=1).median().to_numpy()
        peak = np.maximum(peak, floor * usual)
    return peak * (1 + margin)


@kernel
def _with_learnt_margin(load: np.ndarray, ahead: int, safety: float) -> np.ndarray:
    """The answer after each step, by `load_to_keep`."""
    memory = np.zeros(FORECASTS + ahead)
    answers = np.empty(len(load))
    for step in range(len(load)):
        answers[step] = load_to_keep(load[step], memory, ahead, safety, 1.0)
    return answers


def paid_nodes(nodes: ArrayLike, boot: int = 2) -> np.ndarray:
    """Count the nodes that draw power in each step: those that serve, and those that boot for the next steps.

    Parameters
    ----------
    nodes
        How many nodes must serve in each step.
    boot
        How many whole steps a node takes to boot.

    Returns
    -------
    numpy.ndarray
        For each step, the most nodes that serve in it or in any of the next `boot` steps.

    Examples
    --------
    >>> import wattbook as wb
    >>> wb.scaling.paid_nodes([1, 1, 1, 3, 2], boot=2).tolist()
    [1, 3, 3, 3, 2]
    """
    # A rolling window looks back, and this one must look ahead.
    backwards = pd.Series(np.asarray(nodes)[::-1])
    return backwards.rolling(boot + 1, min_periods=1).max().to_numpy(int)[::-1]
