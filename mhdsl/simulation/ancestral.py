"""Simulate `~` statements, each after everything that it reads."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

import numpy as np
import sympy
from sympy import Symbol

from mhdsl.algebra.indexed import array_and_indices
from mhdsl.algebra.steps import Step
from mhdsl.evaluation.evaluator import Evaluator
from mhdsl.evaluation.grid import DRAW, Grid
from mhdsl.model.checked import CheckedModel, Draw
from mhdsl.model.laws import Family, JointPart, Truncated
from mhdsl.model.scope import located
from mhdsl.simulation.laws import Floats, Sampler
from mhdsl.simulation.vectors import along_event, completed, sample_event, sample_joint


def can_simulate(draw: Draw) -> bool:
    """False for a density that is improper, or is taken as given."""
    law = draw.law
    if law.name == "Flat":
        return isinstance(law, Truncated) and not any(end.is_infinite for end in law.support)
    if isinstance(law, JointPart) and law.change.inverse(law.variables) is None:
        return False
    return all(
        part.normalised and not (isinstance(part, Family) and part.shape and not part.distribution.simulate)
        for part in law.all_laws()
    )


def simulate(
    model: CheckedModel,
    draws: Collection[Draw],
    count: int,
    generator: np.random.Generator,
    given: Mapping[Symbol, Any],
) -> Evaluator:
    """A branch with `count` draws, in which the variables of these statements have been simulated.

    Elements of `given` that are not NaN are kept. A parameter that is neither given nor simulated is NaN, as
    is whatever depends on it. Data that is not given is simulated afresh wherever a statement covers it.
    """
    base = model.evaluator
    chosen = sorted(draws, key=lambda draw: draw.span.start)
    observed = {draw.variable.symbol for draw in chosen if draw.observed} - base.varying
    evaluator = base.forgetting(observed).branch(count)
    for symbol in dict.fromkeys(draw.variable.symbol for draw in chosen):
        start = given.get(symbol, _inputs(base, symbol, chosen) if symbol in observed else np.nan)
        evaluator.initial[symbol] = np.full((count, *base.shape(symbol)), start, float)
    for symbol in {*given, *(draw.variable.symbol for draw in model.priors)} - evaluator.initial.keys():
        values = given[symbol] if symbol in given else np.full((count, *base.shape(symbol)), np.nan)
        place = evaluator.initial if symbol in evaluator.steps else evaluator.values
        place[symbol] = np.asarray(values, float)
    sampler = Sampler(evaluator, generator)
    for draw in chosen:
        step = _step(draw, narrowed=not observed)
        base.grid(step.rows), base.grid(draw.rows)  # which rows there are is settled by the data as it is
        evaluator.define(step)
        evaluator.sources[step] = partial(_source, sampler, draw, not observed)
    for draw in chosen:  # now and in order, so that a seed fixes the result
        evaluator.array(draw.variable.symbol)
    return evaluator


def _inputs(evaluator: Evaluator, symbol: Symbol, draws: list[Draw]) -> Floats:
    """Data, with NaN wherever one of the statements covers it."""
    values = evaluator.array(symbol).copy()
    for draw in draws:
        if draw.variable.symbol == symbol:
            grid = evaluator.grid(draw.element_rows)
            values.flat[grid.flat(evaluator.positions(symbol, draw.indices, grid))] = np.nan
    return values


def _step(draw: Draw, narrowed: bool) -> Step:
    """A step that reads whatever is needed to draw an element, or the whole value that it is part of."""
    inputs = sympy.Tuple(draw.law.dependencies, *(draw.support if narrowed else ()))
    if draw.event and not draw.law.shape:
        inputs = sympy.Tuple(*(draw.along_event(part).operand() for part in (*inputs[0], *inputs[1:])))
    return Step(draw.variable.symbol, draw.indices, draw.element_rows, inputs, draw.span)


def _source(sampler: Sampler, draw: Draw, narrowed: bool, evaluator: Evaluator, grid: Grid) -> Any:
    known = evaluator.at(draw.element, Grid(grid.indices, grid.shape))
    if not grid.size or not np.isnan(known).any():
        return known
    with located(draw.span):
        if isinstance(draw.law, JointPart):
            values = sample_joint(sampler, draw.law, grid)
            for position, element in enumerate(draw.law.elements):
                _fill(evaluator, element, grid, values[..., position])
        elif draw.event:
            _fill_events(sampler, draw, grid)
        else:
            # Observations may have narrowed a parameter's support below its law's.
            values = sampler.within(draw.law, draw.support if narrowed else draw.law.support, grid)
            return np.where(np.isnan(known), values, known)
    return evaluator.at(draw.element, Grid(grid.indices, grid.shape))


def _fill_events(sampler: Sampler, draw: Draw, elements: Grid) -> None:
    evaluator = sampler.evaluator
    rows = evaluator.grid(draw.rows).for_draws(evaluator.draws)
    if elements.size < along_event(sampler, draw, rows).size:  # one element of a recurrence
        rows = Grid({index: elements.indices[index] for index in rows.indices}, elements.shape)
    elements = along_event(sampler, draw, rows)
    values = sample_event(sampler, draw, rows)
    known = sampler.at(draw.element, elements).reshape(rows.size, -1)
    gaps = np.isnan(known)
    if (partly := np.flatnonzero(gaps.any(-1) & ~gaps.all(-1))).size:
        values = values.reshape(known.shape)
        values[partly] = completed(sampler, draw, rows.take(partly), known[partly])
    _fill(evaluator, draw.element, elements, values.reshape(elements.shape))


def _fill(evaluator: Evaluator, element: sympy.Expr, grid: Grid, values: Floats) -> None:
    """Write values ahead of the steps that would ask for them, wherever none is known."""
    symbol, indices = array_and_indices(element)
    array = evaluator.values.get(symbol, evaluator.initial[symbol])
    flat = array.reshape(len(array), -1)
    where = tuple(
        np.broadcast_arrays(grid.indices[DRAW], evaluator.positions(symbol, indices, grid), values)[:2]
    )
    flat[where] = np.where(np.isnan(flat[where]), values, flat[where])
