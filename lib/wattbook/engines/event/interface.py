"""The state that a policy sees, and the helpers that it can call. `views` describes tasks, servers and ticks."""

from typing import NamedTuple

import numpy as np

from wattbook.core.hardware import (
    GPUS,
    MEMORY,
    SPEC,
    Hardware,
    Plant,
    Record,
    covers,
    gpus_w,
    record_type,
    server_w,
)
from wattbook.engines.compiling import MAX_PARAMETERS
from wattbook.engines.event import indexes, sorting
from wattbook.engines.event.indexes import ASLEEP, AWAKE, BY_EFFICIENCY, BY_NUMBER, WAIT, search
from wattbook.engines.event.sorting import ALL_AWAKE, WITH_LABEL
from wattbook.engines.event.views import SERVER, TASK, TICK
from wattbook.engines.record import NOTES
from wattbook.forecast.signals import NO_SIGNAL
from wattbook.jit import inlined, inlined_array, jitable
from wattbook.numba_internals import by_reference

NO_ANSWER = -(2**40)  # stands for None from `choose`
DOUBT = 100  # `estimate_error` starts as if so many tasks had had estimates that were wholly wrong
# A cooling module.
MODULE = record_type(
    {
        "tag": float,  # the policy's own, as is `pick`
        "cores": float,
        "busy_cores": float,
        "power_w": float,  # of its servers, without cooling
        "pick": int,
        "awake": int,  # how many of its servers are
        "first_group": int,  # its groups are those from this one up to `stop_group`
        "stop_group": int,
    }
)
# A group: the servers of one kind in one module, which have consecutive numbers.
GROUP = record_type(
    {
        "first": int,  # the number of its first server
        "spare": int,  # how many of its servers are asleep and open, and so can be woken
    }
)
SLOT = record_type(
    {"deferrable": float, "urgent": float}
)  # the mean cores or GPUs booked in a calendar's slot
MAX_CALENDAR_ROWS = 64  # two for the cluster, and two for each of its first 31 partitions
NO_CALENDAR = np.zeros((0, 0), SLOT).view(np.recarray)
# The numbers in a `State` that change during a run, and the constants that go with them.
TALLY = record_type(
    {
        "finished": float,  # the placements that have ended
        "misjudged": float,  # the sum of their estimates' errors
        "doubt": float,  # `DOUBT`, or 0 if all estimates are exact
        "empty_w": float,  # for `booked_w`: the site's power when it is empty,
        "full_w": float,  # its power when all cores are busy,
        "gpu_w": float,  # and what each held GPU adds
        "awake": int,  # how many servers are awake or booting
        "indexes": int,  # bit i is set once index i has been built
        "second_resource": int,  # the resource that the indexes and sortings keep beside cores
        "slot": int,  # the calendar's slot in which `usual_urgent` was last worked out
        "sortings": int,  # bit i is set once sorting i has been built
        "changes": int,  # the length of the list of servers that the sortings have yet to move
        "last_changed": int,  # the first server on that list
    },
    [
        ("extended", "i8"),  # the server whose `busy_until` was last put off
        ("arguments", "f8", (4, MAX_PARAMETERS)),  # for each question, the settings of a built-in function
        ("bookable", "f8", MAX_CALENDAR_ROWS),  # for each row of the calendar, all its cores or GPUs
        ("usual_urgent", "f8", MAX_CALENDAR_ROWS),  # for each row, the mean urgent work of the last day
    ],
)


