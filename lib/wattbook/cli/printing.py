"""A comparison of policies as text for a terminal."""

import textwrap
from collections.abc import Hashable

import pandas as pd

from wattbook.comparison import ROUNDING_S, waits_against_log
from wattbook.core import clock
from wattbook.core.hardware import RESOURCES
from wattbook.evaluation import logged, savings
from wattbook.plans import ALWAYS_ON
from wattbook.policies.naming import AS_IT_RAN
from wattbook.runs import FOR_EACH_SITE, RoutedRun, Run

LABELS = {
    "tasks": "tasks",
    "completed": "  completed",
    "late": "    late",
    "rejected": "  rejected",
    "interrupted": "  interrupted",
    "core_hours": "work done, core hours",
    "gpu_hours": "GPU hours",
    "makespan_s": "makespan, s",
    "mean_wait_s": "mean wait, s",
    "p95_wait_s": "95th percentile wait, s",
    "bounded_slowdown": "bounded slowdown",
    "total_kwh": "energy, kWh",
    "server_kwh": "  servers",
    "gpu_kwh": "    of which GPUs",
    "cooling_kwh": "  cooling",
    "transition_kwh": "  switching",
    "saved_pct": "saved over {}, %",
    "bound_kwh": "lower bound, kWh",
    "excess": "above the bound, %",
    "peak_w": "peak power, W",
    "pue": "PUE",
    "renewable_kwh": "renewable, kWh",
    "grid_kwh": "from the grid, kWh",
    "curtailed_kwh": "curtailed, kWh",
    "charged_kwh": "into the battery, kWh",
    "discharged_kwh": "  given out",
    "battery_loss_kwh": "  lost",
    "stored_kwh": "  left in it",
    "carbon_kg": "carbon, kg",
    "carbon_saved_pct": "  saved, % of the carbon",
    "embodied_kg": "embodied carbon, kg, apart",
    "embodied_servers_kg": "  of servers",
    "embodied_battery_kg": "  of the battery",
    "embodied_supply_kg": "  of the supply",
    "cost": "cost, in the price's money",
    "cost_saved_pct": "  saved, % of the cost",
    "unserved_core_hours": "unserved, core hours",
}


def comparison(table: pd.DataFrame, baseline: Hashable) -> str:
    """A column per policy. `baseline` is the row that any savings are over."""
    excess = 100 * (table.total_kwh / table.bound_kwh.where(table.bound_kwh > 0) - 1)
    table = table.assign(excess=_rounded(excess))
    if not table.late.any():
        table = table.drop(columns="late")
    named = LABELS | {"saved_pct": LABELS["saved_pct"].format(baseline)}
    width = max(map(len, named.values()))
    rows = [(label.ljust(width), _cells(table, name)) for name, label in named.items() if name in table]
    sites = [name.removeprefix("tasks[").removesuffix("]") for name in table if name.startswith("tasks[")]
    for site in sites:
        rows.append((f"at {site}".ljust(width), [""] * len(table)))
        for name in FOR_EACH_SITE:
            if f"{name}[{site}]" in table:
                rows.append((f"  {LABELS[name]}".ljust(width), _cells(table, f"{name}[{site}]")))
    labels, cells = zip(*rows, strict=True)
    return pd.DataFrame(cells, labels, [f"  {name}" for name in table.index]).to_string()


def _rounded(percentages: pd.Series) -> pd.Series:
    return percentages.round(1) + 0.0  # adding zero turns -0.0 into 0.0


def _saving(percentage: float, note: str) -> str:
    if note == savings.WORK_DIFFERS:
        return "work differs"
    return "-" if pd.isna(percentage) else f"{percentage:.1f}"


