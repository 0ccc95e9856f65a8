"""Sampled whole numbers start where the data allows, though almost no draw from the priors is there."""

import itertools

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import stats

import mhdsl
from mhdsl.sampling import evaluate

GENERATOR = np.random.default_rng(0)
ALIVE = np.arange(6) <= GENERATOR.integers(6, size=(30, 1))
MODELS = {
    "crossed indicators": (
        """data y[I, J]
        p ~ Beta(1, 1)
        a[1:I] ~ Bernoulli(0.2)
        b[1:J] ~ Bernoulli(0.2)
        y[i, j] ~ Bernoulli(a[i] * b[j] * p) for i in 1:I, j in 1:J""",
        {"y": GENERATOR.random((30, 20)) < 0.05},
    ),
    "survivors and recruits": (
        """data y[I, T]
        p ~ Beta(1, 1)
        first[1:I] ~ Poisson(3)
        N[1:I, 1] = first
        S[i, t] ~ Binomial(N[i, t], 0.7) for i in 1:I, t in 1:T - 1
        G[1:I, 1:T - 1] ~ Poisson(1)
        N[i, t] = S[i, t - 1] + G[i, t - 1] for i in 1:I, t in 2:T
        y ~ Binomial(N, p)""",
        {"y": GENERATOR.poisson(20, (15, 5))},
    ),
    "each animal enters once": (
        """data y[I, T]
        p ~ Beta(1, 1)
        z[1:I, 1] ~ Bernoulli(0.3)
        z[i, t] ~ Bernoulli(0.7 * z[i, t - 1] + 0.2 * (sum(z[i, 1:t - 1]) == 0)) for i in 1:I, t in 2:T
        y ~ Bernoulli(z * p)""",
        {"y": ALIVE & (GENERATOR.random(ALIVE.shape) < 0.5)},
    ),
    "counts beside indicators that are summed out": (
        """data y[I]
        p ~ Beta(1, 1)
        n[1:I] ~ Poisson(2)
        z[1:I] ~ Bernoulli(0.5)
        y ~ Binomial(n * z, p)""",
        {"y": GENERATOR.poisson(300, 40) * GENERATOR.integers(2, size=40)},
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_half_of_the_starts_are_possible(name):
    target = mhdsl.parse(*MODELS[name]).target
    assert target.integers
    assert np.isfinite(evaluate.densities(target, target.settings, target.starts)).mean() >= 0.5


@pytest.mark.parametrize("seed", range(3))
def test_counts_that_add_up_against_enumeration(seed):
    text = "data y[I]\na[1:I] ~ Poisson(1)\nb[1:I] ~ Poisson(2)\ny ~ Binomial(a + b, 0.5)"
    fit = mhdsl.parse(text, {"y": [9, 12, 0, 10]}).sample(seed=seed)
    a, b = np.transpose(list(itertools.product(range(40), repeat=2)))
    weights = stats.poisson.pmf(a, 1) * stats.poisson.pmf(b, 2) * stats.binom.pmf(12, a + b, 0.5)
    draws = fit["a"][..., 1].astype(float)
    error = array_stats.mcse(draws, chain_axis=0, draw_axis=1)
    assert fit.ok
    assert draws.mean() == pytest.approx(a @ weights / weights.sum(), abs=4.5 * error)
