"""Runs that are compared share one window, one clock and one demand, and a saving needs the same work."""

import inspect
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import wattbook as wb
from cases import cluster_of_the_docs, jobs, servers
from wattbook.core.options import OPTIONS

DOCS = cluster_of_the_docs()
HOURS = pd.date_range("2023-06-01", periods=24 * 30, freq="h", tz="UTC")
CARBON = pd.Series(350 + 150 * np.cos((HOURS.hour - 1) * np.pi / 12) + HOURS.day * HOURS.hour, HOURS)


def savings_of(folder, tasks, **keys):
    wb.sweep({"workloads": [tasks], "clusters": [DOCS]} | keys, folder, workers=1)
    return pd.read_csv(folder / "savings.csv")


def by_hand(carbon, date, delay_s):
    """Grams, but for constant factors, of one core for an hour, metered until a start six hours late would end."""
    watts = np.full(21600 + 120 + 3600, 40.0)
    watts[delay_s : delay_s + 120 + 3600 + 600] += 140
    watts[delay_s + 120 : delay_s + 120 + 3600] += 300 / 32
    return watts @ carbon[date:].to_numpy()[:8].repeat(3600)[: len(watts)]


@pytest.mark.parametrize("grid", ["made up", "German"])
def test_a_sweep_a_study_and_compare_agree_on_a_carbon_saving(grid, real, tmp_path):
    carbon = (
        CARBON
        if grid == "made up"
        else wb.read_series(real("carbon/DE-LU_2023_hourly.csv.gz"), "carbon", "LCA")
    )
    task, date, delays = jobs((0, 3600, 1)), "2023-06-05T03:00", [0, 21600]
    rows = {delay: {"max_delay_s": delay} for delay in delays}
    expected = wb.compare(task, DOCS, rows, baseline=0, carbon=carbon, start_at=date).carbon_saved_pct[21600]
    assert expected == pytest.approx(100 * (1 - by_hand(carbon, date, 21600) / by_hand(carbon, date, 0)))
    assert expected > 0

    parameters = {"max_delay_s": delays, "start_at": [date]}
    swept = savings_of(
        tmp_path, task, parameters=parameters, series={"carbon": carbon}, baseline=0, measure="carbon_kg"
    )
    assert swept["mean"].item() == pytest.approx(expected)
    for pick in (
        lambda run: run,
        lambda run: run.summary(),
        lambda run: run.summary().to_dict(),
        lambda run: run.summary()[["carbon_kg"]].astype(float),
        lambda run: {"carbon_kg": run.summary().carbon_kg},
        lambda run: {"carbon_kg": round(1e9 * run.summary().carbon_kg)},
        lambda run: wb.compare(task, DOCS, [run], carbon=carbon, start_at=date),
    ):
        table = wb.study(
            lambda delay, pick=pick: pick(
                wb.simulate(task, DOCS, carbon=carbon, start_at=date, max_delay_s=delay)
            ),
            delay=delays,
        )
        assert wb.paired(table, "carbon_kg", 0, among="delay")["mean"].item() == pytest.approx(expected)


def test_summaries_over_different_windows_give_no_saving():
    runs = [wb.simulate(jobs((0, 100, 1), release=release), DOCS).summary() for release in (0, 5000)]
    found = wb.paired(pd.DataFrame(runs).assign(policy=["now", "later"]), "total_kwh", "now").iloc[0]
    assert (np.isnan(found["mean"]), found.note) == (True, "the windows differ")


def test_rejected_work_is_no_saving(tmp_path):
    tasks = jobs((0, 36000, 128), (0, 600, 1))
    found = savings_of(tmp_path, tasks, parameters={"count": [2, 4]}, baseline=4).iloc[0]
    assert (np.isnan(found["mean"]), found.note) == (True, "the work done differs")
    assert found.work_pct == pytest.approx(100 * 600 / (600 + 36000 * 128))

    table = wb.study(
        lambda count: {"energy": wb.simulate(tasks, cluster_of_the_docs(count)).summary().total_kwh},
        count=[2, 4],
    )
    assert wb.paired(table, "energy", 4, among="count").note.item() == "the work done differs"

    bags = {"generate": "bags", "jobs": 40}
    found = savings_of(
        tmp_path, bags, clusters=["dvs"], policies=["edf-max", "edf-min"], seeds=3, baseline="edf-max"
    )
    assert found[["mean", "low", "high"]].isna().all(axis=None)


