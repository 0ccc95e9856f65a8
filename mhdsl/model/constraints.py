"""What follows a distribution: bounds, structure, and the normalisers that they bring."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import sympy
from sympy import Expr, S, oo

from mhdsl.errors import ModelError, did_you_mean
from mhdsl.ir.indexed import Choose, rewrite, symbols_of
from mhdsl.model.checked import SampleSite
from mhdsl.model.distributions import (
    REAL_LINE,
    Distribution,
    Interval,
    JointPart,
    Named,
    Truncated,
    intersect,
)
from mhdsl.model.scope import Scope
from mhdsl.syntax import tree
from mhdsl.transforms.branch import shown_interval
from mhdsl.transforms.structured import STRUCTURES, Prior, Structure

BOUNDS = ("positive", "negative", "unit")


def _structure_words() -> list[str]:
    vectors = (structure for structure in STRUCTURES.values() if structure.rank == 1)
    return list(dict.fromkeys(word for structure in vectors for word in structure.name.split()))


def require_known(statement: tree.Sampling) -> None:
    words = [*BOUNDS, *_structure_words(), "restricted"]
    for constraint in statement.constraints:
        if constraint.bounds is None and constraint.kind not in words:
            listed = f"the constraints are {', '.join(words)} and `in (low, high)`"
            hint = did_you_mean(constraint.kind, words) or listed
            raise ModelError(f"`{constraint.kind}` is not a constraint", constraint.span, hint)


def structure_words(statement: tree.Sampling) -> set[str]:
    return {constraint.kind for constraint in statement.constraints} & set(_structure_words())


def is_restricted(statement: tree.Sampling) -> bool:
    return any(constraint.kind == "restricted" for constraint in statement.constraints)


def bounds_of(statement: tree.Sampling, stated: Callable[[tree.Ends], Interval], discrete: bool) -> Interval:
    """`stated` reads the ends of an `in (low, high)`."""
    least = S.One if discrete else S.Zero
    named = {"positive": (least, oo), "negative": (-oo, -least), "unit": (S.Zero, S.One)}
    bounds = REAL_LINE
    for constraint in statement.constraints:
        if constraint.bounds is not None:
            bounds = intersect(bounds, stated(constraint.bounds))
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
        hint = "its support runs from {} to {}".format(*distribution.support).replace("oo", "inf")
        raise ModelError(f"{distribution.name} has no support within these constraints", hint=hint)
    return distribution if truncated.support == distribution.support else truncated


def structure_of(statement: tree.Sampling, distribution: Distribution) -> Structure | None:
    words = sorted(structure_words(statement) | set(filter(None, [distribution.structure])))
    structure = STRUCTURES.get(" ".join(words))
    if len(words) > 1 and structure is None:
        listed = " and ".join(f"`{word}`" for word in words)
        raise ModelError(f"{listed} cannot be combined", hint="keep one, and compute the rest with `=`")
    if distribution.discrete and structure:
        hint = "bound each element by the one before it: `k[2] ~ ... in (k[1] + 1, inf)`"
        message = f"`{structure.name}` is for continuous distributions, which {distribution.name} is not"
        raise ModelError(message, hint=hint)
    return structure


def require_room(site: SampleSite, structure: Structure, scope: Scope) -> None:
    """Refuse a range or bounds that the coordinates of a structure could not respect."""
    (low, high), along = site.support, site.event[0]
    length = scope.number(along.length)
    if length is not None and length < 1:
        raise ModelError(f"`{site.variable.name}` has no elements to constrain", hint="check its range")
    if structure.elements is None:
        fits = along.symbol not in symbols_of(sympy.Tuple(low, high))
    else:
        fits = intersect(site.support, structure.elements) == structure.elements
    if not fits and not site.observed:
        message = f"`{structure.name}` cannot be combined with the bounds {shown_interval(low, high)}"
        raise ModelError(message, hint="use a distribution and constraints that need no such bounds")


def _exchangeable(site: SampleSite) -> bool:
    distribution, index = site.distribution, site.event[0].symbol
    inputs = distribution.dependencies
    if distribution.shape:
        while isinstance(distribution, Truncated):
            distribution = distribution.inner
        if not (isinstance(distribution, Named) and distribution.name == "Dirichlet"):
            return False
        inputs = distribution.arguments[0].at(index)

    def merged(part: Expr) -> Expr:
        return part.args[1] if isinstance(part, Choose) and len(set(part.args[1:])) == 1 else part

    return index not in symbols_of(rewrite(inputs, merged))


def _as_prior(site: SampleSite) -> Prior:
    distribution = site.distribution
    prior = Prior(distribution.name, site.event[0], _exchangeable(site))
    if not isinstance(distribution, Named) or distribution.shape:
        return prior
    declared = distribution.family.location_scale
    found = tuple(map(S, declared(*distribution.arguments))) if declared else None
    return prior._replace(arguments=distribution.arguments, location_scale=found)


def normalised(site: SampleSite, scope: Scope, restricted: bool) -> SampleSite:
    """Add the normaliser of a constraint on a whole vector, or drop it if it is an unknown constant."""
    distribution = site.distribution
    if restricted or not distribution.normalised:
        return site
    narrowed = (distribution.shape and isinstance(distribution, Truncated)) or (
        isinstance(distribution, JointPart) and not distribution.change.covers
    )
    if not (narrowed or site.is_constrained):
        return site
    found = site.structure.normaliser(_as_prior(site)) if site.structure and not narrowed else None
    known, unknown = found or (S.Zero, (distribution.dependencies,))
    if parameters := scope.model.unknowns_in(sympy.Tuple(*unknown)):
        raise ModelError(
            f"the normaliser of this constraint has no closed form, and depends on `{parameters[0]}`",
            hint="add `restricted` to leave it out, as Stan does; that changes the prior of the arguments",
        )
    return replace(site, structure_normaliser=known, drops_constant=bool(unknown))
