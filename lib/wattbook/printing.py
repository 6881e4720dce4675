"""A comparison of policies as text for a terminal."""

import textwrap

import pandas as pd

from wattbook.simulation import ALWAYS_ON, Run

LABELS = {
    "tasks": "tasks",
    "completed": "  completed",
    "rejected": "  rejected",
    "interrupted": "  interrupted",
    "core_hours": "work done, core hours",
    "makespan_s": "makespan, s",
    "mean_wait_s": "mean wait, s",
    "p95_wait_s": "95th percentile wait, s",
    "total_kwh": "energy, kWh",
    "server_kwh": "  servers",
    "cooling_kwh": "  cooling",
    "transition_kwh": "  switching",
    "saved": "saved over always on, %",
    "bound_kwh": "lower bound, kWh",
    "excess": "above the bound, %",
    "peak_w": "peak power, W",
    "pue": "PUE",
    "renewable_kwh": "renewable, kWh",
    "grid_kwh": "from the grid, kWh",
    "curtailed_kwh": "curtailed, kWh",
    "carbon_kg": "carbon, kg",
    "cost": "cost, in the price's money",
    "unserved_core_hours": "unserved, core hours",
}


def comparison(table: pd.DataFrame) -> str:
    """A column per policy."""
    table = table.assign(excess=(100 * (table.total_kwh / table.bound_kwh - 1)).round(1) + 0.0)
    if ALWAYS_ON in table.index:
        table["saved"] = 100 * (1 - table.total_kwh / table.total_kwh[ALWAYS_ON])
    width = max(map(len, LABELS.values()))
    rows = {label.ljust(width): _numbers(table[name]) for name, label in LABELS.items() if name in table}
    return pd.DataFrame.from_dict(rows, "index", columns=[f"  {name}" for name in table.index]).to_string()


def _numbers(values: pd.Series) -> list[str]:
    largest = values.abs().max()
    fine = 0 < largest < 100 and values.name not in ("excess", "saved")
    places = 0 if values.dtype.kind == "i" else 3 if fine else 1
    return ["-" if pd.isna(v) else f"{v:.3g}" if 0 < largest < 0.1 else f"{v:,.{places}f}" for v in values]


def caveats(table: pd.DataFrame, runs: list[Run]) -> str:
    """What the reader must know before quoting the numbers."""
    cluster = runs[0].cluster
    notes = [
        f"Cluster {cluster.name + ': ' if cluster.name else 'of '}{cluster.size:,} servers in {cluster.modules} module(s)."
    ]
    if cluster.omissions():
        notes.append(
            f"Left out, since the cluster file does not give them: {', '.join(cluster.omissions())}."
        )
    if table.rejected.any():
        tasks = runs[int(table.rejected.argmax())].rejected()
        asked = tasks.filter(["cores", "memory", "storage", "nodes"]).median().dropna()
        notes.append(
            f"{len(tasks):,} of {table.tasks.iloc[0]:,} tasks were rejected, and their energy is not counted: they could "
            "never fit, met a full queue or would miss a deadline. Their median request: "
            + ", ".join(f"{name} {value:g}" for name, value in asked.items())
            + "."
        )
    if table.makespan_s.max() > 1.001 * table.makespan_s.min():
        notes.append("Every run is metered until the longest ends, with its servers at rest meanwhile.")
    if table.clairvoyant.any():
        names = ", ".join(table.index[table.clairvoyant])
        notes.append(f"Clairvoyant, since true durations stood in for missing estimates: {names}.")
    return "\n" + "\n".join(textwrap.fill(note, 100) for note in notes)
