"""Independence proposals in place of a block's kernel, where they cost less for each effective draw.

Rounds of importance sampling fit a skewed t to the whole target, and add parts where its ridges bend. They
are shared among the threads, and stand for the rest of warm-up.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from mhdsl.sampling import tuning
from mhdsl.sampling.chains import Draws
from mhdsl.sampling.explore.ridges import along_ridges
from mhdsl.sampling.explore.survey import Survey, fit_mixture, log_sum
from mhdsl.sampling.kernels.independence import Independence, Skew
from mhdsl.sampling.kernels.jumps import ModeMixture, log_student
from mhdsl.sampling.metric import DenseMetric, Metric
from mhdsl.sampling.plan import Block, Plan
from mhdsl.sampling.target import Floats

NOTE = "The density is costly and has few coordinates, so proposals were fitted to all of it."


class SkewedT(NamedTuple):
    """A t for the points' images under the skew, or some `parts` that make it up; and a wider copy of it."""

    skew: Skew
    metric: Metric
    parts: tuple[tuple[Metric, float], ...] = ()  # with their shares

    @property
    def mixture(self) -> ModeMixture:
        guard = self.metric.widened(np.full(len(self.metric.center), tuning.GUARD_WIDTH))
        metrics, shares = zip(*(self.parts or [(self.metric, 1.0)]), strict=True)
        return ModeMixture(
            np.array([metric.center for metric in (*metrics, guard)]),
            (*metrics, guard),
            np.r_[np.multiply(shares, 1 - tuning.GUARD_SHARE), tuning.GUARD_SHARE],
        )

    def log_density(self, points: Floats) -> Floats:
        images, log_slopes = self.skew.apply(points)
        log_densities: Floats = log_sum(self.mixture.log_claims(images)) + log_slopes.sum(1)
        return log_densities

    def sample(self, survey: Survey, count: int) -> None:
        mixture = self.mixture
        counts = np.round(count * mixture.proposed_shares).astype(int)
        images = np.concatenate(list(map(survey.draw, mixture.metrics, counts)))
        survey.add(self.skew.inverse.apply(images)[0], [(self.log_density, len(images))])


class Fitted(NamedTuple):
    survey: Survey
    proposal: SkewedT
    efficiency: float

    def started(self, plan: Plan) -> Plan:
        """With the chains at points of the survey, and its mean and covariance as their metric."""
        survey, metric = self.survey, _moments(self.survey.points, self.survey.weights, 1.0)
        plan = replace(plan, positions=survey.resampled(survey.weights, len(plan.positions)))
        return plan.with_each(lambda block: replace(block, metric=metric))

    def in_use(self, plan: Plan) -> Plan:
        (block,), tries = plan.blocks, math.ceil(tuning.KEPT_TRIES / self.efficiency)
        kernel = Independence(
            coordinates=block.coordinates,
            mixture=self.proposal.mixture,
            tries=tries,
            skew=self.proposal.skew,
            log_mass=float(log_sum(self.survey.log_weights)),
        )
        blocks = (Block(block.coordinates, kernel, block.metric),)
        return replace(plan, blocks=blocks, evaluations=tries).noting(NOTE)


def _moments(points: Floats, weights: Floats, share: float) -> DenseMetric:
    """The mean, with this share of the covariance."""
    center = weights @ points
    root = np.linalg.qr(np.sqrt(share * weights)[:, None] * (points - center))[1].T.astype(float)
    return DenseMetric(center, root, np.linalg.inv(root).astype(float))


def _levelled(survey: Survey) -> Floats:
    """The heaviest weights are cut down to one level, so that a poor round still has enough points."""
    weights = np.minimum(survey.weights, np.sort(survey.weights)[-2 * survey.points.shape[1] - 4])
    return np.asarray(weights / weights.sum())


def _fitted_to(survey: Survey) -> SkewedT:
    points, weights = survey.points, _levelled(survey)
    center = weights @ points
    scale = np.sqrt(weights @ (points - center) ** 2)
    # For each coordinate, the amount under which a normal has the highest likelihood.
    amounts = np.linspace(-tuning.LARGEST_SKEW, tuning.LARGEST_SKEW, 25)
    images, log_slopes = Skew(center, scale, amounts[:, None, None]).apply(points)
    variances = weights @ (images - (weights @ images)[:, None]) ** 2
    skew = Skew(center, scale, amounts[(weights @ log_slopes - np.log(variances) / 2).argmax(0)])
    # A t with this share of a normal's covariance as its scale is about the best proposal for it.
    return SkewedT(skew, _moments(skew.apply(points)[0], weights, 1 - 1 / tuning.T_DEGREES))


def _unreached(plan: Plan, survey: Survey, proposal: SkewedT) -> Iterator[Metric]:
    """The shapes of the ridges where the proposal underrates them."""
    weights, log_limit = survey.weights, log_sum(survey.log_weights) + math.log(tuning.TAIL_WEIGHT)
    typical = float(weights[weights > 0] @ survey.log_densities[weights > 0])
    bulk, workers = _moments(survey.points, _levelled(survey), 1.0), plan.context.workers
    return along_ridges(survey, workers, bulk, typical, lambda rows: log_limit + proposal.log_density(rows))


