"""The speed levels of a GPU, fitted to measurements of training under power caps."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import isotonic_regression

from wattbook.errors import InputError
from wattbook.inputs import calibration, delimited
from wattbook.inputs.calibration import Statistics
from wattbook.inputs.spelling import Spelling

MEASURED = ["power_limit", "time_per_epoch", "average_power"]
NETWORK = ["dataset", "network"]
BUNDLED_GPUS = ["v100", "a40"]
SPEED_DIGITS = 3
WATT_DIGITS = 1


@dataclass(frozen=True, eq=False)
class GpuLevels:
    """What a GPU does under each power cap.

    Attributes
    ----------
    table : pandas.DataFrame
        A row for each cap in watts, `cap_w`. `speed` and `energy`, for the same work, are relative to the highest
        cap, and `watts` is the mean power. `is_level` is false for a cap that draws no less than the next one up.
    """

    table: pd.DataFrame

    @property
    def gpu_levels(self) -> dict[float, float]:
        """The watts at each relative speed, as a cluster file takes them."""
        levels = self.table[self.table.is_level]
        return dict(zip(levels.speed.tolist(), levels.watts.tolist(), strict=True))

    @property
    def gpu_peak_w(self) -> float:
        """The mean watts under the highest cap."""
        return float(self.table.watts.iloc[-1])

    @property
    def caps_w(self) -> dict[float, float]:
        """The cap in watts that each level's speed stands for."""
        levels = self.table[self.table.is_level]
        return dict(zip(levels.speed.tolist(), levels.index.tolist(), strict=True))

    def __str__(self) -> str:
        """The lines to paste into a kind of server."""
        lines = [f"gpu_peak_w: {self.gpu_peak_w}", "gpu_levels:"]
        for speed, watts in self.gpu_levels.items():
            lines.append(f"  {speed}: {watts}  # capped at {self.caps_w[speed]:g} W")
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return self.table.to_html()


def fit_gpu_levels(measurements: str | Path | pd.DataFrame, decimal: str | None = None) -> GpuLevels:
    """Fit `gpu_levels` and `gpu_peak_w` to the time and power of the same work under several caps.

    Each run is compared with the run of the same settings under the highest cap. A cap's speed and watts are
    those of a mix of work in which every network has the same time at full speed. Both are then made to rise
    with the cap, by isotonic regression.

    Parameters
    ----------
    measurements : str, Path or pandas.DataFrame
        A table with `power_limit` (W), `time_per_epoch` (s) and `average_power` (W), as Zeus writes it. Its
        other columns, such as `network` and `batch_size`, say which rows are of the same work. The names
        ``"v100"`` and ``"a40"`` give the bundled fits to Zeus's own measurements (github.com/ml-energy/zeus).
    decimal : {".", ","}, optional
        The decimal mark, where a file leaves doubt.

    Returns
    -------
    GpuLevels
        Its `gpu_levels` and `gpu_peak_w` are the keys of a kind of server, and printing it gives them as YAML.
        `caps_w` has the cap that each speed stands for, and `table` has a row for every cap.

    Examples
    --------
    >>> import pandas as pd
    >>> import wattbook as wb
    >>> runs = pd.DataFrame({"power_limit": [150, 250], "time_per_epoch": [50, 40], "average_power": [140, 220]})
    >>> wb.fit_gpu_levels(runs).gpu_levels
    {0.8: 140.0, 1.0: 220.0}
    """
    name = measurements.lower() if isinstance(measurements, str) else None
    if name in BUNDLED_GPUS and not Path(str(measurements)).is_file():
        return _levels(calibration.bundled(f"levels-{name}"))
    return _levels(calibrate(measurements, decimal))


def calibrate(measurements: str | Path | pd.DataFrame, decimal: str | None = None) -> Statistics:
    """Each cap, with the mean speed and watts under it."""
    runs = _runs(measurements, decimal)
    seconds = runs.seconds.unstack("power_limit")
    watts = runs.watts.unstack("power_limit")
    # What each work takes, in hours and watt hours, for what it does in one hour under the highest cap.
    hours = seconds.div(seconds.iloc[:, -1], axis=0)
    mean_hours = _mean_over_networks(hours)
    mean_wh = _mean_over_networks(hours * watts)
    return {
        "cap_w": mean_hours.index.astype(float).tolist(),
        "speed": (1 / mean_hours).round(6).tolist(),
        "watts": (mean_wh / mean_hours).round(4).tolist(),
    }


def _mean_over_networks(by_work: pd.DataFrame) -> pd.Series:
    """A cap that some work skipped is interpolated, so that every cap's mean is over the same work."""
    complete = by_work.T.interpolate("index").T
    return complete.groupby("network").mean().mean()


