"""Coordinates for vectors and matrices whose elements are tied together.

Each map is triangular, so its log determinant is a sum, for any size.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from sympy import Expr, S, Symbol, atanh, exp, log, sqrt, tanh

from mhdsl.functions import LogGamma, Softplus
from mhdsl.functions.primitive import Equal, Less, Where
from mhdsl.ir.array import Array, cholesky, product, transpose
from mhdsl.ir.indexed import Total, new_index
from mhdsl.ir.steps import Loop
from mhdsl.transforms.scalar import default_transform

Loops = tuple[Loop, ...]


@dataclass(frozen=True)
class Setting:
    """The arrays that a map connects, all of one shape and indexed from 1."""

    u: Array  # the coordinates
    x: Array  # the variable
    helper: Array  # for the map's own use
    indices: tuple[Symbol, ...]
    support: tuple[Expr, Expr]

    @property
    def size(self) -> Expr:
        return self.x.shape[0]

    def along(self, first: Expr | int, last: Expr | int) -> Loops:
        return (Loop(self.indices[0], S(first), S(last)),)

    def triangle(self, first_row: int, gap: int) -> Loops:
        """Elements on or below the diagonal (gap 0), or below it (gap 1)."""
        row, column = self.indices
        return Loop(row, S(first_row), self.size), Loop(column, S.One, row - gap)

    @property
    def everywhere(self) -> Loops:
        return tuple(Loop(index, S.One, self.size) for index in self.indices)


@dataclass(frozen=True)
class Structure:
    """Expressions are in the setting's indices."""

    coordinates: Loops  # the elements of u that are used
    pieces: tuple[tuple[Loops, Expr], ...]  # x, from u
    forward: Expr  # u, from x
    log_jacobian: tuple[tuple[Loops, Expr], ...]  # with respect to the elements of x that are free
    helper: Expr | None = None  # for a matrix, its Cholesky factor


def _before(last: Expr, term: Callable[[Expr], Expr]) -> Expr:
    """The sum of term(m) for m < last."""
    m = new_index("m")
    return Total(term(m), m, 1, last - 1)


def ordered(s: Setting) -> Structure:
    """Each element lies between the one before it and the upper bound."""
    (k,) = s.indices
    first, later = default_transform(*s.support), default_transform(s.x.at(k - 1), s.support[1])
    return Structure(
        s.everywhere,
        ((s.along(1, 1), first.inverse(s.u.at(k))), (s.along(2, s.size), later.inverse(s.u.at(k)))),
        Where(Equal(k, 1), first.forward(s.x.at(k)), later.forward(s.x.at(k))),
        (((), first.log_jacobian(s.u.at(S.One))), (s.along(2, s.size), later.log_jacobian(s.u.at(k)))),
    )


def simplex(s: Setting) -> Structure:
    """Stick-breaking: element k takes the share inv_logit(u_k - log(K - k)) of what is left."""
    (k,) = s.indices
    m = new_index("m")

    def log_odds(at: Expr) -> Expr:
        return s.u.at(at) - log(s.size - at)

    log_share = Where(Less(k, s.size), -Softplus(-log_odds(k)), 0)
    return Structure(
        s.along(1, s.size - 1),
        ((s.everywhere, exp(s.helper.at(k))),),
        log(s.x.at(k)) - log(Total(s.x.at(m), m, k + 1, s.size)) + log(s.size - k),
        ((s.everywhere, s.helper.at(k)),),
        log_share - _before(k, lambda at: Softplus(log_odds(at))),
    )


def ordered_simplex(s: Setting) -> Structure:
    """The gaps x_k - x_{k-1}, weighted by K - k + 1, are a plain simplex."""
    (k,) = s.indices
    gaps = Array(
        s.x.shape, lambda at: (s.x.at(at) - Where(Less(1, at), s.x.at(at - 1), 0)) * (s.size - at + 1)
    )
    plain = simplex(Setting(s.u, gaps, s.helper, s.indices, s.support))
    return Structure(
        plain.coordinates,
        ((s.everywhere, _before(k + 1, lambda at: exp(s.helper.at(at)) / (s.size - at + 1))),),
        plain.forward,
        (*plain.log_jacobian, ((), -LogGamma(s.size + 1))),
        plain.helper,
    )


def sum_to_zero(s: Setting) -> Structure:
    """An orthonormal (Helmert) basis, so that independent Normal elements have independent coordinates."""
    (k,) = s.indices
    m, left = new_index("m"), s.size - k
    own = Where(Less(k, s.size), s.u.at(k) * sqrt(left / (left + 1)), 0)
    return Structure(
        s.along(1, s.size - 1),
        ((s.everywhere, own - _before(k, lambda at: s.u.at(at) / sqrt((s.size - at) * (s.size - at + 1)))),),
        (left * s.x.at(k) + Total(s.x.at(m), m, 1, k)) / sqrt(left * (left + 1)),
        (((), -log(s.size) / 2),),
    )


def _gram(s: Setting) -> Expr:
    return product(s.helper, transpose(s.helper)).at(*s.indices)


def correlation(s: Setting) -> Structure:
    """tanh(u_ij) is the partial correlation of i and j, given the variables before j."""
    i, j = s.indices
    factor = cholesky(s.x)

    def log_sech(column: Expr) -> Expr:
        return log(2) + s.u.at(i, column) - Softplus(2 * s.u.at(i, column))

    length = exp(_before(j, lambda m: Where(Less(m, i), log_sech(m), 0)))  # of the rest of row i
    return Structure(
        s.triangle(2, gap=1),
        ((s.everywhere, Where(Equal(i, j), 1, _gram(s))),),
        atanh(factor.at(i, j) / sqrt(1 - _before(j, lambda m: factor.at(i, m) ** 2))),
        ((s.triangle(2, gap=1), (s.size - j + 1) * log_sech(j)),),
        Where(Less(j, i), tanh(s.u.at(i, j)), Equal(i, j)) * length,
    )


def covariance(s: Setting) -> Structure:
    """The Cholesky factor, with the log of its diagonal."""
    i, j = s.indices
    entry = cholesky(s.x).at(i, j)
    return Structure(
        s.triangle(1, gap=0),
        ((s.everywhere, _gram(s)),),
        Where(Equal(i, j), log(entry), entry),
        ((s.along(1, s.size), log(2) + (s.size - i + 2) * s.u.at(i, i)),),
        Where(Equal(i, j), exp(s.u.at(i, j)), Where(Less(j, i), s.u.at(i, j), 0)),
    )


STRUCTURES: dict[str, Callable[[Setting], Structure]] = {
    "ordered": ordered,
    "simplex": simplex,
    "ordered simplex": ordered_simplex,
    "sum_to_zero": sum_to_zero,
    "correlation": correlation,
    "covariance": covariance,
}
