"""Every scalar family against SciPy, and against mpmath where SciPy's tails underflow."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import mpmath
import numpy as np
import pytest
import sympy
from numpy.testing import assert_allclose
from scipy import stats
from sympy import Rational, S, exp, log

from mhdsl.distributions import REGISTRY
from mhdsl.functions import Sigmoid
from mhdsl.functions.primitive import plain
from mhdsl.ir.stable import stabilise


class Folded:
    """The absolute value of a symmetric SciPy distribution."""

    def __init__(self, whole):
        self.logpdf = lambda x: whole.logpdf(x) + np.log(2)
        self.logsf = lambda x: whole.logsf(x) + np.log(2)
        self.logcdf = lambda x: np.log1p(-2 * whole.sf(x))
        self.cdf = lambda x: 1 - 2 * whole.sf(x)
        self.ppf = lambda p: whole.isf((1 - p) / 2)
        self.support = lambda: (0, np.inf)
        self.mean = lambda: whole.expect(abs)


class Wrapped:
    """SciPy's von Mises distribution on (-π, π), whatever its location."""

    def __init__(self, location, concentration):
        whole = stats.vonmises(concentration, location)
        self.logpdf = whole.logpdf
        self.cdf = lambda x: whole.cdf(x) - whole.cdf(-np.pi)
        self.logcdf = lambda x: np.log(self.cdf(x))
        self.logsf = lambda x: np.log1p(-self.cdf(x))
        self.ppf = lambda p: np.pi * (2 * p - 1)  # any spread of points serves
        self.support = lambda: (-np.pi, np.pi)


class Row(NamedTuple):
    reference: Callable
    arguments: tuple[float, ...]
    far: tuple[float, ...] = ()  # points deep in a tail


TABLE = {
    "Normal": Row(stats.norm, (1.5, 2.0), (-200, 300)),
    "HalfNormal": Row(lambda sd: stats.halfnorm(0, sd), (2.0,), (1e-30, 200)),
    "LogNormal": Row(lambda mu, sigma: stats.lognorm(sigma, 0, np.exp(mu)), (0.5, 0.7), (1e-30, 1e30)),
    "StudentT": Row(stats.t, (3.5, 1.0, 2.0), (-1e100, 1e100)),
    "HalfStudentT": Row(lambda df, scale: Folded(stats.t(df, 0, scale)), (3.5, 2.0), (1e-30, 1e100)),
    "Cauchy": Row(stats.cauchy, (1.0, 2.0), (-1e100, 1e100)),
    "HalfCauchy": Row(lambda scale: stats.halfcauchy(0, scale), (2.0,), (1e-30, 1e100)),
    "Laplace": Row(stats.laplace, (1.0, 2.0), (-3000, 3000)),
    "Logistic": Row(stats.logistic, (1.0, 2.0), (-3000, 3000)),
    "Gumbel": Row(stats.gumbel_r, (1.0, 2.0), (-15, 3000)),
    "SkewNormal": Row(
        lambda location, scale, a: stats.skewnorm(a, location, scale), (1.0, 2.0, 3.0), (-40, 100)
    ),
    "Exponential": Row(lambda rate: stats.expon(0, 1 / rate), (2.0,), (1e-30, 1000)),
    "Gamma": Row(lambda shape, rate: stats.gamma(shape, 0, 1 / rate), (3.5, 2.0), (1e-100, 1000)),
    "InverseGamma": Row(lambda shape, scale: stats.invgamma(shape, 0, scale), (3.5, 2.0), (1e-3, 1e100)),
    "ChiSquared": Row(stats.chi2, (5.0,), (1e-200, 3000)),
    "Weibull": Row(lambda shape, scale: stats.weibull_min(shape, 0, scale), (1.5, 2.0), (1e-250, 300)),
    "Pareto": Row(lambda minimum, shape: stats.pareto(shape, 0, minimum), (2.0, 3.5), (2 + 1e-12, 1e100)),
    "LogLogistic": Row(lambda scale, shape: stats.fisk(shape, 0, scale), (2.0, 3.5), (1e-30, 1e100)),
    "Gompertz": Row(lambda shape, rate: stats.gompertz(rate / shape, 0, 1 / shape), (0.5, 0.2), (1e-30, 15)),
    "InverseGaussian": Row(
        lambda mean, shape: stats.invgauss(mean / shape, 0, shape), (2.0, 3.0), (1e-3, 3000)
    ),
    "ExGaussian": Row(
        lambda mu, sigma, rate: stats.exponnorm(1 / (sigma * rate), mu, sigma), (1.0, 2.0, 0.7), (-100, 3000)
    ),
    "GeneralizedExtremeValue": Row(
        lambda location, scale, shape: stats.genextreme(-shape, location, scale),
        (1.0, 2.0, 0.25),
        (-5, 1e100),
    ),
    "GeneralizedPareto": Row(
        lambda location, scale, shape: stats.genpareto(shape, location, scale),
        (1.0, 2.0, 0.25),
        (1 + 1e-12, 1e100),
    ),
    "Beta": Row(stats.beta, (2.5, 40.0), (1e-200, 1 - 1e-12)),
    "Uniform": Row(lambda low, high: stats.uniform(low, high - low), (-1.0, 3.0)),
    "VonMises": Row(Wrapped, (0.7, 1.5)),
    "Bernoulli": Row(stats.bernoulli, (0.3,)),
    "Binomial": Row(stats.binom, (2000, 0.4), (3, 1995)),
    "BetaBinomial": Row(stats.betabinom, (60, 12.5, 9.0), (0, 59)),
    "Hypergeometric": Row(lambda n, a, b: stats.hypergeom(a + b, a, n), (100, 150, 250), (1, 95)),
    "Poisson": Row(stats.poisson, (900.0,), (2, 4000)),
    "NegativeBinomial": Row(lambda mean, k: stats.nbinom(k, k / (k + mean)), (6.0, 2.5), (0, 4000)),
    "Geometric": Row(lambda p: stats.geom(p, -1), (0.3,), (4000,)),
    "DiscreteUniform": Row(lambda low, high: stats.randint(low, high + 1), (-2, 8)),
}
# These take vectors, or are built from other distributions, and have tests of their own.
COMPOSITE = {"Flat", "Density", "LogDensity", "PointMass", "Mixture", "Truncated"}
LEVELS = np.array([0.002, 0.11, 0.37, 0.63, 0.89, 0.998])
X = sympy.Symbol("x", real=True)


