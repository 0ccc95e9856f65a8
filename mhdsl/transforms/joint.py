"""Changes of several variables at once: the determinant, the inverse, and a proof of being one-to-one."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import sympy
from sympy import Abs, Expr, Matrix, S, Symbol, oo

from mhdsl.errors import ModelError
from mhdsl.functions.record import record_of
from mhdsl.ir.bounded import GaveUp, bounded
from mhdsl.ir.indexed import parts_of
from mhdsl.ir.stable import log_of, stabilise
from mhdsl.transforms.branch import REAL_LINE, Interval, Undecided, at_most, overlap
from mhdsl.transforms.collisions import find_joint_collision
from mhdsl.transforms.elimination import (
    Solution,
    System,
    is_almost_always_positive,
    is_positive,
    pythagorean,
    solved,
    sweep,
)
from mhdsl.transforms.factoring import factored
from mhdsl.transforms.monotone import Problem, stand_ins_for

ANALYSIS_CALLS = 2_000_000
LARGEST_FOR_MINORS = 3


@dataclass(frozen=True)
class JointChange:
    """Expressions that map the product of `supports` one-to-one."""

    supports: tuple[Interval, ...]
    log_determinant: Expr  # log |det d expressions / d variables|, in the variables
    covers: bool  # True only if every point of the targets' product is shown to be reached
    _values: tuple[Expr, ...]
    _inverse: tuple[Expr, ...] | None

    def inverse(self, values: Sequence[Expr]) -> tuple[Expr, ...] | None:
        """The variables at which the expressions have these values. None if there is no formula."""
        given = dict(zip(self._values, map(S, values), strict=True))
        return self._inverse and tuple(variable.xreplace(given) for variable in self._inverse)


def joint_change(
    expressions: Sequence[Expr],
    variables: Sequence[Symbol],
    supports: Sequence[Interval],
    targets: Sequence[Interval],
) -> JointChange:
    """The change from the variables to the expressions, or a `ModelError` unless it is one-to-one."""
    names = ", ".join(f"`{variable.name}`" for variable in variables)
    if len(expressions) != len(variables):
        raise ModelError(
            f"the map of {names} is not one-to-one: it has {len(expressions)} expressions",
            hint="write as many expressions as there are new variables",
        )
    ranges = dict(zip(variables, ((S(low), S(high)) for low, high in supports), strict=True))
    limits = [(S(low), S(high)) for low, high in targets]
    for expression, target in zip(expressions, limits, strict=True):
        ranges = _narrowed(ranges, expression, target)

    unknowns, values = ([_symbol_in(interval) for interval in group] for group in (ranges.values(), limits))
    parts = sympy.Tuple(tuple(expressions), tuple(ranges.values()), tuple(limits))
    parts = parts.xreplace(dict(zip(variables, unknowns, strict=True)))
    stand_ins = stand_ins_for(parts, unknowns)
    originals = {new: old for old, new in (*stand_ins.items(), *zip(variables, unknowns, strict=True))}
    forms, domain, box = parts.xreplace(stand_ins)
    system = System(
        dict(zip(values, forms, strict=True)),
        dict(zip(unknowns, map(tuple, domain), strict=True)),
        dict(zip(values, map(tuple, box), strict=True)),
    )
    try:
        log_determinant, solution, covers = bounded(_analyse, system, calls=ANALYSIS_CALLS)
    except (GaveUp, Undecided) as failure:
        raise _refusal(system, variables, names, failure, originals) from None

    inverse = None
    if solution is not None:
        inverse = tuple(stabilise(solution.inverse[unknown]).xreplace(originals) for unknown in unknowns)
        for variable, unknown in zip(variables, unknowns, strict=True):
            ranges[variable] = _signed_range(ranges[variable], solution.inverse[unknown], system)
    return JointChange(
        tuple(ranges.values()), log_determinant.xreplace(originals), covers, tuple(values), inverse
    )


def _symbol_in(interval: Interval) -> Expr:
    low, high = interval
    sign = "positive" if at_most(S.Zero, low) else "negative" if at_most(high, S.Zero) else "real"
    return sympy.Dummy(**{sign: True})


def _narrowed(ranges: dict[Symbol, Interval], expression: Expr, target: Interval) -> dict[Symbol, Interval]:
    """The ranges without the points where a part in one variable is undefined or misses its target."""
    present = [variable for variable in ranges if expression.has(variable)]
    if len(present) > 1:
        for argument in expression.args:
            ranges = _narrowed(ranges, argument, REAL_LINE)
    elif present and (target != REAL_LINE or not expression.is_polynomial(*present)):
        (variable,) = present
        problem = Problem.of(expression, variable, ranges[variable], target)
        if branch := problem.branch_if_any():
            return ranges | {variable: problem.restore_ends(branch.domain)}
    return ranges


def _signed_range(interval: Interval, inverse: Expr, system: System) -> Interval:
    """A variable that has one sign for all values in the targets is confined to that half-line."""
    for sign, half in ((1, (S.Zero, oo)), (-1, (-oo, S.Zero))):
        if is_positive(sign * inverse, system.targets):
            return overlap(interval, half) or interval
    return interval


def _analyse(system: System) -> tuple[Expr, Solution | None, bool]:
    if any(_has_corner(form, system) for form in system.equations.values()):
        raise Undecided("it has a corner or a jump")
    slopes = Matrix(list(system.equations.values())).jacobian(list(system.unknowns))
    determinant = _determinant(slopes)
    if determinant == 0:
        raise _Singular
    solution = solved(system, slopes, determinant)
    if solution is None and not _has_positive_minors(system, slopes):
        raise Undecided("it could not be solved one variable at a time")
    covers = solution is not None and all(
        is_almost_always_positive(gap, system.targets) for gap in solution.margins
    )
    return _log_magnitude(determinant, system), solution, covers


class _Singular(Undecided):
    """The determinant is 0 everywhere."""


def _has_corner(form: Expr, system: System) -> bool:
    corners = (part for part in parts_of(form) if record_of(part).flaw)
    return any(corner.has(*system.unknowns) for corner in corners)


def _determinant(slopes: Matrix) -> Expr:
    return factored(pythagorean(slopes.det(method="laplace" if slopes.rows < 5 else "berkowitz")))


def _log_magnitude(product: Expr, system: System) -> Expr:
    terms = []
    for factor in sympy.Mul.make_args(product):
        base, power = factor.args if factor.is_Pow else (factor, S.One)
        signed = (size for size in (base, -base) if is_positive(size, system.unknowns))
        terms.append(power * log_of(next(signed, None) or Abs(base)))
    return stabilise(sympy.Add(*terms))


def _has_positive_minors(system: System, slopes: Matrix) -> bool:
    """Gale and Nikaido: a smooth map on a box is one-to-one if all its principal minors are positive."""
    size, box = slopes.rows, system.unknowns
    is_box = not any(end.has(*box) for interval in box.values() for end in interval)
    parts = (
        part for form in (*system.equations.values(), *slopes) for part in sympy.preorder_traversal(form)
    )
    if size > LARGEST_FOR_MINORS or not is_box or not all(sweep(part, box).is_real for part in parts):
        return False
    subsets = [list(s) for count in range(1, size + 1) for s in itertools.combinations(range(size), count)]
    return any(
        all(is_positive(matrix.extract(subset, subset).det(method="laplace"), box) for subset in subsets)
        for matrix in _reordered_and_reflected(slopes)
    )


def _reordered_and_reflected(slopes: Matrix) -> Iterator[Matrix]:
    for order in itertools.permutations(range(slopes.rows)):
        for signs in itertools.product((1, -1), repeat=slopes.rows):
            yield Matrix([sign * slopes.row(index) for sign, index in zip(signs, order, strict=True)])


def _refusal(
    system: System, variables: Sequence[Symbol], names: str, failure: Exception, originals: dict[Expr, Expr]
) -> ModelError:
    hint = "constrain the variables, as with `positive`, or give each its own statement"
    found = find_joint_collision(
        list(system.equations.values()), system.unknowns, list(system.targets.values())
    )
    if found:
        *points, setting = found
        first, second = ("({})".format(", ".join(f"{x:.6g}" for x in point)) for point in points)
        reason = f"({', '.join(v.name for v in variables)}) = {first} and {second} give the same values"
        if setting:
            reason += " when " + ", ".join(f"{s.xreplace(originals)} = {v}" for s, v in setting.items())
    elif isinstance(failure, _Singular):
        reason = "its determinant is 0"
    else:
        reason = "the analysis took too many steps" if isinstance(failure, GaveUp) else str(failure)
        return ModelError(
            f"cannot decide whether the map of {names} has an inverse, "
            f"so it counts as not one-to-one: {reason}",
            hint=hint,
        )
    return ModelError(f"the map of {names} is not one-to-one: {reason}", hint=hint)
