"""Forecasting carbon, price or supply from its own past: a ridge regression for each hour ahead.

A simple rule gives a first forecast: the usual shape of the day, plus the present difference from it, which fades.
The regression learns what that rule gets wrong, so with little history the rule stands alone.

Hours are counted from the start of the series. Row t of every array here is about the moment at which t hours are
over, and column h is about the hour that begins h hours later.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from wattbook.core import series as stepping
from wattbook.core.series import HOUR

DAY_H = 24
WEEK_H = 7 * DAY_H
HORIZONS = 48  # hours ahead
FADE_H = 24.0  # the time in which the simple rule lets a difference from the usual fall to 1/e
PROFILE_DAYS = 28  # the usual day is the mean of so many, of which the later weigh more
MEMORY_WEEKS = 13  # the regression is fitted once a week, on so many weeks
LOOK_BACK_WEEKS = 9  # an example rests on values that rest on earlier ones in turn, this far back in all
RIDGE = 100.0  # the simple rule weighs as much as this many examples
AHEAD = np.arange(HORIZONS)
LAGS_H = np.array([0, 1, 2, 3, 5, 8, 12, 17, 20, 22, 23, 24, 25])  # the earlier hours among the inputs
CYCLES_A_WEEK = np.array([*range(1, 22), 28, 35, 42])  # of the waves that tell it the time; 7 is one a day
RETURN_CYCLES = [7, 14]  # of those that also scale the difference from the day's mean


class Forecasts(NamedTuple):
    """Forecasts, one in each row. Each was made once its `step` had been read, and is for the hours from its `start`."""

    step: np.ndarray
    start: np.ndarray
    values: np.ndarray


class _Past(NamedTuple):
    """What is known of a series, hour by hour. The first `WEEK_H` entries of each array are NaN, to look back into."""

    actual: np.ndarray  # the hour's mean, or NaN in a gap
    mean: np.ndarray  # the same, with a gap filled from the day before
    last: np.ndarray  # the latest reading when the hour was over
    profile: np.ndarray  # the usual value at this time of day
    day_mean: np.ndarray
    week_mean: np.ndarray
    deviation: np.ndarray  # the standard deviation of the last week
    low: np.ndarray  # values beyond these two count as spikes
    high: np.ndarray
    repeats: np.ndarray  # how much of the profile's rise and fall has recurred in the last week, from 0 to 1
    dark: np.ndarray  # whether the series has been zero at this time on each of the last seven days


def from_history(series: pd.Series) -> pd.DataFrame:
    """Forecast carbon, price or supply for the next 48 hours, every hour, from its own past alone.

    This is the forecast behind `wb.expected`. Each hour ahead has a ridge regression on the last day's readings, the last
    week's mean, and the time of day and of the week. It is fitted anew every week, on the 13 weeks before. Until then, the
    series is expected to follow its usual day, as far as it has repeated itself, and to return to it in a day or so.

    Parameters
    ----------
    series
        Any steps will do, and NaN is a gap. A step's value is taken to be known once the step is over.

    Returns
    -------
    pandas.DataFrame
        Forecasts in the series' unit. The index is when each was made, and the columns are how many seconds later
        the forecast hour ends. A series that has not yet been negative gets no negative forecast.

    Examples
    --------
    After three days that are clean from 8 to 16 h, the forecast at midnight expects a fourth.

    >>> import pandas as pd
    >>> import wattbook as wb
    >>> day = [400] * 8 + [200] * 8 + [400] * 8
    >>> carbon = pd.Series(day * 3, pd.date_range("2023-01-01", periods=72, freq="h", tz="UTC"))
    >>> table = wb.forecast.from_history(carbon)
    >>> table.loc["2023-01-04 00:00", [6 * 3600, 12 * 3600]].round().to_dict()
    {21600: 400.0, 43200: 200.0}
    """
    edges, readings = stepping.steps(series)
    made = outlook(edges, readings)
    issued = edges[made.step + 1]
    # After an uneven step, a forecast is made within one of the series' hours, so its own hours straddle two of those.
    late = ((issued - made.start) / HOUR).clip(0)[:, None]
    following = np.column_stack([made.values[:, 1:], made.values[:, -DAY_H]])
    values = made.values + late * (following - made.values)
    index = pd.Index(issued)
    if isinstance(series.index, pd.DatetimeIndex):
        index = pd.to_datetime((issued * 1e6).round().astype(np.int64), unit="us", utc=True)
        index = index.tz_convert(series.index.tz)
    table = pd.DataFrame(values, index, int(HOUR) * (AHEAD + 1))
    table.attrs = dict(series.attrs)
    return table


def outlook(edges: np.ndarray, readings: np.ndarray, first: int = 0, stop: int | None = None) -> Forecasts:
    """The forecasts that are in force while the latest reading is that of a step from `first` to before `stop`.

    One is made with each reading that completes an hour. It is the same whichever steps are asked for.
    """
    hours_over = np.floor((edges[1:] - edges[0]) / HOUR + 1e-9).astype(np.int64)[:stop]
    readings = np.where(np.isfinite(readings), readings, np.nan)[:stop]
    has_begun = np.logical_or.accumulate(~np.isnan(readings))
    steps = np.flatnonzero((np.diff(hours_over, prepend=0) > 0) & has_begun)
    skipped = max(int(np.searchsorted(steps, first, "right")) - 1, 0)
    if not len(steps):
        return Forecasts(steps, np.zeros(0), np.zeros((0, HORIZONS)))

    # Hours that are too old to affect these forecasts are left out.
    first_week = hours_over[steps[skipped]] // WEEK_H
    unused_h = WEEK_H * max(first_week - MEMORY_WEEKS - LOOK_BACK_WEEKS, 0)
    needed = steps[hours_over[steps] > unused_h]
    rows = hours_over[needed] - unused_h
    hour_edges = edges[0] + HOUR * (unused_h + np.arange(rows[-1] + 1))
    past = _past_of(edges, readings, hour_edges, rows, readings[needed])
    values = _forecasts(past, rows, first_week - unused_h // WEEK_H)

    steps = steps[skipped:]
    least = np.fmin.accumulate(readings)[steps].clip(max=0)
    values = np.maximum(values[-len(steps) :], least[:, None])
    return Forecasts(steps, edges[0] + HOUR * hours_over[steps], values)


def _hourly_means(edges: np.ndarray, readings: np.ndarray, hour_edges: np.ndarray) -> np.ndarray:
    """The mean of what is known of each hour, or NaN. Each is summed by itself, so a spike costs no other its digits."""
    inner = edges[(edges > hour_edges[0]) & (edges < hour_edges[-1])]
    cuts = np.sort(np.concatenate([inner, hour_edges]), kind="stable")
    step = np.searchsorted(edges, cuts[:-1], "right") - 1
    pieces = readings[step.clip(max=len(readings) - 1)]
    known_s = np.where(np.isnan(pieces), 0.0, np.diff(cuts))
    firsts = np.searchsorted(cuts, hour_edges[:-1])
    with np.errstate(invalid="ignore"):
        return np.add.reduceat(np.nan_to_num(pieces) * known_s, firsts) / np.add.reduceat(known_s, firsts)


def _past_of(
    edges: np.ndarray, readings: np.ndarray, hour_edges: np.ndarray, rows: np.ndarray, latest: np.ndarray
) -> _Past:
    """The series' past between these hour edges. `latest` is the last reading at each of the `rows`."""
    actual = pd.Series(np.append(np.full(WEEK_H, np.nan), _hourly_means(edges, readings, hour_edges)))
    on_earlier_days = actual.groupby(actual.index % DAY_H).ffill(limit=7)
    mean = actual.fillna(on_earlier_days).ffill()
    last = np.full(len(mean), np.nan)
    last[WEEK_H + rows - 1] = latest

    low, high = _spike_limits(mean)
    despiked = mean.clip(low, high)
    last_week = despiked.rolling(WEEK_H, min_periods=1)
    days = _last_days(mean.to_numpy(), PROFILE_DAYS)
    profile = _profile(days, low.to_numpy(), high.to_numpy())
    repeats = _repeats(profile, despiked)
    was_zero = (days[:, :7] == 0) | np.isnan(days[:, :7])
    has_yesterday = ~np.isnan(days[:, 1])
    return _Past(
        actual=actual.to_numpy(),
        mean=mean.to_numpy(),
        last=np.where(np.isnan(last), mean, last),
        profile=profile.to_numpy(),
        day_mean=despiked.rolling(DAY_H, min_periods=1).mean().to_numpy(),
        week_mean=last_week.mean().to_numpy(),
        deviation=last_week.std().to_numpy(),
        low=low.to_numpy(),
        high=high.to_numpy(),
        repeats=repeats,
        dark=has_yesterday & was_zero.all(axis=1) & (repeats > 0.5),
    )


