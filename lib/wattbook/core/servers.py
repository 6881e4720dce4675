"""A kind of server: what it has, and what it draws."""

from collections.abc import Callable
from numbers import Integral
from pathlib import Path
from typing import Annotated, NamedTuple, Self

import numpy as np
from pydantic import BeforeValidator, Field, ValidationInfo, model_validator

from wattbook import dvs, power
from wattbook.core import hardware, hostlists, yamlfile
from wattbook.power import Numbers

MAX_SERVERS = 1_000_000
MAX_CAPACITY = 1_000_000  # cores or GiB in one server: up to here, sums of billionths are exact
CHECKED_LOADS = np.linspace(0, 1, 101)  # where a curve is compared with the power of sleep
PLACEHOLDER = "FILL_IN"  # what a drafted cluster file has in place of watts


def not_a_flag(value: object) -> object:
    """Refuse true and false, which would pass for 1 and 0, and a draft's placeholder."""
    if isinstance(value, str) and value == PLACEHOLDER:
        raise ValueError("the file is still a draft; give the watts here")
    if isinstance(value, bool):
        raise ValueError("Input should be a number")
    return value


Amount = Annotated[float, BeforeValidator(not_a_flag), Field(ge=0, le=1e12)]
Positive = Annotated[Amount, Field(gt=0)]
Capacity = Annotated[float, BeforeValidator(not_a_flag), Field(ge=1e-6, le=MAX_CAPACITY)]
Count = Annotated[int, BeforeValidator(not_a_flag), Field(ge=1, le=MAX_SERVERS)]
Levels = Annotated[dict[Positive, Positive], Field(min_length=1, max_length=1000)]


def _names(given: object) -> tuple[str, ...]:
    """One name, several joined by commas, or a list of them."""
    if given is None:
        return ()
    entries = given if isinstance(given, list | tuple) else [given]
    if any(isinstance(entry, bool) or not isinstance(entry, str | Integral) for entry in entries):
        raise ValueError("give a name or a list of names, and put a name such as 'on' or 'no' in quotes")
    return tuple(name.strip() for entry in entries for name in str(entry).split(","))


class Curve(NamedTuple):
    """A power curve from `idle_w` to `peak_w`: its code in compiled code, and its formula."""

    code: int
    model: Callable[..., Numbers]


CURVES = {"linear": Curve(hardware.LINEAR, power.linear), "fan": Curve(hardware.FAN, power.fan)}


