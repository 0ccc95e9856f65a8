"""ArviZ's own functions on a saved fit, and prior sensitivity through it."""

import arviz_stats
import numpy as np
import pytest
import xarray
from scipy import stats

import mhdsl

ROWS = 2000


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A regression with a missing response."""
    x, noise = np.random.default_rng(0).normal(size=(2, ROWS))
    text = "data x[N], y[N]\nb[1:2] ~ Normal(0, 0.03)\ns ~ HalfNormal(2)\ny ~ Normal(b[1] + b[2] * x, s)"
    data = {"x": x, "y": np.where(np.arange(ROWS) == 7, np.nan, x / 3 + noise)}
    path = tmp_path_factory.mktemp("fits") / "fit.nc"
    mhdsl.parse(text, data).sample(seed=1, chains=2, draws=300, progress=False).save(path)
    with xarray.open_datatree(path, engine="h5netcdf") as tree:
        return mhdsl.load_fit(path), tree.load()


def test_the_groups_share_their_dimensions(saved):
    _, tree = saved
    assert tree.posterior_predictive["y"].sizes == tree.log_likelihood["y"].sizes
    assert tree.log_likelihood["y"].sizes == {"chain": 2, "draw": 300, "y_observed": ROWS - 1}
    assert tree.observed_data["y"].dims == ("y_observed",)
    assert tree.predictions["y_unobserved"].values.tolist() == [8]


def test_leaving_one_out_with_arviz(saved):
    fit, tree = saved
    assert arviz_stats.loo(tree).elpd == pytest.approx(fit.loo().elpd, abs=0.05)
    assert stats.kstest(arviz_stats.loo_pit(tree)["y"], "uniform").pvalue > 1e-3
    assert arviz_stats.loo_metrics(tree, kind="rmse").mean == pytest.approx(1, abs=0.05)
    assert arviz_stats.summary(tree, round_to="none")["mean"]["s"] == pytest.approx(fit["s"].mean())


def test_arviz_plots(saved):
    arviz_plots = pytest.importorskip("arviz_plots", "1")  # which needs Python 3.12
    some = saved[1].isel(y_observed=slice(300))
    for plot in (arviz_plots.plot_loo_pit, arviz_plots.plot_ppc_dist, arviz_plots.plot_psense_dist):
        assert plot(some, backend="none").viz.children


def test_sensitivity_is_what_arviz_finds(saved):
    fit, tree = saved
    found, expected = fit.sensitivity(), arviz_stats.psense_summary(tree, round_to=8)
    for part in ("prior", "likelihood"):
        assert [row[part] for row in found.values()] == pytest.approx(list(expected[part]), rel=1e-3)
    assert "conflict" in found.findings["b[2]"]


def test_sensitivity_scales_the_top_of_a_hierarchy():
    text = """data y[N]
    m ~ Flat()
    tau ~ HalfNormal(1)
    z[1:N] ~ Normal(0, 1)
    e[1:N] ~ Normal(0, tau)
    idle ~ Normal(0, 1)
    y ~ Normal(m + tau * z + e, 1)"""
    fit = mhdsl.parse(text, {"y": np.linspace(-3, 3, 30)}).sample(seed=1, progress=False)
    found = fit.sensitivity("idle", "m", "2 * idle")
    assert found.priors == ["m", "tau", "idle"]
    assert found.findings == dict.fromkeys(["idle", "2 * idle"], "the prior decides it")
    assert fit.sensitivity("m", priors="m")["m"]["prior"] == 0
    with pytest.raises(mhdsl.Error, match="did you mean `tau`"):
        fit.sensitivity(priors=["taus"])
