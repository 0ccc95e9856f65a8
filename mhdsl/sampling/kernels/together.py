"""A plan that is only a frozen random walk, several times faster than `advance` makes the same draws.

With a cheap density, a step is mostly spent waiting for arithmetic. So the chains take turns, which the
processor overlaps, and whatever needs no density is done for many steps at once, in loops that vectorise.
"""

from __future__ import annotations

import math

from mhdsl.machine.instructions import Doubles, select, shifted
from mhdsl.numerics.elementary import exp, log
from mhdsl.numerics.vectors import copy
from mhdsl.sampling.kernels.walks import WalkState
from mhdsl.sampling.native.driver import Group
from mhdsl.sampling.native.entries import Entry
from mhdsl.sampling.native.layout import call_model, struct_at
from mhdsl.sampling.native.points import chain_at, metric_at, multiply, require, step_at
from mhdsl.sampling.native.random import normal, uniform
from mhdsl.sampling.native.state import Chain
from mhdsl.sampling.target import DENSITY

# A chain's tables have an entry for its start, and then one for each step.
STEPS_AHEAD = 129  # entries: few enough for the processor's first cache
RATIOS = 0  # the least log ratio that the step accepts, and afterwards its own
LOG_DENSITIES = STEPS_AHEAD  # after the step
HELD = 2 * STEPS_AHEAD  # which of the points the chain is then at
POINTS = 3 * STEPS_AHEAD  # the step's change, and afterwards its candidate

walk_at = struct_at(WalkState)


def _draw_ahead(chain: Chain, tables: Doubles, steps: int) -> None:
    metric, step = metric_at(chain.moves[2]), step_at(walk_at(chain.moves[1]).step).size
    size, scale, points = metric.count, metric.scale, shifted(tables, POINTS)
    copy(points, chain.current.position, size)
    tables[LOG_DENSITIES], tables[HELD] = chain.current.log_density, 0.0
    for t in range(1, steps + 1):
        for i in range(size):
            points[t * size + i] = step * scale[i] * normal(chain.random)
        tables[RATIOS + t] = uniform(chain.random)
    for t in range(1, steps + 1 if metric.is_dense else 1):
        copy(chain.work, shifted(points, t * size), size)
        multiply(metric, metric.forward, chain.work, shifted(points, t * size))
    for t in range(1, steps + 1):
        tables[RATIOS + t] = log(tables[RATIOS + t])


def _take_turns(chain: Chain, first: Doubles, count: int, steps: int) -> None:
    """No branch here depends on chance. All the chains use this one's scratch."""
    model, size, unused = chain.model, chain.model.size, chain.candidate.gradient
    for t in range(1, steps + 1):
        tables = first
        for _ in range(count):
            here = shifted(tables, POINTS + int(tables[HELD + t - 1]) * size)
            there = shifted(tables, POINTS + t * size)
            there[0] += here[0]  # entering a loop costs more than one coordinate does
            for i in range(1, size):
                there[i] += here[i]
            new = call_model(model.density, there, unused, model.data, model.settings, model.scratch, DENSITY)
            old = tables[LOG_DENSITIES + t - 1]
            is_accepted = (tables[RATIOS + t] < new - old) & (new < math.inf)
            tables[RATIOS + t], tables[LOG_DENSITIES + t] = new - old, select(is_accepted, new, old)
            tables[HELD + t] = select(is_accepted, t, tables[HELD + t - 1])
            tables = shifted(tables, POINTS + STEPS_AHEAD * size)


def _record(group: Group, chain: Chain, tables: Doubles, first: int, rows: int) -> None:
    size, thin, last = chain.model.size, group.thin, rows * group.thin
    positions, statistics = shifted(group.positions, first * size), shifted(group.statistics, first)
    rates, ratios = shifted(statistics, group.stride), shifted(tables, RATIOS + 1)
    invalid = 0
    for t in range(last):
        invalid += not ratios[t] < math.inf
    for t in range(last if invalid else 0):
        if not ratios[t] < math.inf:
            statistics[2 * group.stride + t // thin] += 1
            ratios[t] = -math.inf
    for t in range(last):
        ratios[t] = exp(select(ratios[t] < 0.0, ratios[t], 0.0)) / thin
    for row in range(rows):
        statistics[row], rates[row] = tables[LOG_DENSITIES + (row + 1) * thin], ratios[row * thin]
    for t in range(1, thin):
        for row in range(rows):
            rates[row] += ratios[row * thin + t]
    for i in range(size):
        for row in range(rows):
            positions[row * size + i] = tables[POINTS + int(tables[HELD + (row + 1) * thin]) * size + i]
    copy(chain.current.position, shifted(positions, (rows - 1) * size), size)
    chain.current.log_density = statistics[rows - 1]


def walk_together(group: Group) -> None:
    leader = chain_at(group.chains[0])
    width = POINTS + STEPS_AHEAD * leader.model.size
    while group.row < group.last_row and not leader.stop[0]:
        rows = min((STEPS_AHEAD - 1) // group.thin, group.last_row - group.row)
        for k in range(group.count):
            require(chain_at(group.chains[k]), DENSITY)
            _draw_ahead(chain_at(group.chains[k]), shifted(group.tables, k * width), rows * group.thin)
        _take_turns(leader, group.tables, group.count, rows * group.thin)
        for k in range(group.count):
            first = k * group.planned + group.row
            _record(group, chain_at(group.chains[k]), shifted(group.tables, k * width), first, rows)
        group.row += rows


TOGETHER = Entry(walk_together)
