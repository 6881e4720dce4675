"""Google's `task_usage` joined to `task_events` for a sample of machines, and the wind paper's two traces of it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from wattbook import progress
from wattbook.core import workload
from wattbook.core.workload import SLOT_S
from wattbook.errors import InputError, unknown
from wattbook.inputs import delimited, google
from wattbook.inputs.reading import parts
from wattbook.inputs.spelling import Spelling

USAGE = ["start", "end", "job", "index", "machine", "cpu"]
MACHINES = ["time", "machine", "event"]
LEAST_REQUEST = 1e-6  # some tasks request nothing, but `cores` must be above zero
ONE_CLEAN_RUN = [google.SUBMIT, google.SCHEDULE, google.FINISH]


def read_usage(
    folder: str | Path, machines: int = 500, seed: int = 0, *, spare_machines: int = 0
) -> pd.DataFrame:
    """Read what ran on a sample of the machines in Google's 2011 trace, with its CPU use over time.

    The sample is drawn from the machines that were there from the start and never changed. A run is a task's unbroken
    slots of 300 s on one machine. The files are streamed part by part.

    Parameters
    ----------
    folder : str or Path
        Holds the trace's folders `machine_events`, `task_usage` and `task_events`.
    machines : int, default 500
        The size of the sample. Machines are numbered as they are drawn, so the first of them are a random sample too.
    seed : int, default 0
        Seeds the sample.
    spare_machines : int, default 0
        Up to so many further machines, numbered from `machines` up, of which only the `undisturbed` runs are kept.
        `paper_traces` tops the custom trace up with them.

    Returns
    -------
    pandas.DataFrame
        A workload with a row for each run, in seconds of the trace, which begins at 600. `usage` is a run's CPU use in
        every slot, in units of the largest machine, and `use` is its mean. Runs of one task share a `task_id`. A run is
        `undisturbed` if its task was submitted, scheduled and finished within the files, and met no other event. It is
        `censored` if it was going on in the files' first slot, or in their last without having finished.
    """
    folder = Path(folder).expanduser()
    chosen = _draw_machines(folder, machines, spare_machines, seed)
    event_files = parts(folder / "task_events")
    finished = _finished_keys(event_files) if len(chosen) > machines else np.zeros(0, np.int64)
    slots, others = _slots(parts(folder / "task_usage"), chosen, machines, finished)
    if slots.empty:
        raise InputError(f"{folder}: task_usage has no rows for the sampled machines")
    runs = _runs(slots)
    runs = runs.merge(_described(event_files, runs.task_id.unique()), "left", on="task_id")

    undescribed = runs[runs.latency.isna()]
    tasks = runs[runs.latency.notna()].astype({"undisturbed": bool})
    is_kept = (tasks.machine < machines) | tasks.undisturbed
    others += _rows_and_core_s(tasks[~is_kept])
    tasks = tasks[is_kept].sort_values("submit", kind="stable", ignore_index=True)
    tasks["job"] = google.job_of(tasks.task_id.to_numpy())
    tasks["cores"] = tasks.cores.clip(lower=LEAST_REQUEST)
    reaches_the_end = tasks.submit + tasks.duration > SLOT_S * slots.slot.max()
    tasks["censored"] = (tasks.submit == SLOT_S * slots.slot.min()) | (reaches_the_end & ~tasks.undisturbed)
    rows, core_s = _rows_and_core_s(undescribed)
    omissions = [("on other machines", others[0], others[1]), ("of tasks without events", rows, core_s)]
    workload.note_left_out(tasks, folder.name, omissions)
    return tasks


class Traces(NamedTuple):
    """The two workloads of the wind paper."""

    unaltered: pd.DataFrame
    custom: pd.DataFrame


def paper_traces(
    runs: pd.DataFrame, machines: int, match: Literal["tasks", "runs"] = "tasks", seed: int = 0
) -> Traces:
    """Make the wind paper's unaltered and custom trace.

    The unaltered trace is every run on the sampled machines. The custom trace keeps those that are `undisturbed`, and
    is topped up with undisturbed tasks of other machines, drawn at random, until it has as many as the unaltered one.

    Parameters
    ----------
    runs : pandas.DataFrame
        From `read_usage` or `generate_month`, with `spare_machines`.
    machines : int
        The sample is the machines numbered below this.
    match : {"tasks", "runs"}, default "tasks"
        What is counted in the unaltered trace: distinct tasks, as for the paper's 500 machines, or runs, as for its 100.
        Without a column `task_id`, as in a generated month, each run is a task of its own.
    seed : int, default 0
        Seeds the draw.

    Returns
    -------
    unaltered : pandas.DataFrame
        The runs on the sampled machines.
    custom : pandas.DataFrame
        The undisturbed runs, without the column `machine`.

    References
    ----------
    Osnes et al. (2022), doi:10.3390/en15124469, section 4.

    Examples
    --------
    >>> import wattbook as wb
    >>> unaltered, custom = wb.paper_traces(wb.generate_month(10, 2, spare_machines=20), 10)
    >>> len(custom) == len(unaltered) and bool(custom.undisturbed.all())
    True
    """
    if match not in ("tasks", "runs"):
        raise unknown("match", match, ["tasks", "runs"])
    for name in ("machine", "undisturbed"):
        if name not in runs:
            raise InputError(
                f"paper_traces needs the column {name!r}, as read_usage and generate_month make it"
            )
    task = pd.factorize(runs.task_id)[0] if "task_id" in runs else np.arange(len(runs))
    sampled = (runs.machine < machines).to_numpy()
    undisturbed = runs.undisturbed.to_numpy(bool)
    wanted = sampled.sum() if match == "runs" else _tasks_among(task, sampled).sum()

    kept = _tasks_among(task, sampled & undisturbed)
    spare = np.flatnonzero(_tasks_among(task, undisturbed) & ~kept)
    lacking = wanted - kept.sum()
    if lacking > len(spare):
        raise InputError(
            f"the custom trace lacks {lacking:,} tasks, and the other machines have {len(spare):,} undisturbed ones; "
            "ask for more spare_machines"
        )
    kept[np.random.default_rng(seed).choice(spare, lacking, replace=False)] = True
    custom = runs[kept[task]].drop(columns="machine")
    return Traces(runs[sampled].reset_index(drop=True), custom.reset_index(drop=True))


def _tasks_among(task: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """For each task number, whether one of these rows has it."""
    marked = np.zeros(len(task), bool)
    marked[task[rows]] = True
    return marked


def _draw_machines(folder: Path, machines: int, spare_machines: int, seed: int) -> pd.Index:
    """Google's numbers of the sampled machines, and then of the spare ones."""
    changes = pd.concat(leading_columns(parts(folder / "machine_events"), MACHINES))
    steady = np.setdiff1d(changes.machine, changes.machine[(changes.time > 0) | (changes.event != 0)])
    if not 1 <= machines <= len(steady):
        raise InputError(
            f"{folder}: machines must be from 1 to the {len(steady):,} undisturbed ones, not {machines}"
        )
    if not spare_machines >= 0:
        raise InputError(f"spare_machines must be zero or more, not {spare_machines}")
    return pd.Index(np.random.default_rng(seed).permutation(steady)[: machines + spare_machines])


