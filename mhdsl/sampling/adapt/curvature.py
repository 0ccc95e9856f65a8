"""A low-rank metric whose directions come from the Hessian, for blocks with many more coordinates than draws.

An intercept, or a coarse grouping, moves against thousands of effects at once. Draws give such a direction
with an error in each coordinate, and the errors add up to more than the direction itself. Products with the
Hessian give it exactly, by Lanczos's method. The draws then measure the scale along it.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from mhdsl.sampling import evaluate, tuning
from mhdsl.sampling.fitting import stretched_along
from mhdsl.sampling.metric import Metric, ScaledMetric
from mhdsl.sampling.plan import Block, Plan
from mhdsl.sampling.target import Floats

PRODUCTS = 64  # with the Hessian; they find some 40 directions that stand apart from the rest
PAIRS = 2  # of opposite points, over which the Hessian is averaged; the terms that are odd in them cancel
PRODUCT_OVERHEAD = 2e5  # nanoseconds, of Python
WORTH = 250  # draws, whose cost may be spent on the directions
DIFFERENCE = 1e-4  # in sds
LOOSEST = 0.05  # the residual of a direction, over its curvature: a looser one is only a blend of the rest


def _is_worth_finding(plan: Plan, size: int) -> bool:
    """Whether it costs much less than the draws that it may shorten."""
    product = 2 * PAIRS * plan.target.cost + PRODUCTS * size + PRODUCT_OVERHEAD
    return plan.context.options.shape == "auto" and PRODUCTS * product < WORTH * plan.draw_cost


def with_curvature(plan: Plan, block: Block, fitted: Metric, positions: Floats, gradients: Floats) -> Metric:
    """Or the fitted metric, if that makes these draws more nearly a standard normal.

    The short windows at the start of warm-up have too few draws to measure so many directions.
    """
    if len(positions) < 2 * PRODUCTS or not _is_worth_finding(plan, len(block.coordinates)):
        return fitted
    offsets, gradients = positions - fitted.center, gradients - gradients.mean(0)
    scale = np.sqrt(offsets.std(0) / gradients.std(0))
    if not (np.isfinite(scale).all() and scale.all()):
        return fitted
    hessian = _mean_hessian(plan, block, fitted.center, offsets[:: -(-len(offsets) // PAIRS)])
    start = plan.context.generator.standard_normal(len(scale))
    directions = _outlying(lambda vector: scale * hessian(scale * vector), start)
    if not len(directions):
        return fitted
    whitened, slopes = offsets / scale @ directions.T, gradients * scale @ directions.T
    found = stretched_along(ScaledMetric(fitted.center, scale), directions.T, whitened, slopes)

    def fisher_divergence(metric: Metric) -> float:
        return float(np.square(metric.whiten(positions) + metric.whiten_gradients(gradients)).sum())

    return min(fitted, found, key=fisher_divergence)


def _mean_hessian(plan: Plan, block: Block, center: Floats, offsets: Floats) -> Callable[[Floats], Floats]:
    """Multiplies a vector by that of minus the log density, averaged over center ± offsets."""
    points = np.tile(plan.positions[0], (2 * len(offsets), 1))

    def gradient(at: Floats) -> Floats:
        points[:, block.columns] = at + np.concatenate([offsets, -offsets])
        found: Floats = evaluate.gradients(plan.target, plan.target.settings, points)[1].mean(0)
        return found[block.columns]

    here = gradient(center)
    return lambda vector: (here - gradient(center + DIFFERENCE * vector)) / DIFFERENCE


def _outlying(multiply: Callable[[Floats], Floats], vector: Floats) -> Floats:
    """Orthonormal rows near the eigenvectors of a symmetric matrix whose eigenvalues are far from 1."""
    basis, images = np.empty((2, PRODUCTS, len(vector)))
    for k in range(PRODUCTS):
        for _ in range(2):  # once leaves rounding errors that would grow
            vector = vector - basis[:k] @ vector @ basis[:k]
        basis[k] = vector / np.linalg.norm(vector)
        vector = images[k] = multiply(basis[k])
    if not np.isfinite(images).all():
        return basis[:0]
    values, vectors = np.linalg.eigh(basis @ images.T)
    directions: Floats = vectors.T @ basis
    residuals = np.linalg.norm(vectors.T @ images - values[:, None] * directions, axis=1)
    is_notable = (values < tuning.NOTABLE_STRETCH**-2) | (values > tuning.NOTABLE_STRETCH**2)
    return np.compress(is_notable & (residuals < LOOSEST * np.abs(values)), directions, axis=0)
