"""Carbon, price and supply as a policy sees them: the readings so far, and a forecast beyond.

A policy's copy of a series starts with the past alone. The engine writes each reading and forecast into it at the
time that it becomes known, so there is no future in it to read.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from wattbook.core import series
from wattbook.core.hardware import Record, Records, record_type
from wattbook.core.series import DAY, HOUR
from wattbook.errors import InputError
from wattbook.forecast import history
from wattbook.jit import inlined

FADE_S = (
    4 * HOUR
)  # the time over which a reading's surprise fades, unless the next forecast takes it in first
SURE_REACH_S = (history.HORIZONS - 1) * HOUR  # a forecast from history may be up to an hour old

# A signal is an array of steps. The last four fields are about the whole signal, and are kept in its first step.
STEP = record_type(
    {
        "start": float,
        "end": float,
        "value": float,  # the reading, or until then a supplied forecast
        "usual": float,  # the median of the day up to this reading
        "outlook": float,  # the forecast from history
        "surprise": float,  # by how much the latest reading is above its outlook
        "deviation": float,  # the standard deviation of the last day's readings
        "floor": float,  # nothing below this is expected
        "readings": int,  # how many are known
    }
)
# A piece of news is a reading or a forecast, for the steps from `step` to before `stop`.
NEWS = record_type(
    {
        "time": float,  # when it becomes known
        "value": float,
        "detail": float,  # a reading's usual value, or the rise in a second of a forecast from history
        "deviation": float,  # of a reading only
        "signal": int,  # its place in `series.NAMES`
        "kind": int,  # one of the three below
        "step": int,
        "stop": int,
    }
)
READING, SUPPLIED, FROM_HISTORY = range(3)
NO_NEWS = np.zeros(0, NEWS).view(np.recarray)
NO_SIGNAL = np.zeros(0, STEP).view(np.recarray)


def prepare(
    given: dict[str, pd.Series],
    forecasts: dict[str, pd.Series | pd.DataFrame],
    start: float = -np.inf,
    end: float = np.inf,
) -> tuple[dict[str, np.recarray], np.recarray]:
    """A signal for each series, and the news that will fill them, in order of time.

    They serve from `start` to `end`, in seconds, and say the same at a moment whatever that period is. A signal comes
    with the readings from before `start`, and nothing else.
    """
    signals = {}
    news = []
    for name, values in given.items():
        edges, readings = series.steps(values)
        # A price is known as it comes into force. Carbon and supply are means, which are known once the step is over.
        known_at = edges[:-1] if name == "price" else edges[1:]
        stop = int(np.searchsorted(known_at, end, "right"))
        first = max(int(np.searchsorted(known_at[:stop], start, "right")) - 1, 0)
        outlook = history.outlook(edges, readings, first, stop)
        first = outlook.step.min(initial=first)
        filled = pd.Series(readings[:stop]).ffill().to_numpy()

        signals[name] = _signal(edges, filled[:first], floor=-np.inf if name == "price" else 0)
        news.append(_reading_news(name, known_at[:stop], filled, first))
        news.append(_history_news(name, edges, known_at, filled, outlook))
        if name in forecasts:
            supplied = _supplied_news(name, edges, forecasts[name])
            news.append(supplied[(supplied["stop"] > first) & (supplied["time"] <= end)])
    return signals, in_order(news)


def _signal(edges: np.ndarray, known: np.ndarray, floor: float) -> np.recarray:
    """A signal with these steps, of which only the first few have their `known` readings."""
    signal = np.zeros(len(edges) - 1, STEP)
    signal["start"] = edges[:-1]
    signal["end"] = edges[1:]
    for field in ("value", "usual", "outlook"):
        signal[field] = np.nan
    signal["value"][: len(known)] = known
    signal["readings"][0] = len(known)
    signal["floor"][0] = floor
    return signal.view(np.recarray)


def in_order(news: Sequence[np.ndarray]) -> np.recarray:
    """Several arrays of news as one, in order of time."""
    # As plain bytes, records are copied several times as fast.
    every = np.concatenate([part.view(np.ndarray).view(f"V{NEWS.itemsize}") for part in news])
    order = np.argsort(every.view(NEWS)["time"], kind="stable")
    return every.take(order).view(NEWS).view(np.recarray)


def _news(name: str, kind: int, **fields: np.ndarray) -> np.ndarray:
    """News with these fields, which may be tables. Any that is about no step is left out."""
    news = np.zeros(fields["value"].shape, NEWS)
    news["signal"] = series.NAMES.index(name)
    news["kind"] = kind
    for field, values in fields.items():
        news[field] = values
    has_steps = fields["stop"] > fields["step"]
    return news.view(f"V{NEWS.itemsize}")[has_steps].view(NEWS)


def _reading_news(name: str, known_at: np.ndarray, readings: np.ndarray, first: int) -> np.ndarray:
    """The readings from step `first` on, each with the median and the deviation of the day up to it."""
    if not len(readings):
        return np.zeros(0, NEWS)
    day_before = int(np.searchsorted(known_at, known_at[first] - DAY))
    stamps = (known_at[day_before:] * 1e6).round().astype("datetime64[us]")
    last_day = pd.Series(readings[day_before:], stamps).rolling("1D")
    step = np.arange(first, len(readings))
    usual = last_day.median().to_numpy()[first - day_before :]
    deviation = last_day.std().to_numpy()[first - day_before :]
    return _news(
        name,
        READING,
        time=known_at[step],
        value=readings[step],
        detail=usual,
        deviation=deviation,
        step=step,
        stop=step + 1,
    )


def _history_news(
    name: str, edges: np.ndarray, known_at: np.ndarray, readings: np.ndarray, outlook: history.Forecasts
) -> np.ndarray:
    """An item for each hour of each forecast. It is about the steps that have their middles in that hour."""
    if not len(outlook.step):
        return np.zeros(0, NEWS)
    middles = (edges[:-1] + edges[1:]) / 2
    hour = np.round((outlook.start - outlook.start[0]) / HOUR).astype(np.int64)
    hour_edges = outlook.start[0] + HOUR * np.arange(hour[-1] + history.HORIZONS + 1)
    steps = sliding_window_view(np.searchsorted(middles, hour_edges), history.HORIZONS + 1)[hour]

    # Within an hour, shorter steps follow a line. The first hour's sets out from the reading, and none crosses zero.
    values = outlook.values
    rise = np.gradient(values, HOUR, axis=1)
    since_reading_s = np.maximum(outlook.start + HOUR / 2 - middles[outlook.step], HOUR / 2)
    rise[:, 0] = (values[:, 0] - readings[outlook.step]) / since_reading_s
    steepest = np.abs(values) / (HOUR / 2)
    rise = rise.clip(-steepest, steepest)
    time = known_at[outlook.step, None]
    return _news(
        name, FROM_HISTORY, time=time, value=values, detail=rise, step=steps[:, :-1], stop=steps[:, 1:]
    )


def _supplied_news(name: str, edges: np.ndarray, forecast: pd.Series | pd.DataFrame) -> np.ndarray:
    """The news of a forecast that the user gave."""
    if isinstance(forecast, pd.DataFrame):
        news = _news_of_table(name, edges, forecast)
    else:
        news = _news_of_series(name, edges, forecast)
    if not len(news):
        raise InputError(f"the forecast of {name} covers none of the period of the {name} itself")
    return news


def _news_of_table(name: str, edges: np.ndarray, forecast: pd.DataFrame) -> np.ndarray:
    """A table has a row for each time at which it was issued, and a column for each horizon."""
    issued = series.steps(forecast.iloc[:, 0])[0][:-1]
    horizons_s = pd.to_numeric(forecast.columns, errors="coerce").to_numpy(float)
    if not (np.diff(horizons_s, prepend=0) > 0).all():
        raise InputError(f"the columns of the {name} forecast must be rising seconds ahead")
    # A step takes the column that holds its middle. The first and last also serve steps that they only touch.
    middles = (edges[:-1] + edges[1:]) / 2
    first = np.searchsorted(edges[1:], issued, "right")
    stop = np.searchsorted(edges[:-1], issued + horizons_s[-1])
    between = np.searchsorted(middles, issued[:, None] + horizons_s[:-1], "right")
    steps = np.maximum.accumulate(np.column_stack([first, between, stop]), axis=1)
    values = forecast.to_numpy(float)
    return _news(name, SUPPLIED, time=issued[:, None], value=values, step=steps[:, :-1], stop=steps[:, 1:])


def _news_of_series(name: str, edges: np.ndarray, forecast: pd.Series) -> np.ndarray:
    """Each step gets the forecast's mean over it, a day ahead."""
    own_edges, values = series.steps(forecast)
    integral = series.integrals(own_edges, np.nan_to_num(values), edges)
    covered_s = series.integrals(own_edges, np.isfinite(values), edges)
    step = np.flatnonzero(covered_s > 0)
    means = integral[step] / covered_s[step]
    return _news(name, SUPPLIED, time=edges[step] - DAY, value=means, step=step, stop=step + 1)


