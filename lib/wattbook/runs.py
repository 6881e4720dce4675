"""What `simulate` returns: a run on one cluster, or on several sites."""

import html
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np
import pandas as pd

from wattbook.core import clock, workload
from wattbook.core.cluster import Cluster, read_cluster
from wattbook.core.schedule import REJECTED, Schedule, labels, outcome_table
from wattbook.core.site import Battery, Surroundings
from wattbook.errors import InputError, about
from wattbook.evaluation import accounting, logged, readings, summary
from wattbook.evaluation.summary import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The figures that the summary of several sites also gives for each, as in ``carbon_kg[north]``.
FOR_EACH_SITE = ["tasks", "core_hours", "mean_wait_s", "total_kwh", "grid_kwh", "carbon_kg", "cost"]
# The names of the figures that add up over sites.
ADDITIVE = r"_kwh$|_kg$|^cost$|^gpu_hours|^unserved_core_hours$|^overloaded_server_hours$"


class _RunBase:
    """What a run on one cluster and a run on several sites have in common."""

    policy: str
    tasks: pd.DataFrame
    schedule: Schedule
    runs: Any  # by site; a property in one subclass and a field in the other

    def until(self, end: float) -> Self:
        raise NotImplementedError

    def _result(self) -> Result:
        raise NotImplementedError

    def _figures(self) -> dict[str, Any]:
        return self._result().figures

    def summary(self) -> pd.Series:
        """The run's figures: outcomes, work done, delay and energy, with the lower bound for that work.

        Returns
        -------
        pandas.Series
            `tasks`, and how many were `completed`, `rejected`, `interrupted` and `late`. `core_hours` of work done.
            `makespan_s`, `mean_wait_s`, `p95_wait_s` and `bounded_slowdown`. `total_kwh`, its parts `server_kwh`,
            `cooling_kwh` and `transition_kwh`, and the lower bound `bound_kwh`. `peak_w` and `pue`. `window_start` and
            `window_end` in seconds, and whether the run was `clairvoyant`. Series, a battery and GPUs add figures of their
            own, such as `carbon_kg`, `cost` and `grid_kwh`.
        """
        is_in_a_study = summary.watch.get() is not None
        figures = self.result().figures if is_in_a_study else self._figures()
        # This is pd.Series(figures) without its search for a type, which would show in a small run's time.
        values = np.fromiter(figures.values(), object, len(figures))
        return pd.Series(values, labels(*figures).view(), values.dtype, copy=False)

    def result(self) -> Result:
        """The summary in the form that `compare`, `study` and `sweep` need.

        Returns
        -------
        Result
            The figures, with what is needed to meter the run over a longer window.
        """

        def figures_until(end: float) -> dict[str, Any]:
            return self.until(end)._result().figures

        return summary.watched(replace(self._result(), afresh=figures_until))

    def rejected(self) -> pd.DataFrame:
        """The tasks that were rejected, and whose energy is therefore not counted.

        Returns
        -------
        pandas.DataFrame
            Their rows of the workload.
        """
        return self.tasks[self.schedule.codes == REJECTED]

    def has_doubtful_zone(self) -> bool:
        """Whether the workload's own dates were read as UTC for want of a zone, and are set against series.

        Returns
        -------
        bool
            If True, the tasks may meet the series at the wrong hour.
        """
        return bool(self.tasks.attrs.get(clock.UNZONED)) and any(run.series for run in self.runs.values())

    def notes(self) -> list[str]:
        """What to know before quoting the run's figures.

        Returns
        -------
        list of str
            What the reader of the workload noted, what the cluster leaves out, and where a log did not fit it.
        """
        clusters = [run.cluster for run in self.runs.values()]
        notes = workload.notes(self.tasks, any(cluster.has_gpus for cluster in clusters))
        has_threads = any(kind.threads > 1 for cluster in clusters for kind in cluster.servers)
        if has_threads and "use" in self.tasks and "logged_cpu_s" in self.tasks:
            notes.append(
                "TotalCPU counts hardware threads. A job that keeps one of each core's two threads busy counts as "
                "half load, and probably draws more."
            )
        if self.has_doubtful_zone():
            notes.append(
                "The log's dates state no time zone, and were read as UTC. If they are local, give their timezone."
            )
        return notes + [remark for run in self.runs.values() for remark in run.remarks]

    def _for_reading(self) -> pd.Series:
        """The summary with the window as dates."""
        figures = self.result().figures
        zone = self.tasks.attrs.get("timezone", "UTC")
        dates = {name: clock.when(figures[name], zone) for name in ("window_start", "window_end")}
        return pd.Series(figures | dates)

    def __repr__(self) -> str:
        return "\n".join([self._for_reading().to_string(), *self.notes()])

    def _repr_html_(self) -> str:
        table = self._for_reading().drop("policy").to_frame(self.policy)
        notes = (f"<p>{html.escape(note)}</p>" for note in self.notes())
        return table.to_html(float_format="{:,.2f}".format) + "".join(notes)


