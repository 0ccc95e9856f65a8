"""Fits of unknown functions: questions, predictions, files, reports, calibration and export."""

import numpy as np
import pytest
from scipy import stats

import mhdsl

Z_LIMIT = 5


@pytest.fixture
def generator():
    return np.random.default_rng(3)


def matern(first, second, smoothness):
    r = np.abs(np.subtract.outer(first, second)) / 1.5
    return (
        np.exp(-(r**2) / 2)
        if smoothness == "inf"
        else (1 + 5**0.5 * r + 5 * r**2 / 3) * np.exp(-(5**0.5) * r)
    )


def assert_normal(draws, mean, covariance):
    """The draws are independent, since the function is integrated out and its prior has no unknowns."""
    draws, variances = draws.reshape(-1, len(mean)), np.diag(covariance)
    assert np.all(np.abs(draws.mean(0) - mean) < Z_LIMIT * np.sqrt(variances / len(draws)))
    errors = np.sqrt((np.outer(variances, variances) + covariance**2) / len(draws))
    assert np.all(np.abs(np.cov(draws.T) - covariance) < Z_LIMIT * errors)


@pytest.mark.parametrize(("smoothness", "count"), [("inf", 12), ("inf", 160), ("5/2", 160)])
def test_new_inputs_and_groups_are_conditioned_on_a_reopened_fit(smoothness, count, tmp_path, generator):
    text = f"""data x[N], y[N], site[N] in J
    f[1:J] ~ GaussianProcess(1, 1.5, smoothness={smoothness})
    mu = f[site](x - mean(x))
    gap = f["a"](9) - f["a"](0.3)
    y ~ Normal(mu, 0.3)"""
    x, site = generator.uniform(0, 6, count), np.where(np.arange(count) % 3, "a", "b")
    y = np.sin(x) + 0.3 * generator.normal(size=count)
    fit = mhdsl.parse(text, {"x": x, "y": y, "site": site}).sample(seed=1, chains=2, draws=500)
    assert ("z_f" in fit.parameters) == (count < 100)
    fit.save(tmp_path / "fit.nc")
    reopened = mhdsl.load_fit(tmp_path / "fit.nc")

    def posterior(inputs, groups):
        own = matern(inputs, x - x.mean(), smoothness) * np.equal.outer(groups, site)
        weights = own @ np.linalg.inv(
            matern(x, x, smoothness) * np.equal.outer(site, site) + 0.09 * np.eye(count)
        )
        return weights @ y, matern(inputs, inputs, smoothness) * np.equal.outer(
            groups, groups
        ) - weights @ own.T

    new = {"x": np.array([2.5, x[1], 7, 2.6, 1, 1.2]), "site": np.array(list("aaabcc"))}
    assert_normal(reopened.predict(new, seed=2)["mu"], *posterior(new["x"] - x.mean(), new["site"]))
    asked = reopened['f["a"]([9, 0.3, 9.5, -4])']
    assert_normal(asked, *posterior(np.array([9, 0.3, 9.5, -4]), np.array(list("aaaa"))))
    np.testing.assert_allclose(asked[..., 0] - asked[..., 1], fit["gap"], atol=1e-6)


def test_an_input_may_depend_on_parameters():
    text = """data x[N], y[N]
    shift ~ Normal(0, 1)
    f ~ GaussianProcess(1, 1.5, smoothness=5/2)
    mu = f(x + shift)
    y ~ Normal(mu, 0.3)"""
    x, y, new = np.array([0, 1, 2.5]), np.array([1, -0.5, 0.7]), np.array([0.4, 3])
    fit = mhdsl.parse(text, {"x": x, "y": y}).sample(seed=1, chains=2, draws=500)
    weights = matern(new, x, "5/2") @ np.linalg.inv(matern(x, x, "5/2") + 0.09 * np.eye(3))
    expected = weights @ y, matern(new, new, "5/2") - weights @ matern(x, new, "5/2")
    assert_normal(fit.predict({"x": new}, seed=1)["mu"], *expected)
    assert_normal(fit["f([0.4, 3] + shift)"], *expected)


def test_a_spline_keeps_its_knots_and_is_drawn_in_the_report(tmp_path, generator):
    text = """data x[N], y[N], arm[N] in J
    wiggle ~ HalfNormal(2)
    f[1:J] ~ Spline(wiggle, knots=6)
    g ~ GaussianProcess(1, 2, basis=12)
    mu = f[arm](x) + g(x)
    standard = f[arm](x) / wiggle
    y ~ Poisson(exp(mu))"""
    x = generator.uniform(0, 6, 40)
    data = {"x": x, "y": generator.poisson(np.exp(1 + np.sin(x))), "arm": ["<a>", "b"] * 20}
    fit = mhdsl.parse(text, data).sample(seed=1, chains=2, draws=200)
    assert fit.summarised == ("wiggle",)
    predicted = fit.predict({"x": [x[1], x[2]], "arm": ["b", "<a>"]}, draws=400, seed=1)
    np.testing.assert_allclose(predicted["mu"], fit["mu"].reshape(400, -1)[:, 1:3], atol=1e-9)
    squares = (fit.predict({"x": x, "arm": ["new"] * 40}, seed=1)["standard"] ** 2).mean(1)
    assert abs(squares.mean() - 1) < Z_LIMIT * squares.std() / np.sqrt(len(squares))
    np.testing.assert_allclose(fit['sum(f["b"](x))'], 0, atol=1e-9)
    with pytest.raises(mhdsl.DataError, match="its basis covers only"):
        fit.predict({"x": [30], "arm": ["b"]})

    fit.report(tmp_path / "report.html")
    section = (tmp_path / "report.html").read_text().split('id="functions"')[1].split("</section>")[0]
    assert section.count("<svg") == 3
    assert "f[&lt;a&gt;](x)" in section


