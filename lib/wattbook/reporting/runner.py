"""`wattbook reproduce`: run notebooks, and keep each one's results in a folder of its own."""

import json
import logging
import os
import platform
import shutil
import tempfile
import time
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import nbformat
import pandas as pd

from wattbook.core import storing
from wattbook.core.ownership import OwnFiles, in_the_way
from wattbook.errors import unknown
from wattbook.paths import BUNDLED
from wattbook.reporting import article, cards, notebooks, pages

RECORD = "record.json"
OVERVIEW = ["index.html", "scorecard.csv"]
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
    """Run notebooks, and save each one's page, figures, tables and verdicts in a folder of its own.

    Earlier results are replaced only once every notebook has succeeded.

    Parameters
    ----------
    names
        The names of bundled notebooks, such as ``"eats"``, or the paths of your own. By default, the papers'.
    out
        The results folder. Its page `index.html` leads to everything else.
    data
        ``"synthetic"`` or ``"real"``, for the notebooks that have the choice. By default, each notebook's own.
    quick
        Whether to run at a size that only shows that a notebook works. Simulated claims are then `inconclusive`.
    parameters
        Values for the notebooks' parameters, by name. Each goes to the notebooks that have it.

    Returns
    -------
    DataFrame
        The scorecard, with a row for each claim of every notebook that `out` now holds.
    """
    chosen = [notebooks.find(name) for name in names] or notebooks.papers()
    paths = {path.stem: path for path in chosen}
    switches: dict[str, Any] = {}
    if data:
        switches["data"] = data
    if quick:
        switches["quick"] = True
    plans = _plans(paths, parameters or {}, switches)
    out = Path(out).absolute()
    _refuse_to_overwrite(out, paths)
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".unfinished-", dir=out) as staging:
        for name, path in paths.items():
            _run(path, plans[name], Path(staging, name))
        for name in paths:
            _refuse_to_replace(Path(staging, name), out / name)
        for name in paths:
            _install(Path(staging, name), out / name)
    return write_index(out)


def _plans(
    paths: dict[str, Path], given: dict[str, Any], switches: dict[str, Any]
) -> dict[str, dict[str, Any]]:
    """Every parameter of each notebook, checked before anything runs."""
    defaults = {name: notebooks.defaults(path) for name, path in paths.items()}
    known = dict.fromkeys(key for values in defaults.values() for key in values if key != "out_dir")
    for key in given:
        if key not in known:
            raise unknown(f"parameter of {', '.join(paths)}:", key, known)
    wanted = switches | given
    return {
        name: {key: notebooks.typed(key, wanted[key], values[key]) for key in values if key in wanted}
        for name, values in defaults.items()
    }


def _refuse_to_overwrite(out: Path, paths: dict[str, Path]) -> None:
    """Refuse to begin if results would take the place of something that Wattbook did not write."""
    _overview(out).refuse_others(OVERVIEW)
    for name, path in paths.items():
        folder = out / name
        is_empty = folder.is_dir() and not any(folder.iterdir())
        if os.path.lexists(folder) and not is_empty and not _record(folder):
            raise in_the_way(folder)
        if path.resolve().is_relative_to(folder.resolve()):
            raise in_the_way(path)


def _overview(out: Path) -> OwnFiles:
    """The index and the scorecard. Without a list of our files, they are known by how they begin."""

    def recognise(path: Path) -> bool:
        head = path.read_bytes()[:300]
        is_like_ours = b"<title>Wattbook results</title>" in head or head.startswith(
            b"paper,claim,statement,"
        )
        return is_like_ours and bool(records(out))

    return OwnFiles(out, OVERVIEW, recognise)