def test_the_command_says_that_the_work_differs(command, write):
    write("submit,duration,cores\n0,60,4\n0,60,4\n")
    write(str(servers(1, boot_s=600)), "slow.yml")
    words = "simulate", "jobs.csv", "--cluster", "slow.yml", "--baseline", "--window", "0", "650"
    assert "work differs" in command(*words).stdout
    assert json.loads(command(*words, "--json").stdout)[0]["saved_pct"] is None


def test_dates_are_the_replicates_and_idle_seeds_are_none(tmp_path):
    task, dates = jobs((0, 3600, 1)), [f"2023-06-{day:02}T03:00" for day in (5, 12, 19, 26)]
    rows = {delay: {"max_delay_s": delay} for delay in (0, 21600)}
    tables = [wb.compare(task, DOCS, rows, carbon=CARBON, start_at=date).carbon_kg for date in dates]
    now, later = np.transpose(tables)
    expected = wb.interval(100 * (now - later) / now.mean())

    keys = {"series": {"carbon": CARBON}, "baseline": {"max_delay_s": 0}, "measure": "carbon_kg", "seeds": 3}
    found = savings_of(tmp_path, task, parameters={"max_delay_s": [0, 21600], "start_at": dates}, **keys)
    assert list(found[["mean", "low", "high"]].squeeze()) == pytest.approx(list(expected))
    found = savings_of(tmp_path, task, parameters={"max_delay_s": [0, 21600], "start_at": dates[:1]}, **keys)
    assert list(found[["mean", "low", "high"]].squeeze().isna()) == [False, True, True]


def test_a_shorter_runs_servers_stay_awake_until_their_timeout():
    cluster = cluster_of_the_docs(idle_timeout_s=1e6, boot_s=0)
    tasks = jobs((0, 3600, 128), release=0)
    slow = wb.simulate(tasks.assign(release=72_000), cluster).schedule
    table = wb.compare(tasks, cluster, {"timed": "auto", "on": {"awake": "always"}, "slow": slow})
    assert list(table.total_kwh[:2]) == pytest.approx([1.4 * 4 * (0.45 + 20 * 0.15)] * 2)


def test_accounts_add_up_to_the_printed_total(command, write, tmp_path):
    write("submit,duration,cores,user\n0,3600,4,ann\n")
    write(str({"servers": [servers(1, sleep_w=20, speed=speed)["servers"][0] for speed in (1, 2)]}), "c.yml")
    write("def fast(task, servers, state):\n    return 1\n", "p.py")
    words = ["simulate", "jobs.csv", "--cluster", "c.yml", "--accounts", "a.csv", "--json"]
    first = json.loads(command(*words, "--policy", "p.py:fast", "--policy", "first-fit").stdout)[0]
    assert (
        pd.read_csv(tmp_path / "a.csv").total_kwh.sum()
        == pytest.approx(first["total_kwh"])
        == pytest.approx(0.18)
    )


@pytest.mark.parametrize("by", ["task", "user"])
def test_accounts_when_nothing_ran(by):
    run = wb.simulate(jobs((0, 10, 999), (3600, 0, 1), user=7), servers(sleep_w=50))
    assert run.accounts(by).total_kwh["nobody"] == run.accounts(by).total_kwh.sum() == pytest.approx(0.1)


