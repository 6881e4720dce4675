"""The Gymnasium environment: its rewards against the meter, what it shows, and agents in comparisons."""

import pickle
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest

import wattbook as wb
from cases import servers

gymnasium = pytest.importorskip("gymnasium")

HOUR = 3600
START = 1_700_006_400  # a midnight
PARTS = ["metered", "waiting", "overdue", "rejected", "unfinished", "correction"]
SLOW = {"sleep_w": 8, "boot_s": 400, "switch_on_j": 9e3, "switch_off_j": 2e3}


def jobs(seed=0, count=60, widest=4, hours=3):
    rng = np.random.default_rng(seed)
    tasks = pd.DataFrame({"submit": np.sort(rng.uniform(0, hours * HOUR, count))})
    tasks["duration"] = rng.uniform(60, HOUR, count)
    if seed % 2:  # so that many things happen at a tick's own instant
        tasks = (tasks / 300).round() * 300
    return tasks.assign(cores=rng.integers(1, widest + 1, count), latency=rng.integers(0, 2, count))


def wave(low, high, step_s=HOUR, seed=0):
    times = np.arange(START - 30 * HOUR, START + 70 * HOUR, step_s)
    return pd.Series(np.random.default_rng(seed).uniform(low, high, len(times)), times)


def play(env, agent, **reset):
    """The observations, and a table of each step's reward and info."""
    seen = [env.reset(**reset)[0]]
    rows = []
    is_over = False
    while not is_over:
        observation, reward, is_over, is_cut, info = env.step(agent(seen[-1]))
        assert not is_cut
        seen.append(observation)
        rows.append(info | {"reward": reward})
    return np.array(seen), pd.DataFrame(rows)


def at_random(seed):
    rng = np.random.default_rng(seed)
    return lambda _: rng.uniform(-1.3, 1.3, 2)


def reactive(seen):
    return np.array([2.4 * (seen[0] + seen[1]) - 0.8, np.sin(40 * seen[7])])


def hard_case(name, seed):
    """Tasks, a cluster, a policy and options that between them use all that the meter knows."""
    tasks = jobs(seed, widest=9)
    kind = {"count": 4, "cores": 4, "idle_w": 100, "peak_w": 300} | SLOW
    fans = {"idle_w": 50, "peak_w": 200, "fan_rate": 0.5}
    cooling = {
        "cop": {5: 9, 35: 3},
        "k": 1e-7,
        "outside_air_below_c": 15,
        "air_handler": fans,
        "switch_j": 5e4,
    }
    cluster = {
        "servers": [kind, kind | {"curve": "fan", "speed": 0.7}],
        "modules": 3,
        "cooling": {"pue": 1.3},
    }
    policy = "efficient-first"
    options = {}
    rng = np.random.default_rng(seed)
    if name == "carbon":
        cluster["cooling"] = cooling
        tasks["usage"] = [
            rng.uniform(0, 1.4 * row.cores, int(np.ceil(row.duration / 300))) for row in tasks.itertuples()
        ]
        options = {"carbon": wave(50, 600), "supply": wave(0, 1500, 700), "weather": wave(0, 35, 1000)}
    if name == "cost":
        tasks = tasks.assign(use=0.6 * tasks.cores, timeout=2500.0, release=tasks.submit + 200)
        options = {"price": wave(-0.1, 0.3, 900), "queue_limit": 3, "power_cap_w": 1800.0}
    if name == "grid":
        levels = {"measured_levels": {0.5: 170, 1: 300}}
        gpus = {"gpus": 2, "gpu_idle_w": 20, "gpu_peak_w": 200, "gpu_levels": {0.6: 90, 1: 200}}
        cluster["servers"] = [kind | levels, kind | gpus]
        tasks = tasks.assign(
            gpus=rng.integers(0, 2, len(tasks)), deadline=tasks.submit + 3 * tasks.duration + 900
        )
        policy = wb.policy("best-fit", how_fast="deadline")
        options = {"supply": wave(0, 2500, 450), "ranking": rng.permutation(8)}
    return tasks, cluster, policy, options


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("objective", "figure"),
    [("energy", "total_kwh"), ("carbon", "carbon_kg"), ("cost", "cost"), ("grid", "grid_kwh")],
)
def test_each_step_pays_what_the_real_meter_reads_in_it(objective, figure, seed):
    tasks, cluster, policy, options = hard_case(objective, seed)
    env = wb.make_env(tasks, cluster, policy, objective=objective, start_at=START, control_s=300, **options)
    _, steps = play(env, at_random(seed))
    run = env.last_run()
    total = wb.meter(run.schedule, cluster, **run.series)[figure]
    assert steps.reward.sum() == pytest.approx(-total - steps[PARTS[1:-1]].sum().sum(), rel=1e-12)
    assert steps.reward.to_numpy() == pytest.approx(-steps[PARTS].sum(axis=1))
    assert abs(steps.correction).sum() < 1e-9 * abs(total)
    by_step = run.flows(300)[figure].to_numpy()
    assert steps.metered[: len(by_step)].to_numpy() == pytest.approx(by_step, rel=1e-7, abs=1e-9)
    assert all("deadline" in fault for fault in wb.audit(run.schedule, run.tasks, run.cluster))


