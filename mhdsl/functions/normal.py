"""The standard normal distribution function and its relatives."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import sympy
from sympy import Expr, S, exp, log, oo, pi, sqrt

from mhdsl.functions.primitive import Primitive, Unary
from mhdsl.functions.record import (
    CONCAVE,
    CONVEX,
    FALLS,
    NEGATIVE,
    POSITIVE,
    REALS,
    RISES,
    SIGNED_UNIT,
    UNIT,
    quietly,
    scipy_special,
)
from mhdsl.numerics import normal

_FEW_VALUES = 8  # as in the normaliser of a truncated prior, which is not worth importing SciPy for


def _density(x: Expr) -> Expr:
    return exp(-(x**2) / 2) / sqrt(2 * pi)


def _log_tail(x: Expr) -> Expr:
    """Of the probability beyond |x|, far out."""
    return -(x**2) / 2 - log(abs(x)) - log(2 * pi) / 2


def _log_phi(x: Any) -> Any:
    if np.size(x) > _FEW_VALUES:
        return scipy_special().log_ndtr(x)
    return np.vectorize(normal.log_phi, [float])(np.asarray(x, float))


class Phi(Unary):
    called, notation, meaning = "Phi", "Φ", "the standard normal distribution function"
    # Left alone, SymPy turns erfc(-z) into 2 - erfc(z), which cancels in the lower tail.
    definition = staticmethod(lambda x: sympy.erfc(-x / sqrt(2), evaluate=bool(S(x).is_number)) / 2)
    kernel, cost, on_arrays = normal.phi, 2.0, quietly(lambda x: scipy_special().ndtr(x))
    image, direction, symmetric_cdf, exact = UNIT, RISES, True, ((0, S.Half),)
    inverted, logarithm = lambda p: Probit(p), lambda x: LogPhi(x)
    asymptotes = lambda x: {-oo: exp(_log_tail(x)), oo: 1}

    def fdiff(self, argindex: int = 1) -> Expr:
        return _density(self.args[0])


class LogPhi(Unary):
    definition = staticmethod(lambda x: log(Phi.definition(x)))
    kernel, cost, on_arrays = normal.log_phi, 3.0, quietly(_log_phi)
    image, direction, curvature, exact = NEGATIVE, RISES, CONCAVE, ((0, -log(2)),)
    asymptotes = lambda x: {-oo: _log_tail(x), oo: -exp(_log_tail(x))}
    antilog, log_complement = Phi, lambda x: LogPhi(-x)

    def fdiff(self, argindex: int = 1) -> Expr:
        return InverseMills(self.args[0])


class InverseMills(Unary):
    """The slope of log Φ."""

    definition = staticmethod(lambda x: _density(x) / Phi.definition(x))
    kernel, cost = normal.inverse_mills, 2.0
    on_arrays = quietly(lambda x: math.sqrt(2 / math.pi) / scipy_special().erfcx(-x / math.sqrt(2)))
    image, direction, curvature = POSITIVE, FALLS, CONVEX
    textbook = lambda x: _density(x) / Phi(x)

    def fdiff(self, argindex: int = 1) -> Expr:
        return -self * (self.args[0] + self)


def _log_tilted_phi(x: Any, tilt: Any) -> Any:
    far = np.log(scipy_special().erfcx((tilt - x) / math.sqrt(2)) / 2) - np.square(x) / 2
    return np.where(x < tilt, far, tilt * (tilt / 2 - x) + scipy_special().log_ndtr(x - tilt))


class LogTiltedPhi(Primitive):
    """log(exp(tilt²/2 - tilt x) Φ(x - tilt)), also where a large tilt makes the two factors cancel."""

    takes, domain = ("x", "tilt"), (REALS, REALS)
    definition = staticmethod(lambda x, tilt: tilt**2 / 2 - tilt * x + LogPhi.definition(x - tilt))
    textbook = lambda x, tilt: tilt**2 / 2 - tilt * x + LogPhi(x - tilt)
    kernel, cost, on_arrays = normal.log_tilted_phi, 3.0, quietly(_log_tilted_phi)

    def fdiff(self, argindex: int = 1) -> Expr:
        x, tilt = self.args
        return InverseMills(x - tilt) - tilt if argindex == 1 else tilt - x - InverseMills(x - tilt)


class Probit(Unary):
    called, notation, meaning = "probit", "Φ⁻¹", "the standard normal quantile function"
    definition = staticmethod(lambda p: sqrt(2) * sympy.erfinv(2 * p - 1))
    kernel, cost, on_arrays = normal.probit, 150.0, quietly(lambda p: scipy_special().ndtri(p))
    domain, direction, inverted, exact = (UNIT,), RISES, Phi, ((S.Half, 0),)

    def fdiff(self, argindex: int = 1) -> Expr:
        return 1 / _density(self)


class Erf(Unary):
    called, notation, replaces = "erf", "erf", sympy.erf
    definition = staticmethod(lambda x: sympy.erf(x))
    kernel, on_arrays = normal.erf, quietly(lambda x: scipy_special().erf(x))
    image, direction, exact = SIGNED_UNIT, RISES, ((0, 0),)
    asymptotes = lambda x: {-oo: -1, 0: 2 * x / sqrt(pi), oo: 1}
    as_cdf = lambda x: Phi(sqrt(2) * x)

    def fdiff(self, argindex: int = 1) -> Expr:
        return 2 * exp(-(self.args[0] ** 2)) / sqrt(pi)


class CauchyCdf(Unary):
    definition = textbook = staticmethod(lambda x: S.Half + sympy.atan(x) / pi)
    kernel, on_arrays = normal.cauchy_cdf, quietly(lambda x: np.arctan2(1.0, -x) / math.pi)
    image, direction, symmetric_cdf, exact = UNIT, RISES, True, ((0, S.Half),)

    def fdiff(self, argindex: int = 1) -> Expr:
        return 1 / (pi * (1 + self.args[0] ** 2))
