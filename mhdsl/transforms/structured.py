"""Vectors and matrices whose elements are tied together: a record for each, with all that any stage needs.

Each map is triangular, so its log determinant is a sum, for any size.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from sympy import Abs, Expr, Rational, S, Symbol, atanh, exp, log, oo, sqrt, tanh

from mhdsl.functions import LogGamma, Softplus
from mhdsl.functions.elementary import LogCosh
from mhdsl.functions.logic import Floor
from mhdsl.functions.primitive import Equal, Less, LessEqual, Where
from mhdsl.ir.array import Array, over, product, transpose
from mhdsl.ir.indexed import Total, new_index, symbols_of
from mhdsl.ir.operations import Cholesky
from mhdsl.ir.requirement import Requirement
from mhdsl.ir.steps import Loop
from mhdsl.transforms.scalar import default_transform

SUM_TOLERANCE = Rational(1, 10**6)
DIAGONAL_TOLERANCE = Rational(1, 10**8)
MOST_WRITTEN_OUT = 12  # terms of a sum, so that p + (1 - p) cancels
# The helpers whose meaning the passes know, and use in place of the variable.
LOG, CHOLESKY = "log", "L"

Loops = tuple[Loop, ...]


@dataclass(frozen=True)
class Arrays:
    """The arrays that a map connects, all of one shape and indexed from 1."""

    u: Array  # the coordinates
    x: Array  # the variable
    helper: Array  # for the map's own use
    indices: tuple[Symbol, ...]
    support: tuple[Expr, Expr]  # of each element
    has_heavy_tails: bool = False  # the prior of each element is on the whole line, and has no variance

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
class Map:
    """Expressions are in the arrays' indices."""

    coordinates: Loops  # the elements of u that are used
    pieces: tuple[tuple[Loops, Expr], ...]  # x, from u
    forward: Expr  # u, from x
    log_jacobian: tuple[tuple[Loops, Expr], ...]  # with respect to the elements of x at `coordinates`
    helper: Expr | None = None  # from u


class Prior(NamedTuple):
    """The distribution that a constraint is put on."""

    name: str
    elements: Loop
    is_exchangeable: bool
    # These are known for a named distribution of single values, and may differ between the elements.
    arguments: tuple[Expr, ...] = ()
    location_scale: tuple[Expr, Expr] | None = None

    @property
    def size(self) -> Expr:
        return self.elements.high - self.elements.low + 1


class Normaliser(NamedTuple):
    """The log of the factor by which a constraint multiplies the density."""

    known: Expr
    rest_reads: tuple[Expr, ...] = ()  # what a further term with no closed form depends on, if there is one


@dataclass(frozen=True, kw_only=True)
class Structure:
    # A vector's is its constraint, or several in alphabetical order. A distribution may also name it.
    name: str
    description: str  # follows "x is"
    method: str  # the map, in words
    map: Callable[[Arrays], Map]
    conditions: Callable[[Array, str], Iterable[Requirement]]  # on a value, given the words that name it
    rank: int = 1
    helper: str = ""  # the start of its name
    # What the elements range over. None: whatever bounds they have, which must be the same for them all.
    elements: tuple[Expr, Expr] | None = (-oo, oo)
    normaliser: Callable[[Prior], Normaliser | None] = lambda prior: None  # None if nothing is known of it
    is_orthonormal: bool = False  # so independent Normal elements have independent Normal coordinates
    # What simulation preserves as it moves within the support.
    is_increasing: bool = False
    total: int | None = None

    @property
    def is_bounded(self) -> bool:
        return self.elements is not None and all(end.is_finite for end in self.elements)


STRUCTURES: dict[str, Structure] = {}


def register(structure: Structure) -> Structure:
    STRUCTURES[structure.name] = structure
    return structure


def _before(last: Expr, term: Callable[[Expr], Expr]) -> Expr:
    """The sum of term(m) for m < last."""
    m = new_index("m")
    return Total(term(m), m, 1, last - 1)


def sums_to(total: int, x: Array, what: str, tolerance: Expr = SUM_TOLERANCE) -> Requirement:
    (size,) = x.shape
    is_short = size.is_Integer and size <= MOST_WRITTEN_OUT
    found = sum(x.at(S(k + 1)) for k in range(size)) if is_short else over(size, x.at)
    return Requirement(Less(Abs(found - total), tolerance), found, f"{what} must sum to {total}")


