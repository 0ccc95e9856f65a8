"""Predictions beside their rows, as a table, a file and a plot."""

import numpy as np
import pandas
import pytest
from matplotlib import pyplot

import mhdsl
from mhdsl.errors import Error

MODEL = """data y[N], day[N], arm[N] in J, X[N, K] from ["age", "mean"], upper[N]
a[1:J] ~ Normal(0, 1)
mu = a[arm] + X[:, 1] + 0 * (day + upper)
y ~ Normal(mu, 1)"""
ROWS = {
    "day": ["2026-01-01", "2026-01-03"] * 2,
    "arm": ["=old", "=old", "$new$", "$new$"],
    "age": [1, 2, 1, 2],
    "mean": [0, 0, 0, 0],
    "upper": [-1, -1, -1, -1],
}


@pytest.fixture(scope="module")
def predictions():
    return mhdsl.parse(MODEL).predict(data=ROWS, draws=200, seed=1, interval=0.5)


def test_the_table_holds_the_rows_and_the_interval(predictions):
    table = predictions.to_pandas()
    data = ["day", "arm", "X[age]", "X[mean]", "upper_"]
    assert list(table) == ["quantity", "row", *data, "mean", "sd", "lower", "median", "upper"]
    assert table["arm"].tolist() == ROWS["arm"]
    assert table["day"].tolist() == pandas.to_datetime(ROWS["day"]).tolist()
    assert table[["lower", "upper"]].T.values == pytest.approx(np.quantile(predictions["y"], [0.25, 0.75], 0))
    assert predictions.tidy(interval=0.8)["lower"] == pytest.approx(np.quantile(predictions["y"], 0.1, 0))
    assert repr(predictions).split("\n")[1].split()[:3] == ["y[1]", "2026-01-01", "=old"]


def test_several_quantities_are_stacked_and_saved(predictions, tmp_path):
    predictions.tidy("mu", "a").save(tmp_path / "table.csv")
    saved = pandas.read_csv(tmp_path / "table.csv")
    assert saved["quantity"].tolist() == ["mu"] * 4 + ["a"] * 2
    assert saved["arm"][0] == "'=old"
    assert saved["day"].isna().tolist() == [False] * 4 + [True] * 2
    assert saved["upper_"][0] == -1
    assert saved["mean"][4:].tolist() == pytest.approx(predictions["a"].mean(0))


def test_a_plot_has_a_curve_for_each_series(predictions):
    figure = predictions.plot("X[age]", by="arm")
    lines = figure.axes[0].lines
    assert [line.get_linestyle() for line in lines] == ["-", "-"]
    assert np.ravel([line.get_ydata() for line in lines]) == pytest.approx(predictions["y"].mean(0))
    for against in "day", "arm", None:
        predictions.plot(against).canvas.draw()
    pyplot.close("all")
    with pytest.raises(Error, match="has no `dose`"):
        predictions.plot("dose")
