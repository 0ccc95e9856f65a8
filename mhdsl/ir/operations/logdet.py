"""The log of the absolute value of a determinant."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import sympy

from mhdsl.ir.array import each_element
from mhdsl.ir.operations.record import Operation, Partial, near_singularity, register
from mhdsl.ir.operations.solve import Solve, unit_matrix
from mhdsl.machine.instructions import Doubles
from mhdsl.numerics.elementary import log
from mhdsl.numerics.matrices import factor_lu, fill, solve_lu


def logdet(matrix: Doubles, result: Doubles, lu: Doubles, pivots: Doubles, slope: Doubles, size: int) -> None:
    factor_lu(matrix, lu, pivots, size)
    result[0] = 0.0
    for i in range(size):
        result[0] += log(abs(lu[i * size + i]))


def logdet_adjoint(
    matrix: Doubles, result: Doubles, lu: Doubles, pivots: Doubles, slope: Doubles,
    matrix_adjoint: Doubles, adjoint: Doubles, size: int,
) -> None:  # fmt: skip
    """The derivative is A⁻ᵀ."""
    fill(slope, 0.0, size * size)
    for i in range(size):
        slope[i * size + i] = 1.0
    solve_lu(lu, pivots, slope, size, size, True)
    for i in range(size * size):
        matrix_adjoint[i] += adjoint[0] * slope[i]


@register
class LogAbsDeterminant(Operation):
    called, takes, work = "logdet", {"A": "nn"}, ("nn", "n", "nn")
    on_arrays = staticmethod(lambda matrix: np.linalg.slogdet(matrix)[1])
    exactly = staticmethod(lambda matrix: {(): sympy.log(abs(sympy.Matrix(matrix).det(method="laplace")))})
    kernel, adjoint = staticmethod(logdet), staticmethod(logdet_adjoint)
    cost = staticmethod(lambda n: Solve.cost(n, n))
    notation, meaning = "logdet", "the log of the absolute value of the determinant"
    rounding = staticmethod(near_singularity)

    def partials(self) -> Iterator[Partial]:
        (matrix,) = self.operands
        (a, b), rows = each_element(*matrix.shape)
        yield Partial(matrix.at(a, b), rows, Solve(matrix, unit_matrix(matrix.shape[0]), b, a))
