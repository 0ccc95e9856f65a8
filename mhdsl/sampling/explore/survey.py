"""Importance sampling of one independent part of a target, from a mixture that grows where the mass is.

Every point is weighed against all the components so far, so one that is badly placed only wastes its points.
Arrays of points hold the part's coordinates alone, one point a row.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from mhdsl.sampling import evaluate, tuning
from mhdsl.sampling.fitting import local_scales
from mhdsl.sampling.kernels.jumps import ModeMixture, log_student
from mhdsl.sampling.metric import DenseMetric, Metric, ScaledMetric
from mhdsl.sampling.plan import Plan
from mhdsl.sampling.target import Floats, Indices, Target

Source = tuple[Callable[[Floats], Floats], int]  # a log density, and how many points came from it


@dataclass(frozen=True, eq=False)
class Place:
    """A region with mass, and the Student t that describes it."""

    metric: Metric
    log_mass: float  # roughly

    def excess(self, points: Floats, log_densities: Floats) -> Floats:
        """How much higher the log density is at each point than this place accounts for."""
        return log_densities - self.log_mass - log_student(self.metric, points)

    def covers(self, points: Floats, log_densities: Floats) -> NDArray[np.bool_]:
        return ~(self.excess(points, log_densities) > 1 + math.sqrt(points.shape[1]))


def are_uncovered(places: list[Place], points: Floats, log_densities: Floats) -> NDArray[np.bool_]:
    covered = np.zeros(len(points), bool)
    for place in places:
        covered |= place.covers(points, log_densities)
    return ~covered


def log_sum(logs: Floats) -> Floats:
    """Over the first axis."""
    highest = np.maximum(logs.max(0), -1e300)
    total: Floats = highest + np.log(np.exp(logs - highest).sum(0))
    return total


def _impatient(target: Target, positions: Floats) -> Target:
    """Its solver gives up where it needs far more steps than at these positions. Most wild points do."""
    settings = target.settings.copy()
    for share in 2.0 ** np.arange(-10, 0):
        settings[-2] = share
        if np.isfinite(evaluate.densities(target, settings, positions)).all():
            settings[-2] = min(tuning.SOLVER_PATIENCE * share, 1.0)
            return replace(target, settings=settings)
    return target


class Survey:
    def __init__(self, plan: Plan, coordinates: Indices) -> None:
        self.target = _impatient(plan.target, plan.positions) if plan.target.tolerance else plan.target
        self.generator, self.coordinates = plan.context.generator, coordinates
        self.is_integer = coordinates >= plan.target.dimension
        self._position = plan.positions[0]
        self.points, self.log_densities = np.empty((0, len(coordinates))), np.empty(0)
        self._sources: list[Source] = []
        self._log_sums = np.empty(0)  # of each source's count times its density, for the first points

    def whole(self, points: Floats) -> Floats:
        """As positions, which agree in the other parts."""
        positions = np.repeat(self._position[None], len(points), axis=0)
        positions[:, self.coordinates] = points
        positions[:, self.target.dimension :] = positions[:, self.target.dimension :].round()
        return positions

    def at(self, points: Floats) -> Floats:
        """The log density, with -inf where the arithmetic fails."""
        found = evaluate.densities(self.target, self.target.settings, self.whole(points))
        return np.where(found < math.inf, found, -math.inf)

    def draw(self, metric: Metric, count: int) -> Floats:
        radii = np.sqrt(tuning.T_DEGREES / self.generator.chisquare(tuning.T_DEGREES, (count, 1)))
        return metric.center + metric.offsets(
            radii * self.generator.standard_normal((count, len(metric.center)))
        )

    def sample(self, metrics: list[Metric], count: int) -> None:
        """Add this many points from each, or as many as memory allows."""
        count = max(min(count, tuning.MOST_NUMBERS // (len(metrics) * self.target.size)), 2)
        new = np.concatenate([self.draw(metric, count) for metric in metrics])
        self.add(new, [(partial(log_student, metric), count) for metric in metrics])

    def add(self, new: Floats, sources: list[Source]) -> None:
        """Points that were drawn from these sources."""
        self._sources += sources
        if len(self.points):
            self._log_sums = np.logaddexp(self._log_sums, _log_sources(sources, self.points))
        self._log_sums = np.concatenate((self._log_sums, _log_sources(self._sources, new)))
        self.points = np.concatenate((self.points, new))
        self.log_densities = np.concatenate((self.log_densities, self.at(new)))

    @property
    def log_weights(self) -> Floats:
        """The weights add up to an estimate of the mass."""
        return np.where(self.log_densities > -math.inf, self.log_densities - self._log_sums, -math.inf)

    @property
    def weights(self) -> Floats:
        """As shares."""
        log_weights = self.log_weights
        return np.exp(log_weights - log_sum(log_weights))

    def resampled(self, weights: Floats, count: int) -> Floats:
        return self.points[self.generator.choice(len(weights), count, p=weights / weights.sum())]

    def place_at(self, point: Floats, guess: Metric, known: list[Place]) -> Place:
        """By differences over about an sd, which neither a kink, a wall nor a distant spike misleads."""
        point = np.where(self.is_integer, point.round(), point)
        if len(point) > tuning.EVER_DENSE and self.target.has_gradient:
            metric = local_scales(self.target, self.coordinates, self.whole(point[None])[0], self.generator)
            return self.placed(replace(metric, center=point))
        metric = ScaledMetric(point, self._widths(point, np.sqrt(guess.variances)))
        if not self.target.has_gradient:
            return self.placed(metric)
        steps = np.diag(metric.scale)
        around = self.whole(np.concatenate((point + steps, point - steps)))
        log_densities, gradients = evaluate.gradients(self.target, self.target.settings, around)
        ahead, behind = np.split(gradients[:, self.coordinates] * metric.scale, 2)
        if not math.isfinite(log_densities.sum() + ahead.sum() + behind.sum()):
            return self.placed(metric)
        # Only the correlations are taken from the slopes, which an integer lacks and a cliff exaggerates.
        hessian = (behind - ahead + (behind - ahead).T) / 4
        roots = np.sqrt(np.where(hessian.diagonal() > 0, hessian.diagonal(), np.inf))
        correlations = hessian / np.outer(roots, roots)
        np.fill_diagonal(correlations, 1.0)
        values, axes = np.linalg.eigh(correlations)
        widths = np.where(values > tuning.TOLERANCE**2, values, 1.0) ** -0.5
        dense = DenseMetric(point, steps @ axes * widths, (axes / widths).T / metric.scale)
        # Newton's step, along those axes on which it leads uphill.
        moves = dense.offsets(np.diag((ahead + behind).mean(0) / 2 @ axes * widths))
        here = self.at(point[None])[0]
        newton = point + moves[self.at(point + moves) > here].sum(0)
        there = self.at(newton[None])
        is_better = there[0] > here and are_uncovered(known, newton[None], there)[0]
        return self.placed(replace(dense, center=newton) if is_better else dense)

    def _widths(self, point: Floats, widths: Floats) -> Floats:
        """Along each axis, the step over which the log density bends by about a half."""
        here, least = self.at(point[None])[0], np.where(self.is_integer, 1.0, 0.0)
        widths, largest_change = np.maximum(widths, least), np.full(len(point), 8.0)
        last = np.zeros(len(point))
        for _ in range(tuning.MOST_REPEATS):
            sides = self.at(np.concatenate((point + np.diag(widths), point - np.diag(widths)))).reshape(2, -1)
            # Beside a wall, only the open side tells of the width.
            bend = np.abs(here - np.where(sides.min(0) > -math.inf, sides.mean(0), sides.max(0)))
            wanted = -np.log(2 * bend) / 2
            largest_change = np.where(wanted * last < 0, np.sqrt(largest_change), largest_change)
            last, old = wanted, widths
            widths = np.maximum(old * np.clip(np.exp(wanted), 1 / largest_change, largest_change), least)
            if np.abs(np.log(widths / old)).max() < 0.3:
                break
        return widths

    def placed(self, metric: Metric) -> Place:
        """With Laplace's estimate of its mass."""
        log_volume = metric.log_volume + len(metric.center) / 2 * math.log(2 * math.pi)
        return Place(metric, self.at(metric.center[None])[0] + log_volume)

    def mixture(self, metrics: list[Metric], refitted: int = 0) -> ModeMixture:
        """With shares fitted to the weighted points by EM, and also the shapes of the first `refitted`."""
        metrics, shares = fit_mixture(self.points, self.weights, metrics, refitted)
        return ModeMixture(self.whole(np.array([m.center for m in metrics])), tuple(metrics), shares)

    def sure_shares(self, mixture: ModeMixture) -> Floats:
        """The mass for which each component is responsible, less twice the standard error."""
        claims = mixture.log_claims(self.points)
        owned = np.exp(claims - log_sum(claims)) * self.weights
        shares: Floats = np.fmax(owned.sum(1) - 2 * np.linalg.norm(owned, axis=1), 0.0)
        return shares

    def efficiency(self, log_density: Callable[[Floats], Floats]) -> float:
        """The effective size of an importance sample from a proposal, for each point."""
        weights, log_mass = self.weights, log_sum(self.log_weights)
        has_mass = weights > 0
        log_proposed = log_density(self.points[has_mass])
        return float(1 / (weights[has_mass] @ np.exp(self.log_densities[has_mass] - log_mass - log_proposed)))


