"""Programs that follow the docs of version 0.1.0 still run, and what it stored still opens."""

import json
import re
import runpy
import shutil
from pathlib import Path

import matplotlib
import pandas as pd
import pytest
from ruamel.yaml import YAML

import wattbook as wb

STORED = Path(__file__).parent / "stored/0.1.0"
EXAMPLES = dict(re.findall(r"## (\S+)\n\n```python\n(.*?)```", (STORED / "examples.md").read_text(), re.S))


@pytest.mark.parametrize("page", EXAMPLES)
def test_an_example_of_its_docs_runs(page, write):
    matplotlib.use("agg")
    assert "wb" in runpy.run_path(write(EXAMPLES[page], "example.py"))


@pytest.mark.parametrize("cluster", ["cluster", "modules"])
def test_a_cluster_file_gives_the_same_results(cluster, command, tmp_path):
    words = ["simulate", STORED / "sacct.txt", "--timezone", "Europe/Berlin", "--queue", "easy"]
    words += ["--cluster", STORED / f"{cluster}.yml", "--policy", "first-fit"]
    words += ["--carbon", STORED / "carbon.csv", "--price", STORED / "prices.csv"]
    (now,) = json.loads(command(*words, "--json", "--schedule", "schedule.csv").stdout)
    (then,) = json.loads((STORED / f"{cluster}.json").read_text())
    assert (now["policy"], now["clairvoyant"]) == (then.pop("policy"), then.pop("clairvoyant"))
    assert {name: now[name] for name in then} == pytest.approx(then, rel=1e-9)
    if cluster == "cluster":
        pd.testing.assert_frame_equal(
            *(pd.read_csv(folder / "schedule.csv") for folder in (STORED, tmp_path))
        )


def test_the_study_of_its_docs_runs(tmp_path):
    assert len(wb.sweep(STORED / "documented-study.yml", tmp_path, workers=1)) == 12


def test_a_sweep_folder_is_taken_up_with_the_same_results(tmp_path):
    shutil.copytree(STORED / "sweep", tmp_path / "out")
    wb.sweep(STORED / "study.yml", tmp_path / "out", workers=1)
    for name in ("results.csv", "savings.csv"):
        then = pd.read_csv(STORED / "sweep" / name)
        now = pd.read_csv(tmp_path / "out" / name)
        pd.testing.assert_frame_equal(now[then.columns], then)
    assert len(list(tmp_path.glob("out/runs/*.json"))) == 8


def test_the_package_its_citation_and_the_changelog_name_one_version():
    root = Path(__file__).parent.parent
    version = re.search(r'^version = "(.*)"', (root / "pyproject.toml").read_text(), re.M)[1]
    assert YAML().load(root / "CITATION.cff")["version"] == version
    assert re.search(r"^## ([\d.]+)", (root / "CHANGELOG.md").read_text(encoding="utf-8"), re.M)[1] == version
