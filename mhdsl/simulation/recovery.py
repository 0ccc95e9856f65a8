"""The discrete unknowns that were summed out: their probabilities and draws, given everything else."""

from __future__ import annotations

from typing import Any

import numpy as np
from sympy import Symbol

from mhdsl.distributions.categorical import pick
from mhdsl.ir.evaluator import Evaluator
from mhdsl.ir.grid import Grid
from mhdsl.ir.operations import Forward
from mhdsl.passes.joint import Joint, Summed
from mhdsl.simulation.blocks import Parameters, in_blocks
from mhdsl.simulation.distributions import Floats


def recovered(joint: Joint, parameters: Parameters, generator: np.random.Generator) -> dict[Symbol, Floats]:
    """One draw of each summed-out unknown for each draw of the parameters."""

    def block(count: int, values: Parameters) -> dict[Symbol, Floats]:
        return drawn_states(joint, joint.evaluator.branch(count, values), generator)

    return in_blocks(block, joint.model, parameters, copies=table_depth(joint)) if joint.summed else {}


def table_depth(joint: Joint) -> int:
    """How many entries the tables hold for one element."""
    return max((joint.evaluator.integer(s.states) ** (2 if s.pair else 1) for s in joint.summed), default=1)


def drawn_states(joint: Joint, evaluator: Evaluator, generator: np.random.Generator) -> dict[Symbol, Floats]:
    def choose(logs: Floats) -> Any:
        with np.errstate(invalid="ignore"):
            return pick(generator, logs.shape[:-1], np.exp(logs - logs.max(-1, keepdims=True))) - 1

    found = {}
    for summed in joint.summed:
        single, pair = tables(summed, evaluator)
        if pair is None:
            states = choose(single)
        else:  # forward filtering, backward sampling
            filtered, states = Forward.filtered(single, pair), np.empty(single.shape[:-1])
            states[..., -1] = choose(filtered[..., -1, :])
            for t in reversed(range(1, states.shape[-1])):
                reached = states[..., t, None, None].astype(np.intp)
                into = np.take_along_axis(_moves(pair, t), reached, -1)[..., 0]
                states[..., t - 1] = choose(filtered[..., t - 1, :] + into)
        low = evaluator.at(summed.low, Grid().for_draws(evaluator.draws))
        found[summed.sites[0].variable.symbol] = (states.T + low).T
    return found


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
