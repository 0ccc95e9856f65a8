"""Every read that an expression makes, with the rows at which it really makes it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Set
from typing import Any, NamedTuple, Protocol

import numpy as np
from sympy import Expr, Symbol

from mhdsl.functions.logic import Present
from mhdsl.functions.primitive import Where
from mhdsl.ir.grid import Grid, require_few
from mhdsl.ir.indexed import Choose, Element, Operand, Reduction, symbols_of
from mhdsl.ir.steps import Loop, Rows


class Evaluates(Protocol):
    """What reads and schedules ask of the evaluator, which itself runs schedules."""

    def is_fixed(self, expression: Expr) -> bool: ...
    def integer(self, expression: Expr) -> int: ...
    def shape(self, array: Symbol) -> tuple[int, ...]: ...
    def grid(self, rows: Rows) -> Grid: ...
    def within(self, grid: Grid, loops: Iterable[Loop]) -> Grid: ...
    def at(self, expression: Expr, grid: Grid) -> Any: ...
    def positions(self, array: Symbol, indices: Iterable[Expr], grid: Grid) -> Any: ...
    def span(self, node: Reduction, grid: Grid) -> tuple[Any, Any, int]: ...


class Read(NamedTuple):
    node: Expr
    grid: Grid  # the statement's grid, with a first axis for each sum around the read
    active: Any  # broadcasts to the grid
    certain: bool  # false if a condition on unknowns may prevent it


def reads(
    expression: Expr, grid: Grid, evaluator: Evaluates, wanted: Set[Symbol], active: Any = np.True_
) -> Iterator[Read]:
    """The visits to a Symbol, an Element or a Choose."""
    found = visits(expression, grid, evaluator, wanted, active=active)
    return (visit for visit in found if isinstance(visit.node, Symbol | Element | Choose))


def visits(
    expression: Expr,
    grid: Grid,
    evaluator: Evaluates,
    wanted: Set[Symbol],
    unknown: Set[Symbol] = frozenset(),
    active: Any = np.True_,
) -> Iterator[Read]:
    """Parts that involve the wanted symbols. A condition on the `unknown` ones could go either way."""

    def terms_of(node: Reduction, grid: Grid, active: Any) -> tuple[Grid, Any]:
        """The grid of its terms, and which of them are read."""
        (body, index, start, _), (low, high, longest) = node.args, evaluator.span(node, grid)
        values = low + grid.counting(longest)
        if not unknown and (symbols_of(body) | symbols_of(start)).isdisjoint(grid.indices):
            # Every row reads the same terms, up to some point, so they need not be paired with rows.
            active = values <= np.fmax.reduce(np.ravel(np.where(active, high, -np.inf)), initial=-np.inf)
        elif not longest or np.any(high - low + 1 != longest):
            active = active & (values <= high)
        return grid.around(index, values), active

    def visit(node: Expr, grid: Grid, active: Any, certain: bool, seen: set[Expr]) -> Iterator[Read]:
        """`seen` holds what has been visited at these same rows."""
        if node in seen or symbols_of(node).isdisjoint(wanted) or isinstance(node, Present):
            return
        seen.add(node)
        yield Read(node, grid, active, certain)
        parts = node.args
        if isinstance(node, Element):
            parts = parts[1:]
        elif isinstance(node, Where):
            condition, chosen, otherwise = parts
            if evaluator.is_fixed(condition) and unknown.isdisjoint(symbols_of(condition)):
                holds = evaluator.at(condition, grid) != 0
                yield from visit(chosen, grid, active & holds, certain, set())
                yield from visit(otherwise, grid, active & ~holds, certain, set())
            else:
                yield from visit(chosen, grid, active, False, set())
                yield from visit(otherwise, grid, active, False, set())
            parts = parts[:1]
        elif isinstance(node, Reduction):
            yield from visit(parts[0], *terms_of(node, grid, active), certain, set())
            parts = parts[2:]
        elif isinstance(node, Operand):
            inner = grid
            for index, length in zip(node.bound, node.shape, strict=True):
                inner = inner.around(index, 1 + inner.counting(evaluator.integer(length)))
            require_few(inner.count({*symbols_of(node), *node.bound}))
            yield from visit(parts[0], inner, active, certain, set())
            parts = ()
        for part in parts:
            yield from visit(part, grid, active, certain, seen)

    return visit(expression, grid, active, True, set())
