"""Whether a model steps along labels that have no order.

Any labels can be told apart, and one of them can be singled out, as a reference is. What needs an order is to
pair a label with its neighbour, to take a run of labels, or to compute with a label's position.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Set
from typing import NamedTuple

import numpy as np
import sympy
from sympy import Expr, Symbol

from mhdsl.data.columns import quote, some
from mhdsl.data.dates import days_of
from mhdsl.errors import DataError, Span
from mhdsl.functions.primitive import Equal, Less, LessEqual
from mhdsl.ir.indexed import (
    Choose,
    Element,
    Node,
    Operand,
    Reduction,
    array_and_indices,
    parts_of,
    symbols_of,
)
from mhdsl.ir.steps import Loop
from mhdsl.model.checked import CheckedModel
from mhdsl.model.labels import MOST_SHOWN

Axis = tuple[Symbol, int]  # an array, and which of its indices


class Statement(NamedTuple):
    span: Span | None
    loops: tuple[Loop, ...]
    body: Expr


def check_order(model: CheckedModel) -> None:
    if model.dataset is None or not model.dataset.unordered:
        return
    statements = [Statement(s.span, s.rows.loops, sympy.Tuple(s.left, s.body)) for s in model.definitions]
    statements += [Statement(factor.span, factor.rows.loops, factor.body) for factor in model.factors]
    for site in model.sites:
        body = sympy.Tuple(site.element, site.distribution.dependencies, *site.support)
        statements.append(Statement(site.span, site.element_rows.loops, body))
    for size in sorted(model.dataset.unordered):
        steps = _Steps(model, size, statements)
        for site in model.sites:
            if site.structure and site.structure.is_increasing and steps.runs_over(site.event[-1].high):
                raise _refusal(model, size, "`ordered` ranks", site.span)
        for statement in statements:
            if steps.are_taken_in(statement):
                raise _refusal(model, size, "this steps along", statement.span)


def _refusal(model: CheckedModel, size: str, action: str, span: Span | None) -> DataError:
    assert model.dataset is not None
    labels, subject = model.dataset.labels[size], f"{action} the labels of `{size}`"
    undated = [label for label in labels if isinstance(label, str) and days_of([label]) is None]
    if not undated:
        hint = "new labels go after those of the fit; to predict between them, fit with a row for each label"
        return DataError(f"{subject}, which are out of order: {some(labels, 20)}", span, hint)
    if len(undated) < len(labels) / 2:
        return DataError(f"{subject}, which have no order, as {quote(undated[0])} is not a date", span)
    name = next((v.name for v in model.variables.values() if v.labelled == size), "")
    rows = model.dataset.values.get(name, np.empty(0))
    seen = [labels[int(position) - 1] for position in rows[~np.isnan(rows)]]
    listed = [quote(label) for label in dict.fromkeys([*seen, *labels])]
    shown = ", ".join(listed if len(listed) <= MOST_SHOWN else [*listed[:3], "..."])
    hint = f"list them in order in the `data` line, as in `in {size} = [{shown}]`; or use numbers or dates"
    return DataError(f"{subject}, which are text with no stated order", span, hint)


def _indices(body: Expr) -> Iterator[tuple[Axis, Expr]]:
    for part in parts_of(body):
        if isinstance(part, Element):
            yield from (((part.args[0], axis), index) for axis, index in enumerate(part.args[1:]))


class _Steps:
    """Steps along one size. An array such as `raw[1:J - 1]` may be shifted against the labels, in one way."""

    def __init__(self, model: CheckedModel, size: str, statements: list[Statement]) -> None:
        self.evaluator, self.size = model.evaluator, model.variables[size].symbol
        self.columns = {variable.symbol for variable in model.variables.values() if variable.labelled == size}
        lengths = {
            (array, axis): length
            for array, shape in self.evaluator.shapes.items()
            for axis, length in enumerate(shape)
        }
        indices = (pair for statement in statements for pair in _indices(statement.body))
        self.aligned = {axis for axis, index in indices if self._is_label(index)}
        self.aligned |= {axis for axis, length in lengths.items() if length == self.size}
        self.axes = self.aligned | {axis for axis, length in lengths.items() if self.runs_over(length)}
        # A forest of axes and indices. Position p of a node is position p + shift of its parent.
        self._parents: dict[Hashable, tuple[Hashable, Expr]] = dict.fromkeys(self.aligned, (self.size, 0))

    def runs_over(self, length: Expr) -> bool:
        return bool(length.as_coeff_Add()[1] == self.size)

    def are_taken_in(self, statement: Statement) -> bool:
        sums = [Loop(*part.args[1:]) for part in parts_of(statement.body) if isinstance(part, Reduction)]
        loops = {loop.symbol: loop for loop in (*statement.loops, *sums)}
        moving = []
        for axis, index in _indices(statement.body):
            shift, rest = index.as_coeff_Add()
            if axis in self.axes and not symbols_of(rest) <= {self.size}:
                node = self.size if self._is_label(rest) else (statement, rest)
                is_run = axis in self.aligned and rest in loops and self._is_short(loops[rest])
                if is_run or not self._tie(node, axis, shift):
                    return True
                moving.append(rest)
        operands = [part for part in parts_of(statement.body) if isinstance(part, Operand)]
        rows = {loop.symbol for loop in statement.loops}.union(*(operand.bound for operand in operands))
        counters = rows & set(moving)
        for operand in operands:
            counters |= {
                i for i, length in zip(operand.bound, operand.shape, strict=True) if length == self.size
            }
        computed = [statement.body, *(operand.args[0] for operand in operands)]
        computed += [index for index in moving if not index.is_Symbol]
        known = rows | self.evaluator.values.keys()
        return any(self._is_label(loop.high) for loop in sums) or any(
            _computes_with(counters, expression, known) for expression in computed
        )

    def _is_label(self, index: Expr) -> bool:
        return array_and_indices(index)[0] in self.columns

    def _is_short(self, loop: Loop) -> bool:
        """Whether a loop leaves out more than one label."""
        left_out = self.size - (loop.high - loop.low + 1)
        return symbols_of(left_out) <= {self.size} and self.evaluator.integer(left_out) > 1

    def _tie(self, node: Hashable, other: Hashable, shift: Expr) -> bool:
        """Make position p of a node position p + shift of another. False if they are tied differently."""
        (root, here), (other_root, there) = self._root(node), self._root(other)
        if root != other_root:
            self._parents[root] = other_root, shift + there - here
        return root != other_root or bool(here == shift + there)

    def _root(self, node: Hashable) -> tuple[Hashable, Expr]:
        total = sympy.S.Zero
        while node in self._parents:
            node, shift = self._parents[node]
            total += shift
        return node, total


def _computes_with(counters: Set[Symbol], expression: Expr, known: Set[Symbol]) -> bool:
    """A counter may index, be tested for equality, and be compared with what is `known`, as in `j > 1`."""
    is_read = isinstance(expression, Node) and not isinstance(expression, Choose | Reduction)
    if counters.isdisjoint(symbols_of(expression)) or is_read or isinstance(expression, Equal):
        return False
    if isinstance(expression, Less | LessEqual) and symbols_of(expression) <= known:
        return False
    parts = expression.args[1:] if isinstance(expression, Choose) else expression.args
    return expression in counters or any(_computes_with(counters, part, known) for part in parts)
