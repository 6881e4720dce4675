"""A study file, and the runs that it stands for. Each run has a key made from all that decides its result."""

import math
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

import joblib
import numpy as np
import pandas as pd
from pydantic import Field, model_validator

import wattbook as wb
from wattbook import storing, studies, yamlfile
from wattbook.cluster import ServerKind
from wattbook.errors import InputError, unknown
from wattbook.paths import BUNDLED, PACKAGE, data_folder
from wattbook.scheduling.compiling import fingerprint
from wattbook.scheduling.policies import DEFAULT
from wattbook.simulation import SERIES

MAX_RUNS = 1_000_000
OPTIONS = ["queue", "queue_limit", "awake", "start_at", "max_delay_s", "machine_w"]
GENERATORS = {
    "google": "generate_workload",
    "alibaba": "generate_workload",
    "bags": "generate_bags",
    "month": "generate_month",
}
Axis = Annotated[list[Any] | dict[Any, Any], Field(min_length=1)]


class Study(yamlfile.Record):
    """The keys of a study file: see docs/studies.md."""

    workloads: Axis | None = None
    clusters: Axis = Field(["eats"])
    policies: Axis = Field([DEFAULT])
    parameters: dict[str, Annotated[list[Any], Field(min_length=1)]] = Field({})
    seeds: Annotated[int, Field(ge=1, le=MAX_RUNS)] | list[Annotated[int, Field(ge=0)]] = 1
    series: dict[str, Any] = Field({})
    baseline: Any = None
    measure: str = "total_kwh"
    notebook: str | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.workloads is None) == (self.notebook is None):
            raise ValueError("give either workloads or a notebook")
        if self.notebook and (strange := self.model_fields_set - {"notebook", "parameters"}):
            raise ValueError(f"a notebook study has only parameters, not {strange.pop()}")
        axes = [self.workloads or [0], self.clusters, self.policies, *self.parameters.values()]
        if (
            runs := math.prod(map(len, axes))
            * (self.seeds if isinstance(self.seeds, int) else len(self.seeds))
        ) > MAX_RUNS:
            raise ValueError(f"{runs:,} runs are over the limit of {MAX_RUNS:,}")
        return self


@dataclass(frozen=True)
class Job:
    """One run: `function(*inputs, **values)`, where each input is named by its digest and sent to a worker once."""

    labels: dict[str, Any]
    key: str
    function: Any
    inputs: list[str]
    values: dict[str, Any]


def jobs(study: Study, folder: Path) -> tuple[list[Job], dict[str, Any]]:
    """The runs, and the inputs that they share. Files are looked for beside the study."""
    files = [*PACKAGE.rglob("*.py"), *BUNDLED.rglob("*.json"), *BUNDLED.rglob("*.yml")]
    library, shared = joblib.hash(sorted(map(storing.sha256, files))), dict[str, Any]()

    def share(value: Any, *decides: Any) -> str:
        shared[digest := joblib.hash(decides)] = value
        return digest

    grid = (_notebook_grid if study.notebook else _simulation_grid)(study, folder, share)
    function = run_notebook if study.notebook else run_simulation
    found = []
    for labels, values in studies.points(grid):
        inputs = [
            values.pop(name)
            for name in ("notebook", "workload", "cluster", "policy", "series")
            if name in values and name not in study.parameters
        ]
        read = [
            _contents(Path(value))
            for value in values.values()
            if study.notebook and isinstance(value, str) and value
        ]
        key = joblib.hash(repr((library, inputs, sorted(values.items()), read)))
        found.append(
            Job(
                {name: label for name, label in labels.items() if name not in ("series", "notebook")},
                key,
                function,
                inputs,
                values,
            )
        )
    return found, shared


def _contents(path: Path) -> list[str]:
    """Checksums of what a notebook's parameter may name: a file, a policy, a folder, or the real data."""
    path = data_folder() if str(path) == "real" else _file(path)
    return (
        [storing.sha256(file) for file in sorted([path, *path.rglob("*")]) if file.is_file()]
        if path.exists()
        else []
    )


def _notebook_grid(study: Study, folder: Path, share: Any) -> dict[str, Any]:
    from wattbook import notebooks

    path = notebooks.find(_beside(folder, study.notebook))
    defaults, text = notebooks.defaults(path), path.read_text(encoding="utf-8")
    if strange := study.parameters.keys() - defaults.keys():
        raise unknown(f"parameter of {path.stem}:", strange.pop(), defaults)
    grid: dict[str, Any] = {
        "notebook": {
            "": share(text, text, [_contents(Path(v)) for v in defaults.values() if v and isinstance(v, str)])
        }
    }
    for name, values in study.parameters.items():
        grid[name] = {
            _label(v): notebooks.typed(name, _beside(folder, _plain(v)), defaults[name]) for v in values
        }
    return grid


