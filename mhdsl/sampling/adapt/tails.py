"""Stages that act on the tails: a morph for heavy ones, and a verdict on those that never end."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from mhdsl.sampling import tuning
from mhdsl.sampling.adapt.metrics import pooled
from mhdsl.sampling.chains import Draws
from mhdsl.sampling.explore.tails import Tails, follow, never_falls, probe_tails
from mhdsl.sampling.fitting import fit_metric
from mhdsl.sampling.kernels.walks import RANDOM_WALK, WALK_AND_LEAP
from mhdsl.sampling.metric import DenseMetric, Metric, unit_metric
from mhdsl.sampling.morph import Morph
from mhdsl.sampling.plan import Block, Plan
from mhdsl.sampling.target import Floats

ROUNDING = 1e-14  # relative, of a coordinate after some arithmetic
IMPROPER = (
    "The density does not fall off in one direction along this, so the posterior is improper: the data do "
    "not identify it. Give it a proper prior."
)


def _improper_along(plan: Plan, coordinate: int | None) -> Plan:
    if coordinate is None or plan.is_improper:
        return plan
    return replace(plan, problems=(*plan.problems, (coordinate, IMPROPER)))


def examine_tails(plan: Plan, draws: Draws) -> Plan:
    """Mark the blocks whose tails are heavy, and morph one whose tails are alike in every direction."""
    for block in plan.joint_blocks:
        tails = probe_tails(plan.target, block, plan.positions[0], plan.context.generator)
        if tails.improper is not None:  # a probe that rounding keeps still would name the wrong coordinate
            plan = _improper_along(_improper_along(plan, _up_a_spike(plan, block, 1.0)), tails.improper)
        morpher, wanted = plan.context.options.morpher, _wanted_morph(plan, block, tails)
        if morpher and wanted and len(draws.rows) >= tuning.FEWEST_TO_FIT:
            rows, degrees = pooled(plan, block, draws)[0], tails.degrees or tuning.T_DEGREES / 2
            target = morpher(plan.target, _fitted(wanted, block.metric, rows, degrees))
            plan = plan.with_block(block, replace(block, metric=unit_metric(target.dimension)))
            plan = plan.in_coordinates(target, target.maps.from_original)
        elif tails.some_heavy:
            plan = plan.with_block(block, replace(block, has_heavy_tails=True))
    return plan


def _wanted_morph(plan: Plan, block: Block, tails: Tails) -> Morph | None:
    options, is_walk = plan.context.options, block.kernel.name in (RANDOM_WALK.name, WALK_AND_LEAP.name)
    # A morph mixes all the continuous coordinates, so they must be one block.
    is_possible = len(block.coordinates) == plan.target.dimension and not plan.target.proposals
    if options.morph != "auto" or not is_possible or plan.is_improper:
        return None
    advice = options.morph_advice() if is_walk and options.morph_advice else None
    if advice is not None and (advice.is_exponential or advice.is_polynomial):
        return advice
    if tails.degrees is None:
        return None
    return Morph(b=1, p=3) if is_walk else Morph(b=1)


def _fitted(wanted: Morph, metric: Metric, positions: Floats, degrees: float) -> Morph:
    """The wanted maps with their centre, radius and scale set by warm-up draws that may have no variance."""
    count, center = positions.shape[1], np.median(positions, axis=0)
    for _ in range(3):
        # Pulling outliers in to the median radius leaves an elliptical shape unchanged.
        radii = np.linalg.norm(metric.whiten(positions) - metric.whiten(center), axis=1)
        typical = float(np.median(radii)) or 1.0
        pulled_in = center + (positions - center) / np.maximum(radii / typical, 1.0)[:, None]
        fitted_in, metric = metric, fit_metric(metric, pulled_in, None, "auto")
    scale = typical * (fitted_in.matrix if isinstance(fitted_in, DenseMetric) else fitted_in.variances**0.5)
    # The median draw goes to this radius, which gives γ roughly the shape of a normal.
    if wanted.is_exponential:
        # Fitted to the ESS per step on t targets. A walk, which has both maps, likes a flatter top.
        bulk = (1.2 if wanted.is_polynomial else 0.78) * math.sqrt(count) / max(degrees, 0.5) ** 0.4
        scale /= math.exp(bulk) - math.e / 3 if bulk > 1 else math.e * (bulk**3 / 6 + bulk / 2)
    else:
        bulk = math.sqrt(count - 0.55)
        scale /= bulk
    radius = round(bulk + 2, 1) if wanted.is_polynomial else None
    return Morph(1.0 if wanted.is_exponential else None, radius, wanted.p, center, scale)


def look_for_runaway(plan: Plan, draws: Draws) -> Plan:
    if plan.context.options.warmup is not None:  # the chains may just not have arrived
        return plan
    for block in plan.joint_blocks:
        plan = _improper_along(plan, _runaway(plan, block, float(draws.statistic("step_size")[:, -1].min())))
    return plan


def _travelled(plan: Plan, block: Block) -> Floats:
    return plan.positions[:, block.columns] - (
        0.0 if plan.origins is None else plan.origins[:, block.columns]
    )


def _up_a_spike(plan: Plan, block: Block, step: float) -> int | None:
    """The coordinate that has led the chains to where a step is lost in rounding."""
    if (np.sqrt(block.metric.variances) * step < ROUNDING * np.abs(plan.positions[:, block.columns])).any():
        return int(block.coordinates[np.abs(_travelled(plan, block)).sum(0).argmax()])
    return None


def _runaway(plan: Plan, block: Block, step: float) -> int | None:
    """A coordinate that leads the chains up a spike of no width, or along a ridge or a cone with no end."""
    metric, positions = block.metric, plan.positions[:, block.columns]
    travelled, sds = _travelled(plan, block), np.sqrt(metric.variances)
    if (leader := _up_a_spike(plan, block, step)) is not None:
        return leader
    if isinstance(metric, DenseMetric):
        narrowness = sds * np.linalg.norm(metric.inverse, axis=0)
        if narrowness.max() * ROUNDING > 1e-3:  # only rounding stops the chains
            return int(block.coordinates[narrowness.argmax()])
    steps = np.concatenate((positions, travelled))
    starts, directions = np.tile(plan.positions, (2, 1)), block.offsets(steps, plan.target.size)
    is_long_enough = (tuning.NEAR * np.abs(steps) > sds).any(1)
    is_finite = np.isfinite(follow(plan.target, starts, directions, [tuning.FAR]).log_densities[0])
    endless = is_long_enough & is_finite & never_falls(plan.target, starts, directions, tuning.FAR, 1.0)
    return int(np.abs(directions[endless.argmax()]).argmax()) if endless.any() else None
