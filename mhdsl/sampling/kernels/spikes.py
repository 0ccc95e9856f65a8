"""A sweep with jumps into and out of a prior's narrow spikes."""

from __future__ import annotations

import math
from dataclasses import dataclass

from mhdsl.machine.instructions import Doubles
from mhdsl.sampling import tuning
from mhdsl.sampling.kernels.gibbs import Gibbs, SweepState, brings_followers, shift, step_coordinate
from mhdsl.sampling.native.entries import Entry
from mhdsl.sampling.native.layout import Struct, struct
from mhdsl.sampling.native.memory import Memory
from mhdsl.sampling.native.points import begin_candidate, metropolis
from mhdsl.sampling.native.random import normal, uniform
from mhdsl.sampling.native.state import Chain, Metric
from mhdsl.sampling.target import Floats, Spikes, Target


@struct
class SpikeState(Struct):
    sweep: SweepState
    centers: Doubles
    widths: Doubles
    reaches: Doubles
    partners: Doubles


def _is_in_slab(state: SpikeState, metric: Metric, k: int, position: Doubles) -> bool:
    return abs(position[metric.coordinates[k]] - state.centers[k]) > tuning.SPIKE_EDGE * state.widths[k]


def _offset(
    state: SpikeState, metric: Metric, chain: Chain, k: int, change: float, is_followed: bool
) -> float:
    """Let any other coordinate that is in its slab make up for a change. Returns the log Hastings ratio."""
    partner, seen, position = -1, 0, chain.candidate.position
    for other in range(metric.count):
        if other != k and _is_in_slab(state, metric, other, position):
            seen += 1
            if seen * uniform(chain.random) < 1.0:
                partner = other
    if partner < 0:
        return 0.0
    new = position[metric.coordinates[partner]] + change * state.partners[k * metric.count + partner]
    shift(state.sweep, metric, chain, partner, new, is_followed)
    return 0.0 if _is_in_slab(state, metric, partner, position) else -math.inf


def _jump(state: SpikeState, metric: Metric, chain: Chain, k: int) -> float:
    """To a point whose signed log distance from the spike is normal, so that every scale is tried."""
    center, width, old = state.centers[k], state.widths[k], begin_candidate(chain)[metric.coordinates[k]]
    spread = tuning.SPIKE_SPREAD * math.log1p(state.reaches[k] / width)
    signed = spread * normal(chain.random)
    before, after = math.log1p(abs(old - center) / width), abs(signed)
    new = center + math.copysign(width * (math.exp(after) - 1.0), signed)
    log_hastings = 0.5 * (after**2 - before**2) / spread**2 + (after - before)
    is_followed = brings_followers(state.sweep, chain)
    shift(state.sweep, metric, chain, k, new, is_followed)
    if uniform(chain.random) < 0.5:
        log_hastings += _offset(state, metric, chain, k, new - old, is_followed)
    return metropolis(chain, log_hastings)


def spike_sweep(state: SpikeState, metric: Metric, chain: Chain) -> None:
    total = 0.0
    for k in range(metric.count):
        if uniform(chain.random) < tuning.SPIKE_JUMP_RATE:
            total += _jump(state, metric, chain, k)
        else:
            total += step_coordinate(state.sweep, metric, chain, k)
    chain.acceptance = total / metric.count


_SPIKE_SWEEP = Entry(spike_sweep)


@dataclass(frozen=True, kw_only=True)
class SpikeGibbs(Gibbs):
    """The same, with jumps into and out of each coordinate's spike."""

    spikes: Spikes
    partners: Floats  # for each pair of coordinates, how the second may move with the first
    entry: Entry = _SPIKE_SWEEP

    def state(self, target: Target, count: int, steps: int, memory: Memory) -> Struct:
        tables = self.spikes.centers, self.spikes.widths, self.spikes.reaches, self.partners
        return SpikeState(super().state(target, count, steps, memory), *map(memory.shared, tables))