@pytest.mark.parametrize("kind", [list, pd.Categorical, pd.array])
@pytest.mark.parametrize("outcomes", [["rejected", "rejected"], ["completed", "rejected"]])
def test_a_hand_built_schedule_is_counted_rightly(kind, outcomes):
    ran = outcomes.count("completed")
    mine = wb.Schedule(
        pd.DataFrame({"task": [0], "server": [1], "start": [0], "end": [3600], "cores": [4]})[:ran],
        pd.DataFrame({"server": [1], "wake": [0], "ready": [0], "sleep": [3600]})[:ran],
        pd.DataFrame({"outcome": kind(outcomes), "wait_s": [0 if ran else np.nan, np.nan]}),
        0,
        3600,
    )
    tasks = jobs((0, 3600, 4), (0, 3600, 4))
    table = wb.compare(
        tasks, servers(), {"ours": "first-fit", "mine": mine}, baseline="ours", start_at="2024-01-01"
    )
    assert list(table.loc["mine", ["completed", "rejected", "total_kwh"]]) == pytest.approx(
        [ran, 2 - ran, 0.3 * ran]
    )
    assert table.note["mine"] == "the work done differs"
    assert wb.audit(mine, tasks, servers()) == []
    with pytest.raises(wb.InputError, match="2 outcomes for 1 tasks"):
        wb.compare(tasks[:1], servers(), [mine])


def test_a_users_schedule_cannot_choose_its_window_or_its_demand():
    tasks = jobs((0, 3600, 4), use=1)
    honest = wb.simulate(tasks, servers(sleep_w=9)).schedule
    table = wb.compare(
        tasks, servers(sleep_w=9), {"a": honest, "b": replace(honest, start=900, end=1800, usage=None)}
    )
    assert list(table.total_kwh) == pytest.approx([0.159] * 2)


@pytest.mark.parametrize("start_at", [None, "2024-01-01"])
def test_a_finished_run_is_put_on_the_comparisons_clock(start_at):
    task = jobs((50, 3600, 1))
    run = wb.simulate(task, DOCS, start_at="2023-06-05T03:00")
    table = wb.compare(
        task, DOCS, {"new": "auto", "run": run, "schedule": run.schedule}, "new", start_at=start_at
    )
    assert list(table.saved_pct) == pytest.approx([0, 0, 0], abs=1e-9)


def test_rows_get_different_labels_and_shared_settings_go_to_those_that_have_them():
    tasks = jobs((0, 300, 0.5), latency=0)
    table = wb.compare(tasks, servers(), ["auto", "auto", {"queue": "easy"}])
    assert list(table.index) == ["auto", "auto #2", "auto (queue=easy)"]
    calm = pd.Series(0.0, 600 * np.arange(9))
    table = wb.compare(tasks, "wind", ["cp-a", "cb"], baseline=True, supply=calm, max_delay_s=900)
    assert table.mean_wait_s.to_dict() == {"cp-a": 900, "cb": 0, "no delay": 0, "always on": 0}


def test_a_baseline_for_processors_that_are_always_on():
    assert list(wb.compare(wb.generate_bags(5), "dvs", ["edf-dvs"], baseline=True).saved_pct) == [0, 0]


def test_late_tasks_and_the_bounded_slowdown():
    found = wb.simulate(jobs((0, 100, 4), (0, 50, 4), (0, 2, 4), deadline=150), servers(1)).summary()
    assert (found.late, found.bounded_slowdown) == (1, pytest.approx((1 + 150 / 50 + 152 / 10) / 3))
    bags = wb.generate_bags(200)
    run = wb.simulate(bags, "dvs", "auto")
    rows = run.schedule.placements
    assert run.summary().late == (rows.end.to_numpy() > bags.deadline.to_numpy()[rows.task]).sum() > 700


def test_every_engine_serves_the_same_demand():
    month = wb.generate_month(20, 2)
    table = wb.compare(month, "wind", ["cb", "first-fit"])
    assert list(table.core_hours + table.unserved_core_hours) == pytest.approx(
        [month.use @ month.duration / 3600] * 2
    )
    for duration in (3600, 100):
        table = wb.compare(jobs((70, duration, 1), use=0.1), servers(1, 1), ["cb", "first-fit"])
        assert list(table.total_kwh) == pytest.approx([0.12 * duration / 3600] * 2)
    fast = wb.simulate(jobs((0, 3600, 2), use=1), servers(speed=2)).summary()
    assert fast.core_hours == pytest.approx(1)


def test_use_beyond_a_server_is_unserved_and_the_bound_still_holds():
    found = wb.simulate(jobs((0, 3600, 1), (0, 3600, 1), use=3), servers()).summary()
    assert list(found[["core_hours", "unserved_core_hours", "total_kwh", "bound_kwh"]]) == pytest.approx(
        [4, 2, 0.3, 0.3]
    )


