"""Whether a matrix is A ⊗ B + s I, once its rows are put in some order.

Each factor of an element reads its row and column only through some data, such as `x[i]` and `x[j]`. So it
sorts the rows into kinds, which it cannot tell apart. If the factors make two groups, and every pair of their
kinds is one row, the rows form a grid and the groups are A and B.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import sympy
from sympy import Add, Expr, Mul, S

from mhdsl.functions.primitive import Equal, Where
from mhdsl.ir.array import Array
from mhdsl.ir.grid import Grid
from mhdsl.ir.indexed import Element, Total, new_index, symbols_of
from mhdsl.passes.products import distinct_rows
from mhdsl.passes.workspace import Workspace

ROW, COLUMN = new_index("i"), new_index("j")
BOTH = frozenset((ROW, COLUMN))
MOST_WRITTEN_OUT = 4  # terms of a sum over the inputs of a kernel


class Separated(NamedTuple):
    """The matrix is D (left ⊗ right + noise I) D, where D has one of the `scales` for each row of `left`."""

    left: Array
    right: Array
    noise: Expr
    scales: Array
    cells: Array  # the matrix's row for each row of `left` and of `right`

    def arranged(self, vector: Array) -> Array:
        """D⁻¹ vector, with a row for each row of `left`."""
        return Array(self.cells.shape, lambda i, j: vector.at(self.cells.at(i, j)) / self.scales.at(i))


def separate(body: Expr, size: int, workspace: Workspace) -> Separated | None:
    """The body is the matrix's element at ROW and COLUMN."""
    matrix = _Matrix(size, workspace)
    diagonals = {term: matrix.diagonal(term) for term in matrix.terms(body)}
    others = [term for term, diagonal in diagonals.items() if diagonal is None]
    if len(others) != 1:
        return None
    noise = Add(*(diagonal for diagonal in diagonals.values() if diagonal is not None))
    factors = list(matrix.factors(others[0]))
    kinds = {factor: matrix.kinds(factor) for factor in factors}
    for left, rows, columns in sorted(_grids(kinds, size), key=lambda grid: grid[1].max() + grid[2].max()):
        if not noise.has(ROW) or (noise.is_positive and _is_within(rows, matrix.kinds(noise))):
            first, second = (
                Mul(*(f for f in factors if f in left)),
                Mul(*(f for f in factors if f not in left)),
            )
            return _separated(first, second, noise, rows, columns, workspace)
    return None


def _separated(
    left: Expr, right: Expr, noise: Expr, rows: Any, columns: Any, workspace: Workspace
) -> Separated:
    table = np.empty((rows.max() + 1, columns.max() + 1))
    table[rows, columns] = 1 + np.arange(len(rows))
    (n, m), column = map(S, table.shape), workspace.column(table, integer=True)
    cells = Array((n, m), lambda i, j: Element(column, i, j))
    scale, noise = (sympy.sqrt(noise), S.One) if noise.has(ROW) else (S.One, noise)
    scales = Array((n,), lambda i: scale.xreplace({ROW: cells.at(i, 1)}))

    def of_left(i: Expr, j: Expr) -> Expr:
        return left.xreplace({ROW: cells.at(i, 1), COLUMN: cells.at(j, 1)}) / scales.at(i) / scales.at(j)

    def of_right(i: Expr, j: Expr) -> Expr:
        return right.xreplace({ROW: cells.at(1, i), COLUMN: cells.at(1, j)})

    return Separated(Array((n, n), of_left), Array((m, m), of_right), noise, scales, cells)


def _joined(kinds: Sequence[Any], size: int) -> Any:
    """The kinds that tell apart any two rows that one of these does."""
    return distinct_rows(np.column_stack([np.zeros(size), *kinds]))[1]


def _is_within(fine: Any, coarse: Any) -> bool:
    return bool(_joined([fine, coarse], len(fine)).max() == fine.max())


