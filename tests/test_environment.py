import os
import re
import subprocess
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


def test_make_does_not_take_a_conda_folder_for_the_program():
    def recipe(*words):
        environment = os.environ | {"CONDA": "/usr/share/miniconda", "MAKEFLAGS": ""}
        command = ["make", "--dry-run", "--always-make", ".venv/.ready", *words]
        return subprocess.check_output(command, cwd=ROOT, env=environment, text=True)

    assert "miniconda" not in recipe()
    assert "-m venv" in recipe("CONDA=")
