"""What each publisher's series files leave unsaid: their time zone, what a stamp marks, and their units.

A file is recognised by the names of its columns, in the form that `delimited.key` gives them. So it is still
recognised after a spreadsheet has saved it with another separator. docs/series.md lists the sources.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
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
    stamp, file_name
        Patterns that the first stamp and the file's name must match too, where the columns say too little.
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
    stamp: str = ""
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
        found = []
        for pattern in self.time:
            found += _matching(pattern, names)[:1]
        return found

    def unit(self, column: str) -> str:
        """The unit in which the publisher gives a column, or an empty text."""
        return next((unit for pattern, unit in self.units.items() if re.fullmatch(pattern, column)), "")


ALL = ".*"
SMARD_UNIT = r".*\[(€/mwh|euro/mwh|mwh|mw)\].*"
SMARD_WORDS = r".*(resolution|germany|luxembourg|wind_o(n|ff)shore|photovoltaics|grid_load).*"
MONTH_FIRST = r"\s*[A-Za-z]{3}\s+\d"
WORKBOOK_UNITS = {
    "co2_emissions_intensity.*": "lb/kWh",
    r"(adjusted_|imputed_)?(d|df|ng|ti|ng:.*|\w+_gen)|demand|net_generation": "MWh",
}

_smard = partial(Publisher, "SMARD", zone="Europe/Berlin")
_neso = partial(Publisher, "NESO", zone="UTC", decimal=".")
_eia = partial(Publisher, "EIA-930", zone="UTC", decimal=".", ends=ALL)
_watttime = partial(Publisher, "WattTime", zone="UTC")
_opendc = partial(Publisher, "OpenDC", ("timestamp",), zone="UTC")

PUBLISHERS = [
    Publisher(
        "Electricity Maps",
        (r"datetime_\(utc\)",),
        ("zone_(id|name)", "carbon_intensity.*"),
        zone="UTC",
        synonyms=("lca", "life_cycle", "lifecycle"),
    ),
    _neso((r"datetime_\(utc\)",), ("(actual|forecast)_carbon_intensity.*", "index")),
    _neso(("datetime|from",), ("forecast", "actual", "index"), units={"forecast|actual": "g/kWh"}),
    _neso(("datetime",), ("north_scotland", "south_wales"), units={ALL: "g/kWh"}),
    _neso(
        ("datetime",),
        ("wind", "imports", "carbon_intensity"),
        units={"carbon.*": "g/kWh", ".*(?<!_perc)": "MW"},
    ),
    # A stamp is an interval in one cell. The header or each cell names the zone.
    Publisher("ENTSO-E", (r"mtu(_\(.*\))?",), day_first=True, decimal="."),
    Publisher("ENTSO-E", (r"time_\(.*\)",), (r".*\[mw\]_bzn\|.*",), day_first=True, decimal="."),
    _smard(("datum_von",), decimal=","),
    _smard(("datum", "anfang|uhrzeit"), (SMARD_UNIT,), decimal=","),
    # Anyone might use the English names, so the dates or the other columns must be SMARD's too.
    _smard(("start_date",), ("end_date", SMARD_UNIT), stamp=MONTH_FIRST, decimal="."),
    _smard(("start_date",), ("end_date", SMARD_UNIT, SMARD_WORDS), decimal="."),
    _smard(("date", "start|time_of_day"), (SMARD_UNIT,), stamp=MONTH_FIRST, decimal="."),
    _smard(("date", "start|time_of_day"), (SMARD_UNIT, SMARD_WORDS), decimal="."),
    # Its signal health_damage has the same columns in another unit.
    _watttime(("point_time",), ("value",), file_name="(?!.*health_damage)", units={"value": "lb/MWh"}),
    _watttime(("timestamp",), ("moer",), units={"moer": "lb/MWh"}),
    # The month is known to come first only while the dates are as EIA wrote them.
    _eia(("utc_time_at_end_of_hour",), stamp=r".*[AP]M\s*$", day_first=False),
    _eia(("utc_time_at_end_of_hour",)),
    _eia(("utc_time",), ("local_date", "hour"), units=WORKBOOK_UNITS),
    _eia(("period",), ("respondent", "value"), stamp=r".*[T\s]\d", units={"value": "MWh"}),
    _opendc(
        ("power_draw", "energy_usage"), stamp=r"[\d.]+$", units={"power_draw": "W"}, ends=ALL, tick_s=1e-3
    ),
    _opendc(("carbon_intensity",), file_name=r".*\.parquet$", units={"carbon_intensity": "g/kWh"}),
    Publisher("La Haute Borne", ("date_time",), ("wind_turbine_name", "p_avg"), units={"p_avg": "kW"}),
    Publisher(
        "DACF", ("utc_time",), ("carbon_from_src_forecasts",), zone="UTC", units={"carbon_.*": "g/kWh"}
    ),
    Publisher(
        "Let's Wait Awhile",
        ("time",),
        ("carbon_intensity",),
        file_name=r"(ger|fr|gb|cal)_ci\.csv",
        units={"carbon_intensity": "g/kWh"},
    ),
]
# These three are recognised by what stands above their table, in `seriesfiles`.
OPEN_METEO = Publisher(
    "Open-Meteo",
    ("time",),
    # Radiation is the mean over the step before its stamp, and rain the sum. The rest are readings at an instant.
    ends=r"(?!.*_(instant|sum|max|hours))(.*_radiation|.*_irradiance|precipitation|rain|showers|snowfall)(_.*)?",
)
PVGIS = Publisher("PVGIS", ("time",), zone="UTC", units={"p": "W", "t2m": "°C"})
EPW = Publisher("EPW", ("time",), ends=ALL)
PLAIN = Publisher("a plain table")


def recognise(path: Path, first_row: dict[str, object]) -> Publisher:
    """The publisher of a file that begins with this row, or `PLAIN`."""
    names = list(first_row)
    for publisher in PUBLISHERS:
        if all(_matching(pattern, names) for pattern in publisher.time + publisher.marks):
            stamp = str(first_row[publisher.time_columns(names)[0]])
            if re.match(publisher.stamp, stamp) and re.match(publisher.file_name, path.name.lower()):
                return publisher
    return PLAIN


def _matching(pattern: str, names: list[str]) -> list[str]:
    return [name for name in names if re.fullmatch(pattern, name)]
