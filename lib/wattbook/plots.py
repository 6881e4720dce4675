"""One style for every figure, and the kinds of plot that several notebooks draw."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from cycler import cycler
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from wattbook.studies import intervals

# The colour-blind safe palette of Okabe and Ito. Marks and dashes repeat what colour says.
COLOURS = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000", "#999999"]
MARKERS = "os^DvPX*"
STYLE: dict[Any, Any] = {
    "axes.prop_cycle": cycler(color=COLOURS) + cycler(linestyle=["-", "--", "-.", ":"] * 2),
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": "medium",
    "figure.constrained_layout.use": True,
    "figure.titleweight": "bold",
    "figure.titlesize": "medium",
    "font.size": 10,
    "grid.color": "#e6e6e6",
    "legend.fontsize": "small",
    "legend.edgecolor": "none",
    "lines.markersize": 4.5,
    "savefig.dpi": 120,
}


def figure(columns: int = 1, rows: int = 1, height: float = 3.4, **options: Any) -> tuple[Figure, Any]:
    """A figure and its axes in the house style, which stays on for later plots."""
    plt.rcParams.update(STYLE)
    return plt.subplots(
        rows, columns, figsize=(min(5.0 + 2.6 * columns, 12.5), height * rows + 0.3), **options
    )


def lines(ax: Axes, table: pd.DataFrame, x: str, y: str, hue: str = "policy", **labels: Any) -> None:
    """The mean of `y` against `x` for each `hue`, with 95 % intervals over the rows that share them."""
    means = intervals(table, y, [hue, x])
    for number, name in enumerate(means.index.unique(hue)):
        line = means.loc[name]
        error = (line["high"] - line["mean"]).fillna(0)
        marker = MARKERS[number % len(MARKERS)]
        ax.errorbar(line.index, line["mean"], error, marker=marker, capsize=2, label=str(name))
    if (
        means.index.unique(x).size <= 10
        and means.index.unique(x).dtype.kind == "i"
        and "xscale" not in labels
    ):
        ax.set_xticks(means.index.unique(x))
    ax.set(**labels)
    ax.legend()


def bars(ax: Axes, table: pd.DataFrame, value: str, by: str = "policy", **labels: Any) -> None:
    """A labelled bar for the mean of `value` in each group, with its 95 % interval."""
    means = intervals(table, value, by)
    error = (means["high"] - means["mean"]).fillna(0)
    colours = np.resize(COLOURS, len(means))
    drawn = ax.barh(means.index.astype(str), means["mean"], xerr=error, color=colours, capsize=2, height=0.65)
    ax.bar_label(drawn, [f"{float(f'{mean:.3g}'):,g}" for mean in means["mean"]], padding=4, fontsize="small")
    ax.invert_yaxis()
    ax.margins(x=0.14)
    ax.grid(axis="y", visible=False)
    ax.set(**labels)