class ServerKind(yamlfile.Section):
    """Identical servers. Power comes from `idle_w`, `peak_w` and `curve`, or a `polynomial`, or a `table`.

    Speed levels are `levels`, from volts to speed, or `measured_levels`, from speed to the watts at full load.
    `gpu_levels` go from speed to the watts of a held GPU. docs/files.md describes every key.
    """

    name: str = Field("", coerce_numbers_to_str=True)
    count: Count
    hosts: str | None = None
    partition: Annotated[tuple[Annotated[str, Field(min_length=1)], ...], BeforeValidator(_names)] = ()
    cores: Capacity
    threads: Annotated[Count, Field(le=64)] = 1
    memory: Capacity | None = None
    storage: Capacity | None = None
    speed: Capacity = 1.0
    idle_w: Amount | None = None
    peak_w: Amount | None = None
    curve: str = "linear"
    polynomial: Annotated[tuple[float, ...], Field(min_length=1, max_length=20)] | None = None
    table: Annotated[dict[Amount, Amount], Field(min_length=2, max_length=1000)] | None = None
    levels: Levels | None = None
    measured_levels: Levels | None = None
    gpus: Annotated[Amount, Field(le=MAX_CAPACITY)] = 0.0
    gpu_idle_w: Amount | None = None
    gpu_peak_w: Amount | None = None
    gpu_levels: Levels | None = None
    sleep_w: Amount = 0.0
    idle_timeout_s: Amount = 0.0
    boot_s: Amount = 0.0
    switch_on_j: Amount = 0.0
    switch_off_j: Amount = 0.0

    @model_validator(mode="before")
    @classmethod
    def _from_report(cls, given: object, info: ValidationInfo) -> object:
        """A `curve` that names a SPECpower report stands for its table, and for its cores, unless those are given."""
        if not isinstance(given, dict) or not isinstance(given.get("curve", "linear"), str):
            return given
        curve = given.get("curve", "linear")
        if curve.lower() in CURVES:
            return {**given, "curve": curve.lower()}
        report = Path(info.context or ".", Path(curve).expanduser())
        if not report.is_file():
            raise ValueError(
                f"curve must be {', '.join(CURVES)} or a SPECpower report, but there is no file {report}"
            )
        from wattbook.inputs.specpower import read_specpower

        measured = read_specpower(report)
        return {"cores": measured.cores, "table": measured.table, **given, "curve": "linear"}

    @model_validator(mode="after")
    def _one_sound_curve(self) -> Self:
        by_ends = self.idle_w is not None or self.peak_w is not None or self.curve != "linear"
        ways = [by_ends, bool(self.polynomial), bool(self.table)]
        lacks_an_end = by_ends and None in (self.idle_w, self.peak_w)
        if ways.count(True) != 1 or lacks_an_end:
            raise ValueError("give the power in one way: idle_w and peak_w, or polynomial, or table")
        if self.has_levels and (not by_ends or self.curve != "linear"):
            raise ValueError("levels go with idle_w and peak_w on a linear curve")
        if self.levels and self.measured_levels:
            raise ValueError("give levels or measured_levels, but not both")
        if self.levels:
            dvs.points(self.levels)  # which checks them
        if self.measured_levels and not _rise(self.measured_levels, self.idle_w, self.peak_w):
            raise ValueError("the watts of measured_levels must rise with speed, from above idle_w to peak_w")
        if self.table and (min(self.table), max(self.table)) != (0, 1):
            raise ValueError("the loads of a table must run from 0 to 1")
        loads = np.array([0, *self.table, 1]) if self.table else CHECKED_LOADS
        watts = self.power_w(loads)
        if watts[-1] < watts[0]:
            raise ValueError(f"peak power ({watts[-1]:g} W) is below idle power ({watts[0]:g} W)")
        if watts.min() < self.sleep_w:
            raise ValueError(f"power awake ({watts.min():g} W) is below sleep_w ({self.sleep_w:g} W)")
        return self

    @model_validator(mode="after")
    def _sound_gpus(self) -> Self:
        if not self.gpus:
            if self.gpu_levels or self.gpu_idle_w is not None or self.gpu_peak_w is not None:
                raise ValueError("gpu_idle_w, gpu_peak_w and gpu_levels need the number of gpus")
            return self
        if self.gpu_idle_w is None or self.gpu_peak_w is None:
            raise ValueError("gpus need gpu_idle_w and gpu_peak_w, the watts of one GPU")
        if self.gpu_peak_w < self.gpu_idle_w:
            raise ValueError(
                f"gpu_peak_w ({self.gpu_peak_w:g} W) is below gpu_idle_w ({self.gpu_idle_w:g} W)"
            )
        if self.gpu_levels and not _rise(self.gpu_levels, self.gpu_idle_w, self.gpu_peak_w):
            raise ValueError(
                f"the watts of gpu_levels must rise with speed, from above gpu_idle_w ({self.gpu_idle_w:g} W) "
                f"to exactly gpu_peak_w ({self.gpu_peak_w:g} W)"
            )
        return self

    @model_validator(mode="after")
    def _sound_size(self) -> Self:
        if self.cpus > MAX_CAPACITY:
            raise ValueError(f"cores times threads are over the limit of {MAX_CAPACITY:,}")
        named = self.count if self.hosts is None else len(hostlists.expand(self.hosts))
        if named != self.count:
            raise ValueError(f"hosts names {named:,} servers, but count is {self.count:,}")
        return self

    @property
    def cpus(self) -> float:
        """The cores that tasks can hold: one for each hardware thread, as Slurm counts them."""
        return self.cores * self.threads

    def power_w(self, utilisation: Numbers) -> Numbers:
        """Power of one such server, awake, at a utilisation from 0 to 1, without its GPUs."""
        if self.polynomial:
            return power.polynomial(utilisation, self.polynomial)
        if self.table:
            return power.table(utilisation, *self.curve_points())
        return CURVES[self.curve].model(utilisation, self.idle_w, self.peak_w)

    @property
    def has_levels(self) -> bool:
        """Whether it states the speeds that it can run at."""
        return bool(self.levels or self.measured_levels)

    def operating_points(self) -> tuple[np.ndarray, np.ndarray]:
        """The speeds that it can run at, and at each the energy for a unit of work relative to full speed."""
        if self.measured_levels:
            speeds, costs = _measured_points(self.measured_levels, self.power_w(0.0))
            return speeds * self.speed, costs
        volts, speeds = dvs.points(self.levels or {1.0: 1.0})
        return speeds * self.speed, dvs.energy(volts / volts[-1], 1.0)

    def levels_for(self, holds_gpus: bool) -> "TaskLevels":
        """What a task can be slowed to. One that holds GPUs is slowed by their levels, if there are any."""
        if holds_gpus and self.gpu_levels:
            speeds, costs = _measured_points(self.gpu_levels, self.gpu_idle_w or 0.0)
            return TaskLevels(speeds * self.speed, np.ones(len(speeds)), costs * speeds, hardware.GPUS)
        speeds, costs = self.operating_points()
        slowed = hardware.CORES if self.has_levels else None
        return TaskLevels(speeds, costs * speeds / self.speed, np.ones(len(speeds)), slowed)

    def curve_points(self) -> np.ndarray:
        """Two rows: the loads and the watts of a table, or zeros and the coefficients of a polynomial."""
        points = sorted(self.table.items()) if self.table else [(0.0, c) for c in self.polynomial or ()]
        return np.array(points, float).reshape(-1, 2).T

    def _curve_code(self) -> int:
        if self.polynomial:
            return hardware.POLYNOMIAL
        if self.table:
            return hardware.TABLE
        return CURVES[self.curve].code

    def record(self, kind: int, pool: int, first_point: int) -> tuple[float, ...]:
        """Its fields of `hardware.SPEC`, given its number, its pool's and where its curve's points begin."""
        peak_w = self.power_w(1.0)
        gpu_peak_w = self.gpu_peak_w or 0.0
        values = vars(self) | {
            "cores": self.cpus,
            "memory": self.memory or np.inf,
            "storage": self.storage or np.inf,
            "idle_w": self.power_w(0.0),
            "peak_w": peak_w,
            "gpu_idle_w": self.gpu_idle_w or 0.0,
            "gpu_peak_w": gpu_peak_w,
            # The watts at full load for each GPU or, without GPUs, for each core.
            "inefficiency": (peak_w + self.gpus * gpu_peak_w) / (self.gpus or self.cpus),
            "module": 0,  # the cluster deals its servers over the modules
            "kind": kind,
            "pool": pool,
            "curve": self._curve_code(),
            "first_point": first_point,
            "points": len(self.polynomial or self.table or ()),
        }
        return tuple(values[name] for name, _ in hardware.SPEC)


