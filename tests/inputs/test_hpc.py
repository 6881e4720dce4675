"""SWF, sacct and OpenDC."""

import gzip

import numpy as np
import pandas as pd
import pytest

import wattbook as wb
from cases import cluster_of_the_docs

SWF = "; UnixStartTime: 1000\n\n1 0 5 60 4 -1 -1 4 90 1048576 1 7 1 -1 -1 -1 -1 -1\n"
SWF += "2 9 -1 -1 -1 -1 -1 8 90 -1 5 7 1 -1 -1 -1 -1 -1\n"
SACCT = """JobID|JobName|User|Submit|Start|End|Elapsed|Timelimit|NNodes|NCPUS|ReqMem|State
1|a|b|ann|2024-01-01T01:00:00|2024-01-01T01:00:05|2024-01-02T02:00:05|1-01:00:00|UNLIMITED|2|8|4Gn|CANCELLED by 5
1.batch|batch||2024-01-01T01:00:05|2024-01-01T01:00:05|2024-01-01T02:00:05|01:00:00||1|4||COMPLETED
2|x|bob|2024-01-01T01:01:00|2024-01-01T01:01:00|2024-01-01T01:01:30|00:30.000|10:00|1|2|512Mc|REQUEUED
2|x|bob|2024-01-01T01:02:00|2024-01-01T01:02:00|2024-01-01T01:03:00|00:01:00|10:00|1|2|3G|COMPLETED
2|x|bob|2024-01-01T01:02:00|2024-01-01T01:02:00|2024-01-01T01:03:00|00:01:00|10:00|1|2|3G|COMPLETED
3_[1-9%2]|x|bob|2024-01-01T01:02:00|None|2024-01-01T01:03:00|00:00:00|10:00|1|1|3G|CANCELLED by 5
4|x|bob|2024-01-01T01:02:00|2024-01-01T01:02:00|Unknown|00:30:00|10:00|1|2|3G|RUNNING
"""


def test_swf(write):
    tasks = wb.read_workload(write(SWF, "log.txt"))
    assert tasks[["submit", "duration", "cores", "estimate", "memory", "user"]].to_numpy().tolist() == [
        [1000, 60, 4, 90, 4, 7]
    ]
    assert wb.left_out(tasks).rows.to_dict() == {"no submission or run time": 1}
    with pytest.raises(wb.InputError, match=r"line 4: .*18 fields"):
        wb.read_workload(write(SWF[:-9]))


@pytest.mark.parametrize(
    "text",
    [
        SACCT,
        SACCT.replace("\n", "|\r\n"),
        SACCT.replace("a|b", "a").replace("|", ";").lower().replace("t0", "T0"),
    ],
)
def test_sacct_steps_requeues_arrays_and_unfinished_jobs(write, text):
    tasks = wb.read_workload(write(text), timezone="Europe/Paris")
    assert list(tasks.submit - 1704067200) == [0, 60, 120]
    assert tasks[["duration", "cores", "nodes", "memory"]].to_numpy().tolist() == [
        [90_000, 8, 2, 8],
        [30, 2, 1, 1],
        [60, 2, 1, 3],
    ]
    assert list(tasks.estimate.fillna(0)) == [0, 600, 600]
    assert wb.left_out(tasks).to_numpy().tolist() == [[1, 4], [1, 0], [1, 1], [1, pytest.approx(1 / 30)]]


def test_the_default_sacct_output_is_answered_with_the_command_to_run(write):
    with pytest.raises(wb.InputError, match="--parsable2"):
        wb.read_workload(
            write("       JobID    JobName  AllocCPUS      State\n------------ ----\n1 a 2 COMPLETED\n")
        )


def test_opendc_use_is_metered_step_by_step(tmp_path):
    table = {
        "id": ["a"],
        "submission_time": [5000],
        "duration": [80_000],
        "cpu_count": 4,
        "cpu_capacity": 8000,
        "mem_capacity": 2 * 2**20,
    }
    pd.DataFrame(table).to_parquet(tmp_path / "tasks.parquet")
    pd.DataFrame({"id": "a", "duration": 30_000, "cpu_usage": [8000, 2000, 4000]}).to_parquet(
        tmp_path / "fragments.parquet"
    )
    tasks = wb.read_workload(tmp_path)
    assert (tasks.submit[0], tasks.memory[0], list(tasks.usage[0])) == (5, 2, [4, 1, 2])
    run = wb.simulate(tasks, {"servers": [{"count": 2, "cores": 2, "idle_w": 100, "peak_w": 300}]})
    assert run.summary().total_kwh * 3.6e6 == pytest.approx(2 * (30 * 300 + 30 * 150 + 20 * 200))
    assert wb.audit(run.schedule, tasks, run.cluster) == []


