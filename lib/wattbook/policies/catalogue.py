"""The built-in policies, a record each."""

import math
from collections.abc import Callable
from typing import Any

from wattbook.engines.event import interface
from wattbook.engines.record import CLUSTER_KEYS, COLUMNS, SLEEP_KEYS, Policy
from wattbook.policies import auto, classic, eats, pcpb

EVENT_HONOURS = frozenset(
    [*COLUMNS, *CLUSTER_KEYS, "queue", "queue_limit", "awake", "ranking", "max_delay_s", "compiled"]
)
SLOT_HONOURS = frozenset(["release", "use", "usage", "awake", *SLEEP_KEYS]) - {"boot_s"}
DEADLINE_HONOURS = frozenset(["awake"])
ESTIMATE = frozenset(["estimate"])
WAKE = {"wake": eats.WAKE}
SIX_HOURS = 21600.0


def _event(name: str, choose: Callable, **more: Any) -> Policy:
    return Policy(name, "event", EVENT_HONOURS, choose, **more)


def _deadline(name: str, shared: bool, voltage: str, **settings: Any) -> Policy:
    return Policy(
        name,
        "deadline",
        DEADLINE_HONOURS,
        rules={"shared": shared, "voltage": voltage},
        settings={"longest_first": False, "work_value": math.inf, "job_value": 0.0} | settings,
        needs=("deadline",),
        foresees="each task's true duration",
    )


def _clairvoyant_of_wind(name: str, aligned: bool, max_delay_s: float) -> Policy:
    return Policy(
        name,
        "slot",
        SLOT_HONOURS,
        rules={"packing": "aligned" if aligned else "first fit", "wind": "known"},
        settings={"machine_w": None, "max_delay_s": max_delay_s},
        needs=("latency",),
        foresees="each task's true use and duration, and three hours of wind",
    )


def _predicting_wind(name: str, packing: str, reads: list[str], **settings: Any) -> Policy:
    return Policy(
        name,
        "slot",
        SLOT_HONOURS | {"forecast"},
        rules={"packing": packing, "wind": "forecast"},
        settings={"machine_w": None} | settings,
        needs=("latency", *reads),
        reads=frozenset(reads),
    )


_RECORDS = [
    _event("auto", auto.auto, reads=ESTIMATE),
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
    _event("eats", eats.eats, settings={"slot_s": 60.0, "classify": True}, reads=ESTIMATE),
    _event("pcpb", pcpb.pcpb),
    _deadline("edf-dvs", shared=False, voltage="dvs"),
    _deadline("edf-max", shared=False, voltage="max"),
    _deadline("edf-min", shared=False, voltage="min"),
    _deadline("pshare-dvs", shared=True, voltage="dvs"),
    _deadline("pshare-max", shared=True, voltage="max"),
    _deadline("pshare-min", shared=True, voltage="min"),
    _deadline("edf-mix", shared=False, voltage="mix", longest_first=True, work_value=0.47, job_value=0.4),
    Policy("original", "slot", SLOT_HONOURS, rules={"packing": "as logged"}, needs=("machine",)),
    Policy(
        "cb",
        "slot",
        SLOT_HONOURS,
        rules={"packing": "first fit"},
        foresees="each task's true use and duration",
    ),
    _clairvoyant_of_wind("cp-a", aligned=False, max_delay_s=math.inf),
    _clairvoyant_of_wind("align-wind", aligned=True, max_delay_s=SIX_HOURS),
    _predicting_wind("n-cp-a", "predicted", ["estimate", "use_estimate"], max_delay_s=math.inf, buffer=0.8),
    _predicting_wind("follow-wind", "by margin", ["use_estimate"], max_delay_s=SIX_HOURS),
]
POLICIES = {record.name: record for record in _RECORDS}
