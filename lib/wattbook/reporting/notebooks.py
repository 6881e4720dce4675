"""Finding notebooks, checking their parameters, and running one with papermill."""

import ast
import math
import sys
import warnings
from datetime import date
from pathlib import Path
from typing import Any

import nbformat
from ruamel.yaml import YAML, YAMLError

from wattbook.errors import InputError, unknown
from wattbook.paths import NOTEBOOKS

WIDGET = "application/vnd.jupyter.widget-view+json"
TYPE_NAMES = {int: "an integer", float: "a number", bool: "true or false"}


def bundled() -> dict[str, Path]:
    """The notebooks that run in batch, by name."""
    return {path.stem: path for path in [*papers(), *sorted(NOTEBOOKS.glob("*.ipynb"))]}


def papers() -> list[Path]:
    """The notebooks that reproduce a paper."""
    return sorted((NOTEBOOKS / "papers").glob("*.ipynb"))


def find(name: str) -> Path:
    """A notebook by its path, or a bundled one by its name."""
    if Path(name).suffix == ".ipynb" and Path(name).is_file():
        return Path(name).absolute()
    stem = name.lower().removeprefix("papers/").removesuffix(".ipynb")
    if stem not in bundled():
        raise unknown("notebook", name, bundled())
    return bundled()[stem]


def defaults(path: Path) -> dict[str, Any]:
    """The plain values assigned in the cell tagged `parameters`."""
    try:
        cells = nbformat.read(path, 4).cells
        source = "\n".join(cell.source for cell in cells if "parameters" in cell.metadata.get("tags", []))
        statements = ast.parse(source).body
    except (ValueError, SyntaxError, AttributeError, nbformat.ValidationError) as error:
        raise InputError(
            f"{path}: not a notebook with a readable parameters cell: {str(error)[:100]}"
        ) from None
    found = {}
    for statement in statements:
        match statement:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
                try:
                    found[name] = ast.literal_eval(value)
                except ValueError:
                    found[name] = None  # computed, so any type is accepted
    return found


def typed(name: str, value: Any, default: Any) -> Any:
    """A parameter, perhaps given as text, in the type of its default."""
    if isinstance(value, str) and not isinstance(default, str):
        try:
            value = YAML(typ="safe", pure=True).load(value)
        except YAMLError:
            raise InputError(f"the parameter {name} cannot be read from {value!r}") from None
    value = _dates_as_text(value)
    if isinstance(default, list | tuple) and isinstance(value, list | tuple):
        return [typed(name, item, default[0] if default else None) for item in value]
    if type(default) is float and type(value) is int:
        return float(value)
    if type(default) is int and type(value) is float and value.is_integer():
        return int(value)
    is_nan = isinstance(value, float) and math.isnan(value)
    if default is not None and (type(value) is not type(default) or is_nan):
        kind = TYPE_NAMES.get(type(default), "a list or text")
        raise InputError(f"the parameter {name} must be {kind}, such as {default!r}, not {value!r}")
    return value


def _dates_as_text(value: Any) -> Any:
    """YAML reads 2024-01-01 as a date, which papermill cannot write into a cell."""
    if isinstance(value, dict):
        return {_dates_as_text(key): _dates_as_text(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_dates_as_text(item) for item in value]
    return value.isoformat() if isinstance(value, date) else value


def execute(path: Path, parameters: dict[str, Any], progress: bool = False) -> nbformat.NotebookNode:
    """Run a notebook in this environment's own kernel, and return it with its outputs. `progress` shows a bar."""
    import papermill
    from jupyter_client.kernelspec import KernelSpecManager
    from jupyter_client.manager import AsyncKernelManager
    from nbclient.exceptions import DeadKernelError

    class OwnKernel(AsyncKernelManager):
        def _kernel_spec_manager_default(self) -> KernelSpecManager:
            return KernelSpecManager(kernel_dirs=[])  # so a user's `python3` kernel cannot take over

    bar = {"desc": path.stem, "file": sys.stderr, "mininterval": 0.5 if sys.stderr.isatty() else 15}
    with warnings.catch_warnings(action="ignore"):
        try:
            notebook = papermill.execute_notebook(
                _verbatim(path),
                None,
                parameters,
                kernel_name="python3",
                language="python",
                kernel_manager_class=OwnKernel,
                progress_bar=bar if progress else False,
                request_save_on_cell_execute=False,
                store_widget_state=False,
                extra_arguments=["--log-level=ERROR"],
            )
        except papermill.PapermillExecutionError as error:
            raise InputError(
                f"{path.stem} failed in cell [{error.exec_count}]: {error.ename}: {error.evalue}"
            ) from None
        except DeadKernelError:
            raise InputError(f"{path.stem}: the kernel died; it may have run out of memory") from None
        # papermill returns as if all were well after an interrupt or an exit.
        if any(cell.metadata.papermill.status != "completed" for cell in notebook.cells):
            raise InputError(f"{path.stem} was stopped before its last cell")
    return notebook


def forget_the_run(notebook: nbformat.NotebookNode) -> None:
    """Take out what meant something only during the run: its temporary folder, and the widgets of its kernel."""
    notebook.metadata.papermill.parameters.pop("out_dir", None)
    for cell in notebook.cells:
        if "injected-parameters" in cell.metadata.get("tags", []):
            lines = cell.source.splitlines()[1:]
            given = [line for line in lines if not line.startswith("out_dir = ")]
            cell.source = "\n".join(["# Set for this run", *given]) if given else ""
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if WIDGET not in output.get("data", {})]


def _verbatim(path: Path) -> str:
    """papermill fills in {names} in a path."""
    return str(path).replace("{", "{{").replace("}", "}}")
