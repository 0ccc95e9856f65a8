"""Factoring that is safe on any expression."""

from __future__ import annotations

import sympy
from sympy import Expr

from mhdsl.functions.root import Root
from mhdsl.ir.bounded import GaveUp, bounded

FACTORING_CALLS = 100_000
HIGHEST_POWER = 12


def high_powers(expression: Expr) -> set[Expr]:
    """The powers that would make a dense polynomial too long to work with."""
    coefficients = {power: power.exp.as_coeff_Mul(rational=True)[0] for power in expression.atoms(sympy.Pow)}
    return {power for power, c in coefficients.items() if max(abs(c.p), c.q) > HIGHEST_POWER}


def factored(expression: Expr) -> Expr:
    """As a product where that is cheap to find. Calls are kept whole: SymPy would expand their arguments."""
    if not expression.has(sympy.Add) or expression.has(Root):
        return expression
    kept = sorted(expression.atoms(sympy.Function) | high_powers(expression), key=sympy.default_sort_key)
    hidden = {node: sympy.Dummy(real=True) for node in kept}
    try:
        product = bounded(sympy.factor, expression.xreplace(hidden), calls=FACTORING_CALLS)
    except GaveUp:
        return expression
    return product.xreplace({stand_in: node for node, stand_in in hidden.items()})