class Case:
    def __init__(self, name):
        self.family, self.row = REGISTRY[name], TABLE[name]
        self.reference = self.row.reference(*self.row.arguments)
        self.symbols = [sympy.Symbol(a.name, real=True) for a in self.family.arguments]
        self.values = dict(zip(self.symbols, self.row.arguments, strict=True))
        self.points = self.reference.ppf(LEVELS)

    def formula(self, name):
        return stabilise(getattr(self.family, name)(X, *self.symbols))


@pytest.fixture(params=TABLE)
def case(request):
    return Case(request.param)


def test_the_table_has_every_scalar_family():
    scalar = {name for name, d in REGISTRY.items() if d.rank == 0 and all(a.rank == 0 for a in d.arguments)}
    assert scalar - COMPOSITE == set(TABLE)


def test_support(case):
    ends = [float(S(end).subs(case.values)) for end in case.family.support(*case.symbols)]
    assert ends == list(case.reference.support())


def test_density(case, evaluate):
    expected = (case.reference.logpmf if case.family.discrete else case.reference.logpdf)(case.points)
    assert_allclose(
        evaluate(case.formula("log_density"), case.values | {X: case.points}), expected, rtol=1e-11
    )


@pytest.mark.parametrize(("ours", "theirs"), [("log_cdf", "logcdf"), ("log_ccdf", "logsf")])
def test_distribution_functions(case, evaluate, ours, theirs):
    with np.errstate(divide="ignore"):
        expected = getattr(case.reference, theirs)(case.points)
    actual = evaluate(case.formula(ours), case.values | {X: case.points})
    assert_allclose(actual, expected, rtol=1e-10, atol=1e-14)


