import numpy as np
import pandas as pd
import pytest

import wattbook as wb


def native(month, folder):
    """Write a generated month as Google would, in three parts. Machine 104 leaves and comes back."""
    month = month.assign(submit=month.submit + 600)
    usage = month.reset_index().explode("usage")
    start = (1e6 * (usage.submit + 300 * usage.groupby("index").cumcount())).astype(int)
    usage = pd.DataFrame(
        {
            "time": start,
            "end": start + 300_000_000,
            "job": usage.job,
            "index": usage["index"],
            "machine": 100 + usage.machine,
            "cpu": usage.usage,
        }
    )
    endings = [(0, 0), (0, 1), (month.duration, np.where(month.undisturbed, 4, 5))]
    events = pd.concat(
        pd.DataFrame(
            {
                "time": (1e6 * (month.submit + after)).astype(int),
                "missing": "",
                "job": month.job,
                "index": month.index,
                "machine": "",
                "event": event,
            }
        ).assign(user="u", level=month.latency * 3 // 2, priority=0, cpu=0.1, memory=0, disk=0, apart=0)
        for after, event in endings
    )
    machines = pd.DataFrame(
        [(0, 100 + m, 0, "p", 1, 1) for m in range(5)] + [(9, 104, 1, "p", 1, 1), (10, 104, 0, "p", 1, 1)]
    ).rename(columns={0: "time"})
    for name, table in {"task_usage": usage, "task_events": events, "machine_events": machines}.items():
        (folder / name).mkdir()
        for part, rows in enumerate(np.array_split(np.arange(len(table)), 3)):
            table.sort_values("time", kind="stable").iloc[rows].to_csv(
                folder / name / f"part-{part:05}.csv.gz", header=False, index=False
            )


def test_a_generated_month_survives_the_native_format(tmp_path):
    month = wb.generate_month(5, 1, start=0)
    native(month, tmp_path)
    read, kept = wb.read_usage(tmp_path, 4), month[month.machine < 4]
    columns = ["duration", "machine", "latency", "undisturbed", "use"]
    np.testing.assert_allclose(
        *(t.sort_values(["submit", "use"])[columns].astype(float) for t in (read, kept)), rtol=1e-5
    )
    energy = [wb.simulate(tasks, "wind", "original").summary().total_kwh for tasks in (read, kept)]
    assert energy[0] == pytest.approx(energy[1], rel=1e-6)
    assert wb.left_out(read).rows.tolist() == [month.duration[month.machine == 4].sum() / 300]
    assert wb.read_usage(tmp_path, 2, seed=1).equals(wb.read_usage(tmp_path, 2, seed=1))
    with pytest.raises(wb.InputError, match="1 to the 4 undisturbed"):
        wb.read_usage(tmp_path, 5)


def test_every_real_usage_row_is_read_or_counted(real):
    rows = pd.read_csv(real("google-2011/task_usage/part-00000-first10k.csv.gz"), header=None)
    changes = pd.read_csv(real("google-2011/machine_events/part-00000-of-00001.csv.gz"), header=None)
    steady = changes.groupby(1)[0].max().eq(0)
    tasks, ours = wb.read_usage(real("google-2011"), steady.sum()), rows[rows[4].map(steady)]
    seconds = (
        (ours[1] - ours[0])
        .groupby([ours[2], ours[3], ours[4]])
        .transform(lambda lengths: lengths / lengths.sum())
    )
    assert tasks.use.sum() == pytest.approx(seconds @ ours[5], rel=1e-5)
    assert wb.left_out(tasks).rows.sum() == len(rows) - len(ours)