def _cells(table: pd.DataFrame, name: str) -> list[str]:
    """One figure of every policy as text, with as many digits as suit the largest."""
    values = table[name]
    if name in savings.SAVED.values():
        return [_saving(value, note) for value, note in zip(_rounded(values), table.note, strict=True)]
    largest = values.abs().max()
    if values.dtype.kind == "i":
        form = ",d"
    elif name == "excess" or not 0 < largest < 100:
        form = ",.1f"
    else:
        form = ".3g" if largest < 0.1 else ".3f"
    return ["-" if pd.isna(value) else format(value, form) for value in values]


def caveats(table: pd.DataFrame, runs: list[Run | RoutedRun], log: pd.DataFrame) -> str:
    """What the reader must know before quoting the numbers. `log` is the workload as it was read."""
    notes = [_window(table, runs[0])]
    if _span_s(runs[0].tasks) < _span_s(log) - ROUNDING_S:
        notes.append(_cut(log, runs[0]))
    for site, run in runs[0].runs.items():
        notes += _equipment(site, run)
    if "charged_kwh" in table and not table.charged_kwh.any():
        notes.append(
            "The battery never charged. By default it takes only surplus supply; dispatch=plan uses the grid too."
        )
    if table.rejected.any():
        notes.append(_rejected(table, runs))
    if "note" in table and (table.note == savings.WORK_DIFFERS).any():
        notes.append(_unlike_work(table[table.note == savings.WORK_DIFFERS]))
    if "saved_pct" in table:
        notes += _sleep_among_the_savings(runs)
    notes += dict.fromkeys(note for run in runs for note in run.notes())
    notes += _waits_beside_the_logs(runs) + _energy_beside_the_logs(runs)
    if table.late.any():
        notes.append("Late tasks completed after their deadline.")
    for foresight in dict.fromkeys(run.foresight for run in runs if run.clairvoyant):
        names = ", ".join(run.policy for run in runs if run.foresight == foresight)
        notes.append(f"Clairvoyant: {names} read {foresight}.")
    return "\n" + "\n".join(textwrap.fill(note, 100) for note in notes)


def _span_s(tasks: pd.DataFrame) -> float:
    """The time from the first submission to the last."""
    return tasks.submit.max() - tasks.submit.min()


def _rejected(table: pd.DataFrame, runs: list[Run | RoutedRun]) -> str:
    """The note on the run that rejected most."""
    tasks = runs[int(table.rejected.argmax())].rejected()
    medians = tasks.filter([*RESOURCES, "nodes"]).median().dropna()
    request = ", ".join(f"{name} {value:g}" for name, value in medians.items())
    return (
        f"{len(tasks):,} of {table.tasks.iloc[0]:,} tasks were rejected, and their energy is not counted: they could "
        "never fit or stay under the power cap, met a full queue or would miss a deadline. "
        f"Their median request: {request}."
    )


def _unlike_work(rows: pd.DataFrame) -> str:
    """The note on the rows that did other work than the baseline."""
    shares = ", ".join(f"{label} did {row.work_pct:.1f} %" for label, row in rows.iterrows())
    return f"There is no saving where the work done differs. Of the baseline's core hours, {shares}."


def _sleep_among_the_savings(runs: list[Run | RoutedRun]) -> list[str]:
    """The note that servers sleep in some runs and not in others, which can outweigh what was being tried."""
    asleep = [run.policy for run in runs if not all(map(_is_always_on, run.runs.values()))]
    always_on = [run.policy for run in runs if run.policy not in asleep]
    is_plain_from_labels = always_on == [ALWAYS_ON]
    if not asleep or not always_on or is_plain_from_labels:
        return []
    return [
        f"Idle servers sleep under {', '.join(asleep)}, but not under {', '.join(always_on)}, and the savings include "
        "that. To leave it out, add --awake always."
    ]


def _is_always_on(run: Run) -> bool:
    states = run.schedule.states
    throughout = (states.wake <= run.schedule.start) & (states.sleep >= run.schedule.end)
    return throughout.sum() == run.cluster.size


