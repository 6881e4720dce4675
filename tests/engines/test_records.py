"""What a policy's record states: its settings, what it honours, and what it knows of the future."""

import signal

import numpy as np
import pandas as pd
import pytest

import wattbook as wb
from cases import cluster_of_the_docs, jobs, servers
from wattbook import inspecting
from wattbook.policies.catalogue import POLICIES

TASKS = jobs((0, 10, 3), (1, 20, 3), (2, 30, 1))
DURATIONS = TASKS.duration.to_numpy()
tasks = TASKS  # named like a field of a server, which a policy may read without reading this
CARBON = pd.Series(100.0, 3600 * np.arange(9))


@pytest.mark.parametrize("record", [p for p in POLICIES.values() if p.engine == "event"], ids=repr)
def test_a_record_says_what_its_function_reads_and_takes(record):
    assert bool(record.reads) == bool(inspecting.fields_read(record.choose) & {"estimate", "busy_until"})
    assert record.defaults() == record.numbers()


def by_place(task, servers, state):
    return int(state.settings[0])


def by_name(task, servers, state, first, step=1):
    return first + step * task.number


@pytest.mark.parametrize("compiled", [True, False])
def test_settings_go_by_name(compiled):
    def chosen(function, **settings):
        run = wb.simulate(TASKS, servers(9, 8), wb.policy(function, **settings), compiled=compiled)
        return list(run.schedule.placements.server)

    assert chosen(by_place, a=1, b=0) == chosen(by_place, b=0, a=1) == [1, 1, 1]
    assert chosen(by_name, first=2, step=3) == chosen(by_name, step=3, first=2) == [2, 5, 8]
    assert chosen(lambda task, servers, state, *, first=signal.SIGINT: first) == [2, 2, 2]
    assert chosen(by_name, first=4) == [4, 5, 6]
    with pytest.raises(wb.InputError, match="needs its setting first"):
        chosen(by_name)


def test_a_policy_takes_further_settings_and_rows_show_them():
    assert wb.policy(wb.policy("tech-2", wake="table"), slot_s=5).name == "tech-2 (wake=table, slot_s=5)"
    assert wb.policy(wb.policy("tech-1", "mine"), wake="table").name == "mine"
    table = wb.compare(TASKS, servers(9), [wb.policy(by_name, first=first) for first in (0, 1)])
    assert list(table.index) == ["by_name (step=1, first=0)", "by_name (step=1, first=1)"]


@pytest.mark.parametrize(
    ("source", "settings", "message"),
    [
        ("edf-dvs", {"voltage": "high"}, "unknown setting of edf-dvs: 'voltage'"),
        ("tech-1", {"wake": 7}, "unknown value of wake"),
        ("eats", {"slot_s": 0}, "slot_s of eats must be above zero"),
        (by_place, {"x": np.ones(3)}, "setting x of by_place must be a number"),
        (by_name, {"frist": 1}, "did you mean 'first'"),
        (lambda task, servers, state: 0, {"below": 1}, "'below'; it has none"),
    ],
)
def test_a_wrong_setting_is_named(source, settings, message):
    with pytest.raises(wb.InputError, match=message):
        wb.policy(source, **settings)


@pytest.mark.parametrize(
    ("policy", "columns", "keys", "options", "name"),
    [
        ("cb", {"memory": 200}, {"memory": 256}, {}, "memory"),
        ("cb", {"timeout": 5}, {}, {}, "timeout"),
        ("cb", {"nodes": 2}, {}, {}, "nodes"),
        ("cb", {}, {"boot_s": 9}, {}, "boot_s"),
        ("cb", {}, {}, {"max_delay_s": 60, "carbon": CARBON}, "max_delay_s"),
        ("edf-dvs", {"release": 5}, {}, {}, "release"),
        ("edf-dvs", {"timeout": 5}, {}, {}, "timeout"),
        ("edf-dvs", {"nodes": 2}, {}, {}, "nodes"),
        ("edf-dvs", {"use": 0.5}, {}, {}, "use"),
        ("edf-dvs", {}, {"idle_timeout_s": 9}, {}, "idle_timeout_s"),
        ("edf-dvs", {}, {"sleep_w": 9}, {}, "sleep_w"),
        ("edf-dvs", {}, {}, {"max_delay_s": 60, "carbon": CARBON}, "max_delay_s"),
    ],
)
def test_what_is_not_honoured_is_refused_by_name(policy, columns, keys, options, name):
    tasks = jobs(*[(0, 300, 1)] * 3, deadline=9000, **columns)
    with pytest.raises(wb.InputError, match=f"{policy} cannot honour .*{name}"):
        wb.simulate(tasks, servers(3, 1, levels={1: 1}, **keys), policy, **options)


def test_the_slot_engine_honours_releases_deadlines_and_idle_timeouts():
    run = wb.simulate(
        jobs((0, 300, 1), (0, 300, 1), release=[0, 3600]), servers(1, idle_timeout_s=1800, sleep_w=10), "cb"
    )
    assert run.summary().total_kwh * 3.6e6 == pytest.approx(600 * 150 + 1800 * 100 + 1500 * 10)
    calm = pd.Series(0.0, 600 * np.arange(20))
    tasks = jobs((0, 300, 0.5), (0, 300, 0.5), latency=0, deadline=[9000, 1500])
    assert list(wb.simulate(tasks, "wind", "cp-a", supply=calm).schedule.outcomes.wait_s) == [8700, 1200]


