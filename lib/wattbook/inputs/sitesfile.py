"""Reading several sites, each a cluster with its own series and battery."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import pandas as pd
from pydantic import Field

from wattbook.core import series, site, yamlfile
from wattbook.core.cluster import Cluster, ClusterLike, read_cluster
from wattbook.core.options import SITE_OPTIONS
from wattbook.core.site import Battery, Embodied, Sites
from wattbook.core.yamlfile import beside, plain
from wattbook.errors import InputError, about, unknown

MAX_SITES = 1000
KEYS = ["cluster", *SITE_OPTIONS, "forecast", "power_cap_w"]
# A series, a table of forecasts, or a list of series to add up.
GivenSeries: TypeAlias = "pd.Series | pd.DataFrame | list[GivenSeries]"


class _File(yamlfile.Section):
    sites: Annotated[dict[str | int, dict[str, Any]], Field(min_length=1, max_length=MAX_SITES)]


def read_sites(source: str | Path | Mapping[str, Any], timezone: str | None = None) -> Sites:
    """Read several sites, to give to `simulate` or `compare` in place of a cluster.

    Parameters
    ----------
    source : str, Path or dict
        A dict from each site's name to its keys, or a YAML file that has the same under ``sites``. A site needs a
        `cluster`. It may have `carbon`, `price`, `supply`, `weather`, `battery`, `embodied`, `forecast` and
        `power_cap_w`, as `simulate` takes them. A series may also be a file, or a dict of a `file` and options of
        `read_series`. Files that a YAML file names are looked for beside it.
    timezone : str, optional
        The zone of series files that state none. By default it is the run's.

    Returns
    -------
    Sites
        Its `clusters` and `options` are dicts by the name of the site.

    Examples
    --------
    >>> import wattbook as wb
    >>> cluster = {"servers": [{"count": 10, "cores": 32, "idle_w": 100, "peak_w": 300}]}
    >>> carbon = wb.generate_site("france", days=7).carbon
    >>> sites = wb.read_sites({"paris": {"cluster": cluster, "carbon": carbon}, "spare": {"cluster": cluster}})
    >>> list(sites.clusters)
    ['paris', 'spare']
    """
    if isinstance(source, Mapping):
        given = source["sites"] if source.keys() == {"sites"} else source
        if isinstance(given, str | Path):
            return read_sites(given, timezone)
        return sites_in(yamlfile.build(_File, {"sites": given}, name="read_sites").sites, Path(), timezone)
    path = Path(source).expanduser()
    content = yamlfile.read(_File, path)
    with about(path):
        return sites_in(content.sites, path.parent, timezone)


def read_cluster_or_sites(source: ClusterLike | Sites) -> Cluster | Sites:
    """What `simulate` takes as its cluster."""
    if isinstance(source, Sites):
        return source
    if isinstance(source, dict) and "sites" in source:
        return read_sites(source)
    return read_cluster(source)


def sites_in(given: Mapping[Any, Any], folder: Path, timezone: str | None) -> Sites:
    """Sites from their keys, with files looked for in a folder."""
    clusters = {}
    options = {}
    for name, keys in given.items():
        with about(f"site {name}"):
            clusters[str(name)], options[str(name)] = _site(plain(keys), folder, timezone)
    named = (beside(folder, text) for text in yamlfile.texts(given))
    return Sites(clusters, options, tuple(Path(name) for name in named if os.path.isfile(name)))


def _site(keys: object, folder: Path, timezone: str | None) -> tuple[Cluster, dict[str, Any]]:
    """One site's cluster, and its options for `simulate`."""
    if not isinstance(keys, dict) or "cluster" not in keys:
        raise InputError("it needs a cluster")
    options: dict[str, Any] = {}
    for key, given in keys.items():
        if key not in KEYS:
            raise unknown("key", key, KEYS)
        if given is None or key == "cluster":
            continue
        if key == "battery":
            options[key] = battery_in(given, folder)
        elif key == "embodied":
            options[key] = site.record(Embodied, given)
        elif key == "power_cap_w" and isinstance(given, int | float):
            options[key] = given
        elif key == "forecast":
            options[key] = forecasts_in(given, folder, timezone)
        else:
            options[key] = series_in(key, given, folder, timezone)
    return read_cluster(beside(folder, keys["cluster"])), options


def battery_in(given: object, folder: Path) -> Battery | None:
    """A battery from its keys in a file. A dispatch of the user's is looked for in the folder."""
    if isinstance(given, dict) and ".py" in str(given.get("dispatch")):
        given = given | {"dispatch": beside(folder, given["dispatch"])}
    return site.record(Battery, plain(given))


def forecasts_in(given: object, folder: Path, timezone: str | None) -> dict[str, GivenSeries]:
    """Forecasts by the name of their series."""
    if not isinstance(given, dict):
        raise InputError("give forecast by series, as in {carbon: forecast.csv}")
    return {name: series_in(name, own, folder, timezone) for name, own in given.items()}


def series_in(name: str, given: object, folder: Path, timezone: str | None) -> GivenSeries:
    """The series of this name from a file, from a dict of a `file` and its options, or from a list of those."""
    from wattbook.inputs.timeseries import read_with_settings

    if name not in [*series.NAMES, *series.KINDS]:
        raise unknown("series", name, series.NAMES)
    if isinstance(given, list):
        return [series_in(name, part, folder, timezone) for part in given]
    if isinstance(given, pd.Series | pd.DataFrame):
        return given
    options = plain(given) if isinstance(given, dict) else {"file": given}
    if not isinstance(options.get("file"), str | os.PathLike):
        raise InputError(f"{name} must be a file, or have the key file, not {given!r:.60}")
    path = beside(folder, options.pop("file"))
    return read_with_settings(path, series.KINDS.get(name, name), {"local_timezone": timezone} | options)
