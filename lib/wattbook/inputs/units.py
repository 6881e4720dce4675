"""The kinds of series, how their columns are named, and their units."""

import re
from typing import NamedTuple

from wattbook.core.series import DAY, HOUR

# Per kind: words that mark its column in a plain table.
KINDS = {
    "carbon": r"intensity|co2|co₂|carbon(?!_percentage)",
    "price": r"price|preis|prix|cost|tariff",
    "power": r"power|supply|generation|leistung",
    "rate": r"count|rate|request|arrival|jobs",
    "temperature": r"temp(?!s)|t_?2m|dry_?bulb",
    "other": r"",
}
EXAMPLES = {
    "carbon": "g/kWh, kg/MWh or lb/MWh",
    "price": "EUR/MWh, USD/kWh or ct/kWh",
    "power": "W, kW, MW or kWh",
    "rate": "1/s, 1/min or count",
    "temperature": "°C, °F or K",
}
# Units are matched in lower case, so m is mega.
PREFIX = {"": 1.0, "k": 1e3, "m": 1e6, "g": 1e9}
SYMBOL = {"": "", "k": "k", "m": "M", "g": "G"}
GRAMS = {"g": 1.0, "kg": 1e3, "t": 1e6, "lb": 453.59237, "lbs": 453.59237}
SECONDS = {
    "s": 1,
    "sec": 1,
    "second": 1,
    "min": 60,
    "minute": 60,
    "h": HOUR,
    "hr": HOUR,
    "hour": HOUR,
    "day": DAY,
}
CARBON = r"\b(g|kg|t|lbs?) ?(?:co[2₂])?[ -]?(?:eq?)?\.?[/ ]([kmg])wh"
PRICE = r"[/ ]([kmg])wh"
POWER = r"(?<!/)\b([kmg]?)(?:w|watts?)(h?)\b(?!/)"
CENTS = r"\b((euro|us) ?)?cent(s|imes?|avos?)?\b|\b(cts?|pence|rappen|[øöo]re|c ?(eur|usd)|(eur|usd)c)\b|\bc[€$]|¢"
CENTS += r"|\b(c|p|rp\.)[/ ][kmg]wh"
# A scale of temperature is spelled out, or is a letter: after a sign of degrees, in brackets, or ending a name.
# U+FFFD is what becomes of the degree sign in a file that Windows saved.
SCALE = (
    r"\b(?:celsius|centigrade|fahrenheit|kelvins?)\b|(?:[°º˚\ufffd]|\bdeg(?:rees?|\.)?|\bgrad) ?[cfk]\b(?!/)"
)
LETTER = r"(?:^|[(\[,/] ?|(?:temp|temperature?) ?|(?:air|bulb|2m|out|outside|outdoor|ambient) )([cfk]) ?(?:[)\]]|$)"
# Columns in degrees that are not the temperature of outside air.
NOT_OUTSIDE_AIR = (
    r"dew|taupunkt|apparent|feels|chill|heat_?index|wet_?bulb|soil|ground|surface|skin|water|module|panel|cell"
    r"|indoor|inside|room|inlet|outlet|supply|return|cpu|gpu|set_?point|(?<![a-z])(sea|t?max(imum)?|t?min(imum)?)(?![a-z])"
    r"|temp(max|min)|(max|min)temp|temperature_(\d{2,}m|\d+hpa)"
)
COLDEST_C = -90.0  # just beyond the records for air at the Earth's surface
HOTTEST_C = 60.0


class Unit(NamedTuple):
    """Values times `factor`, plus `offset`, are in the kind's own unit.

    An amount `per_step` is also divided by its step's seconds.
    """

    name: str
    factor: float
    per_step: bool = False
    offset: float = 0.0


SCALES = {
    "c": Unit("°C", 1.0),
    "f": Unit("°F", 5 / 9, offset=-32 * 5 / 9),
    "k": Unit("K", 1.0, offset=-273.15),
}


def stated(kind: str, text: str) -> Unit | None:
    """The unit of this kind that a text states, be it a column's name or a unit alone. None if it states none."""
    if kind == "other":
        return Unit("its own unit", 1.0)
    text = text.replace("GBp", "pence")  # and GBP is pounds
    text = re.sub("[_-]", " ", text.lower())
    text = re.sub(r"\s*(/|\bper\b)\s*", "/", text)
    finders = {
        "carbon": _carbon,
        "price": _price,
        "power": _power,
        "rate": _rate,
        "temperature": _temperature,
    }
    return finders[kind](text)


def _carbon(text: str) -> Unit | None:
    found = re.search(CARBON, text)
    if not found:
        return None
    mass, prefix = found.groups()
    return Unit(f"{mass}/{SYMBOL[prefix]}Wh", GRAMS[mass] * 1e3 / PREFIX[prefix])


def _price(text: str) -> Unit | None:
    found = re.search(PRICE, text)
    if not found or re.search(CARBON, text):
        return None
    prefix = found[1]
    if re.search(CENTS, text):
        return Unit(f"cents/{SYMBOL[prefix]}Wh", 0.01 * 1e3 / PREFIX[prefix])
    return Unit(f"money/{SYMBOL[prefix]}Wh", 1e3 / PREFIX[prefix])


def _power(text: str) -> Unit | None:
    found = re.search(POWER, text)
    if not found:
        return None
    prefix, hours = found.groups()
    if hours:
        return Unit(f"{SYMBOL[prefix]}Wh a step", HOUR * PREFIX[prefix], per_step=True)
    return Unit(f"{SYMBOL[prefix]}W", PREFIX[prefix])


def _rate(text: str) -> Unit | None:
    if per_time := re.search(rf"/({'|'.join(SECONDS)})\b", text):
        return Unit(f"1/{per_time[1]}", 1 / SECONDS[per_time[1]])
    if re.search(r"\b(count|requests|arrivals|jobs)\b", text) and "rate" not in text:
        return Unit("counts a step", 1.0, per_step=True)
    return None


def _temperature(text: str) -> Unit | None:
    text = text.replace("℃", "°c").replace("℉", "°f").strip()
    if re.search(r"\b0[.,]0?1\b|1/10|tenths|[x×*] ?10", text):
        return None  # some weather services count tenths of a degree
    if spelled := re.search(SCALE, text):
        word = spelled[0]
        return SCALES[word[0] if word[0] in SCALES else word[-1]]
    letter = re.search(LETTER, text)
    return SCALES[letter[1]] if letter else None