def _log_sources(sources: list[Source], points: Floats) -> Floats:
    return log_sum(np.array([math.log(count) + log_density(points) for log_density, count in sources]))


def fit_mixture(
    points: Floats, weights: Floats, metrics: list[Metric], refitted: int
) -> tuple[list[Metric], Floats]:
    """By EM: the shares of some t's in weighted points, and the shapes of the first `refitted`."""
    points, weights = points[weights > 1e-9], weights[weights > 1e-9]
    shares, metrics = np.full(len(metrics), 1 / len(metrics)), list(metrics)
    for _ in range(tuning.EM_STEPS):
        claims = np.array([log_student(metric, points) for metric in metrics]) + np.log(shares)[:, None]
        owned = np.exp(claims - log_sum(claims)) * weights
        shares = np.maximum(owned.sum(1), 1e-300)
        metrics[:refitted] = [_refitted(metrics[k], points, owned[k]) for k in range(refitted)]
    return metrics, shares


def _refitted(metric: Metric, points: Floats, weights: Floats) -> Metric:
    """A step of EM for a t, shrunk towards the old one as far as the effective points are few."""
    size, total = points.shape[1], weights.sum()
    if not total > tuning.SMALLEST_SHARE:
        return metric
    whitened, effective = metric.whiten(points), total**2 / (weights @ weights)
    weights = weights / (tuning.T_DEGREES + np.einsum("ij,ij->i", whitened, whitened))
    weights /= weights.sum()
    mean, trust = weights @ whitened, effective / (effective + size * (size + 3))
    spread = (whitened - mean).T * weights @ (whitened - mean)
    root, old = np.linalg.cholesky(trust * spread + (1 - trust) * np.eye(size)), metric.as_dense()
    return DenseMetric(
        old.center + old.offsets(trust * mean),
        old.matrix @ root,
        np.linalg.solve(root, old.inverse).astype(float),
    )
