"""What follows a distribution: bounds, structure, and the normalisers that they bring."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import sympy
from sympy import Expr, S, log, oo

from mhdsl.algebra.indexed import Choose, Total, rewrite, symbols_of
from mhdsl.algebra.special import LogGamma
from mhdsl.errors import ModelError
from mhdsl.model.checked import Draw
from mhdsl.model.expressions import Elaborator
from mhdsl.model.law_calls import end_of
from mhdsl.model.laws import REAL_LINE, Family, Interval, JointPart, Law, Truncated, intersect
from mhdsl.model.left_sides import Covered
from mhdsl.model.scope import Locals, Scope
from mhdsl.syntax import tree

STRUCTURES = ("ordered", "simplex", "sum_to_zero")


def is_restricted(statement: tree.Draw) -> bool:
    return any(constraint.kind == "restricted" for constraint in statement.constraints)


def bounds_of(
    elaborator: Elaborator, statement: tree.Draw, local: Locals, covered: Covered, discrete: bool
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


def bounded(law: Law, bounds: Interval, restricted: bool) -> Law:
    if bounds == REAL_LINE:
        return law
    truncated = Truncated(law, bounds, restricted)
    low, high = truncated.support
    if (high - low + int(law.discrete)).is_extended_nonpositive:
        hint = f"its support runs from {law.support[0]} to {law.support[1]}".replace("oo", "inf")
        raise ModelError(f"{law.name} has no support within these constraints", hint=hint)
    return law if truncated.support == law.support else truncated


def structure_of(statement: tree.Draw, law: Law) -> str | None:
    kinds = {c.kind for c in statement.constraints if c.kind in STRUCTURES} | ({law.structure} - {None})
    structure = " ".join(sorted(map(str, kinds)))
    if len(kinds) > 1 and structure != "ordered simplex":
        listed = " and ".join(f"`{kind}`" for kind in sorted(map(str, kinds)))
        raise ModelError(f"{listed} cannot be combined", hint="keep one, and compute the rest with `=`")
    if law.discrete and structure in STRUCTURES:
        hint = "bound each element by the one before it: `k[2] ~ ... in (k[1] + 1, inf)`"
        raise ModelError(f"`{structure}` is for continuous distributions, which {law.name} is not", hint=hint)
    return structure or None


def _exchangeable(draw: Draw) -> bool:
    law = draw.law
    if law.shape:
        while isinstance(law, Truncated):
            law = law.inner
        if not (isinstance(law, Family) and law.name == "Dirichlet"):
            return False
    inputs = (
        law.arguments[0].at(draw.event[0].symbol)
        if isinstance(law, Family) and law.shape
        else law.dependencies
    )
    inputs = rewrite(
        inputs, lambda e: e.args[1] if isinstance(e, Choose) and len(set(e.args[1:])) == 1 else e
    )
    return draw.event[0].symbol not in symbols_of(inputs)


def _sum_normaliser(draw: Draw, law: Family) -> tuple[Expr, Sequence[Expr]]:
    """-log of the sum's density at 0 as far as it is known, and what the rest depends on."""
    (loop,) = draw.event

    def total(term: Expr) -> Expr:
        return Total(term, *loop) if loop.symbol in symbols_of(term) else (loop.high - loop.low + 1) * term

    if law.name == "Normal":
        mean, sd = law.arguments
        return -law.distribution.log_density(S.Zero, total(mean), sympy.sqrt(total(sd**2))), ()
    if law.distribution.location_scale is not None:
        location, scale = law.distribution.location_scale(*law.arguments)
        if location == 0 and loop.symbol not in symbols_of(scale) and law.arguments.count(scale) == 1:
            return log(scale), [argument for argument in law.arguments if argument != scale]
    return S.Zero, law.inputs


def normalised(draw: Draw, scope: Scope, restricted: bool) -> Draw:
    """Add the normaliser of a constraint on a whole vector, or drop it if it is an unknown constant."""
    law, known = draw.law, S.Zero
    if restricted or not law.normalised:
        return draw
    narrowed = (law.shape and isinstance(law, Truncated)) or (
        isinstance(law, JointPart) and not law.change.covers
    )
    unknown: Sequence[Expr] = (law.dependencies, S.One)
    if narrowed:
        pass
    elif draw.structure == law.structure:
        return draw
    elif draw.structure == "sum_to_zero" and isinstance(law, Family) and not law.shape:
        known, unknown = _sum_normaliser(draw, law)
    elif draw.structure == ("ordered simplex" if law.shape else "ordered") and _exchangeable(draw):
        known, unknown = LogGamma(draw.event[0].high - draw.event[0].low + 2), ()
    parameters = sorted(s.name for s in symbols_of(sympy.Tuple(*unknown)) & scope.evaluator.varying)
    if parameters:
        raise ModelError(
            f"the normaliser of this constraint has no closed form, and depends on `{parameters[0]}`",
            hint="add `restricted` to leave it out, as Stan does; that changes the prior of the arguments",
        )
    return replace(draw, structure_normaliser=known, drops_constant=bool(unknown))
