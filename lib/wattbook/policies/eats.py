"""EATS and its two baselines, from Ji et al. (2021), doi:10.3390/en14092382.

The notebook `papers/eats` lists what the paper leaves open and what is assumed here.

A group is the servers of one kind in one cooling module. Its empty servers all cost the same, as do its sleeping ones,
so the searches here try only one of each.
"""

import numpy as np

from wattbook.core.hardware import FAN, Record, gpus_w, heat_removal_w, server_w
from wattbook.engines.event.indexes import AWAKE, WAIT, search
from wattbook.engines.event.interface import (
    State,
    added_w,
    can_wake,
    first_spare,
    next_empty,
    next_tightest,
    tightest,
)
from wattbook.engines.event.sorting import WITH_LABEL, first_from, following
from wattbook.jit import inlined, inlined_array, jitable
from wattbook.power import Numbers

RANDOM, TABLE_ORDER, EFFICIENT = range(3)  # which sleeping server a baseline wakes
WAKE = ["random", "table", "efficient"]
NO_LABEL = 0.0  # that of an empty server
ALPHAS = 64  # more than any α, so that α + 64·β tells all labels apart
TIE = 1e-9  # costs closer than this, relatively, are equal


@inlined_array
def classify(run_time: Numbers, end_time: Numbers) -> tuple[Numbers, Numbers]:
    """The label (α, β) of Eq. 18, for a run time r and an end time e, both in slots::

        α = max(0, ⌈log₂ r⌉)        β = max(1, ⌊2e / 2^α⌋)

    Tasks with one label run about as long and end at about the same time. A run under one slot counts as one slot.
    """
    alpha = np.ceil(np.log2(np.maximum(run_time, 1.0)))
    beta = np.maximum(1.0, np.floor(2 * end_time / 2.0**alpha))
    return alpha, beta


@inlined
def label_of(task: Record, slot_s: float, state: State) -> float:
    """Eq. 18 as one number. Slots are counted from the first submission."""
    end_s = task.now - state.origin + task.estimate
    alpha, beta = classify(task.estimate / slot_s, end_s / slot_s)
    return alpha + ALPHAS * beta


@inlined
def marginal_j(task: Record, server: Record, look_ahead: bool, state: State) -> float:
    """The marginal energy: the joules that a placement adds to servers, cooling and switching (Eq. 21, Algorithm 2).

    The task adds power at the server's present load until the server's other tasks are expected to end.
    From then on it alone keeps the server awake, as section 5.2 means it. Without `look_ahead`, the other
    tasks are taken to outlast it, as in line 7 of the algorithm.
    """
    module = state.modules[server.module]
    plant = state.plant
    idle_w = server.idle_w + gpus_w(server, 0.0)
    run_s = task.estimate / server.speed
    busy_s = max(server.busy_until - max(task.now, server.ready_at), 0.0)
    shared_s = min(busy_s, run_s)
    if server.tasks > 0 and not look_ahead:
        shared_s = run_s

    joules = 0.0
    if shared_s > 0:  # beside the other tasks
        joules += shared_s * _with_cooling(added_w(task, server, state), module, state)
    if shared_s < run_s:  # alone, on a server that would otherwise rest
        resting_w = idle_w if server.planned else server.sleep_w
        alone_w = server_w(server, task.cores, state.curves) + gpus_w(server, task.gpus) - resting_w
        joules += (run_s - shared_s) * _with_cooling(alone_w, module, state)
    if not server.awake:  # switching the server
        joules += server.switch_on_j + server.switch_off_j + server.boot_s * (idle_w - server.sleep_w)
    if module.awake == 0:  # switching and running the module's cooling
        joules += plant.switch_j + plant.air_handler_w * run_s
    return joules


@inlined
def _with_cooling(watts: float, module: Record, state: State) -> float:
    """So many more watts in a module, together with the power that it takes to remove their heat."""
    before = heat_removal_w(module.power_w, state.plant)
    return watts + heat_removal_w(module.power_w + watts, state.plant) - before


@inlined
def next_matching(after: int, task: Record, servers: np.recarray, state: State) -> int:
    """The next awake server with room that has the task's label or is empty. `WAIT` starts and ends the series.

    Those with the label come first, and then an empty one of each group.
    """
    if after == WAIT:
        s = tightest(task, servers, state, WITH_LABEL, task.label)
    elif servers[after].label == NO_LABEL:
        return next_empty(after, task, servers, state)
    else:
        s = next_tightest(after, task, servers, state, WITH_LABEL)
    return s if s != WAIT else next_empty(WAIT, task, servers, state)


