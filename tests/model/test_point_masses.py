"""Parameters with mass at a point, against closed forms and quadrature."""

import numpy as np
import pytest
from scipy import integrate, stats

import mhdsl
from mhdsl.results.diagnostics import estimate


def assert_mean(draws, exact):
    found = estimate(np.asarray(draws, float))
    assert abs(found.mean[0] - exact) < 4.5 * found.mcse[0]


def fitted(text, data=None):
    fit = mhdsl.parse(text, data).sample(seed=1, progress=False)
    assert fit.ok, fit.problems
    return fit


def test_the_draws_are_exactly_zero_as_often_as_the_bayes_factor_says():
    text = "data y\nb ~ Mixture([0.5, 0.5], PointMass(0), Normal(0, 100))\ny ~ Normal(b, 0.05)"
    fit, odds = fitted(text, {"y": 0.2}), stats.norm.pdf(0.2, 0, [0.05, np.hypot(100, 0.05)])
    assert_mean(fit["b"] == 0, odds[0] / odds.sum())
    assert ((fit["b"] != 0) == fit["b_in_slab"]).all()
    assert list(fit.summary()) == ["b", "b_in_slab"]
    assert "b = b_in_slab b_slab" in str(mhdsl.parse(text).derive())


@pytest.mark.parametrize("spread", ["tau", "variance=tau"])
def test_effects_whose_scale_may_be_zero(spread):
    y, power = np.array([1, -1, 2, 0.3, -2]), 2 if spread == "tau" else 1
    fit = fitted(
        f"""data y[J]
        tau ~ Mixture([0.5, 0.5], PointMass(0), Exponential(1))
        a[1:J] ~ Normal(0, {spread})
        y ~ Normal(a, 1)""",
        {"y": y},
    )
    slab = integrate.quad(lambda t: np.exp(-t) * stats.norm.pdf(y, 0, np.sqrt(1 + t**power)).prod(), 0, 50)[0]
    assert_mean(fit["tau"] > 0, slab / (slab + stats.norm.pdf(y).prod()))
    assert (fit["a"][fit["tau"] == 0] == 0).all()


def test_rates_that_may_be_zero_with_an_unknown_weight():
    fit = fitted(
        """data y[J]
        w ~ Beta(1, 1)
        rate[1:J] ~ Mixture([w, 1 - w], PointMass(0), Gamma(2, 1))
        y ~ Poisson(rate)""",
        {"y": [0, 0, 3]},
    )
    likelihood = np.polynomial.Polynomial([1 / 4, 3 / 4]) ** 2 * [1, -1]
    assert_mean(fit["w"], (likelihood * [0, 1]).integ()(1) / likelihood.integ()(1))
    assert (fit["rate"][..., 2] > 0).all()


def test_bounds_reweigh_several_points_and_a_slab():
    fit = fitted(
        "b ~ Mixture([0.3, 0.2, 0.1, 0.4], PointMass(0), PointMass(1.5), PointMass(-1), Cauchy(0,1)) positive"
    )
    assert_mean(fit["b"] == 0, 0.3 / 0.7)
    assert_mean(fit["b"] == 1.5, 0.2 / 0.7)
    assert fit["b"].min() == 0


def test_other_statements_may_give_some_elements():
    fit = fitted("b[1] ~ Normal(3, 1)\nb[2] = 0\nb[3:4] ~ Mixture([0.3, 0.7], PointMass(0), Normal(5, 1))")
    assert_mean(fit["b"][..., 0], 3)
    assert_mean(fit["b"][..., 3], 3.5)
    assert ((fit["b"] != 0) == fit["b_in_slab"]).all()


def test_a_count_with_extra_zeros_stays_a_whole_number():
    fit = fitted("data y\nn ~ Mixture([0.3, 0.7], PointMass(0), Poisson(4))\ny ~ Binomial(n, 0.5)", {"y": 0})
    assert_mean(fit["n"] == 0, (0.3 + 0.7 * np.exp(-4)) / (0.3 + 0.7 * np.exp(-2)))


def test_a_missing_value_is_imputed_as_zero_or_not():
    text = "data x[N], y[N]\nx ~ Mixture([0.4, 0.6], PointMass(0), Normal(2, 1))\ny ~ Normal(x, 1)"
    fit = fitted(text, {"x": [0, np.nan], "y": [0, 0.5]})
    odds = [0.4, 0.6] * stats.norm.pdf(0.5, [0, 2], [1, np.sqrt(2)])
    assert_mean(fit["x_imputed"] == 0, odds[0] / odds.sum())


def test_the_prior_simulates_and_a_saved_fit_predicts(tmp_path):
    text = """data X[N, K], y[N]
    b[1:K] ~ Mixture([0.7, 0.3], PointMass(0), Normal(0, 2))
    y ~ Normal(X @ b, 0.1)"""
    model = mhdsl.parse(text, {"X": np.eye(2), "y": [3, 0]})
    assert_mean(model.predict(draws=4000, seed=1)["b"].reshape(1, -1, 2)[..., 0] == 0, 0.7)
    model.sample(seed=1, progress=False).save(tmp_path / "fit.nc")
    fit = mhdsl.load_fit(tmp_path / "fit.nc")
    assert list(fit.summary()) == ["b[1]", "b[2]", "b_in_slab[1]", "b_in_slab[2]"]
    predicted = model.predict(fit, {"X": [[2, 0]]}, seed=1)["y"]
    assert predicted.mean() == pytest.approx(6 * 4 / 4.01, abs=0.03)