def _spike_limits(mean: pd.Series) -> tuple[pd.Series, pd.Series]:
    """A spike is further outside the last week's usual range than that range is wide."""
    bottom = -_usual_top(-mean)
    top = _usual_top(mean)
    width = top - bottom
    return (bottom - width).fillna(-np.inf), (top + width).fillna(np.inf)


def _profile(days: np.ndarray, low: np.ndarray, high: np.ndarray) -> pd.Series:
    """The usual value at each hour's time of day: a mean of the known days without spikes, weighted to the later."""
    weights = np.arange(PROFILE_DAYS, 0.0, -1)
    is_known = ~np.isnan(days)
    despiked = np.minimum(np.maximum(days, low[:, None]), high[:, None])
    despiked[~is_known] = 0
    return pd.Series(despiked @ weights) / (is_known @ weights)


def _repeats(profile: pd.Series, despiked: pd.Series) -> np.ndarray:
    """The slope, from 0 to 1, of the last week's hourly changes on those that the profile led one to expect."""
    usual_change = profile.diff().shift(DAY_H)
    agreement = _weekly_sum(usual_change * despiked.diff())
    variation = _weekly_sum(usual_change**2)
    varies = variation > 1e-20 * _weekly_sum(despiked**2)  # by more than rounding
    return np.divide(agreement, variation, out=np.ones(len(profile)), where=varies).clip(0, 1)


