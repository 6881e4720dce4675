"""The meter's figure for each step of an episode, while the schedule is still being made.

It reads the placements and wakings as the engine adds them, and nothing of the engine's own watts. The real meter
checks it when the episode ends.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from wattbook import dvs
from wattbook.battery import JOULES_PER_KWH
from wattbook.core import workload
from wattbook.core.cluster import Cluster
from wattbook.core.hardware import (
    CORES,
    GPUS,
    Hardware,
    Plant,
    Record,
    Records,
    gpus_w,
    heat_removal_w,
    record_type,
    server_w,
)
from wattbook.engines.event import heap
from wattbook.engines.event.events import Simulation
from wattbook.engines.event.heap import Heap
from wattbook.evaluation import readings
from wattbook.jit import inlined

# For each objective, its name among the meter's readings, the series that it needs, and what makes that a rate per kWh.
FIGURES = {"energy": "total_kwh", "grid": "grid_kwh", "carbon": "carbon_kg", "cost": "cost"}
NEEDS = {"grid": "supply", "carbon": "carbon", "cost": "price"}
PER_KWH = {"carbon": 1e-3, "cost": 1.0}

_READING = record_type(
    {
        "now": float,  # the time up to which the meter has counted
        "watts": float,  # of servers and cooling, at that time
        "joules": float,  # since the last reading, each weighted by its step's rate
        "use_step_s": float,  # the length of a step of the tasks' use profiles
        "rows": int,  # the placements that have been read
        "stints": int,  # the servers' periods awake that have been read
        "step": int,  # the present step of the series
    }
)
_STEP = record_type(
    {
        "end": float,
        "rate": float,  # what a kWh from the grid counts for in the objective
        "supply_w": float,
        "cop": float,  # of the cooling plant in this weather
        "model": int,  # likewise
    }
)
_SERVER = record_type(
    {
        "load": float,  # its busy cores, as the power curve sees them
        "gpu_w": float,  # what its GPUs draw above idle
        "watts": float,
        "tasks": int,
        "awake": int,
        "stint": int,  # its period awake whose end is not known yet, or NONE
    }
)
_MODULE = record_type({"heat_w": float, "cooling_w": float, "awake": int})
# A task's use of cores is ``use[first:stop]``, shared among its `parts`. `gpus` are those of one part.
_TASK = record_type({"parts": float, "gpus": float}, [("first", "i8"), ("stop", "i8")])
_PLACEMENT = record_type(
    {
        "load": float,  # what it adds to its server's `load`
        "gpu_w": float,  # and to its `gpu_w`
        "core_load": float,  # the load of one core at its speed
        "speed": float,
        "pieces": int,  # the steps of its task's use that have begun
    }
)
# At a level, a core and a GPU draw these shares of their full power above idle. It slows `CORES`, `GPUS` or `NONE`.
_LEVEL = record_type({"speed": float, "core_load": float, "gpu_load": float, "slowed": int})
NONE = -1
WITHOUT_GPUS, WITH_GPUS = range(2)  # the two sets of levels that a kind of server has


class Placements(NamedTuple):
    """The engine's own columns, which it fills as it goes. `speed` is empty where it is always 1."""

    task: np.ndarray
    server: np.ndarray
    start: np.ndarray
    end: np.ndarray
    speed: np.ndarray


class Meter(NamedTuple):
    """All that the running meter knows.

    Attributes
    ----------
    reading, steps, servers, modules, tasks, rows, levels
        Records of the types above. `rows` has a `_PLACEMENT` for each of the engine's `placements`.
    use
        The cores in use in each step of each task's profile.
    changes
        What is still to come, by time. An item r of zero or more is the next change in the use of placement r, and
        its complement ``~s`` is server s going to sleep.
    """

    reading: np.ndarray
    hardware: Hardware
    placements: Placements
    steps: np.ndarray
    servers: np.ndarray
    modules: np.ndarray
    tasks: np.ndarray
    use: np.ndarray
    rows: np.ndarray
    levels: np.ndarray
    changes: Heap


def steps_of(
    cluster: Cluster, given: dict[str, pd.Series], objective: str, start: float, end: float
) -> np.ndarray:
    """A `_STEP` for each stretch between two times in which no series changes. The series must cover them."""
    edges, values = readings.common_steps(start, end, (), given)
    plant = cluster.hardware().plant
    plants = cluster.plants(values.get("weather"))
    steps = np.zeros(len(edges) - 1, _STEP)
    steps["end"] = np.append(edges[1:-1], np.inf)
    steps["rate"] = values[NEEDS[objective]] * PER_KWH[objective] if objective in PER_KWH else 1.0
    steps["supply_w"] = 0.0 if objective == "energy" else values.get("supply", 0.0)
    steps["model"] = plants.model if len(plants.cop) else plant.model
    steps["cop"] = plants.cop if len(plants.cop) else plant.cop
    return steps


