"""Leaving out rows, groups and parts of a vector, against closed forms and quadrature."""

import numpy as np
import pytest
from scipy import special, stats

import mhdsl
from mhdsl.results import extras

RNG = np.random.default_rng(3)
GROUP = np.repeat(np.arange(12), 8)
SAME, X = 1.0 * (GROUP[:, None] == GROUP), RNG.normal(size=96)
Y = RNG.normal(size=12)[GROUP] * 1.5 + X * RNG.normal(size=12)[GROUP] + RNG.normal(size=96)
NODES, WEIGHTS = special.roots_hermitenorm(60)


def fitted(text, **data):
    return mhdsl.parse(text, data).sample(seed=1, draws=1000, progress=False)


def given_the_rest(y, covariance, groups, df=np.inf):
    """The log density of each group of a vector with mean 0, as that of the whole less that of the rest."""

    def log_density(kept):
        kept = kept & ~np.isnan(y)
        return stats.multivariate_t.logpdf(y[kept], shape=covariance[kept][:, kept], df=df).item()

    return np.array(
        [log_density(groups >= 0) - log_density(groups != g) for g in np.unique(groups[~np.isnan(y)])]
    )


def over_a_grid(log_prior, log_likelihoods):
    """For groups that are independent given one parameter: `log_likelihoods` is (grid, groups)."""
    joint = log_prior + log_likelihoods.sum(1)
    return special.logsumexp(joint) - special.logsumexp(joint[:, None] - log_likelihoods, axis=0)


@pytest.mark.parametrize(
    ("lines", "covariance"),
    [
        ("y ~ Normal(m, 2)", 4 * np.eye(96)),
        ("a[1:J] ~ Normal(m, 2)\nspread = sd(a)\ny ~ Normal(a[g], 1)", 4 * SAME + np.eye(96)),
        (
            "z[j, 1:2] ~ MvNormal(0, [[4, 0], [0, 1]]) for j in 1:J\n"
            "y ~ Normal(m + z[g, 1] + z[g, 2] * x, 1)",
            SAME * (4 + np.outer(X, X)) + np.eye(96),
        ),
        ("a[1:J] ~ Normal(m, 2)\ne[1:N] ~ Normal(a[g], 1)\ny ~ Normal(e, 1)", 4 * SAME + 2 * np.eye(96)),
    ],
    ids=["no effects", "intercepts", "slopes", "nested"],
)
def test_a_group_is_left_out_with_its_effects(lines, covariance):
    y = np.where((GROUP == 3) | (np.arange(96) == 0), np.nan, Y)
    found = fitted(f"data y[N], x[N], g[N] in J\nm ~ Normal(0, 1)\n{lines}", y=y, x=X, g=GROUP).loo(
        by="g", refit=False
    )
    assert found.names == [str(group) for group in range(12) if group != 3]
    assert not found.problems
    np.testing.assert_allclose(found.pointwise, given_the_rest(y, covariance + 1, GROUP), atol=0.15)


@pytest.mark.parametrize("lines", ["a[1:J] ~ Normal(0, tau)", "z[1:J] ~ Normal(0, 1)\na = tau * z"])
def test_effects_that_are_not_normal_given_the_data(lines, tmp_path):
    counts = np.random.default_rng(1).poisson(np.exp(np.random.default_rng(2).normal(size=12)[GROUP]))
    fit = fitted(
        f"data y[N], g[N] in J\ntau ~ HalfNormal(1)\n{lines}\ny ~ Poisson(exp(a[g]))", y=counts, g=GROUP
    )
    tau, a = np.linspace(0.05, 4, 200), np.linspace(-8, 5, 1301)
    each = stats.poisson.logpmf(counts.reshape(12, 8, 1), np.exp(a)).sum(1)
    marginal = np.log(stats.norm.pdf(a, 0, tau[:, None]) @ np.exp(each).T * 0.01)
    fit.save(tmp_path / "fit.nc")
    found = mhdsl.load_fit(tmp_path / "fit.nc").loo(by="g", refit=False)
    np.testing.assert_allclose(found.pointwise, over_a_grid(stats.halfnorm.logpdf(tau), marginal), atol=0.1)
    assert "comes from the prior" in " ".join(found.notes)


