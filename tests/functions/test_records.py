"""Every fact of every function's record, against mpmath. A new record is picked up with no change here."""

import functools
import itertools
import math

import mpmath
import numpy as np
import pytest
import sympy
from mpmath import mpf
from sympy import oo

import mhdsl
from mhdsl.functions import Erf, Expm1, InverseSoftplus, Log1p, LogAddExp, Phi, Probit, Softplus, integrals
from mhdsl.functions.primitive import Primitive, Unary, plain
from mhdsl.functions.record import CALLS, CONCAVE, FALLS, REALS, RECORDS, by_kernel
from mhdsl.ir.evaluator import Evaluator
from mhdsl.ir.grid import Grid
from mhdsl.ir.intervals import Range, enclose

WIDE = [-800, -38, -3.2, -1e-9, 0.4, 5, 41, 800]
POSITIVE = [1e-200, 1e-6, 0.3, 3.5, 7.99, 8, 150, 1e12]
GAMMA = [(0.01, 0.5), (0.5, 1e-200), (3, 2), (3, 9), (2.5, 900), (40.5, 38), (300, 330)]
BETA = [(0.3, 0.02, 1, 3), (2, 3, 4, 1), (2.5, 40, 1e-200, 1), (2.5, 40, 1, 1e-12), (150.5, 90, 5, 3)]
BETA += [(1e14, 3, 1e14, 6), (3, 1e14, 6, 1e14)]  # a negative binomial that is all but a Poisson
STUDENT = [(1, -1e30), (0.4, 2), (3, 1e-9), (3, -0.7), (7.5, -40), (250, 1.5)]
BETA_BINOMIAL = [(0, 9, 0.3, 0.2), (4, 9, 2.5, 30), (17, 20, 12, 0.5)]
ARCS = [(0.2, -3, 2), (4, 1, 6.5), (300, 2, 2.6), (30, -9, -4)]
RISING = [(1e-9, 3), (0.7, 0.5), (7.5, 400), (12, 1), (2e4, 7), (1e18, 3)]

# Hard points, for the functions that have any. The others are tested across their domains.
POINTS = {
    "Softplus": WIDE,
    "Sigmoid": WIDE,
    "LogSoftplus": WIDE,
    "InverseSoftplus": [1e-200, 0.3, 2, 800],
    "Log1p": [-0.999999, -1e-200, 0.3, 1e200],
    "Expm1": WIDE[:-1],
    "ExpRemainder": [-800, -0.35, -1e-9, 1e-3, 0.34, 5],
    "Log1pRatio": [-0.999999, -1e-9, 1e-200, 0.3, 1e200],
    "Log1pRatioSlope": [-0.999, -1e-3, 0.3, 1e100],
    "LogTiltedPhi": [(0.3, 1), (2, 1e3), (1e8, 1e-8), (-40, 0.5), (40, 3)],
    "LogHypergeometricCdf": [(0, 3, 4, 5), (3, 7, 6, 3), (40, 100, 150, 250)],
    "CauchyCdf": [-1e30, -2, 1e-9, 1e9],
    "StirlingError": [1, 2.5, 14, 16, 1e12],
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
    "FifthArrival": [1e-40, 1e-3, 1.99, 2.01, 9, 30],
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
    # These have no derivative of their own. Their kernels are also tested at every point of their parents.
    "LogGammaPSlope": [(3, 2)],
    "LogGammaQSlope": [(2.5, 7)],
    "LogBetaISlopeA": [(2.5, 3, 1, 2)],
    "LogBetaISlopeB": [(2.5, 3, 4, 1)],
    "LogStudentCdfSlope": [(4, -1.5)],
    "LogBetaBinomialCdfSlopeA": BETA_BINOMIAL,
    "LogBetaBinomialCdfSlopeB": BETA_BINOMIAL,
    "ArcMeanCosine": ARCS[:2],
}
WHOLE_ARGUMENTS = {"Polygamma": 1, "LogBetaBinomialCdf": 2, "LogHypergeometricCdf": 4}
SPREAD = (-4.1, -1.3, -0.45, 0.2, 0.85, 2.6, 5.3)


def each(has=lambda record: True):
    return pytest.mark.parametrize("record", [*filter(has, RECORDS)], ids=lambda record: record.__name__)


def arity(record):
    return len((record.slope_of[0] if record.slope_of else record).takes)


