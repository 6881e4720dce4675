"""Built-ins pasted into a cell, and policies as beginners write them."""

import inspect
import linecache
import re

import pandas as pd
import pytest

import wattbook as wb
from cases import jobs, servers
from wattbook.engines.event import views
from wattbook.policies.catalogue import POLICIES

BAGS = {"tasks": wb.generate_bags(40), "cluster": wb.read_cluster("dvs").resized(6)}
MONTH = wb.generate_month(8, 1)
WIND = {
    "tasks": MONTH.assign(estimate=MONTH.duration * 1.3, use_estimate=MONTH.use * 0.9),
    "cluster": wb.read_cluster("wind").resized(8),
    "supply": wb.generate_wind(9, start="2015-04-30").power_w / 60,
}
CLOUD = {"tasks": wb.generate_workload(hours=1, scale=0.02), "cluster": "eats"}
CASES = {"event": CLOUD, "slot": WIND, "deadline": BAGS}


def pasted(text):
    linecache.cache["<cell>"] = len(text), None, text.splitlines(True), "<cell>"
    cell = {"__name__": "__main__"}
    exec(compile(text, "<cell>", "exec"), cell)
    return cell["mine"]


def placements(policy, **options):
    policy = wb.policy(policy)
    return wb.simulate(policy=policy, **CASES[policy.engine] | options).schedule.placements


@pytest.mark.parametrize("name", ["eats", "pcpb", "pshare-dvs", "n-cp-a"])
def test_a_pasted_built_in_compiles_and_gives_the_same_schedule(name, caplog):
    pd.testing.assert_frame_equal(placements(pasted(wb.source(name))), placements(name))
    assert "plain Python" not in caplog.text


@pytest.mark.parametrize("name", [name for name, record in POLICIES.items() if record.functions])
def test_every_built_in_can_be_pasted_and_run_uncompiled(name):
    few = {"tasks": CASES[POLICIES[name].engine]["tasks"][:60]}
    mine = pasted(wb.source(name))
    assert mine.users_functions() and (mine.reads, mine.foresees) == (
        POLICIES[name].reads,
        POLICIES[name].foresees,
    )
    pd.testing.assert_frame_equal(placements(mine, compiled=False, **few), placements(name, **few))


def test_a_changed_line_changes_the_result():
    faster = pasted(
        wb.source("edf-dvs").replace("next_level(edf_utilisation(tasks, now), speeds)", "speeds[-1]")
    )
    assert set(placements(faster, compiled=False, tasks=BAGS["tasks"][:50]).speed) == {1}
    scaled = wb.policy("first-fit", how_many="pcpb", loss=0.05)
    pd.testing.assert_frame_equal(placements(pasted(wb.source(scaled))), placements(scaled))


def test_an_answer_is_shown_by_its_name_and_a_users_function_is_not():
    assert (
        pasted(wb.source("autoscale").replace("safety: float = 5", "safety: float = 7")).settings["safety"]
        == 7
    )
    with pytest.raises(wb.InputError, match="built-in policies"):
        wb.source(lambda task, servers, state: 0)


def test_a_speed_that_is_too_low_is_late_and_still_does_the_work():
    few = BAGS | {"tasks": BAGS["tasks"][:50]}
    run = wb.simulate(policy=wb.policy("pshare-dvs", speed=lambda *_: 0.0), compiled=False, **few)
    (fault,) = wb.audit(run.schedule, **few)
    assert "misses its deadline" in fault


def test_a_slot_policy_that_is_not_clairvoyant_is_told_no_future():
    def looks(task, machines, state):
        assert not len(state.ahead) and not len(state.profiles) and not machines.busy_for.any()
        return 0

    assert set(
        placements(wb.policy("n-cp-a", choose=looks), compiled=False, tasks=WIND["tasks"][:50]).server
    ) == {0}
    with pytest.raises(wb.PolicyError, match="waiting for ever"):
        placements(wb.policy("cb", choose=lambda *_: wb.WAIT), compiled=False, tasks=WIND["tasks"][:1])
    with pytest.raises(wb.PolicyError, match=r"line \d+: unknown field 'cores'"):
        placements(wb.policy("cb", choose=lambda task, *_: task.cores), compiled=False)


def test_an_error_in_a_compiled_slot_policy_names_its_line():
    with pytest.raises(wb.PolicyError, match=r"line \d+ raised IndexError"):
        placements(wb.policy("cb", choose=lambda task, machines, state: machines[99].number))


def starting_from_none(task, servers, state):
    best = None
    for s in range(len(servers)):
        if wb.fits(task, servers[s]) and (best is None or servers[s].free_cores < servers[best].free_cores):
            best = s
    return best


def with_a_key(task, servers, state):
    room = [server for server in servers if wb.fits(task, server)]
    return min(room, key=lambda server: server.free_cores).number if room else wb.WAIT


def with_a_dict(task, servers, state):
    free = {s: server.free_cores for s, server in enumerate(servers) if wb.fits(task, server)}
    return min(free, key=free.get, default=wb.WAIT)


def sorting(task, servers, state):
    for s in sorted(range(len(servers)), key=lambda s: servers[s].free_cores):
        if wb.fits(task, servers[s]):
            return s


@pytest.mark.parametrize("choose", [starting_from_none, with_a_key, with_a_dict, sorting])
def test_best_fit_as_a_beginner_writes_it(choose, caplog):
    tasks = jobs(*((i, 30, 1 + i * 7 % 4) for i in range(20)))
    mine, ours = (
        wb.simulate(tasks, servers(3), policy).schedule.placements for policy in (choose, "best-fit")
    )
    pd.testing.assert_frame_equal(mine, ours)
    notices = [message for message in caplog.messages if "plain Python" in message]
    assert len(notices) == 1 if choose is with_a_dict else len(notices) <= 1
    assert "\n" not in "".join(notices)


@pytest.mark.parametrize(
    ("view", "kind"), [(wb.Task, views.TASK), (wb.Server, views.SERVER), (wb.Tick, views.TICK)]
)
def test_help_describes_the_fields_that_there_are(view, kind):
    described = set(re.findall(r"^([a-z_]+) : ", inspect.getdoc(view), re.M))
    assert set(view.__annotations__) <= described <= set(kind.names)
