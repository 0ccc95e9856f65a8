"""The evidence of generated models, against closed forms and quadrature."""

import math

import numpy as np
import pytest
from scipy import integrate, special, stats

import mhdsl
from mhdsl.questions import bridge


def by_quadrature(density, low, high, **options):
    return math.log(integrate.quad(density, low, high, epsabs=0, limit=200, **options)[0])


def regression(rng):
    """Unknown coefficients and variance, which give a multivariate t."""
    X, y = rng.normal(size=(12, 4)) + 1, rng.normal(size=12) * 2
    text = "data X[N, K], y[N]\nv ~ InverseGamma(3, 4)\nb[1:K] ~ Normal(0, 2 * sqrt(v))\n"
    text += "y ~ Normal(X @ b, sqrt(v))"
    marginal = stats.multivariate_t(np.zeros(12), 4 / 3 * (np.eye(12) + 4 * X @ X.T), df=6)
    return text, {"X": X, "y": y}, marginal.logpdf(y)


def rates(rng, count=5, via=""):
    y = rng.poisson(1.5, count)
    text = f"data y[N]\nrate[1:N] ~ Gamma(0.8, 0.5) {via}\ny ~ Poisson(rate)"
    return text, {"y": y}, stats.nbinom(0.8, 1 / 3).logpmf(y).sum()


def many_skewed_rates(rng):
    return rates(rng, 150)


def via_softplus(rng):
    return rates(rng, 3, "via softplus")


def via_identity(rng):
    y = rng.poisson(0.3, 2)
    text = "data y[N]\nrate[1:N] ~ Exponential(1) via identity\ny ~ Poisson(rate)"
    return text, {"y": y}, stats.nbinom(1, 1 / 2).logpmf(y).sum()


def simplex(rng):
    y = rng.multinomial(15, [0.5, 0.3, 0.15, 0.05])
    text = "data y[K]\nw[1:K] ~ Dirichlet(0.7)\ny ~ Multinomial(15, w)"
    return text, {"y": y}, stats.dirichlet_multinomial([0.7] * 4, 15).logpmf(y)


def covariance_matrix(rng):
    Y = rng.normal(size=(6, 2))
    text = "data Y[N, 2]\nS[1:2, 1:2] ~ InverseWishart(4, [[1, 0], [0, 1]])\n"
    text += "Y[i, :] ~ MvNormal(0, S) for i in 1:N"
    gammas = special.multigammaln(5, 2) - special.multigammaln(2, 2)
    return text, {"Y": Y}, gammas - 6 * math.log(math.pi) - 5 * np.linalg.slogdet(np.eye(2) + Y.T @ Y)[1]


def integrated_effects(rng):
    group = np.arange(24) % 8
    y, same = rng.normal(size=8)[group] + rng.normal(size=24), group[:, None] == group
    text = "data y[N], g[N] in J\ntau ~ HalfNormal(2)\na[1:J] ~ Normal(0, tau)\ny ~ Normal(a[g], 1)"

    def density(tau):
        return stats.halfnorm.pdf(tau, 0, 2) * stats.multivariate_normal.pdf(
            y, cov=np.eye(24) + tau**2 * same
        )

    return text, {"y": y, "g": group}, by_quadrature(density, 0, 20)


def recentred_effects(rng):
    y, (nodes, weights) = rng.binomial(6, rng.beta(3, 3, 10)), special.roots_hermitenorm(80)
    text = "data y[N]\ntau ~ HalfNormal(1)\na[1:N] ~ Normal(0, tau)\ny ~ Binomial(6, inv_logit(a))"

    def density(tau):
        each = stats.binom.pmf(y[:, None], 6, special.expit(tau * nodes)) @ weights / weights.sum()
        return stats.halfnorm.pdf(tau) * each.prod()

    return text, {"y": y}, by_quadrature(density, 0, 8)


def summed_classes(rng):
    y = rng.normal(size=10) + 3 * rng.integers(2, size=10)
    text = "data y[N]\nw ~ Beta(1, 1)\nz[1:N] ~ Bernoulli(w)\ny ~ Normal(3 * z, 1)"
    one, other = stats.norm.pdf(y, 3), stats.norm.pdf(y)
    return text, {"y": y}, by_quadrature(lambda w: np.prod(w * one + (1 - w) * other), 0, 1)


