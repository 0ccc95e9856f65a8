"""Kernels that propose a whole block and need no gradient."""

from __future__ import annotations

import math
from dataclasses import dataclass

from mhdsl.sampling import tuning
from mhdsl.sampling.kernels.base import Kernel
from mhdsl.sampling.native.entries import Entry
from mhdsl.sampling.native.layout import Doubles, Struct, pointer, struct
from mhdsl.sampling.native.memory import Memory
from mhdsl.sampling.target import Compiled, Floats, Target

_USER_PROPOSAL = Entry("kernels.compiled.walks", "user_proposal")


@struct
class WalkState(Struct):
    step: int
    whitened: Doubles  # two vectors


@dataclass(frozen=True, kw_only=True)
class Walk(Kernel):
    acceptance: float | None = None  # to tune the step for; None for the best rate of a random walk
    evaluations: int | None = 1

    def state(self, target: Target, count: int, steps: int, memory: Memory) -> Struct:
        return WalkState(steps, memory.zeros(2 * count))

    # The optima for a normal target, in one dimension and in many (Gelman, Roberts and Gilks).
    def target_acceptance(self, count: int) -> float:
        return self.acceptance or 0.234 + 0.206 / count

    def first_step(self, count: int) -> float:
        return 1.0 if self.acceptance else 2.38 / math.sqrt(count)

    def pace(self, count: int) -> int:
        return min(2 + 3 * count, tuning.SLOWEST_PACE)


@struct
class ProposalState(Struct):
    function: int
    data: Doubles


@dataclass(frozen=True, kw_only=True)
class UserProposal(Kernel):
    """A `propose` statement."""

    function: Compiled
    data: Floats
    name: str = "metropolis"
    entry: Entry = _USER_PROPOSAL
    uses_metric: bool = False

    def state(self, target: Target, count: int, steps: int, memory: Memory) -> Struct:
        return ProposalState(self.function.address, pointer(self.data))

    def pace(self, count: int) -> int:
        return tuning.GIBBS_PACE


RANDOM_WALK = Walk(name="rwm", entry=Entry("kernels.compiled.walks", "random_walk"))
WALK_AND_LEAP = Walk(
    name="rwm with independence proposals",
    entry=Entry("kernels.compiled.walks", "walk_and_leap"),
    evaluations=2,
)
