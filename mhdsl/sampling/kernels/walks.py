"""Moves that need no gradient."""

from __future__ import annotations

import math

from mhdsl.machine.inlining import compiled
from mhdsl.sampling.kernels.spikes import around_spike, draw_partner, is_in_slab, log_chance_around
from mhdsl.sampling.native.lowering import call_model, shifted
from mhdsl.sampling.native.points import (
    copy_point,
    evaluate,
    metropolis,
    place,
    swept_coordinate,
    try_whitened,
    tune,
)
from mhdsl.sampling.native.random import fill_normal, normal, uniform
from mhdsl.sampling.native.state import DIAL, SPIKE, WARMING, Chain
from mhdsl.sampling.native.vectors import add_scaled, dot, set_scaled
from mhdsl.sampling.target import DENSITY

DEGREES_OF_FREEDOM = 6  # of the independence proposal; even
HELD_AIM = 0.4
FEW_VALUES = 6
SCOUTING_AIM = 0.25  # well under the 1/2 of a slope, so that steps grow there
LONG_JUMP_RATE = 0.35
LONG_JUMP_RATE_AT_A_SPIKE, SPIKE_JUMP_SHARE, PARTNER_RATE = 0.75, 0.8, 0.5
FOLLOWING_RATE = 0.9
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
def _integer_change(chain: Chain, coordinate: int, is_local: bool, length: float) -> float:
    bounds = shifted(chain.ranges, 2 * (coordinate - chain.model.dimension))
    above, width = chain.current.position[coordinate] - bounds[0], bounds[1]
    if not is_local:
        # One in k reaches k times further, so no gap in the support is too wide.
        return integer_jump(chain, width * 0.5 / uniform(chain.random))
    if width > FEW_VALUES:
        return integer_jump(chain, length)
    # To any other of the few values, since neighbouring categories need not be alike.
    other = float(int(width * uniform(chain.random)))
    return other + (other >= above) - above if 0.0 <= above <= width else 0.0


@compiled
def _chance_of_jump(start: float, jump: float) -> float:
    """Under `integer_jump`, with a length in proportion to where it starts."""
    length = 1.0 + abs(start)
    length = length if length < LONGEST_INTEGER_STEP else LONGEST_INTEGER_STEP
    return 1.0 / length if abs(jump) <= length else 0.0


@compiled
def _lead(chain: Chain, coordinate: int, value: float) -> float:
    """What the free coordinates follow linearly."""
    return value if coordinate < chain.model.dimension else math.copysign(math.log1p(abs(value)), value)


@compiled
def _shift(chain: Chain, k: int, new: float, is_followed: bool) -> None:
    """Set swept coordinate k of the candidate. Shifting the free ones with it preserves volume."""
    coordinate, candidate = swept_coordinate(chain, k), chain.candidate
    if is_followed:
        change = _lead(chain, coordinate, new) - _lead(chain, coordinate, candidate.position[coordinate])
        add_scaled(candidate.whitened, change, shifted(chain.followers, k * chain.free), chain.free)
        place(chain, candidate)
    candidate.position[coordinate] = new


@compiled
def _offset_by_partner(chain: Chain, k: int, change: float, is_followed: bool) -> float:
    """Let a rival predictor make up for a change. Returns the log Hastings ratio of choosing it."""
    partner = draw_partner(chain, k)
    if partner < 0:
        return 0.0
    old = chain.current.position[swept_coordinate(chain, partner)]
    _shift(chain, partner, old + change * chain.partners[k * chain.swept + partner], is_followed)
    return 0.0 if is_in_slab(chain, partner, chain.candidate.position) else -math.inf


def held_sweep(chain: Chain) -> None:
    """A step for each swept coordinate in turn."""
    model, candidate, total = chain.model, chain.candidate, 0.0
    for k in range(chain.swept):
        coordinate = swept_coordinate(chain, k)
        dial, old = shifted(chain.coordinate_dials, DIAL * coordinate), chain.current.position[coordinate]
        spike, log_hastings = shifted(chain.spikes, SPIKE * k), 0.0
        has_spike = spike[1] > 0.0
        is_local = uniform(chain.random) > (LONG_JUMP_RATE_AT_A_SPIKE if has_spike else LONG_JUMP_RATE)
        if has_spike and not is_local and uniform(chain.random) < SPIKE_JUMP_SHARE:
            new = around_spike(chain, spike)
            log_hastings = log_chance_around(spike, old) - log_chance_around(spike, new)
        elif coordinate < model.dimension:
            new = old + dial[0] * normal(chain.random) / (1.0 if is_local else uniform(chain.random))
        elif not is_local and uniform(chain.random) < 0.5:  # for a count that spans orders of magnitude
            new = old + integer_jump(chain, 1.0 + abs(old))
            log_hastings = math.log(_chance_of_jump(new, new - old) / _chance_of_jump(old, new - old))
        else:
            new = old + _integer_change(chain, coordinate, is_local, dial[0])
        copy_point(chain, candidate, chain.current)
        is_followed = chain.has_followers > 0 and uniform(chain.random) < FOLLOWING_RATE
        _shift(chain, k, new, is_followed)
        if has_spike and not is_local and uniform(chain.random) < PARTNER_RATE:
            log_hastings += _offset_by_partner(chain, k, new - old, is_followed)
        evaluate(chain, candidate, DENSITY)
        acceptance = metropolis(chain, log_hastings)
        if is_local and chain.adaptation == WARMING:
            tune(dial, acceptance - HELD_AIM)
            if coordinate >= model.dimension and dial[0] < 1.0:
                dial[0] = 1.0  # jumps of one are the shortest
            if dial[0] > LONGEST_INTEGER_STEP:
                dial[0] = LONGEST_INTEGER_STEP
        total += acceptance
    chain.acceptance = total / chain.swept


def scouting_sweep(chain: Chain) -> None:
    """A step for each free coordinate in turn, which finds scales however unlike they are.

    It always adapts, so it is for finding starts only. It leaves the whitened coordinates out of date.
    """
    for i in range(chain.free):
        coordinate = chain.order[i]
        copy_point(chain, chain.candidate, chain.current)
        chain.candidate.position[coordinate] += chain.coordinate_dials[DIAL * coordinate] * normal(
            chain.random
        )
        evaluate(chain, chain.candidate, DENSITY)
        error = metropolis(chain, 0.0) - SCOUTING_AIM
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
