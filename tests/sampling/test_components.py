"""Mixtures with many components: finding the main mode, and labels that can be exchanged."""

import numpy as np
import pytest

import mhdsl
from mhdsl.sampling.chains import Chains
from mhdsl.sampling.kernels.overtaking import Overtaking
from mhdsl.sampling.metric import unit_metric
from mhdsl.sampling.native.state import FROZEN
from mhdsl.sampling.plan import Block, Context, Plan
from mhdsl.sampling.run import Options
from mhdsl.sampling.workers import Workers

MIXTURE = """
data y[N], K
w[1:K] ~ Dirichlet(2)
m[1:K] ~ Normal(0, 50) ordered
s ~ HalfNormal(20)
z[1:N] ~ Categorical(w)
y ~ Normal(m[z], s)
"""


def clusters(count, seed):
    """The clusters are so far apart that each location's posterior mean is about that of its own rows."""
    generator = np.random.default_rng(seed)
    labels = generator.permutation(np.arange(200) % count)
    y = generator.normal(10 * labels - 5 * count, 1)
    return {"y": y, "K": count}, np.bincount(labels, y) / np.bincount(labels)


@pytest.mark.parametrize("seed", range(3))
def test_each_of_many_clusters_gets_its_component(seed):
    data, means = clusters(12, seed)
    fit = mhdsl.parse(MIXTURE, data).sample(seed=seed, progress=False)
    assert fit.ok
    np.testing.assert_allclose(fit["m"].mean((0, 1)), means, atol=0.03)


def test_components_of_several_dimensions():
    generator = np.random.default_rng(0)
    centres = np.array([[-30, 0], [-20, 20], [0, -20], [10, 20], [20, -20], [30, 0]])
    y = generator.normal(centres[np.arange(90) % 6], 1)
    text = """data y[N, D]
    m[k, 1:D] ~ Normal(0, 30) for k in 1:6
    w[1:6] ~ Dirichlet(2)
    z[1:N] ~ Categorical(w)
    y[i, :] ~ MvNormal(m[z[i], :], [[1, 0], [0, 1]]) for i in 1:N"""
    fit = mhdsl.parse(text, {"y": y}).sample(seed=1, draws=200, progress=False)
    found = fit["m"].mean((0, 1))
    np.testing.assert_allclose(found[found[:, 0].argsort()], y.reshape(15, 6, 2).mean(0), atol=0.1)


def test_an_exact_symmetry_is_named_without_a_search():
    data, means = clusters(8, 0)
    fit = mhdsl.parse(MIXTURE.replace(" ordered", ""), data).sample(seed=1, progress=False)
    (problem,) = fit.problems
    assert problem.startswith("Label switching: the model is the same")
    assert fit.run.kernel != "tempering"
    np.testing.assert_allclose(np.sort(fit["m"].mean((0, 1))), means, atol=0.03)


@pytest.mark.parametrize(
    ("prior", "axes"),
    [
        ("m[1:K] ~ Normal(0, 50)", {"m": 0, "w": 0}),
        ("m[1:K] ~ Normal(0, 50) ordered", {}),
        ("m[k] ~ Normal(k == 3, 50) for k in 1:K", {}),
    ],
)
def test_only_an_exact_symmetry_counts(prior, axes):
    text = MIXTURE.replace("m[1:K] ~ Normal(0, 50) ordered", prior)
    assert mhdsl.parse(text, clusters(3, 0)[0]).sampled.label_axes == axes


def test_labels_that_the_chains_exchange_freely_are_no_problem():
    text = "data y[N]\nm[1:2] ~ Normal(0, 1)\nz[1:N] ~ Categorical([0.5, 0.5])\ny ~ Normal(m[z], 2)"
    assert mhdsl.parse(text, {"y": [0.3, -0.2, 1.0]}).sample(seed=1, progress=False).ok


def test_ordered_components_pass_each_other(assert_mean):
    """A narrow component lies within a wide one, on either side of its centre."""
    generator = np.random.default_rng(3)
    y = np.concatenate((generator.normal(0, 0.05, 30), generator.normal(0.3, 2, 30)))
    text = """data y[N]
    m[1:2] ~ Normal(0, 3) ordered
    s[1:2] ~ LogNormal(0, 2)
    w[1:2] ~ Dirichlet(1)
    z[1:N] ~ Categorical(w)
    y ~ Normal(m[z], s[z])"""
    fit = mhdsl.parse(text, {"y": y}).sample(seed=1, progress=False)
    assert any("pass each other" in note for note in fit.notes)
    # With no order, the narrow one keeps its label, and the chance that it is the lower is the same.
    free = text.replace(" ordered", "").replace("LogNormal(0, 2)", "LogNormal(0, 2) ordered")
    other = mhdsl.parse(free, {"y": y}).sample(seed=1, draws=10_000, progress=False)
    assert_mean(fit["s"][..., 0] < fit["s"][..., 1], np.mean(other["m"][..., 0] < other["m"][..., 1]), 100)


@pytest.mark.parametrize("count", [2, 4])
def test_a_trade_exchanges_labels_and_preserves_volume(count):
    """In a model with no data, each trade must then be accepted, for rows and columns of a matrix too."""
    text = f"""m[1:{count}] ~ Normal(0, 3) ordered
    s[1:{count}] ~ Gamma(2, 1)
    P[k, 1:{count}] ~ Dirichlet(1) for k in 1:{count}
    z[1] ~ DiscreteUniform(1, {count})
    z[t] ~ Categorical(P[z[t - 1], :]) for t in 2:3
    factor 1e-12 * m[z] * s[z]"""
    model = mhdsl.parse(text)
    target = model.sampled_target
    assert len(target.neighbours) == count - 1
    for k, pair in enumerate(target.neighbours):
        block = Block(np.arange(target.size), Overtaking(neighbours=(pair,)), unit_metric(target.size))
        plan = Plan(Context(Options(), np.random.default_rng(1), Workers(1)), target, (block,), target.starts)
        chains = Chains(plan, FROZEN)
        ends = chains.fill(chains.room(1, 1), 1).positions[:, 0]
        before, after = (model.sampled.shown(target, target.settings, rows) for rows in (target.starts, ends))
        order = np.r_[:k, k + 1, k, k + 2 : count]
        np.testing.assert_allclose(after["s"], before["s"][:, order])
        matrices = before["P"].reshape(-1, count, count)[:, order][:, :, order]
        np.testing.assert_allclose(after["P"], matrices.reshape(len(ends), -1), atol=1e-9)
