import csv

import arviz_stats
import h5py
import numpy as np
import pandas
import polars
import pyarrow.csv
import pytest
import xarray

from mhdsl.errors import DataError, Error
from mhdsl.questions.comparison import compare
from mhdsl.questions.files import load_fit


def reopened(fit, folder, **options):
    fit.save(folder / "fit.nc", **options)
    return load_fit(folder / "fit.nc")


def test_the_file_follows_the_arviz_schema(normal_fit, tmp_path):
    fit = normal_fit()
    fit.save(tmp_path / "fit.nc")
    with xarray.open_datatree(tmp_path / "fit.nc", engine="h5netcdf") as tree:
        assert tree.identical(fit.to_arviz())
        assert load_fit(tmp_path / "fit.nc").ok == fit.ok  # while xarray has it open
        assert tree.posterior["a"].dims == ("chain", "draw", "J")
        np.testing.assert_array_equal(tree.posterior["a"].sel(J="Ål"), fit["a"][..., 2])
        np.testing.assert_array_equal(tree.unconstrained_posterior["sigma"], np.log(fit["sigma"]))
        np.testing.assert_array_equal(tree.observed_data["y"], fit.posterior.y)
        assert tree.sample_stats["diverging"].dtype == bool
        assert tree.log_likelihood["y"].dims == tree.posterior_predictive["y"].dims == ("chain", "draw", "N")
        assert (tree.attrs["model"], tree.attrs["seed"], tree.attrs["mhdsl_format"]) == (
            fit.posterior.text,
            7,
            2,
        )
        assert "numpy" in tree.attrs["versions"]
        assert float(arviz_stats.rhat(tree)["mu"]) == pytest.approx(fit.summary()["mu"]["r_hat"])


def test_a_reopened_fit_is_whole(normal_fit, tmp_path):
    diverging = np.arange(1000).reshape(4, 250) % 100 == 0
    run = {"seed": 2**100, "notes": ("Chosen.",), "statistics": {"diverging": diverging}}
    fit = normal_fit(labels=(2, 3.5, 10), run=run, missing={"a": 2})
    again = reopened(reopened(fit, tmp_path), tmp_path)
    assert not again.ok
    assert str(again) == str(fit)
    assert again.summary().to_dict() == fit.summary().to_dict()
    assert (str(again.derivation), again.derivation.latex()) == (str(fit.derivation), fit.derivation.latex())
    fit.report(tmp_path / "live.html")
    again.report(tmp_path / "again.html")
    assert (tmp_path / "live.html").read_bytes() == (tmp_path / "again.html").read_bytes()


def test_long_ids_are_saved_exactly(normal_fit, tmp_path):
    assert f"a[{10**25 + 1}]" in reopened(normal_fit(labels=(1, 10**25 + 1), draws=5), tmp_path).summary()


def test_keep_chooses_the_expressions(normal_fit, tmp_path):
    fit = normal_fit()
    assert list(reopened(fit, tmp_path)) == ["mu", "sigma", "a", "variance"]
    assert list(reopened(fit, tmp_path, keep=["residual"])) == ["mu", "sigma", "a", "residual"]


def test_names_that_clash_with_dimensions(fit_of, noise, tmp_path):
    draws = {name: noise(2, 2, draws=5) for name in ("draw", "draw_", "chain", "J", "θ")}
    again = reopened(fit_of(draws, labels={"θ": ("p", "q"), "J": ("r", "s")}), tmp_path)
    for name, values in draws.items():
        np.testing.assert_array_equal(again[name], values)
    assert "θ[q,2]" in again.summary()


@pytest.mark.parametrize("draws", [0, 1])
def test_a_run_cut_short_is_saved(normal_fit, tmp_path, draws):
    again = reopened(normal_fit(draws=draws, run={"interrupted": True}), tmp_path)
    assert again["a"].shape == (4, draws, 3)
    assert "partial" in again.problems[0]


def test_the_log_likelihood_covers_the_observed_rows(normal_fit):
    tree = normal_fit(y=np.array([1.0, np.nan, 2.0, 4.0])).to_arviz()
    assert tree.log_likelihood["y_observed"].values.tolist() == [1, 3, 4]


def test_files_that_cannot_be_read(normal_fit, tmp_path):
    path = tmp_path / "fit.nc"
    with pytest.raises(Error, match="no such file"):
        load_fit(path)
    path.write_text("chain,draw\n")
    with pytest.raises(Error, match="not a saved fit"):
        load_fit(path)
    xarray.Dataset({"x": [1]}).to_netcdf(path, engine="h5netcdf")
    with pytest.raises(Error, match="not written by mhdsl"):
        load_fit(path)
    normal_fit(draws=5).save(path)
    with h5py.File(path, "r+") as file:
        file.attrs["mhdsl_format"] = 3
    with pytest.raises(Error, match="format 3, which is newer"):
        load_fit(path)
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(Error, match="damaged"):
        load_fit(path)