@pytest.mark.parametrize("seed", range(3))
def test_penalties_follow_from_the_schedule(seed):
    tasks = jobs(seed).query("duration > 0")
    prices = {"waiting": 1, "overdue": 2, "rejected": 3, "unfinished": 5}
    env = wb.make_env(tasks, servers(4), control_s=300, max_delay_s=900, overtime_s=0, penalties=prices)
    rng = np.random.default_rng(seed)
    _, steps = play(env, lambda _: env.action(rng.integers(3), rng.random()))
    wait_s = env.last_run().schedule.outcomes.wait_s.to_numpy()
    is_lost = np.isnan(wait_s)
    closed_at = tasks.submit.min() + 300 * (steps.unfinished.argmax() + 1)
    wait_s = np.where(is_lost, closed_at - tasks.submit, wait_s)
    allowed_s = np.where(tasks.latency == 0, 900, 0)
    assert is_lost.any()
    assert steps.waiting.sum() == pytest.approx(tasks.cores @ wait_s / HOUR)
    assert steps.overdue.sum() == pytest.approx(2 * tasks.cores @ (wait_s - allowed_s).clip(0) / HOUR)
    assert steps.unfinished.sum() == pytest.approx(5 * (tasks.duration / HOUR + 1) @ is_lost)
    assert steps.rejected.sum() == 0


def test_a_rejected_task_is_paid_for_once_and_one_that_could_never_run_is_not():
    tasks = jobs()
    tasks.loc[5, "cores"] = 1000
    env = wb.make_env(tasks, servers(3), queue_limit=2, control_s=300, penalties={"rejected": 1})
    _, steps = play(env, lambda _: env.action(2, 0.5))
    lost = env.last_run().rejected().drop(5)
    assert steps.rejected.sum() == pytest.approx((lost.duration / HOUR + 1).sum())
    assert (steps.rejected > 0).sum() > 1


@pytest.mark.parametrize(
    "options", [{}, {"queue_limit": 0}, {"overtime_s": 9 * 24 * HOUR, "control_s": 6 * HOUR}]
)
def test_doing_nothing_ends_and_loses_even_to_keeping_far_too_many_servers_on(options):
    env = wb.make_env(jobs(), servers(100), **{"control_s": 900} | options)
    returns = {
        (count, release): play(env, lambda _, action=env.action(count, release): action)[1].reward.sum()  # noqa: B008
        for count in (100, 0)
        for release in (1, 0)
    }
    assert max(returns, key=returns.get) == (100, 1)
    assert env.last_run().summary().completed == 0


def test_with_all_awake_and_released_it_is_the_plain_run_and_held_work_waits_to_its_limit():
    tasks = jobs()
    env = wb.make_env(tasks, servers(30), control_s=300)
    play(env, lambda _: env.action_space.high)
    plain = wb.simulate(tasks, servers(30), "efficient-first", awake="always")
    pd.testing.assert_frame_equal(env.last_run().schedule.placements, plain.schedule.placements)
    play(env, lambda _: env.action(30, 0))
    assert env.last_run().schedule.outcomes.wait_s.to_numpy() == pytest.approx(HOUR * (tasks.latency == 0))


def test_a_share_of_the_held_cores_is_released_with_the_nearest_limits_first():
    tasks = pd.DataFrame({"submit": np.arange(8.0), "duration": HOUR, "cores": 1})
    env = wb.make_env(tasks, servers(4))
    env.reset()
    held = dict(zip(env.observation_names, env.step(env.action(4, 0))[0], strict=True))
    after = dict(zip(env.observation_names, env.step(env.action(3, 0.25))[0], strict=True))
    assert (held["held"], held["busy"]) == (8 / 16, 0)
    assert (after["held"], after["busy"], after["wanted"]) == (6 / 16, 2 / 16, 3 / 4)
    while not env.step(env.action(4, 1))[2]:
        pass
    assert env.last_run().schedule.placements.start.tolist() == [60] * 2 + [120] * 6


