"""Subcommands that ask about a model without fitting it."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

import click

from mhdsl.cli import arguments
from mhdsl.cli.arguments import COUNT, load_model
from mhdsl.cli.streams import Status, show, show_json, tell

if TYPE_CHECKING:
    from concurrent.futures import Executor


@click.command()
@arguments.model_and_data
@click.option(
    "--format", "form", type=click.Choice(["text", "latex", "json"]), default="text", show_default=True
)
@arguments.morph_option("none", "Also derive a morph; `auto` takes the one that the tails call for.")
@click.option("--stage", metavar="NAME", help="Print the model after this stage of the compiler instead.")
def derive(path: str, data: Sequence[str], form: str, morph: Any, stage: str | None) -> None:
    """Print the transforms, Jacobians, log density and gradient."""
    model = load_model(path, data)
    if stage is not None:
        show(model.after_stage(stage))
        return
    if isinstance(morph, str):
        morph = model.tails().morph if morph == "auto" else None
    derivation = model.derive(morph=morph)
    if form == "json":
        show_json(derivation.json())
    else:
        show(derivation.latex() if form == "latex" else derivation)


@click.command()
@arguments.model_and_data
def check(path: str, data: Sequence[str]) -> None:
    """Check a model and its data, without sampling."""
    show(load_model(path, data).check())


@click.command()
@arguments.model_and_data
@arguments.assignments_option("--from", "current", required=True, help="The current point, as in theta=3/4.")
@arguments.assignments_option("--to", "proposed", required=True, help="The proposed point.")
def accept(path: str, data: Sequence[str], current: dict[str, Any], proposed: dict[str, Any]) -> None:
    """Work out the exact acceptance probability of one move."""
    show(load_model(path, data).acceptance(current, proposed))


@click.command()
@arguments.model_and_data
def tails(path: str, data: Sequence[str]) -> None:
    """Classify the tails, and name the morph that they call for."""
    show(load_model(path, data).tails())


@click.command()
@arguments.model_and_data
@click.option("--runs", type=COUNT, metavar="N", help="Data sets to simulate and fit.")
@click.option(
    "--jobs", "-j", type=COUNT, default=1, metavar="N", help="Processes to fit them in. [default: 1]"
)
@arguments.seed_option
@click.option("--out", "-o", metavar="FILE", help="Save the rank plots.")
def calibrate(
    path: str, data: Sequence[str], runs: int | None, jobs: int, seed: int | None, out: str | None
) -> Status:
    """Test the sampler on data simulated from the priors."""
    from mhdsl.workflow.ranks import SUFFIXES

    file = None if out is None else arguments.destination(out, SUFFIXES, [path, *data])
    model = load_model(path, ())  # the data needs no responses, which loading it here would ask for
    options = {"data": list(data) or None, **({} if runs is None else {"runs": runs})}
    with _executor(jobs) as executor:
        calibration = model.calibrate(seed=arguments.announced_seed(seed), executor=executor, **options)
    show(calibration)
    if file is not None:
        calibration.save(file)
        tell(f"Saved {out}.")
    return Status.RESULT if calibration.ok else Status.UNRELIABLE


def _executor(jobs: int) -> AbstractContextManager[Executor | None]:
    if jobs == 1:
        return nullcontext()
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    return ProcessPoolExecutor(jobs, get_context("spawn"))


@click.command()
@arguments.model_and_data
@click.option("--out", "-o", metavar="FILE", help="Write this .py file instead of standard output.")
def export(path: str, data: Sequence[str], out: str | None) -> None:
    """Print the density and gradient as a stand-alone Python module."""
    if out is None:
        show(load_model(path, data).export())
        return
    from mhdsl.results.writing import write_text

    file = arguments.destination(out, [".py"], [path, *data])
    write_text(file, load_model(path, data).export())
    tell(f"Saved {out}.")
