"""Lets two components of a mixture pass each other, where their locations are `ordered`.

The order is a wall, on the other side of which the two have traded all their other parameters. So a move
trades those, and is accepted where the locations are close. It is its own inverse, and preserves volume.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from mhdsl.machine.instructions import Doubles
from mhdsl.sampling.kernels.base import Kernel
from mhdsl.sampling.native.entries import Entry
from mhdsl.sampling.native.layout import Integers, Struct, struct
from mhdsl.sampling.native.memory import Memory
from mhdsl.sampling.native.points import begin_candidate, metropolis
from mhdsl.sampling.native.random import uniform
from mhdsl.sampling.native.state import Chain, Metric
from mhdsl.sampling.target import Neighbours, Target


@struct
class OvertakingState(Struct):
    count: int
    firsts: Integers  # each move's first row of the trades, and then the end
    trades: Integers


def _trade_shares(position: Doubles, first: int, second: int, later: int) -> None:
    """In a simplex, a coordinate is the log odds of an element against the `later` ones, plus log(later)."""
    if later == 1:
        position[first] = -position[first]
        return
    odds, next_odds = math.exp(position[first]) / later, math.exp(position[second]) / (later - 1)
    position[first] = math.log(later * next_odds / (1.0 + odds * (1.0 + next_odds)))
    position[second] = math.log((later - 1) * odds * (1.0 + next_odds))


def overtake(state: OvertakingState, metric: Metric, chain: Chain) -> None:
    for _ in range(state.count):
        move, position = int(state.count * uniform(chain.random)), begin_candidate(chain)
        for row in range(state.firsts[move], state.firsts[move + 1]):
            first, second, later = state.trades[3 * row], state.trades[3 * row + 1], state.trades[3 * row + 2]
            if later:
                _trade_shares(position, first, second, later)
            else:
                position[first], position[second] = position[second], position[first]
        metropolis(chain, 0.0)


_OVERTAKE = Entry(overtake)


@dataclass(frozen=True, kw_only=True)
class Overtaking(Kernel):
    neighbours: tuple[Neighbours, ...]
    name: str = "overtaking"
    entry: Entry = _OVERTAKE
    uses_metric: bool = False

    def state(self, target: Target, count: int, steps: int, memory: Memory) -> Struct:
        trades = [pair.trades for pair in self.neighbours]
        tables = np.cumsum([0, *map(len, trades)]), np.concatenate(trades)
        return OvertakingState(len(trades), *map(memory.shared, tables))
