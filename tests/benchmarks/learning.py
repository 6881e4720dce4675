"""How many steps a second the Gymnasium environment takes on a hundred servers, with its resets."""

import time

import numpy as np
import pandas as pd

import wattbook as wb

DAY = 86400
SERVER = {"count": 100, "cores": 32, "idle_w": 150, "peak_w": 450, "sleep_w": 10, "boot_s": 120}
CLUSTER = {"servers": [SERVER], "cooling": {"pue": 1.4}}
STEPS = 40_000


def day_of(count):
    """So many tasks in a day, of 1 to 8 cores, that keep about half of the cores busy."""
    rng = np.random.default_rng(1)
    cores = rng.choice([1, 2, 4, 8], count)
    duration = rng.lognormal(0, 1, count)
    duration *= 0.5 * 3200 * DAY / (duration @ cores)
    submit = np.sort(rng.uniform(0, DAY, count))
    return pd.DataFrame({"submit": submit, "duration": duration.clip(max=6 * 3600), "cores": cores})


def steps_a_second(env):
    """In CPU time, for an agent that keeps 40 to 100 servers awake and releases work at random."""
    actions = np.random.default_rng(0).uniform([-0.2, -1], 1, (STEPS, 2)).astype(np.float32)
    began = time.process_time()
    env.reset(seed=0)
    for action in actions:
        if env.step(action)[2]:
            env.reset()
    return STEPS / (time.process_time() - began)


def environment(folder):
    year = wb.generate_site("germany")
    dates = pd.date_range("2023-02-01", "2023-12-20")
    by_carbon = {"objective": "carbon", "carbon": year.carbon, "start_at": dates}
    every_series = by_carbon | {"price": year.price, "supply": 20_000 * year.solar}
    cases = {
        "10,000 tasks a day": (day_of(10_000), {}),
        "30,000 tasks a day": (day_of(30_000), {}),
        "30,000 tasks a day, carbon on dates of a year": (day_of(30_000), by_carbon),
        "30,000 tasks a day, carbon, price and supply": (day_of(30_000), every_series),
        "10,000 tasks a day, a tick of five minutes": (day_of(10_000), {"control_s": 300}),
        "300,000 tasks a day": (day_of(300_000), {}),
    }
    for name, (tasks, options) in cases.items():
        env = wb.make_env(tasks, CLUSTER, **options)
        rate = max(steps_a_second(env) for _ in range(2))
        print(f"| environment of 100 servers, {name} | {rate:,.0f} steps/s | |", flush=True)