def test_an_observation_does_not_depend_on_what_comes_later():
    cut = START + 2 * HOUR
    tasks = jobs().assign(submit=lambda table: table.submit - table.submit.min() + START)
    given = {"carbon": wave(50, 600), "price": wave(0, 1), "supply": wave(0, 900), "weather": wave(0, 30)}
    cluster = servers(6) | {"cooling": {"cop": {5: 9, 35: 3}}}
    seen, _ = play(wb.make_env(tasks, cluster, control_s=600, **given), reactive)

    # A price is known as it comes into force, and the others once their step is over.
    other = {name: own.where(own.index < cut + (name == "price"), 2 * own) for name, own in given.items()}
    tasks.loc[tasks.submit + tasks.duration > cut, "duration"] += 999
    tasks = tasks.drop(tasks.index[tasks.submit > cut][::2])
    changed, _ = play(wb.make_env(tasks, cluster, control_s=600, **other), reactive)
    assert np.array_equal(seen[:13], changed[:13])
    assert not np.array_equal(seen[13], changed[13])


def test_a_supplied_forecast_is_what_the_agent_sees():
    forecast = wave(100, 200, seed=5)
    env = wb.make_env(jobs(), servers(), carbon=wave(50, 600), forecast={"carbon": forecast}, start_at=START)
    seen = dict(zip(env.observation_names, env.reset()[0], strict=True))
    assert 1000 * seen["carbon"] == pytest.approx(forecast[START])
    second_hour = seen["carbon"] + seen["carbon_to_2h"] * seen["carbon_spread"]
    assert 1000 * second_hour == pytest.approx(forecast[START + HOUR], rel=1e-5)


def test_a_seed_repeats_an_episode_and_draws_its_date_and_workload():
    dates = pd.to_datetime([START, START + 9 * HOUR], unit="s")
    env = wb.make_env(
        [jobs(0, 9), jobs(1, 9)], servers(6), carbon=wave(50, 600), start_at=dates, control_s=900
    )
    first = play(env, at_random(1), seed=7)
    again = play(pickle.loads(pickle.dumps(env)), at_random(1), seed=7)
    assert np.array_equal(first[0], again[0])
    assert first[1].equals(again[1])
    assert len({tuple(env.reset(seed=seed)[1].values()) for seed in range(16)}) == 4
    assert env.reset(options={"start_at": START - HOUR})[1]["start_at"] == START - HOUR


def test_gymnasium_accepts_it_alone_and_in_a_vector():
    from gymnasium.utils.env_checker import check_env

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(wb.make_env(jobs(), servers()))
        many = gymnasium.vector.SyncVectorEnv(
            [lambda: wb.make_env(jobs(0, 5), servers(), control_s=HOUR)] * 2
        )
        many.reset(seed=0)
        assert sum(many.step(many.action_space.sample())[2].sum() for _ in range(20)) >= 2


def test_stable_baselines_accepts_it_and_its_model_is_a_policy(thorough):
    if not thorough:
        pytest.skip("importing torch takes seconds, and the notebook trains a model too")
    baselines = pytest.importorskip("stable_baselines3")
    from stable_baselines3.common.env_checker import check_env

    env = wb.make_env(jobs(), servers(6), control_s=900)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(env)
    model = baselines.PPO("MlpPolicy", env, n_steps=64, device="cpu").learn(64)
    assert not wb.compare(jobs(2), servers(6), [env.policy(model)]).clairvoyant.any()


def test_an_agent_is_compared_on_other_tasks_and_dates_as_it_would_act_in_an_episode():
    cluster = servers(6, **SLOW)
    carbon = wave(50, 600)
    options = {"control_s": 300, "max_delay_s": 1800, "carbon": carbon}
    agent = wb.make_env(jobs(0), cluster, start_at=START, **options).policy(reactive)
    agent = pickle.loads(pickle.dumps(agent))
    later = START + 20 * HOUR
    env = wb.make_env(jobs(2), cluster, start_at=later, **options)
    play(env, reactive)
    run = wb.simulate(jobs(2), cluster, agent, carbon=carbon, start_at=later)
    pd.testing.assert_series_equal(run.summary(), env.last_run().summary())

    table = wb.compare(jobs(2), cluster, [agent, "first-fit"], baseline=True, carbon=carbon, start_at=later)
    assert list(table.index) == ["agent", "first-fit", "no delay", "always on"]
    assert table.window_end.nunique() == 1
    assert not table.clairvoyant.any()
    assert table.carbon_saved_pct.notna().all()
    assert table.mean_wait_s["agent"] > table.mean_wait_s["no delay"]
    with pytest.raises(wb.InputError, match="agent sees the carbon"):
        wb.simulate(jobs(2), cluster, agent)


