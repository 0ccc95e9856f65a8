"""From a model and a user's options to a fit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from functools import partial
from typing import Any

import numpy as np

from mhdsl.codegen.morph import morphed
from mhdsl.errors import Error, did_you_mean
from mhdsl.results.fit import Fit
from mhdsl.results.progress import progress_bar
from mhdsl.results.verdict import shortfall
from mhdsl.sampling import runner
from mhdsl.sampling.explore.failures import failure_near_mass
from mhdsl.sampling.morph import Morph
from mhdsl.sampling.run import Options, Progress
from mhdsl.sampling.target import Floats, Target
from mhdsl.workflow import plugins
from mhdsl.workflow.bound import BoundModel
from mhdsl.workflow.posterior import ModelPosterior


def sample(
    model: BoundModel, progress: bool | Progress = True, initial: object = None, **options: Any
) -> Fit:
    known = {field.name for field in fields(Options)} - {"morpher", "morph_advice"}
    for option in sorted(options.keys() - known):
        raise Error(f"`sample` has no option `{option}`", hint=did_you_mean(option, known))
    chosen = Options(morph_advice=model.morph_advice, morpher=morphed, **options)
    plugins.require_kernel(chosen.kernel)
    model.require_samplable()
    posterior, target = ModelPosterior(model), model.target
    if isinstance(chosen.morph, Morph) or chosen.scale is not None:  # these speak of the printed coordinates
        target = replace(target, settings=np.zeros_like(target.settings), recentring=None)
    if initial is not None:
        chosen = replace(chosen, initial=_positions(model, target, initial))
    with progress_bar(progress) as report:
        run = runner.sample(target, chosen, partial(shortfall, posterior), report)
    if (failure := failure_near_mass(target, run)) is not None:
        run = replace(run, problems=(*run.problems, (None, model.explain_failure(run.settings, failure))))
    return Fit(posterior, run)


def _positions(model: BoundModel, target: Target, initial: object) -> Floats:
    points = [initial] if isinstance(initial, Mapping) else initial
    if not (isinstance(points, Sequence) and points and all(isinstance(point, Mapping) for point in points)):
        raise Error('`initial` gives values by name, as in {"theta": 2}, or is a list of those, one a chain')
    others = model.constrain(np.where(np.arange(target.size) < target.dimension, 0.0, target.starts[0]))
    positions = np.array([model.pipeline.outline.coordinates.unconstrain(point, others) for point in points])
    refit = model.program.module.refit
    if target.recentring is not None and refit is not None:
        return refit.bound_to(target).from_printed(positions)
    return positions
