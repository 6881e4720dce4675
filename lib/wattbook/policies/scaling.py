"""How many servers to keep awake, after section 4 of Globa et al. (2019), doi:10.5772/intechopen.86874."""

from typing import Literal

import numpy as np
import pandas as pd

from wattbook import queueing
from wattbook.core.cluster import Cluster
from wattbook.errors import InputError, unknown
from wattbook.jit import kernel
from wattbook.policies.headroom import FORECASTS, load_to_keep
from wattbook.policies.monitoring import mean, monitoring_interval, update_correction
from wattbook.power import Numbers

SAFETY = 2.5  # the default margin of `autoscale`, in mean errors


def rank(cluster: Cluster) -> pd.DataFrame:
    """The servers from best to worst, by their places in two lists: area under the power curve, and flops.

    The area is Eq. 2, in watts times per cent, and flops are cores times speed. Equal values share a place.
    Equal marks, which the chapter leaves open, go to the smaller area and then to the lower number.
    """
    load = np.linspace(0, 1, 2001)
    table = cluster.table()
    areas = np.array([np.trapezoid(kind.power_w(load), 100 * load) for kind in cluster.servers])
    table = table[["kind", "cores"]].assign(area=areas[table.kind], flops=table.cores * table.speed)
    place_by_area = table.area.rank(ascending=False, method="min")
    place_by_flops = table.flops.rank(method="min")
    table["mark"] = (place_by_area + place_by_flops).astype(int)
    return table.sort_values(["mark", "area", "server"], ascending=[False, True, True])


def total_w(cluster: Cluster, nodes: Numbers, utilisation: Numbers) -> float:
    """Eq. 9: the power of these servers, each at its own average utilisation or all at the same."""
    kinds = cluster.hardware().servers.kind[np.asarray(nodes)]
    loads = np.broadcast_to(np.clip(utilisation, 0, 1), kinds.shape)
    return float(sum(cluster.servers[kind].power_w(loads[kinds == kind]).sum() for kind in np.unique(kinds)))


def shared_w(cluster: Cluster, nodes: Numbers, busy_cores: float, shares: Numbers = None) -> float:
    """Eq. 8: their power when a scheduler gives each a share of the work. Equal shares are round robin, Eq. 7."""
    cores = cluster.hardware().servers.cores[np.asarray(nodes)]
    return total_w(
        cluster, nodes, busy_cores * (1 / len(cores) if shares is None else np.asarray(shares)) / cores
    )


def nodes_needed(load: Numbers, cores: Numbers, loss: float, queue: int = 0, spare: int = 0) -> Numbers:
    """Eqs. 10-11: how many nodes, taken in order with these `cores`, keep the loss within a target.

    Each core is a server of the queue, and `load` and `queue` count requests for one core. Power only rises
    with the nodes, so the fewest is the optimum. Where even all of them are too few, all are used.
    """
    needed = np.searchsorted(np.cumsum(np.asarray(cores)), queueing.fewest_servers(load, loss, queue)) + 1
    return np.minimum(needed + spare, len(cores))


def patterns(nodes: Numbers, step_s: float = 60.0, start: float = 0.0, lead_s: float = 0.0) -> pd.DataFrame:
    """The scaling patterns {n, start, end} of a node count per step, for ``simulate(..., awake=patterns)``.

    With `lead_s`, nodes are switched on that much earlier, in whole steps, to be booted when needed.
    """
    counts = paid_nodes(nodes, int(np.ceil(lead_s / step_s)))
    firsts = np.flatnonzero(np.diff(counts, prepend=-1))
    times = start + step_s * np.append(firsts, len(counts))
    return pd.DataFrame({"n": counts[firsts], "start": times[:-1], "end": times[1:]})


