"""The kinds of plot that several notebooks draw. Notebooks reach the style, diagrams and explorers through here too."""

from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from wattbook.core import storing
from wattbook.evaluation.savings import intervals
from wattbook.reporting.diagrams import gantt as gantt
from wattbook.reporting.explorers import explore as explore
from wattbook.reporting.style import COLOURS, MARKERS, STYLE, figure, literal, time_unit
from wattbook.reporting.verdicts import rounded
from wattbook.runs import RoutedRun, Run

STEPS = 600  # the periods into which a picture of a run divides its time
MOST_BANDS = 400  # beyond this many servers, several share a band of the picture


def lines(ax: Axes, table: pd.DataFrame, x: str, y: str, hue: str = "policy", **labels: Any) -> None:
    """Draw the mean of one column against another, with 95 % intervals.

    Parameters
    ----------
    ax
        Where to draw.
    table
        A row for each run, as from `study`. Rows with the same `hue` and `x` are replicates.
    x, y
        The columns for the two axes.
    hue
        The column whose values each get a line.
    labels
        Passed to ``ax.set``, such as `xlabel` and `ylabel`.
    """
    means = intervals(table, y, [hue, x])
    for number, name in enumerate(means.index.unique(hue)):
        line = means.loc[name]
        marker = MARKERS[number % len(MARKERS)]
        is_number_or_date = line.index.dtype.kind in "iufM"
        places = line.index if is_number_or_date else line.index.map(literal)
        ax.errorbar(places, line["mean"], _half_widths(line), marker=marker, capsize=2, label=literal(name))
    places = means.index.unique(x)
    are_few_integers = places.size <= 10 and places.dtype.kind == "i"
    if are_few_integers and "xscale" not in labels:
        ax.set_xticks(places)
    ax.set(**labels)
    ax.legend()


def bars(ax: Axes, table: pd.DataFrame, value: str, by: str = "policy", **labels: Any) -> None:
    """Draw a labelled bar for the mean of each group, with its 95 % interval.

    Parameters
    ----------
    ax
        Where to draw.
    table
        A row for each run, as from `study`. The rows of a group are replicates.
    value
        The column whose mean is a bar's length.
    by
        The column whose values each get a bar.
    labels
        Passed to ``ax.set``, such as `xlabel`.
    """
    means = intervals(table, value, by)
    error = _half_widths(means)
    colours = np.resize(COLOURS, len(means))
    names = list(map(literal, means.index))
    drawn = ax.barh(names, means["mean"], 0.65, xerr=error if error.any() else None, color=colours, capsize=2)
    ax.bar_label(drawn, [rounded(mean) for mean in means["mean"]], padding=4, fontsize="small")
    ax.invert_yaxis()
    ax.margins(x=0.14)
    ax.grid(axis="y", visible=False)
    ax.set(**labels)


def _half_widths(means: pd.DataFrame) -> pd.Series:
    """Half of each interval, or zero where there is none."""
    return (means["high"] - means["mean"]).fillna(0)


def power(run: Run | RoutedRun, ax: Axes | None = None) -> Axes:
    """Draw a run's power over time, in kW, divided into servers, cooling and switching.

    Parameters
    ----------
    run
        A run from `simulate`.
    ax
        Where to draw. By default a figure is made.

    Returns
    -------
    Axes
        The axes that were drawn on.
    """
    ax = ax or figure(height=2.8)[1]
    span_s = _span_s(run)
    step_s = span_s / STEPS
    unit, unit_s = time_unit(span_s)
    table = run.power(step_s)
    parts = {"servers": table.server_w, "cooling": table.cooling_w, "switching": table.transition_w}
    parts_kw = {name: watts / 1000 for name, watts in parts.items() if watts.any() or name == "servers"}
    times = (table.index - run.schedule.start) / unit_s
    ax.stackplot(times, *parts_kw.values(), labels=list(parts_kw), colors=COLOURS, step="post")
    ax.set(xlabel=f"time from the start ({unit})", ylabel=f"power (kW), {step_s:,.0f} s means")
    ax.set_title(run.policy, parse_math=False)
    ax.legend()
    return ax


