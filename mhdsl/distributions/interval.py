"""The probability of an interval, wherever its ends lie: a truncation's normaliser, or a censored term."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from sympy import Expr, Float, S, log, oo

from mhdsl.distributions.base import Family
from mhdsl.functions import LogSubtractExp
from mhdsl.functions.logic import Floor
from mhdsl.functions.primitive import Less, LessEqual, Where
from mhdsl.ir.array import Array

# Comparisons take symbols to be finite, so an end that may be infinite at run time is compared with this.
_HUGE = 1e308


def log_cdf_anywhere(family: Family, x: Expr, arguments: Sequence[Expr]) -> Expr:
    """log P(X <= x), for x inside or outside the support."""
    return _tail(family, x, arguments, upper=False)


def log_ccdf_anywhere(family: Family, x: Expr, arguments: Sequence[Expr]) -> Expr:
    """log P(X > x), for x inside or outside the support."""
    return _tail(family, x, arguments, upper=True)


def log_mass(family: Family, arguments: Sequence[Expr], low: Expr, high: Expr) -> Expr:
    """log P(low <= X <= high); -oo for an empty interval."""
    up_to_low = _tail(family, low, arguments, upper=False, just_before=True)
    up_to_high = log_cdf_anywhere(family, high, arguments)
    if up_to_low == -oo:
        return up_to_high
    past_low = _tail(family, low, arguments, upper=True, just_before=True)
    past_high = log_ccdf_anywhere(family, high, arguments)
    if past_high == -oo:
        return past_low
    # Beyond the median, the two distribution functions would both round to 1.
    return _choose(
        Less(up_to_low, -log(2)),
        lambda: LogSubtractExp(up_to_high, up_to_low),
        lambda: LogSubtractExp(past_low, past_high),
    )


def _tail(family: Family, x: Expr, arguments: Sequence[Expr], upper: bool, just_before: bool = False) -> Expr:
    """The log probability on one side of a cut just after x, or just before it."""
    x, formula = S(x), family.log_ccdf if upper else family.log_cdf
    below, above = (S.Zero, -oo) if upper else (-oo, S.Zero)
    if formula is None:
        raise ValueError(f"{family.name} has no distribution function")
    if x in (-oo, oo):
        return below if x == -oo else above
    arguments = [argument if isinstance(argument, Array) else S(argument) for argument in arguments]
    low, high = map(S, family.support(*arguments))
    if x.is_finite is None:
        low, high = (Float(-_HUGE) if low == -oo else low), (Float(_HUGE) if high == oo else high)
    if family.discrete:
        x = -Floor(-x) - 1 if just_before else Floor(x)
    under = Less(x, low) if family.discrete else LessEqual(x, low)
    return _choose(
        under, lambda: below, lambda: _choose(Less(x, high), lambda: formula(x, *arguments), lambda: above)
    )


def _choose(condition: Expr, chosen: Callable[[], Expr], otherwise: Callable[[], Expr]) -> Expr:
    """`Where`, without building a branch that is ruled out: it may hold the log of a negative number."""
    if condition.is_Integer:
        return chosen() if condition else otherwise()
    return Where(condition, chosen(), otherwise())
