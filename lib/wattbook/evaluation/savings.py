"""The one rule for savings, and intervals over replicates.

A saving is in per cent of the baseline. It stands beside the work done, and there is none between runs that did
different work, or that were metered for different lengths of time.
"""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from wattbook.errors import InputError, unknown

ALIKE = 1e-3  # core hours, or windows, within this share of each other count as the same
SAVED = {"total_kwh": "saved_pct", "carbon_kg": "carbon_saved_pct", "cost": "cost_saved_pct"}
# Measures that can be compared whatever work was done: times, counts of tasks, and amounts for a unit of work.
OF_SERVICE = re.compile(r"_s$|wait|slowdown|^late$|tasks|completed|rejected|interrupted|core_hours|_per_")
WORK_DIFFERS = "the work done differs"
WINDOWS_DIFFER = "the windows differ"


def _why_unlike(rows: pd.DataFrame, base: pd.DataFrame) -> np.ndarray:
    """For each row, why it cannot be set against the same row of `base`, or an empty text."""
    other_work = np.zeros(len(rows), bool)
    for name in rows.columns.intersection(["completed", "rejected", "interrupted"]):
        other_work |= rows[name].to_numpy() != base[name].to_numpy()
    if "core_hours" in rows:
        other_work |= _differ(rows.core_hours, base.core_hours)
    if "gpu_hours_left_out" in rows:  # a cluster without GPUs does not do that part of the work
        other_work |= _differ(rows.gpu_hours_left_out.fillna(0), base.gpu_hours_left_out.fillna(0))
    other_window = np.zeros(len(rows), bool)
    if "window_start" in rows and "window_end" in rows:
        other_window = _differ(rows.window_end - rows.window_start, base.window_end - base.window_start)
    return np.select([other_work, other_window], [WORK_DIFFERS, WINDOWS_DIFFER], "")


def _differ(own: pd.Series, base: pd.Series) -> np.ndarray:
    return ~np.isclose(_floats(own), _floats(base), rtol=ALIKE, atol=0)


def work_differs(figures: Sequence[Mapping[str, object]], groups: Sequence[Hashable]) -> bool:
    """Whether any of these summaries did other work than the first of its group."""
    firsts: dict[Hashable, Mapping[str, object]] = {}
    for group, own in zip(groups, figures, strict=True):
        firsts.setdefault(group, own)
    bases = [firsts[group] for group in groups]
    return WORK_DIFFERS in _why_unlike(pd.DataFrame(figures), pd.DataFrame(bases))


def _floats(values: pd.Series) -> np.ndarray:
    return values.to_numpy(float)


def _per_cent(part: ArrayLike, whole: ArrayLike) -> np.ndarray:
    """A part in per cent of the whole's size, since a cost can be negative. It is NaN where the whole is zero."""
    size = np.abs(whole)
    return 100 * np.asarray(part) / np.where(size == 0, np.nan, size)


def against(table: pd.DataFrame, baseline: Hashable) -> pd.DataFrame:
    """A comparison with each row's savings over the row labelled `baseline`, its work done, and a `note`."""
    if baseline not in table.index:
        raise unknown("baseline", baseline, map(str, table.index))
    base = table.loc[[baseline] * len(table)]
    note = _why_unlike(table, base)
    saved = {}
    for name, column in SAVED.items():
        if name in table:
            per_cent = _per_cent(_floats(base[name]) - _floats(table[name]), _floats(base[name]))
            saved[column] = np.where(note == "", per_cent, np.nan)
    work_pct = _per_cent(_floats(table.core_hours), _floats(base.core_hours))
    return table.assign(**saved, work_pct=work_pct, note=note)


def interval(values: Iterable[float], level: float = 0.95) -> pd.Series:
    """The mean of independent replications, with Student's confidence interval.

    For n values with the standard deviation s::

        mean ± t(n - 1, (1 + level) / 2)·s / √n

    Parameters
    ----------
    values
        One result for each replication. NaN is left out.
    level
        The confidence level, between 0 and 1.

    Returns
    -------
    pandas.Series
        `mean`, `low` and `high`, in the values' unit. The last two are NaN for a single value.

    Examples
    --------
    >>> import wattbook as wb
    >>> wb.interval([9, 10, 11]).round(2).to_dict()
    {'mean': 10.0, 'low': 7.52, 'high': 12.48}
    """
    from scipy.special import stdtrit

    sample = pd.Series(list(values), dtype=float)
    half = stdtrit(sample.count() - 1, (1 + level) / 2) * sample.sem()
    return pd.Series({"mean": sample.mean(), "low": sample.mean() - half, "high": sample.mean() + half})


def intervals(table: pd.DataFrame, value: str, by: str | list[str], level: float = 0.95) -> pd.DataFrame:
    """The `interval` of a column, for each group of a table's rows.

    Parameters
    ----------
    table
        A row per run, as from `study`.
    value
        The column to average, such as ``"total_kwh"``.
    by
        The column or columns that make the groups. The rows of a group are taken as independent replications.
    level
        The confidence level, between 0 and 1.

    Returns
    -------
    pandas.DataFrame
        `mean`, `low` and `high` for each group, in the order in which the groups first appear.

    Examples
    --------
    >>> import pandas as pd
    >>> import wattbook as wb
    >>> table = pd.DataFrame({"policy": list("aaabbb"), "total_kwh": [90, 100, 110, 82, 90, 98]})
    >>> wb.intervals(table, "total_kwh", by="policy").round(1)
             mean   low   high
    policy
    a       100.0  75.2  124.8
    b        90.0  70.1  109.9
    """
    groups = table.groupby(by, sort=False, observed=True)[value]
    return pd.DataFrame([interval(values, level) for _, values in groups], groups.size().index)


