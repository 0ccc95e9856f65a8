"""Compositions of exp and log that stay accurate where their textbook formulas do not."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import sympy
from sympy import Expr, S, exp, log, oo

from mhdsl.functions.evaluation import quietly
from mhdsl.functions.primitive import Less, Primitive, Weighted
from mhdsl.functions.unary import PositiveUnary, SignPreserving, Unary

# Below this, exp(x) is lost beside 1 in a double.
_NEGLIGIBLE_LOG = -37.0


def _log1m_exp(x: Any) -> Any:
    return np.where(x < -math.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


class Softplus(PositiveUnary):
    kernel, cost = "elementary.softplus", 1.5
    exact, undoes = ((-oo, 0), (oo, oo)), "InverseSoftplus"
    definition = staticmethod(lambda x: log(1 + exp(x)))
    on_arrays = quietly(lambda x: np.logaddexp(0.0, x))

    def fdiff(self, argindex: int = 1) -> Expr:
        return Sigmoid(self.args[0])


class Sigmoid(PositiveUnary):
    kernel, cost = "elementary.sigmoid", 1.0
    exact = ((-oo, 0), (0, S.Half), (oo, 1))
    is_finite = True
    definition = staticmethod(lambda x: 1 / (1 + exp(-x)))
    on_arrays = quietly(lambda x: np.exp(np.minimum(x, 0.0)) / (1 + np.exp(-np.abs(x))))

    def fdiff(self, argindex: int = 1) -> Expr:
        return self * Sigmoid(-self.args[0])


class LogSoftplus(Unary):
    kernel, cost = "elementary.log_softplus", 2.5
    exact = ((-oo, -oo), (oo, oo))
    definition = staticmethod(lambda x: log(log(1 + exp(x))))
    on_arrays = quietly(lambda x: np.where(x < _NEGLIGIBLE_LOG, x, np.log(np.logaddexp(0.0, x))))

    def fdiff(self, argindex: int = 1) -> Expr:
        return exp(-Softplus(-self.args[0]) - self)


class InverseSoftplus(Unary):
    kernel, cost = "elementary.inverse_softplus", 3.0
    exact, undoes, finite_on_reals = ((0, -oo), (oo, oo)), "Softplus", False
    definition = staticmethod(lambda x: log(exp(x) - 1))
    on_arrays = quietly(lambda x: x + _log1m_exp(-x))

    def fdiff(self, argindex: int = 1) -> Expr:
        return -1 / Expm1(-self.args[0])

    def _eval_is_finite(self) -> bool | None:
        return self.args[0].is_positive or None


class Log1p(SignPreserving):
    kernel, cost = "elementary.log1p", 1.2
    exact, undoes, finite_on_reals = ((-1, -oo), (0, 0), (oo, oo)), "Expm1", False
    definition = staticmethod(lambda x: log(1 + x))
    on_arrays = quietly(lambda x: np.log1p(x))

    def fdiff(self, argindex: int = 1) -> Expr:
        return 1 / (1 + self.args[0])

    def _eval_is_finite(self) -> bool | None:
        return (1 + self.args[0]).is_positive or None


class Expm1(SignPreserving):
    kernel, cost = "elementary.expm1", 1.0
    exact, undoes = ((-oo, -1), (0, 0), (oo, oo)), "Log1p"
    definition = staticmethod(lambda x: exp(x) - 1)
    on_arrays = quietly(lambda x: np.expm1(x))

    def fdiff(self, argindex: int = 1) -> Expr:
        return exp(self.args[0])


def _exp_remainder(x: Any) -> Any:
    series = np.polyval([1 / math.factorial(k) for k in range(14, 1, -1)], x) * np.square(x)
    return np.where(np.abs(x) < 0.3, series, np.expm1(x) - np.minimum(x, 710.0))


class ExpRemainder(Unary):
    """exp(x) - 1 - x."""

    kernel, cost = "elementary.exp_remainder", 1.2
    exact = ((-oo, oo), (0, 0), (oo, oo))
    is_extended_nonnegative = True
    definition = staticmethod(lambda x: exp(x) - 1 - x)
    on_arrays = quietly(_exp_remainder)

    def fdiff(self, argindex: int = 1) -> Expr:
        return Expm1(self.args[0])


class Log1mExp(Unary):
    """log(1 - exp(x)), for x <= 0."""

    kernel, cost = "elementary.log1m_exp", 3.0
    exact, undoes, finite_on_reals = ((-oo, 0), (0, -oo)), "Log1mExp", False
    is_extended_nonpositive = True
    definition = staticmethod(lambda x: log(1 - exp(x)))
    on_arrays = quietly(_log1m_exp)

    def fdiff(self, argindex: int = 1) -> Expr:
        return -1 / Expm1(-self.args[0])

    def _eval_is_finite(self) -> bool | None:
        return self.args[0].is_negative or None


class Log1mExpExp(Unary):
    """log(1 - exp(-exp(x))): the log of the inverse of the complementary log-log link."""

    kernel, cost = "elementary.log1m_exp_exp", 4.0
    exact = ((-oo, -oo), (oo, 0))
    is_extended_nonpositive = True
    definition = staticmethod(lambda x: log(1 - exp(-exp(x))))
    on_arrays = quietly(lambda x: np.where(x < _NEGLIGIBLE_LOG, x, _log1m_exp(-np.exp(x))))

    def fdiff(self, argindex: int = 1) -> Expr:
        return exp(self.args[0] - exp(self.args[0]) - self)

    def log_complement(self) -> Expr:
        return -exp(self.args[0])


class Log1pSquare(Unary):
    """log(1 + x²), also where x² overflows."""

    kernel, cost = "elementary.log1p_square", 1.3
    exact = ((-oo, oo), (0, 0), (oo, oo))
    is_extended_nonnegative = True
    definition = staticmethod(lambda x: log(1 + x**2))
    on_arrays = quietly(lambda x: np.where(np.abs(x) > 1e100, 2 * np.log(np.abs(x)), np.log1p(np.square(x))))

    def fdiff(self, argindex: int = 1) -> Expr:
        return 2 * OverOnePlusSquare(self.args[0])


class OverOnePlusSquare(Unary):
    """x / (1 + x²), also where x² overflows."""

    kernel, cost = "elementary.over_one_plus_square", 0.5
    exact = ((-oo, 0), (0, 0), (oo, 0))
    definition = staticmethod(lambda x: x / (1 + x**2))
    on_arrays = quietly(lambda x: np.where(np.abs(x) > 1e100, np.divide(1, x), x / (1 + np.square(x))))

    def fdiff(self, argindex: int = 1) -> Expr:
        return 1 / (1 + self.args[0] ** 2) - 2 * self**2


class Magnitude(Unary):
    """|x|. The derivative of SymPy's `Abs` has imaginary parts unless it can prove that x is real."""

    kernel, cost = "elementary.magnitude", 0.1
    is_extended_nonnegative = True
    definition = staticmethod(lambda x: sympy.Abs(x))
    on_arrays = quietly(lambda x: np.abs(x))

    @classmethod
    def eval(cls, x: Expr) -> Expr | None:
        return x if x.is_extended_nonnegative else -x if x.is_extended_nonpositive else None

    def fdiff(self, argindex: int = 1) -> Expr:
        return Less(0, self.args[0]) - Less(self.args[0], 0)


