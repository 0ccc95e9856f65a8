"""Distributions of vectors and matrices. A simulator's `size` ends with the shape of one value."""

from __future__ import annotations

from typing import Any

import numpy as np
from sympy import Expr, S, log, pi

from mhdsl.distributions.base import POSITIVE, Argument, Domain, Family, register
from mhdsl.distributions.saddle_point import log_gamma_kernel
from mhdsl.functions import Log1p, LogGamma, LogRising
from mhdsl.functions.cancelling import cancelling
from mhdsl.functions.primitive import Less, Where
from mhdsl.ir.array import Array, Gram, log_diagonal, over, sum_of_squares
from mhdsl.ir.operations import Cholesky, Inverse, LowerSolve

COVARIANCE = Domain("a finite number", structure="covariance")
Generator = np.random.Generator


def _matrix(name: str) -> Argument:
    return Argument(name, COVARIANCE, {"cholesky": Gram, "precision": Inverse}, rank=2)


def _log_determinant(matrix: Array) -> Expr:
    if isinstance(matrix, Inverse):
        return -_log_determinant(matrix.matrix)
    return 2 * log_diagonal(Cholesky.of(matrix))


def _distance(x: Array, centre: Array, matrix: Array) -> Expr:
    """(x - centre)ᵀ matrix⁻¹ (x - centre)."""
    gap, size = Array(x.shape, lambda k: x.at(k) - centre.at(k)), x.shape[0]
    if isinstance(matrix, Inverse):
        return over(size, lambda i: gap.at(i) * over(size, lambda j: matrix.matrix.at(i, j) * gap.at(j)))
    return sum_of_squares(LowerSolve.of(Cholesky.of(matrix), gap))


def _normal(x: Array, mean: Array, covariance: Array) -> Expr:
    return -(x.shape[0] * log(2 * pi) + _log_determinant(covariance) + _distance(x, mean, covariance)) / 2


def _student(x: Array, df: Expr, location: Array, scale: Array) -> Expr:
    size = x.shape[0]
    constant = LogRising(df / 2, size / 2) - size * log(df * pi) / 2
    return (
        constant - _log_determinant(scale) / 2 - (df + size) / 2 * Log1p(_distance(x, location, scale) / df)
    )


def _dirichlet(x: Array, alpha: Array) -> Expr:
    size = x.shape[0]
    total = over(size, alpha.at)
    constant = LogGamma(total) - over(size, lambda k: LogGamma(alpha.at(k)))

    def share(k: Expr) -> Expr:
        return log_gamma_kernel(alpha.at(k), log(total) + log(x.at(k))) - log(x.at(k))

    return cancelling(
        constant + over(size, lambda k: (alpha.at(k) - 1) * log(x.at(k))),
        lambda: over(size, share) - log_gamma_kernel(total, log(total)),
        total,
    )


def shares(weights: Array, whole: Expr = S.One) -> Array:
    return weights.map(lambda weight: whole * weight / over(weights.shape[0], weights.at))


def _lkj(x: Array, eta: Expr) -> Expr:
    size = x.shape[0]

    def log_volume(k: Expr) -> Expr:
        # Column k has size - k partial correlations, each a Beta(b, b) on (-1, 1).
        b = eta + (size - 1 - k) / 2
        return (size - k) * (log(pi) / 2 - LogRising(b, S.Half))

    return (eta - 1) * _log_determinant(x) - over(size - 1, log_volume)


def _wishart_kernel(df: Expr, top: Array, bottom: Array) -> Expr:
    """log of |B⁻¹T|^(df/2) exp(-tr(B⁻¹T)/2) / (2^(df K/2) Γ_K(df/2))."""
    size = top.shape[0]
    constant = size * (size - 1) * log(pi) / 4
    log_gamma = constant + over(size, lambda k: LogGamma((df + 1 - k) / 2))
    ratio = LowerSolve.of(Cholesky.of(bottom), Cholesky.of(top))
    log_ratio = _log_determinant(top) - _log_determinant(bottom) - size * log(2)

    def bartlett_row(k: Expr) -> Expr:
        """A chi-square on the diagonal, and normals before it."""
        log_z = 2 * log(ratio.at(k, k)) - log(2)
        before = over(size, lambda j: Where(Less(j, k), ratio.at(k, j) ** 2, 0))
        return log_gamma_kernel((df + 1 - k) / 2, log_z) + ((k - 1) * log_z - before) / 2

    return cancelling(
        df / 2 * log_ratio - sum_of_squares(ratio) / 2 - log_gamma,
        lambda: over(size, bartlett_row) - constant,
        df,
    )


