"""The inverse of an increasing expression that has no inverse in closed form."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import mpmath
import numpy as np
import sympy
from sympy import Expr

from mhdsl.functions.primitive import plain

WIDEST_LOG = 2**16  # roots are sought from exp(-WIDEST_LOG) to exp(WIDEST_LOG) away from an end
GUARD_BITS = 40
ROUNDING = 2.0**-48  # of the logarithm that bisection finds


class Root(sympy.Function):  # type: ignore[misc]
    """`Root(level, f, t, low, high)`: the t in (low, high) where the increasing expression f equals level."""

    is_extended_real = True
    is_commutative = True

    @classmethod
    def eval(cls, level: Expr, increasing: Expr, unknown: Expr, low: Expr, high: Expr) -> Expr | None:
        if level.is_number:
            for guess in map(sympy.Integer, (0, 1, -1, 2, -2)):
                inside = (guess - low).is_extended_positive and (high - guess).is_extended_positive
                if inside and increasing.xreplace({unknown: guess}) == level:
                    return guess
        return None

    @property
    def free_symbols(self) -> set[Expr]:
        return set().union(*(a.free_symbols for a in self.args)) - {self.args[2]}

    @property
    def is_number(self) -> bool:
        return not self.free_symbols

    def _eval_is_extended_positive(self) -> bool | None:
        return self.args[3].is_extended_nonnegative or None

    def _eval_is_extended_negative(self) -> bool | None:
        return self.args[4].is_extended_nonpositive or None

    def _eval_derivative(self, symbol: Expr) -> Expr:
        level, increasing, unknown, _, _ = self.args
        drift, slope = (increasing.diff(s).xreplace({unknown: self}) for s in (symbol, unknown))
        return (level.diff(symbol) - drift) / slope

    def _eval_evalf(self, precision: int) -> Expr | None:
        if self.free_symbols:
            return None
        with mpmath.workprec(precision):
            root = sympy.lambdify([], plain(self), "mpmath")()
        return sympy.Float(root, precision=precision)

    def _call_of(self, solver: str, printer: Any) -> str:
        """Source code for `lambdify`, which imports the solver by itself."""
        level, increasing, unknown, low, high = self.args
        named = sympy.Symbol(f"_root{len(increasing.atoms(Root))}", **unknown.assumptions0)
        function = f"lambda {named}: {printer._print(plain(increasing).xreplace({unknown: named}))}"
        arguments = [printer._print(level), function, printer._print(low), printer._print(high)]
        return f"{printer._module_format(f'{__name__}.{solver}')}({', '.join(arguments)})"

    def _mpmathcode(self, printer: Any) -> str:
        return self._call_of("root_in_mpmath", printer)

    def _numpycode(self, printer: Any) -> str:
        return self._call_of("root_on_arrays", printer)

    _pythoncode = _numpycode


def root_in_mpmath(level: Any, increasing: Callable[[Any], Any], low: Any, high: Any) -> Any:
    """The root to the working precision, from a rough logarithm of its distance from an end or from 0."""
    low, high = mpmath.mpf(low), mpmath.mpf(high)
    with mpmath.extraprec(GUARD_BITS):
        if low < 0 < high:
            at_zero = increasing(mpmath.mpf(0))
            if at_zero == level:
                return mpmath.mpf(0)
            low, high = (mpmath.mpf(0), high) if at_zero < level else (low, mpmath.mpf(0))
        if low < 0:
            return -root_in_mpmath(-level, lambda t: -increasing(-t), -high, -low)

        def excess(point: Any) -> Any:
            return mpmath.inf if point >= high else -mpmath.inf if point <= low else increasing(point) - level

        def side(log_distance: Any) -> float:
            return float(mpmath.sign(excess(low + mpmath.exp(float(log_distance)))))

        below, above = -1.0, 1.0
        while side(below) >= 0 and below > -WIDEST_LOG:
            below *= 2
        while side(above) < 0 and above < WIDEST_LOG:
            above *= 2
        rough = mpmath.mpf(float(root_on_arrays(0.0, side, below, above)))
        first, last = (low + mpmath.exp(rough + way * ROUNDING * (1 + abs(rough))) for way in (-1, 1))
        root, rise = low + mpmath.exp(rough), excess(last) - excess(first)
        if -rise < excess(first) < 0 < rise < mpmath.inf:  # scaled, since mpmath's tolerance is absolute
            share = mpmath.findroot(
                lambda s: excess(first + s * (last - first)) / rise,
                (0, 1),
                "anderson",
                mpmath.eps * 2**60,
                verify=False,
            )
            root = first + share * (last - first)
    return +root


def root_on_arrays(level: Any, increasing: Callable[[Any], Any], low: Any, high: Any) -> Any:
    """The root in doubles, element-wise: 64 halvings of the doubles between the ends leave one."""
    below, above = _rank(low), _rank(high)
    with np.errstate(all="ignore"):
        for _ in range(64):
            middle = (below >> 1) + (above >> 1) + (below & above & 1)
            point = _double(middle)
            value = increasing(point)
            # Overflow gives NaN only far out, or hard against an end at 0.
            outwards = np.where(np.abs(point) > 1, point > 0, point < 0)
            is_above = np.where(np.isnan(value), outwards, value >= level)
            below, above = np.where(is_above, below, middle), np.where(is_above, middle, above)
    return np.where(np.isnan(level), np.nan, _double(above))[()]


def _rank(value: Any) -> Any:
    """A double's place among all doubles, counted from 0."""
    value = np.asarray(value, dtype=np.float64)
    return np.where(value < 0, -1, 1) * np.abs(value).view(np.int64)


def _double(rank: Any) -> Any:
    return np.sign(rank) * np.abs(rank).view(np.float64)
