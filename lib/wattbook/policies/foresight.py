"""Whether a run reads the future, and so is clairvoyant."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from wattbook import inspecting
from wattbook.core import series, workload
from wattbook.core.site import Surroundings
from wattbook.engines.record import Policy, is_the_truth
from wattbook.policies import deferral

TRUE_DURATIONS = "true durations, since estimates are missing or exact"


def foresight_of(
    chosen: Policy, tasks: pd.DataFrame, options: dict[str, Any], given: dict[str, pd.Series]
) -> str:
    """What the policy, the queue or the deferral reads of the future, in words. Empty if nothing."""
    if chosen.foresees:
        return chosen.foresees
    reads = set(chosen.reads)
    if options.get("queue") == "easy" or _holding_reads_estimates(chosen, tasks, options):
        reads.add("estimate")
    if "estimate" in reads and is_the_truth(tasks, "estimate"):
        return TRUE_DURATIONS
    if "use_estimate" in reads and is_the_truth(tasks, "use_estimate"):
        return "each task's true use, since its estimates are exact"
    users = chosen.users_functions()
    if users and len(tasks) > 1 and inspecting.holds(users, tasks["duration"].to_numpy()):
        return "a copy of the true durations"
    for name, truth in given.items():
        if name in options.get("forecast", {}) and _is_made_from(options["forecast"][name], truth):
            return f"a forecast that is made from the true {name}"
        if users and _holds_series(users, truth):
            return f"a copy of the true {name}"
    return ""


def of_battery(around: Surroundings) -> str:
    """What the battery's dispatch reads of the future, in words. Empty if nothing."""
    if around.battery is None:
        return ""
    if around.battery.dispatch == "optimum":
        return "the whole future of load and series, for the battery"
    for name, forecast in around.forecast.items():
        if _is_made_from(forecast, around.series[name]):
            return f"a forecast that is made from the true {name}"
    return _copied_series(around.battery.dispatch, around.series)


def of_route(route: Callable | int, tasks: pd.DataFrame, given: list[dict[str, pd.Series]]) -> str:
    """What the routing reads of the future, in words. Empty if nothing."""
    reads_estimates = inspecting.fields_read(route) & {"estimate", "busy_cores", "busy_gpus", "tasks"}
    if reads_estimates and is_the_truth(tasks, "estimate"):
        return TRUE_DURATIONS
    for of_site in given:
        copied = _copied_series(route, of_site)
        if copied:
            return copied
    return ""


def _copied_series(function: object, given: dict[str, pd.Series]) -> str:
    """The series of which a user's function holds a copy, in words. Empty if none, or if it is not a user's function."""
    if callable(function) and not inspecting.is_built_in(function):
        for name, truth in given.items():
            if _holds_series([function], truth):
                return f"a copy of the true {name}"
    return ""


def _holds_series(functions: list[Callable], truth: pd.Series) -> bool:
    """Whether the functions can reach a copy of a series. A constant one tells nothing of the future."""
    return truth.nunique() > 1 and inspecting.holds(functions, truth.to_numpy())


def _holding_reads_estimates(chosen: Policy, tasks: pd.DataFrame, options: dict[str, Any]) -> bool:
    """Whether holding goes by run times: to keep a deadline, or to find the cheapest start."""
    when = chosen.functions.get("when")
    if when is None and "deadline" not in tasks:
        return False
    has_deadline = np.isfinite(workload.column(tasks, "deadline", np.inf))
    if has_deadline.any() and "latest" in inspecting.fields_read(chosen.users_functions()):
        return True
    if when is None or options.get("max_delay_s") == 0:
        return False
    if when not in deferral.BY_SERIES.values():
        return bool(has_deadline.any())
    movable = workload.column(tasks, "latency", 0) == 0
    return bool(movable.any())


def _is_made_from(forecast: pd.Series | pd.DataFrame, truth: pd.Series) -> bool:
    """Whether a forecast is the truth with noise, as `wb.forecast.noisy_truth` marks it, or the truth itself."""
    if forecast.attrs.get("clairvoyant"):
        return True
    if isinstance(forecast, pd.DataFrame):
        return False
    times, predicted = series.steps(forecast)
    true_times, actual = series.steps(truth)
    shared, in_forecast, in_truth = np.intersect1d(times[:-1], true_times[:-1], return_indices=True)
    return len(shared) > 1 and np.array_equal(predicted[in_forecast], actual[in_truth], equal_nan=True)
