"""Our placement, and its batches. `test_engine` also holds `auto` against the reference simulator."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import reference
import wattbook as wb
from cases import gpu_case, jobs, random_case, servers

seeds = st.integers(0, 2**31)


def chosen(tasks, cluster, policy="auto", **options):
    placements = wb.simulate(tasks, cluster, policy, **options).schedule.placements
    return placements.sort_values("task").server.tolist()


def kwh(tasks, cluster, policy):
    return wb.simulate(tasks, cluster, policy).summary().total_kwh


def test_a_long_task_joins_the_server_that_stays_awake():
    assert chosen(jobs((0, 100, 3), (1, 9000, 3), (2, 5000, 1)), servers()) == [0, 1, 1]


def test_a_burst_of_long_tasks_fills_one_fresh_server_and_not_the_gaps_of_eight():
    tasks = jobs(*[(0, 600, 7)] * 8, *[(10, 36_000, 1)] * 8)
    assert chosen(tasks, servers(10, 8))[8:] == [8] * 8
    assert chosen(tasks, servers(10, 8), "efficient-first")[8:] == list(range(8))
    assert chosen(tasks, servers(10, 8), awake="always")[8:] == list(range(8))


@pytest.mark.parametrize("seed", range(4))
def test_a_busy_fleet_of_one_kind_against_the_reference(seed):
    rng = np.random.default_rng(seed)
    durations = rng.lognormal(6, 1.5, 150).round()
    tasks = jobs(*zip(np.sort(rng.integers(0, 3000, 150)), durations, rng.integers(1, 4, 150), strict=True))
    tasks["estimate"] = (durations * rng.lognormal(0, 0.3 * (seed % 2), 150)).round()
    cluster = servers(14, 8, switch_on_j=4000, idle_timeout_s=30)
    energy, _ = reference.simulate(tasks, cluster, "auto", max_error=0.7)
    assert kwh(tasks, cluster, wb.policy("auto", max_error=0.7)) == pytest.approx(sum(energy), rel=1e-9)


@pytest.mark.parametrize("policy", ["auto", "auto-batch"])
def test_estimates_must_earn_trust(policy):
    tasks = wb.generate_workload("google", 2, 0.1, seed=7)
    errors = np.random.default_rng(0).normal(size=len(tasks))
    cluster = servers(200, 16)
    poor = tasks.assign(estimate=tasks.duration * np.exp(errors))
    assert chosen(poor, cluster, policy) == chosen(poor, cluster, "efficient-first")
    good = tasks.assign(estimate=tasks.duration * np.exp(0.1 * errors))
    assert kwh(good, cluster, policy) < kwh(good, cluster, "efficient-first")
    assert not wb.simulate(good, cluster, policy).clairvoyant
    assert wb.simulate(tasks, cluster, policy).clairvoyant


def test_a_batch_goes_longest_first():
    tasks = jobs((0, 100, 2), (1, 9000, 2), (2, 100, 2), (3, 8000, 2), (12, 50, 1))
    run = wb.simulate(tasks, servers(3), "auto-batch")
    assert run.schedule.placements.task.tolist() == [1, 3, 0, 2, 4]
    assert run.schedule.placements.server.tolist()[:4] == [0, 0, 1, 1]


@given(seeds, st.sampled_from([(0, None), (0.5, None), (10, None), (10, 3), (300, 3), (300, None)]))
def test_no_task_is_held_past_the_batch_the_limit_or_its_deadline(seed, limits):
    batch_s, max_delay_s = limits
    rng = np.random.default_rng(seed)
    tasks = jobs(*zip(rng.uniform(0, 100, 40), rng.lognormal(3, 3, 40), np.ones(40), strict=True))
    tasks["deadline"] = tasks.submit + tasks.duration + rng.uniform(0.01, 30, 40)
    run = wb.simulate(tasks, servers(10), "auto-batch", batch_s=batch_s, max_delay_s=max_delay_s)
    assert run.schedule.outcomes.wait_s.max() <= min(batch_s, max_delay_s or np.inf) + 1e-9
    assert run.summary().late == 0


@given(seeds, st.sampled_from([random_case, gpu_case]))
def test_batches_pass_the_audit_and_respect_the_bound(seed, case):
    tasks, cluster, options = case(seed)
    run = wb.simulate(tasks, cluster, "auto-batch", **options)
    assert wb.audit(run.schedule, tasks, run.cluster) == []
    assert run.summary().bound_kwh <= run.summary().total_kwh * (1 + 1e-9)


def test_batches_do_not_depend_on_the_date():
    tasks = wb.generate_workload("google", 1, 0.1, seed=3)
    moved = chosen(tasks, servers(200, 16), "auto-batch", start_at="2024-03-05T07:00:03")
    assert moved == chosen(tasks, servers(200, 16), "auto-batch")


def test_any_policy_can_take_batches_and_another_when_replaces_them():
    tasks = jobs((0, 100, 2), (1, 9000, 2))
    batched = wb.simulate(tasks, servers(), wb.policy("first-fit", when="batch", batch_s=60))
    assert batched.schedule.placements.task.tolist() == [1, 0]
    carbon = pd.Series([500.0, 400, 100, 100, 100, 100, 100], 3600.0 * np.arange(7))
    options = {"carbon": carbon, "max_delay_s": 7200}
    with pytest.raises(wb.InputError, match="cannot honour a longer max_delay_s"):
        wb.simulate(tasks, servers(), "auto-batch", **options)
    deferred = wb.simulate(tasks, servers(), wb.policy("auto-batch", when="carbon"), **options)
    assert (
        deferred.summary().total_kwh == wb.simulate(tasks, servers(), "auto", **options).summary().total_kwh
    )


@pytest.mark.parametrize("batch_s", [-1, np.inf])
def test_a_batch_of_no_sense_is_refused(batch_s):
    with pytest.raises(wb.PolicyError, match="batch_s must be finite"):
        wb.simulate(jobs((0, 1, 1)), servers(), "auto-batch", batch_s=batch_s)