def _ordered_map(a: Arrays) -> Map:
    (k,) = a.indices
    first, later = default_transform(*a.support), default_transform(a.x.at(k - 1), a.support[1])
    lowest, anchor = first.inverse(a.u.at(k)), first.forward(a.x.at(k))
    if a.has_heavy_tails:  # or the second coordinate would have to undo a first that is far out
        middle = Floor(a.size / 2) + 1
        lowest, anchor = lowest - _before(middle, lambda at: exp(a.u.at(at + 1))), a.x.at(middle)
    return Map(
        a.everywhere,
        ((a.along(1, 1), lowest), (a.along(2, a.size), later.inverse(a.u.at(k)))),
        Where(Equal(k, 1), anchor, later.forward(a.x.at(k))),
        (((), first.log_jacobian(a.u.at(S.One))), (a.along(2, a.size), later.log_jacobian(a.u.at(k)))),
    )


def _ordered_conditions(x: Array, what: str) -> Iterator[Requirement]:
    k = new_index("k")
    later = (Loop(k, S(2), x.shape[0]),)
    yield Requirement(Less(x.at(k - 1), x.at(k)), x.at(k), f"{what} must increase", later)


def _one_order_of_all(prior: Prior) -> Normaliser | None:
    return Normaliser(LogGamma(prior.size + 1)) if prior.is_exchangeable else None


ORDERED = register(
    Structure(
        name="ordered",
        description="increasing",
        method="each element lies between the one before it and the upper bound",
        map=_ordered_map,
        conditions=_ordered_conditions,
        elements=None,
        normaliser=_one_order_of_all,
        is_increasing=True,
    )
)


def _simplex_map(a: Arrays) -> Map:
    """Element k takes the share inv_logit(u_k - log(K - k)) of what is left."""
    (k,) = a.indices
    m = new_index("m")

    def log_odds(at: Expr) -> Expr:
        return a.u.at(at) - log(a.size - at)

    log_share = Where(Less(k, a.size), -Softplus(-log_odds(k)), 0)
    return Map(
        a.along(1, a.size - 1),
        ((a.everywhere, exp(a.helper.at(k))),),
        log(a.x.at(k)) - log(Total(a.x.at(m), m, k + 1, a.size)) + log(a.size - k),
        ((a.everywhere, a.helper.at(k)),),
        log_share - _before(k, lambda at: Softplus(log_odds(at))),
    )


def _simplex_conditions(x: Array, what: str) -> Iterator[Requirement]:
    yield sums_to(1, x, what)


SIMPLEX = register(
    Structure(
        name="simplex",
        description="a simplex",
        method="stick-breaking: each element takes a share of what the earlier ones left",
        map=_simplex_map,
        conditions=_simplex_conditions,
        helper=LOG,
        elements=(S.Zero, S.One),
        total=1,
    )
)


def _ordered_simplex_map(a: Arrays) -> Map:
    """The gaps x_k - x_{k-1}, weighted by K - k + 1, are a plain simplex."""
    (k,) = a.indices

    def gap(at: Expr) -> Expr:
        return (a.x.at(at) - Where(Less(1, at), a.x.at(at - 1), 0)) * (a.size - at + 1)

    plain = _simplex_map(Arrays(a.u, Array(a.x.shape, gap), a.helper, a.indices, a.support))
    return Map(
        plain.coordinates,
        ((a.everywhere, _before(k + 1, lambda at: exp(a.helper.at(at)) / (a.size - at + 1))),),
        plain.forward,
        (*plain.log_jacobian, ((), -LogGamma(a.size + 1))),
        plain.helper,
    )


def _ordered_simplex_conditions(x: Array, what: str) -> Iterator[Requirement]:
    yield from _ordered_conditions(x, what)
    yield from _simplex_conditions(x, what)


register(
    Structure(
        name="ordered simplex",
        description="an increasing simplex",
        method="the weighted gaps between elements are a simplex, found by stick-breaking",
        map=_ordered_simplex_map,
        conditions=_ordered_simplex_conditions,
        helper="log_gap",
        elements=(S.Zero, S.One),
        normaliser=lambda prior: _one_order_of_all(prior) if prior.name == "Dirichlet" else None,
        is_increasing=True,
        total=1,
    )
)


