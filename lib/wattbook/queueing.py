"""The M/M/n/K queue: Poisson arrivals, n servers with exponential service, and a limited waiting room.

The formulas are written in the offered load a, the servers n, the waiting places q, the system's size K = n + q, and
ρ = a / n. All three arguments may be numbers, or arrays that broadcast.

The textbook formula (Eq. 6 of Globa et al. 2019, doi:10.5772/intechopen.86874) overflows near 140 servers
and is 0/0 where load equals servers. These work in logarithms, and cost the same at any size.

`bursts` and `loss_interval` serve to measure a small loss in a simulation or a log.
"""

from typing import Any

import numpy as np
from scipy.special import gammaincc, gammaincinv, gammaln

from wattbook.errors import InputError

Numbers = Any  # a float or a NumPy array of them, as in `power`, which takes longer to import
MAX_STATES = 100_000_000
_quiet = np.errstate(divide="ignore", invalid="ignore", over="ignore", under="ignore")


def loss_probability(load: Numbers, servers: Numbers, queue: Numbers = 0) -> Numbers:
    """The share of arrivals that find the system full, and are lost.

    ::

        loss = p(K) = p(0)·ρ^q·a^n / n!

    Parameters
    ----------
    load
        The offered load a in erlangs: the arrival rate times the mean service time.
    servers
        How many requests are served at once, n.
    queue
        The waiting places q.

    Returns
    -------
    float or numpy.ndarray
        The probability. See `state_probabilities` for p.

    References
    ----------
    Globa et al. (2019), Eq. 6, doi:10.5772/intechopen.86874.

    Examples
    --------
    >>> import wattbook as wb
    >>> wb.queueing.loss_probability(load=2, servers=2, queue=[0, 1, 5]).round(3)
    array([0.4  , 0.286, 0.133])
    """
    return np.exp(log_loss_probability(load, servers, queue))


def log_loss_probability(load: Numbers, servers: Numbers, queue: Numbers = 0) -> Numbers:
    """The natural logarithm of `loss_probability`, which stays finite where the loss itself underflows.

    Parameters
    ----------
    load, servers, queue
        The offered load in erlangs, the servers and the waiting places.

    Returns
    -------
    float or numpy.ndarray
        The logarithm, which is minus infinity without load.

    Examples
    --------
    >>> import wattbook as wb
    >>> round(wb.queueing.log_loss_probability(load=1, servers=1000))
    -5913
    """
    return _log_loss(*_checked(load, servers, queue))[()]


def erlang_b(load: Numbers, servers: Numbers) -> Numbers:
    """Erlang's B formula: the share of arrivals that are lost where there is no waiting room.

    ::

        B = (a^n / n!) / (1 + a + a²/2! + ... + a^n / n!)

    Parameters
    ----------
    load, servers
        The offered load a in erlangs, and the servers n.

    Returns
    -------
    float or numpy.ndarray
        The probability.

    Examples
    --------
    >>> import wattbook as wb
    >>> round(float(wb.queueing.erlang_b(load=2, servers=2)), 3)
    0.4
    """
    return loss_probability(load, servers, 0)


@_quiet
def erlang_c(load: Numbers, servers: Numbers) -> Numbers:
    """Erlang's C formula: the chance of having to wait where the waiting room is endless.

    With B from `erlang_b`::

        C = n·B / (n - a + a·B)

    Parameters
    ----------
    load, servers
        The offered load a in erlangs, and the servers n.

    Returns
    -------
    float or numpy.ndarray
        The probability, which is 1 where the load is n or more.

    Examples
    --------
    >>> import wattbook as wb
    >>> round(float(wb.queueing.erlang_c(load=1, servers=2)), 3)
    0.333
    """
    a, n, _ = _checked(load, servers, 0)
    b = np.exp(_log_erlang_b(a, n))
    return np.where(a < n, n * b / (n - a + a * b), 1.0)[()]


