"""How many servers to keep awake, after section 4 of Globa et al. (2019), doi:10.5772/intechopen.86874."""

import numpy as np
import pandas as pd

from wattbook import queueing
from wattbook.core.cluster import Cluster
from wattbook.errors import InputError
from wattbook.jit import kernel
from wattbook.policies.monitoring import load_to_keep, mean, monitoring_interval, update_correction
from wattbook.power import Numbers


def rank(cluster: Cluster) -> pd.DataFrame:
    """The servers from best to worst, by their places in two lists: area under the power curve, and flops.

    The area is Eq. 2, in watts times per cent, and flops are cores times speed. Equal values share a place.
    Equal marks, which the chapter leaves open, go to the smaller area and then to the lower number.
    """
    load, table = np.linspace(0, 1, 2001), cluster.table()
    areas = np.array([np.trapezoid(kind.power_w(load), 100 * load) for kind in cluster.servers])
    table = table[["kind", "cores"]].assign(area=areas[table.kind], flops=table.cores * table.speed)
    table["mark"] = (table.area.rank(ascending=False, method="min") + table.flops.rank(method="min")).astype(
        int
    )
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
) -> pd.DataFrame:
    """Eqs. 12-13: a forecast per step that follows the observed rate, and the monitoring interval in force.

    After each interval the forecast becomes `base` plus the mean of the last `history` errors, and the next
    interval is `interval` steps, less the share `gain` for each unit of mean shortfall.

    As printed, Eq. 13 takes errors against the adjusted forecast, so that it recovers half of a lasting step,
    and Eq. 12 repeats the latest shortfall and can reach zero or less (one step is then taken all the same).
    Corrected, errors are against `base`, and the interval uses each shortfall and is at least one step.
    """
    base, observed = np.asarray(base, float), np.asarray(observed, float)
    if base.shape != observed.shape or base.ndim != 1 or not np.isfinite(base + observed).all():
        raise InputError("base and observed must be finite rates, one for each step")
    if history < 1 or interval < 1:
        raise InputError(f"history and interval must be 1 or more, not {history} and {interval}")
    forecast, intervals = _adjust(
        base.copy(), observed.copy(), history, float(interval), float(gain), bool(corrected)
    )
    return pd.DataFrame({"forecast": forecast, "interval": intervals})


@kernel
def _adjust(
    base: np.ndarray, observed: np.ndarray, history: int, interval: float, gain: float, corrected: bool
) -> tuple[np.ndarray, np.ndarray]:
    forecast = np.empty(len(base))
    intervals = np.empty(len(base))
    errors = np.zeros(history)
    shortfalls = np.zeros(history)
    correction = 0.0
    now = 0
    while now < len(base):
        wanted = monitoring_interval(interval, gain, mean(shortfalls) if corrected else shortfalls[-1])
        stop = min(now + max(1, round(wanted)), len(base))
        for step in range(now, stop):
            forecast[step] = max(base[step] + correction, 0.0)
            intervals[step] = max(wanted, 1.0) if corrected else wanted
        seen = mean(observed[now:stop])
        missed = seen - mean(forecast[now:stop])
        correction = update_correction(
            errors, shortfalls, seen - mean(base[now:stop]) if corrected else missed, missed
        )
        now = stop
    return forecast, intervals


def autoscale(
    load: Numbers, boot: int = 2, hold: int = 10, margin: float = 0.1, floor: float = 0.8
) -> np.ndarray:
    """The load to have ready in each step, decided `boot` steps earlier from the steps then complete.

    It is the highest load of the last `hold` steps plus a `margin` in proportion. It stays above `floor` times
    the last hour's median, since traffic returns at once after an outage. Pass it to `nodes_needed`, with whole
    jobs as the servers where jobs take several cores. The defaults were chosen on May 1998 of the World Cup
    trace, with generated crowds laid over it, since that month has none.
    """
    seen = np.array(load, float)
    if seen.ndim != 1 or not np.isfinite(seen).all() or hold < 1 or boot < 0:
        raise InputError("load must be a finite number for each step, hold 1 or more, and boot zero or more")
    return _autoscale(seen, int(boot), int(hold), float(margin), float(floor))


@kernel
def _autoscale(load: np.ndarray, boot: int, hold: int, margin: float, floor: float) -> np.ndarray:
    ready = np.empty(len(load))
    for step in range(len(load)):
        complete = max(step - boot, 1)  # the first steps go by the very first load
        ready[step] = load_to_keep(load[:complete], hold, margin, floor)
    return ready


def paid_nodes(nodes: Numbers, boot: int = 2) -> np.ndarray:
    """The nodes that draw power in each step: those serving, and those booting for the next steps."""
    return pd.Series(np.asarray(nodes)[::-1]).rolling(boot + 1, min_periods=1).max().to_numpy(int)[::-1]
