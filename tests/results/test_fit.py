import json
import math

import numpy as np
import pytest

from mhdsl.errors import Error
from mhdsl.results.posterior import Axis, Quantity
from mhdsl.results.predictions import Predictions
from mhdsl.results.summary import rounded


def printed_row(table, name):
    return next(line.split()[1:] for line in str(table).splitlines() if line.startswith(name + " "))


def test_draws_are_computed_once_and_only_when_asked_for(normal_fit):
    fit = normal_fit()
    assert fit.posterior.requests == []
    assert fit["a"] is fit["a"]
    assert fit.posterior.requests == ["a"]


def test_an_unknown_name_is_a_key_error_with_a_suggestion(normal_fit):
    fit = normal_fit()
    with pytest.raises(KeyError, match="did you mean `sigma`") as caught:
        fit["sigam"]
    assert isinstance(caught.value, Error)
    with pytest.raises(Error, match="`y` is data"):
        fit["y"]
    assert "variance" in fit
    assert "y" not in fit


def test_summary_rows_are_labelled(normal_fit):
    fit = normal_fit()
    summary = fit.summary()
    assert list(summary) == ["mu", "sigma", "a[Aitkin]", "a[Hennepin]", "a[Ål]", "variance"]
    assert summary["a[Hennepin]"]["mean"] == pytest.approx(fit["a"][..., 1].mean())
    assert summary.to_pandas().loc["sigma", "q50"] == pytest.approx(np.median(fit["sigma"]))
    assert list(fit.summary("variance", "mu")) == ["variance", "mu"]


def test_matrix_elements_are_in_row_major_order(fit_of, noise):
    summary = fit_of({"b": noise(2, 3) + 100 * np.arange(6).reshape(2, 3)}).summary()
    assert round(summary["b[2,1]"]["mean"]) == 300


def test_digits_follow_the_monte_carlo_error(fit_of, noise):
    summary = fit_of({"a": 1e6 + 1e-3 * noise(), "b": 1e4 * noise()}).summary()
    mean, sd, *_ = printed_row(summary, "a")
    assert len(mean.partition(".")[2]) == 5
    assert float(mean) == pytest.approx(summary["a"]["mean"], abs=1e-5)
    assert sd.startswith(("0.0009", "0.0010"))
    assert "." not in printed_row(summary, "b")[0]


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (1.23456, 0.02, "1.23"),
        (-0.0004, 0.02, "0.00"),
        (1234.5, 30, "1234"),
        (1.2342e-9, 2e-12, "1.234e-09"),
        (6.54321e20, 2e18, "6.54e+20"),
        (1.0, math.nan, "1"),
        (math.inf, 1, "inf"),
        (math.nan, 1, "-"),
    ],
)
def test_rounding(value, error, text):
    assert rounded(value, error) == text


def test_moments_that_do_not_exist_are_not_estimates(fit_of, noise):
    summary = fit_of({"c": noise() / noise(), "t": noise()}, missing={"c": 1, "t": 2}).summary()
    assert printed_row(summary, "c")[:2] == ["-", "-"]
    assert printed_row(summary, "t")[0] != "-" == printed_row(summary, "t")[1]
    assert "mean and sd do not exist for `c`" in str(summary)
    rows = json.loads(json.dumps(summary.to_dict(), allow_nan=False))
    assert rows["c"]["mean"] is None
    assert abs(rows["c"]["q50"]) < 0.1


def test_long_tables_keep_every_variable_and_the_worst_element(fit_of, noise):
    x = noise(300, draws=100)
    x[0, :, 200] += 3
    fit = fit_of({"x": x, "last": noise(draws=100)})
    text = str(fit.summary())
    assert len(text.splitlines()) < 15
    assert all(words in text for words in ("x[1] ", "x[201] ", "more of x", "last"))
    assert len(fit.summary()) == len(str(fit.summary(full=True)).splitlines()) - 1 == 301


def test_labels_cannot_inject_markup_or_terminal_codes(normal_fit):
    fit = normal_fit(labels=("<script>", "red\x1b[31m\nline"))
    assert "a[&lt;script&gt;]" in fit._repr_html_()
    assert "a[red [31m line]" in str(fit)


def test_acceptance_errors_allow_for_correlation(fit_of, noise):
    """Each decision is repeated five times, so the binomial error is √5 times too small."""
    decisions = np.repeat(noise(draws=8000) < 0, 5, axis=1)
    fit = fit_of({"x": noise(draws=40_000)}, run={"statistics": {"acceptance_rate": decisions}})
    assert fit.acceptance_errors == pytest.approx([np.sqrt(0.25 / 8000)] * 4, rel=0.1)
    assert fit_of({"x": noise()}).acceptance_errors.tolist() == [0] * 4


def test_statistics_of_each_chain(fit_of, noise):
    x = noise(2)
    x[3, :, 1] = x[3, :, 1].cumsum()
    rates = np.repeat([[0.1], [0.2], [0.3], [0.4]], 1000, axis=1)
    fit = fit_of({"x": x}, run={"statistics": {"acceptance_rate": rates}})
    assert fit.acceptance_rates == pytest.approx([0.1, 0.2, 0.3, 0.4])
    assert np.argwhere(fit.autocorrelation("x", lags=5)[:, 5] > 0.5).tolist() == [[3, 1]]


def test_predictions(tmp_path):
    draws = np.arange(120).reshape(60, 2)
    quantity = Quantity("y", "observed", (Axis(2, "J", ("old", "new")),), integer=True)
    predictions = Predictions({"y": quantity}, {"y": draws})
    assert predictions["y"] is draws
    assert predictions.summary()["y[new]"]["mean"] == 60
    assert "r_hat" not in str(predictions)
    predictions.save(tmp_path / "y.csv")
    lines = (tmp_path / "y.csv").read_text().splitlines()
    assert lines[:2] == ['chain,draw,"y[old]","y[new]"', "1,1,0,1"]
    assert len(lines) == 61
