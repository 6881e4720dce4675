"""A first cluster file, drafted from a listing of nodes."""

import json
import logging
import re
import textwrap
from collections import Counter, defaultdict
from pathlib import Path

from wattbook.core.servers import PLACEHOLDER
from wattbook.errors import InputError
from wattbook.inputs import delimited, nodes, slurm_nodes
from wattbook.inputs.nodes import Inventory, Node

MIG_SLICE = r"(?<![a-z0-9])\dg\.\d+gb"
GUIDE = f"""\
# A draft. Replace each {PLACEHOLDER} with watts; until then the file is refused.
#
# idle_w, peak_w: one node at the wall, idle and with every core busy, without its GPUs.
#   Read them on such a node with `ipmitool dcmi power reading` or from its PDU, and take off what its GPUs draw.
#   Or find a like server at spec.org/power_ssj2008/results. A power supply's rating is far too high.
# gpu_idle_w, gpu_peak_w: one GPU, free and under a typical job.
#   Read them with `nvidia-smi --query-gpu=power.draw --format=csv`. The card's power limit is an upper bound.
#
# Cooling, sleep and booting cost nothing until you give them, as in `cooling: {{pue: 1.4}}` at the top level,
# and `sleep_w: 10`, `boot_s: 180` and `idle_timeout_s: 600` for a kind of server.
"""


def draft_cluster(source: str | Path, out: str | Path | None = None, decimal: str | None = None) -> str:
    """Draft a cluster file, in which alike nodes are one kind of server and the watts are left to fill in.

    Parameters
    ----------
    source : str or Path
        A file with the output of ``scontrol show nodes`` or ``sinfo -a -N -o "%N|%P|%c|%z|%m|%G"``, or the
        node list of Alibaba's 2023 GPU trace. Other forms of `sinfo` need a header, node names and CPUs.
    out : str or Path, optional
        Where to save the draft. A file that exists is never overwritten.
    decimal : {".", ","}, optional
        The decimal mark, where Alibaba's list leaves doubt.

    Returns
    -------
    str
        The draft, as YAML. `read_cluster` refuses it until each ``FILL_IN`` is replaced with watts.

    Examples
    --------
    >>> import wattbook as wb
    >>> from pathlib import Path
    >>> _ = Path("nodes.txt").write_text("NODELIST|PARTITION|CPUS|MEMORY|GRES\\nn[1-4]|main|64|262144|(null)\\n")
    >>> print(wb.draft_cluster("nodes.txt"))
    # A draft...
    servers:
      - name: "cpu64"
        count: 4
        hosts: "n[1-4]"
        partition: ["main"]
        cores: 64
        memory: 256  # GiB
        idle_w: FILL_IN  # one node, idle
        peak_w: FILL_IN  # one node, every core busy
    """
    path = Path(source).expanduser()
    inventory = _read(path, decimal)
    kinds = _kinds(inventory)
    if not kinds:
        raise InputError(f"{path}: it lists no nodes")
    lines = GUIDE.splitlines()
    for note in inventory.notes:
        logging.getLogger("wattbook").warning("%s: %s", path.name, note)
        lines += ["#", *_comment(note)]
    lines.append("servers:")
    for name, (node, hosts) in zip(_names(list(kinds)), kinds.items(), strict=True):
        lines += _kind_lines(name, node, hosts)
    text = "\n".join(lines) + "\n"
    if out is not None:
        _save_new(text, Path(out).expanduser())
    return text


def _read(path: Path, decimal: str | None) -> Inventory:
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    lines = delimited.head(path)
    if layout := nodes.alibaba_layout(lines):
        return nodes.read_alibaba(path, layout, decimal)
    if decimal:
        raise InputError(f"{path}: decimal is for Alibaba's node list; Slurm's numbers are whole")
    if slurm_nodes.is_scontrol(lines):
        return slurm_nodes.read_scontrol(path)
    if layout := slurm_nodes.sinfo_layout(lines):
        return slurm_nodes.read_sinfo(path, layout)
    raise InputError(
        f"{path}: not the output of `scontrol show nodes`, of `sinfo` with its header, or Alibaba's node list; "
        f"{slurm_nodes.ADVICE}"
    )