def across(interval):
    """Increasing points inside it."""
    low, high = map(float, interval)
    if math.isfinite(high - low):
        return [low + (high - low) / (1 + math.exp(-t)) for t in SPREAD]
    if math.isinf(low) and math.isinf(high):
        return list(SPREAD)
    return sorted(low + math.exp(t) if math.isfinite(low) else high - math.exp(t) for t in SPREAD)


def lines(record, on_branch=False):
    """Points across the domain, in a list for each argument along which only that one moves."""
    domain = [record.branch] if on_branch and record.branch else record.domain or [REALS] * arity(record)
    axes = list(map(across, domain))
    centre = [axis[4 + k % 2] + 0.01 * (k + 1) for k, axis in enumerate(axes)]
    return [[(*centre[:k], x, *centre[k + 1 :]) for x in axis] for k, axis in enumerate(axes)]


def points(record):
    if record.__name__ in POINTS:
        return [tuple(map(float, np.atleast_1d(point))) for point in POINTS[record.__name__]]
    return [point for line in lines(record) for point in line]


def symbols(record):
    return sympy.symbols(f"x:{arity(record)}", real=True)


@functools.cache
def in_mpmath(record, formula=None):
    """The record's function, or a formula of the same arguments, with enough digits to cancel in."""
    definition = plain(sympy.S((formula or record.function)(*symbols(record))))
    function = sympy.lambdify(symbols(record), definition, "mpmath")
    whole = WHOLE_ARGUMENTS.get(record.__name__.partition("Slope")[0], 0)
    # mpmath's quadrature stops at an absolute error, so a tiny integral needs many digits too.
    digits = 75 if record is integrals.LogArc else 25 if definition.has(sympy.Integral) else 200

    def evaluate(*point):
        with mpmath.workdps(evaluate.digits):
            return mpmath.mpmathify(function(*map(int, point[:whole]), *map(mpf, point[whole:])))

    evaluate.digits = 450 if issubclass(record, Unary) else digits
    return evaluate


def in_doubles(expression, record, point):
    return Evaluator().at(expression, Grid(dict(zip(symbols(record), map(np.float64, point), strict=True))))


def kernel_of(record):
    is_libm = record.kernel.__module__ == "math"
    return record.kernel if is_libm else functools.partial(by_kernel, record)


def assert_same(record, formula, expected):
    """A formula in the record's arguments, against a function of its value."""
    for point in points(record)[:8]:
        with mpmath.workdps(450):
            wanted = expected(in_mpmath(record)(*point))
            if mpmath.isfinite(wanted) and not isinstance(wanted, mpmath.mpc):
                assert abs(in_mpmath(record, formula)(*point) - wanted) <= 1e-18 * abs(wanted) + 1e-100, point


