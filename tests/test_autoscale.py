"""`autoscale`, planned for a given load and live in the event engine."""

import itertools

import numpy as np
import pandas as pd
import pytest

import wattbook as wb
from cases import jobs, servers
from wattbook.policies import monitoring, scaling

LOAD = 50 + np.random.default_rng(0).normal(0, 2, 400).cumsum().clip(-45)
LIVE = wb.policy("first-fit", how_many="autoscale")


def by_pandas(load, boot, safety):
    """The rule again, by pandas' running means."""
    load = pd.Series(load)
    level = load.ewm(alpha=0.4, adjust=False).mean()
    trend = level.diff().fillna(0).ewm(alpha=0.1, adjust=False).mean()
    forecast = level + (boot + 2.5) * trend.clip(lower=0)
    due = forecast.shift(boot + 1)
    errors = (abs(load - due) / np.maximum(load, due)).fillna(0)
    wanted = forecast * (1 + safety * errors.ewm(alpha=0.01, adjust=False).mean())
    kept = itertools.accumulate(wanted, lambda last, new: max(new, 0.8 * last + 0.2 * new, 0.97 * last))
    return pd.Series(kept).shift(boot + 1).bfill().to_numpy()


def random_jobs(count=600, widest=1):
    rng = np.random.default_rng(0)
    nodes = rng.choice([1, 1, 1, widest], count)
    submit = np.sort(rng.uniform(0, 15 * count, count))
    return jobs(*zip(submit, rng.exponential(300, count), 3 * nodes, strict=True), nodes=nodes)


@pytest.mark.parametrize(("boot", "safety"), [(0, 0), (2, 3), (70, 8)])
def test_the_plan_agrees_with_a_second_implementation(boot, safety):
    assert scaling.autoscale(LOAD, boot, safety=safety) == pytest.approx(by_pandas(LOAD, boot, safety))


def test_a_steady_load_needs_no_margin_and_a_steady_rise_is_met_exactly():
    assert scaling.autoscale(np.full(50, 7.0)) == pytest.approx(7)
    ramp = 10.0 + np.arange(2000)
    assert scaling.autoscale(ramp, 5)[-10:] == pytest.approx(ramp[-10:])
    assert not scaling.autoscale(np.zeros(9)).any()
    assert len(scaling.autoscale([])) == 0


def test_the_unit_of_the_load_does_not_matter():
    assert scaling.autoscale(LOAD / 1000) == pytest.approx(scaling.autoscale(LOAD) / 1000)


def test_a_short_outage_leaves_the_nodes_on():
    load = np.repeat([100.0, 0.0, 100.0], [100, 3, 50])
    assert scaling.autoscale(load).min() > 85


def test_a_fixed_margin_is_over_the_recent_peak_or_the_usual_load():
    assert scaling.autoscale(LOAD, hold=1, margin=0.15, floor=0)[3:] == pytest.approx(1.15 * LOAD[:-3])
    expected = [max(LOAD[t - 10 : t].max(), 0.99 * np.median(LOAD[t - 60 : t])) for t in range(60, 400)]
    assert scaling.autoscale(LOAD, 0, floor=0.99)[60:] == pytest.approx(1.1 * np.array(expected))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"load": [1, -1]}, "load must"),
        ({"boot": 1.5}, "boot must"),
        ({"hold": 0}, "hold must"),
        ({"margin": np.nan}, "margin and floor finite"),
        ({"safety": np.nan}, "safety must"),
        ({"safety": 2, "hold": 3}, "leave out it or hold"),
    ],
)
def test_a_bad_setting_is_named(options, message):
    with pytest.raises(wb.InputError, match=message):
        scaling.autoscale(**{"load": LOAD} | options)


@pytest.mark.parametrize(("boot_s", "ahead"), [(0, 1), (120, 3), (130, 4)])
def test_the_live_scaler_keeps_what_the_plan_would_for_its_boot_time(boot_s, ahead):
    seen = []

    def watched(tick, servers, state):
        count = monitoring.autoscale(tick, servers, state)
        seen.append((tick.busy_cores, tick.waiting, count))
        return count

    policy = wb.policy("first-fit", how_many=watched)
    wb.simulate(random_jobs(200), servers(99, 3, boot_s=boot_s), policy, compiled=False)
    busy, waiting, count = np.array(seen[1:]).T
    planned = scaling.autoscale(np.append(busy, np.zeros(ahead)), ahead - 1, safety=5)[ahead:]
    expected = np.ceil(np.maximum(planned, busy) / 3 - 1e-9).clip(1, 99)
    assert list(count[waiting == 0]) == list(expected[waiting == 0])
    assert (3 * count >= busy + 3 * waiting).all()


@pytest.mark.parametrize(("control_s", "boot_s"), [(1, 120), (60, 7200), (3600, 120)])
def test_any_boot_time_fits_the_notes(control_s, boot_s):
    run = wb.simulate(random_jobs(20), servers(9, boot_s=boot_s), LIVE, control_s=control_s, compiled=False)
    assert run.summary().completed == 20


def test_spare_servers_give_way_to_tasks_that_wait_for_power():
    tasks = random_jobs(100, widest=8)
    run = wb.simulate(tasks, servers(100, boot_s=120), LIVE, power_cap_w=2600)
    assert run.summary().completed == len(tasks)


def test_a_cap_a_hold_a_short_queue_and_wide_jobs_go_together():
    tasks = random_jobs(widest=6)
    cluster = servers(100, boot_s=120)
    carbon = pd.Series(500 - 20.0 * (np.arange(-72, 48) % 3), 3600.0 * np.arange(-72, 48))
    policy = wb.policy(LIVE, when="carbon")
    run = wb.simulate(
        tasks, cluster, policy, carbon=carbon, max_delay_s=1800, power_cap_w=12_000, queue_limit=50
    )
    assert wb.audit(run.schedule, tasks, cluster) == []
    assert run.summary().completed > len(tasks) / 2


def test_more_safety_loses_fewer_tasks_for_more_energy():
    low, high = (
        wb.simulate(random_jobs(), servers(100, boot_s=120), LIVE, safety=safety, queue_limit=0).summary()
        for safety in (0, 8)
    )
    assert high.rejected < low.rejected
    assert high.total_kwh > low.total_kwh
    with pytest.raises(wb.InputError, match="safety must"):
        wb.simulate(random_jobs(), servers(), LIVE, safety=-1)


def test_the_pasted_scaler_gives_the_same_schedule():
    cell = {}
    exec(wb.source("autoscale"), cell)
    case = (random_jobs(100), servers(50, boot_s=120))
    pasted = wb.simulate(*case, cell["mine"], compiled=False)
    pd.testing.assert_frame_equal(pasted.schedule.states, wb.simulate(*case, LIVE).schedule.states)
