"""What each publisher's series files leave unsaid: their time zone, what a stamp marks, and their units.

A file is recognised by the names of its columns, in the form that `delimited.key` gives them. So it is still
recognised after a spreadsheet has saved it with another separator. docs/series.md lists the sources.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Publisher:
    """One kind of download.

    Attributes
    ----------
    name
        What messages call it.
    time
        Patterns for the column of stamps and, if it stands apart, that of the time of day.
    marks
        Patterns that further columns must match for a file to be of this kind.
    file_name
        A pattern that the file's name must match too, where its columns say too little.
    zone
        That of stamps which state none. None if the file itself must state it.
    day_first, decimal
        How dates and numbers are spelled, for those that could be read in two ways.
    units
        For columns whose names have none, the unit by a pattern of the name.
    ends
        A pattern for the columns whose stamps mark the end of their step, and not its start.
    tick_s
        The unit of stamps that are numbers.
    synonyms
        Words for a column that the publisher has exchanged for others.
    """

    name: str
    time: tuple[str, ...] = ()
    marks: tuple[str, ...] = ()
    file_name: str = ""
    zone: str | None = None
    day_first: bool | None = None
    decimal: str | None = None
    units: Mapping[str, str] = field(default_factory=dict)
    ends: str | None = None
    tick_s: float = 1.0
    synonyms: tuple[str, ...] = ()

    def time_columns(self, names: list[str]) -> list[str]:
        """The file's own names for the columns of `time`, as far as it has them."""
        found = (next((name for name in names if re.fullmatch(pattern, name)), None) for pattern in self.time)
        return [name for name in found if name]

    def unit(self, column: str) -> str:
        return next((unit for pattern, unit in self.units.items() if re.fullmatch(pattern, column)), "")


ALL = ".*"
SMARD_UNIT = r".*\[(€/mwh|euro/mwh|mwh|mw)\].*"


def _smard(time: tuple[str, ...], decimal: str, *marks: str) -> Publisher:
    return Publisher(
        "SMARD", time, (SMARD_UNIT, *marks), zone="Europe/Berlin", day_first=True, decimal=decimal
    )


def _neso(time: str, *marks: str, units: Mapping[str, str]) -> Publisher:
    return Publisher("NESO", (time,), marks, zone="UTC", day_first=True, decimal=".", units=units)


def _eia(time: str, *marks: str, units: Mapping[str, str]) -> Publisher:
    return Publisher(
        "EIA-930", (time,), marks, zone="UTC", day_first=False, decimal=".", units=units, ends=ALL
    )


PUBLISHERS = [
    Publisher(
        "Electricity Maps",
        (r"datetime_\(utc\)",),
        ("zone_(id|name)", "carbon_intensity.*"),
        zone="UTC",
        synonyms=("lca", "life_cycle", "lifecycle"),
    ),
    _neso(r"datetime_\(utc\)", "(actual|forecast)_carbon_intensity.*", "index", units={}),
    _neso("datetime|from", "forecast", "actual", "index", units={"forecast|actual": "g/kWh"}),
    _neso("datetime", "north_scotland", "south_wales", units={ALL: "g/kWh"}),
    _neso(
        "datetime",
        "wind",
        "imports",
        "carbon_intensity",
        units={"carbon_intensity": "g/kWh", ".*(?<!_perc)": "MW"},
    ),
    # A stamp is an interval in one cell. The header or each cell names the zone.
    Publisher("ENTSO-E", (r"mtu(_\(.*\))?",), day_first=True, decimal="."),
    Publisher(
        "ENTSO-E", (r"time_\((cet/cest|eet/eest|wet/west|cet|utc)\)",), (r".*\[mw\]_bzn\|.*",), day_first=True
    ),
    Publisher("SMARD", ("datum_von",), zone="Europe/Berlin", day_first=True, decimal=","),
    _smard(("datum", "anfang|uhrzeit"), ","),
    _smard(("start_date",), ".", "end_date"),
    _smard(("date", "start|time_of_day"), "."),
    # Its signal health_damage has the same columns in another unit.
    Publisher(
        "WattTime", ("point_time",), ("value",), "(?!.*health_damage)", "UTC", units={"value": "lb/MWh"}
    ),
    Publisher("WattTime", ("timestamp",), ("moer",), zone="UTC", units={"moer": "lb/MWh"}),
    _eia("utc_time_at_end_of_hour", units={}),
    _eia(
        "utc_time",
        "local_date",
        "hour",
        units={
            "co2_emissions_intensity.*": "lb/kWh",
            "(adjusted_|imputed_)?(d|df|ng|ti|ng:.*|\\w+_gen)|demand|net_generation": "MWh",
        },
    ),
    _eia("period", "respondent", "value", units={"value": "MWh"}),
    Publisher(
        "OpenDC",
        ("timestamp",),
        ("power_draw", "energy_usage"),
        zone="UTC",
        units={"power_draw": "W"},
        ends=ALL,
        tick_s=1e-3,
    ),
    Publisher(
        "OpenDC",
        ("timestamp",),
        ("carbon_intensity",),
        r".*\.parquet$",
        "UTC",
        units={"carbon_intensity": "g/kWh"},
    ),
    Publisher("La Haute Borne", ("date_time",), ("wind_turbine_name", "p_avg"), units={"p_avg": "kW"}),
    Publisher(
        "DACF", ("utc_time",), ("carbon_from_src_forecasts",), zone="UTC", units={"carbon_.*": "g/kWh"}
    ),
    Publisher(
        "Let's Wait Awhile",
        ("time",),
        ("carbon_intensity",),
        r"(ger|fr|gb|cal)_ci\.csv",
        units={"carbon_intensity": "g/kWh"},
    ),
]
# These two are recognised by what stands above their table, in `seriesfiles`.
OPEN_METEO = Publisher(
    "Open-Meteo",
    ("time",),
    # Radiation is the mean over the step before its stamp, and rain the sum. The rest are readings at an instant.
    ends=r"(?!.*_(instant|sum|max|hours))(.*_radiation|.*_irradiance|precipitation|rain|showers|snowfall)(_\(.*)?",
)
PVGIS = Publisher("PVGIS", ("time",), zone="UTC", units={"p": "W"})
NOBODY = Publisher("a plain table")


def recognise(path: Path, names: list[str]) -> Publisher:
    """The publisher of a file with these columns, or `NOBODY`."""
    for publisher in PUBLISHERS:
        has_columns = all(
            any(re.fullmatch(mark, name) for name in names) for mark in publisher.time + publisher.marks
        )
        if has_columns and re.match(publisher.file_name, path.name.lower()):
            return publisher
    return NOBODY
