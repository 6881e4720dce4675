import json

import pandas as pd
import pytest

KEYS = "policy tasks completed rejected interrupted core_hours makespan_s mean_wait_s p95_wait_s server_kwh cooling_kwh"
KEYS += " transition_kwh total_kwh bound_kwh"


@pytest.fixture(autouse=True)
def files(write):
    write("submit,duration,cores\n0,3600,32\n0,1800,16\n")
    write("servers:\n  - {count: 3, cores: 32, idle_w: 100, peak_w: 300}\n", "c.yml")
    write("def mine(task, servers, state):\n    return 2 - task.number\n", "p.py")
    write("import nothing_like_it\n", "broken.py")


def test_json_and_the_exported_schedule(command, tmp_path):
    done = command(
        "simulate",
        "jobs.csv",
        "--cluster",
        "c.yml",
        "--policy",
        "p.py:mine",
        "--json",
        "--schedule",
        "s.csv",
        "--audit",
    )
    (result,) = json.loads(done.stdout)
    assert list(result)[:14] == KEYS.split()
    assert (result["policy"], result["total_kwh"]) == ("mine", pytest.approx(0.4))
    assert (tmp_path / "s.csv").read_text().splitlines()[0] == "task,server,start,end,cores"
    assert pd.read_csv(tmp_path / "s.csv").to_numpy().tolist() == [[0, 2, 0, 3600, 32], [1, 1, 0, 1800, 16]]


def test_the_comparison_says_what_was_left_out(command):
    text = command(
        "simulate", "jobs.csv", "--cluster", "c.yml", "--policy", "eats", "--policy", "first-fit"
    ).stdout
    assert all(words in text for words in ("0.400", "first-fit", "cooling, sleep power", "Clairvoyant"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["none.csv"], "none.csv: no such file"),
        (["c.yml"], "c.yml: no column named"),
        (["jobs.csv", "--cluster", "jobs.csv"], "jobs.csv: expected YAML"),
        (["jobs.csv", "--policy", "eets"], "did you mean 'eats'"),
        (["jobs.csv", "--policy", "broken.py:f"], "broken.py, line 1: ModuleNotFoundError"),
        (["jobs.csv", "--by", "job"], "--by goes with --accounts"),
        (["jobs.csv", "--carbon-option", "unit=g/kWh"], "--carbon-option goes with --carbon"),
        (["jobs.csv", "--schedule", "jobs.csv"], "over an input"),
    ],
)
def test_errors_are_one_line(command, arguments, message):
    done = command("simulate", *arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert message in done.stderr


def test_parquet_in_and_out(command, tmp_path):
    pd.read_csv(tmp_path / "jobs.csv").to_parquet(tmp_path / "jobs.parquet")
    assert (
        command("simulate", "jobs.parquet", "--cluster", "c.yml", "--schedule", "s.parquet").returncode == 0
    )
    assert list(pd.read_parquet(tmp_path / "s.parquet").end) == [3600, 1800]


def test_a_whole_policy_from_a_file_against_one_without_the_answers(command, write):
    text = "import wattbook as wb\ndef later(task, state, delay_s=1):\n    return task.submit + delay_s\n"
    write(text + "patient = wb.policy('first-fit', 'patient', when=later, delay_s=90)\n", "w.py")
    words = ["simulate", "jobs.csv", "--cluster", "c.yml", "--json", "--no-compile", "--against", "First_Fit"]
    for more, wait_s in [(["--policy", "w.py:patient"], 90), (["--when", "w.py:later"], 1)]:
        held, plain = json.loads(command(*words, *more).stdout)
        assert (held["mean_wait_s"], plain["mean_wait_s"], plain["policy"]) == (wait_s, 0, "first-fit")
    assert "answers when and not where" in command(*words, "--policy", "w.py:later").stderr


def test_a_bill_by_account_and_a_saving_over_the_log_say_what_they_rest_on(command, write, tmp_path):
    job = "2024-01-01T00:00:00|2024-01-01T00:00:00|2024-01-01T01:00:00|32"
    rows = [f"{number}|u{number}|{account}|{job}" for number, account in enumerate(["bio", "bio", "phys"])]
    write("\n".join(["JobID|User|Account|Submit|Start|End|NCPUS", *rows]) + "\n", "sacct.txt")
    write("servers:\n  - {count: 4, cores: 32, idle_w: 100, peak_w: 300}\n", "four.yml")
    words = ["simulate", "sacct.txt", "--cluster", "four.yml", "--against", "as-it-ran"]
    text = " ".join(command(*words, "--accounts", "bill.csv", "--by", "account").stdout.split())
    assert "sleep under auto, but not under as-it-ran" in text
    assert "bill.csv are those of auto" in text
    bill = pd.read_csv(tmp_path / "bill.csv", index_col="account")
    assert bill.total_kwh.to_dict() == pytest.approx({"bio": 0.6, "phys": 0.3})
    assert "sleep under" not in command(*words, "--awake", "always").stdout
    assert "--how-fast level" in command(*words, "--level", "0.9").stderr
