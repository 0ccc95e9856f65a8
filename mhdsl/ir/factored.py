"""Operations on large covariances, which `passes.covariances` puts in place of the Cholesky factor.

No adjoint passes through an eigenvector, so gradients are right where eigenvalues repeat.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from mhdsl.ir.operations.cholesky import (
    ASYMMETRY,
    Cholesky,
    is_symmetric,
    pass_back_in_blocks,
    symmetric_part,
)
from mhdsl.ir.operations.record import Operation
from mhdsl.machine.instructions import Doubles, Fortran, allocate, not_inlined, release, reordered, shifted
from mhdsl.numerics.matrices import UPPER, add_product, fill

VECTORS = ord("V")
NEGLIGIBLE = (
    1e-40  # beside the diagonal. Products of smaller numbers underflow, which is slow on some processors.
)

_dpotrf, _dsyevd = Fortran("lapack", "dpotrf"), Fortran("lapack", "dsyevd")


@not_inlined
def factor(triangle: Doubles, lower: Doubles, size: int) -> None:
    least, valid = math.inf, True
    for i in range(size):
        least = min(least, triangle[i * size + i])
        valid &= triangle[i * size + i] < math.inf
    for i in range(size):
        row, copied = shifted(triangle, i * size), shifted(lower, i * size)
        for j in range(i + 1):
            copied[j] = 0.0 if abs(row[j]) < NEGLIGIBLE * least else row[j]
        fill(shifted(copied, i + 1), 0.0, size - i - 1)
    if not valid or _dpotrf(UPPER, size, lower, size, 0) != 0:
        fill(lower, math.nan, size * size)


@not_inlined
def factor_adjoint(
    triangle: Doubles, lower: Doubles, triangle_adjoint: Doubles, adjoint: Doubles, size: int
) -> None:
    """An element below the diagonal stands for two."""
    pass_back_in_blocks(lower, adjoint, size)
    for i in range(size):
        row, added = shifted(triangle_adjoint, i * size), shifted(adjoint, i * size)
        for j in range(i):
            row[j] += added[j]
        row[i] += 0.5 * added[i]


class TriangleCholesky(Operation):
    """The Cholesky factor of a matrix that is known to be symmetric."""

    takes, gives, triangles = {"A": "nn"}, "nn", ("A",)
    kernel, adjoint = staticmethod(factor), staticmethod(factor_adjoint)
    cost, adjoint_cost = (
        staticmethod(lambda n: 1.5 * n**2 + 0.005 * n**3),
        staticmethod(Cholesky.adjoint_cost),
    )


@not_inlined
def spectrum(matrix: Doubles, result: Doubles, size: int, rows: int) -> None:
    valid = symmetric_part(matrix, result, size, ASYMMETRY)
    reals, integers = 1 + 6 * size + 2 * size * size, 3 + 5 * size  # of working space, as LAPACK asks
    space, values = allocate(reals + integers), shifted(result, size * size)
    if not valid or _dsyevd(
        VECTORS, UPPER, size, result, size, values, space, reals, shifted(space, reals), integers, 0
    ):
        fill(result, math.nan, rows * size)
    release(space)


@not_inlined
def spectrum_adjoint(
    matrix: Doubles, result: Doubles, matrix_adjoint: Doubles, adjoint: Doubles, size: int, rows: int
) -> None:
    """The derivative of an eigenvalue is u uᵀ."""
    for i in range(size):
        for j in range(size):
            adjoint[i * size + j] = adjoint[size * size + i] * result[i * size + j]
    add_product(matrix_adjoint, 1.0, result, adjoint, (size, size, size), (True, False))


class Spectrum(Operation):
    """A row for each eigenvector, then one of the eigenvalues in order. Only the last row has an adjoint."""

    takes, counted, gives = {"A": "nn"}, "r", "rn"
    kernel, adjoint = staticmethod(spectrum), staticmethod(spectrum_adjoint)
    cost = staticmethod(lambda n, r: 22 * n**2 + 0.15 * n**3)

    @staticmethod
    def on_arrays(matrix: Any, *_: Any) -> Any:
        values, vectors = np.linalg.eigh(matrix)
        whole = np.concatenate([np.swapaxes(vectors, -1, -2), values[..., None, :]], axis=-2)
        return np.where(is_symmetric(matrix, ASYMMETRY), whole, np.nan)


@not_inlined
@reordered
def kronecker_distance(
    a: Doubles, b: Doubles, noise: Doubles, of_a: Doubles, of_b: Doubles, gap: Doubles, result: Doubles,
    solved: Doubles, half: Doubles, n: int, m: int, one: int, more_n: int, more_m: int,
) -> None:  # fmt: skip
    """In the eigenvectors' coordinates the gap is Z = U Y Vᵀ, and its variances are λ_i μ_j + s."""
    fill(half, 0.0, n * m)
    fill(solved, 0.0, n * m)
    add_product(half, 1.0, of_a, gap, (n, n, m), (False, False))
    add_product(solved, 1.0, half, of_b, (n, m, m), (False, True))
    total = 0.0
    for i in range(n):
        for j in range(m):
            z = solved[i * m + j]
            solved[i * m + j] = z / (of_a[n * n + i] * of_b[m * m + j] + noise[0])
            total += z * solved[i * m + j]
    result[0] = total


@not_inlined
@reordered
def kronecker_distance_adjoint(
    a: Doubles, b: Doubles, noise: Doubles, of_a: Doubles, of_b: Doubles, gap: Doubles, result: Doubles,
    solved: Doubles, half: Doubles, a_adjoint: Doubles, b_adjoint: Doubles, noise_adjoint: Doubles,
    gap_adjoint: Doubles, adjoint: Doubles, n: int, m: int, one: int, more_n: int, more_m: int,
) -> None:  # fmt: skip
    """With α the solution as a matrix, the derivatives are -α B αᵀ, -αᵀ A α, -Σ α² and 2 α."""
    weight = adjoint[0]
    fill(half, 0.0, n * m)
    add_product(half, 1.0, of_a, solved, (n, n, m), (True, False))
    fill(solved, 0.0, n * m)
    add_product(solved, 1.0, half, of_b, (n, m, m), (False, False))
    squares = 0.0
    for i in range(n * m):
        squares += solved[i] * solved[i]
        gap_adjoint[i] += 2.0 * weight * solved[i]
    noise_adjoint[0] -= weight * squares
    fill(half, 0.0, n * m)
    add_product(half, 1.0, solved, b, (n, m, m), (False, False))
    add_product(a_adjoint, -weight, half, solved, (n, m, n), (False, True))
    fill(half, 0.0, n * m)
    add_product(half, 1.0, a, solved, (n, n, m), (False, False))
    add_product(b_adjoint, -weight, solved, half, (m, n, m), (True, False))


class KroneckerDistance(Operation):
    """yᵀ (A ⊗ B + s I)⁻¹ y, for y as a matrix with a row for each row of A."""

    takes, gives = {"A": "nn", "B": "mm", "s": "o", "of A": "pn", "of B": "qm", "y": "nm"}, ""
    work, tables = ("nm", "nm"), ("of A", "of B")  # their spectra
    kernel, adjoint = staticmethod(kronecker_distance), staticmethod(kronecker_distance_adjoint)
    cost = staticmethod(lambda n, m, *_: 2 * n * m + 0.08 * n * m * (n + m))
