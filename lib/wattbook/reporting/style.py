"""One style for every figure."""

from typing import Any

import matplotlib.pyplot as plt
from cycler import cycler
from matplotlib.figure import Figure

from wattbook.core.series import DAY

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
    "pdf.fonttype": 42,  # journals refuse the default, Type 3
    "savefig.dpi": 120,
}


def figure(columns: int = 1, rows: int = 1, height: float = 3.4, **options: Any) -> tuple[Figure, Any]:
    """Make a figure and its axes in Wattbook's style, which stays on for later plots.

    Parameters
    ----------
    columns, rows
        How many axes stand side by side, and above each other.
    height
        The height of a row, in inches.
    options
        Passed to matplotlib's `subplots`, such as ``sharey=True``.

    Returns
    -------
    figure, axes
        As from `subplots`: one `Axes`, or an array of them.
    """
    plt.rcParams.update(STYLE)
    width = min(5.0 + 2.6 * columns, 12.5)
    return plt.subplots(rows, columns, figsize=(width, height * rows + 0.3), **options)


def literal(label: object) -> str:
    """A user's label, such that matplotlib does not read its dollar signs as mathematics."""
    return str(label).replace("$", r"\$")


def time_unit(span_s: float) -> tuple[str, float]:
    """The unit in which to draw a period of so many seconds, and that unit's seconds."""
    if span_s > 3 * DAY:
        return "days", DAY
    return ("h", 3600) if span_s > 7200 else ("s", 1)
