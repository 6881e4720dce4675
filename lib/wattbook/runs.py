"""What `simulate` returns: a run on one cluster, or on several sites."""

import html
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any, NoReturn, Self

import numpy as np
import pandas as pd

from wattbook.core import clock, workload
from wattbook.core.cluster import Cluster, read_cluster
from wattbook.core.schedule import REJECTED, Schedule, labels, outcome_table
from wattbook.core.site import Battery, Surroundings
from wattbook.errors import InputError, about
from wattbook.evaluation import accounting, logged, readings, summary
from wattbook.evaluation.summary import Result

# The figures that the summary of several sites also gives for each, as in ``carbon_kg[north]``.
FOR_EACH_SITE = ["tasks", "core_hours", "mean_wait_s", "total_kwh", "grid_kwh", "carbon_kg", "cost"]


class _Summed:
    """What every kind of run can say of itself."""

    policy: str
    tasks: pd.DataFrame
    schedule: Schedule
    runs: Any

    def until(self, end: float) -> Self:
        raise NotImplementedError

    def _result(self) -> Result:
        raise NotImplementedError

    def _figures(self) -> dict[str, Any]:
        return self._result().figures

    def summary(self) -> pd.Series:
        """Outcomes, work done, delay and energy, with the lower bound for that work and the metered window."""
        figures = self.result().figures if summary.watch.get() else self._figures()
        values = np.fromiter(figures.values(), object, len(figures))
        return pd.Series(values, labels(*figures).view(), values.dtype, copy=False)

    def result(self) -> Result:
        """The summary in the form that comparisons need."""
        return summary.watched(replace(self._result(), afresh=lambda end: self.until(end)._result().figures))

    def rejected(self) -> pd.DataFrame:
        """The tasks that were rejected."""
        return self.tasks[self.schedule.codes == REJECTED]

    def has_doubtful_zone(self) -> bool:
        """Whether the workload's own dates were read as UTC for want of a zone, and are set against series."""
        return bool(self.tasks.attrs.get(clock.UNZONED)) and any(run.series for run in self.runs.values())

    def notes(self) -> list[str]:
        """What the reader of the workload noted, what the cluster leaves out, and where a log did not fit it."""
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
class Run(_Summed):
    """A policy's schedule with what it was made from.

    `tasks` is the workload as it ran: from its cut if it is a cut log, and moved by `start_at`.
    `around` has its series and battery. `foresight` says in words what made the run `clairvoyant`.
    `remarks` say where a log that was replayed as it ran did not fit the cluster.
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
        """The same run metered until this second, such as a comparison's `window_end`, with its servers at rest."""
        if not end >= self.schedule.end:
            raise InputError("until can only lengthen a run's window; give simulate a window to shorten it")
        return replace(self, schedule=replace(self.schedule, end=float(end)))

    def power(self, step_s: float = 60.0) -> pd.DataFrame:
        """Mean power, busy cores and awake servers in each step of time."""
        return readings.power_over_time(
            self.schedule, self.cluster, step_s, self.around.series.get("weather")
        )

    def flows(self, step_s: float = 3600.0) -> pd.DataFrame:
        """The kWh in each step of time, where they came from, their carbon and cost, and what the battery then holds."""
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
        A row for each pair of labels.
        """
        from wattbook.evaluation import sizing

        zone = self.tasks.attrs.get("timezone", "UTC")
        return sizing.sizing(self.schedule, self.cluster, self.around, supply, battery, zone)

    def accounts(self, by: str = "task") -> pd.DataFrame:
        """Energy, carbon and cost for each task, or for each value of a column such as `user` or `job`.

        Where the log has measured energy, that is `logged_kwh`. Beside it, `node_kwh` is our figure for the same jobs
        by Slurm's rule: all that their nodes drew while they ran.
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

    def plot_power(self, ax: Any = None) -> Any:
        """Draw power over time."""
        from wattbook.reporting import plots

        return plots.power(self, ax)

    def plot_occupancy(self, ax: Any = None) -> Any:
        """Draw how full each server was over time."""
        from wattbook.reporting import plots

        return plots.occupancy(self, ax)


