"""New rows that are correlated with fitted ones, against the formulas for conditional normal and t values."""

import numpy as np
import pytest
from scipy import stats

import mhdsl

RARE, DRAWS = 1e-4, 2000
X, Y = np.array([0.0, 1, 2, 3, 4.5]), np.array([-1.2, -0.3, 0.8, 1.5, 0.4])
KERNEL = "K[i, j] = 4 * exp(-abs(x[i] - x[j]) / sd(x)) + (i == j) * {} for i in 1:N, j in 1:N"
REQUESTS = {
    "new": [0.5, 3.2],
    "appended": [*X, 0.5, 3.2],
    "mixed in": [3.0, 0.5, 0, 3.2],
    "as many": [0.1, 0.2, 5, 6, 7],
}


def sampled(lines, data=None, header="data x[N], y[N]\nm ~ Normal(0, 1)"):
    model = mhdsl.parse(f"{header}\n{lines}", data or {"x": X, "y": Y})
    return model, model.sample(chains=1, warmup=100, draws=DRAWS, seed=1, progress=False)


def covariance(a, b):
    return 4 * np.exp(-np.abs(np.subtract.outer(a, b)) / X.std(ddof=1))


def conditional(new, known, noise):
    """Given rows of residuals at X: the means at new points, their covariance, and each row's distance."""
    inverse, cross = np.linalg.inv(covariance(X, X) + noise * np.eye(len(X))), covariance(X, new)
    spread = covariance(new, new) + noise * np.eye(len(new)) - cross.T @ inverse @ cross
    return known @ inverse @ cross, spread, np.vecdot(known @ inverse, known)[:, None]


def assert_distributed(values, spread, distribution=stats.norm):
    for column in np.linalg.solve(np.linalg.cholesky(spread), values.T):
        assert stats.kstest(column, distribution.cdf).pvalue > RARE


@pytest.mark.parametrize(
    ("statement", "df"),
    [
        ("y ~ MvNormal(m, K)", None),
        ("y ~ MvNormal(m, cholesky=cholesky(K))", None),
        ("y ~ MvStudentT(3, m, K)", 3),
        ("asinh(y) ~ MvNormal(m, K)", None),
    ],
)
def test_an_observed_process(statement, df):
    model, fit = sampled(f"{KERNEL.format(0.04)}\n{statement}")
    m, scale = fit["m"][0][:, None], np.arcsinh if "asinh" in statement else np.asarray
    for x in REQUESTS.values():
        mean, spread, distance = conditional(x, scale(Y) - m, 0.04)
        for given in {}, {"y": np.resize(Y, len(x))}:  # responses in the new data tell it nothing
            residuals = scale(model.predict(fit, {"x": x} | given, DRAWS, seed=1)["y"]) - m - mean
            if df:
                assert_distributed(residuals / np.sqrt((df + distance) / (df + 5)), spread, stats.t(df + 5))
            else:
                assert_distributed(residuals, spread)


@pytest.mark.parametrize(
    "statement",
    [
        "f ~ MvNormal(0, K)",
        "z[1:N] ~ Normal(0, 1)\nf = cholesky(K) @ z",
        "z[1:N] ~ Normal(0, 1)\nL = cholesky(K)\nf[i] = sum(L[i, k] * z[k] for k in 1:N) for i in 1:N",
    ],
)
def test_a_latent_process(statement):
    model, fit = sampled(f"{KERNEL.format(0)}\n{statement}\naverage = mean(f)\ny ~ Normal(m + f, 0.5)")
    for x in map(np.array, REQUESTS.values()):
        new, is_new = model.predict(fit, {"x": x}, DRAWS, seed=1), ~np.isin(x, X)
        mean, spread, _ = conditional(x[is_new], fit["f"][0], 0)
        assert_distributed(new["f"][:, is_new] - mean, spread)
        assert np.allclose(new["f"][:, ~is_new], fit["f"][0][:, np.searchsorted(X, x[~is_new])], atol=1e-3)
        assert np.allclose(new["average"], new["f"].mean(1))
        assert_distributed(new["y"] - new["f"] - fit["m"][0][:, None], 0.25 * np.eye(len(x)))


def test_gaps_in_the_fitted_rows_are_taken_as_imputed():
    model, fit = sampled(f"{KERNEL.format(0.04)}\ny ~ MvNormal(m, K)", {"x": X, "y": [*Y[:3], None, Y[4]]})
    m = fit["m"][0][:, None]
    mean, spread, _ = conditional([3.1], fit["y"][0] - m, 0.04)
    assert_distributed(model.predict(fit, {"x": [3.1]}, DRAWS, seed=1)["y"] - m - mean, spread)


def test_a_process_over_groups_reaches_a_new_label():
    lines = (
        KERNEL.format(0).replace("N", "J")
        + "\nz[1:J] ~ Normal(0, 1)\nf = cholesky(K) @ z\ny ~ Normal(f[g], 1)"
    )
    data = {"x": X, "y": Y, "g": list("abcde")}
    model, fit = sampled(lines, data, "data y[N], g[N] in J, x[J] by g")
    f = model.predict(fit, {"g": ["A", "b"], "x": [3.2, 1]}, DRAWS, seed=1)["f"]
    mean, spread, _ = conditional([3.2], fit["f"][0], 0)
    assert np.allclose(f[:, :5], fit["f"][0])
    assert_distributed(f[:, 5:] - mean, spread)


