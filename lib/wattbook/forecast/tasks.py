"""Predicting a task's duration and mean use when it arrives.

Each function returns the tasks with `estimate` in seconds and, if the history has `use`, `use_estimate` in cores.
None learns from a run that is marked `censored`, since only a part of its duration is known.
"""

from itertools import pairwise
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


def _past(
    history: pd.DataFrame, tasks: pd.DataFrame, needed: list[str], hindsight: bool = False
) -> tuple[pd.DataFrame, list[str]]:
    """The runs of the history that were seen whole before the first task arrived, and the targets that they have."""
    if missing := [name for name in needed if name not in history or name not in tasks]:
        raise InputError(f"this forecast needs the column {missing[0]!r} in the history and the tasks")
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
    """The median of past tasks alike in the columns `by`; where there are none, in fewer of them."""
    past, targets = _past(history, tasks, list(by))
    found = pd.DataFrame(np.nan, range(len(tasks)), targets)
    for keys in (list(by[:count]) for count in range(len(by), 0, -1)):
        found = found.fillna(
            tasks[keys].merge(past.groupby(keys, observed=True)[targets].median(), "left", keys)[targets]
        )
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
    """Section 5 of Osnes et al. (2022): a network per latency class and target, 250-150-100-50 with ReLU.

    Inputs are priority, user, time of day, day of week, job and request, each scaled by the training set's
    least and greatest value. The paper's event type is constant, and its seventh input is not named. We do not
    tell scheduling classes 2 and 3 apart, as it does, and our output is linear where its has a ReLU, which
    can stop learning altogether. Loss (squared error), epochs and batches of 256 are assumed.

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
    """
    if not (samples >= 1 and epochs >= 1):
        raise InputError(f"samples and epochs must be at least 1, not {samples} and {epochs}")
    past, targets = _past(history, tasks, ["latency", "priority", "user", "job"], hindsight)
    inputs = _inputs(tasks)
    found = {name: np.zeros(len(tasks)) for name in targets}
    latencies = np.unique(tasks.latency)
    for latency in progress.each(latencies, progress.Work("training", len(latencies), "classes")):
        alike = np.flatnonzero(past.latency == latency) if (past.latency == latency).any() else len(past)
        known = past.iloc[np.random.default_rng(seed).permutation(alike)[:samples]]
        wanted = (tasks.latency == latency).to_numpy()
        distinct, place = _distinct_rows(inputs[wanted])  # the tasks of a job have the same inputs
        for name in targets:
            network = _train(_inputs(known), known[name].to_numpy(float), epochs, seed)
            found[name][wanted] = _predict(Network(*network), distinct)[place]
    return tasks.assign(**{TARGETS[name]: found[name] for name in targets})


class Network(NamedTuple):
    """A trained network: each layer's weights and biases, and the scales of its inputs and its target."""

    layers: list[tuple[np.ndarray, np.ndarray]]
    least_inputs: np.ndarray
    input_widths: np.ndarray
    target_mean: float
    target_spread: float
    target_range: tuple[float, float]


def _inputs(tasks: pd.DataFrame) -> np.ndarray:
    numbers = [
        tasks[name] if tasks[name].dtype.kind in "iuf" else pd.util.hash_array(tasks[name].to_numpy(object))
        for name in ("user", "job")
    ]
    days, time_of_day = np.divmod(tasks.submit.to_numpy(float), DAY)
    return np.column_stack([tasks.priority, *numbers, time_of_day, days % 7, tasks.cores]).astype(float)


def _distinct_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows that differ from the one before, and each row's place among those."""
    is_new = np.append(True, (rows[1:] != rows[:-1]).any(axis=1))
    return rows[is_new], is_new.cumsum() - 1


@cached
def _train(inputs: np.ndarray, target: np.ndarray, epochs: int, seed: int) -> tuple:
    """The fields of a `Network`. All chance comes from one local generator, so threads can train side by side."""
    import torch

    torch.set_num_threads(1)  # batches this small gain nothing from more
    rng = np.random.default_rng(seed)
    least = inputs.min(axis=0)
    widths = np.ptp(inputs, axis=0)
    widths[widths == 0] = 1
    spread = target.std() or 1.0
    x = torch.tensor((inputs - least) / widths, dtype=torch.float32)
    y = torch.tensor((target - target.mean()) / spread, dtype=torch.float32)[:, None]

    def drawn(fan_in: int, *shape: int) -> torch.Tensor:
        return torch.tensor(rng.uniform(-1, 1, shape) / fan_in**0.5, dtype=torch.float32, requires_grad=True)

    layers = [(drawn(a, a, b), drawn(a, b)) for a, b in pairwise([x.shape[1], *LAYERS, 1])]
    optimiser = torch.optim.Adam([part for layer in layers for part in layer], fused=True)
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
    return arrays, least, widths, target.mean(), spread, (target.min(), target.max())


def _predict(network: Network, inputs: np.ndarray) -> np.ndarray:
    """The network's output for each row, within the range of the targets that it learnt from."""
    scaled = ((inputs - network.least_inputs) / network.input_widths).astype(np.float32)
    outputs = []
    for values in np.array_split(scaled, len(scaled) // 2048 + 1):
        for weights, biases in network.layers[:-1]:
            values = np.maximum(values @ weights + biases, 0)
        weights, biases = network.layers[-1]
        outputs.append((values @ weights + biases)[:, 0])
    predicted = network.target_mean + network.target_spread * np.concatenate(outputs).astype(float)
    return predicted.clip(*network.target_range)
