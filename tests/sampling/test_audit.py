"""Independent parts, and mass that no chain would visit by itself."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import special, stats

import mhdsl
from mhdsl.analysis.independence import independent_parts
from mhdsl.sampling import runner
from mhdsl.sampling.run import Options

SIGNS = "a[1:K] ~ Normal(0.5, 2)\ny ~ Normal(a^2, 0.2)\n"
POSITIVE = 0.622275  # the chance of each sign where y is 4, by quadrature


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("x[1:3] ~ Cauchy(0, 1)", [[0], [1], [2]]),
        ("m ~ Normal(0, 1)\nx[1:2] ~ Cauchy(m, 1)\nw ~ Gamma(1, 1)", [[0, 1, 2], [3]]),
        ("x[1:2] ~ Normal(0, 1)\nw[1:2] ~ Cauchy(x, 1)", [[0, 2], [1, 3]]),
        ("x[1:3] ~ Normal(0, 1)\nd = x[1] - x[3]\nfactor -d^4", [[0, 2], [1]]),
        ("x[1:3] ~ Normal(0, 1)\ntotal = sum(x)", [[0], [1], [2]]),
        ("x[1:3] ~ Normal(0, 1)\nfactor -sum(x)^4", [[0, 1, 2]]),
        ("x[1:2] ~ Normal(0, 1)\nk ~ Poisson(1)\nfactor -x[min(k + 1, 2)]^4", [[0, 1, 2]]),
        ("x[1:2] ~ Normal(0, 1)\nz ~ Bernoulli(0.5)\nfactor -z * x[1]^4\nfactor -z * x[2]^4", [[0, 1]]),
        ("p[1:3] ~ Dirichlet(2)\nw ~ Normal(0, 1)\nfactor p[2]", [[0, 1], [2]]),
    ],
)
def test_the_parts_are_found_element_by_element(text, parts):
    coordinates = mhdsl.parse(text).pipeline.outline.coordinates
    assert sorted(part.tolist() for part in independent_parts(coordinates)) == parts


def test_parts_that_are_proved_log_concave_need_no_audit():
    target = mhdsl.parse("a[1:50] ~ Laplace(0, 1)\nb ~ Cauchy(0, 1)\nc ~ Gamma(2, 1)").target
    assert [part.tolist() for part in target.parts] == [[50]]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    "beside",
    [
        "pad[1:110] ~ Laplace(0, 0.3)",
        "k ~ Poisson(4)\nb ~ Mixture([0.5, 0.5], Normal(0, 0.01), Normal(0, 5))",
        "w ~ Normal(sum(a^2), 5)",  # which ties the signs into one part, and leaves their chances alone
    ],
)
def test_a_thousand_modes_get_their_weights_whatever_is_beside_them(beside, seed, assert_mean):
    fit = mhdsl.parse(f"data y[K]\n{SIGNS}{beside}", {"y": [4] * 10}).sample(seed=seed, progress=False)
    assert fit.ok
    assert_mean(fit["a"] > 0, POSITIVE)


@pytest.mark.parametrize("seed", range(2))
def test_a_wide_state_with_no_mode_is_found_among_many_coordinates(seed, assert_mean):
    text = """
    b[1:30] ~ Flat()
    factor logsumexp([log(0.3) - sum(b^2) / 2, log(0.7) - sum(b^2) / 0.0002 - 30 * log(0.01)])
    """
    fit = mhdsl.parse(text).sample(seed=seed, progress=False)
    assert fit.ok
    assert_mean((fit["b"] ** 2).mean(-1) > 0.01, 0.3)


def test_indicators_that_share_a_rate_are_proposed_one_at_a_time(assert_mean):
    y = np.r_[np.linspace(2, 4, 7), np.linspace(-1, 1, 13)]
    text = "data y[J]\np ~ Beta(1, 1)\nz[1:J] ~ Bernoulli(p)\nb[1:J] ~ Laplace(0, 10)\ny ~ Normal(z * b, 1)"
    fit = mhdsl.parse(text, {"y": y}).sample(seed=1, progress=False)
    b, p = np.linspace(-15, 15, 3001)[:, None], np.linspace(0, 1, 1001)[:, None]
    slab = np.trapezoid(stats.laplace.pdf(b, 0, 10) * stats.norm.pdf(y - b), b, axis=0)
    weights = special.softmax(np.log(p * slab + (1 - p) * stats.norm.pdf(y)).sum(1))
    assert fit.ok
    assert_mean(fit["p"], weights @ p[:, 0])


def test_mass_that_a_fixed_walk_cannot_reach_fails_the_verdict_by_name():
    model = mhdsl.parse("w ~ Normal(0, 1)\nx ~ Mixture([0.7, 0.3], Normal(0, 1), Normal(40, 1))")
    fit = model.sample("rwm", scale=1.5, initial={"x": 0}, seed=1, progress=False)
    (problem,) = fit.problems
    assert "`x`" in problem
    assert 20 < float(problem.partition("%")[0].split()[-1]) < 40


def test_draws_that_begin_with_a_transient_are_given_up(targets, monkeypatch):
    warm_up = runner.warm_up

    def stranding(plan, progress):
        plan = warm_up(plan, progress)
        return replace(plan, positions=plan.positions + np.array([[200.0], [0], [0], [0]]))

    monkeypatch.setattr(runner, "warm_up", stranding)
    run = runner.sample(targets.normal([0.0], [[1.0]]), Options("rwm", seed=1), lambda run: 1.0)
    assert np.abs(run.positions).max() < 6


@pytest.mark.parametrize("seed", range(6))
def test_parallel_ridges_are_separate_although_they_are_few_sds_apart(seed, assert_mean):
    text = "data y\na ~ Normal(0.3, 1)\nb ~ Normal(0.3, 1)\ny ~ Normal(a * b, 0.1)"
    fit, a = mhdsl.parse(text, {"y": 0.44}).sample(seed=seed, progress=False), np.linspace(-8, 8, 4000)
    weights = stats.norm.pdf(a, 0.3) * stats.norm.pdf(0.44, 0.3 * a, np.hypot(a, 0.1))
    assert_mean(fit["a"] > 0, weights[a > 0].sum() / weights.sum(), 100)
