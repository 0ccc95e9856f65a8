"""`mhdsl sample`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mhdsl.cli import arguments
from mhdsl.cli.arguments import COUNT, Nested
from mhdsl.cli.outcome import present
from mhdsl.cli.streams import Status, tell
from mhdsl.cli.watch import Inputs, Superseded, run_once_or_watch, watch_option
from mhdsl.errors import Error

if TYPE_CHECKING:
    from mhdsl.api import Model
    from mhdsl.questions.fit import Fit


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
@arguments.names_option("--keep", help="Names or expressions to print and save beside the parameters.")
@click.option("--resume", is_flag=True, help="Continue from the checkpoint beside --out.")
@click.option("--quiet", "-q", is_flag=True, help="Show no progress bar.")
@watch_option
@arguments.interval_option
@arguments.full_option
@arguments.json_option
def sample(
    path: str,
    data: Sequence[str],
    initial: dict[str, Nested[str]],
    out: str | None,
    keep: Sequence[str],
    resume: bool,
    quiet: bool,
    watch: bool,
    interval: float,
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
    if resume and out is None:
        raise click.UsageError("--resume needs --out, beside which the checkpoint is kept")
    file = None
    if out is not None:
        from mhdsl.questions.fit import SUFFIXES

        file = arguments.destination(out, SUFFIXES, [path, *data])
    checkpoint = None if file is None else file.with_name(file.name + ".checkpoint")
    options |= {"checkpoint": checkpoint, "resume": resume}

    def run(inputs: Inputs) -> Status:
        chosen = dict(options)
        options["resume"] = False  # only the first run resumes
        with _discarded_on_failure(checkpoint):
            fit = _fit(arguments.load_model(path, data), keep, quiet, inputs, chosen)
        if "seed" not in options:
            arguments.announce_seed(fit.seed)
        status = Status.INTERRUPTED
        try:
            if fit.draws or as_json:
                names = [*fit.summarised, *keep]
                status = present(fit, names, as_json, full, interval, "" if keep else "--keep")
            else:
                tell("Interrupted before the first draw.")
        finally:
            if file is not None and checkpoint is not None:
                from mhdsl.simulation.blocks import running

                with running(not quiet, options.get("threads")):
                    _save(fit, file, checkpoint, keep)
        return Status.INTERRUPTED if fit.run.interrupted else status

    return run_once_or_watch(run, watch, path, data)


def _fit(model: Model, keep: Sequence[str], quiet: bool, inputs: Inputs, options: dict[str, Any]) -> Fit:
    model.begin_compiling()  # while the sampler is imported
    from mhdsl.questions.fit import Fit
    from mhdsl.results.naming import drawn_quantity
    from mhdsl.results.progress import progress_bar
    from mhdsl.workflow.sample import sample as sample_model

    named: dict[str, str] = {}
    for text in keep:  # so that a misspelling does not cost a run
        if text.isidentifier() and text not in named:
            drawn_quantity(text, model.quantities)
        else:
            from mhdsl.questions.expressions import needed_for, with_expressions

            needed = needed_for(named.get(text, text), named)
            with_expressions(model, *needed.values())[0].checked  # noqa: B018
            named |= needed
    with progress_bar(not quiet) as draw_bar:

        def progress(stage: str, done: int, planned: int) -> None:
            inputs.require_unchanged()
            draw_bar(stage, done, planned)

        fit = Fit.of(sample_model(model, progress, **options))
    if not fit.run.interrupted:
        inputs.require_unchanged()
    return fit


@contextmanager
def _discarded_on_failure(checkpoint: Path | None) -> Iterator[None]:
    """One that an earlier run left is kept."""
    new = None if checkpoint is None or checkpoint.exists() else checkpoint
    try:
        yield
    except (Error, Superseded):
        if new is not None:
            new.unlink(missing_ok=True)
        raise


def _save(fit: Fit, file: Path, checkpoint: Path, keep: Sequence[str]) -> None:
    try:
        if fit.draws:  # an earlier result is worth more than an empty one
            fit.save(file, [*fit.summarised, *keep] if keep else None)
            tell(f"Saved {file}.")
        if not fit.run.interrupted:
            checkpoint.unlink(missing_ok=True)
    finally:
        if checkpoint.exists():  # also after Ctrl-C or a full disk while saving
            tell("To go on from here, repeat the command with --resume.")
