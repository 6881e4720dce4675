"""A sweep replaces or deletes only what it wrote itself."""

import shutil
from pathlib import Path

import pytest

import wattbook as wb
from cases import jobs, servers

STUDY = {"workloads": [jobs((0, 60, 1))], "clusters": [servers()], "policies": ["auto", "first-fit"]}
WITH_BASELINE = STUDY | {"baseline": "auto"}
FIRST_RELEASE = Path(__file__).parent / "stored/0.1.0"


def test_a_users_savings_are_never_deleted(write, tmp_path):
    mine = [write("mine", f"out/savings.{kind}") for kind in ("csv", "png")]
    for _ in range(2):
        wb.sweep(STUDY, tmp_path / "out", workers=1)
    with pytest.raises(wb.InputError, match=r"savings\.csv is in the way"):
        wb.sweep(WITH_BASELINE, tmp_path / "out", workers=1)
    assert [path.read_text() for path in mine] == ["mine"] * 2


@pytest.mark.parametrize("earlier", ["a runs folder", "a sweep", "a sweep of the first release"])
def test_a_users_results_are_never_replaced(write, tmp_path, earlier):
    if earlier == "a sweep":
        wb.sweep(STUDY, tmp_path / "out", workers=1)
    elif earlier == "a runs folder":
        write("{}", "out/runs/1.json")
    else:
        shutil.copytree(FIRST_RELEASE / "sweep", tmp_path / "out")
    mine = write("policy,grade\nauto,A\n", "out/results.csv")
    with pytest.raises(wb.InputError, match=r"results\.csv is in the way"):
        wb.sweep(STUDY, tmp_path / "out", workers=1)
    assert mine.read_text() == "policy,grade\nauto,A\n"


def test_our_own_stale_savings_go(tmp_path):
    wb.sweep(WITH_BASELINE, tmp_path, workers=1)
    assert len(list(tmp_path.glob("savings.*"))) == 2
    (tmp_path / ".wattbook.json").write_text("")
    wb.sweep(STUDY, tmp_path, workers=1)
    assert list(tmp_path.glob("savings.*")) == []


def test_changed_results_of_the_first_release_are_kept(tmp_path):
    shutil.copytree(FIRST_RELEASE / "sweep", tmp_path / "out")
    with (tmp_path / "out/results.csv").open("a") as file:
        file.write("my,own,line\n")
    with pytest.raises(wb.InputError, match="in the way"):
        wb.sweep(FIRST_RELEASE / "study.yml", tmp_path / "out", workers=1)


@pytest.mark.parametrize("measure", ["total_kw", "policy"])
def test_a_wrong_measure_costs_no_earlier_savings(tmp_path, measure):
    wb.sweep(WITH_BASELINE, tmp_path, workers=1)
    with pytest.raises(wb.InputError, match="unknown measure"):
        wb.sweep(WITH_BASELINE | {"measure": measure}, tmp_path, workers=1)
    assert len(list(tmp_path.glob("savings.*"))) == 2