def nothing_left_to_sample(rng):
    y = rng.normal()
    exact = math.log(0.3 * stats.norm.pdf(y, 1) + 0.7 * stats.norm.pdf(y))
    return "data y\nz ~ Bernoulli(0.3)\ny ~ Normal(z, 1)", {"y": y}, exact


def whole_number(rng):
    k = rng.poisson(2)
    text = "data k\nn ~ Poisson(5)\np ~ Beta(2, 3)\nk ~ Binomial(n, p)"
    return (
        text,
        {"k": k},
        by_quadrature(lambda p: stats.beta.pdf(p, 2, 3) * stats.poisson.pmf(k, 5 * p), 0, 1),
    )


def distant_modes(rng):
    y = rng.uniform(8, 10)
    text = "data y\nx ~ Normal(1, 3)\ny ~ Normal(x^2, 0.02)"

    def density(x):
        return (stats.norm.pdf(x, 1, 3) + stats.norm.pdf(-x, 1, 3)) * stats.norm.pdf(y, x**2, 0.02)

    return text, {"y": y}, by_quadrature(density, y**0.5 - 0.1, y**0.5 + 0.1)


def heavy_tails(rng):
    y = rng.integers(2)
    return "data y\nx ~ Cauchy(0, 1)\ny ~ Bernoulli(inv_logit(x))", {"y": y}, math.log(0.5)


def truncated(rng, word=""):
    y = rng.normal()
    text = f"data y\nm ~ Normal(-1, 1) positive {word}\ny ~ Normal(m, 1)"
    prior = stats.truncnorm(1, np.inf, -1)
    return text, {"y": y}, by_quadrature(lambda m: prior.pdf(m) * stats.norm.pdf(y, m), 0, 12)


def restricted(rng):
    return truncated(rng, "restricted")


def ordered(rng, word=""):
    """The likelihood is symmetric, so the order changes nothing."""
    y = rng.normal()
    text = f"data y\nm[1:3] ~ Normal(0, 1) ordered {word}\ny ~ Normal(sum(m), 1)"
    return text, {"y": y}, stats.norm.logpdf(y, 0, 2)


def ordered_and_restricted(rng):
    return ordered(rng, "restricted")


def zero_sum(rng):
    y = rng.normal(size=4)
    text = "data y[N]\na[1:N] ~ Normal(0, 2) sum_to_zero\ny ~ Normal(a, 1)"
    return text, {"y": y}, stats.multivariate_normal.logpdf(y, cov=5 * np.eye(4) - 1)


def implied_bound(rng):
    y = rng.uniform(1, 3, 4)
    text = "data y[N]\ntop ~ Exponential(0.3)\ny ~ Uniform(0, top)"
    return text, {"y": y}, by_quadrature(lambda top: 0.3 * math.exp(-0.3 * top) / top**4, y.max(), np.inf)


def vector_with_a_gap(rng):
    y = np.array([rng.normal(), np.nan, rng.normal()])
    text = "data y[N]\nm ~ Normal(0, 1)\ny ~ MvNormal(m, [[2, 1, 0], [1, 2, 1], [0, 1, 2]])"
    return text, {"y": y}, stats.multivariate_normal.logpdf(y[::2], cov=[[3, 1], [1, 3]])


def weighted_and_censored(rng):
    t, gone, w = rng.exponential(size=5), np.array([0, 1, 0, 0, 1]), np.array([2, 1, 0, 3, 1])
    text = "data t[N], gone[N], w[N]\nrate ~ Exponential(1)\n"
    text += "t ~ Exponential(rate) right_censored if gone weighted (w)"
    events = w @ (1 - gone)
    return text, {"t": t, "gone": gone, "w": w}, math.lgamma(events + 1) - (events + 1) * math.log(1 + w @ t)


def rounded_to_its_bound(rng):
    """In a file, many of these draws are exactly 1."""
    y = rng.integers(2, 5)
    text = "data y\np ~ Beta(0.05, 0.05)\ny ~ Binomial(y, p)"
    return text, {"y": y}, stats.betabinom.logpmf(y, y, 0.05, 0.05)


KINDS = [
    regression, many_skewed_rates, via_softplus, via_identity, simplex, covariance_matrix, integrated_effects,
    recentred_effects, summed_classes, nothing_left_to_sample, whole_number, distant_modes, heavy_tails,
    truncated, restricted, ordered, ordered_and_restricted, zero_sum, implied_bound, vector_with_a_gap,
    weighted_and_censored,
]  # fmt: skip


