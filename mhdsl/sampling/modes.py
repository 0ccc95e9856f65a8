"""Finding a smooth target's modes, and the normal approximation and mass of each."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mhdsl.sampling import evaluate
from mhdsl.sampling.ensemble import TOLERANCE, Ensemble
from mhdsl.sampling.frames import DenseFrame, unit_frame
from mhdsl.sampling.target import Floats

CLIMB_ITERATIONS = 500
FINE_TOLERANCE = 1e-9
DIFFERENCE = 1e-4  # the Hessian's step, in the frame so far
TRUSTED_CURVATURES = 1e-6, 1e5  # outside these, that step was too short or too long
ROUNDS = 6
SAME_MODE = 1.0  # standard deviations
NEGLIGIBLE = math.log(1e-5)  # of a mode's mass, against the heaviest
SOUND_MISFIT = 1.5  # a normal approximation whose log weights vary less is a good enough start
USELESS_MISFIT = 4.0  # typically; jumps between approximations this poor would fail
MOST_MODES, MOST_MEASURED = 48, 200
MOST_WASTED, MOST_WASTED_ON_A_FUNNEL = 24, 2  # measurements
UNKNOWN, IRREGULAR = -1, -2
RIVAL = 5.0  # a summit that is no further below the heaviest mode may hold real mass
SAME_HEIGHT = 0.01
ENOUGH_VISITS = 5  # a mode as easy to reach would then be missed once in 150 searches
LONELY_SHARE = 0.05
PROBES = 3
TRIAL_DRAWS = 24


@dataclass(frozen=True)
class Mode:
    frame: DenseFrame  # centred on the mode, with Laplace's covariance
    height: float  # the log density there
    log_mass: float
    trials: Floats  # draws from the approximation
    misfit: float  # the sd of their log importance weights
    typical_misfit: float = 0.0  # their median distance from the mode's own


class ModeSearch:
    """Climbs from starts, batch by batch, and counts how many reach each mode."""

    def __init__(self, ensemble: Ensemble) -> None:
        self.ensemble, self._found = ensemble, list[Mode]()
        self._ends, self._heights = np.empty((0, ensemble.free_count)), np.empty(0)
        self._owners = np.empty(0, int)  # the mode that each end is at, or UNKNOWN or IRREGULAR
        self._wasted = 0  # measurements
        self._probes: list[bool] = []  # whether each lonely end that was examined was at a new mode

    @property
    def climbs(self) -> int:
        return len(self._heights)

    @property
    def modes(self) -> list[Mode]:
        """Those of real mass, heaviest first. None, if mass may lie where there is no regular mode."""
        found = sorted(self._found, key=lambda mode: -mode.log_mass)
        if not found or (self._heights[self._owners == IRREGULAR] > found[0].height - RIVAL).any():
            return []
        return [mode for mode in found[:MOST_MODES] if _may_matter(mode, found[0])]

    @property
    def _best_frame(self) -> DenseFrame:
        if not self._found:
            return unit_frame(self.ensemble.free_count).as_dense()
        return max(self._found, key=lambda mode: mode.height).frame

    def _tally(self) -> tuple[Floats, NDArray[np.intp]]:
        """Each mode's share of the mass that has been found, and how many climbs reached it."""
        masses = np.array([mode.log_mass for mode in self._found])
        masses = np.exp(masses - masses.max())
        return masses / masses.sum(), np.bincount(self._owners[self._owners >= 0], minlength=len(masses))

    @property
    def _is_in_vain(self) -> bool:
        is_funnel = len(self._found) == 1 and self._found[0].typical_misfit > USELESS_MISFIT
        return self._wasted > (MOST_WASTED_ON_A_FUNNEL if is_funnel else MOST_WASTED)

    def wants_more(self) -> bool:
        """Good and Turing: what was reached only once is about as much as was not reached at all."""
        if not self.modes or len(self._found) >= MOST_MEASURED or self._is_in_vain:
            return False
        shares, visits = self._tally()
        return bool(shares[visits < ENOUGH_VISITS].sum() > 0.005) or self._is_rugged()

    def _is_rugged(self) -> bool:
        """Whether many climbs ended on summits of their own. Others stall alone on a plain or a ridge."""
        order = np.argsort(-self._heights)
        gaps = np.diff(-self._heights[order], prepend=-np.inf, append=np.inf) > SAME_HEIGHT
        lonely, few = order[gaps[:-1] & gaps[1:] & (self._owners[order] < 0)], 2 + LONELY_SHARE * self.climbs
        if len(lonely) > few and len(self._found) <= PROBES:
            for index in lonely[np.arange(PROBES) * len(lonely) // (PROBES + 1)]:
                mode = _settle(self.ensemble, self._ends[index : index + 1], self._best_frame)
                self._probes.append(mode is not None and self._claim(index, mode))
            return bool(len(lonely) * np.mean(self._probes) > few)
        return len(lonely) > few

    @property
    def has_missed_some(self) -> bool:
        """Whether real mass probably lies in modes other than `modes`."""
        shares, visits = self._tally()
        lonely, left_out = np.sort(shares[visits == 1])[:-1], np.sort(shares)[:-MOST_MODES]
        return bool(lonely.sum() + left_out.sum() > 0.01)

    def add(self, starts: Floats) -> None:
        ensemble = self.ensemble
        if not self.climbs and (first := _settle(ensemble, starts[:1], self._best_frame)):
            self._found.append(first)
            self._record(first.frame.center[None], np.array([first.height]))
            starts = starts[1:]
        if not len(starts):
            return
        frame = self._best_frame  # makes the other climbs short
        ensemble.use_frame(frame)
        self._record(*ensemble.climb(starts, CLIMB_ITERATIONS))
        # Width can make up for height, but hardly by more than a factor of 10^3 in each coordinate.
        lowest = self._heights.max() + NEGLIGIBLE - 7 * starts.shape[1]
        for _ in range(MOST_MEASURED - len(self._found)):
            heights = np.where(self._owners == UNKNOWN, self._heights, -np.inf)
            index = int(heights.argmax())
            if not heights[index] > lowest or not self._identify(index, frame):
                break

    def _record(self, ends: Floats, heights: Floats) -> None:
        owners = np.full(len(ends), UNKNOWN)
        for number, mode in enumerate(self._found):
            owners[~_is_elsewhere(mode, ends, heights)] = number
        self._ends, self._heights = np.concatenate((self._ends, ends)), np.append(self._heights, heights)
        self._owners = np.append(self._owners, owners)

    def _identify(self, index: int, frame: DenseFrame) -> bool:
        """Find the mode at one end. Returns whether it is worth going on to lower ends."""
        mode, owners = _settle(self.ensemble, self._ends[index : index + 1], frame), self._owners
        self._wasted += mode is None or mode.typical_misfit > USELESS_MISFIT
        if mode is None:
            owners[(owners == UNKNOWN) & (self._heights > self._heights[index] - 0.1)] = IRREGULAR
        else:
            self._claim(index, mode)
        if self._is_in_vain:  # as at a kink, where no two climbs end alike
            owners[owners == UNKNOWN] = IRREGULAR
            return False
        return mode is not None or bool(self.modes)

    def _claim(self, index: int, mode: Mode) -> bool:
        """Give an end to the mode that it led to. Returns whether that is a new one."""
        owners = self._owners
        for number, known in enumerate(self._found):
            if not _is_elsewhere(known, mode.frame.center, mode.height):
                owners[index] = number
                return False
        owners[(owners == UNKNOWN) & ~_is_elsewhere(mode, self._ends, self._heights)] = len(self._found)
        owners[index] = len(self._found)
        self._found.append(mode)
        return True


def _may_matter(mode: Mode, heaviest: Mode) -> bool:
    """The mass of a mode that is far from normal may be much underrated."""
    is_doubtful = mode.misfit > SOUND_MISFIT and mode.height > heaviest.height - RIVAL
    return is_doubtful or mode.log_mass > heaviest.log_mass + NEGLIGIBLE


def _is_elsewhere(mode: Mode, positions: Floats, heights: Floats | float) -> NDArray[np.bool_]:
    """Further than a width from the mode, or nearer but higher: a spike can sit on a hill."""
    distances: Floats = (mode.frame.whiten(positions) ** 2).sum(-1)
    return (distances > SAME_MODE**2) | (heights > mode.height + 1)


def _settle(ensemble: Ensemble, start: Floats, frame: DenseFrame) -> Mode | None:
    """Climb and measure the curvature, until both were done in a frame of about the right scale."""
    free = start.shape[1]
    tolerance = TOLERANCE
    for _ in range(ROUNDS):
        frame = DenseFrame(start[0], frame.matrix, frame.inverse)
        ensemble.use_frame(frame)
        start, (height,) = ensemble.climb(start, CLIMB_ITERATIONS, tolerance)
        steps = DIFFERENCE * frame.matrix.T
        around = np.concatenate((start + steps, start - steps, start))
        forces = frame.forces(evaluate.gradients(ensemble.target, ensemble.settings, around)[1])
        change = forces[free:-1] - forces[:free]
        if not math.isfinite(change.sum() + height):
            return None
        curvatures, axes = np.linalg.eigh((change + change.T) / (4 * DIFFERENCE))
        widths = np.maximum(np.abs(curvatures), 1e-8) ** -0.5
        frame = DenseFrame(start[0], frame.matrix @ (axes * widths), (axes / widths).T @ frame.inverse)
        distance = forces[-1] @ axes * widths  # to the top, by Newton's step
        is_measured = TRUSTED_CURVATURES[0] < curvatures[0] and curvatures[-1] < TRUSTED_CURVATURES[1]
        if is_measured and distance @ distance < 0.01:
            mode = _weighed(ensemble, frame, float(height))
            if mode.misfit > 0.3 and _is_kink(ensemble, mode):
                return None
            # A climb that stalls in a curved valley looks like a mode, until it is measured again.
            if mode.misfit < SOUND_MISFIT or np.abs(np.log(curvatures)).max() < 0.1:
                return mode
            tolerance = FINE_TOLERANCE
    return None


def _is_kink(ensemble: Ensemble, mode: Mode) -> bool:
    """Across a kink the curvature seems huge, and a step of one such width hardly lowers the density."""
    steps = mode.frame.matrix.T
    around = evaluate.densities(ensemble.target, ensemble.settings, mode.frame.center + np.r_[steps, -steps])
    return bool(np.fmin(*np.split(around, 2)).max() > mode.height - 0.02)


def _weighed(ensemble: Ensemble, frame: DenseFrame, height: float) -> Mode:
    whitened = ensemble.generator.standard_normal((TRIAL_DRAWS, len(frame.center)))
    trials = frame.center + frame.offsets(whitened)
    densities = evaluate.densities(ensemble.target, ensemble.settings, trials)
    errors = densities - height + 0.5 * (whitened * whitened).sum(1)
    typical = float(np.sort(np.abs(errors))[TRIAL_DRAWS // 2])
    errors -= errors.sum() / TRIAL_DRAWS
    misfit = math.sqrt(errors @ errors / TRIAL_DRAWS)
    return Mode(
        frame, height, height + frame.log_volume, trials, misfit if misfit < math.inf else math.inf, typical
    )
