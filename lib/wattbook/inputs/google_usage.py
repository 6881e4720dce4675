"""Google's `task_usage` joined to `task_events`, for a sample of machines."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from tqdm import tqdm

from wattbook.core import workload
from wattbook.core.workload import SLOT_S
from wattbook.errors import InputError
from wattbook.inputs import delimited, google
from wattbook.inputs.reading import parts
from wattbook.inputs.spelling import Spelling

USAGE = ["start", "end", "job", "index", "machine", "cpu"]
MACHINES = ["time", "machine", "event"]


def read_usage(folder: str | Path, machines: int = 500, seed: int = 0) -> pd.DataFrame:
    """The runs on a seeded sample of the machines that were there from the start and never changed.

    The folder holds `machine_events`, `task_usage` and `task_events`, which are streamed part by part. A run
    is a task's unbroken slots on one machine, with its `usage` profile in units of the largest machine. All
    runs are the wind paper's unaltered trace, and those marked `undisturbed` are its custom trace.
    """
    folder = Path(folder).expanduser()
    changes = pd.concat(_numbers(parts(folder / "machine_events"), MACHINES))
    steady = np.setdiff1d(changes.machine, changes.machine[(changes.time > 0) | (changes.event != 0)])
    if not 1 <= machines <= len(steady):
        raise InputError(
            f"{folder}: machines must be from 1 to the {len(steady):,} undisturbed ones, not {machines}"
        )
    chosen = np.sort(np.random.default_rng(seed).choice(steady, machines, replace=False))

    kept, others = [], np.zeros(2)
    for rows in _numbers(tqdm(parts(folder / "task_usage"), "task_usage", unit="part", disable=None), USAGE):
        ours, seconds = rows.machine.isin(chosen), (rows.end - rows.start).clip(lower=1) / 1e6
        others += (~ours).sum(), (rows.cpu * seconds)[~ours].sum()
        rows = rows.assign(seconds=seconds, work=rows.cpu * seconds)[ours]
        kept.append(
            rows[["seconds", "work"]]
            .astype(np.float32)
            .assign(
                key=google.task_key(rows.job.to_numpy(), rows["index"].to_numpy()),
                machine=np.searchsorted(chosen, rows.machine).astype(np.int32),
                slot=(rows.start / 1e6 // SLOT_S).astype(np.int32),
            )
        )
    slots = pd.concat(kept).groupby(["key", "machine", "slot"], as_index=False).sum()
    if slots.empty:
        raise InputError(f"{folder}: task_usage has no rows for the sampled machines")
    firsts = np.flatnonzero((slots.key.diff() != 0) | (slots.machine.diff() != 0) | (slots.slot.diff() != 1))
    usage = workload.Profiles(
        np.append(firsts, len(slots)), (slots.work / slots.seconds).to_numpy(np.float32)
    )
    lengths = np.diff(usage.offsets)
    runs = slots.iloc[firsts][["key", "machine"]].assign(
        submit=SLOT_S * slots.slot.to_numpy()[firsts],
        duration=SLOT_S * lengths,
        use=np.add.reduceat(usage.values, firsts, dtype=float) / lengths,
        usage=usage.column(),
    )
    runs = runs.merge(_described(parts(folder / "task_events"), runs.key.unique()), "left", on="key")
    unknown = runs.latency.isna()
    tasks = (
        runs[~unknown].astype({"undisturbed": bool}).sort_values("submit", kind="stable", ignore_index=True)
    )
    # Some tasks request nothing, and a workload's `cores` must be above zero.
    tasks = tasks.assign(job=tasks.key.to_numpy() >> google.INDEX_BITS, cores=tasks.cores.clip(lower=1e-6))
    lost = runs.duration[unknown].sum() / SLOT_S, runs.duration[unknown] @ runs.use[unknown]
    workload.note_left_out(
        tasks, folder.name, [("on other machines", others[0], others[1]), ("of tasks without events", *lost)]
    )
    return tasks.drop(columns="key")


def _numbers(paths: list[Path], names: list[str]) -> Iterator[pd.DataFrame]:
    """The leading columns of a table without a header."""
    for path in paths:
        width = len(delimited.cells(delimited.head(path)[0], ","))
        if width < len(names):
            raise InputError(f"{path}: expected rows that begin {','.join(names)}")
        for batch in delimited.batches(
            path, delimited.Layout(",", names + [""] * (width - len(names))), names
        ):
            rows = pd.DataFrame({name: Spelling(".").numbers(batch, name) for name in names})
            rows = rows.fillna({"cpu": 0})
            if (wrong := ~((rows >= 0) & (rows < np.inf)).all(axis=1)).any():
                raise InputError(f"{batch.place(wrong.argmax())}: a cell is empty, negative or infinite")
            yield rows


def _described(paths: list[Path], keys: np.ndarray) -> pd.DataFrame:
    """Each task's request and traits, and whether it only went through submit, schedule and finish."""
    events = pd.concat(batch[batch.key.isin(keys)] for batch in google.events(paths))
    expected = np.array([google.SUBMIT, google.SCHEDULE, google.FINISH, -1])[
        events.groupby("key").cumcount().clip(upper=3)
    ]
    task = events.assign(expected=events.event == expected).groupby("key")
    described = (
        task[google.TRAITS]
        .first()
        .assign(cores=task.cpu.max(), undisturbed=task.expected.all() & (task.size() == 3))
    )
    return described.reset_index()
