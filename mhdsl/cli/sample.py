"""`mhdsl sample`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mhdsl.cli import arguments
from mhdsl.cli.arguments import COUNT
from mhdsl.cli.outcome import present
from mhdsl.cli.streams import Status, tell
from mhdsl.errors import Error

if TYPE_CHECKING:
    from mhdsl.results.fit import Fit


@click.command()
@arguments.model_and_data
@click.option(
    "--kernel", metavar="K", help="auto (the default), rwm, mala, hmc, nuts, tempering, or a plug-in."
)
@click.option("--chains", type=COUNT, metavar="C", help="Independent chains. [default: 4]")
@click.option(
    "--draws", type=COUNT, metavar="D", help="Draws in each chain. [default: until the checks pass]"
)
@click.option("--warmup", type=click.IntRange(min=0), metavar="W", help="Tuning steps in each chain.")
@click.option("--thin", type=COUNT, metavar="T", help="Keep one step in T.")
@click.option("--threads", type=COUNT, metavar="N", help="At most this many; the draws do not depend on it.")
@arguments.seed_option
@arguments.morph_option("auto", "A change of variable that lightens heavy tails.")
@arguments.assignments_option("--init", "initial", help="A starting value, on the model's own scale.")
@click.option("--scale", metavar="X|[X,...]", help="Fix a random walk's step: a number, vector or matrix.")
@click.option("--shape", metavar="S", help="Of the tuned proposal: auto, scalar, diagonal or full.")
@click.option("--adaptation", metavar="A", help="two-stage (the default) or diminishing.")
@click.option("--out", "-o", metavar="FILE", help="Save the whole fit (.nc) or its draws (.csv).")
@arguments.names_option("--keep", help="Named expressions to print and save beside the parameters.")
@click.option("--resume", is_flag=True, help="Continue from the checkpoint beside --out.")
@click.option("--quiet", "-q", is_flag=True, help="Show no progress bar.")
@arguments.full_option
@arguments.json_option
def sample(
    path: str,
    data: Sequence[str],
    morph: Any,
    initial: dict[str, Any],
    out: str | None,
    keep: Sequence[str],
    quiet: bool,
    full: bool,
    as_json: bool,
    **given: Any,
) -> Status:
    """Sample the posterior, and print a summary and a verdict."""
    options = {name: value for name, value in given.items() if value is not None}
    if initial:
        options["initial"] = {name: arguments.numbers(value, "--init") for name, value in initial.items()}
    if "scale" in options:
        options["scale"] = arguments.numbers(arguments.nested(options["scale"]), "--scale")
    if options["resume"] and out is None:
        raise click.UsageError("--resume needs --out, beside which the checkpoint is kept")
    file = None
    if out is not None:
        from mhdsl.results.fit import SUFFIXES

        file = arguments.destination(out, SUFFIXES, [path, *data])
        options["checkpoint"] = _checkpoint(file)
    model = arguments.load_model(path, data)
    if keep:
        from mhdsl.results.naming import drawn_quantity

        for name in keep:  # so that a misspelling does not cost a run
            drawn_quantity(name, model.quantities)
    with _discarding_new_checkpoint_on_error(file):
        fit = model.sample(morph=morph, progress=not quiet, **options)
    if "seed" not in options:
        arguments.announce_seed(fit.seed)
    status = Status.INTERRUPTED
    try:
        if fit.draws or as_json:
            status = present(fit, [*fit.parameters, *keep], as_json, full, "" if keep else "--keep")
        else:
            tell("Interrupted before the first draw.")
    finally:
        if file is not None:
            _save(fit, file, keep)
    return Status.INTERRUPTED if fit.run.interrupted else status


def _checkpoint(file: Path) -> Path:
    return file.with_name(file.name + ".checkpoint")


@contextmanager
def _discarding_new_checkpoint_on_error(file: Path | None) -> Iterator[None]:
    new = None if file is None or _checkpoint(file).exists() else _checkpoint(file)
    try:
        yield
    except Error:
        if new is not None:
            new.unlink(missing_ok=True)
        raise


def _save(fit: Fit, file: Path, keep: Sequence[str]) -> None:
    try:
        if fit.draws:  # an earlier result is worth more than an empty one
            fit.save(file, keep or None)
            tell(f"Saved {file}.")
        if not fit.run.interrupted:
            _checkpoint(file).unlink(missing_ok=True)
    finally:
        if _checkpoint(file).exists():  # also after Ctrl-C or a full disk while saving
            tell("To go on from here, repeat the command with --resume.")
