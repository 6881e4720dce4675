"""The work of `wattbook simulate`. Each step takes its own options out of `given`, and those left are the reader's."""

import json
from pathlib import Path
from typing import Any

import click
import pandas as pd

import wattbook as wb
from wattbook import comparison
from wattbook.cli import printing
from wattbook.core import series, storing
from wattbook.core.cluster import Cluster
from wattbook.core.options import OPTIONS
from wattbook.core.site import Sites
from wattbook.engines.record import Policy
from wattbook.errors import InputError
from wattbook.policies.catalogue import ANSWERS
from wattbook.policies.naming import AS_IT_RAN, DEFAULT
from wattbook.runs import RoutedRun, Run

POLICY_SETTINGS = ["control_s", "level"]  # those that have a flag
READER_OPTIONS = ["seed", "timezone"]  # the options of a run that the reader of the log needs too
# The flags that name files of series, each with the name of its series. --power-cap-w is taken by the number.
SERIES_FLAGS = {name.removesuffix("_w"): name for name in series.KINDS}
FORECAST_FLAGS = {f"{name}_forecast": name for name in series.SIGNALS}
FILE_FLAGS = SERIES_FLAGS | FORECAST_FLAGS
GOES_WITH = {"by": "accounts"} | {f"{flag}_option": flag for flag in FILE_FLAGS}
EITHER = [("power_cap", "power_cap_w"), ("sites", "cluster"), ("baseline", "against")]


def run(given: dict[str, Any]) -> None:
    """Read the files, compare the policies, save what was asked for, and print the table."""
    _check_together(given)
    trace = given.pop("trace")
    as_json = given.pop("as_json")
    audits = given.pop("audit")
    adds_always_on = given.pop("baseline")
    baseline = given.pop("against", adds_always_on)
    by = given.pop("by", None)
    outputs = {name: given.pop(name) for name in ("schedule", "accounts") if name in given}
    servers = _servers(given)
    inputs = [trace, *(path for flag in FILE_FLAGS for path in given.get(flag, ()))]
    if isinstance(servers, Sites):
        inputs += servers.files
    _check_outputs(list(outputs.values()), inputs)

    options = _run_options(given)
    policies = _policies(given)
    if isinstance(baseline, str):
        policies, baseline = _with_baseline(policies, baseline)
    if "column" in given:
        given["columns"] = _pairs("--column", given.pop("column"))
    tasks = wb.read_workload(trace, **given)
    runs = comparison.simulate_each(tasks, servers, policies, baseline, options)
    against = comparison.baseline_label(baseline)
    table = comparison.tabulate(runs, against)

    if "accounts" in outputs:
        first = runs[0].until(table.window_end.iloc[0])
        usual_column = "user" if "user" in tasks else "task"
        storing.save_table(first.accounts(by or usual_column), outputs["accounts"])
    if "schedule" in outputs:
        storing.save_table(comparison.placements(runs), outputs["schedule"])
    click.echo(_as_json(table) if as_json else printing.comparison(table, against))
    click.echo(printing.caveats(table, runs, tasks), err=as_json)
    if "accounts" in outputs and len(runs) > 1:
        click.echo(f"The accounts in {outputs['accounts']} are those of {runs[0].policy}.", err=as_json)
    if audits:
        _audit(runs)


def _check_together(given: dict[str, Any]) -> None:
    """Raise if a flag lacks the one that it goes with, or meets one that it excludes."""
    for option, needed in GOES_WITH.items():
        if option in given and needed not in given:
            raise InputError(f"--{option} goes with --{needed}".replace("_", "-"))
    for one, other in EITHER:
        if all(given.get(option, False) is not False for option in (one, other)):
            raise InputError(f"give --{one} or --{other}, but not both".replace("_", "-"))


def _servers(given: dict[str, Any]) -> Cluster | Sites:
    if "sites" in given:
        return wb.read_sites(given.pop("sites"), given.get("timezone"))
    return wb.read_cluster(given.pop("cluster", "eats"))


def _run_options(given: dict[str, Any]) -> dict[str, Any]:
    """The options for `simulate`, with their series read. The time zone reaches it with the workload."""
    options = {"seed": given["seed"]}
    for name in ("battery", "embodied"):
        if name in given:
            options[name] = _numbers(f"--{name}", given.pop(name))
    for flag, name in FILE_FLAGS.items():
        if flag not in given:
            continue
        parts = _read_series(flag, given.pop(flag), given.pop(f"{flag}_option", ()), given.get("timezone"))
        if flag in FORECAST_FLAGS:
            options.setdefault("forecast", {}).update(series.named({name: parts}))
        else:
            options[name] = parts
    for name in [*OPTIONS, *POLICY_SETTINGS]:
        if name in given and name not in READER_OPTIONS:
            options[name] = given.pop(name)
    return options