def throughput(load: Numbers, servers: Numbers, queue: Numbers = 0, service_s: Numbers = 1.0) -> Numbers:
    """The rate at which requests are served.

    ::

        X = a·(1 - loss) / service time

    Parameters
    ----------
    load, servers, queue
        The offered load a in erlangs, the servers and the waiting places.
    service_s
        The mean service time in s. With the default of 1, the result is also the mean number of busy servers.

    Returns
    -------
    float or numpy.ndarray
        Requests per second.

    Examples
    --------
    >>> import wattbook as wb
    >>> round(float(wb.queueing.throughput(load=2, servers=2, service_s=0.1)), 3)
    12.0
    """
    a, n, q = _checked(load, servers, queue)
    admitted = -np.expm1(_log_loss(a, n, q))
    return (a * admitted / _service(service_s))[()]


@_quiet
def mean_queue(load: Numbers, servers: Numbers, queue: Numbers) -> Numbers:
    """The mean number of requests that are waiting.

    ::

        Lq = 1·p(n + 1) + 2·p(n + 2) + ... + q·p(n + q)

    Parameters
    ----------
    load, servers, queue
        The offered load in erlangs, the servers n and the waiting places q.

    Returns
    -------
    float or numpy.ndarray
        The mean. See `state_probabilities` for p.

    Examples
    --------
    >>> import wattbook as wb
    >>> round(float(wb.queueing.mean_queue(load=2, servers=2, queue=5)), 3)
    2.0
    """
    a, n, q = _checked(load, servers, queue)
    log_rho = _log_ratio(a, n)
    any_waiting = np.exp(-np.logaddexp(0, -_log_erlang_b(a, n) - _log_series(log_rho, q) - q * log_rho))
    # While any wait, their number follows a geometric distribution that is cut off at q.
    length = (q + 1) / 2 + q * _mean_shift(q * log_rho) - _mean_shift(log_rho)
    return np.where((a > 0) & (q > 0), any_waiting * length, 0.0)[()]


@_quiet
def mean_wait(load: Numbers, servers: Numbers, queue: Numbers, service_s: Numbers = 1.0) -> Numbers:
    """The mean wait of the requests that are admitted.

    By Little's law, with Lq from `mean_queue` and X from `throughput`::

        Wq = Lq / X

    Parameters
    ----------
    load, servers, queue
        The offered load in erlangs, the servers and the waiting places.
    service_s
        The mean service time in s. With the default of 1, the wait is in mean service times.

    Returns
    -------
    float or numpy.ndarray
        The wait in s.

    Examples
    --------
    >>> import wattbook as wb
    >>> round(float(wb.queueing.mean_wait(load=2, servers=2, queue=5, service_s=60)), 1)
    69.2
    """
    waiting = mean_queue(load, servers, queue)
    return np.where(waiting > 0, waiting / throughput(load, servers, queue, service_s), 0.0)[()]


