"""The exponential of a matrix, and its derivative, by scaling and squaring a Taylor polynomial.

No eigenvalue is needed, so it makes no difference if some coincide.
"""

from __future__ import annotations

import math

from mhdsl.machine.instructions import Doubles
from mhdsl.numerics.matrices import add_product, fill, transpose
from mhdsl.numerics.vectors import copy

DEGREE, REACH = 9, 0.125  # up to this norm, the terms beyond this degree are lost in rounding


def _multiply(out: Doubles, factor: float, left: Doubles, right: Doubles, size: int) -> None:
    fill(out, 0.0, size * size)
    add_product(out, factor, left, right, (size, size, size), (False, False))


def _halvings(matrix: Doubles, time: float, size: int) -> int:
    """How many bring the matrix within reach; -1 if it is not finite."""
    norm = total = 0.0
    for i in range(size):
        row = 0.0
        for j in range(size):
            row += abs(time * matrix[i * size + j])
        norm, total = max(norm, row), total + row
    if not total < math.inf:
        return -1
    count = 0
    while norm > REACH:
        norm, count = 0.5 * norm, count + 1
    return count


def _square(value: Doubles, excess: Doubles, product: Doubles, size: int) -> None:
    """`excess` is the diagonal less 1. Without it, a slow rate beside a fast one would lose its digits."""
    _multiply(product, 1.0, value, value, size)
    for i in range(size):
        more = excess[i] * (2.0 + excess[i])
        for k in range(size):
            more += value[i * size + k] * value[k * size + i] if k != i else 0.0
        excess[i] = more if abs(more) < 0.5 else product[i * size + i] - 1.0
        product[i * size + i] = 1.0 + more if abs(more) < 0.5 else product[i * size + i]
    copy(value, product, size * size)


def _exponentiate(
    matrix: Doubles, time: float, value: Doubles, direction: Doubles, slope: Doubles, spare: Doubles,
    excess: Doubles, size: int, with_slope: bool,
) -> None:  # fmt: skip
    """exp(time × matrix), and its derivative as the matrix moves in a direction."""
    count, sizes, plain = size * size, (size, size, size), (False, False)
    halvings = _halvings(matrix, time, size)
    scale = time if halvings >= 0 else math.nan
    for _ in range(halvings):
        scale *= 0.5
    fill(value, 0.0, count)
    for i in range(size):
        value[i * size + i] = 1.0
    if with_slope:
        fill(slope, 0.0, count)
    for degree in range(DEGREE, 0, -1):  # Horner's rule
        if with_slope:
            _multiply(spare, scale / degree, matrix, slope, size)
            add_product(spare, scale / degree, direction, value, sizes, plain)
            copy(slope, spare, count)
        _multiply(spare, scale / degree, matrix, value, size)
        copy(value, spare, count)
        for i in range(size):
            excess[i] = value[i * size + i]
            value[i * size + i] += 1.0
    for _ in range(halvings):
        if with_slope:
            _multiply(spare, 1.0, value, slope, size)
            add_product(spare, 1.0, slope, value, sizes, plain)
            copy(slope, spare, count)
        _square(value, excess, spare, size)


def exponential(
    matrix: Doubles, time: float, value: Doubles, spare: Doubles, excess: Doubles, size: int
) -> None:
    """exp(time × matrix)."""
    _exponentiate(matrix, time, value, matrix, matrix, spare, excess, size, False)


def exponential_adjoint(
    matrix: Doubles, time: float, value: Doubles, spare: Doubles, excess: Doubles, slope: Doubles,
    matrix_adjoint: Doubles, adjoint: Doubles, size: int,
) -> None:  # fmt: skip
    """Ā += (the derivative in the direction Ēᵀ)ᵀ."""
    transpose(adjoint, size)
    _exponentiate(matrix, time, value, adjoint, slope, spare, excess, size, True)
    for i in range(size):
        for j in range(size):
            matrix_adjoint[i * size + j] += slope[j * size + i]