def occupancy(run: Run, ax: Axes | None = None) -> Axes:
    """Draw the share of cores held on each server that a run used, over time.

    Parameters
    ----------
    run
        A run at one site, from `simulate`.
    ax
        Where to draw. By default a figure is made.

    Returns
    -------
    Axes
        The axes that were drawn on.
    """
    ax = ax or figure(height=2.8)[1]
    span_s = _span_s(run)
    unit, unit_s = time_unit(span_s)
    servers_used = max(run.schedule.placements.server.nunique(), 1)
    image = ax.imshow(
        100 * _shares_held(run, servers_used),
        "Blues",
        aspect="auto",
        origin="lower",
        extent=(0, span_s / unit_s, 0, servers_used),
        vmin=0,
        vmax=100,
        interpolation="none",
    )
    ax.figure.colorbar(image, ax=ax, label="cores held (%)")
    ax.set(xlabel=f"time from the start ({unit})", ylabel="servers used, in order")
    ax.yaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    ax.set_title(run.policy, parse_math=False)
    ax.grid(False)
    return ax


def _span_s(run: Run | RoutedRun) -> float:
    """The length of a run's window. It is never zero, so that an empty run can be drawn."""
    return max(run.schedule.end - run.schedule.start, 1e-9)


def _shares_held(run: Run, servers_used: int) -> np.ndarray:
    """The mean share of cores held, with a row for each band of servers and a column for each step of time."""
    placements = run.schedule.placements
    bands = min(servers_used, MOST_BANDS)
    band_by_rank = np.arange(servers_used) * bands // servers_used
    _, rank = np.unique(placements.server, return_inverse=True)
    band = band_by_rank[rank]
    share = placements.cores.to_numpy() / run.cluster.table().cores.to_numpy()[placements.server]

    changes = np.zeros((bands, STEPS + 2))
    for times, change in ((placements.start, share), (placements.end, -share)):
        elapsed = (times.to_numpy() - run.schedule.start) / _span_s(run)
        fraction, step = np.modf(elapsed.clip(0, 1) * STEPS)
        # A change within a step counts for the rest of that step, and in full from the next.
        np.add.at(changes, (band, step.astype(int)), change * (1 - fraction))
        np.add.at(changes, (band, step.astype(int) + 1), change * fraction)
    held = changes.cumsum(axis=1)[:, :STEPS]
    return held / np.bincount(band_by_rank)[:, None]


def save_savings(savings: pd.DataFrame, title: str, path: Path) -> None:
    """Save a dot with its interval for each saving, as a sweep does.

    Parameters
    ----------
    savings
        A table from `paired`.
    title
        The label of the savings' axis.
    path
        The picture's file.
    """
    with plt.rc_context(STYLE | {"text.parse_math": False}), storing.replacing(path) as partial:
        ax = Figure((8, 1.2 + 0.3 * len(savings))).subplots()
        ax.errorbar(savings["mean"], range(len(savings)), xerr=_half_widths(savings), fmt="o", capsize=2)
        ax.axvline(0, color="black", linewidth=0.8)
        left, right = ax.get_xlim()
        ax.set_xlim(min(left, -1), max(right, 1))
        for place, note in enumerate(savings.get("note", [])):
            ax.text(0.02, place, note, transform=ax.get_yaxis_transform(), va="center")
        rows = savings.index.to_frame().to_dict("records")
        labels = [", ".join(f"{name} {value}" for name, value in row.items()) for row in rows]
        ax.set_yticks(range(len(rows)), labels)
        ax.set(xlabel=title, ylim=(len(savings) - 0.5, -0.5))
        ax.figure.savefig(partial)  # type: ignore[union-attr]
