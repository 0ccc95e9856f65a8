"""Variable selection among correlated predictors, against the enumeration of every subset."""

import itertools

import numpy as np
import pytest
from scipy import special, stats

import mhdsl

SLAB, ROWS, COLUMNS = 30, 25, 9
SPELLINGS = {
    "point mass": f"b[1:K] ~ Mixture([0.7, 0.3], PointMass(0), Normal(0, {SLAB}))",
    "product": f"z[1:K] ~ Bernoulli(0.3)\nraw[1:K] ~ Normal(0, {SLAB})\nb = z * raw",
    "reversed": f"z[1:K] ~ Categorical([0.3, 0.7])\nraw[1:K] ~ Normal(0, {SLAB})\nb = where(z == 1, raw, 0)",
    "narrow spike": f"b[1:K] ~ Mixture([0.7, 0.3], Normal(0, 1e-5), Normal(0, {SLAB}))",
    "groups": f"z[1:G] ~ Bernoulli(0.3)\nraw[1:K] ~ Normal(0, {SLAB})\nb = z[g] * raw",
}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_rivals_get_their_inclusion_probabilities(spelling, seed, assert_mean):
    """The columns are nearly equal and far from 0, so no coefficient can change by itself."""
    generator = np.random.default_rng(seed)
    X = 10 + generator.normal(size=(ROWS, 1)) + 0.1 * generator.normal(size=(ROWS, COLUMNS))
    y = generator.normal(2 * X[:, 0], 0.5)
    groups = np.arange(COLUMNS) // 3 if spelling == "groups" else np.arange(COLUMNS)
    states = np.array(list(itertools.product([0, 1], repeat=groups[-1] + 1)))
    covariances = SLAB**2 * (X * states[:, None, groups]) @ X.T + 50**2 + 0.25 * np.eye(ROWS)
    log_likelihoods = (
        -(np.linalg.solve(covariances, y[:, None])[..., 0] @ y + np.linalg.slogdet(covariances)[1]) / 2
    )
    exact = special.softmax(log_likelihoods + stats.bernoulli.logpmf(states, 0.3).sum(1)) @ states[:, groups]

    text = f"""data X[N, K], y[N], g[K] in G
    a ~ Laplace(0, 1e6)
    factor -a^2 / 5000
    {SPELLINGS[spelling]}
    y ~ Normal(a + X @ b, 0.5)"""
    fit = mhdsl.parse(text, {"X": X, "y": y, "g": np.arange(COLUMNS) // 3 + 1}).sample(
        seed=seed, progress=False
    )
    assert fit.ok
    assert f"Coordinates that jump between off and on: {COLUMNS}." in fit.notes
    is_open = (exact > 0.01) & (exact < 0.99)
    assert is_open.any()
    assert_mean(np.abs(fit["b"][..., is_open]) > 1e-4, exact[is_open], 200)


def test_a_few_coefficients_whose_slab_has_an_unknown_scale(assert_mean):
    y, scales = np.array([3.0, 0.2, -1.5]), np.exp(np.linspace(-6, 6, 600))
    text = """data X[N, K], y[N]
    t ~ LogNormal(0, 1)
    b[1:K] ~ Mixture([0.5, 0.5], PointMass(0), Normal(0, t))
    y ~ Normal(X @ b, 1)"""
    fit = mhdsl.parse(text, {"X": np.eye(3), "y": y}).sample(seed=1, progress=False)
    on = stats.norm.pdf(y[:, None], 0, np.hypot(1, scales))
    either = on + stats.norm.pdf(y[:, None])
    weights = stats.norm.pdf(np.log(scales)) * either.prod(0)
    assert fit.ok
    assert_mean(fit["b"] != 0, (on / either) @ weights / weights.sum())
