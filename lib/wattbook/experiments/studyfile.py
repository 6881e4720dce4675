"""A study file, and the jobs that it stands for. Each job has a key made from all that decides its result."""

import contextlib
import itertools
import logging
import math
import os
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

import joblib
import pandas as pd
from pydantic import Field, model_validator

import wattbook as wb
from wattbook import plans
from wattbook.core import clock, series, site, storing, yamlfile
from wattbook.core.options import STUDY_PARAMETERS
from wattbook.core.servers import ServerKind
from wattbook.core.site import Embodied, Sites
from wattbook.core.yamlfile import beside, file_of, plain
from wattbook.engines.record import Policy
from wattbook.errors import InputError, unknown
from wattbook.experiments import studies
from wattbook.experiments.jobs import GENERATORS, Inputs, Job, Workload, run_notebook, run_simulation
from wattbook.experiments.studies import Point
from wattbook.inputs import reading, sitesfile
from wattbook.inputs.selection import check_sample
from wattbook.inspecting import fingerprint
from wattbook.loading import load
from wattbook.paths import BUNDLED, PACKAGE, data_folder
from wattbook.policies.naming import DEFAULT

MAX_RUNS = 1_000_000
UNNAMED = ""  # the label on an axis that the study does not have
NO_BATTERY = "none"
INPUTS = ["workload", "cluster", "policy", "battery", "route"]  # the first arguments of `run_simulation`
PLAN_AXES = ["cluster", "policy", "battery"]  # those that decide which options a run can take
Axis = Annotated[list[Any] | dict[Any, Any], Field(min_length=1)]
Grid = dict[str, Any]  # by axis, its values or a dict from their labels to them


class Study(yamlfile.Section):
    """The keys of a study file: see docs/studies.md."""

    workloads: Axis | None = None
    clusters: Axis = Field(["eats"])
    policies: Axis = Field([DEFAULT])
    batteries: Axis | None = None
    routes: Axis | None = None
    embodied: dict[str, Any] | None = None
    forecast: dict[str, Any] | None = None
    parameters: dict[str, Annotated[list[Any], Field(min_length=1)]] = Field({})
    seeds: Annotated[int, Field(ge=1, le=MAX_RUNS)] | list[Annotated[int, Field(ge=0)]] = 1
    series: dict[str, Any] = Field({})
    timezone: str | None = None
    window: tuple[Any, Any] | None = None
    baseline: Any = None
    measure: str = "total_kwh"
    notebook: str | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.workloads is None) == (self.notebook is None):
            raise ValueError("give either workloads or a notebook")
        for_simulations = self.model_fields_set - {"notebook", "parameters"}
        if self.notebook and for_simulations:
            raise ValueError(f"a notebook study has only parameters, not {for_simulations.pop()}")
        if "measure" in self.model_fields_set and self.baseline is None:
            logging.getLogger("wattbook").warning(
                "The study has no baseline, so its measure is not compared."
            )
        return self

    @model_validator(mode="after")
    def _not_too_many(self) -> Self:
        named = [self.workloads, self.clusters, self.policies, self.batteries, self.routes]
        seeds = self.seeds if isinstance(self.seeds, int) else len(self.seeds)
        runs = seeds * math.prod(len(axis) for axis in [*named, *self.parameters.values()] if axis)
        if runs > MAX_RUNS:
            raise ValueError(f"{runs:,} runs are over the limit of {MAX_RUNS:,}")
        return self


class Input(NamedTuple):
    """Something that jobs share, such as a cluster, and all of its `content` that can change a result."""

    value: object
    content: object


def jobs(study: Study, folder: Path) -> tuple[list[Job], Inputs]:
    """The jobs, and the inputs that they share. Files are looked for in the study's folder."""
    files = [*PACKAGE.rglob("*.py"), *BUNDLED.rglob("*.json"), *BUNDLED.rglob("*.yml")]
    library = joblib.hash(sorted(map(storing.sha256, files)))
    shared: Inputs = {}
    function: Callable
    if study.notebook:
        function = run_notebook
        input_axes = ["notebook"]
        points = studies.points(_notebook_grid(study, folder, shared))
    else:
        function = run_simulation
        input_axes = INPUTS
        points = _simulation_points(study, _simulation_grid(study, folder, shared), shared)

    found = []
    checksums_of = cache(_checksums)
    for labels, values in points:
        inputs = [values.pop(name) for name in input_axes]
        # Any text among a notebook's parameters may name a file that it reads.
        checksums = [checksums_of(text) for text in yamlfile.texts(values)] if study.notebook else []
        key = joblib.hash(repr((library, inputs, sorted(values.items()), checksums)))
        shown = {name: own for name, own in labels.items() if name not in input_axes or own != UNNAMED}
        found.append(Job(shown, key, function, inputs, values))
    return found, shared


def _share(made: Input, shared: Inputs) -> str:
    """Add an input to the shared ones, and return its digest."""
    digest = joblib.hash(made.content)
    shared[digest] = made.value
    return digest