def _simulation_grid(study: Study, folder: Path, share: Any) -> dict[str, Any]:
    from wattbook.traces.timeseries import read_with_settings

    for given, known in ((study.parameters, [*OPTIONS, *ServerKind.model_fields]), (study.series, SERIES)):
        if strange := given.keys() - set(known):
            raise unknown("name in the study:", strange.pop(), known)

    def workload(given: Any) -> str:
        if isinstance(given, pd.DataFrame):
            return share((given, 1.0), given)
        options = _options(given, folder)
        if "generate" in options:
            if options["generate"] not in GENERATORS:
                raise unknown("generator", options["generate"], GENERATORS)
            return share((options, 1.0), options)
        path, sample = options.pop("file"), options.pop("sample", 1.0)
        if not (isinstance(sample, int | float) and 0 < sample <= 1):
            raise InputError(f"sample is a share above 0 and up to 1, not {sample!r}")
        tasks = wb.read_workload(path, **options)
        return share(
            (tasks, sample),
            _contents(Path(path).parent if Path(path).name == "tasks.parquet" else Path(path)),
            options,
            sample,
        )

    def cluster(given: Any) -> str:
        made = wb.read_cluster(_beside(folder, given))
        return share(made, made.model_dump_json())

    def policy(given: Any) -> str:
        settings = _plain(given) if isinstance(given, dict) else {"policy": given}
        made = wb.policy(_beside(folder, settings.pop("policy", None)), **settings)
        return share(
            made,
            made.name,
            fingerprint(made.choose),
            made.settings,
            repr(getattr(made.choose, "keywords", None)),
        )

    series = {}
    for name, given in study.series.items():
        options = _options(given, folder)
        series[name] = (
            given
            if isinstance(given, pd.Series)
            else read_with_settings(options.pop("file"), name.replace("supply", "power"), options)
        )
    return {
        "workload": _labelled(study.workloads, workload),
        "cluster": _labelled(study.clusters, cluster),
        "policy": _labelled(study.policies, policy),
        "series": {"": share(series, series)},
        **{
            name: {_label(value): _plain(value) for value in values}
            for name, values in study.parameters.items()
        },
        "seed": range(study.seeds) if isinstance(study.seeds, int) else study.seeds,
    }


def _options(given: Any, folder: Path) -> dict[str, Any]:
    options = _plain(given) if isinstance(given, dict) else {"file": given}
    if not options.keys() & {"file", "generate"}:
        raise InputError(f"{options} needs the key file, or generate")
    return options | ({"file": _beside(folder, options["file"])} if "file" in options else {})


def _labelled(axis: Any, make: Any) -> dict[Any, str]:
    if not isinstance(axis, dict):
        names = [
            _label(item)
            if isinstance(item, str | Path)
            else getattr(item, "__name__", None) or getattr(item, "name", None)
            for item in axis
        ]
        names = [
            str(name).rpartition(".py:")[2] if isinstance(name, str) else str(number)
            for number, name in enumerate(names)
        ]
        if len(set(names)) < len(names):
            raise InputError(
                f"{', '.join(map(str, names))} are not all different; name them, as in {{first: ..., second: ...}}"
            )
        axis = dict(zip(names, axis, strict=True))
    return {str(name): make(item) for name, item in axis.items()}


def _label(value: Any) -> Any:
    return _plain(value) if isinstance(value, int | float) else str(_plain(value))


def _plain(value: Any) -> Any:
    """A value without the YAML reader's own types."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return next((kind(value) for kind in (bool, int, float, str) if isinstance(value, kind)), value)


def _beside(folder: Path, name: Any) -> Any:
    """A file's path from the study's folder. A name that is no file there stays a name."""
    found = isinstance(name, str | Path) and str(name) and (folder / _file(name)).exists()
    return str((folder / name).absolute()) if found else name


def _file(name: str | Path) -> Path:
    """A path, without the function in FILE.py:FUNCTION."""
    return Path(re.sub(r"(?<=\.py):\w+$", "", str(name)))


def run_simulation(
    workload: tuple, cluster: Any, policy: Any, series: dict, seed: int, **parameters: Any
) -> list[dict]:
    """The seed makes a generated workload, draws a file's sample, and steers policies that choose at random."""
    tasks, sample = workload
    if isinstance(tasks, dict):
        options, like = dict(tasks), tasks["generate"]
        options |= {"like": like} if GENERATORS[options.pop("generate")] == "generate_workload" else {}
        tasks = getattr(wb, GENERATORS[like])(**options, seed=seed)
    elif sample < 1:
        tasks = tasks[np.random.default_rng([seed, 1]).random(len(tasks)) < sample]
    if changes := {name: parameters.pop(name) for name in list(parameters) if name not in OPTIONS}:
        cluster = cluster.with_servers(**changes)
    return [wb.simulate(tasks, cluster, policy, seed=seed, **series, **parameters).summary().to_dict()]


def run_notebook(text: str, /, **parameters: Any) -> list[dict]:
    """The notebook's claims or, if it has none, the rows of its tables."""
    from wattbook import notebooks

    with tempfile.TemporaryDirectory() as name:
        path = Path(name, "notebook.ipynb")
        path.write_text(text, encoding="utf-8")
        notebooks.execute(
            path,
            Path(name, "executed.ipynb"),
            parameters | ({"out_dir": name} if "out_dir" in notebooks.defaults(path) else {}),
        )
        files = list(Path(name).glob("claims.csv")) or sorted(Path(name).glob("tables/*.csv"))
        return [
            row for file in files for row in pd.read_csv(file).assign(table=file.stem).to_dict("records")
        ] or [{}]
