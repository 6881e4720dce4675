"""What a policy knows of carbon, price and supply."""

import numpy as np
import pandas as pd
import pytest

import wattbook as wb
from cases import jobs, servers
from wattbook.forecast import signals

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
        (DAILY, 10.5 + 24, 90, 92, 118.5),  # beyond two days, the forecast repeats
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
            for held in (step.value, step.usual, step.outlook, step.surprise, step.deviation):
                total += 0 if np.isnan(held) else held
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


def wavy(days, step_s=HOUR, noise=10.0, seed=0):
    """A daily wave with a weekend dip and noise that lasts for hours."""
    times = np.arange(0, days * 24 * HOUR, step_s)
    drift = pd.Series(np.random.default_rng(seed).normal(0, noise, len(times))).ewm(alpha=0.2).mean()
    is_weekend = times // (24 * HOUR) % 7 >= 5
    return pd.Series(300 + 80 * np.sin(times * np.pi / 12 / HOUR) - 60 * is_weekend + drift.to_numpy(), times)


def errors(values, hours, table=None):
    """The root mean square errors of the forecast and of the last reading, over the second half of a series."""
    table = wb.forecast.from_history(values) if table is None else table
    table = table.iloc[len(table) // 2 : -48]
    edges, readings = wb.series.steps(values)
    issued = wb.series.steps(table[3600])[0][:-1]
    truth = wb.series.means(values, np.append(issued, issued[-1] + HOUR) + (hours - 1) * HOUR)
    last = readings[np.searchsorted(edges, issued) - 1]
    return [np.mean((guess - truth) ** 2) ** 0.5 for guess in (table[3600 * hours], last)]


def test_the_regression_learns_the_weekend():
    values = wavy(112)
    yesterday = (values.diff(24) ** 2).mean() ** 0.5
    assert errors(values, 24)[0] < 0.5 * yesterday


def test_the_sun_is_learnt_in_two_days_and_wind_is_no_worse_than_persistence():
    times = np.arange(0, 8 * 24 * HOUR, 900)
    clouds = np.random.default_rng(0).uniform(0.7, 1, len(times))
    sun = pd.Series(1000 * np.sin(times * np.pi / 12 / HOUR).clip(0).round(9) * clouds, times)
    row = wb.forecast.from_history(sun).loc[48 * HOUR]
    assert row.iloc[5] == pytest.approx(850, rel=0.2)
    assert (row.iloc[13:24] == 0).all()
    wind = wb.generate_wind(120).power_w
    table = wb.forecast.from_history(wind)
    assert table.min().min() >= 0
    assert table.index[0] == wind.index[6]
    for hours in (1, 6, 36):
        ours, persistence = errors(wind, hours, table)
        assert ours < 1.01 * persistence


@pytest.mark.parametrize("level", [0.0, 0.1, -7.0])
def test_a_constant_is_expected_to_stay(level):
    table = wb.forecast.from_history(pd.Series(level, HOUR * np.arange(400)))
    np.testing.assert_allclose(table, level, atol=1e-12)


def test_a_spike_is_forgotten_but_a_daily_peak_is_not():
    values = wavy(42)
    spiked = values.mask(values.index.isin(HOUR * np.array([30, 500, 501])), 1e6)
    assert wb.forecast.from_history(spiked).max().max() < 1000
    assert errors(values, 6, wb.forecast.from_history(spiked))[0] < 1.5 * errors(values, 6)[0]
    tariff = pd.Series(np.where(np.arange(96) % 24 == 18, 0.9, 0.1), HOURS)
    assert list(wb.forecast.from_history(tariff).loc[72 * HOUR].iloc[17:20]) == pytest.approx([0.1, 0.9, 0.1])


def ragged(seed, days):
    """A series with uneven steps, from minutes to hours, and gaps."""
    rng = np.random.default_rng(seed)
    values = wavy(days, 600, seed=seed)
    values = values[rng.random(len(values)) < 0.2]
    return values.mask((rng.random(len(values)) < 0.05) | (values.index // (50 * HOUR) % 7 == 3))


@pytest.mark.parametrize("seed", range(3))
def test_no_forecast_depends_on_a_later_value_or_on_the_unit(seed):
    values = ragged(seed, 40)
    cut = values.index[np.random.default_rng(seed).integers(len(values) // 2, len(values))]
    table = wb.forecast.from_history(values)
    other = wb.forecast.from_history(values.where(values.index < cut, 7))
    assert np.isfinite(table).all().all()
    pd.testing.assert_frame_equal(table.loc[:cut], other.loc[:cut])
    np.testing.assert_allclose(wb.forecast.from_history(values / 1024 + 5), table / 1024 + 5)


def known_at(now, values, start):
    """The signal at a moment, when it has been prepared from some start."""
    seen, news = signals.prepare({"carbon": values}, {}, start, now)
    for item in news:
        signals.publish(item, seen["carbon"])
    return seen["carbon"]


def test_a_signal_says_the_same_for_whatever_period_it_is_prepared():
    values = ragged(0, 200)
    now = 196.1 * 24 * HOUR
    said = [
        [signals.expected(signal, now, now + hours * HOUR) for hours in (0, 5, 70)] + [signals.usual(signal)]
        for signal in (known_at(now, values, now), known_at(now, values, now - 10 * HOUR))
    ]
    assert said[0] == pytest.approx(said[1])
    values = wavy(200)
    row = wb.forecast.from_history(values).loc[4700 * HOUR]
    signal = known_at(4700 * HOUR, values, 4700 * HOUR)
    assert list(signal.outlook[4700:4748]) == pytest.approx(list(row))
    assert np.isnan(signal.value[4700:]).all()


def test_news_keeps_coming_when_a_task_is_held_for_weeks():
    def late(task, state):
        if task.asked == 0:
            return 600 * HOUR
        return task.now + wb.last_reading(state.carbon) * (task.asked == 1)

    values = wavy(30)
    run = wb.simulate(
        jobs((0, 1, 1)), servers(), wb.policy("first-fit", when=late), carbon=values, compiled=False
    )
    assert run.schedule.outcomes.wait_s[0] == pytest.approx(600 * HOUR + values.iloc[599])
