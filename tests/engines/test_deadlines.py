from fractions import Fraction as F
from itertools import accumulate

import numpy as np
import pandas as pd
import pytest
from hypothesis import given

import wattbook as wb
from cases import jobs, seeds, servers
from wattbook import dvs

VARIANTS = [f"{name}-{voltage}" for name in ("edf", "pshare") for voltage in ("dvs", "max", "min")]
LEVELS = {F(9 + 2 * i, 10): F(4 + 2 * i, 10) for i in range(4)}
USED_LEVELS = {"dvs": slice(4), "max": slice(3, 4), "min": slice(1)}
NEVER = F(10**9)
EXAMPLE = jobs((0, 1, 1), (0, 2, 1), (0, 2, 1), deadline=[4, 6, 10])


def processors(count):
    """With α = 1, so that joules are Σ V²·work."""
    return wb.read_cluster("dvs").with_servers(count=count, peak_w=2.25, levels=dvs.levels(4))


def play(queue, now, until, shared, levels, finished):
    """Run a queue of (deadline, number, work left) exactly. Returns what is left and the energy, or None if late."""
    energy = 0
    while queue and now < until:
        dues, numbers, works = zip(*queue, strict=True)
        if shared:
            weights = [work / (due - now) for due, work in zip(dues, works, strict=True)]
            need = sum(weights)
        else:
            weights = [F(1)] + [F(0)] * (len(queue) - 1)
            need = max(total / (due - now) for due, total in zip(dues, accumulate(works), strict=True))
        if need > max(levels.values()):
            return None
        volts = min(v for v, speed in levels.items() if speed >= need)
        rates = [levels[volts] * weight / sum(weights) for weight in weights]
        step = min(until - now, *(work / rate for work, rate in zip(works, rates, strict=True) if rate))
        now += step
        energy += volts**2 * levels[volts] * step
        works = [work - rate * step for work, rate in zip(works, rates, strict=True)]
        finished |= {n: now for n, work in zip(numbers, works, strict=True) if work == 0}
        queue = [(due, n, work) for due, n, work in zip(dues, numbers, works, strict=True) if work]
    return queue, energy


def exact(tasks, count, variant):
    """Slide 17 in fractions. Returns each accepted task's finishing time, and the energy."""
    sharing, voltage = variant.split("-")
    shared = sharing == "pshare"
    levels = dict(list(LEVELS.items())[USED_LEVELS[voltage]])

    def added_energy(queue, task, now):
        """None if the queue cannot take the task."""
        without = play(queue, now, NEVER, shared, levels, {})
        with_task = play(sorted([*queue, task]), now, NEVER, shared, levels, {})
        return with_task[1] - without[1] if with_task else None

    held = [(0, [])] * count  # for each processor, a time and its queue at that time
    finished = {}
    energy = 0
    for _, job in tasks.groupby("job"):
        now = F(int(job.submit.iloc[0]))
        used = set()
        trial = [play(queue, since, now, shared, levels, {})[0] for since, queue in held]
        for n, row in job.iterrows():
            task = (F(int(row.deadline)), n, F(int(row.duration)))
            added = [added_energy(queue, task, now) for queue in trial]
            able = [k for k in range(count) if added[k] is not None]
            if not able:
                used = set()
                break
            k = min(able, key=added.__getitem__)
            trial[k] = sorted([*trial[k], task])
            used.add(k)
        for k in used:
            since, queue = held[k]
            energy += play(queue, since, now, shared, levels, finished)[1]
            held[k] = (now, trial[k])
    for since, queue in held:
        energy += play(queue, since, NEVER, shared, levels, finished)[1]
    return finished, energy


def small_case(seed, count):
    rng = np.random.default_rng(seed)
    job = np.arange(count).repeat(rng.integers(1, 4, count))
    submit = rng.integers(0, 4, count).cumsum()
    due = submit + rng.choice([2, 5, 10, 20, 90], count)
    columns = {
        "submit": submit[job],
        "duration": rng.integers(1, 5, len(job)),
        "cores": 1,
        "deadline": due[job],
        "job": job,
    }
    return pd.DataFrame(columns), int(rng.integers(1, 4))


def check(tasks, count, variant):
    run, (finished, energy) = wb.simulate(tasks, processors(count), variant), exact(tasks, count, variant)
    ends = run.schedule.placements.groupby("task").end.max()
    assert ends.to_dict() == pytest.approx({n: float(time) for n, time in finished.items()}, rel=1e-9)
    assert run.summary().total_kwh * 3.6e6 == pytest.approx(float(energy), rel=1e-9)
    assert run.summary().bound_kwh <= run.summary().total_kwh * (1 + 1e-9)
    assert wb.audit(run.schedule, tasks, run.cluster) == []
    return list(ends), run.summary().total_kwh * 3.6e6


def test_the_worked_examples():
    ends, energy = check(EXAMPLE.assign(job=range(3)), 1, "edf-dvs")
    assert [*ends, energy] == pytest.approx([5 / 3, 5, 10, 5.25], rel=1e-12)
    ends, energy = check(EXAMPLE.assign(job=range(3)), 1, "pshare-dvs")
    assert [*ends, energy] == pytest.approx([47 / 12, 5.712709, 7.685312, 7.238384], abs=1e-6)