def _levels(means: Statistics) -> GpuLevels:
    """The levels that the mean speed and watts under each cap give."""
    speeds = _rising(means["speed"]).round(SPEED_DIGITS)
    watts = _rising(means["watts"]).round(WATT_DIGITS)
    is_level = np.append(watts[:-1] < watts[1:], True)
    # A cap that saves power at no cost in speed is set just below the next level, since speeds name the levels.
    ceiling = 1.0
    for cap in np.flatnonzero(is_level)[::-1]:
        speeds[: cap + 1] = speeds[: cap + 1].clip(max=ceiling)
        ceiling = round(speeds[cap] - 10.0**-SPEED_DIGITS, SPEED_DIGITS)
    if speeds[0] <= 0:
        raise InputError(
            f"under the cap of {means['cap_w'][0]:g} W the work takes over 1,000 times as long; check time_per_epoch"
        )
    table = pd.DataFrame({"speed": speeds, "watts": watts}, pd.Index(means["cap_w"], name="cap_w"))
    return GpuLevels(table.assign(energy=watts / watts[-1] / speeds, is_level=is_level))


def _rising(values: list[float]) -> np.ndarray:
    """The nearest values that never fall, and that end in the same one."""
    below_the_top = isotonic_regression(values[:-1]).x.clip(max=values[-1])
    return np.append(below_the_top, values[-1])


def _runs(measurements: str | Path | pd.DataFrame, decimal: str | None) -> pd.DataFrame:
    """The `seconds` and `watts` of each network, work and cap. Repeated measurements are averaged."""
    if isinstance(measurements, pd.DataFrame):
        source = "the measurements"
        table = measurements.rename(columns=lambda name: delimited.key(str(name)))
        table = table.set_axis([f"{source}, row {label}" for label in table.index])
    else:
        source = str(measurements)
        table = _read(Path(measurements).expanduser(), decimal)
    _check(table, source)

    settings = [name for name in table if name not in MEASURED]
    runs = table[MEASURED].assign(
        work=_joined(table, settings),
        network=_joined(table, [name for name in NETWORK if name in table]),
    )
    for end, cap_w in (("highest", runs.power_limit.max()), ("lowest", runs.power_limit.min())):
        lacks_it = ~runs.work.isin(runs.work[runs.power_limit == cap_w])
        if lacks_it.any():
            raise InputError(
                f"{runs.index[lacks_it][0]}: no row with the same {', '.join(settings):.200} has the {end} "
                f"power_limit, {cap_w:g} W; measure that too, or leave out columns that are not settings"
            )
    return runs.groupby(["network", "work", "power_limit"]).agg(
        seconds=("time_per_epoch", "mean"), watts=("average_power", "mean")
    )


def _joined(table: pd.DataFrame, names: list[str]) -> list[str]:
    """For each row, its values of these columns as one label."""
    return ["/".join(map(str, row)) for row in table[names].to_numpy(object)]


def _read(path: Path, decimal: str | None) -> pd.DataFrame:
    """The rows of a file, indexed by their place in it."""
    if not path.is_file():
        raise InputError(f"{path}: no such file; the bundled levels are {', '.join(BUNDLED_GPUS)}")
    form = delimited.find_header(delimited.head(path), lambda names: len(set(MEASURED) & set(names)) > 1)
    if form is None:
        raise InputError(f"{path}: found no header with the columns {', '.join(MEASURED)}")
    measured = [name for name in MEASURED if name in form.names]
    names = measured + [name for name in form.names if name and name not in MEASURED]
    spelling = Spelling(decimal)
    tables = []
    for batch in delimited.batches(path, form, names):
        spelling.settle(batch, measured, form.separator)
        table = batch.table.to_pandas().assign(**{name: spelling.numbers(batch, name) for name in measured})
        tables.append(table.set_axis([batch.place(row) for row in range(len(table))]))
    return pd.concat(tables) if tables else pd.DataFrame(columns=names)


def _check(table: pd.DataFrame, source: str) -> None:
    if table.columns.has_duplicates:
        raise InputError(f"{source}: two columns are named {table.columns[table.columns.duplicated()][0]!r}")
    if table.empty:
        raise InputError(f"{source}: there are no rows")
    for name in MEASURED:
        if name not in table:
            raise InputError(f"{source}: there is no column {name!r}; it needs {', '.join(MEASURED)}")
        if table[name].dtype.kind not in "iuf":
            raise InputError(f"{source}: the column {name!r} must hold numbers")
        values = table[name].to_numpy(float)
        wrong = ~(np.isfinite(values) & (values > 0))
        if wrong.any():
            raise InputError(f"{table.index[wrong][0]}: {name} must be a number above zero")
    if table.power_limit.nunique() < 2:
        raise InputError(f"{source}: levels need measurements under two or more values of power_limit")
