"""Leapfrog trajectories of a set length. A phase is a momentum, and after it the whitened gradient."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from mhdsl.machine.instructions import Doubles, shifted
from mhdsl.numerics.vectors import add_scaled, copy, dot, set_scaled
from mhdsl.sampling import tuning
from mhdsl.sampling.kernels.base import Kernel
from mhdsl.sampling.native.entries import Entry
from mhdsl.sampling.native.layout import Struct, struct
from mhdsl.sampling.native.memory import Memory
from mhdsl.sampling.native.points import (
    accepts,
    adapt,
    copy_point,
    displace,
    evaluate,
    probability,
    require,
    step_at,
    whiten_gradient,
)
from mhdsl.sampling.native.random import fill_normal, uniform
from mhdsl.sampling.native.state import Chain, Metric, Point
from mhdsl.sampling.target import GRADIENT, Target

STABLE, UNSTABLE, BLOCKED = range(3)


@struct
class TrajectoryState(Struct):
    step: int
    length: float
    jitter: float
    reverse: Point
    phases: Doubles  # three


def leapfrog(chain: Chain, metric: Metric, point: Point, phase: Doubles, kick: float) -> float:
    """One step, and the energy after it.

    With kick = tan(step / 2) and a drift of sin(step), the three shears turn a standard normal's phase
    space through exactly that angle. Only the target's departure from its metric then costs energy.
    """
    count, gradient = metric.count, shifted(phase, metric.count)
    add_scaled(phase, kick, gradient, count)
    displace(chain, metric, point.position, 2 * kick / (1 + kick * kick), phase)
    evaluate(chain, point, GRADIENT)
    whiten_gradient(chain, metric, point.gradient, gradient)
    add_scaled(phase, kick, gradient, count)
    return 0.5 * dot(phase, phase, count) - point.log_density


def draw_phase(chain: Chain, metric: Metric, phase: Doubles) -> None:
    """Begin a trajectory at the current point, and set the chain's energy."""
    require(chain, GRADIENT)
    whiten_gradient(chain, metric, chain.current.gradient, shifted(phase, metric.count))
    fill_normal(chain.random, phase, metric.count)
    chain.energy = 0.5 * dot(phase, phase, metric.count) - chain.current.log_density


def reverse(out: Doubles, phase: Doubles, count: int) -> None:
    copy(out, phase, 2 * count)
    set_scaled(out, -1.0, phase, count)


def is_blocked(chain: Chain, point: Point) -> bool:
    return chain.model.has_hard_constraints != 0 and point.log_density == -math.inf


def _integrate(
    chain: Chain, metric: Metric, point: Point, phase: Doubles, energy: float, length: float, steps: int
) -> tuple[int, float]:
    """How the trajectory ended, and its last energy. A stable one is stable in reverse too."""
    kick, lowest, highest = math.tan(0.5 * length / steps), energy, energy
    for _ in range(steps):
        energy = leapfrog(chain, metric, point, phase, kick)
        if not (energy - lowest < tuning.ENERGY_RANGE and highest - energy < tuning.ENERGY_RANGE):
            return (BLOCKED if is_blocked(chain, point) else UNSTABLE), energy
        lowest = energy if energy < lowest else lowest
        highest = energy if energy > highest else highest
    return STABLE, energy


def _reverse_refines(
    state: TrajectoryState, metric: Metric, chain: Chain, energy: float, length: float, steps: int, used: int
) -> bool:
    """Whether, from the candidate, every coarser trajectory back is unstable too: detailed balance."""
    last, backwards = shifted(state.phases, 2 * metric.count), shifted(state.phases, 4 * metric.count)
    while steps < used:
        copy_point(chain, state.reverse, chain.candidate)
        reverse(backwards, last, metric.count)
        if _integrate(chain, metric, state.reverse, backwards, energy, length, steps)[0] != UNSTABLE:
            return False
        steps *= tuning.REFINEMENT
    return True


def hamiltonian(state: TrajectoryState, metric: Metric, chain: Chain) -> None:
    """Propose the end of the coarsest stable trajectory, so that stiff regions are entered and left."""
    step, first, phase = step_at(state.step), state.phases, shifted(state.phases, 2 * metric.count)
    length = (state.length or step.size) * (1 + state.jitter * (2 * uniform(chain.random) - 1))
    longest = (tuning.MOST_LEAPFROGS - 1) * step.size
    length = length if length < longest else longest
    used = steps = 1 + int(length / step.size) if state.length else 1
    draw_phase(chain, metric, first)
    acceptance, outcome, end = 0.0, UNSTABLE, 0.0
    for _ in range(1 + tuning.MOST_REFINEMENTS):
        copy_point(chain, chain.candidate, chain.current)
        copy(phase, first, 2 * metric.count)
        outcome, end = _integrate(chain, metric, chain.candidate, phase, chain.energy, length, used)
        if outcome != UNSTABLE:
            break
        used *= tuning.REFINEMENT
    if outcome == UNSTABLE:
        chain.diverging = 1
    elif outcome == STABLE:
        log_ratio = chain.energy - end
        acceptance = probability(log_ratio) if used == steps else 0.0
        if _reverse_refines(state, metric, chain, end, length, steps, used) and accepts(chain, log_ratio):
            copy_point(chain, chain.current, chain.candidate)
    # No shorter step would have missed a hard constraint, so meeting one leaves the step as it is.
    adapt(chain, step, step.target_acceptance if outcome == BLOCKED and state.length else acceptance)
    chain.acceptance = acceptance


_HAMILTONIAN = Entry(hamiltonian)


@dataclass(frozen=True, kw_only=True)
class Trajectory(Kernel):
    """HMC with a jittered length. With no length it takes one step, which is MALA."""

    length: float = 0.0
    jitter: float = tuning.JITTER  # as a fraction of the length
    entry: Entry = _HAMILTONIAN
    needs_gradient: bool = True
    statistics: tuple[str, ...] = ("energy",)

    def state(self, target: Target, count: int, steps: int, memory: Memory) -> Struct:
        point, phases = memory.point(target.size), memory.zeros(6 * count)
        return TrajectoryState(steps, self.length, self.jitter, point, phases)

    def target_acceptance(self, count: int) -> float:
        return tuning.HMC_ACCEPTANCE if self.length else 0.574  # MALA's optimum (Roberts and Rosenthal)

    def first_step(self, count: int) -> float:
        return tuning.FIRST_ANGLE

    def pace(self, count: int) -> int:
        return 1 if self.length else math.ceil(2 * count ** (1 / 3))


MALA = Trajectory(name="mala", largest_step=math.pi / 2)
HMC = Trajectory(name="hmc", length=tuning.TURN, largest_step=tuning.TURN * (1 + tuning.JITTER))


def hmc_for(spread: float) -> Trajectory:
    """Long enough for a coordinate of this sd, and jittered enough that no faster one resonates."""
    return replace(HMC, length=tuning.TURN * spread, jitter=min(tuning.JITTER * spread**2, 1 - tuning.JITTER))
