"""A run of the event engine that an agent steers from tick to tick, in training and in comparisons alike."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from wattbook.core import workload
from wattbook.core.cluster import Cluster
from wattbook.core.schedule import Schedule
from wattbook.engines.event import heap
from wattbook.engines.event.books import WHEN
from wattbook.engines.event.events import Simulation
from wattbook.engines.event.heap import Heap
from wattbook.engines.record import Policy
from wattbook.errors import InputError
from wattbook.experiments.learning import observing
from wattbook.experiments.learning.binding import call
from wattbook.experiments.learning.observing import Observer
from wattbook.jit import inlined
from wattbook.policies import naming, steering


@dataclass(frozen=True)
class Steering:
    """How an agent meets the engine.

    Attributes
    ----------
    series
        The names of the series that it sees.
    placing_sees
        Those that the policy which places the tasks looks at.
    overtime_s
        As in `make_env`.
    act
        A trained agent, as a function from observation to action. None during training.
    """

    series: list[str]
    placing_sees: frozenset[str]
    overtime_s: float
    act: Callable[[np.ndarray], ArrayLike] | None = None

    def policy(self, placing: Policy, max_delay_s: float) -> Policy:
        """The placing policy, with `when` and `how_many` left to the agent."""
        steered = naming.policy(placing, **steering.ANSWERS)
        sees = steered.sees | (set(self.series) - {"weather"})
        return replace(
            steered,
            name="agent",
            rules={"agent": self},
            settings={**steered.settings, "max_delay_s": max_delay_s},
            sees=sees,
            honours=steered.honours | {"forecast"} if sees else steered.honours,
        )

    def simulation(self, tasks: pd.DataFrame, cluster: Cluster, policy: Policy, **options: Any) -> Simulation:
        """The engine before its first tick. It prepares only the series that the placing policy needs."""
        every = options.get("given", {})
        given = {name: values for name, values in every.items() if name in self.placing_sees}
        max_delay_s = policy.settings["max_delay_s"]
        check_seconds("max_delay_s", max_delay_s)
        options = options | {"given": given, "max_delay_s": max_delay_s}
        return Simulation(tasks, cluster, policy, **options)

    def limits(
        self, tasks: pd.DataFrame, cluster: Cluster, policy: Policy, **options: Any
    ) -> tuple[int, float]:
        """The tick from which no task starts any more, and the most seconds that an episode can last.

        They go by a run with every server awake and nothing held, capped or turned away. Under a power cap they also
        allow for the placing policy's own run, since idle servers would use up the cap.
        """
        unhindered = options | {"queue_limit": None, "power_cap_w": None}
        simulation = self.simulation(tasks, cluster, policy, **unhindered)
        assert simulation.control is not None
        simulation.control.tick["notes"][0, steering.SERVERS] = cluster.size
        simulation.advance()
        origin = simulation.fleet.state.origin
        last_start = _last_start(simulation)
        if options.get("power_cap_w") is not None:
            own = {name: rule for name, rule in policy.functions.items() if name not in steering.ANSWERS}
            alone = replace(policy, functions=own)
            capped = self.simulation(tasks, cluster, alone, **options | {"queue_limit": None})
            capped.advance()
            last_start = max(last_start, _last_start(capped))
        open_s = last_start - origin + policy.settings["max_delay_s"] + self.overtime_s
        control_s = policy.settings["control_s"]
        closing_tick = math.floor(round(open_s, 3) / control_s) + 1

        slowest = cluster.hardware().servers.speed.min()
        if "how_fast" in policy.functions:
            slowest *= simulation.control.speeds.min()
        columns = simulation.tasks
        run_s = np.minimum(columns.duration / slowest, columns.timeout)[columns.arrivals]
        longest_s = closing_tick * control_s + run_s.max(initial=0)
        return closing_tick, float(max(longest_s, columns.submit.max(initial=origin) - origin))

    def schedule(
        self,
        tasks: pd.DataFrame,
        cluster: Cluster,
        policy: Policy,
        around: dict[str, pd.Series],
        **options: Any,
    ) -> Schedule:
        """Let the trained agent act until the run is over. `around` has the run's series, by name."""
        assert self.act is not None
        for name in self.series:
            if name not in around:
                raise InputError(f"{policy.name} sees the {name} in its environment, so give {name} here too")
        closing_tick, longest_s = self.limits(tasks, cluster, policy, **options)
        start = workload.first_submission(tasks)
        watched = {name: around[name] for name in self.series}
        observer = observing.prepare(cluster, watched, options.get("forecast", {}), start, start + longest_s)
        simulation = self.simulation(tasks, cluster, policy, **options)
        episode = Episode(simulation, observer, len(observing.names(self.series)), closing_tick)
        while not episode.is_over:
            episode.step(self.act(episode.observation()))
            if episode.is_closing:
                episode.close()
        return simulation.schedule()


def _last_start(simulation: Simulation) -> float:
    starts = simulation.books.start[: simulation.books.progress[0].rows]
    return starts.max(initial=simulation.fleet.state.origin)