def levels_of(cluster: Cluster) -> np.ndarray:
    """A table of `_LEVEL` by kind of server, by whether the task holds GPUs, and by level. Short rows repeat the top."""
    found = {}
    for number, kind in enumerate(cluster.servers):
        found[number, WITHOUT_GPUS] = kind.levels_for(holds_gpus=False)
        found[number, WITH_GPUS] = kind.levels_for(holds_gpus=True)
    most = max(len(own.speeds) for own in found.values())
    levels = np.zeros((len(cluster.servers), 2, most), _LEVEL)
    for index, own in found.items():
        place = np.arange(most).clip(max=len(own.speeds) - 1)
        row = levels[index]
        row["speed"] = own.speeds[place]
        row["core_load"] = own.core_loads[place]
        row["gpu_load"] = own.gpu_loads[place]
        row["slowed"] = NONE if own.slowed is None else own.slowed
    return levels


def prepare(simulation: Simulation, cluster: Cluster, steps: np.ndarray, levels: np.ndarray) -> Meter:
    """The meter at the start of a simulation, with every server asleep."""
    hardware = cluster.hardware()
    books = simulation.books
    asked = simulation.asked_for
    # Without profiles, a task's use is one endless step of the cores that it asks for.
    usage = simulation.usage or workload.Profiles(np.arange(len(asked) + 1), asked[:, CORES], np.inf)
    tasks = np.zeros(len(asked), _TASK)
    tasks["parts"] = np.maximum(simulation.tasks.parts, 1)
    tasks["first"] = usage.offsets[:-1]
    tasks["stop"] = usage.offsets[1:]
    if asked.shape[1] > GPUS:
        tasks["gpus"] = asked[:, GPUS] / tasks["parts"]

    reading = np.zeros(1, _READING)
    reading["now"] = simulation.fleet.state.origin
    reading["use_step_s"] = usage.step_s
    servers = np.zeros(cluster.size, _SERVER)
    servers["watts"] = hardware.servers.sleep_w
    servers["stint"] = NONE
    modules = np.zeros(hardware.modules, _MODULE)
    modules["heat_w"] = np.bincount(hardware.servers.module, servers["watts"])
    return Meter(
        reading=reading,
        hardware=hardware,
        placements=Placements(books.task, books.server, books.start, books.end, books.speed),
        steps=steps,
        servers=servers,
        modules=modules,
        tasks=tasks,
        use=np.array(usage.values, float),
        rows=np.empty(len(books.task), _PLACEMENT),
        levels=levels,
        changes=heap.empty(len(books.task) + 2 * cluster.size),
    )


def read(meter: Meter, stints: Records, stint_count: int, row_count: int, until: float) -> float:
    """The objective's figure from the last reading up to a time.

    By then the engine has made `stint_count` of the `stints`, in which a server is awake, and `row_count` placements.
    """
    reading = meter.reading[0]
    starts = meter.placements.start
    if until <= reading.now:
        return 0.0
    reading.joules = 0.0
    _read_stints(meter, stints, stint_count)
    _add_up(meter)
    while True:
        next_start = starts[reading.rows] if reading.rows < row_count else np.inf
        next_change = heap.first(meter.changes)
        step = meter.steps[reading.step]
        time = min(next_start, next_change, step.end, until)
        reading.joules += step.rate * max(reading.watts - step.supply_w, 0.0) * (time - reading.now)
        reading.now = time
        if time == step.end:
            reading.step += 1
            _add_up(meter)
        elif time == until:
            return reading.joules / JOULES_PER_KWH
        elif time == next_start:
            _start(meter, reading.rows)
            reading.rows += 1
        elif heap.least(meter.changes) >= 0:
            _next_piece(meter, heap.pop(meter.changes))
        else:
            _set_awake(meter, ~heap.pop(meter.changes), -1)


@inlined
def _read_stints(meter: Meter, stints: Records, stint_count: int) -> None:
    """Wake the servers that the agent has just called for, and note when any have since gone to sleep."""
    reading = meter.reading[0]
    while reading.stints < stint_count:
        stint = stints[reading.stints]
        spec = meter.hardware.servers[stint.server]
        _note_sleep(meter, stints, stint.server)
        meter.servers[stint.server].stint = reading.stints
        reading.stints += 1
        _set_awake(meter, stint.server, 1)
        if stint.wake > -np.inf:  # a wake also pays for its later switch-off, and no supply can cover either
            joules = spec.switch_on_j + spec.switch_off_j
            if meter.modules[spec.module].awake == 1:
                joules += meter.hardware.plant.switch_j
            reading.joules += meter.steps[reading.step].rate * joules
    for s in range(len(meter.servers)):
        _note_sleep(meter, stints, s)


