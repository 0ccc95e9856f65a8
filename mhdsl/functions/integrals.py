"""Distribution functions and normalisers that are defined by a sum or an integral."""

from __future__ import annotations

from typing import Any

import numpy as np
import sympy
from sympy import Dummy, Expr, Integral, S, Sum, cos, exp, log, oo, pi

from mhdsl.functions.gamma import Digamma, LogGamma, LogRising, log_choose
from mhdsl.functions.normal import LogPhi
from mhdsl.functions.primitive import Iterative, Primitive, plain
from mhdsl.functions.record import REALS, quietly, scipy_special
from mhdsl.numerics import quadrature


def log_beta_binomial_mass(k: Expr, n: Expr, a: Expr, b: Expr) -> Expr:
    return log_choose(n, k) + LogRising(a, k) + LogRising(b, n - k) - LogRising(a + b, n)


def _beta_binomial_sum(k: Expr, n: Expr, a: Expr, b: Expr, score: Any = lambda _: 1) -> Expr:
    j = Dummy("j", integer=True, nonnegative=True)
    return Sum(plain(score(j) * exp(log_beta_binomial_mass(j, n, a, b))), (j, 0, k))


class LogBetaBinomialCdf(Iterative):
    notation = "log BetaBinomialCdf"
    meaning = "BetaBinomialCdf(k, n, a, b) is the probability of at most k successes"
    takes, kernel = ("k", "n", "a", "b"), quadrature.log_beta_binomial_cdf
    log_complement = lambda k, n, a, b: LogBetaBinomialCdf(n - k - 1, n, b, a)
    definition = staticmethod(lambda k, n, a, b: log(_beta_binomial_sum(k, n, a, b)))

    def fdiff(self, argindex: int = 3) -> Expr:
        if argindex <= 2:
            return S.Zero
        return (LogBetaBinomialCdfSlopeA if argindex == 3 else LogBetaBinomialCdfSlopeB)(*self.args)


def _beta_binomial_slope(k: Expr, n: Expr, a: Expr, b: Expr, in_a: bool) -> Expr:
    weighted = _beta_binomial_sum(k, n, a, b, lambda j: Digamma(a + j if in_a else b + n - j))
    constant = Digamma(a + b) - Digamma(a + b + n) - Digamma(a if in_a else b)
    return weighted / _beta_binomial_sum(k, n, a, b) + plain(constant)


class LogBetaBinomialCdfSlopeA(Iterative):
    slope_of, kernel = (LogBetaBinomialCdf, 3), quadrature.log_beta_binomial_cdf_slope_a
    definition = staticmethod(lambda k, n, a, b: _beta_binomial_slope(k, n, a, b, in_a=True))


class LogBetaBinomialCdfSlopeB(Iterative):
    slope_of, kernel = (LogBetaBinomialCdf, 4), quadrature.log_beta_binomial_cdf_slope_b
    definition = staticmethod(lambda k, n, a, b: _beta_binomial_slope(k, n, a, b, in_a=False))


def log_hypergeometric_mass(k: Expr, n: Expr, successes: Expr, failures: Expr) -> Expr:
    def log_ways(total: Expr, chosen: Expr) -> Expr:
        """As a rising factorial, which does not cancel in a huge population."""
        return LogRising(total - chosen + 1, chosen) - LogGamma(chosen + 1)

    return log_ways(successes, k) + log_ways(failures, n - k) - log_ways(successes + failures, n)


class LogHypergeometricCdf(Iterative):
    notation = "log HypergeometricCdf"
    meaning = (
        "HypergeometricCdf(k, n, a, b) is the probability that n draws hold at most k of the a successes"
    )
    takes, kernel = ("k", "n", "a", "b"), quadrature.log_hypergeometric_cdf
    log_complement = lambda k, n, a, b: LogHypergeometricCdf(n - k - 1, n, b, a)

    @staticmethod
    def definition(*arguments: Any) -> Expr:
        k, n, a, b = arguments
        j = Dummy("j", integer=True, nonnegative=True)
        ways = Sum(sympy.binomial(a, j) * sympy.binomial(b, n - j), (j, sympy.Max(0, n - b), k))
        return log(ways / sympy.binomial(a + b, n))

    def fdiff(self, argindex: int = 1) -> Expr:
        return S.Zero