@dataclass(frozen=True, repr=False)
class Run(_RunBase):
    """A policy's schedule on one cluster, with what it was made from. `simulate` returns one.

    Attributes
    ----------
    policy
        The policy's name, or the row's label in a comparison.
    schedule
        Where and when each task ran, when each server was awake, and the window to meter.
    tasks
        The workload as it ran: from its cut if it is a cut log, and moved by `start_at`.
    cluster
        The cluster that it ran on.
    clairvoyant
        Whether anything in the run read the future. None if that is unknown, as for a user's finished schedule.
    around
        The series, the battery and the embodied carbon that it is metered with.
    foresight
        What made the run clairvoyant, in words.
    remarks
        Where a log that was replayed as it ran did not fit the cluster.

    Examples
    --------
    >>> import pandas as pd
    >>> import wattbook as wb
    >>> tasks = pd.DataFrame({"submit": [0, 0], "duration": [3600, 7200], "cores": 4, "user": ["ada", "bo"]})
    >>> cluster = {"servers": [{"count": 2, "cores": 8, "idle_w": 100, "peak_w": 300}]}
    >>> run = wb.simulate(tasks, cluster, "first-fit")
    >>> run.power(step_s=3600).total_w.round().tolist()
    [300.0, 200.0]
    >>> run.accounts("user").own_kwh.round(2).to_dict()
    {'ada': 0.15, 'bo': 0.35}
    """

    policy: str
    schedule: Schedule
    tasks: pd.DataFrame
    cluster: Cluster
    clairvoyant: bool | None = False
    around: Surroundings = field(default_factory=Surroundings)
    foresight: str = ""
    remarks: list[str] = field(default_factory=list)

    @property
    def series(self) -> dict[str, pd.Series]:
        """The series that it is metered with, by name."""
        return self.around.series

    @property
    def runs(self) -> dict[str, Self]:
        """Itself as the one site, which has no name."""
        return {"": self}

    def _result(self) -> Result:
        cluster = read_cluster(self.cluster)
        return summary.result_of(self._figures(), self.schedule, self.tasks, cluster, self.around)

    def _figures(self) -> dict[str, Any]:
        cluster = read_cluster(self.cluster)
        return summary.summed_up(
            self.schedule, self.tasks, cluster, self.around, self.policy, self.clairvoyant
        )

    def until(self, end: float) -> Self:
        """The same run metered for longer, with its servers at rest after the last task.

        Parameters
        ----------
        end
            A second on the run's clock, such as a comparison's `window_end`. It cannot be before the present end.

        Returns
        -------
        Run
            A copy with the longer window.
        """
        if not end >= self.schedule.end:
            raise InputError("until can only lengthen a run's window; give simulate a window to shorten it")
        return replace(self, schedule=replace(self.schedule, end=float(end)))

    def power(self, step_s: float = 60.0) -> pd.DataFrame:
        """Mean power, busy cores and awake servers in each step of time.

        Parameters
        ----------
        step_s
            The length of a step in seconds. The last step may be shorter.

        Returns
        -------
        pandas.DataFrame
            By the second at which each step starts: `server_w`, `cooling_w`, `transition_w` and `total_w`; and
            `busy_cores`, `awake_servers`, `unserved_cores` and `overloaded_servers`.
        """
        return readings.power_over_time(
            self.schedule, self.cluster, step_s, self.around.series.get("weather")
        )

    def flows(self, step_s: float = 3600.0) -> pd.DataFrame:
        """The energy in each step of time, where it came from, and its carbon and cost.

        Parameters
        ----------
        step_s
            The length of a step in seconds. The last step may be shorter.

        Returns
        -------
        pandas.DataFrame
            By the second at which each step starts: `total_kwh`, and with the series for them `carbon_kg` and `cost`.
            A supply or a battery adds the sources, such as `grid_kwh`. `stored_kwh` is what the battery holds at the
            step's end.
        """
        return readings.flows_over_time(self.schedule, self.cluster, self.around, step_s)

    def sizing(
        self,
        supply: Mapping[Any, pd.Series | None] | None = None,
        battery: Mapping[Any, Battery | None] | None = None,
    ) -> pd.DataFrame:
        """Energy, carbon and cost of this schedule for each supply with each battery, far faster than a run for each.

        The schedule stays as it is, so a policy that follows the supply does not get to follow the new one.
        The run's forecasts serve each battery, but that of its supply does not serve a new supply.

        Parameters
        ----------
        supply, battery
            Series in W and batteries, each under a label such as its size. None stands for having none.
            Either may be left out, to keep the run's own.

        Returns
        -------
        pandas.DataFrame
            A row for each pair of labels.
        """
        from wattbook.evaluation import sizing

        zone = self.tasks.attrs.get("timezone", "UTC")
        return sizing.sizing(self.schedule, self.cluster, self.around, supply, battery, zone)

    def accounts(self, by: str = "task") -> pd.DataFrame:
        """Divide the run's energy, carbon and cost among its tasks, so that the rows add up to the summary.

        Parameters
        ----------
        by
            ``"task"`` for a row per task, or a column of the workload such as ``"user"`` or ``"job"``.

        Returns
        -------
        pandas.DataFrame
            `own_kwh` is a row's share of its servers' power, by the cores held, and the power of its GPUs. `shared_kwh` is
            its part of the rest: cooling, switching, empty servers and free GPUs. Where the log has measured energy, that is
            `logged_kwh`. Beside it, `node_kwh` is our figure for the same jobs by Slurm's rule: all that their nodes drew
            while they ran.
        """
        table = accounting.accounts(self.schedule, self.tasks, self.cluster, self.around, by)
        if "logged_kwh" not in self.tasks:
            return table
        both = logged.energy(self.schedule, self.tasks, self.cluster)
        if by != "task":
            both = both.groupby(self.tasks[by].set_axis(both.index), dropna=False, observed=True).sum()
        # The rows are in the same order, but the accounts may end with one for nobody.
        both = both.reset_index(drop=True).reindex(range(len(table)), fill_value=0.0)
        return table.assign(**both.set_axis(table.index))

    def plot_power(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the power of servers, cooling and switching over time.

        Parameters
        ----------
        ax
            The Matplotlib axes to draw on. By default a new figure is made.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn on.
        """
        from wattbook.reporting import plots

        return plots.power(self, ax)

    def plot_occupancy(self, ax: "Axes | None" = None) -> "Axes":
        """Draw how full each server was over time.

        Parameters
        ----------
        ax
            The Matplotlib axes to draw on. By default a new figure is made.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn on.
        """
        from wattbook.reporting import plots

        return plots.occupancy(self, ax)


@dataclass(frozen=True, repr=False)
class RoutedRun(_RunBase):
    """A workload that was shared among several sites, all metered over one window. Its summary is their total.

    Attributes
    ----------
    policy
        The name of the policy that every site ran, or the row's label in a comparison.
    runs
        Each site's own `Run`, by its name.
    tasks
        The whole workload as it ran.
    site
        Each task's site, in the workload's order.
    foresight
        What made the run clairvoyant, in words.
    """

    policy: str
    runs: dict[str, Run]
    tasks: pd.DataFrame
    site: pd.Categorical
    foresight: str = ""

    @property
    def clairvoyant(self) -> bool:
        """Whether the routing, or anything at any site, read the future."""
        return bool(self.foresight)

    @cached_property
    def schedule(self) -> Schedule:  # type: ignore[override]
        """The sites' schedules in one, with a column `site`. Each site numbers its own servers from 0."""
        codes = np.zeros(len(self.tasks), np.int8)
        wait_s = np.zeros(len(self.tasks))
        placements = []
        states = []
        for name, run in self.runs.items():
            numbers = np.flatnonzero(self.site == name)
            codes[numbers] = run.schedule.codes
            wait_s[numbers] = run.schedule.outcomes["wait_s"]
            rows = run.schedule.placements
            placements.append(rows.assign(task=numbers[rows["task"]], site=name))
            states.append(run.schedule.states.assign(site=name))
        last = run.schedule  # every site has the same window
        every = pd.concat(placements, ignore_index=True).fillna({"speed": 1.0, "gpus": 0.0})
        outcomes = outcome_table(codes, wait_s)
        return Schedule(every, pd.concat(states), outcomes, last.start, last.end, window=last.window)

    def notes(self) -> list[str]:
        """What to know before quoting the run's figures.

        Returns
        -------
        list of str
            As for one site, and any GPU work that was sent to a site without GPUs while another has some.
        """
        notes = super().notes()
        if not any(run.cluster.has_gpus for run in self.runs.values()):
            return notes
        for name, run in self.runs.items():
            hours = workload.gpu_hours(run.tasks)
            if hours and not run.cluster.has_gpus:
                notes.append(
                    f"Left out, since site {name} has no gpus: the energy of {hours:,.1f} GPU hours."
                )
        return notes

    def by_site(self) -> pd.DataFrame:
        """A summary for each site.

        Returns
        -------
        pandas.DataFrame
            By the site's name, the figures of `Run.summary`.
        """
        summaries = []
        for name, run in self.runs.items():
            with about(f"site {name}"):
                summaries.append(run._result().figures)
        table = pd.DataFrame(summary.with_same_figures(summaries), pd.Index(self.runs, name="site"))
        return table.drop(columns="policy")

    def _result(self) -> Result:
        sites = self.by_site()
        added = sites.filter(regex=ADDITIVE)
        energy = {name: float(amount) for name, amount in added.sum().items()}
        energy["peak_w"] = readings.joint_peak_w(
            [(run.schedule, run.cluster, run.around) for run in self.runs.values()]
        )
        energy["pue"] = readings.pue(energy)
        core_hours = float(sites.core_hours.sum())
        figures = summary.figures_of(
            self.schedule, self.tasks, core_hours, energy, self.policy, self.clairvoyant
        )
        for name in sites.columns.intersection(FOR_EACH_SITE):
            figures |= {f"{name}[{site}]": value for site, value in sites[name].items()}
        return Result(figures, summary.identity(self.tasks), self.schedule.window != "set")

    def until(self, end: float) -> Self:
        """The same run with every site metered for longer.

        Parameters
        ----------
        end
            A second on the run's clock, such as a comparison's `window_end`. It cannot be before the present end.

        Returns
        -------
        RoutedRun
            A copy with the longer window.
        """
        return replace(self, runs={name: run.until(end) for name, run in self.runs.items()})

    def power(self, step_s: float = 60.0) -> pd.DataFrame:
        """Mean power, busy cores and awake servers in each step of time, over all sites.

        Parameters
        ----------
        step_s
            The length of a step in seconds. The last step may be shorter.

        Returns
        -------
        pandas.DataFrame
            The sum of each site's `Run.power`.
        """
        return reduce(pd.DataFrame.add, (run.power(step_s) for run in self.runs.values()))

    def flows(self, step_s: float = 3600.0) -> pd.DataFrame:
        """The energy in each step of time, where it came from, and its carbon and cost, over all sites.

        Parameters
        ----------
        step_s
            The length of a step in seconds. The last step may be shorter.

        Returns
        -------
        pandas.DataFrame
            The sum of each site's `Run.flows`.
        """
        tables = []
        for run in self.runs.values():
            table = run.flows(step_s)
            tables.append(table if "grid_kwh" in table else table.assign(grid_kwh=table.total_kwh))
        return pd.concat(tables).groupby("time").sum()

    def sizing(self, supply: object = None, battery: object = None) -> NoReturn:
        """Refused, since panels and batteries stand at one site. Call it on one of `runs`."""
        raise InputError(f"sizing is for one site, as in run.runs[{next(iter(self.runs))!r}].sizing(...)")

    def plot_occupancy(self, ax: "Axes | None" = None) -> NoReturn:
        """Refused, since each site numbers its own servers. Call it on one of `runs`."""
        raise InputError(
            f"occupancy is of one site, as in run.runs[{next(iter(self.runs))!r}].plot_occupancy()"
        )

    def plot_power(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the power of all sites over time.

        Parameters
        ----------
        ax
            The Matplotlib axes to draw on. By default a new figure is made.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn on.
        """
        from wattbook.reporting import plots

        return plots.power(self, ax)

    def accounts(self, by: str = "task") -> pd.DataFrame:
        """Divide each site's energy, carbon and cost among the tasks that it ran.

        Parameters
        ----------
        by
            ``"task"``, ``"site"``, or a column of the workload such as ``"user"``.

        Returns
        -------
        pandas.DataFrame
            The columns of `Run.accounts`.
        """
        by_site = by == "site" and by not in self.tasks
        tables = []
        for name, run in self.runs.items():
            table = run.accounts("task" if by_site else by)
            if by_site:
                table = table.sum().to_frame(name).T.rename_axis(by)
            elif by == "task":
                numbers = np.flatnonzero(self.site == name).tolist()
                table.index = pd.Index([*numbers, "nobody"][: len(table)], name=by)
            tables.append(table)
        # An empty table would spoil the columns' types, but the first stays in case all are empty.
        every = pd.concat(table for table in tables if len(table) or table is tables[0])
        return every.groupby(level=0, dropna=False).sum()