@by_reference
class State(NamedTuple):
    """What a policy knows of the data centre beyond its servers. Each of its functions gets this as `state`.

    Fields that are not listed here serve the helpers, such as the `calendar` behind `has_room`.

    Attributes
    ----------
    carbon : numpy.recarray
        The grid's carbon intensity as it is known so far, to pass to `expected`, `last_reading` and `usual`.
        Do not index it: for the readings of a past period, call `expected` with that period.
    price : numpy.recarray
        The price of electricity, likewise.
    supply : numpy.recarray
        The site's own supply of power, likewise.
    notes : numpy.ndarray
        64 floats of your own, which start at zero. All of a policy's functions share them.
    settings : numpy.ndarray
        The policy's settings, in alphabetical order of their names.
    origin : float
        The time of the first submission, in seconds.
    modules : numpy.recarray
        A record for each cooling module, with its `cores`, its `busy_cores`, its servers' `power_w` and the number of
        them that are `awake`. The float `tag` and the integer `pick` are yours to set.
    """

    modules: np.recarray
    groups: np.recarray  # a `GROUP` for each
    notes: np.ndarray
    settings: np.ndarray
    origin: float
    curves: np.ndarray  # the points of the servers' power curves
    plant: Plant  # the cooling of one module
    tally: np.recarray  # one record of `TALLY`
    awake: np.ndarray  # see `awake_servers`
    nodes: np.ndarray  # see `sorting`
    trees: np.ndarray  # for these three, see `indexes`
    orders: np.ndarray
    pools: np.ndarray
    carbon: np.recarray = NO_SIGNAL
    price: np.recarray = NO_SIGNAL
    supply: np.recarray = NO_SIGNAL
    calendar: np.recarray = NO_CALENDAR


FIELDS = [name for record in (TASK, SERVER, TICK, MODULE, GROUP, TALLY) for name in record.names or ()]


def prepare(hardware: Hardware, settings: list[float], origin: float) -> tuple[np.recarray, State]:
    """The servers, all asleep and empty, and the state that goes with them."""
    spec = hardware.servers.view(np.ndarray)
    count = len(spec)
    servers = np.zeros(count, SERVER)
    for name, _ in SPEC:
        servers[name] = spec[name]
    servers["free"] = servers["capacity"]
    servers["number"] = np.arange(count)
    servers["power_w"] = spec["sleep_w"]
    servers["open"] = True
    servers["busy_until"] = -np.inf
    starts_group = np.ones(count, bool)
    starts_group[1:] = (np.diff(spec["kind"]) != 0) | (np.diff(spec["module"]) != 0)
    servers["group"] = starts_group.cumsum() - 1

    groups = np.zeros(np.count_nonzero(starts_group), GROUP)
    groups["first"] = np.flatnonzero(starts_group)
    groups["spare"] = np.bincount(servers["group"])
    trees, orders, pools = indexes.prepare(spec)
    tally = np.zeros(1, TALLY)
    tally["second_resource"] = GPUS if spec["gpus"].any() else MEMORY
    return servers.view(np.recarray), State(
        modules=_modules(spec, groups["first"], hardware.modules),
        groups=groups.view(np.recarray),
        notes=np.zeros(NOTES),
        settings=np.array(settings, float),
        origin=origin,
        curves=hardware.curves,
        plant=hardware.plant,
        tally=tally.view(np.recarray),
        awake=np.zeros(count, np.int32),
        nodes=sorting.prepare(count),
        trees=trees,
        orders=orders,
        pools=pools,
    )


def _modules(spec: np.ndarray, group_starts: np.ndarray, count: int) -> np.recarray:
    """A `MODULE` for each cooling module, with all its servers asleep."""
    modules = np.zeros(count, MODULE)
    modules["cores"] = np.bincount(spec["module"], spec["cores"])
    modules["power_w"] = np.bincount(spec["module"], spec["sleep_w"])
    modules["stop_group"] = np.bincount(spec["module"][group_starts]).cumsum()
    modules["first_group"][1:] = modules["stop_group"][:-1]
    return modules.view(np.recarray)


@inlined
def fits(task: Record, server: Record) -> bool:
    """Whether a server may take a task now.

    It may if it has enough of every resource free, is open, and is of the task's partition. It need not be awake. A server
    with GPUs does not take a task that needs none while a server without GPUs could.

    Parameters
    ----------
    task
        The task that the policy is asked about: a `Task`.
    server
        One `Server`, such as ``servers[s]``.

    Returns
    -------
    bool
        True if `choose` may return this server's number.

    Examples
    --------
    This policy takes the last server that fits.

    >>> import pandas as pd
    >>> import wattbook as wb
    >>> def last_fit(task, servers, state):
    ...     for s in range(len(servers) - 1, -1, -1):
    ...         if wb.fits(task, servers[s]):
    ...             return s
    ...     return wb.WAIT
    >>> tasks = pd.DataFrame({"submit": 0, "duration": 60, "cores": [3, 3, 1]})
    >>> cluster = {"servers": [{"count": 3, "cores": 4, "idle_w": 100, "peak_w": 300}]}
    >>> wb.simulate(tasks, cluster, last_fit, compiled=False).schedule.placements.server.tolist()
    [2, 1, 2]
    """
    return covers(server.free, task.request) and server.open and task.may_use[server.pool] > 0


