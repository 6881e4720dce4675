"""The built-in policies, a record each."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

from wattbook.engines.event import interface
from wattbook.engines.record import CLUSTER_KEYS, COLUMNS, SLEEP_KEYS, Policy
from wattbook.policies import auto, classic, deadlines, deferral, eats, levels, monitoring, pcpb, wind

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
REPLAY_HONOURS = frozenset([*COLUMNS, *SLEEP_KEYS, "awake", "compiled"])
ESTIMATE = frozenset(["estimate"])
WAKE = {"wake": eats.WAKE}
SIX_HOURS = 21600.0

EDF: dict[str, Callable] = {
    "room": deadlines.edf_room,
    "speed": deadlines.edf_speed,
    "share": deadlines.edf_share,
}
PSHARE: dict[str, Callable] = {
    "room": deadlines.pshare_room,
    "speed": deadlines.pshare_speed,
    "share": deadlines.pshare_share,
}
# Which of the processors' levels, from the lowest up, a policy of the deadline engine may use.
EVERY_LEVEL = slice(None)
TOP_LEVEL = slice(-1, None)
BOTTOM_LEVEL = slice(1)

# The answers that can be added to any policy of the event engine by name, as in ``wb.policy("eats", how_many="pcpb")``.
ANSWERS: dict[str, dict[str, Callable]] = {
    "when": {**deferral.BY_SERIES, "batch": auto.in_batches},
    "how_fast": {"deadline": deadlines.to_deadline, "level": levels.at_level},
    "how_many": {"pcpb": monitoring.by_loss, "autoscale": monitoring.autoscale},
}


def _event(name: str, choose: Callable) -> Policy:
    """A policy of the event engine that has no settings and reads no estimates."""
    return Policy(name, "event", EVENT_HONOURS, functions={"choose": choose})


def _deadline(name: str, functions: Mapping[str, Callable], used: slice, **settings: float) -> Policy:
    """A policy of the deadline engine. Unless the settings say otherwise, it accepts every job that fits."""
    return Policy(
        name,
        "deadline",
        DEADLINE_HONOURS,
        functions=functions,
        rules={"levels": used},
        settings={"longest_first": False, "work_value": math.inf, "job_value": 0.0} | settings,
        needs=("deadline",),
        foresees="each task's true duration",
    )


def _clairvoyant_of_wind(name: str, choose: Callable, order: Callable, **settings: float) -> Policy:
    """A policy of the slot engine that knows its tasks and the wind in advance."""
    return Policy(
        name,
        "slot",
        SLOT_HONOURS,
        functions={"choose": choose, "room": wind.unused_cores},
        rules={"order": order},
        settings={"machine_w": None, **settings},
        needs=("latency",),
        sees=frozenset(["supply"]),
        foresees="each task's true use and duration, and three hours of wind",
    )


def _predicting_wind(
    name: str, choose: Callable, room: Callable, reads: list[str], **settings: float
) -> Policy:
    """A policy of the slot engine that goes by a forecast of the wind, and by the predictions that it `reads`."""
    return Policy(
        name,
        "slot",
        SLOT_HONOURS | {"forecast"},
        functions={"choose": choose, "room": room},
        rules={"order": wind.by_class},
        settings={"machine_w": None, **settings},
        needs=("latency", *reads),
        reads=frozenset(reads),
        sees=frozenset(["supply"]),
    )


_RECORDS = [
    Policy(
        "auto",
        "event",
        EVENT_HONOURS,
        functions={"choose": auto.auto},
        settings={"max_error": auto.MAX_ERROR},
        reads=ESTIMATE,
    ),
    Policy(
        "auto-batch",
        "event",
        EVENT_HONOURS,
        functions={"choose": auto.auto, "when": auto.in_batches},
        settings={"max_error": auto.MAX_ERROR, "batch_s": auto.BATCH_S},
        reads=ESTIMATE,
    ),
    _event("first-fit", interface.first_fit),
    _event("best-fit", classic.best_fit),
    _event("round-robin", classic.round_robin),
    _event("efficient-first", interface.efficient_first),
    Policy(
        "tech-1",
        "event",
        EVENT_HONOURS,
        functions={"choose": eats.tech_1},
        settings={"wake": "random"},
        choices=WAKE,
    ),
    Policy(
        "tech-2",
        "event",
        EVENT_HONOURS,
        functions={"choose": eats.tech_2},
        settings={"wake": "random", "slot_s": 60.0, "spread": False},
        choices=WAKE,
        reads=ESTIMATE,
    ),
    Policy(
        "eats",
        "event",
        EVENT_HONOURS,
        functions={"choose": eats.eats},
        settings={"slot_s": 60.0, "classify": True, "look_ahead": True},
        reads=ESTIMATE,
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
    Policy("as-it-ran", "replay", REPLAY_HONOURS),
    Policy("original", "slot", SLOT_HONOURS, needs=("machine",)),
    Policy(
        "cb",
        "slot",
        SLOT_HONOURS,
        functions={"choose": wind.cb, "room": wind.unused_cores},
        rules={"order": wind.by_class},
        foresees="each task's true use and duration",
    ),
    _clairvoyant_of_wind("cp-a", wind.cp_a, wind.by_class, max_delay_s=math.inf, hold_low=True),
    _clairvoyant_of_wind("align-wind", wind.align_wind, wind.by_class_and_length, max_delay_s=SIX_HOURS),
    _predicting_wind(
        "n-cp-a",
        wind.n_cp_a,
        wind.room_within_buffer,
        reads=["estimate", "use_estimate"],
        max_delay_s=math.inf,
        buffer=0.8,
        hold_low=True,
        count_new=True,
    ),
    _predicting_wind(
        "follow-wind",
        wind.follow_wind,
        wind.room_below_fill,
        reads=["use_estimate"],
        max_delay_s=SIX_HOURS,
    ),
]
POLICIES = {record.name: replace(record, base=record.name) for record in _RECORDS}
