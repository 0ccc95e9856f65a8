"""Steps that give each observation's log likelihood."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import sympy
from numpy.typing import NDArray
from sympy import Expr, S, Symbol, oo

from mhdsl.errors import Error
from mhdsl.functions import LogAddExp
from mhdsl.functions.primitive import Less, Where
from mhdsl.ir.evaluator import Evaluator
from mhdsl.ir.grid import Grid
from mhdsl.ir.indexed import Element, LogSumExp, array_and_indices, new_index, symbols_of
from mhdsl.ir.steps import Loops, Rows, Step
from mhdsl.model.checked import SampleSite
from mhdsl.passes.joint import Joint, Summed, Term
from mhdsl.passes.marginalise import defined
from mhdsl.passes.workspace import Workspace
from mhdsl.simulation.ancestral import at_first
from mhdsl.simulation.recovery import from_neighbours, from_parameters, loops_over
from mhdsl.simulation.switches import at_both_ends, finite_and_zero, last_early_states, without_own

Integers = NDArray[np.intp]
Indices = tuple[Expr, ...]


class Pointwise(NamedTuple):
    """An array of a variable's shape. A multivariate value has its term at its first element."""

    evaluator: Evaluator  # its steps lead to the array from the parameters
    array: Symbol
    places: Integers  # of the terms, in the flattened array


def log_likelihood(joint: Joint, name: str) -> Pointwise:
    """Where an unknown is summed out, a term is the density of an observation given all the others.

    That is what leave-one-out needs. For a class that has one observation, it is the mixture density.
    """
    sites = [site for site in joint.model.likelihoods if site.variable.name == name]
    workspace = from_parameters(joint)
    found = _totals(workspace, sites, (term for term in joint.terms if term.kind != "argument"))
    seen = np.empty(0, np.intp)
    for summed in joint.summed:
        terms = ((step, term) for step, term in summed.shares.items() if term.kind != "argument")
        own = {step: _first(term.site) for step, term in terms if term.site and term.site in sites}
        if not (own and (parts := _listed(workspace, summed, own, found.array))):
            continue
        if np.isin(parts.places, seen).any():
            raise _entangled(summed, next(iter(own)))
        seen = np.concatenate([seen, parts.places])
        body = _across_switch(workspace, summed, parts)
        if body is None:
            cells, alone, rest = _left_out(workspace, joint, summed, parts)
            body = Rows(cells).reduce(rest + alone, LogSumExp) - Rows(cells).reduce(rest, LogSumExp)
        workspace.evaluator.define(Step(found.array, parts.at, Rows(parts.loops), body, accumulates=True))
    return found


def first_places(evaluator: Evaluator, sites: Sequence[SampleSite]) -> Integers:
    """At which the values of these statements begin, in their variable's flattened array."""
    places = [_places(evaluator, site.variable.symbol, _first(site), site.rows) for site in sites]
    return np.unique(np.concatenate(places))


def _totals(workspace: Workspace, sites: Sequence[SampleSite], terms: Iterable[Term]) -> Pointwise:
    evaluator, array = workspace.evaluator, workspace.temporary(sites[0].variable.shape)
    bodies: dict[tuple[SampleSite, Rows], Expr] = {(site, site.rows): S.Zero for site in sites}
    for term in terms:
        if term.site in sites and term.site:
            bodies[term.site, term.rows] = bodies.get((term.site, term.rows), S.Zero) + term.body
    for (site, rows), body in bodies.items():
        evaluator.define(Step(array, _first(site), rows, body, site.span, accumulates=True))
    return Pointwise(evaluator, array, first_places(evaluator, sites))


def _first(site: SampleSite) -> Indices:
    return tuple(at_first(site, index) for index in site.indices)


def _places(evaluator: Evaluator, array: Symbol, indices: Iterable[Expr], rows: Rows) -> Integers:
    grid = evaluator.grid(rows)
    return grid.flat(evaluator.positions(array, indices, grid))


class _Parts(NamedTuple):
    """Some steps of an unknown's table, in parts that are to be left out one at a time: its observations."""

    steps: Mapping[Step, Indices]  # each with the element of `holder` that its row is a part of
    holder: Symbol
    places: Integers  # of the parts, in the flattened holder
    loops: Loops  # over the parts
    at: Indices  # a part's element of the holder
    element: Indices  # and of the unknown


def _listed(
    workspace: Workspace, summed: Summed, steps: Mapping[Step, Indices], holder: Symbol
) -> _Parts | None:
    """None if the steps have no rows."""
    evaluator, depth = workspace.evaluator, 1 + len(summed.given)
    unknown, found = workspace.temporary(summed.shape), []
    for step, indices in steps.items():
        if step.array == summed.pair:
            raise _entangled(summed, step)
        rows = _own_rows(summed, step)
        found.append(
            [
                _places(evaluator, holder, indices, rows),
                _places(evaluator, unknown, step.indices[depth:], rows),
            ]
        )
    places, elements = np.unique(np.concatenate(found, axis=1), axis=1)
    if np.any(np.diff(places) == 0):
        raise _entangled(summed, next(iter(steps)))
    if not places.size:
        return None
    at, element = (
        _unravelled(places, evaluator.shape(holder)),
        _unravelled(elements, evaluator.shape(unknown)),
    )
    loops, values = workspace.listing(Grid(at | element, places.shape))
    return _Parts(steps, holder, places, loops, tuple(map(values.get, at)), tuple(map(values.get, element)))


