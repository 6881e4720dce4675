import numpy as np
import pandas as pd
import pytest
from scipy import stats

import wattbook as wb


def test_a_grid_gives_a_tidy_table_in_order():
    table = wb.study(lambda size, seed: {"total": size + seed}, size={"small": 1, "large": 10}, seed=range(2))
    assert table.to_dict("list") == {
        "size": ["small"] * 2 + ["large"] * 2,
        "seed": [0, 1] * 2,
        "total": [1, 2, 10, 11],
    }


def test_paired_intervals_are_those_of_a_paired_t_test():
    rng = np.random.default_rng(0)
    base = rng.normal(100, 30, 8)
    ours = base - rng.normal(5, 1, 8)
    table = pd.DataFrame(
        {"policy": ["base"] * 8 + ["ours"] * 8, "seed": [*range(8)] * 2, "kwh": [*base, *ours]}
    )
    found = wb.paired(table.sample(frac=1, random_state=1), "kwh", "base").loc["ours"]
    expected = 100 * np.array(stats.ttest_rel(base, ours).confidence_interval()) / base.mean()
    assert [found.low, found.high] == pytest.approx(expected)


def test_one_replication_has_no_interval_and_proves_nothing():
    assert list(wb.claims.judge(wb.interval([3.0]).to_frame().T)) == ["undecided"]