@_quiet
def state_probabilities(load: Numbers, servers: Numbers, queue: Numbers = 0) -> np.ndarray:
    """The chance p(k) of finding k requests in the system, for k from 0 to K.

    With p(0) such that they add up to 1::

        p(k) = p(0)·a^k / k!              up to k = n
        p(k) = p(0)·ρ^(k - n)·a^n / n!    beyond

    Parameters
    ----------
    load, servers, queue
        The offered load a in erlangs, the servers n and the waiting places q.

    Returns
    -------
    numpy.ndarray
        The probabilities along a new last axis. Those of smaller systems are padded with zeros.

    Examples
    --------
    >>> import wattbook as wb
    >>> wb.queueing.state_probabilities(load=2, servers=2).round(3)
    array([0.2, 0.4, 0.4])
    """
    a, n, q = (values[..., None] for values in _checked(load, servers, queue))
    count = (n + q).max(initial=0) + 1
    if a.size * count > MAX_STATES:
        raise InputError(
            f"servers and queue give {a.size * count:,.0f} states, over the limit of {MAX_STATES:,}"
        )
    k = np.arange(count)
    # The logarithm of p(k) / p(n).
    log_weights = np.where(k < n, _log_poisson(k, n) - _log_poisson(n, n), 0.0) + (k - n) * _log_ratio(a, n)
    always_empty = np.where(k == 0, 0.0, -np.inf)
    log_weights = np.where(a > 0, log_weights, always_empty)
    log_weights = np.where(k > n + q, -np.inf, log_weights)
    weights = np.exp(log_weights - log_weights.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def fewest_servers(load: Numbers, loss: Numbers, queue: Numbers = 0) -> Numbers:
    """The fewest servers that keep `loss_probability` within a limit, found by bisection.

    Parameters
    ----------
    load
        The offered load in erlangs.
    loss
        The share of arrivals that may be lost, above 0 and at most 1.
    queue
        The waiting places.

    Returns
    -------
    int or numpy.ndarray
        The number of servers, at least one.

    Examples
    --------
    >>> import wattbook as wb
    >>> wb.queueing.fewest_servers(load=[10, 100], loss=0.01)
    array([ 18, 117])
    """
    target = _numbers("loss", loss)
    is_share = (target > 0) & (target <= 1)
    if not is_share.all():
        raise InputError(f"loss must be above 0 and at most 1, not {target[~is_share].flat[0]}")
    a, _, q = _checked(load, 1, queue)
    shape = np.broadcast_shapes(a.shape, target.shape)
    a, target, q = (np.broadcast_to(values, shape).ravel() for values in (a, target, q))
    # n servers carry less than n erlangs, and a Chernoff bound on the Poisson tail is always enough.
    low = np.maximum(np.ceil(a * (1 - target)) - 2, 0)
    high = np.ceil(a + np.sqrt(2 * a * np.log(2 / target)) + np.log(2 / target) + 1)
    unsettled = np.flatnonzero(high - low > 1)
    while len(unsettled):
        middle = (low[unsettled] + high[unsettled]) // 2
        enough = np.exp(_log_loss(a[unsettled], middle, q[unsettled])) <= target[unsettled]
        high[unsettled[enough]] = middle[enough]
        low[unsettled[~enough]] = middle[~enough]
        unsettled = np.flatnonzero(high - low > 1)
    return high.astype(np.int64).reshape(shape)[()]


def bursts(times_s: Numbers, gap_s: float) -> np.ndarray:
    """Group losses into bursts, since a full queue tends to lose several arrivals before it drains.

    Parameters
    ----------
    times_s
        The time of each loss, in s.
    gap_s
        A burst ends when nothing is lost for longer than this, in s. Choose it long enough for the queue to forget,
        such as ten mean service times.

    Returns
    -------
    numpy.ndarray
        The number of losses in each burst, in order of time.

    Examples
    --------
    >>> import wattbook as wb
    >>> wb.queueing.bursts([3, 4, 6, 500, 900, 901], gap_s=10)
    array([3, 1, 2])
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
    dict
        `mean`, `low` and `high`, as shares of the arrivals.

    Examples
    --------
    A run that lost none of a million arrivals still bounds the loss.

    >>> import wattbook as wb
    >>> found = wb.queueing.loss_interval([], arrivals=1_000_000, usual_size=1)
    >>> f"{found['high']:.1e}"
    '3.7e-06'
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


def _at_least(least: int, name: str, given: Numbers, whole: bool) -> np.ndarray:
    values = _numbers(name, given)
    sound = (values >= least) & (values <= 1e15)
    if whole:
        sound &= values == np.floor(values)
    if not sound.all():
        kind = "whole number" if whole else "number"
        raise InputError(f"{name} must be a {kind} from {least} to 1e15, not {values[~sound].flat[0]:g}")
    return values


def _checked(load: Numbers, servers: Numbers, queue: Numbers) -> tuple[np.ndarray, ...]:
    """The formulas' a, n and q, as arrays of one shape. Indexing a result by ``[()]`` makes it a number if they were."""
    arrays = [
        _at_least(0, "load", load, whole=False),
        _at_least(1, "servers", servers, whole=True),
        _at_least(0, "queue", queue, whole=True),
    ]
    try:
        return tuple(np.broadcast_arrays(*arrays))
    except ValueError:
        raise InputError(
            f"load, servers and queue have shapes that do not match: {[a.shape for a in arrays]}"
        ) from None


@_quiet
def _log_loss(a: np.ndarray, n: np.ndarray, q: np.ndarray) -> np.ndarray:
    """With ρ = a/n: 1/loss = ρ^-q / B + (1 + 1/ρ + ... + ρ^(1-q))."""
    log_rho = _log_ratio(a, n)
    log_inverse = np.logaddexp(-_log_erlang_b(a, n) - q * log_rho, _log_series(log_rho, q))
    return np.where(a > 0, -log_inverse, -np.inf)


def _log_ratio(a: np.ndarray, n: np.ndarray) -> np.ndarray:
    """log(a / n), without losing digits where the two are close."""
    return np.where(2 * a > n, np.log1p((a - n) / n), np.log(a) - np.log(n))


def _log_series(log_rho: np.ndarray, q: np.ndarray) -> np.ndarray:
    """log(1 + 1/ρ + ... + ρ^(1-q)), without overflow."""
    ratio = np.where(log_rho == 0, q, np.expm1(-q * abs(log_rho)) / np.expm1(-abs(log_rho)))
    return np.maximum(log_rho * (1 - q), 0) + np.log(ratio)


def _mean_shift(x: np.ndarray) -> np.ndarray:
    """1/(1 - e^-x) - 1/x - 1/2: how far a weight of e^(x·t) moves the mean of t, from 0 to 1, away from the middle."""
    near_zero = x / 12 - x**3 / 720 + x**5 / 30240
    return np.where(abs(x) < 0.02, near_zero, -1 / np.expm1(-x) - 1 / x - 0.5)


def _log_erlang_b(a: np.ndarray, n: np.ndarray) -> np.ndarray:
    """The logarithm of B = P(X = n) / P(X ≤ n), for a Poisson X of mean a."""
    log_b = np.array(_log_poisson(n, a))
    excess = (a - n) / np.sqrt(n)
    near = (excess > -9) & (excess <= 4)  # further below, P(X ≤ n) rounds to 1
    log_b[near] -= np.log(gammaincc(n[near] + 1, a[near]))
    overloaded = excess > 4
    if overloaded.any():
        log_b[overloaded] = _log_erlang_b_overloaded(a[overloaded], n[overloaded])
    return log_b


def _log_erlang_b_overloaded(a: np.ndarray, n: np.ndarray) -> np.ndarray:
    """Far above capacity both probabilities underflow, so use Legendre's continued fraction for their ratio."""
    tail = np.zeros_like(a)
    for i in range(24, 0, -1):
        tail = i * np.maximum(n + 1 - i, 0) / (a - n + 2 * i + tail)
    return np.where(a > 2 * n, np.log1p((tail - n) / a), np.log((a - n + tail) / a))


def _log_poisson(k: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """log P(X = k), from Stirling's series and the deviance, so that large terms do not cancel."""
    # What Stirling's formula leaves out of log k!, exactly for small k and by its series for large.
    exact = gammaln(k + 1) - (k + 0.5) * np.log(k) + k - np.log(2 * np.pi) / 2
    by_series = (1 / 12 - (1 / 360 - (1 / 1260 - 1 / 1680 / k**2) / k**2) / k**2) / k
    remainder = np.where(k < 20, exact, by_series)
    log_p = k * _log_ratio(mean, k) - (mean - k) - np.log(2 * np.pi * k) / 2 - remainder
    return np.where(k == 0, -mean, log_p)
