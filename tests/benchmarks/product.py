"""Readers, the wind kernel, start-up, sweeps and notebooks."""

import os
from functools import partial

import pandas as pd
from timing import WATTBOOK, alone, best, process, row

import wattbook as wb
from cases import common_job
from wattbook import notebooks


def readers(folder):
    tasks = common_job()
    tasks.to_csv(folder / "comma.csv", index=False)
    tasks.to_csv(folder / "semicolon.csv", index=False, sep=";", decimal=",")
    tasks.assign(submit=pd.to_datetime(1.7e9 + tasks.submit.round(), unit="s")).to_csv(
        folder / "dates.csv", index=False
    )
    tasks.to_parquet(folder / "plain.parquet")
    for file in sorted(folder.iterdir()):
        (seconds,) = best(partial(wb.read_workload, file), turns=2)
        row(f"reading {file.name}", seconds, f"{1 / seconds:.1f} million rows/s")
    row(
        "reading Google's parts 0 to 13",
        *best(wb.datasets.google_tasks, turns=2),
        "2.6 million events, gzipped",
    )


def wind(folder):
    setup = "tasks = wb.generate_month({0}).eval('estimate = duration\\nuse_estimate = use')\n"
    setup += "cluster, wind = wb.read_cluster('wind').resized({0}), wb.generate_wind(99, start='2015-04-30')"
    setup += ".power_w * {0} / 500"
    statement = "wb.meter(wb.simulate(tasks, cluster, {!r}, supply=wind).schedule, cluster, supply=wind)"
    for name, machines in (("cb", 500), ("cp-a", 500), ("n-cp-a", 500), ("cb", 5000)):
        seconds, gb = alone(setup.format(machines), statement.format(name))
        row(f"`{name}`, a month of {machines:,} machines, metered", seconds, f"{gb:.1f} GB")


def start_up(folder):
    common_job(1000).to_csv(folder / "jobs.csv", index=False)
    small = partial(process, WATTBOOK, "simulate", folder / "jobs.csv")
    row("`wattbook --help`", *best(process(WATTBOOK, "--help")))
    row("a small `simulate`", *best(small()))
    row(
        "the first ever, with compiling",
        *best(small(env=os.environ | {"WATTBOOK_CACHE": str(folder)}), turns=1),
    )


def sweeps(folder):
    common_job(40_000).to_parquet(folder / "jobs.parquet")
    (folder / "study.yml").write_text("workloads: [jobs.parquet]\npolicies: [first-fit]\nseeds: 1000")
    runs = (
        process(WATTBOOK, "sweep", folder / "study.yml", "--out", folder / f"out{n}", "--workers", n)
        for n in (1, 2)
    )
    one, two = best(*runs, turns=1)
    tasks, cluster = common_job(40_000), wb.read_cluster("eats")
    (bare,) = best(lambda: [wb.simulate(tasks, cluster, "first-fit").summary() for _ in range(100)], turns=2)
    row(
        "a study of 1,000 runs on two cores",
        two,
        f"{one / two:.2f}× one core; {one - 10 * bare:.1f} ms of overhead a run",
    )


def quick_notebooks(folder):
    for name in notebooks.bundled():
        row(
            f"`reproduce {name} --quick`",
            *best(process(WATTBOOK, "reproduce", name, "--quick", "--out", folder), turns=1),
        )
