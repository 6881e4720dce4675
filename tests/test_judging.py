"""The meter, the audit and the bound."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import wattbook as wb
from cases import jobs, random_case, seeds, servers

TASKS = jobs((0, 100, 3), (10, 100, 3), (50, 20, 1), memory=[1, 3, 3])
CLUSTER = wb.read_cluster(servers(3, memory=4, boot_s=5))


@given(seeds, st.floats(1, 500))
def test_energy_does_not_depend_on_the_step(seed, step):
    tasks, cluster, options = random_case(seed)
    run = wb.simulate(tasks, cluster, **options)
    power = run.power(step)
    joules = power.total_w @ np.diff([*power.index, run.schedule.end])
    assert joules / 3.6e6 == pytest.approx(run.summary().total_kwh, rel=1e-9)


@given(seeds)
def test_the_order_of_rows_does_not_matter(seed):
    tasks, cluster, options = random_case(seed)
    run = wb.simulate(tasks, cluster, **options)
    shuffled = replace(
        run.schedule, placements=run.schedule.placements[::-1], states=run.schedule.states[::-1]
    )
    pd.testing.assert_series_equal(wb.meter(shuffled, run.cluster), wb.meter(run.schedule, run.cluster))
    assert wb.audit(shuffled, tasks, run.cluster) == []


@pytest.mark.parametrize(
    ("table", "row", "changes", "fault"),
    [
        ("placements", 1, {"server": 0}, "server 0 is given more cores"),
        ("placements", 2, {"server": 1}, "server 1 is given more memory"),
        ("placements", 2, {"start": 40.0, "end": 60.0}, "task 2 starts before it is submitted"),
        ("placements", 2, {"end": 69.0}, "task 2 is reported complete with work undone"),
        ("placements", 2, {"end": 71.0}, "task 2 does more work"),
        ("placements", 0, {"cores": 4.0, "end": 80.0}, "task 0 has more cores"),
        ("placements", 2, {"server": 2}, "task 2 runs on a server that is not awake"),
        ("placements", 2, {"server": 7}, "server 7 is not in the cluster"),
        ("placements", 2, {"task": 1}, "task 2 is reported complete"),
        ("placements", 2, {"end": np.nan}, "task 2 ends before"),
        ("states", 0, {"sleep": 90.0}, "task 0 runs on a server that is not awake"),
        ("states", 0, {"ready": 1.0}, "server 0 is ready before it has booted"),
        ("states", 1, {"server": 0}, "server 0 is woken while awake"),
        ("outcomes", 0, {"outcome": "rejected"}, "task 0 is rejected but runs"),
    ],
)
def test_the_audit_catches_a_broken_schedule(table, row, changes, fault):
    schedule = wb.simulate(TASKS, CLUSTER, "first-fit").schedule
    assert wb.audit(schedule, TASKS, CLUSTER) == []
    for column, value in changes.items():
        getattr(schedule, table).loc[row, column] = value
    assert any(found.startswith(fault) for found in wb.audit(schedule, TASKS, CLUSTER))


def test_the_audit_checks_deadlines():
    schedule = wb.simulate(TASKS, CLUSTER).schedule
    assert wb.audit(schedule, TASKS.assign(deadline=[105, 114, 70]), CLUSTER) == [
        "task 1 misses its deadline (1 in all)"
    ]


def test_the_meter_sees_an_edit_made_after_a_first_reading():
    schedule = wb.simulate(TASKS, CLUSTER).schedule
    before = wb.meter(schedule, CLUSTER).total_kwh
    schedule.placements.loc[2, "end"] -= 10
    assert (before - wb.meter(schedule, CLUSTER).total_kwh) * 3.6e6 == pytest.approx(10 * 50)


def test_full_servers_in_order_of_efficiency_meet_the_bound():
    kinds = [servers(1, 4)["servers"][0], servers(2, 8)["servers"][0]]
    cluster = {
        "servers": kinds,
        "cooling": {"k": 5e-4, "cop": 5, "air_handler": {"idle_w": 9, "peak_w": 0, "fan_rate": 1}},
    }
    summary = wb.simulate(jobs((0, 100, 8), (0, 50, 8), (0, 20, 4)), cluster).summary()
    assert summary.bound_kwh == pytest.approx(summary.total_kwh, rel=1e-12)
