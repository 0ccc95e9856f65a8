"""From a model and a user's options to a fit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from functools import partial
from typing import Any

import numpy as np

from mhdsl.codegen.morph import morphed
from mhdsl.errors import Error, did_you_mean
from mhdsl.results.inference import Inference
from mhdsl.results.progress import progress_bar
from mhdsl.results.verdict import shortfall
from mhdsl.sampling import runner
from mhdsl.sampling.explore.failures import failure_near_mass
from mhdsl.sampling.limits import require_count
from mhdsl.sampling.morph import Morph
from mhdsl.sampling.run import Options, Progress
from mhdsl.sampling.target import Floats, Target
from mhdsl.workflow import plugins
from mhdsl.workflow.bound import BoundModel
from mhdsl.workflow.posterior import ModelPosterior

MISSED = (
    "The chains miss about {share:.1%} of the posterior, which the audit found at other values of `{name}`. "
    "Leave `scale` and `kernel` at their defaults, try `tempering`, or give it a more informative prior."
)


def sample(
    model: BoundModel, progress: bool | Progress = True, initial: object = None, **options: Any
) -> Inference:
    known = {field.name for field in fields(Options)} - {"morpher", "morph_advice"}
    for option in sorted(options.keys() - known):
        raise Error(f"`sample` has no option `{option}`", hint=did_you_mean(option, known))
    chosen = Options(morph_advice=model.morph_advice, morpher=morphed, **options)
    plugins.require_kernel(chosen.kernel)
    if chosen.threads is not None:
        require_count("threads", chosen.threads, 1)
    model.require_samplable()
    # These options speak of the printed coordinates.
    is_printed = isinstance(chosen.morph, Morph) or chosen.scale is not None
    posterior = ModelPosterior(model, is_printed, chosen.threads)
    target = posterior.target
    if posterior.is_printed:
        settings = np.append(np.zeros(len(target.settings) - 1), target.tolerance)
        target = replace(target, settings=settings, recentring=None)
    if initial is not None:
        chosen = replace(chosen, initial=_positions(posterior, target, initial))
    with progress_bar(progress) as report:
        draw = partial(runner.sample, shortfall=partial(shortfall, posterior), progress=report)
        if target.tolerance:
            from mhdsl.workflow.accuracy import sample_accurately

            draw = partial(sample_accurately, sample=draw)
        run = draw(target, chosen)
    failure = run.failure
    if failure is None:
        failure = failure_near_mass(target, run.settings, run.positions, run.seed)
    if failure is not None:
        cause = model.explain_failure(posterior.compiled.shown(target, run.settings, failure[None]))
        run = replace(run, problems=(*run.problems, (None, cause)))
    for coordinate, share in run.missed:
        sentence = MISSED.format(name=posterior.coordinate_names()[coordinate], share=share)
        run = replace(run, problems=(*run.problems, (None, sentence)))
    return Inference(posterior, run)


def _positions(posterior: ModelPosterior, target: Target, initial: object) -> Floats:
    points = [initial] if isinstance(initial, Mapping) else initial
    if not (isinstance(points, Sequence) and points and all(isinstance(point, Mapping) for point in points)):
        raise Error('`initial` gives values by name, as in {"theta": 2}, or is a list of those, one a chain')
    printed = posterior.model.pipeline.outline.coordinates
    default = np.zeros(printed.size)
    default[_sampled_columns(posterior)[target.dimension :]] = target.starts[0, target.dimension :]
    others = printed.constrain(default)
    return from_printed(posterior, target, np.array([printed.unconstrain(point, others) for point in points]))


def from_printed(posterior: ModelPosterior, target: Target, positions: Floats) -> Floats:
    """From the coordinates that `derive` prints to the target's, under its first settings."""
    positions, refit = positions[:, _sampled_columns(posterior)], posterior.compiled.module.refit
    if target.recentring is not None and refit is not None:
        return refit.bound_to(target).from_printed(positions)
    return positions


def _sampled_columns(posterior: ModelPosterior) -> list[int]:
    printed, sampled = posterior.model.pipeline.outline.coordinates, posterior.pipeline.outline.coordinates
    return [column for block in sampled.slices for column in range(printed.size)[printed.slices[block]]]
