"""The highest point of a compiled density, and a survey of the place where it lies."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from mhdsl.sampling import evaluate
from mhdsl.sampling.explore.optimise import Optimiser
from mhdsl.sampling.explore.tails import follow, never_falls
from mhdsl.sampling.metric import Metric, ScaledMetric, unit_metric
from mhdsl.sampling.target import Floats, Indices, Target
from mhdsl.sampling.tuning import MOST_NUMBERS
from mhdsl.sampling.workers import Workers

MOST_ROUNDS = 12
MOST_DENSE = 500  # coordinates for which a Hessian is formed
FALL = 1e-4  # in log density, that shows a direction to lead downhill


class Ascent:
    def __init__(self, target: Target) -> None:
        self.target = replace(target, settings=np.zeros_like(target.settings))
        workers = Workers(1, evaluate.seconds_per_step(self.target))
        self._optimiser = Optimiser(self.target, np.arange(target.size), workers)

    def log_density(self, position: Floats) -> float:
        return evaluate.density(self.target, self.target.settings, position)

    def _best(self, starts: Floats, metric: Metric) -> Floats:
        ends, log_densities = self._optimiser.optimise(starts, metric, tolerance=1e-12)
        best: Floats = ends[log_densities.argmax()]
        return best

    @np.errstate(all="ignore")
    def highest(self, starts: Sequence[Floats]) -> tuple[Floats, bool]:
        """The best end, and whether the optimiser had stopped there."""
        position = self._best(np.array(starts), unit_metric(self.target.size))
        for _ in range(MOST_ROUNDS):  # each in a metric that suits the place where the last one ended
            before, metric = self.log_density(position), ScaledMetric(position, self.widths(position))
            position = self._best(position[None], metric)
            is_small = len(position) <= MOST_DENSE
            if is_small and (found := self._optimiser.curvature(position, metric.as_dense())):
                position = self._best(position[None], found.metric)
            if self.log_density(position) - before <= 1e-9 + 1e-14 * abs(before):
                return position, True
        return position, False

    def _axes(self, chosen: Indices) -> Iterator[tuple[Indices, Floats]]:
        """A few at a time, with their unit vectors."""
        for some in np.array_split(chosen, 1 + len(chosen) * self.target.size // MOST_NUMBERS):
            yield some, np.where(some[:, None] == np.arange(self.target.size), 1.0, 0.0)

    @np.errstate(all="ignore")
    def widths(self, position: Floats) -> Floats:
        """Along each axis, roughly the step over which the log density bends by 1/2."""
        widths, is_open = np.ones(len(position)), np.ones(len(position), bool)
        for _ in range(40):
            for some, axes in self._axes(np.flatnonzero(is_open)):
                sides = follow(self.target, position, widths[some, None] * axes, [1, -1]).log_densities
                bend = np.nan_to_num(np.abs(2 * self.log_density(position) - sides.sum(0)), nan=np.inf)
                factor = np.clip(bend**-0.5, np.where(widths[some] > 1e-3, 0.2, 1e-3), 4)
                is_flat = (bend < 1) & (widths[some] > 1e9 * np.fmax(1, np.abs(position[some])))
                is_open[some] = ~(is_flat | ((factor > 0.5) & (factor < 2)))
                widths[some] *= np.where(is_open[some], factor, 1.0)
        return widths

    def open_axes(self, position: Floats) -> Iterator[tuple[int, Floats]]:
        """Directions along which the density never falls."""
        for some, axes in self._axes(np.arange(len(position))):
            for ways in (axes, -axes):
                is_level = never_falls(self.target, position, ways, 1e12, FALL)
                yield from zip(some[is_level].tolist(), ways[is_level], strict=True)

    @np.errstate(all="ignore")
    def ridge(self, position: Floats, widths: Floats, edges: Sequence[int]) -> list[int]:
        """The coordinates that can move together with no fall, such as outwards for ever."""
        inner, ways = np.setdiff1d(np.arange(len(position)), edges).astype(int), np.zeros((3, len(position)))
        ways[0, inner] = (position / widths)[inner]
        if 1 < len(inner) <= MOST_DENSE:
            metric = ScaledMetric(position[inner], widths[inner]).as_dense()
            if found := replace(self._optimiser, coordinates=inner).curvature(position, metric):
                ways[1:, inner] = np.outer([1, -1], found.metric.matrix[:, 0] / widths[inner])
        ways = ways[ways.any(1)]
        ways /= np.abs(ways).max(1, keepdims=True)
        level = ways[never_falls(self.target, position, ways * widths, 1e5, FALL)]
        return np.flatnonzero(np.abs(level[:1]) > 0.1).tolist()
