"""Climbing a compiled density, and surveying the place where the climb ends."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from scipy import optimize

from mhdsl.sampling import evaluate
from mhdsl.sampling.target import Floats, Target

MOST_ROUNDS, STEPS_IN_A_ROUND = 12, 300
MOST_DENSE = 500  # coordinates for which a Hessian is formed
FLAT = 1e-9  # the curvature of a ridge, where each axis has curvature 1
FALL = 1e-4  # in log density, that shows a direction to lead downhill


class Ascent:
    def __init__(self, target: Target) -> None:
        self.target, self.settings = target, np.zeros_like(target.settings)

    def height(self, position: Floats) -> float:
        value = evaluate.density(self.target, self.settings, position)
        return value if np.isfinite(value) else -np.inf

    def slope(self, position: Floats) -> Floats:
        return evaluate.density_and_gradient(self.target, self.settings, position)[1]

    @np.errstate(all="ignore")
    def highest(self, starts: Sequence[Floats]) -> tuple[Floats, bool]:
        """The best end, and whether the climb had stopped there."""
        identity = np.ones(self.target.size)
        ends = [self._climb(start, identity) for start in starts if np.isfinite(self.height(start))]
        position = max(ends, key=self.height)
        for _ in range(MOST_ROUNDS):  # each in units that suit the place where the last one ended
            before, units = self.height(position), self.widths(position)
            position = self._climb(position, units)
            if len(units) <= MOST_DENSE:
                units = self.widths(position)
                curvatures, axes = np.linalg.eigh(self._curvature(position, units, range(len(units))))
                position = self._climb(position, units[:, None] * axes / np.sqrt(np.abs(curvatures) + FLAT))
            if self.height(position) - before <= 1e-9 + 1e-14 * abs(before):
                return position, True
        return position, False

    def _climb(self, start: Floats, units: Floats) -> Floats:
        floor, best = self.height(start), start
        highest = floor

        def objective(step: Floats) -> tuple[float, Floats]:
            nonlocal best, highest
            position = start + (units @ step if units.ndim == 2 else units * step)
            value, gradient = evaluate.density_and_gradient(self.target, self.settings, position)
            if not (np.isfinite(value) and np.isfinite(gradient).all()):
                return 1 + abs(highest - floor), np.zeros_like(step)  # the line search cannot use infinity
            if value >= highest:
                best, highest = position, value
            return floor - value, -(gradient @ units if units.ndim == 2 else gradient * units)

        options = {"maxfun": STEPS_IN_A_ROUND, "ftol": 1e-15, "gtol": 1e-10, "maxls": 50}
        optimize.minimize(objective, np.zeros(len(start)), jac=True, method="L-BFGS-B", options=options)
        return best

    def _axes(self) -> Iterator[tuple[int, Floats]]:
        return ((j, np.eye(1, self.target.size, j)[0]) for j in range(self.target.size))

    def widths(self, position: Floats) -> Floats:
        """Along each axis, roughly the step over which the log density bends by 1/2."""
        widths, top = np.ones(len(position)), self.height(position)
        for j, axis in self._axes():
            for _ in range(40):
                bend = abs(2 * top - sum(self.height(position + s * widths[j] * axis) for s in (1, -1)))
                factor = np.clip(1 / np.sqrt(bend + 1e-300), 1e-3, 4)
                if 0.5 < factor < 2 or (bend < 1 and widths[j] > 1e9 * max(1, abs(position[j]))):
                    break
                widths[j] *= max(factor, 0.2) if widths[j] > 1e-3 else factor
        return widths

    def _curvature(self, position: Floats, widths: Floats, columns: Iterable[int]) -> Floats:
        """Minus the Hessian, in units of the widths."""
        columns = list(columns)
        steps = (1e-5 * widths[j] * np.eye(1, len(position), j)[0] for j in columns)
        rows = [
            ((self.slope(position - step) - self.slope(position + step)) * widths)[columns] for step in steps
        ]
        matrix = np.nan_to_num(np.array(rows) / 2e-5, posinf=0, neginf=0)
        return np.asarray(matrix + matrix.T) / 2

    def _falls(self, position: Floats, direction: Floats, reach: float) -> bool:
        top, step = self.height(position), min(1.0, reach)
        while step <= reach:
            height = self.height(position + step * direction)
            if height < top - FALL:
                return bool(np.isfinite(height)) or step < 100  # further out, it is only overflow
            step *= 8
        return False

    def open_axes(self, position: Floats) -> Iterator[tuple[int, Floats]]:
        """Directions along which the density never falls."""
        for j, axis in self._axes():
            yield from ((j, way) for way in (axis, -axis) if not self._falls(position, way, 1e12))

    @np.errstate(all="ignore")
    def ridge(self, position: Floats, widths: Floats, edges: Sequence[int]) -> list[int]:
        """The coordinates that can move together with no fall, such as outwards for ever."""
        inner = [j for j in range(len(position)) if j not in edges]
        ways = [np.where(np.isin(np.arange(len(position)), inner), position / widths, 0)]
        if 1 < len(inner) <= MOST_DENSE:
            ways += [np.zeros(len(position))]
            ways[1][inner] = np.linalg.eigh(self._curvature(position, widths, inner))[1][:, 0]
            ways += [-ways[1]]
        for way in ways:
            if np.any(way) and not self._falls(position, way * widths / np.abs(way).max(), 1e5):
                return [int(j) for j in np.flatnonzero(np.abs(way) > 0.1 * np.abs(way).max())]
        return []
