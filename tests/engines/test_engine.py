import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given

import reference
import wattbook as wb
from cases import POLICIES, common_job, jobs, random_case, seeds, servers

VARIANTS = [(name, {}) for name in POLICIES] + [
    ("tech-1", {"wake": "table"}),
    ("tech-1", {"wake": "efficient"}),
    ("tech-2", {"wake": "efficient", "spread": True}),
    ("eats", {"classify": False}),
    ("eats", {"look_ahead": False}),
    ("eats", {"classify": False, "look_ahead": False}),
]


@pytest.mark.parametrize(("name", "settings"), VARIANTS)
@given(seeds)
def test_agrees_with_the_reference_passes_the_audit_and_respects_the_bound(name, settings, seed):
    tasks, cluster, options = random_case(seed)
    run = wb.simulate(tasks, cluster, wb.policy(name, **settings), **options)
    assume(run.schedule.placements.task.is_unique)  # the reference has no jobs that span servers
    energy, fates = reference.simulate(tasks, cluster, name, **options, **settings)
    summary, outcomes = run.summary(), run.schedule.outcomes
    assert list(outcomes.outcome) == [outcome for outcome, _ in fates]
    np.testing.assert_allclose(outcomes.wait_s + tasks.submit, np.array([start for _, start in fates], float))
    assert list(summary[["server_kwh", "cooling_kwh", "transition_kwh"]]) == pytest.approx(
        energy, rel=1e-9, abs=1e-15
    )
    assert wb.audit(run.schedule, tasks, run.cluster) == []
    assert summary.bound_kwh <= summary.total_kwh * (1 + 1e-9)
    assert summary.completed + summary.rejected + summary.interrupted == len(tasks)


@pytest.mark.parametrize("name", POLICIES)
@pytest.mark.parametrize("seed", range(4))
def test_uncompiled_gives_the_same_schedule(name, seed):
    tasks, cluster, options = random_case(seed)
    fast, slow = (
        wb.simulate(tasks, cluster, name, compiled=flag, **options).schedule for flag in (True, False)
    )
    pd.testing.assert_frame_equal(fast.placements, slow.placements)


@pytest.mark.parametrize("name", ["first-fit", "round-robin", "tech-1"])
@pytest.mark.parametrize("count", [8, 9, 65, 140])
def test_indexes_of_several_levels(name, count):
    rng = np.random.default_rng(count)
    tasks = jobs(*zip(rng.uniform(0, 50, 300), rng.uniform(1, 90, 300), rng.integers(1, 3, 300), strict=True))
    tasks, cluster = tasks.assign(memory=rng.integers(0, 4, 300)), servers(count, 2, memory=3)
    energy, _ = reference.simulate(tasks, cluster, name)
    assert wb.simulate(tasks, cluster, name).summary().server_kwh == pytest.approx(energy[0], rel=1e-9)


@pytest.mark.parametrize(("stretch", "kwh"), [(1, 1242.127156), (14, 19858.462642)])
def test_the_common_job_gives_what_simgrid_and_dslab_give(stretch, kwh):
    run = wb.simulate(common_job(stretch=stretch), servers(3000, 32), "first-fit")
    assert run.summary().total_kwh == pytest.approx(kwh, abs=1e-6)


@pytest.mark.parametrize(("cores", "count"), [(0.1, 10), (1 / 3, 3), (1 / 7, 7), (0.2, 5)])
def test_fractions_fill_a_server_exactly(cores, count):
    run = wb.simulate(jobs(*[(0, 10, cores)] * (count + 1), (10, 5, 1)), servers(2, 1), "first-fit")
    assert list(run.schedule.placements.server) == [0] * count + [1, 0]


def test_the_head_of_the_queue_blocks_and_an_instant_task_does_not_wait():
    run = wb.simulate(jobs((0, 10, 3), (1, 10, 4), (2, 10, 1), (3, 0, 4)), servers(1))
    assert list(run.schedule.outcomes.wait_s) == [0, 9, 18, 0]


def test_boot_timeout_and_switching_by_hand():
    cluster = servers(1, boot_s=30, idle_timeout_s=60, sleep_w=10, switch_on_j=500, switch_off_j=200)
    summary = wb.simulate(jobs((0, 100, 4), (1000, 100, 2)), cluster).summary()
    assert summary.server_kwh * 3.6e6 == pytest.approx(
        30 * 100 + 100 * 300 + 60 * 100 + 810 * 10 + 30 * 100 + 100 * 200
    )
    assert (summary.transition_kwh * 3.6e6, summary.mean_wait_s) == pytest.approx((1400, 30))


def test_compare_meters_a_shorter_run_on_while_its_servers_time_out():
    cluster = {
        "servers": [servers(1, sleep_w=10, speed=speed, idle_timeout_s=99)["servers"][0] for speed in (1, 2)]
    }
    table = wb.compare(jobs((0, 100, 4)), cluster, ["first-fit", lambda task, servers, state: 1])
    assert list(table.total_kwh * 3.6e6) == pytest.approx([100 * 310, 50 * 310 + 50 * 110])
    assert list(table.makespan_s) == [100, 50]


def test_an_empty_workload_uses_nothing():
    assert wb.simulate(jobs(), servers()).summary().total_kwh == 0


@pytest.mark.parametrize("row", [(np.nan, 1, 1), (0, -1, 1), (0, np.inf, 1), (0, 1, 0), (1.7e12, 1, 1)])
def test_a_bad_task_is_named(row):
    with pytest.raises(wb.InputError, match="task 1: "):
        wb.simulate(jobs((0, 1, 1), row), servers())
