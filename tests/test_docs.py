import re
import runpy
import textwrap
from pathlib import Path

import matplotlib
import pytest

import wattbook as wb

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = [
    pytest.param(language, textwrap.dedent(text), id=f"{page.stem}-{language}")
    for page in PAGES
    for language, text in re.findall(r"```(python|yaml)\n(.*?)```", page.read_text(encoding="utf-8"), re.S)
]


@pytest.mark.parametrize(("language", "text"), EXAMPLES)
def test_an_example_runs(language, text, write, tmp_path):
    matplotlib.use("agg")
    if language == "python":
        assert "wb" in runpy.run_path(write(text, "example.py"))
    elif "workloads" in text:
        assert len(wb.sweep(write(text, "study.yml"), tmp_path / "out", workers=1)) == 12
    else:
        assert wb.read_cluster(write(text, "cluster.yml")).size == 120


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\(([^)#]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []
