"""The queueing formulas, a simulated loss queue and the DVS kernel, against their peers."""

from functools import partial

import numpy as np
import pandas as pd
from timing import best, row

import wattbook as wb
from cases import servers


def queueing(folder):
    from pyworkforce.queuing import ErlangC

    rng = np.random.default_rng(0)
    for size in (10, 10_000, 1_000_000):
        loads = np.maximum(size + rng.normal(0, 4, 10**6) * size**0.5, 0)
        (seconds,) = best(partial(wb.queueing.loss_probability, loads, size, 20))
        row(f"a million losses on {size:,} servers", seconds)
    peer = ErlangC(transactions=9900, aht=1, asa=1, interval=1)
    ours, theirs = best(
        lambda: wb.queueing.erlang_c(9900, 10_000), lambda: peer.waiting_probability(10_000), turns=200
    )
    row("one Erlang C on 10,000 servers", ours, f"{theirs / ours:.1f}× pyworkforce")
    row(
        "sizing every minute of 87 days",
        *best(partial(wb.queueing.fewest_servers, rng.lognormal(5, 2, 87 * 1440), 1e-6, 5)),
    )


def loss_queue(folder):
    import ciw

    def ours(count=200_000):
        rng = np.random.default_rng(0)
        tasks = pd.DataFrame(
            {
                "submit": rng.exponential(1 / 9, count).cumsum(),
                "duration": rng.exponential(1, count),
                "cores": 1,
            }
        )
        return wb.simulate(tasks, servers(1, 10), queue_limit=20).summary()

    def theirs():
        rates = [ciw.dists.Exponential(9)], [ciw.dists.Exponential(1)]
        network = ciw.create_network(
            arrival_distributions=rates[0],
            service_distributions=rates[1],
            number_of_servers=[10],
            queue_capacities=[20],
        )
        ciw.Simulation(network).simulate_until_max_customers(200_000, method="Arrive")

    fast, slow = best(ours, theirs, turns=2)
    row("M/M/10/30, 200,000 customers", fast, f"{slow / fast:.0f}× Ciw")


def deadlines(folder):
    for jobs, count, turns in ((1000, 32, 7), (100_000, 1024, 1)):
        tasks, cluster = wb.generate_bags(jobs, 240 * 32 / count), wb.read_cluster("dvs").resized(count)
        for name in ("edf-dvs", "pshare-dvs", "edf-mix"):
            wb.simulate(tasks[:100_000], cluster, name)  # a large run has a kernel of its own to compile
            (seconds,) = best(lambda given=(tasks, cluster, name): wb.simulate(*given).summary(), turns=turns)
            row(f"`{name}`, {jobs:,} jobs on {count:,} processors", seconds)
