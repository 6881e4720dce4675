"""What surrounds a cluster: its series, its battery and the carbon that went into making its equipment."""

import math
from collections.abc import Callable, Mapping
from dataclasses import MISSING, dataclass, field, fields, replace
from numbers import Real
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

import pandas as pd

from wattbook.core import clock, series
from wattbook.core.cluster import Cluster
from wattbook.core.series import Forecast
from wattbook.errors import InputError, unknown
from wattbook.loading import load

DISPATCHES = ["self-consumption", "threshold", "plan", "optimum"]
GOALS = ["carbon", "price"]


@dataclass(frozen=True)
class Battery:
    """A battery between the supply, the grid and the data centre. It starts empty, and never feeds the grid.

    Parameters
    ----------
    kwh
        What it can store, in kWh.
    kw
        The most that it takes in or gives out, in kW.
    efficiency
        The share of energy that survives a round trip.
    reserve
        The share of `kwh` that is kept for outages. It is never used or bought, so "empty" means down to the reserve.
    dispatch
        When it charges and discharges:

        - ``"self-consumption"`` stores surplus supply and covers shortfalls;
        - ``"threshold"`` also charges from the grid while the `goal` is below `threshold`;
        - ``"plan"`` plans the day ahead from forecasts, again and again;
        - ``"optimum"`` knows the whole future, and so makes the run clairvoyant;
        - a function ``dispatch(site, state)``, or ``"FILE.py:FUNCTION"``, returns the watts to charge at, or below
          zero to discharge at. ``help(wb.Site)`` says what it sees.
    goal
        ``"carbon"`` or ``"price"``. By default it is carbon if the run has that series, and otherwise the price.
    threshold
        For the dispatch ``"threshold"``, in g/kWh or money per kWh.

    Examples
    --------
    >>> import wattbook as wb
    >>> wb.Battery(kwh=100, kw=25, efficiency=0.9, reserve=0.2).usable_kwh
    80.0
    """

    kwh: float
    kw: float
    efficiency: float = 0.9
    reserve: float = 0.0
    dispatch: str | Callable = "self-consumption"
    goal: Literal["carbon", "price"] | None = None
    threshold: float | None = None

    def __post_init__(self) -> None:
        _check_range("the battery's kwh", self.kwh, 0, 1e9)
        _check_range("the battery's kw", self.kw, 0, 1e9)
        _check_range("the battery's efficiency", self.efficiency, 0.01, 1)
        _check_range("the battery's reserve", self.reserve, 0, 1)
        if self.threshold is not None:
            _check_range("the battery's threshold", self.threshold, -1e9, 1e9)
        if self.goal not in [None, *GOALS]:
            raise unknown("goal of a battery", self.goal, GOALS)
        if isinstance(self.dispatch, str) and ".py" in self.dispatch:
            object.__setattr__(self, "dispatch", load(self.dispatch))
        if callable(self.dispatch):
            return
        if self.dispatch not in DISPATCHES:
            raise unknown("dispatch", self.dispatch, DISPATCHES)
        if (self.dispatch == "threshold") != (self.threshold is not None):
            raise InputError("a battery's threshold and dispatch='threshold' go together; give both")
        if self.dispatch == "self-consumption" and self.goal:
            raise InputError("self-consumption has no goal; choose the dispatch threshold, plan or optimum")

    @property
    def usable_kwh(self) -> float:
        """What it can store above its reserve, in kWh."""
        return float(self.kwh * (1 - self.reserve))


