"""Starts that the data allows: the whole numbers that an impossible row reads are moved, until none is left.

Rows that are possible keep theirs, so independent parts are mended side by side (Moser and Tardos, 2010).
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sympy import Expr, Symbol

from mhdsl.ir.evaluator import Evaluator
from mhdsl.ir.grid import DRAW, Grid
from mhdsl.ir.indexed import Operand, array_and_indices, is_read, parts_of, symbols_of
from mhdsl.ir.reads import reads
from mhdsl.model.checked import CheckedModel
from mhdsl.passes.blocks import Block
from mhdsl.passes.coordinates import Coordinates
from mhdsl.passes.joint import Joint
from mhdsl.sampling.target import Floats

MOST_ROUNDS, MOST_ROWS = 200, 200_000_000  # the rows are those of all the starts, in all the rounds
GROWTH = 1.1  # of the longest move, from round to round

Blamed = dict[Symbol, NDArray[np.bool_]]  # (starts, elements) for each array


@np.errstate(all="ignore")
def repairs(coordinates: Coordinates, starts: Floats, generator: np.random.Generator) -> Floats:
    """What to add to the whole numbers of the starts, so that half of those are possible if they can be."""
    joint, count = coordinates.joint, len(starts)
    changes, is_stuck = np.zeros(starts.shape), np.zeros(count, bool)
    for turn in range(min(MOST_ROUNDS, MOST_ROWS // (count * max([1, *_widths(joint.model)])))):
        positions = starts + changes
        evaluator = joint.evaluator.branch(count, coordinates.arrays(positions))
        blamed, is_stuck = _blamed(joint, evaluator, count), np.zeros(count, bool)
        for block, columns in coordinates.slices.items():
            if block.integer:
                is_moved = blamed[block.coordinate][:, coordinates.places[block]]
                jumps = _jumps(block, positions[:, columns], evaluator, GROWTH**turn, generator)
                changes[:, columns] += np.where(is_moved, jumps, 0)
                is_stuck |= is_moved.any(1)
        if is_stuck.mean() <= 0.5:
            break
    changes[is_stuck] = 0
    return changes


def _jumps(
    block: Block, values: Floats, evaluator: Evaluator, reach: float, generator: np.random.Generator
) -> Floats:
    """Of every order of magnitude up to the reach, and into the support."""
    grid = evaluator.grid(block.rows).for_draws(len(values))
    low, high = (grid.flat(evaluator.at(end, grid)).reshape(values.shape) for end in block.site.support)
    lengths = np.floor((1 + np.fmin(high - low, reach)) ** generator.random(values.shape))
    jumps = lengths * generator.integers(-1, 2, values.shape)
    inside: Floats = np.fmax(low - values, np.fmin(jumps, high - values))
    return np.nan_to_num(inside)


def _blamed(joint: Joint, evaluator: Evaluator, count: int) -> Blamed:
    """The elements that impossible rows read, directly or through steps."""
    blamed = {a: np.zeros((count, math.prod(evaluator.shape(a))), bool) for a in evaluator.varying}

    def blame(body: Expr, grid: Grid, chosen: Any) -> bool:
        """Whether anything new is blamed."""
        rows, is_new = grid.take(np.flatnonzero(grid.flat(chosen))), False
        for node, inner, active, _ in reads(body, rows, evaluator, evaluator.varying) if rows.size else ():
            array, indices = array_and_indices(node)
            if is_read(node) and array in blamed:
                places = inner.flat(evaluator.positions(array, indices, inner))
                is_used = inner.flat(active) & (places >= 0)
                at = inner.flat(inner.indices[DRAW])[is_used], places[is_used]
                is_new |= not blamed[array][at].all()
                blamed[array][at] = True
        return is_new

    for term in joint.terms:
        grid = evaluator.grid(term.rows).for_draws(count)
        blame(term.body, grid, ~np.isfinite(evaluator.at(term.body, grid)))
    is_spreading = True
    while is_spreading:
        is_spreading = False
        for step in reversed(joint.steps):
            if blamed[step.array].any():
                grid = evaluator.grid(step.rows).for_draws(count)
                written = grid.indices[DRAW], evaluator.positions(step.array, step.indices, grid)
                chosen = blamed[step.array][written]
                if step.accumulates:  # a table of terms
                    chosen = chosen & ~np.isfinite(evaluator.at(step.body, grid))
                is_spreading |= blame(step.body, grid, chosen)
    return blamed


def _widths(model: CheckedModel) -> Iterator[int]:
    """How many elements each array, and each matrix within a statement, has in one draw."""
    evaluator = model.evaluator
    statements = [(step.rows, step.body) for step in model.definitions if step.array in evaluator.varying]
    for rows, body in [
        *statements,
        *((site.element_rows, site.distribution.dependencies) for site in model.sites),
    ]:
        yield evaluator.grid(rows).size
        for part in parts_of(body):
            if isinstance(part, Operand):
                copies = 1 if symbols_of(part).isdisjoint(rows.indices) else evaluator.grid(rows).size
                yield copies * math.prod(map(evaluator.integer, part.shape))
