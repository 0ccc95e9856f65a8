"""Sampling a model with differential equations, and all that comes after."""

import numpy as np
import pytest
from scipy import integrate, stats

import mhdsl
from mhdsl.codegen import module
from mhdsl.sampling import evaluate

DRUG = """
data ID[N] in J, TIME[N], AMT[N], RATE[N], DV[N]
typical ~ Normal(-1, 0.3)
k[1:J] ~ LogNormal(typical, 0.2)
drip[j]'(t) = 0 * k[j] for j in 1:J
c[j]'(t) = -k[j] * c[j](t) + drip[j](t) + sum(RATE[r] * (t < 1) for r in 1:N if ID[r] == j) for j in 1:J
drip(0) = 0
c(0) = 0
c[ID](TIME) += AMT
level = c[ID](TIME)
DV ~ Normal(level, 0.3)
"""
ROWS = {
    "ID": list("aaabbb"),
    "TIME": [0, 1, 4, 0, 2, 3],
    "AMT": [10, None, None, 5, None, None],
    "RATE": [0, 0, 0, 0, 0, 0],
    "DV": [None, 7.1, 2.4, None, 2.2, 1.5],
}


@pytest.fixture(scope="module")
def drug():
    return mhdsl.parse(DRUG, ROWS).sample(seed=1, progress=False)


def test_a_state_is_read_at_any_time_also_from_a_file(drug, tmp_path):
    drug.save(tmp_path / "fit.nc")
    for fit in (drug, mhdsl.load_fit(tmp_path / "fit.nc")):
        np.testing.assert_allclose(fit['c["b"](2.5)'], 5 * np.exp(-2.5 * fit["k"][..., 1]), 1e-10)


def test_new_doses_times_and_subjects(drug):
    rows = {"ID": list("bbbzz"), "TIME": [1, 3, 8, 0, 2], "AMT": [20, 20, 0, 0, 0], "RATE": [0, 0, 0, 3, 0]}
    new = drug.predict(rows, draws=drug.chains * drug.draws, seed=1)
    known, unseen = drug["k"][..., 1].ravel(), new["k"][:, -1]
    np.testing.assert_allclose(new["level"][:, 2], 20 * (np.exp(-7 * known) + np.exp(-5 * known)), 1e-10)
    np.testing.assert_allclose(new["level"][:, 4], 3 * -np.expm1(-unseen) / unseen * np.exp(-unseen), 1e-10)
    assert stats.kstest((np.log(unseen) - drug["typical"].ravel()) / 0.2, "norm").pvalue > 1e-4


def test_the_report_draws_each_trajectory(drug, tmp_path):
    drug.report(path := tmp_path / "report.html")
    assert all(title in path.read_text() for title in ("c[a](t)", "c[b](t)", "drip[a](t)"))


def test_the_page_with_and_without_data():
    for data in (ROWS, None):
        page = mhdsl.parse(DRUG, data).derive()
        text = " ".join(str(page).split())
        assert "∂c′[j]/∂c[j] = -k[j]" in text and "∂c′[j]/∂k[j] = -c[j]" in text
        assert "level[i] = c[ID[i]](TIME[i])" in text and "matrix exponential" in text
        assert "solution" not in text and page.latex()
    with pytest.raises(mhdsl.Error, match="no exact form"):
        mhdsl.parse(DRUG, ROWS).derive().log_density  # noqa: B018


GROWTH = """
data time[N], y[N]
r ~ Normal(0.5, 0.05)
n'(t) = r * n(t) * (1 - n(t))
n(0) = 0.01
y ~ Normal(n(time), 1e-4)
later = n(1000)
"""


def logistic(rate, time):
    return 1 / (1 + 99 * np.exp(-np.multiply.outer(rate, time)))


