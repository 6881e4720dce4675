"""`wattbook sweep`: a study's runs, each stored as soon as it ends, and then set side by side."""

import json
import logging
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import BaseModel, ValidationError

from wattbook import progress
from wattbook.core import storing, yamlfile
from wattbook.core.ownership import OwnFiles, in_the_way
from wattbook.errors import InputError, unknown
from wattbook.evaluation import savings, summary
from wattbook.experiments import studies, studyfile
from wattbook.experiments import workers as working
from wattbook.experiments.studyfile import Job, Study

FORMAT = 1
RESULTS = "results.csv"
SAVINGS = ["savings.csv", "savings.png"]
Baseline = tuple[str, Any]  # an axis of the study, and a label on it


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
    """Run a study, from a file or a dict of the same keys, and return its table. Runs stored in `out` are reused.

    `scheduler` is the address of a Dask scheduler, and `workers` the number of local processes otherwise.
    If runs fail, the others are still run and saved, and an `InputError` then lists the failures.
    """
    if scheduler and workers:
        raise InputError("--workers counts local processes, so give it without --scheduler")
    out = Path(out)
    plan = yamlfile.build(Study, study) if isinstance(study, dict) else yamlfile.read(Study, Path(study))
    jobs, shared = studyfile.jobs(plan, Path() if isinstance(study, dict) else Path(study).parent)
    baseline = _baseline(plan, jobs)
    files = OwnFiles(out, [RESULTS, *SAVINGS], _is_from_a_sweep)
    files.refuse_others([RESULTS, *SAVINGS] if baseline else [RESULTS])
    if (out / "runs").is_file():
        raise in_the_way(out / "runs")

    stored, failures = _run_what_is_missing(jobs, shared, out / "runs", scheduler, workers)
    done = [job for job in jobs if job.key in stored]
    if plan.notebook:
        rows = [stored[job.key].rows for job in done]
    else:
        done = _long_enough(done, stored, shared, baseline)
        if again := [job for job in done if job.key not in stored]:
            longer, more_failures = _run_what_is_missing(again, shared, out / "runs", scheduler, workers)
            stored |= longer
            failures += more_failures
        done = [job for job in done if job.key in stored]
        rows = [[figures] for figures in summary.on_common_windows(*_results(done, stored, shared, baseline))]
    table = studies.tidy(zip((job.labels for job in done), rows, strict=True))
    with files.writing(RESULTS) as path:
        storing.save_table(table, path)
    found = _savings(table, plan, baseline) if baseline else pd.DataFrame()
    for stale in SAVINGS:
        files.remove(stale)
    if baseline and len(found):
        table.attrs["savings"] = _save_savings(found, plan.measure, baseline, files)
    if failures:
        heading = (
            f"{len(failures):,} of {len({job.key for job in jobs}):,} runs failed; the rest are in {out}"
        )
        raise InputError("\n".join([heading, *sorted(failures)]))
    return table


def _run_what_is_missing(
    jobs: list[Job], shared: dict[str, Any], folder: Path, scheduler: str | None, workers: int | None
) -> tuple[dict[str, Stored], list[str]]:
    """Every run that has succeeded, now or earlier, by its key; and a line for each failure."""
    distinct = {job.key: job for job in jobs}
    stored = {key: run for key in distinct if (run := _read_run(folder / f"{key}.json"))}
    todo = [job for key, job in distinct.items() if key not in stored]
    if stored:
        logging.getLogger("wattbook").warning("%d of %d runs are stored already.", len(stored), len(distinct))
    failures = []
    outcomes = (
        working.on_dask(todo, shared, scheduler)
        if scheduler and todo
        else working.locally(todo, shared, workers)
    )
    with (
        closing(outcomes),
        progress.shown(progress.Work("sweep", len(distinct), "runs", done=len(stored))) as work,
    ):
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


def _read_run(path: Path) -> Stored | None:
    """A stored run, or None if it has not been run or its file is damaged."""
    content = storing.read_json(path)
    if isinstance(content.get("format"), int) and content["format"] > FORMAT:
        raise InputError(f"{path}: written in format {content['format']} by a later Wattbook")
    try:
        run = Stored.model_validate(content)
    except ValidationError:
        return None
    return run if run.rows else None


