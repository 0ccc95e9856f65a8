"""The jumps and readings of every subject, in the order in which the solver meets them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sympy import Expr, S, Symbol

from mhdsl.errors import Span
from mhdsl.functions.primitive import Where
from mhdsl.ir.evaluator import Evaluator
from mhdsl.ir.grid import Grid
from mhdsl.ir.indexed import Element, Node, array_and_indices, new_index
from mhdsl.ir.steps import Loop, Rows, Step
from mhdsl.model.checked import CheckedModel
from mhdsl.model.equations.parts import LAST_RANK, TABLE_RANK

Floats = NDArray[np.float64]


class Events(NamedTuple):
    """Some readings, or the jumps of one statement. The arrays and the grid have a row for each."""

    subjects: Floats  # from 1
    targets: Floats  # as in `numerics.solver.events`
    times: Floats  # NaN if unknown
    ranks: Floats
    grid: Grid
    time: Expr
    amount: Expr
    span: Span | None


def are_jumps(amount: Expr, grid: Grid, evaluator: Evaluator) -> Any:
    """False at the rows where the data make the amount 0, or leave it missing."""

    def zero_and_missing(node: Expr) -> tuple[Any, Any]:
        if evaluator.is_fixed(node):
            values = evaluator.at(node, grid)
            return values == 0, np.isnan(values)
        array, indices = array_and_indices(node)
        match evaluator.steps.get(array, ()):
            case [step] if step.whole:
                return zero_and_missing(step.body.xreplace(dict(zip(step.indices, indices, strict=True))))
        if isinstance(node, Node) or not node.args:
            return np.False_, np.False_
        zeros, missing = (
            np.array(np.broadcast_arrays(*x)) for x in zip(*map(zero_and_missing, node.args), strict=True)
        )
        if isinstance(node, Where) and evaluator.is_fixed(node.args[0]):
            return np.where(zeros[0], zeros[2], zeros[1]), missing[0] | np.where(
                zeros[0], missing[2], missing[1]
            )
        return zeros.any(0) if node.is_Mul else zeros.all(0) & node.is_Add, missing.any(0)

    return ~np.logical_or(*zero_and_missing(amount))


class Schedule:
    """The operands of a `Solution` that describe its events."""

    def __init__(self, model: CheckedModel, events: Sequence[Events], subjects: int) -> None:
        self.model, self.events = model, events
        who, targets, times, ranks = (np.concatenate([each[k] for each in events]) for k in range(4))
        # A reading includes the jumps of its instant, but for those in later rows of its own table.
        tables, is_jump = ranks // TABLE_RANK, targets < 0
        ranks = np.where(is_jump & ((ranks == LAST_RANK) | ~np.isin(tables, tables[~is_jump])), 0, ranks)
        order = np.lexsort([~is_jump, ranks, np.zeros_like(times) if np.isnan(times).any() else times, who])
        # For each of the lists of events, their places in that order, from 1.
        self.places = np.split(np.argsort(order) + 1, np.cumsum([len(each.times) for each in events]))[:-1]
        self.count = len(order)
        self.targets = model.constant("targets", targets[order])
        self.firsts = model.constant("firsts", np.searchsorted(who[order], np.arange(subjects + 1) + 1))
        self.times = self._column("times", [each.time for each in events], times[order])
        amounts = np.concatenate([known(each.amount, each.grid, model.evaluator) for each in events])
        self.amounts = self._column("amounts", [each.amount for each in events], amounts[order])

    def _column(self, name: str, values: Sequence[Expr], settled: Floats) -> Symbol:
        """What the data settle is copied, and each statement computes the rest."""
        model, is_open = self.model, np.isnan(settled)
        given = model.constant(name, settled)
        if not is_open.any():
            return given
        array, row = model.helper(name, S(self.count), varies=True), new_index("r")

        def define(places: NDArray[np.intp], value: Expr, span: Span | None) -> None:
            place = Element(model.constant("places", places, integer=True), row)
            model.define(Step(array, (place,), Rows((Loop(row, S.One, S(len(places))),)), value, span))

        if not is_open.all():
            copied = Element(model.constant(name, settled[~is_open]), row)
            define(np.flatnonzero(~is_open) + 1, copied, self.events[0].span)
        for each, value, places in zip(self.events, values, self.places, strict=True):
            if (chosen := np.flatnonzero(is_open[places - 1])).size:
                define(places[chosen], value.xreplace(listed(model, each.grid.take(chosen), row)), each.span)
        return array


def spans_of(starts: Floats, readings: Sequence[Events]) -> Floats:
    """Each subject's first and last known times, or NaN."""
    low, high = starts.copy(), starts.copy()
    for each in readings:
        np.fmin.at(low, each.subjects.astype(int) - 1, each.times)
        np.fmax.at(high, each.subjects.astype(int) - 1, each.times)
    return np.column_stack([low, high])


def listed(model: CheckedModel, grid: Grid, row: Symbol) -> dict[Symbol, Expr]:
    """Each counter of a flat grid, in terms of the row."""
    return {k: Element(model.constant("rows", at, integer=True), row) for k, at in grid.indices.items()}


def known(value: Expr, grid: Grid, evaluator: Evaluator) -> Floats:
    """At each row; NaN if it depends on parameters."""
    return grid.flat(evaluator.at(value, grid) if evaluator.is_fixed(value) else np.nan)
