"""What every kernel has: a compiled transition, a step size, and what warm-up must know to tune it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from mhdsl.sampling import tuning
from mhdsl.sampling.native.entries import Entry
from mhdsl.sampling.native.layout import Struct
from mhdsl.sampling.native.memory import Memory
from mhdsl.sampling.native.state import DIMINISHING, StepSize
from mhdsl.sampling.target import Floats, Target

STEP_SIZE = np.dtype(StepSize)


@dataclass(frozen=True, kw_only=True)
class Kernel:
    """Methods that take `count` are told how many coordinates the block has."""

    name: str
    entry: Entry
    step: Floats | float | None = None  # as tuned so far; None for the first guess
    smallest_step: Floats | float = 1e-12
    largest_step: float = 1e100
    caution: int = 0  # how many times divergences have called for a smaller step
    uses_metric: bool = True
    needs_gradient: bool = False
    evaluations: int | None = None  # of the density in a transition, if that is always the same
    statistics: tuple[str, ...] = ()  # beyond those that every kernel has

    def state(self, target: Target, count: int, steps: int, memory: Memory) -> Struct:
        """What the transition keeps in one chain, given the address of its step-size states."""
        raise NotImplementedError

    def target_acceptance(self, count: int) -> float:
        return 1.0

    def first_step(self, count: int) -> float:
        return 1.0

    def pace(self, count: int) -> int:
        """How many transitions make a fairly new draw."""
        return 1

    def fixed_at(self, step: float) -> Self:
        return replace(self, step=step, smallest_step=step, largest_step=step)

    def step_sizes(self, count: int, chains: int, adaptation: int) -> NDArray[Any]:
        """A row of step-size states for each chain, padded so that threads share no cache line."""
        step = self.first_step(count) if self.step is None else self.step
        states = np.zeros((chains, np.size(step) + 2), STEP_SIZE)[:, :-2]
        states["size"], states["mean_log"] = step, np.log(step)
        states["smallest"], states["largest"] = self.smallest_step, self.largest_step
        states["target_acceptance"] = 1 - (1 - self.target_acceptance(count)) / tuning.CAUTION**self.caution
        if adaptation == DIMINISHING:
            states["smallest"] = np.maximum(self.smallest_step, step / tuning.DRIFT)
            states["largest"] = np.minimum(self.largest_step, step * tuning.DRIFT)
        return states
