"""Pictures that explain: a tiny schedule, and the map of where claims hold."""

import itertools
import textwrap
from collections.abc import Mapping, Sequence

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle

from wattbook.reporting import cards, verdicts
from wattbook.reporting.style import COLOURS, STYLE, literal, time_unit
from wattbook.runs import Run

LANE = 0.86  # the height of a server's lane, whose next is one higher
AWAKE_SHADE = "#e9e9e9"
MARKS = {
    verdicts.HOLDS: ("✓", cards.SHADES[verdicts.REPRODUCED]),
    verdicts.FAILS: ("✗", cards.SHADES[verdicts.DIFFERS]),
    verdicts.UNDECIDED: ("?", cards.SHADES[verdicts.INCONCLUSIVE]),
}


def gantt(ax: Axes, run: Run, names: Sequence[str] | Mapping[int, str] | None = None) -> None:
    """Draw a small run with a lane for each server, and each task as a box that is as high as its share of the cores.

    Parameters
    ----------
    ax
        Where to draw. Time counts from the start of the run.
    run
        A run of a few tasks on a few servers.
    names
        A label for each task, by its row in the workload. By default it is the row's number.
    """
    schedule = run.schedule
    cores = run.cluster.table().cores.to_numpy()
    unit, seconds = time_unit(schedule.end - schedule.start)

    def box(start: float, end: float, bottom: float, height: float, **looks: object) -> Rectangle:
        start, end = np.clip([start, end], schedule.start, schedule.end)
        corner = ((start - schedule.start) / seconds, bottom)
        rectangle = Rectangle(corner, (end - start) / seconds, height)
        rectangle.set(**looks)
        ax.add_patch(rectangle)
        return rectangle

    for spell in schedule.states.itertuples():
        box(spell.ready, spell.sleep, spell.server, LANE, facecolor=AWAKE_SHADE)
        if spell.ready > spell.wake:
            box(spell.wake, spell.ready, spell.server, LANE, fill=False, hatch="///", edgecolor="#bbbbbb")
    for server, placements in schedule.placements.groupby("server"):
        pieces = _stacked(placements)
        scale = LANE / max(cores[server], (pieces.below + pieces.cores).max())
        for task, own in pieces.groupby("task"):
            colour = to_rgba(COLOURS[task % 6], 0.55)
            boxes = [
                box(row.start, row.end, server + scale * row.below, scale * row.cores, facecolor=colour)
                for row in own.itertuples()
            ]
            largest = max(boxes, key=lambda drawn: drawn.get_width() * drawn.get_height())
            label = literal(task if names is None else names[task])
            middle_x, middle_y = largest.get_center()
            ax.text(middle_x, middle_y, label, ha="center", va="center", fontsize="small")
    ax.set_yticks(np.arange(len(cores)) + LANE / 2, [f"server {number}" for number in range(len(cores))])
    ax.set_xlim(0, (schedule.end - schedule.start) / seconds)
    booting = ", hatched while it boots" if (schedule.states.ready > schedule.states.wake).any() else ""
    ax.set(ylim=(-0.1, len(cores)), xlabel=f"time ({unit}); grey where a server is awake{booting}")
    ax.grid(axis="y", visible=False)


def _stacked(placements: pd.DataFrame) -> pd.DataFrame:
    """One server's placements, cut wherever one starts or ends, with the cores that lie `below` each piece."""
    placements = placements.sort_values(["start", "task"])
    moments = np.unique(placements[["start", "end"]])
    pieces = []
    for start, end in itertools.pairwise(moments):
        running = placements[(placements.start <= start) & (placements.end >= end)]
        pieces.append(running.assign(start=start, end=end, below=running.cores.cumsum() - running.cores))
    return pd.concat(pieces) if pieces else placements.assign(below=0.0)


def verdict_map(outcomes: Mapping[str, pd.Series]) -> Figure:
    """A row for each claim and a column for each reading, with the assumptions that make up each reading beneath."""
    assumptions = list(dict.fromkeys(name for own in outcomes.values() for name in own.index.names))
    tables = {claim: _labelled(own) for claim, own in outcomes.items()}
    readings = _readings(list(tables.values()), assumptions)
    choices = [(name, value) for name in assumptions for value in readings[name].dropna().unique()]

    heights = [0.36 * len(outcomes), 0.2 * len(choices)]
    plt.rcParams.update(STYLE)
    size = (min(5.2 + 0.36 * len(readings), 13.0), sum(heights) + 1.1)
    figure, (top, bottom) = plt.subplots(2, sharex=True, figsize=size, height_ratios=heights)
    for row, (claim, table) in enumerate(tables.items()):
        # A claim that some assumption cannot touch has the same outcome for each of its values.
        matched = readings.merge(table, how="left", on=list(outcomes[claim].index.names))["_outcome"]
        for column, outcome in matched.dropna().items():
            mark, shade = MARKS[outcome]
            top.add_patch(Rectangle((column - 0.5, row - 0.5), 1, 1, facecolor=shade, edgecolor="white"))
            top.text(column, row, mark, ha="center", va="center")
    for row, (name, value) in enumerate(choices):
        columns = np.flatnonzero(readings[name] == value)
        bottom.plot(columns, [row] * len(columns), "o", color="#333333", linestyle="")
        if assumptions.index(name) % 2 == 0:
            bottom.axhspan(row - 0.5, row + 0.5, color="#f2f2f2", linewidth=0, zorder=0)
    _label_rows(top, [textwrap.fill(claim, 62, max_lines=2, placeholder="…") for claim in outcomes])
    _label_rows(bottom, [f"{name}: {value}" for name, value in choices])
    bottom.set(xlim=(-0.5, len(readings) - 0.5), xticks=[])
    bottom.set_xlabel("a column for each reading; dots mark its choices", loc="right")
    handles = [Patch(facecolor=shade, label=f"{mark} {word}") for word, (mark, shade) in MARKS.items()]
    figure.legend(handles=handles, loc="outside lower left", ncols=3)
    return figure


def _labelled(outcomes: pd.Series) -> pd.DataFrame:
    """A claim's outcomes, beside the choices of each reading as text."""
    return outcomes.index.to_frame(index=False).astype(str).assign(_outcome=outcomes.to_numpy())


def _readings(tables: list[pd.DataFrame], assumptions: list[str]) -> pd.DataFrame:
    """The map's columns, from the claims that were judged most finely. Those with a first choice in common adjoin."""
    finest = [table for table in tables if not any(set(table) < set(other) for other in tables)]
    readings = pd.concat(finest)[assumptions].drop_duplicates()
    return readings.sort_values(assumptions, key=lambda column: pd.factorize(column)[0], ignore_index=True)


def _label_rows(ax: Axes, labels: list[str]) -> None:
    ax.set_yticks(range(len(labels)), map(literal, labels), fontsize="small")
    ax.set_ylim(len(labels) - 0.5, -0.5)
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    ax.grid(False)
