"""Distributions × constraints × transforms: each is a density, round-trips, and compiles as printed."""

import itertools
import math
import random
import sys
from typing import NamedTuple

import mpmath
import numpy as np
import pytest
import sympy
from scipy import integrate

import mhdsl
from mhdsl.distributions import REGISTRY

INF = math.inf
ON_THE_LINE = (
    "Normal(0.5, 2)", "StudentT(3, -1, 2)", "Cauchy(0, 1)", "Laplace(0.25, 1)", "Logistic(1, 0.5)",
    "Gumbel(0, 2)", "SkewNormal(0, 1, 2)", "Mixture([0.3, 0.7], Normal(-2, 1), Normal(2, 1))",
    "ExGaussian(0, 1, 2)",
)  # fmt: skip
POSITIVE = (
    "HalfNormal(2)", "HalfStudentT(4, 1)", "HalfCauchy(5)", "LogNormal(0, 1)", "Exponential(2)",
    "Gamma(0.5, 2)", "ChiSquared(3)", "InverseGamma(3, 2)", "Weibull(1.5, 2)",
    "LogLogistic(2, 3)", "Gompertz(0.5, 1)", "InverseGaussian(1, 2)", "GeneralizedPareto(0, 1, 0.25)",
)  # fmt: skip
FAMILIES = {
    **dict.fromkeys(ON_THE_LINE, (-INF, INF)),
    **dict.fromkeys(POSITIVE, (0, INF)),
    "Pareto(0.5, 2)": (0.5, INF),
    "GeneralizedExtremeValue(1, 1, 0.25)": (-3, INF),
    "Beta(0.7, 3)": (0, 1),
    "Uniform(-1, 3)": (-1, 3),
    "VonMises(1, 2)": (-math.pi, math.pi),
}
CONSTRAINTS = {
    "": (-INF, INF), "positive": (0, INF), "negative": (-INF, 0), "unit": (0, 1),
    "in (0.75, inf)": (0.75, INF), "in (-inf, 2)": (-INF, 2), "in (0.25, 2.5)": (0.25, 2.5),
}  # fmt: skip
# Each transform, and the supports that it suits.
TRANSFORMS = {
    "": lambda low, high: True,
    "via identity": lambda low, high: True,
    "via softplus": lambda low, high: math.isinf(low) != math.isinf(high),
    "via probit": lambda low, high: math.isfinite(high - low),
    "via cloglog": lambda low, high: math.isfinite(high - low),
    "via x - 1/x": lambda low, high: low >= 0,
    "via -sqrt(x)": lambda low, high: low >= 0,
    "via x + log(x)": lambda low, high: low >= 0,
    "via asinh(x)": lambda low, high: True,
}
# A factor of each underflows at an end of the range.
DELICATE = (
    "x ~ InverseGamma(3, 2) in (-inf, 2)",
    "x ~ InverseGamma(3, 2) unit via cloglog",
    "x ~ Gamma(0.5, 2) in (-inf, 2) via cloglog",
    "x ~ Weibull(1.5, 2) in (-inf, 2) via probit",
)
POSITIONS = (0.3, -1.2, 5, -40, 40, -700, 700)


class Combination(NamedTuple):
    text: str
    low: float
    high: float


def combinations():
    for family, constraint, via in itertools.product(FAMILIES, CONSTRAINTS, TRANSFORMS):
        (a, b), (c, d) = FAMILIES[family], CONSTRAINTS[constraint]
        low, high = max(a, c), min(b, d)
        if low < high and TRANSFORMS[via](low, high):
            yield Combination(" ".join(f"x ~ {family} {constraint} {via}".split()), low, high)


def chosen():
    """A seeded few, among which every family, constraint and transform occurs."""
    shuffled = list(combinations())
    random.Random(3).shuffle(shuffled)
    picked = [combination for combination in shuffled if combination.text in DELICATE]
    for part in (*FAMILIES, *CONSTRAINTS, *TRANSFORMS):
        if not any(part in combination.text for combination in picked):
            picked.append(next(combination for combination in shuffled if part in combination.text))
    return picked


def test_every_continuous_family_is_listed():
    scalar = {name for name, family in REGISTRY.items() if not (family.discrete or family.rank)}
    assert scalar <= {text.partition("(")[0] for text in FAMILIES}


@pytest.mark.parametrize("combination", chosen(), ids=lambda combination: combination.text)
def test_transformed_density(combination):
    model = mhdsl.parse(combination.text)
    values = values_within(combination.low, combination.high)
    positions = [float(model.unconstrain({"x": value})[0]) for value in values]
    check_round_trip(model, values, positions)
    check_total_mass(model, positions)
    check_against_printed(model)


def values_within(low, high):
    """From next to each end of the support to the middle of it."""
    gaps = [1e-12, 1e-6, 1e-3, 0.1, 0.5, 1, 2, 5, 20, 1e3, 1e9]
    starts = [end for end in (low, high) if math.isfinite(end)] or [0.25]
    return sorted({x for end in starts for gap in gaps for x in (end - gap, end + gap) if low < x < high})


def check_round_trip(model, values, positions):
    assert [float(model.constrain([u])["x"]) for u in positions] == pytest.approx(
        values, rel=1e-12, abs=1e-15
    )


def check_total_mass(model, positions):
    ends = [-INF, *sorted(positions), INF]

    def density(u):
        return math.exp(model.log_density([u]))

    def in_asinh(t):  # so that a slow tail becomes an exponential one
        return density(math.sinh(t)) * math.cosh(t) if abs(t) < 700 else 0

    pieces = itertools.pairwise(np.arcsinh(ends))
    mass = sum(integrate.quad(in_asinh, *piece, epsabs=1e-9, full_output=True)[0] for piece in pieces)
    assert mass == pytest.approx(1, abs=1e-5)


def check_against_printed(model):
    derivation = model.derive()
    constants = {area: area.evalf(30) for area in derivation.log_density.atoms(sympy.Integral)}
    printed = sympy.lambdify(derivation.coordinates, derivation.log_density.xreplace(constants), "mpmath")
    for u in POSITIONS:
        value, (slope,) = model.log_density_and_gradient([u])
        with mpmath.workdps(40 + abs(u) // 2):
            step = mpmath.mpf(10) ** -15
            below, exact, above = (printed(mpmath.mpf(u) + k * step) for k in (-1, 0, 1))
            exact_slope = (above - below) / (2 * step)
        if abs(exact) > sys.float_info.max:
            assert value == -INF, u
            continue
        assert value == pytest.approx(float(exact), rel=1e-9, abs=1e-9), u
        if abs(exact_slope) < sys.float_info.max:
            assert slope == pytest.approx(float(exact_slope), rel=1e-7, abs=1e-9), u