@inlined_array
def awake_servers(state: State) -> np.ndarray:
    """The numbers of the servers that are awake or booting.

    A loop over them takes longer as the cluster grows. `tightest` and `next_awake` skip the servers without room.

    Parameters
    ----------
    state
        The `State` that the policy was given.

    Returns
    -------
    numpy.ndarray
        The numbers, in no particular order. This is the engine's own list, so do not change it.
    """
    return state.awake[: state.tally[0].awake]


@inlined
def estimate_error(state: State) -> float:
    """How poor the estimates of the finished tasks were, from 0 to 1.

    A task's error is the share by which the shorter of its estimate and its duration fell short of the longer::

        error = 1 - min(estimate, duration) / max(estimate, duration)

    This is the mean of those errors, with a task counted once for each server that it spanned. Estimates must earn trust,
    so the mean starts with 100 tasks whose error is 1, unless all estimates are the true durations.

    Parameters
    ----------
    state
        The `State` that the policy was given.

    Returns
    -------
    float
        0 if the estimates are exact, and close to 1 if they say nothing or few tasks have finished.
    """
    tally = state.tally[0]
    return (tally.misjudged + tally.doubt) / max(tally.finished + tally.doubt, 1.0)


@inlined
def load(server: Record) -> float:
    """The busy cores as the power curve sees them: a core at a lower level counts for less."""
    return server.cores - server.free_cores - server.relief


@inlined
def awake_w(server: Record, more_cores: float, more_gpus: float, state: State) -> float:
    """The server's watts when awake, with its present tasks and so many more cores and GPUs held."""
    watts = server_w(server, load(server) + more_cores, state.curves)
    if server.gpus:
        watts += gpus_w(server, server.gpus - server.free_gpus - server.gpu_relief + more_gpus)
    return watts


@inlined
def starts_at(task: Record, server: Record) -> float:
    """When a task would start on a server, which may have to boot first.

    Parameters
    ----------
    task
        The task that the policy is asked about: a `Task`.
    server
        One `Server`, such as ``servers[s]``.

    Returns
    -------
    float
        The time in seconds. It is ``task.now`` if the server is up.
    """
    return max(task.now, server.ready_at) if server.awake else task.now + server.boot_s


@inlined
def servers_for(cores: float, servers: np.recarray, state: State) -> int:
    """How many servers it takes to have so many cores, for an answer to `how_many`.

    The servers are counted from the top of the run's `ranking`, which is the order in which they are kept awake.

    Parameters
    ----------
    cores
        The cores that are wanted.
    servers
        All servers, as the policy was given them.
    state
        The `State` that the policy was given.

    Returns
    -------
    int
        The fewest servers that have that many cores between them, or all servers if they have fewer.

    Examples
    --------
    This policy keeps enough servers awake for the tasks that run or wait, and for six cores more.

    >>> import pandas as pd
    >>> import wattbook as wb
    >>> def with_headroom(tick, servers, state):
    ...     return wb.servers_for(tick.busy_cores + tick.waiting_cores + 6, servers, state)
    >>> tasks = pd.DataFrame({"submit": [0], "duration": 600, "cores": 4})
    >>> cluster = {"servers": [{"count": 10, "cores": 4, "idle_w": 100, "peak_w": 300}]}
    >>> run = wb.simulate(tasks, cluster, wb.policy("first-fit", how_many=with_headroom), compiled=False)
    >>> run.schedule.states.server.tolist()
    [0, 1, 2]
    """
    count = 0
    while cores > 1e-9 and count < len(servers):
        cores -= servers[state.orders[indexes.RANKING, indexes.SERVER_AT, count]].cores
        count += 1
    return count


