"""The command line. Each command imports what it needs when it runs, so that --help is instant."""

import gc
import signal
import sys
from pathlib import Path

import click

from wattbook.cli.course import course
from wattbook.cli.drafting import draft_cluster
from wattbook.cli.options import PATH, simulate
from wattbook.errors import OUT_OF_MEMORY, InputError


def main() -> None:
    """Run a command, and turn an error that the user can put right into one line."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that unfinished files are cleared away
    try:
        wattbook()
    except (InputError, OSError) as error:
        sys.exit(f"Error: {error}")
    except MemoryError:
        sys.exit(f"Error: {OUT_OF_MEMORY}")
    finally:
        gc.freeze()  # spares a last collection of everything that numba and pandas imported


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="wattbook")
def wattbook() -> None:
    """Reproducible notebooks on energy-aware data-centre scheduling."""


wattbook.add_command(course)
wattbook.add_command(simulate)
wattbook.add_command(draft_cluster)


@wattbook.command()
@click.argument("notebook", nargs=-1)
@click.option(
    "--data",
    type=click.Choice(["synthetic", "real"]),
    help="Real data needs `wattbook fetch` first.  [default: synthetic]",
)
@click.option("--quick", is_flag=True, help="A small run through the same code.")
@click.option(
    "--out", type=PATH, default="results", show_default=True, metavar="DIR", help="Where results go."
)
@click.option(
    "-p", "--parameter", nargs=2, multiple=True, metavar="NAME VALUE", help="Set a notebook parameter."
)
def reproduce(
    notebook: tuple[str, ...],
    data: str | None,
    quick: bool,
    out: Path,
    parameter: tuple[tuple[str, str], ...],
) -> None:
    """Run notebooks, by name or path (by default, every paper's)."""
    from wattbook.reporting import runner

    scorecard = runner.reproduce(notebook, out, data, quick, dict(parameter))
    for paper, verdicts in scorecard.groupby("paper").verdict:
        counts = [f"{count} {verdict}" for verdict, count in verdicts.value_counts().items()]
        click.echo(f"{paper}: {', '.join(counts)}")
    click.echo(f"Open {out / 'index.html'}")


@wattbook.command()
@click.argument("study", type=PATH, metavar="STUDY.yml")
@click.option("--out", type=PATH, metavar="DIR", help="Where results are kept.  [default: results/STUDY]")
@click.option(
    "--scheduler", metavar="ADDRESS", help="A Dask scheduler that you trust, in place of local cores."
)
@click.option("--workers", type=click.IntRange(1), help="Local processes.  [default: one per core]")
def sweep(study: Path, out: Path | None, scheduler: str | None, workers: int | None) -> None:
    """Run a grid of simulations or notebooks. A stopped study resumes where it was."""
    from wattbook.experiments import sweeping

    out = out or Path("results", study.stem)
    table = sweeping.sweep(study, out, scheduler, workers)
    if "savings" in table.attrs:
        click.echo(table.attrs["savings"])
    click.echo(f"{len(table):,} rows are in {out / 'results.csv'}")


@wattbook.command()
@click.argument("folder", type=PATH, default="wattbook-lab", metavar="[DIR]")
@click.option("--no-launch", is_flag=True, help="Only copy the notebooks and compile.")
def lab(folder: Path, no_launch: bool) -> None:
    """Copy the notebooks to DIR (by default wattbook-lab) and open JupyterLab. Your edits are kept."""
    from wattbook.teaching import launching

    launching.prepare(folder)
    click.echo(f"The notebooks are in {folder}")
    if not no_launch:
        sys.exit(launching.launch(folder))


@wattbook.command()
@click.argument("dataset", nargs=-1)
@click.option("--parts", type=click.IntRange(1, 500), help="How many parts of Google's trace.  [default: 14]")
def fetch(dataset: tuple[str, ...], parts: int | None) -> None:
    """Download real data sets into WATTBOOK_DATA (by default, those that the papers need)."""
    from wattbook.inputs import fetching
    from wattbook.paths import data_folder

    click.echo(f"{len(fetching.fetch(dataset, parts))} files are in {data_folder()}")
