"""`make_env`, which loads Gymnasium only when it is called."""

from collections.abc import Iterable, Mapping, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Literal

import pandas as pd

from wattbook.core.clock import Moment
from wattbook.core.cluster import ClusterLike
from wattbook.errors import InputError
from wattbook.policies.naming import PolicyLike

if TYPE_CHECKING:
    from wattbook.experiments.learning.environment import DataCentre


def make_env(
    tasks: pd.DataFrame | Sequence[pd.DataFrame],
    cluster: ClusterLike,
    policy: PolicyLike = "efficient-first",
    *,
    objective: Literal["energy", "grid", "carbon", "cost"] = "energy",
    start_at: Moment | Iterable[Moment] | None = None,
    max_delay_s: float = 3600.0,
    overtime_s: float = 10800.0,
    penalties: Mapping[str, float] | None = None,
    timezone: str | None = None,
    seed: int = 0,
    **options: Any,
) -> "DataCentre":
    """A Gymnasium environment in which an agent keeps servers awake and releases held work, tick by tick.

    An action is two numbers from -1 to 1: from no server awake to all, and from none of the held work released to
    all of it. An episode's rewards add up to minus the meter's figure, less the penalties.
    ``env.observation_names`` says what the agent sees, and ``env.policy(agent)`` makes a trained agent a policy for
    `compare`. Gymnasium comes with the extra `learn`.

    Parameters
    ----------
    tasks
        A workload, or a list of them from which each episode draws one.
    cluster
        A cluster, its file, its dict or a bundled name.
    policy
        What places the tasks on the servers that are awake. The default reads no estimates.
    objective
        ``"energy"`` in kWh; ``"grid"``, the kWh that `supply` does not cover; ``"carbon"`` in kg; or ``"cost"``.
    start_at
        A date or second for the first submission, or a list of them from which each episode draws one.
    max_delay_s
        How long after its submission a task of `latency` class 0 can be held.
    overtime_s
        Tasks that have not started are given up so long after the last would have started with every server
        awake, plus `max_delay_s`. So every episode ends.
    penalties
        In the objective's unit: ``"waiting"`` and ``"overdue"`` for a core hour, and ``"rejected"`` and
        ``"unfinished"`` for a server hour. Those left out have defaults, which ``env.penalties`` shows.
    timezone
        The zone of dates that name none. By default it is the one that the workload was read in, or UTC.
    seed
        Seeds ``task.draw``, and the drawing of episodes until ``reset`` is given a seed.
    **options
        As for `simulate`: `control_s`, by default 60, `carbon`, `price`, `supply`, `weather`, `forecast`, `queue`,
        `queue_limit`, `ranking`, `power_cap_w`, `compiled`, and the settings of the policy.

    Returns
    -------
    DataCentre
        The environment, to `reset` and `step`, or to give to a trainer such as Stable-Baselines3's ``PPO``.

    Examples
    --------
    An agent that keeps one server awake and holds nothing pays for 200 W over an hour.

    >>> import pandas as pd
    >>> import wattbook as wb
    >>> tasks = pd.DataFrame({"submit": [0], "duration": [3600], "cores": [2]})
    >>> cluster = {"servers": [{"count": 2, "cores": 4, "idle_w": 100, "peak_w": 300}]}
    >>> env = wb.make_env(tasks, cluster, control_s=900)
    >>> observation, info = env.reset()
    >>> rewards = []
    >>> is_over = False
    >>> while not is_over:
    ...     observation, reward, is_over, _, info = env.step(env.action(servers=1))
    ...     rewards.append(reward)
    >>> round(sum(rewards), 3)
    -0.2
    """
    if find_spec("gymnasium") is None:
        raise InputError('make_env needs Gymnasium: pip install ".[learn]"')
    from wattbook.experiments.learning.environment import DataCentre

    return DataCentre(
        tasks,
        cluster,
        policy,
        objective=objective,
        start_at=start_at,
        max_delay_s=max_delay_s,
        overtime_s=overtime_s,
        chosen_penalties=penalties,
        timezone=timezone,
        seed=seed,
        options=options,
    )
