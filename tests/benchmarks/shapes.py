"""Shapes that nothing was tuned for, and every policy at three sizes."""

from functools import partial

import numpy as np
import pandas as pd
import simpy_model
from engine import summary
from timing import best, row

import wattbook as wb
from cases import POLICIES, common_job, servers


def dense_hour():
    (file,) = wb.datasets.find("alibaba-2018-hour", "spar_1h_instances.csv*")
    table = pd.read_csv(file, header=None, usecols=[0, 4, 5], names=["submit", "duration", "cores"]).dropna()
    return (
        table.assign(cores=np.ceil(table.cores / 100).clip(1, 32)).query("duration > 0").sort_values("submit")
    )


def shapes(folder):
    """The SimPy model knows one kind of server, so where all differ it gets as many identical ones."""
    unlike = {
        "servers": [
            servers(1, 32, peak_w=300 + n / 10)["servers"][0]
            for n in np.random.default_rng(0).permutation(3000)
        ]
    }
    cases = {
        "1,000 tasks": (partial(common_job, 1000), servers(30, 32)),
        "saturated, with a long queue": (partial(common_job, 200_000), servers(10, 32)),
        "a burst of 100,000": (lambda: common_job(100_000).assign(submit=0.0), servers(3000, 32)),
        "100,000 servers": (partial(common_job, 300_000, 1000), servers(100_000, 32)),
        "3,000 servers, all different": (partial(common_job, 200_000, 14), unlike),
        "the dense Alibaba hour": (dense_hour, servers(3000, 32)),
    }
    for name, (make, cluster) in cases.items():
        tasks, cluster = make().astype(float), wb.read_cluster(cluster)
        peer = partial(simpy_model.first_fit_kwh, *(tasks[column].tolist() for column in tasks), cluster.size)
        ours = {
            policy: partial(summary, tasks, cluster, policy)
            for policy in ("first-fit", "efficient-first", "auto")
        }
        slow, *fast = best(peer, *ours.values(), turns=1 if len(tasks) > 10**6 else 2 + 10**5 // len(tasks))
        row(
            name,
            fast[0],
            ", ".join(f"{policy} {slow / seconds:.1f}×" for policy, seconds in zip(ours, fast, strict=True))
            + " SimPy",
        )


def sizes(folder):
    """The fleet and the load grow together."""
    cases = [
        (wb.generate_workload(hours=6, scale=scale), wb.read_cluster("eats").resized(int(3000 * scale)))
        for scale in (0.1, 1, 10)
    ]
    for name in [*POLICIES, "auto-batch"]:
        runs = [partial(summary, *case, name) for case in cases]
        runs[0]()
        small, usual, large = best(*runs, turns=1)
        row(
            f"`{name}`, {len(cases[1][0]):,} generated tasks",
            usual,
            f"a tenth: {small:.2g} s; tenfold: {large:.2g} s",
        )


def own_policy(folder):
    def tightest(task, servers, state):
        best = wb.first_fit(task, servers, state)
        for s in wb.awake_servers(state):
            if wb.fits(task, servers[s]) and servers[s].free_cores < servers[best].free_cores:
                best = s
        return best

    mine, built_in = best(
        *(partial(summary, common_job(300_000, 3), servers(3000, 32), p) for p in (tightest, "best-fit"))
    )
    row("a user's best fit", mine, f"{mine / built_in:.1f}× the built-in's time")

    month = wb.generate_month(500, 8)
    month = month.assign(estimate=1.1 * month.duration, use_estimate=0.9 * month.use)
    cases = {
        "event": {"tasks": wb.generate_workload(hours=6), "cluster": "eats"},
        "deadline": {"tasks": wb.generate_bags(), "cluster": "dvs"},
        "slot": {
            "tasks": month,
            "cluster": "wind",
            "supply": wb.generate_wind(40, start="2015-04-30").power_w,
        },
    }
    for name in ["first-fit", "auto", "tech-2", "eats", "pcpb", "edf-dvs", "pshare-dvs", "cp-a", "n-cp-a"]:
        cell = {"__name__": "__main__"}
        exec(wb.source(name), cell)
        case = cases[cell["mine"].engine]
        mine, built_in = best(
            *(lambda p=p, case=case: wb.simulate(policy=p, **case).summary() for p in (cell["mine"], name))
        )
        row(f"a pasted {name}", mine, f"{mine / built_in:.1f}× the built-in's time")
