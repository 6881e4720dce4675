"""`wattbook sweep`: a study's runs, each stored as soon as it ends, and then set side by side."""

import json
import logging
from collections.abc import Callable, Hashable, Iterable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from pydantic import BaseModel, ValidationError

from wattbook import progress
from wattbook.core import storing, yamlfile
from wattbook.core.ownership import OwnFiles, in_the_way
from wattbook.errors import InputError, unknown
from wattbook.evaluation import savings, summary
from wattbook.experiments import studies, studyfile
from wattbook.experiments.jobs import Inputs, Job
from wattbook.experiments.studyfile import Study
from wattbook.experiments.workers import locally, on_dask

FORMAT = 1
RESULTS = "results.csv"
SAVINGS = ["savings.csv", "savings.png"]
MOST_PLOTTED = 60  # rows of savings


class Baseline(NamedTuple):
    """What savings are over: an axis of the study, and a label on it."""

    axis: str
    label: float | str


class Stored(BaseModel):
    """A file in `runs/`. A simulation's row is over its own window, and `rest` lets it be metered for longer.

    One that `may_go_on` but has no `rest` is run again over the longer window, and stored under another key.
    """

    format: int = FORMAT
    labels: dict[str, Any]
    rows: list[dict[str, Any]]
    workload: tuple[float, ...] = ()
    rest: summary.Rest | None = None
    may_go_on: bool = False


def sweep(
    study: str | Path | dict[str, Any],
    out: str | Path,
    scheduler: str | None = None,
    workers: int | None = None,
) -> pd.DataFrame:
    """Run every simulation or notebook of a study file. Each is stored as it ends, so a stopped study resumes.

    Parameters
    ----------
    study
        A YAML file, or a dict of the same keys, such as `workloads`, `clusters`, `policies`, `parameters`, `seeds` and
        `baseline`. Files that it names are looked for beside it.
    out
        The folder for ``results.csv``, for the savings over any baseline, and for the stored runs. A stored run is
        reused if nothing that decides its result has changed.
    scheduler
        The address of a Dask scheduler that you trust. By default the runs are made on this machine.
    workers
        The number of local processes, if there is no scheduler. By default there is one for each core.

    Returns
    -------
    pandas.DataFrame
        The table in ``results.csv``: a column for each axis, and then each run's summary or each notebook's rows.
        With a baseline, ``attrs["savings"]`` has the savings as text.

    Raises
    ------
    InputError
        If runs fail. The others are still run and saved, and the message lists the failures.

    Examples
    --------
    >>> import pandas as pd
    >>> import wattbook as wb
    >>> tasks = pd.DataFrame({"submit": [0, 0], "duration": [3600, 3600], "cores": [4, 4]})
    >>> cluster = {"servers": [{"count": 2, "cores": 8, "idle_w": 100, "peak_w": 300}]}
    >>> study = {"workloads": [tasks], "clusters": [cluster], "policies": ["first-fit"]}
    >>> table = wb.sweep(study | {"parameters": {"sleep_w": [0, 50]}}, "results", workers=1)
    >>> table[["sleep_w", "total_kwh"]].round(2)
       sleep_w  total_kwh
    0        0       0.30
    1       50       0.35
    """
    if scheduler and workers:
        raise InputError("--workers counts local processes, so give it without --scheduler")
    out = Path(out)
    if isinstance(study, dict):
        plan = yamlfile.build(Study, study)
        folder = Path()
    else:
        plan = yamlfile.read(Study, Path(study))
        folder = Path(study).parent
    jobs, shared = studyfile.jobs(plan, folder)
    baseline = _baseline(plan, jobs)
    files = OwnFiles(out, [RESULTS, *SAVINGS], _is_from_a_sweep)
    files.refuse_others([RESULTS, *SAVINGS] if baseline else [RESULTS])
    if (out / "runs").is_file():
        raise in_the_way(out / "runs")

    run = partial(
        _run_what_is_missing, shared=shared, folder=out / "runs", scheduler=scheduler, workers=workers
    )
    if plan.notebook:
        stored, failures = run(jobs)
        table = studies.tidy((job.labels, stored[job.key].rows) for job in jobs if job.key in stored)
    else:
        table, failures = _run_simulations(jobs, run, shared, baseline)
    _save(table, plan, baseline, files)
    if failures:
        distinct = len({job.key for job in jobs})
        heading = f"{len(failures):,} of {distinct:,} runs failed; the rest are in {out}"
        raise InputError("\n".join([heading, *sorted(failures)]))
    return table


