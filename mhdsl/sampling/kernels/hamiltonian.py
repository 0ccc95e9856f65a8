"""Kernels that follow the gradient. Their step is an angle: see `compiled.hamiltonian.leapfrog`."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from mhdsl.sampling import tuning
from mhdsl.sampling.kernels.base import Kernel
from mhdsl.sampling.native.entries import Entry
from mhdsl.sampling.native.layout import Doubles, Struct, struct
from mhdsl.sampling.native.memory import Memory
from mhdsl.sampling.native.state import Point
from mhdsl.sampling.target import Target

_HAMILTONIAN = Entry("kernels.compiled.hamiltonian", "hamiltonian")
_NO_U_TURN = Entry("kernels.compiled.nuts", "no_u_turn")


@struct
class TrajectoryState(Struct):
    step: int
    length: float
    jitter: float
    reverse: Point
    phases: Doubles  # three


@dataclass(frozen=True, kw_only=True)
class Trajectory(Kernel):
    """HMC with a jittered length. With no length it takes one step, which is MALA."""

    length: float = 0.0
    jitter: float = tuning.JITTER  # as a fraction of the length
    entry: Entry = _HAMILTONIAN
    needs_gradient: bool = True
    statistics: tuple[str, ...] = ("energy",)

    def state(self, target: Target, count: int, steps: int, memory: Memory) -> Struct:
        return TrajectoryState(
            steps, self.length, self.jitter, memory.point(target.size), memory.zeros(6 * count)
        )

    def target_acceptance(self, count: int) -> float:
        return tuning.HMC_ACCEPTANCE if self.length else 0.574  # MALA's optimum (Roberts and Rosenthal)

    def first_step(self, count: int) -> float:
        return tuning.FIRST_ANGLE

    def pace(self, count: int) -> int:
        return 1 if self.length else math.ceil(2 * count ** (1 / 3))


@struct
class TreeState(Struct):
    step: int
    max_depth: int
    forward: Point
    backward: Point
    phases: Doubles  # one for each end
    spans: Doubles  # a stack: the tree so far, and the unfinished parts of its new half


@dataclass(frozen=True, kw_only=True)
class NoUTurn(Kernel):
    max_depth: int = tuning.MAX_DEPTH
    name: str = "nuts"
    entry: Entry = _NO_U_TURN
    largest_step: float = math.pi / 4  # so that half a turn has several points to choose from
    needs_gradient: bool = True
    statistics: tuple[str, ...] = ("energy", "tree_depth")

    def state(self, target: Target, count: int, steps: int, memory: Memory) -> Struct:
        ends = memory.point(target.size), memory.point(target.size)
        spans = memory.zeros(3 * count * (self.max_depth + 1))
        return TreeState(steps, self.max_depth, *ends, memory.zeros(4 * count), spans)

    def target_acceptance(self, count: int) -> float:
        return tuning.NUTS_ACCEPTANCE

    def first_step(self, count: int) -> float:
        return tuning.FIRST_ANGLE


NUTS = NoUTurn()
MALA = Trajectory(name="mala", largest_step=math.pi / 2)
HMC = Trajectory(name="hmc", length=tuning.TURN, largest_step=tuning.TURN * (1 + tuning.JITTER))


def hmc_for(spread: float) -> Trajectory:
    """Long enough for a coordinate of this sd, and jittered enough that no faster one resonates."""
    return replace(HMC, length=tuning.TURN * spread, jitter=min(tuning.JITTER * spread**2, 1 - tuning.JITTER))
