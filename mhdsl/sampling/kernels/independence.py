"""Proposals from a mixture that was fitted to a block's whole distribution, wherever the chain is.

An integer stands for the unit interval around it, so that the same mixture serves for whole numbers.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from mhdsl.machine.instructions import Doubles
from mhdsl.sampling.kernels.base import Kernel
from mhdsl.sampling.kernels.jumps import Components, ModeMixture, draw_component, log_claim
from mhdsl.sampling.kernels.walks import fill_student
from mhdsl.sampling.native.entries import Entry
from mhdsl.sampling.native.layout import Struct, struct
from mhdsl.sampling.native.memory import Memory
from mhdsl.sampling.native.points import begin_candidate, displace, metric_at, metropolis, place_candidate
from mhdsl.sampling.native.random import fill_normal, uniform
from mhdsl.sampling.native.state import Chain, Metric
from mhdsl.sampling.target import Indices, Target


@struct
class IndependenceState(Struct):
    components: Components
    tries: int


def _log_mixture(components: Components, chain: Chain, position: Doubles) -> float:
    highest, total = -math.inf, 0.0
    for k in range(components.count):
        claim = log_claim(components, chain, k, position)
        if claim > highest:
            highest, total = claim, 1.0 + total * math.exp(highest - claim)
        else:
            total += math.exp(claim - highest)
    return highest + math.log(total)


def _rounded_metropolis(metric: Metric, chain: Chain, log_hastings: float) -> float:
    position = chain.candidate.position
    for i in range(metric.count):
        if metric.coordinates[i] >= chain.model.dimension:
            position[metric.coordinates[i]] = (position[metric.coordinates[i]] + 0.5) // 1.0
    return metropolis(chain, log_hastings)


def _propose_afresh(components: Components, metric: Metric, chain: Chain) -> float:
    position = begin_candidate(chain)
    for i in range(metric.count):
        if metric.coordinates[i] >= chain.model.dimension:
            position[metric.coordinates[i]] += uniform(chain.random) - 0.5
    here = _log_mixture(components, chain, position)
    fill_student(chain, components.whitened, metric.count)
    place_candidate(
        chain, metric_at(components.metrics[draw_component(components, chain)]), components.whitened
    )
    return _rounded_metropolis(metric, chain, here - _log_mixture(components, chain, position))


def _walk(components: Components, metric: Metric, chain: Chain) -> None:
    """It leads out of places that the mixture underrates. One step in n reaches n times further."""
    shape = metric_at(components.metrics[draw_component(components, chain)])
    fill_normal(chain.random, components.whitened, metric.count)
    position, length = begin_candidate(chain), 1.0 / uniform(chain.random)
    if uniform(chain.random) < 0.5:
        displace(chain, shape, position, length / math.sqrt(metric.count), components.whitened)
    else:  # in one coordinate alone
        displace(chain, shape, position, length, components.whitened)
        coordinate = metric.coordinates[int(metric.count * uniform(chain.random))]
        moved = position[coordinate]
        begin_candidate(chain)[coordinate] = moved
    _rounded_metropolis(metric, chain, 0.0)


def from_mixture(state: IndependenceState, metric: Metric, chain: Chain) -> None:
    _walk(state.components, metric, chain)
    total = 0.0
    for _ in range(state.tries):
        total += _propose_afresh(state.components, metric, chain)
    chain.acceptance = total / state.tries


_FROM_MIXTURE = Entry(from_mixture)


@dataclass(frozen=True, kw_only=True)
class Independence(Kernel):
    coordinates: Indices
    mixture: ModeMixture
    tries: int  # in each transition
    name: str = "independence proposals"
    entry: Entry = _FROM_MIXTURE
    uses_metric: bool = False

    def state(self, target: Target, count: int, steps: int, memory: Memory) -> Struct:
        tables = self.mixture.tables(self.coordinates, memory)
        return IndependenceState(Components(*tables, memory.zeros(count)), self.tries)
