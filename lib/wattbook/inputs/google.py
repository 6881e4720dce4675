"""Google's 2011 cluster trace, table `task_events`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numba
import numpy as np
import pandas as pd

from wattbook.errors import InputError
from wattbook.inputs import delimited
from wattbook.inputs.selection import OUTSIDE, UNSAMPLED, Selection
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
SUBMIT, SCHEDULE, EVICT, FAIL, FINISH, KILL, LOST = range(7)
AFTER_THE_TRACE = 9e12  # seconds; the trace stamps such events 2^63 - 1 microseconds
# What is known of a task, which is also why it is left out.
PENDING, RUNNING, DONE, EARLIER, DISTURBED, NO_REQUEST, NOT_IN_WINDOW, NOT_SAMPLED = range(8)
REASONS = {
    EARLIER: "submitted before the files begin",
    DISTURBED: "evicted, failed, killed, lost, updated or run again",
    PENDING: "never started",
    RUNNING: "still running where the files end",
    NO_REQUEST: "no CPU request",
    NOT_IN_WINDOW: OUTSIDE,
    NOT_SAMPLED: UNSAMPLED,
}
TASK = np.dtype(
    [(n, "f8") for n in ("submit", "duration", "cpu", "cpu_s")]
    + [(n, "i8") for n in ("key", "rows")]
    + [(n, "i4") for n in ("stage", "row", *TRAITS)]
)
INDEX_BITS = 24


def layout(lines: list[str]) -> delimited.Layout | None:
    return delimited.find_rows(
        lines, NAMES, lambda row: all(row[column].isdigit() for column in (0, 2, 3, 5))
    )


def read(paths: list[Path], selection: Selection, cores_per_cpu: float = 32.0) -> Iterator[pd.DataFrame]:
    """The tasks that were submitted, scheduled and finished within the files, and met no other event.

    Google gives CPU as a share of its largest machine, whose size is unpublished: `cores_per_cpu` is that
    size. Memory is relative too, and is not read. Memory use grows with the tasks up to the window's end.
    """
    if not 0 < cores_per_cpu < np.inf:
        raise InputError(f"cores_per_cpu must be above zero, not {cores_per_cpu}")
    # The first records gather the tasks that are not followed, one for each reason.
    tasks, count = np.zeros(len(REASONS) + 1, TASK), len(REASONS) + 1
    tasks["stage"] = np.arange(count)
    (slots, running), now = _books(), 0.0
    for batch in events(paths):
        if count + len(batch) > len(tasks):
            tasks.resize(int(1.25 * (count + len(batch))), refcheck=False)
        time, keys, event, cpu = (batch[name].to_numpy() for name in ("time", "key", "event", "cpu"))
        window, before = (float(selection.start), float(selection.end)), count
        count = _follow(time, keys, event, cpu, selection.sampled(keys), window, slots, running, tasks, count)
        for name in TRAITS:
            tasks[name][before:count] = batch[name].to_numpy()[tasks["row"][before:count]]
        now = time[time < AFTER_THE_TRACE].max(initial=now)
    _close(now, running, tasks)
    tasks = tasks[:count]
    tasks["stage"][(tasks["stage"] == DONE) & ~(tasks["cpu"] > 0)] = NO_REQUEST
    for stage, reason in REASONS.items():
        gone = tasks["stage"] == stage
        selection.omit(reason, tasks["rows"][gone].sum(), tasks["cpu_s"][gone].sum() * cores_per_cpu)
    tasks = tasks[tasks["stage"] == DONE]
    columns = {"cores": tasks["cpu"] * cores_per_cpu, "job": tasks["key"] >> INDEX_BITS}
    columns |= {name: tasks[name] for name in TRAITS}
    yield pd.DataFrame({"submit": tasks["submit"], "duration": tasks["duration"], **columns})


def events(paths: list[Path]) -> Iterator[pd.DataFrame]:
    """Checked events, a batch at a time: ``time, key, event, cpu, latency, priority, user``.

    Latency is 0 (low) for Google's class 0, 1 for class 1, and 2 (high) for classes 2 and 3. Priority is
    turned round so that 1 goes first. Users are numbered as they appear.
    """
    now, users = 0.0, dict[str, int]()
    for path in paths:
        if not (form := layout(delimited.head(path))):
            raise InputError(f"{path}: not Google task_events rows, which have {len(NAMES)} cells")
        spelling = Spelling()
        for batch in delimited.batches(path, form, [*NUMBERS, "user"]):
            spelling.settle(batch, ["cpu"], form.separator)
            spelling.decimal = spelling.decimal or "."
            time, job, index, event, cpu, level, priority = (
                spelling.numbers(batch, name) for name in NUMBERS
            )
            time = time / 1e6
            latest = np.maximum.accumulate(np.append(now, np.where(time < AFTER_THE_TRACE, time, 0)))
            named = (job >= 0) & (job < 2**39) & (index >= 0) & (index < 2**INDEX_BITS)
            faults = {
                "is not a task event": ~np.isin(event, range(9)) | ~named,
                "has a CPU request outside 0 to 1": (cpu < 0) | (cpu > 1),
                "is earlier than the event before it; are the parts in order?": ~(time >= latest[:-1]),
            }
            for fault, rows in faults.items():
                if rows.any():
                    raise InputError(f"{batch.place(rows.argmax())}: the row {fault}")
            now, names = latest[-1], batch.table["user"].combine_chunks().dictionary_encode()
            numbers = np.array(
                [users.setdefault(name, len(users)) for name in names.dictionary.to_pylist()], int
            )
            columns = {
                "time": time,
                "key": task_key(job, index),
                "event": event.astype(int),
                "cpu": np.nan_to_num(cpu),
            }
            traits = {"latency": np.nan_to_num(level).clip(0, 2), "priority": 12 - np.nan_to_num(priority)}
            yield pd.DataFrame(columns | traits | {"user": numbers[names.indices.to_numpy()]}, copy=False)


def task_key(job: np.ndarray, index: np.ndarray) -> np.ndarray:
    """One number for a task."""
    return job.astype(np.int64) << INDEX_BITS | index.astype(np.int64)


_RUN = numba.types.Tuple((numba.float64, numba.float64, numba.int64))


@kernel
def _books() -> tuple[Any, Any]:
    """Each followed task's record number, and each running task's start, request and record number."""
    return numba.typed.Dict.empty(numba.int64, numba.int64), numba.typed.Dict.empty(numba.int64, _RUN)


@kernel
def _follow(
    time: np.ndarray,
    keys: np.ndarray,
    event: np.ndarray,
    cpu: np.ndarray,
    sampled: np.ndarray,
    window: tuple[float, float],
    slots: Any,
    running: Any,
    tasks: np.ndarray,
    count: int,
) -> int:
    for i in range(len(time)):
        key = keys[i]
        if key in slots:
            slot = slots[key]
        elif not sampled[i] or time[i] >= window[1]:
            slot = NOT_IN_WINDOW if sampled[i] else NOT_SAMPLED
        elif time[i] == 0 or event[i] != SUBMIT or time[i] < window[0]:
            slot = slots[key] = NOT_IN_WINDOW if time[i] > 0 and event[i] == SUBMIT else EARLIER
        else:
            slot = slots[key] = count
            count += 1
            tasks[slot].row = i
            tasks[slot].key, tasks[slot].submit, tasks[slot].cpu = key, time[i], cpu[i]
        task, ran_s = tasks[slot], -1.0
        task.rows += 1
        if event[i] == SCHEDULE and time[i] < AFTER_THE_TRACE:
            running[key] = (max(time[i], 600.0), cpu[i], slot)  # the trace begins at 600 s
        elif EVICT <= event[i] <= LOST and key in running and time[i] < AFTER_THE_TRACE:
            start, request, _ = running.pop(key)
            ran_s = max(time[i] - start, 0.0)
            task.cpu_s += ran_s * request
        if slot > NOT_SAMPLED and task.rows > 1 and time[i] < AFTER_THE_TRACE:
            if task.stage == PENDING and event[i] == SCHEDULE:
                task.stage = RUNNING
            elif task.stage == RUNNING and event[i] == FINISH:
                task.stage, task.duration = DONE, ran_s
            else:
                task.stage = DISTURBED
    return count


@kernel
def _close(now: float, running: Any, tasks: np.ndarray) -> None:
    for start, request, slot in running.values():
        tasks[slot].cpu_s += max(now - start, 0.0) * request
