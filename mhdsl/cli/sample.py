"""`mhdsl sample`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import click

from mhdsl.cli import arguments
from mhdsl.cli.arguments import COUNT
from mhdsl.cli.outcome import present
from mhdsl.cli.streams import Status, tell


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
    if options["resume"] and out is None:
        raise click.UsageError("--resume needs --out, beside which the checkpoint is kept")
    if out is not None:
        from mhdsl.results.files import SUFFIXES

        file = arguments.destination(out, SUFFIXES, [path, *data])
        options["checkpoint"] = file.with_name(file.name + ".checkpoint")
    model = arguments.load_model(path, data)
    if keep:
        from mhdsl.results.naming import drawn_quantity

        for name in keep:  # so that a misspelling does not cost a run
            drawn_quantity(name, model.quantities)
    fit = model.sample(morph=morph, progress=not quiet, **options)
    if "seed" not in options:
        arguments.announce_seed(fit.seed)
    try:
        status = present(fit, [*fit.parameters, *keep], as_json, full)
    finally:
        if out is not None:
            fit.save(file, keep or None)
            tell(f"Saved {out}.")
    return Status.INTERRUPTED if fit.run.interrupted else status
