"""Each model of the gallery, with default settings, recovers the values that its data was simulated from."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy import integrate, stats

import mhdsl

GALLERY = Path(__file__).parents[1] / "examples" / "gallery"
TRUTH = json.loads((GALLERY / "truth.json").read_text())


def fitted(name, data=None):
    model = mhdsl.load(GALLERY / f"{name}.mh", GALLERY / f"{data or name}.csv")
    return model, model.sample(seed=1, progress=False)


@pytest.mark.parametrize("name", TRUTH)
def test_recovers_the_truth(name):
    _, fit = fitted(name)
    assert fit.ok, fit.problems
    for quantity, truth in TRUTH[name].items():
        mean, sd = fit[quantity].mean((0, 1)), fit[quantity].std((0, 1))
        assert np.all(np.abs(mean - truth) < 3.5 * sd), quantity
        assert np.all(sd < np.abs(truth) / 2), f"{quantity} is too vague for this to be a test"


def test_the_comparison_of_two_rates_matches_quadrature():
    model, fit = fitted("ab_test")
    sales, visitors = (model.dataset.values[name] for name in ("sales", "visitors"))
    new, old = (stats.beta(1 + k, 1 + n - k) for k, n in zip(sales, visitors, strict=True))
    exact = integrate.quad(lambda rate: new.pdf(rate) * old.cdf(rate), *new.interval(1 - 1e-9))[0]
    error = np.sqrt(exact * (1 - exact) / 400)  # a fit that is ok has at least 400 effective draws
    assert fit["new_is_better"].mean() == pytest.approx(exact, abs=4 * error)


def test_counties_improve_on_pooling_and_a_new_one_is_less_certain():
    model, fit = fitted("radon")
    assert mhdsl.compare({"pooled": fitted("radon_pooled", "radon")[1], "counties": fit}).best == "counties"
    level = model.predict(fit, GALLERY / "radon_new.csv", seed=1)["a"]
    assert level[:, -1].std() > level[:, model.dataset.labels["J"].index("Oak")].std()


def test_every_model_is_run_and_listed():
    names = {path.stem for path in GALLERY.glob("*.mh")}
    assert names == {*TRUTH, "radon_pooled"}
    assert all(f"({name}.mh)" in (GALLERY / "README.md").read_text() for name in names)
