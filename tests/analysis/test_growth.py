"""The arithmetic of growth, against mpmath far out."""

import math

import mpmath
import numpy as np
import pytest
import sympy
from sympy import exp, log, sqrt

from mhdsl import functions
from mhdsl.analysis.tails import growth
from mhdsl.analysis.tails.asymptotes import of_formula
from mhdsl.derivation.plain import plain_sympy
from mhdsl.functions.incomplete import LogGammaP, LogGammaQ, LogStudentCdf
from mhdsl.functions.integrals import LogBesselI0
from mhdsl.functions.logic import Larger

t = sympy.Symbol("t", real=True)
FAR, DIGITS = 400, 600  # enough digits for 1 + exp(-3 FAR)
UNARY = [
    functions.Softplus, functions.Sigmoid, functions.LogSoftplus, functions.Log1pSquare, functions.Phi,
    functions.Erf, sympy.atan, sympy.asinh, sympy.tanh,
]  # fmt: skip


def series_of(formula):
    with np.errstate(all="ignore"):
        return of_formula(formula, {t: growth.line(0.0, 1.0)}.get)[growth.SERIES]


@pytest.mark.parametrize(
    "formula",
    [
        *(function(argument) for function in UNARY for argument in (2 * t, -2 * t, 1 / t)),
        log(functions.Sigmoid(3 - t)),
        log(functions.Softplus(1 - t)),
        log(functions.Expm1(2 * t)) + log(functions.Expm1(exp(-t))),
        functions.Log1p(3 * t**2) + functions.Log1mExp(-1 / t) + functions.InverseSoftplus(1 / t),
        functions.Log1mExpExp(-t) + functions.LogGamma(exp(-t)),
        functions.LogRising(t, 2) + 2 * functions.LogRising(1 / t, 3),
        functions.LogAddExp(t + log(t), t + log(3 * t)),
        LogGammaP(3, exp(-t)) + LogGammaQ(3, t),
        LogStudentCdf(3, -t),
        LogBesselI0(t),
        log(sympy.cosh(2 * t) + 5 * exp(t)) + log(sympy.sinh(t)),
        log(sqrt(t) / (1 + t**3)),
        Larger(t, 2 * t - 5) + exp(t) * functions.Log1p(3 * exp(-t)),
    ],
    ids=str,
)
def test_a_series_gives_the_value_far_out(formula):
    with mpmath.workdps(DIGITS):
        exact = float(sympy.lambdify(t, plain_sympy(formula), "mpmath")(mpmath.mpf(FAR)))
    assert series_of(formula) @ [FAR**2, FAR, math.log(FAR), 1] == pytest.approx(
        exact, abs=5 / FAR
    )  # the next terms go as 1/t


def test_a_square_keeps_its_two_leading_terms():
    assert list(series_of(functions.LogPhi(3 - 2 * t))[:2]) == [-2, 6]


def test_what_cancels_is_unknown_and_not_zero():
    assert np.isnan(series_of(exp(t) - functions.Expm1(t))[0])
    assert np.isnan(series_of(log(functions.Softplus(t) - t))).all()
    assert np.isnan(series_of(sympy.sin(t))[3])