def slope(record, point, index):
    exact = in_mpmath(record)
    with mpmath.workdps(exact.digits):
        step = abs(mpf(point[index])) * mpf(10) ** -min(exact.digits // 3, 30)
        below, above = (exact(*point[:index], point[index] + h, *point[index + 1 :]) for h in (-step, step))
        return float((above - below) / (2 * step))


@each()
def test_values(record):
    expected = [float(in_mpmath(record)(*point)) for point in points(record)]
    # An iteration's large leading terms cancel, which leaves an absolute error where the value is near 0.
    tolerance = {"rtol": 1e-11, "atol": 1e-15} if record.cost > 200 else {"rtol": 2e-13}
    tolerance = {"rtol": 0, "atol": 1e-13} if "Stirling" in record.__name__ else tolerance  # a small addend
    np.testing.assert_allclose([kernel_of(record)(*point) for point in points(record)], expected, **tolerance)
    np.testing.assert_allclose(record.on_arrays(*np.transpose(points(record))), expected, **tolerance)


@each(lambda record: not record.slope_of and record.flaw != "jump")
def test_derivatives(record):
    call = record.function(*symbols(record))
    for index in range(WHOLE_ARGUMENTS.get(record.__name__, 0), arity(record)):
        derivative = call.diff(symbols(record)[index])
        for point in points(record):
            expected = pytest.approx(slope(record, point, index), rel=1e-9, abs=1e-14)
            assert in_doubles(derivative, record, point) == expected, (index, point)


@each(lambda record: record.slope_of)
def test_a_slope_is_that_of_its_function(record):
    whole, which = record.slope_of
    assert whole(*symbols(record)).fdiff(which) == record(*symbols(record))


@each(lambda record: record.domain)
def test_it_is_finite_and_smooth_on_its_domain_and_undefined_outside(record):
    for index, (line, ends) in enumerate(zip(lines(record), record.domain, strict=True)):

        def at(x, point=line[0], index=index):
            return float(record.on_arrays(*map(np.float64, (*point[:index], x, *point[index + 1 :]))))

        assert np.isfinite([at(point[index]) for point in line]).all()
        for x in (
            x for x in (0, 1, *line[0]) if ends[0] < x - 0.01 and x + 0.01 < ends[1] and not record.flaw
        ):
            assert abs(at(x + 1e-5) - 2 * at(x) + at(x - 1e-5)) < 1e-6 * (1 + abs(at(x)))
    x = sympy.Symbol("x", real=True)
    for inside in across(record.domain[0]) if arity(record) == 1 else ():
        assert not any((a - b).subs(x, inside) < 0 for a, b in record.outside(x))


@each(lambda record: record.image != REALS)
def test_image(record):
    low, high = record.image
    assert all(low <= in_mpmath(record)(*point) <= high for point in points(record))


@each(lambda record: record.direction)
def test_monotony(record):
    for line in lines(record, on_branch=True):
        with mpmath.workdps(450):
            values = [record.direction * in_mpmath(record)(*point) for point in line]
        assert all(a < b or (a == b and record.flaw) for a, b in itertools.pairwise(values))


@each(lambda record: record.direction and not record.flaw and arity(record) == 1)
def test_the_image_ends_at_the_limits(record):
    ends = record.branch or record.domain[0]
    for end, inwards, limit in zip(map(float, ends), (1, -1), record.image[:: record.direction], strict=True):
        near = np.clip(end + inwards * (1e-15 if end else 1e-300), -1e300, 1e300)
        value = float(record.on_arrays(near))
        assert value * np.sign(float(limit)) > 7 if math.isinf(limit) else abs(value - limit) < 1e-7


@each(lambda record: record.mirrors or record.period)
def test_symmetry_and_period(record):
    exact = in_mpmath(record)
    for x in across(record.branch):
        if record.mirrors:
            assert exact(-x) == exact(x)
        else:
            sign = 1 if record.period == sympy.pi else -1
            assert float(exact(x + math.pi)) == pytest.approx(sign * float(exact(x)), rel=1e-9)
            assert record.branch[1] - record.branch[0] == sympy.pi and record.period / sympy.pi in (1, 2)


@each(lambda record: record.inverted)
def test_inverse(record):
    for x in across(record.branch or record.domain[0]):
        with mpmath.workdps(450):
            assert abs(in_mpmath(record, record.inverted)(in_mpmath(record)(x)) - x) < 1e-10


@each(lambda record: record.curvature)
def test_curvature(record):
    exact, everywhere = in_mpmath(record), [point for line in lines(record) for point in line]
    for first, second in itertools.combinations(everywhere, 2):
        with mpmath.workdps(exact.digits):
            middle = [(mpf(a) + b) / 2 for a, b in zip(first, second, strict=True)]
            assert record.curvature * (exact(*first) + exact(*second) - 2 * exact(*middle)) >= 0
    if record.direction and not record.mirrors:  # it composes only if it stays monotone past its domain
        assert all(math.isinf(ends[record.curvature != record.direction]) for ends in record.domain)


@each(lambda record: record.asymptotes)
def test_asymptotes(record):
    exact, others = in_mpmath(record), [2.5] * (arity(record) - 1)

    def error(end, size):
        side = -1 if record.domain[record.asymptotic_in][1] == 0 else 1
        x = side * size**-3.0 if end == 0 else math.copysign(size, end)
        point = [x, *others] if record.asymptotic_in == 0 else [*others, x]
        value, like = exact(*point), in_mpmath(record, lambda *at: record.asymptotes(*at)[end])(*point)
        return abs(value - like) / min(1, abs(value)) if value else None

    for end in record.asymptotes(*symbols(record)):
        near, far = (
            (error(end, 3), error(end, 5)) if error(end, 25) is None else (error(end, 8), error(end, 25))
        )
        assert far < 0.1 and (far < near / 2 or far < 1e-14), end


@each(lambda record: record.logarithm or record.antilog or record.log_complement or record.textbook)
def test_other_forms(record):
    call = record.function(*symbols(record))
    forms = {
        record.logarithm: mpmath.log,
        record.antilog: mpmath.exp,
        record.log_complement: lambda value: mpmath.log(-mpmath.expm1(value)),
        record.textbook: lambda value: value,
    }
    for formula, expected in forms.items():
        if formula and formula(*call.args) is not None and record.cost < 300:
            assert_same(record, formula, expected)
    for point in points(record) if record.log_complement else ():
        both = (in_doubles(form, record, point) for form in (call, record.log_complement(*call.args)))
        assert np.logaddexp(*both) == pytest.approx(0, abs=1e-11)


@each(lambda record: record.symmetric_cdf or record.as_cdf)
def test_distribution_functions(record):
    if record.symmetric_cdf:
        assert_same(record, lambda x: record(-x), lambda value: 1 - value)
    else:
        assert_same(record, lambda x: record.image[1] * (2 * record.as_cdf(x) - 1), lambda value: value)


@each(lambda record: arity(record) == 1)
def test_intervals_hold_its_values(record):
    grid = across(record.domain[0] if record.domain else REALS)
    for low, high in itertools.combinations(grid, 2):
        found = enclose(record.function(*symbols(record)), [Range(low, high)])
        values = record.on_arrays(np.linspace(low, high, 50))
        assert found.low - 1e-12 <= values.min() and values.max() <= found.high * (
            1 + 1e-12 * np.sign(found.high)
        )


@each(lambda record: issubclass(record, Unary))
def test_exact_values_are_those_of_the_kernel(record):
    for argument in (-oo, -1, 0, sympy.S.Half, 1, 2, oo):
        if not isinstance(value := record(argument), record):
            assert kernel_of(record)(float(argument)) == pytest.approx(float(value), abs=1e-14)
            assert record.on_arrays(np.float64(argument)) == pytest.approx(float(value), abs=1e-14)


@each(lambda record: issubclass(record, Primitive) and record.cost)
def test_kernels_pass_on_nan_and_never_raise(record):
    point = points(record)[0]
    for index in range(len(point)):
        for odd in (0.0, -1.0, np.inf, -np.inf, np.nan):
            value = kernel_of(record)(*point[:index], odd, *point[index + 1 :])
        assert np.isnan(value), index


@each(lambda record: record.called)
def test_a_model_can_call_it(record):
    point = lines(record)[0][3]
    arguments = ", ".join(["x", *map(str, point[1:])])
    model = mhdsl.parse(f"x ~ Flat()\nfactor {record.called}({arguments})")
    value, (gradient,) = model.log_density_and_gradient(point[:1])
    assert (value, gradient) == pytest.approx((float(in_mpmath(record)(*point)), slope(record, point, 0)))
    shown = record.brackets[:1] or record.notation.removeprefix("log ") or record.called
    assert record.antilog or record.textbook or shown in str(model.derive())


@pytest.mark.parametrize(
    ("fact", "test"),
    [
        ({"direction": FALLS}, test_monotony),
        ({"curvature": CONCAVE}, test_curvature),
        ({"image": (-1, 2)}, test_the_image_ends_at_the_limits),
        ({"inverted": Expm1}, test_inverse),
        ({"asymptotes": lambda x: {0: x}}, test_asymptotes),
        ({"as_cdf": Phi}, test_distribution_functions),
    ],
)
def test_a_wrong_fact_fails(fact, test, monkeypatch):
    for name, value in fact.items():
        monkeypatch.setattr(Erf, name, value)
    with pytest.raises(AssertionError):
        test(Erf)


@pytest.mark.parametrize(
    ("name", "arguments", "value"),
    [("sqrt", [9], 3), ("log2", [8], 3), ("log10", [100], 2), ("logit", [0.5], 0), ("ceil", [1.2], 2),
     ("round", [2.5], 3), ("mod", [-1, 3], 2), ("max", [1, 5, 2], 5)],
)  # fmt: skip
def test_shorthands(name, arguments, value):
    assert float(CALLS[name][1](*map(sympy.nsimplify, arguments))) == pytest.approx(value)


def test_inverse_pairs_cancel():
    x = sympy.Symbol("x", real=True)
    for forward, back in [(Softplus, InverseSoftplus), (Phi, Probit), (Expm1, Log1p)]:
        assert back(forward(x)) == x == forward(back(x))


@pytest.mark.parametrize(("a", "b", "slopes"), [(-np.inf, 1, [0, 1]), (-np.inf, -np.inf, [0.5, 0.5])])
def test_log_add_exp_has_slopes_at_minus_infinity(a, b, slopes):
    call = LogAddExp(*symbols(LogAddExp))
    assert [in_doubles(call.diff(s), LogAddExp, (a, b)) for s in call.args] == slopes
