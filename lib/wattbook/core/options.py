"""The options of a run. `simulate`, `compare`, the command line, study files and sites files all go by this table."""

from typing import Literal, NamedTuple


class Option(NamedTuple):
    """What the rest of Wattbook needs to know of one keyword of `simulate`, which describes it.

    Attributes
    ----------
    concerns
        ``"site"`` if it describes what surrounds the cluster, ``"clock"`` if it places the run in time, and
        ``"scheduling"`` if a policy may or may not honour it. ``"run"`` is for the rest.
    series_kind
        If it can be a series, the kind that `read_series` reads its file as.
    is_study_parameter
        Whether a study file may list values of it under ``parameters``.
    """

    concerns: Literal["site", "clock", "scheduling", "run"]
    series_kind: str | None = None
    is_study_parameter: bool = False


OPTIONS = {
    "carbon": Option("site", series_kind="carbon"),
    "price": Option("site", series_kind="price"),
    "supply": Option("site", series_kind="power"),
    "weather": Option("site", series_kind="temperature"),
    "battery": Option("site"),
    "embodied": Option("site"),
    "route": Option("run"),
    "start_at": Option("clock", is_study_parameter=True),
    "window": Option("clock"),
    "timezone": Option("clock"),
    "seed": Option("run"),
    "queue": Option("scheduling", is_study_parameter=True),
    "queue_limit": Option("scheduling", is_study_parameter=True),
    "awake": Option("scheduling", is_study_parameter=True),
    "ranking": Option("scheduling"),
    "max_delay_s": Option("scheduling", is_study_parameter=True),
    "power_cap_w": Option("scheduling", series_kind="power", is_study_parameter=True),
    "forecast": Option("scheduling"),
    "compiled": Option("scheduling"),
}

SITE_OPTIONS = [name for name, option in OPTIONS.items() if option.concerns == "site"]
CLOCK_OPTIONS = [name for name, option in OPTIONS.items() if option.concerns == "clock"]
SCHEDULING_OPTIONS = [name for name, option in OPTIONS.items() if option.concerns == "scheduling"]
STUDY_PARAMETERS = [name for name, option in OPTIONS.items() if option.is_study_parameter]
# The options that apply to a finished schedule too. A forecast does, since a battery may plan by it.
METERING_OPTIONS = [*SITE_OPTIONS, *CLOCK_OPTIONS, "forecast"]
