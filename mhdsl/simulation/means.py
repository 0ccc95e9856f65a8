"""The mean of a distribution, and its centre, as formulas in its arguments."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from sympy import Abs, Add, Expr, Rational, S, exp, log, oo, pi

from mhdsl.distributions import REGISTRY
from mhdsl.errors import ModelError
from mhdsl.functions.logic import Larger, Present, Smaller
from mhdsl.functions.primitive import Less, Weighted, Where
from mhdsl.ir.array import Array, over, tabulated
from mhdsl.ir.indexed import Total, new_index
from mhdsl.ir.steps import Loop
from mhdsl.model.distributions import (
    REAL_LINE,
    Changed,
    Distribution,
    Interval,
    Mixture,
    Named,
    PointMass,
    Truncated,
    intersect,
    whole_numbers,
)
from mhdsl.simulation.noise import is_valid, plain, quantile

# The exp-sinh rule (Takahasi and Mori): its nodes lie from 10^-14 to 10^30 spreads away from the centre.
NODES, NODES_BEFORE_ONE, SPACING = 67, 31, Rational(1, 8)
NEGLIGIBLE = 1e-4  # of a spread; if the last node adds more, the integral does not converge
HUGE = 1e308  # SymPy takes any expression to be finite


class Means:
    """`store` puts an expression in an array. A mean that does not exist is `missing`."""

    def __init__(self, store: Callable[[Any], Any], missing: Expr) -> None:
        self.store, self.missing = store, missing

    def of(self, distribution: Distribution) -> Expr:
        return Where(is_valid(distribution), self._within(distribution, REAL_LINE), self.missing)

    def of_vector(self, distribution: Distribution) -> Array:
        distribution = plain(distribution)
        if isinstance(distribution, Mixture):
            parts = list(zip(distribution.inputs, map(self.of_vector, distribution.components), strict=True))
            return Array(distribution.shape, lambda *at: Add(*(w * part.at(*at) for w, part in parts)))
        if not (isinstance(distribution, Named) and distribution.family.mean):
            raise ModelError("the mean of a vector that is bounded or transformed has no formula")
        mean: Array = distribution.family.mean(*distribution.arguments)
        return mean.map(lambda element: self._if_it_exists(distribution, element))

    def _within(self, distribution: Distribution, bounds: Interval) -> Expr:
        """The mean, given that the value lies within the bounds."""
        if isinstance(distribution, Truncated):
            return self._within(distribution.inner, intersect(bounds, distribution.support))
        if isinstance(distribution, PointMass):
            return distribution.atom
        ends = intersect(distribution.support, whole_numbers(bounds) if distribution.discrete else bounds)
        if distribution.name == "Flat":
            return (ends[0] + ends[1]) / 2
        is_whole = ends == distribution.support
        if isinstance(distribution, Named) and is_whole:
            family, arguments = distribution.family, distribution.arguments
            mean = family.mean(*arguments) if family.mean else None
            return self._if_it_exists(
                distribution, self._numerical(distribution, ends, S.Zero) if mean is None else mean
            )
        log_mass = S.Zero if is_whole else self.store(distribution.log_mass(*ends))
        if isinstance(distribution, Mixture):
            parts = zip(distribution.inputs, distribution.components, strict=True)
            return Add(
                *(
                    Weighted(
                        weight if is_whole else exp(log(weight) + part.log_mass(*ends) - log_mass),
                        self._within(part, bounds),
                    )
                    for weight, part in parts
                )
            )
        return self._numerical(distribution, ends, log_mass)

    def _numerical(self, distribution: Distribution, ends: Interval, log_mass: Expr) -> Expr:
        return (self._summed if distribution.discrete else self._integrated)(distribution, ends, log_mass)

    def _if_it_exists(self, distribution: Named, mean: Expr) -> Expr:
        exists = Less(1, distribution.family.moments_below(*distribution.arguments))
        if exists == 0:
            raise ModelError(f"{distribution.name} has no mean here: its tails are too heavy")
        return Where(exists, mean, self.missing)

    def _summed(self, distribution: Distribution, ends: Interval, log_mass: Expr) -> Expr:
        low, high = ends
        if isinstance(distribution, Named) and (family := distribution.family).size_biased and family.mean:
            name, *arguments = family.size_biased(*distribution.arguments)
            log_share = Named(REGISTRY[name], tuple(arguments), ()).log_mass(low - 1, high - 1)
            return family.mean(*distribution.arguments) * exp(log_share - log_mass)
        if high == oo or low == -oo:
            raise ModelError(f"{distribution.name} has no formula for its mean, and no end to its values")
        k = new_index("k")
        return Total(k * exp(distribution.log_density(k) - log_mass), k, low, high)

    def _integrated(self, distribution: Distribution, ends: Interval, log_mass: Expr) -> Expr:
        """Outwards from near the middle, on the scale of the quartiles."""
        first, third = (self.store(quantile(distribution, Rational(k, 4))) for k in (1, 3))
        centre = self.store(Smaller(Larger((first + third) / 2, ends[0]), ends[1]))
        spread = self.store(Abs(third - first))

        def terms(end: Expr, side: int) -> Array:
            room = end if end.is_infinite else self.store(Smaller(side * (end - centre), HUGE))
            points, weights = map(self.store, _nodes(centre, spread, end, side, room))

            def term(k: Expr) -> Expr:
                x = points.at(k)
                return weights.at(k) * (x - centre) * exp(distribution.log_density(x) - log_mass)

            # A node may round onto an end, where the density is infinite or undefined.
            values: Array = self.store(Array(points.shape, term))
            return values.map(lambda value: Where(Present(value), Where(Less(Abs(value), HUGE), value, 0), 0))

        below, above = terms(ends[0], -1), terms(ends[1], 1)
        shift = self.store(over(S(NODES), below.at) + over(S(NODES), above.at))
        remainder = above.at(S(NODES)) - below.at(S(NODES))
        return Where(Less(remainder, NEGLIGIBLE * (spread + Abs(shift))), centre + shift, self.missing)


def _nodes(centre: Expr, spread: Expr, end: Expr, side: int, room: Expr) -> tuple[Array, Array]:
    """The points and weights on one side of the centre. They are squeezed into the room that there is."""
    k = new_index("k")
    t = (k - NODES_BEFORE_ONE) * SPACING
    reach = spread * exp(pi / 4 * (exp(t) - exp(-t)))
    point, weight = centre + side * reach, reach * pi / 4 * (exp(t) + exp(-t)) * SPACING
    if not end.is_infinite:
        squeeze = room / (room + reach)
        point = Where(Less(reach, room), centre + side * reach * squeeze, end - side * room * squeeze)
        weight *= squeeze**2
    loops = [Loop(k, S.One, S(NODES))]
    return tabulated(point, loops), tabulated(weight, loops)


def centre_of(distribution: Distribution) -> Expr | Array:
    """The median, which is the same on every scale. For a vector, the mean."""
    distribution = plain(distribution)
    if not distribution.shape:
        return quantile(distribution, S.Half)
    if isinstance(distribution, Changed):
        return centre_of(distribution.inner).map(distribution.change.inverse)
    if isinstance(distribution, Named) and distribution.family.mean:
        return distribution.family.mean(*distribution.arguments)
    raise ModelError(f"this {distribution.name} has no formula for its centre")
