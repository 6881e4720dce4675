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


class Point(NamedTuple):
    """One combination of a grid. By axis, it has the `labels` that the table shows and the `values` that are run."""

    labels: Row
    values: Row


class Call(NamedTuple):
    """The rows that the function returned, and the results that it took on the way."""

    rows: list[Row]
    results: list[summary.Result]


def study(function: Callable[..., object], /, **grid: Iterable | Mapping) -> pd.DataFrame:
    """Call a function with every combination of the grid's values, on all cores, and stack the results.

    Runs of the same tasks, from the same date and with the same `seed`, are metered over one window, as in
    `compare`. If that changes a summary from which the function worked out numbers of its own, or one with a battery,
    weather or several sites, the function is called once more, and then gets the longer summary. So keep it free of
    side effects.

    Parameters
    ----------
    function
        It takes one value of each axis by name, and returns a `Run`, a dict or Series (one row) or a DataFrame
        (several). Give it its seed as the axis `seed`: then the table is the same for any number of cores.
    **grid
        The axes. Each is a list of values, or a dict whose keys label its values in the table.

    Returns
    -------
    pandas.DataFrame
        A column for each axis, and then those that the function returned. Where runs that share a window did
        different work, the table gains the columns `completed` and `core_hours`.

    Examples
    --------
    >>> import pandas as pd
    >>> import wattbook as wb
    >>> tasks = pd.DataFrame({"submit": [0, 0], "duration": [3600, 3600], "cores": [4, 4]})
    >>> cluster = {"servers": [{"count": 2, "cores": 8, "idle_w": 100, "peak_w": 300}]}
    >>> def experiment(awake):
    ...     return wb.simulate(tasks, cluster, "first-fit", awake=awake)
    >>> wb.study(experiment, awake=["on-demand", "always"])[["awake", "total_kwh"]].round(1)
           awake  total_kwh
    0  on-demand        0.3
    1     always        0.4
    """
    every = points(grid)
    cores = joblib.cpu_count()  # the kernels release the interpreter's lock, so threads will do
    calls = stopping.run_all([partial(_call, function, point.values, {}) for point in every], cores, "study")

    results = []
    callers = []  # for each result, the number of the call that took it
    groups = []  # and what it has in common with those that it is compared with
    for number, call in enumerate(calls):
        for result in call.results:
            results.append(result)
            callers.append(number)
            groups.append(summary.replicate(result, every[number].labels))

    ends: dict[int, dict[Hashable, float]] = defaultdict(dict)  # by call, the windows that must grow
    for number, result, end in zip(callers, results, summary.common_ends(results, groups), strict=True):
        if end > result.figures["window_end"]:
            ends[number][result.case] = end
    again = [number for number in ends if not _lengthen(calls[number], ends[number])]
    repeats = [partial(_call, function, every[number].values, ends[number]) for number in again]
    for number, call in zip(again, stopping.run_all(repeats, cores, "longer windows"), strict=True):
        calls[number] = call

    is_one_run_each = all(len(call.results) == 1 for call in calls)
    if is_one_run_each and savings.work_differs([result.figures for result in results], groups):
        for call in calls:
            _show_work_done(call)
    return tidy((point.labels, call.rows) for point, call in zip(every, calls, strict=True))


def _call(function: Callable[..., object], values: Row, ends: dict[Hashable, float]) -> Call:
    """Call the user's function, note each summary that it takes, and have those metered until the `ends`."""
    watch = summary.Watch([], ends)
    summary.watch.set(watch)
    return Call(_rows(function(**values)), watch.results)


def _show_work_done(call: Call) -> None:
    for row in call.rows:
        for name in ("completed", "core_hours"):
            row.setdefault(name, call.results[0].figures[name])


def _rows(returned: object) -> list[Row]:
    """What the user's function returned, as rows of the table."""
    if isinstance(returned, pd.DataFrame):
        table = returned.reset_index() if any(returned.index.names) else returned
        return table.to_dict("records")
    if isinstance(returned, list):
        return [row for item in returned for row in _rows(item)]
    if isinstance(returned, Run | RoutedRun):
        returned = returned.summary()
    if isinstance(returned, Mapping | pd.Series):
        return [dict(returned.items())]
    return [{"value": returned}]


def _lengthen(call: Call, ends: dict[Hashable, float]) -> bool:
    """Put the figures over the longer windows into a call's rows, or return False if it must be made again.

    A figure that the function passed on is known, under any name, by being the very same object. Any other number
    may have been worked out from figures that have now changed.
    """
    longer: dict[
        int, float
    ] = {}  # each figure over the longer window, by the `id` of the one over the shorter
    changed = set()
    for result in call.results:
        end = ends.get(result.case, -math.inf)
        if not result.reaches(end):
            return False
        figures = summary.padded(result, end)
        for name, value in result.figures.items():
            if isinstance(value, float):
                longer[id(value)] = figures[name]
            if figures[name] != value:
                changed.add(name)
    for row in call.rows:
        worked_out = {
            column for column, value in row.items() if id(value) not in longer and not _is_exact(value, call)
        }
        if worked_out and (changed != {"window_end"} or "window_end" in worked_out):
            return False
    for row in call.rows:
        row.update({column: longer[id(value)] for column, value in row.items() if id(value) in longer})
    return True


def _is_exact(value: object, call: Call) -> bool:
    """Whether a value is text, or one of the counts that no window changes."""
    return isinstance(value, str) or any(
        value is own for result in call.results for own in result.figures.values()
    )


def points(grid: Mapping[str, Iterable | Mapping]) -> list[Point]:
    """Every combination of the axes. The last axis varies fastest."""
    axes = []
    for axis in grid.values():
        axes.append(list(axis.items()) if isinstance(axis, Mapping) else [(value, value) for value in axis])
    found = []
    for combination in itertools.product(*axes):
        point = Point({}, {})
        for name, (label, value) in zip(grid, combination, strict=True):
            point.labels[name] = label
            point.values[name] = value
        found.append(point)
    return found


def tidy(results: Iterable[tuple[Row, list[Row]]]) -> pd.DataFrame:
    """One table from the labels and the rows of each point. Labels come first, and win over a row's own columns."""
    return pd.DataFrame([{**labels, **row, **labels} for labels, rows in results for row in rows])
