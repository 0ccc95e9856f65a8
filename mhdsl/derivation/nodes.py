"""Nodes that exist to be printed: the matrix forms of a textbook, and functions known by their names."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import sympy
from sympy import Expr, S, Symbol

from mhdsl.functions.record import RECORDS
from mhdsl.ir.array import each_element
from mhdsl.ir.indexed import Node
from mhdsl.ir.operations import OPERATIONS, Operation, Solve
from mhdsl.ir.operations.logdet import LogAbsDeterminant
from mhdsl.ir.operations.record import Partial
from mhdsl.ir.steps import Rows


class LogDeterminant(LogAbsDeterminant):
    """Of a matrix that is positive definite."""


class Quadratic(Operation):
    """vᵀ A⁻¹ v, for a symmetric A and a column v."""

    on_arrays = staticmethod(lambda matrix, v: (v * np.linalg.solve(matrix, v)).sum((-1, -2)))

    def partials(self) -> Iterator[Partial]:
        matrix, column = self.operands
        (a, b), square = each_element(*matrix.shape)
        first, second = (Solve(matrix, column, k, 1) for k in (a, b))
        yield Partial(column.at(a, S.One), Rows(square.loops[:1]), 2 * first)
        yield Partial(matrix.at(a, b), square, -first * second)


class Named(Node):
    """`Named(name, *arguments)`: a special function that is printed and never evaluated."""


class Holds(Node):
    """A condition stated as a fact, where a bare one would print as its indicator."""


class Listed(Node):
    """A vector that is written out, as `[a, b]`."""


class Signed(Node):
    """A sum that goes on from the line before, so it starts with its sign."""


class Prime(Node):
    """The proposed value of an element."""


class Uncensored(Node):
    """The true value of an element that is recorded at a limit."""


class Part(Node):
    """`Part(name, *indices)` stands for a part of a formula that is too wide."""


class Defining(Node):
    """Such a part, where it is written out."""


class Derivative(Node):
    """`Derivative(a, b)` is ∂a/∂b, where no formula gives it."""


class Slope(Symbol):  # type: ignore[misc]
    """The array of the log density's derivatives with respect to another."""

    of: Symbol

    @staticmethod
    def along(array: Symbol) -> Slope:
        slope: Slope = Slope(f"∂{array.name}#{getattr(array, 'dummy_index', '')}", real=True)
        slope.of = array
        return slope


def is_index(symbol: Symbol) -> bool:
    return bool(symbol.is_Dummy and symbol.is_integer)


def named(name: str, *arguments: Expr) -> Expr:
    return Named(sympy.Symbol(name), *arguments)


# For a function whose usual letter is one of the model's own names.
LONG_NAMES = {
    r.notation.removeprefix("log "): r.called or r.__name__.removeprefix("Log") for r in RECORDS if r.notation
}
# What a reader may not know, by the name that is printed.
GLOSSARY = {
    **{record.notation.removeprefix("log "): record.meaning for record in RECORDS if record.meaning},
    **{operation.notation: operation.meaning for operation in OPERATIONS if operation.meaning},
    "root": "the one solution of an equation with no closed form, found numerically",
    "[…]": "1 where the condition in the brackets holds, and 0 elsewhere",
    "#{…}": "the number of indices that meet the condition",
    "∂₁": "the derivative with respect to a function's first argument (likewise for the others)",
}
