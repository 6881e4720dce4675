"""Slurm's fields, as its manual defines them, and rows that are odd."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import wattbook as wb
from cases import cluster_of_the_docs
from wattbook.inputs import sacct_rows

JOB = {
    "JobID": "1",
    "Submit": "2024-01-01T00:00:00",
    "Start": "2024-01-01T02:00:00",
    "End": "2024-01-01T07:00:00",
    "NCPUS": "8",
}
NEW_YEAR = 1704067200


def log(*changes, delimiter="|"):
    """A row for each change to the usual job. A field that is None is left out."""
    rows = [JOB | {"JobID": str(number)} | change for number, change in enumerate(changes)]
    names = [name for name, value in rows[0].items() if value is not None]
    return "".join(
        delimiter.join(line) + "\n" for line in [names, *([row[name] for name in names] for row in rows)]
    )


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"Eligible": "2024-01-01T01:30:00"}, {"release": NEW_YEAR + 5400}),
        ({"ElapsedRaw": "3600", "TimelimitRaw": "90"}, {"duration": 3600, "estimate": 5400}),
        ({"ElapsedRaw": "3,600", "ConsumedEnergyRaw": "3.6E+09"}, {"duration": 3600, "logged_kwh": 1000}),
        ({"Suspended": "04:00:00"}, {"duration": 3600}),
        ({"AllocNodes": "2", "Partition": "long"}, {"nodes": 2, "partition": "long"}),
        (
            {"NCPUS": None, "AllocTRES": "billing=9,cpu=6,mem=62.50G,node=3"},
            {"cores": 6, "memory": 62.5, "nodes": 3},
        ),
        ({"ReqMem": "1Gc", "AllocTRES": "cpu=8,mem=16384M"}, {"memory": 16}),
        ({"AllocTRES": "cpu=8,gres/gpu=2"}, {"gpus": 2}),
        ({"AllocTRES": "cpu=8,gres/gpu:a100=3,gres/gpu=3,gres/gpumem=80G"}, {"gpus": 3}),
        ({"AllocTRES": "gres/gpu:a100=1,gres/gpu:1g.5gb=2,gres/gpuutil=90"}, {"gpus": 3}),
        ({"NNodes": "2", "ReqGRES": "gpu:v100:2"}, {"gpus": 4}),
        ({"NNodes": "2", "AllocGRES": "gpu:3"}, {"gpus": 3}),
        ({"TotalCPU": "01:15.500", "ConsumedEnergy": "7.20M"}, {"logged_cpu_s": 75.5, "logged_kwh": 2}),
        (
            {"TotalCPU": "2-00:00:00", "ConsumedEnergyRaw": "1800000"},
            {"logged_cpu_s": 172_800, "logged_kwh": 0.5},
        ),
        (
            {name: str(NEW_YEAR + 60 * n) for n, name in enumerate(["Submit", "Start", "End"])},
            {"submit": NEW_YEAR},
        ),
    ],
)
@pytest.mark.parametrize("delimiter", ["|", "^|^", ";"])
def test_a_field(write, fields, expected, delimiter):
    assert (
        wb.read_workload(write(log(fields, delimiter=delimiter))).iloc[0][list(expected)].to_dict()
        == expected
    )


def test_what_was_not_measured_is_absent(write):
    fields = {"TotalCPU": "00:00:00", "ConsumedEnergyRaw": "18446744073709551614", "Eligible": "Unknown"}
    tasks = wb.read_workload(write(log(fields | {"TimelimitRaw": "Partition_Limit"})))
    assert list(tasks) == ["submit", "duration", "cores", "job", "logged_wait"]


def test_a_job_is_not_started_before_it_was_eligible(write):
    tasks = wb.read_workload(write(log({"Eligible": "2024-01-01T01:30:00"})))
    assert wb.simulate(tasks, "eats").summary().mean_wait_s == 5400


def test_jobs_that_an_older_slurm_cancelled_while_pending_are_left_out(write):
    pending = {"Start": JOB["End"], "State": "CANCELLED by 7"}
    for state in ("COMPLETED", None):
        tasks = wb.read_workload(write(log({"State": state}, pending | {"JobID": "7_[1-50]"})))
        assert (len(tasks), wb.left_out(tasks).rows.to_dict()) == (1, {"never started": 1})
    assert len(wb.read_workload(write(log({"State": "CANCELLED"}, pending)))) == 1


@pytest.mark.parametrize(
    "odd",
    [
        {"Elapsed": ""},
        {"Elapsed": "INVALID"},
        {"Elapsed": "213503982334-23:59:59"},
        {"NCPUS": "many"},
        {"Submit": "soon"},
        {"Submit": "Unknown"},
        {"End": "2024-13-45T00:00:00"},
        {"ReqMem": "lots"},
        {"ReqMem": "17179869184G"},
        {"Submit": "2024-03-31T02:30:00"},
        {"NCPUS": "8|9"},
    ],
)
@pytest.mark.parametrize("place", [0, 2])
def test_one_odd_row_is_left_out_and_counted(write, odd, place):
    rows = [{"Elapsed": "05:00:00", "ReqMem": "1G"} | (odd if row == place else {}) for row in range(3)]
    tasks = wb.read_workload(write(log(*rows)), timezone="Europe/Berlin")
    ((reason, count),) = wb.left_out(tasks).rows.items()
    assert (list(tasks.duration), count) == ([18_000] * 2, 1)
    assert reason.startswith(f"unreadable, the first at line {place + 2}")


def test_a_log_of_odd_rows_is_refused(write):
    with pytest.raises(
        wb.InputError, match=r"30 rows cannot be read, the first at line 3: start 'Ystday 12:00'"
    ):
        wb.read_workload(write(log({}, *[{"Start": "Ystday 12:00"}] * 30)))


@pytest.mark.parametrize("order", [1, -1])
def test_a_line_break_in_a_name_loses_no_job(write, order):
    rows = (
        dict([("JobName", name), ("User", "ann")][::order])
        for name in ("a", "two\nlines", "three\n\nof\nthem")
    )
    tasks = wb.read_workload(write(log(*rows)))
    assert (list(tasks.user), len(wb.left_out(tasks))) == (["ann"] * 3, 0)


def test_threads_are_not_spread_over_servers(write):
    with pytest.raises(wb.InputError, match=r"64 CPUs on one node.*threads"):
        wb.simulate(wb.read_workload(write(log({"NNodes": "1", "NCPUS": "64"}))), cluster_of_the_docs())
    rare = wb.read_workload(
        write(log({"NNodes": "1", "NCPUS": "64"}, *[{"NNodes": "4", "NCPUS": "128"}] * 60))
    )
    assert np.flatnonzero(
        wb.simulate(rare, cluster_of_the_docs()).schedule.outcomes.outcome == "rejected"
    ) == [0]


def test_a_result_says_how_many_gpu_hours_it_leaves_out(write, command):
    done = command("simulate", write(log({"AllocTRES": "gres/gpu=2"}, {"AllocTRES": "cpu=8"})), "--json")
    assert json.loads(done.stdout)[0]["gpu_hours_left_out"] == 10
    assert "10.0 GPU hours" in done.stderr


def test_json_and_a_single_users_log_get_advice(write, caplog):
    with pytest.raises(wb.InputError, match=r"--json is not read; export with: sacct .*--parsable2"):
        wb.read_workload(write(json.dumps({"meta": {}, "jobs": [{"job_id": 1}]}, indent=2)))
    wb.read_workload(write(log(*[{"User": "ann"}] * 20)))
    assert "PrivateData=jobs" in caplog.text


def test_the_guide_gives_the_command_whose_fields_are_read():
    guide = (Path(__file__).parents[2] / "docs/your-cluster.md").read_text(encoding="utf-8")
    assert sacct_rows.COMMAND in re.sub(r" \\\n +", " ", guide)
    assert set(sacct_rows.COMMAND.rpartition("=")[2].lower().split(",")) <= sacct_rows.USED


def test_total_cpu_gives_the_use_where_it_can_be_trusted(write):
    def job(name, cpu_time="10:00:00", state="COMPLETED"):
        return {"JobID": name, "TotalCPU": cpu_time, "State": state}

    rows = [job("1"), job("1.extern", state="CANCELLED"), job("2", "00:00:00"), job("3", "3-00:00:00")]
    rows += [job("4", state="TIMEOUT"), job("5"), job("5.0", state="CANCELLED by 7")]
    path = write(log(*rows))
    tasks = wb.read_workload(path)
    assert list(tasks.use.fillna(-1)) == [2, -1, 8, -1, -1]
    (note,) = wb.workload.notes(tasks)
    assert re.search(
        r"for 40 % of the core hours held, of which jobs used 62.5 %.*1 job\(s\) show more", note
    )
    assert "use" not in wb.read_workload(path, total_cpu=False)


def test_the_node_list_is_kept_unless_it_is_turned_off(write):
    path = write(log({"NodeList": "n[1-2,5]"}, {"NodeList": "None assigned"}))
    assert list(wb.read_workload(path).logged_hosts.fillna("")) == ["n[1-2,5]", ""]
    assert "logged_hosts" not in wb.read_workload(path, node_list=False)
    with pytest.raises(wb.InputError, match="node_list must be true or false"):
        wb.read_workload(path, node_list="no")
