"""The discrete unknowns that were summed out: their probabilities and draws, given everything else."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray
from sympy import Expr, Symbol

from mhdsl.distributions.categorical import pick
from mhdsl.ir.evaluator import Evaluator
from mhdsl.ir.grid import DRAW, Grid
from mhdsl.ir.indexed import array_and_indices
from mhdsl.ir.operations import Forward
from mhdsl.ir.steps import Rows
from mhdsl.passes.joint import Joint, Summed
from mhdsl.simulation.blocks import Parameters, in_blocks
from mhdsl.simulation.distributions import Floats

Integers = NDArray[np.intp]


def recovered(joint: Joint, parameters: Parameters, generator: np.random.Generator) -> dict[Symbol, Floats]:
    """One joint draw of the summed-out unknowns for each draw of the parameters."""

    def block(count: int, values: Parameters) -> dict[Symbol, Floats]:
        return drawn_states(joint, joint.evaluator.branch(count, values), generator)

    return in_blocks(block, joint.model, parameters, copies=table_depth(joint)) if joint.summed else {}


def table_depth(joint: Joint) -> int:
    """How many entries the tables hold for one element."""

    def depth(summed: Summed) -> int:
        shape = joint.evaluator.shape(summed.pair or summed.single)
        return math.prod(shape[: len(shape) - len(summed.shape)])

    return max(map(depth, joint.summed), default=1)


def drawn_states(joint: Joint, evaluator: Evaluator, generator: np.random.Generator) -> dict[Symbol, Floats]:
    """The last to be summed out is drawn first, and each of the others given those before it."""
    states: dict[Symbol, Integers] = {}  # from 0
    for summed in reversed(joint.summed):
        single, pair = tables(summed, evaluator)
        at = _entries(summed, states, evaluator) if summed.given else ()
        if pair is None:
            states[summed.symbol] = _choose(single[at], generator)
        else:
            states[summed.symbol] = _paths(single[at], pair[at], generator)
    return {s.variable.symbol: _values(s, states[s.symbol], evaluator) for s in joint.summed}


def _entries(summed: Summed, states: dict[Symbol, Integers], evaluator: Evaluator) -> tuple[Integers, ...]:
    """The part of the tables that goes with the states of what is given."""
    grid = evaluator.grid(Rows(summed.loops)).for_draws(evaluator.draws)

    def positions(indices: Iterable[Expr]) -> list[Integers]:
        return [np.asarray(evaluator.at(index, grid), np.intp) - 1 for index in indices]

    draw, reads = grid.indices[DRAW], map(array_and_indices, summed.given)
    given = (states[array][(draw, *positions(indices))] for array, indices in reads)
    return (draw, *given, *positions(loop.symbol for loop in summed.loops))


def _choose(logs: Floats, generator: np.random.Generator) -> Integers:
    with np.errstate(invalid="ignore"):
        weights = np.exp(logs - logs.max(-1, keepdims=True))
        return np.asarray(pick(generator, logs.shape[:-1], weights) - 1, np.intp)


def _paths(single: Floats, pair: Floats, generator: np.random.Generator) -> Integers:
    """Forward filtering, backward sampling."""
    filtered = Forward.filtered(single, pair)
    states: Integers = np.empty(single.shape[:-1], np.intp)
    states[..., -1] = _choose(filtered[..., -1, :], generator)
    for t in reversed(range(1, states.shape[-1])):
        into = np.take_along_axis(_moves(pair, t), states[..., t, None, None], -1)[..., 0]
        states[..., t - 1] = _choose(filtered[..., t - 1, :] + into, generator)
    return states


def _values(summed: Summed, states: Integers, evaluator: Evaluator) -> Floats:
    if summed.code is not None:
        shape, base = evaluator.shape(summed.variable.symbol), evaluator.integer(summed.states)
        states = (states[:, None] // base ** np.arange(math.prod(shape)) % base).reshape(len(states), *shape)
    low: Floats = evaluator.at(summed.low, Grid().for_draws(evaluator.draws))
    return (states.T + low).T


def tables(summed: Summed, evaluator: Evaluator) -> tuple[Floats, Floats | None]:
    """The log terms of single elements and of neighbours, with the states on the last axes."""

    def table(symbol: Symbol, *axes: int) -> Floats:
        logs = np.moveaxis(evaluator.array(symbol), axes, range(-len(axes), 0))
        return np.where(np.isnan(logs), -np.inf, logs)

    return table(summed.single, 1), table(summed.pair, 1, 2) if summed.pair else None


def from_neighbours(single: Floats, pair: Floats | None) -> Floats:
    """The log weight that the rest of its chain gives to each state of an element."""
    before, after = np.zeros(single.shape), np.zeros(single.shape)
    if pair is not None:
        last = single.shape[-2] - 1
        for t in range(1, last + 1):
            arriving = (before[..., t - 1, :] + single[..., t - 1, :])[..., None] + _moves(pair, t)
            before[..., t, :] = np.logaddexp.reduce(arriving, axis=-2)
            s = last + 1 - t
            leaving = (after[..., s, :] + single[..., s, :])[..., None, :] + _moves(pair, s)
            after[..., s - 1, :] = np.logaddexp.reduce(leaving, axis=-1)
    return before + after


def _moves(pair: Floats, t: int) -> Floats:
    return pair[..., min(t, pair.shape[-3] - 1), :, :]
