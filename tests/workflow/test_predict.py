"""Predictions against conjugate answers, and against the fit's own draws."""

import numpy as np
import pandas
import pytest
import xarray
from scipy import stats

import mhdsl

RARE = 1e-4
GROUPS = """
data y[N], x[N], site[N] in J
m ~ Normal(0, 5)
tau ~ Gamma(20, 10)
a[1:J] ~ Normal(m, tau)
b ~ Normal(0, 5)
def standard(v) = (v - mean(v)) / sd(v)
within[j] = mean(x[i] for i in 1:N if site[i] == j) for j in 1:J
row[i] = b * sum(x[i] * k for k in 1:2) for i in 1:N
centred = b * (x - within[site]) + sum(x) / N
gap = a - mean(a)
mu = a[site] + b * standard(x)
noise[1:N] ~ Normal(0, 0.1)
y ~ Normal(mu + noise, 0.5)
"""
DATA = {"y": [1.0, 2.2, 2.9, 5.5, 6.1, 7.0], "x": [1.0, 2, 3, 4, 6, 8], "site": list("pppqqq")}
NEW = {"x": [10.0, 20, 30], "site": list("qaa")}


def sampled(text, data, **options):
    model = mhdsl.parse(text, data)
    return model, model.sample(chains=2, draws=1000, seed=1, progress=False, **options)


def flat(fit, name):
    return fit[name].reshape(-1, *fit[name].shape[2:])


def assert_standard_normal(values):
    assert stats.kstest(np.ravel(values), "norm").pvalue > RARE


@pytest.fixture(scope="module")
def groups():
    return sampled(GROUPS, DATA)


def test_new_rows_and_groups(groups):
    model, fit = groups
    new = model.predict(fit, NEW, draws=2000, seed=1)
    a, b, x = new["a"], flat(fit, "b")[:, None], np.array(NEW["x"])
    assert new.quantities["a"].axes[0].labels == ("p", "q", "a")
    assert np.array_equal(a[:, :2], flat(fit, "a"))
    assert_standard_normal((a[:, 2] - flat(fit, "m")) / flat(fit, "tau"))
    assert np.allclose(new["mu"], a[:, [1, 2, 2]] + b * (x - 4) / np.std(DATA["x"], ddof=1))
    assert np.allclose(new["centred"], b * (x - [10, 25, 25]) + 20)
    assert np.allclose(new["row"], 3 * b * x)
    assert np.allclose(new["gap"], a - a.mean(1, keepdims=True))
    assert_standard_normal((new["y"] - new["mu"]) / np.hypot(0.5, 0.1))


def test_the_fitted_rows_keep_their_own_parameters(groups):
    model, fit = groups
    same = model.predict(fit, draws=2000, seed=1)
    assert "noise" not in list(same)
    assert_standard_normal((same["y"] - flat(fit, "mu") - flat(fit, "noise")) / 0.5)


def test_a_reopened_fit_predicts_the_same(groups, tmp_path):
    model, fit = groups
    fit.save(tmp_path / "fit.nc")
    saved = mhdsl.load_fit(tmp_path / "fit.nc")
    commented = mhdsl.parse(f"# the same model\n{GROUPS}")
    assert np.array_equal(commented.predict(saved, NEW, seed=3)["y"], model.predict(fit, NEW, seed=3)["y"])
    with pytest.raises(mhdsl.Error, match="another model"):
        mhdsl.parse(GROUPS.replace("0.5", "0.6"), DATA).predict(saved)
    with pytest.raises(mhdsl.DataError, match="other data than the model has: `y`"):
        model.with_data(DATA | {"y": np.zeros(6)}).predict(saved)
    with pytest.raises(mhdsl.DataError, match="other data than the model has: `x`"):
        model.with_data(DATA | {"x": np.arange(6)}).predict(fit)
    with pytest.raises(mhdsl.DataError, match=r"`x` is needed here, but is missing at x\[2\]"):
        model.predict(fit, NEW | {"x": [1, None, 2]})


def test_a_computed_response_is_predicted_as_it_stands():
    model = mhdsl.parse("data y[N]\nz = log(y)\nz ~ Normal(m, 1)\nm ~ Normal(0, 1)", {"y": [1, 2]})
    assert "`log(y) ~ ...`" in model.predict(draws=5, seed=1).notes[0]


def test_a_total_taken_from_the_response_is_refused():
    text = "data c[N, K]\np[1:K] ~ Dirichlet(1)\nc[i, :] ~ Multinomial(sum(c[i, :]), p) for i in 1:N"
    with pytest.raises(mhdsl.ModelError, match="totals as data"):
        mhdsl.parse(text, {"c": [[1, 2], [3, 0]]}).predict()