def _checksums(name: str | Path) -> list[str]:
    """Checksums of what a text may name: a file, a folder, the real data, or a policy or cluster with all it reads."""
    path = data_folder() if name == "real" else file_of(name).expanduser()
    if not os.path.exists(path):
        return []
    checksums = [storing.sha256(file) for file in sorted([path, *path.rglob("*")]) if file.is_file()]
    with contextlib.suppress(InputError):  # the run will report it
        if path.suffix == ".py":
            found = load(str(name), also=Policy)
            checksums.append(repr(_content_of(found)) if isinstance(found, Policy) else fingerprint(found))
        if path.suffix in (".yml", ".yaml"):
            checksums.append(wb.read_cluster(path).model_dump_json())
    return checksums


def _notebook_grid(study: Study, folder: Path, shared: Inputs) -> Grid:
    """The axes of a study of a notebook: its text, and each parameter."""
    from wattbook.reporting import notebooks

    path = notebooks.find(beside(folder, study.notebook))
    defaults = notebooks.defaults(path)
    for name in study.parameters:
        if name not in defaults:
            raise unknown(f"parameter of {path.stem}:", name, defaults)
    text = path.read_text(encoding="utf-8")
    unchanged = [value for name, value in defaults.items() if name not in [*study.parameters, "out_dir"]]
    checksums = [_checksums(name) for name in yamlfile.texts(unchanged)]
    grid: Grid = {"notebook": {UNNAMED: _share(Input(text, (text, checksums)), shared)}}
    for name, values in study.parameters.items():
        grid[name] = {
            label(value): notebooks.typed(name, beside(folder, plain(value)), defaults[name])
            for value in values
        }
    return grid


def _simulation_grid(study: Study, folder: Path, shared: Inputs) -> Grid:
    """The axes of a study of simulations: the digests of its `INPUTS`, each parameter, and the seed."""
    for name in study.series:
        if name not in series.KINDS:
            raise unknown("name in the study:", name, series.KINDS)
        if name in study.parameters and name in STUDY_PARAMETERS:
            raise InputError(f"give {name} under series or under parameters, but not both")

    series_in = cache(partial(_series, study.series, folder))
    forecasts_in = cache(partial(_series, study.forecast or {}, folder))

    def axis(entries: list | dict, read: Callable[..., Input], *more: object) -> dict[str, str]:
        return {
            name: _share(read(entry, folder, *more), shared) for name, entry in _labelled(entries).items()
        }

    grid: Grid = {
        "workload": axis(study.workloads or [], _workload, study.timezone, series_in, forecasts_in),
        "cluster": axis(study.clusters, _cluster, study.timezone),
        "policy": axis(study.policies, _policy),
        "battery": axis(study.batteries or {UNNAMED: None}, _battery),
        "route": axis(study.routes or {UNNAMED: None}, _route),
    }
    _check_parameters(study, [shared[digest] for digest in grid["policy"].values()])
    for name, values in study.parameters.items():
        grid[name] = {label(value): plain(value) for value in values}
    grid["seed"] = range(study.seeds) if isinstance(study.seeds, int) else study.seeds
    return grid


def _check_parameters(study: Study, policies: list[Policy]) -> None:
    """Raise unless each parameter is an option of a run, a key of a server, or a setting of one of the policies."""
    known = [*STUDY_PARAMETERS, *ServerKind.model_fields]
    for policy in policies:
        known += policy.setting_names()
    for name in study.parameters:
        if name not in known:
            raise unknown("name in the study:", name, dict.fromkeys(known))


def _simulation_points(study: Study, grid: Grid, shared: Inputs) -> list[Point]:
    """Each point of the grid, without the options that are for other runs, by the rule that `compare` follows."""
    plan_of = {}
    for digests in itertools.product(*(grid[name].values() for name in PLAN_AXES)):
        plan_of[digests] = {name: shared[digest] for name, digest in zip(PLAN_AXES, digests, strict=True)}
    compared = list(plan_of.values())
    if "max_delay_s" in study.parameters:  # some runs defer, even if the one at hand does not
        compared += [plan | {"max_delay_s": 0} for plan in compared]

    for_all: dict[str, Any] = {}
    if study.window:
        for_all["window"] = plain(list(study.window))
    if study.embodied is not None:
        for_all["embodied"] = site.record(Embodied, plain(study.embodied))
    # These options reach a run with its inputs. Only their names matter here, so the file's own entries will do.
    with_inputs = study.series | {"route": study.routes}
    if study.forecast:
        with_inputs["forecast"] = study.forecast

    points = []
    for labels, values in studies.points(grid):
        plan = plan_of[tuple(values[name] for name in PLAN_AXES)]
        parameters = {name: value for name, value in values.items() if name not in INPUTS}
        kept = plans.options_for(plan, compared, parameters | with_inputs)
        own = {name: value for name, value in values.items() if name in INPUTS or name in kept}
        skips = [name for name in with_inputs if name not in kept]
        points.append(Point(labels, own | for_all | {"skips": skips}))
    return points


