"""A generated month, written as Google wrote its trace."""

import numpy as np
import pandas as pd

SUBMIT, SCHEDULE, FINISH, KILL = 0, 1, 4, 5
ADD, REMOVE = 0, 1


def write_trace(month, folder, steady):
    """Write a month that starts at second 0, in three parts a table. Machines from `steady` up leave and come back."""
    month = month.assign(submit=month.submit + 600)
    tables = {
        "task_usage": _usage(month),
        "task_events": _events(month),
        "machine_events": _machines(month.machine.max() + 1, steady),
    }
    for name, table in tables.items():
        (folder / name).mkdir(parents=True)
        table = table.sort_values("time", kind="stable")
        for part, rows in enumerate(np.array_split(np.arange(len(table)), 3)):
            table.iloc[rows].to_csv(folder / name / f"part-{part:05}.csv.gz", header=False, index=False)


def _usage(month):
    rows = month.reset_index().explode("usage")
    start = (1e6 * (rows.submit + 300 * rows.groupby("index").cumcount())).astype(int)
    return pd.DataFrame(
        {
            "time": start,
            "end": start + 300_000_000,
            "job": rows.job,
            "index": rows["index"],
            "machine": 100 + rows.machine,
            "cpu": rows.usage,
        }
    )


def _events(month):
    steps = [(0, SUBMIT), (0, SCHEDULE), (month.duration, np.where(month.undisturbed, FINISH, KILL))]
    return pd.concat(
        pd.DataFrame(
            {
                "time": (1e6 * (month.submit + after_s)).astype(int),
                "missing": "",
                "job": month.job,
                "index": month.index,
                "machine": "",
                "event": event,
                "user": "u" + month.user.astype(str),
                "class": month.latency * 3 // 2,
                "priority": (12 - month.priority).astype(int),
                "cpu": month.cores,
            }
        ).assign(memory=0, disk=0, apart=0)
        for after_s, event in steps
    )


def _machines(count, steady):
    rows = [(0, 100 + m, ADD) for m in range(count)]
    rows += [(time, 100 + m, event) for m in range(steady, count) for time, event in [(9, REMOVE), (10, ADD)]]
    return pd.DataFrame(rows, columns=["time", "machine", "event"]).assign(platform="p", cpu=1, memory=1)
