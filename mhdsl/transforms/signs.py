"""Proves the sign of an expression on an interval, for all values of the other symbols in it."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import sympy
from sympy import Expr, S, oo

from mhdsl.ir import intervals
from mhdsl.ir.fold import Fold
from mhdsl.ir.indexed import MEMO_SIZE
from mhdsl.ir.intervals import Range
from mhdsl.transforms.branch import POINT, Interval, at
from mhdsl.transforms.factoring import factored, high_powers

MOST_CELLS = 300
FINEST_CELL = 2.0**-30


def interior_point(interval: Interval) -> Expr:
    """An expression in a new symbol that sweeps the interval, in a form that SymPy's assumptions can sign."""
    low, high = interval
    step = sympy.Dummy("p", positive=True)
    if low == -oo:
        return sympy.Dummy("r", real=True) if high == oo else high - step
    return low + step if high == oo else (low + high * step) / (1 + step)


def _evident_sign(expression: Expr) -> int | None:
    """1 or -1 if the assumptions on its symbols show that the expression is never of the other sign."""
    for form in (lambda e: e, sympy.together, factored):
        rewritten = form(expression)
        if rewritten == 0:
            return None
        if rewritten.is_extended_nonnegative or rewritten.is_extended_nonpositive:
            return 1 if rewritten.is_extended_nonnegative else -1
    return None


def quick_sign_on(expression: Expr, interval: Interval) -> int | None:
    """The sign on an interval, if no subdivision is needed to see it."""
    sign = _sign_of_range(enclose(expression, numeric_span(interval)))
    return sign or _evident_sign(at(expression, interior_point(interval)))


def sign_on(expression: Expr, interval: Interval) -> int | None:
    """1 or -1 if a smooth expression is never of the other sign on the interval. None if not shown."""
    if sign := quick_sign_on(expression, interval):
        return sign
    exact_ends = all(end.is_Rational or end.is_infinite for end in interval)
    if (
        exact_ends
        and expression.free_symbols == {POINT}
        and expression.is_rational_function(POINT)
        and not high_powers(expression)
    ):
        top, bottom = expression.as_numer_denom()
        if (product := (top * bottom).as_poly(POINT)) and (product.domain.is_ZZ or product.domain.is_QQ):
            return _polynomial_sign(product, interval)
    signs = set()
    for _, sign in cells(expression, numeric_span(interval)):
        signs.add(sign)
        if sign is None or len(signs) > 1:
            return None
    return signs.pop()


def _polynomial_sign(polynomial: Any, interval: Interval) -> int | None:
    """Exact, by Sturm's theorem: the sign changes only at a root of odd multiplicity."""
    constant, factors = polynomial.sqf_list()
    low, high = interval
    inside = S.One if low == -oo else low + 1
    inside = inside if inside < high else (high - 1 if low == -oo else (low + high) / 2)
    for factor, multiplicity in factors:
        if multiplicity % 2:
            at_ends = sum(end.is_finite and factor.eval(end) == 0 for end in interval)
            if factor.count_roots(*(end if end.is_finite else None for end in interval)) > at_ends:
                return None
            constant *= factor.eval(inside)
    return int(sympy.sign(constant)) or None


def cells(expression: Expr, span: Range) -> Iterator[tuple[Range, int | None]]:
    """A partition of the span, each cell with the expression's sign on it, refined where that is unclear."""
    derivatives = [expression, expression.diff(POINT)]
    derivatives.append(derivatives[1].diff(POINT))
    pending, examined = deque([span]), 0
    while pending:
        cell = pending.popleft()
        sign = _sign_by_slopes(derivatives, cell) if examined < MOST_CELLS else None
        examined += 1
        if sign or examined >= MOST_CELLS or _is_beyond_refining(*cell):
            yield cell, sign
        else:
            cut = _cut(*cell)
            pending.extend([Range(cell.low, cut), Range(cut, cell.high)])


def _sign_by_slopes(derivatives: list[Expr], cell: Range) -> int | None:
    """A function that is monotone on a cell keeps its sign if it moves away from 0 at one end."""
    function, *slopes = derivatives
    sign = _sign_of_range(enclose(function, cell))
    if sign or not slopes or not (direction := _sign_by_slopes(slopes, cell)):
        return sign
    least, greatest = cell[::direction]
    if math.isfinite(least) and enclose(function, Range(least, least)).low >= 0:
        return 1
    if math.isfinite(greatest) and enclose(function, Range(greatest, greatest)).high <= 0:
        return -1
    return None


def _is_beyond_refining(low: float, high: float) -> bool:
    return high - low < FINEST_CELL or low > 1 / FINEST_CELL or high < -1 / FINEST_CELL


def _cut(low: float, high: float) -> float:
    if low < 0 < high:
        return 0.0
    if math.isinf(high - low):
        return 4 * low + 1 if high == math.inf else 4 * high - 1
    return (low + high) / 2


def _sign_of_range(values: Range) -> int | None:
    low, high = values
    return 1 if low >= 0 and high > 0 else -1 if high <= 0 and low < 0 else None


def numeric_span(interval: Interval) -> Range:
    """A numeric interval that holds a symbolic one whatever the values of its symbols."""
    return Range(enclose(interval[0], Range()).low, enclose(interval[1], Range()).high)


def symbolic_span(span: Range) -> Interval:
    """The same ends as SymPy numbers."""
    return S(span[0]), S(span[1])


def enclose(expression: Expr, span: Range) -> Range:
    """Bounds on the expression's real values while POINT is in the span."""

    def combine(node: Expr, parts: list[Range]) -> Range:
        return intervals.enclose(node, intervals.where_defined(node, parts)).or_anything()

    return Fold(lambda part: span if part == POINT else _of_a_constant(part), combine)(expression)


@lru_cache(MEMO_SIZE)
def _of_a_constant(node: Expr) -> Range | None:
    if node.is_Symbol:
        return Range(0.0 if node.is_nonnegative else -math.inf, 0.0 if node.is_nonpositive else math.inf)
    value = node.evalf(20) if node.is_number else None
    return Range(value, value).or_anything() if value is not None and value.is_comparable else None
