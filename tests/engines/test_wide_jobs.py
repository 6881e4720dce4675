"""Jobs that span servers, and EASY backfilling."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given

import wattbook as wb
from cases import POLICIES, jobs, random_case, seeds, servers
from wattbook.engines.event import backfilling


def easy(tasks, cores):
    """The textbook algorithm on one pool of cores. Returns each job's start."""
    rows, starts = list(tasks.itertuples()), {}
    now = min(task.submit for task in rows)
    while len(starts) < len(rows):
        running = [t for t in rows if t.Index in starts and starts[t.Index] + t.duration > now]
        free, shadow, extra = cores - sum(t.cores for t in running), None, 0
        for task in sorted(
            (t for t in rows if t.Index not in starts and t.submit <= now), key=lambda t: t.submit
        ):
            if task.cores <= free and (
                shadow is None or now + task.estimate <= shadow or task.cores <= extra
            ):
                extra -= task.cores * (shadow is not None and now + task.estimate > shadow)
                starts[task.Index], free = now, free - task.cores
                running.append(task)
            elif shadow is None:
                ends = [(max(starts[t.Index] + t.estimate, now), t.cores) for t in running]
                left = {
                    time: free + sum(c for end, c in ends if end <= time) - task.cores for time, _ in ends
                }
                shadow, extra = min((time, spare) for time, spare in left.items() if spare >= 0)
        now = min(
            time
            for time in [t.submit for t in rows] + [starts[t.Index] + t.duration for t in running]
            if time > now
        )
    return [starts[task.Index] for task in rows]


@pytest.mark.parametrize(("count", "cores"), [(1, 12), (12, 1)])
@given(seeds)
def test_easy_agrees_with_the_textbook(count, cores, seed):
    rng = np.random.default_rng(seed)
    tasks = jobs(
        *zip(
            rng.integers(0, 150, 40),
            rng.integers(1, 40, 40),
            rng.choice([1, 1, 2, 3, 7, 12], 40),
            strict=True,
        )
    )
    tasks["estimate"] = tasks.duration * rng.choice([0.5, 1, 3], 40)
    run = wb.simulate(tasks, servers(count, cores), "first-fit", queue="easy")
    assert list(run.schedule.outcomes.wait_s + tasks.submit) == easy(tasks, 12)


def easy_on_servers(tasks, sizes, depth):
    """EASY with first fit, worked out from nothing for every task that is tried. Returns each job's start and servers.

    `sizes` has each server's cores and memory, and no estimate may be too short. It stops early if it has to choose
    between servers that are ready together.
    """
    rows = list(tasks.itertuples())
    part = {task.Index: np.array([task.cores, task.memory]) / task.nodes for task in rows}
    placed = {}

    def room_without(holders):
        room = np.array(sizes, float)
        for task in holders:
            room[placed[task.Index][1]] -= part[task.Index]
        return room

    def fitting(task, room):
        return list(np.flatnonzero((room >= part[task.Index]).all(axis=1)))

    def reservation(head, running, now):
        """The shadow time, the servers in the order in which they are ready, and the room at that time."""
        ends = {task: placed[task.Index][0] + task.estimate for task in running}
        ready = {}
        for time in sorted({now, *ends.values()}):
            room = room_without(task for task in running if ends[task] > time)
            for s in fitting(head, room):
                ready.setdefault(s, time)
            if len(ready) >= head.nodes:
                return time, ready, room

    now = 0
    tried = 0
    while len(placed) < len(rows):
        running = [t for t in rows if t.Index in placed and placed[t.Index][0] + t.duration > now]
        ahead = []
        for task in (t for t in rows if t.Index not in placed and t.submit <= now):
            room = room_without(running)
            if len(fitting(task, room)) >= task.nodes and ahead:
                shadow, ready, later = reservation(ahead[0], running, now)
                reserved = list(ready)[-ahead[0].nodes :]
                passed = list(ready)[: -ahead[0].nodes]
                if now + task.estimate > shadow:
                    if passed and ready[passed[-1]] == ready[reserved[0]] > now:
                        return placed  # a tie, which may be broken either way
                    room[reserved] = np.minimum(room[reserved], later[reserved] - part[ahead[0].Index])
            chosen = fitting(task, room)[: task.nodes]
            if len(chosen) == task.nodes:
                placed[task.Index] = (now, chosen)
                running.append(task)
                tried = tried + 1 if ahead else 0
            else:
                tried = tried + 1 if ahead else 1
                ahead.append(task)
            if tried == depth:
                break
        coming = [t.submit for t in rows] + [placed[t.Index][0] + t.duration for t in running]
        now = min(time for time in coming if time > now)
    return placed


