"""Jobs that span servers, and EASY backfilling."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given

import wattbook as wb
from cases import POLICIES, jobs, random_case, seeds, servers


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