def test_prior_prediction_needs_no_response():
    model = mhdsl.parse(
        "data t[N], x[N], gone[N]\nb ~ Normal(1, 3)\nlog(t) ~ Normal(b * x, 4) right_censored if gone"
    )
    prior = model.predict(data={"x": [1, 0]}, draws=2000, seed=1)
    assert_standard_normal((np.log(prior["t"][:, 0]) - 1) / 5)
    assert_standard_normal((prior["b"] - 1) / 3)
    assert "t[2]" in repr(prior)


def test_statements_that_cover_some_rows():
    text = "data y[J, 2], n[J]\nm ~ Normal(0, 1)\ny[j, t] ~ Normal(m, 1) for j in 1:J, t in 1:n[j]"
    ragged = mhdsl.parse(text).predict(data={"n": [1, 2]})["y"]
    assert np.isnan(ragged).any(0).tolist() == [[False, True], [False, False]]
    hurdle = mhdsl.parse("data y[N]\nm ~ Normal(0, 1)\ny[i] ~ LogNormal(m, 1) for i in 1:N if y[i] > 0")
    with pytest.raises(mhdsl.DataError, match="rows of this statement depend on `y`"):
        hurdle.predict(data={"N": 2})


def test_a_prior_that_reads_the_response_keeps_its_value():
    model = mhdsl.parse("data y[N]\nm ~ Normal(mean(y), 3)\ny ~ Normal(m, 4)", {"y": [10, 20]})
    assert_standard_normal((model.predict(seed=1)["y"][:, 0] - 15) / 5)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("x ~ Flat()", "improper"),
        ("x ~ Normal(0, 1)\nfactor -x^2", "factor"),
        ("m ~ Normal(0, 1)\nx ~ Normal(m, 1) positive restricted", "normaliser"),
    ],
)
def test_priors_that_cannot_be_simulated(text, complaint):
    with pytest.raises(mhdsl.ModelError, match=complaint):
        mhdsl.parse(text).predict()


def test_an_autoregression_goes_on_from_its_last_value():
    y = [0.0, 0.7, 1.5, 1.2, 3.0]
    model, fit = sampled("data y[T]\nr ~ Uniform(0, 1)\ny[t] ~ Normal(r * y[t-1], 1) for t in 2:T", {"y": y})
    r = flat(fit, "r")
    for data in {"y": [*y, None, None]}, {"T": 7}:
        ahead = model.predict(fit, data, draws=2000, seed=1)["y"]
        assert_standard_normal((ahead[:, 6] - 3 * r**2) / np.sqrt(1 + r**2))
        assert_standard_normal(ahead[:, 3] - 1.5 * r)
    with pytest.raises(mhdsl.DataError, match=r"y\[2\]` cannot be predicted"):
        model.predict(fit, {"T": 3})


def test_a_latent_series_is_continued():
    text = "data y[T]\nx[1] ~ Normal(0, 1)\nx[t] ~ Normal(x[t-1] + 1 / T, 1) for t in 2:T\ny ~ Normal(x, 1)"
    model, fit = sampled(text, {"y": [0.0, 2, 4, 5]})
    ahead = model.predict(fit, {"T": 7}, draws=2000, seed=1)
    assert_standard_normal((ahead["y"][:, 6] - flat(fit, "x")[:, 3] - 3 / 4) / 2)
    with pytest.raises(mhdsl.DataError, match="does not begin with the fitted rows"):
        model.predict(fit, {"y": [9.0, 9, 9, 9, 9]})


def test_a_gaussian_process_is_conditioned_on_its_fitted_values():
    text = """data y[N], x[N]
    K[i, j] = exp(-abs(x[i] - x[j])) for i in 1:N, j in 1:N
    f ~ MvNormal(0, K)
    y ~ Normal(f, 0.5)"""
    model, fit = sampled(text, {"y": [1.0, 3], "x": [0.0, 1]})
    f = model.predict(fit, {"x": [0, 1, 1.5]}, draws=2000, seed=1)["f"]
    assert_standard_normal((f[:, 2] - np.exp(-0.5) * flat(fit, "f")[:, 1]) / np.sqrt(1 - np.exp(-1)))