def test_bounds_refuse_an_unknown_series_and_hold_on_servers_of_many_cores():
    task = jobs((0, 3600, 1), deadline=3600)
    cluster = servers(1, 32, idle_w=0, peak_w=320, levels={1.0: 1, 1.5: 2})
    run = wb.simulate(task, cluster)
    assert wb.deadline_bound(task, cluster) == pytest.approx(run.summary().total_kwh) == pytest.approx(0.01)
    with pytest.raises(wb.InputError, match="linear"):
        wb.deadline_bound(task, "eats")
    with pytest.raises(wb.InputError, match="unknown series 'co2'"):
        wb.shifting_bound(run.schedule, task, run.cluster, 60, co2=CARBON)


def test_a_shared_ranking_reaches_a_row_with_its_own_patterns():
    cluster = {"servers": [{"count": 1, "cores": 1, "idle_w": w, "peak_w": w} for w in (100, 10)]}
    tasks = pd.DataFrame({"submit": [0], "duration": [3600], "cores": [1]})
    one_server = pd.DataFrame({"n": [1], "start": [0], "end": [3600]})
    rows = {
        "planned": {"policy": "pcpb", "awake": one_server},
        "reactive": wb.policy("pcpb", how_many="autoscale"),
    }
    table = wb.compare(tasks, cluster, rows, ranking=[1, 0], window=(0, 3600))
    assert table.total_kwh["planned"] == pytest.approx(0.01)


def test_a_shared_forecast_passes_over_a_row_that_defers_by_another_series():
    values = pd.Series(500 - 20.0 * (np.arange(96) % 24), 3600.0 * np.arange(96))
    rows = {
        "by carbon": {"policy": "first-fit", "max_delay_s": 7200},
        "by price": {"policy": wb.policy("first-fit", when="price"), "max_delay_s": 7200},
    }
    tasks = jobs((48 * 3600, 9, 1), estimate=10)
    table = wb.compare(tasks, servers(), rows, carbon=values, price=values, forecast={"price": values})
    assert list(table.clairvoyant) == [False, True]  # the forecast is the truth, so it shows where it went


def test_simulate_takes_the_declared_options_and_describes_each():
    parameters = inspect.signature(wb.simulate).parameters.values()
    assert [own.name for own in parameters if own.kind is own.KEYWORD_ONLY] == list(OPTIONS)
    assert set(OPTIONS) <= set(inspect.getdoc(wb.simulate).splitlines())


def test_a_finished_run_is_not_put_on_another_cluster():
    tasks = jobs((0, 3600, 1))
    run = wb.simulate(tasks, servers(), "first-fit")
    same = wb.compare(tasks, servers(), {"run": {"policy": run, "cluster": servers()}})
    assert same.total_kwh["run"] == run.summary().total_kwh
    with pytest.raises(wb.InputError, match="keeps its cluster"):
        wb.compare(tasks, servers(), {"run": {"policy": run, "cluster": servers(peak_w=3000)}})


def test_what_takes_a_schedule_takes_any_cluster_and_names_a_run_given_in_its_place():
    tasks = jobs((0, 3600, 1))
    run = wb.simulate(tasks, servers(), "first-fit")
    calls = [
        lambda schedule, cluster: wb.meter(schedule, cluster).total_kwh,
        lambda schedule, cluster: wb.audit(schedule, tasks, cluster),
        lambda schedule, cluster: list(wb.overload(schedule, cluster)),
        lambda schedule, cluster: wb.shifting_bound(schedule, tasks, cluster, 0),
        wb.energy_bound,
    ]
    for call in calls:
        assert call(run.schedule, servers()) == call(run.schedule, run.cluster)
        with pytest.raises(wb.InputError, match=r"such as run\.schedule"):
            call(run, servers())


@pytest.mark.parametrize(("setting", "answer"), [("level", "how_fast='level'"), ("loss", "how_many='pcpb'")])
def test_a_setting_without_its_answer_names_that_answer(setting, answer):
    with pytest.raises(wb.InputError, match=f"goes with {answer}"):
        wb.simulate(jobs((0, 1, 1)), servers(), "first-fit", **{setting: 0.5})
