"""A cluster as the arrays that kernels read, and the models applied to them."""

from typing import Any, NamedTuple

import numpy as np

from wattbook import cooling, power
from wattbook.jit import inlined
from wattbook.power import Numbers

Record = Any  # one element of a structured array; its fields are attributes
Records = Any  # an array of them

# A server's power curve. Those up to FAN, which is that of Fan et al., rise and are concave, and shortcuts rely on that.
LINEAR, FAN, POLYNOMIAL, TABLE = range(4)
# A module's model of cooling. Of two that the weather chooses between, the higher needs less power.
PUE, CHILLER, OUTSIDE_AIR, HYBRID = range(4)

# What a server has and a task asks for. The engine, backfilling and the audit treat them all alike.
RESOURCES = ["cores", "memory", "storage", "gpus"]
CORES, MEMORY, STORAGE, GPUS = range(4)
RESOURCE_COUNT = len(RESOURCES)

# The fields of a server's record. `ServerKind.record` fills them in.
NUMBERS = [*RESOURCES, "speed", "idle_w", "peak_w", "sleep_w", "gpu_idle_w", "gpu_peak_w"]
NUMBERS += ["idle_timeout_s", "boot_s", "switch_on_j", "switch_off_j"]
CODES = ["module", "kind", "pool", "curve", "first_point", "points"]
SPEC = [(name, "f8") for name in [*NUMBERS, "inefficiency"]] + [(name, "i4") for name in CODES]


def record_type(
    fields: dict[str, type], more: list | None = None, vectors: dict[str, str] | None = None
) -> np.dtype:
    """The NumPy type of a record with these fields, which are attributes.

    Each of the `vectors` is a second name for the amounts of all resources, which stand in a row from the given field.
    """
    codes = {float: "f8", int: "i4", bool: "?"}
    listed = [(name, codes[kind]) for name, kind in fields.items()]
    plain = np.dtype(listed + (more or []), align=True)
    places = {name: (kind, offset) for name, (kind, offset, *_) in (plain.fields or {}).items()}
    for name, first in (vectors or {}).items():
        places[name] = np.dtype(("f8", RESOURCE_COUNT)), places[first][1]
    formats, offsets = zip(*places.values(), strict=True)
    layout = {"names": list(places), "formats": formats, "offsets": offsets, "itemsize": plain.itemsize}
    return np.dtype((np.record, np.dtype(layout, align=True)))  # type: ignore[call-overload]


def copy_of(values: Records) -> Records:
    """A copy of an array, byte for byte. NumPy's own copies records field by field, which is far slower."""
    return np.ndarray.__new__(type(values), values.shape, values.dtype, bytearray(values.tobytes()))


@inlined
def covers(room: np.ndarray, request: np.ndarray) -> bool:
    """Whether there is enough of every resource."""
    enough = True
    for resource in range(RESOURCE_COUNT):
        enough &= request[resource] <= room[resource]
    return enough


class Plant(NamedTuple):
    """The cooling of one module."""

    model: int
    pue: float
    cop: Numbers
    k: float
    air_handler_w: float
    switch_j: float


class Plants(NamedTuple):
    """What the weather makes of a `Plant` in each step of time."""

    model: np.ndarray
    cop: np.ndarray


NO_PLANTS = Plants(np.zeros(0, np.int64), np.zeros(0))


class Hardware(NamedTuple):
    """`servers` has a `SPEC` record per server. `curves` has two rows, loads and watts, of curve points."""

    servers: np.recarray
    curves: np.ndarray
    plant: Plant
    modules: int


def one_of_each_kind(servers: np.recarray) -> np.recarray:
    """The first server of each kind, in the order of the cluster file."""
    firsts = np.unique(servers.kind, return_index=True)[1]
    return servers[firsts].view(np.recarray)


@inlined
def curve_w(server: Record, utilisation: Numbers, curves: np.ndarray) -> Numbers:
    """Power of an awake server at a utilisation from 0 to 1."""
    if server.curve == LINEAR:
        return power.linear(utilisation, server.idle_w, server.peak_w)
    if server.curve == FAN:
        return power.fan(utilisation, server.idle_w, server.peak_w)
    first = server.first_point
    stop = first + server.points
    if server.curve == POLYNOMIAL:
        return power.polynomial(utilisation, curves[1, first:stop])
    return power.table(utilisation, curves[0, first:stop], curves[1, first:stop])


@inlined
def server_w(server: Record, busy_cores: float, curves: np.ndarray) -> float:
    """Power of an awake server with this many cores busy, capped at full load, and without its GPUs."""
    return curve_w(server, min(max(busy_cores / server.cores, 0.0), 1.0), curves)


@inlined
def gpus_w(server: Record, held: Numbers) -> Numbers:
    """Power of an awake server's GPUs, of which so many are held."""
    return server.gpus * server.gpu_idle_w + held * (server.gpu_peak_w - server.gpu_idle_w)


@inlined
def plant_in(step: int, plants: Plants, plant: Plant) -> Plant:
    """The plant as it is in a step of the weather, or as it always is where there is no weather."""
    if not len(plants.cop):
        return plant
    return Plant(
        plants.model[step], plant.pue, plants.cop[step], plant.k, plant.air_handler_w, plant.switch_j
    )


@inlined
def heat_removal_w(heat_w: Numbers, plant: Plant) -> Numbers:
    """Power to remove a module's heat, without its air handler."""
    if plant.model == PUE:
        return cooling.constant_pue(heat_w, plant.pue)
    if plant.model == CHILLER:
        return cooling.chiller(heat_w, plant.cop)
    if plant.model == OUTSIDE_AIR:
        return cooling.outside_air(heat_w, plant.k)
    return cooling.hybrid(heat_w, plant.k, plant.cop)
