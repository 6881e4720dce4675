"""Compile the slowest kernels once before the tests, or else each of their workers would compile them for itself."""

from concurrent.futures import ProcessPoolExecutor

import wattbook as wb
from wattbook import warmup
from wattbook.teaching import launching


def event_engine(**options):
    """The event engine has a compiled form with and without EASY, and with and without the further questions."""
    warmup.budget_s = 0.0
    wb.simulate(wb.generate_workload(scale=0.001), "eats", "first-fit", **options)


if __name__ == "__main__":
    with ProcessPoolExecutor(2) as pool:
        jobs = [
            pool.submit(launching.compile_kernels),
            pool.submit(event_engine, queue="easy", power_cap_w=1e9),
            pool.submit(event_engine, queue="easy"),
            pool.submit(event_engine, power_cap_w=1e9),
        ]
    for job in jobs:
        job.result()
