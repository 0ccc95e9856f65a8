"""Linear equations, general and triangular, and the inverse."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any

import numpy as np
import sympy
from sympy import Expr

from mhdsl.functions.primitive import LessEqual
from mhdsl.ir.array import Array, each_element, identity, over
from mhdsl.ir.indexed import MEMO_SIZE, Operand
from mhdsl.ir.operations.record import Operation, Partial, near_singularity, or_nan, register
from mhdsl.ir.steps import Rows
from mhdsl.machine.instructions import Doubles
from mhdsl.numerics.matrices import add_product, factor_lu, solve_lu, substitute
from mhdsl.numerics.vectors import copy


@lru_cache(MEMO_SIZE)
def unit_matrix(size: Expr) -> Operand:
    """Always with the same indices, so that equal inverses are seen to be equal."""
    return identity(size).operand()


def _pass_back(
    passed: Doubles, solution: Doubles, matrix_adjoint: Doubles, right_adjoint: Doubles, size: int, width: int
) -> None:
    """Given Y = A⁻ᵀ X̄: B̄ += Y, and Ā -= Y Xᵀ."""
    for i in range(size * width):
        right_adjoint[i] += passed[i]
    add_product(matrix_adjoint, -1.0, passed, solution, (size, width, size), (False, True))


def solve(
    matrix: Doubles, right: Doubles, solution: Doubles, lu: Doubles, pivots: Doubles, size: int, width: int
) -> None:
    factor_lu(matrix, lu, pivots, size)
    copy(solution, right, size * width)
    solve_lu(lu, pivots, solution, size, width, False)


def solve_adjoint(
    matrix: Doubles, right: Doubles, solution: Doubles, lu: Doubles, pivots: Doubles,
    matrix_adjoint: Doubles, right_adjoint: Doubles, adjoint: Doubles, size: int, width: int,
) -> None:  # fmt: skip
    solve_lu(lu, pivots, adjoint, size, width, True)
    _pass_back(adjoint, solution, matrix_adjoint, right_adjoint, size, width)


@register
class Solve(Operation):
    called, takes, gives, work = "solve", {"A": "nn", "b": "nm?"}, "nm", ("nn", "n")
    on_arrays = staticmethod(lambda matrix, right: or_nan(np.linalg.solve, matrix, right))
    exactly = staticmethod(lambda matrix, right: sympy.Matrix(matrix).LUsolve(sympy.Matrix(right)))
    kernel, adjoint = staticmethod(solve), staticmethod(solve_adjoint)
    cost = staticmethod(lambda n, m: 3 * n**2 + 0.03 * n**2 * (n + m))
    linear_in = 1
    rounding = staticmethod(near_singularity)

    def partials(self) -> Iterator[Partial]:
        return _solution_partials(self, triangular=False)


def _solution_partials(node: Operation, triangular: bool) -> Iterator[Partial]:
    """d(A⁻¹B) = A⁻¹ (dB - dA A⁻¹B)."""
    (matrix, right), (i, j) = node.operands, node.indices
    (a, b), square = each_element(*matrix.shape)
    inverse = node.func(matrix, unit_matrix(matrix.shape[0]), i, a)
    yield Partial(right.at(a, j), Rows(square.loops[:1]), inverse)
    read = square.where(LessEqual(b, a)) if triangular else square
    yield Partial(matrix.at(a, b), read, -inverse * node.func(matrix, right, b, j))


def lower_solve(lower: Doubles, right: Doubles, solution: Doubles, size: int, width: int) -> None:
    copy(solution, right, size * width)
    substitute(lower, solution, size, width, False)


def lower_solve_adjoint(
    lower: Doubles, right: Doubles, solution: Doubles,
    lower_adjoint: Doubles, right_adjoint: Doubles, adjoint: Doubles, size: int, width: int,
) -> None:  # fmt: skip
    substitute(lower, adjoint, size, width, True)
    _pass_back(adjoint, solution, lower_adjoint, right_adjoint, size, width)


@register
class LowerSolve(Operation):
    """Solve with a matrix that is lower triangular whatever the parameters are."""

    takes, gives = {"L": "nn", "b": "nm?"}, "nm"
    on_arrays = staticmethod(lambda lower, right: Solve.on_arrays(np.tril(lower), right))
    kernel, adjoint = staticmethod(lower_solve), staticmethod(lower_solve_adjoint)
    cost = staticmethod(lambda n, m: 10 * n * m + n**2 * (0.3 + 0.04 * m))
    linear_in = 1

    @staticmethod
    def exactly(lower: Any, right: Any) -> Any:
        return sympy.Matrix(lower).lower_triangular().lower_triangular_solve(sympy.Matrix(right))

    def partials(self) -> Iterator[Partial]:
        return _solution_partials(self, triangular=True)

    def by_inverse(self, without_zeros: bool) -> Expr:
        """The same element as a sum of products with the inverse."""
        (lower, right), (i, j), size = self.operands, self.indices, self.shape[0]
        inverse = partial(LowerSolve, lower, unit_matrix(size), i)
        return over(i if without_zeros else size, lambda k: inverse(k) * right.at(k, j))


class Inverse(Array):
    """The inverse of a matrix, which remembers the matrix."""

    def __init__(self, matrix: Array) -> None:
        super().__init__(matrix.shape, Solve.of(matrix, identity(matrix.shape[0])).at)
        self.matrix = matrix


@register
class Inversion(Operation):
    called, takes, gives = "inverse", {"A": "nn"}, "nn"
    on_arrays = staticmethod(np.linalg.inv)

    @classmethod
    def of(cls, *arguments: Array) -> Array:
        return Inverse(*arguments)
