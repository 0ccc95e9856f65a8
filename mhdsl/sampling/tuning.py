"""A kernel with its constants, and how they are handed to the chains."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from mhdsl.sampling.crossing import Atlas
from mhdsl.sampling.ensemble import Ensemble
from mhdsl.sampling.native.entries import among_modes, temper
from mhdsl.sampling.native.state import MAX_DEPTH
from mhdsl.sampling.registry import HMC, TEMPERING, Kernel

# A little over a quarter turn: draws are slightly antithetic, and their squares still mix well.
TURN = 2.0
MOST_TURNS = 20  # that a held coordinate's dial remembers, since its best step changes with the frame
SMALLEST_STEP = 1e-12
DRIFT = 10.0  # the factor by which diminishing adaptation may change the step


@dataclass(frozen=True)
class Tuning:
    kernel: Kernel
    step: float | None = None  # None: the kernel's first guess
    is_fixed: bool = False  # the step is 1, in a frame that the user gave
    length: float = 0.0
    jitter: float = 0.3
    max_depth: int = MAX_DEPTH
    rungs: int = 0
    caution: int = 0  # how many times divergences have called for a smaller step

    @staticmethod
    def for_trajectories(spread: float) -> Tuning:
        """HMC long enough for a coordinate of this sd, and jittered enough that no faster one resonates."""
        return Tuning(HMC, length=TURN * spread, jitter=min(0.3 * spread**2, 0.7))

    def at_full_depth(self) -> Tuning:
        return replace(self, max_depth=MAX_DEPTH)

    def more_careful(self) -> Tuning:
        return replace(self, caution=self.caution + 1, step=self.step and self.step / 2)

    def pace(self, ensemble: Ensemble) -> int:
        held_pace = 4 if ensemble.held_moves else 1
        return max(self.kernel.pace(ensemble.free_count), held_pace) if ensemble.free_count else held_pace

    def name(self, ensemble: Ensemble) -> str:
        if self.rungs:
            return TEMPERING.name
        return self.kernel.name if ensemble.free_count else "metropolis"

    def apply(self, ensemble: Ensemble, atlas: Atlas | None) -> None:
        """Set the chains up to adapt the step afresh."""
        kernel, free = self.kernel, ensemble.free_count
        moves = [temper] if self.rungs else []
        if free and kernel.companion is not None:
            moves.append(kernel.companion)
        if atlas is not None:
            atlas.install(ensemble, kernel.move)
            moves.append(among_modes)
        elif free:
            moves.append(kernel.move)
        ensemble.use_moves(moves)
        if kernel.aim is None or self.is_fixed:
            step = smallest = largest = aim = 1.0
        else:
            step, aim = self.step or kernel.first_step(free), 1 - (1 - kernel.aim(free)) / 4**self.caution
            smallest, largest = SMALLEST_STEP, step if self.caution else kernel.largest_step
        ensemble.dials[:] = step, 0.0, 0.0
        if ensemble.held_moves:
            np.minimum(ensemble.coordinate_turns, MOST_TURNS, out=ensemble.coordinate_turns)
        ensemble.set(aim=aim, smallest_step=smallest, largest_step=largest)
        ensemble.set(length=self.length, jitter=self.jitter, max_depth=self.max_depth)

    def freeze(self, ensemble: Ensemble) -> None:
        """All chains take the same step from here on, or under diminishing adaptation one near it."""
        chain = ensemble.chains[0]
        step = ensemble.dials[:, 0] = self.step or float(ensemble.dials[0, 0])
        smallest, largest = max(step / DRIFT, chain.smallest_step), min(step * DRIFT, chain.largest_step)
        ensemble.set(smallest_step=smallest, largest_step=largest)
