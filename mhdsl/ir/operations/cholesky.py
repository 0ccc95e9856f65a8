"""The Cholesky factor, and the test of whether a matrix that has none is at fault, or only its rounding."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import sympy
from sympy import Expr

from mhdsl.ir.array import Array, Diagonal, Gram, each_element
from mhdsl.ir.operations.record import Operation, Partial, Trouble, near_singularity, or_nan, register
from mhdsl.machine.instructions import Doubles, Fortran, allocate, release, reordered, shifted
from mhdsl.numerics.matrices import BLAS_SIZE, LEFT, PLAIN, TRANSPOSED, UPPER, fill, substitute, transpose
from mhdsl.numerics.vectors import copy

# Each is relative to the diagonal. Cancellation leaves a Kalman filter's matrices a little asymmetric, so the
# symmetric part is factored. Beyond the last two, it is the matrix that is at fault and not its rounding.
ASYMMETRY, CLEAR_ASYMMETRY, JITTER = 1e-4, 1e-2, 1e-8

BLOCK = 24  # rows

_dpotrf, _dtrsm, _dgemm = Fortran("lapack", "dpotrf"), Fortran("blas", "dtrsm"), Fortran("blas", "dgemm")


def symmetric_part(matrix: Doubles, lower: Doubles, size: int, asymmetry: float) -> bool:
    """Its lower triangle, with zeros above. Gives whether the matrix is finite, and symmetric enough."""
    valid = True
    for i in range(size):
        for j in range(i + 1):
            gap = matrix[i * size + j] - matrix[j * size + i]
            valid &= gap * gap <= asymmetry * asymmetry * abs(matrix[i * size + i] * matrix[j * size + j])
            lower[j * size + i] = 0.0
            lower[i * size + j] = matrix[i * size + j] - 0.5 * gap
    return valid


@reordered
def _factored(matrix: Doubles, lower: Doubles, size: int, asymmetry: float, jitter: float) -> bool:
    valid = symmetric_part(matrix, lower, size, asymmetry)
    for i in range(size):
        lower[i * size + i] *= 1.0 + jitter
    if size >= BLAS_SIZE:
        return valid and _dpotrf(UPPER, size, lower, size, 0) == 0
    for j in range(size):
        inverse = 0.0
        for i in range(j, size):
            rest = lower[i * size + j]
            for k in range(j):
                rest -= lower[i * size + k] * lower[j * size + k]
            if i == j:
                if not rest > 0.0:
                    return False
                inverse = 1.0 / math.sqrt(rest)
            lower[i * size + j] = rest * inverse
    return valid


def is_symmetric(matrix: Any, asymmetry: float) -> Any:
    diagonal = np.sqrt(np.abs(np.diagonal(matrix, axis1=-2, axis2=-1)))
    slack = asymmetry * diagonal[..., None] * diagonal[..., None, :]
    return (np.abs(matrix - np.swapaxes(matrix, -1, -2)) <= slack).all((-1, -2), keepdims=True)


def _factored_in_numpy(matrix: Any, asymmetry: float = ASYMMETRY) -> Any:
    factor = or_nan(np.linalg.cholesky, (matrix + np.swapaxes(matrix, -1, -2)) / 2)
    return np.where(is_symmetric(matrix, asymmetry), factor, np.nan)


def cholesky(matrix: Doubles, lower: Doubles, size: int) -> None:
    if not _factored(matrix, lower, size, ASYMMETRY, 0.0):
        fill(lower, math.nan, size * size)


@reordered
def _pass_back(lower: Doubles, adjoint: Doubles, size: int) -> None:
    """L̄ becomes 2 Ā = L⁻ᵀ (Φ + Φᵀ) L⁻¹, where Φ is the lower triangle of Lᵀ L̄ with half its diagonal."""
    for i in range(size):  # row i of Lᵀ L̄ needs only rows from i on, so it can overwrite L̄
        diagonal = lower[i * size + i]
        for j in range(i + 1):
            adjoint[i * size + j] *= diagonal
        for k in range(i + 1, size):
            entry = lower[k * size + i]
            for j in range(i + 1):
                adjoint[i * size + j] += entry * adjoint[k * size + j]
        for j in range(i):
            adjoint[j * size + i] = adjoint[i * size + j]
    substitute(lower, adjoint, size, size, True)
    transpose(adjoint, size)
    substitute(lower, adjoint, size, size, True)


def pass_back_in_blocks(lower: Doubles, adjoint: Doubles, size: int) -> None:
    """The same in the lower triangle, for a quarter of the work: the factorisation is undone block by block.

    D is the block on the diagonal, R is to its left, C is below it, and B is below R.
    """
    block = allocate(2 * BLOCK * BLOCK)
    block_adjoint = shifted(block, BLOCK * BLOCK)
    for end in range(size, 0, -BLOCK):
        start = max(0, end - BLOCK)
        side, below = end - start, size - end
        r, r_bar = shifted(lower, start * size), shifted(adjoint, start * size)
        d, d_bar = shifted(r, start), shifted(r_bar, start)
        if below > 0:
            b, b_bar = shifted(lower, end * size), shifted(adjoint, end * size)
            c_bar = shifted(b_bar, start)
            # C̄ ← C̄ D⁻¹; B̄ -= C̄ R; and [R̄ D̄] -= C̄ᵀ [B C].
            _dtrsm(LEFT, UPPER, PLAIN, PLAIN, side, below, 1.0, d, size, c_bar, size)
            _dgemm(PLAIN, PLAIN, start, below, side, -1.0, r, size, c_bar, size, 1.0, b_bar, size)
            _dgemm(PLAIN, TRANSPOSED, end, side, below, -1.0, b, size, c_bar, size, 1.0, r_bar, size)
        for i in range(side):
            copy(shifted(block, i * side), shifted(d, i * size), side)
            copy(shifted(block_adjoint, i * side), shifted(d_bar, i * size), side)
        _pass_back(block, block_adjoint, side)
        for i in range(side):
            copy(shifted(d_bar, i * size), shifted(block_adjoint, i * side), side)
        _dgemm(
            PLAIN, PLAIN, start, side, side, -1.0, r, size, block_adjoint, side, 1.0, r_bar, size
        )  # R̄ -= D̄ R
    release(block)


def cholesky_adjoint(
    matrix: Doubles, lower: Doubles, matrix_adjoint: Doubles, adjoint: Doubles, size: int
) -> None:
    if size >= BLAS_SIZE:
        pass_back_in_blocks(lower, adjoint, size)
        for i in range(size):
            for j in range(i):
                adjoint[j * size + i] = adjoint[i * size + j]
    else:
        _pass_back(lower, adjoint, size)
    for i in range(size * size):
        matrix_adjoint[i] += 0.5 * adjoint[i]


@register
class Cholesky(Operation):
    called, takes, gives = "cholesky", {"A": "nn"}, "nn"
    on_arrays = staticmethod(_factored_in_numpy)
    kernel, adjoint = staticmethod(cholesky), staticmethod(cholesky_adjoint)
    cost = staticmethod(lambda n: 3 * n**2 + 0.005 * n**3)
    adjoint_cost = staticmethod(lambda n: 6 * n**2 + 0.012 * n**3)
    notation, meaning = "chol", "the lower-triangular Cholesky factor"
    domain = "a symmetric, positive definite matrix"

    @classmethod
    def of(cls, *arguments: Array) -> Array:
        (matrix,) = arguments
        if isinstance(matrix, Gram):
            return matrix.factor
        if isinstance(matrix, Diagonal):
            return Diagonal(matrix.entries.map(sympy.sqrt))
        return super().of(matrix)

    @staticmethod
    def exactly(matrix: Any) -> Any:
        size = len(matrix)
        return sympy.Matrix(size, size, lambda i, j: matrix[max(i, j)][min(i, j)]).cholesky(hermitian=False)

    def _eval_is_extended_nonnegative(self) -> bool | None:
        return (len(self.indices) == 2 and self.indices[0] == self.indices[1]) or None

    def partials(self) -> Iterator[Partial]:
        (matrix,) = self.operands
        at, rows = each_element(*matrix.shape)
        yield Partial(matrix.at(*at), rows, CholeskySlope(*self.args, *at))

    def outside(self) -> Expr:
        return Indefinite(*self.operands)

    @staticmethod
    def rounding(first: Any) -> Trouble | None:
        if np.all(is_symmetric(first, ASYMMETRY / 100)):
            return near_singularity(first)
        return Trouble("rounding has made a matrix asymmetric", "use `(S + transpose(S)) / 2` in its place")


class CholeskySlope(Operation):
    """`CholeskySlope(A, i, j, a, b)` is ∂chol(A)[i, j] / ∂A[a, b], for changes that keep A symmetric."""

    takes, gives = {"A": "nn"}, "nnnn"

    @staticmethod
    def on_arrays(matrix: Any) -> Any:
        factor = Cholesky.on_arrays(matrix)
        inverse, size = np.linalg.inv(factor), factor.shape[-1]
        lower = np.tri(size) - np.eye(size) / 2
        return np.einsum("...im,mj,...ma,...jb->...ijab", factor, lower, inverse, inverse)


def indefinite(matrix: Doubles, result: Doubles, lower: Doubles, size: int) -> None:
    finite = True
    for i in range(size * size):
        finite &= abs(matrix[i]) < math.inf
    result[0] = 1.0 if finite and not _factored(matrix, lower, size, CLEAR_ASYMMETRY, JITTER) else 0.0


@register
class Indefinite(Operation):
    """1 for a finite matrix that is further from being positive definite than rounding could explain."""

    takes, work = {"A": "nn"}, ("nn",)
    kernel, cost = staticmethod(indefinite), staticmethod(Cholesky.cost)

    @staticmethod
    def on_arrays(matrix: Any) -> Any:
        factor = _factored_in_numpy(matrix * (1 + JITTER * np.eye(matrix.shape[-1])), CLEAR_ASYMMETRY)
        return np.where(np.isfinite(matrix).all((-1, -2)) & np.isnan(factor).any((-1, -2)), 1.0, 0.0)