@inlined
def publish(item: Record, signal: Records) -> None:
    """Write a piece of news into its signal. A forecast never replaces a reading."""
    head = signal[0]
    if item.kind == READING:
        signal[item.step].value = item.value
        signal[item.step].usual = item.detail
        surprise = item.value - signal[item.step].outlook
        head.surprise = 0.0 if np.isnan(surprise) else surprise
        head.deviation = item.deviation
        head.readings = item.step + 1
    elif item.kind == SUPPLIED:
        for step in range(max(item.step, head.readings), item.stop):
            signal[step].value = item.value
    else:
        head.surprise = 0.0
        centre = (_middle(signal[item.step]) + _middle(signal[item.stop - 1])) / 2
        for step in range(item.step, item.stop):
            signal[step].outlook = item.value + item.detail * (_middle(signal[step]) - centre)


@inlined
def _middle(step: Record) -> float:
    return (step.start + step.end) / 2


@inlined
def _check_given(signal: Records) -> None:
    if not len(signal):
        raise ValueError("the policy reads a series that the run was not given; pass carbon, price or supply")


@inlined
def _readings(signal: Records) -> int:
    _check_given(signal)
    return signal[0].readings


@inlined
def step_at(signal: Records, time: float) -> int:
    """The number of the step that holds a time, or of the nearest one."""
    low = 0
    high = len(signal) - 1
    # Steps are nearly always equal, so that a guess is right and there is nothing to search.
    guess = int(min(max((time - signal[0].start) / (signal[0].end - signal[0].start), 0), high))
    if signal[guess].start <= time < signal[guess].end:
        return guess
    while low < high:
        middle = (low + high) // 2
        if signal[middle].end <= time:
            low = middle + 1
        else:
            high = middle
    return low


