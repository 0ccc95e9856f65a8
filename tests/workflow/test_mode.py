"""Modes against their closed forms, and densities that have none."""

import numpy as np
import pytest

import mhdsl

SCHOOLS = {"y": [28, 8, -3, 7, -1, 1, 18, 12], "s": [15, 10, 16, 11, 9, 11, 10, 18]}
HIERARCHY = (
    "data y[J], s[J]\nm ~ Normal(0, 5)\ntau ~ HalfCauchy(5)\na[1:J] ~ Normal(m, tau)\ny ~ Normal(a, s)"
)


def test_the_scale_moves_the_mode():
    model = mhdsl.parse("theta ~ Gamma(3, 2)\np ~ Dirichlet([2, 3, 5])")
    original, transformed = model.mode(seed=1), model.mode("coordinates", seed=1)
    assert original["theta"] == pytest.approx(1)
    assert original["p"] == pytest.approx(np.array([1, 2, 4]) / 7)
    assert transformed["theta"] == pytest.approx(1.5)
    assert transformed.log_density == pytest.approx(model.log_density(transformed.position))
    assert "original scale" in str(original)
    assert "in the coordinates" in transformed._repr_html_()
    with pytest.raises(mhdsl.Error, match="did you mean `original`"):
        model.mode("orignal")


def test_a_badly_scaled_regression_is_least_squares():
    x = np.arange(1990.0, 2020)
    y = 1e6 + 3e3 * x + 500 * np.random.default_rng(0).standard_normal(30)
    text = "data y[N], x[N]\na ~ Flat()\nb ~ Flat()\ns ~ Flat() positive\ny ~ Normal(a + b * x, s)"
    found, (b, a) = mhdsl.parse(text, {"x": x, "y": y}).mode(seed=1), np.polyfit(x, y, 1)
    assert dict(found) == pytest.approx({"a": a, "b": b, "s": np.std(y - a - b * x)})


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("x ~ Mixture([0.9, 0.1], Normal(0, 1), Normal(30, 0.01))", 30),
        ("x ~ Laplace(3, 1)", 3),
        ("x ~ Normal(5, 1000000)", 5),
        ("z ~ Bernoulli(0.9)\nx ~ Normal(20 * z, 1)", 20),
    ],
)
def test_awkward_modes(text, value):
    assert mhdsl.parse(text).mode(seed=1)["x"] == pytest.approx(value, abs=0.01)


def test_a_mode_on_an_edge_is_said_to_be():
    found = mhdsl.parse("data y[N]\nx ~ Exponential(1)\ny ~ Uniform(0, x)", {"y": [1, 4]}).mode(seed=1)
    assert found["x"] == pytest.approx(4)
    assert "edge of the support of `x`" in found.notes[0]


@pytest.mark.parametrize(
    ("text", "data", "complaint"),
    [
        ("x ~ Gamma(0.5, 1)", None, "no mode on the original scale.*`x`"),
        ("x ~ Uniform(0, 1)", None, "never falls along `x`"),
        (HIERARCHY, SCHOOLS, "no mode on the original scale.*`tau`"),
        ("data y\na ~ Flat()\nb ~ Flat()\ny ~ Normal(a + b, 1)", {"y": 1}, "`a` and `b` move together"),
        (
            "data y[N], x[N]\na ~ Flat()\nb ~ Flat()\ny ~ Bernoulli(inv_logit(a + b * x))",
            {"y": [0, 0, 1, 1], "x": [1, 2, 3, 4]},
            "no mode",
        ),
        ("k ~ Poisson(3)", None, "whole number"),
    ],
)
def test_no_mode(text, data, complaint):
    with pytest.raises(mhdsl.ModelError, match=complaint):
        mhdsl.parse(text, data).mode(seed=1)
