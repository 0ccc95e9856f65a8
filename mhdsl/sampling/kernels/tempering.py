"""Parallel tempering towards a broad normal reference, which keeps every rung proper."""

from __future__ import annotations

import math

from mhdsl.machine.inlining import compiled
from mhdsl.sampling.kernels.walks import integer_jump
from mhdsl.sampling.native.layout import Doubles
from mhdsl.sampling.native.lowering import shifted
from mhdsl.sampling.native.points import accepts, evaluate, place, probability, tune
from mhdsl.sampling.native.random import normal, uniform
from mhdsl.sampling.native.state import DIAL, WARMING, Chain, Point
from mhdsl.sampling.native.vectors import copy
from mhdsl.sampling.target import DENSITY

AIM = 0.3
ROUNDS = 4  # of walks and swaps, for each move of the chain itself


@compiled
def _replica(chain: Chain, rung: int) -> Doubles:
    return shifted(chain.ladder.replicas, rung * (chain.model.size + 1))


@compiled
def _log_reference(chain: Chain, replica: Doubles) -> float:
    total = 0.0
    for i in range(chain.model.size):
        distance = (replica[i] - chain.ladder.center[i]) / chain.ladder.spread[i]
        total -= 0.5 * distance * distance
    return total


@compiled
def _unpack(chain: Chain, point: Point, replica: Doubles) -> None:
    copy(point.whitened, replica, chain.free)
    place(chain, point)
    for i in range(chain.free, chain.model.size):
        point.position[chain.order[i]] = replica[i]


@compiled
def _try_replica(chain: Chain, rung: int, trial: Doubles) -> float:
    replica, size, coldness = _replica(chain, rung), chain.model.size, chain.ladder.coldness[rung]
    _unpack(chain, chain.candidate, trial)
    evaluate(chain, chain.candidate, DENSITY)
    trial[size] = chain.candidate.density
    log_ratio = coldness * (trial[size] - replica[size])
    log_ratio += (1 - coldness) * (_log_reference(chain, trial) - _log_reference(chain, replica))
    if accepts(chain, log_ratio):
        copy(replica, trial, size + 1)
    return probability(log_ratio)


@compiled
def _walk(chain: Chain, rung: int) -> None:
    """A step in the whitened coordinates, and then in one of the held ones."""
    ladder, free, size, trial = chain.ladder, chain.free, chain.model.size, chain.work
    dial, coldness = shifted(ladder.dials, DIAL * rung), ladder.coldness[rung]
    if free:
        copy(trial, _replica(chain, rung), size)
        for i in range(free):
            precision = coldness + (1 - coldness) / (ladder.spread[i] * ladder.spread[i])
            trial[i] += dial[0] * normal(chain.random) / math.sqrt(precision)
        acceptance = _try_replica(chain, rung, trial)
        if chain.adaptation == WARMING:
            tune(dial, acceptance - AIM)
    if free < size:
        copy(trial, _replica(chain, rung), size)
        i = free + int(uniform(chain.random) * (size - free))
        length = ladder.spread[i] * coldness ** uniform(chain.random)
        is_integer = chain.order[i] >= chain.model.dimension
        trial[i] += integer_jump(chain, length) if is_integer else length * normal(chain.random)
        _try_replica(chain, rung, trial)


@compiled
def _swap(chain: Chain, rung: int) -> bool:
    """Offer an exchange between a rung and the next hotter one."""
    size, cold, hot = chain.model.size, _replica(chain, rung), _replica(chain, rung + 1)
    gain = (hot[size] - _log_reference(chain, hot)) - (cold[size] - _log_reference(chain, cold))
    if not accepts(chain, (chain.ladder.coldness[rung] - chain.ladder.coldness[rung + 1]) * gain):
        return False
    for i in range(size + 1):
        cold[i], hot[i] = hot[i], cold[i]
    return True


def temper(chain: Chain) -> None:
    current, size, own = chain.current, chain.model.size, chain.ladder.replicas
    copy(own, current.whitened, chain.free)
    for i in range(chain.free, size):
        own[i] = current.position[chain.order[i]]
    own[size] = current.density
    exchanged = False
    for turn in range(ROUNDS):
        for rung in range(1, chain.ladder.rungs):
            _walk(chain, rung)
        # Even and odd pairs alternate, so that a state keeps its direction along the ladder.
        for rung in range(turn % 2, chain.ladder.rungs - 1, 2):
            exchanged |= _swap(chain, rung) and rung == 0
    if exchanged:
        _unpack(chain, current, own)
        current.density, current.known = own[size], DENSITY
