from collections import defaultdict
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings

import wattbook as wb
from cases import jobs, seeds
from wattbook.core.site import Surroundings
from wattbook.engines.slot.interface import LATER
from wattbook.evaluation import metering
from wattbook.evaluation.loads import loads as in_chunks

SIZE = 4
CLUSTER = wb.read_cluster("wind").resized(SIZE)


def small_case(seed):
    """Use comes in 64ths, so that sums are exact."""
    rng = np.random.default_rng(seed)
    slots = rng.choice([1, 2, 5, 45], 60, p=[0.4, 0.3, 0.25, 0.05])
    tasks = pd.DataFrame(
        {
            "submit": 300 * rng.integers(0, 30, 60),
            "duration": 300 * slots,
            "cores": 0.5,
            "latency": rng.integers(0, 3, 60),
        }
    )
    tasks["usage"] = [list(rng.integers(1, 50, count) / 64) for count in slots]
    tasks = tasks.assign(estimate=300 * rng.integers(1, 7, 60), use_estimate=rng.integers(1, 40, 60) / 64)
    tasks.loc[0, "submit"] = 0  # slots are counted from the first submission
    return tasks, pd.Series(
        rng.choice([0, 1500, 2500, 5000], 10, p=[0.1, 0.2, 0.2, 0.5]).repeat(5), 600 * np.arange(50)
    )


def busy_machines(placed, now):
    """How many machines are busy, given a (task, machine, slot) for each task that has been placed."""
    return len({m for task, m, start in placed if now < start + len(task.usage)})


def cp_a_limit(task, now, placed, green, hold_low):
    """How many machines CP-A lets a task use."""
    if task.latency != 0 or now >= len(green):
        return SIZE
    limit = min(*green[now : now + min(len(task.usage), 36)], SIZE)
    if hold_low:
        return limit if limit >= busy_machines(placed, now) else 0
    until = now + len(task.usage)
    high = {m for other, m, start in placed if other.latency == 2 and start + len(other.usage) >= until}
    return max(limit, len(high))


