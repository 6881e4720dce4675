"""Running a policy on a workload and a cluster, or on several sites."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

import pandas as pd
from numpy.typing import ArrayLike

from wattbook.core.clock import Moment
from wattbook.core.cluster import ClusterLike
from wattbook.core.options import SCHEDULING_OPTIONS, SITE_OPTIONS
from wattbook.core.series import Forecast
from wattbook.core.setting import Window, setting_of
from wattbook.core.site import Battery, Embodied, Sites
from wattbook.errors import InputError
from wattbook.inputs.sitesfile import read_cluster_or_sites
from wattbook.one_site import at_cluster
from wattbook.policies import naming
from wattbook.policies.naming import DEFAULT, PolicyLike
from wattbook.runs import RoutedRun, Run
from wattbook.several_sites import at_sites


def simulate(
    tasks: pd.DataFrame,
    cluster: ClusterLike | Sites,
    policy: PolicyLike = DEFAULT,
    *,
    carbon: pd.Series | None = None,
    price: pd.Series | list[pd.Series] | None = None,
    supply: pd.Series | list[pd.Series] | None = None,
    weather: pd.Series | None = None,
    battery: Battery | Mapping[str, Any] | None = None,
    embodied: Embodied | Mapping[str, float] | None = None,
    route: str | Callable | None = None,
    start_at: Moment | None = None,
    window: Window | None = None,
    timezone: str | None = None,
    seed: int = 0,
    queue: Literal["fifo", "priority", "easy"] | None = None,
    queue_limit: int | None = None,
    awake: Literal["on-demand", "always"] | pd.DataFrame | None = None,
    ranking: ArrayLike | None = None,
    max_delay_s: float | None = None,
    power_cap_w: float | pd.Series | list[pd.Series] | None = None,
    forecast: Forecast | Mapping[str, Forecast] | None = None,
    compiled: bool | None = None,
    **settings: float | str | None,
) -> Run | RoutedRun:
    """Schedule a workload on a cluster with a policy.

    An option that is None counts as not given. An option, column or cluster key that the policy cannot honour is
    refused by name, and never ignored.

    Parameters
    ----------
    tasks
        The workload: a row for each task, with at least `submit` and `duration` in seconds, and `cores`.
    cluster
        A cluster, its file, its dict or a bundled name; or several sites, from `read_sites`.
    policy
        A built-in's name, a function ``choose(task, servers, state)``, ``"FILE.py:FUNCTION"``, or the result of
        `wb.policy`. ``"as-it-ran"`` replays a log's own start times and nodes, by default with every server always on.
    carbon
        The grid's carbon intensity in g/kWh, as a series from `read_series`. It adds carbon to the summary.
    price
        The price of electricity in money per kWh. It adds the cost. A list of series is added up, whatever their steps.
    supply
        The site's own renewable power in W. It adds the renewable share. A list of series is added up.
    weather
        The outside temperature in °C, for a cluster whose cooling follows it.
    battery
        A `Battery`, or a dict of its fields.
    embodied
        The `Embodied` carbon of the equipment, or a dict of its fields.
    route
        With several sites, which one gets each task: ``"spread"`` by load, which is the default; ``"carbon"``;
        ``"price"``; one site's name; or a function ``route(task, sites)`` that returns a site's number.
    start_at
        A date or second at which to place the first submission, so that the run falls within the series.
        Deadlines, releases, patterns and the window move with it. By default nothing moves.
    window
        The (start, end) to meter, as dates or seconds on the workload's own clock. Either may be None. By default
        the window runs from the start of the period that the workload covers to the last completion.
    timezone
        The zone of dates that carry none. By default it is the one that the workload was read with, or UTC.
    seed
        Seeds ``task.draw``, the uniform number that each task brings for policies that choose at random.
    queue
        The order of waiting tasks: ``"fifo"``, which is the default; ``"priority"`` to try the lowest `priority` first;
        or ``"easy"`` for backfilling.
    queue_limit
        How many tasks may wait; one that finds the queue full is rejected. By default there is no limit.
    awake
        Which servers are awake: ``"on-demand"``, where empty servers sleep after their timeout; ``"always"``; or
        scaling patterns, a DataFrame of `n` and `start`, of which the first holds from the outset and the last to the
        end. The default is on demand, except for the deadline policies and as-it-ran.
    ranking
        The servers in the order that patterns or `how_many` keep them awake; by default, by number.
    max_delay_s
        Holds tasks back, at most so many seconds after their submission, for more supply, less carbon or a lower price.
        For a policy with its own `when`, it is only the limit.
    power_cap_w
        The most that servers and cooling may draw, in W: a number or a series. A start that would exceed it waits.
    forecast
        For a policy or battery that goes by one, a dict from ``"carbon"``, ``"price"`` or ``"supply"`` to a series that
        is known a day ahead, or to a table from `wb.forecast`. A table by itself is of the supply.
    compiled
        False runs engine and policy as plain Python, for `print`, a debugger and full tracebacks.
    **settings
        Settings of the policy, such as ``slot_s=300`` for ``"eats"``.

    Returns
    -------
    Run or RoutedRun
        The schedule with what it was made from. Its ``summary()`` has the figures. Several sites give a `RoutedRun`.

    Raises
    ------
    InputError
        If an input cannot be used, or the policy cannot honour it.
    PolicyError
        If a function of the policy fails, or chooses a server that cannot take the task.

    Examples
    --------
    One server at full load for an hour, while the other sleeps:

    >>> import pandas as pd
    >>> import wattbook as wb
    >>> tasks = pd.DataFrame({"submit": [0, 0], "duration": [3600, 3600], "cores": [4, 4]})
    >>> cluster = {"servers": [{"count": 2, "cores": 8, "idle_w": 100, "peak_w": 300}]}
    >>> round(wb.simulate(tasks, cluster, "first-fit").summary().total_kwh, 3)
    0.3
    >>> round(wb.simulate(tasks, cluster, "first-fit", awake="always").summary().total_kwh, 3)
    0.4
    """
    arguments = locals()  # by name, so that the table in `core.options` says which to pass on
    options = {
        name: arguments[name] for name in SITE_OPTIONS + SCHEDULING_OPTIONS if arguments[name] is not None
    }
    where = read_cluster_or_sites(cluster)
    chosen = naming.policy(policy)
    setting = setting_of(tasks, start_at, window, timezone)
    if isinstance(where, Sites):
        return at_sites(setting, where, chosen, route, seed, options | settings)
    if route is not None:
        raise InputError(
            "route chooses among several sites, so give those from read_sites in place of the cluster"
        )
    return at_cluster(setting, where, chosen, seed, options | settings)
