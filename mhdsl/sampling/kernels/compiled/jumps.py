"""Sampling several known modes: any kernel in each one's own metric, and jumps between them.

The mode is an extra variable, drawn given the position with the responsibilities of a mixture of
Student t's. Both moves keep the joint distribution, so the weights are right however rough the metrics.
"""

from __future__ import annotations

import math

from mhdsl.machine.instructions import Doubles
from mhdsl.sampling import tuning
from mhdsl.sampling.kernels.jumps import JumpState
from mhdsl.sampling.native.lowering import call_kernel
from mhdsl.sampling.native.points import accepts, copy_point, metric_at, metropolis, place_candidate, whiten
from mhdsl.sampling.native.random import uniform
from mhdsl.sampling.native.state import Chain, Metric
from mhdsl.sampling.native.vectors import dot


def _log_claim(state: JumpState, chain: Chain, mode: int, position: Doubles) -> float:
    metric, degrees = metric_at(state.metrics[mode]), tuning.T_DEGREES
    whiten(chain, metric, position, state.whitened)
    distance = math.log1p(dot(state.whitened, state.whitened, metric.count) / degrees)
    return math.log(state.shares[mode]) - state.log_volumes[mode] - 0.5 * (degrees + metric.count) * distance


def _log_responsibility(state: JumpState, chain: Chain, mode: int, position: Doubles) -> float:
    own, total = _log_claim(state, chain, mode, position), 0.0
    for other in range(state.count):
        total += math.exp(_log_claim(state, chain, other, position) - own)
    return -math.log(total)


def _draw_mode(state: JumpState, chain: Chain) -> int:
    """By the Gumbel-max trick."""
    chosen, highest = 0, -math.inf
    for mode in range(state.count):
        gumbel = -math.log(-math.log(uniform(chain.random)))
        score = _log_claim(state, chain, mode, chain.current.position) + gumbel
        if score > highest:
            chosen, highest = mode, score
    return chosen


def _move_within(state: JumpState, chain: Chain, mode: int) -> float:
    """The kernel is reversible, so only the responsibilities are left to correct for. Returns the last."""
    before = _log_responsibility(state, chain, mode, chain.current.position)
    copy_point(chain, state.before, chain.current)
    call_kernel(state.function, state.state, state.metrics[mode], chain)
    after = _log_responsibility(state, chain, mode, chain.current.position)
    if accepts(chain, after - before):
        return after
    copy_point(chain, chain.current, state.before)
    return before


def among_modes(state: JumpState, metric: Metric, chain: Chain) -> None:
    """After a move within a mode, a jump to the same whitened coordinates in one drawn by its share."""
    mode = _draw_mode(state, chain)
    here = _move_within(state, chain, mode)
    other, left = 0, uniform(chain.random) - state.shares[0]
    while left > 0.0 and other < state.count - 1:
        other += 1
        left -= state.shares[other]
    if other != mode:
        whiten(chain, metric_at(state.metrics[mode]), chain.current.position, state.whitened)
        place_candidate(chain, metric_at(state.metrics[other]), state.whitened)
        there = _log_responsibility(state, chain, other, chain.candidate.position)
        log_jacobian = state.log_volumes[other] - state.log_volumes[mode]
        log_choice = math.log(state.shares[mode] / state.shares[other]) + there - here
        metropolis(chain, log_jacobian + log_choice)
