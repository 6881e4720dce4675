import numpy as np
import pandas as pd
import pytest

import wattbook as wb
from wattbook.inputs import calibration, month_fitting

DAY = 86400


def test_nothing_that_a_predictor_sees_tells_the_date():
    month = wb.generate_month(30, 10, start=0, profiles=False)
    jobs = month.drop_duplicates("job")
    assert abs(jobs.job.corr(jobs.submit)) < 0.05
    assert len(set(month.job) & set(wb.generate_month(30, 10, seed=1, profiles=False).job)) == 0


def test_a_run_that_the_end_cuts_is_marked_and_never_counts_as_finished():
    month = wb.generate_month(100, 2, start=0, profiles=False)
    ends = month.submit + month.duration
    long_and_at_the_end = month[(ends == 2 * DAY) & (month.duration > DAY)]
    assert ends.max() == 2 * DAY
    assert long_and_at_the_end.censored.mean() > 0.99
    cut = month[month.censored & (month.submit > 0)]
    assert (ends[cut.index] == 2 * DAY).all() and not cut.undisturbed.any()


def test_the_network_predicts_as_long_for_the_last_days_as_for_the_first():
    history = wb.generate_month(20, 14, seed=1, start=0, profiles=False)
    month = wb.generate_month(20, 14, start=14 * DAY, profiles=False).query(
        "latency == 2 and submit > 14 * @DAY"
    )
    found = wb.forecast.by_network(history, month, epochs=5)
    by_week = found.estimate.groupby(found.submit // (7 * DAY)).mean()
    assert by_week.iloc[1] == pytest.approx(by_week.iloc[0], rel=0.25)


@pytest.mark.parametrize("share", [0, 0.4, 0.82])
def test_the_long_lived_share_and_the_utilisation_are_as_asked(share):
    month = wb.generate_month(100, 4, long_lived=share, spare_machines=50).query("machine < 100")
    work = month.use * month.duration
    is_long_lived = month.user % 1000 >= 500
    assert work.sum() / (100 * 4 * DAY) == pytest.approx(0.24, rel=0.03)
    assert work[is_long_lived].sum() / work.sum() == pytest.approx(share, abs=0.02)


@pytest.mark.parametrize("wrong", [{"long_lived": 1}, {"long_lived": np.nan}, {"spare_machines": -1}])
def test_a_wrong_argument_is_refused_by_name(wrong):
    with pytest.raises(wb.InputError, match=next(iter(wrong))):
        wb.generate_month(5, 1, **wrong)


def test_the_smallest_month_is_a_workload():
    wb.workload.check(wb.generate_month(1, 0.001))
    wb.workload.check(wb.generate_month(1, 0.001, long_lived=0))


def test_the_load_follows_the_real_cell(real):
    cell = pd.read_csv(real("google-2011-usage-series/gc11.csv.gz")).avgcpu.to_numpy()
    power = wb.simulate(wb.generate_month(60), "wind", "original").power(3600)
    assert np.corrcoef(power.busy_cores, cell.reshape(-1, 12).mean(axis=1))[0, 1] > 0.6


def test_the_bundled_statistics_are_those_of_the_real_data(real):
    series = real("google-2011-usage-series")
    fitted = month_fitting.calibrate(real("google-2011"), series / "GCD_VMs.tar.gz", series / "gc11.csv.gz")
    assert fitted.items() <= calibration.bundled("month").items()
