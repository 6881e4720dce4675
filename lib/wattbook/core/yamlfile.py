"""Reading a YAML file into a validated record, with errors that name the line."""

import os
import re
from collections.abc import Mapping
from datetime import date
from pathlib import Path
from typing import Any, Self, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError
from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.events import CollectionEndEvent, CollectionStartEvent

from wattbook.errors import InputError, unknown

MAX_BYTES = 20_000_000
MAX_NESTING = 20


class Section(BaseModel):
    """The keys of a file, or of a part of one. It is frozen, and refuses unknown keys and numbers that are not finite."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    def replace(self, **changes: Any) -> Self:
        """Change some values.

        Parameters
        ----------
        **changes
            The new values, under the keys that the file has.

        Returns
        -------
        Self
            A copy, checked as a file would be.
        """
        return build(type(self), {key: getattr(self, key) for key in self.model_fields_set} | changes)


R = TypeVar("R", bound=Section)


def read(model: type[R], path: Path) -> R:
    """Read and validate a file. Relative paths in it are resolved by validators against its folder."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path}: larger than the limit of {MAX_BYTES:,} bytes")
        text = path.read_text(encoding="utf-8-sig")
        _refuse_deep_nesting(text, path)
        return build(model, YAML().load(text), path)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; expected a YAML file saved as UTF-8") from None
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        cause = getattr(error, "problem", None) or str(error).splitlines()[0]
        line = f", line {mark.line + 1}" if mark else ""
        raise InputError(f"{path}{line}: not valid YAML: {cause}") from None


def build(model: type[R], content: object, path: Path | None = None, name: str = "") -> R:
    """Validate parsed content, and turn the most telling complaint into one line."""
    source = str(path or name or model.__name__.lower())
    if not isinstance(content, dict):
        raise InputError(f"{source}: expected YAML with the keys {', '.join(model.model_fields)}")
    try:
        return model.model_validate(content, context=path.parent if path else None)
    except ValidationError as errors:
        # A misspelled key also shows up as a missing one; the misspelling is the cause.
        error = min(errors.errors(), key=lambda error: error["type"] != "extra_forbidden")
    key = ".".join(map(str, error["loc"]))
    place = source + _line(content, error["loc"]) + (f": {key}" if key else "")
    raise InputError(f"{place}: {_cause(model, error)}")


def _cause(model: type[Section], error: Mapping[str, Any]) -> str:
    """One of pydantic's complaints in our own words."""
    if error["type"] == "extra_forbidden":
        wrong = error["loc"][-1]
        schema = model.model_json_schema()
        parts = [schema, *schema.get("$defs", {}).values()]
        keys = dict.fromkeys(key for part in parts for key in part["properties"] if key != wrong)
        return str(unknown("key", wrong, keys))
    if error["type"] == "model_type":
        keys = model.model_json_schema()["$defs"][error["ctx"]["class_name"]]["properties"]
        return f"expected keys and values, as in {{key: 1}}, with keys among {', '.join(keys)}"
    cause = error["msg"].removeprefix("Value error, ")
    if isinstance(error["input"], str | int | float):
        cause += f", not {error['input']!r:.60}"
    return cause


def texts(value: object) -> list[str]:
    """Every text in a value, however deep in lists and mappings. Any of them may name a file."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [text for item in value for text in texts(item)]
    return [value] if isinstance(value, str) and value else []


def plain(value: Any) -> Any:
    """A value without the YAML reader's own types."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    if isinstance(value, date):
        return value.isoformat()
    for kind in (bool, int, float, str):
        if isinstance(value, kind):
            return kind(value)
    return value


def beside(folder: Path, name: Any) -> Any:
    """A file's path from the study's folder, also within a list. A name that is no file there stays a name."""
    if isinstance(name, list):
        return [beside(folder, item) for item in name]
    found = isinstance(name, str | Path) and str(name) and os.path.exists(folder / file_of(name))
    return str((folder / name).absolute()) if found else name


def file_of(name: str | Path) -> Path:
    """A path, without the function in FILE.py:FUNCTION."""
    return Path(re.sub(r"(?<=\.py):\w+$", "", str(name)))


def _line(node: Any, place: tuple[int | str, ...]) -> str:
    """The line of the deepest key along a path that the YAML reader has noted, as a phrase."""
    line = ""
    for key in place:
        lines = getattr(getattr(node, "lc", None), "data", None) or {}
        if key not in lines:
            break
        line = f", line {lines[key][0] + 1}"
        node = node[key]
    return line


def _refuse_deep_nesting(text: str, path: Path) -> None:
    depth = 0
    for event in YAML().parse(text):
        if isinstance(event, CollectionStartEvent):
            depth += 1
        elif isinstance(event, CollectionEndEvent):
            depth -= 1
        if depth > MAX_NESTING:
            raise InputError(f"{path}, line {event.start_mark.line + 1}: nested over {MAX_NESTING} deep")