def _run_simulations(
    jobs: list[Job], run: Callable, shared: Inputs, baseline: Baseline | None
) -> tuple[pd.DataFrame, list[str]]:
    """The table of the simulations over their common windows, and the failures. `run` makes or finds the runs."""
    stored, failures = run(jobs)
    done = _long_enough([job for job in jobs if job.key in stored], stored, shared, baseline)
    again = [job for job in done if job.key not in stored]
    if again:
        longer, more_failures = run(again)
        stored |= longer
        failures += more_failures
    done = [job for job in done if job.key in stored]
    results, groups = _results(done, stored, shared, baseline)
    rows = summary.on_common_windows(results, groups)
    return studies.tidy((job.labels, [row]) for job, row in zip(done, rows, strict=True)), failures


def _save(table: pd.DataFrame, plan: Study, baseline: Baseline | None, files: OwnFiles) -> None:
    """Save the results and any savings, which also go into the table's `attrs` as text."""
    with files.writing(RESULTS) as path:
        storing.save_table(table, path)
    found = _savings(table, plan, baseline) if baseline else pd.DataFrame()
    for stale in SAVINGS:
        files.remove(stale)
    if baseline and len(found):
        table.attrs["savings"] = _save_savings(found, plan.measure, baseline, files)


def _run_what_is_missing(
    jobs: list[Job], shared: Inputs, folder: Path, scheduler: str | None, workers: int | None
) -> tuple[dict[str, Stored], list[str]]:
    """Every run that has succeeded, now or earlier, by its key; and a line for each failure."""
    distinct = {job.key: job for job in jobs}
    stored = _read_runs(folder / f"{key}.json" for key in distinct)
    todo = [job for key, job in distinct.items() if key not in stored]
    if stored:
        logging.getLogger("wattbook").warning("%d of %d runs are stored already.", len(stored), len(distinct))
    failures = []
    outcomes = on_dask(todo, shared, scheduler) if scheduler and todo else locally(todo, shared, workers)
    work = progress.Work("sweep", len(distinct), "runs", done=len(stored))
    with closing(outcomes), progress.shown(work):
        for job, found in outcomes:
            work.done += 1
            if isinstance(found, str):
                labels = ", ".join(f"{name}={label}" for name, label in job.labels.items())
                failures.append(f"  {labels}: {found}")
                continue
            content = {"format": FORMAT, "labels": job.labels, **found}
            stored[job.key] = Stored(**content)
            with storing.replacing(folder / f"{job.key}.json") as path:
                path.write_text(json.dumps(content), encoding="utf-8")
    return stored, failures


def _read_runs(paths: Iterable[Path]) -> dict[str, Stored]:
    """The stored runs by their keys, without those whose files are missing or damaged."""
    runs = {}
    for path in paths:
        content = storing.read_json(path)
        if isinstance(content.get("format"), int) and content["format"] > FORMAT:
            raise InputError(f"{path}: written in format {content['format']} by a later Wattbook")
        try:
            run = Stored.model_validate(content)
        except ValidationError:
            continue
        if run.rows:
            runs[path.stem] = run
    return runs


def _is_from_a_sweep(path: Path) -> bool:
    """Whether an output is ours, going by its content and the runs that are stored beside it."""
    runs = list(_read_runs(path.parent.glob("runs/*.json")).values())
    if not runs:
        return False
    if path.suffix == ".png":
        table = path.with_suffix(".csv")
        is_a_plot = b"Software\0Matplotlib" in path.read_bytes()[:200]
        return is_a_plot and table.is_file() and _is_from_a_sweep(table)
    try:
        # Python reads a float back exactly as it was written, which pandas may not.
        table = pd.read_csv(path, converters={"total_kwh": lambda text: float(text or "nan")})
    except ValueError:
        return path.read_bytes() == b"\n"  # what a sweep leaves when every run fails
    labels = {name for run in runs for name in run.labels}
    if path.name != RESULTS:
        figures = [name for name in table if name not in labels]
        return figures[:3] == ["mean", "low", "high"] and set(figures[3:]) <= {"work_pct", "note"}
    rows = [run.labels | row for run in runs for row in run.rows]
    if len(table) > len(rows) or not labels & set(table) or not set(table) <= labels.union(*rows):
        return False
    stored_kwh = [row.get("total_kwh") for row in rows]
    return "total_kwh" not in table or bool(table["total_kwh"].isin(stored_kwh).all())


