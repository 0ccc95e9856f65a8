"""Series that are continued through draws that have no quantile function."""

import pytest
from scipy import stats

import mhdsl
from mhdsl.simulation.blocks import running


@pytest.mark.parametrize("df", [0.7, 3, 1e9])
def test_a_series_with_t_errors_is_forecast_from_that_distribution(df):
    model = mhdsl.parse(f"data y[T]\ns ~ Gamma(4, 4)\ny[t] ~ StudentT({df}, y[t-1] / 2, 2) for t in 2:T")
    y = model.predict(data={"y": [1] + [None] * 5}, seed=1)["y"]
    assert stats.kstest((y[:, 1:] - y[:, :-1] / 2).ravel(), stats.t(df, 0, 2).cdf).pvalue > 0.001


def test_a_forecast_that_numpy_draws_shows_progress():
    model, seen = mhdsl.parse("data y[T]\na ~ Gamma(4, 4)\ny[t] ~ Poisson(a + y[t-1] / 2) for t in 2:T"), []
    with running(lambda stage, done, planned: seen.append(done)):
        model.predict(data={"y": [1] + [None] * 20}, draws=100, seed=1)
    assert seen == sorted(seen)
    assert len(set(seen)) > 15
    assert seen[-1] == 100
