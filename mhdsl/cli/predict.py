"""`mhdsl predict`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

import mhdsl
from mhdsl.cli import arguments
from mhdsl.cli.streams import json_text, show, tell, tell_each

PICTURES = (".png", ".pdf", ".svg")


@click.command()
@click.argument("path", metavar="MODEL|FIT.nc")
@click.option("--data", "-d", multiple=True, metavar="FILE", help="Without --new, the rows to predict.")
@click.option("--fit", "fit_path", metavar="FIT.nc", help="Predict from this posterior, not from the prior.")
@click.option("--new", multiple=True, metavar="FILE", help="Rows to predict. May be repeated.")
@click.option("--expected", is_flag=True, help="Means or category probabilities, without the noise.")
@arguments.names_option("--typical", help="Put these groups' effects at the centre of their prior.")
@arguments.interval_option
@click.option("--draws", type=arguments.COUNT, default=1000, metavar="D", help="How many. [default: 1000]")
@arguments.seed_option
@arguments.names_option("--var", "names", help="Only these quantities.")
@click.option("--out", "-o", metavar="FILE", help="Save the draws to this .csv file.")
@click.option("--table", metavar="FILE", help="Save the estimates, beside the rows, to this .csv file.")
@click.option("--plot", metavar="FILE", help="Save a plot to this .png, .pdf or .svg file.")
@click.option("--against", metavar="COLUMN", help="The predictor along the plot. [default: the row]")
@arguments.names_option("--by", help="Plot a series for each value of these columns.")
@arguments.full_option
@arguments.json_option
def predict(
    path: str,
    data: Sequence[str],
    fit_path: str | None,
    new: Sequence[str],
    seed: int | None,
    names: Sequence[str],
    out: str | None,
    table: str | None,
    plot: str | None,
    against: str | None,
    by: Sequence[str],
    full: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Predict new rows from a fit, or simulate data from the prior."""
    if plot is None and (against or by):
        raise click.UsageError("--against and --by describe a plot, so they need --plot FILE")

    def destination(name: str | None, suffixes: Sequence[str]) -> Path | None:
        inputs = [path, *data, *new, fit_path or ""]
        return None if name is None else arguments.destination(name, suffixes, inputs)

    files = destination(out, [".csv"]), destination(table, [".csv"]), destination(plot, PICTURES)
    draws_file, table_file, plot_file = files
    if draws_file and table_file and draws_file.resolve() == table_file.resolve():
        raise click.UsageError("--out and --table name the same file")
    is_fit = fit_path is None and path.lower().endswith(".nc")
    fit_path = path if is_fit else fit_path
    fit = None if fit_path is None else mhdsl.load_fit(fit_path)
    if not new:  # these are the rows to predict, and loading them would ask for their responses
        data, new = (), data
    seed = arguments.announced_seed(seed)
    if fit is not None and is_fit:
        predictions = fit.predict([*data, *new] or None, seed=seed, **options)
    else:
        predictions = arguments.load_model(path, data).predict(fit, list(new) or None, seed=seed, **options)

    tell_each("note", predictions.notes)
    if as_json:
        rows = predictions.tidy(*names).to_records()
        show(json_text({"seed": seed, "summary": predictions.summary(*names).to_dict(), "table": rows}))
    else:
        show("\n\n".join(map(str, predictions.tables(*names, full=full))))
    if fit is not None and not fit.ok:
        tell(f"problem: {fit_path} failed its diagnostics, so these predictions are not reliable.")
    if draws_file:
        predictions.save(draws_file, *names)
    if table_file:
        predictions.tidy(*names).save(table_file)
    if plot_file:
        from mhdsl.results.writing import write_figure

        write_figure(plot_file, predictions.plot(against, by, next(iter(names), None)))
    for name in filter(None, (out, table, plot)):
        tell(f"Saved {name}.")