def _waits_beside_the_logs(runs: list[Run | RoutedRun]) -> list[str]:
    """For the run that is most like the real cluster: the one that is always on, or else the first that decides."""
    deciding = [run for run in runs if run.policy != AS_IT_RAN]
    if not deciding:
        return []
    run = next((run for run in deciding if run.policy == ALWAYS_ON), deciding[0])
    if "logged_start" not in run.tasks or logged.waits(run.schedule, run.tasks).empty:
        return []
    found = waits_against_log(run)
    return [
        f"Waits under {run.policy}, against the log's: mean {found.mean_s:,.0f} s against {found.logged_mean_s:,.0f} s, "
        f"median {found.median_s:,.0f} s against {found.logged_median_s:,.0f} s, 95th percentile {found.p95_s:,.0f} s "
        f"against {found.logged_p95_s:,.0f} s. {found.within_pct:.0f} % of the jobs start within "
        f"{logged.TOLERANCE_S / 60:g} minutes of their logged start."
    ]


def _energy_beside_the_logs(runs: list[Run | RoutedRun]) -> list[str]:
    """For the log as it ran, or else for the first run."""
    run = next((run for run in runs if run.policy == AS_IT_RAN), runs[0])
    if "logged_kwh" not in run.tasks:
        return []
    both = pd.concat(logged.energy(own.schedule, own.tasks, own.cluster) for own in run.runs.values())
    return [
        f"The log measured {both.logged_kwh.sum():,.1f} kWh for {(both.logged_kwh > 0).sum():,} job(s), and {run.policy} "
        f"gives {both.node_kwh.sum():,.1f} kWh for the same jobs. Both are of whole nodes without cooling, so a node "
        "that jobs share counts once for each. A wide gap points to the cluster file's watts, or to a sensor that sees less."
    ]


def _equipment(site: str, run: Run) -> list[str]:
    """The notes on a site's cluster, and on what its file leaves out."""
    cluster = run.cluster
    name = f"{cluster.name}: " if cluster.name else "of "
    place = f"Site {site} has the cluster" if site else "Cluster"
    notes = [f"{place} {name}{cluster.size:,} servers in {cluster.modules} module(s)."]
    if cluster.omissions():
        notes.append(
            f"Left out, since the cluster file does not give them: {', '.join(cluster.omissions())}."
        )
    if cluster.follows_weather:
        notes.append(
            "Its cooling follows the weather by a model that is not checked against a metered plant."
        )
    return notes


def _window(table: pd.DataFrame, run: Run | RoutedRun) -> str:
    """The note on the period that was metered."""
    zone = run.tasks.attrs.get("timezone", "UTC")
    start, end = table[["window_start", "window_end"]].iloc[0]
    hours = (end - start) / 3600
    length = f"{hours / 24:,.1f} days" if hours >= 48 else f"{hours:.3g} hours"
    note = f"Metered from {clock.when(start, zone)} to {clock.when(end, zone)} ({length})."
    if run.schedule.window != "whole":
        return f"{note} Energy and work done are within that window; counts and waits are of all tasks."
    if table.makespan_s.max() > 1.001 * table.makespan_s.min():
        return f"{note} Runs that end sooner are metered until then, with their servers at rest."
    return note


def _cut(log: pd.DataFrame, run: Run | RoutedRun) -> str:
    """The note on a log whose first jobs were submitted before the period that it covers."""
    cut = log.submit.max() - _span_s(run.tasks)
    earlier = int((log.submit < cut - ROUNDING_S).sum())
    hours = float((log.duration - run.tasks.duration) @ log.cores) / 3600
    zone = run.tasks.attrs.get("timezone", "UTC")
    return (
        f"The log is taken to be complete only from {clock.when(cut, zone)}. The {earlier:,} job(s) submitted "
        f"earlier count from then on, without the {hours:,.1f} core hours that they had already run. "
        "To meter other dates, use --window."
    )
