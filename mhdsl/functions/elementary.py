"""Compositions of exp and log that stay accurate where their textbook formulas do not."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import sympy
from sympy import Expr, S, exp, log, oo

from mhdsl.functions.primitive import Less, Primitive, Unary, Weighted
from mhdsl.functions.record import CONCAVE, CONVEX, FALLS, NEGATIVE, POSITIVE, REALS, RISES, UNIT, quietly
from mhdsl.numerics import elementary

# Below this, exp(x) is lost beside 1 in a double.
_NEGLIGIBLE_LOG = -37.0


def _log1m_exp(x: Any) -> Any:
    return np.where(x < -math.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


class Softplus(Unary):
    called = "softplus"
    definition = staticmethod(lambda x: log(1 + exp(x)))
    kernel, cost, on_arrays = elementary.softplus, 1.5, quietly(lambda x: np.logaddexp(0.0, x))
    image, direction, curvature = POSITIVE, RISES, CONVEX
    inverted = lambda y: InverseSoftplus(y)
    asymptotes = lambda x: {-oo: exp(x), oo: x}
    logarithm, antilog = lambda x: LogSoftplus(x), lambda x: 1 + exp(x)

    def fdiff(self, argindex: int = 1) -> Expr:
        return Sigmoid(self.args[0])


class Sigmoid(Unary):
    called, notation, meaning = "inv_logit", "logit⁻¹", "the logistic function, 1/(1 + exp(-x))"
    definition = staticmethod(lambda x: 1 / (1 + exp(-x)))
    kernel, cost = elementary.sigmoid, 1.0
    on_arrays = quietly(lambda x: np.exp(np.minimum(x, 0.0)) / (1 + np.exp(-np.abs(x))))
    image, direction, symmetric_cdf, exact = UNIT, RISES, True, ((0, S.Half),)
    inverted = lambda p: log(p) - Log1p(-p)
    asymptotes = lambda x: {-oo: exp(x), oo: 1}
    logarithm = lambda x: -Softplus(-x)

    def fdiff(self, argindex: int = 1) -> Expr:
        return self * Sigmoid(-self.args[0])


class LogSoftplus(Unary):
    definition = staticmethod(lambda x: log(log(1 + exp(x))))
    kernel, cost = elementary.log_softplus, 2.5
    on_arrays = quietly(lambda x: np.where(x < _NEGLIGIBLE_LOG, x, np.log(np.logaddexp(0.0, x))))
    direction, curvature = RISES, CONCAVE
    inverted = lambda y: InverseSoftplus(exp(y))
    asymptotes = lambda x: {-oo: x, oo: log(x)}
    antilog = lambda x: log(1 + exp(x))

    def fdiff(self, argindex: int = 1) -> Expr:
        return exp(-Softplus(-self.args[0]) - self)


class InverseSoftplus(Unary):
    definition = staticmethod(lambda x: log(exp(x) - 1))
    kernel, cost, on_arrays = elementary.inverse_softplus, 3.0, quietly(lambda x: x + _log1m_exp(-x))
    domain, direction, curvature, inverted = (POSITIVE,), RISES, CONCAVE, Softplus
    asymptotes = lambda x: {0: log(x), oo: x}
    antilog = lambda x: exp(x) - 1

    def fdiff(self, argindex: int = 1) -> Expr:
        return -1 / Expm1(-self.args[0])


class Log1p(Unary):
    called = "log1p"
    definition = textbook = staticmethod(lambda x: log(1 + x))
    kernel, cost, on_arrays = elementary.log1p, 1.2, quietly(np.log1p)
    domain, direction, curvature, exact = ((-1, oo),), RISES, CONCAVE, ((0, 0),)
    inverted = lambda y: Expm1(y)
    asymptotes = lambda x: {0: x, oo: log(x)}
    antilog = lambda x: 1 + x

    def fdiff(self, argindex: int = 1) -> Expr:
        return 1 / (1 + self.args[0])


class Expm1(Unary):
    called = "expm1"
    definition = textbook = staticmethod(lambda x: exp(x) - 1)
    kernel, cost, on_arrays = elementary.expm1, 1.0, quietly(np.expm1)
    image, direction, curvature, exact = (-1, oo), RISES, CONVEX, ((0, 0),)
    inverted, logarithm = Log1p, InverseSoftplus
    asymptotes = lambda x: {-oo: -1, 0: x, oo: exp(x) - 1}

    def fdiff(self, argindex: int = 1) -> Expr:
        return exp(self.args[0])


def _exp_remainder(x: Any) -> Any:
    series = np.polyval([1 / math.factorial(k) for k in range(14, 1, -1)], x) * np.square(x)
    return np.where(np.abs(x) < 0.3, series, np.expm1(x) - np.minimum(x, 710.0))


class ExpRemainder(Unary):
    definition = textbook = staticmethod(lambda x: exp(x) - 1 - x)
    kernel, cost, on_arrays = elementary.exp_remainder, 1.2, quietly(_exp_remainder)
    image, curvature, exact = POSITIVE, CONVEX, ((-oo, oo), (0, 0), (oo, oo))

    def fdiff(self, argindex: int = 1) -> Expr:
        return Expm1(self.args[0])


def _log1p_ratio_slope(x: Any) -> Any:
    return np.where(np.abs(x) < 1e-100, -0.5, -_exp_remainder(-np.log1p(x)) / x / x)


class Log1pRatio(Unary):
    """Also at 0, where it is 1."""

    definition = textbook = staticmethod(lambda x: log(1 + x) / x)
    kernel, cost = elementary.log1p_ratio, 1.5
    on_arrays = quietly(lambda x: np.where(x == 0, 1.0, np.log1p(np.minimum(x, 1e308)) / x))
    domain, image, direction, curvature, exact = ((-1, oo),), POSITIVE, FALLS, CONVEX, ((0, 1),)

    def fdiff(self, argindex: int = 1) -> Expr:
        return Log1pRatioSlope(self.args[0])


class Log1pRatioSlope(Unary):
    definition = textbook = staticmethod(lambda x: 1 / (x * (1 + x)) - log(1 + x) / x**2)
    kernel, cost, on_arrays = elementary.log1p_ratio_slope, 3.0, quietly(_log1p_ratio_slope)
    domain, image, exact = ((-1, oo),), NEGATIVE, ((0, -S.Half),)

    def fdiff(self, argindex: int = 1) -> Expr:
        (x,) = self.args
        return -(1 / (1 + x) ** 2 + 2 * self) / x


class Log1mExp(Unary):
    definition = staticmethod(lambda x: log(1 - exp(x)))
    kernel, cost, on_arrays = elementary.log1m_exp, 3.0, quietly(_log1m_exp)
    domain, image, direction, curvature = (NEGATIVE,), NEGATIVE, FALLS, CONCAVE
    inverted = lambda y: Log1mExp(y)
    asymptotes = lambda x: {-oo: -exp(x), 0: log(-x)}
    antilog = lambda x: 1 - exp(x)

    def fdiff(self, argindex: int = 1) -> Expr:
        return -1 / Expm1(-self.args[0])


class Log1mExpExp(Unary):
    """The log of the inverse of the complementary log-log link."""

    definition = staticmethod(lambda x: log(1 - exp(-exp(x))))
    kernel, cost = elementary.log1m_exp_exp, 4.0
    on_arrays = quietly(lambda x: np.where(x < _NEGLIGIBLE_LOG, x, _log1m_exp(-np.exp(x))))
    image, direction, curvature = NEGATIVE, RISES, CONCAVE
    inverted = lambda y: log(-Log1mExp(y))
    asymptotes = lambda x: {-oo: x, oo: -exp(-exp(x))}
    antilog, log_complement = lambda x: 1 - exp(-exp(x)), lambda x: -exp(x)

    def fdiff(self, argindex: int = 1) -> Expr:
        return exp(self.args[0] - exp(self.args[0]) - self)


class Log1pSquare(Unary):
    """Also where x² overflows."""

    definition = textbook = staticmethod(lambda x: log(1 + x**2))
    kernel, cost = elementary.log1p_square, 1.3
    on_arrays = quietly(lambda x: np.where(np.abs(x) > 1e100, 2 * np.log(np.abs(x)), np.log1p(np.square(x))))
    image, branch, direction, mirrors = POSITIVE, POSITIVE, RISES, True
    inverted = lambda y: sympy.sqrt(Expm1(y))
    asymptotes = lambda x: {-oo: 2 * log(-x), 0: x**2, oo: 2 * log(x)}
    antilog = lambda x: 1 + x**2

    def fdiff(self, argindex: int = 1) -> Expr:
        return 2 * OverOnePlusSquare(self.args[0])


class LogCosh(Unary):
    """Also where cosh x overflows."""

    definition = textbook = staticmethod(lambda x: log(sympy.cosh(x), evaluate=False))
    kernel, cost = elementary.log_cosh, 2.5
    on_arrays = quietly(
        lambda x: np.where(np.abs(x) > 20, np.abs(x) - np.log(2), np.log1p(2 * np.sinh(x / 2) ** 2))
    )
    image, curvature, branch, direction, mirrors = POSITIVE, CONVEX, POSITIVE, RISES, True
    inverted = lambda y: sympy.acosh(exp(y))
    asymptotes = lambda x: {-oo: -x - log(2), 0: x**2 / 2, oo: x - log(2)}
    antilog = sympy.cosh

    def fdiff(self, argindex: int = 1) -> Expr:
        return sympy.tanh(self.args[0])


class OverOnePlusSquare(Unary):
    """Also where x² overflows."""

    definition = textbook = staticmethod(lambda x: x / (1 + x**2))
    kernel, cost = elementary.over_one_plus_square, 0.5
    on_arrays = quietly(lambda x: np.where(np.abs(x) > 1e100, np.divide(1, x), x / (1 + np.square(x))))
    exact = ((-oo, 0), (0, 0), (oo, 0))

    def fdiff(self, argindex: int = 1) -> Expr:
        return 1 / (1 + self.args[0] ** 2) - 2 * self**2


class Magnitude(Unary):
    """|x|. The derivative of SymPy's `Abs` has imaginary parts unless it can prove that x is real."""

    brackets = "||"
    definition = staticmethod(lambda x: sympy.Abs(x))
    kernel, cost, on_arrays = elementary.magnitude, 0.1, quietly(np.abs)
    image, flaw, curvature = POSITIVE, "kink", CONVEX
    branch, direction, mirrors, inverted = POSITIVE, RISES, True, lambda y: y

    @classmethod
    def eval(cls, x: Expr) -> Expr | None:
        return x if x.is_extended_nonnegative else -x if x.is_extended_nonpositive else None

    def fdiff(self, argindex: int = 1) -> Expr:
        return Less(0, self.args[0]) - Less(self.args[0], 0)


