"""The real series of a few regions, in the form that `generate_site` gives."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from wattbook.core import series as stepwise
from wattbook.core.series import HOUR
from wattbook.errors import InputError, unknown
from wattbook.inputs import delimited, generated_regions, solar
from wattbook.inputs.timeseries import read_series
from wattbook.paths import data_folder

KM_H_PER_M_S = 3.6


class File(NamedTuple):
    """A file's name under `WATTBOOK_DATA`, where users get it, and the column that is read."""

    name: str
    origin: str
    column: str | None = None


class Region(NamedTuple):
    """The year that a region's files cover, whom to credit for them, and the files."""

    year: int
    credit: str
    carbon: File
    price: File | None = None
    weather: File | None = None


def _carbon(name: str, zone: str) -> File:
    return File(name, f"Electricity Maps' hourly CSV of 2023 for the zone {zone}", "direct")


def _weather(zone: str, city: str) -> File:
    return File(
        f"sites/{zone}/weather_2023.json",
        f"Open-Meteo's historical weather of 2023 for {city} as JSON, with hourly temperature_2m, "
        "relative_humidity_2m, cloud_cover and wind_speed_10m",
    )


def _region(zone: str, city: str) -> Region:
    return Region(
        2023,
        "Electricity Maps, ODbL; Open-Meteo; prices collected by HPE's green-dcc",
        _carbon(f"sites/{zone}/carbon_2023.csv", zone),
        File(
            f"sites/{zone}/price_2023.csv",
            f"the prices of 2023 in data/electricity_prices/standardized/{zone} of GitHub's HewlettPackard/green-dcc",
        ),
        _weather(zone, city),
    )


REGIONS = {
    "germany": Region(
        2023,
        "Electricity Maps, ODbL; Open-Meteo; Bundesnetzagentur, SMARD",
        _carbon("carbon/DE-LU_2023_hourly.csv", "DE"),
        File(
            "price/smard-2023-2024.csv",
            "SMARD's hourly wholesale prices of 2023 and 2024, as CSV in German",
            "Deutschland/Luxemburg",
        ),
        _weather("DE-LU", "Frankfurt"),
    ),
    "california": _region("US-CAL-CISO", "San Jose"),
    "singapore": _region("SG", "Singapore"),
    "texas": _region("US-TEX-ERCO", "Dallas"),
    "france": Region(
        2020,
        "Wiesner and others, Let's Wait Awhile, from ENTSO-E",
        File("wait-awhile/fr_ci.csv", "data/fr_ci.csv of GitHub's dos-group/lets-wait-awhile"),
    ),
}


def real_site(like: str = "germany", days: float = 365, start: str | None = None) -> pd.DataFrame:
    """A region's real hourly series, from files in `WATTBOOK_DATA`, with the columns and units of `generate_site`.

    `solar` is not measured. It is modelled from the real cloud cover, temperature, humidity and wind of one city.
    California's prices are stamped 7 to 8 hours late in their file, and are moved back. They and the weather files
    lack a few hours at one end of the UTC year, which repeat the day beside them.

    Parameters
    ----------
    like : str, default "germany"
        ``"germany"``, ``"california"``, ``"singapore"`` or ``"texas"``, which cover 2023; or ``"france"``, which
        covers 2020 and has only `carbon`.
    days : float, default 365
        How long the series last, rounded up to whole days.
    start : str, optional
        The first hour, in UTC unless it states an offset. By default it is the first of the region's year.

    Returns
    -------
    pandas.DataFrame
        On a UTC index: `carbon` in g/kWh, `price` per kWh, `temperature` in °C, and `solar` in W per W installed.

    Raises
    ------
    InputError
        If a file is missing. The message says where to get it, and under which name to save it.
    """
    if like not in generated_regions.REGIONS:
        raise unknown("region", like, REGIONS)
    year = REGIONS[like].year
    times = generated_regions.hours(f"{year}-01-01" if start is None else start, days)
    if times[0].year != year or times[-1].year != year:
        raise InputError(
            f"the real series of {like} cover {year}, but days and start ask for {times[0]:%Y-%m-%d} to "
            f"{times[-1]:%Y-%m-%d}; generate_site gives any period"
        )
    hourly, place = observed(like)
    return generated_regions.with_solar(hourly.reindex(times), place)


