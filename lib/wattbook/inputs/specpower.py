"""SPECpower_ssj2008 reports, in the text form that spec.org publishes."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from wattbook.errors import InputError
from wattbook.inputs import delimited

NUMBER = r"\s*([\d,]+(?:\.\d+)?)\s*"
LEVEL = re.compile(rf"^\s*(?:(\d+)%\s*\|{NUMBER}%|active idle)\s*\|{NUMBER}\|{NUMBER}\|", re.M | re.I)


@dataclass(frozen=True)
class Benchmark:
    """One node's results in a SPECpower report.

    Attributes
    ----------
    name : str
        The system, as the report's title gives it.
    table : dict
        The watts at each measured load, from 0 to 1.
    cores : int
        Its enabled cores.
    memory : float
        In GB, as the report gives it.
    ssj_ops : float
        The benchmark's operations per second at full load.
    nodes : int
        How many identical nodes were measured together.
    """

    name: str
    table: dict[float, float]
    cores: int
    memory: float
    ssj_ops: float
    nodes: int


def read_specpower(path: str | Path) -> Benchmark:
    """Read a server's power curve from a SPECpower_ssj2008 report.

    A cluster file can name the report itself, as a server's `curve`.

    Parameters
    ----------
    path : str or Path
        The text form of a report from spec.org/power_ssj2008/results. Non-compliant results are refused.

    Returns
    -------
    Benchmark
        Its `table` has the watts at each load from 0 to 1, and it also has `name`, `cores`, `memory` in GB, `ssj_ops`
        and `nodes`. A result for several identical nodes is divided among them.
    """
    path = Path(path).expanduser()
    text = "\n".join(delimited.head(path))
    title = re.search(r"Corporation\s+(.*?)\s+SPECpower_ssj2008 = (\S+)", text, re.S | re.I)
    if not title:
        raise InputError(f"{path}: not the text form of a SPECpower_ssj2008 report")
    if not title[2][0].isdigit():
        raise InputError(f"{path}: SPEC marks this result as non-compliant or invalid, so it gives no curve")
    levels = _levels(path, text)
    nodes = int(_field(path, text, "# of Identical Nodes"))
    if nodes < 1:
        raise InputError(f"{path}: the number of identical nodes must be 1 or more, not {nodes}")
    return Benchmark(
        name=" ".join(title[1].split()),
        table={round(level.load, 4): level.watts / nodes for level in levels},
        cores=int(_field(path, text, "CPU(s) Enabled")),
        memory=_field(path, text, "Memory Amount (GB)"),
        ssj_ops=levels[-1].ssj_ops / nodes,
        nodes=nodes,
    )


class _Level(NamedTuple):
    load: float
    ssj_ops: float
    watts: float


def _levels(path: Path, text: str) -> list[_Level]:
    """The results of all nodes together, from idle to full load."""
    by_target = {}
    for target_text, actual, ssj_ops, watts in LEVEL.findall(text):
        target = int(target_text or 0)
        # The top level is what the benchmark calls full load, even where it fell a little short of its target.
        percent = _number(actual) if 0 < target < 100 else target
        by_target[target] = _Level(percent / 100, _number(ssj_ops), _number(watts))
    for target in range(100, -1, -10):
        if target not in by_target:
            raise InputError(f"{path}: the results lack the {target} % load level; is the file cut short?")
    return [by_target[target] for target in sorted(by_target)]


def _field(path: Path, text: str, label: str) -> float:
    found = re.search(re.escape(label) + ":" + NUMBER, text, re.I)
    if not found:
        raise InputError(f"{path}: no number after {label!r}; is the file cut short?")
    return _number(found[1])


def _number(text: str) -> float:
    return float(text.replace(",", ""))
