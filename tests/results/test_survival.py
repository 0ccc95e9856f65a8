"""Survival curves against SciPy's, and against the closed forms of special designs."""

import numpy as np
import pytest
from scipy import optimize, stats

import mhdsl
from mhdsl.results.survival import survival_curve


def survival_at(times, low, high):
    corners, survival = survival_curve(np.array(low, float), np.array(high, float))
    return np.r_[1, survival][np.searchsorted(corners, times, "right")]


def tied_sample(seed):
    generator = np.random.default_rng(seed)
    return generator.integers(1, 25, 60).astype(float), generator.random(60) < 0.4


@pytest.mark.parametrize("seed", range(5))
def test_right_censoring_gives_kaplan_meier(seed):
    times, censored = tied_sample(seed)
    expected = stats.ecdf(stats.CensoredData.right_censored(times, censored)).sf.evaluate(times)
    assert survival_at(times, times, np.where(censored, np.inf, times)) == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(5))
def test_left_censoring_gives_its_mirror_image(seed):
    times, censored = tied_sample(seed)
    # "At most t" includes t, so in the mirror it leaves the risk set before the events at t.
    mirrored = stats.ecdf(stats.CensoredData.right_censored(-times - censored / 4, censored))
    found = survival_at(times + 0.5, np.where(censored, -np.inf, times), times)
    assert found == pytest.approx(mirrored.cdf.evaluate(-times - 0.5), abs=1e-5)


@pytest.mark.parametrize("seed", range(5))
def test_one_inspection_each_gives_an_isotonic_regression(seed):
    generator = np.random.default_rng(seed)
    visits = np.sort(generator.uniform(0, 3, 200))
    failed = generator.exponential(1, 200) < visits
    found = survival_at(visits, np.where(failed, 0, visits), np.where(failed, visits, np.inf))
    assert 1 - found == pytest.approx(optimize.isotonic_regression(failed * 1.0).x, abs=1e-5)


@pytest.mark.parametrize(
    ("distribution", "expected"),
    [
        ("Exponential", [[2, 2], [3, np.inf], [-np.inf, 4], [1, 6], [np.nan, np.nan]]),
        ("Poisson", [[2, 2], [2, np.inf], [-np.inf, 4], [0, 6], [np.nan, np.nan]]),
    ],
)
def test_the_report_of_a_censored_fit_and_of_its_file(distribution, expected, tmp_path):
    clauses = "right_censored if c == 1 left_censored if c == 2 interval_censored (1, 6) if c == 3"
    text = f"data y[N], c[N]\nr ~ Gamma(2, 1)\ny ~ {distribution}(r) {clauses}"
    model = mhdsl.parse(text, {"y": [2, 3, 4, None, None], "c": [0, 1, 2, 3, 0]})
    fit = model.sample(seed=1, draws=100, progress=False)
    fit.save(tmp_path / "fit.nc")
    for each in fit, mhdsl.load_fit(tmp_path / "fit.nc"):
        np.testing.assert_array_equal(each.posterior.censoring("y"), expected)
        each.report(tmp_path / "fit.html")
        page = (tmp_path / "fit.html").read_text(encoding="utf-8")
        assert "Turnbull estimate" in page
        assert "of replicates are higher" not in page