def test_each_subject_is_conditioned_at_new_times():
    lines = KERNEL.format(0.04) + "\ny[s, 1:N] ~ MvNormal(m, K) for s in 1:S"
    model, fit = sampled(lines, {"x": X, "y": [Y, -2 * Y]}, "data x[N], y[S, N]\nm ~ Normal(0, 1)")
    m, y = (
        fit["m"][0][:, None],
        model.predict(fit, {"x": [0.5, 3.2]}, DRAWS, seed=1)["y"],
    )
    mean, spread, _ = conditional([0.5, 3.2], -2 * Y - m, 0.04)
    assert_distributed(y[:, 1] - m - mean, spread)


def test_two_responses_in_one_vector_keep_their_places():
    lines = """C[i, j] = (i == j) + 0.5 for i in 1:2 * N, j in 1:2 * N
    both = concat(y, x)
    both ~ MvNormal(m, C)"""
    model, fit = sampled(lines)
    m, both = fit["m"][0][:, None], model.predict(fit, {"N": 6}, DRAWS, seed=1)["both"]
    shift = (X.sum() + Y.sum() - 10 * m) / 12
    assert_distributed(both[:, [5, 11]] - m - shift, np.eye(2) + 1 / 12)


def test_a_length_written_as_a_number_keeps_summaries_and_refuses_a_process():
    header, new = "data x[5], y[5]\nm ~ Normal(0, 1)", {"x": X + 10}
    model, fit = sampled("mu = m * (x - mean(x) + x[1])\ny ~ Normal(mu, 1)", header=header)
    assert np.allclose(model.predict(fit, new, DRAWS)["mu"], fit["mu"][0] + 10 * fit["m"][0][:, None])
    model, fit = sampled(KERNEL.format(0).replace("N", "5") + "\ny ~ MvNormal(m, K)", header=header)
    with pytest.raises(mhdsl.DataError, match="fixes their number"):
        model.predict(fit, new)


def test_a_covariance_by_place_needs_the_fitted_rows():
    model, fit = sampled("C[i, j] = 0.8^abs(i - j) for i in 1:N, j in 1:N\ny ~ MvNormal(m, C)")
    m, y = fit["m"][0][:, None], model.predict(fit, {"x": [*X, 9]}, DRAWS, seed=1)["y"]
    assert_distributed(y[:, 5:] - m - 0.8 * (Y[4] - m), [[1 - 0.8**2]])
    with pytest.raises(mhdsl.DataError, match="line 3 depends on the order of the rows"):
        model.predict(fit, {"x": [9]})


@pytest.mark.parametrize(
    ("lines", "complaint"),
    [
        ("z[1:N] ~ Normal(0, 1)\ny ~ Normal(cumsum(z), 1)", "order of the rows"),
        (f"{KERNEL.format(0)}\nz[1:N] ~ Normal(0, 1)\ny ~ Normal(solve(K, z), 1)", "change the fitted ones"),
        (f"{KERNEL.format(0)}\nf ~ MvNormal(0, K) positive\ny ~ Normal(f, 1)", "cannot be drawn given"),
        (
            f"{KERNEL.format(0)}\nf[1:N] ~ Normal(0, 9)\nfactor logpdf(MvNormal(0, K), f)\ny ~ Normal(f, 1)",
            "ties",
        ),
        (
            "z[1:N] ~ Normal(0, 1)\nfactor -(z[i] - z[i - 1])^2 for i in 2:N\ny ~ Normal(z, 1)",
            "ties the elements",
        ),
    ],
)
def test_what_cannot_be_conditioned_is_refused(lines, complaint):
    model, fit = sampled(lines)
    with pytest.raises(mhdsl.Error, match=complaint):
        model.predict(fit, {"x": [0.5, 3.2]})


def test_a_covariance_given_as_data_has_no_entries_for_new_and_fitted_rows():
    model, fit = sampled(
        "y ~ MvNormal(m, V)", {"y": Y, "V": covariance(X, X)}, "data y[N], V[N, N]\nm ~ Normal(0, 1)"
    )
    with pytest.raises(mhdsl.DataError, match="`V` does not say how the new rows relate"):
        model.predict(fit, {"V": np.eye(2)})


def grouped(effects):
    text = f"data y[N], g[N] in J\n{effects}\ny ~ Normal(a[g], 0.01)".replace("; ", "\n")
    model = mhdsl.parse(text, {"y": [1, 2, 3], "g": ["a", "b", "c"]})
    return model, model.sample(chains=1, warmup=20, draws=4, seed=1, progress=False, kernel="rwm")


@pytest.mark.parametrize(
    "effects",
    [
        "a[1:J - 1] ~ Normal(0, 1); a[J] = -sum(a[1:J - 1])",
        "raw[1:J - 1] ~ Normal(0, 1); a = concat(raw, 0)",
        "raw[1:J] ~ Normal(0, 1); a[j] = where(j == J, 0, raw[j]) for j in 1:J",
    ],
)
def test_a_new_label_does_not_take_the_place_of_the_last(effects):
    model, fit = grouped(effects)
    with pytest.raises(mhdsl.DataError, match="singles out the last label of `J`"):
        model.predict(fit, data={"g": ["c", "z"]})
    seen = model.predict(fit, data={"g": ["c"]}, draws=4, seed=1)
    np.testing.assert_allclose(seen["y"][:, 0], fit["a"][0, :, 2], atol=0.05)


@pytest.mark.parametrize("joined", ["concat(0, raw[2:J])", "concat(raw, 0)[1:J]", "raw - raw[J]"])
def test_fitted_labels_keep_their_effects_beside_a_new_one(joined):
    model, fit = grouped(f"raw[1:J] ~ Normal(0, 1); a = {joined}")
    new = model.predict(fit, data={"g": ["c", "z"]}, draws=4, seed=1)
    np.testing.assert_allclose(new["a"][:, :3], fit["a"][0])
