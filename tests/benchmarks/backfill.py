"""EASY backfilling against FIFO, on logs of several shapes."""

from functools import partial

import numpy as np
import pandas as pd
from timing import best, row

import wattbook as wb
from cases import servers

NODES = 1024
CORES = 8


def bursts(count=200_000, nodes=NODES, load=None, widest=1024, wide=0.02, least_estimate=1):
    """Bursts of 200 jobs of one core, but for a `wide` share. They come over 22 days, or so as to offer this load."""
    rng = np.random.default_rng(0)
    duration = rng.lognormal(np.log(3000), 1.5, count).round() + 1
    widths = 2 ** rng.integers(5, int(np.log2(widest)) + 1, count)
    cores = np.where(rng.random(count) < wide, widths, 1)
    span_s = 22 * 86400 if load is None else duration @ cores / (load * nodes * CORES)
    submit = np.sort(rng.uniform(0, span_s, count // 200)).round().repeat(200)
    estimate = duration * rng.uniform(least_estimate, 20, count)
    tasks = pd.DataFrame({"submit": submit, "duration": duration, "cores": cores, "estimate": estimate})
    return tasks, servers(nodes, CORES)


def like_a_log(load):
    """Jobs up to the whole machine, with time limits from a short menu, so that many are expected to end together."""
    tasks, cluster = bursts(448_000, load=load, widest=NODES * CORES, wide=0.002)
    limits = 3600.0 * np.array([1, 4, 12, 24, 72, 168, 720, 1e5])
    return tasks.assign(estimate=limits[np.searchsorted(limits, tasks.estimate)]), cluster


def memory_bound(wide=0.02):
    tasks, _ = bursts(load=0.9, wide=wide)
    for_each_core = np.random.default_rng(1).lognormal(np.log(5), 0.8, len(tasks)).clip(max=32)
    memory = np.where(tasks.cores > 1, 2 * tasks.cores, for_each_core)
    return tasks.assign(memory=memory), servers(NODES, CORES, memory=32)


def with_gpus(wide=0.02):
    tasks, _ = bursts(load=0.9, wide=wide)
    has_gpu = (np.random.default_rng(1).random(len(tasks)) < 0.3) & (tasks.cores == 1)
    plain = servers(NODES - 64, CORES, partition="cpu")["servers"]
    gpu = servers(64, CORES, partition="gpu", gpus=4, gpu_idle_w=50, gpu_peak_w=300)["servers"]
    tasks = tasks.assign(gpus=has_gpu.astype(float), partition=np.where(has_gpu, "gpu", "cpu"))
    return tasks, {"servers": plain + gpu}


def tiled(folder, pattern, cluster, copies):
    """A real log, so many times in a row."""
    (file,) = wb.datasets.find(folder, pattern)
    log = wb.read_workload(file).filter(["submit", "duration", "cores", "estimate"])
    span_s = log.submit.max() - log.submit.min()
    tiles = [log.assign(submit=log.submit + copy * span_s) for copy in range(copies)]
    return pd.concat(tiles, ignore_index=True), cluster


SHAPES = {
    "200,000 jobs in bursts": bursts,
    "load 0.7": partial(bursts, load=0.7),
    "load 2": partial(bursts, load=2),
    "like a log, load 0.7": partial(like_a_log, 0.7),
    "like a log, load 2": partial(like_a_log, 2),
    "some estimates too short": partial(bursts, load=1, least_estimate=0.2),
    "bound by memory": memory_bound,
    "GPUs and partitions": with_gpus,
    "KTH SP2, 8 times": partial(tiled, "swf", "KTH*", servers(100, 1), 8),
    "NASA iPSC, 10 times, on 64 cores": partial(tiled, "swf", "NASA*", servers(8, 8), 10),
    "a Slurm log, 40 times": partial(tiled, "sacct", "xdmod_phillips*", servers(16, 16), 40),
    "a tenth of the jobs and nodes": partial(bursts, 20_000, 128, 1),
    "ten times the jobs and nodes": partial(bursts, 2_000_000, 10 * NODES, 1),
    "bound by memory, no wide jobs": partial(memory_bound, 0),
    "GPUs and partitions, no wide jobs": partial(with_gpus, 0),
    "load 2, a wide job in 5,000": partial(bursts, load=2, wide=0.0002),
}


def backfilling(folder):
    for name, make in SHAPES.items():
        tasks, cluster = make()
        run = partial(wb.simulate, tasks, wb.read_cluster(cluster), "auto")
        easy_s, fifo_s = best(partial(run, queue="easy"), run, turns=2)
        row(f"EASY with `auto`: {name}", easy_s, f"{easy_s / fifo_s:.1f} times FIFO's time")
