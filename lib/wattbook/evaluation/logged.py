"""A run beside what the real cluster logged: the jobs' waits, and their nodes' energy."""

import numpy as np
import pandas as pd

from wattbook.battery import JOULES_PER_KWH
from wattbook.core import workload
from wattbook.core.cluster import Cluster
from wattbook.core.hardware import gpus_w
from wattbook.core.schedule import Schedule, floats, integers
from wattbook.evaluation import accounting, metering

TOLERANCE_S = 600.0  # a simulated wait this close to the logged one counts as agreeing with it


def waits(schedule: Schedule, tasks: pd.DataFrame) -> pd.DataFrame:
    """The `logged` and the `simulated` wait in seconds, for each task that has both and that took any time."""
    logged_s = workload.column(tasks, "logged_start", np.nan) - workload.column(tasks, "submit", np.nan)
    both = pd.DataFrame({"logged": logged_s, "simulated": floats(schedule.outcomes, "wait_s")})
    return both[workload.column(tasks, "duration", np.nan) > 0].dropna()


def energy(schedule: Schedule, tasks: pd.DataFrame, cluster: Cluster) -> pd.DataFrame:
    """For each task whose energy was logged, that `logged_kwh` and our `node_kwh`. For the others both are 0.

    Slurm measures whole nodes, so `node_kwh` is all that the task's servers drew while it ran, with their GPUs and
    without cooling. Where jobs share a node, both figures count it once for each job. A task that runs partly
    outside the window has that share less of its logged energy.
    """
    rows = schedule.placements
    task = integers(rows, "task")
    ledger = accounting.ledger_of(schedule, cluster)
    above_idle_w = metering.above_idle_gpu_w(rows, cluster)
    gpu_rises_w = np.zeros(len(ledger.time))
    gpu_rises_w[ledger.first] = above_idle_w
    gpu_rises_w[ledger.last] = -above_idle_w
    watts = ledger.server_w + gpu_rises_w.cumsum()
    so_far_j = np.append(0, np.cumsum(watts[:-1] * np.diff(ledger.time)))

    metered_s = ledger.end - ledger.start
    idle_gpus_w = gpus_w(cluster.hardware().servers, 0.0)[integers(rows, "server")]
    node_j = so_far_j[ledger.last] - so_far_j[ledger.first] + idle_gpus_w * metered_s
    whole_s = np.bincount(task, floats(rows, "end") - floats(rows, "start"), len(tasks))
    in_window = np.bincount(task, metered_s, len(tasks)) / np.where(whole_s > 0, whole_s, 1)
    logged_kwh = workload.column(tasks, "logged_kwh", 0)
    node_kwh = np.bincount(task, node_j, len(tasks)) / JOULES_PER_KWH
    return pd.DataFrame({"logged_kwh": logged_kwh * in_window, "node_kwh": node_kwh * (logged_kwh > 0)})
