"""Expected values against SciPy and quadrature, at draws of the prior; and typical groups."""

import numpy as np
import pytest
from scipy import integrate, special, stats

import mhdsl
from mhdsl.errors import Error

X = np.array([0.5, 3.0])


def expected(statement, declaration="y[N]"):
    text = f"data {declaration}, x[N]\ns ~ Uniform(1, 2)\nm = s * x\n{statement}"
    return mhdsl.parse(text).predict(data={"x": X}, draws=3, seed=1, expected=True)


def within(distribution, low, high):
    return distribution.expect(lb=low, ub=high, conditional=True)


def counted(distribution, low):
    k = np.arange(low, 5000)
    return k @ special.softmax(distribution.logpmf(k))


def cut_mixture(m):
    density = lambda y: 0.3 * stats.norm.pdf(y, -m) + 0.7 * stats.expon.pdf(y, scale=m)  # noqa: E731
    return integrate.quad(lambda y: y * density(y), 0.2, 4)[0] / integrate.quad(density, 0.2, 4)[0]


MEANS = {
    "y ~ Normal(1 - m, 2) positive": lambda m: stats.truncnorm.mean((m - 1) / 2, np.inf, 1 - m, 2),
    "y ~ Normal(m, 1) in (40, 41)": lambda m: stats.truncnorm.mean(40 - m, 41 - m, m),
    "y ~ Normal(1000 * m, 0.01) in (-inf, 1e6)": lambda m: 1000 * m,
    "y ~ Gamma(0.2, m) in (0, 2)": lambda m: (
        0.2 / m * special.gammainc(1.2, 2 * m) / special.gammainc(0.2, 2 * m)
    ),
    "y ~ StudentT(1.5, m, 1) positive": lambda m: within(stats.t(1.5, m), 0, np.inf),
    "y ~ Cauchy(m, 1) in (-3, 9)": lambda m: within(stats.cauchy(m), -3, 9),
    "log(y) ~ Normal(1, m / 2)": lambda m: np.exp(1 + m**2 / 8),
    "logit(y) ~ Normal(m, 2)": lambda m: stats.norm(m, 2).expect(special.expit),
    "y ~ Gompertz(m, 0.1)": lambda m: stats.gompertz.mean(0.1 / m, scale=1 / m),
    "y ~ Weibull(2, m) right_censored if x > 1": lambda m: stats.weibull_min.mean(2, scale=m),
    "y ~ Poisson(m) in (1, inf)": lambda m: m / -np.expm1(-m),
    "y ~ Poisson(m) in (60, inf)": lambda m: counted(stats.poisson(m), 60),
    "y ~ NegativeBinomial(m, 0.5) in (3, inf)": lambda m: counted(stats.nbinom(0.5, 0.5 / (0.5 + m)), 3),
    "y ~ Geometric(1 / (1 + m)) in (2, inf)": lambda m: 2 + m,
    "y ~ Binomial(9, m / 7) in (2, 9)": lambda m: counted(stats.binom(9, m / 7), 2),
    "y ~ Mixture([0.3, 0.7], PointMass(0), Poisson(m))": lambda m: 0.7 * m,
    "y ~ Mixture([0.3, 0.7], PointMass(0), Truncated(Poisson(m), 1, inf))": lambda m: 0.7 * m / -np.expm1(-m),
    "y ~ Mixture([0.3, 0.7], Normal(-m, 1), Exponential(1 / m)) in (0.2, 4)": cut_mixture,
}


@pytest.mark.parametrize("statement", MEANS)
def test_means(statement):
    found = expected(statement)
    assert found["y"] == pytest.approx(np.vectorize(MEANS[statement])(found["m"]), rel=1e-5)


def test_category_probabilities_come_with_their_labels():
    found = expected("y ~ OrderedLogistic(m, [1, 3])", 'y[N] in K = ["poor", "fair", "good"]')
    below = special.expit(np.array([-np.inf, 1, 3, np.inf]) - found["m"][..., None])
    assert found["y"] == pytest.approx(np.diff(below))
    table = found.tidy()
    assert table["y"].tolist() == ["poor", "fair", "good"] * 2
    assert table["x"].tolist() == np.repeat(X, 3).tolist()
    assert table["mean"] == pytest.approx(np.diff(below).mean(0).ravel())
    assert found.summary("y")["y[2,good]"]["mean"] == table["mean"][-1]


