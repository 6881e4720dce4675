"""From evidence to a verdict on a claim.

A *reading* of a paper is one choice for each thing that it leaves open. Under each reading a claim's rule holds, fails
or is undecided, and the verdict follows from all of these outcomes together.
"""

import itertools
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from wattbook.errors import unknown

REPRODUCED = "reproduced"
DIFFERS = "differs"
DEPENDS = "depends"
INCONCLUSIVE = "inconclusive"
CALIBRATED = "calibrated"
NOT_CHECKABLE = "not checkable"
MEANINGS = {
    REPRODUCED: "The rule holds under every reading of the paper that we tried.",
    DIFFERS: "The rule fails under every reading that we tried, on data that can decide it.",
    DEPENDS: "It turns on something that the paper leaves open. The note says what, and which way.",
    INCONCLUSIVE: "An interval spans both answers, the run was small, or our stand-in is too unlike the paper's.",
    CALIBRATED: "An input was fitted to this result, so agreement proves nothing.",
    NOT_CHECKABLE: "The note says what is missing.",
}
VERDICTS = tuple(MEANINGS)
FIRM = (REPRODUCED, DIFFERS, DEPENDS)
HOLDS = "holds"
FAILS = "fails"
UNDECIDED = "undecided"


def holds(condition: ArrayLike) -> str:
    """The verdict of an exact rule.

    Parameters
    ----------
    condition
        Whether the rule holds, as one truth value or one for each case.

    Returns
    -------
    str
        `reproduced` if it holds in every case, `differs` if not, and `inconclusive` if there are no cases.
    """
    if np.size(condition) == 0:
        return INCONCLUSIVE
    return REPRODUCED if np.all(condition) else DIFFERS


def close(ours: ArrayLike, published: ArrayLike, tolerance: float) -> str:
    """The verdict on numbers that should agree.

    Parameters
    ----------
    ours, published
        The numbers, in the same unit.
    tolerance
        How far they may differ, as a share of the published ones.

    Returns
    -------
    str
        The verdict, as from `holds`.

    Examples
    --------
    >>> close(ours=5.92, published=5.91, tolerance=0.01)
    'reproduced'
    """
    return holds(np.isclose(ours, published, rtol=tolerance, atol=0))


def judge(
    found: pd.DataFrame | pd.Series,
    readings: str | Sequence[str] = (),
    above: float | None = 0.0,
    below: float | None = None,
) -> pd.Series:
    """Whether a claim holds, fails or is undecided, under each reading of its paper.

    Parameters
    ----------
    found
        Intervals, in columns `low` and `high` as from `wb.paired`, or a Series of true and false for exact results.
    readings
        The levels of its index that are open assumptions. Other levels are cases, such as loads. A reading holds
        if all its cases hold, and fails if any of them fails.
    above, below
        The claim is that the true value lies between these, in the unit of the intervals. None leaves a side open.
        An interval that crosses a limit, or is missing, decides nothing.

    Returns
    -------
    Series
        The outcome under each reading, to give to `Report.claim` as its verdict.

    Examples
    --------
    >>> savings = pd.DataFrame({"low": [2, -1, -9], "high": [5, 4, -3]}, pd.Index(list("abc"), name="rule"))
    >>> judge(savings, "rule").tolist()
    ['holds', 'undecided', 'fails']
    """
    readings = [readings] if isinstance(readings, str) else list(readings)
    for name in readings:
        if name not in found.index.names:
            raise unknown("level of the index", name, map(str, found.index.names))
    cases = _cases(found, -np.inf if above is None else above, np.inf if below is None else below)
    if not readings:
        return pd.Series([_all_of(cases)])
    return cases.groupby(level=readings, sort=False, observed=True).agg(_all_of)


def _cases(found: pd.DataFrame | pd.Series, above: float, below: float) -> pd.Series:
    """The outcome of each row by itself."""
    if isinstance(found, pd.Series):
        truths = found.astype("boolean")
        is_true = truths.fillna(False).to_numpy(bool)
        is_false = (~truths).fillna(False).to_numpy(bool)
    else:
        low = found["low"].to_numpy(float)
        high = found["high"].to_numpy(float)
        is_true = (low > above) & (high < below)
        is_false = (high <= above) | (low >= below)
    return pd.Series(np.select([is_true, is_false], [HOLDS, FAILS], UNDECIDED), found.index)


