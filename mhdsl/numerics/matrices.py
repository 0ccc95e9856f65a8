"""Cholesky factors, solves and products, with their adjoints.

    operation(scratch, first, second, result, shift, rows, columns, third)

The first three integers are offsets into scratch, of two operands and the result, all in row order. An
element's adjoint lies `shift` further on. `rows` and `columns` are the first operand's shape, and `third` is
the second's remaining length. An adjoint function adds to the adjoints of the operands.
"""

from __future__ import annotations

import math
from typing import Any

from mhdsl.machine.instructions import Doubles, Fortran, allocate, release, reordered, shifted

BLAS_SIZE = 40  # smaller matrices are quicker in plain loops

_dtrsm, _dgemm = Fortran("blas", "dtrsm"), Fortran("blas", "dgemm")
_dpotrf, _dgesv = Fortran("lapack", "dpotrf"), Fortran("lapack", "dgesv")
_RIGHT, _UPPER, _PLAIN, _TRANSPOSED = map(ord, "RUNT")


@reordered
def _copy(scratch: Doubles, source: int, target: int, count: int) -> None:
    for i in range(count):
        scratch[target + i] = scratch[source + i]


@reordered
def _substitute(scratch: Doubles, lower: int, values: int, size: int, width: int, transposed: bool) -> None:
    """values ← L⁻¹ values, or L⁻ᵀ values."""
    if size >= BLAS_SIZE:
        form = _TRANSPOSED if transposed else _PLAIN
        matrix, right = shifted(scratch, lower), shifted(scratch, values)
        _dtrsm(_RIGHT, _UPPER, form, _PLAIN, width, size, 1.0, matrix, size, right, width)
        return
    for turn in range(size):
        i = size - 1 - turn if transposed else turn
        for k in range(i + 1, size) if transposed else range(i):
            entry = scratch[lower + k * size + i] if transposed else scratch[lower + i * size + k]
            for j in range(width):
                scratch[values + i * width + j] -= entry * scratch[values + k * width + j]
        inverse = 1.0 / scratch[lower + i * size + i]
        for j in range(width):
            scratch[values + i * width + j] *= inverse


@reordered
def _add_product(scratch: Doubles, places: Any, sizes: Any, transposed: Any, sign: float) -> None:
    """out ± a b, for a of rows × inner and b of inner × columns, either of which may be stored transposed."""
    (a, b, out), (rows, inner, columns) = places, sizes
    a_width, b_width = rows if transposed[0] else inner, inner if transposed[1] else columns
    if rows * inner * columns >= 4096:
        b_form, a_form = _TRANSPOSED if transposed[1] else _PLAIN, _TRANSPOSED if transposed[0] else _PLAIN
        first, second, result = shifted(scratch, b), shifted(scratch, a), shifted(scratch, out)
        _dgemm(
            b_form, a_form, columns, rows, inner, sign, first, b_width, second, a_width, 1.0, result, columns
        )
        return
    for i in range(rows):
        for j in range(columns):
            total = 0.0
            for k in range(inner):
                left = scratch[a + k * a_width + i] if transposed[0] else scratch[a + i * a_width + k]
                total += left * (
                    scratch[b + j * b_width + k] if transposed[1] else scratch[b + k * b_width + j]
                )
            scratch[out + i * columns + j] += sign * total


@reordered
def _transpose(scratch: Doubles, matrix: int, size: int) -> None:
    for i in range(size):
        for j in range(i):
            below, above = matrix + i * size + j, matrix + j * size + i
            scratch[below], scratch[above] = scratch[above], scratch[below]


@reordered
def _is_unused(scratch: Doubles, adjoint: int, count: int) -> bool:
    """A result that nothing used may be NaN, and must not spoil the gradient."""
    for i in range(count):  # noqa: SIM110
        if scratch[adjoint + i] != 0.0:
            return False
    return True


@reordered
def cholesky(
    scratch: Doubles, matrix: int, _: int, lower: int, shift: int, size: int, __: int, ___: int
) -> None:
    valid = True
    for i in range(size):
        for j in range(i + 1):
            entry = scratch[matrix + i * size + j]
            gap = entry - scratch[matrix + j * size + i]
            valid &= gap * gap <= 1e-16 * scratch[matrix + i * size + i] * scratch[matrix + j * size + j]
            scratch[lower + j * size + i], scratch[lower + i * size + j] = 0.0, entry
    if size >= BLAS_SIZE:
        valid &= _dpotrf(_UPPER, size, shifted(scratch, lower), size, 0) == 0
    else:
        for j in range(size):
            inverse = 0.0
            for i in range(j, size):
                rest = scratch[lower + i * size + j]
                for k in range(j):
                    rest -= scratch[lower + i * size + k] * scratch[lower + j * size + k]
                if i == j:
                    valid &= rest > 0.0
                    inverse = 1.0 / math.sqrt(rest)
                scratch[lower + i * size + j] = rest * inverse
    if not valid:
        for i in range(size * size):
            scratch[lower + i] = math.nan


