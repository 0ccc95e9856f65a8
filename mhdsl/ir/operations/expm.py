"""The exponential of a matrix."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import mpmath
import numpy as np
import sympy
from sympy import Expr

from mhdsl.ir.array import each_element
from mhdsl.ir.operations.record import Operation, Partial, register
from mhdsl.machine.instructions import Doubles
from mhdsl.numerics.exponential import exponential, exponential_adjoint

GUARD_BITS = 30


def expm(
    matrix: Doubles, result: Doubles, spare: Doubles, excess: Doubles, slope: Doubles, size: int
) -> None:
    exponential(matrix, 1.0, result, spare, excess, size)


def expm_adjoint(
    matrix: Doubles, result: Doubles, spare: Doubles, excess: Doubles, slope: Doubles,
    matrix_adjoint: Doubles, adjoint: Doubles, size: int,
) -> None:  # fmt: skip
    """It computes the result again, to the same bits."""
    exponential_adjoint(matrix, 1.0, result, spare, excess, slope, matrix_adjoint, adjoint, size)


@register
class Exponential(Operation):
    called, takes, gives, work = "expm", {"A": "nn"}, "nn", ("nn", "n", "nn")
    kernel, adjoint = staticmethod(expm), staticmethod(expm_adjoint)
    cost = staticmethod(lambda n: 60 + 6 * n**2 + 2 * n**3)
    notation = "expm"
    meaning = "the matrix exponential; ∂expm(A)[i, j, a, b] is the derivative of its element i, j in A[a, b]"

    @staticmethod
    def on_arrays(matrix: Any) -> Any:
        from scipy import linalg

        is_finite = np.isfinite(matrix).all((-1, -2), keepdims=True)
        return np.where(is_finite, linalg.expm(np.where(is_finite, matrix, 0.0)), np.nan)

    @staticmethod
    def exactly(matrix: Any) -> Any:
        entries = sympy.flatten(matrix)
        return {at: expm_element(*at, *entries) for at in np.ndindex(len(matrix), len(matrix))}

    def partials(self) -> Iterator[Partial]:
        (matrix,) = self.operands
        at, rows = each_element(*matrix.shape)
        yield Partial(matrix.at(*at), rows, ExponentialSlope(*self.args, *at))


class ExponentialSlope(Operation):
    takes, gives, notation = {"A": "nn"}, "nnnn", "∂expm"

    @staticmethod
    def on_arrays(matrix: Any) -> Any:
        """The derivative in the direction D is the corner of the exponential of [[A, D], [0, A]]."""
        size = matrix.shape[-1]
        same, units = np.broadcast_arrays(matrix[..., None, None, :, :], np.eye(size**2).reshape([size] * 4))
        corners = Exponential.on_arrays(np.block([[same, units], [0 * units, same]]))[..., :size, size:]
        return np.moveaxis(corners, (-2, -1), (-4, -3))


class expm_element(sympy.Function):  # type: ignore[misc]
    """`expm_element(i, j, *entries)`, counted from 0. A closed form would need the eigenvalues."""

    is_real = True

    @property
    def matrix(self) -> sympy.Matrix:
        size = math.isqrt(len(self.args) - 2)
        return sympy.Matrix(size, size, self.args[2:])

    def _eval_evalf(self, precision: int) -> Expr | None:
        if self.free_symbols:
            return None
        with mpmath.workprec(precision + GUARD_BITS):
            whole = mpmath.expm(mpmath.matrix(self.matrix.evalf(mpmath.mp.dps).tolist()))
        return sympy.Float(whole[int(self.args[0]), int(self.args[1])], precision=precision)

    def fdiff(self, argindex: int = 1) -> Expr:
        (i, j), matrix = self.args[:2], self.matrix
        unit = sympy.zeros(matrix.rows)
        unit[argindex - 3] = 1
        return self.func(i, j + matrix.rows, *matrix.row_join(unit).col_join((0 * unit).row_join(matrix)))
