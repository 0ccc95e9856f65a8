"""Logarithms of the incomplete gamma and beta functions, and of Student's distribution function.

A derivative in a shape has no closed form either, so it is a primitive of its own, defined by an integral.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import sympy
from sympy import Dummy, Expr, Integral, S, exp, log, oo, pi, sqrt

from mhdsl.functions.elementary import Log1mExp, Log1p, Log1pSquare
from mhdsl.functions.gamma import Digamma, LogGamma, LogRising, log_beta
from mhdsl.functions.normal import LogPhi
from mhdsl.functions.primitive import Iterative, Less, Unary, Weighted, Where, plain
from mhdsl.functions.record import POSITIVE, REALS, Record, by_kernel, quietly, scipy_special
from mhdsl.numerics import incomplete

# Whole shapes up to this size are written out as elementary functions.
_SMALL_SHAPE = 12


def _log_probability(record: type[Record], probability: Any, complement: Any, *arguments: Any) -> Any:
    """The log of one of SciPy's probabilities; the kernel takes over where that has underflowed."""
    result = np.array(np.where(probability < 0.5, np.log(probability), np.log1p(-complement)))
    lost = probability < 1e-280
    if np.any(lost):
        result[lost] = by_kernel(record, *(a[lost] for a in np.broadcast_arrays(*arguments)))
    return result


def _is_small_whole(shape: Expr) -> bool:
    return bool(shape.is_Integer and 0 < shape <= _SMALL_SHAPE)


def _log_gamma_share(integral: Any, shape: Expr, x: Expr) -> Expr:
    if _is_small_whole(shape) or _is_small_whole(2 * shape):
        return log(integral(shape, x) / sympy.gamma(shape))
    return log(integral(shape, x, evaluate=False)) - LogGamma.definition(shape)


def _gamma_slope(shape: Expr, low: Expr, high: Expr) -> Expr:
    t = Dummy("t", positive=True)
    density = t ** (shape - 1) * exp(-t)
    mean_log = Integral(log(t) * density, (t, low, high)) / Integral(density, (t, low, high))
    return mean_log - Digamma.definition(shape)


def _gamma_density_over(tail: Expr) -> Expr:
    shape, x = tail.args
    return exp(Weighted(shape - 1, log(x)) - x - LogGamma(shape) - tail)


def _log_gamma_head(shape: Expr, x: Expr) -> Expr:
    return shape * log(x) - LogGamma(shape + 1)


def _log_gamma_tail(shape: Expr, x: Expr) -> Expr:
    return (shape - 1) * log(x) - x - LogGamma(shape)


class LogGammaP(Iterative):
    notation, meaning = "log P", "P(a, x) is the regularised lower incomplete gamma function"
    takes, domain, kernel = ("shape", "x"), (POSITIVE, POSITIVE), incomplete.log_gamma_p
    asymptotes = lambda a, x: {0: _log_gamma_head(a, x), oo: -exp(_log_gamma_tail(a, x))}
    log_complement = lambda a, x: LogGammaQ(a, x)
    definition = staticmethod(lambda shape, x: _log_gamma_share(sympy.lowergamma, shape, x))

    @quietly
    def on_arrays(*arguments: Any) -> Any:
        lower, upper = scipy_special().gammainc(*arguments), scipy_special().gammaincc(*arguments)
        return _log_probability(LogGammaP, lower, upper, *arguments)

    @classmethod
    def eval(cls, shape: Expr, x: Expr) -> Expr | None:
        return Log1mExp(-x) if shape == 1 or x in (0, oo) else None

    def fdiff(self, argindex: int = 1) -> Expr:
        return LogGammaPSlope(*self.args) if argindex == 1 else _gamma_density_over(self)


