import numpy as np
import pandas as pd
import pytest

import wattbook as wb
from cases import jobs, servers
from wattbook.policies import scaling

KINDS = [
    servers(1, cores, peak_w=peak)["servers"][0] for cores, peak in ((2, 400), (8, 300), (4, 200), (8, 500))
]
CLUSTER = wb.read_cluster({"servers": KINDS})


def test_ranking_by_area_and_flops():
    ranked = scaling.rank(CLUSTER)
    assert (list(ranked.index), list(ranked.mark)) == ([2, 1, 3, 0], [6, 6, 4, 3])
    assert list(ranked.area) == pytest.approx([15_000, 20_000, 30_000, 25_000])


def test_total_power_models():
    assert scaling.total_w(CLUSTER, [1, 2], 0.5) == 200 + 150
    assert scaling.shared_w(CLUSTER, [1, 2], 4) == 150 + 150
    assert scaling.shared_w(CLUSTER, [1, 2], 4, [0, 1]) == 100 + 200


def test_a_quartic_is_recovered():
    loads = np.linspace(0, 1, 11)
    quartic = (90, 200, -150, 80, -20)
    assert wb.power.fit_polynomial(loads, wb.power.polynomial(loads, quartic)) == pytest.approx(quartic)


def test_nodes_needed_is_the_first_count_that_meets_the_sla():
    cores = np.array([8, 2, 8, 4, 8, 8])
    loads = np.linspace(0, 40, 50)
    meets = wb.queueing.loss_probability(loads[:, None], cores.cumsum(), 10) <= 1e-6
    expected = np.where(meets.any(axis=1), meets.argmax(axis=1) + 1, 6)
    assert list(scaling.nodes_needed(loads, cores, 1e-6, 10)) == list(expected)
    assert list(scaling.nodes_needed(loads, cores, 1e-6, 10, spare=1)) == list(np.minimum(expected + 1, 6))


def test_patterns_and_their_lead():
    assert scaling.patterns([1, 1, 1, 3, 2]).to_numpy().tolist() == [
        [1, 0, 180],
        [3, 180, 240],
        [2, 240, 300],
    ]
    assert scaling.patterns([1, 1, 1, 3, 2], lead_s=90).to_numpy().tolist() == [
        [1, 0, 60],
        [3, 60, 240],
        [2, 240, 300],
    ]


def test_a_server_boots_before_it_serves_and_drains_before_it_sleeps():
    plan = pd.DataFrame({"n": [1, 2, 1], "start": [0, 100, 200]})
    tasks = jobs((0, 1000, 4), (110, 300, 2), (250, 10, 2))
    schedule = wb.simulate(tasks, servers(2, boot_s=30), "first-fit", awake=plan).schedule
    assert schedule.placements[["server", "start"]].to_numpy().tolist() == [[0, 0], [1, 130], [0, 1000]]
    assert schedule.states.iloc[1].tolist() == [1, 100, 130, 430]


def test_a_task_that_the_last_pattern_cannot_hold_is_rejected():
    run = wb.simulate(jobs((0, 5, 8), (1, 5, 1)), CLUSTER, awake=pd.DataFrame({"n": [1], "start": [0]}))
    assert list(run.schedule.outcomes.outcome) == ["rejected", "completed"]


def test_equation_13_as_printed_recovers_half_a_step_and_oscillates():
    base = np.full(400, 100.0)
    observed = np.full(400, 140.0)
    assert scaling.adjust(base, observed, corrected=False).forecast.iloc[-1] == pytest.approx(120)
    assert list(scaling.adjust(base, observed, history=1, corrected=False).forecast[:4]) == [
        100,
        140,
        100,
        140,
    ]
    assert list(scaling.adjust(base, observed, history=2).forecast[:4]) == [100, 120, 140, 140]


def test_equation_12_as_printed_goes_below_zero():
    base = np.full(60, 100.0)
    observed = np.full(60, 300.0)
    assert scaling.adjust(base, observed, 5, 10, 0.01, corrected=False).interval.min() == -10
    assert list(scaling.adjust(base, observed, 5, 10, 0.01).interval[[0, 10]]) == pytest.approx([10, 6])


def test_the_forecast_sees_only_the_past():
    base = np.full(60, 100.0)
    observed = np.random.default_rng(0).uniform(50, 200, 60)
    other = np.where(np.arange(60) < 30, observed, 0)
    pd.testing.assert_frame_equal(
        *(scaling.adjust(base, rate, 3, 7, 0.01)[:31] for rate in (observed, other))
    )


@pytest.mark.parametrize(
    ("predicted", "summand", "forecasts", "intervals"),
    [
        ("adjusted", "t", [100, 120, 130], [10, 6, 8]),
        ("adjusted", "j", [100, 120, 130], [10, 8, 7]),
        ("statistical", "t", [100, 120, 140], [10, 6, 6]),
        ("statistical", "j", [100, 120, 140], [10, 8, 6]),
    ],
)
def test_each_reading_of_equations_12_and_13(predicted, summand, forecasts, intervals):
    found = scaling.adjust([100] * 40, [140] * 40, 2, 10, 0.01, predicted=predicted, summand=summand)
    looks = found.iloc[np.cumsum([0, *intervals[:2]])]
    assert list(looks.forecast) == pytest.approx(forecasts)
    assert list(looks.interval) == pytest.approx(intervals)


@pytest.mark.parametrize("name", ["predicted", "summand"])
def test_an_unknown_reading_is_refused(name):
    with pytest.raises(wb.InputError, match=name):
        scaling.adjust([1], [1], **{name: "other"})