def _run(path: Path, changed: dict[str, Any], folder: Path) -> None:
    """Run one notebook with these parameters, and fill a new folder with its results and their record."""
    folder.mkdir(parents=True)
    defaults = notebooks.defaults(path)
    began = time.perf_counter()
    placed = {"out_dir": str(folder)} if "out_dir" in defaults else {}
    notebook = notebooks.execute(path, changed | placed, progress=True)
    notebooks.forget_the_run(notebook)
    nbformat.write(notebook, folder / path.name)
    (folder / f"{path.stem}.html").write_text(pages.report(notebook, path.stem), encoding="utf-8")
    contents = storing.read_json(folder / "contents.json")
    (folder / "contents.json").unlink(missing_ok=True)
    _compare_with_published(path.stem, contents.get("inputs", {}))
    record = {
        "format": 1,
        **article.heading(notebook),
        "parameters": {key: value for key, value in (defaults | changed).items() if key != "out_dir"},
        "versions": {"python": platform.python_version()} | {name: version(name) for name in PACKAGES},
        "seconds": round(time.perf_counter() - began, 1),
        "files": sorted(file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file()),
    }
    (folder / RECORD).write_text(
        json.dumps(record | contents, indent=1, default=str) + "\n", encoding="utf-8"
    )


def _compare_with_published(notebook: str, inputs: dict[str, dict[str, Any]]) -> None:
    """Note in each real input's record whether its numbers are those behind the published figures."""
    published = storing.read_json(BUNDLED / "published.json").get(notebook, {})
    for name, found in inputs.items():
        if found["files"] and name in published:
            found["as_published"] = found["numbers_sha256"] == published[name]
            verb = "matches" if found["as_published"] else "differs from"
            log.warning("%s: the %s input %s the one behind the published figures", notebook, name, verb)


def _record(folder: Path) -> dict[str, Any]:
    """The record of the results in a folder. It is empty if there is none, or if it is another program's."""
    record = storing.read_json(folder / RECORD)
    versions = record.get("versions")
    is_ours = isinstance(versions, dict) and "wattbook" in versions and isinstance(record.get("files"), list)
    return record if is_ours else {}


def _made(folder: Path) -> set[str]:
    """The files in a folder that its record says a run made, apart from any that the user has replaced by a link."""
    names = {name for name in _record(folder).get("files", []) if not Path(name).is_absolute()}
    return {name for name in names if ".." not in Path(name).parts and not (folder / name).is_symlink()}


def _refuse_to_replace(new: Path, target: Path) -> None:
    """Refuse to install a run's files over any that the earlier run did not make."""
    for name in sorted(_made(new) - _made(target)):
        if os.path.lexists(target / name):
            raise in_the_way(target / name)


def _install(new: Path, target: Path) -> None:
    """Replace an earlier run's files one by one, which leaves alone whatever else the user keeps among them."""
    earlier = _made(target)
    # Until all are in place the record lists both runs' files, so that an interrupt leaves them ours.
    both = _record(new) | {"files": sorted(earlier | _made(new))}
    with storing.replacing(target / RECORD) as partial:
        partial.write_text(json.dumps(both), encoding="utf-8")
    for name in earlier - _made(new):
        (target / name).unlink(missing_ok=True)
    for name in [*_made(new), RECORD]:
        with storing.replacing(target / name) as partial:
            shutil.copyfile(new / name, partial)


def records(out: Path) -> dict[str, dict[str, Any]]:
    """The record of each notebook whose results are in a folder."""
    folders = (path.parent for path in sorted(out.glob(f"[!.]*/{RECORD}")))
    found = {folder.name: _record(folder) for folder in folders}
    return {name: record for name, record in found.items() if record}


def rows_of(folder: Path) -> pd.DataFrame:
    """A notebook's claims, whose `kind` is empty, and its other findings. Columns that its files lack are empty."""
    files = [folder / "claims.csv", folder / "findings.csv"]
    tables = [storing.read_texts(file) for file in files if file.exists()]
    rows = pd.concat(tables or [pd.DataFrame()], ignore_index=True)
    return rows.reindex(columns=[*cards.COLUMNS, "kind"]).astype("str").fillna("")


def write_index(out: Path) -> pd.DataFrame:
    """Gather the claims of every notebook in a folder into scorecard.csv and index.html."""
    runs = records(out)
    rows = {name: rows_of(out / name) for name in runs}
    claims = [
        own.assign(link=own.link.where(own.link == "", f"{name}/" + own.link))[own.kind == ""]
        for name, own in rows.items()
    ]
    scorecard = pd.concat(claims, ignore_index=True)[cards.COLUMNS]
    page = pages.index(runs, rows)
    overview = _overview(out)
    with overview.writing("scorecard.csv") as partial:
        storing.save_table(scorecard, partial)
    with overview.writing("index.html") as partial:
        partial.write_text(page, encoding="utf-8")
    return scorecard