def _kinds(inventory: Inventory) -> dict[Node, list[str]]:
    """The hosts of each kind of node, without those that no job can reach. Like GPUs are listed together."""
    has_partitions = any(node.partitions for node in inventory.nodes.values())
    kinds = defaultdict(list)
    unreachable = []
    for host, node in sorted(inventory.nodes.items()):
        if has_partitions and not node.partitions:
            unreachable.append(host)
        else:
            kinds[node].append(host)
    if unreachable:
        inventory.note(f"Left out, since they are in no partition: {hostlist(unreachable)}")
    return {node: kinds[node] for node in sorted(kinds, key=lambda node: (node.gpus, node.cpus))}


def _names(kinds: list[Node]) -> list[str]:
    """Each kind is named after its GPUs, or else its CPUs, and numbered if others share that name."""
    plain = ["+".join(dict(node.gpus)) or f"cpu{node.cpus:g}" for node in kinds]
    totals = Counter(plain)
    seen: Counter[str] = Counter()
    names = []
    for name in plain:
        seen[name] += 1
        names.append(name if totals[name] == 1 else f"{name} ({seen[name]})")
    return names


def _kind_lines(name: str, node: Node, hosts: list[str]) -> list[str]:
    lines = [f"count: {len(hosts)}", f"hosts: {_quoted(hostlist(hosts))}"]
    if node.partitions:
        lines.append(f"partition: [{', '.join(map(_quoted, sorted(node.partitions)))}]")
    lines.append(f"cores: {node.cpus / node.threads:.12g}")
    if node.threads > 1:
        lines.append(f"threads: {node.threads}")
    if node.memory_gib:
        lines.append(f"memory: {node.memory_gib}  # GiB")
    lines.append(f"idle_w: {PLACEHOLDER}  # one node, idle")
    lines.append(f"peak_w: {PLACEHOLDER}  # one node, every core busy")
    if node.gpus:
        lines += _gpu_lines(node)
    return [f"  - name: {_quoted(name)}", *(f"    {line}" for line in lines)]


def _gpu_lines(node: Node) -> list[str]:
    models = ", ".join(f"{count} x {model}" for model, count in node.gpus)
    lines = [f"gpus: {node.gpu_count}  # {models}"]
    if any(re.search(MIG_SLICE, model.lower()) for model, _ in node.gpus):
        lines += _comment(
            "A MIG slice counts as one GPU, as it does in Slurm's log. "
            f"So give the watts of all the node's cards together, divided by {node.gpu_count}."
        )
    elif len(node.gpus) > 1:
        lines += _comment("A node's GPUs are one pool, so give the mean watts of these models.")
    lines.append(f"gpu_idle_w: {PLACEHOLDER}  # one GPU, free")
    lines.append(f"gpu_peak_w: {PLACEHOLDER}  # one GPU, under a typical job")
    return lines


def _quoted(name: str) -> str:
    """A name that YAML reads as text, even if it is ``no``, ``1e3`` or ``*a``."""
    return json.dumps(name, ensure_ascii=False)


def _comment(text: str) -> list[str]:
    return [f"# {line}" for line in textwrap.wrap(text, 112, break_on_hyphens=False)]


def hostlist(hosts: list[str]) -> str:
    """Slurm's short form for these names.

    Examples
    --------
    >>> hostlist(["n01", "n02", "n03", "n07", "login"])
    'login,n[01-03,07]'
    """
    families = defaultdict(list)
    for host in hosts:
        match = re.fullmatch(r"(.*?)([0-9]{1,18})([^0-9]*)", host)
        prefix, digits, suffix = match.groups() if match else (host, "", "")
        families[prefix, suffix, len(digits)].append(digits)
    patterns = []
    for (prefix, suffix, _), numbers in sorted(families.items()):
        middle = numbers[0] if len(numbers) == 1 else f"[{_ranges(sorted(numbers))}]"
        patterns.append(prefix + middle + suffix)
    return ",".join(patterns)


def _ranges(numbers: list[str]) -> str:
    """Sorted numbers of one width, with each run of them as first-last."""
    runs: list[list[str]] = []
    for number in numbers:
        if runs and int(number) == int(runs[-1][-1]) + 1:
            runs[-1].append(number)
        else:
            runs.append([number])
    return ",".join(run[0] if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)


def _save_new(text: str, path: Path) -> None:
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise InputError(f"{path} exists, and a draft never overwrites; choose another name") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}") from None
