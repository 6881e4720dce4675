"""Predicting a task's duration and mean use when it arrives.

Each function returns the tasks with `estimate` in seconds and, if the history has `use`, `use_estimate` in cores.
None learns from a run that is marked `censored`, since only a part of its duration is known.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from wattbook import progress
from wattbook.core.series import DAY
from wattbook.errors import InputError
from wattbook.forecast.caching import cached

TARGETS = {"duration": "estimate", "use": "use_estimate"}
LAYERS = [250, 150, 100, 50]
BATCH = 256

_lock = threading.Lock()
_users_threads: list[int] = []  # the user's setting of torch's threads, once for each training under way


def _past(
    history: pd.DataFrame, tasks: pd.DataFrame, needed: list[str], hindsight: bool = False
) -> tuple[pd.DataFrame, list[str]]:
    """The runs of the history that were seen whole before the first task arrived, and the targets that they have."""
    for name in needed:
        if name not in history or name not in tasks:
            raise InputError(f"this forecast needs the column {name!r} in the history and the tasks")
    is_known = (history.submit + history.duration <= tasks.submit.min()) | hindsight
    if "censored" in history:
        is_known &= ~history.censored.astype(bool)
    past = history.drop(columns="usage", errors="ignore")[is_known]
    if past.empty:
        raise InputError("no task of the history ends before the first task to forecast arrives")
    return past, [name for name in TARGETS if name in past]


def by_median(
    history: pd.DataFrame, tasks: pd.DataFrame, by: tuple[str, ...] = ("user", "cores")
) -> pd.DataFrame:
    """Estimate each task's duration, and its use, as the median of similar past tasks.

    Parameters
    ----------
    history
        The workload to learn from. Only the runs that ended before the first of `tasks` arrived are used.
    tasks
        The workload to predict.
    by
        The columns in which similar tasks agree. Where no past task does, the last of them is dropped, and so on.

    Returns
    -------
    pandas.DataFrame
        The tasks with `estimate` in seconds and, if the history has `use`, `use_estimate` in cores.

    Examples
    --------
    A new user gets the median of all past tasks.

    >>> import pandas as pd
    >>> import wattbook as wb
    >>> history = pd.DataFrame({"submit": 0, "duration": [60, 80, 900], "cores": 1, "user": ["a", "a", "b"]})
    >>> tasks = pd.DataFrame({"submit": 1000, "duration": 500, "cores": 1, "user": ["a", "b", "c"]})
    >>> wb.forecast.by_median(history, tasks).estimate.tolist()
    [70.0, 900.0, 80.0]
    """
    past, targets = _past(history, tasks, list(by))
    found = pd.DataFrame(np.nan, range(len(tasks)), targets)
    for count in range(len(by), 0, -1):
        keys = list(by[:count])
        medians = past.groupby(keys, observed=True)[targets].median()
        found = found.fillna(tasks[keys].merge(medians, "left", keys)[targets])
    found = found.fillna(past[targets].median())
    return tasks.assign(**{TARGETS[name]: found[name].to_numpy() for name in targets})


def by_network(
    history: pd.DataFrame,
    tasks: pd.DataFrame,
    samples: int = 150_000,
    epochs: int = 3,
    seed: int = 0,
    *,
    hindsight: bool = False,
) -> pd.DataFrame:
    """Estimate each task's duration, and its use, with a neural network.

    There is a network for each latency class and target, with layers of 250, 150, 100 and 50 units and ReLU. Its inputs
    are priority, user, time of day, day of week, job and request, each scaled by the training set's least and greatest
    value.

    Parameters
    ----------
    history, tasks
        The workload to learn from, and the one to predict. Both need `latency`, `priority`, `user` and `job`.
    samples
        The most tasks that each network learns from. They are drawn at random.
    epochs
        Passes over those tasks.
    seed
        Seeds the draw and the training. Networks are cached, so predicting more tasks from one history is cheap.
    hindsight
        Learn from the whole history, and not only from what had ended when the first task arrived. The paper draws its
        samples from the very month that it schedules, which no real scheduler could.

    Returns
    -------
    pandas.DataFrame
        The tasks with `estimate` in seconds and, if the history has `use`, `use_estimate` in cores.

    Notes
    -----
    The paper's event type is constant, and its seventh input is not named. We do not tell scheduling classes 2 and 3
    apart, as it does, and our output is linear where its has a ReLU, which can stop learning altogether. The loss
    (squared error), the epochs and batches of 256 are assumed.

    References
    ----------
    Osnes et al. (2022), Section 5.
    """
    if not (samples >= 1 and epochs >= 1):
        raise InputError(f"samples and epochs must be at least 1, not {samples} and {epochs}")
    past, targets = _past(history, tasks, ["latency", "priority", "user", "job"], hindsight)
    inputs = _inputs(tasks)
    found = {name: np.zeros(len(tasks)) for name in targets}
    latencies = np.unique(tasks.latency)
    for latency in progress.each(latencies, progress.Work("training", len(latencies), "classes")):
        alike = np.flatnonzero(past.latency == latency)
        if not len(alike):  # a class without a history learns from all the others
            alike = np.arange(len(past))
        known = past.iloc[np.random.default_rng(seed).permutation(alike)[:samples]]
        wanted = (tasks.latency == latency).to_numpy()
        distinct, place = _distinct_rows(inputs[wanted])  # the tasks of a job have the same inputs
        for name in targets:
            network = Network(*_train(_inputs(known), known[name].to_numpy(float), epochs, seed))
            found[name][wanted] = _predict(network, distinct)[place]
    return tasks.assign(**{TARGETS[name]: found[name] for name in targets})


class Network(NamedTuple):
    """A trained network: each layer's weights and biases, and the scales of its inputs and its target."""

    layers: list[tuple[np.ndarray, np.ndarray]]
    least_inputs: np.ndarray
    input_widths: np.ndarray
    target_mean: float
    target_deviation: float
    target_range: tuple[float, float]


