"""The sorted lists of awake servers, against a scan of all of them."""

import numpy as np
import pytest

import reference
import wattbook as wb
from cases import jobs, servers


def crowd(seed, count=400):
    rng = np.random.default_rng(seed)
    arrivals = np.sort(rng.integers(0, 4000, count))
    tasks = jobs(
        *zip(arrivals, rng.lognormal(6, 1, count).round(), rng.integers(1, 9, count) / 2, strict=True)
    )
    tasks["memory"] = rng.choice([1, 8, 20], count)
    kind = {"count": 14, "idle_w": 100, "peak_w": 300, "memory": 32, "idle_timeout_s": 200}
    kinds = [kind | {"cores": 8}, kind | {"cores": 16, "curve": "fan"}]
    kinds.append({"count": 14, "cores": 16, "table": {0: 40, 0.5: 150, 1: 400}})
    return tasks, {"servers": kinds, "modules": 2}


def checks_every_list(task, servers, state):
    """Raises unless each list holds just the servers that it should, in order. pytest's asserts would not compile."""
    task.label = 1 + task.number % 3
    for among, value in ((wb.ALL_AWAKE, 0), (wb.WITH_LABEL, task.number % 4), (wb.OF_GROUP, task.number % 6)):
        expected = 0
        for s in wb.awake_servers(state):
            own = (
                0
                if among == wb.ALL_AWAKE
                else servers[s].label
                if among == wb.WITH_LABEL
                else servers[s].group
            )
            expected += own == value and wb.fits(task, servers[s])
        last = (-1.0, -1)
        s = wb.tightest(task, servers, state, among, value)
        while s != wb.WAIT:
            is_in_order = among == wb.OF_GROUP or (servers[s].free_cores, s) > last
            if not (servers[s].awake and wb.fits(task, servers[s]) and is_in_order):
                raise ValueError("a server is out of place")
            last = (servers[s].free_cores, s)
            expected -= 1
            s = wb.next_tightest(s, task, servers, state, among)
        if expected:
            raise ValueError("a server is missing")
    return wb.first_fit(task, servers, state)


@pytest.mark.parametrize("options", [{}, {"awake": "always"}, {"queue": "easy"}], ids=str)
def test_each_list_is_what_a_scan_gives(options):
    for seed in range(5):
        tasks, cluster = crowd(seed, 1500)
        tasks.loc[::40, "cores"] = 40
        run = wb.simulate(tasks, cluster, checks_every_list, **options)
        assert run.schedule.placements.equals(
            wb.simulate(tasks, cluster, "first-fit", **options).schedule.placements
        )


@pytest.mark.parametrize("name", ["best-fit", "tech-2", "eats", "pcpb"])
def test_a_fleet_with_deep_trees_against_the_reference(name):
    tasks, cluster = crowd(7, 150)
    energy, _ = reference.simulate(tasks, cluster, name)
    assert wb.simulate(tasks, cluster, name).summary().total_kwh == pytest.approx(sum(energy), rel=1e-9)


def test_a_server_that_is_not_in_the_list_is_refused():
    def lost(task, servers, state):
        return wb.next_tightest(1, task, servers, state)

    with pytest.raises(wb.PolicyError, match=r"a server that wb\.tightest gave"):
        wb.simulate(jobs((0, 1, 1)), servers(), lost, compiled=False)
