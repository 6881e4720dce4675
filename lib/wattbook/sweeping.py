"""`wattbook sweep`: a study's runs on local cores or on Dask, each stored as soon as it ends."""

import json
import logging
import os
import signal
from collections.abc import Generator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
from joblib import wrap_non_picklable_objects
from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor
from tqdm import tqdm

from wattbook import storing, studies, studyfile, yamlfile
from wattbook.errors import InputError, unknown
from wattbook.studyfile import Job, Study

FORMAT = 1
Outcome = tuple[Job, list[dict] | str]  # a run's rows, or why it failed
_shared: dict[str, Any] = {}  # a local worker's copy of the inputs


def sweep(
    study: str | Path | dict[str, Any],
    out: str | Path,
    scheduler: str | None = None,
    workers: int | None = None,
) -> pd.DataFrame:
    """Run a study, from a file or a dict of the same keys, and return its table. Runs stored in `out` are reused.

    If runs fail, the others are still run and saved, and an `InputError` then lists the failures.
    """
    out, folder = Path(out), Path() if isinstance(study, dict) else Path(study).parent
    plan = yamlfile.build(Study, study) if isinstance(study, dict) else yamlfile.read(Study, Path(study))
    jobs, shared = studyfile.jobs(plan, folder)
    baseline = _baseline(plan, jobs)
    if (out / "results.csv").exists() and not (out / "runs").is_dir():
        raise InputError(f"{out / 'results.csv'} is in the way of the results; choose another --out")
    (out / "runs").mkdir(parents=True, exist_ok=True)

    rows = {job.key: _stored(out / "runs" / f"{job.key}.json") for job in jobs}
    todo, failures = list({job.key: job for job in jobs if rows[job.key] is None}.values()), []
    if len(todo) < len(rows):
        logging.getLogger("wattbook").warning(
            "%d of %d runs are stored already.", len(rows) - len(todo), len(rows)
        )
    running = _on_dask(todo, shared, scheduler) if scheduler and todo else _locally(todo, shared, workers)
    with closing(running):
        for job, result in tqdm(
            running, "runs", len(rows), initial=len(rows) - len(todo), unit="run", disable=None
        ):
            if isinstance(result, str):
                failures.append(
                    f"  {', '.join(f'{name}={label}' for name, label in job.labels.items())}: {result}"
                )
                continue
            rows[job.key] = result
            with storing.replacing(out / "runs" / f"{job.key}.json") as partial:
                partial.write_text(
                    json.dumps({"format": FORMAT, "labels": job.labels, "rows": result}), encoding="utf-8"
                )

    table = studies.tidy((job.labels, rows[job.key]) for job in jobs if rows[job.key] is not None)
    storing.save_table(table, out / "results.csv")
    _compare(table, plan, baseline, out)
    if failures:
        raise InputError(
            f"{len(failures):,} of {len(rows):,} runs failed; the rest are in {out}\n"
            + "\n".join(sorted(failures))
        )
    return table


def _stored(path: Path) -> list[dict] | None:
    try:
        stored = json.loads(path.read_text(encoding="utf-8"))
    except (FileNotFoundError, ValueError):  # not run yet, or cut short by a crash of the machine
        return None
    if stored["format"] > FORMAT:
        raise InputError(f"{path}: written in format {stored['format']} by a later Wattbook")
    return stored["rows"]


def _attempt(job: Job, *inputs: Any) -> list[dict] | str:
    """Run a job with these inputs, or with those that this worker was given when it started."""
    try:
        return job.function(*inputs or map(_shared.get, job.inputs), **job.values)
    except Exception as error:
        return str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"


def _keep(shared: dict[str, Any]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the driver stops its workers
    _shared.update(shared)


def _locally(jobs: list[Job], shared: dict[str, Any], workers: int | None) -> Generator[Outcome, None, None]:
    workers = min(workers or os.cpu_count() or 1, len(jobs))
    if workers <= 1:
        yield from ((job, _attempt(job, *map(shared.get, job.inputs))) for job in jobs)
        return
    # The timeout ends workers whose driver was killed.
    pool = ProcessPoolExecutor(
        workers, timeout=10, initializer=_keep, initargs=(wrap_non_picklable_objects(shared, False),)
    )
    try:
        # Few are handed over at a time: loky cannot shut down cleanly with a backlog.
        left, futures = iter(jobs), dict[Future, Job]()
        while futures := futures | {
            pool.submit(_attempt, job): job for job in islice(left, 2 * workers - len(futures))
        }:
            for done in wait(futures, return_when=FIRST_COMPLETED).done:
                yield futures.pop(done), "its worker died" if done.exception() else done.result()
    except BrokenProcessPool:
        raise InputError(
            "a worker died, perhaps out of memory; run again to resume, with fewer --workers"
        ) from None
    finally:
        pool.shutdown(kill_workers=True)


def _on_dask(jobs: list[Job], shared: dict[str, Any], address: str) -> Generator[Outcome, None, None]:
    try:
        import dask
        import distributed
    except ImportError:
        raise InputError('--scheduler needs Dask: pip install ".[dask]"') from None
    try:
        client = distributed.Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"no Dask scheduler answers at {address}: {error}") from None
    with client:
        client.wait_for_workers(1)
        # Inputs go as tasks, which the scheduler can redo. Scattered data may die with a single worker.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):
            sent = {
                name: client.submit(lambda held=value: held, pure=False) for name, value in shared.items()
            }
        futures = {client.submit(_attempt, job, *map(sent.get, job.inputs), pure=False): job for job in jobs}
        for done, result in distributed.as_completed(
            futures, loop=client.loop, with_results=True, raise_errors=False
        ):
            yield futures[done], result if done.status == "finished" else "every worker that tried it died"


def _baseline(plan: Study, jobs: list[Job]) -> tuple[str, Any] | None:
    """The axis and the label to compare with: a policy, or else a cluster or a parameter's value."""
    if plan.baseline is None:
        return None
    axes = ["policy", "cluster", *plan.parameters]
    known = [(axis, label) for axis in axes for label in dict.fromkeys(job.labels[axis] for job in jobs)]
    found = [pair for pair in known if plan.baseline in (pair[1], dict([pair]))]
    if len(found) > 1:
        raise InputError(
            f"the baseline could be of {found[0][0]} or {found[1][0]}; write it as {dict(found[:1])}"
        )
    if not found:
        raise unknown("baseline", plan.baseline, [str(label) for _, label in known])
    return found[0]


def _compare(table: pd.DataFrame, plan: Study, baseline: tuple[str, Any] | None, out: Path) -> None:
    """Save paired savings against the baseline, and a plot of them."""
    for stale in ("savings.csv", "savings.png"):
        (out / stale).unlink(missing_ok=True)
    if not baseline or table.empty:
        return
    axis, label = baseline
    if not 0 < (table[axis] == label).mean() < 1:  # failures left nothing to compare
        return
    if plan.measure not in table:
        raise unknown("measure", plan.measure, table.columns)
    from wattbook import plots

    axes = ["workload", "cluster", "policy", *plan.parameters]
    by = [name for name in axes if name != axis and table[name].nunique() > 1]
    savings = studies.paired(table, plan.measure, label, by, axis)
    storing.save_table(savings, out / "savings.csv")
    title = f"Saving in {plan.measure} against {axis} {label} (%), with 95 % intervals"
    table.attrs["savings"] = f"{title}\n{savings.to_string(float_format='{:.3g}'.format)}"
    plots.save_savings(savings[:60], title, out / "savings.png")