def check_seconds(name: str, value: float) -> None:
    """Raise unless the option is a time with which an episode can end."""
    if isinstance(value, bool) or not (isinstance(value, Real) and 0 <= float(value) < np.inf):
        raise InputError(f"for an agent, {name} must be finite seconds, zero or more, not {value!r:.60}")


class Episode:
    """A simulation that is paused at a tick, or is over.

    Attributes
    ----------
    number, now
        The present tick's number, and its time in seconds. Once the episode is over, `now` is when it ended.
    closing_tick
        At this tick, the tasks that have not started are given up. Those that are running go on to their ends.
    """

    def __init__(self, simulation: Simulation, observer: Observer, size: int, closing_tick: int) -> None:
        control = simulation.control
        assert control is not None
        self.simulation = simulation
        self.observer = observer.afresh()
        self.size = size
        self.closing_tick = closing_tick
        self.ticks = control.tick
        self.held = control.held
        self.cores = np.array(simulation.asked_for[:, 0], float)
        self.origin = simulation.fleet.state.origin
        self.now = self.origin
        self.control_s = float(control.tick[0].step_s)
        self.servers = len(simulation.fleet.servers)
        self.number = 0
        # Plain views of single fields, since finding a record's field by name takes as long as a step may.
        self._orders = control.tick["notes"][0]
        self._arguments = simulation.fleet.state.tally["arguments"][0, WHEN]
        self._last_busy = control.timer["last_busy"]
        self._held_cores = self.observer.notes["held_cores"]
        self.is_over = simulation.advance(self.now) is None

    def observation(self) -> np.ndarray:
        """What the agent sees now. It must be taken once before each step."""
        seen = np.empty(self.size, np.float32)
        call(observing.observe, self.ticks, self.held, self.cores, self.observer, seen)
        return seen

    def step(self, action: ArrayLike) -> None:
        """Do as the agent says, and run to the next tick or to the end."""
        awake_share, released_share = _shares_in(action)
        self._orders[steering.SERVERS] = round(awake_share * self.servers)
        self._arguments[steering.HOLDING] = released_share < 1
        # Without this, the engine would give up on an idle cluster before the closing tick.
        self._last_busy[0] = self.now
        if released_share > 0 and self._held_cores[0] > 0:
            cores = released_share * self._held_cores[0] if released_share < 1 else np.inf
            call(_release, self.held, self.cores, cores, self.now)

        self.number += 1
        next_tick = self.origin + self.number * self.control_s
        self.is_over = self.simulation.advance(next_tick) is None
        if self.is_over:
            self._end()
        else:
            self.now = next_tick

    @property
    def is_closing(self) -> bool:
        """Whether it is time to `close`."""
        return self.number == self.closing_tick and not self.is_over

    def close(self) -> None:
        """Give up the tasks that still wait. If none is running either, that is the end."""
        heap.clear(self.held)
        heap.clear(self.simulation.books.queue)
        self.ticks.waiting_cores = 0.0
        is_running = self.simulation.books.progress[0].rows > self.simulation.fleet.state.tally[0].finished
        if not is_running:
            self.simulation.advance()
            self._end()

    def _end(self) -> None:
        self.is_over = True
        self.now = max(self.now, self.simulation.last_end())
        self.ticks.now = self.now
        self.ticks.busy_cores = 0.0
        self.ticks.waiting_cores = 0.0
        self.ticks.awake = self.simulation.fleet.state.tally.awake


def _shares_in(action: ArrayLike) -> tuple[float, float]:
    """An action's two numbers, moved from between -1 and 1 to between 0 and 1. Any beyond count as the nearer end."""
    try:
        values = np.asarray(action)
    except (TypeError, ValueError):
        values = np.zeros(0)
    if values.shape != (2,) or values.dtype.kind not in "fiu":
        raise InputError(
            f"an action is two numbers from -1 to 1, for the servers awake and the work released, not {action!r:.60}"
        )
    awake, released = values.tolist()
    if math.isnan(awake) or math.isnan(released):
        raise InputError(
            f"an action cannot hold NaN, as in {action!r:.60}; the agent's training may have diverged"
        )
    return min(max((awake + 1) / 2, 0.0), 1.0), min(max((released + 1) / 2, 0.0), 1.0)


def _release(held: Heap, cores: np.ndarray, wanted_cores: float, now: float) -> None:
    """Release the held tasks that are nearest their limits, until their cores come as close as they can to those wanted.

    They go back into the heap, due now, and the engine then takes them out itself.
    """
    before = heap.size(held)
    while heap.size(held) and cores[heap.least(held)] / 2 <= wanted_cores:
        wanted_cores -= cores[heap.least(held)]
        _set_aside(held)
    for place in range(heap.size(held) + 1, before + 1):
        heap.push(held, now, held.items[place])


@inlined
def _set_aside(held: Heap) -> None:
    """Move the first task to the place that the heap gives up as it shrinks."""
    task = heap.pop(held)
    held.items[heap.size(held) + 1] = task
