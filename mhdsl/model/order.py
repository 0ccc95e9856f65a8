"""Whether a model steps along labels that have no order.

Any labels can be told apart, and some can be singled out one by one, as a reference is. What needs an order
is to pair a label with its neighbour, to take a run of labels, or to compute with a label's position.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Set

import numpy as np
import sympy
from sympy import Expr, Symbol

from mhdsl.data.columns import quote, some
from mhdsl.data.dates import readings_of
from mhdsl.errors import DataError, Span
from mhdsl.functions.logic import Floor, Larger, Smaller, is_condition
from mhdsl.functions.primitive import Equal, Less, LessEqual, Where
from mhdsl.ir.grid import Grid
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
from mhdsl.ir.steps import Loop, Rows, loops_of
from mhdsl.model.checked import CheckedModel
from mhdsl.model.labels import MOST_SHOWN

Axis = tuple[Symbol, int]  # an array, and which of its indices


class _Statement:
    def __init__(self, span: Span | None, rows: Rows, *expressions: Expr) -> None:
        self.span, self.rows, self.body = span, rows, sympy.Tuple(rows.condition, *expressions)
        self.parts = list(parts_of(self.body))
        self.sums = [part for part in self.parts if isinstance(part, Reduction)]
        self.operands = [part for part in self.parts if isinstance(part, Operand)]
        self.elements = [loop for operand in self.operands for loop in loops_of(operand)]
        self.loops = [*rows.loops, *(loop for part in self.parts for loop in loops_of(part))]
        self.indices = [
            ((part.args[0], axis), branch)
            for part in self.parts
            if isinstance(part, Element)
            for axis, index in enumerate(part.args[1:])
            for branch in _branches(index)
        ]


def check_order(model: CheckedModel) -> None:
    if model.dataset is None or not model.dataset.unordered:
        return
    statements = [_Statement(step.span, step.rows, step.left, step.body) for step in model.definitions]
    statements += [_Statement(factor.span, factor.rows, factor.body) for factor in model.factors]
    statements += [
        _Statement(site.span, site.element_rows, site.element, site.distribution.dependencies, *site.support)
        for site in model.sites
    ]
    for size in sorted(model.dataset.unordered):
        positions = _Positions(model, size, statements)
        for site in model.sites:
            if site.structure and site.structure.is_increasing and positions.runs_over(site.event[-1].high):
                raise _refusal(model, size, "`ordered` ranks", site.span)
        for statement in positions.stepping():
            raise _refusal(model, size, "this steps along", statement.span)


def _refusal(model: CheckedModel, size: str, action: str, span: Span | None) -> DataError:
    assert model.dataset is not None
    labels, subject = model.dataset.labels[size], f"{action} the labels of `{size}`"
    undated = [label for label in labels if isinstance(label, str) and not readings_of(label)]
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


class _Positions:
    """What stands for a position among one size's labels. `raw[1:J - 1]` may be shifted, in one way."""

    def __init__(self, model: CheckedModel, size: str, statements: list[_Statement]) -> None:
        self.evaluator, self.size, self.statements = model.evaluator, model.variables[size].symbol, statements
        self.count = self.evaluator.integer(self.size)
        self.columns = {variable.symbol for variable in model.variables.values() if variable.labelled == size}
        lengths = {
            (array, axis): length
            for array, shape in self.evaluator.shapes.items()
            for axis, length in enumerate(shape)
        }
        aligned = {axis for s in statements for axis, index in s.indices if self._is_label(index)}
        aligned |= {axis for axis, length in lengths.items() if length == self.size}
        self.axes = aligned | {axis for axis, length in lengths.items() if self.runs_over(length)}
        wholes = [(s, loop.symbol) for s in statements for loop in s.elements if loop.high == self.size]
        # A forest of axes and indices. Position p of a node is position p + shift of its parent.
        self._parents: dict[Hashable, tuple[Hashable, Expr]] = dict.fromkeys(
            [*aligned, *wholes], (self.size, 0)
        )

    def runs_over(self, length: Expr) -> bool:
        return bool(length.as_coeff_Add()[1] == self.size)

    def stepping(self) -> Iterator[_Statement]:
        yield from (s for s in self.statements if self._pairs_neighbours(s) or self._computes(s))
        # Cut c parts label c from label c + 1. It makes a run if it leaves labels together on both sides.
        cuts = {statement: set(self._cuts(statement)) for statement in self.statements}
        singled = (position for statement in self.statements for position in self._singled_out(statement))
        uncut = set(range(1, self.count)).difference(*cuts.values(), *((p - 1, p) for p in singled))
        first, last = min(uncut, default=0), max(uncut, default=0)
        yield from (s for s in self.statements if any(first < cut < last for cut in cuts[s]))

    def _pairs_neighbours(self, statement: _Statement) -> bool:
        """Whether indices tie the same positions together in two ways, or `==` matches them in another."""
        for axis, index in statement.indices:
            shift, rest = index.as_coeff_Add()
            moves = axis in self.axes and not symbols_of(rest) <= {self.size}
            if moves and not self._tie(self._node(statement, rest), axis, shift):
                return True
        for test in (part for part in statement.parts if isinstance(part, Equal)):
            (shift, left), (other_shift, right) = (side.as_coeff_Add() for side in test.args)
            here, there = (self._shift(self._node(statement, side)) for side in (left, right))
            if here is not None and there is not None and here - shift != there - other_shift:
                return True
        return False

    def _computes(self, statement: _Statement) -> bool:
        moving = [index.as_coeff_Add()[1] for axis, index in statement.indices if axis in self.axes]
        rows = {loop.symbol for loop in (*statement.rows.loops, *statement.elements)}
        counters = (rows & set(moving)) | {i for i, _, length in statement.elements if length == self.size}
        computed = [statement.body, *(operand.args[0] for operand in statement.operands)]
        computed += [index for index in moving if not (index.is_Symbol or self._is_in_later_block(index))]
        computed += [index for _, index in statement.indices if index.has(Floor, Larger, Smaller)]
        for total in statement.sums:
            body, index, low, high = total.args
            computed += [low, high]
            if self._is_label(high) or (index in moving and _is_weighted_by(index, body)):
                return True
        for comparison in (part for part in statement.parts if isinstance(part, Equal | Less | LessEqual)):
            # A counter may meet data, as in `j > 1`, or the counter of another row, as in a triangle.
            if not (isinstance(comparison, Equal) or self._is_known(comparison, rows)):
                computed += comparison.args
            elif len(_numbers_in(sympy.Tuple(*comparison.args)) & counters) > 1:
                computed += [side for side in comparison.args if side.as_coeff_Add()[1] not in counters]
        return any(not counters.isdisjoint(_numbers_in(expression)) for expression in computed)

    def _cuts(self, statement: _Statement) -> Iterator[int]:
        """At the ends of a range, and where a comparison with a counter changes."""
        for (counter, low, high), shift, grid in self._loops_over_labels(statement):
            yield from (self.evaluator.integer(end) + shift for end in (low - 1, high) if self._is_known(end))
            for part in statement.parts:
                is_threshold = isinstance(part, Less | LessEqual) and self._is_known(part, {counter})
                if is_threshold and counter in _numbers_in(sympy.Tuple(*part.args)):
                    yield from (np.flatnonzero(np.diff(self.evaluator.at(part, grid))) + 1).tolist()

    def _singled_out(self, statement: _Statement) -> Iterator[int]:
        """As in `a[2]`, the items of `concat([0, 1], raw)`, and the anchors `L[f, f]` of a few factors."""
        for axis, index in statement.indices:
            if symbols_of(index) <= {self.size} and (shift := self._shift(axis)) is not None:
                yield self.evaluator.integer(index) + shift
        for (counter, _, high), shift, grid in self._loops_over_labels(statement):
            for part in statement.parts:
                if isinstance(part, Choose) and symbols_of(part.args[0]) - {self.size} == {counter}:
                    items = self.evaluator.at(part.args[0], grid)
                    yield from (np.flatnonzero((items >= 1) & (items < len(part.args))) + 1).tolist()
                is_diagonal = isinstance(part, Element) and part.args.count(counter) > 1
                if is_diagonal and self._is_known(high) and not self.runs_over(high):
                    yield from range(1 + shift, self.evaluator.integer(high) + 1 + shift)

    def _loops_over_labels(self, statement: _Statement) -> Iterator[tuple[Loop, int, Grid]]:
        """Each with its shift, and with its counter's value at every label."""
        for loop in statement.loops:
            if (shift := self._shift((statement, loop.symbol))) is not None:
                yield loop, shift, Grid().inside(loop.symbol, 1 - shift, self.count - shift)

    def _is_in_later_block(self, index: Expr) -> bool:
        """`concat(a, b)` reads b at `k - J`."""
        offset, counter = index.as_independent(sympy.Dummy, as_Add=True)
        return bool(counter.is_Symbol) and self.size in symbols_of(offset)

    def _is_label(self, index: Expr) -> bool:
        return array_and_indices(index)[0] in self.columns

    def _is_known(self, expression: Expr, counters: Set[Symbol] = frozenset()) -> bool:
        """Whether the data and these counters settle it."""
        arrays = symbols_of(expression) - counters
        return self.evaluator.is_fixed(expression) and all(
            array in self.evaluator.shapes or array in self.evaluator.values for array in arrays
        )

    def _node(self, statement: _Statement, index: Expr) -> Hashable:
        return self.size if self._is_label(index) else (statement, index)

    def _tie(self, node: Hashable, other: Hashable, shift: Expr) -> bool:
        """Make position p of a node position p + shift of another. False if they are tied differently."""
        (root, here), (other_root, there) = self._root(node), self._root(other)
        if root != other_root:
            self._parents[root] = other_root, shift + there - here
        return root != other_root or bool(here == shift + there)

    def _shift(self, node: Hashable) -> int | None:
        """What turns a node's position into a label's, if they are tied."""
        (root, here), (other_root, there) = self._root(node), self._root(self.size)
        return int(here - there) if root == other_root else None

    def _root(self, node: Hashable) -> tuple[Hashable, Expr]:
        total = sympy.S.Zero
        while node in self._parents:
            node, shift = self._parents[node]
            total += shift
        return node, total


