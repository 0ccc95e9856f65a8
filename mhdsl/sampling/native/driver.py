"""The compiled loops that Python calls: over draws, and over positions to evaluate."""

from __future__ import annotations

from mhdsl.machine.instructions import Doubles, shifted
from mhdsl.numerics.vectors import copy
from mhdsl.sampling.native.entries import Entry
from mhdsl.sampling.native.layout import Integers, Struct, call_model, struct
from mhdsl.sampling.native.points import chain_at, require, transition
from mhdsl.sampling.native.state import Chain, Model
from mhdsl.sampling.target import DENSITY, GRADIENT, VALUES


@struct
class Group(Struct):
    """Chains that step together, and where the first one's draws go."""

    chains: Integers
    count: int
    thin: int
    row: int  # the next draw
    last_row: int
    planned: int  # rows from one chain's draws to the next one's
    positions: Doubles
    gradients: Doubles
    keeps_gradients: int
    statistics: Doubles
    stride: int  # from one statistic to the next
    keeps_all: int  # of the statistics
    tables: Doubles  # for each chain of `walk_together`


@struct
class Batch(Struct):
    """Positions to evaluate, and where the results go."""

    model: Model
    mode: int
    row: int  # the next
    rows: int
    positions: Doubles
    densities: Doubles
    gradient: Doubles
    source: Doubles  # `width` numbers are copied from here to `results` after each call
    width: int
    results: Doubles


def _record(group: Group, chain: Chain, acceptance: float) -> None:
    size, row = chain.model.size, group.row
    out, stride = shifted(group.statistics, row), group.stride
    if group.keeps_gradients:
        require(chain, GRADIENT)
        copy(shifted(group.gradients, row * size), chain.current.gradient, size)
    copy(shifted(group.positions, row * size), chain.current.position, size)
    out[0] = chain.current.log_density
    out[stride] = acceptance
    if chain.invalid:  # zeros that are never written take neither time nor memory
        out[2 * stride] = chain.invalid
    if group.keeps_all:
        out[3 * stride] = chain.diverging
        out[4 * stride] = chain.evaluations
        out[5 * stride] = chain.step_size
        out[6 * stride] = chain.energy
        out[7 * stride] = chain.depth


def advance(group: Group) -> None:
    """Make the draws up to `last_row`, for a group of one chain."""
    chain = chain_at(group.chains[0])
    require(chain, DENSITY)
    while group.row < group.last_row:
        acceptance = 0.0
        chain.invalid = chain.diverging = chain.evaluations = 0
        for _ in range(group.thin):
            transition(chain)
            if chain.stop[0]:
                return
            acceptance += chain.acceptance
        _record(group, chain, acceptance / group.thin)
        group.row += 1


def evaluate_rows(batch: Batch) -> None:
    model, mode, gradient, size = batch.model, batch.mode, batch.gradient, batch.model.size
    density, data, settings, scratch = model.density, model.data, model.settings, model.scratch
    positions, results, source, width = batch.positions, batch.results, batch.source, batch.width
    for row in range(batch.row, batch.rows):
        returned = call_model(
            density, shifted(positions, row * size), gradient, data, settings, scratch, mode
        )
        if mode != VALUES:  # it has no meaning then, and memory that is never written costs no time
            batch.densities[row] = returned
        if width == 1:  # entering a loop costs as much as a cheap density does
            results[row] = source[0]
        else:
            copy(shifted(results, row * width), source, width)
    batch.row = batch.rows


ADVANCE, EVALUATE_ROWS = Entry(advance), Entry(evaluate_rows)