def observed(like: str) -> tuple[pd.DataFrame, list[float] | None]:
    """A region's whole year as `generated_regions.calibrate` takes it, and the latitude and longitude of its weather."""
    region = REGIONS[like]
    times = pd.date_range(str(region.year), str(region.year + 1), freq="h", tz="UTC", inclusive="left")
    hourly = pd.DataFrame(index=times.rename("time"))
    for kind, file in (("carbon", region.carbon), ("price", region.price)):
        if file:
            hourly[kind] = _hourly_means(read_series(_find(file), kind, file.column), times)
    if like == "california":
        hourly["price"] = _californian_prices(hourly.price)
    if not region.weather:
        return hourly, None

    path = _find(region.weather)
    temperature = _around_the_year(read_series(path, "temperature"), times)
    cloud = _around_the_year(read_series(path, "other", "cloud"), times)
    humidity = _around_the_year(read_series(path, "other", "relative"), times)
    wind = _around_the_year(read_series(path, "other", "speed_10m_(km/h)"), times)
    sky = solar.clearness(cloud / 100, temperature.diff(3), humidity, wind / KM_H_PER_M_S)
    hourly["temperature"] = temperature
    hourly["clearness"] = (sky + sky.shift(-1)) / 2  # an hour lies between two readings
    with delimited.opened(path) as stream:
        about = json.loads(stream.read())
    return hourly, [about["latitude"], about["longitude"]]


def _californian_prices(stamped: pd.Series) -> pd.Series:
    """The file's prices at their true times. A copy that peaks in the evening already is left as it is."""
    # The file takes stamps in UTC for local ones, which makes them 8 hours late in winter and 7 in summer. As stamped,
    # prices peak at 02:00 and are lowest at 20:00. And the hour that the local clock repeats on 5 November, for which
    # UTC had no value, holds exactly the mean of its neighbours.
    on_the_wall = stamped.tz_convert("America/Los_Angeles").tz_localize(None)
    if on_the_wall.at_time("19:00").median() > on_the_wall.at_time("02:00").median():
        return stamped
    prices = on_the_wall[~on_the_wall.index.duplicated()].tz_localize("UTC")
    prices = prices.asfreq("h").interpolate()  # the hour that the local clock skips in March
    return _around_the_year(prices, pd.DatetimeIndex(stamped.index))


def _find(file: File) -> Path:
    path = data_folder() / file.name
    for candidate in (path, path.with_name(f"{path.name}.gz")):
        if candidate.is_file():
            return candidate
    raise InputError(
        f"{path} is missing: save {file.origin} under that name, or set WATTBOOK_DATA to the folder that holds "
        f"{file.name}. generate_site needs no files"
    )


def _hourly_means(series: pd.Series, times: pd.DatetimeIndex) -> np.ndarray:
    edges = times[0].timestamp() + HOUR * np.arange(len(times) + 1)
    own_edges = stepwise.steps(series)[0]
    if edges[0] < own_edges[0] or edges[-1] > own_edges[-1]:
        raise InputError(
            f"{series.name} must cover {times[0]:%Y-%m-%d %H:%M} to {times[-1]:%Y-%m-%d %H:%M} UTC"
        )
    return stepwise.means(series, edges).round(9)


def _around_the_year(readings: pd.Series, times: pd.DatetimeIndex) -> pd.Series:
    """Readings at these hours and a few on either side. Up to a day at each end repeats the day beside it."""
    wider = pd.date_range(times[0] - pd.Timedelta(hours=3), times[-1] + pd.Timedelta(hours=1), freq="h")
    found = readings.reindex(wider)
    found = found.mask(wider < readings.index[0], found.shift(-24))
    found = found.mask(wider > readings.index[-1], found.shift(24))
    if found.isna().any():
        raise InputError(f"{readings.name} has no weather for {found.isna().idxmax():%Y-%m-%d %H:%M} UTC")
    return found
