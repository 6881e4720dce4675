"""The record of a policy: its engine, its settings, what it honours and what it knows of the future."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd

from wattbook import inspecting
from wattbook.core import placement, workload
from wattbook.core.cluster import Cluster
from wattbook.core.hardware import RESOURCES
from wattbook.errors import InputError

# What each engine asks of a policy: the name of each function, and the arguments that it is given.
QUESTIONS = {
    "event": {
        "choose": ("task", "servers", "state"),
        "when": ("task", "state"),
        "how_fast": ("task", "server", "state"),
        "how_many": ("tick", "servers", "state"),
    },
    "slot": {"choose": ("task", "machines", "state"), "room": ("machine", "state")},
    "deadline": {
        "room": ("tasks", "now", "due", "top_speed"),
        "speed": ("tasks", "now", "speeds"),
        "share": ("task", "place", "now"),
    },
    "replay": {},
}
NOTES = 64  # floats that a policy may keep for itself
# Each prediction, and the column that it predicts.
PREDICTED = {"estimate": "duration", "use_estimate": "use"}


@dataclass(frozen=True, eq=False, repr=False)
class Policy:
    """All that `simulate` needs to know of a policy. `wattbook.policy` makes one.

    Attributes
    ----------
    name
        What results call it.
    engine
        ``"event"`` for queues and reservations, ``"deadline"`` for whole jobs on shared processors, or ``"slot"``
        for packing by profiles of use. ``"replay"`` follows a log, and asks nothing.
    honours
        The columns, cluster keys and options of `simulate` that it obeys. It refuses the others by name.
    functions
        Its function for each question that its engine asks. In the event engine, all but `choose` may be left out.
    base
        The name of the built-in that it is or was made from, if any.
    rules
        For the deadline and slot engines, what it fixes before a run: the `levels` used, or the `order` of tasks.
    settings
        What a user may change, by name, with the present values.
    choices
        For each setting that is a word, the words allowed. The function gets the word's position.
    needs
        The columns that every task must have.
    reads
        The predictions that it goes by, among `estimate` and `use_estimate`.
    sees
        The series that its functions look at, among `carbon`, `price` and `supply`.
    foresees
        What it knows of the future whatever the input, in words. Empty if nothing.
    """

    name: str
    engine: Literal["event", "deadline", "slot", "replay"]
    honours: frozenset[str]
    functions: Mapping[str, Callable] = field(default_factory=dict)
    base: str = ""
    rules: Mapping[str, Any] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)
    choices: Mapping[str, list[str]] = field(default_factory=dict)
    needs: tuple[str, ...] = ()
    reads: frozenset[str] = frozenset()
    sees: frozenset[str] = frozenset()
    foresees: str = ""

    @property
    def choose(self) -> Any:
        """The function that picks a server, or None if the policy has none."""
        return self.functions.get("choose")

    def numbers(self) -> dict[str, float]:
        """The settings that have a value, in alphabetical order. A word is given as its position among the `choices`."""
        return {
            name: self.choices[name].index(value) if name in self.choices else value
            for name, value in sorted(self.settings.items())
            if value is not None
        }

    def parameters(self, question: str) -> dict[str, Any]:
        """The settings that one of its functions takes after the engine's arguments.

        Parameters
        ----------
        question
            A key of `functions`, such as ``"choose"``.

        Returns
        -------
        dict
            Each setting's default, by name. Only a function that is given the `state` can have settings.
        """
        arguments = QUESTIONS[self.engine][question]
        if "state" not in arguments:
            return {}
        return inspecting.parameters(self.functions[question], len(arguments))

    def defaults(self) -> dict[str, Any]:
        """The `parameters` of all its functions together."""
        defaults = {}
        for question in self.functions:
            defaults.update(self.parameters(question))
        return defaults

    def setting_names(self) -> list[str]:
        """Its settings, and the parameters of its functions that have no value yet."""
        return list({**self.settings, **self.defaults()})

    def users_functions(self) -> list[Callable]:
        """Those of its functions that are not Wattbook's own."""
        return [function for function in self.functions.values() if not inspecting.is_built_in(function)]

    def check(self, tasks: pd.DataFrame, cluster: Cluster, awake: object) -> None:
        """Raise an `InputError` that names the first column or cluster key that this policy cannot work with.

        Parameters
        ----------
        tasks, cluster
            The workload and the cluster of the run.
        awake
            That option of `simulate`. With ``"always"``, the keys of sleep and switching ask nothing of a policy.
        """
        for name in self.needs:
            if name not in tasks or tasks[name].isna().any():
                raise InputError(f"{self.name} needs a {name} for every task, in the column {name!r}")
        for name, binds in COLUMNS.items():
            if name in self.honours or name not in tasks:
                continue
            rows = binds(tasks, cluster)
            if rows.any():
                raise InputError(
                    f"{self.name} cannot honour the column {name!r}, as in task {rows.argmax()}; "
                    "drop the column, or use another policy"
                )
        always_on = isinstance(awake, str) and awake == "always"
        for key, neutral in CLUSTER_KEYS.items():
            if key in self.honours or (always_on and key in SLEEP_KEYS):
                continue
            if any(getattr(kind, key) != neutral for kind in cluster.servers):
                raise InputError(
                    f"{self.name} cannot honour the cluster's {key}; leave it out, or use another policy"
                )

    def __repr__(self) -> str:
        return f"<policy {self.name}>"


