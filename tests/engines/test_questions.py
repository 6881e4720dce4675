"""`when`, `how_fast` and `how_many`, alone and together."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings

import reference
import wattbook as wb
from cases import POLICIES, jobs, random_case, seeds, servers
from wattbook.engines.event.events import Simulation
from wattbook.policies import monitoring

LEVELS = {0.9: 0.4, 1.2: 0.7, 1.5: 1.0}
HOUR = 3600.0


def twice_for_a_while(task, state):
    return task.now + 10 * math.floor(9 * task.draw) if task.asked < 2 else task.submit


def by_draw(task, server, state):
    return 1.3 * task.draw - 0.1 + 0.01 * server.cores


def by_load(tick, servers, state):
    if tick.waiting:
        return tick.wanted + 1 + tick.waiting_cores // 2.95
    news = tick.arrivals + tick.rejected + tick.held + tick.awake + tick.arrived_cores // 0.95
    return tick.busy_cores / 3.05 + (tick.number + news) % 3 - 1


ANSWERS = {"when": twice_for_a_while, "how_fast": by_draw, "how_many": by_load}
SUBSETS = [names for size in (1, 2, 3) for names in itertools.combinations(ANSWERS, size)]


def controlled_case(seed, questions):
    tasks, cluster, options = random_case(seed)
    rng = np.random.default_rng(seed)
    if "when" in questions and rng.random() < 0.7:
        options["max_delay_s"] = float(rng.choice([0, 30, 100]))
    if "how_fast" in questions:
        for number, kind in enumerate(cluster["servers"]):
            if number == 0 or rng.random() < 0.6:
                for key in ("curve", "polynomial", "table"):
                    kind.pop(key, None)
                kind |= {"idle_w": 900 + 7 * number, "peak_w": 3000}
                kind |= [{"levels": LEVELS}, {"measured_levels": {1.2: 2100, 2: 2200, 3: 3000}}][
                    rng.integers(2)
                ]
    if "how_many" in questions:
        options = {name: value for name, value in options.items() if name != "awake"}
        options["control_s"] = float(rng.choice([10, 25, 60]))
    return tasks, cluster, options, str(rng.choice(POLICIES))


@pytest.mark.parametrize("questions", SUBSETS, ids="+".join)
@given(seeds)
def test_agrees_with_the_reference_passes_the_audit_and_respects_the_bound(questions, seed):
    tasks, cluster, options, name = controlled_case(seed, questions)
    answers = {question: ANSWERS[question] for question in questions}
    run = wb.simulate(tasks, cluster, wb.policy(name, **answers), **options)
    summary, outcomes = run.summary(), run.schedule.outcomes
    assert wb.audit(run.schedule, tasks, run.cluster) == []
    assert summary.bound_kwh <= summary.total_kwh * (1 + 1e-9)
    # The reference has no jobs that span servers. Even one that a full queue rejects is counted in a tick.
    assume(wb.simulate(tasks, cluster, "first-fit").schedule.placements.task.is_unique)
    energy, fates = reference.simulate(tasks, cluster, name, **options, **answers)
    assert list(outcomes.outcome) == [outcome for outcome, _ in fates]
    starts = np.array([start for _, start in fates], float)
    np.testing.assert_allclose(outcomes.wait_s + tasks.submit, starts, rtol=1e-9)
    metered = summary[["server_kwh", "cooling_kwh", "transition_kwh"]]
    assert list(metered) == pytest.approx(energy, rel=1e-9, abs=1e-15)


@settings(max_examples=20)
@given(seeds)
def test_with_backfilling_and_wide_jobs_compiled_or_not(seed):
    tasks, cluster, options, name = controlled_case(seed, ANSWERS)
    tasks = tasks.assign(nodes=np.random.default_rng(seed).choice([np.nan, 1, 2], len(tasks)))
    policy = wb.policy(name, **ANSWERS)
    fast, slow = (
        wb.simulate(tasks, cluster, policy, **options | {"queue": "easy", "compiled": flag})
        for flag in (True, False)
    )
    pd.testing.assert_frame_equal(fast.schedule.placements, slow.schedule.placements)
    assert wb.audit(fast.schedule, tasks, cluster) == []
    assert fast.summary().bound_kwh <= fast.summary().total_kwh * (1 + 1e-9)


def at_once(task, state):
    return 0


def flat_out(task, server, state):
    return 1


def all_of_them(tick, servers, state):
    return len(servers)


@pytest.mark.parametrize("queue", ["fifo", "priority", "easy"])
@settings(max_examples=20)
@given(seeds)
def test_answers_that_change_nothing_change_nothing(queue, seed):
    tasks, cluster, _, name = controlled_case(seed, ["how_fast"])
    tasks = tasks.assign(estimate=tasks.duration)
    neutral = wb.policy(name, when=at_once, how_fast=flat_out, how_many=all_of_them)
    plain = wb.simulate(tasks, cluster, name, queue=queue, awake="always").schedule
    asked = wb.simulate(tasks, cluster, neutral, queue=queue).schedule
    pd.testing.assert_frame_equal(asked.placements[list(plain.placements)], plain.placements)


def never(task, state):
    return np.inf if task.number == 0 else task.now


def starts(tasks, cluster, policy, **options):
    return list(wb.simulate(tasks, cluster, policy, **options).schedule.outcomes.wait_s + tasks.submit)


def test_a_held_task_blocks_nobody_and_is_not_held_past_its_limits():
    tasks = jobs((0, 100, 4), (10, 100, 4))
    policy = wb.policy("first-fit", when=never)
    assert starts(tasks, servers(1), policy, max_delay_s=500, queue_limit=0) == [500, 10]
    due = tasks.assign(deadline=[1000, np.nan])
    assert starts(due, servers(1), policy) == [900, 10]
    assert starts(due, servers(1, speed=0.5, boot_s=30), policy) == [800, 40]
    assert wb.simulate(due, servers(1), policy).clairvoyant
    assert not wb.simulate(due.assign(estimate=120), servers(1), policy).clairvoyant
    with pytest.raises(wb.PolicyError, match=r"holds task 0 .* for ever"):
        wb.simulate(tasks, servers(1), policy)
    with pytest.raises(wb.PolicyError, match="for ever"):
        wb.simulate(tasks, servers(1), wb.policy("first-fit", when=lambda task, state: task.now + 1))


@pytest.mark.parametrize(
    ("levels", "kwh"),
    [
        ({"levels": LEVELS}, (100 * 2.5 + 50 * (0.8**2 + 2 * 0.6**2 + 1)) / 1000),
        ({"measured_levels": {0.4: 140, 0.7: 200, 1: 300}}, (100 * 2.5 + 25 / 0.7 + 20 / 0.4 + 50) / 1000),
    ],
)
def test_cores_of_one_server_run_at_their_own_levels(levels, kwh):
    tasks = jobs((0, HOUR, 1), (0, HOUR, 2), (0, HOUR, 1), deadline=[2 * HOUR, 9 * HOUR, np.nan])
    run = wb.simulate(tasks, servers(1, **levels), wb.policy("first-fit", how_fast="deadline"))
    assert list(run.schedule.placements.speed) == pytest.approx([0.7, 0.4, 1])
    assert run.summary().total_kwh == pytest.approx(kwh)
    assert wb.audit(run.schedule, tasks, run.cluster) == []


def test_a_slowed_task_does_not_overtake_a_head_that_it_would_delay():
    def slow_third(task, server, state):
        return 0.4 if task.number == 2 else 1.0

    tasks = jobs((0, 100, 3), (1, 10, 4), (2, 50, 1), (3, 50, 1))
    policy = wb.policy("first-fit", how_fast=slow_third)
    assert starts(tasks, servers(1, levels=LEVELS), policy, queue="easy") == [0, 100, 110, 3]


def test_ticks_end_with_the_work_even_if_a_server_is_always_booting():
    policy = wb.policy("first-fit", how_many=lambda tick, servers, state: 1 + tick.number % 2, control_s=10)
    assert wb.simulate(jobs((0, 95, 1)), servers(boot_s=300), policy).schedule.states.wake.max() == 90


def test_the_engine_pauses_at_a_tick_and_goes_on():
    tasks, cluster, options, name = controlled_case(3, ANSWERS)
    policy = wb.policy(name, **ANSWERS, control_s=options.pop("control_s"))
    whole = wb.simulate(tasks, cluster, policy, **options).schedule
    paused = Simulation(tasks, wb.read_cluster(cluster), policy, **options)
    times = [-1]
    while (tick := paused.advance(until=times[-1] + 1)) is not None:
        times.append(tick.now)
    assert set(np.diff(times[1:])) == {policy.settings["control_s"]}
    for table in ("placements", "states", "outcomes"):
        pd.testing.assert_frame_equal(getattr(paused.schedule(), table), getattr(whole, table))


@pytest.mark.parametrize("name", ["pcpb", "autoscale"])
@settings(max_examples=20)
@given(seeds)
def test_the_built_in_scalers_serve_every_task(name, seed):
    tasks, cluster, _ = random_case(seed)
    run = wb.simulate(tasks, cluster, wb.policy("first-fit", how_many=name))
    always = wb.simulate(tasks, cluster, "first-fit", awake="always")
    assert run.summary().rejected == always.summary().rejected
    assert wb.audit(run.schedule, tasks, cluster) == []


def test_scaling_by_the_loss_formula_loses_about_its_target():
    rng = np.random.default_rng(0)
    count = 60_000
    tasks = jobs(
        *zip(np.cumsum(rng.exponential(0.5, count)), rng.exponential(30, count), [1] * count, strict=True)
    )
    policy = wb.policy("first-fit", how_many="pcpb", loss=0.02, history=24)
    run = wb.simulate(tasks, servers(200, 1), policy, queue_limit=0)
    settled = run.schedule.outcomes.outcome[count // 5 :]
    assert (settled == "rejected").mean() == pytest.approx(0.02, abs=0.008)


@pytest.mark.parametrize("load", [0, 0.3, 7, 950.5])
def test_the_live_rules_agree_with_the_planned_ones(load):
    assert monitoring.fewest_for_loss(load, 0.01) == wb.queueing.fewest_servers(load, 0.01)


def test_the_baseline_leaves_out_every_answer_and_options_go_to_the_rows_that_take_them():
    tasks, cluster = jobs((0, 100, 1), (50, 100, 4)), servers(3, levels=LEVELS)
    policy = wb.policy("first-fit", **ANSWERS)
    table = wb.compare(tasks, cluster, [policy, "eats"], baseline=True, control_s=10, ranking=[2, 1, 0])
    assert list(table.index) == [
        "first-fit + twice_for_a_while + by_draw + by_load",
        "eats",
        "no delay",
        "always on",
    ]
    assert table.mean_wait_s["always on"] == 0


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize(
    ("answers", "options", "message"),
    [
        ({"when": lambda task, state: None}, {}, "when of .* must return a time"),
        ({"when": lambda task, state: task.now > 5}, {}, "must return a time .* not .*False"),
        ({"when": lambda task: 0}, {}, r"function of \(task, state\)"),
        ({"when": lambda task, state: wb.usual(state.price)}, {}, "line .* not given"),
        ({"when": "carbon"}, {"max_delay_s": 60}, "needs a series of carbon"),
        ({"how_fast": lambda task, server, state: np.nan}, {}, "must return a speed"),
        ({"how_fast": lambda task, server, state: 1 / task.memory}, {}, r"line \d+ raised \w+Error"),
        ({"how_many": lambda tick, servers, state: 0}, {"control_s": HOUR}, "must heed tick.waiting"),
        ({"how_many": lambda tick, servers, state: tick.wating}, {}, "did you mean 'waiting'"),
        ({"how_many": "pcbp"}, {}, "did you mean 'pcpb'"),
        ({"how_many": "pcpb"}, {"awake": "always"}, "leave out awake"),
        ({"how_many": "pcpb"}, {"control_s": 0}, "control_s must be above zero"),
        ({}, {"control_s": 5}, "cannot honour the option control_s"),
    ],
)
def test_a_fault_is_named(answers, options, message, compiled):
    with pytest.raises(wb.InputError, match=message), np.errstate(divide="raise"):
        policy = wb.policy("first-fit", **answers)
        wb.simulate(jobs((0, 9, 1)), servers(levels=LEVELS), policy, compiled=compiled, **options)


def with_margin(task, server, state, safety=1.2):
    return safety / 2


def test_a_setting_takes_the_default_of_its_own_function_however_the_policy_is_built():
    scaled = wb.policy("first-fit", how_many="autoscale")
    with pytest.raises(wb.PolicyError, match="share the setting safety"):
        wb.policy(scaled, how_fast=with_margin)
    assert wb.policy(scaled, how_fast=with_margin, safety=3).settings["safety"] == 3
    slowed = wb.policy("first-fit", how_fast=with_margin)
    assert wb.policy(slowed, how_fast=lambda task, server, state, safety=2: 1).settings == {"safety": 2}
    assert wb.policy("tech-1", choose=lambda task, servers, state, wake=1: 0).settings == {"wake": "table"}


def test_reading_latest_is_reading_estimates():
    policy = wb.policy("first-fit", how_fast=lambda task, server, state: task.latest)
    runs = [
        wb.simulate(jobs((0, 9, 1), deadline=due), servers(levels=LEVELS), policy) for due in (99, np.nan)
    ]
    assert [run.clairvoyant for run in runs] == [True, False]


def test_slowing_to_the_deadline_stays_within_the_timeout():
    tasks = jobs((0, 100, 1), deadline=5000, timeout=250)
    run = wb.simulate(tasks, servers(levels=LEVELS), wb.policy("first-fit", how_fast="deadline"))
    assert (run.schedule.placements.speed[0], run.summary().completed) == (0.7, 1)


def test_a_limit_and_a_forecast_go_to_the_rows_that_take_them():
    def when(task, state, delay_s):
        return task.submit + delay_s + 0 * wb.usual(state.carbon)

    def how_many(tick, servers, state):
        return 1 + (wb.usual(state.price) > 0)

    falling = pd.Series(500 - 20.0 * (np.arange(96) % 24), HOUR * np.arange(96))
    options = {
        "carbon": falling,
        "price": falling,
        "forecast": {"carbon": falling + 1},
        "max_delay_s": 2 * HOUR,
    }
    rows = {"mine": wb.policy("first-fit", when=when, how_many=how_many), "plain": "first-fit"}
    table = wb.compare(jobs((48 * HOUR, 9, 1)), servers(), rows, True, delay_s=9000, **options)
    assert list(table.mean_wait_s) == [2 * HOUR, 0, 0, 0]


def test_what_cannot_be_honoured_is_refused():
    slowed = wb.policy("first-fit", how_fast=flat_out)
    with pytest.raises(wb.InputError, match="needs servers with levels"):
        wb.simulate(jobs((0, 9, 1)), servers(), slowed)
    with pytest.raises(wb.InputError, match="use or usage above"):
        wb.simulate(jobs((0, 9, 1), use=2), servers(levels=LEVELS), slowed)
    with pytest.raises(wb.InputError, match="cb cannot honour a function when"):
        wb.policy("cb", when=at_once)
    with pytest.raises(wb.InputError, match="measured_levels must rise"):
        wb.read_cluster(servers(measured_levels={1: 200, 2: 250}))


def test_functions_are_named_on_the_command_line_and_in_a_study(write, tmp_path):
    from click.testing import CliRunner

    from wattbook.cli.commands import wattbook

    mine = write("def later(task, state, by_s=70):\n    return task.submit + by_s\n", "mine.py")
    log = write("submit,duration,cores\n0,10,1\n", "log.csv")
    words = [
        "simulate",
        log,
        "--when",
        f"{mine}:later",
        "--how-many",
        "autoscale",
        "--control-s",
        "30",
        "--json",
    ]
    assert '"mean_wait_s": 70' in CliRunner().invoke(wattbook, list(map(str, words))).output.replace(
        '":7', '": 7'
    )
    study = "workloads: [log.csv]\npolicies: [{policy: first-fit, when: 'mine.py:later', by_s: 90}]"
    assert list(wb.sweep(write(study, "study.yml"), tmp_path / "out", workers=1).mean_wait_s) == [90]
    study += "\nparameters: {by_s: [5, 6]}"
    assert list(wb.sweep(write(study, "study.yml"), tmp_path / "out", workers=1).mean_wait_s) == [5, 6]
