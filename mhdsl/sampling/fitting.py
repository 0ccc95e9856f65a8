"""Fitting a frame to warm-up draws and, where they can be trusted, their gradients.

With gradients the fit minimises the Fisher divergence from a standard normal: the covariance Σ solves
Σ cov(gradient) Σ = cov(position). For a normal target that is exact after any few draws.
"""

from __future__ import annotations

import numpy as np

from mhdsl.sampling.frames import DenseFrame, Frame, ScaledFrame, in_shape
from mhdsl.sampling.target import Floats

ALWAYS_DENSE = 32  # coordinates; up to here a matrix costs about as little as the rest of a step
EVER_DENSE = 256
LARGEST_RANK = 12
NOTABLE_STRETCH = 1.5  # a direction that is less out of scale than this is not worth its cost
STRONG_STRETCH = 3.0
LARGEST_CHANGE = 1e4  # of a scale in one fit
SCALE_RANGE = 1e-150, 1e150  # their squares must not overflow


def fit_frame(old: Frame, positions: Floats, gradients: Floats | None, shape: str) -> Frame:
    """A dense, low-rank or diagonal frame, as the number of coordinates and of draws allow."""
    count, free = positions.shape
    center = positions.sum(0) / count
    offsets = positions - center
    if gradients is not None:
        gradients = gradients - gradients.sum(0) / count
    is_dense = isinstance(old, DenseFrame) or free <= ALWAYS_DENSE
    if shape == "full" or (shape == "auto" and is_dense):
        frame: Frame = _fit_dense(old.as_dense(), center, offsets, gradients)
    else:
        scale = np.sqrt(old.variances)
        scale *= _rescaling(offsets / scale, None if gradients is None else gradients * scale)
        frame = in_shape(ScaledFrame(center, scale), shape)
        if shape == "auto" and gradients is not None and np.isfinite(scale).all():
            frame = _beyond_diagonal(ScaledFrame(center, scale), offsets, gradients)
    variances = frame.variances
    return frame if SCALE_RANGE[0] ** 2 < variances.min() <= variances.max() < SCALE_RANGE[1] ** 2 else old


def _squares(rows: Floats) -> Floats:
    squares: Floats = np.einsum("ij,ij->j", rows, rows)
    return squares


def _rescaling(whitened: Floats, forces: Floats | None) -> Floats:
    """The factor by which each coordinate's scale is off."""
    spread = _squares(whitened) / len(whitened)
    variance = spread
    if forces is not None:
        stiffness = _squares(forces) / len(forces)
        variance = np.where(stiffness > 0, np.sqrt(spread / stiffness), spread)
    # A coordinate that never moved had too long a step.
    factor: Floats = np.sqrt(np.where(variance > 0, variance, 0.01))
    return np.minimum(np.maximum(factor, 1 / LARGEST_CHANGE), LARGEST_CHANGE)


def _covariance(rows: Floats, shrinkage: float) -> Floats:
    covariance = rows.T @ rows / len(rows)
    diagonal = covariance.reshape(-1)[:: len(covariance) + 1]
    diagonal += np.where(diagonal > 0, shrinkage * diagonal, 1.0)
    return covariance


def _square_root(whitened: Floats, forces: Floats | None) -> tuple[Floats, Floats]:
    """M and its inverse, where M Mᵀ is the fitted covariance. The identity, if the draws overflowed."""
    count, free = whitened.shape
    shrinkage = 1e-4 + (free / count if forces is None else 0.5 * (free / count) ** 2)
    try:
        spread = _covariance(whitened, shrinkage)
        if forces is None:
            root = np.linalg.cholesky(spread / (1 + shrinkage))
            return root, np.linalg.inv(root)
        stiffness = np.linalg.cholesky(_covariance(forces, shrinkage))
        values, vectors = np.linalg.eigh(stiffness.T @ spread @ stiffness)
        inverse = (stiffness @ vectors * values**-0.25).T
        return np.linalg.inv(inverse), inverse
    except np.linalg.LinAlgError:
        return np.eye(free), np.eye(free)


def _fit_dense(old: DenseFrame, center: Floats, offsets: Floats, gradients: Floats | None) -> DenseFrame:
    """Fitted in the old frame, so that shrinkage keeps the correlations that were already known."""
    whitened = offsets @ old.inverse.T
    forces = None if gradients is None else old.forces(gradients)
    factor = _rescaling(whitened, forces)
    root, inverse = _square_root(whitened / factor, None if forces is None else forces * factor)
    return DenseFrame(center, old.matrix * factor @ root, inverse / factor @ old.inverse)


def _worst_directions(residuals: Floats) -> Floats:
    """Orthonormal columns near the leading right singular vectors, by subspace iteration."""
    directions = residuals[:: -(-len(residuals) // LARGEST_RANK)].T
    for _ in range(2):
        directions = np.einsum("ij,ki->jk", residuals, np.einsum("ij,kj->ki", residuals, directions.T.copy()))
        directions = np.linalg.qr(directions)[0]
    return directions


def _beyond_diagonal(diagonal: ScaledFrame, offsets: Floats, gradients: Floats) -> Frame:
    """A strong direction distorts the scales that it was measured in, so they are fitted again without it."""
    for _ in range(3):
        frame = _add_directions(diagonal, offsets / diagonal.scale, gradients * diagonal.scale)
        if isinstance(frame, DenseFrame):
            return _fit_dense(frame, frame.center, offsets, gradients)
        if not (np.abs(np.log1p(frame.stretch)) > np.log(STRONG_STRETCH)).any():
            break
        factor = _rescaling(frame.whiten(frame.center + offsets), frame.forces(gradients))
        diagonal = ScaledFrame(frame.center, frame.scale * factor)
    return frame


def _add_directions(diagonal: ScaledFrame, whitened: Floats, forces: Floats) -> Frame:
    count, free = whitened.shape
    if free <= min(EVER_DENSE, count // 3):
        directions = np.eye(free)
    else:
        # Where the frame is right, force = -whitened. Half of the draws find the directions in which it is
        # not, and the rest measure them, so that noise is not taken for structure.
        half = count // 2
        directions = _worst_directions(whitened[:half] + forces[:half])
        across = directions.T.copy()
        whitened, forces = (np.einsum("ij,kj->ik", rows[half:], across) for rows in (whitened, forces))
    root, inverse = _square_root(whitened, forces)
    if not np.isfinite(root).all():
        return diagonal
    variances, vectors = np.linalg.eigh(root @ root.T)
    notable = np.abs(np.log(variances)) > 2 * np.log(NOTABLE_STRETCH)
    if len(root) == free and notable.sum() > free // 3:
        return DenseFrame(diagonal.center, diagonal.scale[:, None] * root, inverse / diagonal.scale)
    basis = (directions @ vectors[:, notable]).T
    return ScaledFrame(diagonal.center, diagonal.scale, basis, np.sqrt(variances[notable]) - 1)


def slowest_spread(frame: Frame, positions: Floats, gradients: Floats) -> float:
    """The largest sd of a coordinate in units of the frame's, which sets how long a trajectory must be.

    The frame's variance also equals -cov(position, A Aᵀ gradient), whose noise cancels that of the
    position's variance if the coordinate is nearly normal. The smaller of the two ratios is the less noisy.
    """
    offsets = positions - positions.sum(0) / len(positions)
    pull = -np.einsum("ij,ij->j", offsets, frame.offsets(frame.forces(gradients)))
    ratios = _squares(offsets) / np.fmax(pull, len(positions) * frame.variances)
    return float(np.sqrt(np.fmax(ratios.max(), 1.0)))