@dataclass(frozen=True)
class Embodied:
    """The carbon from making the equipment, in kg of CO₂ equivalent. A run bears its window's share of each life::

        kg = servers × server_kg × window / server_years
             + battery's kWh × battery_kg_per_kwh × window / battery_years
             + kWh of supply × supply_g_per_kwh / 1000

    The summary gives it as `embodied_kg`, apart from `carbon_kg`. A part that is not given is not counted.

    Parameters
    ----------
    server_kg, server_years
        The kg for one server, and the years that it serves.
    battery_kg_per_kwh, battery_years
        The kg for a kWh of the battery's capacity, and the years that it serves.
    supply_g_per_kwh
        The grams for a kWh that panels or turbines offer, whether it is used or curtailed.

    Examples
    --------
    >>> import pandas as pd
    >>> import wattbook as wb
    >>> tasks = pd.DataFrame({"submit": [0], "duration": [86400], "cores": [8]})
    >>> cluster = {"servers": [{"count": 2, "cores": 8, "idle_w": 100, "peak_w": 300}]}
    >>> run = wb.simulate(tasks, cluster, "first-fit", embodied=wb.Embodied(server_kg=1000, server_years=5))
    >>> round(run.summary().embodied_kg, 2)
    1.1
    """

    server_kg: float | None = None
    server_years: float | None = None
    battery_kg_per_kwh: float | None = None
    battery_years: float | None = None
    supply_g_per_kwh: float | None = None

    def __post_init__(self) -> None:
        given = {name: value for name, value in vars(self).items() if value is not None}
        if not given:
            raise InputError(f"embodied needs some of {', '.join(vars(self))}")
        for name, value in given.items():
            _check_range(f"embodied {name}", value, 0.01 if name.endswith("years") else 0, 1e9)
        for amount, life in [("server_kg", "server_years"), ("battery_kg_per_kwh", "battery_years")]:
            if (amount in given) != (life in given):
                raise InputError(f"embodied {amount} and {life} go together; give both")


@dataclass(frozen=True)
class Surroundings:
    """All that meters a run beside its cluster. `forecast` has those that a battery may go by, by series."""

    series: dict[str, pd.Series] = field(default_factory=dict)
    battery: Battery | None = None
    embodied: Embodied | None = None
    forecast: dict[str, Forecast] = field(default_factory=dict)

    def given(self) -> list[str]:
        """The options that it was made from."""
        return [*self.series, *(name for name in ("battery", "embodied") if getattr(self, name))]


@dataclass(frozen=True, repr=False)
class Sites:
    """Several sites, to give to `simulate` or `compare` in place of a cluster. `read_sites` makes them.

    Attributes
    ----------
    clusters
        Each site's cluster, by the site's name.
    options
        Each site's own series, battery and forecast, as options of `simulate`.
    files
        The files that they were read from.
    """

    clusters: dict[str, Cluster]
    options: dict[str, dict[str, Any]]
    files: tuple[Path, ...] = ()

    @property
    def follows_weather(self) -> bool:
        """Whether the cooling follows the weather at some site that has none of its own."""
        return any(
            own.follows_weather and "weather" not in self.options[name] for name, own in self.clusters.items()
        )

    def with_servers(self, **changes: Any) -> Self:
        """Make the same change to every kind of server at every site.

        Parameters
        ----------
        **changes
            Keys of a server, as for `Cluster.with_servers`.

        Returns
        -------
        Sites
            A changed copy.
        """
        return replace(
            self, clusters={name: own.with_servers(**changes) for name, own in self.clusters.items()}
        )

    def __repr__(self) -> str:
        lines = []
        for name, cluster in self.clusters.items():
            parts = [f"{cluster.size:,} servers", *self.options[name]]
            lines.append(f"{name}: {', '.join(parts)}")
        return "\n".join(lines)


def surroundings(
    timezone: str = "UTC",
    battery: Battery | Mapping | None = None,
    embodied: Embodied | Mapping | None = None,
    **given: pd.Series | list[pd.Series] | None,
) -> Surroundings:
    """Check the options that describe a site. In the `given` series, dates without a zone are in `timezone`."""
    zoned = series.named({name: clock.zoned(values, timezone) for name, values in given.items()})
    return Surroundings(zoned, record(Battery, battery), record(Embodied, embodied))


R = TypeVar("R", Battery, Embodied)


def record(kind: type[R], given: object) -> R | None:
    """A `Battery` or `Embodied` as it is, or from a dict of its fields."""
    if given is None or isinstance(given, kind):
        return given
    what = kind.__name__.lower()
    names = [own.name for own in fields(kind)]
    if not isinstance(given, Mapping):
        raise InputError(
            f"{what} must be a wb.{kind.__name__} or have the keys {', '.join(names)}, not {given!r:.60}"
        )
    for name in given:
        if name not in names:
            raise unknown(f"key of {what}:", name, names)
    for own in fields(kind):
        if own.default is MISSING and own.name not in given:
            raise InputError(f"the {what} needs its {own.name}")
    return kind(**given)


def _check_range(what: str, value: float, least: float, most: float) -> None:
    is_number = isinstance(value, Real) and not isinstance(value, bool) and not math.isnan(value)
    if not (is_number and least <= value <= most):
        raise InputError(f"{what} must be a number from {least:g} to {most:g}, not {value!r:.60}")
