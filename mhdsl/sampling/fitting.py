"""Fitting a metric to warm-up draws and, where they can be trusted, their gradients.

With gradients the fit minimises the Fisher divergence from a standard normal: the covariance Σ solves
Σ cov(gradient) Σ = cov(position). For a normal target that is exact after any few draws.
`slopes` are gradients in whitened coordinates.
"""

from __future__ import annotations

import numpy as np

from mhdsl.sampling import evaluate, tuning
from mhdsl.sampling.metric import DenseMetric, Metric, ScaledMetric, in_shape
from mhdsl.sampling.target import Floats, Indices, Target

SCALE_RANGE = 1e-150, 1e150  # their squares must not overflow


def fit_metric(old: Metric, positions: Floats, gradients: Floats | None, shape: str) -> Metric:
    """A dense, low-rank or diagonal metric, as the number of coordinates and of draws allow."""
    count, size = positions.shape
    center = positions.sum(0) / count
    offsets = positions - center
    if gradients is not None:
        gradients = gradients - gradients.sum(0) / count
    is_dense = isinstance(old, DenseMetric) or size <= tuning.ALWAYS_DENSE
    if shape == "full" or (shape == "auto" and is_dense):
        metric: Metric = _fit_dense(old.as_dense(), center, offsets, gradients)
    else:
        scale = np.sqrt(old.variances)
        scale *= rescaling(offsets / scale, None if gradients is None else gradients * scale)
        metric = in_shape(ScaledMetric(center, scale), shape)
        if shape == "auto" and gradients is not None and np.isfinite(scale).all():
            metric = _beyond_diagonal(ScaledMetric(center, scale), offsets, gradients)
    variances = metric.variances
    return metric if SCALE_RANGE[0] ** 2 < variances.min() <= variances.max() < SCALE_RANGE[1] ** 2 else old


def _squares(rows: Floats) -> Floats:
    squares: Floats = np.einsum("ij,ij->j", rows, rows)
    return squares


def rescaling(whitened: Floats, slopes: Floats | None) -> Floats:
    """The factor by which each coordinate's scale is off."""
    spread = _squares(whitened) / len(whitened)
    variance = spread
    if slopes is not None:
        stiffness = _squares(slopes) / len(slopes)
        variance = np.where(stiffness > 0, np.sqrt(spread / stiffness), spread)
    # A coordinate that never moved had too long a step.
    factor: Floats = np.sqrt(np.where(variance > 0, variance, 0.01))
    return np.minimum(np.maximum(factor, 1 / tuning.LARGEST_CHANGE), tuning.LARGEST_CHANGE)


def _covariance(rows: Floats, shrinkage: float) -> Floats:
    covariance = rows.T @ rows / len(rows)
    diagonal = covariance.reshape(-1)[:: len(covariance) + 1]
    diagonal += np.where(diagonal > 0, shrinkage * diagonal, 1.0)
    return covariance


def _square_root(whitened: Floats, slopes: Floats | None) -> tuple[Floats, Floats]:
    """M and its inverse, where M Mᵀ is the fitted covariance. The identity, if the draws overflowed."""
    count, size = whitened.shape
    shrinkage = 1e-4 + (size / count if slopes is None else 0.5 * (size / count) ** 2)
    try:
        spread = _covariance(whitened, shrinkage)
        if slopes is None:
            root = np.linalg.cholesky(spread / (1 + shrinkage))
            return root, np.linalg.inv(root)
        stiffness = np.linalg.cholesky(_covariance(slopes, shrinkage))
        values, vectors = np.linalg.eigh(stiffness.T @ spread @ stiffness)
        inverse = (stiffness @ vectors * values**-0.25).T
        return np.linalg.inv(inverse), inverse
    except np.linalg.LinAlgError:
        return np.eye(size), np.eye(size)


def _fit_dense(old: DenseMetric, center: Floats, offsets: Floats, gradients: Floats | None) -> DenseMetric:
    """Fitted in the old metric, so that shrinkage keeps the correlations that were already known."""
    whitened = offsets @ old.inverse.T
    slopes = None if gradients is None else old.whiten_gradients(gradients)
    factor = rescaling(whitened, slopes)
    root, inverse = _square_root(whitened / factor, None if slopes is None else slopes * factor)
    return DenseMetric(center, old.matrix * factor @ root, inverse / factor @ old.inverse)


