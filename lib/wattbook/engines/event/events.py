"""From a workload, a cluster and a policy to a schedule: the plain Python front of the event engine."""

from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from wattbook import calling, inspecting, jit, progress, stopping
from wattbook.core import placement, workload
from wattbook.core.cluster import Cluster, remembered
from wattbook.core.hardware import CORES, GPUS, RESOURCES, Record, copy_of
from wattbook.core.schedule import Schedule
from wattbook.core.series import DAY
from wattbook.engines import assembling, compiling
from wattbook.engines.event import (
    asking,
    backfilling,
    booking,
    capping,
    controlling,
    heap,
    interface,
    preparing,
)
from wattbook.engines.event import books as status
from wattbook.engines.event.books import ALL, open_books
from wattbook.engines.event.fleet import STINT, Fleet
from wattbook.engines.event.indexes import RANKING, SERVER_AT
from wattbook.engines.record import QUESTIONS, Policy
from wattbook.errors import InputError, PolicyError, unknown
from wattbook.forecast import signals

QUEUES = ["fifo", "priority", "easy"]
QUICK = 5_000_000  # tasks times servers that any built-in gets through in a fraction of a second
FEW_SERVERS = 500  # up to so many, copying their state is much quicker than preparing it
MAX_TICKS = 100_000_000
WRITABLE = ["label", "tag", "pick", "planned_start"]  # the fields that a policy may set


def schedule(tasks: pd.DataFrame, cluster: Cluster, policy: Policy, **options: Any) -> Schedule:
    """Run the engine to its end. `wattbook.simulate` describes the options."""
    simulation = Simulation(tasks, cluster, policy, **options)
    simulation.advance()
    return simulation.schedule()


