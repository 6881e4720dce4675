"""The event engine against the tuned SimPy model."""

import sys
from functools import partial

import simpy_model
from timing import WATTBOOK, alone, best, process, row

import wattbook as wb
from cases import POLICIES, common_job, servers


def summary(tasks, cluster, policy, **options):
    return wb.simulate(tasks, cluster, policy, **options).summary()


def common(folder):
    cluster = wb.read_cluster(servers(3000, 32))
    (folder / "c.yml").write_text(str(servers(3000, 32)))
    for stretch in (1, 14):
        tasks = common_job(stretch=stretch)
        ours = partial(summary, tasks, cluster, "first-fit")
        theirs = partial(simpy_model.first_fit_kwh, *(tasks[name].tolist() for name in tasks))
        assert abs(ours().total_kwh / theirs() - 1) < 1e-9
        fast, slow = best(ours, theirs)
        row(f"common job, durations × {stretch}, library", fast, f"{slow / fast:.1f}× SimPy")
        tasks.to_csv(folder / "jobs.csv", index=False)
        ours = process(
            WATTBOOK, "simulate", folder / "jobs.csv", "--cluster", folder / "c.yml", "--policy", "first-fit"
        )
        fast, slow = best(ours, process(sys.executable, simpy_model.__file__, folder / "jobs.csv"))
        row(f"common job, durations × {stretch}, whole command", fast, f"{slow / fast:.1f}× SimPy")


def tenfold(folder):
    setup = "tasks, cluster = cases.common_job({0} * 10**6), cases.servers({0} * 3000, 32)"
    (one, _), (ten, gb) = (
        alone(setup.format(n), "wb.simulate(tasks, cluster, 'first-fit').summary()") for n in (1, 10)
    )
    row("10 million tasks on 30,000 servers", ten, f"{ten / one:.1f}× the time of 1 million, {gb:.2f} GB")


def policies(folder):
    tasks, cluster = wb.datasets.google_tasks(), wb.read_cluster("eats")
    for name in ["auto", *POLICIES]:
        (seconds,) = best(partial(summary, tasks, cluster, name))
        row(f"`{name}`, real Google tasks", seconds, f"{len(tasks) / seconds / 1e6:.2f} million tasks/s")