def _inputs(tasks: pd.DataFrame) -> np.ndarray:
    """A row of the network's inputs for each task."""
    user = _as_numbers(tasks["user"])
    job = _as_numbers(tasks["job"])
    days, time_of_day = np.divmod(tasks.submit.to_numpy(float), DAY)
    return np.column_stack([tasks.priority, user, job, time_of_day, days % 7, tasks.cores]).astype(float)


def _as_numbers(labels: pd.Series) -> np.ndarray:
    """Numbers as they are, and names hashed."""
    if labels.dtype.kind in "iuf":
        return np.asarray(labels)
    return pd.util.hash_array(labels.to_numpy(object))


def _distinct_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows that differ from the one before, and each row's place among those."""
    is_new = np.append(True, (rows[1:] != rows[:-1]).any(axis=1))
    return rows[is_new], is_new.cumsum() - 1


@cached
def _train(inputs: np.ndarray, target: np.ndarray, epochs: int, seed: int) -> tuple:
    """The fields of a `Network`. All chance comes from one local generator, so threads can train side by side."""
    import torch

    least = inputs.min(axis=0)
    widths = np.ptp(inputs, axis=0)
    widths[widths == 0] = 1
    deviation = target.std() or 1.0
    x = torch.tensor((inputs - least) / widths, dtype=torch.float32)
    y = torch.tensor((target - target.mean()) / deviation, dtype=torch.float32)[:, None]
    rng = np.random.default_rng(seed)

    def drawn(shape: tuple[int, ...], fan_in: int) -> torch.Tensor:
        return torch.tensor(rng.uniform(-1, 1, shape) / fan_in**0.5, dtype=torch.float32, requires_grad=True)

    layers = []
    for fan_in, units in pairwise([x.shape[1], *LAYERS, 1]):
        weights = drawn((fan_in, units), fan_in)
        biases = drawn((units,), fan_in)
        layers.append((weights, biases))
    optimiser = torch.optim.Adam(chain(*layers), fused=True)
    with _one_thread():
        for _ in progress.each(range(epochs), progress.Work("network", epochs, "epochs")):
            for batch in torch.tensor(rng.permutation(len(x))).split(BATCH):
                values = x[batch]
                for weights, biases in layers[:-1]:
                    values = torch.addmm(biases, values, weights).relu()
                weights, biases = layers[-1]
                loss = torch.nn.functional.mse_loss(torch.addmm(biases, values, weights), y[batch])
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
    arrays = [(weights.detach().numpy(), biases.detach().numpy()) for weights, biases in layers]
    return arrays, least, widths, target.mean(), deviation, (target.min(), target.max())


@contextmanager
def _one_thread() -> Iterator[None]:
    """Keep torch to one thread for a while, since batches this small gain nothing from more."""
    import torch

    with _lock:  # beside another training, torch would report that one's setting and not the user's
        _users_threads.append(_users_threads[0] if _users_threads else torch.get_num_threads())
        torch.set_num_threads(1)
    try:
        yield
    finally:
        with _lock:
            torch.set_num_threads(_users_threads.pop())


def _predict(network: Network, inputs: np.ndarray) -> np.ndarray:
    """The network's output for each row, within the range of the targets that it learnt from."""
    scaled = ((inputs - network.least_inputs) / network.input_widths).astype(np.float32)
    outputs = []
    for values in np.array_split(scaled, len(scaled) // 2048 + 1):
        for weights, biases in network.layers[:-1]:
            values = np.maximum(values @ weights + biases, 0)
        weights, biases = network.layers[-1]
        outputs.append((values @ weights + biases)[:, 0])
    predicted = network.target_mean + network.target_deviation * np.concatenate(outputs).astype(float)
    return predicted.clip(*network.target_range)
