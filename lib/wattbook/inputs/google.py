"""Google's 2011 cluster trace, table `task_events`."""

from collections.abc import Iterator
from pathlib import Path

import numba
import numpy as np
import pandas as pd
from numba.typed import Dict

from wattbook.errors import InputError
from wattbook.inputs import delimited
from wattbook.inputs.delimited import Batch
from wattbook.inputs.selection import OUTSIDE, UNSAMPLED, Selection, in_sample
from wattbook.inputs.spelling import Spelling
from wattbook.jit import kernel

NAMES = [
    "time",
    "missing",
    "job",
    "index",
    "machine",
    "event",
    "user",
    "class",
    "priority",
    "cpu",
    "memory",
    "disk",
    "apart",
]
NUMBERS = ["time", "job", "index", "event", "cpu", "class", "priority"]
TRAITS = ["user", "latency", "priority"]
# Google's types of event. Those from EVICT to LOST end a run, and two more update a request.
SUBMIT, SCHEDULE, EVICT, FAIL, FINISH, KILL, LOST = range(7)
EVENT_TYPES = 9
TRACE_START_S = 600.0  # what happened before it is stamped 0
AFTER_THE_TRACE = 9e12  # seconds; the trace stamps such events 2^63 - 1 microseconds
# The stages of a task. Only those that are DONE at the end are kept, and each other stage is a reason to leave one out.
PENDING, RUNNING, DONE, EARLIER, DISTURBED, NO_REQUEST, NOT_IN_WINDOW, NOT_SAMPLED = range(8)
STAGES = 8
REASONS = {
    EARLIER: "submitted before the files begin",
    DISTURBED: "evicted, failed, killed, lost, updated or run again",
    PENDING: "never started",
    RUNNING: "still running where the files end",
    NO_REQUEST: "no CPU request",
    NOT_IN_WINDOW: OUTSIDE,
    NOT_SAMPLED: UNSAMPLED,
}
# What is kept of a task that is followed. The first STAGES records are totals, by stage, of those that are not.
TASK_RECORD = np.dtype(
    [
        ("submit", "f8"),
        ("duration", "f8"),
        ("cpu", "f8"),  # its request, as a share of the largest machine
        ("cpu_s", "f8"),  # request times seconds, over all its runs
        ("key", "i8"),
        ("rows", "i8"),  # how many events it had
        ("stage", "i4"),
        ("row", "i4"),  # of its submission, within that batch
        ("user", "i4"),
        ("latency", "i4"),
        ("priority", "i4"),
    ]
)
# A task's key is its job's number, followed by its index in that job.
JOB_BITS = 39
INDEX_BITS = 24


def layout(lines: list[str]) -> delimited.Layout | None:
    """How `task_events` is laid out, or None if these are not its first lines."""

    def is_event(row: list[str]) -> bool:
        return all(row[NAMES.index(name)].isdigit() for name in ("time", "job", "index", "event"))

    return delimited.fixed_layout(lines, NAMES, is_event)


def read(paths: list[Path], selection: Selection, cores_per_cpu: float = 32.0) -> Iterator[pd.DataFrame]:
    """The tasks that were submitted, scheduled and finished within the files, and met no other event.

    Google gives CPU as a share of its largest machine, whose size is unpublished: `cores_per_cpu` is that
    size. Memory is relative too, and is not read. Memory use grows with the tasks up to the window's end.
    """
    if not 0 < cores_per_cpu < np.inf:
        raise InputError(f"cores_per_cpu must be above zero, not {cores_per_cpu}")
    tasks = _task_records(paths, selection)
    tasks["stage"][(tasks["stage"] == DONE) & ~(tasks["cpu"] > 0)] = NO_REQUEST
    for stage, reason in REASONS.items():
        gone = tasks["stage"] == stage
        selection.omit(reason, tasks["rows"][gone].sum(), tasks["cpu_s"][gone].sum() * cores_per_cpu)
    tasks = tasks[tasks["stage"] == DONE]
    yield pd.DataFrame(
        {
            "submit": tasks["submit"],
            "duration": tasks["duration"],
            "cores": tasks["cpu"] * cores_per_cpu,
            "job": job_of(tasks["key"]),
            **{name: tasks[name] for name in TRAITS},
        }
    )


def _task_records(paths: list[Path], selection: Selection) -> np.ndarray:
    """Follow every wanted task through the files, and return a `TASK_RECORD` for each."""
    tasks = np.zeros(STAGES, TASK_RECORD)
    tasks["stage"] = np.arange(STAGES)
    count = STAGES
    record_of, running = _empty_dicts()
    window = (float(selection.start), float(selection.end))
    last_s = 0.0
    for batch in events(paths):
        if count + len(batch) > len(tasks):
            tasks.resize(int(1.25 * (count + len(batch))), refcheck=False)
        time, keys, event, cpu = (batch[name].to_numpy() for name in ("time", "key", "event", "cpu"))
        sampled = in_sample(keys, selection.sample, selection.seed)
        first_new = count
        count = _follow(time, keys, event, cpu, sampled, window, record_of, running, tasks, count)
        submission_rows = tasks["row"][first_new:count]
        for name in TRAITS:
            tasks[name][first_new:count] = batch[name].to_numpy()[submission_rows]
        last_s = time[time < AFTER_THE_TRACE].max(initial=last_s)
    _count_open_runs(last_s, running, tasks)
    return tasks[:count]