def crowded_case(seed):
    """Jobs of up to four nodes that queue for cores and memory on servers of two sizes."""
    rng = np.random.default_rng(seed)
    count = 40
    nodes = rng.choice([1, 1, 1, 1, 2, 4], count)
    tasks = pd.DataFrame(
        {
            "submit": np.sort(rng.uniform(0, 100, count)),
            "duration": rng.uniform(1, 60, count),
            "cores": nodes * rng.choice([1, 1, 2, 4], count),
            "memory": nodes * rng.choice([1, 2, 7], count),
            "nodes": nodes,
        }
    )
    tasks["estimate"] = tasks.duration * rng.uniform(1, 5, count)
    kinds = servers(3, 4, memory=8)["servers"] + servers(2, 6, memory=12)["servers"]
    return tasks, {"servers": kinds}, [(4, 8)] * 3 + [(6, 12)] * 2


def assert_agrees(seed, depth, compiled):
    tasks, cluster, sizes = crowded_case(seed)
    run = wb.simulate(tasks, cluster, "first-fit", queue="easy", compiled=compiled)
    rows = run.schedule.placements
    for t, (start, chosen) in easy_on_servers(tasks, sizes, depth).items():
        own = rows.task.to_numpy() == t
        assert rows.start.to_numpy()[own][0] == start
        assert list(rows.server.to_numpy()[own]) == chosen


@given(seeds)
def test_easy_agrees_with_a_naive_one_on_several_servers(seed):
    assert_agrees(seed, backfilling.DEPTH, compiled=True)


@pytest.mark.parametrize("seed", range(3))
def test_easy_tries_only_the_front_of_a_long_queue(seed, monkeypatch):
    monkeypatch.setattr(backfilling, "DEPTH", 4)
    assert_agrees(seed, 4, compiled=False)


def test_a_task_without_room_is_not_offered_and_one_that_the_policy_held_is_offered_again():
    asked = []

    def patient(task, servers, state):
        asked.append((task.number, task.now))
        is_held = task.number == 3 and task.now < 5
        return 0 if wb.fits(task, servers[0]) and not is_held else wb.WAIT

    tasks = jobs((0, 100, 2), (1, 10, 4), (2, 500, 1), (3, 10, 1), (5, 10, 4))
    run = wb.simulate(tasks, servers(1), patient, queue="easy", compiled=False)
    assert list(run.schedule.outcomes.wait_s + tasks.submit) == [0, 100, 110, 5, 610]
    assert [now for number, now in asked if number == 2 and now < 100] == []
    assert [now for number, now in asked if number == 3] == [3, 5]


@pytest.mark.parametrize("name", POLICIES)
@given(seeds)
def test_wide_jobs_start_together_on_different_servers_and_pass_the_audit(name, seed):
    tasks, cluster, options = random_case(seed)
    tasks = tasks.assign(cores=tasks.cores * 2.5, nodes=np.resize([1, 1, 2, np.nan], len(tasks)))
    run = wb.simulate(tasks, cluster, name, **options | {"queue": "easy" if seed % 2 else "fifo"})
    parts = run.schedule.placements.groupby("task")
    assert wb.audit(run.schedule, tasks, run.cluster) == []
    assert (parts[["start", "end"]].nunique() == 1).all(axis=None)
    assert parts.server.nunique().equals(parts.size())
    assert run.accounts().total_kwh.sum() == pytest.approx(run.summary().total_kwh, rel=1e-9)


@pytest.mark.parametrize("compiled", [True, False])
def test_a_job_that_can_never_fit_blocks_nothing(compiled):
    run = wb.simulate(jobs((0, 10, 13), (0, 10, 9), (0, 10, 1)), servers(3), queue="easy", compiled=compiled)
    pd.testing.assert_series_equal(run.schedule.outcomes.wait_s, pd.Series([np.nan, 0, 0]), check_names=False)
    assert list(run.schedule.placements.cores) == [3, 3, 3, 1]
