"""The bundled notebooks in quick mode, their pages, and the published results."""

import functools
import re
import shutil
from urllib.parse import unquote

import nbformat
import numpy as np
import pandas as pd
import papermill
import pytest

import wattbook as wb
from wattbook.core.storing import read_texts
from wattbook.paths import NOTEBOOKS
from wattbook.reporting import notebooks, runner, verdicts

PUBLISHED = NOTEBOOKS.parent / "figures"
IN_A_BROWSER = ["start_here", "your_cluster"]


def published():
    return pd.concat(read_texts(PUBLISHED / name) for name in ("scorecard.csv", "findings.csv"))


def verdicts_on_models(rows):
    return rows[rows.data == "model"].set_index("claim").verdict.to_dict()


def broken_links(page):
    """A page's links to files that are missing, or to places that a file does not have."""
    broken = []
    pattern = r'href="([^"]*)' if page.suffix == ".html" else r"\]\(([^)]*)"
    for link in re.findall(pattern, page.read_text(encoding="utf-8")):
        file, _, place = link.partition("#")
        target = page.parent / unquote(file) if file else page
        is_missing = not target.exists() or (
            place and f'id="{place}"' not in target.read_text(encoding="utf-8")
        )
        if is_missing and "://" not in link:
            broken.append(link)
    return broken


def run_in(lab, reloads, path, parameters, progress):
    """In place of `notebooks.execute`: Run All in JupyterLab, and try every slider, perhaps after a reload too."""
    copy = path.relative_to(NOTEBOOKS)
    papermill.execute_notebook(path, lab.folder / copy, parameters, prepare_only=True)
    lab.open(copy.as_posix())
    lab.run_all()
    lab.scroll_to_the_explorer()
    pictures = [lab.picture()]
    for slider in range(lab.get(f"{lab.EXPLORER}.querySelectorAll('.noUi-handle').length")):
        assert not lab.nudge(slider)
        pictures.append(lab.picture())
    assert len(set(pictures)) == len(pictures) > 1

    if reloads:
        lab.reload()
        assert lab.picture() == pictures[-1]
        assert not lab.nudge(-1, "ARROW_RIGHT")
        assert lab.picture() == pictures[-2]
    else:
        lab.save()
    return nbformat.read(lab.folder / copy, 4)


@pytest.mark.parametrize("name", notebooks.bundled())
def test_a_quick_run_its_explorer_its_verdicts_and_its_pages(name, tmp_path, request, monkeypatch, thorough):
    """A run is slow, so there is one for each notebook. A browser doubles that, so by default most go by papermill."""
    has_browser = shutil.which("chromium") and shutil.which("chromedriver")
    lab = request.getfixturevalue("lab") if has_browser and (thorough or name in IN_A_BROWSER) else None
    if lab:
        monkeypatch.setattr(
            notebooks, "execute", functools.partial(run_in, lab, thorough or name == "start_here")
        )
    source = nbformat.read(notebooks.find(name), 4)
    assert not any(cell.get("outputs") for cell in source.cells)
    out = tmp_path / "results"
    scorecard = wb.reproduce([name], out, quick=True)
    executed = (out / name / f"{name}.ipynb").read_text(encoding="utf-8")
    assert '"name": "stderr"' not in executed
    assert ".unfinished-" not in executed

    if notebooks.find(name) in notebooks.papers():
        rows = runner.rows_of(out / name)
        assert not rows[rows.data != "model"].verdict.isin(verdicts.FIRM).any()
        assert verdicts_on_models(rows) == verdicts_on_models(published().query("paper == @name")) != {}
        assert all(scorecard.link)
        assert all(scorecard.rule.where(scorecard.verdict != "not checkable", scorecard.note))

    for page in (out / "index.html", out / name / f"{name}.html"):
        assert not re.search(
            r'<script|src="(?!data:)|class="latex"|Box\(children', page.read_text(encoding="utf-8")
        )
        assert broken_links(page) == []
        if lab:
            assert lab.on_a_phone(page, "document.documentElement.scrollWidth") <= 360
            assert lab.on_a_phone(page, "document.querySelectorAll('details[open]').length") == 0


def test_the_published_pages_are_whole_and_from_full_runs():
    for page in PUBLISHED.rglob("README.md"):
        prose = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
        assert [link for link in broken_links(page) if link in prose] == []
    assert not any(run["parameters"]["quick"] for run in runner.records(PUBLISHED).values())
    assert set(published().verdict) <= {*verdicts.VERDICTS, ""}


def test_a_carbon_file_that_ends_soon_after_the_jobs_is_enough(write, tmp_path):
    submit = pd.date_range("2024-01-02", periods=96, freq="30min")
    jobs = pd.DataFrame({"submit": submit, "duration": 1200, "cores": 4, "user": "<script>*a*"})
    hours = pd.date_range("2024-01-01", "2024-01-04 01:00", freq="h")
    carbon = pd.DataFrame(
        {"time": hours, "carbon (g/kWh)": 300 + 200 * np.cos((hours.hour - 20) * np.pi / 12)}
    )
    parameters = {
        "jobs_file": str(write(jobs.to_csv(index=False))),
        "carbon_file": str(write(carbon.to_csv(index=False), "carbon.csv")),
        "cluster_file": str(write("servers: [{count: 2, cores: 8, idle_w: 50, peak_w: 90}]", "cluster.yml")),
    }
    wb.reproduce(["your_cluster"], tmp_path / "out", parameters=parameters)
    held = pd.read_csv(tmp_path / "out/your_cluster/tables/deferral.csv").iloc[1]
    assert held.carbon_saved_pct > 1
    ranking = pd.read_csv(tmp_path / "out/your_cluster/tables/ranking.csv", index_col="measure")
    assert (ranking.index[0], ranking.note.str.contains("no gpu_levels").sum()) == ("Sleep idle servers", 1)
    page = (tmp_path / "out/your_cluster/your_cluster.html").read_text(encoding="utf-8")
    assert "metered from 2024-01-02 00:00" in page
    assert "<script>" not in page