@pytest.mark.parametrize("policy", ["cb", "cp-a", "n-cp-a", "follow-wind"])
def test_the_slot_engine_skips_idle_years(policy):
    tasks = jobs((0, 600, 0.5), (1.7e9, 600, 0.5), latency=2, estimate=500, use_estimate=0.4)
    supply = None if policy == "cb" else pd.Series([0, 0], [0, 1.8e9])
    if policy != "cb":  # the outlook is as long as the series, so keep that short
        tasks = tasks.assign(submit=[0, 1.7e7])
        supply = pd.Series(0, 1e5 * np.arange(-1, 200))
    assert wb.simulate(tasks, "wind", policy, supply=supply).summary().core_hours == pytest.approx(1 / 6)


@pytest.mark.parametrize(
    ("policy", "columns", "wrong", "fault"),
    [
        ("auto", {}, {"release": 5}, "task 0 starts before its release"),
        ("auto", {}, {"timeout": 25}, "task 2 runs past its timeout"),
        ("auto", {"timeout": 25}, {"timeout": 28}, "task 2 is interrupted before its timeout"),
        ("auto", {}, {"nodes": [1, 2, 1]}, "task 1 runs on fewer servers than its nodes"),
        ("auto", {}, {"use": 1}, "task 0 is metered with another use"),
        ("cb", {}, {"memory": 200}, "is given more memory"),
        ("original", {"machine": 1}, {"machine": [1, 1, 0]}, "task 2 is not on its machine"),
    ],
)
def test_the_audit_checks_every_column_that_a_schedule_had_to_obey(policy, columns, wrong, fault):
    run = wb.simulate(TASKS.assign(**columns), servers(memory=256), policy)
    assert wb.audit(run.schedule, run.tasks, run.cluster) == []
    assert fault in " ".join(wb.audit(run.schedule, TASKS.assign(**wrong), run.cluster))


def test_the_audit_checks_that_jobs_ran_whole():
    tasks = jobs((0, 5, 1), (0, 50, 1), deadline=10)
    schedule = wb.simulate(tasks, "dvs", "edf-dvs").schedule
    assert wb.audit(schedule, tasks.assign(job="a"), "dvs") == [
        "task 0 runs though part of its job is rejected (1 in all)"
    ]


def test_a_plain_tables_machine_column_is_read(write):
    tasks = wb.read_workload(write("submit,duration,cores,machine\n0,300,1,1\n"))
    assert list(wb.simulate(tasks, servers(), "original").schedule.placements.server) == [1]
    assert list(wb.read_workload(write("submit,duration,cores,machine\n0,300,1,n07\n")).machine) == ["n07"]


def top_up(task, servers, state):
    for s in wb.awake_servers(state):
        if wb.fits(task, servers[s]) and servers[s].free_cores - task.cores < 1:
            return s
    return wb.efficient_first(task, servers, state)


def ends_soon(server):
    return server.busy_until < 15


@pytest.mark.parametrize(
    ("policy", "estimate", "options", "expected"),
    [
        ("first-fit", None, {"queue": "easy"}, True),
        ("first-fit", 99, {"queue": "easy"}, False),
        ("first-fit", None, {"max_delay_s": 60, "carbon": CARBON}, True),
        ("first-fit", None, {"max_delay_s": 60, "supply": CARBON}, True),
        ("first-fit", DURATIONS, {}, False),
        ("auto", DURATIONS, {}, True),
        ("auto", [9, np.nan, 9], {}, True),
        (top_up, None, {}, False),
        (lambda task, servers, state: task.number + 0 * servers[0].tasks, None, {}, False),
        (lambda task, servers, state: task.number * (task.estimate > 0), None, {}, True),
        (lambda task, servers, state: task.number * (task["estimate"] > 0), None, {}, True),
        (lambda task, servers, state: task.number * (task.estimate > 0), 99, {}, False),
        (lambda task, servers, state: task.number + 0 * ends_soon(servers[0]), None, {}, True),
        (lambda task, servers, state: task.number * (DURATIONS[task.number] > 0), 99, {}, True),
    ],
)
def test_clairvoyant_means_that_the_future_was_read(policy, estimate, options, expected):
    tasks = TASKS if estimate is None else TASKS.assign(estimate=estimate)
    assert wb.simulate(tasks, servers(3), policy, compiled=False, **options).summary().clairvoyant is expected


def test_easy_expects_a_wide_job_to_end_by_its_slowest_server():
    cluster = {"servers": [servers(1, speed=2)["servers"][0], servers(2)["servers"][0]]}
    run = wb.simulate(
        jobs((0, 1000, 8), (0, 800, 2), (1, 100, 4), (2, 5000, 2)), cluster, "first-fit", queue="easy"
    )
    assert run.schedule.outcomes.wait_s[2] + 1 == 800


def test_a_wide_job_takes_as_many_servers_as_its_memory_needs():
    run = wb.simulate(jobs((0, 60, 64), (0, 60, 1), memory=600), cluster_of_the_docs())
    assert (len(run.schedule.placements), list(run.schedule.outcomes.outcome)) == (
        3,
        ["completed", "rejected"],
    )
