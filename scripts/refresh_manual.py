"""Remake the manual's pictures and printed output: python scripts/refresh_manual.py

A block of Python in a page may be followed by a `text` block, which is what it prints, or by a picture, which is what it
draws. A block that does not import Wattbook continues the one before it. The README's picture uses the tutorial's jobs.
"""

import contextlib
import io
import re
import tempfile
import textwrap
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import wattbook as wb

DOCS = Path(__file__).parent.parent / "docs"
BLOCK = re.compile(
    r"```python\n(?P<code>.*?)```\n"
    r"(?:\n```text\n(?P<output>.*?)```\n)?"
    r"(?:\n!\[[^\]]*\]\((?P<picture>[^)]+)\))?",
    re.DOTALL,
)
HOUR = 3600


def examples(text: str) -> list[list[re.Match]]:
    """The examples in a page, each as the blocks that it consists of."""
    found: list[list[re.Match]] = []
    for block in BLOCK.finditer(text):
        if "import wattbook" in block["code"]:
            found.append([])
        found[-1].append(block)
    return found


def printed_by(block: re.Match, names: dict, folder: Path) -> str:
    """Run a block among these global names, and return what it prints."""
    code = textwrap.dedent(block["code"])
    file = folder / f"block_{block.start()}.py"  # Wattbook reads the source of a policy from its file
    file.write_text(code, encoding="utf-8")
    with contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(compile(code, file, "exec"), names)
    return "".join(line.rstrip() + "\n" for line in printed.getvalue().splitlines())


def refresh(page: Path, example: list[re.Match]) -> dict:
    """Run an example, save its pictures and put its output into its page. Return the names that it defines."""
    names: dict = {"__name__": "__main__"}
    text = page.read_text(encoding="utf-8")
    with tempfile.TemporaryDirectory() as folder:
        for block in example:
            printed = printed_by(block, names, Path(folder))
            if block["output"] is not None:
                fences = f"{block['code']}```\n\n```text\n"
                text = text.replace(fences + block["output"] + "```", fences + printed + "```")
            if block["picture"]:
                plt.savefig(DOCS / block["picture"])
            plt.close("all")
    page.write_text(text, encoding="utf-8")
    return names


def draw_front_picture(tasks: pd.DataFrame, cluster: wb.Cluster, grid: dict) -> None:
    """Draw the site's power under three ways of running the same jobs, over the hours in which the grid is clean."""
    rows: dict[str, dict] = {
        "Every server always on": {"awake": "always"},
        "Idle servers sleep": {},
        "Idle servers sleep, and jobs wait up to 12 hours for cleaner power": {"max_delay_s": 12 * HOUR},
    }
    table = wb.compare(tasks, cluster, rows, baseline="Every server always on", **grid)
    start = table.window_start.iloc[0]
    end = table.window_end.iloc[0]
    intensity = grid["carbon"].set_axis([stamp.timestamp() for stamp in grid["carbon"].index])
    figure, axes = wb.plots.figure(rows=len(rows), height=1.3, sharex=True, sharey=True)
    figure.set_figwidth(9)
    for ax, (label, options) in zip(axes, rows.items(), strict=True):
        run = wb.simulate(tasks, cluster, **options, **grid).until(end)
        kw = run.power(step_s=900).total_w / 1000
        carbon = wb.series.means(intensity, np.append(kw.index, end))
        hours = (kw.index - start) / HOUR
        is_clean = carbon < np.median(carbon)
        ax.fill_between(
            hours, 0, 1, where=is_clean, transform=ax.get_xaxis_transform(), color="#FCEFB4", linewidth=0
        )
        ax.fill_between(hours, kw, color=wb.plots.COLOURS[0], linewidth=0)
        ax.set_title(label, loc="left", fontweight="bold")
        ax.set_title(
            f"{table.total_kwh[label]:,.0f} kWh, {table.carbon_kg[label]:,.0f} kg of CO₂", loc="right"
        )
        ax.set(ylabel="power (kW)", xlim=(0, hours[-1]), ylim=(0, 26))
        ax.grid(False)
    ticks = range(0, int(hours[-1]), 12)
    axes[-1].set_xticks(ticks, ["noon" if hour % 24 else "midnight" for hour in ticks])
    legend = [
        "the half of the hours in which the grid is cleanest",
        "what the servers and their cooling draw",
    ]
    figure.legend(axes[0].collections, legend, loc="outside lower center", ncols=2, fontsize="medium")
    figure.savefig(DOCS / "pictures/front.png")


def main() -> None:
    plt.switch_backend("agg")
    for page in sorted(DOCS.glob("*.md")):
        for example in examples(page.read_text(encoding="utf-8")):
            if any(block["output"] is not None or block["picture"] for block in example):
                names = refresh(page, example)
                if page.stem == "tutorial":
                    draw_front_picture(names["tasks"], names["cluster"], names["grid"])


if __name__ == "__main__":
    main()
