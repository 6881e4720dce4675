"""A data centre: kinds of server, dealt over cooling modules."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache, lru_cache, wraps
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self, TypeVar

import numpy as np
import pandas as pd
from pydantic import BeforeValidator, Field, TypeAdapter, model_validator

from wattbook import cooling
from wattbook.core import hardware, hostlists, yamlfile
from wattbook.core.servers import MAX_SERVERS, Amount, Count, Positive, ServerKind, TaskLevels, not_a_flag
from wattbook.errors import InputError
from wattbook.paths import BUNDLED

MAX_POOLS = 512
COLDEST_C = -90
HOTTEST_C = 70
NOMINAL_C = 20.0  # policies do not see the weather, and weigh cooling as it is at this temperature
Celsius = Annotated[float, BeforeValidator(not_a_flag), Field(ge=COLDEST_C, le=HOTTEST_C)]
CopByTemperature = Annotated[dict[Celsius, Positive], Field(min_length=2, max_length=1000)]

T = TypeVar("T")

_checker = cache(TypeAdapter)


@lru_cache(maxsize=4)
def _memory_of(cluster: "Cluster") -> dict[Callable, Any]:
    """What is known of a cluster. Equal clusters share it, since a dict or a file gives a new cluster for each run."""
    return {}


def remembered(function: Callable[["Cluster"], T]) -> Callable[["Cluster"], T]:
    """Work out something of a cluster once, since a cluster never changes and may have thousands of kinds.

    Every caller gets the same result, so none may change it.
    """

    @wraps(function)
    def recall(cluster: Any) -> T:
        try:
            memory = cluster._memory
        except AttributeError:
            memory = _memory_of(cluster)
            object.__setattr__(cluster, "_memory", memory)
        if function not in memory:
            memory[function] = function(cluster)
        return memory[function]

    return recall


def _number_or_table(value: object) -> float | dict[float, float] | None:
    """Check a COP as the one that it looks like, so that an error speaks of that form alone."""
    form = CopByTemperature if isinstance(value, dict) else Positive
    return None if value is None else _checker(form).validate_python(value)


class AirHandler(yamlfile.Section):
    """Runs in each module that has a server awake."""

    idle_w: Amount
    peak_w: Amount
    fan_rate: Annotated[Amount, Field(le=1)]


class Cooling(yamlfile.Section):
    """Each module's cooling: a `pue`, a chiller (`cop`), outside air (`k`), or the last two as a hybrid.

    It follows the weather if `cop` is given by outside °C, or if outside air serves only below `outside_air_below_c`.
    """

    pue: Annotated[Amount, Field(ge=1)] | None = None
    cop: Annotated[float | dict[float, float] | None, BeforeValidator(_number_or_table)] = None
    k: Positive | None = None
    outside_air_below_c: Celsius | None = None
    air_handler: AirHandler | None = None
    switch_j: Amount = 0.0

    @model_validator(mode="after")
    def _one_model(self) -> Self:
        if self.pue and (self.cop or self.k):
            raise ValueError("pue already counts all cooling, so give it without cop and k")
        if self.outside_air_below_c is not None and not (self.cop and self.k):
            raise ValueError("outside_air_below_c needs k for the outside air, and cop for warmer days")
        return self

    def plants(self, outside_c: np.ndarray) -> hardware.Plants:
        """The plant at each of these outside temperatures in °C."""
        if self.k:
            model = hardware.HYBRID if self.cop else hardware.OUTSIDE_AIR
        else:
            model = hardware.CHILLER if self.cop else hardware.PUE
        models = np.full(len(outside_c), model)
        if self.outside_air_below_c is not None:
            models[outside_c >= self.outside_air_below_c] = hardware.CHILLER
        cop = cooling.cop_at(outside_c, self.cop) if isinstance(self.cop, dict) else self.cop or 1.0
        return hardware.Plants(models, np.full(len(outside_c), cop))

    def nominal_plant(self) -> hardware.Plant:
        """The plant at `NOMINAL_C`, which is how it always is unless it follows the weather."""
        nominal = self.plants(np.array([NOMINAL_C]))
        return hardware.Plant(
            model=int(nominal.model[0]),
            pue=self.pue or 1.0,
            cop=float(nominal.cop[0]),
            k=self.k or 1.0,
            air_handler_w=cooling.air_handler(**vars(self.air_handler)) if self.air_handler else 0.0,
            switch_j=self.switch_j,
        )


class Pool(NamedTuple):
    """Servers that are open to the same tasks: those of the same partitions, with GPUs or without."""

    partitions: frozenset[str]
    has_gpus: bool


class Cluster(yamlfile.Section):
    """A data centre: kinds of server, dealt over cooling modules like cards.

    `read_cluster` makes one. It never changes, but `replace`, `with_servers` and `resized` give varied copies.

    Attributes
    ----------
    name
        What results call it.
    servers
        Each kind of server, with its `count`, its `cores` and its power, such as `idle_w` and `peak_w`.
    modules
        The number of cooling modules. Servers are numbered from 0, module by module.
    cooling
        Each module's cooling: a `pue`; or `cop` for a chiller, `k` for outside air, or both. None counts no cooling.

    Examples
    --------
    >>> import wattbook as wb
    >>> cluster = wb.read_cluster({"servers": [{"count": 4, "cores": 8, "idle_w": 100, "peak_w": 300}]})
    >>> cluster.resized(10).with_servers(boot_s=60).kinds()
       count  cores  idle_w  peak_w  boot_s
    0     10    8.0   100.0   300.0    60.0
    """

    __slots__ = ("_memory",)  # for `remembered`; a slot is not copied, compared or pickled

    name: str = Field("", coerce_numbers_to_str=True)
    servers: Annotated[tuple[ServerKind, ...], Field(min_length=1)]
    modules: Count = 1
    cooling: Cooling | None = None

    @model_validator(mode="after")
    def _sound_size(self) -> Self:
        if self.size > MAX_SERVERS:
            raise ValueError(f"{self.size:,} servers are over the limit of {MAX_SERVERS:,}")
        if self.modules > self.size:
            raise ValueError(f"{self.modules:,} modules are more than the {self.size:,} servers")
        if len(self.pools()) > MAX_POOLS:
            raise ValueError(f"the servers are in over {MAX_POOLS} different sets of partitions")
        named = Counter(name for kind in self.servers for name in _hosts_of(kind))
        twice = [name for name, count in named.items() if count > 1]
        if twice:
            raise ValueError(
                f"the host {twice[0]} is named twice; give a server of several partitions a list of them"
            )
        return self

    @property
    @remembered
    def has_gpus(self) -> bool:
        """Whether any server has one. If none has, what tasks ask of GPUs is left out."""
        return any(kind.gpus for kind in self.servers)

    @property
    @remembered
    def has_levels(self) -> bool:
        """Whether any server states the speeds that its cores can run at."""
        return any(kind.has_levels for kind in self.servers)

    @property
    @remembered
    def has_speeds(self) -> bool:
        """Whether any server's top speed is other than 1."""
        return any(kind.speed != 1 for kind in self.servers)

    @remembered
    def pools(self) -> list[Pool]:
        """The sets of servers that are open to the same tasks.

        Returns
        -------
        list of Pool
            Each pool's `partitions` and whether it `has_gpus`, in the order of the pools' numbers.
        """
        return list(dict.fromkeys(map(_pool_of, self.servers)))

    def hosts(self) -> dict[str, int]:
        """The servers that the cluster file names under `hosts`.

        Returns
        -------
        dict
            Each one's number, by its name.
        """
        by_kind = np.argsort(self.hardware().servers.kind, kind="stable").tolist()
        numbers = {}
        first = 0
        for kind in self.servers:
            for place, name in enumerate(_hosts_of(kind)):
                numbers[name] = by_kind[first + place]
            first += kind.count
        return numbers

    @property
    @remembered
    def size(self) -> int:
        """The number of servers."""
        return sum(kind.count for kind in self.servers)

    @property
    def follows_weather(self) -> bool:
        """Whether its cooling depends on the outside temperature."""
        plant = self.cooling
        return plant is not None and (isinstance(plant.cop, dict) or plant.outside_air_below_c is not None)

    def check_weather(self, is_given: bool) -> None:
        """Check that a run has a series of the weather if, and only if, the cooling follows it.

        Parameters
        ----------
        is_given
            Whether the run has that series.

        Raises
        ------
        InputError
            If the weather is missing, or would be ignored.
        """
        if self.follows_weather and not is_given:
            raise InputError("the cluster's cooling follows the outside temperature, so give weather too")
        if is_given and not self.follows_weather:
            raise InputError(
                "the cluster's cooling cannot honour weather; give its cop by temperature, as in "
                "cooling: {cop: {5: 9, 35: 3}}, or leave out weather"
            )

    def plants(self, outside_c: np.ndarray | None) -> hardware.Plants:
        """The cooling plant at each of some outside temperatures.

        Parameters
        ----------
        outside_c
            The temperatures in °C, or None for a run without weather.

        Returns
        -------
        Plants
            The `model` of cooling and the `cop` at each. They are empty without weather or cooling.
        """
        if outside_c is None or self.cooling is None:
            return hardware.NO_PLANTS
        if len(outside_c) and not COLDEST_C <= outside_c.min() <= outside_c.max() <= HOTTEST_C:
            found = f"{outside_c.min():g} to {outside_c.max():g}"
            raise InputError(f"weather must be the outside temperature in °C, but it runs from {found}")
        return self.cooling.plants(outside_c)

    def with_servers(self, **changes: Any) -> Self:
        """Make the same change to every kind of server.

        Parameters
        ----------
        **changes
            Keys of a server, such as ``idle_timeout_s=300``. The watts and levels of GPUs go only to the kinds that have
            some. A kind whose `count` changes loses its `hosts`.

        Returns
        -------
        Cluster
            A changed copy.
        """

        def changed(kind: ServerKind) -> ServerKind:
            own = changes
            if self.has_gpus and not kind.gpus and "gpus" not in changes:
                own = {key: new for key, new in changes.items() if not key.startswith("gpu_")}
            if changes.get("count", kind.count) != kind.count:
                own = {"hosts": None} | own
            return kind.replace(**own)

        return self.replace(servers=list(map(changed, self.servers)))

    def resized(self, size: int) -> Self:
        """Scale the cluster, keeping its mix of servers as nearly as whole servers allow.

        Parameters
        ----------
        size
            The number of servers in all.

        Returns
        -------
        Cluster
            A copy of that size, without names of hosts. A kind whose share rounds to no server is dropped.
        """
        ends = np.round(np.cumsum([0, *(kind.count for kind in self.servers)]) * size / self.size)
        counts = [int(count) for count in np.diff(ends)]
        kinds = zip(self.servers, counts, strict=True)
        return self.replace(servers=[kind.replace(count=count, hosts=None) for kind, count in kinds if count])

    @remembered
    def hardware(self) -> hardware.Hardware:
        """The cluster as the arrays that compiled code reads.

        Returns
        -------
        Hardware
            A record for each server, the points of the power curves, and the cooling plant. Runs share it, so it is
            read-only.
        """
        return _hardware(self)

    def __hash__(self) -> int:
        return hash((self.name, len(self.servers), self.modules))  # a curve's table has no hash

    def table(self) -> pd.DataFrame:
        """List the servers.

        Returns
        -------
        pandas.DataFrame
            By each server's number: its `module`, its `kind`, its resources, and its watts, delays and switching energy.
        """
        servers = pd.DataFrame(self.hardware().servers)
        return servers[["module", "kind", *hardware.NUMBERS]].rename_axis("server")

    def kinds(self) -> pd.DataFrame:
        """List the kinds of server.

        Returns
        -------
        pandas.DataFrame
            By each kind's name or number: its `count`, and those columns of `table` that the cluster uses.
        """
        kinds = self.table().drop(columns="module").groupby("kind").first()
        is_used = (~kinds.isin([0, np.inf])).any()
        is_used["speed"] = self.has_speeds
        kinds = kinds.loc[:, is_used]
        kinds.insert(0, "count", [kind.count for kind in self.servers])
        if any(kind.partition for kind in self.servers):
            kinds.insert(1, "partition", [",".join(kind.partition) for kind in self.servers])
        return kinds.set_axis([kind.name or str(number) for number, kind in enumerate(self.servers)])

    def level_loads(self, rows: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """What a core and a GPU of each placement draw above idle at its speed, relative to full speed.

        A part of a wide job that is held back by a slower one idles for some of the time.

        Parameters
        ----------
        rows
            Placements, as in `Schedule.placements`.

        Returns
        -------
        core_loads, gpu_loads : numpy.ndarray
            A share for each placement, which is 1 at full speed.
        """
        core_loads = np.ones(len(rows))
        gpu_loads = np.ones(len(rows))
        if "speed" not in rows:
            return core_loads, gpu_loads
        for levels, own in self.levels_of(rows):
            speeds = rows["speed"].to_numpy(float)[own]
            level = levels.reaching(speeds)
            share_of_time = speeds / levels.speeds[level]
            if levels.slowed == hardware.CORES:
                core_loads[own] = levels.core_loads[level] * share_of_time
            else:
                gpu_loads[own] = levels.gpu_loads[level] * share_of_time
        return core_loads, gpu_loads

    def levels_of(self, rows: pd.DataFrame) -> Iterator[tuple[TaskLevels, np.ndarray]]:
        """Find the speed levels that govern some placements.

        Parameters
        ----------
        rows
            Placements, as in `Schedule.placements`.

        Yields
        ------
        levels : TaskLevels
            A set of levels of one kind of server.
        governed : numpy.ndarray
            For each placement, whether those are its levels.
        """
        kinds = self.hardware().servers.kind[rows["server"].to_numpy(int)]
        holds_gpus = rows["gpus"].to_numpy() > 0 if "gpus" in rows else np.zeros(len(rows), bool)
        for number, kind in enumerate(self.servers):
            if not (kind.has_levels or kind.gpu_levels):
                continue
            for holding in (False, True):
                levels = kind.levels_for(holding)
                if levels.slowed is not None:
                    yield levels, (kinds == number) & (holds_gpus == holding)

    def omissions(self) -> list[str]:
        """What this description leaves out, and so what its energy does not count.

        Returns
        -------
        list of str
            Those of cooling, sleep power, switching energy and boot delay that it does not give.
        """
        counted = {
            "cooling": self.cooling,
            "sleep power": any(kind.sleep_w for kind in self.servers),
            "switching energy": any(kind.switch_on_j or kind.switch_off_j for kind in self.servers),
            "boot delay": any(kind.boot_s for kind in self.servers),
        }
        return [part for part, given in counted.items() if not given]

    def _repr_html_(self) -> str:
        omitted = f"; no {', '.join(self.omissions())}" if self.omissions() else ""
        caption = f"<p>{self.size:,} servers in {self.modules} cooling module(s){omitted}</p>"
        return caption + self.kinds().to_html(float_format="{:g}".format, max_rows=20)


def _hosts_of(kind: ServerKind) -> list[str]:
    return hostlists.expand(kind.hosts) if kind.hosts else []


def _pool_of(kind: ServerKind) -> Pool:
    return Pool(frozenset(kind.partition), kind.gpus > 0)


def _hardware(cluster: Cluster) -> hardware.Hardware:
    points = [kind.curve_points() for kind in cluster.servers]
    firsts = np.cumsum([0, *(own.shape[1] for own in points)])
    pools = {pool: number for number, pool in enumerate(cluster.pools())}
    records = [
        kind.record(number, pools[_pool_of(kind)], firsts[number])
        for number, kind in enumerate(cluster.servers)
    ]
    kinds = np.array(records, np.dtype(hardware.SPEC, align=True))
    servers = kinds.repeat([kind.count for kind in cluster.servers])
    servers["module"] = np.arange(len(servers)) % cluster.modules
    ordered = servers[np.argsort(servers["module"], kind="stable")].view(np.recarray)
    curves = np.ascontiguousarray(np.hstack(points))
    for shared in (ordered, curves):  # among all runs on this cluster
        shared.flags.writeable = False
    plant = (cluster.cooling or Cooling()).nominal_plant()
    return hardware.Hardware(ordered, curves, plant, cluster.modules)


ClusterLike = Cluster | str | Path | dict[str, Any]


def read_cluster(source: ClusterLike) -> Cluster:
    """Read and check the description of a cluster.

    Parameters
    ----------
    source
        A YAML file, a dict of the same keys, or a bundled name: ``"eats"``, ``"pcpb"``, ``"dvs"``, ``"wind"`` or
        ``"gpu"``. A `Cluster` is returned as it is.

    Returns
    -------
    Cluster
        The cluster.

    Raises
    ------
    InputError
        If a key is unknown or a value cannot be used. For a file, the message names the line.

    Examples
    --------
    >>> import wattbook as wb
    >>> servers = [{"count": 4, "cores": 8, "idle_w": 100, "peak_w": 300}]
    >>> cluster = wb.read_cluster({"servers": servers, "cooling": {"pue": 1.4}})
    >>> cluster.size
    4
    >>> cluster.omissions()
    ['sleep power', 'switching energy', 'boot delay']
    """
    if isinstance(source, Cluster):
        return source
    if isinstance(source, dict):
        return yamlfile.build(Cluster, source)
    if not isinstance(source, str | Path):
        raise InputError(
            f"one cluster is needed here, as a file, a name or a dict, and not {type(source).__name__}; "
            "of a run on several sites, each of run.runs has its own"
        )
    bundled = {path.stem: path for path in sorted((BUNDLED / "clusters").glob("*.yml"))}
    path = Path(source).expanduser()
    if not path.is_file() and source not in bundled:
        raise InputError(f"{source}: no such cluster file; the bundled clusters are {', '.join(bundled)}")
    return yamlfile.read(Cluster, path if path.is_file() else bundled[str(source)])