def _finished_keys(paths: list[Path]) -> np.ndarray:
    """The tasks that finished and were never evicted, failed, killed, lost or updated."""
    finished = []
    disturbed = []
    for batch in google.events(paths):
        finished.append(batch.key[batch.event == google.FINISH].unique())
        disturbed.append(batch.key[~batch.event.isin(ONE_CLEAN_RUN)].unique())
    return np.setdiff1d(np.concatenate(finished), np.concatenate(disturbed))


def _slots(
    paths: list[Path], chosen: pd.Index, machines: int, finished: np.ndarray
) -> tuple[pd.DataFrame, np.ndarray]:
    """The `seconds` and `work` of each task, machine and slot that is kept; and the rows and CPU seconds left out."""
    finished_keys = pd.Index(finished)
    kept = []
    others = np.zeros(2)
    for rows in progress.each(leading_columns(paths, USAGE), progress.Work("task_usage", unit="batches")):
        seconds = (rows.end - rows.start).clip(lower=1) / 1e6
        table = pd.DataFrame(
            {
                "task_id": google.task_key(rows.job.to_numpy(), rows["index"].to_numpy()),
                "machine": chosen.get_indexer(rows.machine).astype(np.int32),
                "slot": (rows.start / 1e6 // SLOT_S).astype(np.int32),
                "seconds": seconds.astype(np.float32),
                "work": (rows.cpu * seconds).astype(np.float32),
            }
        )
        is_kept = (table.machine >= 0).to_numpy(copy=True)
        spare = (table.machine >= machines).to_numpy()
        is_kept[spare] = finished_keys.get_indexer(table.task_id[spare]) >= 0
        others += (~is_kept).sum(), (rows.cpu * seconds)[~is_kept].sum()
        kept.append(table[is_kept])
    return pd.concat(kept).groupby(["task_id", "machine", "slot"], as_index=False).sum(), others


def _runs(slots: pd.DataFrame) -> pd.DataFrame:
    """A row for each stretch of slots that a task spends on one machine."""
    is_other_place = (slots.task_id != slots.task_id.shift(fill_value=-1)) | (slots.machine.diff() != 0)
    firsts = np.flatnonzero(is_other_place | (slots.slot.diff() != 1))
    usage = workload.Profiles(
        np.append(firsts, len(slots)), (slots.work / slots.seconds).to_numpy(np.float32)
    )
    lengths = np.diff(usage.offsets)
    return slots.iloc[firsts][["task_id", "machine"]].assign(
        submit=SLOT_S * slots.slot.to_numpy()[firsts],
        duration=SLOT_S * lengths,
        use=np.add.reduceat(usage.values, firsts, dtype=float) / lengths,
        usage=usage.column(),
    )


def _rows_and_core_s(runs: pd.DataFrame) -> tuple[int, float]:
    """The rows of `task_usage` that these runs stand for, and their CPU seconds."""
    return int(runs.duration.sum() / SLOT_S), float(runs.duration @ runs.use)


def leading_columns(paths: list[Path], names: list[str]) -> Iterator[pd.DataFrame]:
    """The first columns of a table without a header, as numbers, a batch at a time."""
    for path in paths:
        width = len(delimited.cells(delimited.head(path)[0], ","))
        if width < len(names):
            raise InputError(f"{path}: expected rows that begin {','.join(names)}")
        layout = delimited.Layout(",", delimited.to_width(names, width))
        for batch in delimited.batches(path, layout, names):
            rows = pd.DataFrame({name: Spelling(".").numbers(batch, name) for name in names})
            rows = rows.fillna({"cpu": 0})
            wrong = ~((rows >= 0) & (rows < np.inf)).all(axis=1)
            if wrong.any():
                raise InputError(f"{batch.place(wrong.argmax())}: a cell is empty, negative or infinite")
            yield rows


def _described(paths: list[Path], keys: np.ndarray) -> pd.DataFrame:
    """Each task's request and traits, and whether it only went through submit, schedule and finish."""
    wanted = pd.Index(keys)
    events = pd.concat(batch[wanted.get_indexer(batch.key) >= 0] for batch in google.events(paths))
    step = events.groupby("key").cumcount().clip(upper=len(ONE_CLEAN_RUN))
    expected = np.array([*ONE_CLEAN_RUN, -1])[step]
    events["as_expected"] = (events.event == expected) & (events.time < google.AFTER_THE_TRACE)
    task = events.groupby("key")
    described = task[google.TRAITS].first()
    described["cores"] = task.cpu.max()
    described["undisturbed"] = task.as_expected.all() & (task.size() == len(ONE_CLEAN_RUN))
    return described.rename_axis("task_id").reset_index()
