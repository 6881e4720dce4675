"""Run the benchmarks, or those named, and print the rows of docs/benchmarks.md: run.py [NAME]..."""

import logging
import sys
import tempfile
from pathlib import Path

sys.path += [str(Path(__file__).parent.parent), str(Path(sys.prefix, "peers"))]

import backfill
import deferring
import engine
import judging
import learning
import models
import product
import shapes
import supplying

import wattbook as wb
from wattbook import warmup

BENCHMARKS = [engine.common, engine.tenfold, engine.policies, shapes.shapes, shapes.sizes, shapes.own_policy]
BENCHMARKS += [backfill.backfilling, engine.around_the_loop]
BENCHMARKS += [models.queueing, models.loss_queue, models.deadlines, product.wind]
BENCHMARKS += [judging.bounds, judging.forecasts, product.readers, product.real_files, product.start_up]
BENCHMARKS += [
    supplying.vessim,
    supplying.sizing,
    supplying.routing,
    supplying.battery_plan,
    deferring.deferral,
]
BENCHMARKS += [learning.environment, product.sweeps, product.overhead, product.quick_notebooks]

if __name__ == "__main__":
    logging.getLogger("wattbook").setLevel(logging.ERROR)
    warmup.budget_s = 0.0  # or small inputs might be timed as plain Python
    known = {benchmark.__name__: benchmark for benchmark in BENCHMARKS}
    if strange := set(sys.argv[1:]) - set(known):
        sys.exit(f"no benchmark {strange.pop()}; choose from {', '.join(known)}")
    for name in sys.argv[1:] or known:
        with tempfile.TemporaryDirectory() as folder:
            try:
                known[name](Path(folder))
            except wb.InputError as error:
                print(f"{name} skipped: {error}", file=sys.stderr)
