"""Stages that fit the metrics, and how one block follows another."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from mhdsl.sampling import tuning
from mhdsl.sampling.chains import Draws
from mhdsl.sampling.explore.switches import refit_switches
from mhdsl.sampling.fitting import fit_metric, rescaling, slowest_spread
from mhdsl.sampling.kernels.gibbs import LONGEST_STEP, Gibbs
from mhdsl.sampling.metric import Metric
from mhdsl.sampling.plan import Block, Plan
from mhdsl.sampling.target import Floats


def _leads(plan: Plan, block: Block, rows: Floats) -> Floats:
    """What followers follow, about its mean: integers by their logarithms, as in `kernels.gibbs`."""
    values, is_continuous = rows[:, block.coordinates], block.coordinates < plan.target.dimension
    leads = np.where(is_continuous, values, np.sign(values) * np.log1p(np.abs(values)))
    leads -= leads[0]  # so that one that never moved gives exact zeros
    centred: Floats = leads - leads.mean(0)
    return centred


def _common_factor(leads: Floats) -> Floats:
    """Weights for the first principal component of the correlations, over the columns that share in it."""
    norms = np.linalg.norm(leads, axis=0)
    scales = np.divide(1, norms, out=np.zeros_like(norms), where=norms > 0)
    standardised, correlations = leads * scales, np.ones(len(norms))
    for _ in range(tuning.POWER_ITERATIONS):
        factor = standardised @ correlations
        correlations = factor @ standardised / (np.linalg.norm(factor) or 1)
    is_member = correlations**2 > tuning.SMALLEST_COUPLING
    return np.where(is_member & (is_member.sum() > 1), correlations * scales, 0.0)


def fit_followers(plan: Plan, draws: Draws) -> Plan:
    """Regress the joint blocks on each Gibbs block, so that a step in a count can move along their ridge.

    Counts that rise and fall together also get a step together. Many are followed by that factor alone.
    """
    rows = draws.rows
    for block in plan.blocks:
        if type(block.kernel) is not Gibbs or not np.isfinite(rows.sum()):
            continue
        leads, offsets = _leads(plan, block, rows), np.zeros_like(rows)
        for joint in plan.joint_blocks:
            offsets[:, joint.columns] = (rows - rows.mean(0))[:, joint.columns]
        weights = _common_factor(np.where(block.coordinates < plan.target.dimension, 0.0, leads))
        is_few = len(weights) <= min(tuning.MOST_FOLLOWED, len(rows) // tuning.FEWEST_TO_FIT)
        kernel = replace(block.kernel, followers=None, ridge=None)
        if weights.any():
            ridge = (
                tuning.RIDGE_SDS
                * np.sign(weights)
                * np.median(rows[:, block.coordinates[weights != 0]].std(0))
            )
            kernel = replace(kernel, ridge=np.clip(ridge, -LONGEST_STEP, LONGEST_STEP))
        if is_few or (weights.any() and len(weights) * plan.target.size <= tuning.MOST_NUMBERS):
            basis = np.eye(len(weights)) if is_few else weights[:, None]
            slopes = basis @ np.linalg.lstsq(leads @ basis, offsets, rcond=None)[0]
            slopes[:, ((leads @ slopes) ** 2).sum(0) <= tuning.SMALLEST_COUPLING * (offsets**2).sum(0)] = 0.0
            kernel, rows = replace(kernel, followers=slopes if slopes.any() else None), rows - leads @ slopes
        plan = plan.with_block(block, replace(block, kernel=kernel))
    return plan


def pooled(
    plan: Plan, block: Block, draws: Draws, within_chains: bool = False
) -> tuple[Floats, Floats | None]:
    """The block's draws, less what follows other blocks, with their gradients if those can be trusted."""
    rows = draws.rows
    for other in plan.blocks:
        if isinstance(other.kernel, Gibbs) and other.kernel.followers is not None:
            rows = rows - _leads(plan, other, draws.rows) @ other.kernel.followers

    def own(values: Floats) -> Floats:
        by_chain = values.reshape(draws.positions.shape)[..., block.columns]
        if within_chains:
            means = by_chain.sum(1, keepdims=True) / draws.done
            by_chain = by_chain - (means - means.sum(0) / len(means))
        return by_chain.reshape(len(rows), len(block.coordinates))

    if not block.is_smooth or draws.gradients is None:
        return own(rows), None
    # On one side of a kink the slope is constant, and its rounding would pass for a slight curvature.
    first = draws.gradients[:, :1]
    is_constant = (np.abs(draws.gradients - first) <= 1e-12 * np.abs(first)).all((0, 1))
    return own(rows), own(np.where(is_constant, 0.0, draws.gradients))


