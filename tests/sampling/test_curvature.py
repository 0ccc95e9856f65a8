"""The metric whose directions come from the Hessian."""

import numpy as np
import pytest

import mhdsl
from mhdsl.sampling.adapt import curvature


def test_lanczos_finds_the_directions_that_stand_apart():
    random = np.random.default_rng(0)
    values = np.r_[0.01, 0.05, 0.2, 4, 30, 1000, random.uniform(0.6, 1.6, 294)]
    vectors = np.linalg.qr(random.normal(size=(300, 300)))[0]
    found = curvature._outlying(lambda v: vectors @ (values * (v @ vectors)), random.normal(size=300))
    assert np.abs(found @ vectors[:, :6]) == pytest.approx(np.eye(6), abs=1e-6)
    assert len(curvature._outlying(lambda v: v * np.nan, np.ones(300))) == 0


@pytest.mark.parametrize("seed", range(2))
def test_a_ridge_is_found_exactly_and_sampled_rightly(seed, monkeypatch):
    """b moves with each of 1,000 effects, too slightly for a few hundred draws to show."""
    size, slope, metrics = 1000, 0.2, []
    text = f"b ~ Normal(0, 1)\na[1:{size}] ~ Flat()\nfactor logpdf(Logistic({slope} * b, 1), a)"
    with_curvature = curvature.with_curvature

    def recorded(plan, block, fitted, *draws):
        metrics[:] = fitted, with_curvature(plan, block, fitted, *draws)
        return metrics[1]

    monkeypatch.setattr(curvature, "WORTH", 10**9)
    monkeypatch.setattr(curvature, "with_curvature", recorded)
    fit = mhdsl.parse(text).sample(seed=seed, draws=300, progress=False)
    ridge = np.r_[1, np.full(size, slope)]  # one sd long
    from_draws, from_hessian = (np.linalg.norm(metric.whiten(metric.center + ridge)) for metric in metrics)
    assert from_hessian < min(1.5, from_draws)
    for name, (sd, kurtosis) in {"b": (1, 3), "a": (np.hypot(np.pi / np.sqrt(3), slope), 4.2)}.items():
        found = fit.estimates(name)
        assert np.abs(found.mean / found.mcse).max() < 5
        assert np.abs(np.log(found.sd / sd) * np.sqrt(4 * found.ess_sd / (kurtosis - 1))).max() < 5
