"""A grid of parameters in, a tidy table out, and intervals over its replications."""

import itertools
import os
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from wattbook.errors import InputError


def study(function: Callable[..., Any], /, **grid: Iterable | Mapping) -> pd.DataFrame:
    """Call a function with every combination of the grid's values, on all cores, and stack the results.

    Each axis is a list of values, or a dict whose keys label its values in the table. The function returns
    a dict or Series (one row) or a DataFrame (several). Give it its seed as an axis: then the table is the
    same for any number of cores.
    """
    every = points(grid)
    pool = ThreadPoolExecutor(os.cpu_count())  # the kernels release the interpreter's lock
    try:
        return tidy(pool.map(lambda point: (point[0], function(**point[1])), every))
    finally:
        pool.shutdown(cancel_futures=True)


def points(grid: Mapping[str, Iterable | Mapping]) -> list[tuple[dict[str, Any], dict[str, Any]]]:
    """Every combination of the axes, as its labels and its values."""
    axes = [
        list(v.items()) if isinstance(v, Mapping) else [(item, item) for item in v] for v in grid.values()
    ]
    pairs = (dict(zip(grid, point, strict=True)) for point in itertools.product(*axes))
    return [
        ({name: pair[0] for name, pair in point.items()}, {name: pair[1] for name, pair in point.items()})
        for point in pairs
    ]


def tidy(results: Iterable[tuple[dict[str, Any], Any]]) -> pd.DataFrame:
    """One table from the labels and the result of each point."""
    return pd.DataFrame(
        [{**labels, **row, **labels} for labels, result in results for row in _records(result)]
    )


def _records(result: Any) -> list[dict[str, Any]]:
    if isinstance(result, pd.DataFrame):
        return (result.reset_index() if any(result.index.names) else result).to_dict("records")
    if isinstance(result, list):
        return result
    return [dict(result) if isinstance(result, Mapping | pd.Series) else {"value": result}]


def interval(values: Iterable[float], level: float = 0.95) -> pd.Series:
    """The mean of independent replications, with Student's t interval; NaN ends for a single one."""
    sample = pd.Series(list(values), dtype=float)
    half = stdtrit(sample.count() - 1, (1 + level) / 2) * sample.sem()
    return pd.Series({"mean": sample.mean(), "low": sample.mean() - half, "high": sample.mean() + half})


def intervals(table: pd.DataFrame, value: str, by: str | list[str], level: float = 0.95) -> pd.DataFrame:
    """`interval` of a column for each group of rows."""
    groups = table.groupby(by, sort=False, observed=True)[value]
    return pd.DataFrame([interval(values, level) for _, values in groups], groups.size().index)


def paired(
    table: pd.DataFrame,
    value: str,
    baseline: Any,
    by: Iterable[str] = (),
    among: str = "policy",
    over: str = "seed",
) -> pd.DataFrame:
    """The saving in `value` against a baseline, in per cent of the baseline's mean, with a 95 % interval.

    Each row is paired with the baseline's row that has the same `over` and the same columns `by`, so what
    the two runs share, such as a heavy day, cancels.
    """
    by = [by] if isinstance(by, str) else list(by)
    base = table.loc[table[among] == baseline, [*by, over, value]].rename(columns={value: "_base"})
    if base.empty or base.duplicated([*by, over]).any():
        raise InputError(f"need exactly one row with {among} {baseline!r} for each {', '.join([*by, over])}")
    rows = table[table[among] != baseline].merge(base, on=[*by, over])
    scale = rows.groupby([*by, among], observed=True)["_base"].transform("mean").replace(0, np.nan)
    return intervals(
        rows.assign(_saving=100 * (rows["_base"] - rows[value]) / scale), "_saving", [*by, among]
    )
