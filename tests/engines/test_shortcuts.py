"""The searches that skip processors or machines decide as the plain ones do."""

import numpy as np
import pandas as pd
import pytest

import wattbook as wb
from wattbook.engines.deadline import screening
from wattbook.policies import deadlines, phases


@pytest.fixture
def small_screen(monkeypatch):
    """A screen with two lanes to a tile, on any run, as plain Python. Compiling one would take too long."""
    for name in ("TILE", "SHEET"):
        kind = getattr(screening, name)
        fields = [(field, kind[field].base, (*kind[field].shape[:-1], 2)) for field in kind.names]
        monkeypatch.setattr(screening, name, np.dtype((np.record, fields)))
    monkeypatch.setattr(screening, "LANES", 2)
    monkeypatch.setattr(screening, "pays", lambda tasks, processors, levels, compiled: not compiled)
    monkeypatch.setattr(screening, "trailing_zeros", lambda bits: int(bits & -bits).bit_length() - 1)


@pytest.mark.usefixtures("small_screen")
@pytest.mark.parametrize("name", ["edf-dvs", "pshare-dvs", "edf-mix"])
def test_the_screen_changes_no_schedule(name):
    rng = np.random.default_rng(0)
    job = np.arange(40) // 2
    submit = rng.integers(0, 4, 20).cumsum()[job]
    deadline = submit + rng.integers(5, 25, 20)[job]  # whole numbers make ties, and speeds just on a level
    tasks = pd.DataFrame({"submit": submit, "duration": rng.integers(1, 7, 40), "deadline": deadline})
    tasks = tasks.assign(cores=1, job=job)
    cluster = wb.read_cluster("dvs").resized(5)
    with np.errstate(all="ignore"):
        screened = wb.simulate(tasks, cluster, name, compiled=False)
    plain = wb.simulate(tasks, cluster, name)
    pd.testing.assert_frame_equal(screened.schedule.placements, plain.schedule.placements)


def test_only_the_functions_that_a_phase_restates_are_screened():
    ours = wb.policy("edf-dvs").functions
    assert phases.phase_of(ours) is phases.edf_phase
    assert phases.phase_of({**ours, "speed": lambda tasks, now, speeds: speeds[-1]}) is None
    assert phases.phase_of({**ours, "share": deadlines.pshare_share}) is None


def test_cb_is_first_fit_over_several_blocks_of_machines():
    rng = np.random.default_rng(0)
    slots = rng.choice([1, 2, 3, 8, 40], 1500)
    starts = np.sort(rng.integers(0, 6, 1500))
    usage = [rng.integers(1, 24, count) / 64 for count in slots]
    tasks = pd.DataFrame({"submit": 300 * starts, "duration": 300 * slots, "cores": 0.5, "usage": usage})
    load = np.zeros((400, 50))
    expected = []
    for start, own in zip(starts, usage, strict=True):
        during = load[:, start : start + len(own)]
        expected.append((during + own <= 1).all(axis=1).argmax())
        during[expected[-1]] += own
    run = wb.simulate(tasks, wb.read_cluster("wind").resized(400), "cb")
    assert max(expected) > 100
    assert run.schedule.placements.server.tolist() == expected
