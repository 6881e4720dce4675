"""What a run of the event engine reads and writes. All of it is in arrays, so a run can pause and go on."""

from typing import NamedTuple

import numpy as np

from wattbook.core.hardware import record_type
from wattbook.core.schedule import COMPLETED, REJECTED
from wattbook.engines.event import heap
from wattbook.engines.event.heap import Heap
from wattbook.engines.event.views import TASK

# What asking a policy can come to. Any status but the first two stops the engine.
CHOSEN, WAITS, DONE, PAUSED, FULL, OUT_OF_NEWS = range(6)
NO_SUCH_SERVER, DOES_NOT_FIT, NO_NUMBER, STALLED, HELD_FOR_EVER = range(6, 11)
CHOOSE, WHEN, HOW_FAST, HOW_MANY = range(4)
ALL, WITHOUT_GPUS = range(2)

# Counts of the tasks `released` and `joined` to the queue, of the `rows` placed, of the plan's `steps` taken and of the
# servers `planned`. `asking` is the question in hand, and `server` the one that it is about.
PROGRESS = record_type(
    {}, [(name, "i8") for name in ("released", "joined", "rows", "steps", "planned", "asking", "server")]
)


class Tasks(NamedTuple):
    """The workload's columns, with requests for each part, and what the engine needs beside them."""

    submit: np.ndarray
    duration: np.ndarray
    requests: np.ndarray  # a column for each resource, up to the last that any task asks for
    estimate: np.ndarray
    partition: np.ndarray  # a row of `Books.may_use`
    priority: np.ndarray
    latency: np.ndarray
    deadline: np.ndarray
    timeout: np.ndarray
    latest: np.ndarray
    draw: np.ndarray
    parts: np.ndarray
    rank: np.ndarray  # the queue is in order of this plus the number of tasks that joined it earlier
    arrivals: np.ndarray  # the tasks that need a server, in order of release
    release: np.ndarray  # when each of those may start


class Books(NamedTuple):
    """What a run writes. `offer[0]` is the task that the policy sees, and `chosen` has a server for each of its parts.

    ``may_use[partition, ALL]`` says which pools a partition has, and ``may_use[partition, WITHOUT_GPUS]`` which of them
    have no GPUs. `task` to `speed` are the placements. `speed` is empty where every task runs at speed 1.
    """

    offer: np.recarray
    progress: np.recarray
    chosen: np.ndarray
    may_use: np.ndarray
    running: Heap
    queue: Heap
    task: np.ndarray
    server: np.ndarray
    start: np.ndarray
    end: np.ndarray
    speed: np.ndarray
    outcome: np.ndarray
    wait: np.ndarray


def open_books(
    tasks: Tasks, may_use: np.ndarray, rows: int, servers: int, boots: int, keeps_speeds: bool
) -> Books:
    """Books in which every task is rejected until it starts, except those of no duration, which are done."""
    instant = tasks.duration == 0
    outcome = np.full(len(instant), REJECTED, np.int8)
    outcome[instant] = COMPLETED
    wait = np.full(len(instant), np.nan)
    wait[instant] = 0.0
    offer = np.zeros(1, TASK)
    offer["may_use"] = True
    return Books(
        offer=offer.view(np.recarray),
        may_use=may_use,
        progress=np.zeros(1, PROGRESS).view(np.recarray),
        chosen=np.zeros(servers, np.int64),
        running=heap.empty(rows + boots),
        queue=heap.empty(len(tasks.arrivals)),
        task=np.empty(rows, np.int32),
        server=np.empty(rows, np.int32),
        start=np.empty(rows),
        end=np.empty(rows),
        speed=np.empty(rows if keeps_speeds else 0),
        outcome=outcome,
        wait=wait,
    )
