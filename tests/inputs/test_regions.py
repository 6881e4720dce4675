"""Generated and real series of a site, and the model of a solar panel."""

import gzip

import numpy as np
import pandas as pd
import pvlib
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import wattbook as wb
from wattbook.inputs import generated_regions, real_regions, solar


def shift_saving(series):
    """The share that an hour's job saves by moving to the best hour of the next twelve."""
    choices = sliding_window_view(series.to_numpy(), 13)
    return 1 - choices.min(axis=1).mean() / choices[:, 0].mean()


def daily_link(site, first, second):
    """The rank correlation of two columns' daily means, each less its mean over the month around it."""
    daily = site[[first, second]].resample("D").mean()
    unusual = daily - daily.rolling(31, center=True, min_periods=1).mean()
    return unusual.corr("spearman").iloc[0, 1]


@pytest.mark.parametrize("like", generated_regions.REGIONS)
def test_a_site_covers_whole_days_and_more_days_continue_it(like):
    site = wb.generate_site(like, days=2.5, seed=3, start="2024-02-28")
    assert list(site.index) == list(pd.date_range("2024-02-28", periods=72, freq="h", tz="UTC"))
    assert list(site) == (["carbon"] if like == "france" else ["carbon", "price", "temperature", "solar"])
    assert site.notna().all().all()
    assert np.allclose(site, wb.generate_site(like, days=9, seed=3, start="2024-02-28")[:72])
    assert not np.allclose(site, wb.generate_site(like, days=3, seed=4, start="2024-02-28"))


def test_a_generated_year_has_days_weeks_and_seasons():
    site = wb.generate_site("germany", days=730)
    assert site.solar.between(0, 1).all()
    assert site.solar.between_time("21:00", "02:00").max() == 0
    assert site.temperature["2023-07"].mean() > site.temperature["2023-01"].mean() + 10
    assert site.price[site.index.day_of_week == 6].mean() < 0.9 * site.price.mean()
    assert site.carbon.at_time("11:00").mean() < 0.9 * site.carbon.at_time("19:00").mean()
    assert daily_link(site, "carbon", "price") > 0.7


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"like": "Texas"}, "did you mean 'texas'"),
        ({"days": 0}, "days must be"),
        ({"days": "7"}, "days must be"),
        ({"seed": -1}, "seed must be"),
        ({"start": "01/02/2023"}, "start must be"),
        ({"start": "2023-01-01 00:30"}, "whole hour"),
    ],
)
def test_wrong_arguments_are_refused_by_name(options, message):
    with pytest.raises(wb.InputError, match=message):
        wb.generate_site(**options)


def test_calibration_recovers_a_known_process():
    times = pd.date_range("2023", periods=2 * 8760, freq="h", tz="UTC")
    noise = pd.Series(np.random.default_rng(0).normal(0, 100, len(times)), times).ewm(alpha=0.1).mean()
    carbon = 300 + 50 * np.cos(2 * np.pi * times.hour.to_numpy() / 24) + noise
    drawn = wb.generate_site(generated_regions.calibrate(carbon.to_frame("carbon"), "mine"), days=730).carbon
    assert drawn.at_time("00:00").mean() == pytest.approx(350, abs=5)
    assert drawn.at_time("12:00").mean() == pytest.approx(250, abs=5)
    assert (drawn - drawn.groupby(times.hour).transform("mean")).autocorr() == pytest.approx(0.9, abs=0.02)
    with pytest.raises(wb.InputError, match="every hour of a year"):
        generated_regions.calibrate(carbon[::2].to_frame("carbon"), "mine")


@pytest.mark.parametrize(("latitude", "longitude"), [(50, 9), (1, 104), (-34, -71)])
def test_the_panel_agrees_with_pvlib(latitude, longitude):
    times = pd.date_range("2023", "2024", freq="7h", tz="UTC")
    sky = np.random.default_rng(0).uniform(0.1, 0.7, len(times))
    sun = pvlib.solarposition.get_solarposition(times, latitude, longitude)
    ground = solar.ground_w_m2(np.cos(np.radians(sun.zenith.to_numpy())).clip(0), sky)
    parts = pvlib.irradiance.erbs(ground, sun.zenith, times)
    facing = 180 if latitude > 0 else 0
    light = pvlib.irradiance.get_total_irradiance(
        abs(latitude), facing, sun.zenith, sun.azimuth, parts.dni, ground, parts.dhi, albedo=0.2
    ).poa_global
    expected = 0.86 * pvlib.pvsystem.pvwatts_dc(light, pvlib.temperature.ross(light, 15, 45), 1, -0.004)
    ours = solar.output(times, latitude, longitude, sky, np.full(len(times), 15))
    assert ours.sum() == pytest.approx(expected.sum(), rel=0.015)
    assert abs(ours - expected).mean() < 0.004


