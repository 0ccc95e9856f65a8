"""Elementary, normal and gamma functions that stay accurate where their textbook formulas do not."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import sympy
from sympy import Expr, S, exp, log, oo, pi, sqrt

from mhdsl.algebra.primitive import Primitive, Weighted

# Below this, exp(x) is lost beside 1 in a double.
_NEGLIGIBLE_LOG = -37.0
# Up to this many distinct values, a Python loop over lgamma is faster than importing SciPy.
_FEW_VALUES = 500_000


def scipy_special() -> Any:
    """`scipy.special`, imported on first use because it is slow to load."""
    import scipy.special

    return scipy.special


def quietly(function: Callable[..., Any]) -> Any:
    """An `on_arrays` method that gives infinities and NaN without a warning."""
    return staticmethod(np.errstate(all="ignore")(function))


class Unary(Primitive):
    """A primitive of one argument, with its exact values and the function that it undoes."""

    nargs = 1
    exact: ClassVar[dict[Any, Any]] = {}
    undoes: ClassVar[str] = ""  # a class name, since each of a pair names the other
    finite_on_reals: ClassVar[bool] = True

    @classmethod
    def eval(cls, x: Expr) -> Expr | None:
        if isinstance(x, Unary) and type(x).__name__ == cls.undoes:
            return x.args[0]
        return S(cls.exact[x]) if x in cls.exact else None

    def _eval_is_finite(self) -> bool | None:
        return True if self.finite_on_reals and self.args[0].is_finite else None


class _Positive(Unary):
    """Positive on the reals; the limit at an infinity may be 0."""

    is_extended_nonnegative = True

    def _eval_is_extended_positive(self) -> bool | None:
        return None if self.args[0].is_finite is False else True


class _SignPreserving(Unary):
    def _eval_is_extended_positive(self) -> Any:
        return self.args[0].is_extended_positive

    def _eval_is_extended_negative(self) -> Any:
        return self.args[0].is_extended_negative


class Softplus(_Positive):
    kernel, cost = "elementary.softplus", 1.5
    exact, undoes = {-oo: 0, oo: oo}, "InverseSoftplus"
    definition = staticmethod(lambda x: log(1 + exp(x)))
    on_arrays = quietly(lambda x: np.logaddexp(0.0, x))

    def fdiff(self, argindex: int = 1) -> Expr:
        return Sigmoid(self.args[0])


class Sigmoid(_Positive):
    kernel, cost = "elementary.sigmoid", 1.0
    exact = {-oo: 0, S.Zero: S.Half, oo: 1}
    is_finite = True
    definition = staticmethod(lambda x: 1 / (1 + exp(-x)))
    on_arrays = quietly(lambda x: np.exp(np.minimum(x, 0.0)) / (1 + np.exp(-np.abs(x))))

    def fdiff(self, argindex: int = 1) -> Expr:
        return self * Sigmoid(-self.args[0])


class LogSoftplus(Unary):
    kernel, cost = "elementary.log_softplus", 2.5
    exact = {-oo: -oo, oo: oo}
    definition = staticmethod(lambda x: log(log(1 + exp(x))))
    on_arrays = quietly(lambda x: np.where(x < _NEGLIGIBLE_LOG, x, np.log(np.logaddexp(0.0, x))))

    def fdiff(self, argindex: int = 1) -> Expr:
        return exp(-Softplus(-self.args[0]) - self)


class InverseSoftplus(Unary):
    kernel, cost = "elementary.inverse_softplus", 3.0
    exact, undoes, finite_on_reals = {S.Zero: -oo, oo: oo}, "Softplus", False
    definition = staticmethod(lambda x: log(exp(x) - 1))
    on_arrays = quietly(lambda x: x + Log1mExp.on_arrays(-x))

    def fdiff(self, argindex: int = 1) -> Expr:
        return -1 / Expm1(-self.args[0])

    def _eval_is_finite(self) -> bool | None:
        return self.args[0].is_positive or None


class Log1p(_SignPreserving):
    kernel, cost = "elementary.log1p", 1.2
    exact, undoes, finite_on_reals = {S.NegativeOne: -oo, S.Zero: 0, oo: oo}, "Expm1", False
    definition = staticmethod(lambda x: log(1 + x))
    on_arrays = quietly(lambda x: np.log1p(x))

    def fdiff(self, argindex: int = 1) -> Expr:
        return 1 / (1 + self.args[0])

    def _eval_is_finite(self) -> bool | None:
        return (1 + self.args[0]).is_positive or None


class Expm1(_SignPreserving):
    kernel, cost = "elementary.expm1", 1.0
    exact, undoes = {-oo: -1, S.Zero: 0, oo: oo}, "Log1p"
    definition = staticmethod(lambda x: exp(x) - 1)
    on_arrays = quietly(lambda x: np.expm1(x))

    def fdiff(self, argindex: int = 1) -> Expr:
        return exp(self.args[0])


class Log1mExp(Unary):
    """log(1 - exp(x)), for x <= 0."""

    kernel, cost = "elementary.log1m_exp", 3.0
    exact, undoes, finite_on_reals = {-oo: 0, S.Zero: -oo}, "Log1mExp", False
    is_extended_nonpositive = True
    definition = staticmethod(lambda x: log(1 - exp(x)))
    on_arrays = quietly(lambda x: np.where(x < -math.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x))))

    def fdiff(self, argindex: int = 1) -> Expr:
        return -1 / Expm1(-self.args[0])

    def _eval_is_finite(self) -> bool | None:
        return self.args[0].is_negative or None


class Log1mExpExp(Unary):
    """log(1 - exp(-exp(x))): the log of the inverse of the complementary log-log link."""

    kernel, cost = "elementary.log1m_exp_exp", 4.0
    exact = {-oo: -oo, oo: 0}
    is_extended_nonpositive = True
    definition = staticmethod(lambda x: log(1 - exp(-exp(x))))
    on_arrays = quietly(lambda x: np.where(x < _NEGLIGIBLE_LOG, x, Log1mExp.on_arrays(-np.exp(x))))

    def fdiff(self, argindex: int = 1) -> Expr:
        return exp(self.args[0] - exp(self.args[0]) - self)


class Log1pSquare(Unary):
    """log(1 + x²), also where x² overflows."""

    kernel, cost = "elementary.log1p_square", 1.3
    exact = {-oo: oo, S.Zero: 0, oo: oo}
    is_extended_nonnegative = True
    definition = staticmethod(lambda x: log(1 + x**2))
    on_arrays = quietly(lambda x: np.where(np.abs(x) > 1e100, 2 * np.log(np.abs(x)), np.log1p(np.square(x))))

    def fdiff(self, argindex: int = 1) -> Expr:
        return 2 * OverOnePlusSquare(self.args[0])


class OverOnePlusSquare(Unary):
    """x / (1 + x²), also where x² overflows."""

    kernel, cost = "elementary.over_one_plus_square", 0.5
    exact = {-oo: 0, S.Zero: 0, oo: 0}
    definition = staticmethod(lambda x: x / (1 + x**2))
    on_arrays = quietly(lambda x: np.where(np.abs(x) > 1e100, np.divide(1, x), x / (1 + np.square(x))))

    def fdiff(self, argindex: int = 1) -> Expr:
        return 1 / (1 + self.args[0] ** 2) - 2 * self**2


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


def _normal_density(x: Expr) -> Expr:
    return exp(-(x**2) / 2) / sqrt(2 * pi)


class Phi(_Positive):
    """The standard normal distribution function."""

    kernel, cost = "normal.phi", 15.0
    exact, undoes = {-oo: 0, S.Zero: S.Half, oo: 1}, "Probit"
    is_finite = True
    # Left alone, SymPy turns erfc(-z) into 2 - erfc(z), which cancels in the lower tail.
    definition = staticmethod(lambda x: sympy.erfc(-x / sqrt(2), evaluate=bool(S(x).is_number)) / 2)
    on_arrays = quietly(lambda x: scipy_special().ndtr(x))

    def fdiff(self, argindex: int = 1) -> Expr:
        return _normal_density(self.args[0])


class LogPhi(Unary):
    kernel, cost = "normal.log_phi", 25.0
    exact = {-oo: -oo, oo: 0}
    is_extended_nonpositive = True
    definition = staticmethod(lambda x: log(Phi.definition(x)))
    on_arrays = quietly(lambda x: scipy_special().log_ndtr(x))

    @classmethod
    def eval(cls, x: Expr) -> Expr | None:
        return -log(2) if x == 0 else super().eval(x)

    def fdiff(self, argindex: int = 1) -> Expr:
        return InverseMills(self.args[0])


class InverseMills(_Positive):
    """φ(x) / Φ(x), the slope of log Φ."""

    kernel, cost = "normal.inverse_mills", 25.0
    exact = {-oo: oo, oo: 0}
    definition = staticmethod(lambda x: _normal_density(x) / Phi.definition(x))
    on_arrays = quietly(lambda x: math.sqrt(2 / math.pi) / scipy_special().erfcx(-x / math.sqrt(2)))

    def fdiff(self, argindex: int = 1) -> Expr:
        return -self * (self.args[0] + self)


class Probit(Unary):
    kernel, cost = "normal.probit", 150.0
    exact, undoes, finite_on_reals = {S.Zero: -oo, S.Half: 0, S.One: oo}, "Phi", False
    definition = staticmethod(lambda p: sqrt(2) * sympy.erfinv(2 * p - 1))
    on_arrays = quietly(lambda p: scipy_special().ndtri(p))

    def fdiff(self, argindex: int = 1) -> Expr:
        return 1 / _normal_density(self)


class Erf(_SignPreserving):
    kernel, cost = "normal.erf", 15.0
    exact = {-oo: -1, S.Zero: 0, oo: 1}
    is_finite = True
    definition = staticmethod(lambda x: sympy.erf(x))
    on_arrays = quietly(lambda x: scipy_special().erf(x))

    def fdiff(self, argindex: int = 1) -> Expr:
        return 2 * exp(-(self.args[0] ** 2)) / sqrt(pi)


def _log_gamma(x: float) -> float:
    if 0 < x < 2.5e305:
        return math.lgamma(x)
    return math.inf if x >= 0 else math.nan


class LogGamma(Unary):
    """log Γ(x), for x >= 0."""

    kernel, cost = "gamma.log_gamma", 3.0
    exact, finite_on_reals = {S.Zero: oo, S.One: 0, S(2): 0, oo: oo}, False

    @staticmethod
    def definition(*arguments: Any) -> Expr:
        # SymPy would write out the factorial of a large whole number.
        (x,) = map(S, arguments)
        return sympy.loggamma(x, evaluate=not (x.is_Rational and x > 200))

    @staticmethod
    def on_arrays(*arguments: Any) -> Any:
        x = np.asarray(arguments[0], dtype=float)
        values, positions = np.unique(x, return_inverse=True)
        if values.size > _FEW_VALUES:
            return np.where(x < 0, np.nan, scipy_special().gammaln(x))
        return np.array([_log_gamma(value) for value in values.tolist()])[positions].reshape(x.shape)

    def fdiff(self, argindex: int = 1) -> Expr:
        return Digamma(self.args[0])

    def _eval_is_finite(self) -> bool | None:
        return self.args[0].is_positive or None


class Digamma(Unary):
    """The slope of log Γ(x), for x >= 0."""

    kernel, cost = "gamma.digamma", 3.0
    exact, finite_on_reals = {S.Zero: -oo, oo: oo}, False
    definition = staticmethod(lambda x: Polygamma.definition(0, x))
    on_arrays = quietly(lambda x: np.where(x < 0, np.nan, scipy_special().digamma(x)))

    def fdiff(self, argindex: int = 1) -> Expr:
        return Polygamma(1, self.args[0])

    def _eval_is_finite(self) -> bool | None:
        return self.args[0].is_positive or None


class Polygamma(Primitive):
    """`Polygamma(order, x)`: a derivative of the digamma function, for a constant order of 1 or more."""

    kernel, cost = "gamma.polygamma", 200.0
    on_arrays = quietly(lambda order, x: np.where(x < 0, np.nan, scipy_special().polygamma(order, x)))

    @staticmethod
    def definition(*arguments: Any) -> Expr:
        # SymPy would write out the harmonic number of a large whole number.
        order, x = map(S, arguments)
        return sympy.polygamma(order, x, evaluate=not (x.is_Rational and x > 20))

    def fdiff(self, argindex: int = 2) -> Expr:
        return Polygamma(self.args[0] + 1, self.args[1])
