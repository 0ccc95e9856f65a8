"""Finding a smooth block's modes, and the normal approximation and mass of each."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mhdsl.sampling import evaluate, tuning
from mhdsl.sampling.explore.optimise import Optimiser
from mhdsl.sampling.kernels.jumps import ModeMixture
from mhdsl.sampling.metric import DenseMetric, unit_metric
from mhdsl.sampling.plan import Block, Plan
from mhdsl.sampling.target import Floats, Indices

UNKNOWN, IRREGULAR = -1, -2
NEGLIGIBLE = math.log(1e-5)  # of a mode's mass against the heaviest, and of a curvature that can be trusted


@dataclass(frozen=True)
class Mode:
    position: Floats
    metric: DenseMetric  # Laplace's approximation
    log_density: float
    log_mass: float
    trials: Floats  # draws from the approximation
    misfit: float  # the sd of their log importance weights
    is_useless: bool  # most of them are far off


def mixture_of(modes: list[Mode]) -> ModeMixture | None:
    """None if there is nothing to jump between, or if jumps would fail."""
    if len(modes) < 2 or modes[0].is_useless:
        return None
    masses = np.exp([mode.log_mass - modes[0].log_mass for mode in modes])
    positions, metrics = np.array([mode.position for mode in modes]), tuple(mode.metric for mode in modes)
    return ModeMixture(positions, metrics, masses / masses.sum())


class ModeSearch:
    """Optimises from starts, batch by batch, and counts how many reach each mode."""

    def __init__(self, plan: Plan, block: Block) -> None:
        self.target, self.block, self.generator = plan.target, block, plan.context.generator
        self.optimiser = Optimiser(plan.target, block.coordinates, plan.context.workers)
        self._found: list[Mode] = []
        self._ends, self._log_densities = np.empty((0, plan.target.size)), np.empty(0)
        self._owners = np.empty(0, int)  # the mode that each end is at, or UNKNOWN or IRREGULAR
        self._wasted = 0  # measurements
        self._probes: list[bool] = []  # whether each lonely end that was examined was at a new mode

    @property
    def starts(self) -> int:
        return len(self._ends)

    @property
    def modes(self) -> list[Mode]:
        """Those of real mass, heaviest first. None, if mass may lie where there is no regular mode."""
        found = sorted(self._found, key=lambda mode: -mode.log_mass)
        irregular = self._log_densities[self._owners == IRREGULAR]
        if not found or (irregular > found[0].log_density - tuning.RIVAL_DROP).any():
            return []
        return [mode for mode in found[: tuning.MOST_MODES] if _may_matter(mode, found[0])]

    @property
    def _best_metric(self) -> DenseMetric:
        if not self._found:
            return unit_metric(len(self.block.coordinates)).as_dense()
        return max(self._found, key=lambda mode: mode.log_density).metric

    def _tally(self) -> tuple[Floats, Indices]:
        """Each mode's share of the mass that has been found, and how many starts reached it."""
        masses = np.array([mode.log_mass for mode in self._found])
        masses = np.exp(masses - masses.max())
        return masses / masses.sum(), np.bincount(self._owners[self._owners >= 0], minlength=len(masses))

    @property
    def _is_spent(self) -> bool:
        is_funnel = len(self._found) == 1 and self._found[0].is_useless
        return self._wasted > (2 if is_funnel else tuning.MOST_WASTED)

    def wants_more(self) -> bool:
        """Good and Turing: what was reached only once is about as much as was not reached at all."""
        if not self.modes or len(self._found) >= 4 * tuning.MOST_MODES or self._is_spent:
            return False
        shares, visits = self._tally()
        return bool(shares[visits < tuning.ENOUGH_VISITS].sum() > tuning.REAL_SHARE / 2) or self._is_rugged()

    def _is_rugged(self) -> bool:
        """Whether many starts ended at modes of their own. Others stall alone on a plain or a ridge."""
        order = np.argsort(-self._log_densities)
        gaps = np.diff(-self._log_densities[order], prepend=-np.inf, append=np.inf) > tuning.TOLERANCE**0.5
        lonely, few = order[gaps[:-1] & gaps[1:] & (self._owners[order] < 0)], 2 + self.starts / 20
        if len(lonely) > few and len(self._found) <= 3:
            for index in lonely[np.arange(3) * len(lonely) // 4]:  # the highest, and two quartiles
                mode = self._settle(self._ends[index], self._best_metric)
                self._probes.append(mode is not None and self._claim(index, mode))
            return bool(len(lonely) * np.mean(self._probes) > few)
        return len(lonely) > few

    @property
    def has_missed_some(self) -> bool:
        """Whether real mass probably lies in modes other than `modes`."""
        shares, visits = self._tally()
        lonely, left_out = np.sort(shares[visits == 1])[:-1], np.sort(shares)[: -tuning.MOST_MODES]
        return bool(lonely.sum() + left_out.sum() > tuning.REAL_SHARE)

    def add(self, starts: Floats) -> None:
        if not self.starts and (first := self._settle(starts[0], self._best_metric)):
            self._found.append(first)
            self._record(first.position[None], np.array([first.log_density]))
            starts = starts[1:]
        if not len(starts):
            return
        metric = self._best_metric  # makes the other paths short
        self._record(*self.optimiser.optimise(starts, metric))
        # Width can make up for density, but hardly by more than a factor of 10^3 in each coordinate.
        lowest = self._log_densities.max() + NEGLIGIBLE - math.log(1e3) * len(metric.center)
        for _ in range(4 * tuning.MOST_MODES - len(self._found)):
            unknown = np.where(self._owners == UNKNOWN, self._log_densities, -np.inf)
            index = int(unknown.argmax())
            if not unknown[index] > lowest or not self._identify(index, metric):
                break

    def _is_at(self, mode: Mode, positions: Floats, log_densities: Floats | float) -> NDArray[np.bool_]:
        """Within an sd of the mode, and not much higher: a spike can sit on a hill."""
        distances: Floats = (mode.metric.whiten(positions[..., self.block.columns]) ** 2).sum(-1)
        return ~((distances > 1) | (log_densities > mode.log_density + 1))

    def _record(self, ends: Floats, log_densities: Floats) -> None:
        owners = np.full(len(ends), UNKNOWN)
        for number, mode in enumerate(self._found):
            owners[self._is_at(mode, ends, log_densities)] = number
        self._ends, self._owners = np.concatenate((self._ends, ends)), np.concatenate((self._owners, owners))
        self._log_densities = np.concatenate((self._log_densities, log_densities))

    def _identify(self, index: int, metric: DenseMetric) -> bool:
        """Find the mode at one end. Returns whether it is worth going on to lower ends."""
        mode, owners = self._settle(self._ends[index], metric), self._owners
        if mode is None or mode.is_useless:
            self._wasted += 1
        if mode is None:
            owners[(owners == UNKNOWN) & (self._log_densities > self._log_densities[index] - 0.1)] = IRREGULAR
        else:
            self._claim(index, mode)
        if self._is_spent:  # as at a kink, where no two starts end alike
            owners[owners == UNKNOWN] = IRREGULAR
            return False
        return mode is not None or bool(self.modes)

    def _claim(self, index: int, mode: Mode) -> bool:
        """Give an end to the mode that it led to. Returns whether that is a new one."""
        owners = self._owners
        for number, known in enumerate(self._found):
            if self._is_at(known, mode.position, mode.log_density):
                owners[index] = number
                return False
        owners[(owners == UNKNOWN) & self._is_at(mode, self._ends, self._log_densities)] = len(self._found)
        owners[index] = len(self._found)
        self._found.append(mode)
        return True

    def _settle(self, position: Floats, metric: DenseMetric) -> Mode | None:
        """Optimise and measure the curvature, until both were done in a metric of about the right scale."""
        tolerance = tuning.TOLERANCE
        for _ in range(6):
            (position,), (log_density,) = self.optimiser.optimise(position[None], metric, tolerance=tolerance)
            curvature = self.optimiser.curvature(position, metric) if math.isfinite(log_density) else None
            if curvature is None:
                return None
            metric, error = curvature.metric, np.abs(np.log(curvature.eigenvalues)).max()
            if error < -NEGLIGIBLE and curvature.distance < 0.1:
                mode = self._weighed(position, metric, float(log_density))
                if mode.misfit > 2 * tuning.EXACT_MISFIT and self._is_kink(mode):
                    return None
                # A path that stalls in a curved valley looks like a mode, until it is measured again.
                if mode.misfit < tuning.SOUND_MISFIT or error < 0.1:
                    return mode
                tolerance = tuning.TOLERANCE**2
        return None

    def _around(self, position: Floats, steps: Floats) -> tuple[Floats, Floats]:
        points = position + self.block.offsets(steps, len(position))
        return points, evaluate.densities(self.target, self.target.settings, points)

    def _is_kink(self, mode: Mode) -> bool:
        """Across a kink the curvature seems huge, and a step of one such width hardly lowers the density."""
        _, around = self._around(mode.position, np.concatenate((mode.metric.matrix.T, -mode.metric.matrix.T)))
        return bool(around.reshape(2, -1).min(0).max() > mode.log_density - 0.02)

    def _weighed(self, position: Floats, metric: DenseMetric, log_density: float) -> Mode:
        whitened = self.generator.standard_normal((tuning.TRIAL_DRAWS, len(metric.center)))
        trials, around = self._around(position, metric.offsets(whitened))
        errors = around - log_density + 0.5 * (whitened * whitened).sum(1)
        is_useless = not np.sort(np.abs(errors))[len(errors) // 2] < tuning.USELESS_MISFIT
        errors -= errors.sum() / len(errors)
        misfit = math.sqrt(errors @ errors / len(errors))
        misfit = misfit if misfit < math.inf else math.inf
        log_mass = log_density + metric.log_volume
        return Mode(position, metric, log_density, log_mass, trials, misfit, is_useless)


def _may_matter(mode: Mode, heaviest: Mode) -> bool:
    """The mass of a mode that is far from normal may be much underrated."""
    is_rival = mode.log_density > heaviest.log_density - tuning.RIVAL_DROP
    return (is_rival and mode.misfit > tuning.SOUND_MISFIT) or mode.log_mass > heaviest.log_mass + NEGLIGIBLE
