"""The manual's examples run and print what it says, its links lead somewhere, and its site builds."""

import re
import runpy
import subprocess
import sys
import textwrap
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import wattbook as wb

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SCRIPT = runpy.run_path(str(ROOT / "scripts/refresh_manual.py"))
PYTHON_EXAMPLES = [
    pytest.param(example, id=page.stem)
    for page in PAGES
    for example in SCRIPT["examples"](page.read_text(encoding="utf-8"))
]
YAML_EXAMPLES = [
    pytest.param(textwrap.dedent(text), id=page.stem)
    for page in PAGES
    for text in re.findall(r"```yaml\n(.*?)```", page.read_text(encoding="utf-8"), re.S)
]


@pytest.mark.parametrize("example", PYTHON_EXAMPLES)
def test_a_python_example_prints_and_draws_what_its_page_shows(example, tmp_path):
    plt.switch_backend("agg")
    names = {"__name__": "__main__"}
    for block in example:
        plt.close("all")
        printed = SCRIPT["printed_by"](block, names, tmp_path)
        if block["output"] is not None:
            assert printed == block["output"], "python scripts/refresh_manual.py remakes the output"
        if block["picture"]:
            assert plt.get_fignums()
    assert "wb" in names


@pytest.mark.parametrize("text", YAML_EXAMPLES)
def test_a_yaml_example_is_read(text, write, tmp_path):
    if "workloads" in text:
        assert len(wb.sweep(write(text, "study.yml"), tmp_path / "out", workers=1)) == 12
    else:
        assert wb.read_cluster(write(text, "cluster.yml")).size == 120


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\(([^)#]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_api_reference_lists_every_public_name():
    listed = re.findall(r"`wattbook\.(\w+)`", (ROOT / "docs/api.md").read_text(encoding="utf-8"))
    assert sorted(listed) == sorted(wb.__all__)


def test_the_site_builds_without_warnings(tmp_path, thorough):
    """Sphinx's dummy builder reads every page and docstring and resolves every link, but writes no HTML."""
    pytest.importorskip("myst_parser")
    options = ["--builder", "html" if thorough else "dummy", "--fail-on-warning", "--quiet"]
    words = [sys.executable, "-m", "sphinx", *options, "--conf-dir", ROOT / "docs", ROOT, tmp_path]
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