class LogGammaQ(Iterative):
    notation, meaning = "log Q", "Q(a, x) is the regularised upper incomplete gamma function"
    takes, domain, kernel = ("shape", "x"), (POSITIVE, POSITIVE), incomplete.log_gamma_q
    asymptotes = lambda a, x: {0: -exp(_log_gamma_head(a, x)), oo: _log_gamma_tail(a, x)}
    log_complement = LogGammaP
    definition = staticmethod(lambda shape, x: _log_gamma_share(sympy.uppergamma, shape, x))

    @quietly
    def on_arrays(*arguments: Any) -> Any:
        lower, upper = scipy_special().gammainc(*arguments), scipy_special().gammaincc(*arguments)
        return _log_probability(LogGammaQ, upper, lower, *arguments)

    @classmethod
    def eval(cls, shape: Expr, x: Expr) -> Expr | None:
        return -x if shape == 1 or x in (0, oo) else None

    def fdiff(self, argindex: int = 1) -> Expr:
        return LogGammaQSlope(*self.args) if argindex == 1 else -_gamma_density_over(self)


class FifthArrival(Unary):
    """P(5, x), which gives the covariances of a Matérn process's state. Unlike `LogGammaP`, it vectorises."""

    notation, meaning = "P", LogGammaP.meaning
    domain, kernel, cost = (POSITIVE,), incomplete.fifth_arrival, 1.5
    shown = staticmethod(lambda x: (S(5), x))
    definition = staticmethod(lambda x: sympy.lowergamma(5, x, evaluate=False) / 24)
    on_arrays = quietly(lambda x: scipy_special().gammainc(5, x))

    def fdiff(self, argindex: int = 1) -> Expr:
        return self.args[0] ** 4 * exp(-self.args[0]) / 24


class LogGammaPSlope(Iterative):
    slope_of, kernel = (LogGammaP, 1), incomplete.log_gamma_p_slope
    definition = staticmethod(lambda shape, x: _gamma_slope(shape, S.Zero, x))


class LogGammaQSlope(Iterative):
    slope_of, kernel = (LogGammaQ, 1), incomplete.log_gamma_q_slope
    definition = staticmethod(lambda shape, x: _gamma_slope(shape, x, oo))


class LogBetaI(Iterative):
    """At x = u / (u + v). Two weights keep both x and 1 - x accurate."""

    notation, meaning = "log I", "I(a, b, x) is the regularised incomplete beta function"
    takes, kernel = ("a", "b", "u", "v"), incomplete.log_beta_i
    shown = staticmethod(lambda a, b, u, v: (a, b, u / (u + v)))
    log_complement = lambda a, b, u, v: LogBetaI(b, a, v, u)

    @staticmethod
    def definition(*arguments: Any) -> Expr:
        a, b, u, v = arguments
        if _is_small_whole(a) and _is_small_whole(b):
            n = a + b - 1
            return log(
                sum(sympy.binomial(n, k) * u**k * v ** (n - k) for k in range(a, n + 1)) / (u + v) ** n
            )
        return log(sympy.betainc(a, b, 0, u / (u + v))) - plain(log_beta(a, b))

    @quietly
    def on_arrays(*arguments: Any) -> Any:
        a, b, u, v = arguments
        lower, upper = scipy_special().betainc, scipy_special().betaincc
        x, rest = np.divide(u, u + v), np.divide(v, u + v)
        probability = np.where(u < v, lower(a, b, x), upper(b, a, rest))
        complement = np.where(u < v, upper(a, b, x), lower(b, a, rest))
        return _log_probability(LogBetaI, probability, complement, *arguments)

    @classmethod
    def eval(cls, a: Expr, b: Expr, u: Expr, v: Expr) -> Expr | None:
        return -oo if u == 0 else S.Zero if v == 0 else None

    def fdiff(self, argindex: int = 1) -> Expr:
        a, b, u, v = self.args
        if argindex <= 2:
            return (LogBetaISlopeA if argindex == 1 else LogBetaISlopeB)(*self.args)
        # Each piece is written so that one huge shape does not make it cancel.
        normaliser = Where(Less(a, b), LogGamma(a) - LogRising(b, a), LogGamma(b) - LogRising(a, b))
        power_u, power_v, sign = (a - 1, b, 1) if argindex == 3 else (a, b - 1, -1)
        log_height = Weighted(power_u, -Log1p(v / u)) + Weighted(power_v, -Log1p(u / v)) - normaliser
        return sign * exp(log_height - self) / (u + v)