class Simulation:
    """A run of the event engine, which can pause at a tick of `how_many` and then go on.

    `given` and `forecast` hold series by name. `wattbook.simulate` describes the other options.
    """

    def __init__(
        self,
        tasks: pd.DataFrame,
        cluster: Cluster,
        policy: Policy,
        *,
        queue: str = "fifo",
        queue_limit: int | None = None,
        awake: str | pd.DataFrame | None = None,
        ranking: ArrayLike | None = None,
        max_delay_s: float = np.inf,
        power_cap_w: float | pd.Series | None = None,
        weather: pd.Series | None = None,
        given: dict[str, pd.Series] | None = None,
        forecast: dict[str, Any] | None = None,
        seed: int = 0,
        compiled: bool = True,
    ) -> None:
        _check_options(queue, queue_limit, max_delay_s)
        self.usage = workload.demand(tasks)
        _check_questions(policy, tasks, self.usage, cluster, awake)
        compiling.check(policy, interface.FIELDS, WRITABLE)
        self.policy = policy
        self.given = given or {}
        self.forecast = forecast or {}
        self.queue_limit = len(tasks) if queue_limit is None else min(int(queue_limit), len(tasks))

        self.asked_for = placement.requests(tasks, cluster)
        self.tasks, may_use = preparing.columns(
            tasks, self.asked_for, cluster, queue, _draws(policy, seed), max_delay_s
        )
        rows = int(self.tasks.parts.sum())
        workload.refuse_too_many(rows, "the workload, with a task for each server that a job spans")

        self.plan = preparing.plan("on-demand" if awake is None else awake, cluster.size)
        boots = int(np.diff(self.plan.counts, prepend=0).clip(0).sum()) if len(self.plan.counts) else 0
        self.fleet = self._new_fleet(tasks, cluster, ranking, rows, boots)
        always_awake = isinstance(awake, str) and awake == "always"
        self.control: controlling.Control | None = None
        self._prepare_control(cluster, may_use[:, ALL], rows, always_awake, power_cap_w, weather)
        keeps_speeds = "how_fast" in policy.functions or cluster.has_speeds
        self.books = open_books(self.tasks, may_use, rows, cluster.size, boots, keeps_speeds)
        self.easy = None
        if queue == "easy":
            self.easy = backfilling.prepare(policy.choose, self.fleet.servers, self.books)
        if self.given:
            self._prepare_first_news(max_delay_s)

        self.compiled = compiled and not jit.DISABLED
        self.engine = self._engine()
        self._note_quick_calls()

    def _new_fleet(
        self, tasks: pd.DataFrame, cluster: Cluster, ranking: ArrayLike | None, rows: int, boots: int
    ) -> Fleet:
        """The servers before the first event, for a run with so many placements and planned boots."""
        settings = list(self.policy.numbers().values())
        servers, state = _at_outset(cluster, settings, workload.first_submission(tasks))
        state.tally["arguments"] = compiling.arguments_of(self.policy)
        if "estimate" in tasks and (self.tasks.estimate != self.tasks.duration).any():
            state.tally["doubt"] = interface.DOUBT
        on_demand = not len(self.plan.times) and "how_many" not in self.policy.functions
        _set_up_scaling(on_demand, ranking, servers, state)
        stints = np.empty(rows if on_demand else boots, STINT).view(np.recarray)
        return Fleet(servers, state, stints, np.zeros(1, np.int64), heap.empty(len(servers)))

    def _prepare_control(
        self,
        cluster: Cluster,
        pools: np.ndarray,
        rows: int,
        always_awake: bool,
        power_cap_w: float | pd.Series | None,
        weather: pd.Series | None,
    ) -> None:
        """Set up the further questions, the calendar and the cap, if the run needs any. `pools` are by partition."""
        policy = self.policy
        is_capped = power_cap_w is not None
        needs_control = bool(self.given) or is_capped or len(policy.functions) > 1
        keeps_calendar = (needs_control or bool(policy.users_functions())) and _reads_calendar(policy)
        if not (needs_control or keeps_calendar):
            return
        if keeps_calendar:
            state = booking.with_calendar(
                self.fleet.state, self.tasks, pools, cluster.hardware(), always_awake
            )
            self.fleet = self.fleet._replace(state=state)
        origin = self.fleet.state.origin
        control_s = policy.settings["control_s"] if "how_many" in policy.functions else np.inf
        cap = capping.prepare(power_cap_w, weather, cluster, origin)
        count = len(self.tasks.submit)
        self.control = controlling.prepare(cluster, count, rows, origin, control_s, keeps_calendar, cap)
        if is_capped:
            slows = "how_fast" in policy.functions
            could_start = capping.could_start(self.tasks, pools, cluster, cap, always_awake, slows)
            self.tasks = preparing.only(self.tasks, could_start)
        # `advance` uses these views at every tick. They are far quicker to reach than a record's fields.
        self._pause_at = self.control.timer["pause_at"]
        self._next_tick = self.control.timer["next_tick"]
        self._tick = self.control.tick[0]

    def _prepare_first_news(self, max_delay_s: float) -> None:
        """Forecast the series for as long as the run is likely to last."""
        origin = self.fleet.state.origin
        wait_s = max_delay_s if max_delay_s < np.inf else DAY
        last_start = self.tasks.release.max(initial=origin) + wait_s
        self._prepare_news(origin, last_start + self.tasks.duration.max(initial=0) + DAY)

    def _note_quick_calls(self) -> None:
        """Note which calls of the engine surely end at once: a small, plain run, or a step of up to two ticks.

        Those are not made stoppable, since that takes a tenth of a small run's time.
        """
        is_ours = not self.policy.users_functions()
        is_small = len(self.tasks.submit) * len(self.fleet.servers) <= QUICK
        self._is_quick = is_ours and is_small and self.easy is None and self.control is None
        has_quick_ticks = is_ours and "how_many" in self.policy.functions
        self._quick_s = 2 * self.policy.settings["control_s"] if has_quick_ticks else -np.inf

    def advance(self, until: float = np.inf) -> np.record | None:
        """Run up to the first tick from `until` on, and return that tick before it is answered. None at the end.

        During the pause, ``fleet.state.notes`` and the tick's own `notes` may be changed, to steer the policy.
        """
        is_quick = self._is_quick
        if self.control is not None:
            self._pause_at[0] = until
            is_quick = until < np.inf and until - self._next_tick[0] < self._quick_s
        outcome = self._run(is_quick)
        while outcome in (status.FULL, status.OUT_OF_NEWS):
            if outcome == status.FULL:
                self._make_room()
            elif self.control is not None:  # forecast as far ahead again as the run has lasted
                now = self.control.timer[0].news_until
                self._prepare_news(now, now + (now - self.fleet.state.origin))
            outcome = self._run(is_quick)
        if outcome == status.PAUSED and self.control is not None:
            return self._tick
        if outcome != status.DONE:
            raise self._fault(outcome)
        return None

    def schedule(self) -> Schedule:
        """What has been decided so far."""
        books = self.books
        count = books.progress[0]["rows"]
        rows = {name: getattr(books, name)[:count] for name in ("task", "server", "start", "end")}
        rows["cores"] = self._held(CORES, rows["task"])
        if self.asked_for.shape[1] > GPUS:
            rows["gpus"] = self._held(GPUS, rows["task"])
        if len(books.speed):
            rows["speed"] = books.speed[:count]
        stints = self.fleet.stints.view(np.ndarray)[: self.fleet.wakings[0]]
        states = {name: stints[name].copy() for name in STINT.names or ()}
        return assembling.assemble(
            self.tasks.submit, rows, states, books.outcome, books.wait, usage=self.usage
        )

    def last_end(self) -> float:
        """When the tasks that have started so far, and all those of no duration, are over."""
        start = self.fleet.state.origin
        ends = self.books.end[: self.books.progress[0]["rows"]]
        return assembling.last_end(start, ends, self.tasks.submit, self.books.outcome)

    def _held(self, resource: int, task: np.ndarray) -> np.ndarray:
        """What each placement holds: its share of the request as it was given, and not as the engine rounded it."""
        held = self.asked_for[:, resource].take(task)
        return held / self.tasks.parts[task] if self.tasks.parts.max(initial=1) > 1 else held

    def _make_room(self) -> None:
        """Enlarge the arrays that record when servers wake, which `how_many` has filled."""
        more = len(self.fleet.stints) + 2 * len(self.fleet.servers)
        stints = np.empty(len(self.fleet.stints) + more, STINT).view(np.recarray)
        stints[: len(self.fleet.stints)] = self.fleet.stints
        self.fleet = self.fleet._replace(stints=stints)
        self.books = self.books._replace(running=heap.with_more_room(self.books.running, more))

    def _prepare_news(self, start: float, end: float) -> None:
        """Forecast the series for a period only. If the run lasts longer, the engine stops to ask for more."""
        assert self.control is not None
        seen, news = signals.prepare(self.given, self.forecast, start, end)
        self.fleet = self.fleet._replace(state=self.fleet.state._replace(**seen))  # type: ignore[arg-type]
        self.control = self.control._replace(news=news)
        self.control.timer.told = 0
        self.control.timer.news_until = end

    def _arguments(self) -> tuple:
        """The arguments of `engine.run` that follow the policy's functions."""
        return self.tasks, self.plan, self.queue_limit, self.easy, self.control, self.fleet, self.books

    def _engine(self) -> Callable[..., int]:
        """`engine.run` with the policy's functions filled in, compiled if it can be."""
        if self.compiled:
            try:
                load = partial(
                    asking.compiled_engine, self.policy, self._arguments(), self.control is not None
                )
                return compiling.warmed_up(self.policy, load, self._plain, self._arguments())
            except calling.NotCompilable as reason:
                compiling.say_uncompiled(self.policy, reason)
                self.compiled = False
        return asking.python_engine(self.policy)

    def _plain(self, *arguments: object) -> int:
        return asking.python_engine(self.policy)(*arguments)

    def _work(self) -> progress.Work:
        return progress.Work(
            self.policy.name, len(self.books.task), "tasks", lambda: self.books.progress[0].rows
        )

    def _run(self, is_quick: bool) -> int:
        """Call the engine once, and return its status. An exception is put down to the policy."""
        run = partial(self.engine, *self._arguments())
        try:
            return run() if is_quick else compiling.call_engine(run, self.compiled, self._work())
        except (PolicyError, MemoryError, stopping.Stopped):
            raise
        except Exception as error:
            if self.compiled:
                compiling.add_traceback(error, self.policy, self._question(), self._asked())
            fields = [*interface.FIELDS, *interface.State._fields]
            raise compiling.blame(self.policy, error, f" ({self._subject()})", fields) from error

    def _question(self) -> str:
        """The name of the question that the policy was last asked."""
        return list(QUESTIONS["event"])[self.books.progress[0].asking]

    def _asked(self) -> list[Any]:
        """The arguments of the question in hand."""
        seen = {
            "task": self.books.offer[0],
            "tick": self.control and self.control.tick[0],
            "server": self.fleet.servers[self.books.progress[0].server],
            "servers": self.fleet.servers,
            "state": self.fleet.state,
        }
        return [seen[name] for name in QUESTIONS["event"][self._question()]]

    def _subject(self) -> str:
        """What the policy was last asked about, in words."""
        task = self.books.offer[0]
        if self._question() == "how_many":
            return f"the tick at {task.now:.12g} s"
        return f"task {task.number} ({task.cores:g} cores, {task.memory:g} GiB) at {task.now:.12g} s"

    def _fault(self, outcome: int) -> PolicyError:
        """The error for a status that stands for a mistake of the policy."""
        name = f"policy {self.policy.name}"
        subject = self._subject()
        servers = self.fleet.servers
        s = self.books.chosen[0]
        if outcome == status.NO_NUMBER:
            found = "None while a server has room" if self._question() == "choose" else "None or NaN"
            return asking.wrong_answer(self.policy, self._question(), f"{found}, as for {subject}")
        if outcome == status.HELD_FOR_EVER:
            return PolicyError(
                f"the when of {name} holds {subject} for ever; return task.now, or set max_delay_s"
            )
        if outcome == status.STALLED and self._question() == "how_many":
            is_capped = self.control is not None and self.control.tick[0].capped
            advice = (
                "the power cap leaves too little beside them"
                if is_capped
                else "its how_many must heed tick.waiting"
            )
            return PolicyError(
                f"{name} left {heap.size(self.books.queue):,} task(s) waiting for ever, with "
                f"{self.books.progress[0].planned} server(s) awake; {advice}"
            )
        if outcome == status.STALLED:
            return PolicyError(f"{name} left {subject} waiting for ever, though a server has room")
        if outcome == status.NO_SUCH_SERVER:
            return PolicyError(
                f"{name} chose server {s} for {subject}, but the servers are 0 to {len(servers) - 1}"
            )
        reason = _why_not_fit(self.books.offer[0], servers[s])
        return PolicyError(
            f"{name} chose server {s} for {subject}, which does not fit: the server {reason}. "
            "Check wb.fits(task, server) first"
        )


