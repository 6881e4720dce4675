"""The nodes of a real cluster, as a listing gives them, and Alibaba's list of them."""

import math
import re
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from wattbook.core.servers import MAX_CAPACITY, MAX_SERVERS
from wattbook.errors import InputError, about
from wattbook.inputs import delimited
from wattbook.inputs.spelling import Spelling, refuse

ALIBABA_NUMBERS = ["cpu_milli", "memory_mib", "gpu"]


@dataclass(frozen=True)
class Node:
    """What one node has. `cpus` counts hardware threads, and `gpus` has the count of each model."""

    cpus: float
    threads: int = 1
    memory_gib: int | None = None
    gpus: tuple[tuple[str, int], ...] = ()
    partitions: frozenset[str] = frozenset()

    @property
    def gpu_count(self) -> int:
        """Its GPUs of all models."""
        return sum(count for _, count in self.gpus)


@dataclass
class Inventory:
    """The nodes by name, and what the user should know about how they were read."""

    nodes: dict[str, Node] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def add(self, host: str, node: Node) -> None:
        """Add a node, or a further partition of one that is known."""
        if not re.fullmatch(r"[^\s,\[\]]+", host):
            raise InputError(f"{host!r:.60} is not the name of a host")
        for name in [host, *node.partitions, *dict(node.gpus)]:
            if not name.isprintable() or "\ufffd" in name:
                raise InputError(
                    f"the name {name!r:.60} holds a character that cannot be printed, or is not UTF-8 text"
                )
        if not 0 < node.cpus <= MAX_CAPACITY or max(node.memory_gib or 0, node.gpu_count) > MAX_CAPACITY:
            raise InputError(f"{host} must have some CPUs, and at most {MAX_CAPACITY:,} CPUs, GiB and GPUs")
        known = self.nodes.get(host, node)
        if replace(known, partitions=node.partitions) != node:
            raise InputError(f"{host} is listed twice with different hardware; is its name cut short?")
        self.nodes[host] = replace(node, partitions=known.partitions | node.partitions)
        if len(self.nodes) > MAX_SERVERS:
            raise InputError(f"the nodes are over the limit of {MAX_SERVERS:,}")

    def note(self, text: str) -> None:
        """Add a note, unless it is there already."""
        if text not in self.notes:
            self.notes.append(text)


def whole_gib(mib: float) -> int:
    """Rounded up, so that a job which takes all of a node's memory still fits."""
    return math.ceil(mib / 1024)


def alibaba_layout(lines: list[str]) -> delimited.Layout | None:
    """How Alibaba's list of nodes is laid out, or None if these are not its first lines."""
    return delimited.find_header(lines, lambda names: {"sn", "cpu_milli"} <= set(names))


def read_alibaba(path: Path, layout: delimited.Layout, decimal: str | None) -> Inventory:
    """The nodes of the 2023 GPU trace. A node's partition is its model of GPU, as its pods' `gpu_spec` names it."""
    wanted = ["sn", "model", *ALIBABA_NUMBERS]
    missing = [name for name in wanted if name not in layout.names]
    if missing:
        raise InputError(f"{path}: a list of Alibaba's nodes needs the columns {', '.join(missing)}")
    inventory = Inventory()
    spelling = Spelling(decimal)
    for batch in delimited.batches(path, layout, wanted):
        spelling.settle(batch, ALIBABA_NUMBERS, layout.separator)
        rows = batch.table.to_pandas()
        for name in ALIBABA_NUMBERS:
            values = spelling.numbers(batch, name)
            is_whole = np.isfinite(values) & (values >= 0) & (values == np.floor(values))
            refuse(batch, name, pa.array(~is_whole), "must be a whole number, zero or more")
            rows[name] = values
        lacks_model = (rows.gpu > 0) & rows.model.str.lower().isin(["", "nan"])
        refuse(batch, "sn", pa.array(lacks_model), "has GPUs but no model; is the row a total?")
        refuse(batch, "sn", pa.array(_are_totals(rows)), "is a total and not a node; remove the row")
        for number, row in enumerate(rows.to_dict("records")):
            node = Node(
                cpus=row["cpu_milli"] / 1000,
                memory_gib=whole_gib(row["memory_mib"]) or None,
                gpus=((row["model"], int(row["gpu"])),) if row["gpu"] else (),
                partitions=frozenset([row["model"] if row["gpu"] else "cpu"]),
            )
            with about(batch.place(number)):
                inventory.add(row["sn"], node)
    return inventory


def _are_totals(rows: pd.DataFrame) -> pd.Series:
    """Which rows a spreadsheet has added beneath the nodes."""
    return rows.sn.str.fullmatch(r"(grand |sub-?)?(totals?|sum):?", case=False)
