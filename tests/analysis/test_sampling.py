"""Morphs end to end. Morphed densities are those of R's mcmc; expectations are closed forms or quadrature."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import stats

import mhdsl
from mhdsl import Morph

STUDENT = "x ~ StudentT(3, 0, 1)"
MULTIVARIATE = "x[1:3] ~ MvStudentT(4, [1, -1, 0], [[2, 0.5, 0], [0.5, 1, 0.3], [0, 0.3, 1.5]])"


def sample(text, data=None, **options):
    return mhdsl.parse(text, data=data).sample(**{"draws": 10_000, "seed": 1, "progress": False} | options)


def assert_mean(values, expected):
    values = np.asarray(values, float)
    ess = float(array_stats.ess(values, method="mean"))
    assert ess > 200
    assert abs(values.mean() - expected) < 5 * values.std() / np.sqrt(ess)


@pytest.mark.parametrize(
    ("text", "morph", "at", "value"),
    [
        (STUDENT, Morph(b=1), [0], -0.694036030183),
        (STUDENT, Morph(b=1), [0.4], -0.753092181718),
        (STUDENT, Morph(b=1), [-2.5], -6.04115013316),
        (STUDENT, Morph(r=1, p=3), [2.5], -4.00548645465),
        (STUDENT, Morph(b=0.5, r=1, p=3), [2], -2.12862219675),
        (MULTIVARIATE, Morph(b=1), [0, 0, 0], -3.77642116069),
        (MULTIVARIATE, Morph(b=1), [0.3, -0.2, 0.1], -2.69737367204),
        (MULTIVARIATE, Morph(b=0.5, r=1, p=3, center=[1, -1, 0]), [1, 1, -1.5], -4.44787036789),
    ],
)
def test_morphed_densities(text, morph, at, value):
    assert mhdsl.parse(text).morphed(morph).log_density(at) == pytest.approx(value, rel=1e-10)


@pytest.mark.parametrize("morph", ["auto", Morph(b=1, r=0, p=3)], ids=str)
@pytest.mark.parametrize("kernel", ["auto", "rwm", "mala", "hmc", "nuts", "tempering"])
def test_every_kernel_under_a_morph(kernel, morph):
    fit = sample(STUDENT, kernel=kernel, morph=morph)
    assert fit.ok
    assert fit.run.morph.is_exponential
    assert_mean(abs(fit["x"]) > 5, 2 * stats.t.sf(5, 3))


@pytest.mark.parametrize("kernel", ["rwm", "auto"])
def test_the_multivariate_t(kernel):
    x = sample(MULTIVARIATE, kernel=kernel)["x"]
    assert_mean(x[..., 0] > 4, stats.t.sf(3 / np.sqrt(2), 4))
    assert_mean(x[..., 1], -1)


def test_the_cauchy_location():
    text = "data y[N]\nm ~ Flat()\ny ~ Cauchy(m, 1)"
    m = sample(text, {"y": [-1.5, 0.2, 0.9, 7]}, kernel="rwm")["m"]
    assert_mean(m, 0.2504954903)
    assert_mean(m > 2, 0.0296160014)


def test_a_logistic_slope_gets_the_polynomial_morph():
    text = "data x[N], y[N]\nb ~ Flat()\ny ~ Bernoulli(inv_logit(b * x))"
    fit = sample(text, {"x": [-2, -1, 0, 1, 2], "y": [0, 1, 0, 1, 1]}, kernel="rwm")
    assert (fit.run.morph.is_polynomial, fit.run.morph.is_exponential) == (True, False)
    assert_mean(fit["b"], np.pi / 2)


def test_warm_up_finds_the_centre_and_says_so():
    fit = sample("x ~ Cauchy(1000000, 0.001)", kernel="rwm")
    assert fit.run.morph.center == pytest.approx([1e6], abs=1e-3)
    assert any("morphed" in note and "centre" in note for note in fit.notes)
    assert_mean(fit["x"] > 1e6 + 1e-3, 0.25)


def test_light_tails_are_left_alone():
    assert sample("x ~ Normal(0, 1)", kernel="rwm", draws=100).run.morph is None


def test_only_the_morphed_walk_comes_back_from_far_out():
    options = {"kernel": "rwm", "initial": {"x": 1e6}, "scale": 2, "warmup": 0, "draws": 200}
    assert sample(STUDENT, morph="none", **options)["x"].min() > 9e5
    morphed = sample(STUDENT, morph=mhdsl.parse(STUDENT).tails().morph, **options)
    assert (abs(morphed["x"]).min(axis=1) < 5).all()


def test_a_step_that_overflows_is_rejected():
    fit = sample(STUDENT, kernel="rwm", morph=Morph(b=1, p=3), scale=1000, initial={"x": 1}, draws=200)
    assert np.isfinite(fit["x"]).all()
    assert fit.run.statistics["n_invalid"].sum() == 0