def _why_not_fit(task: Record, server: Record) -> str:
    """The end of a sentence that begins with "the server"."""
    if not server.open:
        return "is closed to it"
    if not task.may_use[server.pool]:
        return "is not of its partition"
    short_of = np.flatnonzero(task.request > server.free)
    amounts = [f"{server.free[r]:g} {RESOURCES[r]}" for r in short_of]
    return f"has only {' and '.join(amounts)} free"


def _at_outset(cluster: Cluster, settings: list[float], origin: float) -> tuple[np.recarray, interface.State]:
    """`interface.prepare`, which for a small cluster is done once and then copied."""
    if cluster.size > FEW_SERVERS:
        return interface.prepare(cluster.hardware(), settings, origin)
    servers, state = _untouched(cluster)
    written = {
        name: copy_of(values)
        for name, values in state._asdict().items()
        if isinstance(values, np.ndarray) and values.flags.writeable
    }
    own: dict[str, Any] = written | {"settings": np.array(settings, float), "origin": origin}
    return copy_of(servers), state._replace(**own)


@remembered
def _untouched(cluster: Cluster) -> tuple[np.recarray, interface.State]:
    return interface.prepare(cluster.hardware(), [], 0.0)


def _set_up_scaling(
    on_demand: bool, ranking: ArrayLike | None, servers: np.recarray, state: interface.State
) -> None:
    """Under patterns or `how_many`, servers are closed until they are called for, in the order of the ranking."""
    if on_demand:
        if ranking is not None:
            raise InputError("ranking orders the servers for scaling, so give it with awake or how_many")
        return
    servers.open = False
    state.groups.spare = 0
    if ranking is not None:
        state.orders[RANKING, SERVER_AT] = preparing.ranked(ranking, len(servers))