def n_cp_a_limit(task, now, placed, green, hold_low):
    """How many machines N-CP-A lets a task use."""
    if task.latency != 0 or now >= len(green) + 2:
        return SIZE
    forecast = green[now - 2] if now >= 2 else 0  # persistence
    if hold_low and forecast < max(busy_machines(placed, now), 1):
        return 0
    until = now + task.estimate // 300
    high = {m for other, m, start in placed if other.latency == 2 and start + other.estimate // 300 >= until}
    return min(max(len(high), forecast), SIZE)


def n_cp_a_machines(task, now, placed, limit, believed, count_new):
    """The machines that N-CP-A would accept for a task, in order."""
    measured = [0.0] * SIZE
    expected = [0.0] * SIZE
    for other, m, start in placed:
        if start == now:
            expected[m] += other.use_estimate
        elif now < start + len(other.usage):
            measured[m] += other.usage[now - start - 1]
            expected[m] += other.usage[now - start - 1]
    present = expected if count_new else measured
    slots = range(now, now + task.estimate // 300)
    accepted = []
    for m in range(limit):
        predicted = max(believed[m, slot] for slot in slots)
        if present[m] + task.use_estimate <= 0.8 and predicted + task.use_estimate <= 1:
            accepted.append(m)
    if not accepted and task.latency == 2:
        return [expected.index(min(expected))]
    return accepted


def fits(task, m, now, load):
    return all(load[m, slot] + use <= 1 for slot, use in enumerate(task.usage, now))


def simple(tasks, supply, method, hold_low=True, count_new=True):
    """Section 3 with dicts and full scans. Returns each task's machine and slot, and the load."""
    load = defaultdict(float)  # by machine and slot
    believed = defaultdict(float)  # the same, by the predictions
    placed = []
    runs = {}
    green = [int(watts // 1000) for watts in supply.repeat(2)]
    in_turn = sorted(tasks.itertuples(), key=lambda task: (-task.latency, task.submit))
    for now in range(1000):
        for task in [t for t in in_turn if t.Index not in runs and t.submit <= 300 * now]:
            if method == "n-cp-a":
                limit = n_cp_a_limit(task, now, placed, green, hold_low)
                accepted = n_cp_a_machines(task, now, placed, limit, believed, count_new)
            else:
                limit = cp_a_limit(task, now, placed, green, hold_low) if method == "cp-a" else SIZE
                accepted = [m for m in range(limit) if fits(task, m, now, load)]
            if not accepted:
                continue
            m = accepted[0]
            runs[task.Index] = (m, now)
            placed.append((task, m, now))
            for slot, use in enumerate(task.usage, now):
                load[m, slot] += use
            for slot in range(now, now + task.estimate // 300):
                believed[m, slot] += task.use_estimate
    return runs, [use for use in load.values() if use]


def simple_align_wind(tasks, green, size):
    """Each task's machine and slot, by sorting all machines for every task."""
    load = defaultdict(float)
    ends = [0] * size
    runs = {}

    def turn(task):
        return -task.latency, -(len(task.usage) ** 2).bit_length(), task.submit, -len(task.usage)

    in_turn = sorted(tasks.itertuples(), key=turn)
    for now in range(5000):
        for task in [t for t in in_turn if t.Index not in runs and t.submit <= 300 * now]:
            end = now + len(task.usage)
            awake = sum(own > now for own in ends)
            is_windy = min(green[now : min(end, now + 24)], default=0) >= min(awake * 11 // 10 + 1, size)
            if task.latency == 0 and now < min(task.submit / 300 + 72, len(green)) and not is_windy:
                continue
            room = [m for m in range(size) if fits(task, m, now, load)]
            if is_windy and len(task.usage) < 72 and awake < size:
                room = [m for m in room if ends[m] < now + 144]
            outlasting = [m for m in room if ends[m] >= end]
            if not room:
                continue
            latest = max(room, key=lambda m: (ends[m], -m))
            chosen = min(outlasting, key=lambda m: (ends[m], -m), default=latest)
            runs[task.Index] = chosen, now
            ends[chosen] = max(ends[chosen], end)
            for at, use in enumerate(task.usage, now):
                load[chosen, at] += use
        if len(runs) == len(tasks):
            break
    return runs


def decisions(run):
    return {row.task: (row.server, row.start / 300) for row in run.schedule.placements.itertuples()}


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        *((method, {}) for method in ["cb", "cp-a", "n-cp-a"]),
        ("cp-a", {"hold_low": False}),
        ("n-cp-a", {"hold_low": False, "count_new": False}),
    ],
)
@given(seeds)
def test_agrees_with_a_simple_implementation(method, settings, seed):
    tasks, supply = small_case(seed)
    run = wb.simulate(tasks, CLUSTER, method, supply=supply, **settings)
    runs, loads = simple(tasks, supply, method, **settings)
    assert decisions(run) == runs
    summary = replace(run, around=Surroundings()).summary()  # the run may outlast its supply
    joules = 10 * SIZE * summary.makespan_s + 300 * sum(290 + 200 * min(use, 1) for use in loads)
    assert summary.total_kwh == pytest.approx(2 * joules / 3.6e6, rel=1e-9)
    assert summary.unserved_core_hours == pytest.approx(sum(max(use - 1, 0) for use in loads) / 12, abs=1e-5)
    assert summary.overloaded_server_hours == pytest.approx(sum(use > 1 for use in loads) / 12)
    assert summary.bound_kwh <= summary.total_kwh
    assert wb.audit(run.schedule, tasks, CLUSTER) == []
    assert (summary.unserved_core_hours > 0) == bool(
        wb.audit(replace(run.schedule, overbooks=False), tasks, CLUSTER)
    )
    assert method == "n-cp-a" or max(loads) <= 1


@pytest.mark.parametrize("size", [4, 24])
@settings(max_examples=8)
@given(seeds)
def test_align_wind_agrees_with_a_simple_implementation(size, seed):
    tasks, supply = small_case(seed)
    supply = supply * size / SIZE
    tasks["usage"] = [own * 4 if len(own) == 45 else own for own in tasks.usage]
    tasks["duration"] = 300 * tasks.usage.map(len)
    cluster = CLUSTER.resized(size)
    run = wb.simulate(tasks, cluster, "align-wind", supply=supply)
    assert decisions(run) == simple_align_wind(tasks, list(supply.repeat(2) // 1000), size)
    assert wb.audit(run.schedule, tasks, cluster) == []


@pytest.mark.parametrize(("watts", "machines"), [(5000, 2), (0, 1)])
def test_align_wind_keeps_short_tasks_off_a_lasting_machine_only_in_wind(watts, machines):
    tasks = jobs((0, 60_000, 0.5), (300, 600, 0.1), latency=2)
    supply = pd.Series(watts, 600 * np.arange(200))
    run = wb.simulate(tasks, CLUSTER, "align-wind", supply=supply)
    assert run.schedule.placements.server.nunique() == machines


def test_only_a_clairvoyant_policy_sees_when_machines_end():
    def peeking(task, machines, state):
        return wb.ending_within(1, machines, state) - 1

    tasks, supply = small_case(0)
    with pytest.raises(wb.PolicyError, match="only a clairvoyant"):
        wb.simulate(tasks, CLUSTER, wb.policy("n-cp-a", choose=peeking), supply=supply, compiled=False)


def test_a_task_put_off_until_later_sees_the_squares_of_the_others():
    seen = []

    def first_goes_last(task, machines, state):
        if task.number == 1 and not task.again:
            return LATER
        seen.append((task.number, machines[0].measured_squares, machines[0].expected_squares))
        return 0

    tasks = jobs((0, 900, 0.5), (300, 300, 0.125), (300, 300, 0.25), latency=2)
    wb.simulate(tasks, CLUSTER, wb.policy("cb", choose=first_goes_last), compiled=False)
    assert seen == [(0, 0, 0), (2, 0.25, 0), (1, 0.25, 0.0625)]


def test_follow_wind_leaves_a_margin_on_a_prediction_until_it_is_measured():
    calm = pd.Series(0, 600 * np.arange(10))
    tasks = jobs((0, 900, 0.3), (0, 300, 0.3), (300, 300, 0.3), latency=2, use_estimate=0.3)
    run = wb.simulate(tasks, CLUSTER, "follow-wind", supply=calm)
    assert list(run.schedule.placements.server) == [0, 1, 0]


@pytest.mark.parametrize("method", ["cp-a", "n-cp-a", "follow-wind", "align-wind"])
@given(seeds)
def test_only_low_tasks_are_held_and_within_the_limit(method, seed):
    tasks, supply = small_case(seed)
    tasks = tasks.assign(submit=tasks.submit + 70 * (tasks.index > 0))
    # follow-wind keeps the limit even on a full cluster. The others then wait for room.
    cluster = CLUSTER if method == "follow-wind" else CLUSTER.resized(60)
    run = wb.simulate(tasks, cluster, method, supply=supply, max_delay_s=1900)
    assert wb.audit(run.schedule, tasks, cluster) == []
    assert (run.schedule.outcomes.wait_s <= np.where(tasks.latency == 0, 1900, 230)).all()


@pytest.mark.parametrize(("hold_low", "start"), [(True, 3000), (False, 600)])
def test_with_perfect_predictions_n_cp_a_holds_what_cp_a_holds(hold_low, start):
    lull = pd.Series([0] * 5 + [5000] * 30, 600 * np.arange(35))
    tasks = jobs((0, 6000, 0.2), (600, 300, 0.1), latency=[2, 0])
    tasks = tasks.assign(estimate=tasks.duration, use_estimate=tasks.cores)
    perfect = pd.DataFrame({600: lull})
    for policy, options in {"cp-a": {}, "n-cp-a": {"forecast": perfect}}.items():
        run = wb.simulate(tasks, CLUSTER, policy, supply=lull, hold_low=hold_low, **options)
        assert list(run.schedule.placements.start) == [0, start]


def test_follow_wind_waits_out_a_lull_unless_a_machine_is_awake_anyway():
    lull = pd.Series([0] * 5 + [5000] * 5, 600 * np.arange(10))
    tasks = jobs((600, 300, 0.1), (1500, 300, 0.1), (1500, 300, 0.1), latency=[0, 0, 2], use_estimate=0.05)
    starts = wb.simulate(tasks, CLUSTER, "follow-wind", supply=lull).schedule.placements.start
    assert list(starts) == [1500, 1500, 1500]
    alone = wb.simulate(tasks[:1], CLUSTER, "follow-wind", supply=lull).schedule.placements.start
    assert list(alone) == [3600]  # the first windy step is known once it is over


@pytest.mark.parametrize("method", ["n-cp-a", "follow-wind"])
@given(seeds)
def test_changing_the_future_changes_no_earlier_decision(method, seed):
    (tasks, supply), (other, other_supply), now = small_case(seed), small_case(seed + 1), 14
    before = decisions(wb.simulate(tasks, CLUSTER, method, supply=supply))
    usage = [
        [use if before[n][1] + i < now else 0.9 for i, use in enumerate(own)]
        for n, own in enumerate(tasks.usage)
    ]
    usage = [own + [0.9] * 3 * (before[n][1] + len(own) > now) for n, own in enumerate(usage)]
    changed = tasks.assign(usage=usage, duration=[300 * len(own) for own in usage])
    changed = pd.concat([changed, other[other.submit > 300 * now]], ignore_index=True)
    after = decisions(
        wb.simulate(changed, CLUSTER, method, supply=supply.where(supply.index < 300 * now, other_supply))
    )
    assert {n: at for n, at in after.items() if at[1] <= now} == {
        n: at for n, at in before.items() if at[1] <= now
    }


def test_metering_in_chunks_changes_nothing(monkeypatch):
    tasks, supply = small_case(0)
    made = replace(wb.simulate(tasks, CLUSTER, "cb").schedule, end=20_000)
    whole = wb.meter(made, CLUSTER, supply=supply)
    monkeypatch.setattr(metering, "loads", partial(in_chunks, chunk=21))
    pd.testing.assert_series_equal(wb.meter(made, CLUSTER, supply=supply), whole)


def test_renewable_grid_curtailed_carbon_and_cost_by_hand():
    one = {"servers": [{"count": 1, "cores": 1, "idle_w": 0, "peak_w": 1000}]}
    series = {
        "supply": pd.Series([3000, 250], [0, 3600]),
        "carbon": pd.Series([100, 400], [0, 5400]),
        "price": pd.Series([1, -2], [0, 5400]),
    }
    found = wb.simulate(jobs((1800, 5400, 1)), one, **series).summary()
    assert list(found[["renewable_kwh", "grid_kwh", "curtailed_kwh", "carbon_kg", "cost"]]) == pytest.approx(
        [0.75, 0.75, 1, 0.1875, -0.375]
    )


def test_cb_is_first_fit_over_several_blocks_of_machines():
    rng = np.random.default_rng(0)
    slots = rng.choice([1, 2, 3, 8, 40], 1500)
    starts = np.sort(rng.integers(0, 6, 1500))
    usage = [rng.integers(1, 24, count) / 64 for count in slots]
    tasks = pd.DataFrame({"submit": 300 * starts, "duration": 300 * slots, "cores": 0.5, "usage": usage})
    load = np.zeros((400, 50))
    expected = []
    for start, own in zip(starts, usage, strict=True):
        during = load[:, start : start + len(own)]
        expected.append((during + own <= 1).all(axis=1).argmax())
        during[expected[-1]] += own
    run = wb.simulate(tasks, wb.read_cluster("wind").resized(400), "cb")
    assert max(expected) > 100
    assert run.schedule.placements.server.tolist() == expected