def _usual_top(mean: pd.Series) -> pd.Series:
    """The highest value of the last week that held for one hour in twenty, or that most of its days reached."""
    often = mean.rolling(WEEK_H, min_periods=DAY_H).quantile(0.95, "lower")
    peaks = np.sort(_last_days(mean.rolling(DAY_H, min_periods=1).max().to_numpy(), 7), axis=1)
    days = (~np.isnan(peaks)).sum(axis=1)
    on_most_days = peaks[np.arange(len(peaks)), (days - 1) // 2]
    return often.clip(lower=np.where(days > 1, on_most_days, -np.inf))


def _last_days(values: np.ndarray, days: int) -> np.ndarray:
    """A row for each hour, with its value and those at the same time on earlier days: so many days in all."""
    back_h = (days - 1) * DAY_H
    padded = np.append(np.full(back_h, np.nan), values)
    return sliding_window_view(padded, back_h + 1)[:, ::-DAY_H]


def _weekly_sum(values: pd.Series) -> np.ndarray:
    return np.convolve(values.fillna(0), np.ones(WEEK_H))[: len(values)]


def _forecasts(past: _Past, rows: np.ndarray, first_week: int) -> np.ndarray:
    """The forecasts at the rows from `first_week` on. Each week's regressions have seen only the weeks before it."""
    now = rows + WEEK_H - 1
    values = _simple_rule(past, now)
    inputs = _inputs(past, now)
    errors = _without_spikes(past, now, _ahead(past.actual, now, HORIZONS)) - values
    errors[np.isnan(errors)] = 0  # in a gap, the rule is taken to have been right

    weeks = rows[-1] // WEEK_H + 1
    week_starts = WEEK_H * np.arange(weeks + 1)
    # At the start of each week, how many rows have begun, and of how many all the hours ahead are over.
    begun = np.searchsorted(rows, week_starts)
    answered = np.searchsorted(rows + HORIZONS, week_starts, "right")
    # For each week, the products of the inputs with themselves and with the errors, over the rows that it adds.
    squares = np.zeros((weeks, inputs.shape[1], inputs.shape[1]))
    products = np.zeros((weeks, inputs.shape[1], HORIZONS))
    for week in range(1, weeks):
        new = slice(answered[week - 1], answered[week])
        squares[week] = inputs[new].T @ inputs[new]
        products[week] = inputs[new].T @ errors[new]
        if week >= first_week:
            oldest = max(week - MEMORY_WEEKS, 0)
            remembered = slice(oldest + 1, week + 1)
            examples = answered[week] - answered[oldest]
            weights = _fitted(squares[remembered].sum(axis=0), products[remembered].sum(axis=0), examples)
            own = slice(begun[week], begun[week + 1])
            values[own] += inputs[own] @ weights

    now = now[begun[first_week] :]
    values = _without_spikes(past, now, values[begun[first_week] :])
    is_dark = np.tile(_ahead(past.dark, now - DAY_H, DAY_H), HORIZONS // DAY_H)
    values[is_dark == 1] = 0
    return values


def _ahead(values: np.ndarray, now: np.ndarray, hours: int) -> np.ndarray:
    """A row for each of the hours `now`, with so many hours after it."""
    return sliding_window_view(np.append(values, np.full(hours, np.nan)), hours)[now + 1]


def _without_spikes(past: _Past, now: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Rows of values, with what counts as a spike at that time cut off."""
    return np.minimum(np.maximum(values, past.low[now, None]), past.high[now, None])


def _simple_rule(past: _Past, now: np.ndarray) -> np.ndarray:
    """The last reading, plus the usual change from this time of day as far as that has recurred."""
    last = _without_spikes(past, now, past.last[now, None])
    usual_then = np.tile(_ahead(past.profile, now - DAY_H, DAY_H) - last, HORIZONS // DAY_H)
    usual_now = np.nan_to_num(past.profile[now - DAY_H, None] - last)
    change = usual_then - usual_now * np.exp(-(AHEAD + 1) / FADE_H)
    change[np.isnan(past.profile[now - DAY_H + 1])] = 0  # with under a day of history, nothing is usual yet
    return last + past.repeats[now, None] * change


def _inputs(past: _Past, now: np.ndarray) -> np.ndarray:
    """What the regressions go by: how earlier values differ from the last reading, and the time of day and of the week.

    All are in the series' unit, so that one penalty suits them all, and adding a constant to the series changes none.
    """
    last = _without_spikes(past, now, past.last[now, None])
    earlier = np.column_stack([past.day_mean[now], past.week_mean[now], past.mean[now[:, None] - LAGS_H]])
    differences = _without_spikes(past, now, earlier) - last
    angles = 2 * np.pi * np.outer(np.arange(WEEK_H), CYCLES_A_WEEK) / WEEK_H
    # A wave that does not repeat each day has less to say, and a smaller one is penalised more.
    heights = np.where(CYCLES_A_WEEK % 7 == 0, 0.5, 0.25)
    waves = np.column_stack([heights * np.sin(angles), heights * np.cos(angles)])
    # How fast the series returns to the day's mean depends on the time of day.
    daily = np.tile(np.isin(CYCLES_A_WEEK, RETURN_CYCLES), 2)
    waves = waves[now % WEEK_H]
    returns = 2 * waves[:, daily] * differences[:, :1]
    inputs = np.column_stack([differences, waves * past.deviation[now, None], returns])
    inputs[np.isnan(inputs)] = 0
    return inputs


def _fitted(squares: np.ndarray, products: np.ndarray, examples: int) -> np.ndarray:
    """The weight of each input for each horizon. The penalty is measured by the first input, so it has no unit."""
    penalty = RIDGE * squares[0, 0] / max(examples, 1) + 1e-9 * np.trace(squares)
    if not penalty > 0:  # the series has been constant
        return np.zeros_like(products)
    return np.linalg.solve(squares + penalty * np.eye(len(squares)), products)
