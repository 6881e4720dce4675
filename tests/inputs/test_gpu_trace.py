"""Alibaba's 2023 GPU trace, and the generator that is fitted to it."""

import numpy as np
import pandas as pd
import pytest

import wattbook as wb
from wattbook.core import coverage
from wattbook.inputs import calibration, gpu_jobs

DAY = 86400
HEADER = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,qos,pod_phase,creation_time,deletion_time,scheduled_time\n"
PODS = HEADER + (
    "shared,2500,1536,1,250,,BE,Running,10,3620,20\n"
    "wide,16000,65536,4,1000,A|B,LS,Succeeded,30,1830,30\n"
    "plain,8000,2048,0,0,nan,Burstable,Failed,40,140,40\n"
    "pending,4000,1024,1,1000,,LS,Pending,50,90,\n"
    "backwards,4000,1024,1,1000,,LS,Failed,50,55,60\n"
)
NODES = "sn,cpu_milli,memory_mib,gpu,model\nn1,32000,131072,0,\nn2,32000,131072,4,C\nn3,32000,131072,4,B\n"
# Those of the bundled cluster `gpu`.
WATTS = {"gpu_idle_w": 30, "gpu_peak_w": 168.4, "idle_w": 84.9, "peak_w": 287}


def drafted(nodes, write):
    text = wb.draft_cluster(nodes)
    for key, watts in WATTS.items():
        text = text.replace(f"{key}: FILL_IN", f"{key}: {watts}")
    return wb.read_cluster(write(text, "cluster.yml"))


@pytest.fixture(scope="module")
def real_pods(real):
    real("gpu")
    return wb.read_workload(wb.datasets.gpu_pods_file())


@pytest.mark.parametrize("text", [PODS, "Pods\r\n" + PODS.upper().replace(",", ";").replace("\n", "\r\n")])
def test_pods_become_tasks(write, text):
    tasks = wb.read_workload(write(text))
    assert tasks.attrs["format"] == "alibaba-gpu"
    assert tasks.drop(columns=["job", "partition"]).to_dict("list") == {
        "submit": [10, 30, 40],
        "duration": [3600, 1800, 100],
        "cores": [2.5, 16, 8],
        "memory": [1.5, 64, 2],
        "gpus": [0.25, 4, 0],
        "logged_wait": [10, 0, 0],
        "latency": [0, 1, 1],
    }
    assert tasks.partition.dropna().to_dict() == {1: "A,B"}
    assert wb.left_out(tasks).rows.to_dict() == {
        "never scheduled": 1,
        "no deletion, or one before the start": 1,
    }


def test_parts_with_and_without_models_are_joined(write):
    files = [write(PODS.replace("A|B", ""), "a.csv"), write(PODS, "b.csv")]
    assert wb.read_workload(files, start=20).partition.dropna().to_dict() == {2: "A,B"}
    assert "partition" not in wb.read_workload(files[0])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (PODS.replace(",250,", ",1250,"), "line 2.*gpu_milli.*more than a whole GPU"),
        (PODS.replace(",4,1000,", ",,1000,"), "line 3.*num_gpu"),
        (PODS.replace(",4,1000,", ",4,500,"), "line 3.*gpu_milli.*several GPUs"),
        (PODS.replace("2500", "many"), "line 2.*cpu_milli"),
        ("name,cpu_milli,memory_mib,num_gpu,gpu_milli\na,1000,1,1,1000\n", "needs the columns creation_time"),
        (NODES, "draft-cluster"),
    ],
)
def test_faulty_pods_are_refused(write, text, cause):
    with pytest.raises(wb.InputError, match=cause):
        wb.read_workload(write(text))


def test_pods_run_on_the_models_that_they_ask_for(write):
    cluster = drafted(write(NODES, "nodes.csv"), write)
    run = wb.simulate(wb.read_workload(write(PODS)), cluster)
    servers = run.schedule.placements.set_index("task").server
    assert servers[1] == cluster.hosts()["n3"]
    assert servers[2] == cluster.hosts()["n1"]
    assert run.summary().gpu_hours == pytest.approx(0.25 + 4 * 0.5)


