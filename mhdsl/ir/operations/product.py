"""A matrix product that is large enough for BLAS. Lowering finds these among the sums."""

from __future__ import annotations

import numpy as np

from mhdsl.ir.operations.record import Operation, register
from mhdsl.machine.instructions import Doubles
from mhdsl.numerics.matrices import add_product, fill


def product(left: Doubles, right: Doubles, result: Doubles, rows: int, inner: int, columns: int) -> None:
    fill(result, 0.0, rows * columns)
    add_product(result, 1.0, left, right, (rows, inner, columns), (False, False))


def product_adjoint(
    left: Doubles, right: Doubles, result: Doubles,
    left_adjoint: Doubles, right_adjoint: Doubles, adjoint: Doubles, rows: int, inner: int, columns: int,
) -> None:  # fmt: skip
    add_product(left_adjoint, 1.0, adjoint, right, (rows, columns, inner), (False, True))
    add_product(right_adjoint, 1.0, left, adjoint, (inner, rows, columns), (True, False))


@register
class MatrixProduct(Operation):
    takes, gives = {"A": "nk", "B": "km"}, "nm"
    on_arrays = staticmethod(np.matmul)
    kernel, adjoint = staticmethod(product), staticmethod(product_adjoint)
    cost = staticmethod(lambda n, k, m: n * k + 0.06 * n * k * m)
