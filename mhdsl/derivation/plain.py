"""From the compiler's nodes to the SymPy that anyone's code understands."""

from __future__ import annotations

from collections.abc import Iterable

import sympy
from sympy import Expr, S, Symbol, oo

from mhdsl.functions.logic import is_condition
from mhdsl.functions.primitive import Comparison, Primitive, Where
from mhdsl.ir.indexed import rewrite

# `lambdify` writes these names for functions and constants, and an argument would hide them.
_TAKEN_BY_LAMBDIFY = {
    "e", "mpf", "exp", "log", "sqrt", "abs", "min", "max", "gamma", "loggamma", "gammainc", "betainc", "erf",
    "erfc", "sin", "cos", "tan", "tanh", "atan", "floor", "quad",
}  # fmt: skip


def coordinate_symbol(name: str, integer: bool = False) -> Symbol:
    kind = sympy.Dummy if name in _TAKEN_BY_LAMBDIFY else Symbol
    return kind(name, integer=True) if integer else kind(name, real=True)


def wall_condition(term: Expr) -> Expr | None:
    """The condition of a term that is 0 where it holds and -inf elsewhere."""
    return term.args[0] if isinstance(term, Where) and term.args[1:] == (0, -oo) else None


def as_boolean(condition: Expr) -> sympy.Basic:
    if isinstance(condition, Comparison):
        return sympy.Rel(*map(plain_sympy, condition.args), condition.sign)
    if condition.is_Mul:
        return sympy.And(*map(as_boolean, condition.args))
    if condition.is_Add and is_condition(condition):
        return sympy.Not(as_boolean(1 - condition))
    return sympy.Ne(plain_sympy(condition), 0)


def plain_sympy(expression: Expr) -> Expr:
    """With each primitive replaced by its definition, and conditions as SymPy's own."""
    done: dict[Expr, Expr] = {}

    def defined(node: Expr) -> Expr:
        return rewrite(node.definition(*node.args), defined) if isinstance(node, Primitive) else node

    def visit(node: Expr) -> Expr:
        if node not in done:
            if isinstance(node, Where):
                condition, chosen, otherwise = node.args
                done[node] = sympy.Piecewise((visit(chosen), as_boolean(condition)), (visit(otherwise), True))
            elif isinstance(node, Primitive):
                value = node.definition(*map(visit, node.args))
                done[node] = rewrite(value, defined) if value.has(Primitive) else value
            else:
                arguments = tuple(map(visit, node.args))
                done[node] = node if arguments == node.args else node.func(*arguments)
        return done[node]

    return visit(S(expression))


def walled_sum(terms: Iterable[Expr]) -> Expr:
    """The plain sum of terms. Outside a wall the others, which may not be real there, are not evaluated."""
    walls, smooth = [], []
    for term in terms:
        condition = wall_condition(term)
        if condition is None:
            smooth.append(term)
        else:
            walls.append(condition)
    return plain_sympy(Where(sympy.Mul(*dict.fromkeys(walls)), sympy.Add(*smooth), -oo))