def test_an_agent_is_clairvoyant_only_if_it_is_given_the_future():
    carbon = wave(50, 600)
    options = {"carbon": carbon, "start_at": START}
    env = wb.make_env(jobs(0, 5), servers(), control_s=HOUR, **options)

    def foresight(policy, **more):
        return wb.simulate(jobs(0, 5), servers(), policy, **options, **more).foresight

    assert foresight(env.policy(lambda _: env.action(2))) == ""
    assert "copy of the true carbon" in foresight(env.policy(lambda _: [1, carbon.iloc[0]]))
    assert "made from the true carbon" in foresight(env.policy(reactive), forecast={"carbon": carbon})
    assert "true durations" in foresight(wb.make_env(jobs(), servers(), "auto").policy(reactive))


def test_odd_actions_are_refused_and_change_nothing_or_count_as_the_nearer_end():
    env = wb.make_env(jobs(), servers())
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step([0, 0])
    env.reset()
    for action in ([np.nan, 0], [0], 0.5, [[0, 0]], ["a", "b"], None, [0, [1]]):
        with pytest.raises(wb.InputError, match="an action"):
            env.step(action)
    beyond = env.step([np.inf, -7])
    env.reset()
    assert np.array_equal(beyond[0], env.step([1, -1])[0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"awake": "always"}, "awake"),
        ({"battery": wb.Battery(1, 1)}, "battery"),
        ({"window": (0, 9)}, "window"),
        ({"objective": "carbon"}, "needs a series of carbon"),
        ({"objective": "joy"}, "unknown objective"),
        ({"policy": "edf-dvs"}, "edf-dvs"),
        ({"policy": wb.policy("auto", how_many="autoscale")}, "how_many"),
        ({"max_delay_s": np.inf}, "max_delay_s"),
        ({"control_s": 0}, "control_s"),
        ({"contrl_s": 60}, "did you mean 'control_s'"),
        ({"penalties": {"wait": 1}}, "did you mean 'waiting'"),
        ({"penalties": {"waiting": -1}}, "waiting"),
        ({"seed": None}, "seed"),
        ({"start_at": []}, "start_at"),
        ({"carbon": wave(1, 2), "start_at": [START, START + 66 * HOUR]}, "overtime_s.*covers"),
        ({"carbon": 300}, "^carbon: a series must be"),
        ({"forecast": {"carbon": wave(1, 2)}}, "forecast"),
        ({"tasks": jobs().assign(duration=0)}, "no task"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(options, message):
    with pytest.raises(wb.InputError, match=message):
        wb.make_env(**{"tasks": jobs(), "cluster": servers()} | options)


def test_without_gymnasium_it_says_what_to_install(thorough):
    if not thorough:
        pytest.skip("it starts another Python")
    code = "import sys; sys.modules['gymnasium'] = None; import wattbook as wb; wb.make_env(None, None)"
    assert ".[learn]" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr


@pytest.mark.parametrize("is_series", [False, True])
def test_an_agent_has_the_time_that_a_power_cap_makes_the_work_take(is_series):
    tasks = pd.DataFrame({"submit": 0.0, "duration": [2.0 * HOUR] * 6, "cores": 4, "latency": 1})
    cluster = {"servers": [{"count": 6, "cores": 4, "idle_w": 100, "peak_w": 300}]}
    cap_w = wave(350, 350) if is_series else 350
    if is_series:
        cap_w.loc[: START - 1] = 9000  # the first date is not held back
    env = wb.make_env(tasks, cluster, power_cap_w=cap_w, start_at=[START - 20 * HOUR, START], control_s=600)
    _, steps = play(env, lambda _: env.action(1), options={"start_at": START})
    assert steps["unfinished"].sum() == 0
    assert steps["metered"].sum() == pytest.approx(0.3 * 12)
    run = wb.simulate(tasks, cluster, env.policy(lambda _: env.action(1)), power_cap_w=cap_w, start_at=START)
    assert run.summary().completed == 6


@pytest.mark.parametrize("answer", [{"when": "batch"}, {"how_many": "autoscale"}])
def test_an_agent_refuses_another_answer_to_its_questions(answer):
    agent = wb.make_env(jobs(), servers()).policy(reactive)
    with pytest.raises(wb.InputError, match=f"another {next(iter(answer))}"):
        wb.simulate(jobs(), servers(), wb.policy(agent, **answer))


def test_a_later_change_to_the_table_of_tasks_does_not_reach_the_episodes():
    tasks = jobs()
    env = wb.make_env(tasks, servers())
    before, _ = play(env, reactive)
    tasks["submit"] *= 20
    assert np.array_equal(play(env, reactive)[0], before)
