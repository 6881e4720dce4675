"""The rows of a comparison, each as a plan: a dict of its `policy`, its `cluster` and its options of `simulate`."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from wattbook import lookahead
from wattbook.core.cluster import ClusterLike
from wattbook.core.options import METERING_OPTIONS
from wattbook.core.schedule import Schedule
from wattbook.core.site import Sites
from wattbook.engines.record import Policy
from wattbook.errors import InputError
from wattbook.inputs.sitesfile import read_cluster_or_sites
from wattbook.policies import naming
from wattbook.policies.naming import AS_IT_RAN, DEFAULT, PolicyLike
from wattbook.runs import RoutedRun, Run

ALWAYS_ON = "always on"
NO_DELAY = "no delay"
Plan = dict[str, Any]  # its `policy` may also be a finished `Schedule` or `Run`
Row = PolicyLike | Schedule | Run | Mapping[str, Any]
Rows = Iterable[Row] | Mapping[Any, Row]


def plans_of(
    rows: Rows, cluster: ClusterLike | Sites, baseline: Hashable, shared: dict[str, Any]
) -> dict[Any, Plan]:
    """A plan for each row under its label, and for each row that the baseline adds. `compare` describes the arguments."""
    plans = _labelled(rows)
    if isinstance(baseline, str) and baseline == AS_IT_RAN and AS_IT_RAN not in plans:
        plans[AS_IT_RAN] = _plan({"policy": AS_IT_RAN, "awake": "always"})
    shared_cluster = read_cluster_or_sites(cluster)
    for plan in plans.values():
        plan["cluster"] = read_cluster_or_sites(plan.get("cluster", shared_cluster))
    every = list(plans.values())
    plans = {label: options_for(plan, every, shared) | plan for label, plan in plans.items()}
    if baseline is True:
        plans |= _baselines(plans)
    return plans


def _labelled(rows: Rows) -> dict[Any, Plan]:
    """Each row as a plan, under its key or else under its policy's name."""
    if isinstance(rows, str | Policy | Schedule | Run) or callable(rows):
        rows = [rows]
    if isinstance(rows, Mapping):
        plans = {label: _plan(row) for label, row in rows.items()}
    else:
        listed = [_plan(row) for row in rows]
        plans = dict(zip(_labels(listed), listed, strict=True))
    if not plans:
        raise InputError("name at least one policy")
    return plans


def _plan(row: Row) -> Plan:
    plan: Plan = {"policy": DEFAULT, **row} if isinstance(row, Mapping) else {"policy": row}
    if isinstance(plan["policy"], RoutedRun):
        raise InputError(
            "a finished run on several sites cannot be a row; give its policy, `cluster` and `route`"
        )
    is_run_with_cluster = isinstance(plan["policy"], Run) and "cluster" in plan
    if is_run_with_cluster and read_cluster_or_sites(plan["cluster"]) != plan["policy"].cluster:
        raise InputError("a finished run keeps its cluster; to meter it on another, give its `schedule`")
    if not isinstance(plan["policy"], Schedule | Run):
        plan["policy"] = naming.policy(plan["policy"])
    return plan


def _labels(plans: list[Plan]) -> list[str]:
    """The policies' names. Where two are the same they also show their settings, and failing that a number."""
    names = [_name(plan["policy"]) for plan in plans]
    uses: Counter[str] = Counter()
    labels = []
    for name, plan in zip(names, plans, strict=True):
        label = naming.with_settings_shown(name, _settings_shown(plan)) if names.count(name) > 1 else name
        uses[label] += 1
        labels.append(label if uses[label] == 1 else f"{label} #{uses[label]}")
    return labels


def _settings_shown(plan: Plan) -> dict[str, Any]:
    """What tells a row from another of the same policy: its settings, and its options that are words or numbers."""
    options = {name: value for name, value in plan.items() if isinstance(value, str | int | float)}
    if isinstance(plan["policy"], Policy):
        return naming.chosen_settings(plan["policy"]) | options
    return options


def _name(source: Policy | Schedule | Run) -> str:
    if isinstance(source, Policy):
        return source.name
    return source.policy if isinstance(source, Run) else "schedule"


def options_for(own: Plan, every: Sequence[Plan], shared: dict[str, Any]) -> dict[str, Any]:
    """The shared options, less those that belong to others of the compared rows and not to this one.

    An option that no row can take is kept, so that the run refuses it by name.
    """
    return {name: value for name, value in shared.items() if not _is_for_others(name, own, every, shared)}


