"""Costly targets with few coordinates, which are sampled by proposals that were fitted to all of them."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import special, stats

from mhdsl.results.diagnostics import estimate
from mhdsl.sampling import evaluate
from mhdsl.sampling.kernels.independence import Independence, Skew
from mhdsl.sampling.run import Options
from mhdsl.sampling.runner import sample


def run(target, **options):
    """As if a gradient took 0.1 ms."""
    return sample(replace(target, cost=1e5), Options(**{"draws": 1000, "seed": 1} | options))


@pytest.mark.parametrize("has_gradient", [True, False])
def test_a_skewed_target_takes_about_one_value_for_a_draw(has_gradient, targets, assert_mean):
    target = replace(targets.skewed(), has_gradient=has_gradient)
    results = [run(target, seed=seed) for seed in range(5)]
    assert {result.kernel for result in results} == {Independence.name}
    assert max(result.statistics["n_steps"].mean() for result in results) < 1.4
    assert min(estimate(result.positions).ess_bulk.min() for result in results) > 1500
    x = np.concatenate([result.positions for result in results])
    assert_mean(x, [special.digamma(1.5)] * 2)
    assert_mean((x - special.digamma(1.5)) ** 2, special.polygamma(1, 1.5) + np.array([0, 0.25]))
    assert_mean(x[..., 0] < -3, stats.gamma(1.5).cdf(math.exp(-3)))


def test_the_gradient_kernel_stays_where_it_is_cheaper(targets):
    normal = targets.normal(np.zeros(5), np.eye(5))
    assert run(replace(normal, value_share=0.1)).kernel == Independence.name
    assert run(replace(normal, value_share=0.9)).kernel == "hmc"
    assert run(targets.normal(np.zeros(80), np.eye(80))).kernel == "hmc"
    assert sample(targets.skewed(), Options(seed=1)).kernel == "hmc"


@pytest.mark.parametrize(
    "options", [{"kernel": "nuts"}, {"shape": "diagonal"}, {"adaptation": "diminishing"}]
)
def test_a_users_choice_is_kept(options, targets):
    assert run(targets.skewed(), draws=500, **options).kernel != Independence.name


@pytest.mark.parametrize("seed", range(3))
def test_a_second_mode_and_a_funnels_neck_are_still_found(seed, targets, assert_mean):
    assert_mean(run(targets.mixture(0.2, 30, 0.5, 3), seed=seed).positions[..., 0] < 15, 0.2)
    v = run(targets.funnel(1.5, 3), draws=5000, seed=seed).positions[..., 0]
    assert_mean(v < -3, stats.norm.cdf(-2))


def test_the_draws_do_not_depend_on_the_threads(targets):
    target = targets.skewed()
    assert np.array_equal(run(target, threads=1).positions, run(target, threads=3).positions)


@pytest.mark.parametrize("rows", [0, 1, 2, 7, 1000])
def test_threads_share_a_batch_of_any_length(rows, targets):
    target = targets.skewed(rows)
    alone = evaluate.gradients(target, target.settings, target.starts)
    shared = evaluate.gradients(replace(target, cost=1e7, threads=3), target.settings, target.starts)
    assert all(map(np.array_equal, alone, shared))


def test_a_skew_has_its_inverse_and_its_slope():
    skew = Skew(np.array([1.0, -2.0]), np.array([0.1, 5.0]), np.array([0.8, -0.4]))
    points = np.random.default_rng(0).normal(0, 3, (20, 2))
    images, log_slopes = skew.apply(points)
    assert skew.inverse.apply(images)[0] == pytest.approx(points)
    assert (skew.apply(points + 1e-7)[0] - images) / 1e-7 == pytest.approx(np.exp(log_slopes), rel=1e-5)