def log_skew_normal_density(z: Expr, shape: Expr) -> Expr:
    return log(2 / pi) / 2 - z**2 / 2 + LogPhi(shape * z)


class LogSkewNormalCdf(Iterative):
    notation, meaning = "log SkewCdf", "SkewCdf(z, shape) is the standard skew-normal distribution function"
    takes, kernel, cost = ("z", "shape"), quadrature.log_skew_normal_cdf, 2000.0
    log_complement = lambda z, shape: LogSkewNormalCdf(-z, -shape)

    @staticmethod
    def definition(*arguments: Any) -> Expr:
        z, shape = arguments
        t = Dummy("t", real=True)
        # Owen's integral over the angle, which does not cancel in the light tail. It is split at its peak
        # and scaled by its height, since quadrature bounds only the absolute error.
        start, peak = sympy.atan(shape), sympy.Max(shape, 0)
        height = exp(-(z**2) * (sympy.tan(t) ** 2 - peak**2) / 2)
        areas = (
            Integral(height, (t, *ends)) for ends in ((start, sympy.atan(peak)), (sympy.atan(peak), pi / 2))
        )
        tail = exp(-(z**2) * (1 + peak**2) / 2) * sum(areas) / pi
        return log(tail + sympy.Piecewise((sympy.erf(z / sympy.sqrt(2)), S(z) > 0), (0, True)))

    @classmethod
    def eval(cls, z: Expr, shape: Expr) -> Expr | None:
        if shape == 0 or z in (-oo, oo):
            return LogPhi(z)
        return log(S.Half - sympy.atan(shape) / pi) if z == 0 and shape.is_number else None

    def fdiff(self, argindex: int = 1) -> Expr:
        z, shape = self.args
        if argindex == 1:
            return exp(log_skew_normal_density(z, shape) - self)
        return -exp(-(z**2) * (1 + shape**2) / 2 - self) / (pi * (1 + shape**2))


class LogBesselI0(Primitive):
    notation, meaning = "log I₀", "a modified Bessel function of the first kind"
    kernel, cost, domain = quadrature.log_bessel_i0, 600.0, (REALS,)
    asymptotes = lambda x: {0: x**2 / 4, oo: x - log(2 * pi * x) / 2}
    definition = staticmethod(lambda x: log(sympy.besseli(0, x)))
    on_arrays = quietly(lambda x: np.log(scipy_special().i0e(x)) + np.abs(x))

    @classmethod
    def eval(cls, x: Expr) -> Expr | None:
        return S.Zero if x == 0 else None

    def fdiff(self, argindex: int = 1) -> Expr:
        return BesselRatio(self.args[0])


class BesselRatio(Primitive):
    notation, meaning = "A", "A(x) is I₁(x) / I₀(x), a ratio of modified Bessel functions of the first kind"
    kernel, cost = quadrature.bessel_ratio, 600.0
    definition = staticmethod(lambda x: sympy.besseli(1, x) / sympy.besseli(0, x))
    on_arrays = quietly(lambda x: scipy_special().i1e(x) / scipy_special().i0e(x))

    def fdiff(self, argindex: int = 1) -> Expr:
        return 1 - self / self.args[0] - self**2


def _arc_integral(power: int, concentration: Expr, start: Expr, end: Expr) -> Expr:
    t = Dummy("t", real=True)
    return Integral(cos(t) ** power * exp(concentration * cos(t)), (t, start, end))


class LogArc(Iterative):
    notation, meaning = "log Arc", "Arc(c, a, b) is the integral of exp(c cos t) from a to b"
    takes, kernel, cost = ("concentration", "start", "end"), quadrature.log_arc, 1500.0
    definition = staticmethod(lambda *arc: log(_arc_integral(0, *arc)))

    def fdiff(self, argindex: int = 1) -> Expr:
        if argindex == 1:
            return ArcMeanCosine(*self.args)
        height = exp(self.args[0] * cos(self.args[argindex - 1]) - self)
        return -height if argindex == 2 else height


class ArcMeanCosine(Iterative):
    slope_of, kernel, cost = (LogArc, 1), quadrature.arc_mean_cosine, 1500.0
    definition = staticmethod(lambda *arc: _arc_integral(1, *arc) / _arc_integral(0, *arc))