@pytest.mark.parametrize("flag", [{"deferrable": [True, False]}, {"nature": ["deferrable", None]}])
def test_opendc_deadlines_and_deferral_are_honoured_and_parents_reported(tmp_path, flag):
    table = {"id": [1, 2], "submission_time": 5000, "duration": 9000, "cpu_count": 1, "cpu_capacity": 9.0}
    table |= {"mem_capacity": 1, "deadline": [60_000, -1], "parents": [[], [1]], "gpu_count": [0, 400]}
    pd.DataFrame(table | flag).to_parquet(tmp_path / "tasks.parquet")
    tasks = wb.read_workload(tmp_path)
    assert (list(tasks.deadline.fillna(0)), list(tasks.latency)) == ([60, 0], [0, 2])
    said = repr(wb.simulate(tasks, "eats"))
    assert "1 task(s) have parents" in said
    assert "1.0 GPU hours" in said


def test_real_opendc_memory_fits_its_machines(real):
    tasks = wb.read_workload(real("bitbrains"))
    assert wb.simulate(tasks, cluster_of_the_docs(50)).summary().rejected == 0
    assert tasks.memory[1] == 254 / 1024  # a whole number of MiB only if the file is in KiB


@pytest.mark.parametrize(
    ("name", "count"), [("NASA-iPSC-1993-3.1-cln", 18_239), ("KTH-SP2-1996-2.1-cln", 28_476)]
)
def test_real_swf(real, name, count):
    tasks, table = (
        wb.read_workload(real(f"swf/{name}.swf.gz")),
        np.loadtxt(real(f"swf/{name}.swf.gz"), comments=";"),
    )
    assert len(tasks) + wb.left_out(tasks).rows.sum() == count
    assert tasks.duration @ tasks.cores == table[:, 3].clip(0) @ np.where(
        table[:, 4] > 0, table[:, 4], table[:, 7]
    ).clip(0)


def test_real_sacct(real):
    assert len(wb.read_workload(real("sacct/slurm2sql_parsable2_header_steps.txt"))) == 1
    assert (
        len(wb.read_workload(real("sacct/xdmod_job_arrays_parsable2_noheader.log"))) == 1 + 3 + 2 + 4 + 4 + 9
    )
    file = real("sacct/xdmod_phillips_parsable2_noheader.log.gz")
    tasks, rows = (
        wb.read_workload(file),
        [line.split("|") for line in gzip.decompress(file.read_bytes()).decode().splitlines()],
    )
    core_hours = (
        sum(pd.Timedelta(row[14].replace("-", " days ")).total_seconds() * int(row[18]) for row in rows)
        / 3600
    )
    assert len(tasks) + wb.left_out(tasks).rows.sum() == 4285
    assert tasks.duration @ tasks.cores / 3600 + wb.left_out(tasks).core_hours.sum() == pytest.approx(
        core_hours
    )


def test_sacct_with_every_cell_quoted(tmp_path):
    rows = ["JobID|Submit|Start|End|NCPUS", "7|2024-01-01T00:00:00|2024-01-01T00:01:00|2024-01-01T00:03:00|4"]
    (tmp_path / "log.txt").write_text("".join('"' + row.replace("|", '"|"') + '"\n' for row in rows))
    tasks = wb.read_workload(tmp_path / "log.txt")
    assert tasks[["submit", "duration", "cores"]].to_numpy().tolist() == [[1704067200, 120, 4]]


def test_slurms_flag_for_memory_per_cpu_is_not_memory(tmp_path):
    stamps = "2024-01-01T00:00:00|2024-01-01T00:01:00|2024-01-01T00:03:00"
    (tmp_path / "log.txt").write_text(
        f"JobID|Submit|Start|End|NCPUS|NNodes|ReqMem\n7|{stamps}|8|1|2147486648Mn\n"
    )
    assert list(wb.read_workload(tmp_path / "log.txt").memory) == [24000 / 1024]