@cache
def _log_tail_from_density(name, x, upper):
    """Adds up the density, which another test compares with SciPy, from x outwards."""
    case = Case(name)
    formula = plain(case.family.log_density(X, *case.symbols))
    log_density = partial(
        sympy.lambdify([*case.symbols, X], formula, "mpmath"), *map(mpmath.mpf, case.row.arguments)
    )
    x, end = mpmath.mpf(x), mpmath.mpf(float(case.reference.support()[upper]))
    peak = log_density(x)
    if case.family.discrete:
        ks = range(int(x) + 1, int(min(end, x + 150)) + 1) if upper else range(int(x) + 1)
        return peak + mpmath.log(sum(mpmath.exp(log_density(mpmath.mpf(k)) - peak) for k in ks))
    slope = abs(mpmath.diff(log_density, x, h=min(abs(x), abs(end - x)) * 1e-10))
    width = (1 if upper else -1) * min(1 / slope, abs(end - x))
    reach = (end - x) / width

    def height(distance):
        return abs(mpmath.exp(log_density(x + distance * width) - peak))

    knots = [0, min(1, reach)]
    while knots[-1] < reach and knots[-1] * height(knots[-1]) > 1e-16:
        knots.append(min(8 * knots[-1], reach))
    area = mpmath.quad(height, knots, maxdegree=4)
    return peak + mpmath.log(abs(width) * area)


@pytest.mark.parametrize(("name", "x"), [(name, x) for name, row in TABLE.items() for x in row.far])
def test_far_tails(name, x, evaluate):
    case = Case(name)
    upper = int(x > case.points[2])
    with mpmath.workdps(30):
        expected = float(_log_tail_from_density(name, x, upper))
    near, other = ("log_ccdf", "log_cdf") if upper else ("log_cdf", "log_ccdf")
    assert_allclose(evaluate(case.formula(near), case.values | {X: x}), expected, rtol=1e-12)
    assert_allclose(
        evaluate(case.formula(other), case.values | {X: x}), np.log1p(-np.exp(expected)), atol=1e-13
    )