def _policies(given: dict[str, Any]) -> list[Policy]:
    """The policies with the answers that were added to them. A replay of the log takes none if another policy can."""
    answers = {question: given.pop(question) for question in ANSWERS if question in given}
    policies = [wb.policy(name) for name in given.pop("policy", [DEFAULT])]
    deciding = [own for own in policies if own.engine != "replay"] or policies
    return [wb.policy(own, **answers) if own in deciding else own for own in policies]


def _with_baseline(policies: list[Policy], against: str) -> tuple[list[Policy], str]:
    """The policies with the one that --against names, and that one's label. `compare` adds the log's replay itself."""
    labels = [own.name for own in policies]
    if against in [AS_IT_RAN, *labels]:
        return policies, against
    baseline = wb.policy(against)
    if baseline.name in labels:
        return policies, baseline.name
    return [*policies, baseline], baseline.name


def _as_json(table: pd.DataFrame) -> str:
    rows = table.reset_index().astype(object)
    return json.dumps(rows.where(rows.notna(), None).to_dict("records"), indent=1)


def _audit(runs: list[Run | RoutedRun]) -> None:
    faults = []
    for run in runs:
        for site, own in run.runs.items():
            place = f"{run.policy} at {site}" if site else run.policy
            faults += [f"{place}: {fault}" for fault in wb.audit(own.schedule, own.tasks, own.cluster)]
    if faults:
        raise InputError("\n".join(["the audit failed", *faults]))


def _check_outputs(outputs: list[Path], inputs: list[Path]) -> None:
    """Raise before any work is done if an output has a wrong ending, or would replace another file of the command."""
    taken = [path.resolve() for path in inputs]
    for path in outputs:
        storing.check_table_name(path)
        if path.resolve() in taken or path.resolve().parent in taken:
            raise InputError(f"{path}: it would be written over an input, or among the trace's parts")
        taken.append(path.resolve())


def _pairs(option: str, settings: tuple[str, ...]) -> dict[str, str]:
    """Settings of the form KEY=VALUE, by key."""
    for setting in settings:
        if "=" not in setting:
            raise InputError(f"{option} takes a name and a value joined by =, not {setting!r}")
    return dict(setting.split("=", 1) for setting in settings)


def _numbers(option: str, settings: tuple[str, ...]) -> dict[str, float | str]:
    """Pairs that may be joined by commas, with each value as a number where it is one."""
    parts = tuple(part.strip() for text in settings for part in text.split(","))
    names = [part.partition("=")[0] for part in parts]
    values: dict[str, float | str] = {}
    for name, text in _pairs(option, parts).items():
        if names.count(name) > 1:
            raise InputError(f"{option} has {name} twice; to compare several values, use a study file")
        try:
            values[name] = float(text)
        except ValueError:
            values[name] = text
    return values


def _read_series(
    flag: str, paths: tuple[Path, ...], settings: tuple[str, ...], timezone: str | None
) -> list[pd.Series]:
    """A series from each of a flag's files."""
    from wattbook.inputs.timeseries import read_with_settings

    typed = "--" + flag.replace("_", "-")
    kind = series.KINDS[FILE_FLAGS[flag]]
    for_each_file = _settings_by_file(typed, len(paths), settings)
    try:
        return [
            read_with_settings(path, kind, {"local_timezone": timezone, **own})
            for path, own in zip(paths, for_each_file, strict=True)
        ]
    except InputError as error:
        hint = f" ({typed}-option KEY=VALUE)" if "; set " in str(error) else ""
        raise InputError(f"{error}{hint}") from None


def _settings_by_file(flag: str, count: int, settings: tuple[str, ...]) -> list[dict[str, str]]:
    """The reader's settings for each file. KEY=VALUE is for all, and 2:KEY=VALUE overrides it for the second."""
    for_all = {}
    for_one: dict[str, dict[str, str]] = {str(number): {} for number in range(1, count + 1)}
    for key, value in _pairs(f"{flag}-option", settings).items():
        number, _, name = key.rpartition(":")
        if not number:
            for_all[name] = value
        elif number in for_one:
            for_one[number][name] = value
        else:
            raise InputError(f"{flag}-option {key} is for a file that {flag} does not give")
    return [for_all | own for own in for_one.values()]
