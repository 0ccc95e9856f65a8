"""A scalar body over an index range: the one form of every statement, from the model to the loops."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from sympy import Expr, S, Symbol

from mhdsl.errors import Span
from mhdsl.functions.primitive import Where
from mhdsl.ir.indexed import Element, Operand, Reduction, Total, symbols_of


class Loop(NamedTuple):
    symbol: Symbol
    low: Expr
    high: Expr

    @property
    def length(self) -> Expr:
        return self.high - self.low + 1


Loops = tuple[Loop, ...]


def as_operand(body: Expr, loops: Iterable[Loop]) -> Operand:
    """The array of the body's values over some loops, which start from 1."""
    return Operand(body, *(part for loop in loops for part in (loop.symbol, loop.high)))


def loops_of(node: Expr) -> list[Loop]:
    """Those that a sum, or an operand of a matrix operation, runs."""
    if isinstance(node, Operand):
        return [Loop(index, S.One, length) for index, length in zip(node.bound, node.shape, strict=True)]
    return [Loop(*node.args[1:])] if isinstance(node, Reduction) else []


@dataclass(frozen=True)
class Rows:
    """Nested loops, and a condition on the data that picks among their rows."""

    loops: Loops = ()
    condition: Expr = S.One

    @property
    def indices(self) -> tuple[Symbol, ...]:
        return tuple(loop.symbol for loop in self.loops)

    @property
    def rectangular(self) -> bool:
        ends = (end for loop in self.loops for end in (loop.low, loop.high))
        return self.condition == 1 and all(symbols_of(end).isdisjoint(self.indices) for end in ends)

    def split(self, chosen: Iterable[Symbol]) -> tuple[Rows, Loops]:
        """The rows of the chosen loops and of all that are not plain; and the plain loops that are left."""
        tied = {*chosen, *symbols_of(self.condition)}
        for loop in self.loops:
            if ends := (symbols_of(loop.low) | symbols_of(loop.high)) & set(self.indices):
                tied |= {loop.symbol, *ends}
        outer = Rows(tuple(loop for loop in self.loops if loop.symbol in tied), self.condition)
        return outer, tuple(loop for loop in self.loops if loop.symbol not in tied)

    def within(self, *loops: Loop) -> Rows:
        return Rows(self.loops + loops, self.condition)

    def where(self, condition: Expr) -> Rows:
        return Rows(self.loops, self.condition * condition)

    def reduce(self, term: Expr, reduction: type[Reduction] = Total) -> Expr:
        """The sum, or another reduction, of a term over these rows."""
        result = Where(self.condition, term, reduction.identity)
        for loop in reversed(self.loops):
            result = reduction(result, *loop)
        return result


@dataclass(frozen=True, eq=False)
class Step:
    """`array[indices] = body` for each row; or `+=`, starting from zero, if it accumulates."""

    array: Symbol
    indices: tuple[Expr, ...]
    rows: Rows
    body: Expr
    span: Span | None = None
    accumulates: bool = False
    triangular: bool = False  # compiled code may leave out the rows whose last index exceeds the one before

    @property
    def left(self) -> Expr:
        return Element(self.array, *self.indices)

    @property
    def whole(self) -> bool:
        """Whether it has one plain loop for each axis, so that its body can stand for any element."""
        plain = self.rows.rectangular and all(loop.low == 1 for loop in self.rows.loops)
        matched = len(self.indices) == len(self.rows.loops) and set(self.indices) == set(self.rows.indices)
        return plain and matched and not self.accumulates

    def with_body(self, body: Expr) -> Step:
        return replace(self, body=body)
