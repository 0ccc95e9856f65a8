"""Draws of whole numbers past 2^63, against their exact moments."""

import numpy as np
import pytest
from scipy import stats

import mhdsl
from mhdsl.distributions import REGISTRY

DRAWS = 4000
HUGE = [
    ("Geometric", (1e-20,), stats.expon(0, 1e20)),
    ("Poisson", (1e20,), stats.norm(1e20, 1e10)),
    ("Binomial", (1e20, 0.9), stats.norm(9e19, 3e9)),
    ("BetaBinomial", (1e20, 2, 3), stats.beta(2, 3, 0, 1e20)),
    ("NegativeBinomial", (1e20, 2), stats.gamma(2, 0, 5e19)),
    ("DiscreteUniform", (-1e20, 1e20), stats.uniform(-1e20, 2e20)),
]


@pytest.mark.parametrize(("name", "arguments", "limit"), HUGE)
def test_huge_draws_follow_their_continuous_limit(name, arguments, limit):
    draws = REGISTRY[name].simulate(np.random.default_rng(1), (DRAWS,), *map(np.float64, arguments))
    assert stats.kstest(draws, limit.cdf).pvalue > 1e-4


def test_rare_successes_in_huge_trials():
    draws = REGISTRY["Binomial"].simulate(np.random.default_rng(1), (DRAWS,), 1e20, 2e-20)
    assert stats.binomtest(int(np.sum(draws == 0)), DRAWS, np.exp(-2)).pvalue > 1e-4


def test_huge_multinomial_counts():
    draws = REGISTRY["Multinomial"].simulate(
        np.random.default_rng(1), (DRAWS, 3), 1e20, np.array([1, 0, 1]) / 2
    )
    assert stats.kstest(draws[:, 2], stats.norm(5e19, 5e9).cdf).pvalue > 1e-4
    assert not draws[:, 1].any()


def test_a_model_reports_them_whole():
    draws = mhdsl.parse("k ~ Geometric(1e-20)").predict(draws=DRAWS, seed=1)["k"]
    assert stats.kstest(np.ravel(draws), stats.expon(0, 1e20).cdf).pvalue > 1e-4