def test_an_effect_with_bounds_and_a_normaliser():
    y, top = np.abs(X[:12]) * 2, np.linspace(-3, 3, 121)
    fit = fitted("data y[J]\nm ~ Normal(0, 1)\na[1:J] ~ Normal(m, 2) positive\ny ~ Normal(a, 0.3)", y=y)
    inside = stats.norm.logcdf((4 * y + 0.09 * top[:, None]) / 4.09 / np.sqrt(0.36 / 4.09))
    marginal = stats.norm.logpdf(y, top[:, None], 4.09**0.5) + inside - stats.norm.logcdf(top / 2)[:, None]
    expected = over_a_grid(stats.norm.logpdf(top), marginal)
    np.testing.assert_allclose(fit.loo(by="J", refit=False).pointwise, expected, atol=0.1)
    np.testing.assert_allclose(fit.loo().pointwise, expected, atol=0.1)  # each row is a group


def test_a_class_that_is_summed_out_goes_with_its_group():
    rng, psi = np.random.default_rng(1), np.linspace(0.001, 0.999, 500)
    seen = rng.binomial(1, 0.5, (15, 3)) * rng.binomial(1, 0.6, (15, 1))
    text = "data seen[S, 3]\npsi ~ Beta(1, 1)\nz[1:S] ~ Bernoulli(psi)\n"
    fit = fitted(text + "seen[s, v] ~ Bernoulli(z[s] / 2) for s in 1:S, v in 1:3", seen=seen)
    marginal = np.log(psi[:, None] / 8 + (1 - psi[:, None]) * ~seen.any(1))
    np.testing.assert_allclose(fit.loo(by="S", refit=False).pointwise, over_a_grid(0, marginal), atol=0.05)


def test_groups_that_a_summed_unknown_ties_are_fitted_again():
    y, groups = Y[:6], np.arange(6) // 3
    fit = fitted("data y[N]\nk ~ Bernoulli(0.3)\nm ~ Normal(0, 1)\ny ~ Normal(m + k, 2)", y=y)
    with pytest.raises(mhdsl.Error, match="cannot leave out `0` and `1`"):
        fit.loo(by=groups, refit=False)

    def log_density(values):
        parts = [
            stats.multivariate_normal.logpdf(values - k, cov=4 * np.eye(len(values)) + 1) for k in (0, 1)
        ]
        return special.logsumexp(parts, b=[0.7, 0.3])

    expected = [log_density(y) - log_density(y[groups != group]) for group in (0, 1)]
    np.testing.assert_allclose(fit.loo(by=groups).pointwise, expected, atol=0.03)


def test_effects_that_depend_on_each_other_are_fitted_again_by_default():
    text = "data y[N], g[N] in J\na[1] ~ Normal(0, 3)\na[j] ~ Normal(a[j - 1], 3) for j in 2:J\n"
    text += "y ~ Normal(a[g], 1)"
    y, group = Y[:24], GROUP[:24]
    found = fitted(text, y=y, g=group).loo(by="g")
    covariance = 9 * (np.minimum.outer(group, group) + 1) + np.eye(24)
    assert (found.refitted, found.high_k) == (["0", "1", "2"], {})
    np.testing.assert_allclose(found.pointwise, given_the_rest(y, covariance, group), atol=0.03)


def test_an_influential_row_is_named_and_fitted_again():
    x, y = np.array([0.1, -0.2, 0.3, 0.0, 0.2, 12.0]), np.array([0.5, np.nan, -0.3, 0.2, 0.9, 30.0])
    fit = fitted("data x[N], y[N]\nb ~ Normal(0, 2)\ny ~ Normal(b * x, 1)", x=x, y=y)
    found = fit.loo()
    assert list(found.high_k) == ["y[6]"]
    assert "`y[6]`" in found.problems[0]
    again = fit.loo(refit=True)
    assert (again.refitted, again.problems) == (["y[6]"], [])
    expected = given_the_rest(y, 4 * np.outer(x, x) + np.eye(6), np.arange(6))
    np.testing.assert_allclose(again.pointwise, expected, atol=0.02)
    assert again.p_loo > found.p_loo


@pytest.mark.parametrize(
    ("statement", "df", "size"),
    [
        ("y ~ MvNormal(m, C)", np.inf, 45),
        ("log(y) ~ MvNormal(m, cholesky=cholesky(C))", np.inf, 9),
        ("y ~ MvStudentT(4, 0, precision=inverse(C + 1))", 4, 9),
    ],
)
def test_one_vector_is_left_out_in_parts(statement, df, size):
    x, y, groups = np.arange(size) / 2, np.sin(np.arange(size) / 2) + 0.3 * X[:size], np.arange(size) // 3
    y[4] = np.nan if size < 40 else y[4]
    kernel = "C[i, j] = exp(-abs(x[i] - x[j])) + (i == j) / 4 for i in 1:N, j in 1:N"
    is_logged, covariance = statement.startswith("log"), np.exp(-abs(x[:, None] - x)) + np.eye(size) / 4 + 1
    text = f"data x[N], y[N]\nm ~ Normal(0, 1)\n{kernel}\n{statement}"
    fit, jacobians = fitted(text, x=x, y=np.exp(y) if is_logged else y), np.nan_to_num(-y) * is_logged
    found = fit.loo()
    assert found.names == [f"y[{i + 1}]" for i in np.flatnonzero(~np.isnan(y))]
    expected = given_the_rest(y, covariance, np.arange(size), df) + jacobians[~np.isnan(y)]
    np.testing.assert_allclose(found.pointwise, expected, atol=0.08)
    expected = given_the_rest(y, covariance, groups, df) + np.bincount(groups, jacobians)
    np.testing.assert_allclose(fit.loo(by="floor(x / 1.5)").pointwise, expected, atol=0.15)


