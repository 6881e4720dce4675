"""Levels that are fitted to measurements under power caps."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest

import wattbook as wb

TABLE = """network,batch_size,power_limit,time_per_epoch,average_power
a,8,100,20,100
a,8,200,10,180
a,16,100,12,100
a,16,200,6,180
b,8,100,30,60
b,8,200,30,60
"""


def runs(caps_w, seconds, watts, **settings):
    return pd.DataFrame({"power_limit": caps_w, "time_per_epoch": seconds, "average_power": watts} | settings)


def cluster_of(levels, idle_w=10):
    gpu = {"gpus": 1, "gpu_idle_w": idle_w, "gpu_peak_w": levels.gpu_peak_w, "gpu_levels": levels.gpu_levels}
    return wb.read_cluster({"servers": [{"count": 1, "cores": 1, "idle_w": 0, "peak_w": 0} | gpu]})


@pytest.mark.parametrize("text", [TABLE, "Caps\n" + TABLE.replace(",", ";").replace(";60", ";60,0").upper()])
def test_levels_are_those_of_an_equal_mix_of_the_networks(write, text):
    """An hour each of a and b takes 2 + 1 hours under the cap, and 200 + 60 Wh in place of 180 + 60."""
    levels = wb.fit_gpu_levels(write(text))
    assert levels.gpu_levels == {0.667: 86.7, 1.0: 120.0}
    assert levels.gpu_peak_w == 120
    assert levels.caps_w == {0.667: 100, 1.0: 200}
    assert levels.table.energy[100] == pytest.approx(260 / 240, abs=1e-3)


def test_a_simulated_cap_gives_the_measured_time_and_energy():
    levels = wb.fit_gpu_levels(runs([150, 250], [4500, 3600], [140, 220]))
    task = pd.DataFrame({"submit": [0], "duration": 3600, "cores": 1, "gpus": 1})
    summary = wb.simulate(task, cluster_of(levels), wb.policy("auto", how_fast="level", level=0.8)).summary()
    assert summary.makespan_s == pytest.approx(4500)
    assert summary.gpu_kwh == pytest.approx(140 * 4500 / 3.6e6)


def test_repeats_are_averaged_and_skipped_caps_interpolated():
    full = runs([100, 150, 200, 200], [20, 15, 9, 11], 90, network="a")
    sparse = runs([100, 200], [40, 10], 90, network="b")
    assert wb.fit_gpu_levels(pd.concat([full, sparse])).table.speed.tolist() == [0.333, 0.5, 1]


def test_caps_that_change_nothing_are_no_levels_and_free_savings_are_kept():
    assert wb.fit_gpu_levels(runs([100, 200, 300], 10, 80)).caps_w == {1.0: 300}
    assert wb.fit_gpu_levels(runs([100, 200, 300], [9, 10, 10], [70, 75, 80])).gpu_levels == {
        0.998: 70,
        0.999: 75,
        1.0: 80,
    }


def test_any_measurements_give_levels_that_a_cluster_takes():
    rng = np.random.default_rng(0)
    for _ in range(15):
        count = rng.integers(2, 9)
        levels = wb.fit_gpu_levels(
            runs(rng.permutation(count) + 100, rng.integers(8, 12, count), rng.integers(80, 85, count))
        )
        cluster_of(levels)
        assert len(levels.gpu_levels) == levels.table.is_level.sum()
        assert levels.table.speed.is_monotonic_increasing
        assert levels.caps_w[1.0] == 99 + count


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (TABLE.replace("average_power", "watts"), "no column 'average_power'"),
        (TABLE.replace("12,100", "0,100"), "line 4: time_per_epoch must be"),
        (TABLE.replace("12,100", "12,"), "line 4: average_power must be"),
        (TABLE.replace("a,16,200,6,180\n", ""), "line 4: .*network, batch_size has the highest"),
        (TABLE.replace("a,16,100,12,100\n", ""), "line 4: .* has the lowest"),
        (TABLE.replace(",200,", ",100,"), "two or more"),
        (TABLE.replace("100,20,", "100,2e9,"), "1,000 times"),
        (TABLE.splitlines()[0] + "\n", "no rows"),
        ("a,b\n1,2\n", "no header"),
    ],
)
def test_faulty_measurements_are_refused(write, text, cause):
    with pytest.raises(wb.InputError, match=cause):
        wb.fit_gpu_levels(write(text))


def test_the_bundled_levels_paste_into_a_cluster_file(write):
    for name in ("a40", "V100"):
        levels = wb.fit_gpu_levels(name)
        text = f"count: 1\ncores: 1\nidle_w: 0\npeak_w: 0\ngpus: 1\ngpu_idle_w: 30\n{levels}"
        pasted = wb.read_cluster(write("servers:\n- " + text.replace("\n", "\n  "), "cluster.yml"))
        assert pasted.servers[0].gpu_levels == levels.gpu_levels
    assert wb.read_cluster("gpu").servers[1].gpu_levels == levels.gpu_levels
    with pytest.raises(wb.InputError, match="bundled levels are v100, a40"):
        wb.fit_gpu_levels("h100")


@pytest.mark.parametrize(("gpu", "documented_pct"), [("v100", [6.0, 16.8]), ("a40", [8.3, 12.1])])
def test_levels_from_half_of_the_networks_predict_the_others(real, gpu, documented_pct):
    """With ``-s`` this prints the errors in docs/models.md."""
    path = real(f"gpu/summary_power_{gpu}.csv")
    pd.testing.assert_frame_equal(wb.fit_gpu_levels(path).table, wb.fit_gpu_levels(gpu).table)
    table = pd.read_csv(path)
    joules = table.assign(joules=table.time_per_epoch * table.average_power).pivot(
        index=["dataset", "batch_size", "optimizer"], columns="power_limit", values="joules"
    )
    measured = joules.div(joules.iloc[:, -1], axis=0).groupby("dataset").mean().iloc[:, :-1]
    errors = []
    for half in combinations(measured.index, len(measured) // 2):
        predicted = wb.fit_gpu_levels(table[table.dataset.isin(half)]).table.energy
        others = measured.drop(list(half)).stack().dropna()
        caps_w = others.index.get_level_values("power_limit")
        fitted = predicted[caps_w].to_numpy() / others - 1
        is_apart = ("squad" in half) == ("sentiment140" in half)  # both train BERT
        errors.append(pd.DataFrame({"fitted": fitted, "no effect": 1 / others - 1, "bert_apart": is_apart}))
    pct = pd.concat(errors).set_index("bert_apart", append=True).abs() * 100
    for grouping in pct.index.names:
        print(pct.groupby(grouping).mean().round(1))
    print(gpu, pct.mean().round(1).to_dict(), "worst", pct.max().round(1).to_dict())
    assert pct.mean().round(1).tolist() == documented_pct