MAP = """data y[N], area[N] in A, left[E] in A, right[E] in A
scale ~ HalfNormal(1)
u[1:A] ~ ICAR(left, right, scale)
effect = u[area]
y ~ Poisson(exp(1 + effect))"""
BORDERS = {"left": ["a", "b", "d"], "right": ["b", "c", "e"]}


def test_a_field_predicts_areas_without_data_and_new_islands(generator):
    model = mhdsl.parse(MAP, {"y": [1, 8, 3, 2], "area": list("abdf"), **BORDERS})
    fit = model.sample(seed=1, chains=2, draws=500)
    assert fit.summarised == ("scale", "u")
    effects = fit.predict({"area": ["c", "new"]}, seed=1)["effect"]
    np.testing.assert_allclose(effects[:, 0], -fit['u["a"] + u["b"]'].ravel(), atol=1e-9)
    assert_normal(
        np.c_[effects[:, 1] / fit["scale"].ravel(), generator.normal(size=1000)], np.zeros(2), np.eye(2)
    )
    with pytest.raises(mhdsl.DataError, match="not those of the fit"):
        fit.predict({"area": ["c"], "left": ["a"], "right": ["f"]})


EVERY_PRIOR = """data x[N], y[N], area[N] in A, left[E] in A, right[E] in A
s ~ Gamma(8, 20)
reach ~ LogNormal(0.5, 0.3)
u[1:A] ~ ICAR(left, right, s)
f ~ GaussianProcess(s, reach)
g ~ GaussianProcess(0.3, reach, smoothness=3/2)
h ~ Spline(s, knots=4)
y ~ Poisson(exp(1 + u[area] + f(x) + g(x) + h(x)))"""


@pytest.fixture(scope="module")
def every_prior():
    return mhdsl.parse(
        EVERY_PRIOR, {"x": [0, 1, 1, 2.5, 4], "y": [1, 8, 3, 2, 0], "area": list("abcdf"), **BORDERS}
    )


def test_the_priors_calibrate(every_prior):
    assert every_prior.calibrate(runs=10, seed=1, progress=False).ok


def test_the_exported_density_and_the_gradient_agree(every_prior, generator):
    exported = {}
    exec(every_prior.export(), exported)
    position = generator.normal(size=every_prior.dimension) / 3
    value, gradient = every_prior.log_density_and_gradient(position)
    assert exported["log_density"](position) == pytest.approx(value)
    steps = 1e-5 * np.eye(len(position))
    differences = [
        every_prior.log_density(position + h) - every_prior.log_density(position - h) for h in steps
    ]
    np.testing.assert_allclose(gradient, np.array(differences) / 2e-5, atol=1e-5)


def test_the_page_shows_each_prior_with_or_without_data(every_prior):
    for model in every_prior, mhdsl.parse(EVERY_PRIOR):
        page = " ".join(str(model.derive()).split())
        for phrase in "s² exp(-d²/2)", "Markov chain", "Cholesky factor", "penalty", "each connected piece":
            assert phrase in page


def test_a_typical_group_has_no_function_of_its_own():
    text = """data x[N], y[N], g[N] in J
    f[1:J] ~ GaussianProcess(1, 1)
    own = f[g](x)
    y ~ Normal(own, 1)"""
    fit = mhdsl.parse(text, {"x": [0, 1, 2], "y": [3, 2, 4], "g": list("aab")}).sample(seed=1, draws=50)
    assert not fit.predict({"x": [0, 0.5]}, typical="g")["own"].any()


def test_a_spline_of_the_last_response_forecasts_and_an_exact_process_refuses():
    text = "data y[T]\nf ~ {}\ny[t] ~ Normal(f(y[t - 1]), 1e-6) for t in 2:T\nonce = f(y[4])\ntwice = f(once)"
    data = {"y": [0.5, -1, 2, 0.1, 0.7, -0.4]}
    drawn = mhdsl.parse(text.format("Spline(1, knots=4)"), data).predict(draws=20, seed=1)
    np.testing.assert_allclose(drawn["y"][:, 4], drawn["once"], atol=1e-4)
    np.testing.assert_allclose(drawn["y"][:, 5], drawn["twice"], atol=1e-3)
    with pytest.raises(mhdsl.ModelError, match="is a response"):
        mhdsl.parse(text.format("GaussianProcess(1, 1)").rpartition("\n")[0], data).predict()


@pytest.mark.parametrize("smoothness", ["inf", "3/2"])
def test_a_saved_likelihood_and_replicates_are_of_the_curves_that_questions_see(smoothness, generator):
    text = f"""data x[N], y[N]
    reach ~ LogNormal(0, 0.2)
    f ~ GaussianProcess(1, reach, smoothness={smoothness})
    y ~ Normal(f(x), 0.3)"""
    x = generator.uniform(0, 60, 160)
    y = generator.normal(np.sin(x), 0.3)
    fit = mhdsl.parse(text, {"x": x, "y": y}).sample(seed=1, draws=50, progress=False)
    tree, curves = fit.to_arviz(), fit["f(x)"]
    np.testing.assert_allclose(tree["log_likelihood"]["y"], stats.norm.logpdf(y, curves, 0.3), atol=1e-4)
    noise = (tree["posterior_predictive"]["y"].values - curves) / 0.3
    assert abs(np.mean(noise**2) - 1) < Z_LIMIT * np.sqrt(2 / noise.size)
