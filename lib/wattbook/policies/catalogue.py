"""The built-in policies, a record each."""

import math
from collections.abc import Callable
from typing import Any

from wattbook.engines.event import interface
from wattbook.engines.record import CLUSTER_KEYS, COLUMNS, SLEEP_KEYS, Policy
from wattbook.policies import auto, classic, deadlines, deferral, eats, levels, monitoring, pcpb, phases, wind

EVENT_HONOURS = frozenset(
    [
        *COLUMNS,
        *CLUSTER_KEYS,
        "queue",
        "queue_limit",
        "awake",
        "ranking",
        "max_delay_s",
        "power_cap_w",
        "compiled",
    ]
)
SLOT_HONOURS = frozenset(["release", "use", "usage", "awake", "compiled", *SLEEP_KEYS]) - {"boot_s"}
DEADLINE_HONOURS = frozenset(["awake", "compiled"])
ESTIMATE = frozenset(["estimate"])
AUTO = {"max_error": auto.MAX_ERROR}
WAKE = {"wake": eats.WAKE}
SIX_HOURS = 21600.0

EDF = {"room": deadlines.edf_room, "speed": deadlines.edf_speed, "share": deadlines.edf_share}
PSHARE = {"room": deadlines.pshare_room, "speed": deadlines.pshare_speed, "share": deadlines.pshare_share}
EVERY_LEVEL, TOP_LEVEL, BOTTOM_LEVEL = slice(None), slice(-1, None), slice(1)

# The answers that can be added to any policy of the event engine by name, as in ``wb.policy("eats", how_many="pcpb")``.
ANSWERS: dict[str, dict[str, Callable]] = {
    "when": {**deferral.BY_SERIES, "batch": auto.in_batches},
    "how_fast": {"deadline": deadlines.to_deadline, "level": levels.at_level},
    "how_many": {"pcpb": monitoring.by_loss, "autoscale": monitoring.autoscale},
}


def _event(name: str, choose: Callable, **more: Any) -> Policy:
    return Policy(name, "event", EVENT_HONOURS, {"choose": choose}, base=name, **more)


def _deadline(name: str, functions: dict[str, Any], used: slice, **settings: Any) -> Policy:
    return Policy(
        name,
        "deadline",
        DEADLINE_HONOURS,
        functions,
        base=name,
        rules={"levels": used, "phase_of": phases.phase_of},
        settings={"longest_first": False, "work_value": math.inf, "job_value": 0.0} | settings,
        needs=("deadline",),
        foresees="each task's true duration",
    )


def _clairvoyant_of_wind(name: str, choose: Callable, order: Callable, **settings: Any) -> Policy:
    return Policy(
        name,
        "slot",
        SLOT_HONOURS,
        {"choose": choose, "room": wind.unused_cores},
        base=name,
        rules={"order": order},
        settings={"machine_w": None} | settings,
        needs=("latency",),
        sees=frozenset(["supply"]),
        foresees="each task's true use and duration, and three hours of wind",
    )


def _predicting_wind(
    name: str, choose: Callable, room: Callable, order: Callable, reads: list[str], **settings: Any
) -> Policy:
    return Policy(
        name,
        "slot",
        SLOT_HONOURS | {"forecast"},
        {"choose": choose, "room": room},
        base=name,
        rules={"order": order},
        settings={"machine_w": None} | settings,
        needs=("latency", *reads),
        reads=frozenset(reads),
        sees=frozenset(["supply"]),
    )


_RECORDS = [
    _event("auto", auto.auto, settings=AUTO, reads=ESTIMATE),
    Policy(
        "auto-batch",
        "event",
        EVENT_HONOURS,
        {"choose": auto.auto, "when": auto.in_batches},
        base="auto-batch",
        settings=AUTO | {"batch_s": auto.BATCH_S},
        reads=ESTIMATE,
    ),
    _event("first-fit", interface.first_fit),
    _event("best-fit", classic.best_fit),
    _event("round-robin", classic.round_robin),
    _event("efficient-first", interface.efficient_first),
    _event("tech-1", eats.tech_1, settings={"wake": "random"}, choices=WAKE),
    _event(
        "tech-2",
        eats.tech_2,
        settings={"wake": "random", "slot_s": 60.0, "spread": False},
        choices=WAKE,
        reads=ESTIMATE,
    ),
    _event(
        "eats", eats.eats, settings={"slot_s": 60.0, "classify": True, "look_ahead": True}, reads=ESTIMATE
    ),
    _event("pcpb", pcpb.pcpb),
    _deadline("edf-dvs", EDF, EVERY_LEVEL),
    _deadline("edf-max", EDF, TOP_LEVEL),
    _deadline("edf-min", EDF, BOTTOM_LEVEL),
    _deadline("pshare-dvs", PSHARE, EVERY_LEVEL),
    _deadline("pshare-max", PSHARE, TOP_LEVEL),
    _deadline("pshare-min", PSHARE, BOTTOM_LEVEL),
    _deadline(
        "edf-mix",
        EDF | {"speed": deadlines.mixed_speed},
        EVERY_LEVEL,
        longest_first=True,
        work_value=0.47,
        job_value=0.4,
    ),
    Policy("as-it-ran", "replay", frozenset([*COLUMNS, *SLEEP_KEYS, "awake", "compiled"]), base="as-it-ran"),
    Policy("original", "slot", SLOT_HONOURS, base="original", needs=("machine",)),
    Policy(
        "cb",
        "slot",
        SLOT_HONOURS,
        {"choose": wind.cb, "room": wind.unused_cores},
        base="cb",
        rules={"order": wind.by_class},
        foresees="each task's true use and duration",
    ),
    _clairvoyant_of_wind("cp-a", wind.cp_a, wind.by_class, max_delay_s=math.inf, hold_low=True),
    _clairvoyant_of_wind("align-wind", wind.align_wind, wind.by_class_and_length, max_delay_s=SIX_HOURS),
    _predicting_wind(
        "n-cp-a",
        wind.n_cp_a,
        wind.room_within_buffer,
        wind.by_class,
        ["estimate", "use_estimate"],
        max_delay_s=math.inf,
        buffer=0.8,
        hold_low=True,
        count_new=True,
    ),
    _predicting_wind(
        "follow-wind",
        wind.follow_wind,
        wind.room_below_fill,
        wind.by_class,
        ["use_estimate"],
        max_delay_s=SIX_HOURS,
    ),
]
POLICIES = {record.name: record for record in _RECORDS}
