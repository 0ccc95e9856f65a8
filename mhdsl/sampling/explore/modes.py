"""Climbing to a smooth block's mode, and the normal approximation there."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from mhdsl.sampling import evaluate, tuning
from mhdsl.sampling.explore.optimise import Optimiser
from mhdsl.sampling.metric import DenseMetric
from mhdsl.sampling.plan import Block, Plan
from mhdsl.sampling.target import Floats

TRUSTED = math.log(1e5)  # a curvature that is measured in a metric further off than this is mostly rounding


@dataclass(frozen=True)
class Mode:
    position: Floats
    metric: DenseMetric  # Laplace's approximation
    log_density: float
    trials: Floats  # draws from the approximation
    misfit: float  # the sd of their log importance weights


def mode_above(plan: Plan, block: Block, position: Floats) -> Mode | None:
    """Optimise and measure the curvature, until both were done in a metric of about the right scale.

    None if the climb ends at no regular mode.
    """
    optimiser = Optimiser(plan.target, block.coordinates, plan.context.workers)
    metric, tolerance = block.metric.as_dense(), tuning.TOLERANCE
    for _ in range(6):
        (position,), (log_density,) = optimiser.optimise(position[None], metric, tolerance=tolerance)
        curvature = optimiser.curvature(position, metric) if math.isfinite(log_density) else None
        if curvature is None:
            return None
        metric, error = curvature.metric, np.abs(np.log(curvature.eigenvalues)).max()
        if error < TRUSTED and curvature.distance < 0.1:
            mode = _tried(plan, block, position, metric, float(log_density))
            if mode.misfit > 2 * tuning.EXACT_MISFIT and _is_kink(plan, block, mode):
                return None
            # A path that stalls in a curved valley looks like a mode, until it is measured again.
            if mode.misfit < tuning.SOUND_MISFIT or error < 0.1:
                return mode
            tolerance = tuning.TOLERANCE**2
    return None


def _around(plan: Plan, block: Block, position: Floats, steps: Floats) -> tuple[Floats, Floats]:
    points = position + block.offsets(steps, len(position))
    return points, evaluate.densities(plan.target, plan.target.settings, points)


def _is_kink(plan: Plan, block: Block, mode: Mode) -> bool:
    """Across a kink the curvature seems huge, and a step of one such width hardly lowers the density."""
    axes = mode.metric.matrix.T
    _, around = _around(plan, block, mode.position, np.concatenate((axes, -axes)))
    return bool(around.reshape(2, -1).min(0).max() > mode.log_density - 0.02)


def _tried(plan: Plan, block: Block, position: Floats, metric: DenseMetric, log_density: float) -> Mode:
    whitened = plan.context.generator.standard_normal((tuning.TRIAL_DRAWS, len(metric.center)))
    trials, around = _around(plan, block, position, metric.offsets(whitened))
    errors = around + 0.5 * (whitened * whitened).sum(1)
    errors -= errors.sum() / len(errors)
    misfit = math.sqrt(errors @ errors / len(errors))
    return Mode(position, metric, log_density, trials, misfit if misfit < math.inf else math.inf)
