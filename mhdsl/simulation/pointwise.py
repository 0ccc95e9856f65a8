"""Each observation's log likelihood, at draws of the parameters."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from sympy import Expr

from mhdsl.errors import Error
from mhdsl.ir.evaluator import Evaluator
from mhdsl.ir.grid import Grid
from mhdsl.ir.indexed import array_and_indices
from mhdsl.ir.steps import Step
from mhdsl.model.checked import CheckedModel, SampleSite
from mhdsl.passes.joint import Joint, Summed
from mhdsl.simulation.blocks import Parameters, in_blocks
from mhdsl.simulation.distributions import Floats
from mhdsl.simulation.recovery import Integers, from_neighbours, table_depth, tables


def log_likelihood(model: CheckedModel, joint: Joint, name: str, parameters: Parameters) -> Floats:
    """(draws, observations), in the order of the data. A multivariate value is one observation.

    Where an unknown is summed out, it is the density of each observation given all the others, which is
    what leave-one-out needs. For a class that has one observation, that is the mixture density.
    """
    sites = [site for site in model.likelihoods if site.variable.name == name]
    evaluator = joint.evaluator
    places = np.unique(np.concatenate([_places(evaluator, s, evaluator.grid(s.rows)) for s in sites]))

    def block(count: int, values: Parameters) -> dict[str, Floats]:
        branch = evaluator.branch(count, values)
        total = np.zeros((count, len(places)))
        for term in joint.terms:
            if term.site in sites and term.kind != "argument":
                grid = branch.grid(term.rows)
                columns = np.searchsorted(places, _places(branch, term.site, grid))
                total += _totals(_values(branch, term.body, grid), columns, len(places))
        for columns, logs in _left_out(joint, branch, sites):
            total[:, np.searchsorted(places, columns)] += logs
        return {name: total}

    return in_blocks(block, model, parameters, copies=table_depth(joint))[name]


def _places(evaluator: Evaluator, site: SampleSite, grid: Grid) -> Integers:
    """Where in the data each row's observation begins."""
    first = [index.xreplace({loop.symbol: loop.low for loop in site.event}) for index in site.indices]
    return grid.flat(evaluator.positions(site.variable.symbol, first, grid))


def _values(evaluator: Evaluator, body: Expr, grid: Grid) -> Floats:
    rows = grid.for_draws(evaluator.draws)
    return np.broadcast_to(evaluator.at(body, rows), rows.shape).reshape(rows.shape[0], grid.size)


def _totals(values: Floats, columns: Integers, width: int) -> Floats:
    """Add up the values of each draw by column."""
    bins = (np.arange(len(values))[:, None] * width + columns).ravel()
    return np.bincount(bins, values.ravel(), len(values) * width).reshape(len(values), width).astype(float)


def _left_out(
    joint: Joint, evaluator: Evaluator, sites: Sequence[SampleSite]
) -> Iterator[tuple[Integers, Floats]]:
    """The observations in each table, and log Σ_k p(y | k) p(k | the other observations)."""
    seen = np.empty(0, np.intp)
    for summed in joint.summed:
        own = {step: t.site for step, t in summed.shares.items() if t.site in sites and t.kind != "argument"}
        if not own:
            continue
        rows = [_places(evaluator, site, evaluator.grid(step.rows)) for step, site in own.items() if site]
        places, first, observation = np.unique(np.concatenate(rows), return_index=True, return_inverse=True)
        logs, entry = _entries(evaluator, own)
        elements = math.prod(map(evaluator.integer, summed.shape))
        cells = math.prod(evaluator.shape(summed.single)) // max(elements, 1)
        cell, element = np.divmod(entry, elements)
        is_shared = np.any(element[first][observation] != element) or np.isin(places, seen).any()
        if is_shared or any(step.array == summed.pair for step in own):
            raise _entangled(summed, next(iter(own)))
        seen = np.concatenate([seen, places])
        alone = _gathered(logs, observation * cells + cell, len(places) * cells)
        entries = (element[first][:, None] + elements * np.arange(cells)).ravel()
        shape = len(logs), len(places), cells
        prior = _without(joint, summed, evaluator, entries, alone).reshape(shape)
        both = prior + _joined(alone).reshape(shape)
        yield places, np.logaddexp.reduce(both, axis=-1) - np.logaddexp.reduce(prior, axis=-1)


def _entangled(summed: Summed, step: Step) -> Error:
    message = f"each row here depends on several elements of `{summed.variable.name}`"
    return Error(f"{message}, so an observation has no likelihood of its own", step.span)


def _entries(evaluator: Evaluator, steps: Iterable[Step]) -> tuple[Floats, Integers]:
    """Each term's value, and the entry of the flattened table that it is added to."""
    grids = [(step, evaluator.grid(step.rows)) for step in steps]
    logs = np.concatenate([_values(evaluator, step.body, grid) for step, grid in grids], axis=1)
    entries = [grid.flat(evaluator.positions(step.array, step.indices, grid)) for step, grid in grids]
    return logs, np.concatenate(entries)


def _gathered(logs: Floats, columns: Integers, width: int) -> Floats:
    """The sum of the finite terms and the count of the others: -inf could not be taken out again."""
    finite, zeros = np.where(logs > -np.inf, logs, 0.0), np.where(logs > -np.inf, 0.0, 1.0)
    return np.array([_totals(finite, columns, width), _totals(zeros, columns, width)])


def _joined(gathered: Floats) -> Floats:
    finite, zeros = gathered
    return np.where(zeros > 0, -np.inf, finite)


def _without(joint: Joint, summed: Summed, evaluator: Evaluator, entries: Integers, own: Floats) -> Floats:
    """The log weight that the whole model gives to entries of a table, less some gathered terms of each."""
    around = np.moveaxis(from_neighbours(*tables(summed, evaluator)), -1, 1)
    if summed.message is not None:
        outside = _outside(joint, summed.message, evaluator)[:, None]
        around = around + (outside if summed.pair is None else outside[..., None])
    size = math.prod(around.shape[1:])
    every = _gathered(*_entries(evaluator, (s for s in summed.shares if s.array == summed.single)), size)
    weights: Floats = _joined(every[..., entries] - own) + around.reshape(len(around), size)[:, entries]
    return weights


def _outside(joint: Joint, message: Step, evaluator: Evaluator) -> Floats:
    """The log weight that the rest of the model gives to each entry of a message."""
    shares = ((summed, step) for summed in joint.summed for step in summed.shares)
    summed, step = next(pair for pair in shares if array_and_indices(pair[1].body)[0] == message.array)
    if step.array == summed.pair:
        raise _entangled(summed, step)
    (logs, entries), grid = _entries(evaluator, [step]), evaluator.grid(step.rows)
    own = _gathered(logs, np.arange(grid.size), grid.size)
    shape = evaluator.shape(message.array)
    outside = np.full((math.prod(shape), len(logs)), -np.inf)
    read = grid.flat(evaluator.positions(*array_and_indices(step.body), grid))
    np.logaddexp.at(outside, read, _without(joint, summed, evaluator, entries, own).T)
    return outside.T.reshape(len(logs), *shape)
