"""The standard normal distribution function and its relatives."""

from __future__ import annotations

import math

import numpy as np
import sympy
from sympy import Expr, S, exp, log, oo, pi, sqrt

from mhdsl.functions.evaluation import quietly, scipy_special
from mhdsl.functions.unary import PositiveUnary, SignPreserving, Unary


def _normal_density(x: Expr) -> Expr:
    return exp(-(x**2) / 2) / sqrt(2 * pi)


class Phi(PositiveUnary):
    """The standard normal distribution function."""

    kernel, cost = "normal.phi", 15.0
    exact, undoes = ((-oo, 0), (0, S.Half), (oo, 1)), "Probit"
    is_finite = True
    # Left alone, SymPy turns erfc(-z) into 2 - erfc(z), which cancels in the lower tail.
    definition = staticmethod(lambda x: sympy.erfc(-x / sqrt(2), evaluate=bool(S(x).is_number)) / 2)
    on_arrays = quietly(lambda x: scipy_special().ndtr(x))

    def fdiff(self, argindex: int = 1) -> Expr:
        return _normal_density(self.args[0])


class LogPhi(Unary):
    kernel, cost = "normal.log_phi", 25.0
    exact = ((-oo, -oo), (oo, 0))
    is_extended_nonpositive = True
    definition = staticmethod(lambda x: log(Phi.definition(x)))
    on_arrays = quietly(lambda x: scipy_special().log_ndtr(x))

    @classmethod
    def eval(cls, x: Expr) -> Expr | None:
        return -log(2) if x == 0 else super().eval(x)

    def fdiff(self, argindex: int = 1) -> Expr:
        return InverseMills(self.args[0])


class InverseMills(PositiveUnary):
    """φ(x) / Φ(x), the slope of log Φ."""

    kernel, cost = "normal.inverse_mills", 25.0
    exact = ((-oo, oo), (oo, 0))
    definition = staticmethod(lambda x: _normal_density(x) / Phi.definition(x))
    on_arrays = quietly(lambda x: math.sqrt(2 / math.pi) / scipy_special().erfcx(-x / math.sqrt(2)))

    def fdiff(self, argindex: int = 1) -> Expr:
        return -self * (self.args[0] + self)


class Probit(Unary):
    kernel, cost = "normal.probit", 150.0
    exact, undoes, finite_on_reals = ((0, -oo), (S.Half, 0), (1, oo)), "Phi", False
    definition = staticmethod(lambda p: sqrt(2) * sympy.erfinv(2 * p - 1))
    on_arrays = quietly(lambda p: scipy_special().ndtri(p))

    def fdiff(self, argindex: int = 1) -> Expr:
        return 1 / _normal_density(self)


class Erf(SignPreserving):
    kernel, cost = "normal.erf", 15.0
    exact = ((-oo, -1), (0, 0), (oo, 1))
    is_finite = True
    definition = staticmethod(lambda x: sympy.erf(x))
    on_arrays = quietly(lambda x: scipy_special().erf(x))

    def fdiff(self, argindex: int = 1) -> Expr:
        return 2 * exp(-(self.args[0] ** 2)) / sqrt(pi)


class CauchyCdf(PositiveUnary):
    """1/2 + atan(x) / π."""

    kernel, cost = "normal.cauchy_cdf", 15.0
    exact = ((-oo, 0), (0, S.Half), (oo, 1))
    is_finite = True
    definition = staticmethod(lambda x: S.Half + sympy.atan(x) / pi)
    on_arrays = quietly(lambda x: np.arctan2(1.0, -x) / math.pi)

    def fdiff(self, argindex: int = 1) -> Expr:
        return 1 / (pi * (1 + self.args[0] ** 2))
