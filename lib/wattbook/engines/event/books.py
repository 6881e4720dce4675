"""What a run of the event engine reads and writes. All of it is in arrays, so a run can pause and go on."""

from typing import NamedTuple

import numpy as np

from wattbook.core.hardware import record_type
from wattbook.core.schedule import COMPLETED, REJECTED
from wattbook.engines.event import heap
from wattbook.engines.event.heap import Heap
from wattbook.engines.event.views import TASK

# The statuses that the engine's functions return. Any above `WAITS` stops the engine.
CHOSEN = 0  # the policy gave an answer that can be acted on
WAITS = 1  # the task on offer has to wait
DONE = 2
PAUSED = 3  # at a tick, as `Simulation.advance` asked
FULL = 4  # `Fleet.stints` needs more rows
OUT_OF_NEWS = 5  # the series must be forecast for a later period
# These are the policy's mistakes.
NO_SUCH_SERVER = 6
DOES_NOT_FIT = 7
NO_NUMBER = 8
STALLED = 9  # tasks are waiting, and nothing more will happen
HELD_FOR_EVER = 10

CHOOSE, WHEN, HOW_FAST, HOW_MANY = range(4)  # the questions, in the order of `record.QUESTIONS`
ALL, WITHOUT_GPUS = range(2)  # see `Books.may_use`

PROGRESS = record_type(
    {},
    [
        ("released", "i8"),  # the tasks of `Tasks.arrivals` that have arrived
        ("joined", "i8"),  # the tasks that have come to the queue, even if they started at once
        ("rows", "i8"),  # the placements made
        ("steps", "i8"),  # the steps of the plan that have been taken
        ("planned", "i8"),  # the servers that the plan or `how_many` keeps awake
        ("asking", "i8"),  # the question in hand, for the message if the policy fails
        ("server", "i8"),  # the server that `how_fast` is being asked about
    ],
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
    """What a run writes."""

    offer: np.recarray  # one record: the task on offer, as the policy sees it
    progress: np.recarray  # one record of `PROGRESS`
    chosen: np.ndarray  # the server that the policy chose for each part of the task on offer
    # ``may_use[partition, ALL, pool]`` says whether a partition has a pool, and ``may_use[partition, WITHOUT_GPUS, pool]``
    # whether it has it and the pool has no GPUs.
    may_use: np.ndarray
    running: (
        Heap  # the events to come, by time: a placement's row for its end, and ``~s`` for the end of a boot
    )
    queue: Heap  # the waiting tasks, by rank
    # The placements, by row. `speed` is empty where every task runs at speed 1.
    task: np.ndarray
    server: np.ndarray
    start: np.ndarray
    end: np.ndarray
    speed: np.ndarray
    # What became of each task, by number.
    outcome: np.ndarray
    wait: np.ndarray


def open_books(
    tasks: Tasks, may_use: np.ndarray, rows: int, servers: int, boots: int, keeps_speeds: bool
) -> Books:
    """Books in which every task is rejected until it starts, except those of no duration, which are done."""
    takes_no_time = tasks.duration == 0
    outcome = np.full(len(takes_no_time), REJECTED, np.int8)
    outcome[takes_no_time] = COMPLETED
    wait = np.full(len(takes_no_time), np.nan)
    wait[takes_no_time] = 0.0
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
