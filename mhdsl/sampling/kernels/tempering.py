"""Parallel tempering. A replica is a chain like any other, with its own target and kernels."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from mhdsl.machine.instructions import Doubles, shifted
from mhdsl.sampling.native.entries import Entry
from mhdsl.sampling.native.layout import Integers, Struct, call_model, pointer, struct
from mhdsl.sampling.native.points import (
    accepts,
    begin_candidate,
    chain_at,
    copy_point,
    evaluate,
    require,
    transition,
)
from mhdsl.sampling.native.state import Chain, Metric
from mhdsl.sampling.target import DENSITY, Floats, Target


@struct
class LadderState(Struct):
    replicas: Integers  # chains, the coldest first
    count: int


def tempered_density(
    position: Doubles, gradient: Doubles, data: Doubles, settings: Doubles, scratch: Doubles, mode: int
) -> float:
    """The reference keeps every replica's target proper. `tempered` lays out the data."""
    density, original, size, inverse_temperature = int(data[0]), int(data[1]), int(data[2]), data[3]
    center, spread = shifted(data, 4), shifted(data, 4 + size)
    total = inverse_temperature * call_model(density, position, gradient, original, settings, scratch, mode)
    for i in range(size):
        pull = (1 - inverse_temperature) * (center[i] - position[i]) / (spread[i] * spread[i])
        total -= 0.5 * pull * (center[i] - position[i])
        gradient[i] = inverse_temperature * gradient[i] + pull
    return total


def _gain(chain: Chain, other: Chain, spread: Doubles) -> float:
    """In the chain's log density, if it took the other's values of the coordinates that are tempered."""
    position = begin_candidate(chain)
    for i in range(chain.model.size):
        if spread[i] < math.inf:
            position[i] = other.current.position[i]
    evaluate(chain, chain.candidate, DENSITY)
    return chain.candidate.log_density - chain.current.log_density


def exchange(state: LadderState, metric: Metric, chain: Chain) -> None:
    spread = shifted(chain_at(state.replicas[0]).model.data, 4 + chain.model.size)
    for turn in range(2):
        cold = chain
        for k in range(state.count):
            hot = chain_at(state.replicas[k])
            require(hot, DENSITY)
            transition(hot)
            # Even and odd pairs alternate, so that a position keeps its direction along the ladder.
            if (k + turn) % 2 == 0 and accepts(chain, _gain(cold, hot, spread) + _gain(hot, cold, spread)):
                copy_point(cold, cold.current, cold.candidate)
                copy_point(hot, hot.current, hot.candidate)
            cold = hot
    for k in range(state.count):
        chain.evaluations += chain_at(state.replicas[k]).evaluations
        chain_at(state.replicas[k]).evaluations = 0


EXCHANGE = Entry(exchange)
_TEMPERED_DENSITY = Entry(tempered_density)


def tempered(target: Target, inverse_temperature: float, center: Floats, spread: Floats) -> Target:
    """target^β reference^(1 - β), for a normal reference. It needs the target to outlive it.

    An infinite spread leaves a coordinate out of the exchanges.
    """
    header = target.density.address, pointer(target.data), target.size, inverse_temperature
    return replace(target, density=_TEMPERED_DENSITY, data=np.concatenate((header, center, spread)))