@dataclass(frozen=True, repr=False)
class RoutedRun(_Summed):
    """A workload that was shared among several sites, all metered over one window. Its summary is their total.

    Attributes
    ----------
    runs
        Each site's own `Run`, by its name.
    site
        Each task's site, in the workload's order.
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
        window = run.schedule
        every = pd.concat(placements, ignore_index=True).fillna({"speed": 1.0, "gpus": 0.0})
        outcomes = outcome_table(codes, wait_s)
        return Schedule(every, pd.concat(states), outcomes, window.start, window.end, window=window.window)

    def notes(self) -> list[str]:
        """As for one site, and any GPU work that was sent to a site without GPUs while another has some."""
        notes = super().notes()
        if any(run.cluster.has_gpus for run in self.runs.values()):
            for name, run in self.runs.items():
                if not run.cluster.has_gpus and (hours := workload.gpu_hours(run.tasks)):
                    notes.append(
                        f"Left out, since site {name} has no gpus: the energy of {hours:,.1f} GPU hours."
                    )
        return notes

    def by_site(self) -> pd.DataFrame:
        """A summary for each site."""
        summaries = []
        for name, run in self.runs.items():
            with about(f"site {name}"):
                summaries.append(run._result().figures)
        table = pd.DataFrame(summary.with_same_figures(summaries), pd.Index(self.runs, name="site"))
        return table.drop(columns="policy")

    def _result(self) -> Result:
        sites = self.by_site()
        added = sites.filter(
            regex=r"_kwh$|_kg$|^cost$|^gpu_hours|^unserved_core_hours$|^overloaded_server_hours$"
        )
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
        """The same run with every site metered until this second."""
        return replace(self, runs={name: run.until(end) for name, run in self.runs.items()})

    def power(self, step_s: float = 60.0) -> pd.DataFrame:
        """Mean power, busy cores and awake servers in each step of time, over all sites."""
        return reduce(pd.DataFrame.add, (run.power(step_s) for run in self.runs.values()))

    def flows(self, step_s: float = 3600.0) -> pd.DataFrame:
        """As for one site, added up over all sites."""
        tables = []
        for run in self.runs.values():
            table = run.flows(step_s)
            tables.append(table if "grid_kwh" in table else table.assign(grid_kwh=table.total_kwh))
        return pd.concat(tables).groupby("time").sum()

    def sizing(self, *_: Any, **__: Any) -> NoReturn:
        """Refused, since panels and batteries stand at one site."""
        raise InputError(f"sizing is for one site, as in run.runs[{next(iter(self.runs))!r}].sizing(...)")

    def plot_occupancy(self, ax: Any = None) -> NoReturn:
        """Refused, since each site numbers its own servers."""
        raise InputError(
            f"occupancy is of one site, as in run.runs[{next(iter(self.runs))!r}].plot_occupancy()"
        )

    def plot_power(self, ax: Any = None) -> Any:
        """Draw the power of all sites over time."""
        from wattbook.reporting import plots

        return plots.power(self, ax)

    def accounts(self, by: str = "task") -> pd.DataFrame:
        """As for one site. Each site's energy is shared among the tasks that it ran. `by` may be ``"site"``."""
        tables = []
        for name, run in self.runs.items():
            by_site = by == "site" and by not in self.tasks
            table = run.accounts("task" if by_site else by)
            if by_site:
                table = table.sum().to_frame(name).T.rename_axis(by)
            elif by == "task":
                numbers = np.flatnonzero(self.site == name).tolist()
                table.index = pd.Index([*numbers, "nobody"][: len(table)], name=by)
            tables.append(table)
        every = pd.concat(table for table in tables if len(table) or table is tables[0])
        return every.groupby(level=0, dropna=False).sum()