def adjust(
    base: Numbers,
    observed: Numbers,
    history: int = 5,
    interval: int = 1,
    gain: float = 0.0,
    corrected: bool = True,
    *,
    predicted: Literal["adjusted", "statistical"] | None = None,
    summand: Literal["t", "j"] | None = None,
) -> pd.DataFrame:
    """Eqs. 12-13: a forecast per step that follows the observed rate, and the monitoring interval in force.

    After each interval the forecast becomes `base` plus the mean of the last `history` errors, and the next
    interval is `interval` steps, less the share `gain` for each unit of shortfall. At least one step is taken.

    Parameters
    ----------
    base, observed
        The statistical and the observed rate in each step, in one unit, such as jobs per minute.
    history
        How many intervals the sums run over: h.
    interval
        The base monitoring interval, in steps.
    gain
        K, per unit of the rates.
    corrected
        True takes Eq. 13's errors against `base` and averages Eq. 12's shortfalls against the forecast.
        False follows the printed symbols, as ``predicted="adjusted", summand="t"``, and reports an interval
        below one step as the formula gives it.
    predicted
        What the predicted rate in both sums means, in place of what `corrected` implies. Against the
        ``"adjusted"`` forecast, half of a lasting step is recovered, and against the ``"statistical"`` one all.
    summand
        The index of Eq. 12's summand, likewise: ``"t"`` repeats the latest shortfall, and ``"j"`` takes each.

    Returns
    -------
    A row per step: the `forecast` in the unit of the rates, and the `interval` in steps.
    """
    base = np.array(base, float)
    observed = np.array(observed, float)
    if base.shape != observed.shape or base.ndim != 1 or not np.isfinite(base + observed).all():
        raise InputError("base and observed must be finite rates, one for each step")
    if history < 1 or interval < 1:
        raise InputError(f"history and interval must be 1 or more, not {history} and {interval}")
    if predicted not in (None, "adjusted", "statistical"):
        raise unknown("value of predicted", predicted, ["adjusted", "statistical"])
    if summand not in (None, "t", "j"):
        raise unknown("value of summand", summand, ["t", "j"])
    forecast, intervals = _adjust(
        base,
        observed,
        history,
        float(interval),
        float(gain),
        errors_from_base=predicted == "statistical" if predicted else bool(corrected),
        shortfalls_from_base=predicted == "statistical",
        each_shortfall=summand == "j" if summand else bool(corrected),
    )
    return pd.DataFrame({"forecast": forecast, "interval": intervals.clip(1) if corrected else intervals})


@kernel
def _adjust(
    base: np.ndarray,
    observed: np.ndarray,
    history: int,
    interval: float,
    gain: float,
    errors_from_base: bool,
    shortfalls_from_base: bool,
    each_shortfall: bool,
) -> tuple[np.ndarray, np.ndarray]:
    forecast = np.empty(len(base))
    intervals = np.empty(len(base))
    errors = np.zeros(history)
    shortfalls = np.zeros(history)
    correction = 0.0
    now = 0
    while now < len(base):
        wanted = monitoring_interval(interval, gain, mean(shortfalls) if each_shortfall else shortfalls[-1])
        stop = min(now + max(1, round(wanted)), len(base))
        for step in range(now, stop):
            forecast[step] = max(base[step] + correction, 0.0)
            intervals[step] = wanted
        seen = mean(observed[now:stop])
        above_base = seen - mean(base[now:stop])
        above_forecast = seen - mean(forecast[now:stop])
        error = above_base if errors_from_base else above_forecast
        missed = above_base if shortfalls_from_base else above_forecast
        correction = update_correction(errors, shortfalls, error, missed)
        now = stop
    return forecast, intervals


def autoscale(
    load: Numbers,
    boot: int = 2,
    hold: int | None = None,
    margin: float | None = None,
    floor: float | None = None,
    *,
    safety: float | None = None,
) -> np.ndarray:
    """The load to have ready in each step, decided `boot` steps earlier from the steps then complete.

    It is a forecast plus a margin from that forecast's own recent errors, by `headroom.load_to_keep`. Giving any of
    `hold`, `margin` and `floor` chooses a fixed margin instead, over the recent peak. The plain rule of the last step
    plus 15 % is ``autoscale(load, hold=1, margin=0.15, floor=0)``.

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
    A load for each step, in the unit of `load`. The first ``boot + 1`` steps go by the very first load. Pass it to
    `nodes_needed`, which adds the room for random arrivals, with whole jobs as the servers where jobs take several cores.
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
    if not (hold >= 1 and hold % 1 == 0 and np.isfinite(margin + floor)):
        raise InputError("hold must be a whole number of steps, 1 or more, and margin and floor finite")
    peak = pd.Series(load).rolling(int(hold), min_periods=1).max().to_numpy()
    if floor:
        usual = pd.Series(load).rolling(60, min_periods=1).median().to_numpy()
        peak = np.maximum(peak, floor * usual)
    return peak * (1 + margin)


@kernel
def _with_learnt_margin(load: np.ndarray, ahead: int, safety: float) -> np.ndarray:
    memory = np.zeros(FORECASTS + ahead)
    answers = np.empty(len(load))
    for step in range(len(load)):
        answers[step] = load_to_keep(load[step], memory, ahead, safety, 1.0)
    return answers


def paid_nodes(nodes: Numbers, boot: int = 2) -> np.ndarray:
    """The nodes that draw power in each step: those serving, and those booting for the next steps."""
    return pd.Series(np.asarray(nodes)[::-1]).rolling(boot + 1, min_periods=1).max().to_numpy(int)[::-1]