def _is_for_others(name: str, own: Plan, every: Sequence[Plan], shared: dict[str, Any]) -> bool:
    policy = own["policy"]
    if _calls_for(own, name, every, shared):
        return False
    if isinstance(policy, Policy) and name in policy.honours and _is_general(name, every, shared):
        return False
    if not isinstance(policy, Policy) and name not in METERING_OPTIONS:
        return bool(_policies(every))
    if _is_replay(own) and any(name in other.honours for other in _policies(every)):
        return True
    return any(_calls_for(other, name, every, shared) for other in every)


def _is_general(name: str, every: Sequence[Plan], shared: dict[str, Any]) -> bool:
    """Whether a shared option goes to every policy that honours it, and not only to the rows that call for it."""
    if name == "ranking":
        return "awake" in shared
    # Beside a policy with its own `when`, it is that one's limit and defers no other.
    if name == "max_delay_s":
        return not any("when" in policy.functions for policy in _policies(every))
    return name != "forecast"


def _calls_for(plan: Plan, name: str, every: Sequence[Plan], shared: dict[str, Any]) -> bool:
    """Whether something in a row has a use for a shared option: its sites, its cooling, a function or the meter."""
    policy = plan["policy"]
    if name == "route":
        return isinstance(plan["cluster"], Sites)
    if name == "weather":
        return plan["cluster"].follows_weather
    if name == "forecast":
        if not _is_general("max_delay_s", every, shared):
            shared = shared | {"max_delay_s": None}
        return _uses_forecast(shared | plan)
    if not isinstance(policy, Policy):
        return name in METERING_OPTIONS
    if name == "ranking" and not _is_general(name, every, shared):
        return "how_many" in policy.functions or isinstance(plan.get("awake"), pd.DataFrame)
    if name == "max_delay_s" and not _is_general(name, every, shared):
        return "when" in policy.functions or name in policy.settings
    return name in policy.setting_names() or name in METERING_OPTIONS


def _uses_forecast(plan: Plan) -> bool:
    """Whether a row goes by its `forecast`, on its cluster or at any of its sites."""
    policy = plan["policy"] if isinstance(plan["policy"], Policy) else None
    if isinstance(plan["cluster"], Sites):
        shared = {"forecast": plan["forecast"]}
        sites = plan["cluster"].options.values()
        return any(lookahead.uses_forecast(policy, plan | own | shared) for own in sites)
    return lookahead.uses_forecast(policy, plan)


def _policies(plans: Sequence[Plan]) -> list[Policy]:
    """The rows' policies, without the finished schedules."""
    return [plan["policy"] for plan in plans if isinstance(plan["policy"], Policy)]


def _is_replay(plan: Plan) -> bool:
    return isinstance(plan["policy"], Policy) and plan["policy"].engine == "replay"


def _baselines(plans: dict[Any, Plan]) -> dict[str, Plan]:
    """The first policy without deferral, if it had any, and then also at full speed with every server always on."""
    candidates = [plan for plan in plans.values() if isinstance(plan["policy"], Policy)]
    if not candidates:
        raise InputError("baseline=True needs a policy among the rows; or give a row's label as the baseline")
    deciding = [plan for plan in candidates if not _is_replay(plan)]
    first = (deciding or candidates)[0]

    added: dict[str, Plan] = {}
    if "max_delay_s" in first["policy"].settings:
        added[NO_DELAY] = first | {"max_delay_s": 0}
    elif first.get("max_delay_s") is not None or "when" in first["policy"].functions:
        added[NO_DELAY] = _without(first | {"max_delay_s": None}, "when")
    plain = added.get(NO_DELAY, first)
    if "how_many" in plain["policy"].functions:
        plain = _without(plain, "how_many") | {"ranking": None}
    added[ALWAYS_ON] = _without(plain, "how_fast") | {"awake": "always", "power_cap_w": None}
    for label in added:
        if label in plans:
            raise InputError(f"baseline=True adds a row {label!r}, so give yours another label")
    return added


def _without(plan: Plan, question: str) -> Plan:
    """A row whose policy does not answer a question, less the options that only that answer took."""
    before = plan["policy"]
    unanswered: dict[str, Any] = {question: None}
    after = naming.policy(before, **unanswered) if question in before.functions else before
    unused = set(before.setting_names()) - set(after.setting_names())
    if "forecast" in plan and not _uses_forecast(plan | {"policy": after}):
        unused.add("forecast")
    return {name: value for name, value in plan.items() if name not in unused} | {"policy": after}