@pytest.mark.parametrize("left", ["y", "log(y)"])
def test_a_process_is_integrated_out_of_each_row(left):
    x, sds = np.arange(20) / 3, np.linspace(0.002, 1, 250)
    y, kernel = np.sin(x) + X[:20] / 8, np.exp(-abs(x[:, None] - x) / 2)
    text = "data x[N], y[N]\ns ~ HalfNormal(0.2)\nf ~ GaussianProcess(1, 2, smoothness=1/2)\n"
    fit = fitted(f"{text}{left} ~ Normal(f(x), s)", x=x, y=y if left == "y" else np.exp(y))

    def log_evidence(kept):
        covariances = (kernel[kept][:, kept] + sd**2 * np.eye(kept.sum()) for sd in sds)
        logs = [stats.multivariate_normal.logpdf(y[kept], cov=covariance) for covariance in covariances]
        return special.logsumexp(logs + stats.halfnorm.logpdf(sds, 0, 0.2))

    found, rows = fit.loo(), [0, 7, 19]
    expected = [log_evidence(x >= 0) - log_evidence(x != x[row]) - (left != "y") * y[row] for row in rows]
    np.testing.assert_allclose(found.pointwise[rows], expected, atol=0.01)
    assert not found.problems
    assert fit.sensitivity().priors == ["s"]


