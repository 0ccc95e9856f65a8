"""From the compiler's nodes to the SymPy that anyone's code understands."""

from __future__ import annotations

from functools import cache

import numpy as np
import sympy
from sympy import Expr, S, Symbol

from mhdsl.functions.logic import is_condition
from mhdsl.functions.primitive import Comparison, Primitive, Where, plain
from mhdsl.ir.indexed import rewrite

DIGITS = 30
LONGEST_INTEGER = 63  # bits
# `lambdify` writes these names for functions and constants, and an argument would hide them.
_TAKEN_BY_LAMBDIFY = {
    *(name for name, value in vars(np).items() if isinstance(value, np.ufunc)),
    "e", "nan", "mpf", "min", "max", "sum", "range", "select", "reduce", "quad", "gamma", "loggamma",
    "gammaln", "gammainc", "gammaincc", "beta", "betainc", "erf", "erfc", "polygamma", "iv", "besseli",
}  # fmt: skip


def coordinate_symbol(name: str, integer: bool = False) -> Symbol:
    kind = sympy.Dummy if name in _TAKEN_BY_LAMBDIFY else Symbol
    return kind(name, integer=True) if integer else kind(name, real=True)


def plain_sympy(expression: Expr) -> Expr:
    """With each primitive replaced by its definition, and conditions as SymPy's own."""

    def as_boolean(condition: Expr) -> sympy.Basic:
        if isinstance(condition, Comparison):
            return sympy.Rel(*map(visit, condition.args), condition.sign)
        if condition.is_Mul:
            return sympy.And(*map(as_boolean, condition.args))
        if condition.is_Add and is_condition(condition):
            return sympy.Not(as_boolean(1 - condition))
        return sympy.Ne(visit(condition), 0)

    @cache
    def visit(node: Expr) -> Expr:
        if isinstance(node, Where):
            condition, chosen, otherwise = node.args
            return sympy.Piecewise((visit(chosen), as_boolean(condition)), (visit(otherwise), True))
        arguments = tuple(map(visit, node.args))
        if isinstance(node, Primitive):
            return plain(node.definition(*arguments))
        return node if arguments == node.args else node.func(*arguments)

    return visit(S(expression))


def for_lambdify(expression: Expr) -> Expr:
    """Plain SymPy, without what NumPy cannot take: very long numbers, and conditions that have cases."""

    def usable(node: Expr) -> Expr:
        if node.is_Rational and max(abs(node.p), node.q).bit_length() > LONGEST_INTEGER:
            return node.evalf(DIGITS)
        return node.to_nnf(simplify=False) if isinstance(node, sympy.ITE) else node

    return rewrite(plain_sympy(expression), usable)
