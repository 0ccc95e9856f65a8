"""A user's proposal, compiled: wrong draws or a wrong Hastings ratio would move these means."""

import numpy as np
import pytest
from arviz_stats.base import array_stats

import mhdsl

MEANS = {
    "drift on another scale": ("x ~ Exponential(1)\npropose log(x') ~ Normal(log(x) + 0.5, 1)", 1),
    "falling map": ("x ~ Gamma(3, 2)\npropose 1 / x' ~ Gamma(2, 2 * x)", 1.5),
    "no quantile in closed form": ("x ~ Beta(2, 5)\npropose x' ~ Beta(1 + 4 * x, 2)", 2 / 7),
    "truncated": ("x ~ Gamma(3, 2)\npropose x' ~ Normal(x, 2) positive", 1.5),
    "leaves the support": ("x ~ Gamma(3, 2) via softplus\npropose x' ~ Normal(x + 0.3, 2)", 1.5),
    "mixture": ("x ~ Normal(1, 1)\npropose x' ~ Mixture([0.8, 0.2], Normal(x, 1), Normal(3, 2))", 1),
    "whole numbers": ("x ~ Poisson(4)\npropose x' ~ Poisson(x + 1)", 4),
    "array": ("x[1:2] ~ Gamma([3, 6], 2)\npropose x'[k] ~ LogNormal(log(x[k]), 0.5) for k in 1:2", [1.5, 3]),
    "one element": ("x[1:2] ~ Gamma([3, 6], 2)\npropose x'[2] ~ Exponential(0.3)", [1.5, 3]),
    "reads another parameter": ("m ~ Normal(2, 1)\nx ~ Normal(m, 1)\npropose x' ~ Normal(m + 1, 2)", 2),
    "moves another's bound": ("x ~ Gamma(3, 2)\nv ~ Uniform(0, x)\npropose x' ~ Exponential(0.5)", 1.5),
}


@pytest.mark.parametrize("name", MEANS)
def test_the_target_is_kept(name):
    text, expected = MEANS[name]
    fit = mhdsl.parse(text).sample(seed=1, draws=20_000, progress=False)
    draws = np.atleast_3d(fit["x"]).transpose(2, 0, 1)
    error = array_stats.mcse(draws.astype(float), method="mean")
    assert np.all(error < 0.02 * np.array(expected))
    assert np.all(np.abs(draws.mean((1, 2)) - expected) < 5 * error)


def test_tied_elements_take_no_proposal():
    with pytest.raises(mhdsl.ModelError, match=r"2:9.*proposal"):
        mhdsl.parse("x[1:2] ~ Normal(0, 1) ordered\npropose x'[1] ~ Normal(x[1], 1)").sample(progress=False)