def _branches(index: Expr) -> list[Expr]:
    """What an index may be. `max(j - 1, 1)` only keeps it in range, but `min(j, 3)` computes."""
    options = index.args[-2:]
    if isinstance(index, Where | Larger | Smaller) and all(o == 1 or not o.is_number for o in options):
        return [branch for option in options for branch in _branches(option)]
    return [index]


def _numbers_in(expression: Expr) -> set[Symbol]:
    """The symbols that go into arithmetic, and not just into an index, a comparison or a range."""
    if expression.is_Symbol:
        return {expression}
    if isinstance(expression, Reduction):
        return _numbers_in(expression.args[0])
    if isinstance(expression, Choose):
        return _numbers_in(sympy.Tuple(*expression.args[1:]))
    if isinstance(expression, Node | Equal | Less | LessEqual):
        return set()
    return set().union(*map(_numbers_in, expression.args))


def _is_weighted_by(counter: Symbol, term: Expr) -> bool:
    """True of `j * a[j]`, but `j * (a[j] == max(a))` only finds a position."""
    is_found = all(factor == counter or is_condition(factor) for factor in sympy.Mul.make_args(term))
    is_chosen = isinstance(term, Where) and all(a == counter or a.is_number for a in term.args[1:])
    return counter in _numbers_in(term) and not (is_found or is_chosen)
