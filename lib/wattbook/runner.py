"""`wattbook reproduce`: run notebooks, and keep each one's results in a folder of its own."""

import json
import logging
import platform
import shutil
import tempfile
import time
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from wattbook import claims, notebooks, storing
from wattbook.errors import InputError, unknown
from wattbook.paths import BUNDLED, PACKAGE

RECORD = "record.json"
PACKAGES = [
    "wattbook",
    "numpy",
    "scipy",
    "pandas",
    "numba",
    "pyarrow",
    "matplotlib",
    "scikit-learn",
    "torch",
    "papermill",
]
log = logging.getLogger("wattbook")


def reproduce(
    names: Iterable[str] = (),
    out: str | Path = "results",
    data: str | None = None,
    quick: bool = False,
    parameters: dict[str, Any] | None = None,
) -> pd.DataFrame:
    """Run notebooks, by default the papers', and return the scorecard of all that `out` now holds.

    Earlier results are replaced only once every notebook has succeeded.
    """
    paths = {path.stem: path for path in [notebooks.find(name) for name in names] or notebooks.papers()}
    switches: dict[str, Any] = ({"data": data} if data else {}) | ({"quick": True} if quick else {})
    plans, out = _plans(paths, parameters or {}, switches), Path(out).absolute()
    _refuse_to_overwrite(out, paths)
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".unfinished-", dir=out) as staging:
        for name, path in paths.items():
            _run(path, plans[name], Path(staging, "new", name))
        for name in paths:
            _swap(Path(staging, "new", name), out / name, Path(staging, name))
    return write_index(out)


def _plans(
    paths: dict[str, Path], given: dict[str, Any], switches: dict[str, Any]
) -> dict[str, dict[str, Any]]:
    """Every parameter of each notebook, checked before anything runs."""
    defaults = {name: notebooks.defaults(path) for name, path in paths.items()}
    known = dict.fromkeys(key for values in defaults.values() for key in values if key != "out_dir")
    if strange := [key for key in given if key not in known]:
        raise unknown(f"parameter of {', '.join(paths)}:", strange[0], known)
    wanted = switches | given
    return {
        name: {key: notebooks.typed(key, wanted[key], values[key]) for key in values if key in wanted}
        for name, values in defaults.items()
    }


def _refuse_to_overwrite(out: Path, paths: dict[str, Path]) -> None:
    ours = any(out.glob(f"*/{RECORD}"))
    taken = [out / name for name in paths if (out / name).exists() and not (out / name / RECORD).exists()]
    taken += [out / name for name in ("index.html", "scorecard.csv") if (out / name).exists() and not ours]
    taken += [path for name, path in paths.items() if path.resolve().is_relative_to((out / name).resolve())]
    if taken or out.is_file():
        raise InputError(f"{(taken or [out])[0]} is in the way of the results; choose another --out")


def _run(path: Path, changed: dict[str, Any], folder: Path) -> None:
    folder.mkdir(parents=True)
    defaults, began = notebooks.defaults(path), time.perf_counter()
    placed = {"out_dir": str(folder)} if "out_dir" in defaults else {}
    notebooks.execute(path, folder / path.name, changed | placed, progress=True)
    contents = _read(folder / "contents.json")
    (folder / "contents.json").unlink(missing_ok=True)
    published = _read(BUNDLED / "published.json").get(path.stem, {})
    for name, found in contents.get("inputs", {}).items():
        if found["files"] and name in published:
            found["as_published"] = found["numbers_sha256"] == published[name]
            verb = "matches" if found["as_published"] else "differs from"
            log.warning("%s: the %s input %s the one behind the published figures", path.stem, name, verb)
    record = {
        "format": 1,
        "parameters": {key: value for key, value in (defaults | changed).items() if key != "out_dir"},
        "versions": {"python": platform.python_version()} | {name: version(name) for name in PACKAGES},
        "seconds": round(time.perf_counter() - began, 1),
        "files": sorted(file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file()),
    }
    (folder / RECORD).write_text(
        json.dumps(record | contents, indent=1, default=str) + "\n", encoding="utf-8"
    )


def _read(path: Path) -> dict[str, Any]:
    return json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}


def _swap(new: Path, target: Path, old: Path) -> None:
    """Put a finished folder in place, carrying over any file that the user added to the earlier one."""
    if target.exists():
        made = {target / name for name in [RECORD, *_read(target / RECORD)["files"]]}
        for file in (file for file in target.rglob("*") if file.is_file() and file not in made):
            if not (kept := new / file.relative_to(target)).exists():
                kept.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(file, kept)
        target.rename(old)
    try:
        new.rename(target)
    finally:
        if old.exists() and not target.exists():
            old.rename(target)


def records(out: Path) -> dict[str, dict[str, Any]]:
    """The record of each notebook whose results are in a folder."""
    return {path.parent.name: _read(path) for path in sorted(out.glob(f"*/{RECORD}"))}


def write_index(out: Path) -> pd.DataFrame:
    """Gather the claims of every notebook in a folder into scorecard.csv and index.html."""
    runs = records(out)
    files = [out / name / "claims.csv" for name in runs]
    tables = [pd.read_csv(file, dtype=str, keep_default_na=False) for file in files if file.exists()]
    scorecard = pd.concat(tables or [pd.DataFrame(columns=claims.COLUMNS)], ignore_index=True)
    storing.save_table(scorecard, out / "scorecard.csv")
    template = jinja2.Template((PACKAGE / "index.html.j2").read_text(encoding="utf-8"), autoescape=True)
    with storing.replacing(out / "index.html") as partial:
        partial.write_text(
            template.render(runs=runs, scorecard=claims.styled(scorecard).to_html()), encoding="utf-8"
        )
    return scorecard