def test_a_tolerance_that_would_bias_the_draws_is_tightened(monkeypatch):
    time, rates = np.arange(2.0, 20), np.linspace(0.4995, 0.5005, 4001)
    y = logistic(0.5, time)
    weights = np.exp(-0.5 * (((logistic(rates, time) - y) / 1e-4) ** 2).sum(1))
    mean = np.average(rates, weights=weights)
    sd = np.sqrt(np.average((rates - mean) ** 2, weights=weights))
    monkeypatch.setattr(module, "SOLVER_TOLERANCE", 1e-2)
    model = mhdsl.parse(GROWTH, {"time": time, "y": y})
    loose = evaluate.densities(model.target, model.target.settings, rates[:, None])
    assert abs(rates[loose.argmax()] - mean) > sd

    fit = model.sample(seed=1, progress=False)
    assert fit.ok and any("made again" in note for note in fit.notes)
    assert abs(fit["r"].mean() - mean) < 5 * sd / np.sqrt(400)
    np.testing.assert_allclose(fit["later"], 1, 1e-7)


def test_a_solver_that_gives_up_beside_the_draws_fails_the_verdict():
    fit = mhdsl.parse("a ~ Normal(0.4, 0.2)\nx'(t) = a * x(t)^2\nx(0) = 1\nfactor -1 / x(2)").sample(
        kernel="rwm", seed=1, progress=False
    )
    assert not fit.ok and "differential equations explode" in " ".join(fit.problems)


def test_no_point_makes_the_solver_run_for_ever():
    text = """u[1:3] ~ Flat()
        x'(t) = u[1] * cos(u[2] * t) * sign(x(t)) + (mod(t, u[3]) < 0.1)
        x(0) = 1
        factor x(9)"""
    model = mhdsl.parse(text)
    assert np.isfinite(model.log_density([0.1, 1, 1]))
    for wild in ([0.1, 1e9, 1], [-1e3, 0, 1], [0.1, 1, 1e-9]):  # it oscillates, chatters, or switches
        assert np.isnan(model.log_density(wild))


def test_a_prior_may_read_a_state_and_a_missing_input_is_imputed():
    text = """data dose[2]
        dose ~ Normal(2, 0.5)
        x'(t) = -x(t)^2
        x(0) = exp(dose)
        z ~ Normal(x[2](1), 0.1)"""
    fit = mhdsl.parse(text, {"dose": [1, None]}).sample(seed=1, progress=False)
    residuals = (fit["z"] - 1 / (1 + np.exp(-fit["dose"][..., 1]))) / 0.1
    assert fit.ok and abs(residuals.mean()) < 0.25 and abs(residuals.std() - 1) < 0.2


def test_a_time_that_comes_from_a_reading_and_a_system_that_the_density_does_not_read():
    text = "k ~ Uniform(1, 2)\nx'(t) = -k * x(t)\nx(0) = 1\nagain = x(x(1))"
    new = mhdsl.parse(text).predict(draws=20, seed=1)
    np.testing.assert_allclose(new["again"], np.exp(-new["k"] * np.exp(-new["k"])), 1e-12)


def test_the_first_search_finds_the_mode_that_is_in_phase():
    """About half of the climbs end at a mode where the cycles are taken for noise."""
    text = """data year[N], prey[N], predators[N]
        u[1:4] ~ Normal([1, 0.05, 1, 0.05], [0.5, 0.05, 0.5, 0.05]) positive
        first[1:2] ~ LogNormal(log(10), 1)
        sigma ~ LogNormal(-1, 1)
        x'(t) = (u[1] - u[2] * y(t)) * x(t)
        y'(t) = (u[4] * x(t) - u[3]) * y(t)
        x(0) = first[1]
        y(0) = first[2]
        prey ~ LogNormal(log(x(year)), sigma)
        predators ~ LogNormal(log(y(year)), sigma)"""

    def rates(_, z):
        return (0.55 - 0.028 * z[1]) * z[0], (0.024 * z[0] - 0.8) * z[1]

    years = np.arange(21.0)
    exact = integrate.solve_ivp(rates, (0, 20), [34, 6], t_eval=years, rtol=1e-8).y
    prey, predators = exact * np.random.default_rng(0).lognormal(0, 0.25, exact.shape)
    model = mhdsl.parse(text, {"year": years, "prey": prey, "predators": predators})
    for seed in range(8):
        assert model.sample(draws=20, warmup=0, seed=seed, progress=False)["sigma"].max() < 0.5


def test_calibration():
    model = mhdsl.parse(GROWTH.replace("1e-4", "0.1"), {"time": [3, 9, 12], "y": [0, 0.5, 0.8]})
    assert model.calibrate(runs=10, seed=1).ok