def _grown(survey: Survey, proposal: SkewedT, shapes: list[Metric]) -> SkewedT:
    """With a part for each shape, or else with one where it most underrates the mass."""
    images, weights = proposal.skew.apply(survey.points)[0], survey.weights
    metrics = [metric for metric, _ in proposal.parts] or [proposal.metric]
    for shape in (shape.as_dense() for shape in shapes):
        center, log_slopes = proposal.skew.apply(shape.center)
        slopes = np.exp(log_slopes)
        metrics.append(DenseMetric(center, slopes[:, None] * shape.matrix, shape.inverse / slopes))
    if not shapes:
        lack = survey.log_weights + survey.log_densities - proposal.log_density(survey.points)
        worst = images[lack.argmax()]
        metrics.append(replace(max(metrics, key=lambda m: log_student(m, worst[None])[0]), center=worst))
    metrics, shares = fit_mixture(images, weights, metrics, len(metrics))
    whole = _moments(images, weights, 1 - 1 / tuning.T_DEGREES)
    return SkewedT(proposal.skew, whole, tuple(zip(metrics, shares / shares.sum(), strict=True)))


def _may_replace(plan: Plan) -> bool:
    """Whether one kernel moves all of the target, in one mode, and the user has left it to warm-up."""
    options, (block, *others) = plan.context.options, plan.blocks
    is_free = options.kernel == "auto" and options.shape in ("auto", "full") and options.scale is None
    is_plain = block.kernel.uses_metric and not (others or block.mixture or block.has_heavy_tails)
    is_settled = plan.apart is None and not (plan.replicas or plan.findings or plan.is_hopeless)
    return is_free and options.adaptation == "two-stage" and is_plain and is_settled


def fit_proposal(plan: Plan, rival_cost: float) -> Fitted | None:
    """From the block's metric. None unless it saves time over a kernel with this cost for a fresh draw."""
    target, block, size = plan.target, plan.blocks[0], plan.target.size
    cost = target.value_share * target.cost + tuning.PROPOSAL_OVERHEAD + 2 * size**2
    count = tuning.ROUND_POINTS + 3 * size * (size + 5) // 2
    draws = 1000 * plan.context.effort * len(plan.positions)
    round_cost = tuning.ROUND_OVERHEAD + count * (cost + tuning.FITTING_OVERHEAD * size)

    def saving(efficiency: float) -> float:
        return draws * (rival_cost - tuning.TRIES * cost / efficiency)

    best = (1 + size / tuning.T_DEGREES) ** -0.5  # about that of a t for a normal
    if not (_may_replace(plan) and saving(best) > tuning.MOST_ROUNDS * round_cost):
        return None
    survey, efficiency = Survey(plan, block.coordinates), 1e-9
    proposal = SkewedT(Skew(block.metric.center, np.ones(size), np.zeros(size)), block.metric)
    proposal.sample(survey, tuning.ROUND_POINTS)
    if not 1 / (survey.weights @ survey.weights) > 1 + size / 4:  # too far off for the rounds to mend
        return None
    for done in range(tuning.MOST_ROUNDS):
        proposal.sample(survey, count if done else count - tuning.ROUND_POINTS)
        if np.count_nonzero(survey.weights > 0) < count / 4:
            return None
        # Measured after fresh points have come, since those that it was fitted to flatter it.
        before, efficiency = efficiency, survey.efficiency(proposal.log_density)
        proposal = _fitted_to(survey)
        if done > 0 and efficiency < tuning.LEAST_EFFICIENCY:
            break
        if done > 1 and saving(efficiency) - saving(before) < round_cost:
            break
    shapes = list(islice(_unreached(plan, survey, proposal), tuning.MOST_RIDGE_PARTS))
    if len(shapes) == tuning.MOST_RIDGE_PARTS:
        return None
    if shapes:
        survey.sample(shapes, tuning.FIRST_POINTS)
    for _ in range(tuning.MOST_PARTS):
        is_hopeless = max(before, efficiency) < tuning.LEAST_EFFICIENCY
        if not shapes and (is_hopeless or saving(tuning.FULL_SHARE * best) - saving(efficiency) < round_cost):
            break
        proposal, shapes = _grown(survey, proposal, shapes), []
        proposal.sample(survey, count)
        before, efficiency = efficiency, survey.efficiency(proposal.log_density)
    pays = efficiency > tuning.LEAST_EFFICIENCY and saving(efficiency) > 0
    return Fitted(survey, proposal, efficiency) if pays else None


def propose_if_cheaper(plan: Plan, draws: Draws) -> Plan:
    """Than the kernel that made these draws."""
    share = 1.0 if plan.blocks[-1].kernel.needs_gradient else plan.target.value_share
    fitted = fit_proposal(plan, share * plan.draw_cost)
    return plan if fitted is None else fitted.in_use(plan)