def test_csv_is_exact_and_holds_no_formula(normal_fit, tmp_path):
    fit = normal_fit(labels=("=1+1", 'say "Å",\n@x'))
    fit.save(tmp_path / "draws.csv")
    with open(tmp_path / "draws.csv", encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    assert header[:6] == ["chain", "draw", "mu", "sigma", "a[=1+1]", 'a[say "Å", @x]']
    assert header[6:] == ["variance", "acceptance_rate__", "diverging__"]
    table = np.array(rows, float)
    assert table[-1, :2].tolist() == [4, 250]
    np.testing.assert_array_equal(table[:, 4:6], fit["a"].reshape(-1, 2))


@pytest.mark.parametrize("reader", [pandas.read_csv, polars.read_csv, pyarrow.csv.read_csv])
def test_csv_of_a_run_cut_short_is_marked(normal_fit, tmp_path, reader):
    fit = normal_fit(draws=5, run={"interrupted": True})
    fit.save(tmp_path / "draws.csv")
    table = reader(tmp_path / "draws.csv")
    np.testing.assert_array_equal(table["partial__"], np.ones(20))
    np.testing.assert_allclose(table["mu"], fit["mu"].ravel(), 1e-14)


@pytest.mark.parametrize(
    ("name", "words"), [("fit.txt", ".nc or .csv"), ("no/fit.nc", "no folder"), (".", "it is a folder")]
)
def test_bad_destinations(normal_fit, tmp_path, name, words):
    with pytest.raises(Error, match=words):
        normal_fit().save(tmp_path / name)


def test_compare_agrees_with_arviz(normal_fit, tmp_path):
    good, biased = normal_fit(), normal_fit(shift=1.5)
    biased.save(tmp_path / "biased.nc")
    ranking = compare({"biased": tmp_path / "biased.nc", "good": good})
    assert list(ranking) == ["good", "biased"]
    assert "`good` clearly predicts best" in str(ranking)
    loos = {"good": good, "biased": biased}
    loos = {name: arviz_stats.loo(fit.to_arviz(), pointwise=True) for name, fit in loos.items()}
    differences = (loos["biased"].elpd_i - loos["good"].elpd_i).values
    assert ranking["good"]["elpd"] == pytest.approx(loos["good"].elpd, abs=0.01)
    assert ranking["biased"]["elpd_diff"] == pytest.approx(differences.sum(), abs=0.05)
    assert ranking["biased"]["diff_se"] == pytest.approx(differences.std() * 120**0.5, abs=0.01)
    assert ranking["good"]["p_loo"] == pytest.approx(loos["good"].p, abs=0.01)


def test_stacking_weights_agree_with_arviz(normal_fit):
    fits = {"low": normal_fit(shift=-1.5), "high": normal_fit(shift=1)}
    expected = arviz_stats.compare({name: fit.to_arviz() for name, fit in fits.items()})["weight"]
    assert 0.1 < expected["low"] < 0.5
    assert compare(fits)["low"]["weight"] == pytest.approx(expected["low"], abs=0.01)


def test_compare_with_a_likelihood_of_few_values(fit_of, noise):
    y = np.array([0.3, 0.9])
    mu = (noise() > 0).astype(int)
    fit = fit_of({"mu": mu, "sigma": np.ones_like(mu)}, y=y)
    harmonic_means = 1 / np.exp(-fit.posterior.log_likelihood("y", fit.run)).mean((0, 1))
    assert compare([fit, fit])["fit 1"]["elpd"] == pytest.approx(np.log(harmonic_means).sum())


def test_compare_admits_doubt(normal_fit):
    y = np.array([0.1, -0.2, 0.3, 0.0, 0.2, -0.1, 40.0])
    ranking = compare([normal_fit(y), normal_fit(y, run={"interrupted": True})])
    assert "not clearly better" in ranking.conclusion
    assert any("`fit 2` failed its diagnostics" in problem for problem in ranking.problems)
    assert any("Pareto k" in problem for problem in ranking.problems)


def test_compare_refuses_what_is_not_comparable(normal_fit, fit_of, noise):
    fit = normal_fit()
    for y in (fit.posterior.y[:-1], fit.posterior.y[::-1], fit.posterior.y + 1):
        with pytest.raises(DataError, match="different observations"):
            compare([fit, normal_fit(y)])
    with pytest.raises(DataError, match="no observations"):
        compare([fit, fit_of({"x": noise()})])
    with pytest.raises(Error, match="at least two"):
        compare([fit])
    for wrong in (fit, "fit.nc", [fit, fit.summary()]):
        with pytest.raises(Error, match="list or mapping of fits"):
            compare(wrong)
    with pytest.raises(Error, match="has no `z`"):
        compare([fit, fit], variable="z")
