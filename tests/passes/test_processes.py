"""Dense processes under a Normal likelihood, against the density of all the coordinates and closed forms."""

import numpy as np
import pytest
from scipy import stats

import mhdsl
from mhdsl.sampling.evaluate import density

GENERATOR = np.random.default_rng(0)
DATA = {
    "x": GENERATOR.uniform(0, 4, 12),
    "t": GENERATOR.integers(0, 5, 12) * 1.0,
    "w": GENERATOR.uniform(0.5, 2, 12),
    "g": list("abacabbaaaca"),
    "y": np.r_[GENERATOR.normal(size=11), np.nan],
}
HEAD = "data x[N], t[N], w[N], g[N] in J, y[N]\nr ~ LogNormal(0, 1)\ns ~ LogNormal(0, 1)\n"
MODELS = {
    "plain": "f ~ GaussianProcess(2 * s, r)\ny ~ Normal(1 + f(x), s)\nother = f([-1, 9])",
    "repeats": "f ~ GaussianProcess(2, r)\ny ~ Normal(x - 3 * f(t), s * w) weighted (w)",
    "slopes": "f ~ GaussianProcess(2, r)\ny ~ Normal(w * f(t) - s * f(0), s)",
    "groups": "f[1:J] ~ GaussianProcess([1, 2, s], r)\ny ~ Normal(f[g](t), s)",
    "sum": """f ~ GaussianProcess(1, [r, 2], smoothness=3/2)
        h[1:J] ~ GaussianProcess(s, r, period=3)
        y ~ Normal(f(x, w) + where(t > 1, h[g](t), 0), s)""",
}


@pytest.mark.parametrize("name", MODELS)
def test_the_integral_and_the_draws_are_those_of_the_whole_density(name):
    model, hyperparameters = mhdsl.parse(HEAD + MODELS[name], DATA), np.array([0.2, -0.4])
    sampled, target = model.sampled, model.sampled_target
    count = model.dimension - 2

    def whole(coefficients):
        return model.log_density_and_gradient(np.r_[hyperparameters, coefficients])

    height, slope = whole(np.zeros(count))
    covariance = np.linalg.inv([(slope - whole(unit)[1])[2:] for unit in np.eye(count)])
    mean = covariance @ slope[2:]
    integral = height - stats.multivariate_normal(mean, covariance).logpdf(np.zeros(count))
    assert density(target, 0 * target.settings, hyperparameters) == pytest.approx(integral, rel=1e-9)

    noise = np.vstack([np.zeros(sampled.noise), np.eye(sampled.noise)])
    shown = sampled.shown(
        target, 0 * target.settings, np.c_[np.tile(hyperparameters, (len(noise), 1)), noise]
    )
    draws = np.hstack([values for name, values in shown.items() if name.startswith("z_")])
    np.testing.assert_allclose(draws[0], mean, atol=1e-6)
    np.testing.assert_allclose((draws[1:] - draws[0]).T @ (draws[1:] - draws[0]), covariance, atol=1e-6)


def test_a_process_in_the_sd_is_left_to_be_sampled():
    text = "f ~ GaussianProcess(1, r)\nh ~ GaussianProcess(s, r)\ny ~ Normal(f(x), exp(h(t)))"
    parts = mhdsl.parse(HEAD + text, DATA).pipeline.sampled.integrated.integrated
    assert [effect.name for part in parts for effect in part.effects] == ["z_f"]


def test_a_chain_beside_a_dense_process_is_still_integrated_out():
    text = """
    data x[N], y[N]
    reach ~ LogNormal(0, 1)
    drift ~ GaussianProcess(1, reach, smoothness=3/2)
    season ~ GaussianProcess(1, 1, period=4)
    y ~ Normal(drift(x) + season(x), 0.3)
    """
    model = mhdsl.parse(text, {"x": np.arange(100), "y": np.sin(np.arange(100))})
    assert model.pipeline.sampled.outline.coordinates.size <= 5  # the reach, and the season's four points


@pytest.mark.parametrize(("distinct", "is_shared"), [(60, True), (6, False)])
def test_a_chain_shares_the_factor_of_a_dense_process_of_its_size(distinct, is_shared):
    text = """data t[N], x[N], y[N]
    v[1:3] ~ LogNormal(0, 1)
    f ~ GaussianProcess(1, v[1])
    g ~ GaussianProcess(1, v[2], smoothness=1/2)
    y ~ Normal(f(x) + g(t), v[3])"""
    t, x = np.arange(60.0), np.arange(60) % distinct
    model, position = mhdsl.parse(text, {"t": t, "x": x, "y": np.sin(t)}), np.log([1.5, 4, 0.3])
    assert ("Markov chain" not in str(model.derive())) == is_shared
    covariance = np.exp(-((x - x[:, None]) ** 2) / 4.5) + np.exp(-abs(t - t[:, None]) / 4) + 0.09 * np.eye(60)
    expected = stats.multivariate_normal(cov=covariance).logpdf(np.sin(t)) + stats.norm.logpdf(position).sum()
    target = model.sampled_target
    assert density(target, target.settings, position) == pytest.approx(expected, rel=1e-8)
