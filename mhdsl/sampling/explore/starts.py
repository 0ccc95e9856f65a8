"""Positions to start from."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from mhdsl.errors import Error
from mhdsl.sampling import evaluate, tuning
from mhdsl.sampling.kernels.gibbs import Gibbs
from mhdsl.sampling.metric import unit_metric
from mhdsl.sampling.plan import Block, Plan
from mhdsl.sampling.target import Floats, Indices, Target

BOXES = (2.0, 0.5, 0.0, 10.0, 1e-2, 1e2, 1e4)  # half-widths, tried in turn


def gibbs_block(target: Target, coordinates: Indices, acceptance: float = tuning.GIBBS_ACCEPTANCE) -> Block:
    kernel = Gibbs.over(target, coordinates, np.ones(len(coordinates)))
    return Block(coordinates, replace(kernel, acceptance=acceptance), unit_metric(len(coordinates)))


def start_count(plan: Plan, relative_cost: int = 1) -> int:
    """As many as the run's length and the density's cost allow. A start costs ten steps in Python."""
    cost = relative_cost * (plan.target.step_cost + 10 * tuning.STEP_OVERHEAD)
    count = round(plan.context.effort * tuning.SEARCH_COST / cost)
    if plan.target.tolerance:  # each start is climbed from
        count = min(round(tuning.LONG_SEARCH_COST / cost / tuning.FEW_ITERATIONS), tuning.SOLVER_STARTS)
    return min(max(count, tuning.FEWEST_STARTS), tuning.MOST_STARTS)


def require_finite(target: Target, positions: Floats, message: str) -> None:
    finite = np.isfinite(evaluate.densities(target, target.settings, positions))
    if not finite.all():
        raise target.explain(positions[finite.argmin()]) if target.explain else Error(message)


def finite_starts(plan: Plan, count: int) -> Floats:
    """Starts with a finite density, the highest first: suggested ones, prior draws, and points near 0."""
    target = plan.target
    priors = target.starts[plan.context.generator.permutation(len(target.starts))]
    suggested = [] if target.mode_starts is None else [target.mode_starts[: tuning.MOST_STARTS]]
    near_zero = _in_box(plan, priors, max(count // 4, count - len(priors)), BOXES[0])
    first = starts = np.concatenate((*suggested, near_zero, priors[: count - len(near_zero)]))
    for half_width in BOXES:
        log_densities = evaluate.densities(target, target.settings, starts)
        finite = np.isfinite(log_densities + starts.sum(1))
        if finite.any():
            best: Floats = starts[finite][np.argsort(-log_densities[finite], kind="stable")]
            return best[: count + tuning.MOST_STARTS]
        starts = _in_box(plan, priors, tuning.MOST_STARTS, half_width)
        # Bounds that no transform removes most often keep coordinates positive.
        starts = np.concatenate((priors, starts, np.abs(starts)))
    require_finite(target, first[::-1], "no start with a finite density was found; give `initial` values")
    raise Error("no finite start was found; give `initial` values")


def _in_box(plan: Plan, priors: Floats, count: int, half_width: float) -> Floats:
    box = plan.context.generator.uniform(-half_width, half_width, (count, plan.target.size))
    if plan.target.integers:
        integers = slice(plan.target.dimension, None)
        box[:, integers] = box[:, integers].round()
        box[: len(priors), integers] = priors[:count, integers]
    return box


def drawn_back(target: Target, centers: Floats, offsets: Floats) -> Floats:
    """center + offset, with the offset shortened until the density is no lower than a typical draw's."""
    lowest = evaluate.densities(target, target.settings, centers) - (tuning.RIVAL_DROP + target.dimension)
    for _ in range(30):
        log_densities = evaluate.densities(target, target.settings, centers + offsets)
        is_fine = (lowest < log_densities) & (log_densities < math.inf)
        if is_fine.all():
            return centers + offsets
        offsets[~is_fine] /= 4
    return centers


def are_negligible(log_densities: Floats, size: int) -> NDArray[np.bool_]:
    """Whether each point is so far below the highest that it has no mass around it, or has not settled."""
    return ~(log_densities >= float(log_densities.max()) - (tuning.NEGLIGIBLE_DROP + 2 * size))


def spread_out(plan: Plan, ends: Floats) -> Floats:
    """For each chain: the highest end, then the one furthest from those chosen, so that R-hat sees modes."""
    log_densities, count = evaluate.densities(plan.target, plan.target.settings, ends), len(plan.positions)
    log_densities[~(log_densities < math.inf)] = -math.inf
    worthy = ~are_negligible(log_densities, plan.target.size)
    ends, chosen = ends[worthy], [int(log_densities[worthy].argmax())]
    scaled = ends / np.fmax(ends.std(0), 1e-300)
    distances = np.full(len(ends), np.inf)
    while len(chosen) < min(count, len(ends)):
        distances = np.minimum(distances, ((scaled - scaled[chosen[-1]]) ** 2).sum(1))
        chosen.append(int(distances.argmax()))
    return np.take(ends, np.resize(chosen, count), axis=0)
