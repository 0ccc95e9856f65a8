"""Each observation's log likelihood, at draws of the parameters."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray
from sympy import Expr

from mhdsl.errors import Error
from mhdsl.ir.evaluator import Evaluator
from mhdsl.ir.grid import Grid
from mhdsl.ir.steps import Step
from mhdsl.model.checked import CheckedModel, SampleSite
from mhdsl.passes.joint import Joint, Summed
from mhdsl.simulation.blocks import Parameters, in_blocks
from mhdsl.simulation.distributions import Floats
from mhdsl.simulation.recovery import from_neighbours, table_depth, tables

Integers = NDArray[np.intp]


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
        for summed in joint.summed:
            columns, logs = _marginal(joint, summed, branch, sites)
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


def _marginal(
    joint: Joint, summed: Summed, evaluator: Evaluator, sites: Sequence[SampleSite]
) -> tuple[Integers, Floats]:
    """The observations that read a summed-out unknown, and log Σ_k p(y | k) p(k | the other observations)."""
    statements, count = {site.span: site for site in sites}, evaluator.draws or 0
    steps = [step for step in joint.steps if step.array in (summed.single, summed.pair)]
    own = [step for step in steps if step.span in statements]
    if not own:
        return np.empty(0, np.intp), np.empty((count, 0))
    single, pair = tables(summed, evaluator)
    states, elements = single.shape[-1], int(np.prod(single.shape[1:-1]))

    def entries(chosen: Iterable[Step]) -> tuple[Floats, Integers, Integers]:
        """Each term's value, and the state and element that it is for."""
        grids = [(step, evaluator.grid(step.rows)) for step in chosen]
        logs = np.concatenate([_values(evaluator, step.body, grid) for step, grid in grids], axis=1)
        cells = [grid.flat(evaluator.positions(step.array, step.indices, grid)) for step, grid in grids]
        return np.where(np.isnan(logs), -np.inf, logs), *np.divmod(np.concatenate(cells), elements)

    def gathered(logs: Floats, state: Integers, row: Integers, rows: int) -> Floats:
        """The sum of the finite terms and the count of the others: -inf could not be taken out again."""
        parts = np.where(logs > -np.inf, logs, 0), logs == -np.inf
        totals = [_totals(part, row * states + state, rows * states) for part in parts]
        return np.reshape(totals, (2, count, rows, states))

    logs, state, element = entries(own)
    seen = [_places(evaluator, statements[s.span], evaluator.grid(s.rows)) for s in own if s.span]
    places, first, observation = np.unique(np.concatenate(seen), return_index=True, return_inverse=True)
    if any(step.array == summed.pair for step in own) or np.any(element[first][observation] != element):
        raise Error(
            f"each `{sites[0].variable.name}` depends on several elements of "
            f"`{summed.sites[0].variable.name}`, so it has no likelihood of its own",
            own[0].span,
        )
    alone = gathered(logs, state, observation, len(places))
    others = gathered(*entries(s for s in steps if s.array == summed.single), elements)[:, :, element[first]]
    prior, likelihood = (np.where(zeros > 0, -np.inf, finite) for finite, zeros in (others - alone, alone))
    prior += from_neighbours(single, pair).reshape(count, elements, states)[:, element[first]]
    return places, np.logaddexp.reduce(prior + likelihood, axis=-1) - np.logaddexp.reduce(prior, axis=-1)