def test_rows_that_are_vectors_with_gaps():
    values = np.where(np.isin(np.arange(20), [3, 8, 9]), np.nan, Y[:20] / 2)
    text = "data Y[N, 2]\nm ~ Normal(0, 1)\nY[i, :] ~ MvNormal(m, [[2, 1], [1, 2]]) for i in 1:N"
    found = fitted(text, Y=values.reshape(10, 2)).loo()
    assert found.names == [f"Y[{row}]" for row in range(1, 11) if row != 5]
    expected = given_the_rest(values, np.kron(np.eye(10), [[2, 1], [1, 2]]) + 1, np.arange(20) // 2)
    np.testing.assert_allclose(found.pointwise, expected, atol=0.1)


def test_much_data_is_left_out_of_the_file_and_scored_from_fewer_draws(monkeypatch, tmp_path):
    fit = fitted("data y[N]\nm ~ Normal(0, 1)\ny[t] ~ Normal(m * y[t - 1], 2) for t in 2:N", y=Y)
    whole = fit.loo()
    monkeypatch.setattr(extras, "MOST_VALUES", 100_000)
    fit.save(tmp_path / "fit.nc")
    assert not {"log_likelihood", "posterior_predictive"} & set(fit.to_arviz())
    found = mhdsl.load_fit(tmp_path / "fit.nc").loo()
    assert (found.names[0], found.names) == ("y[2]", whole.names)
    assert found.elpd == pytest.approx(whole.elpd, abs=0.2)
    assert "1,040 draws" in found.notes[0]


def test_compare_by_group_and_by_evidence():
    pooled = fitted("data y[N]\nm ~ Normal(0, 1)\ny ~ Normal(m, 1)", y=Y)
    text = "data y[N], g[N] in J\nm ~ Normal(0, 1)\na[1:J] ~ Normal(m, 2)\ny ~ Normal(a[g], 1)"
    fits = {"pooled": pooled, "groups": fitted(text, y=Y, g=GROUP)}
    covariances = {"pooled": np.eye(96) + 1, "groups": 4 * SAME + np.eye(96) + 1}
    ranking = mhdsl.compare(fits, by="g", evidence=True)
    evidences = {name: stats.multivariate_normal.logpdf(Y, cov=own) for name, own in covariances.items()}
    for name, covariance in covariances.items():
        assert ranking[name]["elpd"] == pytest.approx(given_the_rest(Y, covariance, GROUP).sum(), abs=1)
    expected = evidences["pooled"] - evidences["groups"]
    assert abs(ranking["pooled"]["log_bayes_factor"] - expected) <= 4 * ranking["pooled"]["mcse"]
    assert "The Bayes factor for `groups` against `pooled` is 10^" in ranking.conclusion
    flat = fitted("data y[N]\nm ~ Flat()\ny ~ Normal(m, 1)", y=Y)
    with pytest.raises(mhdsl.Error, match=r"in `flat`, .* improper"):
        mhdsl.compare({"pooled": pooled, "flat": flat}, evidence=True)


def test_mistakes_in_the_groups():
    text = "data y[N], x[N], u[K]\nm ~ Normal(0, 1)\ny ~ Normal(m, 2)"
    fit = fitted(text, y=Y[:4], x=[1, 1, np.nan, 2], u=[1, 2])
    mistakes = {
        "x": r"`y\[3\]` is in no group",
        "u": "2 rows",
        "x * m": "depends on parameters",
        "site": "not defined",
    }
    for by, words in (*mistakes.items(), ("1", "not a column"), (5, "does not name")):
        with pytest.raises(mhdsl.Error, match=words):
            fit.loo(by=by)


TOPS = np.linspace(0.001, 60, 60_000)[:, None]
BOUNDED = np.array([2.4, 3.2, 6.0, 2.0, 4.1, 2.7])


@pytest.mark.parametrize(
    ("likelihood", "density", "row"),
    [
        ("Uniform(0, end)", stats.uniform(0, TOPS), "y[3]"),
        ("Pareto(end, 3)", stats.pareto(3, scale=TOPS), "y[4]"),
        ("GeneralizedExtremeValue(end, 2, -0.6)", stats.genextreme(0.6, TOPS, 2), "y[3]"),
    ],
)
def test_the_row_that_sets_a_bound_is_named_and_refitted(likelihood, density, row, tmp_path):
    fit = fitted(f"data y[N]\nend ~ LogNormal(1, 1)\ny ~ {likelihood}", y=BOUNDED)
    fit.save(tmp_path / "fit.nc")
    assert fit.loo().high_k == mhdsl.load_fit(tmp_path / "fit.nc").loo().high_k == {row: np.inf}
    prior, terms = stats.lognorm.logpdf(TOPS[:, 0], 1, 0, np.e), np.maximum(density.logpdf(BOUNDED), -1e3)
    assert fit.loo(refit=True).pointwise == pytest.approx(over_a_grid(prior, terms), abs=0.08)
    pairs = over_a_grid(prior, terms.reshape(-1, 3, 2).sum(2))
    assert fit.loo(by=[1, 1, 2, 2, 3, 3]).pointwise == pytest.approx(pairs, abs=0.08)


def test_a_censored_row_sets_a_bound_by_the_end_of_its_interval():
    text = "data y[N]\nend ~ LogNormal(1, 1)\ny ~ Uniform(0, end) interval_censored (6, 9) if missing(y)"
    fit, terms = fitted(text, y=np.where(BOUNDED == 6, np.nan, BOUNDED)), stats.uniform(0, TOPS).pdf(BOUNDED)
    terms[:, 2] = (np.clip(TOPS, 6, 9) - 6).ravel() / TOPS.ravel()
    exact = over_a_grid(stats.lognorm.logpdf(TOPS[:, 0], 1, 0, np.e), np.log(terms + 1e-300))
    assert list(fit.loo().high_k) == ["y[3]"]
    assert fit.loo(refit=True).pointwise == pytest.approx(exact, abs=0.08)


def test_weights_that_take_few_values_are_used_as_they_are():
    y, n = np.array([2, 3, 6, 3]), np.arange(40)
    fit = fitted("data y[N]\nn ~ Poisson(6)\ny ~ Binomial(n, 0.7)", y=y)
    exact = over_a_grid(stats.poisson.logpmf(n, 6), np.maximum(stats.binom.logpmf(y, n[:, None], 0.7), -1e3))
    assert list(fit.loo().high_k) == ["y[3]"]
    assert fit.loo(refit=True).pointwise == pytest.approx(exact, abs=0.15)


def test_a_bound_that_the_draws_stay_clear_of_is_harmless():
    assert not fitted("data y[N]\nend ~ Normal(20, 1)\ny ~ Uniform(0, end)", y=BOUNDED).loo().high_k


def test_fits_that_weight_their_rows_differently_are_not_compared():
    text = "data y[N], w[N]\nm ~ Normal(0, 1)\ny ~ Normal(m, 1) weighted (w)"
    light, same, heavy = (fitted(text, y=[1, None, 2, 0], w=[1, 1, w, 2]) for w in (1, 1, 3))
    assert mhdsl.compare([light, same])["fit 2"]["elpd_diff"] == 0
    with pytest.raises(mhdsl.Error, match="weight their observations differently"):
        mhdsl.compare([light, heavy])
