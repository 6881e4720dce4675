"""The nodes that Slurm lists, in the output of `scontrol show nodes` or of `sinfo`."""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

from wattbook.core import hostlists
from wattbook.errors import InputError, about
from wattbook.inputs import delimited
from wattbook.inputs.nodes import Inventory, Node, whole_gib

SINFO_COMMAND = 'sinfo -a -N -o "%N|%P|%c|%z|%m|%G"'
ADVICE = f"save the output of: {SINFO_COMMAND}"
# Both listings are read into fields with the names of sinfo's columns.
SCONTROL_FIELDS = {
    "nodename": "NODELIST",
    "partitions": "PARTITION",
    "cputot": "CPUS",
    "sockets": "SOCKETS",
    "corespersocket": "CORES",
    "threadspercore": "THREADS",
    "realmemory": "MEMORY",
    "gres": "GRES",
}
CPU_STATES = "CPUS(A/I/O/T)"
COLUMNS = [*SCONTROL_FIELDS.values(), "NODES", "HOSTNAMES", "S:C:T", CPU_STATES, "REASON"]
LONG_FORM = ["NODELIST", "NODES", "PARTITION", "STATE", "CPUS", "S:C:T", "MEMORY", "TMP_DISK"]  # sinfo -N -l
NOTHING = ("", "(null)", "n/a")
MAX_THREADS = 64


def is_scontrol(lines: list[str]) -> bool:
    """Whether any of these lines begins one of scontrol's records."""
    return any(line.lstrip().lower().startswith("nodename=") for line in lines)


def read_scontrol(path: Path) -> Inventory:
    """Records of KEY=VALUE that begin with NodeName, on one line or several."""
    records: dict[int, dict[str, str]] = {}
    fields: dict[str, str] = {}
    for number, line in _lines(path):
        if is_scontrol([line]):
            fields = records[number] = {}
        settings = re.split(r"(?i)(?:^|\s)(?:Reason|Comment|Extra)=", line)[0]  # the rest is free text
        for key, value in re.findall(r"(?<!\S)(\w+)=(\S*)", settings):
            if key.lower() in SCONTROL_FIELDS:
                fields.setdefault(SCONTROL_FIELDS[key.lower()], value)

    inventory = Inventory()
    for number, fields in records.items():
        with about(f"{path}, line {number}"):
            for key in ("CPUTot", "RealMemory", "ThreadsPerCore"):
                if SCONTROL_FIELDS[key.lower()] not in fields:
                    raise InputError(f"the node has no {key}; save all of the output of: scontrol show nodes")
            _add(inventory, fields)
    return inventory


def sinfo_layout(lines: list[str]) -> delimited.Layout | None:
    """The layout under the first line with two of sinfo's headings. A separator of one space stands for any run."""

    def is_header(names: list[str]) -> bool:
        return len({_column(name) for name in names} & set(COLUMNS)) >= 2

    with_plain_spaces = [re.sub(r"[^\S\t]", " ", line) for line in lines]  # as when pasted from a web page
    layout = delimited.find_header(with_plain_spaces, is_header)
    if layout is None:
        return None
    headings = _cells(lines[layout.skip - 1], layout.separator)
    return replace(layout, names=[_column(heading) for heading in headings])


def read_sinfo(path: Path, layout: delimited.Layout) -> Inventory:
    """A table with a header, and a row for each node or group of nodes in each partition."""
    header = delimited.head(path)[layout.skip - 1]
    is_padded = layout.separator == " " and "  " in header
    inventory = Inventory()
    with about(f"{path}, line {layout.skip}"):
        _check_columns(inventory, layout.names, is_padded)
    for number, line in _lines(path):
        if number <= layout.skip or line.split() == header.split():
            continue
        with about(f"{path}, line {number}"):
            if line.startswith("CLUSTER:"):
                raise InputError("a second cluster begins here; list one cluster at a time")
            fields = _fields(line, layout)
            if is_padded and "GRES" in fields:
                _refuse_cut_gres(header, line, fields["GRES"])
            _add(inventory, fields)
    return inventory


def _lines(path: Path) -> list[tuple[int, str]]:
    """The lines that have content, with their numbers."""
    numbered = enumerate(delimited.all_lines(path), 1)
    return [(number, line) for number, line in numbered if delimited.has_content(line)]


def _cells(line: str, separator: str) -> list[str]:
    return line.split() if separator == " " else delimited.cells(line, separator)


def _column(heading: str) -> str:
    """A column's full name. sinfo cuts a heading to the width of its column."""
    heading = heading.upper()
    longer = [name for name in COLUMNS if name.startswith(heading)]
    return longer[0] if len(longer) == 1 and len(heading) >= 3 else heading


def _check_columns(inventory: Inventory, names: list[str], is_padded: bool) -> None:
    """Refuse a form that lacks what a cluster needs, and note what else it lacks."""
    if not {"CPUS", CPU_STATES} & set(names):
        raise InputError(f"this form of sinfo has no column CPUS; {ADVICE}")
    if not {"NODELIST", "HOSTNAMES"} & set(names):
        raise InputError(
            f"this form of sinfo has no column NODELIST, so nodes in two partitions would count twice; {ADVICE}"
        )
    for name, lacking in {"GRES": "gpus", "MEMORY": "memory", "PARTITION": "partition"}.items():
        if name not in names:
            inventory.note(f"The listing has no column {name}, so the draft gives no {lacking}.")
    if names[: len(LONG_FORM)] == LONG_FORM:
        inventory.note(
            "sinfo -N -l cuts MEMORY to six digits, so a node with over 976 GiB shows a tenth of it."
        )
    elif is_padded:
        inventory.note("sinfo cuts a value to its column's width without a mark, so check names and memory.")
    if inventory.notes:
        inventory.note(f"For a full listing, {ADVICE}")


