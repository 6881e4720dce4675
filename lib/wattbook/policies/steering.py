"""Answers to `when` and `how_many` that do as they are told while the engine pauses. An agent acts through them."""

from typing import Any

from wattbook.core.hardware import Record, Records
from wattbook.engines.event.books import WHEN
from wattbook.engines.event.interface import State
from wattbook.jit import inlined

# The orders are kept apart from ``state.notes``, which belong to the policy that places the tasks.
SERVERS = 0  # in ``tick.notes``
HOLDING = 0  # in the arguments of `when`


@inlined
def as_told(tick: Record, servers: Records, state: State) -> float:
    """The number of servers that the agent ordered."""
    return tick.notes[SERVERS]


@inlined
def until_released(task: Record, state: State) -> float:
    """While the agent orders it, hold each new task of `latency` class 0 to its limit. The agent may release it sooner."""
    is_holding = state.tally[0].arguments[WHEN, HOLDING] > 0
    if is_holding and task.latency == 0 and not task.asked:
        return task.latest
    return task.now


ANSWERS: dict[str, Any] = {"when": until_released, "how_many": as_told}
