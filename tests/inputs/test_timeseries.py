import gzip

import numpy as np
import pandas as pd
import pytest

import wattbook as wb

UTC = pd.date_range("2023-10-28 23:00", periods=4, freq="h", tz="UTC")
LOCAL = ["01:00", "02:00", "02:00", "03:00"]


def rows(form, times, values=("-5.5", "20", "30", "1040")):
    return "".join(form.format(time, value) + "\n" for time, value in zip(times, values, strict=True))


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("time,price (EUR/MWh)\n" + rows("{:%Y-%m-%dT%H:%MZ},{}", UTC), {}),
        ("Prices\n\nPRICE_EUR_PER_MWH\tTIME\n" + rows("{1}\t{0}\n", UTC.tz_convert("Europe/Paris")), {}),
        (
            '"MTU (CET/CEST)","Price [EUR/MWh]","Currency","BZN"\n'
            + rows('"29.10.2023 {} - x","{}","EUR"', LOCAL),
            {},
        ),
        (
            "Datum von;A [€/MWh];B [€/MWh]\n"
            + rows("29.10.2023 {};-;{}", LOCAL, ["-5,5", "20", "30", "1.040"]),
            {"column": "B"},
        ),
        (
            "Date,Hour,ct/kWh\n" + rows("10/29/2023,{},{}", LOCAL[::-1], [104, 3, 2, -0.55]),
            {"timezone": "Europe/Rome"},
        ),
        ("site,t,x\n" + rows("a,{0},{1}\nb,{0},0", UTC), {"unit": "USD/MWh", "where": "A"}),
    ],
)
def test_one_price_series_in_many_spellings(write, text, options):
    series = wb.read_series(write(text), "price", **options)
    assert list(series.index) == list(UTC)
    assert list(series) == pytest.approx([-0.0055, 0.02, 0.03, 1.04])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time,price\n" + rows("{},{}", UTC), "names no unit of price; set unit"),
        ("time,a EUR/MWh,b EUR/MWh\n" + rows("{},{},1", UTC), "2 columns could hold the price; set column"),
        ("time,EUR/MWh\n" + rows("{0},{1}\n{0},0", UTC), "several values; set where"),
        (
            "time,EUR/MWh\n" + rows("2023-10-29 {},{}", [*LOCAL, "04:00", "05:00"], range(6)),
            "comes twice.*set timezone",
        ),
        ("time,EUR/MWh\n" + rows("0{}/02/2023,{}", range(1, 5)), "day or month first"),
        ("time,EUR/MWh\n" + rows("{},{}", UTC, [1, 2, "inf", 4]), "line 4: .*cannot be inf"),
        ("time,EUR/MWh\n", "no header above rows"),
    ],
)
def test_doubt_is_an_error_that_names_the_option(write, text, message):
    with pytest.raises(wb.InputError, match=message):
        wb.read_series(write(text), "price")


def test_short_gaps_are_bridged_and_long_ones_stop_a_run(write):
    hours = [*range(6), *range(7, 14), *range(30, 40)]
    series = wb.read_series(write("time,kW\n" + rows("{},{}", 3600 * np.array(hours), hours)), "power")
    assert list(wb.series.means(series, 3600 * np.array([4, 8, 14]))) == [5250, 10_500]
    with pytest.raises(wb.InputError, match="gap from second 50,400"):
        wb.series.over(series, 0, 3600 * 15)
    with pytest.raises(wb.InputError, match=r"covers second 0 to second 144,000.*start_at"):
        wb.series.over(series, 3600 * 39, 3600 * 41)
    with pytest.raises(wb.InputError, match="use a longer series"):
        wb.series.over(series, 0, 3600 * 41)