class Difference(Primitive):
    """a - b, and 0 where both are the same infinity."""

    takes = ("a", "b")
    definition = textbook = staticmethod(lambda a, b: a - b)
    kernel, cost = elementary.difference, 0.1
    on_arrays = quietly(lambda a, b: np.where(a == b, 0.0, np.subtract(a, b)))

    @classmethod
    def eval(cls, a: Expr, b: Expr) -> Expr | None:
        if a == b:
            return S.Zero
        return a - b if any(end.is_number and end.is_finite for end in (a, b)) else None

    def fdiff(self, argindex: int = 1) -> Expr:
        return S.One if argindex == 1 else S.NegativeOne


class LogAddExp(Primitive):
    """Either argument may be -inf, or both."""

    called, takes, pairwise = "logsumexp", ("a", "b"), True
    definition = staticmethod(lambda a, b: log(exp(a) + exp(b)))
    kernel, cost, on_arrays, gates = elementary.log_add_exp, 1.6, quietly(np.logaddexp), True
    domain, direction, curvature = (REALS, REALS), RISES, CONVEX
    antilog = lambda a, b: exp(a) + exp(b)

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
    """It is -inf where b >= a."""

    takes = ("a", "b")
    definition = staticmethod(lambda a, b: log(exp(a) - exp(b)))
    kernel, cost, gates = elementary.log_subtract_exp, 5.0, True
    on_arrays = quietly(lambda a, b: a + _log1m_exp(np.minimum(Difference.on_arrays(b, a), 0.0)))
    antilog = lambda a, b: exp(a) - exp(b)

    @classmethod
    def outside(cls, *arguments: Expr) -> list[tuple[Expr, Expr]]:
        return [(arguments[0], arguments[1])]

    @classmethod
    def eval(cls, a: Expr, b: Expr) -> Expr | None:
        if a in (b, -oo):
            return -oo
        return a if b == -oo else None

    def fdiff(self, argindex: int = 1) -> Expr:
        gap = Difference(*self.args)
        return -1 / Expm1(-gap if argindex == 1 else gap)