@pytest.mark.parametrize("variant", VARIANTS)
@given(seeds)
def test_agrees_with_exact_arithmetic(variant, seed):
    # Under proportional share the fractions double in length with each event, so its cases are smaller.
    check(*small_case(seed, 5 if variant.startswith("pshare") else 14), variant)


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("origin", [0, 1.7e9])
def test_no_deadline_is_missed_and_a_rejected_job_leaves_no_trace(variant, origin):
    tasks = wb.generate_bags(400, 120, seed=3, reference_speed=0.3).eval(
        f"submit = submit + {origin}\ndeadline = deadline + {origin}"
    )
    schedule = wb.simulate(tasks, "dvs", variant).schedule
    kept = (schedule.outcomes.outcome == "completed").to_numpy()
    assert 0 < kept.mean() < 1
    assert set(tasks.job[kept]).isdisjoint(tasks.job[~kept])
    assert (schedule.placements.end <= tasks.deadline.to_numpy()[schedule.placements.task]).all()
    assert wb.audit(schedule, tasks, wb.read_cluster("dvs")) == []
    alone = wb.simulate(tasks[kept], "dvs", variant).schedule.placements
    both = [
        rows.sort_values(["server", "start", "task"]).drop(columns="task").to_numpy()
        for rows in (alone, schedule.placements)
    ]
    np.testing.assert_allclose(*both, rtol=1e-9)


@given(seeds)
def test_a_speed_needed_exactly_at_a_level_stays_there(seed):
    rng = np.random.default_rng(seed)
    speed = rng.choice([0.4, 0.6, 0.8, 1.0])
    work = rng.uniform(0.1, 900, 4)
    start = rng.uniform(0, 1000)
    tasks = jobs(*[(start, w, 1) for w in work], deadline=start + work.cumsum() / speed)
    assert list(wb.simulate(tasks, processors(1), "edf-dvs").schedule.placements.speed) == [speed] * 4


def test_the_audit_knows_the_levels():
    schedule = wb.simulate(EXAMPLE, processors(1), "pshare-dvs").schedule
    schedule.placements.loc[0, "speed"] = 0.7
    faults = " ".join(wb.audit(schedule, EXAMPLE, processors(1)))
    assert "not a level" in faults
    assert "two speeds" in faults


def test_the_model():
    assert dvs.levels(3) == {0.9: 0.4, 1.2: 0.7, 1.5: 1.0}
    assert list(dvs.lowest_level(np.array([0, 0.1 + 0.3, 0.41, 1.1]), np.array([0.4, 1.0]))) == [0, 0, 1, 2]
    assert dvs.energy(2.0, 7) / dvs.energy(5.0, 7) == pytest.approx(0.16)


@pytest.mark.parametrize(
    ("tasks", "cluster", "message"),
    [
        (EXAMPLE, "eats", "cannot honour the cluster's switch_on_j"),
        (EXAMPLE, servers(), "share their levels"),
        (EXAMPLE.drop(columns="deadline"), "dvs", "needs a deadline"),
        (EXAMPLE.assign(job=1), "dvs", "task 1 differs from the rest of its job"),
        (EXAMPLE.assign(submit=5), "dvs", "task 0 has its deadline before"),
    ],
)
def test_unsuitable_input_is_named(tasks, cluster, message):
    with pytest.raises(wb.InputError, match=message):
        wb.simulate(tasks, cluster, "edf-dvs")


def test_the_default_bags_are_those_of_the_first_release():
    tasks = wb.generate_bags(2).iloc[[0, -1]]
    assert list(tasks.submit) == pytest.approx([163.18365695253829, 407.88696130434585], rel=1e-14)
    assert list(tasks.duration) == pytest.approx([70.9082394488292, 629.6980887509251], rel=1e-14)
    assert list(tasks.deadline) == pytest.approx([1180.4563971605953, 1331.5357100055612], rel=1e-14)


def test_each_reading_of_the_bags_changes_one_thing():
    def slack(tasks, average_s):
        return ((tasks.deadline - tasks.submit) / (average_s / 0.7)).to_numpy()

    usual = wb.generate_bags(50, 100)
    usual_slack = pytest.approx(slack(usual, usual.groupby("job").duration.transform("mean")))

    equal = wb.generate_bags(50, 100, lengths="equal")
    assert equal.duration.equals(usual.groupby("job").duration.transform("first"))
    assert equal[["submit", "job"]].equals(usual[["submit", "job"]])
    assert slack(equal, equal.duration) == usual_slack

    overall = wb.generate_bags(50, 100, average="workload")
    assert overall.drop(columns="deadline").equals(usual.drop(columns="deadline"))
    assert slack(overall, 390) == usual_slack

    regular = wb.generate_bags(50, 100, arrivals="regular")
    assert list(regular.submit) == list(100 * (usual.job + 1))
    assert regular.duration.equals(usual.duration)
    assert list(regular.deadline - regular.submit) == pytest.approx(list(usual.deadline - usual.submit))


@pytest.mark.parametrize("option", ["lengths", "average", "arrivals"])
def test_an_unknown_reading_of_the_bags_is_named(option):
    with pytest.raises(wb.InputError, match=f"value of {option}: 'other'; choose from"):
        wb.generate_bags(5, **{option: "other"})