@inlined
def added_w(task: Record, server: Record, state: State) -> float:
    """How much a server's power would rise now if it took a task at full speed.

    For a server that is asleep, this includes the step from its sleep power to its idle power. Cooling and the energy
    of switching on are not included.

    Parameters
    ----------
    task
        The task that the policy is asked about: a `Task`.
    server
        One `Server`, such as ``servers[s]``.
    state
        The `State` that the policy was given.

    Returns
    -------
    float
        The rise in watts.

    Examples
    --------
    The first task has to wake the server. The second adds only the power of its own core.

    >>> import pandas as pd
    >>> import wattbook as wb
    >>> def on_server_0(task, servers, state):
    ...     print(round(wb.added_w(task, servers[0], state)))
    ...     return 0
    >>> tasks = pd.DataFrame({"submit": [0, 10], "duration": 60, "cores": 1})
    >>> cluster = {"servers": [{"count": 1, "cores": 4, "idle_w": 100, "peak_w": 300}]}
    >>> run = wb.simulate(tasks, cluster, on_server_0, compiled=False)
    150
    50
    """
    return awake_w(server, task.cores, task.gpus, state) - server.power_w


@inlined
def first_fit(task: Record, servers: np.recarray, state: State) -> int:
    """The lowest-numbered server that fits a task, awake or not. It is found in logarithmic time.

    Parameters
    ----------
    task
        The task that the policy is asked about: a `Task`.
    servers
        All servers, as the policy was given them.
    state
        The `State` that the policy was given.

    Returns
    -------
    int
        The server's number, or `WAIT` if none fits.
    """
    return search(BY_NUMBER, 0, task, servers, state)


@inlined
def efficient_first(task: Record, servers: np.recarray, state: State) -> int:
    """The most efficient server that fits a task, awake or not. It is found in logarithmic time.

    That is the one with the lowest `inefficiency`: the fewest peak watts per core or, among those with GPUs, per GPU.

    Parameters
    ----------
    task
        The task that the policy is asked about: a `Task`.
    servers
        All servers, as the policy was given them.
    state
        The `State` that the policy was given.

    Returns
    -------
    int
        The server's number, or `WAIT` if none fits.
    """
    return search(BY_EFFICIENCY, 0, task, servers, state)


@inlined
def next_awake(after: int, task: Record, servers: np.recarray, state: State) -> int:
    """The next awake server by number that fits a task. It is found in logarithmic time.

    Parameters
    ----------
    after
        Only servers with a higher number are considered. Give `WAIT` to start from the first.
    task
        The task that the policy is asked about: a `Task`.
    servers
        All servers, as the policy was given them.
    state
        The `State` that the policy was given.

    Returns
    -------
    int
        The server's number, or `WAIT` if there is no more.
    """
    return search(AWAKE, max(after + 1, 0), task, servers, state)


@jitable
def tightest(
    task: Record, servers: np.recarray, state: State, among: int = ALL_AWAKE, value: float = 0.0
) -> int:
    """The awake server with the fewest free cores that fits a task, which is best fit's choice among those awake.

    It is found in logarithmic time. Of servers with equally many free cores, the one with the lowest number comes first.

    Parameters
    ----------
    task
        The task that the policy is asked about: a `Task`.
    servers
        All servers, as the policy was given them.
    state
        The `State` that the policy was given.
    among
        Which servers to search: `ALL_AWAKE`, those `WITH_LABEL` `value`, or those `OF_GROUP` `value`. Within a group
        the order is by load, so that a core at a lower level counts for less.
    value
        The ``server.label`` or ``server.group`` to look for. Leave it at 0 with `ALL_AWAKE`.

    Returns
    -------
    int
        The server's number, or `WAIT` if none of those servers fits.

    Examples
    --------
    The last task goes to server 1, which it fills, though server 0 has room too.

    >>> import pandas as pd
    >>> import wattbook as wb
    >>> def pack(task, servers, state):
    ...     s = wb.tightest(task, servers, state)
    ...     return s if s != wb.WAIT else wb.first_fit(task, servers, state)
    >>> tasks = pd.DataFrame({"submit": 0, "duration": 60, "cores": [2, 3, 1]})
    >>> cluster = {"servers": [{"count": 3, "cores": 4, "idle_w": 100, "peak_w": 300}]}
    >>> wb.simulate(tasks, cluster, pack, compiled=False).schedule.placements.server.tolist()
    [0, 1, 1]
    """
    if not 0 <= among < len(state.nodes):
        raise ValueError("among must be wb.ALL_AWAKE, wb.OF_GROUP or wb.WITH_LABEL")
    s = sorting.first_from(among, value, task.cores - 1e-9, 0, servers, state)
    return first_that_fits(s, among, task, servers, state)


