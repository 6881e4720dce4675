"""Adding series of different steps, and moving one to another year."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given

import wattbook as wb
from cases import jobs, seeds, servers

PV = pd.Series([100.0, 200, 300, 400] * 6, pd.date_range("2024-06-01", periods=24, freq="15min", tz="UTC"))
WIND = pd.Series(50.0, pd.date_range("2024-06-01", periods=6, freq="h", tz="UTC"))


@given(seeds)
def test_a_sum_has_the_summed_mean_over_any_stretch(seed):
    rng = np.random.default_rng(seed)
    parts = [
        pd.Series(rng.uniform(0, 9, 90_000 // step), rng.integers(0, 5000) + step * np.arange(90_000 // step))
        for step in rng.choice([420, 600, 900, 3600], 3)
    ]
    total = wb.series.add(*parts)
    edges = wb.series.steps(total)[0]
    assert edges[-1] == pytest.approx(min(wb.series.steps(part)[0][-1] for part in parts))
    cuts = np.sort(rng.uniform(edges[0], edges[-1], 9))
    assert wb.series.means(total, cuts) == pytest.approx(sum(wb.series.means(part, cuts) for part in parts))


def test_every_interface_adds_supplies_and_a_plain_sum_gets_advice_that_helps(write, command, tmp_path):
    task, options = jobs((0, 7200, 4)), {"start_at": "2024-06-01"}
    assert wb.simulate(
        task, servers(1), supply=[PV, WIND], **options
    ).summary().renewable_kwh == pytest.approx(0.5)
    with pytest.raises(wb.InputError, match=r"wb\.series\.add\(a, b\)"):
        wb.simulate(task, servers(1), supply=PV + WIND, **options).summary()

    write(task.to_csv(index=False)), write(str(servers(1)), "c.yml")
    write(PV.rename("pv (W)").to_csv(), "pv.csv"), write((WIND / 1000).shift(-366, "D").to_csv(), "wind.csv")
    words = [
        "--cluster",
        "c.yml",
        "--start-at",
        "2024-06-01",
        "--supply",
        "pv.csv",
        "--supply",
        "wind.csv",
        "--json",
    ]
    words += [
        word
        for setting in ("2:unit=kW", "2:year=2024", "2:keep=dates")
        for word in ("--supply-option", setting)
    ]
    assert json.loads(command("simulate", "jobs.csv", *words).stdout)[0]["renewable_kwh"] == pytest.approx(
        0.5
    )
    study = "workloads: [jobs.csv]\nclusters: [c.yml]\nparameters: {start_at: [2024-06-01]}\n"
    study += "series: {supply: [pv.csv, {file: wind.csv, unit: kW, year: 2024, keep: dates}]}"
    assert wb.sweep(write(study, "s.yml"), tmp_path / "out", workers=1).renewable_kwh.item() == pytest.approx(
        0.5
    )


@pytest.mark.parametrize("source", [2020, 2023])
@pytest.mark.parametrize("year", [2017, 2021, 2024, 2025])
@pytest.mark.parametrize("zone", ["UTC", "Europe/Berlin", "America/Chicago"])
def test_a_year_moves_whole_keeping_its_weekdays_or_its_dates(source, year, zone):
    def hours(year):
        return pd.date_range(str(year), str(year + 1), freq="h", tz=zone, inclusive="left").tz_convert("UTC")

    series = pd.Series(
        hours(source).as_unit("s").asi8.astype(float), hours(source)
    )  # each value is its own stamp
    for keep, form in (("weekdays", "%a %H"), ("dates", "%m-%d %H")):
        moved = wb.series.to_year(series, year, keep)
        assert list(moved.index) == list(hours(year))
        was = pd.to_datetime(moved.to_numpy(), unit="s")
        differ = moved.index[moved.index.strftime(form) != was.strftime(form)]
        assert set(differ.strftime("%m-%d")) <= ({"02-29"} if keep == "dates" else set())
        assert abs((moved.index.day_of_year - was.day_of_year + 183) % 366 - 183).max() <= 7


def test_a_short_series_moves_by_whole_weeks():
    moved = wb.series.to_year(WIND, 2025)
    assert (list(moved.index), list(moved)) == (list(WIND.index + pd.Timedelta(weeks=52)), list(WIND))


def test_february_keeps_all_the_days_that_the_new_year_has():
    days = pd.Series(np.arange(1.0, 61), pd.date_range("2024-02-01", periods=60, freq="D", tz="UTC"))
    assert list(wb.series.to_year(days[:28], 2025, "dates")) == list(days[:28])
    assert list(wb.series.to_year(days[28:], 2025, "dates")) == list(days[29:])


def test_sums_that_would_mislead_are_refused():
    with pytest.raises(wb.InputError, match="state no time zone"):
        wb.series.add(PV.tz_localize(None), WIND)
    with pytest.raises(wb.InputError, match="one series of carbon"):
        wb.simulate(jobs((0, 60, 1)), servers(), carbon=[PV, WIND])
