"""An array as a shape and a rule that gives the scalar expression of any element."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache

import sympy
from sympy import Expr, S, Symbol

from mhdsl.functions.primitive import Equal, Where
from mhdsl.ir.indexed import Operand, Reduction, Total, new_index
from mhdsl.ir.steps import Loop, Rows, as_operand

Shape = tuple[Expr, ...]


class Array:
    def __init__(self, shape: Shape, at: Callable[..., Expr], labelled: str | None = None) -> None:
        self.shape = shape
        self.at: Callable[..., Expr] = cache(at)
        self.labelled = labelled  # the size whose labels these values are the positions of

    @property
    def rank(self) -> int:
        return len(self.shape)

    def any_element(self) -> Expr:
        """At new indices, so that what holds of it holds of every element."""
        return self.at(*(new_index("i") for _ in self.shape))

    def broadcast(self, indices: Sequence[Expr]) -> Expr:
        """The element at these indices; a scalar is the same at all."""
        return self.at(*indices[: self.rank])

    def map(self, function: Callable[[Expr], Expr]) -> Array:
        return Array(self.shape, lambda *at: function(self.at(*at)))

    def operand(self) -> Operand:
        indices, rows = each_element(*self.shape)
        return as_operand(self.at(*indices), rows.loops)


class Diagonal(Array):
    """A diagonal matrix, whose products need no sums."""

    def __init__(self, entries: Array) -> None:
        super().__init__(entries.shape * 2, lambda i, j: Where(Equal(i, j), entries.at(i), S.Zero))
        self.entries = entries


class Gram(Array):
    """L Lᵀ, which remembers its lower-triangular factor."""

    def __init__(self, factor: Array) -> None:
        super().__init__(factor.shape, product(factor, transpose(factor)).at)
        self.factor = factor


def each_element(*shape: Expr) -> tuple[tuple[Symbol, ...], Rows]:
    """New indices, and the rows at which they cover an array."""
    rows = Rows(tuple(Loop(new_index(name), S.One, n) for name, n in zip("mnp", shape, strict=False)))
    return rows.indices, rows


def scalar(value: Expr) -> Array:
    return Array((), lambda: value)


def tabulated(expression: Expr, loops: Sequence[Loop]) -> Array:
    """An expression in the indices of some loops, as an array indexed from 1."""

    def at(*positions: Expr) -> Expr:
        pairs = zip(loops, positions, strict=True)
        return expression.xreplace({loop.symbol: position + loop.low - 1 for loop, position in pairs})

    return Array(tuple(loop.length for loop in loops), at)


def over(length: Expr, body: Callable[[Expr], Expr], reduction: type[Reduction] = Total) -> Expr:
    """The sum, or another reduction, of body(k) for k in 1..length."""
    index = new_index("k")
    return reduction(body(index), index, S.One, length)


def transpose(matrix: Array) -> Array:
    if isinstance(matrix, Diagonal):
        return matrix
    return Array(matrix.shape[::-1], lambda i, j: matrix.at(j, i))


def product(left: Array, right: Array) -> Array:
    """`left @ right`, for vectors and matrices whose inner sizes agree."""
    shape, split, inner = left.shape[:-1] + right.shape[1:], left.rank - 1, new_index("k")
    if isinstance(left, Diagonal):
        return Array(shape, lambda *at: left.entries.at(at[0]) * right.at(*at))
    if isinstance(right, Diagonal):
        return Array(shape, lambda *at: left.at(*at) * right.entries.at(at[-1]))
    return Array(
        shape,
        lambda *at: Total(
            left.at(*at[:split], inner) * right.at(inner, *at[split:]), inner, 1, right.shape[0]
        ),
    )


def identity(size: Expr) -> Array:
    return Diagonal(Array((size,), lambda _: S.One))


def log_diagonal(triangle: Array) -> Expr:
    """The log determinant of a triangular matrix."""
    return over(triangle.shape[0], lambda k: sympy.log(triangle.at(k, k)))


def sum_of_squares(values: Array) -> Expr:
    if values.rank == 1:
        return over(values.shape[0], lambda k: values.at(k) ** 2)
    return over(values.shape[0], lambda i: over(values.shape[1], lambda j: values.at(i, j) ** 2))


def part(array: Array, leading: tuple[Expr, ...]) -> Array:
    """The array with its first indices fixed."""
    return Array(array.shape[len(leading) :], lambda *at: array.at(*leading, *at)) if leading else array