def _own_rows(summed: Summed, step: Step) -> Rows:
    """Without the loops over states."""
    return Rows(step.rows.loops[1 + len(summed.given) :], step.rows.condition)


def _divided(
    workspace: Workspace,
    summed: Summed,
    parts: _Parts,
    states: Sequence[Expr],
    change: Callable[[Step], Step],
) -> tuple[Symbol, Symbol]:
    """The table of each part alone, from its steps as changed for so many states; and of the others."""
    evaluator, shape = workspace.evaluator, workspace.evaluator.shapes[summed.single]
    alone, others = (
        workspace.temporary((*states, *evaluator.shapes[parts.holder])),
        workspace.temporary(shape),
    )
    evaluator.define(Step(others, (S.One,) * len(shape), Rows(), S.Zero, accumulates=True))
    for step in (step for step in summed.shares if step.array == summed.single):
        if step in parts.steps:
            indices = (*step.indices[: len(states)], *parts.steps[step])
            evaluator.define(replace(change(step), array=alone, indices=indices))
        else:
            evaluator.define(replace(step, array=others))
    return alone, others


def _left_out(workspace: Workspace, joint: Joint, summed: Summed, parts: _Parts) -> tuple[Loops, Expr, Expr]:
    """Loops over the table's states, and in them a part's log weight and that of the rest of the model."""
    evaluator, element = workspace.evaluator, parts.element
    shape = evaluator.shapes[summed.single]
    states = shape[: 1 + len(summed.given)]
    cells, (alone, others) = loops_over(states), _divided(workspace, summed, parts, states, lambda step: step)
    cell = Rows(cells).indices
    own, rest = defined(Element(alone, *cell, *parts.at)), defined(Element(others, *cell, *element))
    if not _are_apart(workspace, parts.loops, element):
        without = []
        for body in finite_and_zero(own):
            total = workspace.temporary(shape)
            evaluator.define(
                Step(total, (*cell, *element), Rows(cells + parts.loops), body, accumulates=True)
            )
            without.append(Element(total, *cell, *element) - body)
        rest += Where(Less(0, without[1]), -oo, without[0])
    for ahead in (True, False) if summed.pair else ():
        rest += from_neighbours(workspace, summed, ahead)(*cell, *element)
    if summed.message is not None:
        outside = _outside(workspace, joint, summed.message)
        rest += defined(Element(outside, *cell[1:], *element[: len(summed.loops)]))
    return cells, own, rest


def _across_switch(workspace: Workspace, summed: Summed, parts: _Parts) -> Expr | None:
    """A part's log density given the rest, if the unknown is a single one that only switches the parts."""
    evaluator = workspace.evaluator
    if summed.shape or summed.given:
        return None
    numbers = {
        step: np.searchsorted(
            parts.places, _places(evaluator, parts.holder, indices, _own_rows(summed, step))
        )
        for step, indices in parts.steps.items()
    }
    if (states := last_early_states(evaluator, numbers, len(parts.places))) is None:
        return None
    alone, others = _divided(workspace, summed, parts, [S(2)], at_both_ends)
    own = defined(Element(alone, 1, *parts.at)), defined(Element(alone, 2, *parts.at))
    last = Element(
        workspace.column(states.reshape(workspace.grid(parts.loops).shape), integer=True),
        *Rows(parts.loops).indices,
    )
    width = evaluator.integer(summed.width)
    early, late = without_own(workspace, own, last, parts.loops, lambda k: defined(Element(others, k)), width)
    return LogAddExp(early + own[0], late + own[1]) - LogAddExp(early, late)


def _unravelled(places: Integers, shape: tuple[int, ...]) -> dict[Symbol, Integers]:
    """A new index for each axis, with its value at each place."""
    return {new_index("i"): at + 1 for at in (np.unravel_index(places, shape) if shape else ())}


def _are_apart(workspace: Workspace, loops: Loops, element: Indices) -> bool:
    """Whether each part has an element of the unknown to itself."""
    grid = workspace.grid(loops)
    elements = np.array([grid.flat(workspace.evaluator.at(index, grid)) for index in element])
    return grid.size == 1 or (bool(element) and np.unique(elements, axis=1).shape[1] == grid.size)


def _outside(workspace: Workspace, joint: Joint, message: Step) -> Symbol:
    """The log weight that the rest of the model gives to each entry of a message."""
    shares = ((summed, step) for summed in joint.summed for step in summed.shares)
    summed, step = next(pair for pair in shares if array_and_indices(pair[1].body)[0] == message.array)
    shape, inner = workspace.evaluator.shapes[message.array], _own_rows(summed, step)
    holder, outside = workspace.temporary([loop.high for loop in inner.loops]), workspace.temporary(shape)
    if parts := _listed(workspace, summed, {step: inner.indices}, holder):
        cells, _, rest = _left_out(workspace, joint, summed, parts)
        cell = dict(zip(step.indices, Rows(cells).indices, strict=False))
        states = sympy.Tuple(*array_and_indices(step.body)[1][: len(shape) - len(inner.loops)]).xreplace(cell)
        kept = tuple(loop for loop in cells if loop.symbol in symbols_of(states))
        body = Rows(tuple(loop for loop in cells if loop not in kept)).reduce(rest, LogSumExp)
        workspace.evaluator.define(Step(outside, (*states, *parts.at), Rows(kept + parts.loops), body))
    return outside


def _entangled(summed: Summed, step: Step) -> Error:
    message = f"each row here depends on several elements of `{summed.variable.name}`"
    return Error(f"{message}, so an observation has no likelihood of its own", step.span)
