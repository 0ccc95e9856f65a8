"""A mixture over known modes, and the kernel that runs another one within each and jumps between them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mhdsl.sampling import tuning
from mhdsl.sampling.metric import DenseMetric, Metric
from mhdsl.sampling.native.entries import Entry
from mhdsl.sampling.native.layout import Doubles, Integers, Struct, struct
from mhdsl.sampling.native.memory import Memory
from mhdsl.sampling.native.state import Point
from mhdsl.sampling.target import Floats, Indices

AMONG_MODES = Entry("kernels.compiled.jumps", "among_modes")


@struct
class JumpState(Struct):
    count: int
    metrics: Integers
    log_volumes: Doubles
    shares: Doubles
    function: int  # of the kernel that is wrapped
    state: int
    before: Point
    whitened: Doubles


@dataclass(frozen=True)
class ModeMixture:
    """A Student t for each mode, over one block's coordinates."""

    modes: Floats  # whole positions, one a row
    metrics: tuple[Metric, ...]
    shares: Floats  # of the mass

    @property
    def _proposed_shares(self) -> Floats:
        return (1 - tuning.EVEN_SHARE) * self.shares + tuning.EVEN_SHARE / len(self.shares)

    def owners(self, rows: Floats) -> Indices:
        """For each row of the block's coordinates, the mode that is most likely to have made it."""
        claims, degrees = [], tuning.T_DEGREES
        for metric, share in zip(self.metrics, self._proposed_shares, strict=True):
            distances = np.log1p((metric.whiten(rows) ** 2).sum(1) / degrees)
            claims.append(np.log(share) - metric.log_volume - (degrees + rows.shape[1]) / 2 * distances)
        owners: Indices = np.argmax(claims, axis=0)
        return owners

    def moved(self, coordinates: Indices, move: Callable[[Floats], Floats]) -> ModeMixture:
        """In other coordinates. Each metric's axes become the secants across them."""
        modes, metrics = move(self.modes), []
        for mode, metric in zip(self.modes, self.metrics, strict=True):
            axes = metric.as_dense().matrix.T
            points = np.tile(mode, (2 * len(axes) + 1, 1))
            points[:, coordinates] = metric.center + np.vstack((axes, -axes, np.zeros(len(axes))))
            ahead, behind, (center,) = np.split(move(points)[:, coordinates], [len(axes), -1])
            matrix = (ahead - behind).T / 2
            is_sound = np.isfinite(np.linalg.slogdet(matrix)[1])
            metrics.append(
                DenseMetric(center, matrix, np.linalg.inv(matrix).astype(float)) if is_sound else metric
            )
        return ModeMixture(modes, tuple(metrics), self.shares)

    def tables(self, coordinates: Indices, memory: Memory) -> tuple[int, ...]:
        """The first fields of `JumpState`, which all chains share."""
        metrics = memory.integers([metric.native(coordinates, memory) for metric in self.metrics])
        log_volumes = np.array([metric.log_volume for metric in self.metrics])
        return len(self.metrics), metrics, memory.shared(log_volumes), memory.shared(self._proposed_shares)
