"""Whole runs with default settings, against exact expectations."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import special, stats

from mhdsl.results.diagnostics import estimate
from mhdsl.sampling.run import Options
from mhdsl.sampling.runner import sample

KERNELS = ["auto", "rwm", "mala", "hmc", "nuts", "tempering"]


def run(target, **options):
    return sample(target, Options(**{"draws": 10_000, "seed": 1} | options))


def standardised(draws, mean, covariance):
    return (draws - mean) @ np.linalg.inv(np.linalg.cholesky(covariance)).T


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_skewed_target(kernel, targets, assert_mean):
    result = run(targets.skewed(), kernel=kernel)
    x = result.positions
    assert_mean(x, [special.digamma(1.5)] * 2)
    assert_mean((x - special.digamma(1.5)) ** 2, special.polygamma(1, 1.5) + np.array([0, 0.25]))
    assert_mean(x[..., 0] < -2, stats.gamma(1.5).cdf(math.exp(-2)))
    assert kernel in ("auto", result.kernel)
    assert not result.statistics["diverging"].any()


@pytest.mark.parametrize(
    ("kernel", "has_gradient"), [("auto", True), ("rwm", True), ("mala", True), ("rwm", False)]
)
def test_scales_far_apart(kernel, has_gradient, targets, assert_mean):
    mean, covariance = [1e6, 0, 0], [[1e-6, 0, 0], [0, 1e8, 1e8], [0, 1e8, 1e8 + 1]]
    target = replace(targets.normal(mean, covariance), has_gradient=has_gradient)
    z = standardised(run(target, kernel=kernel).positions, mean, covariance)
    assert_mean(z, 0)
    assert_mean(z**2, 1)


@pytest.mark.parametrize("size", [40, 130])
def test_many_coordinates_with_a_slow_direction(size, targets, assert_mean):
    scales = np.geomspace(1e-2, 1e2, size)
    covariance = (np.eye(size) + 5) * np.outer(scales, scales)
    result = run(targets.normal(np.ones(size), covariance), draws=1000)
    z = standardised(result.positions, 1, covariance)
    assert_mean(z, 0)
    assert_mean(z**2, 1)
    assert result.statistics["n_steps"].mean() < 8


def test_a_nearly_normal_target_costs_about_one_gradient_a_draw(targets):
    result = run(targets.normal([1, 50], [[1, 0.99], [0.99, 1]]), draws=1000)
    estimates = estimate(result.positions)
    assert result.statistics["n_steps"].mean() < 1.5
    assert estimates.ess_bulk.min() > 4000
    assert estimates.ess_tail.min() > 2000


def test_a_centred_funnel_is_explored_to_its_neck(targets, assert_mean):
    v = run(targets.funnel(2, 3), draws=20_000).positions[..., 0]
    assert_mean(v**2, 4)
    assert_mean(v < -4, stats.norm.cdf(-2))


@pytest.mark.parametrize("kernel", KERNELS)
def test_far_modes_of_unlike_widths_get_their_weights(kernel, targets, assert_mean):
    result = run(targets.mixture(0.2, 30, 0.01, 3), kernel=kernel)
    assert_mean(result.positions[..., 0] < 15, 0.2)
    np.testing.assert_allclose(result.modes, [[30] * 3, [0] * 3], atol=0.01)


def test_a_mode_that_only_the_structure_suggests_is_found(targets, assert_mean):
    target = replace(targets.mixture(0.5, 30, 1, 1), starts=np.zeros((4, 1)), mode_starts=np.array([[29.0]]))
    assert_mean(run(target).positions > 15, 0.5)


def test_no_chain_is_stranded_in_a_negligible_mode(targets):
    starts = np.repeat([[0.0, 0.0], [35.0, 35.0]], 4, axis=0)
    for has_gradient in (True, False):
        target = replace(targets.mixture(1e-12, 30, 1, 2), starts=starts, has_gradient=has_gradient)
        result = run(target, draws=200)
        assert result.positions.min() > 15
        assert result.modes is None


def test_tempering_and_jumps_together_keep_the_shape_of_each_mode(targets, assert_mean):
    result = run(targets.mixture(0.3, 8, 1, 1), kernel="tempering")
    assert_mean(np.minimum(result.positions**2, (result.positions - 8) ** 2) > 1, 0.3173105)


def test_modes_with_no_gradient_are_found(targets, assert_mean):
    result = run(replace(targets.mixture(0.3, 200, 1, 1), has_gradient=False))
    assert_mean(result.positions < 100, 0.3)


@pytest.mark.parametrize("gap", [1.0, 20.0])
def test_an_indicator_beside_a_continuous_parameter(gap, targets, assert_mean):
    assert_mean(run(targets.switch(gap)).positions, [0.75 * gap, 0.75])


def test_counts_categories_and_many_indicators(targets, assert_mean):
    assert_mean(run(targets.counts(1e4, 30), draws=5000).positions, [1e4, 3.25, *[0.2] * 30])


@pytest.mark.parametrize("kernel", ["auto", "rwm"])
def test_a_users_proposal_beside_the_kernel(kernel, targets, assert_mean):
    result = run(targets.skewed_with_proposal(), kernel=kernel, draws=20_000)
    assert_mean(result.positions, [special.digamma(1.5)] * 2)


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_hard_constraint_is_not_a_divergence(kernel, targets, assert_mean):
    result = run(targets.exponential(), kernel=kernel, draws=20_000)
    assert_mean(result.positions, 1)
    assert not result.statistics["diverging"].any()
    assert not result.statistics["n_invalid"].any()


@pytest.mark.parametrize("outside", [math.nan, math.inf])
def test_nan_and_infinity_are_counted_rejections(outside, targets, assert_mean):
    result = run(targets.exponential(outside), kernel="rwm")
    assert_mean(result.positions, 1)
    assert f"NaN or infinite: {result.statistics['n_invalid'].sum():,}" in result.notes[-1]


@pytest.mark.parametrize("kernel", KERNELS)
def test_an_improper_posterior_is_named(kernel, targets):
    result = run(targets.separable(), kernel=kernel, draws=100)
    assert [coordinate for coordinate, sentence in result.problems if "improper" in sentence] == [0]


def test_divergences_lead_to_a_smaller_step(targets, assert_mean):
    result = run(targets.funnel(1.5, 2), kernel="nuts")
    assert any("smaller step" in note for note in result.notes)
    assert result.statistics["acceptance_rate"].mean() > 0.9
    assert_mean(result.positions[..., 0] ** 2, 1.5**2)


def test_recentring_changes_the_settings_and_moves_the_chains_with_them(targets, assert_mean):
    calls = []

    class Shift:
        coordinates = np.arange(3)

        def refit(self, settings, positions, gradients):
            np.testing.assert_allclose(gradients, -(positions + settings))
            calls.append(len(positions))
            return settings + 100

        def moved(self, old, new, positions):
            return positions + old - new

    target = replace(targets.shifted(3), recentring=Shift())
    result = run(target, draws=1000)
    assert 2 <= len(calls) <= 3
    assert (result.settings, target.settings) == (100 * len(calls), 0)
    assert_mean(result.positions + result.settings, 0)


@pytest.mark.parametrize(("size", "rate"), [(1, 0.44), (20, 0.244)])
def test_the_random_walk_aims_at_the_optimal_rate(size, rate, targets):
    result = run(targets.normal(np.zeros(size), np.eye(size)), kernel="rwm")
    assert result.statistics["acceptance_rate"].mean() == pytest.approx(rate, abs=0.03)


def test_a_fixed_scale_is_used_as_given(targets, assert_mean):
    result = run(targets.normal([0], [[1]]), scale=5.0)
    assert_mean(result.statistics["acceptance_rate"], 2 / math.pi * math.atan(2 / 5))


@pytest.mark.parametrize("seed", [1, 2, 3, 4, 5])
def test_the_proposals_shape_limits_what_is_learnt(targets, seed):
    target = targets.normal([0, 0], [[1, 9.5], [9.5, 100]])
    ess = [
        estimate(run(target, kernel="rwm", shape=shape, seed=seed).positions).ess_bulk[1]
        for shape in ("scalar", "diagonal", "full")
    ]
    assert 2 * ess[0] < ess[1] < ess[2] / 2


@pytest.mark.parametrize("seed", range(3))
def test_diminishing_adaptation_learns_the_covariance(seed, targets, assert_mean):
    covariance = np.array([[1, 9.9], [9.9, 100]])
    target = replace(targets.normal([0, 0], covariance), has_gradient=False, parts=())
    frozen, adapted = (
        run(target, kernel="rwm", warmup=0, draws=40_000, adaptation=adaptation, seed=seed).positions
        for adaptation in ("two-stage", "diminishing")
    )
    assert estimate(adapted).ess_bulk.min() > 5 * estimate(frozen).ess_bulk.min()
    assert_mean(standardised(adapted, 0, covariance) ** 2, [1, 1])


def test_diminishing_adaptation_goes_on_ever_more_gently(targets, assert_mean):
    result = run(targets.skewed(), kernel="rwm", adaptation="diminishing")
    changes = np.abs(np.diff(np.log(result.statistics["step_size"])))
    assert 0 < changes[:, -100:].max() < changes[:, :100].max() / 10
    assert_mean(result.positions, [special.digamma(1.5)] * 2)
    assert np.ptp(run(targets.skewed(), kernel="rwm", draws=100).statistics["step_size"]) == 0
