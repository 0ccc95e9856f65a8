"""Subcommands that work from a saved fit."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

import mhdsl
from mhdsl.cli import arguments
from mhdsl.cli.outcome import present
from mhdsl.cli.streams import Status, json_text, show, tell, tell_each

if TYPE_CHECKING:
    from mhdsl.questions.fit import Fit

fit_argument = click.argument("path", metavar="FIT.nc")
names_option = arguments.names_option(
    "--var", "names", help="Only these: names, or expressions such as 'b[2] > 0'."
)
model_option = click.option(
    "--model", metavar="MODEL", help="The fitted model, with other `=` lines that its density does not read."
)
variable_option = click.option("--var", "variable", metavar="NAME", help="Score only this observed variable.")
by_option = click.option("--by", metavar="COLUMN", help="Leave out one group at a time.")
refit_option = click.option(
    "--refit/--no-refit",
    default=None,
    help="Fit again where the Pareto k is high. [default: for a few groups]",
)


def _opened(path: str, model: str | None) -> Fit:
    fit = mhdsl.load_fit(path)
    return fit if model is None else fit.with_model(mhdsl.load(model))


def _status(problems: Sequence[str]) -> Status:
    return Status.UNRELIABLE if problems else Status.RESULT


@click.command()
@fit_argument
@names_option
@model_option
@arguments.interval_option
@click.option("--out", "-o", metavar="FILE", help="Save them beside the parameters, to a .csv or .nc file.")
@arguments.full_option
@arguments.json_option
def summary(
    path: str,
    names: Sequence[str],
    model: str | None,
    interval: float,
    out: str | None,
    full: bool,
    as_json: bool,
) -> Status:
    """Print a saved fit's summary and verdict."""
    from mhdsl.questions.fit import SUFFIXES

    file = None if out is None else arguments.destination(out, SUFFIXES, [path])
    fit = _opened(path, model)
    status = present(fit, names, as_json, full, interval, "" if names else "--var")
    if file is not None:
        fit.save(file, names or None)
        tell(f"Saved {file}.")
    return status


@click.command()
@fit_argument
@click.option("--out", "-o", metavar="FILE", help="The page to write. [default: FIT.html]")
@names_option
@model_option
@arguments.interval_option
def report(path: str, out: str | None, names: Sequence[str], model: str | None, interval: float) -> None:
    """Write an HTML page of plots and checks that works offline."""
    from mhdsl.results.report import SUFFIXES

    fit = _opened(path, model)
    file = arguments.destination(out or os.path.splitext(path)[0] + SUFFIXES[0], SUFFIXES, [path])
    fit.report(file, *names, interval=interval)
    tell_each("problem", fit.problems)
    tell(f"Saved {file}.")


@click.command()
@fit_argument
@variable_option
@by_option
@refit_option
@arguments.json_option
def loo(path: str, variable: str | None, by: str | None, refit: bool | None, as_json: bool) -> Status:
    """Score a fit on observations that are left out of it."""
    found = mhdsl.load_fit(path).loo(variable, by=by, refit=refit)
    show(json_text(found.to_dict()) if as_json else found)
    return _status(found.problems)


@click.command()
@fit_argument
@arguments.json_option
def evidence(path: str, as_json: bool) -> Status:
    """Estimate the log marginal likelihood."""
    found = mhdsl.load_fit(path).evidence()
    show(json_text(asdict(found)) if as_json else found)
    return _status(found.problems)


@click.command()
@fit_argument
@names_option
@arguments.names_option("--prior", "priors", help="Scale these. [default: those at the top of the hierarchy]")
@model_option
@arguments.full_option
@arguments.json_option
def sensitivity(
    path: str, names: Sequence[str], priors: list[str], model: str | None, full: bool, as_json: bool
) -> Status:
    """Show how far each estimate follows the priors."""
    found = _opened(path, model).sensitivity(*names, priors=priors or None, full=full)
    facts = {"priors": found.priors, "findings": found.findings, "problems": found.problems}
    show(json_text({**facts, "sensitivity": found.to_dict()}) if as_json else found)
    return _status(found.problems)


@click.command()
@click.argument("paths", metavar="FIT.nc FIT.nc...", nargs=-1, required=True)
@variable_option
@by_option
@refit_option
@click.option("--evidence", is_flag=True, help="Add each model's evidence and Bayes factor.")
@arguments.json_option
def compare(paths: Sequence[str], as_json: bool, **options: Any) -> None:
    """Rank fits of the same observations by PSIS-LOO."""
    ranking = mhdsl.compare(paths, **options)
    if as_json:
        show(json_text({"best": ranking.best, "problems": ranking.problems, "fits": ranking.to_dict()}))
    else:
        show(ranking)