def _worst_directions(residuals: Floats) -> Floats:
    """Orthonormal columns near the leading right singular vectors, by subspace iteration."""
    directions = residuals[:: -(-len(residuals) // tuning.LARGEST_RANK)].T
    for _ in range(2):
        directions = np.einsum("ij,ki->jk", residuals, np.einsum("ij,kj->ki", residuals, directions.T.copy()))
        directions = np.linalg.qr(directions)[0]
    return directions


def _beyond_diagonal(diagonal: ScaledMetric, offsets: Floats, gradients: Floats) -> Metric:
    """A strong direction distorts the scales that it was measured in, so they are fitted again."""
    for _ in range(3):
        metric = _add_directions(diagonal, offsets / diagonal.scale, gradients * diagonal.scale)
        if isinstance(metric, DenseMetric):
            return _fit_dense(metric, metric.center, offsets, gradients)
        if not (np.abs(np.log1p(metric.stretch)) > np.log(tuning.FAR_OFF)).any():
            break
        factor = rescaling(metric.whiten(metric.center + offsets), metric.whiten_gradients(gradients))
        diagonal = ScaledMetric(metric.center, metric.scale * factor)
    return metric


def _add_directions(diagonal: ScaledMetric, whitened: Floats, slopes: Floats) -> Metric:
    count, size = whitened.shape
    if size <= min(tuning.EVER_DENSE, count // 3):
        directions = np.eye(size)
    else:
        # Where the metric is right, gradient = -whitened. Half of the draws find the directions in which
        # it is not, and the rest measure them, so that noise is not taken for structure.
        half = count // 2
        directions = _worst_directions(whitened[:half] + slopes[:half])
        across = directions.T.copy()
        whitened, slopes = (np.einsum("ij,kj->ik", rows[half:], across) for rows in (whitened, slopes))
    return stretched_along(diagonal, directions, whitened, slopes)


def stretched_along(diagonal: ScaledMetric, directions: Floats, whitened: Floats, slopes: Floats) -> Metric:
    """The directions are orthonormal columns, along which the draws and their gradients are given."""
    size = len(directions)
    root, inverse = _square_root(whitened, slopes)
    if not np.isfinite(root).all():
        return diagonal
    variances, vectors = np.linalg.eigh(root @ root.T)
    notable = np.abs(np.log(variances)) > 2 * np.log(tuning.NOTABLE_STRETCH)
    if len(root) == size and notable.sum() > size // 3:
        return DenseMetric(diagonal.center, diagonal.scale[:, None] * root, inverse / diagonal.scale)
    basis = (directions @ vectors[:, notable]).T
    return ScaledMetric(diagonal.center, diagonal.scale, basis, np.sqrt(variances[notable]) - 1)


def slowest_spread(metric: Metric, positions: Floats, gradients: Floats) -> float:
    """The largest sd of a coordinate in units of the metric's, which sets how long a trajectory must be.

    The metric's variance also equals -cov(position, A Aᵀ gradient), whose noise cancels that of the
    position's variance if the coordinate is nearly normal. The smaller of the two ratios is the less noisy.
    """
    offsets = positions - positions.sum(0) / len(positions)
    pull = -np.einsum("ij,ij->j", offsets, metric.offsets(metric.whiten_gradients(gradients)))
    ratios = _squares(offsets) / np.fmax(pull, len(positions) * metric.variances)
    return float(np.sqrt(np.fmax(ratios.max(), 1.0)))


def local_scales(
    target: Target, coordinates: Indices, position: Floats, generator: np.random.Generator
) -> Metric:
    """Scales from how the gradient changes over short random steps, however unlike they are."""
    metric: Metric = ScaledMetric(position[coordinates], np.ones(len(coordinates)))
    points, nearby = np.tile(position, (8, 1)), 0.01
    for _ in range(12):
        whitened = generator.standard_normal((len(points) // 2, len(coordinates)))
        offsets = metric.offsets(np.concatenate((whitened, -whitened)))
        points[:, coordinates] = position[coordinates] + nearby * offsets
        gradients = evaluate.gradients(target, target.settings, points)[1][:, coordinates]
        # Magnified to whole steps, or a coordinate with a constant slope would get the short step's scale.
        old, metric = metric, fit_metric(metric, metric.center + offsets, gradients / nearby, "diagonal")
        if np.abs(np.log(metric.variances / old.variances)).max() < 3 * np.log(tuning.FAR_OFF):
            break
    return metric
