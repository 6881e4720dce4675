"""A grid of parameters in, and a tidy table out."""

import itertools
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import joblib
import pandas as pd

from wattbook import stopping, summary
from wattbook.simulation import Run

Row = dict[str, Any]


def study(function: Callable[..., Any], /, **grid: Iterable | Mapping) -> pd.DataFrame:
    """Call a function with every combination of the grid's values, on all cores, and stack the results.

    Each axis is a list of values, or a dict whose keys label its values in the table. The function returns
    a `Run`, a dict or Series (one row) or a DataFrame (several). Give it its seed as the axis `seed`: then the
    table is the same for any number of cores.

    Runs of the same tasks, from the same date and with the same `seed`, are metered over one window, as in
    `compare`. That holds for every figure that the function passes on from `Run.summary` as it is. So return
    the figures, and work out ratios from the table.
    """
    every = points(grid)
    calls = [partial(_call, function, values) for _, values in every]
    returned = stopping.run_all(calls, joblib.cpu_count())  # the kernels release the interpreter's lock

    uses = [
        (rows, labels, result, len(results) == 1)
        for (labels, _), (rows, results) in zip(every, returned, strict=True)
        for result in results
    ]
    results = [result for _, _, result, _ in uses]
    groups = [summary.replicate(result, labels) for _, labels, result, _ in uses]
    for (rows, _, result, alone), end in zip(uses, summary.common_ends(results, groups), strict=True):
        if end > result.figures["window_end"]:
            _extend(rows, result, end, alone)
    return tidy((labels, rows) for (labels, _), (rows, _) in zip(every, returned, strict=True))


def _call(function: Callable[..., Any], values: Row) -> tuple[list[Row], list[summary.Result]]:
    """The rows that a function returns, and the summaries that it took on the way."""
    results: list[summary.Result] = []
    summary.taken.set(results)
    return _rows(function(**values)), results


def _rows(returned: Any) -> list[Row]:
    if isinstance(returned, pd.DataFrame):
        return (returned.reset_index() if any(returned.index.names) else returned).to_dict("records")
    if isinstance(returned, list):
        return [row for item in returned for row in _rows(item)]
    if isinstance(returned, Run):
        returned = returned.summary()
    return [dict(returned.items()) if isinstance(returned, Mapping | pd.Series) else {"value": returned}]


def _extend(rows: list[Row], result: summary.Result, end: float, alone: bool) -> None:
    """Replace each of a summary's figures in these rows by its value over the longer window.

    A figure is known under any name by being the very same object. Where the call took this summary `alone`,
    a copy under the same name counts too.
    """
    names = {id(value): name for name, value in result.figures.items() if isinstance(value, float)}
    longer = summary.padded(result, end)
    for row in rows:
        for column, value in row.items():
            if id(value) in names:
                row[column] = longer[names[id(value)]]
            elif alone and isinstance(value, float) and value == result.figures.get(column):
                row[column] = longer[column]


def points(grid: Mapping[str, Iterable | Mapping]) -> list[tuple[Row, Row]]:
    """Every combination of the axes, as its labels and its values."""
    axes = [
        list(v.items()) if isinstance(v, Mapping) else [(item, item) for item in v] for v in grid.values()
    ]
    pairs = (dict(zip(grid, point, strict=True)) for point in itertools.product(*axes))
    return [
        ({name: pair[0] for name, pair in point.items()}, {name: pair[1] for name, pair in point.items()})
        for point in pairs
    ]


def tidy(results: Iterable[tuple[Row, list[Row]]]) -> pd.DataFrame:
    """One table from the labels and the rows of each point. Labels come first, and win over a row's own columns."""
    return pd.DataFrame([{**labels, **row, **labels} for labels, rows in results for row in rows])
