import re
import tomllib
from pathlib import Path

from ruamel.yaml import YAML

ROOT = Path(__file__).parent.parent
CONDA_NAMES = {
    "matplotlib-base": "matplotlib",
    "seaborn-base": "seaborn",
    "pytorch-cpu": "torch",
    "dask-core": "dask",
}
BUILD_TOOLS = ("python=", "pip", "hatchling", "editables")


def test_conda_and_pip_install_the_same_packages():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    pip = {
        *project["dependencies"],
        *(need for extra in project["optional-dependencies"].values() for need in extra),
    }
    conda = [
        need
        for need in YAML().load(ROOT / "environment.yml")["dependencies"]
        if not need.startswith(BUILD_TOOLS)
    ]
    assert {
        re.sub(r"^[\w.-]+", lambda name: CONDA_NAMES.get(name[0], name[0]), need) for need in conda
    } == pip