class TaskLevels(NamedTuple):
    """The `speeds` that a task can run at, and at each what a core and a GPU draw above idle, relative to the top.

    `slowed` is the resource that the levels are of, or None if the server has none.
    """

    speeds: np.ndarray
    core_loads: np.ndarray
    gpu_loads: np.ndarray
    slowed: int | None

    def reaching(self, speeds: np.ndarray) -> np.ndarray:
        """For each of these speeds, the number of the lowest level that reaches it, or else of the top one."""
        return np.minimum(dvs.lowest_level(speeds, self.speeds), len(self.speeds) - 1)


def _rise(levels: dict[float, float], idle_w: float | None, peak_w: float | None) -> bool:
    """Whether the levels' watts rise with speed, from above the idle power to exactly the peak."""
    watts = [watts for _, watts in sorted(levels.items())]
    return watts[-1] == peak_w and bool((np.diff([idle_w or 0.0, *watts]) > 0).all())


def _measured_points(levels: dict[float, float], idle_w: float) -> tuple[np.ndarray, np.ndarray]:
    """Speeds as shares of the top, and at each the energy above idle for a unit of work, as a share of that at the top."""
    speeds, watts = np.array(sorted(levels.items())).T
    speeds = speeds / speeds[-1]
    above_idle_w = watts - idle_w
    return speeds, above_idle_w / above_idle_w[-1] / speeds
