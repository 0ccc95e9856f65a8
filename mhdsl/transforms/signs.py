"""Proves the sign of an expression on an interval, for all values of the other symbols in it."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from typing import Any

import mpmath
import sympy
from mpmath import inf, mpf
from sympy import Expr, S, oo

from mhdsl.functions.primitive import plain
from mhdsl.transforms.branch import POINT, Interval, Undecided, at
from mhdsl.transforms.elementary import PERIODIC, function_branches
from mhdsl.transforms.factoring import factored, high_powers

Range = tuple[Any, Any]  # closed, in mpmath numbers, whose exponents never underflow
EVERYTHING: Range = (-inf, inf)
MOST_CELLS = 300
REMEMBERED = 4096
FINEST_CELL = 2.0**-30
LARGEST_ARGUMENT = 2**40  # beyond it, even mpmath is slow to take an exponential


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
            pending.extend([(cell[0], cut), (cut, cell[1])])


def _sign_by_slopes(derivatives: list[Expr], cell: Range) -> int | None:
    """A function that is monotone on a cell keeps its sign if it moves away from 0 at one end."""
    function, *slopes = derivatives
    sign = _sign_of_range(enclose(function, cell))
    if sign or not slopes or not (direction := _sign_by_slopes(slopes, cell)):
        return sign
    least, greatest = cell[::direction]
    if mpmath.isfinite(least) and enclose(function, (least, least))[0] >= 0:
        return 1
    if mpmath.isfinite(greatest) and enclose(function, (greatest, greatest))[1] <= 0:
        return -1
    return None


def _is_beyond_refining(low: Any, high: Any) -> bool:
    return bool(high - low < FINEST_CELL or low > 1 / FINEST_CELL or high < -1 / FINEST_CELL)


def _cut(low: Any, high: Any) -> Any:
    if low < 0 < high:
        return mpf(0)
    if high == inf or low == -inf:
        return 4 * low + 1 if high == inf else 4 * high - 1
    return (low + high) / 2


def _sign_of_range(values: Range) -> int | None:
    low, high = values
    return 1 if low >= 0 and high > 0 else -1 if high <= 0 and low < 0 else None


def numeric_span(interval: Interval) -> Range:
    """A numeric interval that holds a symbolic one whatever the values of its symbols."""
    return enclose(interval[0], EVERYTHING)[0], enclose(interval[1], EVERYTHING)[1]


def symbolic_span(span: Range) -> Interval:
    """The same ends as SymPy numbers."""
    return S(span[0]), S(span[1])


def enclose(expression: Expr, span: Range) -> Range:
    """Interval arithmetic: bounds on the expression's real values while POINT is in the span."""
    if expression == POINT:
        return span
    if not _varies(expression):
        if (value := _number(expression)) is not None:
            return value, value
        if expression.is_Symbol:
            return (
                mpf(0) if expression.is_nonnegative else -inf,
                mpf(0) if expression.is_nonpositive else inf,
            )
    ranges = [enclose(argument, span) for argument in expression.args]
    if expression.is_Add:
        low, high = (mpmath.fsum(ends) for ends in zip(*ranges, strict=True))
        return (-inf if mpmath.isnan(low) else low, inf if mpmath.isnan(high) else high)
    if expression.is_Mul:
        product = ranges.pop()
        for factor in ranges:
            product = _hull([a * b if a and b else mpf(0) for a in product for b in factor])
        return product
    if expression.is_Pow:
        return _enclose_power(ranges[0], expression.exp, ranges[1])
    if isinstance(expression, (sympy.Max, sympy.Min)):
        low, high = map(max if isinstance(expression, sympy.Max) else min, zip(*ranges, strict=True))
        return low, high
    return _enclose_function(type(expression), ranges[0]) if len(ranges) == 1 else EVERYTHING


@lru_cache(maxsize=REMEMBERED)
def _varies(expression: Expr) -> bool:
    return bool(expression.has(POINT))


@lru_cache(maxsize=REMEMBERED)
def _number(expression: Expr) -> Any:
    value = expression.evalf(20) if expression.is_number else S.NaN
    if not value.is_Number or value is S.NaN:
        return None
    return mpf(value) if value.is_Float else mpf(float(value))


def _hull(values: list[Any]) -> Range:
    return min(values), max(values)


def _enclose_power(base: Range, exponent: Expr, exponents: Range) -> Range:
    low, high = base
    if low < 0 and exponent.is_Integer:
        mirrored = _enclose_power((max(-high, mpf(0)), -low), exponent, exponents)
        values = [-size if exponent.is_odd else size for size in mirrored]
        return _hull([*values, *(_enclose_power((mpf(0), high), exponent, exponents) if high > 0 else ())])
    if high < 0 or (low < 0 and not exponent.is_number):
        return EVERYTHING
    return _hull([_power(max(size, mpf(0)), power) for size in base for power in exponents])


def _power(base: Any, exponent: Any) -> Any:
    if base == 1 or exponent == 0:
        return mpf(1)
    if base in (0, inf) or mpmath.isinf(exponent):
        return inf if (base > 1) == (exponent > 0) else mpf(0)
    return base**exponent


def _enclose_function(function: type, span: Range) -> Range:
    low, high = span
    if function is not sympy.log:
        low = -inf if low < -LARGEST_ARGUMENT else min(low, mpf(LARGEST_ARGUMENT))
        high = inf if high > LARGEST_ARGUMENT else max(high, mpf(-LARGEST_ARGUMENT))
    try:
        branches = function_branches(
            function, symbolic_span((low, high)) if function in PERIODIC else (S.Zero, S.Zero)
        )
    except Undecided:
        return (mpf(-1), mpf(1)) if function in (sympy.sin, sympy.cos) else EVERYTHING
    values = []
    for branch in branches:
        (start, end), (first, last) = map(_number, branch.domain), map(_number, branch.end_values)
        if low <= end and start <= high:
            for point in (low, high):
                values.append(
                    first if point <= start else last if point >= end else _in_mpmath(function)(point)
                )
    return _hull(values) if values else EVERYTHING


@cache
def _in_mpmath(function: type) -> Callable[[Any], Any]:
    compiled: Callable[[Any], Any] = sympy.lambdify([POINT], plain(function(POINT)), "mpmath")
    return compiled
