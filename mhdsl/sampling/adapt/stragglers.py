"""A few coordinates of a large block that mix far more slowly than the rest, and so set the run's length.

Two predictors that take turns under a sparse prior are such. Between trajectories they get proposals of their
own, from a mixture that is fitted to their draws.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from mhdsl.sampling import evaluate, tuning
from mhdsl.sampling.chains import Draws
from mhdsl.sampling.explore.survey import Survey, fit_mixture, log_sum
from mhdsl.sampling.kernels.independence import Independence
from mhdsl.sampling.kernels.jumps import ModeMixture
from mhdsl.sampling.metric import Metric, ScaledMetric, unit_metric
from mhdsl.sampling.plan import Block, Plan
from mhdsl.sampling.target import Floats, Indices

NOTE = "A few coordinates mixed far more slowly than the rest, so they got proposals of their own."


def _stragglers(plan: Plan, draws: Draws) -> Indices:
    """By their correlation over a few transitions. There are none if they would be many."""
    block, lag = plan.blocks[-1], math.ceil(tuning.STRAGGLER_LAG / draws.thin)
    is_large = block.kernel.needs_gradient and len(block.coordinates) > tuning.EVER_DENSE
    is_plain = len(plan.blocks) == 1 and not (plan.replicas or block.mixture or plan.is_hopeless)
    if not (is_large and is_plain and plan.context.options.kernel == "auto" and draws.done > 5 * lag):
        return block.coordinates[:0]
    positions = draws.positions[..., block.columns]
    correlations = 1 - _squared_jumps(positions, lag) / (2 * positions.var((0, 1)))
    slow: Indices = block.coordinates[correlations > tuning.STRAGGLER_CORRELATION]
    return slow if len(slow) <= tuning.MOST_STRAGGLERS else slow[:0]


def _squared_jumps(positions: Floats, lag: int) -> Floats:
    """The mean for each coordinate."""
    return np.asarray(np.square(positions[:, lag:] - positions[:, :-lag]).mean((0, 1)))


def has_stragglers(plan: Plan, draws: Draws) -> bool:
    return plan.evaluations > tuning.LONG_TRAJECTORY and len(_stragglers(plan, draws)) > 0


def hasten_stragglers(plan: Plan, draws: Draws) -> Plan:
    """The draws are of a longer window, which `has_stragglers` asked for."""
    if not (plan.repeats and len(slow := _stragglers(plan, draws))):
        return plan
    mixture = _fitted(draws.rows[:, slow], plan.context.generator)
    own_jumps = _squared_jumps(draws.positions[..., slow], 1) / draws.thin
    worth = float(np.median(_proposed_jumps(plan, draws, slow, mixture) / own_jumps))  # in trajectories
    # A scale that its effects pin down is slow too, but its proposals would nearly all be rejected.
    if not worth * plan.evaluations / plan.target.value_share > tuning.HASTENING / tuning.STRAGGLER_SHARE:
        return plan
    tries = math.ceil(tuning.HASTENING / worth)
    block = Block(slow, Independence(coordinates=slow, mixture=mixture, tries=tries), unit_metric(len(slow)))
    return replace(plan.keeping(slow), blocks=(block, *plan.blocks)).noting(NOTE)


def _fitted(rows: Floats, generator: np.random.Generator) -> ModeMixture:
    centers = generator.choice(rows, tuning.MOST_LARGE_PLACES, replace=False)
    metrics: list[Metric] = [ScaledMetric(center, rows.std(0) / 2) for center in centers]
    for _ in range(3):
        metrics, shares = fit_mixture(rows, np.full(len(rows), 1 / len(rows)), metrics, len(metrics))
    return ModeMixture(np.array([metric.center for metric in metrics]), tuple(metrics), shares)


def _proposed_jumps(plan: Plan, draws: Draws, slow: Indices, mixture: ModeMixture) -> Floats:
    """The mean squared jump of one proposal, from a trial at each draw."""
    rows, survey, trials = draws.rows, Survey(plan, slow), draws.rows.copy()
    owners = survey.generator.choice(len(mixture.shares), len(rows), p=mixture.proposed_shares)
    for k, metric in enumerate(mixture.metrics):
        trials[np.ix_(owners == k, slow)] = survey.draw(metric, int(np.count_nonzero(owners == k)))
    here, there = (
        evaluate.densities(plan.target, plan.target.settings, at) - log_sum(mixture.log_claims(at[:, slow]))
        for at in (rows, trials)
    )
    accepted = np.nan_to_num(np.exp(np.minimum(there - here, 0)))
    return np.asarray(accepted @ np.square((trials - rows)[:, slow]) / len(rows))
