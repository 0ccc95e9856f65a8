"""Exact acceptance probabilities, against closed forms and against the compiled density."""

import math
import re
from fractions import Fraction

import numpy as np
import pytest
import sympy
from scipy import stats
from sympy import E, Rational, exp

import mhdsl
from mhdsl.results.mathml import typeset

GAMMA = "theta ~ Gamma(3, 2)"
DRIFT = "theta ~ Exponential(1)\npropose log(theta') ~ Normal(log(theta) + 1, 1)"
LOPSIDED = GAMMA + "\npropose theta' ~ Uniform(theta - 1, theta + 1.5)"


@pytest.mark.parametrize(
    ("model", "start", "end", "ratios", "probability"),
    [
        (GAMMA, 2, 4, (4 * exp(-4), 2, 1), 8 * exp(-4)),
        (GAMMA, Fraction(4), np.float64(2), (exp(4) / 4, Rational(1, 2), 1), 1),
        (GAMMA, 2, 2, (1, 1, 1), 1),
        (GAMMA, 2, -4, (0, 1, 1), 0),
        (GAMMA + " via identity", 2, 4, (4 * exp(-4), 1, 1), 4 * exp(-4)),
        (GAMMA + " via theta + log(theta)", 2, 4, (4 * exp(-4), Rational(6, 5), 1), 24 * exp(-4) / 5),
        ("theta ~ Beta(2, 3)", "1/2", 0.75, (Rational(3, 8), Rational(3, 4), 1), Rational(9, 32)),
        (DRIFT, 1, "exp(1)", (exp(1 - E), E, exp(-2)), exp(-E)),
        (DRIFT, 2, 6, (exp(-4), 3, Rational(1, 9)), exp(-4) / 3),
        (LOPSIDED, 1, 2.25, (81 * exp(Rational(-5, 2)) / 16, Rational(9, 4), 0), 0),
        ("theta ~ Poisson(3)", 3, 5, (Rational(9, 20), 1, 1), Rational(9, 20)),
        ("theta ~ Poisson(3)", 3, 4.5, (0, 1, 1), 0),
    ],
)
def test_closed_forms(model, start, end, ratios, probability):
    move = mhdsl.parse(model).acceptance({"theta": start}, {"theta": end})
    assert (move.target_ratio, move.jacobian_ratio, move.proposal_ratio) == ratios
    assert move.probability == probability
    assert "<pre>" not in typeset(move)
    assert move.latex().isascii()


@pytest.mark.parametrize(
    ("text", "start", "end"),
    [
        ("w[1:3] ~ Dirichlet([2, 3, 5])", {"w": [0.2, 0.3, 0.5]}, {"w": "[1/3, 1/3, 1/3]"}),
        ("w[1:3] ~ Normal(0, 1) ordered", {"w": [0, 1, 2]}, {"w": [0, 1, 4]}),
        ("R[1:2, 1:2] ~ LKJ(2)", {"R": np.eye(2)}, {"R": [[1, "1/2"], ["1/2", 1]]}),
        ("S[1:2, 1:2] ~ Wishart(3, [[1, 0], [0, 1]])", {"S": np.eye(2)}, {"S": [[9, 0.5], [0.5, 1]]}),
        ("a ~ Uniform(0, 1)\nb ~ Uniform(0, a)", {"a": 0.5, "b": 0.25}, {"a": 0.3, "b": 0.25}),
        ("m ~ Normal(0, 1)\nt ~ Normal(m, 1) positive", {"m": 0, "t": 1}, {"m": 1, "t": 3}),
        ("p ~ Beta(2, 2)\nz ~ Bernoulli(p)\ny ~ Normal(2 * z, 1)", {"p": 0.5, "y": 1}, {"p": 0.1, "y": 2}),
    ],
)
def test_agrees_with_the_compiled_density(text, start, end):
    def as_floats(value):
        if isinstance(value, str):
            return as_floats(value[1:-1].split(",")) if "[" in value else float(Fraction(value))
        return [as_floats(item) for item in value] if np.ndim(value) else value

    model = mhdsl.parse(text)
    before, after = (
        model.log_density(model.unconstrain({name: as_floats(value) for name, value in point.items()}))
        for point in (start, end)
    )
    probability = model.acceptance(start, end).probability
    assert not probability.has(sympy.Float)
    assert after < before
    assert float(probability) == pytest.approx(math.exp(after - before), rel=1e-10)


def test_one_element_moves_and_the_rest_stay():
    model = mhdsl.parse("data g[N] in J\na[1:J] ~ Normal(0, 1)\nb ~ Normal(0, 1)", data={"g": ["x", "y"]})
    assert model.acceptance({"a": [0, 1], "b": 5}, {"a[y]": 3}).probability == exp(-4)


def test_enormous_powers_are_not_written_out():
    move = mhdsl.parse("x ~ Gamma(1e9, 2)").acceptance({"x": 3}, {"x": 2})
    assert float(sympy.log(move.probability.evalf(20))) == pytest.approx(2 + 1e9 * math.log(2 / 3), rel=1e-12)
    assert "e-176091259" in str(move)


@pytest.mark.parametrize(
    ("model", "start", "end", "words"),
    [
        (GAMMA, {"thet": 2}, {}, "did you mean `theta`"),
        (GAMMA, {}, {"theta": 2}, "no value for `theta`"),
        (GAMMA, {"theta": 0}, {"theta": 2}, r"theta = 0 is not in \(0, inf\)"),
        (GAMMA, {"theta": [1, 2]}, {}, "single number"),
        (GAMMA, {"theta": math.nan}, {}, "finite number"),
        (GAMMA, {"theta": "inf"}, {}, "finite number"),
        (GAMMA, {"theta": None}, {}, "not a number"),
        (GAMMA, {"theta": "1/0"}, {}, "not a real number"),
        (GAMMA, {"theta": "10^10^10"}, {}, "too large"),
        (GAMMA, {"theta": "eval(1)"}, {}, "no function called `eval`"),
        (LOPSIDED, {"theta": 1}, {"theta": 3}, "never proposed"),
        ("w[1:2] ~ Dirichlet(1)", {"w": [0.5, 0.4]}, {}, "not a simplex"),
        ("w[1:2] ~ Normal(0, 1)", {"w": [1, 2]}, {"w[3]": 1}, "no element"),
        ("data a\nx ~ Gamma(a, 1)", {"x": 1}, {"x": 2}, "needs data"),
        ("x ~ Density(where(x > 0, exp(-x), 0))", {"x": -1}, {"x": 2}, "zero at the current point"),
    ],
)
def test_mistakes(model, start, end, words):
    with pytest.raises(mhdsl.Error, match=words):
        mhdsl.parse(model).acceptance(start, end)


def test_both_sides_of_detailed_balance():
    model = mhdsl.parse("theta ~ Exponential(1)\npropose log(theta') ~ Normal(log(theta) + 1, 1)")
    text = " ".join(str(model.acceptance({"theta": 1}, {"theta": "exp(1)"})).split())
    # From x = 0 to 1: f(0) q(1 | 0) α = exp(-1) φ(0) exp(-e).
    flow = np.exp(-1) * stats.norm.pdf(0) * np.exp(-np.e)
    sides = re.findall(r"wards .*?≈ ([\d.]+)", text)
    assert list(map(float, sides)) == pytest.approx([flow, flow], rel=1e-3)
