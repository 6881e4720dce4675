"""What a notebook reports: its figures, tables and data, and a verdict on each of a paper's claims."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from wattbook.core import storing
from wattbook.errors import unknown

REPRODUCED, DIFFERS, CALIBRATED, NOT_CHECKABLE = VERDICTS = (
    "reproduced",
    "differs",
    "calibrated",
    "not checkable",
)
COLUMNS = ["paper", "claim", "statement", "published", "ours", "interval", "data", "verdict", "note"]
SHADES = dict(zip(VERDICTS, ["#cfe8f7", "#fbdcb0", "#efe0ec", "#e8e8e8"], strict=True))


def holds(condition: Any) -> str:
    """The verdict of a rule: `reproduced` only if the condition is true in every case."""
    return REPRODUCED if np.size(condition) and np.all(condition) else DIFFERS


def close(ours: Any, published: Any, tolerance: float) -> str:
    """The verdict on numbers that should agree within a relative tolerance."""
    return holds(np.isclose(ours, published, rtol=tolerance, atol=0))


def span(low: Any, high: Any = None, unit: str = "", digits: int = 3) -> str:
    """The range of some numbers as text, such as ``"52.1 to 67.4 %"``."""
    values = np.append(low, low if high is None else high).astype(float)
    if np.isnan(values).all():
        return ""
    ends = (f"{float(f'{end:.{digits}g}') + 0.0:,g}" for end in (np.nanmin(values), np.nanmax(values)))
    return f"{' to '.join(dict.fromkeys(ends))} {unit}".strip()


def styled(claims: pd.DataFrame) -> Any:
    """A claims table for reading, in a cell or a page."""
    style = claims.style.format(escape="html", na_rep="").hide().set_properties(**{"text-align": "left"})
    style = style.set_table_styles([{"selector": "th", "props": "text-align: left"}]).set_uuid("claims")
    return style.map(
        lambda verdict: f"background: {SHADES.get(verdict, 'none')}; color: black", subset="verdict"
    )


@dataclass
class Report:
    """Collects a notebook's results, and saves them under `folder` if there is one.

    `data` says what the results rest on, real or synthetic, unless a figure or claim says otherwise.
    """

    paper: str
    folder: str = ""
    data: str = "synthetic"
    claims: dict[str, list[str]] = field(default_factory=dict)
    contents: dict[str, dict[str, Any]] = field(default_factory=lambda: {"figures": {}, "inputs": {}})

    def __post_init__(self) -> None:
        if self.data not in ("real", "synthetic"):
            raise unknown("kind of data", self.data, ["synthetic", "real"])

    def input(self, name: str, table: pd.DataFrame | pd.Series, files: Iterable[Path] = ()) -> None:
        """Record checksums of an input's files, and of its numbers, which do not depend on the packing."""
        numbers = pd.DataFrame(table).select_dtypes("number").to_numpy(float).round(6) + 0.0
        digest = hashlib.sha256(np.ascontiguousarray(numbers).tobytes()).hexdigest()
        checksums = {Path(file).name: storing.sha256(Path(file)) for file in files}
        self._note("inputs", name, {"rows": len(table), "numbers_sha256": digest, "files": checksums})

    def figure(self, figure: Any, name: str, title: str, data: str = "") -> None:
        """Give a figure its title and its kind of data, and save it as figures/NAME.png."""
        data = data or self.data
        figure.suptitle(f"{title} ({data} data)" if data in ("real", "synthetic") else f"{title} ({data})")
        self._note("figures", name, figure.get_suptitle())
        if self.folder:
            with storing.replacing(Path(self.folder, "figures", f"{name}.png")) as partial:
                figure.savefig(partial, metadata={"Software": None})

    def table(self, table: pd.DataFrame, name: str) -> pd.DataFrame:
        """Save a table as tables/NAME.csv, and return it for display."""
        if self.folder:
            storing.save_table(table, Path(self.folder, "tables", f"{name}.csv"))
        return table

    def claim(
        self,
        claim: str,
        statement: str,
        published: str,
        ours: str,
        verdict: str,
        *,
        interval: str = "",
        data: str = "",
        note: str = "",
    ) -> None:
        """Record a verdict. Running the cell again replaces it."""
        if verdict not in VERDICTS:
            raise unknown("verdict", verdict, VERDICTS)
        self.claims[claim] = [
            self.paper,
            claim,
            statement,
            published,
            ours,
            interval,
            data or self.data,
            verdict,
            note,
        ]

    def scorecard(self) -> Any:
        """Save the claims as claims.csv, and return them for display."""
        table = pd.DataFrame(list(self.claims.values()), columns=COLUMNS)
        if self.folder:
            storing.save_table(table, Path(self.folder, "claims.csv"))
        return styled(table)

    def _note(self, kind: str, name: str, value: Any) -> None:
        self.contents[kind][name] = value
        if self.folder:
            with storing.replacing(Path(self.folder, "contents.json")) as partial:
                partial.write_text(json.dumps(self.contents, indent=1), encoding="utf-8")
