"""Sampling several known modes: any kernel in each one's own metric, and jumps between them.

The mode is an extra variable, drawn given the position with the responsibilities of a mixture of
Student t's. Both moves keep the joint distribution, so the weights are right however rough the metrics.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mhdsl.machine.instructions import Doubles
from mhdsl.sampling import tuning
from mhdsl.sampling.metric import DenseMetric, ScaledMetric
from mhdsl.sampling.native.entries import Entry
from mhdsl.sampling.native.layout import Integers, Struct, call_kernel, struct
from mhdsl.sampling.native.memory import Memory
from mhdsl.sampling.native.points import accepts, copy_point, metric_at, metropolis, place_candidate, whiten
from mhdsl.sampling.native.random import uniform
from mhdsl.sampling.native.state import Chain, Metric, Point
from mhdsl.sampling.native.vectors import dot
from mhdsl.sampling.target import Floats, Indices


@struct
class JumpState(Struct):
    count: int
    metrics: Integers
    log_volumes: Doubles
    shares: Doubles
    function: int  # of the kernel that is wrapped
    state: int
    before: Point
    whitened: Doubles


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


AMONG_MODES = Entry(among_modes)


@dataclass(frozen=True)
class ModeMixture:
    """A Student t for each mode, over one block's coordinates."""

    modes: Floats  # whole positions, one a row
    metrics: tuple[DenseMetric | ScaledMetric, ...]
    shares: Floats  # of the mass

    @property
    def _proposed_shares(self) -> Floats:
        return (1 - tuning.EVEN_SHARE) * self.shares + tuning.EVEN_SHARE / len(self.shares)

    def owners(self, rows: Floats) -> Indices:
        """For each row of the block's coordinates, the mode that is most likely to have made it."""
        claims, degrees = [], tuning.T_DEGREES
        for metric, share in zip(self.metrics, self._proposed_shares, strict=True):
            distances = np.log1p((metric.whiten(rows) ** 2).sum(1) / degrees)
            claims.append(np.log(share) - metric.log_volume - (degrees + rows.shape[1]) / 2 * distances)
        owners: Indices = np.argmax(claims, axis=0)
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
        """The first fields of `JumpState`, which all chains share."""
        metrics = memory.integers([metric.native(coordinates, memory) for metric in self.metrics])
        log_volumes = np.array([metric.log_volume for metric in self.metrics])
        return len(self.metrics), metrics, memory.shared(log_volumes), memory.shared(self._proposed_shares)
