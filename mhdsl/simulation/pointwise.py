"""Steps that give each observation's log likelihood, or each parameter's log prior."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sympy import Expr, S, Symbol, oo

from mhdsl.errors import Error
from mhdsl.functions.primitive import Less, Where
from mhdsl.ir.evaluator import Evaluator
from mhdsl.ir.grid import Grid
from mhdsl.ir.indexed import Element, LogSumExp, array_and_indices, symbols_of
from mhdsl.ir.steps import Loops, Rows, Step
from mhdsl.model.checked import SampleSite
from mhdsl.passes.joint import Joint, Summed, Term
from mhdsl.passes.marginalise import defined
from mhdsl.passes.workspace import Workspace
from mhdsl.simulation.ancestral import at_first
from mhdsl.simulation.recovery import from_neighbours, from_parameters, loops_over

Integers = NDArray[np.intp]
Indices = tuple[Expr, ...]
LOWEST = -1e308  # SymPy takes any expression to be above -inf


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
        shares = summed.shares.items()
        own = {
            step: _first(t.site) for step, t in shares if t.site in sites and t.kind != "argument" and t.site
        }
        if own and (left := _left_out(workspace, joint, summed, own, found.array)):
            if np.isin(left.places, seen).any():
                raise _entangled(summed, next(iter(own)))
            seen, cells = np.concatenate([seen, left.places]), Rows(left.cells)
            body = cells.reduce(left.rest + left.own, LogSumExp) - cells.reduce(left.rest, LogSumExp)
            workspace.evaluator.define(Step(found.array, left.at, Rows(left.loops), body, accumulates=True))
    return found


def log_prior(joint: Joint, name: str) -> Pointwise:
    """`joint` has not been inlined, so its terms are in the model's own variables."""
    sites = [site for site in joint.model.priors if site.variable.name == name]
    terms = (term for term in joint.terms if term.kind in ("density", "normaliser"))
    return _totals(from_parameters(joint), sites, terms)


def _totals(workspace: Workspace, sites: Sequence[SampleSite], terms: Iterable[Term]) -> Pointwise:
    evaluator, array = workspace.evaluator, workspace.temporary(sites[0].variable.shape)
    bodies: dict[tuple[SampleSite, Rows], Expr] = {(site, site.rows): S.Zero for site in sites}
    for term in terms:
        if term.site in sites and term.site:
            bodies[term.site, term.rows] = bodies.get((term.site, term.rows), S.Zero) + term.body
    for (site, rows), body in bodies.items():
        evaluator.define(Step(array, _first(site), rows, body, site.span, accumulates=True))
    places = [_places(evaluator, array, _first(site), site.rows) for site in sites]
    return Pointwise(evaluator, array, np.unique(np.concatenate(places)))


def _first(site: SampleSite) -> Indices:
    return tuple(at_first(site, index) for index in site.indices)


def _places(evaluator: Evaluator, array: Symbol, indices: Iterable[Expr], rows: Rows) -> Integers:
    grid = evaluator.grid(rows)
    return grid.flat(evaluator.positions(array, indices, grid))


class _LeftOut(NamedTuple):
    """An unknown's table, with one part of its terms at a time taken out."""

    places: Integers  # of the parts, in the flattened array that holds them
    loops: Loops  # over the parts
    at: Indices  # a part's element in that array
    cells: Loops  # over the states of the unknown, and of those that it is given
    own: Expr  # the part's log weight
    rest: Expr  # the log weight that all the rest of the model gives


