import time

import numpy as np
import pandas as pd
import pytest

import wattbook as wb
from wattbook import forecast


def test_task_forecasts_learn_a_plain_rule_and_only_from_the_past():
    rng = np.random.default_rng(0)
    tasks = pd.DataFrame(
        {
            "submit": np.arange(6000.0) * 200,
            "cores": rng.choice([1, 2], 6000),
            "user": 1,
            "job": 1,
            "latency": 0,
            "priority": 1,
        }
    )
    tasks["duration"] = 100 * tasks.cores
    later = tasks[5000:]
    spoiled = tasks.assign(duration=tasks.duration.where(tasks.index < 5000, 1))
    for predict in (forecast.by_median, forecast.by_network):
        found = predict(tasks, later).estimate
        assert (found - later.duration).abs().mean() < 5
        pd.testing.assert_series_equal(predict(spoiled, later).estimate, found)


def test_no_forecast_learns_from_a_cut_run_and_only_hindsight_from_a_later_one():
    tasks = pd.DataFrame(
        {"submit": np.arange(100.0), "cores": 1, "user": 1, "job": 1, "latency": 0, "priority": 1}
    )
    history = tasks.assign(censored=tasks.index >= 20, duration=np.where(tasks.index >= 20, 5, 900))
    for predict in (forecast.by_median, forecast.by_network):
        assert set(predict(history, tasks.assign(submit=5000.0)).estimate) == {900}
    assert set(forecast.by_network(history, tasks, hindsight=True).estimate) == {900}
    with pytest.raises(wb.InputError, match="no task of the history ends before"):
        forecast.by_network(history, tasks)


def test_a_wind_forecast_does_not_depend_on_later_wind_and_is_cached(monkeypatch):
    turbine, cut = wb.generate_wind(40, start="2020-01-01"), "2020-02-03 00:00"
    first = forecast.svr(turbine, "2020-02-01", every=12)
    monkeypatch.setattr("sklearn.svm.SVR", None)
    pd.testing.assert_frame_equal(forecast.svr(turbine, "2020-02-01", every=12), first)
    monkeypatch.undo()
    calm = turbine.mul(turbine.index < cut, axis=0)
    pd.testing.assert_frame_equal(forecast.svr(calm, "2020-02-01", every=12)[:cut], first[:cut])
    errors = forecast.rmse(first, turbine.power_w)
    assert errors.iloc[0] < min(errors.iloc[-1], turbine.power_w.std() / 2)


def test_in_a_calm_the_svr_forecasts_next_to_no_wind():
    turbine = wb.generate_wind(200, start="2020-01-01")
    soon = forecast.svr(turbine, "2020-06-01", every=48)[600]
    calm = (turbine.speed.shift(freq="10min") < 2.5).reindex(soon.index)
    assert soon[calm].median() < 0.01 * turbine.power_w.max()


def test_persistence_is_off_by_the_slope_times_the_horizon():
    ramp = pd.Series(np.arange(100.0), pd.date_range("2020", periods=100, freq="10min", tz="UTC"))
    assert list(forecast.rmse(forecast.persistence(ramp), ramp)) == pytest.approx(range(1, 19))


def test_generated_wind_is_like_the_real(real):
    real("wind")
    made, measured = wb.generate_wind(3000).power_w, wb.datasets.turbine().power_w
    assert made.mean() == pytest.approx(measured.mean(), rel=0.1)
    assert [made.autocorr(lag) for lag in (1, 6, 18)] == pytest.approx(
        [measured.autocorr(lag) for lag in (1, 6, 18)], abs=0.05
    )


def test_training_leaves_the_number_of_torchs_threads_as_it_was():
    import torch

    history = pd.DataFrame(
        {"submit": 0, "duration": [60, 90], "cores": 1, "latency": 0, "priority": 0, "user": 1, "job": [1, 2]}
    )
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        forecast.by_network(history, history.assign(submit=100), epochs=1, seed=time.time_ns())  # not cached
        assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(before)
