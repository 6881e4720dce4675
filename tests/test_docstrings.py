"""The examples in the library's docstrings print what they say, and the public ones describe every parameter."""

import doctest
import importlib
import inspect
import re

import pytest

import wattbook as wb
from wattbook.paths import PACKAGE

MODULES = [
    ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts)
    for file in sorted(PACKAGE.rglob("*.py"))
    if ">>>" in file.read_text(encoding="utf-8")
]


@pytest.mark.parametrize("name", MODULES)
def test_the_examples_of_a_module(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS
    found = doctest.testmod(importlib.import_module(name), optionflags=flags)
    assert found.attempted > 0
    assert found.failed == 0


def public_functions():
    """Each public function and method, by the name that users type."""
    for name in wb.__all__:
        found = getattr(wb, name)
        if inspect.ismodule(found):
            own = [key for key, value in vars(found).items() if inspect.getmodule(value) is found]
            members = {f"{name}.{key}": getattr(found, key) for key in getattr(found, "__all__", own)}
        elif inspect.isclass(found):
            members = {f"{name}.{key}": value for key, value in vars(found).items()}
        else:
            members = {name: found}
        for full_name, member in members.items():
            function = getattr(member, "py_func", member)
            is_ours = inspect.isfunction(function) and function.__module__.startswith("wattbook")
            if is_ours and "._" not in full_name:
                yield full_name, function


def test_every_public_function_describes_its_parameters():
    lacking = {}
    for name, function in public_functions():
        text = inspect.getdoc(function) or ""
        entries = re.findall(r"^[*\\]*(\w+(?:, \w+)*)(?: :.*)?\n    ", text, re.MULTILINE)
        described = {"self", *", ".join(entries).split(", ")}
        missing = set(inspect.signature(function).parameters) - described
        if missing or not text:
            lacking[name] = missing
    assert lacking == {}
    assert {"simulate", "power.fan", "Run.accounts"} <= dict(public_functions()).keys()
