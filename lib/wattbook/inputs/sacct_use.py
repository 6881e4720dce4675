"""How many of its CPUs a Slurm job really used, from its TotalCPU."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

# Slurm may miss the CPU time of a step's child processes if a signal ends the step.
KILLED = r"(?i)^(CANCELLED|TIMEOUT|OUT_OF_ME|NODE_FAIL|PREEMPTED|REQUEUED|DEADLINE)"


def killed_jobs(rows: pa.Table) -> list[str]:
    """The jobs that were killed, or that had a step killed. The step `extern` does no work, and does not count."""
    if not {"state", "totalcpu"} <= set(rows.column_names):
        return []
    names = rows["jobid"].filter(pc.match_substring_regex(rows["state"], KILLED))
    names = names.filter(pc.invert(pc.ends_with(names, ".extern")))
    return pc.replace_substring_regex(names, r"\..*", "").to_pylist()


def with_use(tables: list[pd.DataFrame], killed: set[str]) -> tuple[list[pd.DataFrame], list[str]]:
    """The tasks with the column `use`, and a note on it. It is empty where TotalCPU is zero or may be too low."""
    if not any(tasks["logged_cpu_s"].notna().any() for tasks in tables):
        return tables, []
    killed_names = pa.array(killed, pa.large_string())
    # These three are core seconds: held by all jobs, held by those whose use is known, and used by the latter.
    held_s = 0.0
    measured_s = 0.0
    used_s = 0.0
    over_allocation = 0
    changed = []
    for tasks in tables:
        was_killed = pc.is_in(pa.array(tasks["job"], pa.large_string()), killed_names)
        is_measured = ~np.asarray(was_killed) & (tasks["duration"] > 0)
        mean_cpus = (tasks["logged_cpu_s"] / tasks["duration"]).where(is_measured)
        use = np.minimum(mean_cpus, tasks["cores"])
        changed.append(tasks.assign(use=use))

        core_s = tasks["duration"] * tasks["cores"]
        held_s += core_s.sum()
        measured_s += core_s[use.notna()].sum()
        used_s += (use * tasks["duration"]).sum()
        over_allocation += (mean_cpus > tasks["cores"]).sum()
    if not measured_s:
        return tables, [
            "TotalCPU is not used, since every job that has one was killed, and it may then be too low."
        ]

    note = (
        f"Power and work done follow TotalCPU for {100 * measured_s / held_s:.3g} % of the core hours held, "
        f"of which jobs used {100 * used_s / measured_s:.3g} %."
    )
    if measured_s < held_s:
        note += " Jobs that have none, or were killed so that it may be too low, count as fully busy."
    if over_allocation:
        note += f" {over_allocation:,} job(s) show more than their allocation, and count as using just that."
    return changed, [f"{note} total_cpu=False (--no-total-cpu) turns this off."]