def test_generated_jobs_are_seeded_and_fit_the_bundled_cluster():
    tasks = wb.generate_workload("gpu", hours=36.5, seed=1)
    pd.testing.assert_frame_equal(tasks, wb.generate_workload("gpu", hours=36.5, seed=1))
    assert not tasks.equals(wb.generate_workload("gpu", hours=36.5, seed=2))
    assert tasks.submit.is_monotonic_increasing
    assert tasks.submit.min() == 0
    assert (tasks.submit + tasks.duration).max() == 36.5 * 3600
    assert ((tasks.partition == "gpu") == (tasks.gpus > 0)).all()
    run = wb.simulate(tasks, "gpu")
    assert run.summary().completed == len(tasks)
    assert wb.audit(run.schedule, run.tasks, run.cluster) == []


def test_a_tiny_or_huge_workload_is_made_or_refused():
    assert wb.generate_workload("gpu", hours=0.01, scale=1e-9).empty
    with pytest.raises(wb.InputError, match="over the limit"):
        wb.generate_workload("gpu", scale=1e6)


def test_the_generated_load_is_steady_from_the_start():
    """By Little's law, 240 jobs a day of 2 days and 2 GPUs each hold 960 GPUs."""
    log = pd.DataFrame(
        {"submit": np.arange(2401) * 360.0, "duration": 2.0 * DAY, "cores": 1, "memory": 1, "gpus": 2}
    )
    tasks = gpu_jobs.generate(gpu_jobs.calibrate(log), 24, 1, np.random.default_rng(0))
    assert tasks.gpus[tasks.submit == 0].sum() == pytest.approx(960, rel=0.1)
    assert tasks.gpus @ tasks.duration / DAY == pytest.approx(960, rel=0.1)


def test_a_study_generates_gpu_jobs(write, tmp_path):
    study = write("workloads: [{generate: gpu, hours: 3}]\nclusters: [gpu]\n", "study.yml")
    assert wb.sweep(study, tmp_path / "out", workers=1).gpu_kwh.iloc[0] > 0


def test_the_real_trace_covers_its_last_34_days(real_pods):
    assert len(real_pods) == 8152 - 897
    assert wb.left_out(real_pods).rows.to_dict() == {"never scheduled": 897}
    first_end = (real_pods.submit + real_pods.duration).min()
    assert coverage.covered_from(real_pods) == pytest.approx(first_end, abs=3600)
    assert 115 < first_end / DAY < 116


def test_generated_jobs_are_like_the_real_ones(real_pods):
    def figures(tasks):
        return {
            "jobs": len(tasks),
            "median_s": tasks.duration.median(),
            "shared": tasks.gpus.between(0, 1, inclusive="neither").mean(),
            "gpus": tasks.duration @ tasks.gpus / (34 * DAY),
            "cores": tasks.duration @ tasks.cores / (34 * DAY),
        }

    assert gpu_jobs.calibrate(real_pods).items() <= calibration.bundled("gpu").items()
    real = figures(coverage.clipped(real_pods, np.inf))
    made = pd.DataFrame(figures(wb.generate_workload("gpu", 34 * 24, seed=seed)) for seed in range(10))
    print(real, made.mean(), sep="\n")
    assert made.mean().to_dict() == pytest.approx(real, rel=0.1)


@pytest.mark.parametrize("queue", ["fifo", "easy"])
def test_the_real_trace_runs_on_its_nodes_and_passes_the_audit(real_pods, write, queue):
    """The pods fill under 1 % of their own cluster, so they also run on a small one, where they must queue."""
    own = drafted(wb.datasets.gpu_nodes_file(), write)
    assert (own.size, own.table().gpus.sum()) == (1523, 6212)
    small = own.replace(
        servers=[kind.replace(count=6, hosts=None) for kind in own.servers if kind.name == "G3"]
    )
    for cluster in (own, small):
        run = wb.simulate(real_pods, cluster, "auto", queue=queue)
        summary = run.summary()
        print(queue, cluster.size, summary[["total_kwh", "gpu_kwh", "bound_kwh", "mean_wait_s"]].to_dict())
        assert wb.audit(run.schedule, run.tasks, run.cluster) == []
        assert summary.completed == len(real_pods)
        assert summary.gpu_hours == pytest.approx(run.tasks.duration @ run.tasks.gpus / 3600)
        assert summary.gpu_hours * WATTS["gpu_peak_w"] / 1000 < summary.bound_kwh < summary.total_kwh
        assert (summary.mean_wait_s > 0) == (cluster is small)
