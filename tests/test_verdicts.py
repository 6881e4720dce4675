"""From intervals to verdicts, and what a report records."""

import itertools
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import wattbook as wb
from wattbook.claims import holds, judge, span
from wattbook.reporting import tables, verdicts

GRID = pd.MultiIndex.from_product([["random", "table"], [60, 3600], [1, 2]], names=["wake", "slot", "load"])
ENDS = {"holds": (1, 2), "fails": (-2, -1), "undecided": (-1, 1), "missing": (np.nan, np.nan)}


def intervals(kinds):
    return pd.DataFrame([ENDS[kind] for kind in kinds], GRID, ["low", "high"])


def verdict_of(outcomes, **options):
    report = wb.Report("paper", quick=options.pop("quick", False))
    report.claim("Figure 1", "It saves", "less", "1 %", outcomes, rule="Above zero", **options)
    return report.claims["Figure 1"]


@given(st.lists(st.sampled_from(list(ENDS)), min_size=8, max_size=8))
def test_a_verdict_follows_the_definitions(kinds):
    readings = list(zip(kinds[::2], kinds[1::2], strict=True))
    holding = [pair == ("holds", "holds") for pair in readings]
    failing = ["fails" in pair for pair in readings]
    expected = "inconclusive"
    if all(holding):
        expected = "reproduced"
    elif all(failing):
        expected = "differs"
    elif any(holding) and any(failing):
        expected = "depends"
    assert verdict_of(judge(intervals(kinds), ["wake", "slot"]))["verdict"] == expected


def test_the_note_names_exactly_the_readings_under_which_a_claim_holds():
    readings = GRID.to_frame(index=False).astype(str)
    for truths in itertools.islice(itertools.product([True, False], repeat=8), 1, 255, 3):
        note = verdicts.describe(judge(pd.Series(truths, GRID), GRID.names))
        assert f"holds under {sum(truths)} and fails under {8 - sum(truths)}" in note
        if said := re.search(r"It holds (only )?where (.*?)(, and not always there)?\.", note):
            choices = dict(re.findall(r"“(\w+)” is (\w+)", said[2]))
            named = (readings[list(choices)] == pd.Series(choices)).all(axis=1).to_numpy()
            assert named[list(truths)].all()
            assert (named.sum() == sum(truths)) == (said[1] is None)


def test_where_no_choice_settles_a_claim_the_note_names_the_weightiest():
    truths = pd.Series([True, True, True, False, False, False, False, True], GRID)
    note = verdicts.describe(judge(truths, GRID.names))
    assert "“wake” matters most: the claim holds under 3 of 4 where it is random and 1 of 4 where" in note


def test_a_band_and_missing_evidence():
    found = pd.DataFrame({"low": [-1, 1, 3, 0], "high": [1, 3, 4, 0]}, pd.Index(list("abcd"), name="rule"))
    assert list(judge(found, "rule", above=-2, below=2)) == ["holds", "undecided", "fails", "holds"]
    assert list(judge(found, "rule", above=None, below=0)) == ["undecided", "fails", "fails", "fails"]
    assert list(judge(pd.Series([True, None]))) == ["undecided"]
    assert verdict_of(judge(found[:0]))["verdict"] == holds([]) == "inconclusive"
    with pytest.raises(wb.InputError, match="did you mean 'rule'"):
        judge(found, "rules")
    with pytest.raises(wb.InputError, match="unknown outcome"):
        verdict_of(pd.Series([True]))


@pytest.mark.parametrize("verdict", ["reproduced", "differs", "depends"])
def test_a_small_run_gives_no_firm_verdict_on_a_simulation(verdict):
    assert verdict_of(verdict, quick=True)["verdict"] == "inconclusive"
    assert "one seed" in verdict_of(verdict, doubt="there was one seed")["note"]
    assert verdict_of(verdict, quick=True, data="model")["verdict"] == verdict
    assert verdict_of("not checkable", quick=True)["verdict"] == "not checkable"


def test_one_replicate_decides_nothing():
    runs = pd.DataFrame({"policy": ["a", "b"], "seed": 0, "kwh": [100.0, 45.0]})
    assert verdict_of(judge(wb.paired(runs, "kwh", "a")))["verdict"] == "inconclusive"


def test_numbers_keep_their_whole_units():
    assert [span(x) for x in (123456.7, 0.012345, -0.0, 99.99, [2, 1.5])] == [
        "123,457",
        "0.0123",
        "0",
        "100",
        "1.5 to 2",
    ]


def test_a_table_is_saved_with_its_intervals_and_users_text_stays_text(tmp_path):
    index = pd.MultiIndex.from_product([["[a]_&\\input", "<b>|$x$"], [2, 1]], names=["policy", "gap"])
    found = pd.DataFrame(
        {"mean": [1.234, 2, 3, 4], "low": [1, np.nan, 2, 3], "high": [1.5, np.nan, 4, 5]}, index
    )
    wb.Report("paper", str(tmp_path)).show(found, "saving", "Saving (%)", across="gap")
    latex = (tmp_path / "tables/saving.tex").read_text()
    assert r"{}[a]\_\&\textbackslash{}input & 1.23 [1.00, 1.50] & 2 \\" in latex
    assert r"\caption{Saving (\%)}" in latex
    assert pd.read_csv(tmp_path / "tables/saving.csv")["mean"][0] == 1.234
    texts = tables.readable(found, "gap")
    assert list(texts) == ["policy", "2", "1"]
    assert "<b>|" not in tables.as_html(texts, "") + tables.as_markdown(texts)


def test_a_pdf_has_no_drawn_in_title_and_a_claim_links_to_its_figure(tmp_path):
    report = wb.Report("paper", str(tmp_path))
    for name in ("first", "second"):
        report.figure(wb.plots.figure()[0], name, f"The {name} title")
    saved = {path.name: path.read_bytes() for path in (tmp_path / "figures").iterdir()}
    assert saved["first.pdf"] == saved["second.pdf"]
    assert saved["first.png"] != saved["second.png"]
    report.claim("A", "", "", "", "reproduced")
    report.claim("B", "", "", "", judge(intervals(["holds"] * 4 + ["fails"] * 4), "wake"), link="first")
    report.finding("erratum", "C", "", "")
    report.map("map", "Where it holds")
    report.scorecard()
    claims = pd.read_csv(tmp_path / "claims.csv")
    assert list(claims.link) == ["figures/second.png", "figures/first.png"]
    assert list(pd.read_csv(tmp_path / "findings.csv").claim) == ["C"]


def test_a_picture_of_a_schedule_has_the_area_of_the_work():
    tasks = pd.DataFrame({"submit": [0, 1, 2, 30], "duration": [50, 20, 70, 30], "cores": [2, 1, 3, 2]})
    run = wb.simulate(tasks, {"servers": [{"count": 2, "cores": 4, "idle_w": 1, "peak_w": 2}]}, "first-fit")
    ax = wb.plots.figure()[1]
    wb.plots.gantt(ax, run, "ABCD")
    boxes = [box for box in ax.patches if box.get_facecolor()[3] < 1]
    area = sum(box.get_width() * box.get_height() for box in boxes)
    assert area == pytest.approx(tasks.duration @ tasks.cores * 0.86 / 4)
    assert sorted(text.get_text() for text in ax.texts) == list("ABCD")
