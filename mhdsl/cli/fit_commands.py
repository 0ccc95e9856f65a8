"""Subcommands that work from a saved fit."""

from __future__ import annotations

import os
from collections.abc import Sequence

import click

import mhdsl
from mhdsl.cli import arguments
from mhdsl.cli.outcome import present
from mhdsl.cli.streams import Status, json_text, show, tell, tell_each

fit_argument = click.argument("path", metavar="FIT.nc")


@click.command()
@fit_argument
@arguments.names_option("--var", "names", help="Only these parameters or saved expressions.")
@arguments.interval_option
@arguments.full_option
@arguments.json_option
def summary(path: str, names: Sequence[str], interval: float, full: bool, as_json: bool) -> Status:
    """Print a saved fit's summary and verdict."""
    return present(mhdsl.load_fit(path), names, as_json, full, interval, "" if names else "--var")


@click.command()
@fit_argument
@click.option("--out", "-o", metavar="FILE", help="The page to write. [default: FIT.html]")
@arguments.names_option("--var", "names", help="Only these parameters or saved expressions.")
def report(path: str, out: str | None, names: Sequence[str]) -> None:
    """Write an HTML page of plots and checks that works offline."""
    from mhdsl.results.report import SUFFIXES

    fit = mhdsl.load_fit(path)
    file = arguments.destination(out or os.path.splitext(path)[0] + SUFFIXES[0], SUFFIXES, [path])
    fit.report(file, *names)
    tell_each("problem", fit.problems)
    tell(f"Saved {file}.")


@click.command()
@click.argument("paths", metavar="FIT.nc FIT.nc...", nargs=-1, required=True)
@click.option("--var", "variable", metavar="NAME", help="Score only this observed variable.")
@arguments.json_option
def compare(paths: Sequence[str], variable: str | None, as_json: bool) -> None:
    """Rank fits of the same observations by PSIS-LOO."""
    ranking = mhdsl.compare(paths, variable)
    if as_json:
        show(json_text({"best": ranking.best, "problems": ranking.problems, "fits": ranking.to_dict()}))
    else:
        show(ranking)
