"""Naming a policy: a built-in with its settings, a function, or ``FILE.py:FUNCTION``."""

import importlib
import logging
import runpy
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from wattbook.engines import inspecting
from wattbook.engines.record import Policy
from wattbook.errors import InputError, PolicyError, line_in, unknown
from wattbook.policies.catalogue import ESTIMATE, EVENT_HONOURS, POLICIES

DEFAULT = "auto"
NUMBER = int | float | np.integer | np.floating | np.bool_
PolicyLike = str | Callable | Policy


def policy(source: PolicyLike, name: str = "", **settings: Any) -> Policy:
    """A policy, optionally renamed or with other settings: ``policy("tech-1", wake="efficient")``.

    Parameters
    ----------
    source
        A built-in's name, a function of ``(task, servers, state)``, ``"FILE.py:FUNCTION"``, or a policy.
    name
        What results call it. By default a built-in's name shows the settings that were changed.
    settings
        Numbers, by name. A function takes them as further parameters, as in
        ``def fullest(task, servers, state, below=4)``.
    """
    record = _record(source)
    if settings:
        record = _with_settings(record, settings)
    return replace(record, name=name) if name else record


def _record(source: PolicyLike) -> Policy:
    if isinstance(source, Policy):
        return source
    if isinstance(source, str) and ".py" in source:
        source = load(source)
    if callable(source):
        return _of_function(getattr(source, "py_func", source))
    key = str(source).lower().replace("_", "-")
    if key not in POLICIES:
        raise unknown("policy", source, POLICIES)
    return POLICIES[key]


def _of_function(choose: Callable) -> Policy:
    name = getattr(choose, "__name__", "policy")
    for record in POLICIES.values():
        if record.choose is choose:
            return replace(record, name=name)
    defaults = {
        setting: _checked(setting, default, name)
        for setting, default in inspecting.parameters(choose).items()
        if isinstance(default, NUMBER)
    }
    # `busy_until` is made from the estimates of the tasks on a server.
    reads_estimates = not inspecting.fields_read(choose).isdisjoint(["estimate", "busy_until"])
    reads = ESTIMATE if reads_estimates else frozenset()
    return Policy(name, "event", EVENT_HONOURS, choose, settings=defaults, reads=reads)


def _with_settings(record: Policy, given: dict[str, Any]) -> Policy:
    built_in = _built_in(record)
    if built_in is not None:
        known = list(record.settings)
    elif "settings" in inspecting.fields_read(record.choose):
        known = list(given)  # it reads ``state.settings``, so any name will do
        if known != sorted(known):
            logging.getLogger("wattbook").warning(
                "%s: state.settings is in alphabetical order: %s", record.name, ", ".join(sorted(known))
            )
    else:
        known = list(inspecting.parameters(record.choose))
    settings = dict(record.settings)
    for setting, value in given.items():
        if setting not in known:
            raise unknown(f"setting of {record.name}:", setting, known)
        if setting in record.choices:
            if not isinstance(value, str) or value not in record.choices[setting]:
                raise unknown(f"value of {setting}:", value, record.choices[setting])
            settings[setting] = value
        elif value is None and built_in is not None:
            settings[setting] = built_in.settings[setting]
        else:
            settings[setting] = _checked(setting, value, record.name)
    if built_in is None:
        return replace(record, settings=settings)
    if not settings.get("slot_s", 1) > 0:
        raise InputError(f"the setting slot_s of {record.name} must be above zero, not {settings['slot_s']}")
    renamed = record.name != _describe(built_in, record.settings)
    return replace(record, settings=settings, name=record.name if renamed else _describe(built_in, settings))


def _built_in(record: Policy) -> Policy | None:
    """The built-in that a record was made from, if any."""
    alike = (
        other for other in POLICIES.values() if other.choose is record.choose and other.rules == record.rules
    )
    return next(alike, None)


def _checked(setting: str, value: Any, owner: str) -> float:
    if not isinstance(value, NUMBER) or np.isnan(float(value)):
        raise InputError(f"the setting {setting} of {owner} must be a number, not {value!r:.40}")
    return value.item() if isinstance(value, np.generic) else value


def _describe(built_in: Policy, settings: Mapping[str, Any]) -> str:
    changed = {name: value for name, value in settings.items() if value != built_in.settings[name]}
    return with_settings_shown(built_in.name, changed)


def with_settings_shown(name: str, settings: Mapping[str, Any]) -> str:
    """A label such as ``tech-1 (wake=table)``."""
    shown = ", ".join(f"{setting}={value}" for setting, value in settings.items())
    return f"{name} ({shown})" if shown else name


def load(source: str) -> Callable:
    """The function that ``FILE.py:FUNCTION`` names. The file is run, and may import the modules beside it."""
    file, _, function = source.rpartition(":")
    if not file.endswith(".py"):
        raise InputError(f"{source}: name the function too, as FILE.py:FUNCTION")
    if not Path(file).is_file():
        raise InputError(f"{file}: no such file")
    try:
        with _importing_beside(Path(file)):
            names = runpy.run_path(file)
    except Exception as error:
        raise PolicyError(f"{file}{line_in(file, error)}: {type(error).__name__}: {error}") from None
    if not callable(names.get(function)):
        raise unknown(f"function in {file}:", function, [n for n, value in names.items() if callable(value)])
    return names[function]


@contextmanager
def _importing_beside(file: Path) -> Iterator[None]:
    """Let a file import its neighbours afresh, and then forget them, so that each load sees any edit."""
    folder = file.resolve().parent
    set_aside = _forget_modules_in(folder)
    writes_bytecode = not sys.dont_write_bytecode
    sys.path.insert(0, str(folder))
    sys.dont_write_bytecode = True  # cached bytecode misses an edit made within the same second
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        sys.dont_write_bytecode = not writes_bytecode
        _forget_modules_in(folder)
        sys.modules.update(set_aside)


def _forget_modules_in(folder: Path) -> dict[str, Any]:
    """Take the user's modules that are named like a folder's out of `sys.modules`, and return them."""
    neighbours = {path.stem for path in folder.iterdir() if path.suffix == ".py" or path.is_dir()} - {
        "__main__"
    }
    names = [name for name in list(sys.modules) if name.partition(".")[0] in neighbours]
    return {name: sys.modules.pop(name) for name in names if inspecting.is_users(sys.modules[name])}
