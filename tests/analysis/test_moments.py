import math

import pytest

import mhdsl
from mhdsl.analysis.tails.moments import missing_moments

LOCATION = "data y[N]\nm ~ Flat()\ny ~ "


@pytest.mark.parametrize(
    ("text", "y", "expected"),
    [
        ("x ~ Cauchy(0, 1)", None, {"x": 1}),
        ("x ~ StudentT(2, 0, 1)", None, {"x": 2}),
        ("x ~ StudentT(2.01, 0, 1)", None, {"x": 3}),
        ("x ~ StudentT(4, 0, 1)", None, {"x": 4}),
        ("x ~ StudentT(4.01, 0, 1)", None, {}),
        ("x ~ Cauchy(0, 2) positive", None, {"x": 1}),
        ("x ~ Cauchy(0, 1) in (-3, 3)", None, {}),
        ("x ~ Cauchy(0, 1)\nfactor -x^2", None, {}),
        ("x ~ InverseGamma(2, 1)", None, {"x": 2}),
        ("log(x) ~ Laplace(0, 1)", None, {"x": 1}),
        ("x ~ Density(1 / (1 + abs(x))^3)", None, {"x": 2}),
        ("x ~ Mixture([0.9, 0.1], Normal(0, 1), Cauchy(0, 1))", None, {"x": 1}),
        ("x[1:2] ~ StudentT([1, 5], 0, 1)", None, {}),
        ("x[1:2] ~ MvStudentT(2, 0, [[1, 0.5], [0.5, 1]])", None, {"x": 2}),
        ("x ~ StudentT(3, 0, 1)\nz = x^2\nw = exp(x)\nv = atan(x)", None, {"x": 3, "z": 2, "w": 1}),
        ("t ~ Gamma(1, 1)\ns = 1 / sqrt(t)", None, {"s": 2}),
        ("t ~ HalfCauchy(1)\nx ~ Normal(0, t)\nw ~ Normal(x, 1)", None, {"t": 1, "x": 1, "w": 1}),
        ("m ~ HalfCauchy(1)\nx ~ Uniform(m, 10)", None, {}),
        ("m ~ HalfCauchy(1)\nk ~ Binomial(5, m / 3)", None, {}),
        ("m ~ HalfCauchy(1)\nx ~ Normal(log(10 - m), 1)", None, {}),
        ("m ~ HalfCauchy(1)\nk ~ Poisson(m)", None, {"m": 1}),
        ("m ~ HalfCauchy(1)\nx ~ Uniform(0, m)", None, {"m": 1}),
        ("a ~ Gamma(1, 1)\nx ~ Gamma(a, a)", None, {}),
        (LOCATION + "Cauchy(m, 1)", [1], {"m": 1}),
        (LOCATION + "Cauchy(m, 1)", [1, 2], {"m": 3}),
        (LOCATION + "StudentT(0.5, m, 1)", [1, 2], {"m": 2}),
        ("data y[N]\nm ~ Cauchy(0, 1)\ny ~ Normal(m, 1)", [1], {}),
        ("data y[N]\nm ~ Normal(0, 1)\ny ~ Normal(m, 1)\nz ~ Cauchy(m, 1)", [1], {"z": 1}),
        ("data y[N]\ns ~ Flat() positive\ny ~ Normal(0, s)", [1, 2, 3], {"s": 2}),
        ("data y[N]\nm[1:N] ~ Flat()\ny ~ MvStudentT(1, m, [[2, 1], [1, 2]])", [1, 2], {"m": 1}),
        ("data y[N]\nb ~ Cauchy(0, 1)\ny ~ Bernoulli(inv_logit(b))", [1, 1], {"b": 1}),
        ("data y[N]\nb ~ Cauchy(0, 1)\ny ~ Bernoulli(inv_logit(b))", [1, 0], {}),
        ("data y[N]\nl[1:N] ~ HalfCauchy(1)\nb[1:N] ~ Normal(0, l)\ny ~ Normal(b, 1)", [1, 2], {"l": 2}),
    ],
)
def test_missing_moments(text, y, expected):
    assert missing_moments(mhdsl.parse(text, data=y and {"y": y}).checked) == expected


@pytest.mark.parametrize(("scale", "expected"), [("t / sqrt(1 + t^2)", {"t": 1}), ("t", {})])
def test_a_scale_that_many_coefficients_read_keeps_its_tail_if_they_level_off(scale, expected):
    text = f"data y[N]\nt ~ HalfCauchy(1)\nb[1:600] ~ Normal(0, {scale})\ny ~ Normal(sum(b), 1)"
    assert missing_moments(mhdsl.parse(text, data={"y": [1, 2]}).checked) == expected


def test_the_summary_gives_quantiles_in_place_of_a_mean():
    summary = mhdsl.parse("x ~ Cauchy(3, 1)").sample(seed=1, progress=False).summary()
    assert math.isnan(summary["x"]["mean"])
    assert math.isnan(summary["x"]["sd"])
    assert summary["x"]["q50"] == pytest.approx(3, abs=0.15)
    assert "do not exist" in str(summary)