def _grids(kinds: dict[Expr, Any], size: int) -> Iterator[tuple[list[Expr], Any, Any]]:
    """The factors of A, and the row of A and of B for each row. A factor that is one number goes to A."""
    candidates = list(kinds.values())
    candidates += [_joined([k for k in candidates if not _is_within(own, k)], size) for own in candidates]
    for rows in candidates:
        left = [factor for factor, own in kinds.items() if _is_within(rows, own)]
        columns = _joined([own for factor, own in kinds.items() if factor not in left], size)
        n, m = rows.max() + 1, columns.max() + 1
        if min(n, m) > 1 and n * m == size == _joined([rows, columns], size).max() + 1:
            yield left, rows, columns


class _Matrix:
    def __init__(self, size: int, workspace: Workspace) -> None:
        self.size, self.evaluator = size, workspace.evaluator
        self.counting = 1.0 + np.arange(size)

    def _is_data(self, node: Expr) -> bool:
        """Whether its value needs no more than the row and the column."""
        return self.evaluator.is_fixed(node) and not self.evaluator.has_counters(node, but=BOTH)

    def _values(self, data: Expr, rows: Any, columns: Any) -> Any:
        shape = np.broadcast_shapes(np.shape(rows), np.shape(columns))
        return np.broadcast_to(self.evaluator.at(data, Grid({ROW: rows, COLUMN: columns}, shape)), shape)

    def terms(self, node: Expr) -> list[Expr]:
        """With a common factor multiplied in."""
        if node.is_Add:
            return [term for part in node.args for term in self.terms(part)]
        if isinstance(node, Total) and not self.evaluator.has_counters(node.args[3] - node.args[2]):
            body, index, low, high = node.args
            if (count := self.evaluator.integer(high - low + 1)) <= MOST_WRITTEN_OUT:
                return [body.xreplace({index: low + k}) for k in range(count)]
        common, rest = node.as_independent(*BOTH, as_Add=False)
        return [common * term for term in self.terms(rest)] if common != 1 and not rest.is_Mul else [node]

    def factors(self, term: Expr) -> Iterator[Expr]:
        for factor in Mul.make_args(term):
            if isinstance(factor, sympy.exp):
                yield from (sympy.exp(part) for part in self.terms(factor.args[0]))
            else:
                yield factor

    def diagonal(self, term: Expr) -> Expr | None:
        """The term's element at ROW and ROW, if it is zero off the diagonal."""
        factors = list(Mul.make_args(term))
        for k, factor in enumerate(factors):
            is_choice = isinstance(factor, Where) and factor.args[2] == 0
            test, value = factor.args[:2] if is_choice else (factor, S.One)
            if self._is_identity(test):
                diagonal = Mul(*factors[:k], value, *factors[k + 1 :]).xreplace({COLUMN: ROW})
                return diagonal if self.kinds(diagonal).any() else diagonal.xreplace({ROW: S.One})
        return None

    def _is_identity(self, node: Expr) -> bool:
        if isinstance(node, Equal) and set(node.args) == BOTH:
            return True
        if not (symbols_of(node) >= BOTH and self._is_data(node)):
            return False
        some = (self.counting[:1, None], self.counting[:, None])  # the first row settles most cases
        return all(np.array_equal(self._values(node, i, self.counting), i == self.counting) for i in some)

    def kinds(self, factor: Expr) -> Any:
        return _joined(list(self._keys(factor)), self.size)

    def _keys(self, node: Expr) -> Iterator[Any]:
        """The data through which it reads its row or its column, with a value for each."""
        used = symbols_of(node) & BOTH
        if len(used) == 1 and self._is_data(node):
            yield self._values(node, self.counting, self.counting)
        elif used and isinstance(node, Element) and self._is_data(node):
            values = self._values(node, self.counting[:, None], self.counting)
            yield from (distinct_rows(values)[1], distinct_rows(values.T)[1])
        elif used:
            parts = node.args
            if node.is_Add and self._is_data(node):  # mod(i, m) - mod(j, m) is one flat sum
                own = [Add(*(t for t in parts if symbols_of(t) & BOTH == {index})) for index in BOTH]
                parts = (*own, *(term for term in parts if symbols_of(term) >= BOTH))
            yield from (key for part in parts for key in self._keys(part))
