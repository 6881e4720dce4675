"""A grid of parameters in, and a tidy table out."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple

import joblib
import pandas as pd

from wattbook import stopping
from wattbook.evaluation import savings, summary
from wattbook.runs import RoutedRun, Run

Row = dict[str, Any]


def study(function: Callable[..., Any], /, **grid: Iterable | Mapping) -> pd.DataFrame:
    """Call a function with every combination of the grid's values, on all cores, and stack the results.

    Each axis is a list of values, or a dict whose keys label its values in the table. The function returns
    a `Run`, a dict or Series (one row) or a DataFrame (several). Give it its seed as the axis `seed`: then the
    table is the same for any number of cores.

    Runs of the same tasks, from the same date and with the same `seed`, are metered over one window, as in
    `compare`. If that changes a summary from which the function worked out numbers of its own, or one with a battery,
    weather or several sites, the function is called once more, and then gets the longer summary. Where such runs did
    different work, the table gains the columns `completed` and `core_hours`.
    """
    every = points(grid)
    cores = joblib.cpu_count()  # the kernels release the interpreter's lock, so threads will do
    calls = stopping.run_all([partial(_call, function, values, {}) for _, values in every], cores, "study")

    results = [result for call in calls for result in call.results]
    numbers = [number for number, call in enumerate(calls) for _ in call.results]  # the call that took each
    groups = [
        summary.replicate(result, every[number][0]) for number, result in zip(numbers, results, strict=True)
    ]
    ends: dict[int, dict[Hashable, float]] = defaultdict(dict)
    for number, result, end in zip(numbers, results, summary.common_ends(results, groups), strict=True):
        if end > result.figures["window_end"]:
            ends[number][result.case] = end
    again = [number for number in ends if not _extended(calls[number], ends[number])]
    repeats = stopping.run_all(
        [partial(_call, function, every[number][1], ends[number]) for number in again],
        cores,
        "longer windows",
    )
    for number, call in zip(again, repeats, strict=True):
        calls[number] = call

    is_one_run_each = all(len(call.results) == 1 for call in calls)
    if is_one_run_each and savings.work_differs([result.figures for result in results], groups):
        for call in calls:
            _show_work_done(call)
    return tidy((labels, call.rows) for (labels, _), call in zip(every, calls, strict=True))


class Call(NamedTuple):
    """The rows that the function returned, and the results that it took on the way."""

    rows: list[Row]
    results: list[summary.Result]


def _call(function: Callable[..., Any], values: Row, ends: dict[Hashable, float]) -> Call:
    watch = summary.Watch([], ends)
    summary.watch.set(watch)
    return Call(_rows(function(**values)), watch.results)


def _show_work_done(call: Call) -> None:
    for row in call.rows:
        for name in ("completed", "core_hours"):
            row.setdefault(name, call.results[0].figures[name])


def _rows(returned: Any) -> list[Row]:
    if isinstance(returned, pd.DataFrame):
        return (returned.reset_index() if any(returned.index.names) else returned).to_dict("records")
    if isinstance(returned, list):
        return [row for item in returned for row in _rows(item)]
    if isinstance(returned, Run | RoutedRun):
        returned = returned.summary()
    return [dict(returned.items()) if isinstance(returned, Mapping | pd.Series) else {"value": returned}]


def _extended(call: Call, ends: dict[Hashable, float]) -> bool:
    """Put the figures over the longer windows into a call's rows, or return False if it must be made again.

    A figure that was passed on is known, under any name, by being the very same object.
    """
    longer: dict[int, Any] = {}
    changed = set()
    for result in call.results:
        end = ends.get(result.case, -math.inf)
        if not result.reaches(end):
            return False
        figures = summary.padded(result, end)
        longer |= {
            id(value): figures[name] for name, value in result.figures.items() if isinstance(value, float)
        }
        changed |= {name for name, value in result.figures.items() if figures[name] != value}
    for row in call.rows:
        own = {
            column for column, value in row.items() if id(value) not in longer and not _is_exact(value, call)
        }
        if own and (changed != {"window_end"} or "window_end" in own):
            return False
    for row in call.rows:
        row.update({column: longer[id(value)] for column, value in row.items() if id(value) in longer})
    return True


def _is_exact(value: Any, call: Call) -> bool:
    """Whether a value is text, or one of the counts that no window changes."""
    return isinstance(value, str) or any(
        value is own for result in call.results for own in result.figures.values()
    )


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