def _is_from_a_sweep(path: Path) -> bool:
    """Whether an output is ours, going by its content and the runs that are stored beside it."""
    runs = [run for file in path.parent.glob("runs/*.json") if (run := _read_run(file))]
    if not runs:
        return False
    if path.suffix == ".png":
        table = path.with_suffix(".csv")
        return (
            b"Software\0Matplotlib" in path.read_bytes()[:200] and table.is_file() and _is_from_a_sweep(table)
        )
    try:
        table = pd.read_csv(path, float_precision="round_trip")
    except ValueError:
        return path.read_bytes() == b"\n"  # what a sweep leaves when every run fails
    labels = {name for run in runs for name in run.labels}
    if path.name != RESULTS:
        figures = [name for name in table if name not in labels]
        return figures[:3] == ["mean", "low", "high"] and set(figures[3:]) <= {"work_pct", "note"}
    rows = [run.labels | row for run in runs for row in run.rows]
    if len(table) > len(rows) or not labels & set(table) or not set(table) <= labels.union(*rows):
        return False
    return "total_kwh" not in table or bool(
        table["total_kwh"].isin([row.get("total_kwh") for row in rows]).all()
    )


def _long_enough(
    jobs: list[Job], stored: dict[str, Stored], shared: dict[str, Any], baseline: Baseline | None
) -> list[Job]:
    """The simulations, with a longer one in place of each that cannot be carried on to the end of its common window."""
    results, groups = _results(jobs, stored, shared, baseline)
    ends = summary.common_ends(results, groups)
    return [
        job if result.reaches(end) else studyfile.until(job, end)
        for job, result, end in zip(jobs, results, ends, strict=True)
    ]


def _results(
    jobs: list[Job], stored: dict[str, Stored], shared: dict[str, Any], baseline: Baseline | None
) -> tuple[list[summary.Result], list]:
    """Each simulation's result, and the group of runs that it is compared with."""
    results = []
    for job in jobs:
        run = stored[job.key]
        rest = run.rest and partial(summary.Rest, *run.rest)
        given = studyfile.series_of(job, shared)
        results.append(summary.Result(run.rows[0], run.workload, run.may_go_on or bool(rest), rest, given))
    if baseline and baseline[0] == "start_at":  # the dates are what is compared, so they share one length
        groups: list = [
            (result.workload, job.labels["seed"]) for result, job in zip(results, jobs, strict=True)
        ]
    else:
        groups = [summary.replicate(result, job.labels) for result, job in zip(results, jobs, strict=True)]
    return results, groups


def _baseline(plan: Study, jobs: list[Job]) -> Baseline | None:
    """The axis and the label to compare with: a policy, or else a cluster or a parameter's value."""
    if plan.baseline is None:
        return None
    axes = [
        name for name in ("policy", "cluster", "battery", "route", *plan.parameters) if name in jobs[0].labels
    ]
    known = [(axis, label) for axis in axes for label in dict.fromkeys(job.labels[axis] for job in jobs)]
    if isinstance(plan.baseline, dict):
        wanted = {axis: studyfile.label(value) for axis, value in plan.baseline.items()}
        found = [pair for pair in known if dict([pair]) == wanted]
    else:
        found = [pair for pair in known if pair[1] == studyfile.label(plan.baseline)]
    if len(found) > 1:
        raise InputError(
            f"the baseline could be of {found[0][0]} or {found[1][0]}; write it as {dict(found[:1])}"
        )
    if not found:
        raise unknown("baseline", plan.baseline, [str(label) for _, label in known])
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

    title = f"Saving in {measure} against {baseline[0]} {baseline[1]} (%)"
    shown = found
    if found["low"].notna().any():
        title += ", with 95 % intervals"
    else:
        shown = found.drop(columns=["low", "high"])
    with files.writing("savings.csv") as path:
        storing.save_table(found, path)
    with files.writing("savings.png") as path:
        plots.save_savings(found[:60], title, path)
    return f"{title}\n{shown.to_string(float_format='{:.3g}'.format, na_rep='-')}"
