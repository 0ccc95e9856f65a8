"""Pointwise likelihoods, replicates and recovered classes against SciPy and against enumeration."""

import itertools

import numpy as np
import pytest
from scipy import stats

import mhdsl
from mhdsl.simulation import blocks
from mhdsl.workflow.draws import Draws

Y = np.array([0.4, 2.5, 1.1, 3.0])
COUNT = 4000


def at(text, data, count=2, **values):
    given = {name: np.repeat([value], count, 0) for name, value in values.items()}
    return Draws(mhdsl.parse(text, data), given, (count,), seed=1)


def pointwise(text, data, **values):
    return at(text, data, **values).log_likelihood("y")[1]


def test_censoring_truncation_gaps_and_several_statements(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK", 1)
    text = """data y[N]
    s ~ Exponential(1)
    y[i] ~ Normal(1, s) positive right_censored if i == 4 for i in 3:N
    log(y[1:2]) ~ Normal(0, s)"""
    cut = stats.truncnorm(-0.5, np.inf, 1, 2)
    expected = [*stats.lognorm(2).logpdf(Y[:2]), cut.logsf(3.0), cut.logpdf(0.7)]
    assert pointwise(text, {"y": [*Y[:2], None, 3.0, 0.7]}, s=2.0) == pytest.approx(expected)


def test_a_vector_is_one_observation():
    text = "data y[N, K]\nm ~ Normal(0, 1)\ny[i, :] ~ MvNormal(m, [[2, 1], [1, 2]]) for i in 1:N"
    expected = stats.multivariate_normal([1, 1], [[2, 1], [1, 2]]).logpdf(Y.reshape(2, 2))
    assert pointwise(text, {"y": Y.reshape(2, 2)}, m=1.0) == pytest.approx(expected)


def markov_prior(z):
    return 0.5 * np.prod([[0.8, 0.2, 0.3, 0.7][2 * a + b] for a, b in itertools.pairwise(z)])


# The statements, the number of unknowns, their prior, and which of them each observation reads.
CLASSES = {
    "independent": (
        "z[1:N] ~ Bernoulli(0.3)\nc = z",
        4,
        lambda z: stats.bernoulli(0.3).pmf(z).prod(),
        [0, 1, 2, 3],
    ),
    "shared": (
        "z[1:2] ~ Bernoulli(0.3)\nc = z[g]",
        2,
        lambda z: stats.bernoulli(0.3).pmf(z).prod(),
        [0, 0, 0, 1],
    ),
    "chain": (
        "z[1] ~ Bernoulli(0.5)\nz[t] ~ Bernoulli(0.2 + 0.5 * z[t-1]) for t in 2:N\nc = z",
        4,
        markov_prior,
        [0, 1, 2, 3],
    ),
}


@pytest.mark.parametrize("name", CLASSES)
def test_summed_out_classes_against_enumeration(name):
    statements, size, prior, read = CLASSES[name]
    text = f"data y[N], g[N] in 2\nm ~ Normal(0, 1)\n{statements}\ny ~ Normal(m * c, 1)"
    draws = at(text, {"y": Y, "g": [1, 1, 1, 2]}, COUNT, m=2.0)
    states = np.array(list(itertools.product([0, 1], repeat=size)))
    terms = stats.norm.pdf(Y, 2 * states[:, read])
    weights = np.array([prior(z) for z in states]) * terms.prod(1)
    left_out = np.log(weights.sum() / (weights[:, None] / terms).sum(0))
    assert draws.log_likelihood("y")[0] == pytest.approx(left_out)

    expected, z = COUNT * weights / weights.sum(), draws.values("z")["z"]
    assert np.array_equal(draws.values("c")["c"], z[:, read])
    counts = (z[:, None] == states).all(-1).sum(0)
    assert np.all(np.abs(counts - expected) < 4.5 * np.sqrt(expected) + 2)
    means = draws.replicates()["y"].mean(0)
    assert means == pytest.approx(2 * expected @ states[:, read] / COUNT, abs=4.5 * np.sqrt(2 / COUNT))


def test_an_observation_that_rules_a_class_out():
    text = "data y[N]\np ~ Beta(1, 1)\nz ~ Bernoulli(0.5)\ny ~ Bernoulli(z * p)"
    assert np.exp(pointwise(text, {"y": [1, 0]}, p=0.6)) == pytest.approx([0.6 * 0.4 / 1.4, 0.4])


@pytest.mark.parametrize(
    ("rate", "formula"),
    [
        ("where(x < k, r, 2)", lambda x, k: np.where(x < k, 0.7, 2)),
        ("(x >= k) * r", lambda x, k: (x >= k) * 0.7),  # some observations rule states out
        ("r + abs(x - k)", lambda x, k: 0.7 + abs(x - k)),  # no mere switch
    ],
)
def test_a_change_point_against_enumeration(rate, formula):
    generator, k = np.random.default_rng(1), np.arange(2, 21)[:, None]
    x = generator.permutation(24)
    y = generator.poisson(formula(x, 9)).astype(float)
    y[5] = np.nan
    text = f"data y[N], x[N]\nr ~ Exponential(1)\nk ~ Poisson(8) in (2, 20)\ny ~ Poisson({rate})"
    terms = np.delete(stats.poisson.pmf(y, formula(x, k)), 5, axis=1)
    prior = stats.poisson(8).pmf(k[:, 0])
    others = [prior @ np.delete(terms, row, axis=1).prod(1) for row in range(23)]
    assert pointwise(text, {"y": y, "x": x}, r=0.7) == pytest.approx(np.log(prior @ terms.prod(1) / others))


def test_log_priors_are_on_the_scale_of_the_model():
    text = "s ~ Gamma(2, 3)\nlog(a[1:2]) ~ Normal(0, s)\np[1:3] ~ Dirichlet(2)"
    draws = at(text, {}, s=0.5, a=[1.0, 2.0], p=[0.2, 0.3, 0.5])
    found = draws.log_priors("s", "a", "p")
    assert found["s"][0] == pytest.approx(stats.gamma(2, scale=1 / 3).logpdf(0.5))
    assert found["a"][0] == pytest.approx(stats.lognorm(0.5).logpdf([1, 2]).sum())
    assert found["p"][0] == pytest.approx(stats.dirichlet([2, 2, 2]).logpdf([0.2, 0.3, 0.5]))


def test_replicates_read_the_observed_past():
    text = """data y[T], w
    r ~ Normal(0, 1)
    y[t] ~ Normal(r * y[t-1], 1) for t in 2:T
    w ~ LogDensity(-(w - r)^2)"""
    found = at(text, {"y": Y, "w": 1}, COUNT, r=2.0).replicates()
    assert list(found) == ["y"]
    assert np.all(found["y"][:, 0] == Y[0])
    assert stats.kstest((found["y"][:, 1:] - 2 * Y[:-1]).ravel(), "norm").pvalue > 1e-4


@pytest.mark.parametrize(("level", "kind"), [(0.0, np.float32), (1e9, np.float64)])
def test_many_replicates_are_rounded_only_if_that_loses_nothing(monkeypatch, level, kind):
    monkeypatch.setattr(blocks, "MOST_IN_DOUBLE_PRECISION", 100)
    found = at("data y[N]\nm ~ Flat()\ny ~ Normal(m, 1)", {"y": Y}, COUNT, m=level).replicates()["y"]
    assert found.dtype == kind
    assert stats.kstest((found - level).ravel(), "norm").pvalue > 1e-4