class Difference(Primitive):
    """a - b, and 0 where both are the same infinity."""

    kernel, cost = "elementary.difference", 0.1
    definition = staticmethod(lambda a, b: a - b)
    on_arrays = quietly(lambda a, b: np.where(a == b, 0.0, np.subtract(a, b)))

    @classmethod
    def eval(cls, a: Expr, b: Expr) -> Expr | None:
        if a == b:
            return S.Zero
        return a - b if any(end.is_number and end.is_finite for end in (a, b)) else None

    def fdiff(self, argindex: int = 1) -> Expr:
        return S.One if argindex == 1 else S.NegativeOne


class LogAddExp(Primitive):
    """log(exp(a) + exp(b)); either or both may be -inf."""

    kernel, cost = "elementary.log_add_exp", 1.6
    definition = staticmethod(lambda a, b: log(exp(a) + exp(b)))
    on_arrays = quietly(lambda a, b: np.logaddexp(a, b))

    @classmethod
    def eval(cls, a: Expr, b: Expr) -> Expr | None:
        for one, other in ((a, b), (b, a)):
            if one == -oo or other == oo:
                return other
            if one == 0:
                return Softplus(other)
        return None

    def fdiff(self, argindex: int = 1) -> Expr:
        gap = Difference(*self.args)
        return Sigmoid(gap if argindex == 1 else -gap)

    def _eval_derivative(self, symbol: Expr) -> Expr:
        # A term at -inf has no share of the sum, and its own derivative is often infinite.
        return Weighted(self.fdiff(1), self.args[0].diff(symbol)) + Weighted(
            self.fdiff(2), self.args[1].diff(symbol)
        )

    def _eval_is_finite(self) -> bool | None:
        return all(a.is_finite for a in self.args) or None


class LogSubtractExp(Primitive):
    """log(exp(a) - exp(b)), and -inf where b >= a."""

    kernel, cost = "elementary.log_subtract_exp", 5.0
    definition = staticmethod(lambda a, b: log(exp(a) - exp(b)))
    on_arrays = quietly(lambda a, b: a + _log1m_exp(np.minimum(Difference.on_arrays(b, a), 0.0)))

    @classmethod
    def eval(cls, a: Expr, b: Expr) -> Expr | None:
        if a in (b, -oo):
            return -oo
        return a if b == -oo else None

    def fdiff(self, argindex: int = 1) -> Expr:
        gap = Difference(*self.args)
        return -1 / Expm1(-gap if argindex == 1 else gap)
