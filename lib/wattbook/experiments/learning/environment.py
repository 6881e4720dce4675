"""The Gymnasium environment: drawing episodes, and paying for each step."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import pandas as pd
from gymnasium.envs.registration import EnvSpec
from numpy.typing import ArrayLike

from wattbook import one_site
from wattbook.core import clock, series
from wattbook.core.clock import Moment
from wattbook.core.cluster import ClusterLike, read_cluster
from wattbook.core.setting import setting_of
from wattbook.engines.record import Policy
from wattbook.errors import InputError, about, unknown
from wattbook.evaluation import readings
from wattbook.experiments.learning import observing, penalties, running_meter
from wattbook.experiments.learning.binding import call
from wattbook.experiments.learning.episodes import Episode, Steering, check_seconds
from wattbook.experiments.learning.running_meter import FIGURES, NEEDS
from wattbook.policies import naming, steering
from wattbook.policies.naming import PolicyLike
from wattbook.runs import Run

REFUSED = {
    "awake": "the agent decides which servers are awake",
    "battery": "rewards are paid step by step without one. Give it to compare, with the trained agent",
    "embodied": "no action changes it. Give it to compare, with the trained agent",
    "window": "an episode is metered whole. Select the tasks of that period",
    "route": "an environment is of one cluster",
}


class Workload(NamedTuple):
    """One of the workloads that episodes are drawn from. `limits` keeps its `Steering.limits` as they are found."""

    tasks: pd.DataFrame
    first_submission: float
    prepared: one_site.Prepared
    server_hours: float
    limits: dict[float | None, tuple[int, float]]


class Period(NamedTuple):
    """The longest time that an episode can take, in seconds, and the tick at which it closes."""

    start: float
    end: float
    closing_tick: int


class DataCentre(gymnasium.Env):
    """The Gymnasium environment that `make_env` returns. Make it with that function, which describes the arguments.

    Attributes
    ----------
    observation_names : list of str
        What each number in an observation is.
    penalties : dict
        The price of each penalty, in the objective's unit.
    """

    def __init__(
        self,
        tasks: pd.DataFrame | Sequence[pd.DataFrame],
        cluster: ClusterLike,
        policy: PolicyLike,
        *,
        objective: str,
        start_at: Moment | Iterable[Moment | None] | None,
        max_delay_s: float,
        overtime_s: float,
        chosen_penalties: Mapping[str, float] | None,
        timezone: str | None,
        seed: int,
        options: dict[str, Any],
    ) -> None:
        self._dates = _dates_in(start_at)
        make_another = partial(
            DataCentre,
            tasks,
            cluster,
            policy,
            objective=objective,
            start_at=self._dates,
            max_delay_s=max_delay_s,
            overtime_s=overtime_s,
            chosen_penalties=chosen_penalties,
            timezone=timezone,
            seed=seed,
            options=options,
        )
        self.spec = EnvSpec("Wattbook-v0", make_another)

        options = {name: value for name, value in options.items() if value is not None}
        placing = naming.policy(policy)
        _check(placing, objective, options)
        check_seconds("max_delay_s", max_delay_s)
        check_seconds("overtime_s", overtime_s)
        if not (isinstance(seed, int | np.integer) and seed >= 0):
            raise InputError(f"seed must be a whole number, zero or more, not {seed!r:.60}")
        self._cluster = read_cluster(cluster)
        self._objective = objective
        self._timezone = timezone
        self._seed = seed
        given = [name for name in series.NAMES if name in options]
        self._steering = Steering(given, placing.sees, overtime_s)
        self._prepare_workloads(tasks, self._steering.policy(placing, max_delay_s), options)
        self._prepare_periods(chosen_penalties)

        self.observation_names = observing.names(given)
        shape = (len(self.observation_names),)
        self.observation_space = gymnasium.spaces.Box(-observing.LIMIT, observing.LIMIT, shape, np.float32)
        self.action_space = gymnasium.spaces.Box(-1.0, 1.0, (2,), np.float32)
        self._episode: Episode | None = None
        self._run: Run | None = None
        super().reset(seed=int(seed))

    def _prepare_workloads(
        self, tasks: pd.DataFrame | Sequence[pd.DataFrame], steered: Policy, options: dict[str, Any]
    ) -> None:
        """Check each workload, and keep what all of them share."""
        tables = list(tasks) if isinstance(tasks, list | tuple) else [tasks]
        if not tables:
            raise InputError("give at least one workload")
        self._workloads = [self._workload(table, steered, options) for table in tables]
        zones = {own.tasks.attrs.get("timezone", "UTC") for own in self._workloads}
        if len(zones) > 1 and not self._timezone:
            raise InputError("the workloads were read in different time zones, so give one as timezone")
        self._zone = self._timezone or zones.pop()

        first = self._workloads[0].prepared
        self._policy = first.policy
        self._around = first.around
        self._forecast = first.options.get("forecast", {})
        self._power_cap_w = first.options.get("power_cap_w")
        self._levels = running_meter.levels_of(self._cluster)

    def _prepare_periods(self, chosen_penalties: Mapping[str, float] | None) -> None:
        """Check that the series cover every episode that can be drawn, and price the penalties for the longest."""
        for name, values in self._around.series.items():
            with about(name):
                series.steps(values)  # raises for a malformed series
        self._steps: dict[tuple[float, float], np.ndarray] = {}
        periods = []
        hours_per_server_hour = 0.0
        for own, date in product(self._workloads, self._dates):
            period = self._period(own, date)
            periods.append(period)
            hours = (period.end - period.start) / series.HOUR
            hours_per_server_hour = max(hours_per_server_hour, hours / own.server_hours)
        self._prepare_observer(min(period.start for period in periods), max(period.end for period in periods))
        self.penalties = penalties.prices(
            chosen_penalties, self._cluster, self._around.series, self._objective, hours_per_server_hour
        )

    def __getstate__(self) -> dict[str, Any]:
        """A copy has to be reset. An episode's arrays are views of each other, which copying would part."""
        return vars(self) | dict.fromkeys(["_episode", "_meter", "_waits"])

    def _workload(self, tasks: pd.DataFrame, steered: Policy, options: dict[str, Any]) -> Workload:
        setting = setting_of(tasks, self._dates[0], timezone=self._timezone)
        prepared = one_site.prepare(setting, self._cluster, steered, options)
        simulation = self._steering.simulation(
            setting.tasks, self._cluster, prepared.policy, **prepared.options
        )
        if not len(simulation.tasks.arrivals):
            raise InputError("the workload has no task that takes any time and can run on this cluster")
        server_hours = penalties.server_hours(simulation)[simulation.tasks.arrivals].sum()
        return Workload(tasks.copy(), setting.old_start, prepared, server_hours, {})

    def _period(self, own: Workload, date: Moment | None) -> Period:
        """The longest period that an episode can take. Its steps of the series are kept, which checks them too."""
        start = own.first_submission if date is None else clock.unix_time(date, self._zone)
        key = start if isinstance(self._power_cap_w, pd.Series) else None  # such a cap differs by date
        if key not in own.limits:
            tasks = setting_of(own.tasks, date, timezone=self._timezone).tasks
            own.limits[key] = self._steering.limits(
                tasks, self._cluster, self._policy, seed=self._seed, **own.prepared.options
            )
        closing_tick, longest_s = own.limits[key]
        period = start, start + longest_s
        if period not in self._steps:
            with about("an episode may last through max_delay_s, overtime_s and the longest task"):
                steps = running_meter.steps_of(self._cluster, self._around.series, self._objective, *period)
                if isinstance(self._power_cap_w, pd.Series):
                    series.over(self._power_cap_w.rename("power_cap_w"), *period)
            if steps["supply_w"].min() < 0:
                raise InputError(f"the supply cannot be negative, but falls to {steps['supply_w'].min():g} W")
            self._steps[period] = steps
        return Period(*period, closing_tick)

    def _prepare_observer(self, start: float, end: float) -> None:
        """Forecast the series once for all episodes between two times."""
        self._observer = observing.prepare(self._cluster, self._around.series, self._forecast, start, end)
        self._observed_period = start, end

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Begin an episode, on a workload and a date that are drawn at random.

        Parameters
        ----------
        seed
            Seeds this draw and the later ones. Without it, the draws go on from the last seed.
        options
            ``{"start_at": date}`` sets the date, which need not be one of the environment's own.

        Returns
        -------
        observation : numpy.ndarray
            What the agent sees at the first tick, in the order of `observation_names`.
        info : dict
            The `workload` by its place in the list, and `start_at` in seconds.
        """
        super().reset(seed=seed)
        options = options or {}
        if not isinstance(options, Mapping):
            raise InputError(f"the options of reset must be a dict with start_at, not {options!r:.60}")
        for name in options:
            if name != "start_at":
                raise unknown("option of reset:", name, ["start_at"])
        number = int(self.np_random.integers(len(self._workloads)))
        own = self._workloads[number]
        date = options.get("start_at", self._dates[self.np_random.integers(len(self._dates))])
        tasks = setting_of(own.tasks, date, timezone=self._timezone).tasks
        start, end, closing_tick = self._period(own, date)
        observed_start, observed_end = self._observed_period
        if start < observed_start or end > observed_end:
            self._prepare_observer(min(start, observed_start), max(end, observed_end))

        simulation = self._steering.simulation(
            tasks, self._cluster, self._policy, seed=self._seed, **own.prepared.options
        )
        self._episode = Episode(simulation, self._observer, len(self.observation_names), closing_tick)
        self._meter = running_meter.prepare(simulation, self._cluster, self._steps[start, end], self._levels)
        self._waits = penalties.prepare(simulation, tasks)
        self._rows = simulation.books.progress["rows"]
        self._amounts = np.zeros(len(penalties.NAMES))
        self._metered = 0.0
        self._tasks = tasks
        self._foresight = own.prepared.foresight
        return self._episode.observation(), {"workload": number, "start_at": start}

    def step(self, action: ArrayLike) -> tuple[np.ndarray, float, bool, bool, dict[str, float]]:
        """Carry out an action, and run to the next tick.

        Parameters
        ----------
        action
            Two numbers from -1 to 1, for the servers awake and the held work released. The method `action` makes them.

        Returns
        -------
        observation : numpy.ndarray
            What the agent sees at the next tick.
        reward : float
            Minus the sum of the parts in `info`, in the objective's unit.
        terminated : bool
            Whether the episode is over.
        truncated : bool
            Always False.
        info : dict
            What was `metered` in the step, and the penalties `waiting`, `overdue`, `rejected` and `unfinished`. In the last
            step, a `correction` for rounding brings the steps' sum to the figure of `meter`.
        """
        episode = self._episode
        if episode is None or episode.is_over:
            raise gymnasium.error.ResetNeeded("no episode is under way; call reset first")
        episode.step(action)
        simulation = episode.simulation
        fleet = simulation.fleet
        metered = call(
            running_meter.read, self._meter, fleet.stints, fleet.wakings[0], self._rows[0], episode.now
        )
        self._metered += metered

        progress = simulation.books.progress
        call(penalties.count, self._waits, progress, episode.ticks, episode.now, self._amounts)
        if episode.is_closing:
            episode.close()
            call(penalties.give_up, self._waits, self._amounts)

        info = {"metered": metered}
        for name, amount in zip(penalties.NAMES, self._amounts.tolist(), strict=True):
            info[name] = amount * self.penalties[name]
        info["correction"] = self._settle(episode) if episode.is_over else 0.0
        return episode.observation(), -sum(info.values()), episode.is_over, False, info

    def _settle(self, episode: Episode) -> float:
        """Keep the finished episode as a run, and return how far the real meter is above the sum of its steps."""
        schedule = replace(episode.simulation.schedule(), end=episode.now)
        known = self._foresight
        self._run = Run("agent", schedule, self._tasks, self._cluster, bool(known), self._around, known)
        figures = readings.totals(readings.metered(schedule, self._cluster, self._around), self._around)
        return figures[FIGURES[self._objective]] - self._metered

    def last_run(self) -> Run:
        """The last episode that ended, as a run.

        Returns
        -------
        Run
            It has the schedule, summary and plots of any other run.
        """
        if self._run is None:
            raise InputError("no episode has ended yet")
        return self._run

    def action(self, servers: float, release: float = 1.0) -> np.ndarray:
        """Make an action from a count of servers and a share of the held work.

        Parameters
        ----------
        servers
            How many servers to keep awake. More than the cluster has means all.
        release
            The share of the held cores to release, from 0 to 1. At 1, new tasks are not held either.

        Returns
        -------
        numpy.ndarray
            Two numbers from -1 to 1, for `step`.
        """
        shares = np.array([servers / self._cluster.size, release])
        return (2 * shares.clip(0, 1) - 1).astype(np.float32)

    def policy(self, agent: Any, name: str = "agent") -> Policy:
        """A trained agent as a policy, for `simulate`, `compare` and `study`, on any tasks and dates.

        It brings along the placing policy, `control_s`, `max_delay_s` and `overtime_s`. The series, and options such
        as `queue` and `ranking`, are given to the comparison, as for any policy.

        Parameters
        ----------
        agent
            A function from an observation to an action, or a model with Stable-Baselines3's ``predict``, which is
            asked for its most likely action.
        name
            What results call it.

        Returns
        -------
        Policy
            A policy that lets the agent act at every tick.
        """
        act: Callable = partial(_most_likely, agent) if hasattr(agent, "predict") else agent
        if not callable(act):
            raise InputError(
                f"an agent is a function of the observation or has predict, unlike {agent!r:.60}"
            )
        return replace(self._policy, name=name, rules={"agent": replace(self._steering, act=act)})


def _most_likely(model: Any, observation: np.ndarray) -> np.ndarray:
    return model.predict(observation, deterministic=True)[0]


def _dates_in(start_at: Moment | Iterable[Moment | None] | None) -> list[Moment | None]:
    """The dates that episodes are drawn from. None stands for a workload's own clock."""
    dates = list(start_at) if isinstance(start_at, Iterable) and not isinstance(start_at, str) else [start_at]
    if not dates:
        raise InputError("start_at must be a date, or a list of at least one")
    return [pd.Timestamp(date) if isinstance(date, np.datetime64) else date for date in dates]


def _check(placing: Policy, objective: str, options: dict[str, Any]) -> None:
    """Raise for the first argument that an environment cannot honour."""
    for name in options:
        if name in REFUSED:
            raise InputError(f"make_env cannot honour the option {name}, since {REFUSED[name]}")
    if placing.engine != "event":
        raise InputError(
            f"make_env cannot honour the policy {placing.name}; it needs one of the event engine"
        )
    for question in steering.ANSWERS:
        if question in placing.functions:
            raise InputError(
                f"make_env cannot honour the {question} of {placing.name}, since the agent answers it"
            )
    if not isinstance(objective, str) or objective not in FIGURES:
        raise unknown("objective", objective, FIGURES)
    if objective in NEEDS and NEEDS[objective] not in options:
        raise InputError(f"the objective {objective} needs a series of {NEEDS[objective]}")
