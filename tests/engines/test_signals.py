"""What a policy knows of carbon, price and supply."""

import numpy as np
import pandas as pd
import pytest

import wattbook as wb
from cases import jobs, servers

HOUR = 3600.0
HOURS = HOUR * np.arange(96)
RAMP = pd.Series(100.0 + np.arange(96), HOURS)
DAILY = pd.Series(100.0 + np.arange(96) % 24, HOURS)


def carbon_ahead(task, state, start=0.0, end=0.0):
    """Holds a task for as many seconds as the mean that it is told."""
    return task.now if task.asked else task.now + wb.expected(state.carbon, start * HOUR, end * HOUR)


def supply_ahead(task, state, start=0.0, end=0.0):
    return task.now if task.asked else task.now + wb.expected(state.supply, start * HOUR, end * HOUR)


def told(when, now, start, end, **options):
    run = wb.simulate(
        jobs((now * HOUR, 1, 1)),
        servers(),
        wb.policy("first-fit", when=when),
        start=start,
        end=end,
        **options,
    )
    return run.schedule.outcomes.wait_s[0]


@pytest.mark.parametrize(
    ("carbon", "now", "start", "end", "mean"),
    [
        (RAMP, 10.5, 2.5, 4, (102 * 0.5 + 103) / 1.5),  # readings
        (RAMP, 10.5, 3, 3, 103),
        (RAMP, 10.5, 10.5, 20, 109),  # with under a day of history, the last reading
        (DAILY, 30.5, 30, 34, 107.5),  # yesterday
        (DAILY, 30.5, 60, 61, 112),
        (RAMP, 30.5, 35, 36, 111 + 24 / np.e),  # and what is left of today's difference after six hours
    ],
)
def test_expected_goes_by_readings_and_then_by_history(carbon, now, start, end, mean):
    assert told(carbon_ahead, now, start, end, carbon=carbon) == pytest.approx(mean)


def test_a_forecast_counts_from_when_it_is_known_until_the_reading_comes():
    published = {"carbon": RAMP, "forecast": {"carbon": RAMP + 500}}
    assert told(carbon_ahead, 10.5, 9, 11, **published) == pytest.approx((109 + 610) / 2)
    assert told(carbon_ahead, 10.5, 34, 35, **published) == 634
    assert told(carbon_ahead, 10.5, 35, 36, **published) == 109  # over a day ahead
    finer = pd.Series(np.arange(192.0), HOUR / 2 * np.arange(192))
    assert told(carbon_ahead, 10.5, 12, 13, carbon=RAMP, forecast=finer) == 24.5
    table = pd.DataFrame({HOUR: RAMP + 1000, 2 * HOUR: RAMP + 2000})
    assert told(supply_ahead, 10.5, 10, 13, supply=RAMP, forecast=table) == pytest.approx(
        (1110 + 2110 + 109) / 3
    )


def all_it_can_reach(task, state):
    total = 0.0
    for signal in (state.carbon, state.price, state.supply):
        for step in signal:
            total += 0 if np.isnan(step.value) else step.value
            total += 0 if np.isnan(step.usual) else step.usual
        total += wb.expected(signal, task.now, task.now + 40 * HOUR) + wb.last_reading(signal)
    return task.now if task.asked else task.now + total % 600


@pytest.mark.parametrize("name", ["carbon", "price", "supply"])
def test_no_decision_depends_on_a_later_value(name):
    rng = np.random.default_rng(1)
    tasks = jobs(*((submit, 60, 1) for submit in np.arange(30, 60, 0.25) * HOUR))
    given = {key: pd.Series(rng.uniform(0, 500, 96), HOURS) for key in ("carbon", "price", "supply")}
    other = given | {name: given[name].where(HOURS < 45 * HOUR, 7)}
    policy = wb.policy("first-fit", when=all_it_can_reach)
    first, second = (wb.simulate(tasks, servers(), policy, **series) for series in (given, other))
    same = first.schedule.outcomes.wait_s == second.schedule.outcomes.wait_s
    known_from = (45 if name == "price" else 46) * HOUR
    assert list(same) == list(tasks.submit < known_from)
    assert not first.clairvoyant


def peeking(task, state):
    return task.now + 0 * TRUTH[0]


TRUTH = RAMP.to_numpy()


def test_a_forecast_from_the_truth_is_clairvoyant():
    def foresight(when=carbon_ahead, **options):
        policy = wb.policy("first-fit", when=when)
        return wb.simulate(jobs((9000, 1, 1)), servers(), policy, carbon=RAMP, **options).foresight

    noisy = wb.forecast.noisy_truth(RAMP, error=0.1)
    assert (noisy - RAMP).std() == pytest.approx(0.1 * RAMP.mean(), rel=0.2)
    assert "true carbon" in foresight(forecast={"carbon": noisy})
    assert "true carbon" in foresight(forecast={"carbon": RAMP[3:]})
    assert "true carbon" in foresight(peeking)
    assert foresight(forecast={"carbon": DAILY}) == foresight() == ""


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"forecast": {"carbn": RAMP}}, "did you mean 'carbon'"),
        ({"forecast": {"price": RAMP}}, "needs the price itself"),
        ({"forecast": {"price": RAMP}, "price": RAMP}, "never looks at"),
        ({"forecast": {"carbon": RAMP.set_axis(HOURS + 1e7)}}, "covers none"),
        ({"forecast": 0.1}, "as a dict"),
    ],
)
def test_a_forecast_that_would_be_ignored_is_refused(options, message):
    with pytest.raises(wb.InputError, match=message):
        told(carbon_ahead, 5, 5, 6, carbon=RAMP, **options)
