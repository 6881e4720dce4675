import tarfile

import pytest

import wattbook as wb

LEVELS = "".join(f"{n}% | {n - 0.2}% | {n * 2000:,} | {1000 + 4 * n:,} | 9\n" for n in range(100, 0, -10))
REPORT = f"""SPECpower_ssj2008\n Standard Performance Evaluation Corporation\n\nA made-up\nblade
SPECpower_ssj2008 = 99 overall ssj_ops/watt\n{LEVELS}Active Idle | 0 | 500 | 0
# of Identical Nodes:  4\nCPU(s) Enabled:  8 cores, 2 chips\nMemory Amount (GB):  16\n"""


def test_a_cluster_file_names_a_report_as_its_curve(write):
    report = wb.read_specpower(write(REPORT.replace("\n", "\r\n"), "site/r.txt"))
    assert (report.name, report.cores, report.ssj_ops, report.table[0.498]) == (
        "A made-up blade",
        8,
        50_000,
        300,
    )
    cluster = wb.read_cluster(write("servers: [{count: 2, curve: r.txt}]", "site/c.yml")).resized(3)
    assert cluster.table().loc[2, ["cores", "idle_w", "peak_w"]].tolist() == [8, 125, 350]


def test_a_path_may_begin_at_home(write, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write(REPORT, "r.txt")
    assert wb.read_specpower("~/r.txt").cores == 8


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (REPORT[:300], "cut short"),
        (REPORT.replace("= 99", "= NC"), "non-compliant"),
        ("a,b", "not the text form"),
    ],
)
def test_a_report_without_results_is_refused(write, text, message):
    with pytest.raises(wb.InputError, match=message):
        wb.read_specpower(write(text, "r.txt"))


def test_every_real_report_gives_its_own_printed_score(real, tmp_path):
    with tarfile.open(real("specpower/spec_result_texts.tar.gz")) as archive:
        archive.extractall(tmp_path, filter="data")
    scores = {
        path: path.read_text("latin-1").split("SPECpower_ssj2008 = ")[1].split()[0]
        for path in tmp_path.rglob("*.txt")
    }
    assert (len(scores), list(scores.values()).count("NC")) == (826, 40)
    for path in (path for path in scores if scores[path][0].isdigit()):
        report = wb.read_specpower(path)
        score = report.ssj_ops * sum(report.table) / sum(report.table.values())
        assert score == pytest.approx(float(scores[path].replace(",", "")), rel=0.03)