def _beta_slope(a: Expr, b: Expr, x: Expr, in_a: bool) -> Expr:
    t = Dummy("t", positive=True)
    density = t ** (a - 1) * (1 - t) ** (b - 1)
    mean_log = Integral(log(t if in_a else 1 - t) * density, (t, 0, x)) / Integral(density, (t, 0, x))
    return mean_log + Digamma.definition(a + b) - Digamma.definition(a if in_a else b)


class LogBetaISlopeA(Iterative):
    slope_of, kernel = (LogBetaI, 1), incomplete.log_beta_i_slope_a
    definition = staticmethod(lambda a, b, u, v: _beta_slope(a, b, u / (u + v), in_a=True))


class LogBetaISlopeB(Iterative):
    slope_of, kernel = (LogBetaI, 2), incomplete.log_beta_i_slope_b
    definition = staticmethod(lambda a, b, u, v: _beta_slope(a, b, u / (u + v), in_a=False))


def log_student_density(df: Expr, z: Expr) -> Expr:
    return LogRising(df / 2, S.Half) - log(pi * df) / 2 - (df + 1) / 2 * Log1pSquare(z / sqrt(df))


def _log_student_tail(df: Expr, z: Expr) -> Expr:
    return log_student_density(df, z) + log(abs(z) / df)


class LogStudentCdf(Iterative):
    """Written with `LogBetaI`, its slope at z = 0 would be 0·inf."""

    notation, meaning = "log T", "T(df, z) is Student's distribution function"
    takes, domain, kernel = ("df", "z"), (POSITIVE, REALS), incomplete.log_student_cdf
    asymptotes = lambda df, z: {-oo: _log_student_tail(df, z), oo: -exp(_log_student_tail(df, z))}
    antilog = lambda df, z: S.Half + sympy.atan(z) / pi if df == 1 else None
    log_complement = lambda df, z: LogStudentCdf(df, -z)

    @staticmethod
    def definition(*arguments: Any) -> Expr:
        df, z = arguments
        if df == 1:
            return log(S.Half + sympy.atan(z) / pi)
        tail = exp(LogBetaI.definition(df / 2, S.Half, df, z**2)) / 2
        return log(sympy.Piecewise((tail, z < 0), (1 - tail, True)))

    @quietly
    def on_arrays(*arguments: Any) -> Any:
        df, z = arguments
        lower, upper = scipy_special().stdtr(df, z), scipy_special().stdtr(df, -z)
        return _log_probability(LogStudentCdf, lower, upper, *arguments)

    @classmethod
    def eval(cls, df: Expr, z: Expr) -> Expr | None:
        return LogPhi(z) if z in (-oo, 0, oo) else None

    def fdiff(self, argindex: int = 1) -> Expr:
        return (
            LogStudentCdfSlope(*self.args) if argindex == 1 else exp(log_student_density(*self.args) - self)
        )


class LogStudentCdfSlope(Iterative):
    slope_of, kernel = (LogStudentCdf, 1), incomplete.log_student_cdf_slope

    @staticmethod
    def definition(*arguments: Any) -> Expr:
        df, z = arguments
        t, free_df = Dummy("t", real=True), Dummy("df", positive=True)
        score = plain(log_student_density(free_df, t)).diff(free_df).xreplace({free_df: df})
        density = exp(plain(log_student_density(df, t)))
        return Integral(score * density, (t, -oo, z)) / Integral(density, (t, -oo, z))