@pytest.mark.parametrize(
    ("file", "kind", "options", "cell", "factor", "first", "step"),
    [
        ("carbon/Carbon_Intensity_Data.csv", "carbon", {}, 1, 1, "2026-01-19", 1800),
        ("carbon/DE-LU_2023_hourly.csv.gz", "carbon", {"column": "LCA"}, 5, 1, "2023-01-01", 3600),
        ("price/entsoe-fr-2022.csv.gz", "price", {}, 1, 1e-3, "2021-12-31 23:00", 3600),
        (
            "price/smard-2023-2024.csv.gz",
            "price",
            {"column": "Deutschland"},
            2,
            1e-3,
            "2022-12-31 23:00",
            3600,
        ),
        (
            "alibaba-2018/task_arrivals_per_minute_7d.csv",
            "rate",
            {"unit": "count"},
            1,
            1 / 60,
            "2018-11-01",
            60,
        ),
    ],
)
def test_real_series_are_regular_and_sum_as_their_files_do(
    real, file, kind, options, cell, factor, first, step
):
    data = real(file).read_bytes()
    lines = (
        (gzip.decompress(data) if file.endswith(".gz") else data).decode().replace('"', "").splitlines()[1:]
    )
    cells = [
        (line.replace(",", ".").split(";") if "smard" in file else line.split(","))[cell] for line in lines
    ]
    series = wb.read_series(real(file), kind, **options)
    assert list(series) == pytest.approx([factor * float(text) for text in cells if text])
    assert (series.index[0], set(np.diff(wb.series.steps(series)[0]))) == (
        pd.Timestamp(first, tz="UTC"),
        {step},
    )


def test_the_other_real_series(real):
    edges, rates = wb.series.steps(wb.read_series(real("requests/worldcup98-per-minute.csv.gz"), "rate"))
    assert rates @ np.diff(edges) == pytest.approx(1_352_804_107, abs=0.01)
    weather = wb.read_series(real("weather/open-meteo-frankfurt.csv.gz"), "other")
    assert (weather.index[0], weather.iloc[0], len(weather)) == (
        pd.Timestamp("2022-12-31 22:00Z"),
        13.7,
        731 * 24,
    )
    wind = wb.read_series(
        real("wind/la-haute-borne-data-2014-2015.csv.gz"), "power", unit="kW", where="R80711"
    )
    assert wind.mean() / 2050e3 == pytest.approx(0.194, abs=0.002)
    ding = real("wind/ding-10min.csv.gz")
    assert wb.read_series(ding, "power", unit="W").sum() == pytest.approx(
        pd.read_csv(ding).Power.clip(0).sum()
    )
    for file, kind, column in (
        ("solar/system_50_ac_power_2_full_DST.parquet", "power", "ac_power_2"),
        ("surf/consumption.parquet", "power", "power_draw"),
        ("surf/carbon.parquet", "carbon", "carbon_intensity"),
    ):
        series = wb.read_series(real(file), kind, unit="W" if "solar" in file else None)
        assert series.sum() == pytest.approx(pd.read_parquet(real(file))[column].astype(float).clip(0).sum())


def test_a_series_may_begin_without_values(tmp_path):
    file = tmp_path / "power.csv"
    file.write_text("time,power_kw\n2024-01-01 00:00,\n2024-01-01 01:00,2\n2024-01-01 02:00,3\n")
    assert list(wb.read_series(file, "power")) == [2000, 3000]


def test_day_numbers_are_not_taken_for_seconds(tmp_path):
    file, rows = tmp_path / "power.csv", ",power_kw\n45302.25,2\n45302.5,3\n"
    file.write_text("time" + rows)
    with pytest.raises(wb.InputError, match="count of days"):
        wb.read_series(file, "power")
    file.write_text("time_s" + rows)
    assert list(wb.read_series(file, "power")) == [2000, 3000]


def test_carbon_is_not_a_price(tmp_path):
    (tmp_path / "c.csv").write_text("time,gCO2eq/kWh\n2024-01-01 00:00,300\n2024-01-01 01:00,200\n")
    with pytest.raises(wb.InputError, match="names no unit of price"):
        wb.read_series(tmp_path / "c.csv", "price")
