"""What follows a distribution: bounds, structure, and the normalisers that they bring."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import sympy
from sympy import Expr, S, log, oo

from mhdsl.errors import ModelError
from mhdsl.functions import LogGamma
from mhdsl.ir.indexed import Choose, Total, rewrite, symbols_of
from mhdsl.model.checked import SampleSite
from mhdsl.model.distribution_calls import end_of
from mhdsl.model.distributions import (
    REAL_LINE,
    Distribution,
    Interval,
    JointPart,
    Named,
    Truncated,
    intersect,
)
from mhdsl.model.expressions import Elaborator
from mhdsl.model.left_sides import Covered
from mhdsl.model.scope import Locals, Scope
from mhdsl.syntax import tree

STRUCTURES = ("ordered", "simplex", "sum_to_zero")


def is_restricted(statement: tree.Sampling) -> bool:
    return any(constraint.kind == "restricted" for constraint in statement.constraints)


def bounds_of(
    elaborator: Elaborator, statement: tree.Sampling, local: Locals, covered: Covered, discrete: bool
) -> Interval:
    least = S(int(discrete))
    named = {"positive": (least, oo), "negative": (-oo, -least), "unit": (S.Zero, S.One)}
    bounds = REAL_LINE
    for constraint in statement.constraints:
        if constraint.bounds is not None:
            low, high = (
                covered.element(
                    end_of(elaborator, end, local, side), elaborator.scope, end.span, statement.left.span
                )
                for side, end in enumerate(constraint.bounds)
            )
            bounds = intersect(bounds, (low, high))
        bounds = intersect(bounds, named.get(constraint.kind, REAL_LINE))
        if bounds[0] == oo or bounds[1] == -oo or (bounds[1] - bounds[0] + least).is_extended_nonpositive:
            raise ModelError("these constraints leave no values", constraint.span, "write `in (low, high)`")
    return bounds


def bounded(distribution: Distribution, bounds: Interval, restricted: bool) -> Distribution:
    if bounds == REAL_LINE:
        return distribution
    truncated = Truncated(distribution, bounds, restricted)
    low, high = truncated.support
    if (high - low + int(distribution.discrete)).is_extended_nonpositive:
        hint = f"its support runs from {distribution.support[0]} to {distribution.support[1]}".replace(
            "oo", "inf"
        )
        raise ModelError(f"{distribution.name} has no support within these constraints", hint=hint)
    return distribution if truncated.support == distribution.support else truncated


def structure_of(statement: tree.Sampling, distribution: Distribution) -> str | None:
    kinds = {c.kind for c in statement.constraints if c.kind in STRUCTURES} | (
        {distribution.structure} - {None}
    )
    structure = " ".join(sorted(map(str, kinds)))
    if len(kinds) > 1 and structure != "ordered simplex":
        listed = " and ".join(f"`{kind}`" for kind in sorted(map(str, kinds)))
        raise ModelError(f"{listed} cannot be combined", hint="keep one, and compute the rest with `=`")
    if distribution.discrete and structure in STRUCTURES:
        hint = "bound each element by the one before it: `k[2] ~ ... in (k[1] + 1, inf)`"
        raise ModelError(
            f"`{structure}` is for continuous distributions, which {distribution.name} is not", hint=hint
        )
    return structure or None


def _exchangeable(site: SampleSite) -> bool:
    distribution = site.distribution
    if distribution.shape:
        while isinstance(distribution, Truncated):
            distribution = distribution.inner
        if not (isinstance(distribution, Named) and distribution.name == "Dirichlet"):
            return False
    inputs = (
        distribution.arguments[0].at(site.event[0].symbol)
        if isinstance(distribution, Named) and distribution.shape
        else distribution.dependencies
    )
    inputs = rewrite(
        inputs, lambda e: e.args[1] if isinstance(e, Choose) and len(set(e.args[1:])) == 1 else e
    )
    return site.event[0].symbol not in symbols_of(inputs)


def _sum_normaliser(site: SampleSite, distribution: Named) -> tuple[Expr, Sequence[Expr]]:
    """-log of the sum's density at 0 as far as it is known, and what the rest depends on."""
    (loop,) = site.event

    def total(term: Expr) -> Expr:
        return Total(term, *loop) if loop.symbol in symbols_of(term) else (loop.high - loop.low + 1) * term

    if distribution.name == "Normal":
        mean, sd = distribution.arguments
        return -distribution.family.log_density(S.Zero, total(mean), sympy.sqrt(total(sd**2))), ()
    if distribution.family.location_scale is not None:
        location, scale = distribution.family.location_scale(*distribution.arguments)
        if (
            location == 0
            and loop.symbol not in symbols_of(scale)
            and distribution.arguments.count(scale) == 1
        ):
            return log(scale), [argument for argument in distribution.arguments if argument != scale]
    return S.Zero, distribution.inputs


def normalised(site: SampleSite, scope: Scope, restricted: bool) -> SampleSite:
    """Add the normaliser of a constraint on a whole vector, or drop it if it is an unknown constant."""
    distribution, known = site.distribution, S.Zero
    if restricted or not distribution.normalised:
        return site
    narrowed = (distribution.shape and isinstance(distribution, Truncated)) or (
        isinstance(distribution, JointPart) and not distribution.change.covers
    )
    unknown: Sequence[Expr] = (distribution.dependencies, S.One)
    if narrowed:
        pass
    elif site.structure == distribution.structure:
        return site
    elif site.structure == "sum_to_zero" and isinstance(distribution, Named) and not distribution.shape:
        known, unknown = _sum_normaliser(site, distribution)
    elif site.structure == ("ordered simplex" if distribution.shape else "ordered") and _exchangeable(site):
        known, unknown = LogGamma(site.event[0].high - site.event[0].low + 2), ()
    parameters = sorted(s.name for s in symbols_of(sympy.Tuple(*unknown)) & scope.evaluator.varying)
    if parameters:
        raise ModelError(
            f"the normaliser of this constraint has no closed form, and depends on `{parameters[0]}`",
            hint="add `restricted` to leave it out, as Stan does; that changes the prior of the arguments",
        )
    return replace(site, structure_normaliser=known, drops_constant=bool(unknown))
