"""Readers, the wind kernel, start-up, sweeps and notebooks."""

import os
from functools import partial
from itertools import product

import pandas as pd
from timing import WATTBOOK, alone, best, process, row

import wattbook as wb
from cases import common_job, servers
from wattbook import warmup
from wattbook.reporting import notebooks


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


def real_files(folder):
    def find(dataset, pattern):
        return wb.datasets.find(dataset, pattern)[0]

    for what, read in {
        "Google's parts 0 to 13": wb.datasets.google_tasks,
        "Alibaba's first 50,000 rows": wb.datasets.alibaba_day,
        "the KTH log, SWF": partial(wb.read_workload, find("swf", "KTH*")),
        "the Phillips log, `sacct`": partial(wb.read_workload, find("sacct", "xdmod_phillips*")),
        "the SURF week, OpenDC": partial(wb.read_workload, find("surf", "tasks.parquet")),
        "World Cup requests, a series": partial(wb.read_series, wb.datasets.worldcup_file(), "rate"),
    }.items():
        row(f"reading {what}", *best(read, turns=2), f"{len(read()):,} rows kept")


def wind(folder):
    setup = "tasks = wb.generate_month({0}).eval('estimate = duration\\nuse_estimate = use')\n"
    setup += "cluster, wind = wb.read_cluster('wind').resized({0}), wb.generate_wind(99, start='2015-04-30')"
    setup += ".power_w * {0} / 500"
    statement = "wb.meter(wb.simulate(tasks, cluster, {!r}, supply=wind).schedule, cluster, supply=wind)"
    for machines, name in product((500, 5000), ("cb", "cp-a", "align-wind", "n-cp-a", "follow-wind")):
        seconds, gb = alone(setup.format(machines), statement.format(name))
        row(f"`{name}`, a month of {machines:,} machines, metered", seconds, f"{gb:.1f} GB")


def start_up(folder):
    common_job(1000).to_csv(folder / "jobs.csv", index=False)
    wb.generate_site("germany", days=9).carbon.rename("carbon (gCO2/kWh)").to_csv(folder / "carbon.csv")
    small = partial(process, WATTBOOK, "simulate", folder / "jobs.csv")
    row("`wattbook --help`", *best(process(WATTBOOK, "--help")))
    (usual,) = best(small(env=os.environ | {warmup.SETTING: "0"}))
    row("a small `simulate`", usual)
    fresh = os.environ | {"WATTBOOK_CACHE": str(folder)}
    for what, options in {
        "": [],
        ", with `--baseline`": ["--baseline"],
        ", with `--queue easy`": ["--queue", "easy"],
        ", with a carbon file": ["--carbon", folder / "carbon.csv", "--start-at", "2023-01-03"],
    }.items():
        (seconds,) = best(small(*options, env=fresh), turns=1)
        row(f"the first ever{what}", seconds, f"{seconds / usual:.1f}× a later one")
    row("the first that compiles", *best(small(env=fresh | {warmup.SETTING: "0"}), turns=1))


def sweeps(folder):
    (folder / "study.yml").write_text("workloads: [jobs.parquet]\npolicies: [first-fit]\nseeds: 1000")
    for count in (40_000, 160_000):
        common_job(count).to_parquet(folder / "jobs.parquet")
        sweep = partial(process, WATTBOOK, "sweep", folder / "study.yml", "--out")
        one, two = best(*(sweep(folder / f"{count}-{n}", "--workers", n) for n in (1, 2)), turns=1)
        row(f"1,000 runs of {count:,} tasks on two cores", two, f"{one / two:.2f}× one core")


def overhead(folder):
    """Runs so small that the whole time is an upper limit on the overhead."""
    from distributed import LocalCluster

    study = {"workloads": [common_job(10)], "clusters": [servers(2, 32)], "policies": ["first-fit"]}
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        sweep = partial(wb.sweep, scheduler=cluster.scheduler_address)
        sweep(study | {"seeds": 20}, folder / "warm")
        (seconds,) = best(partial(sweep, study | {"seeds": 1000}, folder / "out"), turns=1)
    row("1,000 tiny runs on Dask, two workers", seconds, f"{seconds:.1f} ms a run in all")
    (seconds,) = best(partial(wb.sweep, study | {"seeds": 1000}, folder / "local", workers=2), turns=1)
    row("1,000 tiny runs on two local cores", seconds, f"{seconds:.1f} ms a run in all")


def quick_notebooks(folder):
    for name in notebooks.bundled():
        row(
            f"`reproduce {name} --quick`",
            *best(process(WATTBOOK, "reproduce", name, "--quick", "--out", folder), turns=1),
        )