def paired(
    table: pd.DataFrame,
    value: str,
    baseline: Hashable,
    by: str | Iterable[str] = (),
    among: str = "policy",
    over: str | Iterable[str] = "seed",
) -> pd.DataFrame:
    """The saving in `value` against a baseline, in per cent of the baseline's mean, with a 95 % interval.

    Each row is paired with the baseline's row of the same replicate, so what the two runs share, such as a heavy
    day, cancels.

    Parameters
    ----------
    table
        A row per run, as from `study`.
    value
        The column to compare, such as ``"total_kwh"``.
    baseline
        The label of the baseline's rows in the column `among`.
    by
        Further columns, for each of whose values there is a result.
    among
        The column that holds the alternatives to compare.
    over
        The columns that tell replicates apart, such as ``"seed"`` or ``"start_at"``. With several, the interval is
        the widest of those over each. Replicates that all gave the same have no interval.

    Returns
    -------
    pandas.DataFrame
        `mean`, `low` and `high`, and `work_pct` of the baseline's core hours if the table has them. Where the work done
        or the window differs, the saving is NaN, and a column `note` says why. Times, counts of tasks and columns
        with ``_per_`` in their names are compared all the same.

    Examples
    --------
    >>> import pandas as pd
    >>> import wattbook as wb
    >>> table = pd.DataFrame(
    ...     {"policy": list("aaabbb"), "seed": [0, 1, 2] * 2, "total_kwh": [90, 100, 110, 82, 90, 98]}
    ... )
    >>> wb.paired(table, "total_kwh", baseline="a").round(1)
            mean  low  high
    policy
    b       10.0  5.0  15.0
    """
    by = [by] if isinstance(by, str) else list(by)
    over = [over] if isinstance(over, str) else list(over)
    if over == ["seed"] and "seed" not in table:  # dates serve as replicates, unless they are being compared
        has_dates = "start_at" in table and "start_at" not in [*by, among]
        over = ["start_at"] if has_dates else []
    for name in [value, among, *by, *over]:
        if name not in table:
            raise unknown("column", name, map(str, table.columns))
    rows, base = _pairs(table, baseline, among, [*by, *over])
    labels = list(dict.fromkeys([*by, among, *over]))
    pairs = rows[labels].assign(_own=_floats(rows[value]), _base=_floats(base[value]))
    pairs["_note"] = "" if OF_SERVICE.search(str(value)) else _why_unlike(rows, base)
    if "core_hours" in table:
        pairs = pairs.assign(_work=_floats(rows.core_hours), _base_work=_floats(base.core_hours))
    groups = pairs.groupby([*by, among], sort=False, observed=True)
    found = pd.DataFrame([_saving(group, over) for _, group in groups], groups.size().index)
    return found.fillna({"note": ""})


def _pairs(
    table: pd.DataFrame, baseline: Hashable, among: str, keys: list[str]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rows that are not the baseline's, and in the same order the baseline's row for each."""
    is_base = (table[among] == baseline).to_numpy()
    # `_all` is a key where there is no other.
    places = table[keys].assign(_all=0, _place=np.arange(len(table)))
    wanted = f"need exactly one row with {among} {baseline!r} for each {', '.join(keys) or 'comparison'}"
    if not is_base.any():
        raise InputError(f"{wanted}, but there is none")
    if places[is_base].duplicated([*keys, "_all"]).any():
        raise InputError(
            f"{wanted}; name the other columns that vary in `by`, or in `over` if they are replicates"
        )
    matched = places[~is_base].merge(places[is_base], on=[*keys, "_all"], suffixes=("", "_base"))
    return table.iloc[matched["_place"]], table.iloc[matched["_place_base"]]


def _saving(pairs: pd.DataFrame, over: list[str]) -> dict[str, float | str]:
    """One row of `paired`, from its pairs of runs."""
    saved = pd.Series(_per_cent(pairs["_base"] - pairs["_own"], pairs["_base"].mean()), pairs.index)
    saved = saved.round(9) + 0.0  # rounding error is no saving, and adding zero turns -0 into 0
    half = _half_width(pairs, saved, over)
    found = {"mean": saved.mean(), "low": saved.mean() - half, "high": saved.mean() + half}
    if "_work" in pairs:
        found["work_pct"] = float(_per_cent(pairs["_work"].sum(), pairs["_base_work"].sum()))
    notes = sorted(set(pairs["_note"]) - {""})
    if notes:
        found |= {"mean": np.nan, "low": np.nan, "high": np.nan, "note": " and ".join(notes)}
    return found


def _half_width(pairs: pd.DataFrame, saved: pd.Series, over: list[str]) -> float:
    """Half of the widest interval over any one kind of replicate. It is NaN if none of them changes the results."""
    results = pairs[["_own", "_base"]].assign(saved=saved)
    halves = []
    for name in over:
        means = results.groupby(pairs[name].to_numpy(), sort=False).mean()
        both = means[["_own", "_base"]]
        if not np.allclose(both, both.iloc[0], rtol=1e-9, atol=0):
            found = interval(means["saved"])
            halves.append(found["high"] - found["mean"])
    return max(halves, default=np.nan)
