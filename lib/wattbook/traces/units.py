"""The kinds of series, how their columns are named, and their units."""

import re

from wattbook.errors import InputError

# Per kind: words that mark its column, and the unit that the library works in.
KINDS = {
    "carbon": (r"intensity|co2|co₂|carbon(?!_percentage)", "g/kWh"),
    "price": (r"price|preis|prix|cost|tariff|/[mk]wh", "per kWh"),
    "power": (r"power|p_avg|supply|generation|leistung|\b[kmg]?w\b|_[kmg]?w$", "W"),
    "rate": (r"count|rate|request|arrival|jobs", "per second"),
    "other": (r"", "as written"),
}
EXAMPLES = {
    "carbon": "g/kWh or kg/MWh",
    "price": "EUR/MWh, USD/kWh or ct/kWh",
    "power": "W, kW or MW",
    "rate": "1/s, 1/min or count",
}
PREFIX = {"": 1.0, "k": 1e3, "m": 1e6, "g": 1e9}
GRAMS = {"g": 1.0, "kg": 1e3, "t": 1e6, "lb": 453.59237, "lbs": 453.59237}
SECONDS = {
    "s": 1,
    "sec": 1,
    "second": 1,
    "min": 60,
    "minute": 60,
    "h": 3600,
    "hr": 3600,
    "hour": 3600,
    "day": 86400,
}


def factor(kind: str, text: str, step_s: float) -> float | None:
    """What turns a value into the kind's own unit, going by a column's name or a unit. None if it has none."""
    text = re.sub(r"\s*(/|\bper\b)\s*", "/", text.lower().replace("_", " "))
    if kind == "carbon" and (
        found := re.search(r"\b(g|kg|t|lbs?) ?(?:co[2₂])?[ -]?(?:eq?)?\.?[/ ]([kmg])wh", text)
    ):
        return GRAMS[found[1]] * 1e3 / PREFIX[found[2]]
    if kind == "price" and factor("carbon", text, step_s):
        return None
    if kind == "price" and (found := re.search(r"(\b(?:ct|c|cents?|p|pence|øre|öre)|¢)?[/ ]([kmg])wh", text)):
        return (0.01 if found[1] else 1) * 1e3 / PREFIX[found[2]]
    if kind == "power" and (found := re.search(r"\b([kmg]?)(?:w|watts?)(h?)\b(?!/)", text)):
        return PREFIX[found[1]] * (3600 / step_s if found[2] else 1)
    if kind == "rate" and (found := re.search(rf"/({'|'.join(SECONDS)})\b", text)):
        return 1 / SECONDS[found[1]]
    if kind == "rate" and re.search(r"\b(count|requests|arrivals|jobs)\b", text) and "rate" not in text:
        return 1 / step_s
    return 1.0 if kind == "other" else None


def resolve(source: object, kind: str, column: str, unit: str | None, step_s: float, typical: float) -> float:
    """The factor from a given unit, or else from the column's name."""
    found = factor(kind, unit or column, step_s)
    if found is None and not unit and kind == "carbon" and 2 < typical < 1300:
        return 1.0  # g/kWh and kg/MWh are the same number, and no grid is this dirty in kg/kWh
    if found is None:
        cause = (
            f"{unit!r} is not a unit of {kind}" if unit else f"the column {column!r} names no unit of {kind}"
        )
        raise InputError(f"{source}: {cause}; set unit, such as {EXAMPLES[kind]}")
    return found
