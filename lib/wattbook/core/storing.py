"""Writing results: whole or not at all, and with users' text kept as text."""

import hashlib
import json
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from wattbook.errors import InputError

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path that takes the place of `path` only if the block succeeds."""
    partial = path.with_name(f".{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        os.replace(partial, path)
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror or error}") from None
    finally:
        if partial.exists():
            partial.unlink()


def check_table_name(path: Path) -> None:
    """Raise unless `save_table` can tell the format from the name."""
    if not path.name.lower().endswith((".csv", ".csv.gz", ".parquet")):
        raise InputError(f"{path}: the name must end in .csv, .csv.gz or .parquet")


def save_table(table: pd.DataFrame, path: Path) -> None:
    """Write CSV or Parquet, by the name's ending. A named index becomes columns."""
    check_table_name(path)
    table = table.reset_index() if any(table.index.names) else table
    with replacing(path) as partial:
        if path.suffix.lower() == ".parquet":
            table.to_parquet(partial, index=False)
        else:
            texts = table.select_dtypes(["object", "string", "category"])
            table.assign(**{name: texts[name].map(_inert) for name in texts}).to_csv(partial, index=False)


def _inert(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula, so such text gets an apostrophe."""
    if isinstance(cell, str) and cell.startswith(FORMULA_STARTS):
        is_numbers = cell.strip("-+0123456789.e %to/,") == ""  # such as "-1.5 to 2 %"
        return cell if is_numbers else f"'{cell}"
    return cell


def read_texts(path: Path) -> pd.DataFrame:
    """A CSV file from `save_table`, as text, without the apostrophes that guard it against spreadsheets."""
    table = pd.read_csv(path, dtype=str, keep_default_na=False)
    return table.replace(f"^'(?=[{re.escape(''.join(FORMULA_STARTS))}])", "", regex=True)


def read_json(path: Path) -> dict[str, Any]:
    """The keys and values in a file of ours. There are none if it is missing, damaged or something else."""
    try:
        content = json.loads(path.read_text(encoding="utf-8"))
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, ValueError):
        return {}
    return content if isinstance(content, dict) else {}


def sha256(path: Path) -> str:
    """The checksum of a file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
