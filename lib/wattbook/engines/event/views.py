"""What a policy sees of a task, a server and a tick, field by field. ``help(wb.Task)`` shows these pages.

The classes only describe. A policy gets NumPy records with the same fields, which numba can compile.
Times are in seconds on the workload's clock, and memory and storage are in GiB.
"""

from wattbook.core.cluster import MAX_POOLS
from wattbook.core.hardware import SPEC, record_type
from wattbook.engines.record import NOTES


class Task:
    """The task that a policy is asked about, which its functions get as `task`.

    This class only describes the fields, and is never instantiated. Times are in seconds on the workload's clock. For a
    job that spans servers, the requests are those of one part. A policy may set only `label` and `planned_start`.

    Attributes
    ----------
    number : int
        Its row in the workload, from 0.
    now : float
        The present time.
    submit : float
        When it was submitted.
    cores : float
        The cores that it asks for.
    memory : float
        The memory that it asks for, in GiB.
    storage : float
        The storage that it asks for, in GiB.
    gpus : float
        The GPUs that it asks for.
    request : numpy.ndarray
        Its cores, memory, storage and GPUs as one array.
    parts : int
        How many servers it spans. `choose` is asked once for each.
    estimate : float
        Its expected run time at speed 1, in seconds. Where the workload gives none, this is the true duration.
    deadline : float
        When it should be done, or inf.
    timeout : float
        After how many seconds of running it is stopped, or inf.
    priority : float
        The workload's column, by default 10. Under ``queue="priority"``, the lowest goes first.
    latency : float
        The workload's latency class, by default 0, which is work that can wait.
    latest : float
        The time past which `when` cannot hold it: by `max_delay_s`, and so that it can meet its deadline. Or inf.
    asked : int
        In `when`, how often that has been asked about this task before.
    planned_start : float
        Yours to set in `when`, if you answer an earlier time so as to be asked again. The task is booked from then.
    waiting : int
        How many other tasks are in the queue.
    draw : float
        A uniform random number from 0 to 1, from the run's seed.
    label : float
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
    """One server as a policy sees it, such as ``servers[s]``.

    This class only describes the fields, and is never instantiated. Times are in seconds on the workload's clock. A policy
    may set none of the fields.

    Attributes
    ----------
    number : int
        Its place in `servers`, which is what `choose` returns.
    cores : float
        The cores that it has.
    memory : float
        Its memory in GiB, or inf where the cluster sets no limit.
    storage : float
        Its storage in GiB, or inf where the cluster sets no limit.
    gpus : float
        The GPUs that it has.
    capacity : numpy.ndarray
        Its cores, memory, storage and GPUs as one array.
    free_cores : float
        The cores that no task holds.
    free_memory : float
        The memory that no task holds, in GiB.
    free_storage : float
        The storage that no task holds, in GiB.
    free_gpus : float
        The GPUs that no task holds.
    free : numpy.ndarray
        Those four as one array.
    tasks : int
        How many tasks it holds.
    speed : float
        Its top speed. A task is expected to run for ``task.estimate / server.speed``.
    power_w : float
        Its watts now, GPUs included.
    idle_w : float
        Its watts when it is awake and empty, without GPUs.
    peak_w : float
        Its watts when all cores are busy, without GPUs.
    sleep_w : float
        Its watts when it is asleep.
    gpu_idle_w : float
        The watts of one of its GPUs when free.
    gpu_peak_w : float
        The watts of one of its GPUs when held.
    inefficiency : float
        Its watts at full load for each core or, if it has GPUs, for each GPU.
    awake : bool
        Whether it is awake or booting.
    ready_at : float
        If it is awake or booting, the time from which it can run tasks.
    open : bool
        False while `how_many` or a pattern keeps it from taking tasks.
    planned : bool
        Whether the option `awake` or `how_many` keeps it awake even when it is empty.
    busy_until : float
        When its tasks are expected to have ended, going by estimates. It is -inf when the server is empty.
    label : float
        The ``task.label`` of its first task, or 0 while it is empty.
    boot_s : float
        The seconds that it takes to boot.
    idle_timeout_s : float
        The seconds for which it stays awake once it is empty.
    switch_on_j : float
        The joules that it takes to wake it.
    switch_off_j : float
        The joules that it takes to put it to sleep.
    kind : int
        Its entry in the cluster file, from 0.
    module : int
        Its cooling module, from 0.
    group : int
        Its group, from 0. A group is the servers of one kind in one module.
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
    """What `how_many` is told every `control_s` seconds, as `tick`.

    This class only describes the fields, and is never instantiated. The tasks that arrive at a tick's own instant come
    after it. A policy may write only to `notes`.

    Attributes
    ----------
    number : int
        The tick's number. Tick 0 is at the first submission.
    now : float
        Its time in seconds.
    step_s : float
        The seconds between ticks.
    busy_cores : float
        The cores that tasks hold.
    waiting : int
        How many tasks are in the queue.
    waiting_cores : float
        The cores that those ask for.
    capped : bool
        Whether the first of those waits for `power_cap_w`, and not for a server.
    held : int
        How many tasks `when` is holding.
    arrivals : int
        How many tasks came to the queue since the last tick, even if they started at once.
    arrived_cores : float
        The cores that those ask for.
    arrived_work : float
        The sum of their cores times their estimates, in core seconds.
    rejected : int
        How many of them found the queue full.
    awake : int
        How many servers are awake, booting, or finishing their tasks before they sleep.
    wanted : int
        The last answer of `how_many`.
    notes : numpy.ndarray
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


# The fields of a server that only the engine uses.
_ENGINE_FIELDS = {
    "has_timer": bool,  # whether it is in `Fleet.timers`
    "has_changed": bool,  # whether it is on the list of servers that the sortings have yet to move
    "changed_before": int,  # the next server on that list
    "awake_place": int,  # its place in `State.awake`
    "stint": int,  # the row of `Fleet.stints` for its present waking
    "sleep_at": float,  # when it is to sleep if it stays empty
    # The cores and GPUs that are held but that its power does not count. A core that runs at a lower level counts as
    # a fraction of one, and a core that backfilling hides does not count at all.
    "relief": float,
    "gpu_relief": float,
}

# ``task.may_use[server.pool]`` is whether a server is of the task's partition, and is not being spared for GPU work.
TASK = record_type(
    Task.__annotations__ | {"partition": int}, [("may_use", "u1", MAX_POOLS)], {"request": "cores"}
)
SERVER = record_type(
    Server.__annotations__ | _ENGINE_FIELDS, SPEC, {"capacity": "cores", "free": "free_cores"}
)
TICK = record_type(Tick.__annotations__, [("notes", "f8", NOTES)])