def _by_mode(plan: Plan, block: Block, draws: Draws) -> Iterator[tuple[Metric, Floats, Floats | None]]:
    """Each metric that the block's kernel runs in, with its draws and their gradients."""
    if block.mixture is None:
        yield block.metric, *pooled(plan, block, draws)
        return
    rows = draws.rows[:, block.columns]
    gradients, owners = pooled(plan, block, draws)[1], block.mixture.owners(rows)
    for mode, metric in enumerate(block.mixture.metrics):
        yield metric, rows[owners == mode], None if gradients is None else gradients[owners == mode]


def _fills_a_mode(rows: Floats) -> bool:
    return len(rows) > 2 * tuning.FEWEST_TO_FIT + 3 * int(rows.shape[1])


def fit_metrics(plan: Plan, draws: Draws, within_chains: bool = True) -> Plan:
    """Early on the chains may be far apart, so the differences between their means are taken out."""
    if len(draws.rows) < tuning.FEWEST_TO_FIT or plan.context.options.scale is not None:
        return plan

    def fitted(block: Block) -> Block:
        kernel, shape = replace(block.kernel, step=None), plan.context.options.shape
        if block.mixture is None:
            rows, gradients = pooled(plan, block, draws, within_chains)
            metric = fit_metric(block.metric, rows, gradients, shape)
            if gradients is not None and len(block.coordinates) > tuning.EVER_DENSE:
                from mhdsl.sampling.adapt.curvature import with_curvature  # few models have such a block

                metric = with_curvature(plan, block, metric, rows, gradients)
            return replace(block, kernel=kernel, metric=metric)
        parts = list(_by_mode(plan, block, draws))
        metrics = tuple(fit_metric(*part, "full") if _fills_a_mode(part[1]) else part[0] for part in parts)
        shares = (block.mixture.shares + [len(part[1]) / len(draws.rows) for part in parts]) / 2
        mixture = replace(block.mixture, metrics=metrics, shares=shares)
        return replace(block, kernel=kernel, metric=metrics[shares.argmax()], mixture=mixture)

    plan = fit_followers(plan, draws)
    return refit_switches(plan.with_each(fitted))


def spread(plan: Plan, block: Block, draws: Draws) -> float:
    """The slowest coordinate's sd in units of the metric, or 1 if that cannot be measured."""
    metric, rows, gradients = max(_by_mode(plan, block, draws), key=lambda part: len(part[1]))
    if gradients is None or len(rows) < tuning.FEWEST_TO_FIT:
        return 1.0
    return slowest_spread(metric, rows, gradients)


def is_unsettled(plan: Plan, draws: Draws) -> bool:
    """Whether the density is still rising, or some scale is still far off."""
    levels, third = draws.statistic("lp"), max(draws.done // 3, 1)
    if levels[:, -third:].mean() - levels[:, :third].mean() > 3 + 2 * math.sqrt(plan.target.size):
        return True
    for block in plan.joint_blocks:
        if block.mixture is None and len(draws.rows) >= tuning.FEWEST_TO_FIT:
            rows, gradients = pooled(plan, block, draws, within_chains=True)
            if gradients is not None:
                gradients = block.metric.whiten_gradients(gradients - gradients.mean(0))
            whitened = block.metric.whiten(rows)
            factors = rescaling(whitened - whitened.mean(0), gradients)
            if max(factors.max(), 1 / factors.min()) > tuning.FAR_OFF:
                return True
    return False
