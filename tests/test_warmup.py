"""Small inputs run as plain Python until their kernels are compiled, with the same results."""

import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import wattbook as wb
from cases import POLICIES, common_job, random_case
from wattbook import warmup
from wattbook.stopping import stop_if_asked


def uncached(compiled):
    """A `load` for a kernel that the cache lacks."""

    def load():
        warmup.before_compiling()
        return compiled

    return load


def stand_in(plain, *arguments):
    return warmup.compiled_or_plain(uncached(lambda *_: "compiled"), plain, arguments)(*arguments)


def test_only_small_arrays_run_plain_and_only_within_the_budget(monkeypatch):
    monkeypatch.setattr(warmup, "budget_s", 1.0)
    assert stand_in(lambda *_: "plain", (np.zeros(3), None), 2) == "plain"
    assert 0 < warmup.budget_s < 1
    for unsuited in (np.zeros(warmup.SMALL + 1), np.zeros(3, np.float32), (np.zeros(3), {}), 1):
        assert stand_in(lambda _: "plain", unsuited) == "compiled"
    warmup.budget_s = 0.0
    assert stand_in(lambda _: "plain", np.zeros(3)) == "compiled"


def test_a_run_that_uses_up_the_budget_is_undone_and_made_compiled(monkeypatch):
    def endless(books):
        while True:
            books[0].count += 1
            stop_if_asked()

    monkeypatch.setattr(warmup, "budget_s", 0.01)
    books = np.zeros(1, [("count", "i8")]).view(np.recarray)
    assert stand_in(endless, books) == "compiled"
    assert books[0].count == 0
    assert warmup.budget_s <= 0


def test_the_first_command_compiles_nothing_and_finds_the_same(command, tmp_path):
    tasks = common_job(100)
    tasks.to_csv(tmp_path / "jobs.csv", index=False)
    fresh = os.environ | {"WATTBOOK_CACHE": str(tmp_path / "cache"), warmup.SETTING: "60"}
    done = command("simulate", "jobs.csv", "--baseline", "--queue", "easy", "--json", env=fresh)
    assert not list(tmp_path.glob("cache/**/*.nbc"))
    first = pd.DataFrame(json.loads(done.stdout)).set_index("policy")
    compiled = wb.compare(tasks, "eats", ["auto"], baseline=True, queue="easy").select_dtypes("number")
    assert first[compiled.columns].astype(float).equals(compiled.astype(float))


def figures(seeds):
    """The placements and the summary's numbers of random cases."""
    found = []
    for seed in seeds:
        tasks, cluster, options = random_case(seed)
        run = wb.simulate(tasks, cluster, POLICIES[seed % len(POLICIES)], **options)
        numbers = pd.to_numeric(run.summary().drop("policy"), errors="coerce").astype(float)
        found.append((run.schedule.placements.to_csv(), numbers.to_dict()))
    return found


@pytest.mark.thorough
def test_random_cases_come_out_the_same(tmp_path):
    code = "import json, test_warmup; print(json.dumps(test_warmup.figures(range(150))))"
    path = os.pathsep.join(sys.path)
    fresh = os.environ | {"WATTBOOK_CACHE": str(tmp_path), warmup.SETTING: "600", "PYTHONPATH": path}
    plain = subprocess.run(
        [sys.executable, "-c", code], env=fresh, capture_output=True, text=True, check=True
    )
    assert not list(tmp_path.glob("**/*.nbc"))
    for (placements, numbers), compiled in zip(json.loads(plain.stdout), figures(range(150)), strict=True):
        assert placements == compiled[0]
        assert numbers == pytest.approx(compiled[1], rel=1e-14, nan_ok=True)
