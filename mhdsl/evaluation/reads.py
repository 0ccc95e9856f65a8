"""Every read that an expression makes, with the rows at which it really makes it."""

from __future__ import annotations

from collections.abc import Iterator, Set
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from sympy import Expr, Symbol

from mhdsl.algebra.indexed import Choose, Element, Reduction, Operand, symbols_of
from mhdsl.algebra.logic import Present
from mhdsl.algebra.primitive import Where
from mhdsl.evaluation.grid import Grid

if TYPE_CHECKING:
    from mhdsl.evaluation.evaluator import Evaluator


class Read(NamedTuple):
    node: Expr  # a Symbol, an Element or a Choose
    grid: Grid  # the statement's grid, with a first axis for each sum around the read
    active: Any  # broadcasts to the grid


def reads(
    expression: Expr,
    grid: Grid,
    evaluator: Evaluator,
    wanted: Set[Symbol],
    unknown: Set[Symbol] = frozenset(),
) -> Iterator[Read]:
    """Reads that involve the wanted symbols. A condition on the `unknown` ones could go either way."""

    def visit(node: Expr, grid: Grid, active: Any, seen: set[Expr]) -> Iterator[Read]:
        if node in seen or symbols_of(node).isdisjoint(wanted) or isinstance(node, Present):
            return
        seen.add(node)
        parts = node.args
        if node.is_Symbol or isinstance(node, Element | Choose):
            yield Read(node, grid, active)
            parts = parts[1:] if isinstance(node, Element) else parts
        elif (
            isinstance(node, Where)
            and evaluator.is_fixed(parts[0])
            and unknown.isdisjoint(symbols_of(parts[0]))
        ):
            chosen = evaluator.at(parts[0], grid) != 0
            yield from visit(parts[1], grid, active & chosen, set())
            yield from visit(parts[2], grid, active & ~chosen, set())
            parts = parts[:1]
        elif isinstance(node, Reduction):
            low, high, longest = evaluator.span(node, grid)
            values = low + grid.counting(longest)
            used = symbols_of(parts[0]).isdisjoint(symbols_of(parts[3]) & grid.indices.keys())
            # A running total reads each term for some row: there is no need to pair terms with rows.
            limit = np.max(high, initial=-np.inf) if used and not unknown else high
            yield from visit(parts[0], grid.around(parts[1], values), active & (values <= limit), set())
            parts = parts[2:]
        elif isinstance(node, Operand):
            inner = grid
            for index, length in zip(node.bound, node.shape, strict=True):
                inner = inner.around(index, 1 + inner.counting(evaluator.integer(length)))
            yield from visit(parts[0], inner, active, set())
            parts = ()
        for part in parts:
            yield from visit(part, grid, active, seen)

    return visit(expression, grid, np.True_, set())