@inlined
def cheaper(s: int, cost: float, best: int, least: float) -> tuple[int, float]:
    """Of a server and the best so far, the one with the lower cost, and that cost. Equal ones go by number."""
    tie = TIE * abs(least)
    is_cheaper = best == WAIT or cost < least - tie or (cost <= least + tie and s < best)
    if is_cheaper:
        return int(s), cost
    return best, least


@jitable
def cheapest_matching(
    task: Record, look_ahead: bool, servers: np.recarray, state: State
) -> tuple[int, float]:
    """The awake server that adds the least energy, among those that have the task's label or are empty, and its joules."""
    best = WAIT
    least = np.inf
    s = next_matching(WAIT, task, servers, state)
    while s != WAIT:
        best, least = cheaper(s, marginal_j(task, servers[s], look_ahead, state), best, least)
        s = next_matching(s, task, servers, state)
    return best, least


@jitable
def cheapest_awake(task: Record, look_ahead: bool, servers: np.recarray, state: State) -> tuple[int, float]:
    """The awake server with room that adds the least energy, whatever its label, and its joules."""
    best = WAIT
    least = np.inf
    s = tightest(task, servers, state)
    while s != WAIT:
        best, least = cheaper(s, marginal_j(task, servers[s], look_ahead, state), best, least)
        s = next_tightest(s, task, servers, state)
    return best, least


@inlined
def least_waking_j(task: Record, kind: Record) -> float:
    """A floor under the marginal energy of waking a server, to skip the kinds that cannot win."""
    never_below_idle = kind.curve <= FAN  # a polynomial or a table may dip
    awake_w = kind.idle_w - kind.sleep_w if never_below_idle else 0.0
    return kind.switch_on_j + kind.switch_off_j + awake_w * task.estimate / kind.speed


@inlined
def cheapest_asleep(task: Record, to_beat_j: float, servers: np.recarray, state: State) -> int:
    """The sleeping server that adds the least energy, if that is below `to_beat_j`. Otherwise `WAIT`."""
    best = WAIT
    least = to_beat_j
    for g in range(len(state.groups)):
        group = state.groups[g]
        if can_wake(group, task, servers) and least_waking_j(task, servers[group.first]) < least:
            s = first_spare(group, task, servers, state)
            cost = marginal_j(task, servers[s], True, state)
            if s != WAIT and (least == np.inf or cost < least - TIE * abs(least)):
                best = s
                least = cost
    return best


@jitable
def eats(
    task: Record,
    servers: np.recarray,
    state: State,
    classify: bool = True,
    slot_s: float = 60.0,
    look_ahead: bool = True,
) -> int:
    """EATS (Algorithm 1): the server with the least marginal energy, among those of the task's label and sleeping ones.

    The paper leaves open what happens if there is neither. The task then takes the cheapest awake server with room.

    Parameters
    ----------
    classify
        Whether labels count. If false, every awake server is a candidate.
    slot_s
        The unit of time of Eq. 18, in seconds.
    look_ahead
        Whether a task is charged for keeping a busy server awake for longer. See `marginal_j`.
    """
    if classify:
        task.label = label_of(task, slot_s, state)  # Eq. 18
        awake, awake_j = cheapest_matching(task, look_ahead, servers, state)
    else:
        awake, awake_j = cheapest_awake(task, look_ahead, servers, state)
    asleep = cheapest_asleep(task, awake_j, servers, state)
    if asleep != WAIT:
        return asleep
    if awake == WAIT:
        awake, _ = cheapest_awake(task, look_ahead, servers, state)
    return awake


@jitable
def to_wake(m: int, rule: float, task: Record, servers: np.recarray, state: State) -> int:
    """A sleeping server of module `m` that fits, or `WAIT`. By the `rule`: a random one, the first or the most efficient."""
    module = state.modules[m]
    # A random choice skips so many sleeping servers, and takes the group that holds the next. The other rules skip none.
    to_skip = int(task.draw * sleepers_in(module, task, servers, state)) if rule == RANDOM else 0
    best = WAIT
    least = np.inf
    for g in range(module.first_group, module.stop_group):
        group = state.groups[g]
        if not can_wake(group, task, servers):
            continue
        to_skip -= group.spare
        inefficiency = servers[group.first].inefficiency if rule == EFFICIENT else 0.0
        # Only the efficient rule tells groups apart here, so under the others the first that is not skipped wins.
        if to_skip < 0 and inefficiency < least:
            best = g
            least = inefficiency
    if best == WAIT:
        return WAIT
    return first_spare(state.groups[best], task, servers, state)


