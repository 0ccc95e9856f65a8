"""The optimiser, and the curvature where it stops."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mhdsl.sampling import evaluate, tuning
from mhdsl.sampling.chains import new_chain
from mhdsl.sampling.metric import DenseMetric, Metric
from mhdsl.sampling.native.entries import Entry
from mhdsl.sampling.native.layout import pointer
from mhdsl.sampling.native.lbfgs import REMEMBERED, Optimisation, optimise
from mhdsl.sampling.native.memory import Memory
from mhdsl.sampling.target import Floats, Indices, Target
from mhdsl.sampling.workers import Workers

LBFGS = Entry(optimise)
DIFFERENCE = 1e-4  # the Hessian's step in the metric, whose square is then the least that can be measured


class Curvature(NamedTuple):
    metric: DenseMetric  # Laplace's, with its flattest axis first
    eigenvalues: Floats  # of minus the Hessian, in the metric that it was measured in
    distance: float  # to the optimum by Newton's step, in sds


@dataclass
class Optimiser:
    """Over some of a target's coordinates. The others keep the values that they start with."""

    target: Target
    coordinates: Indices
    workers: Workers
    evaluations: int = 0

    def optimise(
        self,
        starts: Floats,
        metric: Metric,
        iterations: int = tuning.ITERATIONS,
        tolerance: float = tuning.TOLERANCE,
    ) -> tuple[Floats, Floats]:
        """Where each start ends after going uphill, and the log density there."""
        ends, log_densities, memory = np.array(starts, order="C"), np.empty(len(starts)), Memory()
        shared = metric.native(self.coordinates, memory), iterations, tolerance
        model = evaluate.describe(self.target, memory.shared(self.target.settings), None)
        count, chains, tasks = min(self.workers.threads, len(ends)), [], []
        for first in range(count):
            chains.append(new_chain(model, memory.zeros(2 * self.target.size), self.workers, memory))
            own = memory.point(self.target.size), memory.zeros(3 * (1 + REMEMBERED) * len(self.coordinates))
            rows = first, len(ends), count, pointer(ends), pointer(log_densities)
            tasks.append(Optimisation(memory.keep(chains[-1]), *own, *shared, *rows))
        self.workers.each(LBFGS, tasks, self.workers.seconds_per_step * tuning.FEW_ITERATIONS * len(ends))
        self.target.raise_pending()
        self.evaluations += sum(chain.evaluations for chain in chains)
        return ends, log_densities

    def curvature(self, position: Floats, metric: DenseMetric) -> Curvature | None:
        """By differences of the gradient along the metric's axes. None if that is not finite."""
        count, steps, center = len(self.coordinates), DIFFERENCE * metric.matrix.T, position[self.coordinates]
        around = np.repeat(position[None], 2 * count + 1, axis=0)
        around[:-1, self.coordinates] += np.concatenate((steps, -steps))
        gradients = evaluate.gradients(self.target, self.target.settings, around)[1]
        slopes = metric.whiten_gradients(gradients[:, self.coordinates])
        change = slopes[count:-1] - slopes[:count]
        if not math.isfinite(change.sum()):
            return None
        eigenvalues, axes = np.linalg.eigh((change + change.T) / (4 * DIFFERENCE))
        widths = np.maximum(np.abs(eigenvalues), DIFFERENCE**2) ** -0.5
        newton = slopes[-1] @ axes * widths
        laplace = DenseMetric(center, metric.matrix @ (axes * widths), (axes / widths).T @ metric.inverse)
        return Curvature(laplace, eigenvalues, math.sqrt(newton @ newton))