@inlined
def _note_sleep(meter: Meter, stints: Records, s: int) -> None:
    """Put a server's going to sleep among the changes, once the engine has settled its time."""
    server = meter.servers[s]
    if server.stint != NONE and stints[server.stint].sleep < np.inf:
        heap.push(meter.changes, stints[server.stint].sleep, ~s)
        server.stint = NONE


@inlined
def _set_awake(meter: Meter, s: int, sign: int) -> None:
    """A server wakes (sign 1) or goes to sleep (sign -1)."""
    meter.servers[s].awake += sign
    meter.modules[meter.hardware.servers[s].module].awake += sign
    _refresh(meter, s)


@inlined
def _start(meter: Meter, r: int) -> None:
    """Begin a placement, at the level that its speed implies."""
    placements = meter.placements
    row = meter.rows[r]
    spec = meter.hardware.servers[placements.server[r]]
    gpus = meter.tasks[placements.task[r]].gpus
    row.speed = 1.0
    row.core_load = 1.0
    gpu_load = 1.0
    if len(placements.speed):
        row.speed = placements.speed[r]
        levels = meter.levels[spec.kind, WITH_GPUS if gpus > 0 else WITHOUT_GPUS]
        row.core_load, gpu_load = _loads_at(row.speed, levels)
    row.gpu_w = gpus * gpu_load * (spec.gpu_peak_w - spec.gpu_idle_w)
    row.load = 0.0
    row.pieces = 0
    server = meter.servers[placements.server[r]]
    server.tasks += 1
    server.gpu_w += row.gpu_w
    _next_piece(meter, r)


@inlined
def _loads_at(speed: float, levels: Records) -> tuple[float, float]:
    """What a core and a GPU draw above idle at a speed, as in `Cluster.level_loads`."""
    number = 0
    while number < len(levels) - 1 and speed > levels[number].speed * (1 + dvs.ROUNDING):
        number += 1
    level = levels[number]
    share_of_time = speed / level.speed
    core_load = level.core_load * share_of_time if level.slowed == CORES else 1.0
    gpu_load = level.gpu_load * share_of_time if level.slowed == GPUS else 1.0
    return core_load, gpu_load


@inlined
def _next_piece(meter: Meter, r: int) -> None:
    """Go on to the next value of a placement's use, or end it."""
    placements = meter.placements
    reading = meter.reading[0]
    row = meter.rows[r]
    task = meter.tasks[placements.task[r]]
    server = meter.servers[placements.server[r]]
    server.load -= row.load
    if reading.now < placements.end[r] and task.first + row.pieces < task.stop:
        row.load = row.core_load * meter.use[task.first + row.pieces] / task.parts
        row.pieces += 1
        server.load += row.load
        piece_end = placements.start[r] + row.pieces * (reading.use_step_s / row.speed)
        heap.push(meter.changes, min(piece_end, placements.end[r]), r)
    else:
        server.tasks -= 1
        server.gpu_w -= row.gpu_w
        if not server.tasks:
            server.load = 0.0  # sheds the rounding of a running sum
    _refresh(meter, placements.server[r])


@inlined
def _refresh(meter: Meter, s: int) -> None:
    """Follow a change on one server through to its module's cooling and the site's watts."""
    spec = meter.hardware.servers[s]
    server = meter.servers[s]
    watts = spec.sleep_w
    if server.awake:
        watts = server_w(spec, server.load, meter.hardware.curves) + gpus_w(spec, 0.0) + server.gpu_w
    module = meter.modules[spec.module]
    before_w = module.heat_w + module.cooling_w
    module.heat_w += watts - server.watts
    server.watts = watts
    _cool(meter, module)
    meter.reading[0].watts += module.heat_w + module.cooling_w - before_w


@inlined
def _cool(meter: Meter, module: Record) -> None:
    """Work out a module's cooling power, in the present weather."""
    usual = meter.hardware.plant
    step = meter.steps[meter.reading[0].step]
    plant = Plant(int(step.model), usual.pue, step.cop, usual.k, usual.air_handler_w, usual.switch_j)
    module.cooling_w = heat_removal_w(module.heat_w, plant)
    if module.awake:
        module.cooling_w += plant.air_handler_w


@inlined
def _add_up(meter: Meter) -> None:
    """Work out the site's watts afresh, in the present weather."""
    reading = meter.reading[0]
    reading.watts = 0.0
    for m in range(len(meter.modules)):
        module = meter.modules[m]
        _cool(meter, module)
        reading.watts += module.heat_w + module.cooling_w
