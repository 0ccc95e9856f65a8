"""The derivative of one operation. The compiler and the page both take their rules from here.

A function's rule is in its own record, or is SymPy's. `derivative` corrects the few that SymPy has wrong.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache

import sympy
from sympy import Expr, Mul, S, Symbol

from mhdsl.functions import LogAddExp, LogSubtractExp, Magnitude
from mhdsl.functions.primitive import Weighted, Where, plain
from mhdsl.functions.root import Root
from mhdsl.ir.indexed import symbols_of


@cache
def derivative(term: Expr, argument: Symbol, guarded: bool = True) -> Expr:
    """Of a product of symbols, or of one function of them. `guarded`: also right at a base of exactly 0."""
    if term.is_Pow and not term.exp.is_Integer:
        base, power = term.args
        along_base, along_power = power * base ** (power - 1), term * sympy.log(base)
        if guarded:  # a base that is exactly 0 is held there by data, as in √(k · dose)
            along_base, along_power = Where(base, along_base, 0), Weighted(term, sympy.log(base))
        return along_base * base.diff(argument) + along_power * power.diff(argument)
    return S.Zero if isinstance(term, sympy.sign) else term.diff(argument)


def partials(node: Expr, varies: Callable[[Expr], object]) -> Iterator[tuple[Expr, tuple[Expr, ...]]]:
    """Each operand of a node that varies, and the derivative in it as a person would write that.

    The derivative comes as factors, since SymPy would multiply a number into a sum.
    """
    if node.is_Add:
        yield from ((term, ()) for term in filter(varies, node.args))
        return
    names = {operand: _stand_in(k) for k, operand in enumerate(dict.fromkeys(_operands(node)))}
    operation, operands = node.xreplace(names), {name: operand for operand, name in names.items()}
    if isinstance(operation, LogAddExp | LogSubtractExp | Magnitude):  # printed as their definitions
        operation = plain(operation)
    for operand in filter(varies, names):
        factors = Mul.make_args(derivative(operation, names[operand], guarded=False))
        yield operand, tuple(factor.xreplace(operands) for factor in factors)


@cache
def _stand_in(number: int) -> Symbol:
    return sympy.Dummy(f"a{number}", real=True)


def _operands(node: Expr, bound: frozenset[Symbol] = frozenset()) -> Iterator[Expr]:
    """The largest parts that have values of their own. A chain of log-sum-exps is one operation."""
    bound |= {node.args[2]} if isinstance(node, Root) else set(getattr(node, "bound_symbols", ()))
    for part in node.args:
        if symbols_of(part) & bound or (isinstance(node, LogAddExp) and isinstance(part, LogAddExp)):
            yield from _operands(part, bound)
        elif not part.is_Number:
            yield part
