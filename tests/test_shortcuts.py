"""The quick ways around the engine's loop give what the plain ways give."""

import pickle
import threading

import numpy as np
import pandas as pd
import pytest

import wattbook as wb
from cases import common_job, jobs, random_case, servers
from wattbook.core import ordering, schedule, workload
from wattbook.engines.event import events
from wattbook.evaluation import bounds, summary

MANY = ordering.FEW + 500


def awkward_times(kind):
    rng = np.random.default_rng(0)
    return {
        "spread": rng.uniform(0, 1e5, MANY),
        "tied": rng.choice([-0.0, 0.0, 1.0, 2.0], MANY),
        "dates a few digits apart": np.append(0, 1.7e9 + np.spacing(1.7e9) * rng.integers(0, 50, MANY)),
        "endless": rng.choice([-np.inf, -3.5, 2.0, np.inf], MANY),
    }[kind]


@pytest.mark.parametrize("kind", ["spread", "tied", "dates a few digits apart", "endless"])
def test_many_times_are_put_in_exact_order(kind):
    starts = awkward_times(kind)
    assert np.array_equal(ordering.stable_order(starts), np.argsort(starts, kind="stable"))

    ends = starts[::-1].copy()
    time, row = schedule.timeline(starts, ends)
    assert np.array_equal(time, np.sort(np.append(starts, ends)))
    assert np.array_equal(np.sort(row), np.arange(-len(starts), len(starts)))
    assert np.array_equal(time, np.where(row >= 0, starts[row], ends[~row]))
    start_after_end = (row[:-1] < 0) & (row[1:] >= 0)
    assert (time[1:] > time[:-1])[start_after_end].all()


def test_the_meter_sees_an_edit_to_a_large_schedule():
    cluster = servers(30, 32)
    made = wb.simulate(common_job(MANY), cluster, "first-fit", awake="always").schedule
    before_kwh = wb.meter(made, cluster).total_kwh
    first = made.placements.iloc[0]
    saved_kwh = (first.end - first.start) * first.cores * 200 / 32 / 3.6e6
    made.placements.loc[0, "end"] = first.start
    assert before_kwh - wb.meter(made, cluster).total_kwh == pytest.approx(saved_kwh)


@pytest.mark.parametrize("has_shortcut", [True, False])
@pytest.mark.parametrize("dtype", ["int8", "float32", "Int64", "float64[pyarrow]"])
def test_columns_of_any_type_are_read_and_checked(monkeypatch, has_shortcut, dtype):
    monkeypatch.setattr(workload, "HAS_SHORTCUT", has_shortcut)
    tasks = jobs((0, 10, 1), (5, 20, 4), (6, 7, 4))
    expected = wb.simulate(tasks, servers(), "first-fit").summary()
    assert wb.simulate(tasks.astype(dtype), servers(), "first-fit").summary().equals(expected)
    with pytest.raises(wb.InputError, match="task 0: cores is 0"):
        wb.simulate(tasks.assign(cores=0).astype(dtype), servers())


@pytest.mark.parametrize("seed", range(5))
def test_a_copied_state_and_a_second_thread_change_nothing(monkeypatch, seed):
    tasks, cluster, options = random_case(seed)
    wb.simulate(tasks[::-1], cluster, "best-fit", **options)  # this must leave no trace
    usual = wb.simulate(tasks, cluster, "best-fit", **options)
    expected = usual.summary()
    monkeypatch.setattr(events, "FEW_SERVERS", 0)
    monkeypatch.setattr(summary, "MANY", 0)
    other = wb.simulate(tasks, cluster, "best-fit", **options)
    pd.testing.assert_frame_equal(other.schedule.placements, usual.schedule.placements)
    assert other.summary().equals(expected)


def test_an_error_on_the_second_thread_is_raised_and_leaves_no_thread(monkeypatch):
    def fail(*_):
        raise MemoryError

    run = wb.simulate(jobs((0, 10, 1)), servers(), "first-fit")
    threads = set(threading.enumerate())
    monkeypatch.setattr(summary, "MANY", 0)
    monkeypatch.setattr(bounds, "energy_bound", fail)
    with pytest.raises(MemoryError):
        run.summary()
    assert set(threading.enumerate()) <= threads


def test_what_a_cluster_remembers_stays_with_it():
    cluster = wb.read_cluster(servers(2))
    pickled = pickle.dumps(cluster)
    wb.simulate(jobs((0, 10, 1)), cluster, "first-fit").summary()
    assert pickle.dumps(cluster) == pickled
    assert pickle.loads(pickled).size == 2
    assert cluster.model_copy(update={"servers": cluster.servers * 2}).size == 4
    assert cluster.with_servers(peak_w=500).hardware().servers.peak_w[0] == 500


def test_a_bad_seed_is_refused_though_nothing_is_drawn():
    with pytest.raises(ValueError, match="negative"):
        wb.simulate(jobs((0, 10, 1)), servers(), "first-fit", seed=-1)


def test_lateness_allows_each_task_its_own_rounding():
    deadline = np.array([10, 10, 10 - 1e-10, 10 - 1e-7, 1e9 + 10 - 1e-6])
    tasks = jobs(*[(0, 10, 1)] * 4, (1e9, 10, 1), deadline=deadline)
    assert wb.simulate(tasks, servers(), "first-fit").summary().late == 1
