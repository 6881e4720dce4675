"""Workloads and clusters that several test files use."""

import numpy as np
import pandas as pd
from hypothesis import strategies as st

POLICIES = [
    "first-fit",
    "best-fit",
    "round-robin",
    "efficient-first",
    "tech-1",
    "tech-2",
    "eats",
    "pcpb",
    "auto",
]


def jobs(*rows, **columns):
    return pd.DataFrame(rows, columns=["submit", "duration", "cores"], dtype=float).assign(**columns)


def servers(count=2, cores=4, **more):
    return {"servers": [{"count": count, "cores": cores, "idle_w": 100, "peak_w": 300} | more]}


def cluster_of_the_docs(count=4, **changes):
    kind = {"count": count, "cores": 32, "memory": 256, "idle_w": 150, "peak_w": 450, "sleep_w": 10}
    return {"cooling": {"pue": 1.4}, "servers": [kind | {"boot_s": 120, "idle_timeout_s": 600} | changes]}


def common_job(count=1_000_000, stretch=1, seed=1):
    rng = np.random.default_rng(seed)
    submit = np.sort(rng.uniform(0, 86400, count)).round(6)
    duration = np.minimum(rng.lognormal(np.log(60), 1.5, count), 21600).round(6)
    return pd.DataFrame(
        {"submit": submit, "duration": duration * stretch, "cores": rng.integers(1, 5, count)}
    )


def random_case(seed):
    """A small workload and cluster with many ties in time, using a random subset of the features."""
    rng = np.random.default_rng(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    def kind():
        idle = pick(1000, 3000, 9000) + int(rng.integers(500))
        peak = idle + int(rng.integers(1, 9000))
        curve = pick(
            {"idle_w": idle, "peak_w": peak},
            {"idle_w": idle, "peak_w": peak, "curve": "fan"},
            {"polynomial": [idle, 900, -700, 4000]},
            {"table": {0: idle, 0.3: idle + 70, 0.55: peak + 100, 1: peak + 9000}},
        )
        return curve | {
            "count": pick(1, 2, 3, 5),
            "cores": pick(1, 2, 4, 6.5),
            "memory": pick(None, 4, 16),
            "storage": pick(None, None, 10),
            "speed": pick(1, 1, 2, 0.5),
            "sleep_w": pick(0, 12),
            "idle_timeout_s": pick(0, 0, 20, 300),
            "boot_s": pick(0, 0, 30),
            "switch_on_j": pick(0, 7000),
            "switch_off_j": pick(0, 5000),
        }

    fans = {"air_handler": {"idle_w": 100, "peak_w": 3000, "fan_rate": 0.66}, "switch_j": 9000}
    kinds = [kind() for _ in range(pick(1, 2, 3))]
    cluster = {
        "servers": kinds,
        "modules": min(pick(1, 2, 3), sum(kind["count"] for kind in kinds)),
        "cooling": pick(None, {"pue": 1.4}, {"cop": 4} | fans, {"k": 5e-4}, {"k": 5e-4, "cop": 5} | fans),
    }
    count = pick(1, 8, 40, 40)
    tasks = pd.DataFrame(
        {
            "submit": 10.0 * rng.integers(5, pick(8, 90), count),
            "duration": rng.choice([0, 10, 20, 50, 130, 400, 77.7], count),
            "cores": rng.choice([0.1, 0.2, 0.3, 0.7, 1, 1, 2, 4, 9], count).clip(
                max=max(k["cores"] for k in kinds)
            ),
        }
    )
    optional = {
        "estimate": rng.uniform(1, 300, count),
        "memory": rng.choice([0, 0.1, 3, 6], count),
        "storage": rng.choice([0, 6], count),
        "priority": rng.integers(1, 4, count),
        "timeout": rng.choice([np.nan, 15, 100], count),
    }
    size = sum(kind["count"] for kind in kinds)
    patterns = pd.DataFrame(
        {"n": [*rng.integers(0, size + 1, 7), size], "start": np.cumsum(rng.choice([10, 20, 130], 8))}
    )
    options = {
        "queue": pick("fifo", "fifo", "priority"),
        "queue_limit": pick(None, None, 0, 3),
        "awake": pick("on-demand", "on-demand", "on-demand", "always", patterns, patterns),
        "ranking": rng.permutation(size),
        "seed": seed,
    }
    if not isinstance(options["awake"], pd.DataFrame):
        del options["ranking"]
    return tasks.assign(**{name: values for name, values in optional.items() if pick(0, 1)}), cluster, options


def gpu_case(seed):
    """`random_case`, with GPUs, their levels, partitions and threads in random combinations."""
    tasks, cluster, options = random_case(seed)
    rng = np.random.default_rng([seed, 19])
    for number, kind in enumerate(cluster["servers"]):
        if rng.random() < 0.6:
            kind |= {"gpus": int(rng.choice([1, 4])), "gpu_idle_w": 310 + 7 * number, "gpu_peak_w": 2900}
            if rng.random() < 0.5:
                kind["gpu_levels"] = {0.5: 1000, 0.8: 1900, 1: 2900}
        if rng.random() < 0.6:
            kind["partition"] = [["a"], ["b"], ["a", "b"]][rng.integers(3)]
        if rng.random() < 0.2:
            kind["threads"] = 2
    names = sorted({name for kind in cluster["servers"] for name in kind.get("partition", ["other"])})
    tasks["gpus"] = rng.choice([np.nan, 0, 0, 0.3, 0.5, 1, 1], len(tasks))
    tasks["partition"] = rng.choice([*names, None], len(tasks))
    return tasks, cluster, options


seeds = st.integers(0, 2**31)
