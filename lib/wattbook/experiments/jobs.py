"""One run of a study, in a form that can be sent to a worker, and what the worker does with it."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import joblib
import numpy as np
import pandas as pd

import wattbook as wb
from wattbook.core import series
from wattbook.core.cluster import Cluster
from wattbook.core.servers import ServerKind
from wattbook.core.site import Battery, Sites
from wattbook.engines.record import Policy
from wattbook.inputs.selection import in_sample

# For each value of a workload's key `generate`, the public function and the arguments that select it.
GENERATORS: dict[str, tuple[str, dict[str, str]]] = {
    "google": ("generate_workload", {"like": "google"}),
    "alibaba": ("generate_workload", {"like": "alibaba"}),
    "gpu": ("generate_workload", {"like": "gpu"}),
    "bags": ("generate_bags", {}),
    "month": ("generate_month", {}),
}
Inputs = dict[str, Any]  # the workloads, clusters, policies and so on that jobs share, each under its digest
# What a job returns: its `rows`, and for a simulation what is needed to meter it longer.
Found = dict[str, Any]


@dataclass(frozen=True)
class Job:
    """One run: ``function(*inputs, **values)``.

    Attributes
    ----------
    labels
        Its place on each axis of the study.
    key
        A digest of all that decides its result, under which that is stored.
    inputs
        The digests of its shared `Inputs`, each of which is sent to a worker only once.
    """

    labels: dict[str, Any]
    key: str
    function: Callable[..., Found]
    inputs: list[str]
    values: dict[str, Any]

    def until(self, end: float) -> Self:
        """The same simulation, metered until a later second."""
        return replace(self, key=joblib.hash((self.key, end)), values=self.values | {"until": end})

    def metering_series(self, shared: Inputs) -> dict[str, pd.Series]:
        """The series that a simulation is metered with."""
        given = shared[self.inputs[0]].series
        return {
            name: given[name] for name in given if name in series.NAMES and name not in self.values["skips"]
        }


class Workload(NamedTuple):
    """A study's tasks, or the options to generate them with, and the series on their clock."""

    tasks: pd.DataFrame | dict[str, Any]
    sample: float
    timezone: str
    series: dict[str, pd.Series]
    forecast: dict[str, pd.Series]

    def draw(self, seed: int) -> pd.DataFrame:
        """The tasks for one seed, which generates them or draws their sample."""
        if isinstance(self.tasks, dict):
            options = dict(self.tasks)
            function, selection = GENERATORS[options.pop("generate")]
            return getattr(wb, function)(**options | selection, seed=seed)
        if self.sample < 1:
            rows = np.arange(len(self.tasks))
            return self.tasks[in_sample(rows, self.sample, seed)]
        return self.tasks


def run_simulation(
    workload: Workload,
    cluster: Cluster | Sites,
    policy: Policy,
    battery: Battery | None,
    route: str | Callable | None,
    seed: int,
    skips: list[str],
    until: float | None = None,
    **parameters: Any,
) -> Found:
    """Simulate one point of a study. Its `parameters` are options of `simulate`, settings, or keys of a server.

    `skips` names the options that come with the inputs but are for other runs of the study, such as the weather.
    `until` is a second up to which to meter, if the run has to match a longer one.
    """
    tasks = workload.draw(seed)
    changes = {name: parameters.pop(name) for name in ServerKind.model_fields if name in parameters}
    if changes:
        cluster = cluster.with_servers(**changes)
    brought = workload.series | {"forecast": workload.forecast or None, "battery": battery, "route": route}
    options: dict[str, Any] = {name: value for name, value in brought.items() if name not in skips}
    run = wb.simulate(tasks, cluster, policy, seed=seed, timezone=workload.timezone, **options, **parameters)
    if until is not None:
        run = run.until(until)
    result = run.result()
    return {
        "rows": [result.figures],
        "workload": result.workload,
        "may_go_on": result.may_go_on,
        "rest": result.rest() if result.rest else None,
    }


def run_notebook(text: str, /, **parameters: Any) -> Found:
    """Run a notebook. The rows are its claims and findings or, if it has none, those of its tables."""
    from wattbook.reporting import notebooks

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        path = folder / "notebook.ipynb"
        path.write_text(text, encoding="utf-8")
        if "out_dir" in notebooks.defaults(path):
            parameters["out_dir"] = name
        notebooks.execute(path, parameters)
        judged = [*folder.glob("claims.csv"), *folder.glob("findings.csv")]
        rows = []
        for file in judged or sorted(folder.glob("tables/*.csv")):
            rows += pd.read_csv(file).assign(table=file.stem).to_dict("records")
        return {"rows": rows or [{}]}
