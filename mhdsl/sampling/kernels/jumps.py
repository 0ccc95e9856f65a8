"""Sampling several known modes: a local move in each one's own frame, and jumps between them.

The mode is an extra variable, drawn given the position with the responsibilities of a mixture of
Student t's. Both moves keep the joint distribution, so the weights are right however rough the frames.
"""

from __future__ import annotations

import math

from mhdsl.machine.inlining import compiled
from mhdsl.sampling.native.layout import Doubles
from mhdsl.sampling.native.lowering import call_entry, shifted
from mhdsl.sampling.native.points import accepts, evaluate, metropolis, place, pull_back, vector
from mhdsl.sampling.native.random import uniform
from mhdsl.sampling.native.state import CLAIM_DEGREES, WORK_VECTORS, Chain
from mhdsl.sampling.native.vectors import add_scaled, combine, copy, dot
from mhdsl.sampling.target import DENSITY


@compiled
def _whiten(chain: Chain, mode: int, position: Doubles, out: Doubles) -> None:
    free, offset = chain.free, chain.mapping
    copy(offset, position, free)
    add_scaled(offset, -1.0, shifted(chain.modes.centers, mode * free), free)
    combine(out, shifted(chain.modes.inverses, mode * free * free), offset, free)


@compiled
def _log_claim(chain: Chain, mode: int, position: Doubles) -> float:
    whitened = chain.work
    _whiten(chain, mode, position, whitened)
    distance = math.log1p(dot(whitened, whitened, chain.free) / CLAIM_DEGREES)
    log_height = math.log(chain.modes.shares[mode]) - chain.modes.log_volumes[mode]
    return log_height - 0.5 * (CLAIM_DEGREES + chain.free) * distance


@compiled
def _log_responsibility(chain: Chain, mode: int, position: Doubles) -> float:
    own, total = _log_claim(chain, mode, position), 0.0
    for other in range(chain.modes.count):
        total += math.exp(_log_claim(chain, other, position) - own)
    return -math.log(total)


@compiled
def _draw_mode(chain: Chain) -> int:
    """By the Gumbel-max trick."""
    chosen, highest = 0, -math.inf
    for mode in range(chain.modes.count):
        score = _log_claim(chain, mode, chain.current.position) - math.log(-math.log(uniform(chain.random)))
        if score > highest:
            chosen, highest = mode, score
    return chosen


@compiled
def _use_frame(chain: Chain, mode: int) -> None:
    modes, frame, free = chain.modes, chain.frame, chain.free
    frame.dense = 1
    frame.center = shifted(modes.centers, mode * free)
    frame.rows = shifted(modes.rows, mode * free * free)
    frame.columns = shifted(modes.columns, mode * free * free)


@compiled
def _enter(chain: Chain, mode: int) -> None:
    _use_frame(chain, mode)
    _whiten(chain, mode, chain.current.position, chain.current.whitened)
    pull_back(chain, chain.current)


@compiled
def _move_within(chain: Chain, mode: int) -> None:
    """The kernel is reversible for the target, so only the responsibilities are left to correct for."""
    current, before = chain.current, vector(chain, WORK_VECTORS - 1)
    _enter(chain, mode)
    copy(before, current.position, chain.free)
    call_entry(chain.modes.move, chain)
    log_ratio = _log_responsibility(chain, mode, current.position) - _log_responsibility(chain, mode, before)
    if not accepts(chain, log_ratio):
        copy(current.position, before, chain.free)
        _whiten(chain, mode, before, current.whitened)
        evaluate(chain, current, DENSITY)


@compiled
def _jump(chain: Chain, mode: int) -> None:
    """To the same whitened coordinates in a mode drawn by its share."""
    modes, current, candidate = chain.modes, chain.current, chain.candidate
    other, left = 0, uniform(chain.random) - modes.shares[0]
    while left > 0.0 and other < modes.count - 1:
        other += 1
        left -= modes.shares[other]
    if other == mode:
        return
    _use_frame(chain, other)
    copy(candidate.whitened, current.whitened, chain.free)
    place(chain, candidate)
    evaluate(chain, candidate, DENSITY)
    log_jacobian = modes.log_volumes[other] - modes.log_volumes[mode]
    log_choice = math.log(modes.shares[mode] / modes.shares[other])
    log_choice += _log_responsibility(chain, other, candidate.position)
    log_choice -= _log_responsibility(chain, mode, current.position)
    metropolis(chain, log_jacobian + log_choice)


def among_modes(chain: Chain) -> None:
    mode = _draw_mode(chain)
    _move_within(chain, mode)
    _jump(chain, mode)
    if chain.ladder.rungs:  # its replicas are whitened coordinates, so their frame must never change
        _enter(chain, chain.modes.count)