@inlined
def next_tightest(s: int, task: Record, servers: np.recarray, state: State, among: int = ALL_AWAKE) -> int:
    """The next server that fits a task, in the order of `tightest`.

    Parameters
    ----------
    s
        The server that `tightest` or this function last gave.
    task
        The task that the policy is asked about: a `Task`.
    servers
        All servers, as the policy was given them.
    state
        The `State` that the policy was given.
    among
        The same as was given to `tightest`. The search keeps to the label or group of server `s`.

    Returns
    -------
    int
        The server's number, or `WAIT` after the last.

    Examples
    --------
    This policy lists the awake servers that fit, from the fullest on.

    >>> import pandas as pd
    >>> import wattbook as wb
    >>> def looks_around(task, servers, state):
    ...     s = wb.tightest(task, servers, state)
    ...     while s != wb.WAIT:
    ...         print(f"task {task.number} fits on server {s}")
    ...         s = wb.next_tightest(s, task, servers, state)
    ...     return wb.first_fit(task, servers, state)
    >>> tasks = pd.DataFrame({"submit": 0, "duration": 60, "cores": [2, 3, 1]})
    >>> cluster = {"servers": [{"count": 3, "cores": 4, "idle_w": 100, "peak_w": 300}]}
    >>> run = wb.simulate(tasks, cluster, looks_around, compiled=False)
    task 2 fits on server 1
    task 2 fits on server 0
    """
    if not (0 <= among < len(state.nodes) and 0 <= s < len(servers) and state.nodes[among, s].is_listed):
        raise ValueError("next_tightest needs a server that wb.tightest gave, with the same among")
    return first_that_fits(_following(s, among, task, state), among, task, servers, state)


@jitable
def next_empty(after: int, task: Record, servers: np.recarray, state: State) -> int:
    """Go through the awake servers that have no label and fit the task, skipping those that are like the last one.

    Servers are alike if they are of one group and have as many cores free. Start with `WAIT` for `after`. After the
    last server, this returns `WAIT`.
    """
    if after == WAIT:
        return tightest(task, servers, state, WITH_LABEL, 0.0)
    next_group = servers[after].group + 1
    number = state.groups[next_group].first if next_group < len(state.groups) else len(servers)
    s = sorting.first_beyond(WITH_LABEL, after, number, servers, state)
    return first_that_fits(s, WITH_LABEL, task, servers, state)


@inlined
def first_that_fits(s: int, among: int, task: Record, servers: np.recarray, state: State) -> int:
    """Server `s` if it fits the task, or else the next in its sorting that does."""
    while s != WAIT and not fits(task, servers[s]):
        s = _following(s, among, task, state)
    return s


@inlined
def _following(s: int, among: int, task: Record, state: State) -> int:
    """The server after `s` in its sorting that has enough of the second resource for the task, or `WAIT`."""
    return sorting.following(s, task.request[state.tally[0].second_resource], state.nodes[among])


@inlined
def can_wake(group: Record, task: Record, servers: np.recarray) -> bool:
    """Whether a group has a sleeping server that may take the task."""
    kind = servers[group.first]
    return group.spare > 0 and covers(kind.capacity, task.request) and task.may_use[kind.pool] > 0


@jitable
def first_spare(group: Record, task: Record, servers: np.recarray, state: State) -> int:
    """The sleeping server of a group that `can_wake` says there is.

    If backfilling has reserved it, this gives the next sleeping server that fits, or `WAIT`.
    """
    return search(ASLEEP, group.first, task, servers, state)
