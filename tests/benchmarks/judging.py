"""Bounds, the audit and forecasts, each at a tenth of its usual size, at that size and at ten times it."""

import os
import sys
from functools import partial

from timing import best, process, row

import wattbook as wb
from cases import common_job, servers

SCALES = (0.1, 1, 10)


def scaled(what, make, turns=2):
    """`make` takes a scale and returns the function to time."""
    make(0.05)()
    small, usual, large = (best(make(scale), turns=turns)[0] for scale in SCALES)
    row(what, usual, f"a tenth: {small:.2g} s; tenfold: {large:.2g} s")


def bounds(folder):
    def placed(scale):
        return wb.simulate(common_job(int(200_000 * scale)), servers(int(600 * scale), 32), "first-fit")

    def placement(scale):
        run = placed(scale)
        return partial(wb.energy_bound, run.schedule, run.cluster)

    def audit(scale):
        run = placed(scale)
        return partial(wb.audit, run.schedule, run.tasks, run.cluster)

    def deadlines(scale):
        return partial(wb.deadline_bound, wb.generate_bags(int(1000 * scale), 240), wb.read_cluster("dvs"))

    def shifting(scale):
        tasks, cluster = wb.generate_month(100, 3 * scale), wb.read_cluster("wind").resized(100)
        wind = wb.generate_wind(99, start="2015-04-30").power_w / 5
        schedule = wb.simulate(tasks, cluster, "cb").schedule
        return partial(wb.shifting_bound, schedule, tasks, cluster, 21600, supply=wind)

    scaled("`bound_kwh`, 200,000 tasks", placement)
    scaled("`audit`, 200,000 tasks", audit)
    scaled("`deadline_bound`, 1,000 jobs", deadlines)
    scaled("`shifting_bound`, 3 days of 100 machines", shifting)


def forecasts(folder):
    """In a process with an empty cache, so that everything trains."""
    fresh = {"WATTBOOK_CACHE": str(folder), "PYTHONPATH": os.pathsep.join(sys.path)}
    print(process(sys.executable, __file__, env=os.environ | fresh)(), end="")


def train():
    history = wb.generate_month(500, 10, 1, "2015-04-01")
    turbine = wb.generate_wind(400, start="2014-05-01")

    def median(scale):
        return partial(wb.forecast.by_median, history, wb.generate_month(int(500 * scale), 3))

    def network(scale):
        tasks = wb.generate_month(100, 1)
        return partial(wb.forecast.by_network, history, tasks, int(15_000 * scale), 1)

    def svr(scale):
        return partial(wb.forecast.svr, turbine, "2015-05-01", 3, every=round(60 / scale))

    scaled("`by_median`, 3 days of 500 machines", median)
    scaled("`by_network`, an epoch on 15,000 samples", network, turns=1)
    scaled("`svr`, 800 samples", svr, turns=1)


if __name__ == "__main__":
    train()