def test_summed_out_classes_and_imputed_predictors():
    text = """data y[N], x[N]
    z[1:N] ~ Bernoulli(0.5)
    b ~ Normal(1, 0.1)
    x ~ Normal(0, 3)
    y ~ Normal(100 * z + b * x, 0.1)"""
    model, fit = sampled(text, {"y": [101.0, 2, 1], "x": [1, None, 1]})
    same = model.predict(fit, seed=1)["y"]
    assert np.allclose(same.mean(0), [101, 2, 1], atol=0.05)
    new = model.predict(fit, {"x": [0.0]}, seed=1)["y"]
    assert stats.binomtest(int((new > 50).sum()), len(new)).pvalue > RARE


@pytest.mark.parametrize("labels", [[0, 1, 2], [2.5, -1, 10], ["low", "=1+1", 'a, "b"']])
def test_a_labelled_response_is_predicted_as_its_labels(labels, tmp_path):
    y = [labels[k] for k in (0, 1, 1, 2, 2, 2, 2)]
    model, fit = sampled("data y[N] in K\nw[1:K] ~ Dirichlet(1)\ny ~ Categorical(w)", {"y": y})
    fit.save(tmp_path / "fit.nc")
    new = model.predict(mhdsl.load_fit(tmp_path / "fit.nc"), {"N": 2}, draws=2000, seed=1)
    new.save(tmp_path / "new.csv")
    saved = pandas.read_csv(tmp_path / "new.csv")["y[1]"]
    for label, probability in zip(labels, [0.2, 0.3, 0.5], strict=True):
        count = int(np.sum(new["y"][:, 0] == label))
        assert stats.binomtest(count, 2000, probability).pvalue > RARE
        assert np.sum(saved == {"=1+1": "'=1+1"}.get(label, label)) == count
        if isinstance(label, str):
            assert new.summary()[f"y[1,{label}]"]["mean"] == count / 2000
    if not isinstance(labels[0], str):
        assert new.summary()["y[1]"]["mean"] == pytest.approx(new["y"][:, 0].mean())
        with xarray.open_datatree(tmp_path / "fit.nc", engine="h5netcdf") as tree:
            assert tree.observed_data["y"].values.tolist() == y
            assert set(np.unique(tree.posterior_predictive["y"])) == set(labels)


def test_a_response_that_cannot_be_simulated_is_left_out_with_what_reads_it():
    text = """data y[N], w[N], v[N], x[N]
    b ~ Normal(0, 1)
    w ~ LogDensity(-(w - b)^2)
    v ~ Normal(w, 1)
    y ~ Normal(b * x, 1)
    residual = w - b"""
    model, fit = sampled(text, dict.fromkeys("ywvx", (1, 2)))
    new = model.predict(fit, {"x": [3]})
    assert list(new) == ["y"]
    assert [note.partition(":")[0] for note in new.notes] == ["`w` is left out", "`v` is left out"]
    assert list(model.predict(fit)) == ["v", "y", "residual"]


def test_draws_with_an_invalid_argument_are_counted():
    model, fit = sampled("data y[N], x[N]\nb ~ Normal(0, 1)\ny ~ Normal(0, 9 + b * x)", {"y": [1], "x": [0]})
    new = model.predict(fit, {"x": [9]}, draws=2000)
    assert new.notes == [f"`y` is missing in {np.sum(fit['b'] <= -1)} draws, for an invalid argument."]


@pytest.mark.parametrize("stated", ["", ' = ["placebo", "drug"]'])
@pytest.mark.parametrize("step", [1, -1])
def test_a_reference_level_in_any_order_of_declarations(stated, step):
    declarations = ", ".join(["y[N]", "study[N] in S", f"arm[N] in T{stated}"][::step])
    text = f"""data {declarations}
    d["placebo"] = 0
    d[k] ~ Normal(3, 1) for k in 1:T if k != "placebo"
    m[1:S] ~ Normal(0, 1)
    effect = d[arm]
    y ~ Normal(m[study] + effect, 1)"""
    assert "placebo" in str(mhdsl.parse(text).derive())
    effect = mhdsl.parse(text).predict(data={"study": ["a", "a"], "arm": ["drug", "placebo"]}, seed=1)[
        "effect"
    ]
    assert_standard_normal(effect[:, 0] - 3)
    assert not effect[:, 1].any()


def test_predicted_angles_get_circular_statistics():
    new = mhdsl.parse("data y[N]\nm ~ VonMises(3.1, 50)\ny ~ VonMises(m, 20)").predict(data={"N": 1}, seed=1)
    assert new.summary()["y[1]"]["sd"] == pytest.approx(stats.circstd(new["y"]))
