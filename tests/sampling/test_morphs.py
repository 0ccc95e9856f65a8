"""Morphs: their densities against R's mcmc package, their gradients, and sampling through them."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import special, stats

from mhdsl.codegen.morph import morphed
from mhdsl.errors import Error
from mhdsl.sampling import evaluate
from mhdsl.sampling.morph import Morph
from mhdsl.sampling.run import Options
from mhdsl.sampling.runner import sample

MORPHS = [Morph(b=1), Morph(p=2.5), Morph(r=1), Morph(b=0.5, r=1, p=3, center=[1, -1, 0]), Morph(center=2)]


def run(target, **options):
    return sample(target, Options(**{"draws": 20_000, "seed": 1, "morpher": morphed} | options))


@pytest.mark.parametrize(
    ("morph", "gamma", "expected"),
    [
        (Morph(b=1), 0, -0.694036030183),
        (Morph(b=1), 0.4, -0.753092181718),
        (Morph(b=1), -2.5, -6.04115013316),
        (Morph(r=1, p=3), 2.5, -4.00548645465),
        (Morph(b=0.5, r=1, p=3), 2, -2.12862219675),
        (Morph(b=1), 1000, -math.inf),
    ],
)
def test_a_morphed_t_has_the_density_that_r_gives(morph, gamma, expected, targets):
    target = morphed(targets.student(3, 1), morph)
    assert evaluate.density(target, target.settings, [gamma]) == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize(
    "scale", [1, np.array([2, 0.5, 3.0]), np.array([[1, 0, 0], [2, 3, 0], [0.5, -1, 0.2]])]
)
@pytest.mark.parametrize("morph", MORPHS, ids=str)
def test_the_jacobian_gradient_and_inverse_agree_with_finite_differences(morph, scale, targets):
    original = targets.student(4, 3)
    target = morphed(original, replace(morph, scale=scale))
    for gamma in np.array([[0, 0, 0], [0.3, -0.2, 0.1], [1, 1, -1.5]]):
        steps = gamma + 1e-6 * np.r_[np.eye(3), -np.eye(3)]
        (beta,), _ = target.maps.to_original(gamma[None])
        jacobian = np.subtract(*np.split(target.maps.to_original(steps)[0], 2)) / 2e-6
        density, gradient = evaluate.density_and_gradient(target, target.settings, gamma)
        expected = stats.multivariate_t(np.zeros(3), df=4).logpdf(beta) + np.linalg.slogdet(jacobian)[1]
        assert density == pytest.approx(expected, abs=1e-6)
        slopes = np.subtract(*np.split(evaluate.densities(target, target.settings, steps), 2)) / 2e-6
        np.testing.assert_allclose(gradient, slopes, rtol=1e-6, atol=1e-6)
        np.testing.assert_allclose(target.maps.from_original(beta[None])[0], gamma, atol=1e-12)


@pytest.mark.parametrize(
    "constants",
    [
        {"b": 0}, {"r": -1}, {"p": 2}, {"b": math.nan}, {"b": "1"}, {"center": [[1]]}, {"center": []},
        {"scale": 0}, {"scale": [1, -1]}, {"scale": [[1, 2], [2, 4]]}, {"scale": [[1, 2]]}, {"scale": "wide"},
    ],
)  # fmt: skip
def test_bad_constants_are_refused(constants):
    with pytest.raises(Error, match=f"`{next(iter(constants))}`"):
        Morph(**constants)


def test_a_morph_that_does_not_fit_the_target_is_refused(targets):
    with pytest.raises(Error, match="has 3 coordinates"):
        morphed(targets.skewed(), Morph(b=1, center=[0, 0, 0]))
    with pytest.raises(Error, match="`propose`"):
        morphed(targets.skewed_with_proposal(), Morph(b=1))


@pytest.mark.parametrize("kernel", ["auto", "rwm", "mala", "hmc", "nuts", "tempering"])
def test_a_given_morph_works_under_every_kernel(kernel, targets, assert_mean):
    target = targets.student(3, 1)
    result = run(target, kernel=kernel, morph=Morph(b=1, center=0.5))
    assert result.morph == Morph(b=1, center=0.5)
    assert_mean(np.abs(result.positions) > 5, 2 * stats.t(3).sf(5))
    np.testing.assert_allclose(result.statistics["lp"], stats.t(3).logpdf(result.positions[..., 0]))


@pytest.mark.parametrize("kernel", ["auto", "rwm"])
@pytest.mark.parametrize("size", [1, 3])
def test_heavy_tails_are_noticed_and_morphed(kernel, size, targets, assert_mean):
    result = run(targets.student(1, size), kernel=kernel)
    assert result.morph.is_exponential
    assert_mean(np.abs(result.positions) > 20, 2 * stats.cauchy.sf(20))


def test_advice_is_asked_only_for_a_random_walk(targets, assert_mean):
    asked = []

    def advice():
        asked.append(True)
        return Morph(p=3)

    assert run(targets.skewed(), morph_advice=advice, draws=10).morph is None
    assert run(targets.skewed(), morph_advice=advice, draws=10, kernel="rwm", morph="none").morph is None
    assert not asked
    result = run(targets.skewed(), morph_advice=advice, kernel="rwm")
    assert result.morph.is_polynomial
    assert not result.morph.is_exponential
    assert_mean(result.positions, [special.digamma(1.5)] * 2)


def test_a_morphed_walk_returns_from_far_out_and_a_plain_one_does_not(targets):
    options = {"initial": [1e6], "scale": 1.0, "warmup": 0, "draws": 2000}
    assert np.abs(run(targets.student(3, 1), morph=Morph(b=1), **options).positions).min(1).max() < 1
    assert run(targets.student(3, 1), **options).positions.min() > 9e5


def test_a_morph_does_not_hide_an_improper_posterior(targets):
    for morph in ("auto", Morph(b=1)):
        result = run(
            targets.separable(), kernel="rwm", morph=morph, morph_advice=lambda: Morph(b=1), draws=500
        )
        assert "improper" in result.problems[0][1]