def _workload(
    entry: Any, folder: Path, timezone: str | None, series_in: Callable, forecasts_in: Callable
) -> Input:
    """An entry of `workloads`, with the study's series and forecasts as the two functions give them for its zone."""
    tasks, sample, zone, content = _tasks(entry, folder, timezone)
    made = Workload(tasks, sample, clock.zone(zone).key, series_in(zone), forecasts_in(zone))
    return Input(made, (content, made.sample, made.timezone, made.series, made.forecast))


def _tasks(entry: Any, folder: Path, timezone: str | None) -> tuple[pd.DataFrame | dict, float, str, object]:
    """A workload's tasks or its generator's options, its sample, its time zone, and all that decides its content."""
    if isinstance(entry, pd.DataFrame):
        return entry, 1.0, timezone or entry.attrs.get("timezone", "UTC"), entry
    options = plain(entry) if isinstance(entry, dict) else {"file": entry}
    if "generate" in options:
        if options["generate"] not in GENERATORS:
            raise unknown("generator", options["generate"], GENERATORS)
        if "start" in options:
            options["start"] = clock.unix_time(options["start"], timezone or "UTC")
        return options, 1.0, timezone or "UTC", options
    if "file" not in options:
        raise InputError(f"{options} needs the key file, or generate")
    path = beside(folder, options.pop("file"))
    sample = options.pop("sample", 1.0)
    check_sample(sample)
    zone = options.pop("timezone", timezone or "UTC")
    tasks = wb.read_workload(path, timezone=zone, **options)
    # OpenDC's reader also opens the files beside tasks.parquet.
    files = [file.parent if file.name == "tasks.parquet" else file for file in reading.parts(path)]
    return tasks, sample, timezone or zone, ([_checksums(file) for file in files], options, zone)


def _series(entries: dict[str, Any], folder: Path, zone: str) -> dict[str, pd.Series]:
    """The series that the entries name. Those that a run is metered with are added up here if they have parts."""
    read = {name: sitesfile.series_in(name, entry, folder, zone) for name, entry in entries.items()}
    zoned = {name: clock.zoned(values, zone) for name, values in read.items()}
    return zoned | series.named({name: zoned[name] for name in zoned if name in series.NAMES})


def _cluster(entry: Any, folder: Path, timezone: str | None) -> Input:
    if isinstance(entry, Sites):
        sites = entry
    elif not isinstance(entry, dict) or entry.keys() != {"sites"}:
        cluster = wb.read_cluster(beside(folder, entry))
        return Input(cluster, cluster.model_dump_json())
    elif isinstance(entry["sites"], dict):
        sites = sitesfile.sites_in(entry["sites"], folder, timezone)
    else:
        sites = wb.read_sites(beside(folder, entry["sites"]), timezone)
    return Input(sites, _content_of_sites(sites))


def _content_of_sites(sites: Sites) -> list[object]:
    content: list[object] = []
    for name, cluster in sites.clusters.items():
        options = dict(sites.options[name])
        battery = options.pop("battery", None)
        content += [name, cluster.model_dump_json(), fingerprint(battery and vars(battery)), options]
    return content


def _policy(entry: Any, folder: Path) -> Input:
    keys = plain(entry) if isinstance(entry, dict) else {"policy": entry}
    keys = {name: beside(folder, value) if ".py" in str(value) else value for name, value in keys.items()}
    policy = wb.policy(keys.pop("policy", None), **keys)
    return Input(policy, _content_of(policy))


def _content_of(policy: Policy) -> tuple:
    """All of a policy that can change a result."""
    settings = repr(sorted(policy.settings.items()))
    return policy.name, policy.base, fingerprint(dict(policy.functions)), settings


def _battery(entry: Any, folder: Path) -> Input:
    battery = sitesfile.battery_in(None if entry == NO_BATTERY else entry, folder)
    return Input(battery, ("battery", fingerprint(battery and vars(battery))))


def _route(entry: Any, folder: Path) -> Input:
    names_a_file = isinstance(entry, str) and ".py" in entry
    route = load(beside(folder, entry)) if names_a_file else plain(entry)
    return Input(route, ("route", fingerprint(route)))


def _labelled(entries: list | dict) -> dict[str, Any]:
    """The entries of an axis under their labels, which are their keys or else their own names."""
    if isinstance(entries, dict):
        return {str(name): entry for name, entry in entries.items()}
    names = [_name_of(entry, number) for number, entry in enumerate(entries)]
    if len(set(names)) < len(names):
        raise InputError(
            f"{', '.join(names)} are not all different; name them, as in {{first: ..., second: ...}}"
        )
    return dict(zip(names, entries, strict=True))


def _name_of(entry: object, number: int) -> str:
    """An entry's text, the name of its function, policy or cluster, or failing those its number on the axis."""
    if isinstance(entry, str | Path):
        return str(entry).rpartition(".py:")[2]
    name = getattr(entry, "__name__", None) or getattr(entry, "name", None)
    return name.rpartition(".py:")[2] if isinstance(name, str) else str(number)


def label(value: object) -> float | str:
    """How results name a value of a parameter: a number as it is, and anything else as text."""
    return plain(value) if isinstance(value, int | float) else str(plain(value))
