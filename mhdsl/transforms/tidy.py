"""Writes inverses and slopes so that they print well and stay accurate in doubles."""

from __future__ import annotations

import sympy
from sympy import Add, Expr, Mul, S, exp

from mhdsl.functions import Expm1, Sigmoid
from mhdsl.functions.primitive import Less, Where
from mhdsl.functions.root import Root
from mhdsl.ir.bounded import GaveUp, bounded
from mhdsl.ir.stable import log_of, stabilise
from mhdsl.transforms.branch import POINT, Interval
from mhdsl.transforms.factoring import factored
from mhdsl.transforms.signs import quick_sign_on

SIGNING_CALLS = 100_000


def accurate(expression: Expr) -> Expr:
    """The same function, with sigmoids and expm1 in place of the sums that would overflow or cancel."""
    expression = expression.replace(lambda node: node.is_Mul, _as_sigmoid)
    return stabilise(stabilise(expression).replace(lambda node: node.is_Add, _as_expm1))


def _as_sigmoid(product: Expr) -> Expr:
    """(a + b·e^z) / (c + d·e^z) = (a/c)·sigmoid(-w) + (b/d)·sigmoid(w), at w = z + log(d/c)."""
    for factor in product.args:
        if factor.is_Pow and factor.exp == -1 and len(growths := factor.atoms(exp)) == 1:
            (growth,), stand_in = growths, sympy.Dummy()
            top, bottom = (part.xreplace({growth: stand_in}) for part in (product / factor, factor.base))
            (a, b), (c, d) = ((part.xreplace({stand_in: 0}), part.diff(stand_in)) for part in (top, bottom))
            if c != 0 and (d / c).is_positive and not any(part.has(stand_in) for part in (b, d)):
                shifted = growth.args[0] + sympy.log(d / c)
                if b == 0:
                    return a / c * Sigmoid(-shifted)
                return a / c + sympy.expand(b / d - a / c) * Sigmoid(shifted)
    return product


def _as_expm1(total: Expr) -> Expr:
    for term in total.args:
        for factor in Mul.make_args(term):
            if isinstance(factor, exp) and (weight := term / factor) == term - total:
                return weight * Expm1(factor.args[0])
    return total


def slope_of(expression: Expr) -> Expr:
    """The derivative in POINT, as a product, in functions that the compiler knows."""
    slope = expression.diff(POINT)
    for node in slope.atoms(sympy.tanh):  # 1 - tanh² cancels in the tails
        slope = slope.xreplace({node**2: 1 - 4 * Sigmoid(2 * node.args[0]) * Sigmoid(-2 * node.args[0])})
    slope = slope.replace(sympy.sign, lambda argument: Where(Less(argument, 0), -1, 1))
    return Mul(*(_shorter_factored(factor) for factor in Mul.make_args(slope)))


def _shorter_factored(factor: Expr) -> Expr:
    """A sum is put over one denominator only if its terms might cancel, or that makes it a plain product."""
    if factor.is_Pow and factor.base.is_Add and len(roots := factor.atoms(Root)) == 1:
        # 1/(1 + 1/t) as t/(t + 1), whose logarithm has a derivative that does not overflow at a tiny root.
        root, t = roots.pop(), sympy.Dummy()
        top, bottom = factor.base.xreplace({root: t}).as_numer_denom()
        return (top**factor.exp / bottom**factor.exp).xreplace({t: root}) if factor.exp.is_Integer else factor
    if not factor.is_Add:
        return factor
    product = factored(factor)
    simpler = sympy.count_ops(product) <= sympy.count_ops(factor) + 1
    return product if simpler or any(term.could_extract_minus_sign() for term in factor.args) else factor


def magnitude(product: Expr, interval: Interval) -> tuple[Expr, Expr]:
    """|product| and its logarithm while POINT is in the interval, with each factor signed where it can be."""
    sizes, logarithms = [], []
    constant, varying = product.as_coeff_Mul()
    for factor in (abs(constant), *Mul.make_args(varying)):
        base, power = factor.args if factor.is_Pow else (factor, S.One)
        if isinstance(base, Where):
            condition, *choices = base.args
            (first, log_first), (second, log_second) = (magnitude(choice, interval) for choice in choices)
            size, logarithm = Where(condition, first, second), Where(condition, log_first, log_second)
        else:
            sign = 1 if isinstance(base, exp) or not power.is_integer else _sign_or_none(base, interval)
            size = sign * base if sign else sympy.Abs(base)
            logarithm = log_of(size)
        sizes.append(size**power)
        logarithms.append(power * logarithm)
    return stabilise(Mul(*sizes)), stabilise(Add(*logarithms))


def _sign_or_none(expression: Expr, interval: Interval) -> int | None:
    if expression.is_extended_nonnegative:
        return 1
    roots = expression.atoms(Root)
    if len(roots) == 1 and not expression.xreplace(dict.fromkeys(roots, sympy.Dummy())).has(POINT):
        (root,) = roots
        expression, interval = expression.xreplace({root: POINT}), root.args[3:]
    try:
        return bounded(quick_sign_on, expression, interval, calls=SIGNING_CALLS)
    except GaveUp:
        return None
