"""Affine coordinates in which the target is roughly standard normal: position = center + A whitened.

A is the random walk's proposal shape, and A Aᵀ is the inverse mass matrix. Methods take one vector a row.
"""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from mhdsl.sampling.native.layout import pointer
from mhdsl.sampling.native.state import Map
from mhdsl.sampling.target import Floats


@dataclass(frozen=True)
class DenseFrame:
    center: Floats
    matrix: Floats
    inverse: Floats

    def whiten(self, positions: Floats) -> Floats:
        return (positions - self.center) @ self.inverse.T

    def offsets(self, whitened: Floats) -> Floats:
        return whitened @ self.matrix.T

    def forces(self, gradients: Floats) -> Floats:
        return gradients @ self.matrix

    @property
    def variances(self) -> Floats:
        variances: Floats = (self.matrix * self.matrix).sum(1)
        return variances

    @property
    def log_volume(self) -> float:
        return float(np.linalg.slogdet(self.matrix)[1])

    def as_dense(self) -> DenseFrame:
        return self

    def as_map(self) -> tuple[Map, Floats]:
        """For compiled code, with the array that must outlive it."""
        memory = np.concatenate((self.center, self.matrix.ravel(), self.matrix.T.ravel()))
        center = pointer(memory)
        rows = center + self.center.nbytes
        return Map(dense=1, center=center, rows=rows, columns=rows + self.matrix.nbytes), memory


@dataclass(frozen=True)
class ScaledFrame:
    """A = diag(scale) (I + basisᵀ diag(stretch) basis), for a few orthonormal rows or none."""

    center: Floats
    scale: Floats
    basis: Floats = field(default_factory=lambda: np.empty((0, 0)))
    stretch: Floats = field(default_factory=lambda: np.empty(0))

    def _stretched(self, vectors: Floats, stretch: Floats) -> Floats:
        return vectors + (vectors @ self.basis.T * stretch) @ self.basis if len(stretch) else vectors

    def whiten(self, positions: Floats) -> Floats:
        return self._stretched((positions - self.center) / self.scale, 1 / (1 + self.stretch) - 1)

    def offsets(self, whitened: Floats) -> Floats:
        return self._stretched(whitened, self.stretch) * self.scale

    def forces(self, gradients: Floats) -> Floats:
        return self._stretched(gradients * self.scale, self.stretch)

    @property
    def variances(self) -> Floats:
        extra = ((1 + self.stretch) ** 2 - 1) @ self.basis**2 if len(self.stretch) else 0.0
        return self.scale**2 * (1 + extra)

    def as_dense(self) -> DenseFrame:
        identity = np.eye(len(self.scale))
        inverse = self._stretched(identity / self.scale, 1 / (1 + self.stretch) - 1)
        return DenseFrame(self.center, self.offsets(identity).T, inverse.T)

    def as_map(self) -> tuple[Map, Floats]:
        memory = np.concatenate((self.center, self.scale, self.stretch, self.basis.ravel()))
        center = pointer(memory)
        scale = center + self.center.nbytes
        stretch = scale + self.scale.nbytes
        basis = stretch + self.stretch.nbytes
        return Map(0, len(self.stretch), center, scale, basis, stretch), memory


Frame = DenseFrame | ScaledFrame


def unit_frame(count: int) -> ScaledFrame:
    return ScaledFrame(np.zeros(count), np.ones(count))


def diagonal_of(frame: Frame) -> ScaledFrame:
    return ScaledFrame(frame.center, np.sqrt(frame.variances))


def in_shape(frame: Frame, shape: str) -> Frame:
    """The nearest frame that the user's choice of shape allows."""
    if shape == "scalar":
        scale = np.exp(np.log(frame.variances).mean() / 2)
        return ScaledFrame(frame.center, np.full(len(frame.center), scale))
    return diagonal_of(frame) if shape == "diagonal" else frame
