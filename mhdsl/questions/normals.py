"""A mixture of normal distributions that resembles a posterior. Arrays of points have one a row."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from mhdsl.sampling.explore.survey import log_sum
from mhdsl.sampling.fitting import fit_metric
from mhdsl.sampling.metric import Metric, ScaledMetric
from mhdsl.sampling.target import Floats, Indices

MOST_SPLITS = 4  # one after another, which gives at most 16 components
FEWEST_POINTS = 20  # for a component
LEAST_GAIN = 0.1  # in the mean log density, for a split to be made
LEAST_SPREAD = 0.2  # of the draws, as a share of a component's


@dataclass(frozen=True)
class Normals:
    metrics: list[Metric]
    shares: Floats

    @classmethod
    def fitted(cls, points: Floats, log_densities: Floats, gradients: Floats) -> Normals:
        clusters = _clusters(points, np.arange(len(points)), MOST_SPLITS)
        metrics = [_metric(points[rows], log_densities[rows], gradients[rows]) for rows in clusters]
        return cls(metrics, np.array([len(rows) / len(points) for rows in clusters]))

    def log_parts(self, points: Floats) -> Floats:
        """Each component's share times its density: (components, points)."""
        parts = zip(self.shares, self.metrics, strict=True)
        return np.array([math.log(share) + _log_normal(metric, points) for share, metric in parts])

    def log_density(self, points: Floats) -> Floats:
        return log_sum(self.log_parts(points))


def _log_normal(metric: Metric, points: Floats) -> Floats:
    whitened = metric.whiten(points)
    log_constant = metric.log_volume + points.shape[1] * math.log(math.tau) / 2
    return np.asarray(-np.vecdot(whitened, whitened) / 2 - log_constant)


def _metric(points: Floats, log_densities: Floats, gradients: Floats) -> Metric:
    """Gradients give a nearly normal target almost exactly, but they mislead at a wall or a kink."""
    scales = points.std(0)
    first = ScaledMetric(points.mean(0), np.where(scales > 0, scales, 1.0))
    plain, guided = (fit_metric(first, points, guide, "auto") for guide in (None, gradients))
    newton = guided.center + guided.offsets(guided.whiten_gradients(gradients.mean(0)))
    candidates = [plain, *(m for m in (guided, replace(guided, center=newton)) if _is_filled(m, points))]
    misfits = [np.var(log_densities - _log_normal(metric, points)) for metric in candidates]
    return candidates[int(np.nan_to_num(misfits, nan=np.inf).argmin())]


def _is_filled(metric: Metric, points: Floats) -> bool:
    """A normal may have just the density's shape at the draws, and yet most of its mass behind a wall."""
    whitened = metric.whiten(points)
    return bool(np.all((np.abs(whitened.mean(0)) < 1) & (whitened.std(0) > LEAST_SPREAD)))


def _clusters(points: Floats, rows: Indices, splits: int) -> list[Indices]:
    """Cut along one coordinate at a time, wherever two normals describe it much better than one."""
    count, size = len(rows), points.shape[1]
    if not splits or count < 2 * FEWEST_POINTS:
        return [rows]
    ascending = np.sort(points[rows] - np.median(points[rows], axis=0), axis=0)
    below, above = _log_sds(ascending), _log_sds(ascending[::-1])[::-1]
    cuts = np.arange(FEWEST_POINTS, count - FEWEST_POINTS + 1)
    share = (cuts / count)[:, None]
    losses = share * (below[cuts - 1] - np.log(share)) + (1 - share) * (above[cuts] - np.log1p(-share))
    gains = np.nan_to_num(below[-1] - losses, nan=0, posinf=0)
    cut, coordinate = np.unravel_index(gains.argmax(), gains.shape)
    if gains[cut, coordinate] < LEAST_GAIN + 2 * size / count:  # the new centre and scales are estimated too
        return [rows]
    halves = np.split(rows[np.argsort(points[rows, coordinate])], [cuts[cut]])
    return [cluster for half in halves for cluster in _clusters(points, half, splits - 1)]


def _log_sds(values: Floats) -> Floats:
    """Of the first row, the first two rows, and so on."""
    counts, offsets = np.arange(1, len(values) + 1)[:, None], values - values[0]
    variances = np.cumsum(offsets**2, axis=0) / counts - (np.cumsum(offsets, axis=0) / counts) ** 2
    return np.asarray(np.log(variances) / 2)
