"""Downloading real data sets from their publishers."""

import logging
import os
import sys
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pooch

from wattbook import storing
from wattbook.errors import InputError, unknown
from wattbook.paths import BUNDLED, data_folder

log = logging.getLogger("wattbook")


def catalogue() -> dict[str, dict[str, Any]]:
    """The data sets that can be fetched, with their addresses and terms."""
    return tomllib.loads((BUNDLED / "downloads.toml").read_text(encoding="utf-8"))


def fetch(names: Iterable[str] = (), parts: int | None = None) -> list[Path]:
    """Download data sets, by default all but the very large, into the data folder. Whole files are kept.

    ``WATTBOOK_MIRROR`` names an address that serves the data folder's layout, to use in the publishers' place.
    """
    known = catalogue()
    names = list(names) or [name for name, entry in known.items() if not entry.get("large")]
    if strange := [name for name in names if name not in known]:
        raise unknown("data set", strange[0], known)
    pooch.get_logger().setLevel(logging.ERROR)
    paths = []
    for name in names:
        entry = known[name]
        log.warning("%s: %s. Terms: %s", name, entry["about"], entry["terms"])
        count = (parts or entry["parts"]) if "parts" in entry else 1
        paths += [_download(name, entry, part) for part in range(count)]
    return paths


def _download(name: str, entry: dict[str, Any], part: int) -> Path:
    file = f"{entry.get('folder', name)}/{entry['file'].format(part=part)}"
    path, mirror = data_folder() / file, os.environ.get("WATTBOOK_MIRROR")
    url = f"{mirror.rstrip('/')}/{file}" if mirror else entry["url"].format(part=part)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        downloader = pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), timeout=60, chunk_size=1 << 16)
        pooch.retrieve(url, entry.get("sha256"), path.name, path.parent, downloader=downloader)
    except ValueError:
        raise InputError(f"{url} does not have the publisher's checksum, so it was not kept") from None
    except OSError as error:
        raise InputError(f"could not fetch {url} to {path}: {error}") from None
    log.warning("  %s  sha256 %s", file, storing.sha256(path))
    return path