def test_the_means_of_vectors():
    text = "data y[N, 2], n[N]\np[1:2] ~ Dirichlet(1)\nq = p\ny[i, :] ~ Multinomial(n[i], p) for i in 1:N"
    found = mhdsl.parse(text).predict(data={"n": [5, 8]}, draws=3, expected=True)
    assert found["y"] == pytest.approx(np.array([5, 8])[:, None] * found["q"][:, None])


def test_what_has_no_mean():
    found = expected("y ~ Cauchy(m, 1)")
    assert list(found) == ["s", "m"]
    assert "too heavy" in found.notes[-1]
    for statement in "y ~ Cauchy(m, 1) positive", "log(y) ~ StudentT(3, m, 1)":
        with pytest.raises(Error, match="too heavy to have a mean"):
            expected(statement)
    assert (
        "tails too heavy"
        in mhdsl.parse("data y\ndf ~ Uniform(0, 2)\ny ~ StudentT(df, 0, 1)")
        .predict(data={}, draws=50, seed=1, expected=True)
        .notes[-1]
    )


def test_a_process_is_conditioned_on_the_fitted_rows():
    text = """data x[N], y[N]
    m ~ Normal(0, 1)
    level = m
    K[i, j] = exp(-abs(x[i] - x[j])) + (i == j) * 0.1 for i in 1:N, j in 1:N
    y ~ MvNormal(m, K)"""
    x, y, new = np.array([0.0, 1, 2]), np.array([-1.2, -0.3, 0.8]), np.array([0.5, 4])
    fit = mhdsl.parse(text, {"x": x, "y": y}).sample(seed=1, draws=50)
    found = fit.predict({"x": new}, expected=True, draws=5)
    weights = np.linalg.solve(np.exp(-abs(x - x[:, None])) + 0.1 * np.eye(3), np.exp(-abs(new - x[:, None])))
    assert found["y"] == pytest.approx(found["level"][:, None] + (y - found["level"][:, None]) @ weights)


GROUPS = """data y[N], x[N], site[N] in J, u[J] by site
m ~ Normal(0, 5)
tau ~ Gamma(4, 4)
a[1:J] ~ Normal(m + u, tau)
log(gain[1:J]) ~ Normal(tau, 0.3)
b[j, 1:2] ~ MvNormal([0, m], diag([1, 1])) for j in 1:J
y ~ Normal(a[site] + gain[site] * x + b[site, 2], 1)
centre = [m, tau]"""


@pytest.fixture(scope="module")
def groups():
    data = {"y": [1.2, 2.9, 3.1, 5.4], "x": [1, 2, 3, 4], "site": list("nnss"), "u": [1, 1, 2, 2]}
    return mhdsl.parse(GROUPS, data).sample(seed=1, draws=50)


@pytest.mark.parametrize(
    ("rows", "u"), [({"site": ["s", "east"], "u": [2, 7]}, [2, 7]), ({}, 1.5)], ids=["named", "left out"]
)
def test_a_typical_group(groups, rows, u):
    found = groups.predict({"x": X, **rows}, typical="site", expected=True, draws=5)
    m, tau = found["centre"].T[..., None]
    assert found["y"] == pytest.approx(2 * m + u + np.exp(tau) * X)
    assert found.tidy()["u"].tolist() == np.broadcast_to(u, 2).tolist()


def test_typical_needs_a_grouping_column(groups):
    with pytest.raises(Error, match="`sight` is not one") as caught:
        groups.predict(typical="sight")
    assert "site" in caught.value.hint


def test_typical_refuses_groups_that_another_column_shares():
    text = "data y[N], home[N] in J, away[N] in J\ns[1:J] ~ Normal(0, 1)\ny ~ Normal(s[home] - s[away], 1)"
    with pytest.raises(Error, match="shares its groups with `home`"):
        mhdsl.parse(text).predict(data={"home": ["a"], "away": ["b"]}, typical="away")