def events(paths: list[Path]) -> Iterator[pd.DataFrame]:
    """Checked events, a batch at a time: ``time, key, event, cpu, latency, priority, user``.

    Latency is 0 (low) for Google's class 0, 1 for class 1, and 2 (high) for classes 2 and 3. Priority is
    turned round so that 1 goes first. Users are numbered as they appear.
    """
    last_s = 0.0
    users: dict[str, int] = {}
    for path in paths:
        form = layout(delimited.head(path))
        if not form:
            raise InputError(f"{path}: not Google task_events rows, which have {len(NAMES)} cells")
        spelling = Spelling()
        for batch in delimited.batches(path, form, [*NUMBERS, "user"]):
            spelling.settle(batch, ["cpu"], form.separator)
            spelling.decimal = spelling.decimal or "."
            rows = {name: spelling.numbers(batch, name) for name in NUMBERS}
            time = rows["time"] / 1e6
            latest_s = np.maximum.accumulate(np.append(last_s, np.where(time < AFTER_THE_TRACE, time, 0)))
            _check_events(batch, rows, is_in_order=time >= latest_s[:-1])
            last_s = latest_s[-1]
            columns = {
                "time": time,
                "key": task_key(rows["job"], rows["index"]),
                "event": rows["event"].astype(int),
                "cpu": np.nan_to_num(rows["cpu"]),
                "latency": np.nan_to_num(rows["class"]).clip(0, 2),
                "priority": 12 - np.nan_to_num(rows["priority"]),
                "user": _user_numbers(batch, users),
            }
            yield pd.DataFrame(columns, copy=False)


def _check_events(batch: Batch, rows: dict[str, np.ndarray], is_in_order: np.ndarray) -> None:
    has_job = (rows["job"] >= 0) & (rows["job"] < 2**JOB_BITS)
    has_index = (rows["index"] >= 0) & (rows["index"] < 2**INDEX_BITS)
    faults = {
        "is not a task event": ~(np.isin(rows["event"], range(EVENT_TYPES)) & has_job & has_index),
        "has a CPU request outside 0 to 1": (rows["cpu"] < 0) | (rows["cpu"] > 1),
        "is earlier than the event before it; are the parts in order?": ~is_in_order,
    }
    for fault, applies in faults.items():
        if applies.any():
            raise InputError(f"{batch.place(int(applies.argmax()))}: the row {fault}")


def _user_numbers(batch: Batch, users: dict[str, int]) -> np.ndarray:
    """The number of each row's user. New users are added to `users`."""
    names = batch.table["user"].combine_chunks().dictionary_encode()
    numbers = np.array([users.setdefault(name, len(users)) for name in names.dictionary.to_pylist()], int)
    return numbers[names.indices.to_numpy()]


def task_key(job: np.ndarray, index: np.ndarray) -> np.ndarray:
    """One number for a task."""
    return job.astype(np.int64) << INDEX_BITS | index.astype(np.int64)


def job_of(keys: np.ndarray) -> np.ndarray:
    """The job of each task's key."""
    return keys >> INDEX_BITS


_RUN = numba.types.Tuple((numba.float64, numba.float64, numba.int64))


@kernel
def _empty_dicts() -> tuple[Dict, Dict]:
    """Two dicts by task key: the position of its record, and the start, request and record of its current run."""
    return Dict.empty(numba.int64, numba.int64), Dict.empty(numba.int64, _RUN)


@kernel
def _follow(
    time: np.ndarray,
    keys: np.ndarray,
    event: np.ndarray,
    cpu: np.ndarray,
    sampled: np.ndarray,
    window: tuple[float, float],
    record_of: Dict,
    running: Dict,
    tasks: np.ndarray,
    count: int,
) -> int:
    """Apply a batch of events to the first `count` records, add those of new tasks, and return the new count."""
    window_start, window_end = window
    for i in range(len(time)):
        # Find the task's own record, or the total that it counts towards.
        key = keys[i]
        if key in record_of:
            record = record_of[key]
        elif not sampled[i]:
            record = NOT_SAMPLED
        elif time[i] >= window_end:
            record = NOT_IN_WINDOW
        else:
            if time[i] == 0 or event[i] != SUBMIT:
                record = EARLIER
            elif time[i] < window_start:
                record = NOT_IN_WINDOW if time[i] > 0 else EARLIER
            else:
                record = count
                count += 1
                tasks[record].row = i
                tasks[record].key = key
                tasks[record].submit = time[i]
                tasks[record].cpu = cpu[i]
            record_of[key] = record
        task = tasks[record]
        task.rows += 1
        if time[i] >= AFTER_THE_TRACE:
            continue

        # Count the CPU time of every run, so that what is left out can be reported.
        ran_s = -1.0
        if event[i] == SCHEDULE:
            running[key] = (max(time[i], TRACE_START_S), cpu[i], record)
        elif EVICT <= event[i] <= LOST and key in running:
            start, request, _ = running.pop(key)
            ran_s = max(time[i] - start, 0.0)
            task.cpu_s += ran_s * request

        # After its submission, a followed task may only be scheduled and then finish.
        if record >= STAGES and task.rows > 1:
            if task.stage == PENDING and event[i] == SCHEDULE:
                task.stage = RUNNING
            elif task.stage == RUNNING and event[i] == FINISH:
                task.stage = DONE
                task.duration = ran_s
            else:
                task.stage = DISTURBED
    return count


@kernel
def _count_open_runs(last_s: float, running: Dict, tasks: np.ndarray) -> None:
    """Add the CPU time of the runs that are still going on where the files end."""
    for start, request, record in running.values():
        tasks[record].cpu_s += max(last_s - start, 0.0) * request
