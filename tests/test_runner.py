import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import pandas as pd
import pytest

import wattbook as wb

PARAMETERS = 'out_dir = ""\nrate = 0.5  # so that x = 1\nsizes = [1]\n'
PARAMETERS += 'fail = False\nname = "a"\noptions = {}\nsignal_file = ""'
BODY = """
import pathlib, sys, time
import wattbook as wb
report = wb.Report("demo", out_dir)
report.claim("c", name, repr(options), repr([rate, sizes]), "reproduced", note=sys.executable)
assert not fail, "asked to fail"
if signal_file:
    pathlib.Path(signal_file).touch()
    time.sleep(60)
report.scorecard()
"""


@pytest.fixture
def demo(tmp_path):
    cells = [
        nbformat.v4.new_code_cell(PARAMETERS, metadata={"tags": ["parameters"]}),
        nbformat.v4.new_code_cell(BODY),
    ]
    # It has no kernelspec, like any notebook that a script wrote.
    nbformat.write(nbformat.v4.new_notebook(cells=cells), tmp_path / "demo.ipynb")
    return tmp_path / "demo.ipynb"


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_parameters_are_typed_text_stays_text_and_the_kernel_is_ours(demo, command, write, tmp_path):
    write(
        json.dumps({"argv": ["false"], "display_name": "x", "language": "python"}),
        "j/kernels/python3/kernel.json",
    )
    name = '=1+1<script>"\\{x}'
    given = ["-p", "rate", "1e-3", "-p", "sizes", "[1,2]", "-p", "fail", "false", "-p", "name", name]
    assert (
        command("reproduce", demo, *given, env=os.environ | {"JUPYTER_PATH": str(tmp_path / "j")}).returncode
        == 0
    )
    row = pd.read_csv(tmp_path / "results/scorecard.csv").iloc[0]
    assert (row.ours, row.statement, Path(row.note).parent) == (
        "[0.001, [1, 2]]",
        f"'{name}",
        Path(sys.executable).parent,
    )
    assert "<script>" not in (tmp_path / "results/index.html").read_text()
    assert json.loads((tmp_path / "results/demo/record.json").read_text())["parameters"]["rate"] == 0.001


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"raet": "1"}, "did you mean 'rate'"),
        ({"rate": "fast"}, "must be a number"),
        ({"sizes": "[1.5]"}, "must be an int"),
    ],
)
def test_a_wrong_parameter_stops_everything_first(demo, tmp_path, given, message):
    with pytest.raises(wb.InputError, match=message):
        wb.reproduce([str(demo)], tmp_path / "out", parameters=given)
    assert not (tmp_path / "out").exists()


def test_earlier_results_survive_a_failure_an_interrupt_and_a_rerun(demo, command, write, tmp_path):
    command("reproduce", demo)
    notes = write("mine", "results/demo/notes.txt")
    before = snapshot(tmp_path / "results")
    failed = command("reproduce", demo, "-p", "fail", "true")
    assert failed.returncode == 1
    assert "asked to fail" in failed.stderr
    for stop in (signal.SIGINT, signal.SIGTERM):
        words = [
            Path(sys.executable).with_name("wattbook"),
            "reproduce",
            demo,
            "-p",
            "signal_file",
            stop.name,
        ]
        with subprocess.Popen(
            words, cwd=tmp_path, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
        ) as process:
            while not (tmp_path / stop.name).exists() and process.poll() is None:
                time.sleep(0.05)
            process.send_signal(stop)
        assert process.returncode != 0
    assert snapshot(tmp_path / "results") == before
    assert command("reproduce", demo, "-p", "rate", "2").returncode == 0
    assert notes.read_text() == "mine"


def test_a_date_inside_a_parameter_arrives_as_text(demo, tmp_path):
    scorecard = wb.reproduce([str(demo)], tmp_path / "out", parameters={"options": "{start: 2024-01-31}"})
    assert list(scorecard.published) == ["{'start': '2024-01-31'}"]


def test_a_label_with_dollar_signs_is_drawn_as_it_is(tmp_path):
    table = pd.DataFrame({"policy": "$x^$", "load": ["$y^$", "b"], "kwh": [1.0, 2.0]})
    figure, (left, right) = wb.plots.figure(2)
    wb.plots.bars(left, table, "kwh")
    wb.plots.lines(right, table, "load", "kwh")
    figure.savefig(tmp_path / "figure.png")
    assert left.get_yticklabels()[0].get_text() == r"\$x^\$"


def test_a_users_links_folders_and_other_records_are_kept(demo, write, tmp_path):
    out = tmp_path / "out"
    write('{"files": ["thesis.txt"]}', "out/other/record.json")
    mine = write("my marks", "out/scorecard.csv")
    with pytest.raises(wb.InputError, match=r"scorecard\.csv is in the way"):
        wb.reproduce([str(demo)], out)
    mine.rename(tmp_path / "marks.csv")
    wb.reproduce([str(demo)], out)
    (out / "demo/linked").symlink_to(out / "other")
    (out / "demo/empty").mkdir()
    assert list(wb.reproduce([str(demo)], out).paper) == ["demo"]
    assert ((out / "demo/linked").readlink(), (out / "demo/empty").is_dir()) == (out / "other", True)
    assert "other" not in (out / "index.html").read_text()


def test_results_of_the_first_release_are_recognised(demo, tmp_path):
    shutil.copytree(Path(__file__).parent / "stored/0.1.0/results", tmp_path / "out")
    then = pd.read_csv(tmp_path / "out/scorecard.csv")
    assert list(wb.reproduce([str(demo)], tmp_path / "out").paper) == ["demo", "earlier"]
    now = pd.read_csv(tmp_path / "out/scorecard.csv").query("paper == 'earlier'")
    assert now[then.columns].to_csv(index=False) == then.to_csv(index=False)


def test_a_folder_that_is_not_ours_is_left_alone(demo, write, tmp_path):
    write("mine", "out/demo/thesis.txt")
    with pytest.raises(wb.InputError, match="in the way"):
        wb.reproduce([str(demo)], tmp_path / "out")
