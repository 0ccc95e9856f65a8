"""Simulate `~` statements in NumPy, each after everything that it reads.

This needs no compiling, so it suits a few draws. `forwards` prepares the statements for many.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial

import numpy as np
import sympy
from numpy.typing import NDArray
from sympy import Expr, S, Symbol

from mhdsl.ir.evaluator import Evaluator
from mhdsl.ir.grid import DRAW, Grid
from mhdsl.ir.indexed import array_and_indices
from mhdsl.ir.steps import Step
from mhdsl.model.checked import CheckedModel, SampleSite
from mhdsl.model.distributions import JointPart, Named, Truncated
from mhdsl.model.scope import located
from mhdsl.simulation.distributions import Floats, Sampler
from mhdsl.simulation.vectors import sample_event, sample_joint


def can_simulate(site: SampleSite) -> bool:
    """False for a density that is improper, or is taken as given."""
    distribution = site.distribution
    if distribution.name == "Flat":
        is_bounded = not any(end.is_infinite for end in distribution.support)
        return is_bounded and isinstance(distribution, Truncated)
    if isinstance(distribution, JointPart) and distribution.change.inverse(distribution.variables) is None:
        return False
    return all(
        part.normalised and not (isinstance(part, Named) and part.shape and not part.family.simulate)
        for part in distribution.nested()
    )


def simulate(
    model: CheckedModel,
    sites: Collection[SampleSite],
    count: int,
    generator: np.random.Generator,
    given: Mapping[Symbol, Floats],
) -> Evaluator:
    """A branch with `count` draws, in which the variables of these statements have been simulated.

    Elements of `given` that are not NaN are kept, and a vector is given whole or not at all. A parameter that
    is neither given nor simulated is NaN, as is whatever depends on it. Data that is not given is simulated
    afresh wherever a statement covers it.
    """
    base = model.evaluator
    chosen = sorted(sites, key=lambda site: site.span.start)
    observed = {site.variable.symbol for site in chosen if site.observed} - base.varying
    evaluator = base.forgetting(observed).branch(count)
    for symbol in dict.fromkeys(site.variable.symbol for site in chosen):
        start = given.get(symbol, uncovered_data(base, symbol, chosen) if symbol in observed else np.nan)
        evaluator.initial[symbol] = np.full((count, *base.shape(symbol)), start, float)
    for symbol in {*given, *(site.variable.symbol for site in model.priors)} - evaluator.initial.keys():
        values = given[symbol] if symbol in given else np.full((count, *base.shape(symbol)), np.nan)
        place = evaluator.initial if symbol in evaluator.steps else evaluator.values
        place[symbol] = np.asarray(values, float)
    sampler = Sampler(evaluator, generator)
    for site in chosen:
        step = drawing_step(site, narrowed=not observed)
        for rows in step.rows, site.rows:  # remembered now, since the data as it is settles them
            base.grid(rows)
        evaluator.define(step)
        evaluator.sources[step] = partial(drawn, sampler, site, not observed)
    for site in chosen:  # now and in order, so that a seed fixes the result
        evaluator.array(site.variable.symbol)
    return evaluator


def places(evaluator: Evaluator, site: SampleSite, where: Expr = S.One) -> NDArray[np.intp]:
    """Of the elements that a statement covers, in the flattened array."""
    grid = evaluator.grid(site.element_rows.where(where))
    return grid.flat(evaluator.positions(site.variable.symbol, site.indices, grid))


def covered(evaluator: Evaluator, sites: Sequence[SampleSite]) -> NDArray[np.bool_]:
    """Which elements of their variable some statements give."""
    found = np.zeros(evaluator.shape(sites[0].variable.symbol), bool)
    for site in sites:
        found.flat[places(evaluator, site)] = True
    return found


def uncovered_data(evaluator: Evaluator, symbol: Symbol, sites: Iterable[SampleSite]) -> Floats:
    """With NaN wherever one of the statements covers it."""
    own = [site for site in sites if site.variable.symbol == symbol]
    return np.where(covered(evaluator, own), np.nan, evaluator.array(symbol))


def at_first(site: SampleSite, expression: Expr) -> Expr:
    """At the element with which each row's value begins."""
    return expression.xreplace({loop.symbol: loop.low for loop in site.event})


def drawing_step(site: SampleSite, narrowed: bool) -> Step:
    """A step that reads whatever is needed to draw an element, or the whole value that it is part of."""
    inputs = sympy.Tuple(site.distribution.dependencies, *(site.support if narrowed else ()))
    if site.event and not site.distribution.shape:
        inputs = sympy.Tuple(*(site.along_event(part).operand() for part in (*inputs[0], *inputs[1:])))
    return Step(site.variable.symbol, site.indices, site.element_rows, inputs, site.span)


def drawn(sampler: Sampler, site: SampleSite, narrowed: bool, evaluator: Evaluator, grid: Grid) -> Floats:
    """What takes the place of that step's body."""
    known = _current(evaluator, site, grid)
    if not grid.size or not np.isnan(known).any():
        return known
    with located(site.span):
        if isinstance(site.distribution, JointPart):
            values = sample_joint(sampler, site.distribution, grid)
            for position, element in enumerate(site.distribution.elements):
                _fill(evaluator, element, grid, values[..., position])
        elif site.event:
            _fill_events(sampler, site, grid)
        else:
            # Observations may have narrowed a parameter's support below its distribution's.
            bounds = site.support if narrowed else site.distribution.support
            values = sampler.within(site.distribution, bounds, grid)
            return np.where(np.isnan(known), values, known)
    return _current(evaluator, site, grid)


def _current(evaluator: Evaluator, site: SampleSite, grid: Grid) -> Floats:
    """Read afresh, since the grid may remember gaps that have now been filled."""
    return np.asarray(evaluator.at(site.element, Grid(grid.indices, grid.shape)))


def _fill_events(sampler: Sampler, site: SampleSite, elements: Grid) -> None:
    evaluator = sampler.evaluator
    rows = evaluator.grid(site.rows).for_draws(evaluator.draws)
    if elements.size < sampler.along_event(site, rows).size:  # one element of a recurrence
        rows = Grid({index: elements.indices[index] for index in rows.indices}, elements.shape)
    elements = sampler.along_event(site, rows)
    _fill(evaluator, site.element, elements, sample_event(sampler, site, rows).reshape(elements.shape))


def _fill(evaluator: Evaluator, element: Expr, grid: Grid, values: Floats) -> None:
    """Write values ahead of the steps that would ask for them, wherever none is known."""
    symbol, indices = array_and_indices(element)
    array = evaluator.values.get(symbol, evaluator.initial[symbol])
    flat = array.reshape(len(array), -1)
    draws, positions = grid.indices[DRAW], evaluator.positions(symbol, indices, grid)
    where = tuple(np.broadcast_arrays(draws, positions, values)[:2])
    flat[where] = np.where(np.isnan(flat[where]), values, flat[where])
