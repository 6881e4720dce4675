"""The flags of `wattbook simulate`. `simulating` does its work.

A flag whose name is in `wattbook.core.options` reaches `simulate` under that name.
"""

import gc
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

PATH = click.Path(path_type=Path)


def _series(name: str, about: str) -> Callable[[Callable], Callable]:
    """The options that name a series, and that settle what its file leaves open."""
    file = click.option(f"--{name}", type=PATH, multiple=True, metavar="FILE", help=about)
    more = click.option(
        f"--{name}-option",
        multiple=True,
        metavar="KEY=VALUE",
        help="Its column, unit, year... With several files, 2:KEY=VALUE is for the second alone.",
    )
    return lambda command: file(more(command))


@click.command()
@click.argument("trace", type=PATH)
@click.option("--cluster", metavar="FILE|NAME", help="The servers.  [default: eats]")
@click.option("--sites", type=PATH, metavar="FILE", help="Several sites, in place of --cluster.")
@click.option(
    "--route",
    metavar="NAME|FILE.py:FUNCTION",
    help="Which site gets each task: spread, carbon, price, a site's name or yours.  [default: spread]",
)
@click.option(
    "--policy",
    multiple=True,
    metavar="NAME|FILE.py:FUNCTION",
    help="Repeat to compare.  [default: auto]",
)
@click.option(
    "--when",
    metavar="NAME|FILE.py:FUNCTION",
    help="When tasks may start: supply, carbon, price, batch or yours.",
)
@click.option(
    "--how-fast", metavar="NAME|FILE.py:FUNCTION", help="How fast they run: deadline, level or yours."
)
@click.option(
    "--level",
    type=click.FloatRange(0, 1),
    help="The share of top speed for --how-fast level.  [default: 0.8]",
)
@click.option(
    "--how-many", metavar="NAME|FILE.py:FUNCTION", help="The servers kept awake: pcpb, autoscale or yours."
)
@click.option(
    "--control-s", type=float, metavar="SECONDS", help="How often --how-many is asked.  [default: 60]"
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON, one object per policy.")
@click.option("--schedule", type=PATH, metavar="FILE", help="Save the placements as .csv or .parquet.")
@click.option("--audit", is_flag=True, help="Check each schedule, and fail if one breaks a rule.")
@click.option("--queue", metavar="NAME", help="fifo, priority or easy.  [default: fifo]")
@click.option("--queue-limit", type=int, help="Reject tasks that find this many waiting.")
@click.option("--awake", metavar="NAME", help="on-demand or always.  [default: on-demand]")
@click.option("--seed", type=click.IntRange(0), default=0, help="For the sample and for policies that draw.")
@click.option(
    "--no-compile", "compiled", flag_value=False, default=None, help="Run the policy as plain Python."
)
@click.option("--baseline", is_flag=True, help="Add a run with every server always on, and show the saving.")
@click.option(
    "--against",
    metavar="POLICY",
    help="Show savings over this policy, which is added without --when and the like. as-it-ran is the log itself.",
)
@click.option(
    "--accounts",
    type=PATH,
    metavar="FILE",
    help="Save the first policy's energy and carbon per user, or per --by.",
)
@click.option(
    "--by", metavar="COLUMN", help="What --accounts adds up over: user, account, partition, job or task."
)
@_series("carbon", "Carbon intensity over time.")
@_series("price", "The price of electricity over time.")
@_series("supply", "Renewable power over time. Repeat to add sources up.")
@_series("weather", "The outside temperature over time, for cooling that follows it.")
@_series("carbon-forecast", "A day-ahead forecast of carbon, for deferral and for a battery's plan.")
@_series("price-forecast", "Likewise for the price.")
@_series("supply-forecast", "Likewise for the supply.")
@click.option(
    "--battery",
    multiple=True,
    metavar="KEY=VALUE,...",
    help="A battery, as in kwh=100,kw=50. Also efficiency, reserve, dispatch, goal and threshold.",
)
@click.option(
    "--embodied",
    multiple=True,
    metavar="KEY=VALUE,...",
    help="Carbon from making equipment: server_kg, server_years, battery_kg_per_kwh, battery_years, supply_g_per_kwh.",
)
@click.option(
    "--power-cap-w", type=float, metavar="WATTS", help="Hold back starts that would take the site over this."
)
@_series("power-cap", "The same, over time.")
@click.option(
    "--max-delay",
    "max_delay_s",
    type=float,
    metavar="SECONDS",
    help="Hold tasks this long at most for greener or cheaper power.",
)
@click.option("--start-at", metavar="DATE", help="Place the first submission here, to meet a series.")
@click.option(
    "--window",
    nargs=2,
    metavar="FROM UNTIL",
    help="Meter these dates or seconds of the log; '' leaves an end open.  [default: the period that it covers]",
)
@click.option(
    "--format",
    metavar="NAME",
    help="plain, swf, sacct, opendc, google, alibaba or alibaba-gpu.  [default: recognised]",
)
@click.option("--start", metavar="TIME", help="Read only tasks submitted from this second or ISO date on.")
@click.option("--end", metavar="TIME", help="Read only tasks submitted before this second or ISO date.")
@click.option("--sample", type=float, help="Keep this share of the tasks, such as 0.1.")
@click.option("--column", multiple=True, metavar="OURS=THEIRS", help="A column's name in a plain table.")
@click.option(
    "--decimal", type=click.Choice([".", ","]), help="The decimal mark, where a table leaves doubt."
)
@click.option(
    "--day-first/--month-first", default=None, help="The order of dates, where a table leaves doubt."
)
@click.option(
    "--timezone", metavar="ZONE", help="Of all dates that carry none, in files and options.  [default: UTC]"
)
@click.option(
    "--no-total-cpu", "total_cpu", flag_value=False, default=None, help="Slurm: count every held CPU as busy."
)
@click.option(
    "--no-node-list", "node_list", flag_value=False, default=None, help="Slurm: do not read NodeList."
)
@click.option("--cores-per-cpu", type=float, help="Google: cores in its largest machine.  [default: 32]")
@click.option("--max-instances", type=int, help="Alibaba: most tasks made from one row.  [default: all]")
def simulate(**options: Any) -> None:
    """Schedule a job log, a file or a folder of parts, and report its energy."""
    gc.disable()  # importing numba and pandas makes many objects and no garbage
    from wattbook.cli import simulating

    simulating.run({name: value for name, value in options.items() if value is not None and value != ()})
