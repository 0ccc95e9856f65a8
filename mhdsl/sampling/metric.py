"""Affine coordinates in which the target is roughly standard normal: position = center + A whitened.

A is the random walk's proposal shape, and A Aᵀ is the inverse mass matrix. Methods take one vector a row.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate

import numpy as np

from mhdsl.sampling.native import state
from mhdsl.sampling.native.memory import Memory
from mhdsl.sampling.target import Floats, Indices


@dataclass(frozen=True)
class DenseMetric:
    center: Floats
    matrix: Floats
    inverse: Floats

    def whiten(self, positions: Floats) -> Floats:
        return (positions - self.center) @ self.inverse.T

    def offsets(self, whitened: Floats) -> Floats:
        return whitened @ self.matrix.T

    def whiten_gradients(self, gradients: Floats) -> Floats:
        return gradients @ self.matrix

    @property
    def variances(self) -> Floats:
        variances: Floats = (self.matrix * self.matrix).sum(1)
        return variances

    @cached_property
    def log_volume(self) -> float:
        return float(np.linalg.slogdet(self.matrix)[1])

    def as_dense(self) -> DenseMetric:
        return self

    def widened(self, factors: Floats) -> DenseMetric:
        return DenseMetric(self.center, factors[:, None] * self.matrix, self.inverse / factors)

    def native(self, coordinates: Indices, memory: Memory) -> int:
        """The address of the same metric for compiled code."""
        if len(coordinates) == 1:
            return ScaledMetric(self.center, self.matrix[0]).native(coordinates, memory)
        parts = np.ones(len(coordinates)), np.empty(0), self.matrix.T, self.matrix, self.inverse.T
        return _native(coordinates, memory, True, 0, self.center, *parts)


@dataclass(frozen=True)
class ScaledMetric:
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

    def whiten_gradients(self, gradients: Floats) -> Floats:
        return self._stretched(gradients * self.scale, self.stretch)

    @property
    def variances(self) -> Floats:
        extra = ((1 + self.stretch) ** 2 - 1) @ self.basis**2 if len(self.stretch) else 0.0
        return self.scale**2 * (1 + extra)

    @property
    def log_volume(self) -> float:
        return float(np.log(self.scale).sum() + np.log1p(self.stretch).sum())

    def as_dense(self) -> DenseMetric:
        identity = np.eye(len(self.scale))
        inverse = self._stretched(identity / self.scale, 1 / (1 + self.stretch) - 1)
        return DenseMetric(self.center, self.offsets(identity).T, inverse.T)

    def widened(self, factors: Floats) -> ScaledMetric:
        return replace(self, scale=factors * self.scale)

    def native(self, coordinates: Indices, memory: Memory) -> int:
        parts = self.scale, self.basis, self.stretch, self.stretch, 1 / (1 + self.stretch) - 1
        return _native(coordinates, memory, False, len(self.stretch), self.center, *parts)


Metric = DenseMetric | ScaledMetric


def _native(coordinates: Indices, memory: Memory, is_dense: bool, rank: int, *arrays: Floats) -> int:
    count, start = len(coordinates), memory.shared(np.concatenate(arrays, axis=None))
    addresses = accumulate((array.nbytes for array in arrays[:-1]), initial=start)
    places, is_leading = memory.shared(coordinates.astype(np.int64)), int(coordinates[-1]) == count - 1
    return memory.keep(state.Metric(count, places, is_leading, is_dense, rank, *addresses))


def unit_metric(count: int) -> ScaledMetric:
    return ScaledMetric(np.zeros(count), np.ones(count))


def diagonal_of(metric: Metric) -> ScaledMetric:
    return ScaledMetric(metric.center, np.sqrt(metric.variances))


def restricted(metric: Metric, places: Indices) -> Metric:
    """For some of its coordinates, which are independent of the rest."""
    if len(places) == len(metric.center):
        return metric
    if isinstance(metric, ScaledMetric):
        return ScaledMetric(metric.center[places], np.sqrt(metric.variances[places]))
    root = np.linalg.qr(metric.matrix[places].T)[1].T.astype(float)
    return DenseMetric(metric.center[places], root, np.linalg.inv(root).astype(float))


def in_shape(metric: Metric, shape: str) -> Metric:
    """The nearest metric that the user's choice of shape allows."""
    if shape == "scalar":
        scale = np.exp(np.log(metric.variances).mean() / 2)
        return ScaledMetric(metric.center, np.full(len(metric.center), scale))
    return diagonal_of(metric) if shape == "diagonal" else metric
