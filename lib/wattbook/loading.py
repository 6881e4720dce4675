"""Loading the function that ``FILE.py:FUNCTION`` names."""

import importlib
import runpy
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from wattbook import inspecting
from wattbook.errors import InputError, PolicyError, line_in, unknown


def load(source: str, also: type | tuple[type, ...] = ()) -> Any:
    """The function that ``FILE.py:FUNCTION`` names, or the value of a type that is `also` allowed.

    The file is run, and may import the modules beside it.
    """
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
    allowed = [name for name, value in names.items() if callable(value) or isinstance(value, also)]
    if function not in allowed:
        raise unknown(f"function in {file}:", function, allowed)
    return names[function]


@contextmanager
def _importing_beside(file: Path) -> Iterator[None]:
    """Let a file import its neighbours afresh, and then forget them, so that each load sees any edit."""
    folder = file.resolve().parent
    set_aside = _forget_modules_in(folder)
    users_setting = sys.dont_write_bytecode
    sys.path.insert(0, str(folder))
    sys.dont_write_bytecode = True  # cached bytecode misses an edit made within the same second
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        sys.dont_write_bytecode = users_setting
        _forget_modules_in(folder)
        sys.modules.update(set_aside)


def _forget_modules_in(folder: Path) -> dict[str, ModuleType]:
    """Remove from `sys.modules` the user's modules that share a name with one in this folder, and return them."""
    neighbours = {path.stem for path in folder.iterdir() if path.suffix == ".py" or path.is_dir()}
    neighbours.discard("__main__")
    names = [name for name in list(sys.modules) if name.partition(".")[0] in neighbours]
    return {name: sys.modules.pop(name) for name in names if inspecting.is_users(sys.modules[name])}