@inlined
def last_reading(signal: Records) -> float:
    """The latest known value of a series, for a policy or a battery's dispatch.

    A price is known as it comes into force. Carbon and supply are means over a step, and are known once it is over.

    Parameters
    ----------
    signal
        ``state.carbon`` in g/kWh, ``state.price`` per kWh, or ``state.supply`` in W.

    Returns
    -------
    float
        The value in the series' unit, or NaN before the first reading.
    """
    count = _readings(signal)
    return signal[count - 1].value if count else np.nan


@inlined
def usual(signal: Records) -> float:
    """The median of a series' readings over the last day, for a policy or a battery's dispatch.

    Parameters
    ----------
    signal
        ``state.carbon`` in g/kWh, ``state.price`` per kWh, or ``state.supply`` in W.

    Returns
    -------
    float
        The median in the series' unit, or NaN before the first reading.

    Examples
    --------
    Hold a task while the grid is dirtier than usual, for up to six hours.

    >>> import wattbook as wb
    >>> def when(task, state):
    ...     is_dirty = wb.last_reading(state.carbon) > wb.usual(state.carbon)
    ...     return min(task.now + 1800, task.submit + 6 * 3600) if is_dirty else task.now
    >>> policy = wb.policy("first-fit", when=when)
    """
    count = _readings(signal)
    return signal[count - 1].usual if count else np.nan


@inlined
def deviation(signal: Records) -> float:
    """The standard deviation of the last day's readings. NaN before the second."""
    return signal[0].deviation if _readings(signal) else np.nan


@inlined
def next_step(signal: Records, time: float) -> float:
    """When the step that holds a time ends, and so a new reading comes. inf once the series is over."""
    _check_given(signal)
    end = signal[step_at(signal, time)].end
    return end if end > time else np.inf


@inlined
def expected(signal: Records, start: float, end: float) -> float:
    """The mean of a series between two times, by what is known or forecast at this moment.

    It goes by readings, then by the run's `forecast`, and beyond that by `wb.forecast.from_history`. That looks two
    days ahead, and its second day stands for any later one.

    Parameters
    ----------
    signal
        ``state.carbon`` in g/kWh, ``state.price`` per kWh, or ``state.supply`` in W.
    start, end
        Times in seconds, such as ``task.now`` and ``task.now + task.estimate``. If they are equal, the result is the
        value at that time. Time outside the series is left out of the mean.

    Returns
    -------
    float
        The mean, in the series' unit. It is NaN while there is neither a reading nor a forecast.

    Examples
    --------
    Start a task two hours after its submission if its run is expected to be cleaner then.

    >>> import wattbook as wb
    >>> def when(task, state):
    ...     later = task.submit + 7200
    ...     carbon_now = wb.expected(state.carbon, task.now, task.now + task.estimate)
    ...     carbon_later = wb.expected(state.carbon, later, later + task.estimate)
    ...     return later if carbon_later < carbon_now else task.now
    >>> policy = wb.policy("first-fit", when=when)
    """
    _check_given(signal)
    step = step_at(signal, start)
    if end <= signal[step].end or step == len(signal) - 1:
        return _expected_in(signal, step)
    total = 0.0
    seconds = 0.0
    while step < len(signal) and signal[step].start < end:
        overlap_s = min(signal[step].end, end) - max(signal[step].start, start)
        total += overlap_s * _expected_in(signal, step)
        seconds += overlap_s
        step += 1
    return total / seconds


@inlined
def _expected_in(signal: Records, step: int) -> float:
    """A step's reading or supplied forecast, or else its forecast from history, corrected by the latest surprise."""
    if not np.isnan(signal[step].value) or step < signal[0].readings or not signal[0].readings:
        return signal[step].value
    last = signal[signal[0].readings - 1]
    ahead_s = signal[step].start - last.end
    outlook = signal[step].outlook
    if np.isnan(outlook):  # beyond the forecast, its last day repeats
        days_back = max(np.ceil((_middle(signal[step]) - last.end - SURE_REACH_S) / DAY), 0)
        outlook = signal[step_at(signal, _middle(signal[step]) - DAY * days_back)].outlook
    if np.isnan(outlook):
        return max(last.value, signal[0].floor)
    if ahead_s < FADE_S and outlook != 0:  # a passing cloud says nothing of the night
        outlook += signal[0].surprise * (1 - ahead_s / FADE_S)
    return max(outlook, signal[0].floor)