def _zero_sum_map(a: Arrays) -> Map:
    """Helmert's basis."""
    (k,) = a.indices
    m, left = new_index("m"), a.size - k
    own = Where(Less(k, a.size), a.u.at(k) * sqrt(left / (left + 1)), 0)
    return Map(
        a.along(1, a.size - 1),
        ((a.everywhere, own - _before(k, lambda at: a.u.at(at) / sqrt((a.size - at) * (a.size - at + 1)))),),
        (left * a.x.at(k) + Total(a.x.at(m), m, 1, k)) / sqrt(left * (left + 1)),
        (((), -log(a.size) / 2),),
    )


def _zero_sum_conditions(x: Array, what: str) -> Iterator[Requirement]:
    magnitude = over(x.shape[0], lambda k: Abs(x.at(k)))
    yield sums_to(0, x, what, SUM_TOLERANCE * (1 + magnitude))


def _zero_sum_normaliser(prior: Prior) -> Normaliser | None:
    """-log of the sum's density at 0."""
    index = prior.elements.symbol

    def total(term: Expr) -> Expr:
        return Total(term, *prior.elements) if index in symbols_of(term) else prior.size * term

    if prior.location_scale is None:
        return None
    location, scale = prior.location_scale
    if prior.name == "Normal":
        sd = sqrt(total(scale**2))
        return Normaliser((total(location) / sd) ** 2 / 2 + log(sd) + log(2 * S.Pi) / 2)
    if location == 0 and index not in symbols_of(scale) and prior.arguments.count(scale) == 1:
        return Normaliser(log(scale), tuple(argument for argument in prior.arguments if argument != scale))
    return None


register(
    Structure(
        name="sum_to_zero",
        description="a vector that sums to zero",
        method="an orthonormal basis of the vectors that sum to zero",
        map=_zero_sum_map,
        conditions=_zero_sum_conditions,
        normaliser=_zero_sum_normaliser,
        is_orthonormal=True,
        total=0,
    )
)


def _gram(a: Arrays) -> Expr:
    return product(a.helper, transpose(a.helper)).at(*a.indices)


def _covariance_map(a: Arrays) -> Map:
    i, j = a.indices
    entry = Cholesky.of(a.x).at(i, j)
    return Map(
        a.triangle(1, gap=0),
        ((a.everywhere, _gram(a)),),
        Where(Equal(i, j), log(entry), entry),
        ((a.along(1, a.size), log(2) + (a.size - i + 2) * a.u.at(i, i)),),
        Where(Equal(i, j), exp(a.u.at(i, j)), Where(Less(j, i), a.u.at(i, j), 0)),
    )


def _covariance_conditions(x: Array, what: str) -> Iterator[Requirement]:
    definite = Less(0, Cholesky.of(x).at(*x.shape))
    yield Requirement(definite, None, f"{what} must be symmetric and positive definite", self_enforcing=True)


register(
    Structure(
        name="covariance",
        description="a positive definite matrix",
        method="the Cholesky factor, with the log of its diagonal",
        map=_covariance_map,
        conditions=_covariance_conditions,
        rank=2,
        helper=CHOLESKY,
    )
)


def _correlation_map(a: Arrays) -> Map:
    """tanh(u_ij) is the partial correlation of i and j, given the variables before j."""
    i, j = a.indices
    factor = Cholesky.of(a.x)

    def log_sech(column: Expr) -> Expr:
        return -LogCosh(a.u.at(i, column))

    length = exp(_before(j, lambda m: Where(Less(m, i), log_sech(m), 0)))  # of the rest of row i
    return Map(
        a.triangle(2, gap=1),
        ((a.everywhere, Where(Equal(i, j), 1, _gram(a))),),
        atanh(factor.at(i, j) / sqrt(1 - _before(j, lambda m: factor.at(i, m) ** 2))),
        ((a.triangle(2, gap=1), (a.size - j + 1) * log_sech(j)),),
        Where(Less(j, i), tanh(a.u.at(i, j)), Equal(i, j)) * length,
    )


def _correlation_conditions(x: Array, what: str) -> Iterator[Requirement]:
    yield from _covariance_conditions(x, what)
    k = new_index("k")
    is_one = LessEqual(Abs(x.at(k, k) - 1), DIAGONAL_TOLERANCE)
    yield Requirement(is_one, x.at(k, k), f"{what} must have a diagonal of 1", (Loop(k, S.One, x.shape[0]),))


register(
    Structure(
        name="correlation",
        description="a correlation matrix",
        method="partial correlations give the rows of the Cholesky factor",
        map=_correlation_map,
        conditions=_correlation_conditions,
        rank=2,
        helper=CHOLESKY,
    )
)