def _correlated(generator: Generator, size: tuple[int, ...], matrix: Any) -> Any:
    return (Cholesky.on_arrays(matrix) @ generator.standard_normal((*size, 1)))[..., 0]


def _simulate_student(generator: Generator, size: tuple[int, ...], df: Any, location: Any, scale: Any) -> Any:
    stretch = np.sqrt(df / generator.chisquare(df, size[:-1]))
    return location + np.asarray(stretch)[..., None] * _correlated(generator, size, scale)


def simulate_dirichlet(generator: Generator, size: tuple[int, ...], alpha: Any) -> Any:
    # Gamma(a) = Gamma(a + 1) U^(1/a), in logs so that small shapes do not underflow together.
    logs = np.log(generator.gamma(alpha + 1, 1, size)) - generator.exponential(1, size) / alpha
    return np.exp(logs - np.logaddexp.reduce(logs, axis=-1, keepdims=True))


def _bartlett(generator: Generator, size: tuple[int, ...], df: Any) -> Any:
    """The Cholesky factor of a Wishart draw whose scale is the identity."""
    squares = generator.chisquare(np.asarray(df)[..., None] - np.arange(size[-1]), size[:-1])
    return np.tril(generator.standard_normal(size), -1) + np.sqrt(squares)[..., None] * np.eye(size[-1])


def _gram(factor: Any) -> Any:
    return factor @ np.swapaxes(factor, -1, -2)


def _simulate_lkj(generator: Generator, size: tuple[int, ...], eta: Any) -> Any:
    # The correlations of a Wishart(2η + K - 1, I) are LKJ(η).
    factor = _bartlett(generator, size, 2 * eta + size[-1] - 1)
    return _gram(factor / np.linalg.norm(factor, axis=-1, keepdims=True))


def _simulate_wishart(generator: Generator, size: tuple[int, ...], df: Any, scale: Any) -> Any:
    return _gram(Cholesky.on_arrays(scale) @ _bartlett(generator, size, df))


register(
    Family(
        "MvNormal",
        (Argument("mean", rank=1), _matrix("covariance")),
        log_density=_normal,
        simulate=lambda generator, size, mean, covariance: mean + _correlated(generator, size, covariance),
        rank=1,
        mean=lambda mean, covariance: mean,
    )
)
register(
    Family(
        "MvStudentT",
        (Argument("df", POSITIVE), Argument("location", rank=1), _matrix("scale")),
        log_density=_student,
        simulate=_simulate_student,
        moments_below=lambda df, location, scale: df,
        rank=1,
        mean=lambda df, location, scale: location,
    )
)
register(
    Family(
        "Dirichlet",
        (Argument("alpha", POSITIVE, rank=1),),
        log_density=_dirichlet,
        support=lambda alpha: (0, 1),
        simulate=simulate_dirichlet,
        rank=1,
        structure="simplex",
        mean=shares,
    )
)
register(
    Family("LKJ", (Argument("eta", POSITIVE),), _lkj, simulate=_simulate_lkj, rank=2, structure="correlation")
)
register(
    Family(
        "Wishart",
        (Argument("df", POSITIVE), _matrix("scale")),
        log_density=lambda x, df, scale: (
            _wishart_kernel(df, x, scale) - (x.shape[0] + 1) * _log_determinant(x) / 2
        ),
        simulate=_simulate_wishart,
        rank=2,
        structure="covariance",
        mean=lambda df, scale: scale.map(lambda entry: df * entry),
    )
)
register(
    Family(
        "InverseWishart",
        (Argument("df", POSITIVE), _matrix("scale")),
        log_density=lambda x, df, scale: (
            _wishart_kernel(df, scale, x) - (x.shape[0] + 1) * _log_determinant(x) / 2
        ),
        simulate=lambda generator, size, df, scale: np.linalg.inv(
            _simulate_wishart(generator, size, df, np.linalg.inv(scale))
        ),
        moments_below=lambda df, scale: (df - scale.shape[0] + 1) / 2,
        rank=2,
        structure="covariance",
        mean=lambda df, scale: scale.map(lambda entry: entry / (df - scale.shape[0] - 1)),
    )
)
