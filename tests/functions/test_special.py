"""Each primitive's definition, NumPy form, kernel and derivatives, against mpmath."""

from importlib import import_module

import mpmath
import numpy as np
import pytest
import sympy
from sympy import oo

from mhdsl import functions
from mhdsl.functions import incomplete, integrals
from mhdsl.functions.primitive import Primitive, plain
from mhdsl.functions.unary import Unary
from mhdsl.machine.kernels import on_arrays

WIDE = [-800, -38, -3.2, -1e-9, 0.4, 5, 41, 800]
POSITIVE = [1e-200, 1e-6, 0.3, 3.5, 7.99, 8, 150, 1e12]
GAMMA = [(0.01, 0.5), (0.5, 1e-200), (3, 2), (3, 9), (2.5, 900), (40.5, 38), (300, 330)]
BETA = [(0.3, 0.02, 1, 3), (2, 3, 4, 1), (2.5, 40, 1e-200, 1), (2.5, 40, 1, 1e-12), (150.5, 90, 5, 3)]
BETA += [(1e14, 3, 1e14, 6), (3, 1e14, 6, 1e14)]  # a negative binomial that is all but a Poisson
STUDENT = [(1, -1e30), (0.4, 2), (3, 1e-9), (3, -0.7), (7.5, -40), (250, 1.5)]
BETA_BINOMIAL = [(0, 9, 0.3, 0.2), (4, 9, 2.5, 30), (17, 20, 12, 0.5)]
ARCS = [(0.2, -3, 2), (4, 1, 6.5), (300, 2, 2.6), (30, -9, -4)]
RISING = [(1e-9, 3), (0.7, 0.5), (7.5, 400), (12, 1), (2e4, 7), (1e18, 3)]

POINTS = {
    "Softplus": WIDE,
    "Sigmoid": WIDE,
    "LogSoftplus": WIDE,
    "InverseSoftplus": [1e-200, 0.3, 2, 800],
    "Log1p": [-0.999999, -1e-200, 0.3, 1e200],
    "Expm1": WIDE[:-1],
    "Log1mExp": [-800, -40, -0.7, -0.69, -1e-200],
    "Log1mExpExp": [-800, -36, -1, 0.5, 4],
    "Log1pSquare": [-1e200, -2, 1e-100, 1e99],
    "OverOnePlusSquare": [-1e200, -2, 1e-100, 1e99],
    "Magnitude": [-2, 3],
    "Difference": [(1, 2.5)],
    "LogAddExp": [(1, 2.5), (-800, -801), (700, -3), (2, 2)],
    "LogSubtractExp": [(2.5, 1), (-800, -800.5), (700, -3)],
    "Phi": [-37, -8, -0.3, 1e-9, 2, 9],
    "LogPhi": [-1e20, -1e9, *WIDE[:-1], 12],
    "InverseMills": [-30, -3, 0.2, 9],
    "Probit": [1e-100, 0.01, 0.3, 0.5 + 1e-9, 0.8, 1 - 1e-12],
    "Erf": [-3, 1e-100, 0.5],
    "LogGamma": POSITIVE,
    "Digamma": POSITIVE,
    "Polygamma": [(1, 1e-5), (1, 2.5), (2, 0.4), (3, 90)],
    "LogRising": RISING,
    "DigammaStep": RISING[:4],
    "LogGammaP": GAMMA,
    "LogGammaQ": GAMMA,
    "LogBetaI": BETA,
    "LogStudentCdf": STUDENT,
    "LogBetaBinomialCdf": BETA_BINOMIAL,
    "LogSkewNormalCdf": [(-1, 2), (-1, -2), (0.01, 30), (1.5, -0.3), (-1e-7, 0.5)],
    "LogBesselI0": [0.3, 5, 30, 1e6],
    "BesselRatio": [0.3, 5, 30],
    "LogArc": ARCS,
}
# These have no derivative of their own. Their kernels are also tested at every point of their parents.
SLOPES = {
    "LogGammaPSlope": [(3, 2)],
    "LogGammaQSlope": [(2.5, 7)],
    "LogBetaISlopeA": [(2.5, 3, 1, 2)],
    "LogBetaISlopeB": [(2.5, 3, 4, 1)],
    "LogStudentCdfSlope": [(4, -1.5)],
    "LogBetaBinomialCdfSlopeA": BETA_BINOMIAL,
    "LogBetaBinomialCdfSlopeB": BETA_BINOMIAL,
    "ArcMeanCosine": ARCS[:2],
}
WHOLE_ARGUMENTS = {"Polygamma": 1, "LogBetaBinomialCdf": 2}
PRIMITIVES = {
    name: value
    for module in (functions, incomplete, integrals)
    for name, value in vars(module).items()
    if isinstance(value, type) and issubclass(value, Primitive) and hasattr(value, "kernel")
}


