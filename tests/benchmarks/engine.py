"""The event engine against the tuned SimPy model."""

import sys
from functools import partial

import numpy as np
import pandas as pd
import simpy_model
from timing import WATTBOOK, alone, best, process, row

import wattbook as wb
from cases import POLICIES, common_job, servers


def summary(tasks, cluster, policy, **options):
    return wb.simulate(tasks, cluster, policy, **options).summary()


def common(folder):
    cluster = wb.read_cluster(servers(3000, 32))
    (folder / "c.yml").write_text(str(servers(3000, 32)))
    for stretch, seed in [(1, 1), (14, 1), (5, 7)]:
        tasks = common_job(stretch=stretch, seed=seed)
        name = f"common job, seed {seed}, durations × {stretch}"
        ours = partial(summary, tasks, cluster, "first-fit")
        theirs = partial(simpy_model.first_fit_kwh, *(tasks[name].tolist() for name in tasks))
        assert abs(ours().total_kwh / theirs() - 1) < 1e-9
        fast, slow = best(ours, theirs)
        row(f"{name}, library", fast, f"{slow / fast:.1f}× SimPy")
        tasks.to_csv(folder / "jobs.csv", index=False)
        ours = process(
            WATTBOOK, "simulate", folder / "jobs.csv", "--cluster", folder / "c.yml", "--policy", "first-fit"
        )
        fast, slow = best(ours, process(sys.executable, simpy_model.__file__, folder / "jobs.csv"))
        row(f"{name}, whole command", fast, f"{slow / fast:.1f}× SimPy")


def around_the_loop(folder):
    """A thousand tasks on a cluster that is checked for each run, and the summary alone of a million."""
    tasks = common_job(1000)
    theirs = partial(simpy_model.first_fit_kwh, *(tasks[name].tolist() for name in tasks), 30)
    fast, slow = best(partial(summary, tasks, servers(30, 32), "first-fit"), theirs, turns=200)
    row("1,000 tasks, with the cluster as a dict", fast, f"{slow / fast:.1f}× SimPy")

    tasks = common_job(stretch=5, seed=7)
    hours = pd.date_range(0, periods=24 * 30, freq="h", tz="UTC")
    carbon = pd.Series(np.random.default_rng(0).uniform(50, 500, len(hours)), hours)
    runs = {
        "without waits": wb.simulate(tasks, servers(3000, 32), "first-fit"),
        "with waits and deadlines": wb.simulate(
            tasks.assign(deadline=tasks.submit + 3 * tasks.duration), servers(600, 32), "first-fit"
        ),
        "with a carbon series": wb.simulate(tasks, servers(3000, 32), "first-fit", carbon=carbon),
    }
    # `until` gives a schedule that has yet to be sorted.
    times = best(*(lambda run=run: run.until(run.schedule.end).summary() for run in runs.values()))
    for name, seconds in zip(runs, times, strict=True):
        row(f"the summary of a million tasks, {name}", seconds, f"{seconds / times[0]:.1f}× the first")


def tenfold(folder):
    setup = "tasks, cluster = cases.common_job({0} * 10**6), cases.servers({0} * 3000, 32)"
    (one, _), (ten, gb) = (
        alone(setup.format(n), "wb.simulate(tasks, cluster, 'first-fit').summary()") for n in (1, 10)
    )
    row("10 million tasks on 30,000 servers", ten, f"{ten / one:.1f}× the time of 1 million, {gb:.2f} GB")


def policies(folder):
    tasks, cluster = wb.datasets.google_tasks(), wb.read_cluster("eats")
    for name in [*POLICIES, "auto-batch"]:
        (seconds,) = best(partial(summary, tasks, cluster, name))
        row(f"`{name}`, real Google tasks", seconds, f"{len(tasks) / seconds / 1e6:.2f} million tasks/s")
