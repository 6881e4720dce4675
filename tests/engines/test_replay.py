"""A log as it ran, and a run beside what the log measured."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings

import wattbook as wb
from cases import jobs, seeds, servers
from wattbook.core.hostlists import expand

GPUS = {"gpus": 4, "gpu_idle_w": 50, "gpu_peak_w": 400}
NAMED = servers(3, hosts="n[1-3]")


def log(*rows, **columns):
    """Rows of submit, wait, duration, cores and hosts."""
    names = ["submit", "logged_wait", "duration", "cores", "logged_hosts"]
    return pd.DataFrame(rows, columns=names).assign(**columns)


def placed(run):
    return run.schedule.placements[["task", "server", "start", "end", "cores"]].to_numpy().tolist()


def test_a_log_runs_when_and_where_it_ran():
    tasks = log((0, 1800, 1800, 6, "n[2-3]"), (0, 0, 3600, 1, "n3"), (50, 9, 0, 1, "n1"), gpus=[2, 0, 0])
    run = wb.simulate(tasks, servers(3, hosts="n[1-3]", **GPUS), "as-it-ran")
    assert placed(run) == [[1, 2, 0, 3600, 1], [0, 1, 1800, 3600, 3], [0, 2, 1800, 3600, 3]]
    assert run.summary().total_kwh == pytest.approx(3 * 0.3 + 4 * 0.05 + 0.35)
    assert (run.clairvoyant, run.notes(), wb.audit(run.schedule, tasks, run.cluster)) == (False, [], [])


def test_servers_boot_ahead_and_stay_awake_through_short_gaps():
    tasks = log((0, 0, 100, 1, "n1"), (0, 150, 50, 1, "n1"), (0, 251, 49, 1, "n1"))
    cluster = servers(3, hosts="n[1-3]", boot_s=20, idle_timeout_s=30)
    run = wb.simulate(tasks, cluster, "as-it-ran", awake="on-demand")
    assert run.schedule.states.to_numpy().tolist() == [[0, -20, 0, 230], [0, 231, 251, 330]]
    assert "boot" in run.foresight


def test_a_server_does_not_sleep_through_a_gap_that_only_rounding_leaves():
    assert 0.1 + 0.7 < 0.8
    tasks = log((0, 0.1, 0.7, 1, "n1"), (0, 0.8, 1, 1, "n1"))
    run = wb.simulate(tasks, NAMED, "as-it-ran", awake="on-demand")
    assert run.schedule.states.to_numpy().tolist() == [[0, 0.1, 0.1, 1.8]]


def a_logged_run(seed):
    """A simulated run with times that round, and the log that its cluster would have kept."""
    rng = np.random.default_rng(seed)
    count = 30
    tasks = pd.DataFrame(
        {
            "submit": np.sort(rng.uniform(0, 900, count)),
            "duration": rng.uniform(1, 400, count) * (rng.random(count) > 0.1),
            "cores": rng.choice([1, 2, 4, 8], count),
            "gpus": rng.choice([0, 0.5, 2], count),
            "timeout": rng.choice([np.nan, 300], count),
        }
    )
    tasks["partition"] = np.where(tasks.gpus > 0, "gpu", "cpu")
    tasks["use"] = tasks.cores * rng.random(count)
    kind = {"count": 2, "cores": 4, "idle_w": 100, "peak_w": 300, "sleep_w": 5, "switch_on_j": 900}
    kind["idle_timeout_s"] = float(rng.choice([0, 70]))
    kinds = [
        kind | {"hosts": "c[1-2]", "partition": "cpu"},
        kind | {"hosts": "g[1-2]", "partition": "gpu"} | GPUS,
    ]
    cluster = wb.read_cluster({"servers": kinds, "modules": 2})
    run = wb.simulate(tasks, cluster, "first-fit")
    rows = run.schedule.placements
    names = {number: name for name, number in cluster.hosts().items()}
    hosts = rows.server.map(names).groupby(rows.task).agg(",".join)
    return run, tasks.assign(logged_wait=run.schedule.outcomes.wait_s, logged_hosts=hosts)


@settings(max_examples=12)
@given(seeds)
def test_the_log_of_a_simulated_run_gives_that_run_again(seed):
    original, tasks = a_logged_run(seed)
    whole = {"window": (tasks.submit.min(), None)}
    run = wb.simulate(tasks, original.cluster, "as-it-ran", awake="on-demand", **whole)
    figures = ["completed", "interrupted", "core_hours", "mean_wait_s", "server_kwh", "gpu_kwh", "window_end"]
    assert list(run.summary()[figures]) == pytest.approx(list(original.summary()[figures]), rel=1e-9)
    assert (run.notes(), wb.waits_against_log(run, 1e-6).within_pct) == ([], 100)

    booting = original.cluster.with_servers(boot_s=40)
    for own in (tasks, tasks.drop(columns="logged_hosts")):
        moved = wb.simulate(own, booting, "as-it-ran", awake="on-demand", start_at=1.7e9 + 0.1, **whole)
        assert wb.audit(moved.schedule, moved.tasks, booting) == []
        assert moved.summary().core_hours == pytest.approx(run.summary().core_hours)
        assert moved.summary().bound_kwh <= moved.summary().total_kwh


@pytest.mark.parametrize("cluster", [NAMED, servers(3)])
def test_a_cut_log_is_replayed_from_its_cut(cluster):
    day = 86400
    later = [(hour * 3600, 60, 600, 1, "n2") for hour in range(720, 800)]
    tasks = log((0, 0, 31 * day, 4, "n1"), (0, 30 * day + 500, 100, 4, "n3"), *later, logged_kwh=31.0)
    run = wb.simulate(tasks, cluster, "as-it-ran", start_at=0)
    times = run.schedule.placements.set_index("task")[["start", "end"]]
    assert times.loc[[0, 1, 2]].to_numpy().tolist() == [[0, day], [500, 600], [60, 660]]
    assert run.accounts().logged_kwh[0] == pytest.approx(1)
    assert placed(wb.simulate(run.tasks, cluster, "as-it-ran")) == placed(run)


def test_a_job_on_unlike_nodes_is_shared_by_their_size():
    kinds = [servers(1, cores, hosts=f"n{cores}")["servers"][0] for cores in (2, 6)]
    run = wb.simulate(log((0, 0, 10, 8, "n[2,6]")), {"servers": kinds}, "as-it-ran")
    assert (list(run.schedule.placements.cores), run.notes()) == ([2, 6], [])


def test_an_uneven_split_is_found_and_loses_no_work():
    tasks = log((0, 0, 3600, 5, "n[1-2]"), (0, 0, 3600, 2.5, "n2"), use=[5, 2.5])
    run = wb.simulate(tasks, NAMED, "as-it-ran")
    assert (run.notes(), wb.audit(run.schedule, tasks, run.cluster)) == ([], [])
    assert list(run.summary()[["core_hours", "total_kwh"]]) == pytest.approx([7.5, 0.3 + 7.5 * 0.05])


def test_a_log_in_which_nothing_takes_time():
    for tasks in (log((5, 3, 0, 1, "n1")), log((5, 3, 0, 1, "n1"))[:0]):
        assert wb.simulate(tasks, NAMED, "as-it-ran", awake="on-demand").summary().total_kwh == 0


def test_a_small_misfit_is_told(caplog):
    tasks = log((0, 0, 990, 4, "n2"), (0, 500, 10, 4, "n2"))
    (note,) = wb.simulate(tasks, NAMED, "as-it-ran").notes()
    assert "most of all on n2. The excess is 1 %" in note
    assert note in caplog.text

    run = wb.simulate(tasks, servers(1), "as-it-ran")
    assert placed(run)[1] == [1, 0, 990, 1000, 4]
    assert "1 of 2 jobs found no room" in run.notes()[0]

    kinds = [servers(1, hosts=name, partition=name)["servers"][0] for name in ("n1", "n2")]
    (note,) = wb.simulate(tasks[:1].assign(partition="n1"), {"servers": kinds}, "as-it-ran").notes()
    assert "1 job(s) ran on nodes that the cluster file does not put in their partition" in note


ONE = log((0, 0, 9000, 4, "n1"))


@pytest.mark.parametrize(
    ("tasks", "cluster", "options", "message"),
    [
        (jobs((0, 1, 1)), NAMED, {}, "logged_wait"),
        (ONE.assign(logged_wait=np.nan), NAMED, {}, "1 of 1 have none"),
        (ONE.assign(release=5), NAMED, {}, "release"),
        (ONE.assign(logged_hosts="n[3-5]"), NAMED, {}, r"2 host\(s\) that the cluster file lacks: n4, n5"),
        (ONE.assign(logged_hosts="n[3"), NAMED, {}, "logged_hosts.*not a list of hosts"),
        (ONE.assign(logged_hosts=None), NAMED, {}, "no logged_hosts"),
        (pd.concat([ONE, ONE]), NAMED, {}, "more cores.*50 %"),
        (pd.concat([ONE, ONE]), servers(1), {}, "50 % of the work over an hour late"),
        (ONE, servers(speed=2), {}, "speed"),
        (ONE, NAMED, {"queue": "easy"}, "option queue"),
        (ONE, NAMED, {"power_cap_w": 900}, "option power_cap_w"),
        (ONE, NAMED, {"max_delay_s": 9}, "option max_delay_s"),
        (ONE, NAMED, {"awake": pd.DataFrame({"n": [1], "start": [0]})}, "awake"),
    ],
)
def test_what_cannot_be_replayed_is_refused_by_name(tasks, cluster, options, message):
    with pytest.raises(wb.InputError, match=message):
        wb.simulate(tasks, cluster, "as-it-ran", **options)


def test_a_comparison_and_a_study_give_other_options_to_other_rows(tmp_path):
    tasks = log((0, 1800, 1800, 4, "n1"), (0, 0, 3600, 4, "n3"))
    options = {"queue": "easy", "power_cap_w": 5000}
    table = wb.compare(tasks, NAMED, ["first-fit"], baseline="as-it-ran", **options)
    assert table.total_kwh.to_dict() == pytest.approx({"first-fit": 0.45, "as-it-ran": 0.6})
    assert table.saved_pct["first-fit"] == pytest.approx(25)
    both = ["as-it-ran", "first-fit"]
    assert list(wb.compare(tasks, NAMED, both, baseline=True, **options).mean_wait_s) == [900, 0, 0]

    study = {"workloads": [tasks], "clusters": {"own": wb.read_cluster(NAMED)}, "policies": both}
    study |= {"parameters": {"queue": ["easy"]}, "baseline": "as-it-ran"}
    assert list(wb.sweep(study, tmp_path, workers=1).total_kwh) == pytest.approx([0.6, 0.45])


def test_waits_beside_the_logs():
    tasks = log((0, 0, 100, 4, "n1"), (0, 130, 100, 4, "n1"), (0, 500, 9, 4, "n1"), (0, 7, 0, 4, "n1"))
    found = wb.waits_against_log(wb.simulate(tasks, servers(1), "first-fit"), tolerance_s=30)
    assert list(found) == pytest.approx([3, 100, 100, 190, 210, 130, 463, 110, 200 / 3])
    with pytest.raises(wb.InputError, match="logged_wait"):
        wb.waits_against_log(wb.simulate(jobs((0, 1, 1)), servers(), "first-fit"))


def test_measured_energy_stands_beside_that_of_whole_nodes():
    tasks = log((0, 0, 7200, 2, "n1"), (0, 3600, 3600, 2, "n1"), (0, 0, 3600, 4, "n2"), gpus=[0, 1, 0])
    tasks = tasks.assign(logged_kwh=[1.0, 0.5, np.nan], user=["b", "b", "a"])
    cluster = servers(3, hosts="n[1-3]", **GPUS) | {"cooling": {"pue": 2}}
    run = wb.simulate(tasks, cluster, "as-it-ran")
    assert list(run.accounts().node_kwh) == pytest.approx([0.4 + 0.85, 0.85, 0])
    assert run.accounts("user").logged_kwh.to_dict() == {"a": 0, "b": 1.5}
    first_hour = wb.simulate(tasks, cluster, "as-it-ran", window=(0, 3600)).accounts()
    assert list(first_hour.loc[0, ["logged_kwh", "node_kwh"]]) == pytest.approx([0.5, 0.4])


def test_the_command_line(command, write):
    header = "JobID|Submit|Start|End|NCPUS|NodeList|TotalCPU|ConsumedEnergyRaw\n"
    write(header + "1|2024-01-01T00:00:00|2024-01-01T01:00:00|2024-01-01T02:00:00|4|n2|02:00:00|900000\n")
    write(json.dumps(NAMED), "c.yml")
    words = ["--cluster", "c.yml", "--policy", "first-fit", "--queue", "easy", "--against", "as-it-ran"]
    text = " ".join(command("simulate", "jobs.csv", *words, "--audit").stdout.split())
    assert "saved over as-it-ran, % 71.4 0.0" in text
    assert "against the log's: mean 0 s against 3,600 s" in text
    assert "measured 0.2 kWh for 1 job(s), and as-it-ran gives 0.2 kWh" in text


def test_a_real_slurm_log_fits_its_own_nodes(real):
    tasks = wb.read_workload(real("sacct/xdmod_phillips_parsable2_noheader.log.gz"))
    hosts = sorted({name for text in tasks.logged_hosts.unique() for name in expand(text)})
    run = wb.simulate(tasks, servers(len(hosts), 12, hosts=",".join(hosts)), "as-it-ran")
    assert wb.audit(run.schedule, run.tasks, run.cluster) == run.remarks == []
    assert wb.waits_against_log(run, 0).within_pct == 100
