"""Finding a smooth target's modes, and the normal approximation and mass of each."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mhdsl.sampling import evaluate
from mhdsl.sampling.ensemble import Ensemble
from mhdsl.sampling.frames import DenseFrame, unit_frame
from mhdsl.target import Floats

CLIMB_ITERATIONS = 500
DIFFERENCE = 1e-4  # the Hessian's step, in the frame so far
TRUSTED_CURVATURES = 1e-6, 1e5  # outside these, that step was too short or too long
ROUNDS = 6
SAME_MODE = 1.0  # standard deviations
NEGLIGIBLE = math.log(1e-5)  # of a mode's mass, against the heaviest
MOST_MODES = 24
TRIAL_DRAWS = 24


@dataclass(frozen=True)
class Mode:
    frame: DenseFrame  # centred on the mode, with Laplace's covariance
    height: float  # the log density there
    log_mass: float
    trials: Floats  # draws from the approximation
    misfit: float  # the sd of their log importance weights


def find_modes(ensemble: Ensemble, starts: Floats) -> list[Mode]:
    """The modes of real mass, heaviest first. None, if the highest point found is not a regular mode."""
    first = _settle(ensemble, starts[:1], unit_frame(starts.shape[1]).as_dense())
    if first is None or len(starts) == 1:
        return [first] if first else []
    # The first mode's frame makes the other climbs short.
    ensemble.use_frame(first.frame)
    ends, heights = ensemble.climb(starts[1:], CLIMB_ITERATIONS)
    modes, highest, newest = [first], first.height, first
    # Width can make up for height, but hardly by more than a factor of 10^6 in each coordinate.
    margin = -NEGLIGIBLE + 14 * starts.shape[1]
    is_open = np.ones(len(ends), bool)
    for _ in range(2 * MOST_MODES):
        is_open &= _is_elsewhere(newest, ends, heights) & (heights > highest - margin)
        if not is_open.any() or len(modes) == MOST_MODES:
            break
        index = int(np.where(is_open, heights, -np.inf).argmax())
        is_open[index] = False
        mode = _settle(ensemble, ends[index : index + 1], first.frame)
        if mode is None and heights[index] > highest + 1:
            return []
        if mode is not None and all(_is_elsewhere(known, mode.frame.center, mode.height) for known in modes):
            modes.append(newest := mode)
            highest = max(highest, mode.height)
    modes.sort(key=lambda mode: -mode.log_mass)
    return [mode for mode in modes if mode.log_mass > modes[0].log_mass + NEGLIGIBLE]


def _is_elsewhere(mode: Mode, positions: Floats, heights: Floats | float) -> NDArray[np.bool_]:
    """Further than a width from the mode, or nearer but higher: a spike can sit on a hill."""
    distances: Floats = (mode.frame.whiten(positions) ** 2).sum(-1)
    return (distances > SAME_MODE**2) | (heights > mode.height + 1)


def _settle(ensemble: Ensemble, start: Floats, frame: DenseFrame) -> Mode | None:
    """Climb and measure the curvature, until both were done in a frame of about the right scale."""
    free = start.shape[1]
    for _ in range(ROUNDS):
        frame = DenseFrame(start[0], frame.matrix, frame.inverse)
        ensemble.use_frame(frame)
        start, (height,) = ensemble.climb(start, CLIMB_ITERATIONS)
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
            return _weighed(ensemble, frame, float(height))
    return None


def _weighed(ensemble: Ensemble, frame: DenseFrame, height: float) -> Mode:
    whitened = ensemble.generator.standard_normal((TRIAL_DRAWS, len(frame.center)))
    trials = frame.center + frame.offsets(whitened)
    densities = evaluate.densities(ensemble.target, ensemble.settings, trials)
    errors = densities - height + 0.5 * (whitened * whitened).sum(1)
    errors -= errors.sum() / TRIAL_DRAWS
    misfit = math.sqrt(errors @ errors / TRIAL_DRAWS)
    return Mode(frame, height, height + frame.log_volume, trials, misfit if misfit < math.inf else math.inf)
