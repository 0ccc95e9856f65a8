"""Moves that need no gradient."""

from __future__ import annotations

import math

from mhdsl.machine.inlining import compiled
from mhdsl.sampling.native.lowering import call_model, shifted
from mhdsl.sampling.native.points import copy_point, evaluate, metropolis, try_whitened, tune
from mhdsl.sampling.native.random import fill_normal, normal, uniform
from mhdsl.sampling.native.state import DIAL, WARMING, Chain
from mhdsl.sampling.native.vectors import dot, set_scaled
from mhdsl.target import DENSITY

DEGREES_OF_FREEDOM = 6  # of the independence proposal; even
INTEGER_AIM = 0.4
SCOUTING_AIM = 0.25  # well under the 1/2 of a slope, so that steps grow there
LONG_JUMP_RATE = 0.25
LONGEST_INTEGER_STEP = 1e15  # doubles hold whole numbers exactly a little beyond this


def random_walk(chain: Chain) -> None:
    for i in range(chain.free):
        chain.candidate.whitened[i] = chain.current.whitened[i] + chain.dial[0] * normal(chain.random)
    chain.acceptance = try_whitened(chain, 0.0, DENSITY)


def independence(chain: Chain) -> None:
    """Propose from the Student t that the frame describes, wherever the chain is."""
    free, old, new = chain.free, chain.current.whitened, chain.candidate.whitened
    product = 1.0
    for _ in range(DEGREES_OF_FREEDOM // 2):
        product *= uniform(chain.random)
    chi_squared = -2 * math.log(product)
    fill_normal(chain.random, new, free)
    set_scaled(new, math.sqrt(DEGREES_OF_FREEDOM / chi_squared), new, free)
    ratio = (DEGREES_OF_FREEDOM + dot(new, new, free)) / (DEGREES_OF_FREEDOM + dot(old, old, free))
    try_whitened(chain, 0.5 * (DEGREES_OF_FREEDOM + free) * math.log(ratio), DENSITY)


@compiled
def integer_jump(chain: Chain, length: float) -> float:
    """A whole number from 1 to just over `length`, of either sign."""
    length = length if length < LONGEST_INTEGER_STEP else LONGEST_INTEGER_STEP
    jump = 1.0 + int(length * uniform(chain.random))
    return jump if uniform(chain.random) < 0.5 else -jump


@compiled
def _try_coordinate(chain: Chain, coordinate: int, change: float) -> float:
    copy_point(chain, chain.candidate, chain.current)
    chain.candidate.position[coordinate] += change
    evaluate(chain, chain.candidate, DENSITY)
    return metropolis(chain, 0.0)


def integer_sweep(chain: Chain) -> None:
    """A step for each integer in turn. Some are long, since neighbouring categories need not be alike."""
    model, total = chain.model, 0.0
    for i in range(model.size - chain.swept, model.size):
        coordinate = chain.order[i]
        dial = shifted(chain.coordinate_dials, DIAL * coordinate)
        is_local, length = uniform(chain.random) > LONG_JUMP_RATE, dial[0]
        if not is_local:
            # One in k reaches k times further, so no gap in the support is too wide.
            length = chain.reach[coordinate - model.dimension] * 0.5 / uniform(chain.random)
        acceptance = _try_coordinate(chain, coordinate, integer_jump(chain, length))
        if is_local and chain.adaptation == WARMING:
            tune(dial, acceptance - INTEGER_AIM)
            dial[0] = dial[0] if dial[0] > 1.0 else 1.0  # jumps of one are the shortest
        total += acceptance
    chain.acceptance = total / chain.swept


def scouting_sweep(chain: Chain) -> None:
    """A step for each free coordinate in turn, which finds scales however unlike they are.

    It always adapts, so it is for finding starts only. It leaves the whitened coordinates out of date.
    """
    for i in range(chain.free):
        coordinate = chain.order[i]
        change = chain.coordinate_dials[DIAL * coordinate] * normal(chain.random)
        error = _try_coordinate(chain, coordinate, change) - SCOUTING_AIM
        chain.coordinate_dials[DIAL * coordinate] *= math.exp(1.5 * error)


def user_proposals(chain: Chain) -> None:
    model, candidate, first, total = chain.model, chain.candidate, chain.free, 0.0
    for k in range(chain.proposal_count):
        address, count = chain.proposals[2 * k], chain.proposals[2 * k + 1]
        copy_point(chain, candidate, chain.current)
        for i in range(first, first + count):
            candidate.position[chain.order[i]] = uniform(chain.random)
        first += count
        log_hastings = call_model(
            address, chain.current.position, candidate.position, model.data, model.settings, model.scratch, 0
        )
        evaluate(chain, candidate, DENSITY)
        total += metropolis(chain, log_hastings)
    chain.acceptance = total / chain.proposal_count