def _long_enough(
    jobs: list[Job], stored: dict[str, Stored], shared: Inputs, baseline: Baseline | None
) -> list[Job]:
    """The simulations, with a longer one in place of each that cannot be carried on to the end of its common window."""
    results, groups = _results(jobs, stored, shared, baseline)
    ends = summary.common_ends(results, groups)
    return [
        job if result.reaches(end) else job.until(end)
        for job, result, end in zip(jobs, results, ends, strict=True)
    ]


def _results(
    jobs: list[Job], stored: dict[str, Stored], shared: Inputs, baseline: Baseline | None
) -> tuple[list[summary.Result], list[Hashable]]:
    """Each simulation's result, and the group of runs that it is compared with."""
    results = []
    groups: list[Hashable] = []
    for job in jobs:
        run = stored[job.key]
        rest = partial(summary.Rest, *run.rest) if run.rest else None
        may_go_on = run.may_go_on or rest is not None
        result = summary.Result(run.rows[0], run.workload, may_go_on, rest, job.metering_series(shared))
        results.append(result)
        if baseline and baseline.axis == "start_at":  # the dates are compared, so they share one length
            groups.append((result.workload, job.labels["seed"]))
        else:
            groups.append(summary.replicate(result, job.labels))
    return results, groups


def _baseline(plan: Study, jobs: list[Job]) -> Baseline | None:
    """What the study's `baseline` names: a policy, a cluster, a battery, a route or a parameter's value."""
    if plan.baseline is None:
        return None
    known = []
    for axis in ("policy", "cluster", "battery", "route", *plan.parameters):
        if axis in jobs[0].labels:
            labels = dict.fromkeys(job.labels[axis] for job in jobs)
            known += [Baseline(axis, label) for label in labels]
    if isinstance(plan.baseline, dict):
        wanted = {axis: studyfile.label(value) for axis, value in plan.baseline.items()}
        found = [own for own in known if {own.axis: own.label} == wanted]
    else:
        found = [own for own in known if own.label == studyfile.label(plan.baseline)]
    if not found:
        raise unknown("baseline", plan.baseline, [str(own.label) for own in known])
    if len(found) > 1:
        example = {found[0].axis: found[0].label}
        raise InputError(
            f"the baseline could be of {found[0].axis} or {found[1].axis}; write it as {example}"
        )
    return found[0]


def _savings(table: pd.DataFrame, plan: Study, baseline: Baseline) -> pd.DataFrame:
    """Paired savings against the baseline. Seeds and dates are the replicates."""
    axis, label = baseline
    if table.empty or not 0 < (table[axis] == label).mean() < 1:  # failures left nothing to compare
        return pd.DataFrame()
    measures = table.select_dtypes("number").columns
    if plan.measure not in measures:
        raise unknown("measure", plan.measure, measures)
    over = [name for name in ("seed", "start_at") if name in table and name != axis]
    axes = [
        name for name in (*studyfile.INPUTS, *plan.parameters) if name in table and name not in [axis, *over]
    ]
    by = [name for name in axes if table[name].nunique() > 1]
    return savings.paired(table, plan.measure, label, by, axis, over)


def _save_savings(found: pd.DataFrame, measure: str, baseline: Baseline, files: OwnFiles) -> str:
    """Save the savings and a plot of them, and return them as text."""
    from wattbook.reporting import plots

    title = f"Saving in {measure} against {baseline.axis} {baseline.label} (%)"
    shown = found
    if found["low"].notna().any():
        title += ", with 95 % intervals"
    else:
        shown = found.drop(columns=["low", "high"])
    with files.writing("savings.csv") as path:
        storing.save_table(found, path)
    with files.writing("savings.png") as path:
        plots.save_savings(found[:MOST_PLOTTED], title, path)
    return f"{title}\n{shown.to_string(float_format='{:.3g}'.format, na_rep='-')}"
