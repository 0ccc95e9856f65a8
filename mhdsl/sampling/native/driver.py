"""The compiled loops that Python calls: over draws, and over positions to evaluate."""

from __future__ import annotations

import math

from mhdsl.machine.inlining import compiled
from mhdsl.sampling.native.lowering import call_entry, call_model, shifted
from mhdsl.sampling.native.points import require, tune
from mhdsl.sampling.native.state import FROZEN, WARMING, Batch, Chain
from mhdsl.sampling.native.vectors import copy
from mhdsl.sampling.target import DENSITY, GRADIENT


@compiled
def _adapt(chain: Chain) -> None:
    dial, error = chain.dial, chain.acceptance - chain.aim
    if chain.adaptation == WARMING:
        tune(dial, error)
    else:
        # The gains tend to 0 and the step is bounded: Roberts and Rosenthal's two conditions.
        chain.transitions += 1
        dial[0] *= math.exp(error * (100.0 + chain.transitions) ** -0.75)
    if dial[0] < chain.smallest_step:
        dial[0] = chain.smallest_step
    if dial[0] > chain.largest_step:
        dial[0] = chain.largest_step


@compiled
def _record(chain: Chain, acceptance: float) -> None:
    size, row = chain.model.size, chain.row
    copy(shifted(chain.positions, row * size), chain.current.position, size)
    if chain.keeps_gradients:
        copy(shifted(chain.gradients, row * size), chain.current.gradient, size)
    out, stride = shifted(chain.statistics, row), chain.statistics_stride
    out[0] = chain.current.density
    out[stride] = acceptance
    out[2 * stride] = chain.diverging
    out[3 * stride] = chain.evaluations
    out[4 * stride] = chain.invalid
    out[5 * stride] = chain.dial[0]
    out[6 * stride] = chain.energy
    out[7 * stride] = chain.depth


def advance(chain: Chain) -> None:
    """Make the draws up to `last_row`."""
    while chain.row < chain.last_row:
        chain.diverging = chain.evaluations = chain.invalid = 0
        require(chain, DENSITY)
        acceptance = 0.0
        for _ in range(chain.thin):
            for move in range(chain.move_count):
                call_entry(chain.moves[move], chain)
            if chain.stop[0]:
                return
            acceptance += chain.acceptance
            if chain.adaptation != FROZEN:
                _adapt(chain)
        if chain.keeps_gradients:
            require(chain, GRADIENT)
        _record(chain, acceptance / chain.thin)
        chain.row += 1


def evaluate_rows(batch: Batch) -> None:
    model = batch.model
    for row in range(batch.row, batch.rows):
        position = shifted(batch.positions, row * model.size)
        batch.densities[row] = call_model(
            model.density, position, batch.gradient, model.data, model.settings, model.scratch, batch.mode
        )
        copy(shifted(batch.results, row * batch.width), batch.source, batch.width)
    batch.row = batch.rows
