"""The M/M/n/K queue: Poisson arrivals, n servers with exponential service, and a limited waiting room.

Every formula takes the same arguments first, as numbers or arrays that broadcast:

load
    Offered load in erlangs: the arrival rate times the mean service time.
servers
    How many requests are served at once, n.
queue
    Waiting places, so that K = servers + queue.

The textbook formula (Eq. 6 of Globa et al. 2019, doi:10.5772/intechopen.86874) overflows near 140 servers
and is 0/0 where load equals servers. These work in logarithms, and cost the same at any size.

`bursts` and `loss_interval` serve to measure a small loss in a simulation or a log.
"""

from typing import Any

import numpy as np
from scipy.special import gammaincc, gammaincinv, gammaln

from wattbook.errors import InputError

Numbers = Any  # a float or a NumPy array of them
MAX_STATES = 100_000_000
_quiet = np.errstate(divide="ignore", invalid="ignore", over="ignore", under="ignore")


def loss_probability(load: Numbers, servers: Numbers, queue: Numbers = 0) -> Numbers:
    """The share of arrivals that find the system full."""
    return np.exp(log_loss_probability(load, servers, queue))


def log_loss_probability(load: Numbers, servers: Numbers, queue: Numbers = 0) -> Numbers:
    """The natural logarithm of the loss probability, which stays finite where the loss itself underflows."""
    return _log_loss(*_checked(load, servers, queue))[()]


def erlang_b(load: Numbers, servers: Numbers) -> Numbers:
    """The loss with no waiting room."""
    return loss_probability(load, servers, 0)


@_quiet
def erlang_c(load: Numbers, servers: Numbers) -> Numbers:
    """The chance of waiting with an endless waiting room: n·B / (n - a + a·B), and 1 at or above capacity."""
    a, n, _ = _checked(load, servers, 0)
    b = np.exp(_log_erlang_b(a, n))
    return np.where(a < n, n * b / (n - a + a * b), 1.0)[()]


def throughput(load: Numbers, servers: Numbers, queue: Numbers = 0, service_s: Numbers = 1.0) -> Numbers:
    """Requests served per second, given the mean service time. By default that is the busy servers."""
    a, n, q = _checked(load, servers, queue)
    return (-a * np.expm1(_log_loss(a, n, q)) / _service(service_s))[()]


@_quiet
def mean_queue(load: Numbers, servers: Numbers, queue: Numbers) -> Numbers:
    """The mean number waiting: the chance that any do, times the mean of a truncated geometric series."""
    a, n, q = _checked(load, servers, queue)
    slope = _log_ratio(a, n)
    any_waiting = np.exp(-np.logaddexp(0, -_log_erlang_b(a, n) - _log_series(slope, q) - q * slope))
    length = (q + 1) / 2 + q * _bend(q * slope) - _bend(slope)
    return np.where((a > 0) & (q > 0), any_waiting * length, 0.0)[()]


@_quiet
def mean_wait(load: Numbers, servers: Numbers, queue: Numbers, service_s: Numbers = 1.0) -> Numbers:
    """The mean wait of admitted requests, by Little's law; by default in units of the mean service time."""
    waiting = mean_queue(load, servers, queue)
    return np.where(waiting > 0, waiting / throughput(load, servers, queue, service_s), 0.0)[()]