@inlined
def sleepers_in(module: Record, task: Record, servers: np.recarray, state: State) -> int:
    """How many sleeping servers of a module could take the task."""
    count = 0
    for g in range(module.first_group, module.stop_group):
        if can_wake(state.groups[g], task, servers):
            count += state.groups[g].spare
    return count


@inlined
def share_busy(module: Record) -> float:
    """A module's load: the share of its cores that tasks hold."""
    return module.busy_cores / module.cores


@inlined
def next_module(after: int, state: State) -> int:
    """The next module in order of load, starting from -1 for `after`. Equal ones go by number."""
    load_before = share_busy(state.modules[after]) if after >= 0 else -1.0
    best = 0
    least = np.inf
    for m in range(len(state.modules)):
        load = share_busy(state.modules[m])
        if (load_before, after) < (load, m) and load < least:
            best = m
            least = load
    return best


@inlined
def first_awake_in(m: int, task: Record, servers: np.recarray, state: State) -> int:
    """The first awake server of module `m` with room, or `WAIT`."""
    first_group = state.groups[state.modules[m].first_group]
    s = search(AWAKE, first_group.first, task, servers, state)
    return s if s != WAIT and servers[s].module == m else WAIT


@jitable
def tech_1(task: Record, servers: np.recarray, state: State, wake: float = RANDOM) -> int:
    """The baseline Tech-1: in the least loaded module that has room, the first awake server, or else a sleeping one.

    Parameters
    ----------
    wake
        Which sleeping server to wake, which the paper leaves open: ``"random"``, ``"table"`` for the first in the
        cluster's order, or ``"efficient"``. The function gets the word's position in that list.
    """
    m = -1
    for _ in range(len(state.modules)):
        m = next_module(m, state)
        s = first_awake_in(m, task, servers, state)
        if s == WAIT:
            s = to_wake(m, wake, task, servers, state)
        if s != WAIT:
            return s
    return WAIT


@inlined
def pick_in_modules(task: Record, servers: np.recarray, state: State) -> int:
    """Note as each module's `pick` its first server with room that has the task's label or is empty.

    Returns the first of all the picks, or `WAIT`.
    """
    first = WAIT
    for module in state.modules:
        module.pick = WAIT
    s = next_matching(WAIT, task, servers, state)
    while s != WAIT:
        module = state.modules[servers[s].module]
        module.pick = s if module.pick == WAIT else min(module.pick, s)
        first = s if first == WAIT else min(first, s)
        s = next_matching(s, task, servers, state)
    return first


@inlined
def count_in_modules(label: float, servers: np.recarray, state: State) -> None:
    """Note as each module's `tag` how many tasks run on its servers with this label."""
    for module in state.modules:
        module.tag = 0
    s = first_from(WITH_LABEL, label, -np.inf, 0, servers, state)
    while s != WAIT:
        state.modules[servers[s].module].tag += servers[s].tasks
        s = following(s, 0.0, state.nodes[WITH_LABEL])


@inlined
def fewest_alike(modules: np.recarray) -> int:
    """The module with the lowest `tag`, and among equals the least loaded."""
    best = 0
    for m in range(len(modules)):
        if (modules[m].tag, share_busy(modules[m])) < (modules[best].tag, share_busy(modules[best])):
            best = m
    return best


@jitable
def tech_2(
    task: Record,
    servers: np.recarray,
    state: State,
    slot_s: float = 60.0,
    spread: bool = False,
    wake: float = RANDOM,
) -> int:
    """The baseline Tech-2: the first awake server with room that has the task's label or is empty.

    Failing that, a server is woken in the module that runs the fewest tasks of that label. If none can be woken, the
    task takes any awake server with room.

    Parameters
    ----------
    slot_s
        The unit of time of Eq. 18, in seconds.
    spread
        If true, the module with the fewest tasks of the label comes first, even if another has an awake server for it.
    wake
        Which sleeping server to wake, as for `tech_1`.
    """
    task.label = label_of(task, slot_s, state)  # Eq. 18
    matching = pick_in_modules(task, servers, state)  # this also notes each module's own `pick`
    if matching != WAIT and not spread:
        return matching
    count_in_modules(task.label, servers, state)  # into each module's `tag`
    for _ in range(len(state.modules)):
        m = fewest_alike(state.modules)
        s = state.modules[m].pick
        if s == WAIT:
            s = to_wake(m, wake, task, servers, state)
        if s != WAIT:
            return s
        state.modules[m].tag = np.inf  # so that the next one is tried
    return search(AWAKE, 0, task, servers, state)
