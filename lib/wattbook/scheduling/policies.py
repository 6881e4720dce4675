"""Naming a policy: a built-in with its settings, a function, or ``FILE.py:FUNCTION``."""

import runpy
import traceback
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import pandas as pd

from wattbook.errors import InputError, PolicyError, unknown
from wattbook.scheduling import auto, classic, eats, interface, pcpb

DEFAULT = "auto"
# Each built-in's function, and its settings with their defaults in the order that the function reads them.
BUILT_IN: dict[str, tuple[Callable, dict[str, Any]]] = {
    "auto": (auto.auto, {}),
    "first-fit": (interface.first_fit, {}),
    "best-fit": (classic.best_fit, {}),
    "round-robin": (classic.round_robin, {}),
    "efficient-first": (interface.efficient_first, {}),
    "tech-1": (eats.tech_1, {"wake": "random"}),
    "tech-2": (eats.tech_2, {"wake": "random", "slot_s": 60.0, "spread": False}),
    "eats": (eats.eats, {"slot_s": 60.0, "classify": True}),
    "pcpb": (pcpb.pcpb, {}),
}
# Policies that have a kernel of their own: its module, and what the name fixes there.
OWN_KERNEL: dict[str, tuple[str, dict[str, Any]]] = {
    f"{name}-{voltage}": ("deadlines", {"shared": name == "pshare", "voltage": voltage})
    for name in ("edf", "pshare")
    for voltage in ("dvs", "max", "min")
}
OWN_KERNEL |= {name: ("wind", {"method": name}) for name in ("original", "cb", "cp-a", "n-cp-a")}
OWN_KERNEL["edf-mix"] = (
    "deadlines",
    {"shared": False, "voltage": "mix", "longest_first": True, "work_value": 0.47, "job_value": 0.4},
)
OWN_KERNEL |= {
    name: ("wind", {"method": name, "max_delay_s": 21600.0}) for name in ("follow-wind", "align-wind")
}
BLIND = [
    interface.first_fit,
    classic.best_fit,
    classic.round_robin,
    interface.efficient_first,
    eats.tech_1,
    pcpb.pcpb,
]


@dataclass(frozen=True)
class Policy:
    """A `choose` function with the name that results show, and the numbers in its ``state.settings``.

    With `own_kernel`, the function makes the whole schedule from tasks and a cluster.
    """

    name: str
    choose: Callable
    settings: tuple[float, ...] = ()
    own_kernel: bool = False


PolicyLike = str | Callable | Policy


def policy(source: PolicyLike, name: str = "", **settings: Any) -> Policy:
    """A policy, optionally renamed or with other settings: ``policy("tech-1", wake="efficient")``."""
    if isinstance(source, Policy) and not settings:
        return replace(source, name=name or source.name)
    if isinstance(source, str) and ".py" in source:
        source = _load(source)
    if callable(source):
        choose = getattr(source, "py_func", source)
        given = next((tuple(map(_number, d.items())) for f, d in BUILT_IN.values() if f is choose), ())
        return Policy(
            name or getattr(choose, "__name__", "policy"),
            choose,
            tuple(map(_number, settings.items())) or given,
        )
    key = str(source).lower().replace("_", "-")
    if key in OWN_KERNEL:
        module, fixed = OWN_KERNEL[key]
        make = partial(import_module(f"wattbook.scheduling.{module}").schedule, **fixed | settings)
        return Policy(name or key, make, own_kernel=True)
    if key not in BUILT_IN:
        raise unknown("policy", source, [*BUILT_IN, *OWN_KERNEL])
    choose, defaults = BUILT_IN[key]
    if strange := settings.keys() - defaults.keys():
        raise unknown(f"setting of {key}:", strange.pop(), defaults or ["none"])
    changed = ", ".join(
        f"{setting}={value}" for setting, value in settings.items() if value != defaults[setting]
    )
    name = name or (f"{key} ({changed})" if changed else key)
    return Policy(name, choose, tuple(map(_number, (defaults | settings).items())))


def is_clairvoyant(tasks: pd.DataFrame, policy: Policy) -> bool:
    """Whether the policy knows the future, or may have read a true duration in place of a missing estimate."""
    if policy.own_kernel:
        return getattr(policy.choose, "keywords", {}).get("method") not in (
            "original",
            "n-cp-a",
            "follow-wind",
        )
    return policy.choose not in BLIND and ("estimate" not in tasks or bool(tasks["estimate"].isna().any()))


def _number(setting: tuple[str, Any]) -> float:
    name, value = setting
    if name == "wake" and isinstance(value, str):
        if value not in eats.WAKE:
            raise unknown("way to wake", value, eats.WAKE)
        return eats.WAKE.index(value)
    if isinstance(value, str) or (name == "slot_s" and not value > 0):
        raise InputError(f"the setting {name} cannot be {value!r}")
    return float(value)


def _load(source: str) -> Callable:
    file, _, function = source.rpartition(":")
    if not file.endswith(".py"):
        raise InputError(f"{source}: name the function too, as FILE.py:FUNCTION")
    if not Path(file).is_file():
        raise InputError(f"{file}: no such file")
    try:
        names = runpy.run_path(file)
    except Exception as error:
        raise PolicyError(f"{file}{line_in(file, error)}: {type(error).__name__}: {error}") from None
    if not callable(names.get(function)):
        raise unknown(f"function in {file}:", function, [n for n, value in names.items() if callable(value)])
    return names[function]


def line_in(file: str, error: BaseException) -> str:
    """The last line of a file that an error passed through, as a phrase."""
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
    return f", line {lines[-1]}" if lines else ""
