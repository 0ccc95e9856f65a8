"""A distribution's value as a formula in standard noise, where it has one. That compiles like any other."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import sympy
from sympy import Expr, S, Symbol, log

from mhdsl.distributions import REGISTRY
from mhdsl.functions import Expm1, Probit
from mhdsl.functions.logic import Floor
from mhdsl.functions.primitive import Less, LessEqual, Where
from mhdsl.functions.root import Root
from mhdsl.ir.array import Array, over, product
from mhdsl.ir.indexed import Operand, Smallest, Total, new_index
from mhdsl.ir.operations import Cholesky, LowerSolve
from mhdsl.ir.steps import Rows
from mhdsl.model.distributions import Changed, Distribution, Mixture, Named, PointMass, Truncated, intersect

ELLIPTICAL = ("MvNormal", "MvStudentT")


class Noise(NamedTuple):
    """Each call gives a new variate, which differs from element to element of a statement."""

    uniform: Callable[[], Expr]
    normal: Callable[[], Expr]
    missing: Symbol  # the value where the arguments are invalid


class Known(NamedTuple):
    """What is known of a vector. The arrays `order` and `rank` are inverse permutations."""

    values: Array
    count: Expr
    order: Array  # of the elements, with those that are known first
    rank: Array


def quantile(distribution: Distribution, probability: Expr) -> Expr:
    """In closed form if there is one, and otherwise by a search of the distribution function."""
    if isinstance(distribution, Named) and distribution.family.quantile is not None:
        return distribution.family.quantile(probability, *distribution.arguments)
    if isinstance(distribution, Changed):
        # If the map falls, this is the quantile of 1 - p, which serves as well.
        return distribution.change.inverse(quantile(distribution.inner, probability))
    x, (low, high) = sympy.Dummy(real=True), distribution.support
    if distribution.discrete and high.is_finite and distribution.dependencies.has(Operand):
        # A root cannot hold a sum.
        k = new_index("k")
        return low + Total(Less(distribution.log_mass(low, k), log(probability)), k, low, high - 1)
    if distribution.discrete:
        return Floor(Root(log(probability), distribution.log_mass(low, Floor(x)), x, low, high + 1))
    return Root(log(probability), distribution.log_mass(low, x), x, low, high)


def plain(distribution: Distribution) -> Distribution:
    """Without bounds that cut nothing off."""
    is_whole = isinstance(distribution, Truncated) and distribution.support == distribution.inner.support
    return plain(distribution.parts[0]) if is_whole else distribution


def has_formula(distribution: Distribution) -> bool:
    """Whether a value is quick to get from noise."""
    distribution = plain(distribution)
    if isinstance(distribution, Named):
        return distribution.family.quantile is not None or distribution.name in ("StudentT", *ELLIPTICAL)
    if isinstance(distribution, Changed):
        support = distribution.inner.support
        return intersect(support, distribution.change.image) == support and has_formula(distribution.inner)
    if isinstance(distribution, Mixture):
        return not distribution.shape and all(map(has_formula, distribution.components))
    return isinstance(distribution, PointMass)


def scalar_value(distribution: Distribution, noise: Noise) -> Expr:
    distribution = plain(distribution)
    if isinstance(distribution, PointMass):
        return distribution.atom
    if isinstance(distribution, Changed):
        return distribution.change.inverse(scalar_value(distribution.inner, noise))
    if isinstance(distribution, Mixture):
        weights, (*others, last) = distribution.inputs, distribution.components
        level, value = noise.uniform() * sympy.Add(*weights), scalar_value(last, noise)
        for count, component in reversed(list(enumerate(others, 1))):
            value = Where(Less(level, sympy.Add(*weights[:count])), scalar_value(component, noise), value)
        return Where(sympy.Mul(*(LessEqual(0, weight) for weight in weights)), value, noise.missing)
    uniform = noise.uniform()
    if isinstance(distribution, Named) and distribution.name == "StudentT":
        # Bailey's polar method: one coordinate of a t in the plane, whose radius has a closed quantile.
        df, location, scale = distribution.arguments
        radius = sympy.sqrt(df * Expm1(-2 * log(1 - uniform) / df))
        value = location + scale * radius * sympy.cos(2 * sympy.pi * noise.uniform())
    else:
        value = quantile(distribution, uniform).xreplace({Probit(uniform): noise.normal()})
    return Where(is_valid(distribution), value, noise.missing)


def is_valid(distribution: Distribution) -> Expr:
    """1 if the arguments are in their domains."""
    requirements = (found for found in distribution.requirements() if not found.self_enforcing)
    return sympy.Mul(*(Rows(found.loops).reduce(found.condition, Smallest) for found in requirements))


def vector_value(distribution: Distribution, normals: Array, uniform: Expr, known: Known | None) -> Array:
    """A multivariate normal or t: location + L z, with the known elements first. They fix their own z."""
    distribution = plain(distribution)
    if isinstance(distribution, Changed):
        mapped = known and known._replace(values=known.values.map(distribution.mapped))
        return vector_value(distribution.inner, normals, uniform, mapped).map(distribution.change.inverse)
    assert isinstance(distribution, Named)
    *df, location, scale = distribution.arguments
    shape = location.shape
    if known is None:
        stretch = _stretch(df[0], S.Zero, S.Zero, uniform) if df else S.One
        spread = product(Cholesky.of(scale), normals)
        return Array(shape, lambda k: location.at(k) + stretch * spread.at(k))

    def where_known(chosen: Callable[[Expr], Expr], otherwise: Callable[[Expr], Expr]) -> Array:
        return Array(shape, lambda k: Where(LessEqual(k, known.count), chosen(k), otherwise(k)))

    order = known.order.at
    factor = Cholesky.of(Array(shape * 2, lambda i, j: scale.at(order(i), order(j))))
    residuals = where_known(lambda k: known.values.at(order(k)) - location.at(order(k)), lambda k: S.Zero)
    fixed = LowerSolve.of(factor, residuals)
    distance = over(shape[0], where_known(lambda k: fixed.at(k) ** 2, lambda k: S.Zero).at)
    stretch = _stretch(df[0], known.count, distance, uniform) if df else S.One
    spread = product(factor, where_known(fixed.at, lambda k: stretch * normals.at(k)))
    return Array(shape, lambda k: location.at(k) + spread.at(known.rank.at(k)))


def _stretch(df: Expr, count: Expr, distance: Expr, uniform: Expr) -> Expr:
    """The scale that the elements of a t share, given `count` of them at this squared distance."""
    return sympy.sqrt((df + distance) / quantile(Named(REGISTRY["ChiSquared"], (df + count,), ()), uniform))
