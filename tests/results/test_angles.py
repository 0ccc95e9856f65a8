"""Angles are recognised, and summarised as SciPy's circular statistics would."""

import numpy as np
import pytest
from scipy import stats

import mhdsl
from mhdsl.results.diagnostics import estimate
from mhdsl.results.pictures.chains import elements

TURN = 2 * np.pi
HEADINGS = [3.0, -3.1, 2.9, -2.95, 3.1, -3.05, 3.13, 2.8]


@pytest.mark.parametrize(
    ("text", "periods"),
    [
        ("a ~ VonMises(0, 1)\nd = a * 180 / pi\nc = cos(a)\ns = a^2", {"a": TURN, "d": 360}),
        ("a ~ Uniform(-pi, pi)\nb ~ Uniform(-pi, pi)\ny ~ VonMises(a + b * x, 2)", {"a": TURN, "y": TURN}),
        ("a ~ Uniform(0, 6.283)\nm = cos(x - a)\ny ~ Normal(m, 1)", {"a": 6.283}),
        ("a ~ Uniform(0, 24)\ny ~ Normal(cos(2 * pi * (x - a) / 24), 1)", {"a": 24}),
        ("a ~ Uniform(0, x[2])\ny ~ Normal(sin(2 * pi * a / x[2]), 1)", {"a": 2}),
        ("a ~ Uniform(0, 12)\ny ~ Normal(cos(2 * pi * (x - a) / 24), 1)", {}),
        ("a ~ Uniform(-pi, pi)\ny ~ Normal(a + cos(a), 1)", {}),
        ("a ~ Uniform(-pi, pi)\nc = cos(a)", {}),
        ("a ~ VonMises(0, 1) in (0, 1)", {}),
        ("a[1:2] ~ Normal(0, 1)\nb = atan2(a[1], a[2])\nc = mod(b, 2 * pi)", {"b": TURN, "c": TURN}),
        ("a ~ Mixture([0.5, 0.5], VonMises(0, 1), VonMises(3, 1))\nb ~ VonMises(a, 1)\nc = a - b",
         {"a": TURN, "b": TURN, "c": TURN}),
        ("a ~ Normal(0, 1)\npi * y / 12 ~ VonMises(a, 2)", {"y": 24}),
    ],
)  # fmt: skip
def test_which_quantities_are_angles(text, periods):
    model = mhdsl.parse(f"data x[N], y[N]\n{text}", {"x": [0.5, 2], "y": [1, 2]})
    found = {name: quantity.period for name, quantity in model.quantities.items() if quantity.period}
    assert found == pytest.approx(periods)


@pytest.mark.parametrize(("low", "high", "centre"), [(-np.pi, np.pi, 3.1), (0, 24, 0.1), (0, 360, 180)])
def test_estimates_do_not_depend_on_where_the_circle_is_cut(low, high, centre):
    noise = np.random.default_rng(0).normal(0, (high - low) / 20, (4, 1000))
    draws = low + (centre + noise - low) % (high - low)
    found, uncut = estimate(draws, period=high - low), estimate(centre + noise)
    assert found.mean == pytest.approx(stats.circmean(draws, high, low))
    assert found.sd == pytest.approx(stats.circstd(draws, high, low))
    for column in "q5", "q50", "q95", "ess_bulk", "ess_tail", "r_hat":
        assert getattr(found, column) == pytest.approx(getattr(uncut, column))


def test_the_error_of_a_circular_mean_is_calibrated():
    found = estimate(np.random.default_rng(1).vonmises(np.pi, 0.7, (2, 200, 2000)), period=TURN)
    errors = np.angle(np.exp(1j * (found.mean - np.pi))) / found.mcse
    assert errors.std() == pytest.approx(1, abs=4 / np.sqrt(2 * 2000))


def test_an_angle_near_the_cut_in_a_fit_and_its_file(tmp_path):
    text = "data y[N]\nm ~ Uniform(-pi, pi)\ny ~ VonMises(m, 10)"
    model = mhdsl.parse(text, {"y": HEADINGS})
    fit = model.sample(seed=1, progress=False)
    fit.save(tmp_path / "fit.nc")
    resultant = np.exp(1j * np.array(HEADINGS)).sum()  # the posterior is von Mises
    for each in fit, mhdsl.load_fit(tmp_path / "fit.nc"):
        row = each.summary()["m"]
        assert each.ok
        assert "circular" in str(each.summary())
        assert abs(row["mean"] - np.angle(resultant)) < 5 * row["mcse"]
        assert row["sd"] == pytest.approx(stats.circstd(fit["m"]))
        (shown,) = elements(each, "m", 1)
        assert np.ptp(fit["m"]) > 6
        assert max(np.ptp(shown.values), np.ptp(shown.coordinate)) < 2
        each.report(tmp_path / "fit.html")
        assert "mean resultant length of y" in (tmp_path / "fit.html").read_text(encoding="utf-8")
