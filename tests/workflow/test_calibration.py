"""Calibration passes a correct sampler, and fails one with a planted fault."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import special, stats

import mhdsl
from mhdsl.distributions import REGISTRY
from mhdsl.passes.flatten import flatten
from mhdsl.transforms.scalar import Transform
from mhdsl.workflow.ranks import FALSE_ALARMS, Calibration

TEXT = "data y[N]\nrate ~ Gamma(2, 1)\ny ~ Poisson(rate)"
QUICK = {"seed": 1, "chains": 2, "threads": 1, "progress": False}


def calibrated(runs, rows):
    return mhdsl.parse(TEXT).calibrate(runs=runs, data={"N": rows}, **QUICK)


def test_a_correct_model_passes(tmp_path):
    result = calibrated(40, 2)
    assert result.ok, result.problems
    assert list(result) == ["rate", "log likelihood"]
    assert "Calibration passed" in str(result)
    assert result._repr_html_().count("<svg") == 2
    result.save(tmp_path / "ranks.png")
    assert (tmp_path / "ranks.png").read_bytes().startswith(b"\x89PNG")


def test_a_wrong_jacobian_fails(monkeypatch):
    monkeypatch.setattr(Transform, "log_jacobian", lambda self, x: 4 * x)
    assert "`rate`: the posterior is too high." in calibrated(30, 1).problems


def test_a_likelihood_that_is_ignored_fails(monkeypatch):
    # The posterior is then the prior, in which the parameter itself ranks uniformly.
    def without_observations(joint, shown):
        return flatten(replace(joint, terms=tuple(t for t in joint.terms if not t.site.observed)), shown)

    monkeypatch.setattr("mhdsl.pipeline.flatten", without_observations)
    assert calibrated(30, 20).problems == ["`log likelihood`: the posterior is too low."]


def test_a_wrong_likelihood_fails(monkeypatch):
    right = REGISTRY["Poisson"]
    wrong = replace(right, log_density=lambda x, rate: right.log_density(x, 2 * rate))
    monkeypatch.setitem(REGISTRY, "Poisson", wrong)
    assert "`rate`: the posterior is too low." in calibrated(15, 20).problems


def test_false_alarms_are_as_rare_as_stated():
    generator, trials = np.random.default_rng(0), 1500
    results = (
        Calibration(dict(zip("abc", generator.random((3, 30)), strict=True)), 30, 0) for _ in range(trials)
    )
    assert 0 < sum(not result.ok for result in results) <= stats.binom.ppf(0.999, trials, FALSE_ALARMS)


@pytest.mark.parametrize(("spread", "fault"), [(1.5, "too narrow"), (0.6, "too wide")])
def test_the_verdict_names_the_fault(spread, fault):
    ranks = special.ndtr(np.random.default_rng(0).normal(0, spread, 200))
    assert Calibration({"x": ranks}, 200, 0).problems == [f"`x`: the posterior is {fault}."]


@pytest.mark.parametrize(
    ("statements", "complaint"),
    [
        ("m ~ Flat()\ny ~ Normal(m, 1)", "improper"),
        ("m ~ Normal(mean(y), 1)\ny ~ Normal(m, 1)", "cannot simulate the data.*cycle"),
        ("m ~ Normal(0, 1)\ny ~ Normal(m, 1) right_censored if y > 1", "censored"),
        ("m ~ Beta(1, 1)\n(y > 1) ~ Bernoulli(m)", "computed from the data"),
    ],
)
def test_models_that_do_not_generate_their_data(statements, complaint):
    with pytest.raises(mhdsl.ModelError, match=complaint):
        mhdsl.parse(f"data y[N]\n{statements}", {"y": [1, 2]}).calibrate()
