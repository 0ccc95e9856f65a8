"""The log-gamma function and its derivatives."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import sympy
from sympy import Expr, S, exp, log, oo, pi

from mhdsl.functions.primitive import Less, Primitive, Unary, Where
from mhdsl.functions.record import (
    CONCAVE,
    CONVEX,
    NON_NEGATIVE,
    POSITIVE,
    REPLACEMENTS,
    RISES,
    quietly,
    scipy_special,
)
from mhdsl.numerics import gamma

# Up to this many distinct values, a Python loop over lgamma is faster than importing SciPy.
_FEW_VALUES = 500_000
# From here on, two terms of Stirling's series are exact in doubles.
_LARGE = 1e4


def _log_gamma(x: float) -> float:
    if 0 < x < 2.5e305:
        return math.lgamma(x)
    return math.inf if x >= 0 else math.nan


class LogGamma(Unary):
    called, notation, replaces = "lgamma", "log Γ", sympy.loggamma
    kernel, cost = gamma.log_gamma, 3.0
    domain, curvature, exact = (POSITIVE,), CONVEX, ((0, oo), (1, 0), (2, 0), (oo, oo))
    asymptotes = lambda x: {0: -log(x), oo: (x - S.Half) * log(x) - x + log(2 * pi) / 2}

    @staticmethod
    def textbook(x: Expr) -> Expr | None:
        if x.is_Integer and 0 < x < 20:
            return log(sympy.factorial(x - 1))
        if x.is_Rational and x.q == 2 and 0 < x < 10:
            return log(sympy.gamma(x) / sympy.sqrt(pi)) + log(pi) / 2
        return None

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


REPLACEMENTS[sympy.gamma] = lambda x: exp(LogGamma(x))
REPLACEMENTS[sympy.factorial] = lambda n: exp(LogGamma(n + 1))
REPLACEMENTS[sympy.binomial] = lambda n, k: exp(log_choose(n, k))
REPLACEMENTS[sympy.beta] = lambda a, b: exp(log_beta(a, b))


def log_choose(n: Expr, k: Expr) -> Expr:
    return LogGamma(n + 1) - LogGamma(k + 1) - LogGamma(n - k + 1)


def log_beta(a: Expr, b: Expr) -> Expr:
    return LogGamma(a) + LogGamma(b) - LogGamma(a + b)


class Digamma(Unary):
    notation, meaning = "ψ", "the digamma function, the derivative of log Gamma"
    kernel, cost = gamma.digamma, 3.0
    domain, direction, curvature = (POSITIVE,), RISES, CONCAVE
    definition = staticmethod(lambda x: Polygamma.definition(0, x))
    on_arrays = quietly(lambda x: np.where(x < 0, np.nan, scipy_special().digamma(x)))

    def fdiff(self, argindex: int = 1) -> Expr:
        return Polygamma(1, self.args[0])


class Polygamma(Primitive):
    """`Polygamma(order, x)`: a derivative of the digamma function, for a constant order of 1 or more."""

    takes, notation = ("order", "x"), "polygamma"
    kernel, cost = gamma.polygamma, 200.0
    on_arrays = quietly(lambda order, x: np.where(x < 0, np.nan, scipy_special().polygamma(order, x)))

    @staticmethod
    def definition(*arguments: Any) -> Expr:
        # SymPy would write out the harmonic number of a large whole number.
        order, x = map(S, arguments)
        return sympy.polygamma(order, x, evaluate=not (x.is_Rational and x > 20))

    def fdiff(self, argindex: int = 2) -> Expr:
        return Polygamma(self.args[0] + 1, self.args[1])


class LogRising(Primitive):
    """`LogRising(x, n)` = log Γ(x + n) - log Γ(x) for n >= 0, also where a large x makes the two cancel."""

    takes, kernel, cost = ("x", "n"), gamma.log_rising, 6.0
    definition = staticmethod(lambda x, n: LogGamma.definition(x + n) - LogGamma.definition(x))
    textbook = lambda x, n: LogGamma(x + n) - LogGamma(x)
    domain, asymptotic_in = (POSITIVE, NON_NEGATIVE), 0
    asymptotes = lambda x, n: {0: Where(Less(0, n), log(x) + LogGamma(n), Where(n, S.NaN, 0)), oo: n * log(x)}

    @classmethod
    def eval(cls, x: Expr, n: Expr) -> Expr | None:
        return S.Zero if n == 0 else None

    @staticmethod
    def on_arrays(*arguments: Any) -> Any:
        x, n = (np.asarray(a, dtype=float) for a in arguments)
        with np.errstate(all="ignore"):
            stirling = (x - 0.5) * np.log1p(n / x) + n * (np.log(x + n) - 1) - n / (x + n) / (12 * x)
            return np.where(x > _LARGE, stirling, LogGamma.on_arrays(x + n) - LogGamma.on_arrays(x))

    def fdiff(self, argindex: int = 1) -> Expr:
        return DigammaStep(*self.args) if argindex == 1 else Digamma(sum(self.args))

    def _eval_is_finite(self) -> bool | None:
        return (self.args[0].is_positive and self.args[1].is_nonnegative) or None


class DigammaStep(Primitive):
    """`DigammaStep(x, n)` = ψ(x + n) - ψ(x), for n >= 0."""

    takes, kernel, cost = ("x", "n"), gamma.digamma_step, 3.0
    domain, textbook = (POSITIVE, NON_NEGATIVE), lambda x, n: Digamma(x + n) - Digamma(x)
    definition = staticmethod(lambda x, n: Digamma.definition(x + n) - Digamma.definition(x))

    @staticmethod
    def on_arrays(*arguments: Any) -> Any:
        x, n = (np.asarray(a, dtype=float) for a in arguments)
        with np.errstate(all="ignore"):
            stirling = np.log1p(n / x) + n / (x + n) / (2 * x) + (x**-2 - (x + n) ** -2) / 12
            return np.where(x > _LARGE, stirling, Digamma.on_arrays(x + n) - Digamma.on_arrays(x))

    def fdiff(self, argindex: int = 1) -> Expr:
        x, n = self.args
        return Polygamma(1, x + n) - (Polygamma(1, x) if argindex == 1 else 0)


def _stirling_error(x: Any) -> Any:
    series = np.polyval([1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12], np.power(x, -2.0)) / x
    direct = LogGamma.on_arrays(np.minimum(x, 15.0)) - (x - 0.5) * np.log(x) + x - math.log(2 * math.pi) / 2
    return np.where(x > 15, series, direct)


def _stirling_error_slope(x: Any) -> Any:
    series = np.polyval([-1 / 132, 1 / 240, -1 / 252, 1 / 120, -1 / 12, 0], np.power(x, -2.0))
    return np.where(x > 15, series, Digamma.on_arrays(x) - np.log(x) + 0.5 / x)


class StirlingError(Unary):
    """log Γ(x) less Stirling's formula for it, for x >= 1."""

    kernel, cost = gamma.stirling_error, 1.0
    domain, exact = ((1, oo),), ((oo, 0),)
    definition = staticmethod(lambda x: LogGamma.definition(x) - (x - S.Half) * log(x) + x - log(2 * pi) / 2)
    on_arrays = quietly(_stirling_error)

    def fdiff(self, argindex: int = 1) -> Expr:
        return StirlingErrorSlope(self.args[0])


class StirlingErrorSlope(Unary):
    kernel, cost = gamma.stirling_error_slope, 1.0
    domain, exact = ((1, oo),), ((oo, 0),)
    definition = staticmethod(lambda x: Digamma.definition(x) - log(x) + S.Half / x)
    on_arrays = quietly(_stirling_error_slope)

    def fdiff(self, argindex: int = 1) -> Expr:
        (x,) = self.args
        return Polygamma(1, x) - 1 / x - 1 / (2 * x**2)