def _limited(resource: str) -> Callable[[pd.DataFrame, Cluster], np.ndarray]:
    """The test for a resource's column. A request binds a schedule only where some server has a limit."""

    def binds(tasks: pd.DataFrame, cluster: Cluster) -> np.ndarray:
        has_limit = any(getattr(kind, resource) for kind in cluster.servers)
        return (workload.column(tasks, resource, 0) > 0) & has_limit

    return binds


def _confined(tasks: pd.DataFrame, cluster: Cluster) -> np.ndarray:
    """The tasks whose partition keeps them off some servers."""
    partition, may_use = placement.partitions(tasks, cluster)
    is_confining = np.asarray(~may_use.all(axis=1))
    return is_confining[partition]


# The columns that a schedule must obey, each with a test for the tasks that it constrains. The other columns
# only inform, and a policy may ignore them.
COLUMNS: dict[str, Callable[[pd.DataFrame, Cluster], np.ndarray]] = {
    **{name: _limited(name) for name in RESOURCES if name != "cores"},
    "partition": _confined,
    "nodes": lambda tasks, _: workload.column(tasks, "nodes", 1) > 1,
    "release": lambda tasks, _: workload.column(tasks, "release", 0) > workload.column(tasks, "submit", 0),
    "timeout": lambda tasks, _: tasks["timeout"].notna().to_numpy(),
    "use": lambda tasks, _: (tasks["use"].notna() & (tasks["use"] != tasks["cores"])).to_numpy(),
    "usage": lambda tasks, _: np.ones(len(tasks), bool),
}
# The keys of a server that an engine must obey, each with the value that asks nothing. The meter honours the rest.
SLEEP_KEYS = ["sleep_w", "idle_timeout_s", "boot_s", "switch_on_j", "switch_off_j"]
CLUSTER_KEYS = {"speed": 1} | dict.fromkeys(SLEEP_KEYS, 0)


def is_the_truth(tasks: pd.DataFrame, prediction: str) -> bool:
    """Whether reading this column of predictions is reading the future.

    That is so if every prediction is exactly right, or if a true duration stands in for a missing estimate.
    """
    predicted = workload.column(tasks, prediction, np.nan)
    if prediction == "estimate" and np.isnan(predicted).any():
        return True
    return len(tasks) > 0 and np.array_equal(predicted, workload.column(tasks, PREDICTED[prediction], np.nan))
