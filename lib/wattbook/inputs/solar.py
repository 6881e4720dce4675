"""The output of a solar panel, modelled from the sun's position and ordinary weather readings.

The steps are the usual ones: irradiance on the ground, its direct and diffuse parts, irradiance on the panel, and
power. They are written out here because importing pvlib takes longer than generating a year.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

SOLAR_CONSTANT_W_M2 = 1355.0  # as in Zhang and Huang's model
RATED_W_M2 = 1000.0  # the irradiance at which a panel gives its rated power, with its cells at 25 °C
ALBEDO = 0.2
WARMING_K_PER_W_M2 = 25 / 800  # of cells above the air, for a nominal operating temperature of 45 °C
LOSS_PER_K = 0.004
SYSTEM_LOSS = 0.14  # wiring, dirt, the inverter and the like
LOWEST_SUN = 0.05  # below this sine of the sun's elevation, about 3°, all light counts as diffuse


class Sun(NamedTuple):
    """The cosine of the sun's angle to the normal of level ground, and to that of the panel. Neither is below 0."""

    on_ground: np.ndarray
    on_panel: np.ndarray


def sun(times: pd.DatetimeIndex, latitude: float, longitude: float) -> Sun:
    """Where the sun stands for level ground, and for a panel that faces the equator and is tilted by the latitude.

    The declination and the equation of time are Spencer's (1971) series. Degrees are positive to the north and east.
    """
    utc = times.tz_convert("UTC")
    hour = utc.hour.to_numpy() + utc.minute.to_numpy() / 60
    season = 2 * np.pi * (utc.day_of_year.to_numpy() - 1 + (hour - 12) / 24) / 365
    declination = 0.006918 - 0.399912 * np.cos(season) + 0.070257 * np.sin(season)
    declination += -0.006758 * np.cos(2 * season) + 0.000907 * np.sin(2 * season)
    declination += -0.002697 * np.cos(3 * season) + 0.00148 * np.sin(3 * season)
    equation_of_time = 0.0000075 + 0.001868 * np.cos(season) - 0.032077 * np.sin(season)
    equation_of_time += -0.014615 * np.cos(2 * season) - 0.040849 * np.sin(2 * season)
    hour_angle = np.radians(15 * (hour - 12) + longitude) + equation_of_time

    on_panel = np.cos(declination) * np.cos(hour_angle)  # such a panel lies as the ground does at the equator
    north = np.radians(latitude)
    on_ground = np.sin(north) * np.sin(declination) + np.cos(north) * on_panel
    return Sun(on_ground.clip(0), on_panel.clip(0))


def clearness(
    cloud: pd.Series, warming_k: pd.Series, humidity_percent: pd.Series, wind_m_s: pd.Series
) -> pd.Series:
    """How much light the sky lets through: the weather's factor in Zhang and Huang's (2002) model.

    Parameters
    ----------
    cloud
        The share of the sky that is covered, from 0 to 1.
    warming_k
        The rise of the air's temperature over the last three hours.
    humidity_percent, wind_m_s
        Relative humidity and wind speed.
    """
    by_cloud = 0.5598 + 0.4982 * cloud - 0.6762 * cloud**2
    return by_cloud + 0.02842 * warming_k - 0.00317 * humidity_percent + 0.014 * wind_m_s


def ground_w_m2(sun_on_ground: np.ndarray, sky: np.ndarray) -> np.ndarray:
    """Global horizontal irradiance under a sky of this `clearness`, by Zhang and Huang. It never exceeds that in space."""
    in_space = SOLAR_CONSTANT_W_M2 * sun_on_ground
    return ((in_space * sky - 17.853) / 0.843).clip(0, in_space)


def output(
    times: pd.DatetimeIndex, latitude: float, longitude: float, sky: np.ndarray, temperature: np.ndarray
) -> np.ndarray:
    """W per W of panel installed, from 0 to 1, for a fixed panel that faces the equator and is tilted by the latitude.

    Light is split by Erbs, Klein and Duffie's (1982) relation, and the diffuse part comes evenly from the whole sky.

    Parameters
    ----------
    times
        The instants, with a time zone.
    latitude, longitude
        In degrees north and east.
    sky, temperature
        The `clearness`, and the air's temperature in °C, at each instant.
    """
    position = sun(times, latitude, longitude)
    ground = ground_w_m2(position.on_ground, sky)
    height = position.on_ground.clip(LOWEST_SUN)
    diffuse_share = _diffuse_share(ground / (SOLAR_CONSTANT_W_M2 * height))
    diffuse = ground * np.where(position.on_ground > LOWEST_SUN, diffuse_share, 1)
    direct = (ground - diffuse) * position.on_panel / height

    sky_in_view = (1 + np.cos(np.radians(latitude))) / 2
    on_panel = direct + diffuse * sky_in_view + ALBEDO * ground * (1 - sky_in_view)
    cell_temperature = temperature + WARMING_K_PER_W_M2 * on_panel
    efficiency = (1 - LOSS_PER_K * (cell_temperature - 25)) * (1 - SYSTEM_LOSS)
    return (efficiency * on_panel / RATED_W_M2).clip(0, 1)


def _diffuse_share(reaching: np.ndarray) -> np.ndarray:
    """Erbs' relation, given the share of the light in space that reaches the ground."""
    partly_cloudy = np.polynomial.polynomial.polyval(reaching, [0.9511, -0.1604, 4.388, -16.638, 12.336])
    return np.select([reaching <= 0.22, reaching <= 0.8], [1 - 0.09 * reaching, partly_cloudy], 0.165)
