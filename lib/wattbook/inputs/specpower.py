"""SPECpower_ssj2008 reports, in the text form that spec.org publishes."""

import re
from dataclasses import dataclass
from pathlib import Path

from wattbook.errors import InputError
from wattbook.inputs import delimited

NUMBER = r"\s*([\d,]+(?:\.\d+)?)\s*"
LEVEL = re.compile(rf"^\s*(?:(\d+)%\s*\|{NUMBER}%|active idle)\s*\|{NUMBER}\|{NUMBER}\|", re.M | re.I)


@dataclass(frozen=True)
class Benchmark:
    """One node's results. `table` maps the measured load, from 0 to 1, to watts."""

    name: str
    table: dict[float, float]
    cores: int
    memory: float
    ssj_ops: float
    nodes: int


def read_specpower(path: str | Path) -> Benchmark:
    """Read a report. A result for several identical nodes is divided among them."""
    path = Path(path)
    text = "\n".join(delimited.head(path))
    title = re.search(r"Corporation\s+(.*?)\s+SPECpower_ssj2008 = (\S+)", text, re.S | re.I)
    if not title:
        raise InputError(f"{path}: not the text form of a SPECpower_ssj2008 report")
    if not title[2][0].isdigit():
        raise InputError(f"{path}: SPEC marks this result as non-compliant or invalid, so it gives no curve")
    levels = {int(target or 0): (actual, ops, watts) for target, actual, ops, watts in LEVEL.findall(text)}
    if missing := sorted(set(range(0, 101, 10)) - levels.keys()):
        raise InputError(f"{path}: the results lack the {missing[-1]} % load level; is the file cut short?")
    nodes = int(_field(path, text, "# of Identical Nodes"))
    # The top level is what the benchmark calls full load, even where it fell a little short of its target.
    loads = {
        target: _number(actual) / 100 if 0 < target < 100 else target / 100
        for target, (actual, _, _) in levels.items()
    }
    table = {round(loads[target], 4): _number(levels[target][2]) / nodes for target in sorted(levels)}
    cores, memory = int(_field(path, text, "CPU(s) Enabled")), _field(path, text, "Memory Amount (GB)")
    return Benchmark(" ".join(title[1].split()), table, cores, memory, _number(levels[100][1]) / nodes, nodes)


def _field(path: Path, text: str, label: str) -> float:
    if not (found := re.search(re.escape(label) + ":" + NUMBER, text, re.I)):
        raise InputError(f"{path}: no number after {label!r}; is the file cut short?")
    return _number(found[1])


def _number(text: str) -> float:
    return float(text.replace(",", ""))