def _draws(policy: Policy, seed: int) -> np.random.Generator | None:
    """What makes each ``task.draw``, or None if nothing would read it. A seed that is not valid is refused either way."""
    is_read = any(inspecting.may_read(function, "draw") for function in policy.functions.values())
    is_valid = isinstance(seed, int) and seed >= 0
    return np.random.default_rng(seed) if is_read or not is_valid else None


def _reads_calendar(policy: Policy) -> bool:
    """Whether any of the policy's functions may read the calendar, directly or through a helper."""
    return not inspecting.fields_read(policy.functions).isdisjoint(["calendar", "full_w"])


def _check_options(queue: str, queue_limit: int | None, max_delay_s: float) -> None:
    if queue not in QUEUES:
        raise unknown("queue", queue, QUEUES)
    is_count = isinstance(queue_limit, Real) and float(queue_limit) >= 0 and queue_limit % 1 == 0
    if queue_limit is not None and not is_count:
        raise InputError(f"queue_limit must be a whole number, zero or more, not {queue_limit!r}")
    if not (isinstance(max_delay_s, Real) and float(max_delay_s) >= 0):
        raise InputError(f"max_delay_s must be zero or more, not {max_delay_s!r}")


def _check_questions(
    policy: Policy,
    tasks: pd.DataFrame,
    usage: workload.Profiles | None,
    cluster: Cluster,
    awake: str | pd.DataFrame | None,
) -> None:
    """Raise if an answer of the policy could not be honoured."""
    if "how_many" in policy.functions:
        if awake is not None:
            raise InputError(
                f"the how_many of {policy.name} decides which servers are awake, so leave out awake"
            )
        control_s = policy.settings["control_s"]
        span_s = (tasks["submit"] + tasks["duration"]).max() - tasks["submit"].min() if len(tasks) else 0
        if not 0 < control_s < np.inf or span_s / control_s > MAX_TICKS:
            raise InputError(
                f"control_s must be above zero and give at most {MAX_TICKS:,} ticks, not {control_s}"
            )
    if "how_fast" in policy.functions:
        if not any(kind.has_levels or kind.gpu_levels for kind in cluster.servers):
            raise InputError(
                f"the how_fast of {policy.name} needs servers with levels, measured_levels or gpu_levels"
            )
        if usage is not None:
            requests = workload.column(tasks, "cores", np.nan).repeat(np.diff(usage.offsets))
            if (usage.values > requests).any():
                raise InputError(
                    f"the how_fast of {policy.name} cannot honour a use or usage above a task's cores"
                )
