import pytest

import wattbook as wb
from cases import servers

LINE = "servers:\n  - {count: 3, cores: 32, idle_w: 100, peak_w: 300%s}\n"


def test_the_eats_cluster_is_table_2():
    table = wb.read_cluster("eats").table()
    assert (len(table), table.cores.sum()) == (3000, 117_600)
    assert table.module.is_monotonic_increasing
    assert list(table[table.module == 4].kind.value_counts(sort=False)) == [120, 60, 120, 120, 90, 90]


def test_odd_counts_are_dealt_evenly():
    cluster = wb.read_cluster({"servers": servers(1)["servers"] * 7, "modules": 3})
    assert list(cluster.table().module.value_counts(sort=False)) == [3, 2, 2]


def test_variations_are_checked_copies():
    eats = wb.read_cluster("eats")
    assert list(eats.resized(1500).kinds()["count"]) == [300, 150, 300, 300, 225, 225]
    assert set(eats.with_servers(boot_s=9).table().boot_s) == {9}
    with pytest.raises(wb.InputError, match="did you mean 'modules'"):
        eats.replace(module=3)


def test_numbers_as_people_write_them(write):
    text = "\ufeffservers:\r\n  - {count: 3_000, cores: '32', idle_w: 1e2, peak_w: 0300}\r\n"
    assert wb.read_cluster(write(text, "c.yml")) == wb.read_cluster(servers(3000, 32))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LINE % ", sleep: 4", "line 2: .*unknown key 'sleep'; did you mean 'sleep_w'"),
        ((LINE % "").replace("idle_w", "idel_w"), "did you mean 'idle_w'"),
        (LINE % ", boot_s: -1", "line 2: servers.0.boot_s: .*greater than or equal to 0"),
        (LINE % ", boot_s: .nan", "boot_s"),
        (LINE % ", boot_s: true", "boot_s: Input should be a number"),
        (LINE % ", cores: 8", "duplicate key"),
        (LINE % ", sleep_w: 200", "below sleep_w"),
        (LINE % ", table: {0: 1, 1: 2}", "in one way"),
        ((LINE % "").replace("300", "30"), "below idle power"),
        ((LINE % "").replace("count: 3", "count: 3e9"), "1000000"),
        (LINE % "" + "cooling: {pue: 1.2, cop: 4}", "line 3: cooling: pue already"),
        ("servers: [", "not valid YAML"),
        ("", "expected YAML with the keys"),
        ("servers: " + "[" * 5000, "nested over"),
        (b"\xff\xfes\0", "not UTF-8"),
    ],
)
def test_a_bad_file_gets_one_clear_line(write, text, message):
    with pytest.raises(wb.InputError, match=f"c.yml.*{message}") as error:
        wb.read_cluster(write(text, "c.yml"))
    assert "\n" not in str(error.value)


def test_names_stay_text_in_a_cell():
    assert "<script>" not in wb.read_cluster(servers(name="<script>"))._repr_html_()
