"""Leapfrog trajectories of a set length: MALA and jittered HMC."""

from __future__ import annotations

import math

from mhdsl.machine.inlining import compiled
from mhdsl.sampling.native.layout import Doubles
from mhdsl.sampling.native.points import copy_point, evaluate, metropolis, place, probability, require, vector
from mhdsl.sampling.native.random import fill_normal, uniform
from mhdsl.sampling.native.state import FROZEN, Chain, Point
from mhdsl.sampling.native.vectors import add_scaled, dot, set_scaled
from mhdsl.sampling.target import GRADIENT

STABLE, UNSTABLE, WALL = range(3)
ENERGY_RANGE = 4.0  # a trajectory whose energy varies by more is unstable
REFINEMENT, LEVELS = 3, 5  # an unstable one is tried again with steps this much shorter, so many times in all
MAX_STEPS = 256


@compiled
def leapfrog(chain: Chain, point: Point, momentum: Doubles, kick: float, drift: float) -> float:
    """One step, and the energy after it.

    With kick = tan(step / 2) and drift = sin(step), the three shears turn a standard normal's phase
    space through exactly that angle. Only the target's departure from its frame then costs energy.
    """
    add_scaled(momentum, kick, point.force, chain.free)
    add_scaled(point.whitened, drift, momentum, chain.free)
    place(chain, point)
    evaluate(chain, point, GRADIENT)
    add_scaled(momentum, kick, point.force, chain.free)
    return 0.5 * dot(momentum, momentum, chain.free) - point.density


@compiled
def shears(step: float) -> tuple[float, float]:
    """The kick and the drift of a step."""
    kick = math.tan(0.5 * step)
    return kick, 2 * kick / (1 + kick * kick)


@compiled
def draw_momentum(chain: Chain, momentum: Doubles) -> float:
    """Begin a trajectory at the current point, and return its energy."""
    require(chain, GRADIENT)
    fill_normal(chain.random, momentum, chain.free)
    chain.energy = 0.5 * dot(momentum, momentum, chain.free) - chain.current.density
    return chain.energy


@compiled
def hit_wall(chain: Chain, point: Point) -> bool:
    return chain.model.has_walls != 0 and point.density == -math.inf


@compiled
def _integrate(
    chain: Chain, point: Point, momentum: Doubles, energy: float, length: float, steps: int
) -> tuple[int, float]:
    """How the trajectory ended, and its last energy. A stable one is stable in reverse too."""
    kick, drift = shears(length / steps)
    lowest = highest = energy
    for _ in range(steps):
        energy = leapfrog(chain, point, momentum, kick, drift)
        if not (energy - lowest < ENERGY_RANGE and highest - energy < ENERGY_RANGE):
            return (WALL if hit_wall(chain, point) else UNSTABLE), energy
        lowest = energy if energy < lowest else lowest
        highest = energy if energy > highest else highest
    return STABLE, energy


@compiled
def _reverse_refines(
    chain: Chain, momentum: Doubles, energy: float, length: float, steps: int, used: int
) -> bool:
    """Whether, from the candidate, every coarser trajectory back is unstable too: detailed balance."""
    backwards = vector(chain, 2)
    while steps < used:
        copy_point(chain, chain.spare, chain.candidate)
        set_scaled(backwards, -1.0, momentum, chain.free)
        if _integrate(chain, chain.spare, backwards, energy, length, steps)[0] != UNSTABLE:
            return False
        steps *= REFINEMENT
    return True


@compiled
def _trajectory(chain: Chain, length: float, steps: int) -> None:
    """Propose the end of the coarsest stable trajectory, so that stiff regions are entered and left."""
    first, momentum = chain.work, vector(chain, 1)
    start = draw_momentum(chain, first)
    chain.acceptance, used = 0.0, steps
    for level in range(LEVELS):
        copy_point(chain, chain.candidate, chain.current)
        set_scaled(momentum, 1.0, first, chain.free)
        outcome, end = _integrate(chain, chain.candidate, momentum, start, length, used)
        if outcome == WALL:
            if chain.length and chain.adaptation != FROZEN:  # no shorter step would have missed it
                chain.acceptance = chain.aim
            return
        if outcome == STABLE:
            if level == 0:
                chain.acceptance = probability(start - end)
            if _reverse_refines(chain, momentum, end, length, steps, used):
                # The Hastings ratio is that of the momenta's densities.
                metropolis(chain, (start + chain.current.density) - (end + chain.candidate.density))
            return
        used *= REFINEMENT
    chain.diverging = 1


def hamiltonian(chain: Chain) -> None:
    """HMC with a jittered length. With no length it takes one step, which is MALA."""
    step = chain.dial[0]
    length = (chain.length or step) * (1 + chain.jitter * (2 * uniform(chain.random) - 1))
    steps = 1
    if chain.length:
        length = length if length < (MAX_STEPS - 1) * step else (MAX_STEPS - 1) * step
        steps += int(length / step)
    _trajectory(chain, length, steps)
