import numpy as np
import pytest
import sympy
from numpy.testing import assert_allclose
from scipy import special, stats
from sympy import Rational, exp, oo

from mhdsl.distributions import REGISTRY
from mhdsl.distributions.interval import log_ccdf_anywhere, log_cdf_anywhere, log_mass
from mhdsl.functions.primitive import plain

LOW, HIGH = sympy.symbols("low high", extended_real=True)
THETA = sympy.Symbol("theta", real=True)
ENDS = np.array([-np.inf, -3, 0, 0.25, 0.75, 1, 2, 2.5, 7, 9, np.inf])
# The first argument is left free, for its derivative.
FAMILIES = [
    ("Normal", (1.0, 2), stats.norm(1, 2)),
    ("StudentT", (4.0, 0, 1), stats.t(4)),
    ("Gamma", (2.5, 1), stats.gamma(2.5)),
    ("Beta", (2.5, 3), stats.beta(2.5, 3)),
    ("Uniform", (0.5, 8), stats.uniform(0.5, 7.5)),
    ("Poisson", (3.0,), stats.poisson(3)),
    ("Bernoulli", (0.3,), stats.bernoulli(0.3)),
    ("NegativeBinomial", (3.0, 2), stats.nbinom(2, 0.4)),
]


@pytest.mark.parametrize(("name", "arguments", "reference"), FAMILIES)
def test_ends_known_only_at_run_time(name, arguments, reference, evaluate):
    family, symbolic = REGISTRY[name], (THETA, *arguments[1:])
    low, high = np.meshgrid(ENDS, ENDS)
    values = {LOW: low, HIGH: high, THETA: arguments[0]}
    before = np.ceil(low) - 1 if family.discrete else low
    expected = np.maximum(reference.cdf(high) - reference.cdf(before), 0)
    mass = log_mass(family, symbolic, LOW, HIGH)
    assert_allclose(np.exp(evaluate(mass, values)), expected, atol=1e-14)
    assert_allclose(np.exp(evaluate(log_cdf_anywhere(family, LOW, symbolic), values)), reference.cdf(low))
    assert_allclose(np.exp(evaluate(log_ccdf_anywhere(family, LOW, symbolic), values)), reference.sf(low))

    below, above = (evaluate(mass, values | {THETA: arguments[0] + h})[expected > 0] for h in (-1e-5, 1e-5))
    slope = evaluate(mass.diff(THETA), values)[expected > 0]
    assert_allclose(slope, (above - below) / 2e-5, rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize(("name", "arguments", "reference"), FAMILIES)
def test_constant_ends(name, arguments, reference, evaluate):
    family, exact = REGISTRY[name], [Rational(str(argument)) for argument in arguments]
    for low, high in [(-oo, Rational(3, 4)), (-3, 2), (Rational(3, 4), oo), (Rational(3, 4), 7), (0, 1)]:
        before = np.ceil(float(low)) - 1 if family.discrete else float(low)
        expected = reference.cdf(float(high)) - reference.cdf(before)
        mass = log_mass(family, exact, low, high)
        assert np.exp(evaluate(mass, {})) == pytest.approx(expected, rel=1e-12)
        assert float(exp(plain(mass))) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("side", [-1, 1])
def test_both_ends_far_in_one_tail(side, evaluate):
    mass = log_mass(REGISTRY["Normal"], (THETA, 1), Rational(-1, 100), Rational(1, 100))
    near, far = special.log_ndtr([-59.99, -60.01])
    assert evaluate(mass, {THETA: 60 * side}) == pytest.approx(
        near + np.log1p(-np.exp(far - near)), rel=1e-14
    )


def test_student_normaliser_has_a_slope_at_its_centre(evaluate):
    mass = log_mass(REGISTRY["StudentT"], (3, THETA, 1), 0, oo)
    assert evaluate(mass.diff(THETA), {THETA: 0}) == pytest.approx(2 * stats.t(3).pdf(0))


@pytest.mark.parametrize(
    ("name", "arguments", "low", "high", "expected"),
    [
        ("Gamma", (THETA, 2), 0, oo, 1),
        ("Beta", (THETA, 2), -1, 1, 1),
        ("Binomial", (10, THETA), 0, 10, 1),
        ("Normal", (0, 1), 0, oo, Rational(1, 2)),
        ("Normal", (0, THETA), -oo, 0, Rational(1, 2)),
        ("StudentT", (THETA, 0, 5), 0, oo, Rational(1, 2)),
        ("Cauchy", (0, 1), -1, 1, Rational(1, 2)),
        ("Beta", (2, 3), 0, Rational(1, 2), Rational(11, 16)),
        ("Gamma", (3, 2), 1, oo, 5 * exp(-2)),
        ("Poisson", (THETA,), 1, oo, 1 - exp(-THETA)),
        ("Exponential", (THETA,), 3, oo, exp(-3 * THETA)),
        ("Exponential", (1,), -3, -1, 0),
    ],
)
def test_exact_masses(name, arguments, low, high, expected):
    assert exp(plain(log_mass(REGISTRY[name], arguments, low, high))) == expected
