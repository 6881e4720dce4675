import mpmath
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import wattbook as wb
from cases import servers
from wattbook import queueing

mpmath.mp.dps = 50


def exact(load, n, queue):
    """Loss, mean queue, throughput and Erlang B, by summing the chain's weights relative to state n."""
    a, below, term = mpmath.mpf(load), mpmath.mpf(1), mpmath.mpf(1)
    if load < n:
        below = mpmath.gammainc(n + 1, a, regularized=True) if n < 2000 else 1 - tail(a, n)
        below /= mpmath.exp(n * mpmath.log(a) - a - mpmath.loggamma(n + 1))
    else:
        for k in range(n, 0, -1):
            term *= k / a
            below += term
            if term < 1e-25:
                break
    waiting = [(a / n) ** j for j in range(queue + 1)]
    total = below + sum(waiting[1:])
    return (
        waiting[-1] / total,
        sum(j * w for j, w in enumerate(waiting)) / total,
        a * (1 - waiting[-1] / total),
        1 / below,
    )


def tail(a, n):
    term, total = mpmath.exp(n * mpmath.log(a) - a - mpmath.loggamma(n + 1)), 0
    while term > 1e-25:
        n += 1
        term *= a / n
        total += term
    return total


@pytest.mark.parametrize(
    ("load", "n", "queue", "loss"),
    [
        (6, 20, 5, 9.051899286961e-9),
        (9, 10, 20, 8.772084480502e-3),
        (20, 20, 5, 8.854584586364e-2),
        (30, 20, 5, 0.3388215356203),
        (180, 200, 20, 1.160545966161e-3),
        (9000, 10_000, 20, 2.542921372809e-27),
        (999_000, 1_000_000, 50, 2.696193231337e-4),
    ],
)
def test_reference_values(load, n, queue, loss):
    assert queueing.loss_probability(load, n, queue) == pytest.approx(loss, rel=1e-11, abs=0)


@pytest.mark.parametrize("n", [1, 2, 7, 19, 20, 141, 1000, 30_000, 1_000_000])
@pytest.mark.parametrize("queue", [0, 1, 300])
def test_against_mpmath(n, queue):
    loads = [n + z * n**0.5 for z in (-30, -9.1, -8.9, -4.6, -1, -1e-7, 0, 1e-7, 1, 3.99, 4.01, 30)]
    for load in [a for a in [*loads, n * 1e-6, n / 3, 2.5 * n, 1e6 * n] if a > 0]:
        loss, waiting, carried, b = exact(load, n, queue)
        expected = {
            queueing.log_loss_probability: mpmath.log(loss),
            queueing.loss_probability: loss,
            queueing.mean_queue: waiting,
            queueing.throughput: carried,
            queueing.mean_wait: waiting / carried,
            lambda a, n, _: queueing.erlang_b(a, n): b,
            lambda a, n, _: queueing.erlang_c(a, n): min(n * b / (n - load + load * b), 1) if load < n else 1,
        }
        if n < 10**6 or load == n:
            expected[lambda *given: queueing.state_probabilities(*given)[-1]] = loss
        for function, value in expected.items():
            assert function(load, n, queue) == pytest.approx(float(value), rel=1e-9, abs=1e-300), (
                function,
                load,
            )


def test_zero_load_and_arrays():
    assert queueing.loss_probability([[0], [1]], [1, 2], 0).tolist() == [
        [0, 0],
        [pytest.approx(0.5), pytest.approx(0.2)],
    ]
    assert [f(0, 3, 2) for f in (queueing.mean_queue, queueing.mean_wait, queueing.throughput)] == [0, 0, 0]
    assert queueing.state_probabilities([0, 1], 1, [2, 1]) == pytest.approx(
        np.array([[3, 0, 0, 0], [1, 1, 1, 0]]) / 3
    )


@given(st.floats(0, 1e6), st.floats(1e-30, 1), st.integers(0, 500))
def test_fewest_servers_is_the_inverse(load, loss, queue):
    n = queueing.fewest_servers(load, loss, queue)
    assert queueing.loss_probability(load, n, queue) <= loss
    assert n == 1 or queueing.loss_probability(load, n - 1, queue) > loss


@pytest.mark.parametrize("name", ["load", "servers", "queue"])
@pytest.mark.parametrize("value", [-1, np.nan, np.inf, [3, -2], "many", 2.5])
def test_a_bad_argument_is_named(name, value):
    with pytest.raises(ValueError, match=f"^{name} must"):
        queueing.mean_wait(
            **{"load": 1, "servers": 2, "queue": 3}
            | {name: -0.5 if (name, value) == ("load", 2.5) else value}
        )


@pytest.mark.parametrize("load", [7, 10, 14])
def test_the_engine_loses_and_waits_as_the_formulas_say(load):
    def replicate(seed):
        rng = np.random.default_rng(seed)
        tasks = pd.DataFrame(
            {
                "submit": rng.exponential(1 / load, 50_000).cumsum(),
                "duration": rng.exponential(1, 50_000),
                "cores": 1,
            }
        )
        outcomes = wb.simulate(tasks, servers(1, 10), queue_limit=5).schedule.outcomes[1000:]
        return {"loss": (outcomes.outcome == "rejected").mean(), "wait": outcomes.wait_s.mean()}

    table = wb.study(replicate, seed=range(12))
    for name, formula in (("loss", queueing.loss_probability), ("wait", queueing.mean_wait)):
        found = wb.interval(table[name], 0.99)
        assert found.low < formula(load, 10, 5) < found.high < 1.3 * found.low


def test_losses_are_grouped_into_bursts():
    assert list(queueing.bursts([50, 0, 1, 11, 100, 101], gap_s=10)) == [3, 1, 2]
    assert list(queueing.bursts([], gap_s=10)) == []


def test_single_losses_get_the_exact_poisson_interval():
    assert queueing.loss_interval([], 1000, 1) == pytest.approx(
        {"mean": 0, "low": 0, "high": np.log(40) / 1000}
    )
    assert queueing.loss_interval([1] * 10, 1000, 1) == pytest.approx(
        {"mean": 0.01, "low": 0.0047954, "high": 0.0183904}, rel=1e-4
    )


def test_no_loss_in_a_hundred_thousand_does_not_show_one_in_a_million():
    assert (
        queueing.loss_interval([], 100_000, 2)["high"] > 1e-6 > queueing.loss_interval([], 10**8, 2)["high"]
    )


@pytest.mark.parametrize("expected_bursts", [0.5, 2, 4, 8, 30])
def test_the_loss_interval_covers_losses_that_come_in_bursts(expected_bursts):
    rng = np.random.default_rng(0)
    truth = 2.5 * expected_bursts / 1e6
    samples = [rng.geometric(1 / 2.5, count) for count in rng.poisson(expected_bursts, 3000)]
    found = [queueing.loss_interval(sizes, 10**6, 2.5) for sizes in samples]
    assert np.mean([one["low"] <= truth <= one["high"] for one in found]) >= 0.95


@pytest.mark.parametrize("arguments", [([0], 9, 1), ([5], 4, 1), ([], 0, 1), ([], 9, 0.5), ([], 9, 1, 95)])
def test_an_impossible_count_of_losses_is_refused(arguments):
    with pytest.raises(wb.InputError):
        queueing.loss_interval(*arguments)
