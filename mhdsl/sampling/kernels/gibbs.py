"""Steps in one coordinate at a time: for integers, and along hard constraints and jumps."""

from __future__ import annotations

import ctypes
import math
from dataclasses import dataclass

import numpy as np

from mhdsl.machine.instructions import Doubles, shifted
from mhdsl.numerics.vectors import add_scaled
from mhdsl.sampling import tuning
from mhdsl.sampling.kernels.base import Kernel
from mhdsl.sampling.native.entries import Entry
from mhdsl.sampling.native.layout import Struct, struct
from mhdsl.sampling.native.memory import Memory
from mhdsl.sampling.native.points import adapt, begin_candidate, metropolis, step_at
from mhdsl.sampling.native.random import normal, uniform
from mhdsl.sampling.native.state import Chain, Metric, StepSize
from mhdsl.sampling.target import Floats, Indices, Target

STEP_BYTES = ctypes.sizeof(StepSize)
LONGEST_STEP = 1e15  # doubles hold whole numbers exactly a little beyond this


@struct
class SweepState(Struct):
    steps: int  # one for each coordinate
    ranges: Doubles
    has_followers: int
    followers: Doubles
    ridge_steps: int  # in each sweep
    ridge: Doubles


def _integer_jump(chain: Chain, length: float) -> float:
    """A whole number from 1 to just over `length`, of either sign."""
    length = length if length < LONGEST_STEP else LONGEST_STEP
    jump = 1.0 + int(length * uniform(chain.random))
    return jump if uniform(chain.random) < 0.5 else -jump


def _chance_of_jump(start: float, jump: float) -> float:
    """Under `_integer_jump`, with a length in proportion to where it starts."""
    length = 1.0 + abs(start)
    length = length if length < LONGEST_STEP else LONGEST_STEP
    return 1.0 / length if abs(jump) <= length else 0.0


def _to_another(chain: Chain, above: float, width: float) -> float:
    """The change to any other of a few values, since neighbouring categories need not be alike."""
    other = float(int(width * uniform(chain.random)))
    other = other + 1.0 if other >= above else other
    return other - above if 0.0 <= above <= width else 0.0


def _lead(chain: Chain, coordinate: int, value: float) -> float:
    """What the followers follow linearly."""
    return value if coordinate < chain.model.dimension else math.copysign(math.log1p(abs(value)), value)


def _shift(state: SweepState, metric: Metric, chain: Chain, k: int, new: float, is_followed: bool) -> None:
    """Set coordinate k of the candidate. Shifting its followers with it preserves volume."""
    coordinate, position, size = metric.coordinates[k], chain.candidate.position, chain.model.size
    if is_followed:
        change = _lead(chain, coordinate, new) - _lead(chain, coordinate, position[coordinate])
        add_scaled(position, change, shifted(state.followers, k * size), size)
    position[coordinate] = new


def _brings_followers(state: SweepState, chain: Chain) -> bool:
    return state.has_followers > 0 and uniform(chain.random) > tuning.EVEN_SHARE


def _step_coordinate(state: SweepState, metric: Metric, chain: Chain, k: int) -> float:
    """A tuned step, or a long one of which one in n reaches n times further, so that no gap is too wide."""
    coordinate, step = metric.coordinates[k], step_at(state.steps + k * STEP_BYTES)
    old, low, width = begin_candidate(chain)[coordinate], state.ranges[2 * k], state.ranges[2 * k + 1]
    is_long, log_hastings = uniform(chain.random) < tuning.LONG_STEP_RATE, 0.0
    if coordinate < chain.model.dimension:
        new = old + step.size * normal(chain.random) / (uniform(chain.random) if is_long else 1.0)
    elif not is_long:
        is_few = width <= tuning.FEW_VALUES
        new = old + (_to_another(chain, old - low, width) if is_few else _integer_jump(chain, step.size))
    elif uniform(chain.random) < 0.5:
        new = old + _integer_jump(chain, width * 0.5 / uniform(chain.random))
    else:  # for a count that spans orders of magnitude
        new = old + _integer_jump(chain, 1.0 + abs(old))
        log_hastings = math.log(_chance_of_jump(new, new - old) / _chance_of_jump(old, new - old))
    _shift(state, metric, chain, k, new, _brings_followers(state, chain))
    acceptance = metropolis(chain, log_hastings)
    if not is_long:
        adapt(chain, step, acceptance)
    return acceptance


def _step_along_ridge(state: SweepState, metric: Metric, chain: Chain) -> None:
    """Move the integers together, by a symmetric jump whose length is uniform on the log scale."""
    position, is_followed = begin_candidate(chain), _brings_followers(state, chain)
    length = math.exp(-tuning.RIDGE_RANGE * uniform(chain.random))
    sign = 1.0 if uniform(chain.random) < 0.5 else -1.0
    for k in range(metric.count):
        jump = math.copysign(float(int(length * abs(state.ridge[k]) + 0.5)), sign * state.ridge[k])
        _shift(state, metric, chain, k, position[metric.coordinates[k]] + jump, is_followed)
    metropolis(chain, 0.0)


def sweep(state: SweepState, metric: Metric, chain: Chain) -> None:
    total = 0.0
    for k in range(metric.count):
        total += _step_coordinate(state, metric, chain, k)
    for _ in range(state.ridge_steps):
        _step_along_ridge(state, metric, chain)
    chain.acceptance = total / metric.count


_SWEEP = Entry(sweep)


@dataclass(frozen=True, kw_only=True)
class Gibbs(Kernel):
    """Metropolis within Gibbs. Each table has a row for each coordinate."""

    ranges: Floats  # of an integer: its lowest start, and how far above that the highest is
    followers: Floats | None = None  # how the position moves with it; with its logarithm, for an integer
    ridge: Floats | None = None  # the longest jump of integers that move together, and 0 for the others
    acceptance: float = tuning.GIBBS_ACCEPTANCE
    name: str = "metropolis"
    entry: Entry = _SWEEP
    largest_step: float = LONGEST_STEP
    uses_metric: bool = False

    @staticmethod
    def over(target: Target, coordinates: Indices, steps: Floats) -> Gibbs:
        seen = np.nan_to_num(target.starts[:, coordinates], posinf=0, neginf=0).round()
        seen = seen if len(seen) else np.zeros((1, len(coordinates)))
        ranges = np.column_stack((seen.min(0), np.maximum(np.ptp(seen, axis=0), 1.0)))
        smallest = np.where(coordinates < target.dimension, 1 / LONGEST_STEP**2, 1.0)
        return Gibbs(ranges=ranges, step=steps, smallest_step=smallest)

    def state(self, target: Target, count: int, steps: int, memory: Memory) -> Struct:
        followers = None if self.followers is None else memory.shared(self.followers)
        ridge = (0, None) if self.ridge is None else (1 + count // 4, memory.shared(self.ridge))
        return SweepState(steps, memory.shared(self.ranges), followers is not None, followers, *ridge)

    def target_acceptance(self, count: int) -> float:
        return self.acceptance

    def pace(self, count: int) -> int:
        return tuning.GIBBS_PACE