@pytest.mark.parametrize("formula", ["log_density", "log_cdf", "log_ccdf"])
def test_derivatives_match_differences(case, evaluate, formula):
    expression = case.formula(formula)
    values = case.values | {X: case.points[1:3]}
    free = [s for s, a in zip(case.symbols, case.family.arguments, strict=True) if not a.domain.integer]
    for symbol in free + [X] * (not case.family.discrete):
        step = 1e-5 * np.abs(values[symbol])
        near = [evaluate(expression, values | {symbol: values[symbol] + k * step}) for k in (-2, -1, 1, 2)]
        expected = (near[0] - 8 * near[1] + 8 * near[2] - near[3]) / (12 * step)
        assert_allclose(evaluate(expression.diff(symbol), values), expected, rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("name", [name for name in TABLE if REGISTRY[name].quantile])
def test_quantile(name, evaluate):
    case = Case(name)
    assert_allclose(evaluate(case.formula("quantile"), case.values | {X: LEVELS}), case.points, rtol=1e-11)


@pytest.mark.parametrize("name", [name for name in TABLE if REGISTRY[name].mean and name != "VonMises"])
def test_mean(name, evaluate):
    case = Case(name)
    if evaluate(S(case.family.moments_below(*case.symbols)), case.values) > 1:
        assert evaluate(case.family.mean(*case.symbols), case.values) == pytest.approx(case.reference.mean())


def test_simulation(case):
    size = 20_000
    arguments = [np.full(size, float(value)) for value in case.row.arguments]
    draws = case.family.simulate(np.random.default_rng(1), size, *arguments)
    observed = (draws[:, None] <= case.points).mean(axis=0)
    # The Dvoretzky-Kiefer-Wolfowitz bound, for a false alarm rate of one in a million.
    assert_allclose(observed, case.reference.cdf(case.points), atol=np.sqrt(np.log(2e6) / (2 * size)))


@pytest.mark.parametrize("name", [name for name in TABLE if REGISTRY[name].location_scale])
def test_location_and_scale_standardise(name, evaluate):
    case = Case(name)
    location, scale = map(S, case.family.location_scale(*case.symbols))
    value = location + scale * X
    value = exp(value) if case.reference.support()[0] == 0 else value
    standard = case.family.log_cdf(value, *case.symbols)
    moved = {s: 1.7 * v if value.has(s) else v for s, v in case.values.items()}
    assert moved != case.values
    assert_allclose(
        evaluate(standard, moved | {X: 0.4}), evaluate(standard, case.values | {X: 0.4}), rtol=1e-12
    )


def test_moments_end_where_the_tail_says(case, evaluate):
    order = float(S(case.family.moments_below(*case.symbols)).subs(case.values))
    if case.reference.support()[1] < np.inf:
        assert order == np.inf
        return
    near, far = evaluate(case.formula("log_density"), case.values | {X: np.array([1e40, 1e41])})
    power = (near - far) / np.log(10) - 1 if near > -np.inf else np.inf
    assert power > 100 if order == np.inf else power == pytest.approx(order)


@pytest.mark.parametrize(
    ("name", "x", "arguments", "density"),
    [
        ("Bernoulli", 0, (0,), 1),
        ("Bernoulli", 1, (0,), 0),
        ("Binomial", 4, (4, 1), 1),
        ("Poisson", 0, (0,), 1),
        ("NegativeBinomial", 0, (0, 2), 1),
        ("Geometric", 0, (1,), 1),
        ("Gamma", 0, (1, 2), 2),
        ("Weibull", 0, (1, 4), Rational(1, 4)),
        ("Beta", 1, (3, 1), 3),
    ],
)
def test_edges(name, x, arguments, density, evaluate):
    case = Case(name)
    values = dict(zip(case.symbols, arguments, strict=True)) | {X: x}
    assert np.exp(evaluate(case.formula("log_density"), values)) == pytest.approx(float(density))
    exact = plain(case.family.log_density(S(x), *map(S, arguments)))
    assert sympy.simplify(exp(exact)) == density


def test_exact_arguments_give_a_textbook_density():
    u = sympy.Symbol("u", real=True)
    gamma = plain(stabilise(REGISTRY["Gamma"].log_density(exp(u), S(3), S(2))))
    assert gamma == 2 * u - 2 * exp(u) + 2 * log(2)


@pytest.mark.parametrize(
    ("name", "x", "arguments", "u", "value", "slope"),
    [
        ("HalfCauchy", exp(X), (1,), 700, np.log(2 / np.pi) - 1400, -2),
        ("Cauchy", exp(X), (3, 1), 700, -np.log(np.pi) - 1400, -2),
        ("Beta", Sigmoid(X), (1, 3), 800, np.log(3) - 1600, -2),
        ("Bernoulli", 0, (Sigmoid(X),), 800, -800, -1),
        ("Bernoulli", 1, (1 - exp(-exp(X)),), -800, -800, 1),
        ("Poisson", 1, (exp(X),), -800, -800, 1),
        ("NegativeBinomial", 3, (2, exp(X)), 60, stats.poisson.logpmf(3, 2), 0),
        ("ExGaussian", 1, (0, exp(X), 2), -60, np.log(2) - 2, 0),
        ("StudentT", 1, (exp(X), 0, 1), 60, stats.norm.logpdf(1), 0),
    ],
)
def test_extreme_coordinates(name, x, arguments, u, value, slope, evaluate):
    density = stabilise(REGISTRY[name].log_density(S(x), *map(S, arguments)))
    assert evaluate(density, {X: u}) == pytest.approx(value, rel=1e-13)
    assert evaluate(density.diff(X), {X: u}) == pytest.approx(slope, abs=1e-12)


@pytest.mark.parametrize(
    ("name", "convention", "given", "meant"),
    [("Normal", "variance", 9, 3), ("Normal", "precision", 4, 0.5), ("Gamma", "scale", 4, 0.25)],
)
def test_other_conventions(name, convention, given, meant):
    convert = REGISTRY[name].arguments[1].alternatives[convention]
    assert convert(S(given)) == Rational(meant)
    assert convert(np.array([given])) == meant


@pytest.mark.parametrize("shape", [-1.4, -0.3, -1e-12, 0, 1e-200, 2])
@pytest.mark.parametrize("name", ["GeneralizedExtremeValue", "GeneralizedPareto"])
def test_extremes_at_every_sign_of_the_shape(name, shape, evaluate):
    case = Case(name)
    reference, values = case.row.reference(1, 2, shape), case.values | {case.symbols[2]: shape}
    points = reference.ppf(LEVELS)
    assert_allclose(evaluate(case.formula("log_density"), values | {X: points}), reference.logpdf(points))
    assert_allclose(evaluate(case.formula("quantile"), values | {X: LEVELS}), points)
    assert_allclose(
        [evaluate(S(end), values) for end in case.family.support(*case.symbols)], reference.support()
    )
    slope = evaluate(case.formula("log_cdf").diff(case.symbols[2]), values | {X: points[2]})
    near = [case.row.reference(1, 2, shape + step).logcdf(points[2]) for step in (-1e-5, 1e-5)]
    assert slope == pytest.approx((near[1] - near[0]) / 2e-5, rel=1e-6)
