"""Checks a branch's inverse against its expression, and looks for a closed form where it has none."""

from __future__ import annotations

import numpy as np
import sympy
from sympy import Expr, S, oo

from mhdsl.functions.root import Root
from mhdsl.ir.bounded import GaveUp, bounded
from mhdsl.transforms.branch import POINT, VALUE, Branch, Interval
from mhdsl.transforms.collisions import settings_of
from mhdsl.transforms.elementary import numeric_inverse
from mhdsl.transforms.factoring import high_powers
from mhdsl.transforms.tidy import accurate

SOLVING_CALLS = 300_000
DIGITS = 30


def checked_inverse(expression: Expr, branch: Branch) -> Expr:
    """The inverse in closed form if one passes the checks, and otherwise by root finding."""
    inverse = accurate(branch.inverse)
    if inverse.has(Root):
        return _solved_in_radicals(expression, inverse, branch) or inverse
    if _undoes(inverse, expression, branch.domain):
        return inverse
    return numeric_inverse(expression, branch.domain, branch.direction)


def _undoes(inverse: Expr, expression: Expr, domain: Interval) -> bool:
    """A round trip in high precision, from two points and at one setting of the other symbols."""
    setting = next(settings_of([expression, *domain]))
    low, high = (end.xreplace(setting).evalf(DIGITS) for end in domain)
    if not (low.is_Number and high.is_Number and S.NaN not in (low, high) and low < high):
        return True  # the setting leaves no support to try
    for share in (sympy.Float("0.3", DIGITS), sympy.Float("0.8", DIGITS)):
        if low == -oo:
            point = 2 * share - 1 if high == oo else high - share
        else:
            point = low + share * (1 if high == oo else high - low)
        value = expression.xreplace(setting | {POINT: point}).evalf(DIGITS)
        error = abs(inverse.xreplace(setting | {VALUE: value}).evalf(DIGITS) - point)
        if not (error.is_Number and error is not S.NaN and error < 1e-12 * (1 + abs(point))):
            return False
    return True


def _solved_in_radicals(expression: Expr, numeric: Expr, branch: Branch) -> Expr | None:
    """SymPy's solution for an expression with square roots, if it matches root finding in doubles."""
    has_square_root = any(power.exp.is_Rational and power.exp.q == 2 for power in expression.atoms(sympy.Pow))
    is_algebraic = not expression.has(sympy.Function) and not high_powers(expression)
    if not (has_square_root and is_algebraic and numeric.free_symbols == {VALUE}):
        return None
    if not all(end.is_number for end in branch.image):
        return None
    try:
        solutions = bounded(
            sympy.solve, expression - VALUE, POINT, check=False, simplify=False, calls=SOLVING_CALLS
        )
    except (GaveUp, NotImplementedError):
        return None
    values = _trial_values(*map(float, branch.image))
    with np.errstate(all="ignore"):
        expected = sympy.lambdify([VALUE], numeric, "numpy")(values)
        for solution in solutions:
            if not solution.has(sympy.I, sympy.Function) and _undoes(solution, expression, branch.domain):
                found = sympy.lambdify([VALUE], solution, "numpy")(values)
                if np.allclose(found, expected, rtol=1e-12, atol=1e-300):
                    return solution
    return None


def _trial_values(low: float, high: float) -> np.ndarray:
    steps = np.geomspace(1e-3, 1e3, 7)
    values = np.concatenate([[0.0], steps, -steps, low + steps, high - steps, [(low + high) / 2]])
    inside: np.ndarray = values[(low < values) & (values < high)]
    return inside