def fitted(kind, seed, **options):
    text, data, exact = kind(np.random.default_rng(0))
    return mhdsl.parse(text, data).sample(seed=seed, progress=False, **options), exact


def assert_close(found, exact):
    assert found.mcse < 0.1
    assert abs(found.log - exact) <= 4 * found.mcse + 1e-8


@pytest.mark.parametrize("kind", KINDS)
def test_the_evidence_is_right(kind):
    fit, exact = fitted(kind, 1)
    assert_close(fit.evidence(), exact)


@pytest.mark.parametrize("kind", [integrated_effects, recentred_effects, whole_number, rounded_to_its_bound])
def test_a_reopened_fit_has_the_evidence(kind, tmp_path):
    fit, exact = fitted(kind, 2)
    fit.save(tmp_path / "fit.nc")
    assert_close(mhdsl.load_fit(tmp_path / "fit.nc").evidence(), exact)


@pytest.mark.parametrize(("kind", "kernel", "anneals"), [(regression, "rwm", False), (rates, "auto", True)])
def test_the_error_is_calibrated(kind, kernel, anneals, monkeypatch):
    if anneals:
        crossed = bridge._Bridge.crossed
        monkeypatch.setattr(bridge._Bridge, "crossed", lambda self, draws, _: crossed(self, draws[:, ::4], 4))
    text, data, exact = kind(np.random.default_rng(1))
    model = mhdsl.parse(text, data)
    found = [model.sample(kernel, seed=seed, draws=1000, progress=False).evidence() for seed in range(30)]
    errors = np.array([(each.log - exact) / each.mcse for each in found])
    assert abs(errors.mean()) < 4 / 30**0.5
    assert stats.chi2.ppf(0.001, 30) < errors @ errors < stats.chi2.ppf(0.999, 30)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("m ~ Flat()", "that of `m` is improper"),
        ("m ~ Flat() in (0, 5)", "use `Uniform`"),
        ("m ~ LogDensity(-m^2)", "`LogDensity` is not normalised"),
        ("factor -m^2\nm ~ Normal(0, 1)", "`factor`"),
        ("x[1:2] ~ Normal([0, 1], 1) ordered\nm = x[1]", "constraint on `x`"),
        ("m ~ Normal(c, 1) positive restricted\nc ~ Normal(0, 1)", "`restricted`"),
        ("x[1:2] ~ Normal([0, c], 1) ordered restricted\nc ~ Normal(0, 1)\nm = x[1]", "`restricted`"),
    ],
)
def test_a_missing_constant_is_refused_at_its_statement(line, words):
    model = mhdsl.parse(f"data y[N]\n{line}\ny ~ Normal(m, 1)", {"y": [1, 2]})
    with pytest.raises(mhdsl.ModelError, match=words) as raised:
        model.sample(seed=1, draws=5, warmup=5, progress=False).evidence()
    assert raised.value.span.line == 2


def test_doubtful_draws_give_no_confident_answer(monkeypatch):
    with pytest.raises(mhdsl.Error, match="too few"):
        fitted(rates, 1, draws=20)[0].evidence()
    fit = fitted(many_skewed_rates, 1, draws=60)[0]
    assert "failed its diagnostics" in str(fit.evidence())
    monkeypatch.setattr(bridge, "LONGEST_WALKS", 0)
    with pytest.raises(mhdsl.Error, match="out of reach"):
        fit.evidence()


def test_one_of_several_equal_modes_is_not_taken_for_all():
    text = "data y[N]\nm[1:2] ~ Normal(0, 6)\ny ~ Mixture([0.5, 0.5], Normal(m[1], 1), Normal(m[2], 1))"
    fit = mhdsl.parse(text, {"y": [-5, -4, -3] * 3 + [3, 4, 5] * 3}).sample(seed=1, draws=200, progress=False)
    with pytest.raises(mhdsl.Error, match="`ordered`"):
        fit.evidence()


@pytest.mark.parametrize(("low", "high"), [(4, 60), (0.5, 0.55)])
def test_a_normal_posterior_that_walls_cut_off(low, high):
    text = f"data y\nm ~ Normal(0, 1)\nlog(y) ~ Uniform(m - {high}, m - {low})"
    found = mhdsl.parse(text, {"y": 1}).sample(seed=1, progress=False).evidence()
    exact = np.log((stats.norm.sf(low) - stats.norm.sf(high)) / (high - low))
    assert found.mcse < 0.03
    assert found.log == pytest.approx(exact, abs=4 * found.mcse)
