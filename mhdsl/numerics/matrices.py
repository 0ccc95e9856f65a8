"""What the kernels of `ir.operations` share. Matrices are in row order, so Fortran sees their transposes."""

from __future__ import annotations

import math

from mhdsl.machine.instructions import Doubles, Fortran, allocate, release, reordered
from mhdsl.numerics.vectors import copy

BLAS_SIZE = 40  # smaller matrices are quicker in plain loops
BLAS_PRODUCT = 4096  # and so are products with fewer multiplications
EPSILON = 2.0**-52
LEFT, RIGHT, UPPER, PLAIN, TRANSPOSED = map(ord, "LRUNT")

_dtrsm, _dtrsv, _dgemm = (Fortran("blas", name) for name in ("dtrsm", "dtrsv", "dgemm"))
_dgetrf, _dgetrs = Fortran("lapack", "dgetrf"), Fortran("lapack", "dgetrs")


def fill(target: Doubles, value: float, count: int) -> None:
    for i in range(count):
        target[i] = value


def nonzero(values: Doubles, count: int) -> int:
    """How many are not 0."""
    found = 0
    for i in range(count):
        found += values[i] != 0.0
    return found


def transpose(matrix: Doubles, size: int) -> None:
    for i in range(size):
        for j in range(i):
            matrix[i * size + j], matrix[j * size + i] = matrix[j * size + i], matrix[i * size + j]


@reordered
def add_product(
    out: Doubles,
    sign: float,
    a: Doubles,
    b: Doubles,
    sizes: tuple[int, int, int],
    transposed: tuple[bool, bool],
) -> None:
    """out ± a b, for a of rows × inner and b of inner × columns, either of which may be stored transposed."""
    rows, inner, columns = sizes
    a_width, b_width = rows if transposed[0] else inner, inner if transposed[1] else columns
    if rows * inner * columns >= BLAS_PRODUCT:
        a_form, b_form = TRANSPOSED if transposed[0] else PLAIN, TRANSPOSED if transposed[1] else PLAIN
        _dgemm(b_form, a_form, columns, rows, inner, sign, b, b_width, a, a_width, 1.0, out, columns)
        return
    for i in range(rows):
        for j in range(columns):
            total = 0.0
            for k in range(inner):
                left = a[k * a_width + i] if transposed[0] else a[i * a_width + k]
                total += left * (b[j * b_width + k] if transposed[1] else b[k * b_width + j])
            out[i * columns + j] += sign * total


@reordered
def _eliminate(
    matrix: Doubles, values: Doubles, size: int, width: int, upper: bool, transposed: bool, unit: bool
) -> None:
    """Solve in place with one triangle of the matrix, or with its transpose. A `unit` diagonal is implied."""
    upwards = upper != transposed
    for turn in range(size):
        i = size - 1 - turn if upwards else turn
        for k in range(i + 1 if upwards else 0, size if upwards else i):
            entry = matrix[k * size + i] if transposed else matrix[i * size + k]
            for j in range(width):
                values[i * width + j] -= entry * values[k * width + j]
        inverse = 1.0 if unit else 1.0 / matrix[i * size + i]
        for j in range(width):
            values[i * width + j] *= inverse


def substitute(lower: Doubles, values: Doubles, size: int, width: int, transposed: bool) -> None:
    """values ← L⁻¹ values, or L⁻ᵀ values."""
    if size >= BLAS_SIZE and width == 1:
        _dtrsv(UPPER, PLAIN if transposed else TRANSPOSED, PLAIN, size, lower, size, values, 1)
    elif size >= BLAS_SIZE:
        form = TRANSPOSED if transposed else PLAIN
        _dtrsm(RIGHT, UPPER, form, PLAIN, width, size, 1.0, lower, size, values, width)
    else:
        _eliminate(lower, values, size, width, False, transposed, False)


def _swap_rows(values: Doubles, width: int, i: int, k: int) -> None:
    for j in range(width):
        values[i * width + j], values[k * width + j] = values[k * width + j], values[i * width + j]


@reordered
def factor_lu(matrix: Doubles, lu: Doubles, pivots: Doubles, size: int) -> None:
    """P A = L U, for `solve_lu`. It is NaN if cancellation leaves a pivot with no correct digit."""
    copy(lu, matrix, size * size)
    if size >= BLAS_SIZE:
        _dgetrf(size, size, lu, size, pivots, 0)
    else:
        for k in range(size):
            pivot = k
            for i in range(k + 1, size):
                if abs(lu[i * size + k]) > abs(lu[pivot * size + k]):
                    pivot = i
            pivots[k] = pivot
            _swap_rows(lu, size, k, pivot)
            for i in range(k + 1, size):
                lu[i * size + k] /= lu[k * size + k]
                for j in range(k + 1, size):
                    lu[i * size + j] -= lu[i * size + k] * lu[k * size + j]
    for k in range(size):
        cancelled = 0.0
        for j in range(k):
            cancelled += abs(lu[k * size + j] * lu[j * size + k])
        if not abs(lu[k * size + k]) > size * EPSILON * cancelled:
            fill(lu, math.nan, size * size)
            return


def solve_lu(lu: Doubles, pivots: Doubles, values: Doubles, size: int, width: int, transposed: bool) -> None:
    """values ← A⁻¹ values, or A⁻ᵀ values."""
    if size >= BLAS_SIZE:
        columns = allocate(size * width)
        for i in range(size):
            for j in range(width):
                columns[j * size + i] = values[i * width + j]
        _dgetrs(PLAIN if transposed else TRANSPOSED, size, width, lu, size, pivots, columns, size, 0)
        for i in range(size):
            for j in range(width):
                values[i * width + j] = columns[j * size + i]
        release(columns)
    elif transposed:
        _eliminate(lu, values, size, width, True, True, False)
        _eliminate(lu, values, size, width, False, True, True)
        for k in range(size - 1, -1, -1):
            _swap_rows(values, width, k, int(pivots[k]))
    else:
        for k in range(size):
            _swap_rows(values, width, k, int(pivots[k]))
        _eliminate(lu, values, size, width, False, False, True)
        _eliminate(lu, values, size, width, True, False, False)