@reordered
def cholesky_adjoint(
    scratch: Doubles, matrix: int, _: int, lower: int, shift: int, size: int, __: int, ___: int
) -> None:
    """Ā = L⁻ᵀ sym(Φ(Lᵀ L̄)) L⁻¹, where Φ keeps the lower triangle and halves the diagonal."""
    adjoint = lower + shift
    if _is_unused(scratch, adjoint, size * size):
        return
    for i in range(size):  # row i of Lᵀ L̄ needs only rows from i on, so it can overwrite L̄
        diagonal = scratch[lower + i * size + i]
        for j in range(i + 1):
            scratch[adjoint + i * size + j] *= diagonal
        for k in range(i + 1, size):
            entry = scratch[lower + k * size + i]
            for j in range(i + 1):
                scratch[adjoint + i * size + j] += entry * scratch[adjoint + k * size + j]
        for j in range(i):
            scratch[adjoint + j * size + i] = scratch[adjoint + i * size + j]
    _substitute(scratch, lower, adjoint, size, size, True)
    _transpose(scratch, adjoint, size)
    _substitute(scratch, lower, adjoint, size, size, True)
    for i in range(size * size):
        scratch[matrix + shift + i] += 0.5 * scratch[adjoint + i]


def lower_solve(
    scratch: Doubles, lower: int, right: int, result: int, shift: int, size: int, _: int, width: int
) -> None:
    _copy(scratch, right, result, size * width)
    _substitute(scratch, lower, result, size, width, False)


@reordered
def _pass_back(
    scratch: Doubles, matrix: int, right: int, result: int, shift: int, size: int, width: int
) -> None:
    """With Y = A⁻ᵀ X̄ in place of X̄: B̄ += Y, and Ā -= Y Xᵀ."""
    for i in range(size * width):
        scratch[right + shift + i] += scratch[result + shift + i]
    _add_product(scratch, (result + shift, result, matrix + shift), (size, width, size), (False, True), -1.0)


def lower_solve_adjoint(
    scratch: Doubles, lower: int, right: int, result: int, shift: int, size: int, _: int, width: int
) -> None:
    if not _is_unused(scratch, result + shift, size * width):
        _substitute(scratch, lower, result + shift, size, width, True)
        _pass_back(scratch, lower, right, result, shift, size, width)


@reordered
def _solve_in_place(
    scratch: Doubles, matrix: int, values: int, size: int, width: int, transposed: bool
) -> None:
    factor = allocate(size * (size + width + 1))
    columns, pivots = shifted(factor, size * size), shifted(factor, size * (size + width))
    for i in range(size):
        for j in range(size):
            factor[j * size + i] = scratch[matrix + (j * size + i if transposed else i * size + j)]
        for j in range(width):
            columns[j * size + i] = scratch[values + i * width + j]
    valid = _dgesv(size, width, factor, size, pivots, columns, size, 0) == 0
    for i in range(size):
        for j in range(width):
            scratch[values + i * width + j] = columns[j * size + i] if valid else math.nan
    release(factor)


def solve(
    scratch: Doubles, matrix: int, right: int, result: int, shift: int, size: int, _: int, width: int
) -> None:
    _copy(scratch, right, result, size * width)
    _solve_in_place(scratch, matrix, result, size, width, False)


def solve_adjoint(
    scratch: Doubles, matrix: int, right: int, result: int, shift: int, size: int, _: int, width: int
) -> None:
    if not _is_unused(scratch, result + shift, size * width):
        _solve_in_place(scratch, matrix, result + shift, size, width, True)
        _pass_back(scratch, matrix, right, result, shift, size, width)


def product(
    scratch: Doubles, a: int, b: int, result: int, shift: int, rows: int, inner: int, columns: int
) -> None:
    for i in range(rows * columns):
        scratch[result + i] = 0.0
    _add_product(scratch, (a, b, result), (rows, inner, columns), (False, False), 1.0)


def product_adjoint(
    scratch: Doubles, a: int, b: int, result: int, shift: int, rows: int, inner: int, columns: int
) -> None:
    _add_product(scratch, (result + shift, b, a + shift), (rows, columns, inner), (False, True), 1.0)
    _add_product(scratch, (a, result + shift, b + shift), (inner, rows, columns), (True, False), 1.0)
