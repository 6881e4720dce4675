"""Imports point down the list of layers in docs/architecture.md."""

import ast
from pathlib import Path

import wattbook

PACKAGE = Path(wattbook.__file__).parent
LAYERS = [
    {"errors", "paths", "progress", "warmup", "jit", "stopping", "inspecting", "loading", "calling"},
    {"power", "cooling", "queueing", "dvs", "battery"},
    {"core"},
    {"inputs"},
    {"forecast"},
    {"evaluation"},
    {"engines"},
    {"policies"},
    {"runs", "lookahead", "one_site", "several_sites", "simulation", "plans", "comparison"},
    {"experiments"},
    {"reporting"},
    {"claims", "teaching"},
    {"cli"},
]
HEIGHT = {name: height for height, names in enumerate(LAYERS) for name in names}
# Conveniences that call a higher layer. Each imports it inside the function, and only when it is used.
ON_DEMAND = {
    ("core/servers.py", "inputs"),  # a cluster file may name a SPECpower report
    ("runs.py", "reporting"),  # a run draws itself
    ("experiments/sweeping.py", "reporting"),  # a sweep draws its results
    ("experiments/studyfile.py", "reporting"),  # a study may name a notebook
    ("experiments/jobs.py", "reporting"),  # and a job then runs it
}


def imports():
    """Each import of ours, as the file, the layer that it imports, and whether it stands at the file's top."""
    for path in PACKAGE.rglob("*.py"):
        tree = ast.parse(path.read_text(encoding="utf-8"))
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "wattbook":
                for name in node.names:
                    layer = f"{node.module}.{name.name}".split(".")[1]
                    yield path.relative_to(PACKAGE), layer, node in tree.body


def test_no_file_imports_a_higher_layer():
    upward = {
        (path.as_posix(), layer, at_top)
        for path, layer, at_top in imports()
        if HEIGHT[layer] > HEIGHT[path.parts[0].removesuffix(".py")]
    }
    assert upward == {(file, layer, False) for file, layer in ON_DEMAND}


def test_every_public_name_loads():
    assert all(getattr(wattbook, name) is not None for name in wattbook.__all__)
    assert all(map(callable, [wattbook.policy, wattbook.study, wattbook.sweep, wattbook.compare]))
