"""Slurm's accounting, from ``sacct --parsable2``."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from wattbook.errors import InputError
from wattbook.traces import delimited
from wattbook.traces.delimited import Batch, Layout
from wattbook.traces.selection import Selection
from wattbook.traces.spelling import Spelling, refuse, refuse_day_numbers

COMMAND = "sacct --allusers --allocations --duplicates --parsable2 --starttime=2024-01-01"
COMMAND += " --format=JobID,User,Submit,Start,End,Elapsed,Timelimit,NNodes,NCPUS,ReqMem"
# The fields, in order, of the logs without a header that XDMoD asks for.
XDMOD = ["jobid", "jobidraw", "cluster", "partition", "qos", "account", "group", "gid", "user", "uid"]
XDMOD += ["submit", "eligible", "start", "end", "elapsed", "exitcode", "state", "nnodes", "ncpus"]
XDMOD += ["reqcpus", "reqmem", "reqtres", "alloctres", "timelimit", "nodelist", "jobname"]
USED = [
    "jobid",
    "user",
    "submit",
    "start",
    "end",
    "elapsed",
    "timelimit",
    "nnodes",
    "alloccpus",
    "ncpus",
    "reqmem",
]
PER_CPU = 2**31 / 1024  # GiB. Some logs show Slurm's flag for "per CPU" as 2^31 MiB more
STAMP = r"^\d{4}-\d\d-\d\dT"


def layout(lines: list[str]) -> Layout | None:
    found = delimited.find_header(
        lines,
        lambda names: bool(
            {"jobid", "jobidraw"} & set(names) and {"ncpus", "alloccpus", "state"} & set(names)
        ),
    )
    if found and "jobid" not in found.names:
        return replace(found, names=[name.replace("jobidraw", "jobid") for name in found.names])
    row = next((line.split("|") for line in lines if delimited.has_content(line)), [])
    return found or (Layout("|", XDMOD) if len(row) >= len(XDMOD) and re.match(STAMP, row[10]) else None)


def read(
    paths: list[Path], selection: Selection, timezone: str = "UTC", day_first: bool | None = None
) -> Iterator[pd.DataFrame]:
    """Each run of a job that has ended is a task, however it ended. Stamps are in the cluster's `timezone`.

    The time limit is the estimate. A requeued job is a task for each run, and an array a task for each member.
    """
    spelling, seen = Spelling(".", day_first, timezone), np.zeros(0, np.uint64)
    for part, path in enumerate(paths):
        for batch in _batches(path):
            text = batch.table
            submit, start, end = (spelling.moments(batch, name) for name in ("submit", "start", "end"))
            selection.used_timezone = spelling.used_timezone
            refuse_day_numbers(batch, "submit", submit)
            cores = _scaled(batch, "alloccpus" if "alloccpus" in text.column_names else "ncpus")
            nodes, job = _scaled(batch, "nnodes"), text["jobid"].to_pandas()
            # Elapsed leaves out suspensions, and does not depend on the time zone.
            duration = _seconds(batch, "elapsed", spelling) if "elapsed" in text.column_names else end - start
            tasks = pd.DataFrame(
                {"submit": submit, "duration": duration, "cores": cores, "nodes": nodes, "job": job}
            )
            tasks = tasks.assign(
                estimate=_seconds(batch, "timelimit", spelling), memory=_memory(batch, cores, nodes)
            )
            tasks["logged_wait"] = (start - submit).clip(0)
            if "user" in text.column_names:
                tasks["user"] = text["user"].to_pandas()
            runs = pd.util.hash_pandas_object(
                pd.DataFrame({"job": job, "start": start, "submit": submit}), index=False
            )
            faults = {
                "job steps, which repeat their job": job.str.contains(".", regex=False),
                "never started": np.isnan(start),
                "still running": np.isnan(end),
                "no CPUs": ~(cores > 0),
                "listed twice": runs.duplicated() | np.isin(runs, seen),
            }
            seen = np.append(seen, runs)
            tasks = selection.take(tasks, batch, part, faults)
            ranges = tasks.job.str.contains("_[", regex=False)
            members = np.ones(len(tasks))
            members[ranges] = [_members(name) for name in tasks.job[ranges]]
            selection.count(members.sum() - len(tasks), path)
            yield tasks.loc[tasks.index.repeat(members.astype(int))]


def _batches(path: Path) -> Iterator[Batch]:
    form = layout(delimited.head(path))
    if (
        not form
        or form.separator == " "
        or not {"submit", "start", "end"} <= set(form.names)
        or not {"ncpus", "alloccpus"} & set(form.names)
    ):
        raise InputError(
            f"{path}: needs sacct's fields JobID, Submit, Start, End and NCPUS, as from: {COMMAND}"
        )
    wanted = [name for name in USED if name in form.names]
    if form.separator != "|":
        yield from delimited.batches(path, form, wanted)
        return
    header = delimited.head(path)[form.skip - 1] if form.skip else "|".join(XDMOD)
    form = replace(form, names=form.names[: header.count("|") + 1])
    for batch in delimited.lines(path, form.skip):
        batch = batch.only(~pc.starts_with(batch.table["line"], "jobid", ignore_case=True).to_numpy())
        cells = pc.split_pattern(batch.table["line"], "|")
        extra = pc.list_value_length(cells).to_numpy() - len(form.names)
        # sacct does not quote, so a | in a job's name or command makes more fields.
        free = [
            place for place, name in enumerate(form.names) if name in ("jobname", "submitline", "comment")
        ]
        last = max(map(form.names.index, wanted))
        doubt = (extra < 0) | ((extra > 0) & (not free or (len(free) > 1 and free[0] < last)))
        refuse(batch, "line", pa.array(doubt), f"does not have the header's {len(form.names)} fields")
        firsts, flat = np.append(0, (extra + len(form.names)).cumsum())[:-1], pc.list_flatten(cells)
        places = {name: form.names.index(name) for name in wanted}
        columns = {
            n: flat.take(firsts + place + extra * any(f < place for f in free)) for n, place in places.items()
        }
        yield replace(
            batch, table=pa.table({name: pc.utf8_trim(cell, ' \t"') for name, cell in columns.items()})
        )


def _seconds(batch: Batch, name: str, spelling: Spelling) -> np.ndarray:
    if name not in batch.table.column_names:
        return np.full(len(batch.lines), np.nan)
    text = pc.replace_substring_regex(batch.table[name], r"(?i)^(unlimited|partition_limit|invalid)$", "")
    text = pc.replace_substring_regex(text, r"^(\d+:[\d.]+)$", r"0:\1")
    return spelling.seconds(replace(batch, table=pa.table({name: text})), name)


def _scaled(batch: Batch, name: str, bare: str = "") -> np.ndarray:
    """A count or size such as 16, 2K or 62.50G. A number without a letter has the letter `bare`."""
    if name not in batch.table.column_names:
        return np.full(len(batch.lines), np.nan)
    text = pc.ascii_upper(pc.if_else(pc.equal(batch.table[name], ""), "0", batch.table[name]))
    found = pc.extract_regex(text, r"^(?P<number>\d+(?:\.\d+)?)(?P<letter>[KMGTP]?)[NC?]?$")
    refuse(batch, name, pc.is_null(found), "is not a number")
    letters = pc.struct_field(found, "letter").to_pandas().replace("", bare)
    return pc.struct_field(found, "number").cast(pa.float64()).to_numpy() * 1024.0 ** letters.map(
        " KMGTP".find
    ).to_numpy(float)


def _memory(batch: Batch, cores: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """ReqMem in GiB for the whole job: a final n means for each node, and c for each core."""
    gib = _scaled(batch, "reqmem", "M") / 2**30
    if "reqmem" not in batch.table.column_names:
        return gib
    last = pc.ascii_lower(pc.utf8_slice_codeunits(batch.table["reqmem"], -1)).to_numpy()
    flagged = (gib >= PER_CPU) & (gib < 2 * PER_CPU)
    return (gib - PER_CPU * flagged) * np.select(
        [flagged | (last == "c"), last == "n"], [cores, np.fmax(nodes, 1)], 1
    )


def _members(job: str) -> int:
    """How many members an array such as 7_[1,4-10:2%5] has."""
    ranges = re.findall(r"(\d+)(?:-(\d+))?(?::(\d+))?", job.split("[")[1].split("%")[0])
    return sum(
        len(range(int(first), int(last or first) + 1, int(step or 1) or 1)) for first, last, step in ranges
    )
