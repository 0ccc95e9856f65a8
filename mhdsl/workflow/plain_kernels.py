"""An exported module's stand-ins for the kernels that are written for LLVM or call LAPACK by address."""

from __future__ import annotations

from typing import Any

import numpy as np

exp = np.exp
expm1 = np.expm1
log = np.log
log1p = np.log1p
log_add_exp = np.logaddexp
square_root = np.sqrt
floor = np.floor


def _decay(x: Any) -> Any:
    return np.exp(-abs(x))


def softplus(x: Any) -> Any:
    return np.logaddexp(0.0, x)


def select(condition: Any, chosen: Any, otherwise: Any) -> Any:
    return np.float64(chosen if condition else otherwise)


def equal(left: Any, right: Any) -> Any:
    return left == right


def to_bits(x: Any) -> Any:
    return np.float64(x).view(np.uint64)


def from_bits(word: Any) -> Any:
    return np.uint64(word).view(np.float64)


def _matrix(scratch: Any, start: int, rows: int, columns: int) -> Any:
    """A view of part of scratch. The adjoint of a value lies `shift` further on."""
    return scratch[start : start + rows * columns].reshape(rows, columns)


def _solved(matrix: Any, right: Any) -> Any:
    try:
        return np.linalg.solve(matrix, right)
    except np.linalg.LinAlgError:
        return right * np.nan


def cholesky(scratch: Any, matrix: int, _: int, lower: int, shift: int, size: int, *__: int) -> None:
    a, factor = _matrix(scratch, matrix, size, size), _matrix(scratch, lower, size, size)
    symmetric = np.all((a - a.T) ** 2 <= 1e-16 * np.outer(a.diagonal(), a.diagonal()))
    try:
        factor[:] = np.linalg.cholesky(a) if symmetric else np.nan
    except np.linalg.LinAlgError:
        factor[:] = np.nan


def cholesky_adjoint(scratch: Any, matrix: int, _: int, lower: int, shift: int, size: int, *__: int) -> None:
    factor, adjoint = _matrix(scratch, lower, size, size), _matrix(scratch, lower + shift, size, size)
    if adjoint.any():
        inner = np.tril(factor.T @ np.tril(adjoint))
        inner = inner + np.tril(inner, -1).T
        _matrix(scratch, matrix + shift, size, size)[:] += _solved(factor.T, _solved(factor.T, inner).T) / 2


def solve(
    scratch: Any, a: int, b: int, x: int, shift: int, size: int, _: int, width: int, part: Any = np.array
) -> None:
    matrix = part(_matrix(scratch, a, size, size))
    _matrix(scratch, x, size, width)[:] = _solved(matrix, _matrix(scratch, b, size, width))


def solve_adjoint(
    scratch: Any, a: int, b: int, x: int, shift: int, size: int, _: int, width: int, part: Any = np.array
) -> None:
    adjoint = _matrix(scratch, x + shift, size, width)
    if adjoint.any():
        passed = _solved(part(_matrix(scratch, a, size, size)).T, adjoint)
        _matrix(scratch, b + shift, size, width)[:] += passed
        _matrix(scratch, a + shift, size, size)[:] -= passed @ _matrix(scratch, x, size, width).T


def lower_solve(*arguments: Any) -> None:
    solve(*arguments, part=np.tril)  # type: ignore[misc]


def lower_solve_adjoint(*arguments: Any) -> None:
    solve_adjoint(*arguments, part=np.tril)  # type: ignore[misc]


def product(
    scratch: Any, a: int, b: int, result: int, shift: int, rows: int, inner: int, columns: int
) -> None:
    left, right = _matrix(scratch, a, rows, inner), _matrix(scratch, b, inner, columns)
    _matrix(scratch, result, rows, columns)[:] = left @ right


def product_adjoint(
    scratch: Any, a: int, b: int, result: int, shift: int, rows: int, inner: int, columns: int
) -> None:
    adjoint = _matrix(scratch, result + shift, rows, columns)
    _matrix(scratch, a + shift, rows, inner)[:] += adjoint @ _matrix(scratch, b, inner, columns).T
    _matrix(scratch, b + shift, inner, columns)[:] += _matrix(scratch, a, rows, inner).T @ adjoint
