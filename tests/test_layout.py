"""Imports point down the list of layers in docs/architecture.md, and one file alone reaches into numba."""

import ast
import re
from pathlib import Path

import pytest

import wattbook
from wattbook import jit

PACKAGE = Path(wattbook.__file__).parent
LAYERS = [
    {"errors", "paths", "progress", "numba_internals", "warmup", "jit", "stopping"},
    {"inspecting", "loading", "calling"},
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


# What any file may use of numba. All of it is in numba's manual.
DOCUMENTED = re.compile(
    r"numba($|\.(njit|typeof|none|u?int\d+|float\d+|boolean|types|typed|config\.DISABLE_JIT)\b"
    r"|\.config$|\.extending($|\.(register_jitable|overload|is_jitted)$))"
)
# Options of numba's compiler, and attributes of its compiled functions, that are not in the manual.
UNDOCUMENTED = {
    "_nrt",
    "_cache",
    "_compile_for_args",
    "disable_compile",
    "get_compile_result",
    "nopython_signatures",
    "overloads",
}


def private_uses_of_numba(source):
    """The modules, attributes and options in some source code that numba may change without notice."""
    names = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names.update(f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Attribute):
            names.update([ast.unparse(node), node.attr])
        elif isinstance(node, ast.keyword) and node.arg:
            names.add(node.arg)
        elif isinstance(node, ast.Constant) and node.value in UNDOCUMENTED:
            names.add(node.value)
    of_numba = {name for name in names if name.split(".")[0] in ("numba", "llvmlite")}
    return {name for name in of_numba if not DOCUMENTED.match(name)} | (names & UNDOCUMENTED)


def test_one_file_alone_uses_numbas_private_interfaces():
    uses = {
        path.relative_to(PACKAGE).as_posix(): private_uses_of_numba(path.read_text(encoding="utf-8"))
        for path in PACKAGE.rglob("*.py")
    }
    assert uses.pop("numba_internals.py")
    assert {file: names for file, names in uses.items() if names} == {}


@pytest.mark.parametrize(
    "source",
    [
        "from numba.core import cgutils",
        "from numba import experimental",
        "from numba.extending import intrinsic",
        "import llvmlite.ir",
        "numba.np.unsafe.ndarray.to_fixed_tuple(values, 2)",
        "numba.config.CACHE_DIR = folder",
        "kernel(function, _nrt=False)",
        "options = {'_nrt': False}",
        "compiled.overloads.values()",
    ],
)
def test_a_private_use_of_numba_is_noticed(source):
    assert private_uses_of_numba(source)


def test_an_edit_to_any_compiled_code_renews_the_cache():
    decorated = re.compile(r"^@(partial\()?(jit\.)?(kernel|jitable|inlined)", re.M)
    compiled = {path for path in PACKAGE.rglob("*.py") if decorated.search(path.read_text(encoding="utf-8"))}
    compiled |= {PACKAGE / "numba_internals.py", PACKAGE / "jit.py", PACKAGE / "calling.py"}
    assert {path.resolve() for path in compiled} <= set(jit.compiled_sources())


def test_every_public_name_loads():
    assert all(getattr(wattbook, name) is not None for name in wattbook.__all__)
    assert all(map(callable, [wattbook.policy, wattbook.study, wattbook.sweep, wattbook.compare]))
