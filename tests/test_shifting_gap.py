from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest

import wattbook as wb
from cases import jobs

CLUSTER = wb.read_cluster("wind").resized(4).replace(cooling=None)
CALM = pd.Series(0.0, 300 * np.arange(12))


def at_once(tasks, start=0, end=3600):
    return replace(wb.simulate(tasks, CLUSTER, "cb").schedule, start=start, end=end)


def test_repacking_by_hand():
    schedule = at_once(jobs(*[(0, 3600, 0.625)] * 3))
    repacked = wb.repacked_grid_kwh(schedule, CLUSTER, CALM + 100)
    assert wb.meter(schedule, CLUSTER, supply=CALM + 100).grid_kwh == pytest.approx(1.185)
    assert repacked.whole_servers == pytest.approx((2 * 300 + 2 * 10 + 1.875 * 200 - 100) / 1000)
    assert repacked.fluid == pytest.approx((4 * 10 + 1.875 * 490 - 100) / 1000)


@pytest.mark.parametrize("seed", range(6))
def test_the_whole_task_bound_against_enumeration(seed):
    rng = np.random.default_rng(seed)
    first = np.append(0, rng.integers(0, 8, 3))
    slots = rng.integers(1, 6, 4)
    tasks = jobs(*zip(300 * first, 300 * slots, [0.5] * 4, strict=True), latency=[0, 0, 0, 2])
    supply = CALM + rng.choice([0, 200, 2000], 12)
    opens = seed % 3  # the window may cut tasks at either end

    def fluid_kwh(delays):
        watts = np.full(20, 40.0)
        for start, length in zip(first + delays, slots, strict=True):
            watts[start : start + length] += 245
        return (watts[:12] - supply.to_numpy()).clip(0)[opens:].sum() / 12_000

    best = min(fluid_kwh([*delays, 0]) for delays in product(range(3), repeat=3))
    schedule = at_once(tasks, 300 * opens)
    assert 0.8 * best <= wb.whole_task_bound(schedule, tasks, CLUSTER, 600, supply) <= best + 1e-12
    assert wb.whole_task_bound(schedule, tasks, CLUSTER, 0, supply) == pytest.approx(fluid_kwh(0))
    assert wb.repacked_grid_kwh(schedule, CLUSTER, supply).fluid == pytest.approx(fluid_kwh(0))
    assert wb.shifting_bound(schedule, tasks, CLUSTER, 0, supply=supply) == pytest.approx(fluid_kwh(0))


def test_a_fluid_can_pause_for_a_lull_but_a_task_cannot():
    tasks = jobs((0, 2400, 1), latency=0)
    supply = pd.Series([5000, 5000, 40, 5000, 5000, 5000], 600 * np.arange(6))
    assert wb.shifting_bound(at_once(tasks), tasks, CLUSTER, 600, supply=supply) == pytest.approx(0)
    assert wb.whole_task_bound(at_once(tasks), tasks, CLUSTER, 600, supply) == pytest.approx(0.49 / 6)


def test_what_cannot_be_honoured_is_refused():
    tasks = jobs((0, 600, 0.5))
    with pytest.raises(wb.InputError, match="no cooling"):
        wb.repacked_grid_kwh(at_once(tasks), "wind", CALM)
    with pytest.raises(wb.InputError, match="slot engine"):
        wb.repacked_grid_kwh(wb.simulate(tasks, CLUSTER).schedule, CLUSTER, CALM)
    with pytest.raises(wb.InputError, match="whole slots"):
        wb.repacked_grid_kwh(at_once(tasks, end=1000), CLUSTER, CALM)
    with pytest.raises(wb.InputError, match="supply"):
        wb.repacked_grid_kwh(at_once(tasks, end=36_000), CLUSTER, CALM)
    with pytest.raises(wb.InputError, match="max_delay_s"):
        wb.whole_task_bound(at_once(tasks), tasks, CLUSTER, -1, CALM)
