"""Cholesky factors, solves and products, with their adjoints.

    operation(scratch, first, second, result, shift, rows, columns, third)

The first three integers are offsets into scratch, of two operands and the result, all in row order. An
element's adjoint lies `shift` further on. `rows` and `columns` are the first operand's shape, and `third` is
the second's remaining length. An adjoint function adds to the adjoints of the operands.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numba import types
from numba.np.numpy_support import carray

from mhdsl.machine.inlining import reordered as helper
from mhdsl.machine.loading import SCIPY_PREFIX

BLAS_SIZE = 40  # smaller matrices are quicker in plain loops
Memory = Any


def _fortran(library: str, name: str, arguments: int) -> Any:
    return types.ExternalFunction(f"{SCIPY_PREFIX}{library}_{name}", types.void(*[types.intp] * arguments))


_dtrsm, _dpotrf, _dgemm = (
    _fortran("blas", "dtrsm", 11),
    _fortran("lapack", "dpotrf", 5),
    _fortran("blas", "dgemm", 13),
)
_dgesv = _fortran("lapack", "dgesv", 8)
_RIGHT, _UPPER, _PLAIN, _TRANSPOSED = map(ord, "RUNT")


@helper
def _address(scratch: Memory, at: int) -> int:
    return int(carray(scratch, 1).ctypes.data) + 8 * at


@helper
def _words(values: Any) -> tuple[Any, Any]:
    """Fortran takes every argument by address. Each 8-byte word here also reads as an int or a letter."""
    words = np.empty(len(values), np.int64)
    for i in range(len(values)):
        words[i] = values[i]
    return words, np.int64(words.ctypes.data)


_ONE, _MINUS_ONE = (int(np.float64(value).view(np.int64)) for value in (1, -1))


@helper
def _copy(scratch: Memory, source: int, target: int, count: int) -> None:
    for i in range(count):
        scratch[target + i] = scratch[source + i]


@helper
def _substitute(scratch: Memory, lower: int, values: int, size: int, width: int, transposed: bool) -> int:
    """values ← L⁻¹ values, or L⁻ᵀ values."""
    if size >= BLAS_SIZE:
        words, at = _words((_RIGHT, _UPPER, _TRANSPOSED if transposed else _PLAIN, _PLAIN, width, size, _ONE))
        matrix, right = _address(scratch, lower), _address(scratch, values)
        _dtrsm(at, at + 8, at + 16, at + 24, at + 32, at + 40, at + 48, matrix, at + 40, right, at + 32)
        return int(words[0])  # keeps the words alive through the call
    for turn in range(size):
        i = size - 1 - turn if transposed else turn
        for k in range(i + 1, size) if transposed else range(i):
            entry = scratch[lower + k * size + i] if transposed else scratch[lower + i * size + k]
            for j in range(width):
                scratch[values + i * width + j] -= entry * scratch[values + k * width + j]
        inverse = 1.0 / scratch[lower + i * size + i]
        for j in range(width):
            scratch[values + i * width + j] *= inverse
    return 0


@helper
def _add_product(scratch: Memory, places: Any, sizes: Any, transposed: Any, sign: int) -> int:
    """out ± a b, for a of rows × inner and b of inner × columns, either of which may be stored transposed."""
    (a, b, out), (rows, inner, columns) = places, sizes
    a_width, b_width = rows if transposed[0] else inner, inner if transposed[1] else columns
    if rows * inner * columns >= 4096:
        b_form, a_form = _TRANSPOSED if transposed[1] else _PLAIN, _TRANSPOSED if transposed[0] else _PLAIN
        factor = _ONE if sign > 0 else _MINUS_ONE
        words, at = _words((b_form, a_form, columns, rows, inner, factor, b_width, a_width, _ONE))
        first, second, result = _address(scratch, b), _address(scratch, a), _address(scratch, out)
        _dgemm(
            at,
            at + 8,
            at + 16,
            at + 24,
            at + 32,
            at + 40,
            first,
            at + 48,
            second,
            at + 56,
            at + 64,
            result,
            at + 16,
        )
        return int(words[0])
    for i in range(rows):
        for j in range(columns):
            total = 0.0
            for k in range(inner):
                left = scratch[a + k * a_width + i] if transposed[0] else scratch[a + i * a_width + k]
                total += left * (
                    scratch[b + j * b_width + k] if transposed[1] else scratch[b + k * b_width + j]
                )
            scratch[out + i * columns + j] += sign * total
    return 0


@helper
def _transpose(scratch: Memory, matrix: int, size: int) -> None:
    for i in range(size):
        for j in range(i):
            below, above = matrix + i * size + j, matrix + j * size + i
            scratch[below], scratch[above] = scratch[above], scratch[below]


@helper
def _is_unused(scratch: Memory, adjoint: int, count: int) -> bool:
    """A result that nothing used may be NaN, and must not spoil the gradient."""
    for i in range(count):  # noqa: SIM110
        if scratch[adjoint + i] != 0.0:
            return False
    return True


def cholesky(
    scratch: Memory, matrix: int, _: int, lower: int, shift: int, size: int, __: int, ___: int
) -> None:
    valid = True
    for i in range(size):
        for j in range(i + 1):
            entry = scratch[matrix + i * size + j]
            gap = entry - scratch[matrix + j * size + i]
            valid &= gap * gap <= 1e-16 * scratch[matrix + i * size + i] * scratch[matrix + j * size + j]
            scratch[lower + j * size + i], scratch[lower + i * size + j] = 0.0, entry
    if size >= BLAS_SIZE:
        words, at = _words((_UPPER, size, 0))
        _dpotrf(at, at + 8, _address(scratch, lower), at + 8, at + 16)
        valid &= words[2] == 0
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


def cholesky_adjoint(
    scratch: Memory, matrix: int, _: int, lower: int, shift: int, size: int, __: int, ___: int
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
    scratch: Memory, lower: int, right: int, result: int, shift: int, size: int, _: int, width: int
) -> None:
    _copy(scratch, right, result, size * width)
    _substitute(scratch, lower, result, size, width, False)


@helper
def _pass_back(
    scratch: Memory, matrix: int, right: int, result: int, shift: int, size: int, width: int
) -> None:
    """With Y = A⁻ᵀ X̄ in place of X̄: B̄ += Y, and Ā -= Y Xᵀ."""
    for i in range(size * width):
        scratch[right + shift + i] += scratch[result + shift + i]
    _add_product(scratch, (result + shift, result, matrix + shift), (size, width, size), (False, True), -1)


def lower_solve_adjoint(
    scratch: Memory, lower: int, right: int, result: int, shift: int, size: int, _: int, width: int
) -> None:
    if not _is_unused(scratch, result + shift, size * width):
        _substitute(scratch, lower, result + shift, size, width, True)
        _pass_back(scratch, lower, right, result, shift, size, width)


@helper
def _solve_in_place(
    scratch: Memory, matrix: int, values: int, size: int, width: int, transposed: bool
) -> None:
    factor, columns, pivots = np.empty((size, size)), np.empty((width, size)), np.empty(size, np.int64)
    for i in range(size):
        for j in range(size):
            factor[j, i] = scratch[matrix + j * size + i] if transposed else scratch[matrix + i * size + j]
        for j in range(width):
            columns[j, i] = scratch[values + i * width + j]
    words, at = _words((size, width, 0))
    first, second = np.int64(factor.ctypes.data), np.int64(columns.ctypes.data)
    _dgesv(at, at + 8, first, at, np.int64(pivots.ctypes.data), second, at, at + 16)
    valid = words[2] == 0 and pivots[0] != 0 and factor[0, 0] != 0.0  # reading them also keeps them alive
    for i in range(size):
        for j in range(width):
            scratch[values + i * width + j] = columns[j, i] if valid else math.nan


def solve(
    scratch: Memory, matrix: int, right: int, result: int, shift: int, size: int, _: int, width: int
) -> None:
    _copy(scratch, right, result, size * width)
    _solve_in_place(scratch, matrix, result, size, width, False)


def solve_adjoint(
    scratch: Memory, matrix: int, right: int, result: int, shift: int, size: int, _: int, width: int
) -> None:
    if not _is_unused(scratch, result + shift, size * width):
        _solve_in_place(scratch, matrix, result + shift, size, width, True)
        _pass_back(scratch, matrix, right, result, shift, size, width)


def product(
    scratch: Memory, a: int, b: int, result: int, shift: int, rows: int, inner: int, columns: int
) -> None:
    for i in range(rows * columns):
        scratch[result + i] = 0.0
    _add_product(scratch, (a, b, result), (rows, inner, columns), (False, False), 1)


def product_adjoint(
    scratch: Memory, a: int, b: int, result: int, shift: int, rows: int, inner: int, columns: int
) -> None:
    _add_product(scratch, (result + shift, b, a + shift), (rows, columns, inner), (False, True), 1)
    _add_product(scratch, (a, result + shift, b + shift), (inner, rows, columns), (True, False), 1)