def _fields(line: str, layout: delimited.Layout) -> dict[str, str]:
    """A row's cells by the name of their column."""
    cells = _cells(line, layout.separator)
    names = layout.names
    while len(cells) > len(names) and not cells[-1]:
        cells.pop()
    surplus = len(cells) - len(names)
    if surplus > 0 and "REASON" in names:  # free text, which may hold the separator
        reason = names.index("REASON")
        del cells[reason : reason + surplus]
    lacks_a_named_cell = any(names[len(cells) :])
    if len(cells) > len(names) or lacks_a_named_cell:
        raise InputError(
            f"{len(cells)} cells where the header has {len(names)}; "
            f"if a value is cut short or runs into the next, {ADVICE}"
        )
    return dict(zip(names, cells, strict=False))


def _refuse_cut_gres(header: str, line: str, gres: str) -> None:
    """A list that fills its column may have lost a digit or a model, and still look whole."""
    column = re.search(r"\bGRES +", header)
    if not column or gres.lower() in NOTHING or not line.startswith(gres, column.start()):
        return
    is_last = column.end() == len(header)
    width = len(column[0]) if is_last else len(column[0]) - 1
    if len(gres) >= width > len("GRES"):
        raise InputError(f"GRES {gres!r:.80} fills its column, so it may be cut short; {ADVICE}")


def _add(inventory: Inventory, fields: dict[str, str]) -> None:
    """Add the nodes of one row or record."""
    listed = fields.get("NODELIST", fields.get("HOSTNAMES", ""))
    if " " in listed:
        raise InputError(f"{listed!r:.60} holds a space, which Slurm's lists of hosts never do")
    hosts = hostlists.expand(listed)
    if "NODES" in fields and _number(fields, "NODES") != len(hosts):
        raise InputError(
            f"NODES is {fields['NODES']}, but the row names {len(hosts):,}; if the list is cut short, {ADVICE}"
        )
    if "CPUS" not in fields:
        if len(hosts) > 1:
            raise InputError(f"{CPU_STATES} is a sum over nodes that may differ; {ADVICE}")
        fields["CPUS"] = fields[CPU_STATES].split("/", 3)[-1]
    cpus = _number(fields, "CPUS")
    memory_mib = _number(fields, "MEMORY") if "MEMORY" in fields else 0
    partitions = {name.removesuffix("*") for name in fields.get("PARTITION", "").split(",")}
    node = Node(
        cpus=cpus,
        threads=_threads(fields, cpus),
        memory_gib=whole_gib(memory_mib) if memory_mib > 1 else None,  # 1 is Slurm's default, for "not set"
        gpus=_gpus(fields.get("GRES", "")),
        partitions=frozenset(name for name in partitions if name.lower() not in NOTHING),
    )
    if re.search(r"(?i)(^|,)(shard|mps):", fields.get("GRES", "")):
        inventory.note("Shards and MPS shares are parts of the GPUs that are listed, so they add no gpus.")
    for host in hosts:
        inventory.add(host, node)


def _number(fields: dict[str, str], name: str) -> int:
    text = fields[name]
    if text.endswith("+"):
        raise InputError(f"{name} is {text!r:.40}, the least among nodes that differ; {ADVICE}")
    if not re.fullmatch(r"[0-9]{1,15}", text):
        raise InputError(f"{name} is {text!r:.40}, which is not a whole number")
    return int(text)


def _threads(fields: dict[str, str], cpus: int) -> int:
    """The CPUs that Slurm counts for each core. That is 1 on a node whose threads it does not hand out."""
    if "S:C:T" in fields:
        if fields["S:C:T"].count(":") != 2:
            raise InputError(f"S:C:T is {fields['S:C:T']!r:.40}, which is not three numbers; {ADVICE}")
        fields = fields | dict(zip(["SOCKETS", "CORES", "THREADS"], fields["S:C:T"].split(":"), strict=True))
    if "THREADS" not in fields:
        return 1
    threads = _number(fields, "THREADS")
    if not 1 <= threads <= MAX_THREADS:
        raise InputError(f"THREADS is {threads}; it must be from 1 to {MAX_THREADS}")
    if "SOCKETS" in fields and "CORES" in fields:
        cores = _number(fields, "SOCKETS") * _number(fields, "CORES")
        if cpus == cores:
            return 1
    return threads if cpus % threads == 0 else 1


def _gpus(gres: str) -> tuple[tuple[str, int], ...]:
    """The count of each model in a list such as ``gpu:a100:4(S:0,1),shard:32``. An unnamed model is "gpu"."""
    if gres.lower() in NOTHING:
        return ()
    counts: Counter[str] = Counter()
    for entry in re.sub(r"\([^()]*\)", "", gres).split(","):
        parts = [part for part in entry.split(":") if part != "no_consume"]
        name, *rest = parts or [""]
        is_gpu = name.lower() == "gpu"
        has_count = bool(rest and re.fullmatch(r"[0-9]{1,15}", rest[-1]))
        if "(" in entry or (not has_count and "gpu".startswith(name.lower())):
            raise InputError(f"GRES {gres!r:.80} is cut short, or gives no count of GPUs; {ADVICE}")
        if is_gpu and int(rest[-1]):
            counts[":".join(rest[:-1]) or "gpu"] += int(rest[-1])
    return tuple(sorted(counts.items()))
