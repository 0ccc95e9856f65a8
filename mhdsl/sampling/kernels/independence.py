"""Proposals from a mixture that was fitted to a block's whole distribution, wherever the chain is.

An integer stands for the unit interval around it, so that the same mixture serves for whole numbers.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mhdsl.machine.instructions import Doubles, shifted
from mhdsl.sampling import tuning
from mhdsl.sampling.kernels.base import Kernel
from mhdsl.sampling.kernels.jumps import Components, ModeMixture, draw_component, log_claim, log_student
from mhdsl.sampling.kernels.walks import fill_student
from mhdsl.sampling.metric import unit_metric
from mhdsl.sampling.native.entries import Entry
from mhdsl.sampling.native.layout import Struct, struct
from mhdsl.sampling.native.memory import Memory
from mhdsl.sampling.native.points import (
    accepts,
    begin_candidate,
    copy_point,
    displace,
    evaluate,
    metric_at,
    metropolis,
    place_candidate,
)
from mhdsl.sampling.native.random import fill_normal, uniform
from mhdsl.sampling.native.state import Chain, Metric, Point
from mhdsl.sampling.target import DENSITY, Floats, Indices, Target


class Skew(NamedTuple):
    """The map center + scale sinh(asinh((x - center) / scale) + amount), of Jones and Pewsey (2009).

    It stretches one tail of each coordinate and shrinks the other. The opposite amount undoes it.
    """

    center: Floats
    scale: Floats
    amount: Floats

    @property
    def inverse(self) -> Skew:
        return self._replace(amount=-self.amount)

    def apply(self, points: Floats) -> tuple[Floats, Floats]:
        """The images of rows, and the logarithms of the map's slopes there."""
        before = np.arcsinh((points - self.center) / self.scale)
        after = before + self.amount
        return self.center + self.scale * np.sinh(after), np.log(np.cosh(after) / np.cosh(before))


@struct
class IndependenceState(Struct):
    components: Components
    skews: Doubles  # for each coordinate: center, scale, and the amount's cosh and sinh
    image: Doubles  # a position
    tries: int
    walks: int
    longest: float  # of a walk's steps, in widths of a component
    log_tail: float  # of the weight above which every walk is taken


def _apply_skew(
    state: IndependenceState, metric: Metric, position: Doubles, out: Doubles, sign: float
) -> float:
    """`Skew.apply`, or with a sign of -1 its inverse. Returns the log Jacobian."""
    jacobian = 1.0
    for i in range(metric.count):
        skew, x = shifted(state.skews, 4 * i), position[metric.coordinates[i]]
        if skew[3] != 0.0:
            sinh = (x - skew[0]) / skew[1]
            cosh = math.sqrt(1.0 + sinh * sinh)
            x = skew[0] + skew[1] * (sinh * skew[2] + sign * cosh * skew[3])
            jacobian *= skew[2] + sign * sinh / cosh * skew[3]
        out[metric.coordinates[i]] = x
    return math.log(jacobian)


def _log_proposed(state: IndependenceState, metric: Metric, chain: Chain, position: Doubles) -> float:
    log_jacobian, highest, total = _apply_skew(state, metric, position, state.image, 1.0), -math.inf, 0.0
    for k in range(state.components.count):
        claim = log_claim(state.components, chain, k, state.image)
        if claim > highest:
            highest, total = claim, 1.0 + total * math.exp(highest - claim)
        else:
            total += math.exp(claim - highest)
    return log_jacobian + highest + math.log(total)


def _round_candidate(metric: Metric, chain: Chain) -> None:
    position = chain.candidate.position
    for i in range(metric.count):
        if metric.coordinates[i] >= chain.model.dimension:
            position[metric.coordinates[i]] = (position[metric.coordinates[i]] + 0.5) // 1.0


def _propose_afresh(state: IndependenceState, metric: Metric, chain: Chain) -> float:
    components, position = state.components, begin_candidate(chain)
    for i in range(metric.count):
        if metric.coordinates[i] >= chain.model.dimension:
            position[metric.coordinates[i]] += uniform(chain.random) - 0.5
    here = _log_proposed(state, metric, chain, position)
    fill_student(chain, components.whitened, metric.count)
    shape = metric_at(components.metrics[draw_component(components, chain)])
    place_candidate(chain, shape, components.whitened)
    _apply_skew(state, metric, position, position, -1.0)
    there = _log_proposed(state, metric, chain, position)
    _round_candidate(metric, chain)
    return metropolis(chain, here - there)


def _log_walk_chance(state: IndependenceState, metric: Metric, chain: Chain, point: Point) -> float:
    """It grows as the square of the point's importance weight."""
    if state.log_tail == -math.inf:
        return 0.0
    excess = point.log_density - _log_proposed(state, metric, chain, point.position) - state.log_tail
    return 2 * excess if excess < 0.0 else 0.0


def _walk(state: IndependenceState, metric: Metric, chain: Chain) -> None:
    """It leads out of places that the mixture underrates. One step in n reaches n times further."""
    here, components = _log_walk_chance(state, metric, chain, chain.current), state.components
    if not accepts(chain, here):
        return
    shape = metric_at(components.metrics[draw_component(components, chain)])
    fill_normal(chain.random, components.whitened, metric.count)
    position, length = begin_candidate(chain), 1.0 / (uniform(chain.random) + 1.0 / state.longest)
    if uniform(chain.random) < 0.5:
        displace(chain, shape, position, length / math.sqrt(metric.count), components.whitened)
    else:  # in one coordinate alone
        displace(chain, shape, position, length, components.whitened)
        coordinate = metric.coordinates[int(metric.count * uniform(chain.random))]
        moved = position[coordinate]
        begin_candidate(chain)[coordinate] = moved
    _round_candidate(metric, chain)
    evaluate(chain, chain.candidate, DENSITY)
    there = _log_walk_chance(state, metric, chain, chain.candidate)
    if accepts(chain, chain.candidate.log_density - chain.current.log_density + there - here):
        copy_point(chain, chain.current, chain.candidate)


def from_mixture(state: IndependenceState, metric: Metric, chain: Chain) -> None:
    for _ in range(state.walks):
        _walk(state, metric, chain)
    total = 0.0
    for _ in range(state.tries):
        total += _propose_afresh(state, metric, chain)
    chain.acceptance = total / state.tries


_FROM_MIXTURE = Entry(from_mixture)


@dataclass(frozen=True, kw_only=True)
class Independence(Kernel):
    coordinates: Indices
    mixture: ModeMixture  # for the coordinates' images under the skew
    tries: int  # in each transition
    skew: Skew | None = None
    # Of the target, if the block is all of it. Walks are then kept for where the weights are high.
    log_mass: float = -math.inf
    name: str = "independence proposals"
    entry: Entry = _FROM_MIXTURE
    uses_metric: bool = False

    def state(self, target: Target, count: int, steps: int, memory: Memory) -> Struct:
        components = Components(*self.mixture.tables(self.coordinates, memory), memory.zeros(count))
        center, scale, amount = self.skew or np.zeros((3, count))
        skews = memory.shared(np.column_stack((center, scale, np.cosh(amount), np.sinh(amount))))
        log_peak = log_student(unit_metric(count), np.zeros((1, count)))[0]  # which `log_claim` leaves out
        log_tail = self.log_mass + log_peak + math.log(tuning.TAIL_WEIGHT)
        walks = (1, math.inf) if self.log_mass == -math.inf else (tuning.TAIL_WALKS, tuning.REACH)
        return IndependenceState(components, skews, memory.zeros(target.size), self.tries, *walks, log_tail)
