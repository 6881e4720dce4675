"""No schedule beats a bound, and on tiny cases the bounds are held against the exact optimum."""

from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings

import wattbook as wb
from cases import jobs, random_case, seeds, servers


@given(seeds)
def test_auto_passes_the_audit_and_respects_the_bound(seed):
    tasks, cluster, options = random_case(seed)
    run = wb.simulate(tasks, cluster, **options)
    assert (run.policy, wb.audit(run.schedule, tasks, run.cluster)) == ("auto", [])
    assert run.summary().bound_kwh <= run.summary().total_kwh * (1 + 1e-9)


@pytest.mark.parametrize("seed", range(6))
def test_the_placement_bound_against_enumeration(seed):
    rng = np.random.default_rng(seed)
    tasks = jobs(*zip(rng.integers(0, 200, 4), rng.integers(20, 200, 4), rng.integers(1, 3, 4), strict=True))
    cluster, energies = wb.read_cluster(servers(2, switch_on_j=3000)), []

    def told(task, servers, state):
        s = int(state.settings[task.number])
        return s if wb.fits(task, servers[s]) else wb.WAIT

    for choice in product(range(2), repeat=4):
        summary = wb.simulate(
            tasks, cluster, wb.policy(told, **dict(zip("abcd", choice, strict=True)))
        ).summary()
        energies += [summary[["total_kwh", "bound_kwh"]]] * (summary.mean_wait_s == 0)
    best, bound = pd.DataFrame(energies).min()
    assert 0.8 * best < bound <= best * (1 + 1e-9)


@pytest.mark.parametrize("seed", range(4))
def test_the_shifting_bound_against_enumeration(seed):
    """With no idle power and tasks of one step, the relaxation loses nothing."""
    rng = np.random.default_rng(seed)
    tasks, cluster = (
        jobs(*[(600 * t, 600, 1) for t in rng.integers(0, 3, 3)]),
        wb.read_cluster(servers(1, idle_w=0)),
    )
    series = {"carbon": pd.Series(rng.uniform(50, 500, 6), 600 * np.arange(6))}

    def made(delays):
        return replace(
            wb.simulate(tasks.assign(release=tasks.submit + np.array(delays)), cluster).schedule,
            start=0,
            end=3600,
        )

    best = min(
        wb.meter(made(delays), cluster, **series).carbon_kg for delays in product([0, 600, 1200], repeat=3)
    )
    assert wb.shifting_bound(made(0), tasks, cluster, 1200, **series) == pytest.approx(best)


@settings(max_examples=15)
@given(seeds)
def test_deferral_is_online_keeps_its_limit_and_respects_the_bound(seed):
    rng, cluster = (
        np.random.default_rng(seed),
        wb.read_cluster(servers(40, sleep_w=3) | {"cooling": {"pue": 1.3}}),
    )
    tasks = jobs(
        *zip(rng.uniform(0, 2e5, 60), rng.uniform(1, 9000, 60), rng.integers(1, 5, 60), strict=True),
        latency=rng.integers(0, 2, 60),
    )
    name, measure = [("supply", "grid_kwh"), ("carbon", "carbon_kg"), ("price", "cost")][seed % 3]
    daily = 400 * (np.arange(80) % 24 >= 12)  # pure noise would be no reason to wait
    signal = pd.Series(daily + rng.uniform(-99 * (name == "price"), 200, 80), 3600 * np.arange(80))
    now, later = (
        replace(wb.simulate(tasks, cluster, max_delay_s=limit, **{name: signal}).schedule, end=2.5e5)
        for limit in (0, 21_600)
    )
    waits = later.outcomes.wait_s
    assert (waits <= 21_600.001 * (tasks.latency == 0)).all()
    assert waits.max() > 0
    assert (
        wb.shifting_bound(now, tasks, cluster, 21_600, **{name: signal})
        <= wb.meter(later, cluster, **{name: signal})[measure] + 1e-9
    )
    first, second = (
        tasks.submit + wb.simulate(tasks, cluster, max_delay_s=21_600, **{name: s}).schedule.outcomes.wait_s
        for s in (signal, signal.where(signal.index < 36 * 3600, 7))
    )
    assert list(first[first < 36 * 3600]) == list(second[first < 36 * 3600])


@pytest.mark.parametrize("name", ["edf-dvs", "pshare-dvs", "edf-mix"])
@settings(max_examples=10)
@given(seeds)
def test_no_dvs_schedule_beats_the_deadline_bound(name, seed):
    tasks = wb.generate_bags(40, seed=seed)
    run = wb.simulate(tasks, "dvs", name)
    assert wb.audit(run.schedule, tasks, run.cluster) == []
    assert (
        wb.deadline_bound(tasks[run.schedule.outcomes.outcome == "completed"], run.cluster)
        <= run.summary().total_kwh
    )


def test_a_task_alone_meets_the_deadline_bound_by_mixing_levels():
    task, cluster = jobs((0, 55, 1), deadline=100), wb.read_cluster("dvs")
    best = 90 * (50 * 0.5 * 1.0**2 + 50 * 0.6 * 1.1**2) / 1.5**2 / 3.6e6
    assert [
        wb.deadline_bound(task, cluster),
        wb.simulate(task, cluster, "edf-mix").summary().total_kwh,
    ] == pytest.approx([best] * 2)


def test_the_autoscaler_decides_before_the_boot():
    load = np.random.default_rng(0).uniform(1, 99, 200)
    assert list(wb.scaling.autoscale(load)[:103]) == list(
        wb.scaling.autoscale(np.where(np.arange(200) < 100, load, 0))[:103]
    )
