"""Sampling several known modes: any kernel in each one's own metric, and jumps between them.

The mode is an extra variable, drawn given the position with the responsibilities of a mixture of
Student t's. Both moves keep the joint distribution, so the weights are right however rough the metrics.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mhdsl.machine.instructions import Doubles
from mhdsl.numerics.vectors import dot
from mhdsl.sampling import tuning
from mhdsl.sampling.metric import DenseMetric, ScaledMetric
from mhdsl.sampling.native.entries import Entry
from mhdsl.sampling.native.layout import Integers, Struct, call_kernel, struct
from mhdsl.sampling.native.memory import Memory
from mhdsl.sampling.native.points import accepts, copy_point, metric_at, metropolis, place_candidate, whiten
from mhdsl.sampling.native.random import uniform
from mhdsl.sampling.native.state import Chain, Metric, Point
from mhdsl.sampling.target import Floats, Indices


@struct
class Components(Struct):
    count: int
    metrics: Integers
    log_volumes: Doubles
    shares: Doubles
    whitened: Doubles


@struct
class JumpState(Struct):
    modes: Components
    function: int  # of the kernel that is wrapped
    state: int
    before: Point


def log_claim(components: Components, chain: Chain, k: int, position: Doubles) -> float:
    """A component's share times its density, up to a constant."""
    metric, degrees = metric_at(components.metrics[k]), tuning.T_DEGREES
    whiten(chain, metric, position, components.whitened)
    distance = math.log1p(dot(components.whitened, components.whitened, metric.count) / degrees)
    height = math.log(components.shares[k]) - components.log_volumes[k]
    return height - 0.5 * (degrees + metric.count) * distance


def draw_component(components: Components, chain: Chain) -> int:
    """By their shares."""
    k, left = 0, uniform(chain.random) - components.shares[0]
    while left > 0.0 and k < components.count - 1:
        k += 1
        left -= components.shares[k]
    return k


def _log_responsibility(modes: Components, chain: Chain, mode: int, position: Doubles) -> float:
    own, total = log_claim(modes, chain, mode, position), 0.0
    for other in range(modes.count):
        total += math.exp(log_claim(modes, chain, other, position) - own)
    return -math.log(total)


def _draw_mode(modes: Components, chain: Chain) -> int:
    """Given the position, by the Gumbel-max trick."""
    chosen, highest = 0, -math.inf
    for mode in range(modes.count):
        gumbel = -math.log(-math.log(uniform(chain.random)))
        score = log_claim(modes, chain, mode, chain.current.position) + gumbel
        if score > highest:
            chosen, highest = mode, score
    return chosen


def _move_within(state: JumpState, chain: Chain, mode: int) -> float:
    """The kernel is reversible, so only the responsibilities are left to correct for. Returns the last."""
    before = _log_responsibility(state.modes, chain, mode, chain.current.position)
    copy_point(chain, state.before, chain.current)
    call_kernel(state.function, state.state, state.modes.metrics[mode], chain)
    after = _log_responsibility(state.modes, chain, mode, chain.current.position)
    if accepts(chain, after - before):
        return after
    copy_point(chain, chain.current, state.before)
    return before


def among_modes(state: JumpState, metric: Metric, chain: Chain) -> None:
    """After a move within a mode, a jump to the same whitened coordinates in one drawn by its share."""
    modes = state.modes
    mode = _draw_mode(modes, chain)
    here = _move_within(state, chain, mode)
    other = draw_component(modes, chain)
    if other != mode:
        whiten(chain, metric_at(modes.metrics[mode]), chain.current.position, modes.whitened)
        place_candidate(chain, metric_at(modes.metrics[other]), modes.whitened)
        there = _log_responsibility(modes, chain, other, chain.candidate.position)
        log_jacobian = modes.log_volumes[other] - modes.log_volumes[mode]
        log_choice = math.log(modes.shares[mode] / modes.shares[other]) + there - here
        metropolis(chain, log_jacobian + log_choice)


AMONG_MODES = Entry(among_modes)


def log_student(metric: DenseMetric | ScaledMetric, rows: Floats) -> Floats:
    """The log density of the t that a metric describes."""
    whitened, degrees, size = metric.whiten(rows), tuning.T_DEGREES, rows.shape[1]
    peak = (
        math.lgamma((degrees + size) / 2) - math.lgamma(degrees / 2) - size / 2 * math.log(degrees * math.pi)
    )
    distances = np.log1p(np.einsum("ij,ij->i", whitened, whitened) / degrees)
    log_densities: Floats = peak - metric.log_volume - (degrees + size) / 2 * distances
    return log_densities


@dataclass(frozen=True)
class ModeMixture:
    """A Student t for each mode, over one block's coordinates."""

    modes: Floats  # whole positions, one a row
    metrics: tuple[DenseMetric | ScaledMetric, ...]
    shares: Floats  # of the mass

    @property
    def proposed_shares(self) -> Floats:
        return (1 - tuning.EVEN_SHARE) * self.shares + tuning.EVEN_SHARE / len(self.shares)

    def log_claims(self, rows: Floats) -> Floats:
        """Each mode's share of the proposals times its density, at rows of the block's coordinates."""
        densities = np.array([log_student(metric, rows) for metric in self.metrics])
        claims: Floats = densities + np.log(self.proposed_shares)[:, None]
        return claims

    def only(self, chosen: NDArray[Any]) -> ModeMixture:
        metrics = tuple(self.metrics[k] for k in np.arange(len(self.shares))[chosen])
        return ModeMixture(self.modes[chosen], metrics, self.shares[chosen] / self.shares[chosen].sum())

    def owners(self, rows: Floats) -> Indices:
        """For each row of the block's coordinates, the mode that is most likely to have made it."""
        owners: Indices = self.log_claims(rows).argmax(0)
        return owners

    def moved(self, coordinates: Indices, move: Callable[[Floats], Floats]) -> ModeMixture:
        """In other coordinates. Each metric's axes become the secants across them."""
        modes, metrics = move(self.modes), []
        for mode, metric in zip(self.modes, self.metrics, strict=True):
            axes = metric.as_dense().matrix.T
            points = np.tile(mode, (2 * len(axes) + 1, 1))
            points[:, coordinates] = metric.center + np.vstack((axes, -axes, np.zeros(len(axes))))
            ahead, behind, (center,) = np.split(move(points)[:, coordinates], [len(axes), -1])
            matrix = (ahead - behind).T / 2
            if np.isfinite(np.linalg.slogdet(matrix)[1]):
                metric = DenseMetric(center, matrix, np.linalg.inv(matrix).astype(float))
            metrics.append(metric)
        return ModeMixture(modes, tuple(metrics), self.shares)

    def tables(self, coordinates: Indices, memory: Memory) -> tuple[int, ...]:
        """The first fields of `Components`, which all chains share."""
        metrics = memory.integers([metric.native(coordinates, memory) for metric in self.metrics])
        log_volumes = np.array([metric.log_volume for metric in self.metrics])
        return len(self.metrics), metrics, memory.shared(log_volumes), memory.shared(self.proposed_shares)