def _left_out(
    workspace: Workspace, joint: Joint, summed: Summed, parts: Mapping[Step, Indices], holder: Symbol
) -> _LeftOut | None:
    """`parts` says to which element of `holder` each row of some of the table's steps belongs."""
    evaluator, depth = workspace.evaluator, 1 + len(summed.given)
    shape = evaluator.shapes[summed.single]
    cells, others = loops_over(shape[:depth]), workspace.temporary(shape)
    alone, cell = workspace.temporary((*shape[:depth], *evaluator.shapes[holder])), Rows(cells).indices
    places, loops, at, element = _listed(workspace, summed, parts, holder)
    if not places.size:
        return None
    evaluator.define(Step(others, (S.One,) * len(shape), Rows(), S.Zero, accumulates=True))
    for step in (step for step in summed.shares if step.array == summed.single):
        array, indices = (
            (alone, (*step.indices[:depth], *parts[step])) if step in parts else (others, step.indices)
        )
        evaluator.define(Step(array, indices, step.rows, step.body, step.span, accumulates=True))

    # Parts that are -inf could not be taken out of a sum again, so they are counted apart.
    own = defined(Element(alone, *cell, *at))
    is_possible, rest = Less(LOWEST, own), defined(Element(others, *cell, *element))
    if not _are_apart(workspace, loops, element):
        finite, zeros = workspace.temporary(shape), workspace.temporary(shape)
        without = []
        for array, body in (finite, Where(is_possible, own, 0)), (zeros, 1 - is_possible):
            evaluator.define(Step(array, (*cell, *element), Rows(cells + loops), body, accumulates=True))
            without.append(Element(array, *cell, *element) - body)
        rest += Where(Less(0, without[1]), -oo, without[0])
    for ahead in (True, False) if summed.pair else ():
        rest += Element(from_neighbours(workspace, summed, ahead), *cell, *element)
    if summed.message is not None:
        outside = _outside(workspace, joint, summed.message)
        rest += defined(Element(outside, *cell[1:], *element[: len(summed.loops)]))
    return _LeftOut(places, loops, at, cells, own, rest)


def _listed(
    workspace: Workspace, summed: Summed, parts: Mapping[Step, Indices], holder: Symbol
) -> tuple[Integers, Loops, Indices, Indices]:
    """The places of the parts, a loop over them, and in it each one's element and that of the unknown."""
    evaluator, depth = workspace.evaluator, 1 + len(summed.given)
    unknown, found = workspace.temporary(summed.shape), []
    for step, indices in parts.items():
        if step.array == summed.pair:
            raise _entangled(summed, step)
        rows = Rows(step.rows.loops[depth:], step.rows.condition)
        read = _places(evaluator, unknown, step.indices[depth:], rows)
        found.append([_places(evaluator, holder, indices, rows), read])
    places, elements = np.unique(np.concatenate(found, axis=1), axis=1)
    if np.any(np.diff(places) == 0):
        raise _entangled(summed, next(iter(parts)))
    if not places.size:
        return places, (), (), ()
    axes = [
        {
            loop.symbol: 1.0 + along
            for loop, along in zip(loops_over(shape), _unravelled(flat, shape), strict=True)
        }
        for flat, shape in ((places, evaluator.shape(holder)), (elements, evaluator.shape(unknown)))
    ]
    loops, values = workspace.listing(Grid(axes[0] | axes[1], places.shape))
    return places, loops, tuple(values[index] for index in axes[0]), tuple(values[index] for index in axes[1])


def _unravelled(places: Integers, shape: tuple[int, ...]) -> tuple[Integers, ...]:
    return np.unravel_index(places, shape) if shape else ()


def _are_apart(workspace: Workspace, loops: Loops, element: Indices) -> bool:
    """Whether each part has an element of the unknown to itself."""
    grid = workspace.grid(loops)
    elements = np.array([grid.flat(workspace.evaluator.at(index, grid)) for index in element])
    return grid.size == 1 or (bool(element) and np.unique(elements, axis=1).shape[1] == grid.size)


def _outside(workspace: Workspace, joint: Joint, message: Step) -> Symbol:
    """The log weight that the rest of the model gives to each entry of a message."""
    shares = ((summed, step) for summed in joint.summed for step in summed.shares)
    summed, step = next(pair for pair in shares if array_and_indices(pair[1].body)[0] == message.array)
    depth, shape = 1 + len(summed.given), workspace.evaluator.shapes[message.array]
    inner = step.rows.loops[depth:]
    holder = workspace.temporary([loop.high for loop in inner])
    left, outside = (
        _left_out(workspace, joint, summed, {step: Rows(inner).indices}, holder),
        workspace.temporary(shape),
    )
    if left:
        cell = dict(zip(step.indices[:depth], Rows(left.cells).indices, strict=True))
        states = tuple(state.xreplace(cell) for state in step.body.args[1 : 1 + len(shape) - len(inner)])
        read = frozenset().union(*map(symbols_of, states))
        kept = tuple(loop for loop in left.cells if loop.symbol in read)
        body = Rows(tuple(loop for loop in left.cells if loop not in kept)).reduce(left.rest, LogSumExp)
        workspace.evaluator.define(Step(outside, (*states, *left.at), Rows(kept + left.loops), body))
    return outside


def _entangled(summed: Summed, step: Step) -> Error:
    message = f"each row here depends on several elements of `{summed.variable.name}`"
    return Error(f"{message}, so an observation has no likelihood of its own", step.span)
