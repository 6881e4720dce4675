"""Predicting a task's duration and mean use when it arrives.

Each function returns the tasks with `estimate` in seconds and, if the history has `use`, `use_estimate` in cores.
"""

from itertools import pairwise, product

import numpy as np
import pandas as pd
from tqdm import tqdm

from wattbook.errors import InputError
from wattbook.forecast.caching import cached

TARGETS = {"duration": "estimate", "use": "use_estimate"}
LAYERS = [250, 150, 100, 50]
DAY = 86400


def _past(history: pd.DataFrame, tasks: pd.DataFrame, needed: list[str]) -> tuple[pd.DataFrame, list[str]]:
    """The part of the history that had ended when the first task arrived, and the targets that it has."""
    if missing := [name for name in needed if name not in history or name not in tasks]:
        raise InputError(f"this forecast needs the column {missing[0]!r} in the history and the tasks")
    past = history[history.submit + history.duration <= tasks.submit.min()]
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
    history: pd.DataFrame, tasks: pd.DataFrame, samples: int = 150_000, epochs: int = 3, seed: int = 0
) -> pd.DataFrame:
    """Section 5 of Osnes et al. (2022): a network per latency class and target, 250-150-100-50 with ReLU.

    Inputs are priority, user, time of day, day of week, job and request, each scaled by the training set's
    least and greatest value. The paper's event type is constant, and its seventh input is not named. We do not
    tell scheduling classes 2 and 3 apart, as it does, and our output is linear where its has a ReLU, which
    can stop learning altogether. Loss (squared error), epochs and batches of 256 are assumed.
    """
    past, targets = _past(history, tasks, ["latency", "priority", "user", "job"])
    found, rng = {name: np.zeros(len(tasks)) for name in targets}, np.random.default_rng(seed)
    for latency, name in tqdm(list(product(np.unique(tasks.latency), targets)), "networks", disable=None):
        alike, wanted = (
            past[past.latency == latency] if (past.latency == latency).any() else past,
            tasks.latency == latency,
        )
        known = alike.iloc[rng.permutation(len(alike))[:samples]]
        found[name][wanted] = _train(
            _inputs(known), known[name].to_numpy(float), _inputs(tasks[wanted]), epochs, seed
        )
    return tasks.assign(**{TARGETS[name]: found[name] for name in targets})


def _inputs(tasks: pd.DataFrame) -> np.ndarray:
    numbers = [
        tasks[name] if tasks[name].dtype.kind in "iuf" else pd.util.hash_array(tasks[name].to_numpy(object))
        for name in ("user", "job")
    ]
    return np.column_stack(
        [tasks.priority, *numbers, tasks.submit % DAY, tasks.submit // DAY % 7, tasks.cores]
    ).astype(float)


@cached
def _train(inputs: np.ndarray, target: np.ndarray, unseen: np.ndarray, epochs: int, seed: int) -> np.ndarray:
    import torch

    least, width, scale = inputs.min(axis=0), np.ptp(inputs, axis=0), target.std() or 1.0
    x, new = (
        torch.tensor((rows - least) / np.where(width, width, 1), dtype=torch.float32)
        for rows in (inputs, unseen)
    )
    y = torch.tensor((target - target.mean()) / scale, dtype=torch.float32)[:, None]
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        hidden = (
            part
            for a, b in pairwise([x.shape[1], *LAYERS])
            for part in (torch.nn.Linear(a, b), torch.nn.ReLU())
        )
        network = torch.nn.Sequential(*hidden, torch.nn.Linear(LAYERS[-1], 1))
        optimiser = torch.optim.Adam(network.parameters(), fused=True)
        for _ in range(epochs):
            for batch in torch.randperm(len(x)).split(256):
                optimiser.zero_grad()
                torch.nn.functional.mse_loss(network(x[batch]), y[batch]).backward()
                optimiser.step()
    with torch.no_grad():
        scaled = torch.cat([network(rows) for rows in new.split(8192)])[:, 0].numpy().astype(float)
    return (target.mean() + scale * scaled).clip(target.min(), target.max())