def _all_of(cases: pd.Series) -> str:
    """The outcome of a claim that is about all of these cases."""
    if (cases == FAILS).any():
        return FAILS
    return HOLDS if set(cases) == {HOLDS} else UNDECIDED


def overall(outcomes: pd.Series) -> str:
    """The verdict that follows from a claim's outcomes under all readings."""
    seen = set(outcomes)
    strange = seen - {HOLDS, FAILS, UNDECIDED}
    if strange:
        raise unknown("outcome", str(strange.pop()), [HOLDS, FAILS, UNDECIDED])
    if {HOLDS, FAILS} <= seen:
        return DEPENDS
    if seen == {HOLDS}:
        return REPRODUCED
    return DIFFERS if seen == {FAILS} else INCONCLUSIVE


def describe(outcomes: pd.Series) -> str:
    """Under how many readings a claim holds and, if that depends, on which assumptions."""
    if len(outcomes) < 2:
        return ""
    phrases = {HOLDS: "holds", FAILS: "fails", UNDECIDED: "is undecided"}
    counts = outcomes.value_counts()
    if len(counts) == 1:
        every = "both" if len(outcomes) == 2 else f"all {len(outcomes)}"
        return f"It {phrases[outcomes.iloc[0]]} under {every} readings."
    tallies = [
        f"{phrase} under {counts[outcome]}" for outcome, phrase in phrases.items() if outcome in counts
    ]
    sentence = f"Of {len(outcomes)} readings, it {_listed(tallies, 'and')}."
    conditions = {outcome: _condition(outcomes, outcome) for outcome in (HOLDS, FAILS) if outcome in counts}
    for outcome, condition in conditions.items():
        if condition:
            sentence += f" It {phrases[outcome]} {condition}."
    if len(conditions) == 2 and not any(conditions.values()):
        sentence += f" {_weightiest(outcomes)}"
    return sentence


def _weightiest(outcomes: pd.Series) -> str:
    """The assumption that moves the outcome most, for where none settles it."""
    is_held = outcomes == HOLDS
    groups = {name: is_held.groupby(level=name, sort=False, observed=True) for name in outcomes.index.names}
    name = max(groups, key=lambda name: groups[name].mean().max() - groups[name].mean().min())
    shares = [f"{own.sum()} of {len(own)} where it is {value}" for value, own in groups[name]]
    return f"No one choice settles it. “{name}” matters most: the claim holds under {_listed(shares, 'and')}."


def _condition(outcomes: pd.Series, outcome: str) -> str:
    """The readings with an outcome, in words: all of them if that is short, or else what they have in common."""
    readings = outcomes.index.to_frame(index=False).astype(str)
    matches = (outcomes == outcome).to_numpy()
    values = {name: list(readings.loc[matches, name].unique()) for name in readings}
    shared = {name: own for name, own in values.items() if len(own) < readings[name].nunique()}
    for size in range(1, len(shared) + 1):
        for names in itertools.combinations(shared, size):
            covered = readings[list(names)].isin(shared).all(axis=1).to_numpy()
            if (covered == matches).all():
                return "where " + _in_words({name: shared[name] for name in names})
    if shared:
        return "only where " + _in_words(shared) + ", and not always there"
    return ""


def _in_words(values: dict[str, list[str]]) -> str:
    return _listed([f"“{name}” is {_listed(own, 'or')}" for name, own in values.items()], "and")


def _listed(items: list[str], conjunction: str) -> str:
    *others, last = items
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def span(low: ArrayLike, high: ArrayLike | None = None, unit: str = "", digits: int = 3) -> str:
    """The range of some numbers as text.

    Parameters
    ----------
    low, high
        The numbers, or the two ends of some intervals. Missing ones are passed over.
    unit
        What follows the numbers.
    digits
        The significant digits that are shown.

    Examples
    --------
    >>> span([67.41, 52.08, 60], unit="%")
    '52.1 to 67.4 %'
    """
    values = np.append(low, low if high is None else high).astype(float)
    if np.isnan(values).all():
        return ""
    ends = [rounded(np.nanmin(values), digits), rounded(np.nanmax(values), digits)]
    return f"{' to '.join(dict.fromkeys(ends))} {unit}".strip()


def rounded(number: float, digits: int = 3) -> str:
    """A number as text, to so many significant digits. Whole units are never rounded away."""
    if abs(number) >= 10 ** (digits - 1):
        return f"{number:,.0f}"
    return f"{float(f'{number:.{digits}g}') + 0.0:,g}"  # adding zero turns -0 into 0
