"""What a policy sees of a task, a server and a tick, field by field. ``help(wb.Task)`` shows these pages.

The classes only describe. A policy gets NumPy records with the same fields, which numba can compile.
Times are in seconds on the workload's clock, and memory and storage are in GiB.
"""

from wattbook.core.cluster import MAX_POOLS
from wattbook.core.hardware import SPEC, record_type
from wattbook.engines.record import NOTES


class Task:
    """The task on offer. For a job that spans servers, the requests are those of one part.

    Attributes
    ----------
    number
        Its row in the workload, from 0.
    now, submit
        The present time, and when it was submitted.
    cores, memory, storage, gpus
        What it asks for. `request` has the same four as an array.
    parts
        How many servers it spans. `choose` is asked once for each.
    estimate
        Its expected run time at speed 1. Where the workload gives none, this is the true duration.
    deadline, timeout
        When it should be done, and after how many seconds of running it is stopped. Either may be inf.
    priority, latency
        The workload's columns, by default 10 and 0. Latency class 0 is work that can wait.
    latest
        The time past which `when` cannot hold it: by `max_delay_s`, and so that it can meet its deadline. Or inf.
    asked
        In `when`, how often that has been asked about this task before.
    planned_start
        Yours to set in `when`, if you answer an earlier time so as to be asked again. It is booked from then.
    waiting
        How many other tasks are in the queue.
    draw
        A uniform number from 0 to 1, from the run's seed.
    label
        Yours to set in `choose`. An empty server takes the label of its first task.
    """

    now: float
    submit: float
    estimate: float
    cores: float
    memory: float
    storage: float
    gpus: float
    priority: float
    latency: float
    deadline: float
    timeout: float
    latest: float
    planned_start: float
    draw: float
    label: float
    number: int
    waiting: int
    parts: int
    asked: int


class Server:
    """One server, as ``servers[s]``.

    Attributes
    ----------
    number
        Its place in `servers`, which is what `choose` returns.
    cores, memory, storage, gpus
        What it has, also as the array `capacity`. Memory and storage are inf where the cluster sets no limit.
    free_cores, free_memory, free_storage, free_gpus
        What no task holds, also as the array `free`.
    tasks
        How many tasks it holds.
    speed
        Its top speed. A task runs for ``task.estimate / server.speed``.
    idle_w, peak_w, sleep_w, power_w
        Its watts when empty and full, without GPUs; when asleep; and now, all told.
    gpu_idle_w, gpu_peak_w
        The watts of one of its GPUs when free and when held.
    inefficiency
        Its watts at full load for each core or, if it has GPUs, for each GPU.
    awake, ready_at
        Whether it is awake or booting, and if so from when it can run tasks.
    open
        False while `how_many` or a pattern keeps it from taking tasks.
    planned
        Whether `awake` or `how_many` keeps it awake even when it is empty.
    busy_until
        When its tasks are expected to have ended, going by estimates. It is -inf when empty.
    label
        The ``task.label`` of its first task, or 0 while it is empty.
    boot_s, idle_timeout_s, switch_on_j, switch_off_j
        As in the cluster file.
    kind, module, group
        Its entry in the cluster file, its cooling module, and the servers that share both. Each is counted from 0.
    """

    free_cores: float
    free_memory: float
    free_storage: float
    free_gpus: float
    busy_until: float
    ready_at: float
    power_w: float
    label: float
    number: int
    tasks: int
    group: int
    awake: bool
    open: bool
    planned: bool


class Tick:
    """What `how_many` is told, every `control_s`. The tasks that arrive at a tick's own instant come after it.

    Attributes
    ----------
    number, now, step_s
        The tick's number from 0, its time, and the time between ticks. Tick 0 is at the first submission.
    busy_cores
        The cores that tasks hold.
    waiting, waiting_cores
        The tasks in the queue, and the cores that they ask for.
    capped
        Whether the first of those waits for `power_cap_w`, and not for a server.
    held
        The tasks that `when` is holding.
    arrivals, arrived_cores, arrived_work
        The tasks that came to the queue since the last tick, their cores, and their cores times their estimates.
    rejected
        How many of those found the queue full.
    awake, wanted
        The servers that are awake, booting or draining, and the last answer.
    notes
        64 floats of your own, which start at zero and last from tick to tick.
    """

    now: float
    step_s: float
    busy_cores: float
    waiting_cores: float
    arrived_cores: float
    arrived_work: float
    number: int
    waiting: int
    held: int
    arrivals: int
    rejected: int
    awake: int
    wanted: int
    capped: bool


# The engine's own notes on a server. `relief` is the busy cores that its power curve does not see, since their tasks
# run at lower levels, and `gpu_relief` likewise.
# `slot` is its place in the list of awake servers, and `stint` the row of its present waking.
# `has_changed` and `changed_before` link it into a list of the module `sorting`.
_KEPT = {
    "timed": bool,
    "has_changed": bool,
    "changed_before": int,
    "slot": int,
    "stint": int,
    "sleep_at": float,
    "relief": float,
    "gpu_relief": float,
}

# ``task.may_use[server.pool]`` is whether a server is of the task's partition, and is not being spared for GPU work.
TASK = record_type(
    Task.__annotations__ | {"partition": int}, [("may_use", "u1", MAX_POOLS)], {"request": "cores"}
)
SERVER = record_type(Server.__annotations__ | _KEPT, SPEC, {"capacity": "cores", "free": "free_cores"})
TICK = record_type(Tick.__annotations__, [("notes", "f8", NOTES)])
