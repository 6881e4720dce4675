"""The real data behind the published figures, prepared the same way from anyone's copy.

Files are looked for in the folder that ``WATTBOOK_DATA`` names, into which `fetch` downloads them. Where one is
missing, the `InputError` gives the command that fetches it.
"""

from pathlib import Path

import pandas as pd

from wattbook.core import workload
from wattbook.core.series import DAY
from wattbook.errors import InputError, unknown
from wattbook.inputs.reading import read_workload
from wattbook.paths import data_folder

WAIT_AWHILE_FILES = {"germany": "ger_ci.csv", "france": "fr_ci.csv"}


def find(dataset: str, *patterns: str) -> list[Path]:
    """Find the files of a data set.

    Parameters
    ----------
    dataset : str
        Its folder in the data folder, such as ``"google-2011"``.
    *patterns : str
        Glob patterns within that folder, which are tried in turn.

    Returns
    -------
    list of Path
        The files that match the first pattern to match any, in order of name.
    """
    for pattern in patterns:
        found = sorted((data_folder() / dataset).glob(pattern))
        if found:
            return found
    raise InputError(
        f"{data_folder() / dataset / patterns[0]} is missing: run `wattbook fetch {dataset}`, "
        "or set WATTBOOK_DATA to the folder that holds it"
    )


def google_files(parts: int = 14) -> list[Path]:
    """Find the first parts of `task_events` in Google's 2011 trace.

    Parameters
    ----------
    parts : int, default 14
        How many of the 500 parts. The first 14 cover 19.5 hours.

    Returns
    -------
    list of Path
        The parts, in order.
    """
    return [find("google-2011", f"task_events/part-{part:05}-of-00500.csv*")[0] for part in range(parts)]


def google_tasks(parts: int = 14, cores_per_cpu: float = 32.0) -> pd.DataFrame:
    """Read the tasks that ran once to completion in the first parts of Google's 2011 trace.

    Parameters
    ----------
    parts : int, default 14
        How many of the 500 parts. The first 14 cover 19.5 hours.
    cores_per_cpu : float, default 32
        The cores of the largest machine, of which the trace gives requests as shares. Google does not publish it.

    Returns
    -------
    pandas.DataFrame
        A workload in seconds of the trace, with `job`, `user`, `latency` and `priority`.
    """
    return read_workload(google_files(parts), "google", cores_per_cpu=cores_per_cpu)


def alibaba_files() -> list[Path]:
    """Find `batch_task` of Alibaba's 2018 trace, whole or its first rows.

    Returns
    -------
    list of Path
        The one file.
    """
    return find("alibaba-2018", "batch_task.tar.gz", "batch_task.csv*", "batch_task*.csv*")[:1]


def alibaba_day(rows: int = 50_000, max_instances: int = 100) -> pd.DataFrame:
    """Read a day of tasks from Alibaba's 2018 trace.

    The file is ordered by job, so its first rows are a thin sample of the whole week. Their days 1 to 7 are folded onto
    one day, without the tasks that would run past its end.

    Parameters
    ----------
    rows : int, default 50000
        How many rows to read from the top of the file.
    max_instances : int, default 100
        The most tasks that one row becomes.

    Returns
    -------
    pandas.DataFrame
        A workload in order of submission, with times from 0 to 86,400 s.
    """
    week = read_workload(
        alibaba_files(), "alibaba", start=DAY, end=8 * DAY, rows=rows, max_instances=max_instances
    )
    folded = week.assign(submit=week.submit % DAY)
    late = folded.submit + folded.duration > DAY
    day = folded[~late].sort_values("submit", kind="stable", ignore_index=True)
    core_s = float(folded.duration[late] @ folded.cores[late])
    workload.note_left_out(
        day, "folded onto one day", [("instances that end after the day", late.sum(), core_s)]
    )
    day.attrs["left_out"] = week.attrs["left_out"] + day.attrs["left_out"]
    return day


def gpu_pods_file() -> Path:
    """Find the pods of Alibaba's 2023 GPU trace.

    Returns
    -------
    Path
        A file for `read_workload`.
    """
    return find("gpu", "openb_pod_list_default.csv*")[0]


def gpu_nodes_file() -> Path:
    """Find the nodes of Alibaba's 2023 GPU trace.

    Returns
    -------
    Path
        A file for `draft_cluster`.
    """
    return find("gpu", "openb_node_list_all_node.csv*")[0]


def worldcup_file() -> Path:
    """Find the requests per minute to the 1998 World Cup's web site.

    Returns
    -------
    Path
        A file for `read_series`, of the kind ``"rate"``.
    """
    return find("requests", "worldcup98-per-minute.csv*")[0]


def wind_file() -> Path:
    """Find the ten-minute records of the four turbines at La Haute Borne.

    Returns
    -------
    Path
        The file that `turbine` reads.
    """
    return find("wind", "la-haute-borne-data-2014-2015.csv*")[0]


def turbine(name: str = "R80711") -> pd.DataFrame:
    """Read the power and the wind of one turbine at La Haute Borne.

    Parameters
    ----------
    name : str, default "R80711"
        The turbine, as the file names it.

    Returns
    -------
    pandas.DataFrame
        `power_w` and the wind's `speed` in m/s, every ten minutes of 2014 and 2015 on a UTC index. Gaps, which are
        under 1 % of the time, keep the value before them.
    """
    from wattbook.inputs.timeseries import read_series

    power = read_series(wind_file(), "power", "P_avg", "kW", where=name, max_gap_s=30 * DAY)
    speed = read_series(wind_file(), "other", "Ws_avg", where=name, max_gap_s=30 * DAY)
    return pd.DataFrame({"power_w": power, "speed": speed}).ffill().asfreq("10min", method="ffill")


def wait_awhile_file(region: str) -> Path:
    """Find the carbon intensity that the authors of Let's Wait Awhile computed.

    Parameters
    ----------
    region : {"germany", "france"}
        Whose grid.

    Returns
    -------
    Path
        The file that `wait_awhile_carbon` reads.
    """
    if region not in WAIT_AWHILE_FILES:
        raise unknown("region", region, WAIT_AWHILE_FILES)
    return find("wait-awhile", f"{WAIT_AWHILE_FILES[region]}*")[0]


def wait_awhile_carbon(region: str) -> pd.Series:
    """Read the carbon intensity that the authors of Let's Wait Awhile computed.

    Parameters
    ----------
    region : {"germany", "france"}
        Whose grid. Germany's step is 15 minutes, and France's is 30.

    Returns
    -------
    pandas.Series
        In g/kWh, from 20 December 2019 to 9 January 2021. The files name no time zone, and are read as UTC.
    """
    from wattbook.inputs.timeseries import read_series

    return read_series(wait_awhile_file(region), "carbon")