@_quiet
def state_probabilities(load: Numbers, servers: Numbers, queue: Numbers = 0) -> np.ndarray:
    """The chance of 0, 1, ..., K requests in the system, along a new last axis, padded with zeros."""
    a, n, q = (values[..., None] for values in _checked(load, servers, queue))
    count = (n + q).max(initial=0) + 1
    if a.size * count > MAX_STATES:
        raise InputError(
            f"servers and queue give {a.size * count:,.0f} states, over the limit of {MAX_STATES:,}"
        )
    k, slope = np.arange(count), _log_ratio(a, n)
    weights = np.where(k < n, _log_poisson(k, n) - _log_poisson(n, n), 0.0) + (k - n) * slope
    weights = np.where(k > n + q, -np.inf, np.where(a > 0, weights, np.where(k == 0, 0.0, -np.inf)))
    weights = np.exp(weights - weights.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def fewest_servers(load: Numbers, loss: Numbers, queue: Numbers = 0) -> Numbers:
    """The fewest servers, at least one, that lose no more than the share `loss`."""
    target = _numbers("loss", loss)
    if not ((target > 0) & (target <= 1)).all():
        raise InputError(
            f"loss must be above 0 and at most 1, not {target[~((target > 0) & (target <= 1))].flat[0]}"
        )
    a, _, q = _checked(load, 1, queue)
    shape = np.broadcast_shapes(a.shape, target.shape)
    a, target, q = (np.broadcast_to(values, shape).ravel() for values in (a, target, q))
    # n servers carry less than n erlangs, and a Chernoff bound on the Poisson tail is always enough.
    low = np.maximum(np.ceil(a * (1 - target)) - 2, 0)
    high = np.ceil(a + np.sqrt(2 * a * np.log(2 / target)) + np.log(2 / target) + 1)
    while len(open_ := np.flatnonzero(high - low > 1)):
        middle = (low[open_] + high[open_]) // 2
        enough = np.exp(_log_loss(a[open_], middle, q[open_])) <= target[open_]
        high[open_[enough]], low[open_[~enough]] = middle[enough], middle[~enough]
    return high.astype(np.int64).reshape(shape)[()]


def bursts(times_s: Numbers, gap_s: float) -> np.ndarray:
    """How many losses each burst holds, given the times of the losses in seconds.

    A full queue tends to lose several arrivals before it drains. A burst ends when none is lost for over `gap_s`
    seconds. Choose that long enough for the queue to forget, such as ten mean service times.
    """
    times = np.sort(_numbers("times_s", times_s), axis=None)
    if not (np.isfinite(times).all() and gap_s >= 0):
        raise InputError("times_s must be finite, and gap_s zero or more")
    firsts = np.flatnonzero(np.diff(times, prepend=-np.inf) > gap_s)
    return np.diff(firsts, append=len(times))


def loss_interval(sizes: Numbers, arrivals: int, usual_size: float, level: float = 0.95) -> dict[str, float]:
    """The share of arrivals that were lost, with a confidence interval that also serves for few losses or none.

    Bursts are taken as independent rare events. The number lost then has the variance Σ size², and each bound is a
    quantile of the gamma distribution with that mean and variance. The upper bound allows for one burst more than
    was seen. Where every burst is one loss, this is the exact interval for a Poisson count.

    Parameters
    ----------
    sizes
        The losses in each burst, as from `bursts`. It may be empty.
    arrivals
        How many requests arrived.
    usual_size
        The mean size to expect of a burst, which a run without losses cannot tell. In an M/M/n/K queue it is about
        1 / (1 - load / servers). The mean of those seen is used if it is larger.
    level
        The confidence level, between 0 and 1.

    Returns
    -------
    `mean`, `low` and `high`, as shares of the arrivals.
    """
    seen = _numbers("sizes", sizes).ravel()
    if not ((seen >= 1).all() and max(seen.sum(), 1) <= arrivals):
        raise InputError("sizes must each be 1 or more, and arrivals at least 1 and at least their sum")
    if not (1 <= usual_size < np.inf and 0 < level < 1):
        raise InputError(
            f"usual_size must be 1 or more and level within 0 to 1, not {usual_size} and {level}"
        )
    tail = (1 - level) / 2
    mean_size = max(usual_size, seen.sum() / max(len(seen), 1))
    further = 2 * mean_size - 1  # of geometric bursts, the mean size of the one that a given loss is in
    low = _gamma_quantile(seen, tail) if len(seen) else 0.0
    high = _gamma_quantile(np.append(seen, further), 1 - tail)
    return {"mean": float(seen.sum() / arrivals), "low": low / arrivals, "high": min(high / arrivals, 1.0)}


def _gamma_quantile(sizes: np.ndarray, share: float) -> float:
    """A quantile of the gamma distribution with mean Σ size and variance Σ size²."""
    scale = (sizes**2).sum() / sizes.sum()
    return float(scale * gammaincinv(sizes.sum() / scale, share))


def _numbers(name: str, values: Numbers) -> np.ndarray:
    try:
        return np.asarray(values, float)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be a number or an array of numbers, not {values!r:.40}") from None


def _service(service_s: Numbers) -> np.ndarray:
    seconds = _numbers("service_s", service_s)
    if not ((seconds > 0) & (seconds < np.inf)).all():
        raise InputError("service_s must be above zero")
    return seconds


def _checked(load: Numbers, servers: Numbers, queue: Numbers) -> tuple[np.ndarray, ...]:
    arrays = []
    for name, given, least, kind in (
        ("load", load, 0, ""),
        ("servers", servers, 1, "whole "),
        ("queue", queue, 0, "whole "),
    ):
        values = _numbers(name, given)
        sound = (values >= least) & (values <= 1e15) & ((values == np.floor(values)) | (not kind))
        if not sound.all():
            raise InputError(
                f"{name} must be a {kind}number from {least} to 1e15, not {values[~sound].flat[0]:g}"
            )
        arrays.append(values)
    try:
        return tuple(np.broadcast_arrays(*arrays))
    except ValueError:
        raise InputError(
            f"load, servers and queue have shapes that do not match: {[a.shape for a in arrays]}"
        ) from None


@_quiet
def _log_loss(a: np.ndarray, n: np.ndarray, q: np.ndarray) -> np.ndarray:
    """With ρ = a/n: 1/loss = ρ^-q / B + (1 + 1/ρ + ... + ρ^(1-q))."""
    slope = _log_ratio(a, n)
    return np.where(a > 0, -np.logaddexp(-_log_erlang_b(a, n) - q * slope, _log_series(slope, q)), -np.inf)


def _log_ratio(a: np.ndarray, n: np.ndarray) -> np.ndarray:
    return np.where(2 * a > n, np.log1p((a - n) / n), np.log(a) - np.log(n))


def _log_series(slope: np.ndarray, q: np.ndarray) -> np.ndarray:
    """log(1 + 1/ρ + ... + ρ^(1-q)) for slope = log ρ."""
    ratio = np.where(slope == 0, q, np.expm1(-q * abs(slope)) / np.expm1(-abs(slope)))
    return np.maximum(slope * (1 - q), 0) + np.log(ratio)


def _bend(x: np.ndarray) -> np.ndarray:
    """1/(1 - e^-x) - 1/x - 1/2, by its series near zero."""
    return np.where(abs(x) < 0.02, x / 12 - x**3 / 720 + x**5 / 30240, -1 / np.expm1(-x) - 1 / x - 0.5)


def _log_erlang_b(a: np.ndarray, n: np.ndarray) -> np.ndarray:
    """B = P(X = n) / P(X ≤ n) for a Poisson X of mean a. Far above capacity both underflow."""
    log_b, excess = np.array(_log_poisson(n, a)), (a - n) / np.sqrt(n)
    near, above = (excess > -9) & (excess <= 4), excess > 4  # further below, P(X ≤ n) rounds to 1
    log_b[near] -= np.log(gammaincc(n[near] + 1, a[near]))
    if above.any():  # Legendre's continued fraction for the incomplete gamma function
        a, n, tail = a[above], n[above], 0.0
        for i in range(24, 0, -1):
            tail = i * np.maximum(n + 1 - i, 0) / (a - n + 2 * i + tail)
        log_b[above] = np.where(a > 2 * n, np.log1p((tail - n) / a), np.log((a - n + tail) / a))
    return log_b


def _log_poisson(k: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """log P(X = k), from Stirling's series and the deviance, so that large terms do not cancel."""
    remainder = np.where(
        k < 20,
        gammaln(k + 1) - (k + 0.5) * np.log(k) + k - np.log(2 * np.pi) / 2,
        (1 / 12 - (1 / 360 - (1 / 1260 - 1 / 1680 / k**2) / k**2) / k**2) / k,
    )
    return np.where(
        k == 0, -mean, k * _log_ratio(mean, k) - (mean - k) - np.log(2 * np.pi * k) / 2 - remainder
    )
