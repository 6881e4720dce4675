"""The period that a job log covers.

An export "from 1 January" holds the jobs that *ended* from then on. A few of those were submitted weeks before,
among many others that the export lacks. Metering those weeks would count a busy cluster as an idle one. So a
cut log is replayed from the cut, with what was left of the earlier jobs then.

Only a record of a real cluster can have been cut. It is known by its column `logged_wait`.
"""

from bisect import bisect_left

import numpy as np
import pandas as pd

from wattbook.core import workload
from wattbook.core.series import DAY

LONG_WAIT_S = 6 * 3600.0
LONG_PAUSE_S = 4 * DAY
# Where a complete log would hold this many jobs, finding none has a chance of 1 in 1,000.
SURELY_MISSING = 7.0
NEVER_HELD = 2  # a `latency` class that no policy defers


def covered_from(tasks: pd.DataFrame) -> float:
    """When the period that a workload covers begins: at its first submission, unless it is a log that was cut."""
    submit = workload.column(tasks, "submit", np.nan)
    if "logged_wait" not in tasks or len(tasks) < 3:
        return workload.first_submission(tasks)
    wait_s = workload.column(tasks, "logged_wait", 0.0)
    stay_s = wait_s + workload.column(tasks, "duration", np.nan)
    return max(
        _after_waiting(submit, wait_s), _after_missing_jobs(submit, stay_s), _after_a_pause(submit, stay_s)
    )


def _after_waiting(submit: np.ndarray, wait_s: np.ndarray) -> float:
    """The cut of a log whose first jobs waited long while nothing in it ran: what they waited for is missing."""
    first_start = (submit + wait_s).min()
    return float(submit.min(where=submit >= first_start - LONG_WAIT_S, initial=first_start))


def _after_missing_jobs(submit: np.ndarray, stay_s: np.ndarray) -> float:
    """The cut of a busy log: had it been complete, short jobs would have come and gone before its first end."""
    end = submit + stay_s
    first_end = end.min()
    later_stays_s = stay_s[end > first_end]

    def missing(start: float) -> float:
        """How many of the jobs would have ended before the first end, if submitted evenly from `start` on."""
        short_s = later_stays_s[later_stays_s < first_end - start]
        return float(np.sum((first_end - start - short_s) / (end.max() - start - short_s)))

    if missing(submit.min()) < SURELY_MISSING:
        return float(submit.min())
    starts = np.append(np.unique(submit[submit < first_end]), first_end)
    # The later the start, the fewer are missing, so bisection finds the first from which none is.
    first_complete = bisect_left(starts, True, key=lambda start: missing(start) < 1)
    return float(starts[first_complete])


def _after_a_pause(submit: np.ndarray, stay_s: np.ndarray) -> float:
    """The cut of a sparse log: the end of a long pause in its submissions, during which no job ended.

    The pause must be twice as long as any later one, of which there must be two or more.
    """
    first_end = (submit + stay_s).min()
    times = np.unique(submit)
    longest_from_s = np.maximum.accumulate(np.diff(times)[::-1])[::-1]
    paused = times[:-3]
    resumed = times[1:-2]
    longest_later_s = longest_from_s[1:-1]
    cuts = np.minimum(resumed, first_end)
    is_long = cuts - paused > np.maximum(LONG_PAUSE_S, 2 * longest_later_s)
    resumes_soon = resumed - cuts <= longest_later_s
    return float(cuts[is_long & resumes_soon].max(initial=times[0]))


def clipped(tasks: pd.DataFrame, no_later_than: float) -> pd.DataFrame:
    """A log from its cut on. Earlier jobs are submitted at the cut, less the part that they had already run.

    A user who knows that the log is complete from an earlier time gives it as `no_later_than`.
    No task is dropped and the order is kept, so tasks keep their numbers. The column `logged_wait` becomes
    `logged_start`, the time at which each task, or what was left of it, really started.
    """
    if "logged_wait" not in tasks:
        return tasks
    start = min(covered_from(tasks), no_later_than)
    submit = workload.column(tasks, "submit", np.nan)
    started = submit + workload.column(tasks, "logged_wait", 0.0)
    is_logged = tasks["logged_wait"].notna().to_numpy()
    tasks = tasks.drop(columns="logged_wait")  # what remains is complete, and must not be cut again
    tasks["logged_start"] = np.where(is_logged, np.maximum(started, start), np.nan)
    if not (submit < start).any():
        return tasks
    done_s = (start - started).clip(0)
    changes = {"submit": np.maximum(submit, start)}
    for name in ("duration", "estimate", "timeout"):
        if name in tasks:
            changes[name] = (tasks[name] - done_s).clip(0)
    for name in ("logged_cpu_s", "logged_kwh"):
        if name in tasks:
            changes[name] = tasks[name] * (changes["duration"] / tasks["duration"]).fillna(1)
    if done_s.any():  # a job that is already running cannot be deferred
        changes["latency"] = np.where(done_s > 0, NEVER_HELD, tasks.get("latency", 0))
    return tasks.assign(**changes)
