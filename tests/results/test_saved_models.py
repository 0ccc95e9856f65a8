"""Fits of real models, saved and opened again."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import xarray
from scipy import stats

import mhdsl

SITES = """\
data y[N], x[N], site[N] in J
m ~ Normal(0, 5)
a[1:J] ~ Normal(m, 2)
b ~ Normal(0, 2)
sigma ~ HalfNormal(2)
gap = a["west"] - a["east"]
y ~ Normal(a[site] + b * (x - mean(x)), sigma)
"""
Y = np.random.default_rng(0).normal(size=120)
GAPPY = np.where(np.arange(120) % 40, Y, np.nan)
LABELS = ["=1+1", "<b>", r"$\frac{$", "日本/語"] * 30
MODELS = {
    "imputed, with awkward names": (
        "data größe[N], x[N], 群[N] in J, N\nθ[1:J] ~ Normal(0, 5)\nchain ~ Normal(0, 1)\n"
        "x ~ Normal(chain, 1)\ngröße ~ Normal(θ[群] + x, 1)",
        {"größe": Y, "x": GAPPY, "群": LABELS},
    ),
    "summed out and censored": (
        "data t[N], gone[N]\nw[1:2] ~ Dirichlet(2)\nm[1:2] ~ Normal(0, 2) ordered\nz[1:N] ~ Categorical(w)\n"
        "log(t) ~ Normal(m[z], 1) right_censored if gone",
        {"t": np.exp(Y), "gone": Y > 1},
    ),
    "a matrix and an integer": (
        "data Y[N, K], k\nS[1:K, 1:K] ~ LKJ(2)\nY[i, :] ~ MvNormal(0, S) for i in 1:N\n"
        "n ~ Poisson(30)\nk ~ Binomial(n, 0.5)",
        {"Y": Y.reshape(60, 2), "k": 12},
    ),
    "morphed, with no data": ("x ~ Cauchy(0, 1)", None),
}


@pytest.mark.parametrize("kind", MODELS)
def test_a_reopened_fit_equals_the_live_one(kind, tmp_path):
    text, data = MODELS[kind]
    live = mhdsl.parse(text, data).sample(chains=2, draws=60, seed=1)
    live.save(tmp_path / "fit.nc")
    saved = mhdsl.load_fit(tmp_path / "fit.nc")
    assert (str(saved), saved.derivation.latex()) == (str(live), live.derivation.latex())
    with xarray.open_datatree(tmp_path / "fit.nc", engine="h5netcdf") as tree:
        assert tree.equals(live.to_arviz())
        assert tree.equals(saved.to_arviz())
    assert str(pickle.loads(pickle.dumps(live)).derivation) == str(saved.derivation)
    assert str(saved.summary(list(saved))) == str(live.summary(*saved))
    for name in saved.unsaved:
        np.testing.assert_allclose(saved[name], live[name])
    assert {*saved, *saved.unsaved} == set(live)

    first, second = (mhdsl.parse(text).predict(fit, draws=20, seed=2) for fit in (live, saved))
    for name in first:
        np.testing.assert_array_equal(first[name], second[name])
    pages = []
    for fit in (live, saved):
        fit.report(tmp_path / "fit.html")
        pages.append((tmp_path / "fit.html").read_text(encoding="utf-8"))
    assert pages[0] == pages[1]
    assert "<pre>" not in pages[0].split('id="derivation"')[1]  # every formula was typeset


def test_a_file_holds_the_declared_data_and_no_paths(tmp_path):
    folder = tmp_path / "private-folder"
    folder.mkdir()
    (folder / "m.mh").write_text(SITES)
    (folder / "d.csv").write_text("A title\n\npatient,y,x,site\nLovelace,1,4,west\nNoether,2,6,east\n")
    (folder / "spare.csv").write_text("other\n1\n")
    fit = mhdsl.load(folder / "m.mh", [folder / "d.csv", folder / "spare.csv"]).sample(draws=5, seed=1)
    fit.save(folder / "fit.nc")
    content = (folder / "fit.nc").read_bytes()
    assert b"d.csv: skipped 1 title row" in content
    assert b"nothing from spare.csv" in content
    for secret in ("private-folder", "patient", "Lovelace", str(Path(mhdsl.__file__).parent)):
        assert secret.encode() not in content
    with xarray.open_datatree(folder / "fit.nc", engine="h5netcdf") as tree:
        assert tree.constant_data["x"].values.tolist() == [4, 6]
        assert tree.constant_data["site"].values.tolist() == [2, 1]


def test_format_1_opens_whole(tmp_path):
    """The file is a fit of SITES, written by the first release. It must never be written again."""
    fit = mhdsl.load_fit(Path(__file__).with_name("format-1.nc"))
    assert (fit.posterior.text, fit.seed, fit.ok, fit["a"].shape) == (SITES, 1, True, (2, 600, 2))
    assert list(fit.summary("a")) == ["a[east]", "a[west]"]
    np.testing.assert_allclose(fit["gap"], fit["a"][..., 1] - fit["a"][..., 0])
    assert "HalfNormal(sd=2)" in str(fit.derivation)
    assert "3 missing values" in fit.notes[0]

    tree = fit.to_arviz()
    y, x, site = (tree.constant_data[name].values for name in ("y", "x", "site"))
    means = fit["a"][..., site.astype(int) - 1] + fit["b"][..., None] * (x - x.mean())
    expected = stats.norm.logpdf(y, means, fit["sigma"][..., None])[..., ~np.isnan(y)]
    np.testing.assert_allclose(tree.log_likelihood["y"], expected)
    np.testing.assert_allclose(tree.unconstrained_posterior["sigma"], np.log(fit["sigma"]))
    assert tree.posterior_predictive["y"].shape == expected.shape
    assert tree.predictions["y"].shape == (2, 600, 3)
    np.testing.assert_allclose(tree.log_prior["b"], stats.norm.logpdf(fit["b"], 0, 2))
    assert tree.sample_stats["diverging"].dtype == bool

    new = mhdsl.parse(SITES).predict(fit, {"x": [x.mean()], "site": ["west"]}, draws=2000, seed=1)["y"]
    assert abs(new.mean() - fit["a"][..., 1].mean()) < 5 * new.std() / 2000**0.5
    np.testing.assert_allclose(fit['a["west"] + b'], fit["a"][..., 1] + fit["b"])
    assert len(fit.loo().names) == 27
    assert fit.loo(by="site").names == ["east", "west"]
    assert fit.sensitivity().priors == ["m", "b", "sigma"]
    found, again = fit.evidence(), mhdsl.parse(SITES, fit.model.dataset).sample(seed=2).evidence()
    assert abs(found.log - again.log) < 4 * np.hypot(found.mcse, again.mcse)
    fit.report(tmp_path / "fit.html")
    assert "<mfrac>" in (tmp_path / "fit.html").read_text(encoding="utf-8")