def test_modelled_light_follows_that_of_a_real_weather_file(real):
    with gzip.open(real("weather/USA_AZ_Phoenix-Sky.Harbor.epw.gz"), "rt") as file:
        weather, place = pvlib.iotools.read_epw(file)
    warming = weather.temp_air.diff(3).fillna(0)
    sky = solar.clearness(
        weather.total_sky_cover / 10, warming, weather.relative_humidity, weather.wind_speed
    )
    sun = solar.sun(weather.index + pd.Timedelta(minutes=30), place["latitude"], place["longitude"])
    modelled = solar.ground_w_m2(sun.on_ground, sky.to_numpy())
    assert modelled.sum() == pytest.approx(weather.ghi.sum(), rel=0.1)
    assert np.corrcoef(modelled, weather.ghi)[0, 1] > 0.95


def test_missing_files_and_periods_are_explained(monkeypatch, tmp_path):
    monkeypatch.setenv("WATTBOOK_DATA", str(tmp_path))
    with pytest.raises(wb.InputError, match=r"carbon_2023\.csv is missing: save Electricity Maps' .* SG"):
        wb.real_site("singapore")
    with pytest.raises(
        wb.InputError, match="cover 2023, but days and start ask for 2023-12-01 to 2024-01-01"
    ):
        wb.real_site("texas", days=32, start="2023-12-01")


@pytest.mark.parametrize("like", generated_regions.REGIONS)
def test_generated_series_are_like_the_real_ones(real, like):
    """With ``-s`` this prints the table of docs/generated-data.md."""
    region = real_regions.REGIONS[like]
    for file in filter(None, [region.carbon, region.price, region.weather]):
        real(f"{file.name}.gz")
    true = wb.real_site(like)
    drawn = wb.generate_site(like, days=5 * 365, start=f"{region.year}-01-01")
    assert list(true) == list(drawn)
    assert len(true.dropna()) == 8760
    for name in true:
        both = pd.DataFrame({"real": describe(true[name]), "generated": describe(drawn[name])})
        print(like, name, *(f"{row.real:.3g} / {row.generated:.3g}" for row in both.itertuples()), sep=" | ")
        error = abs(both.generated - both.real)
        slack = 3 if name == "price" else 1  # a few spikes rule the statistics of prices
        assert error["mean"] < 0.1 * both.real["spread"]
        assert error["spread"] < 0.08 * slack * both.real["spread"]
        assert error["1 h"] < 0.05 * slack
        assert error["24 h"] < 0.07 * slack
        assert error["168 h"] < 0.15
        assert error["saving"] < 0.2 * both.real["saving"]
    if "solar" in true:
        for other in ("carbon", "price"):
            assert daily_link(drawn, "solar", other) == pytest.approx(
                daily_link(true, "solar", other), abs=0.25
            )


@pytest.mark.parametrize("is_late", [True, False])
def test_californian_prices_are_moved_only_if_they_peak_at_night(is_late):
    times = pd.date_range("2023", periods=8760, freq="h", tz="UTC")
    local = times.tz_convert("America/Los_Angeles").tz_localize(None)

    def price_at(moments):
        return pd.Series(np.cos(2 * np.pi * (moments.hour - 2) / 24), times)  # dearest at 02:00 UTC

    mended = real_regions._californian_prices(price_at(local if is_late else times))
    assert (abs(mended - price_at(times)) > 1e-12).sum() == is_late  # the hour that March skips


@pytest.mark.parametrize(
    ("like", "zone"),
    [("california", "America/Los_Angeles"), ("texas", "America/Chicago"), ("singapore", "Asia/Singapore")],
)
def test_real_prices_peak_in_the_evening(real, like, zone):
    real(f"{real_regions.REGIONS[like].price.name}.gz")
    price = wb.real_site(like).price.tz_convert(zone)
    assert 18 <= price.groupby(price.index.hour).median().idxmax() <= 21


def describe(series):
    memory = {f"{lag} h": series.autocorr(lag) for lag in (1, 24, 168)}
    return {"mean": series.mean(), "spread": series.std()} | memory | {"saving": shift_saving(series)}
