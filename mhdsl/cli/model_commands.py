"""Subcommands that ask about a model without fitting it."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

import click

from mhdsl.cli import arguments
from mhdsl.cli.arguments import COUNT, load_model
from mhdsl.cli.streams import Status, json_text, show, tell
from mhdsl.cli.watch import Inputs, run_once_or_watch, watch_option

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from mhdsl.api import Model
    from mhdsl.derivation.page import Derivation
    from mhdsl.sampling.morph import Morph


@click.command()
@arguments.model_and_data
@click.option(
    "--format", "form", type=click.Choice(["text", "latex", "json"]), default="text", show_default=True
)
@arguments.morph_option("none", "Also derive a morph; `auto` takes the one that the tails call for.")
@arguments.names_option("--only", help="After the overview, show only what concerns these variables.")
@click.option("--brief", is_flag=True, help="Show only the overview: the statements and the transforms.")
@click.option(
    "--out", "-o", metavar="FILE", help="Save a LaTeX document (.tex), .txt, .json or the graph (.svg)."
)
@click.option("--stage", metavar="NAME", help="Print the model after this stage of the compiler instead.")
@watch_option
def derive(
    path: str, data: Sequence[str], form: str, morph: Morph | str, only: Sequence[str], brief: bool,
    out: str | None, stage: str | None, watch: bool,
) -> Status:  # fmt: skip
    """Print the transforms, Jacobians, log density and gradient."""
    if stage is not None and (out or only or brief):
        raise click.UsageError("--stage prints the whole model, so it takes no --out, --only or --brief")
    file = (
        None if out is None else arguments.destination(out, (".tex", ".txt", ".json", ".svg"), [path, *data])
    )

    def run(inputs: Inputs) -> Status:
        model = load_model(path, data)
        if file is None:
            page = (
                model.after_stage(stage) if stage else _written(_derivation(model, morph, only, brief), form)
            )
            inputs.require_unchanged()
            show(page)
        else:
            (model.graph() if file.suffix.lower() == ".svg" else _derivation(model, morph, only, brief)).save(
                file
            )
            tell(f"Saved {out}.")
        return Status.RESULT

    return run_once_or_watch(run, watch, path, data)


def _derivation(model: Model, morph: Morph | str, only: Sequence[str], brief: bool) -> Derivation:
    if isinstance(morph, str):
        derivation = model.derive(model.tails().morph if morph == "auto" else None)
    else:
        derivation = model.derive(morph)
    return derivation.only(*only) if only or brief else derivation


def _written(derivation: Derivation, form: str) -> str:
    if form == "json":
        return json_text(derivation.json())
    return derivation.latex() if form == "latex" else str(derivation)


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
    options: dict[str, Any] = {"data": list(data) or None, "seed": arguments.announced_seed(seed)}
    if runs is not None:
        options["runs"] = runs
    with _executor(jobs) as executor:
        calibration = model.calibrate(executor=executor, **options)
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