def kernel_of(primitive):
    module, name = primitive.kernel.split(".")
    return on_arrays(getattr(import_module(f"mhdsl.numerics.{module}"), name))


def call_of(name):
    points = [np.atleast_1d(np.array(point, dtype=float)) for point in (POINTS | SLOPES)[name]]
    symbols = sympy.symbols(f"x:{len(points[0])}", real=True)
    return PRIMITIVES[name](*symbols), symbols, points


def in_mpmath(call, symbols):
    """The definition, and enough digits for it to cancel in."""
    definition = plain(call)
    # mpmath's quadrature stops at an absolute error, so a tiny integral needs many digits too.
    digits = 75 if isinstance(call, integrals.LogArc) else 25 if definition.has(sympy.Integral) else 200
    return sympy.lambdify(symbols, definition, "mpmath"), 450 if isinstance(call, Unary) else digits


def precisely(name, point):
    whole = WHOLE_ARGUMENTS.get(name.partition("Slope")[0], 0)
    return [*map(int, point[:whole]), *map(mpmath.mpf, point[whole:])]


def test_every_primitive_has_points():
    assert set(PRIMITIVES) == set(POINTS | SLOPES)


@pytest.mark.parametrize("name", POINTS | SLOPES)
def test_the_three_forms_agree(name):
    call, symbols, points = call_of(name)
    exact, digits = in_mpmath(call, symbols)
    with mpmath.workdps(digits):
        expected = [float(exact(*precisely(name, point))) for point in points]
    # An iteration's large leading terms cancel, which leaves an absolute error where the value is near 0.
    tolerance = {"rtol": 1e-11, "atol": 1e-15} if call.cost > 200 else {"rtol": 2e-13}
    np.testing.assert_allclose([kernel_of(call)(*point) for point in points], expected, **tolerance)
    np.testing.assert_allclose(call.on_arrays(*np.transpose(points)), expected, **tolerance)


@pytest.mark.parametrize("name", POINTS)
def test_derivatives(name):
    call, symbols, points = call_of(name)
    exact, digits = in_mpmath(call, symbols)
    kernels = {name: kernel_of(primitive) for name, primitive in PRIMITIVES.items()}
    conditions = {"Less": lambda a, b: float(a < b), "Weighted": lambda w, a: w * a, "Where": np.where}
    for index in range(WHOLE_ARGUMENTS.get(name, 0), len(symbols)):
        slope = sympy.lambdify(symbols, call.diff(symbols[index]), [kernels, conditions, "numpy"])
        for point in points:
            with mpmath.workdps(digits):
                centre = precisely(name, point)
                step = abs(centre[index]) * mpmath.mpf(10) ** -min(digits // 3, 30)
                below, above = (
                    exact(*centre[:index], centre[index] + h, *centre[index + 1 :]) for h in (-step, step)
                )
                expected = float((above - below) / (2 * step))
            with np.errstate(over="ignore", divide="ignore"):
                assert slope(*point) == pytest.approx(expected, rel=1e-9, abs=1e-14), (index, point)


@pytest.mark.parametrize("name", [name for name, p in PRIMITIVES.items() if issubclass(p, Unary)])
def test_exact_values_are_those_of_the_kernel(name):
    primitive = PRIMITIVES[name]
    for argument in (-oo, -1, 0, sympy.S.Half, 1, 2, oo):
        if not isinstance(value := primitive(argument), primitive):
            assert kernel_of(primitive)(float(argument)) == pytest.approx(float(value), abs=1e-14)
            assert primitive.on_arrays(np.float64(argument)) == pytest.approx(float(value), abs=1e-14)


@pytest.mark.parametrize("name", POINTS | SLOPES)
def test_kernels_pass_on_nan_and_never_raise(name):
    call, _, (point, *_) = call_of(name)
    for index in range(len(point)):
        for odd in (0.0, -1.0, np.inf, -np.inf, np.nan):
            value = kernel_of(call)(*point[:index], odd, *point[index + 1 :])
        assert np.isnan(value), index


def test_inverse_pairs_cancel():
    x = sympy.Symbol("x", real=True)
    for forward, back in [("Softplus", "InverseSoftplus"), ("Phi", "Probit"), ("Expm1", "Log1p")]:
        assert PRIMITIVES[back](PRIMITIVES[forward](x)) == x == PRIMITIVES[forward](PRIMITIVES[back](x))


@pytest.mark.parametrize(("a", "b", "slopes"), [(-np.inf, 1, [0, 1]), (-np.inf, -np.inf, [0.5, 0.5])])
def test_log_add_exp_has_slopes_at_minus_infinity(a, b, slopes):
    call, symbols, _ = call_of("LogAddExp")
    forms = {name: primitive.on_arrays for name, primitive in PRIMITIVES.items()}
    assert [sympy.lambdify(symbols, call.diff(s), [forms])(a, b) for s in symbols] == slopes
