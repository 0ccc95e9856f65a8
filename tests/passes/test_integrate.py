"""Gaussian effects that are integrated out: the marginal density, the draws, and what stays as printed."""

import itertools
import pickle
import subprocess
import sys

import mpmath
import numpy as np
import pytest
import sympy
from scipy import stats

import mhdsl
from mhdsl.sampling.evaluate import density, density_and_gradient

N, J = 40, 6
_random = np.random.default_rng(5)
GROUPS = np.r_[1, _random.integers(2, J, N - 1)]  # the first has one row, and the last none
DATA = {
    "J": J,
    "D": 2,
    "g": GROUPS,
    "d": np.arange(J) % 2 + 1,
    "y": _random.normal(1, 2, N),
    "x": _random.normal(size=N) * (GROUPS != 3),
    "X": _random.normal(size=(N, 3)),
    "se": _random.uniform(0.5, 2, N),
    "u": _random.normal(size=J),
    "Y": _random.normal(size=(J, 4)),
    "gappy": np.where(np.arange(N) % 7, _random.normal(size=N), np.nan),
}
SHAPES = {"g": "g[N] in J", "d": "d[J] in D", "X": "X[N, 3]", "u": "u[J]", "Y": "Y[J, T]", "J": "J", "D": "D"}
HYPER = "mu ~ Normal(0, 3); tau ~ HalfNormal(2); s ~ HalfNormal(2)"
A = "a[1:J] ~ Normal(mu, tau)"


def model_of(*lines):
    text = "\n".join(statement.strip() for line in lines for statement in line.split(";"))
    words = set("".join(c if c.isalnum() else " " for c in text).split())
    words |= {"J"} if "g" in words else set()
    data = {name: values for name, values in DATA.items() if name in words}
    return mhdsl.parse(f"data {', '.join(SHAPES.get(name, f'{name}[N]') for name in data)}\n{text}", data)


def integrated(model):
    return sorted(e.name for part in model.pipeline.sampled.integrated.integrated for e in part.effects)


GAUSSIAN = {
    "one row each": (f"{A}; u ~ Normal(a, s)", "a"),
    "intercepts": (f"{A}; y ~ Normal(a[g], s)", "a"),
    "slopes": (f"{A}; y ~ Normal(1 + a[g] * x, s * se)", "a"),
    "both": (f"{A}; b[1:J] ~ Normal(1, s); y ~ Normal(a[g] + b[g] * x, s)", "ab"),
    "regression": (f"{A}; b[1:3] ~ Normal(0, 1); m = a[g] + X @ b + mu * u[g]; y ~ Normal(m, s)", "a"),
    "non-centred": ("a[1:J] ~ Normal(0, 1); y ~ Normal(mu + tau * a[g], precision=s)", "a"),
    "nested": ("b[1:D] ~ Normal(mu, s); a[1:J] ~ Normal(b[d], tau); y ~ Normal(a[g], 1)", "ab"),
    "two responses": (f"{A}; y ~ Normal(a[g], s); u ~ Normal(mu * a, variance=s)", "a"),
    "a table": (f"{A}; Y[j, t] ~ Normal(a[j] * t, s) for j in 1:J, t in 1:T", "a"),
    "a matrix": ("a[1:J, 1:T] ~ Normal(mu, tau); Y ~ Normal(a, s)", "a"),
    "nonlinear": (f"{A}; y ~ Normal(a[g] * exp(-s * x) + sin(mu * x), exp(tau * x / 9))", "a"),
    "an sd for each group": (f"{A}; w[1:J] ~ LogNormal(0, s); y ~ Normal(a[g], w[g])", "a"),
    "missing responses": (f"{A}; gappy ~ Normal(a[g], s)", "a"),
    "logarithms": (f"{A}; se ~ LogNormal(where(x > 0, a[g], mu), s)", "a"),
    "one element": (f"{A}; y ~ Normal(a[2], s); factor -(a[1] - 3)^2", "a"),
}


@pytest.mark.parametrize("name", GAUSSIAN)
def test_the_marginal_and_the_draws_follow_from_the_printed_density(name, assert_exact):
    text, effects = GAUSSIAN[name]
    assert_exact(model_of(HYPER, text), effects)


@pytest.mark.parametrize(
    "text",
    [
        f"{A}; y ~ StudentT(4, a[g], s)",
        f"{A}; y ~ Normal(a[g]^2, s)",
        f"{A}; y ~ Normal(a[g], exp(a[g]))",
        f"{A}; y ~ Normal(a[g] - a[1], s)",
        f"{A}; y ~ Normal(a[g] + sum(a), s)",
        f"{A}; se ~ Truncated(Normal(a[g], s), 0, inf)",
        f"{A}; y ~ Normal(a[g], s); factor u * (a - 1)^2 / 99",
        f"{A}; y ~ Normal(a[g], s); w ~ Uniform(a[1], a[1] + 1)",
        f"{A}; w[1:J] ~ Normal(a, s); u ~ Cauchy(w, 1)",
        f"{A}; z[1:N] ~ Bernoulli(0.1); y ~ Normal(a[g], where(z == 1, 10, s))",
        f"{A}; y ~ Normal(a[g], s); propose a' ~ Normal(a, 1)",
        f"{A}; y ~ Normal(a[g], s); propose mu' ~ Normal(mean(a), 1)",
        f"{A} via identity; y ~ Normal(a[g], s)",
        f"{A} ordered; y ~ Normal(a[g], s)",
        "a[1] ~ Normal(0, 1); a[j] ~ Normal(a[j - 1], tau) for j in 2:J; u ~ Normal(a, s)",
        "a[1:J] ~ Normal(0, 1); y ~ Normal(a[g] + mu, s)",
    ],
)
def test_other_effects_are_left_alone(text):
    assert integrated(model_of(HYPER, text)) == []


@pytest.mark.parametrize("shift", [0, 1e9])
def test_the_marginal_holds_at_extreme_variances_and_far_from_zero(shift):
    text = "data y[N], g[N] in J\nmu ~ Flat()\nu ~ Flat()\nv ~ Flat()\na[1:J] ~ Normal(mu, exp(u))\n"
    y = DATA["y"] + shift
    target = mhdsl.parse(text + "y ~ Normal(a[g], exp(v))", {"y": y, "g": GROUPS}).sampled_target
    for u, v in itertools.product([-3000, -40, 0, 40, 150], [-30, 0, 100]):
        with mpmath.workdps(60):
            expected, between, within = 0, mpmath.exp(2 * u), mpmath.exp(2 * v)
            for group in np.unique(GROUPS):
                own = [mpmath.mpf(value) - shift for value in y[group == GROUPS]]
                n, mean = len(own), sum(own) / len(own)
                expected -= sum((value - mean) ** 2 for value in own) / within / 2 + (n - 1) * v
                expected -= n * mean**2 / (within + n * between) / 2 + mpmath.log(within + n * between) / 2
        value, gradient = density_and_gradient(target, target.settings, [shift, u, v])
        assert value == pytest.approx(
            float(expected) - N * np.log(2 * np.pi) / 2, rel=1e-6 if shift else 1e-12
        )
        assert np.isfinite(gradient).all()


@pytest.mark.parametrize("spread", ["variance=v", "precision=v", "v"])
@pytest.mark.parametrize("text", ["a[1:J] ~ Normal(mu, {}); u ~ Normal(a, 2)", f"{A}; u ~ Normal(a, {{}})"])
def test_a_negative_variance_still_has_no_density(text, spread):
    model = model_of("mu ~ Normal(0, 1); tau ~ HalfNormal(1); v ~ Normal(0, 1)", text.format(spread))
    target = model.sampled_target
    assert integrated(model) == ["a"]
    assert np.isfinite(density(target, target.settings, [0, 1, 0.5]))
    assert (
        density(target, target.settings, [0, 1, -0.5])
        == density(target, target.settings, [0, 1, -9])
        == -np.inf
    )


def test_the_cost_does_not_grow_with_the_rows():
    text = f"data y[N], X[N, 3], g[N] in J\n{HYPER}; {A}; b[1:3] ~ Normal(0, 1); y ~ Normal(a[g] + X @ b, s)"
    costs = []
    for rows in (200, 20_000):
        random = np.random.default_rng(0)
        data = {
            "y": random.normal(size=rows),
            "X": random.normal(size=(rows, 3)),
            "g": np.arange(rows) % J + 1,
        }
        model = mhdsl.parse(text.replace("; ", "\n"), data)
        costs.append(model.pipeline.sampled.differentiated.cost)
    assert integrated(model) == ["a"]
    assert costs[0] == costs[1]


def within_error(draws, expected):
    """For draws that are independent."""
    return abs(draws.mean() - expected) < 4.5 * draws.std() / np.sqrt(draws.size)


@pytest.mark.parametrize("seed", range(3))
def test_effects_are_drawn_jointly_with_their_indicators(seed):
    model = model_of(
        "w ~ Bernoulli(0.4); z[1:J] ~ Bernoulli(0.2 + 0.5 * w); b[1:J] ~ Normal(1, 3 - 2 * w)",
        "Y[j, t] ~ Normal(z[j] * b[j], 2) for j in 1:J, t in 1:T",
    )
    assert integrated(model) == ["b"]
    weights, means = np.empty((2, 2, J)), np.ones((2, 2, J))  # by w, z and group
    for w, z in itertools.product((0, 1), (0, 1)):
        variance, p = (3 - 2 * w) ** 2, 0.2 + 0.5 * w
        marginal = stats.multivariate_normal(np.full(4, z), 4 * np.eye(4) + z * variance)
        weights[w, z] = (p if z else 1 - p) * marginal.pdf(DATA["Y"])
        means[w, z] += z * variance / (variance + 1) * (DATA["Y"].mean(1) - 1)
    p_w = np.array([0.6, 0.4]) * weights.sum(1).prod(1)
    chances = (p_w / p_w.sum())[:, None, None] * weights / weights.sum(1, keepdims=True)
    fit = model.sample(seed=seed, draws=5000, progress=False)
    assert fit.ok
    assert within_error(fit["w"], p_w[1] / p_w.sum())
    for j in range(J):
        assert within_error(fit["b"][..., j], (chances * means).sum((0, 1))[j])
        assert within_error((fit["b"] * fit["z"])[..., j], (chances * means)[:, 1, j].sum())


@pytest.mark.parametrize("seed", range(3))
def test_predictors_are_selected_as_enumeration_selects_them(seed):
    model = model_of(
        "v ~ Bernoulli(0.5); w ~ Bernoulli(0.7); b ~ Normal(0, 5); c ~ Normal(1, 2)",
        "y ~ Normal(1 + v * b * x + where(w == 1, c * se, 0), 2)",
    )
    assert integrated(model) == ["b", "c"]
    states, weights, slopes = np.array([(0, 0), (0, 1), (1, 0), (1, 1)]), [], []
    for v, w in states:
        design, prior = np.c_[v * DATA["x"], w * DATA["se"]], np.diag([25, 4])
        covariance, residual = 4 * np.eye(N) + design @ prior @ design.T, DATA["y"] - 1 - design[:, 1]
        weights.append((0.7 if w else 0.3) * stats.multivariate_normal(cov=covariance).pdf(residual))
        slopes.append([0, 1] + prior @ design.T @ np.linalg.solve(covariance, residual))
    fit = model.sample(seed=seed, draws=5000, progress=False)
    for k, (indicator, slope) in enumerate(["vb", "wc"]):
        assert within_error(fit[indicator], np.average(states[:, k], weights=weights))
        assert within_error(fit[indicator] * fit[slope], np.average(states * slopes, 0, weights)[k])


@pytest.fixture(scope="module")
def schools():
    return model_of("mu ~ Normal(0, 3); tau ~ HalfNormal(2)", A, "u ~ Normal(a, 0.5); gap = a[1] - a[2]")


@pytest.mark.parametrize("seed", range(3))
def test_a_hierarchy_agrees_with_a_grid(schools, seed):
    mu, tau = np.meshgrid(np.linspace(-8, 8, 400), np.linspace(0.005, 9.995, 1000))
    likelihood = stats.norm(mu[..., None], np.hypot(tau, 0.5)[..., None]).pdf(DATA["u"]).prod(-1)
    weights = stats.norm(0, 3).pdf(mu) * stats.norm(0, 2).pdf(tau) * likelihood
    first = mu + tau**2 / (tau**2 + 0.25) * (DATA["u"][0] - mu)
    summary = schools.sample(seed=seed, progress=False).summary().to_dict()
    for name, values in {"mu": mu, "tau": tau, "a[1]": first}.items():
        assert abs(summary[name]["mean"] - np.average(values, weights=weights)) < 4.5 * summary[name]["mcse"]


def test_every_reading_of_a_fit_sees_the_same_draws(schools, tmp_path):
    fit = schools.sample(seed=3, threads=1, progress=False)
    assert "`a` is integrated out" in " ".join(fit.notes)
    assert np.array_equal(fit["a"], schools.sample(seed=3, threads=2, progress=False)["a"])
    assert np.array_equal(fit["a"], pickle.loads(pickle.dumps(fit))["a"])
    assert fit["gap"] == pytest.approx(fit["a"][..., 0] - fit["a"][..., 1])
    pointwise = fit.posterior.log_likelihood("u", fit.run)
    assert pointwise == pytest.approx(stats.norm(fit["a"], 0.5).logpdf(DATA["u"]))
    fit.save(tmp_path / "fit.nc")
    assert np.array_equal(fit["a"], mhdsl.load_fit(tmp_path / "fit.nc")["a"])


def test_the_model_still_speaks_of_the_printed_coordinates(schools):
    fit = schools.sample(seed=1, initial={"a": np.zeros(J), "tau": 2}, progress=False)
    assert fit.ok
    assert schools.dimension == len(schools.derive().coordinates) == J + 2
    assert set(schools.constrain(np.zeros(J + 2))) == {"mu", "tau", "a"}
    with pytest.raises(mhdsl.Error, match="shape"):
        schools.sample(initial={"a": [1, 2]})
    for options in ({"scale": np.full(J + 2, 0.2)}, {"morph": mhdsl.Morph(b=1)}):
        fit = schools.sample("rwm", draws=50, seed=1, progress=False, **options)
        assert "integrated" not in str(fit.derivation)


@pytest.mark.parametrize("name", ["both", "an sd for each group"])
def test_the_page_of_a_fit_gives_the_density_that_was_sampled(name):
    model = model_of(HYPER, GAUSSIAN[name][0])
    fit = model.sample(seed=1, draws=20, progress=False)
    page = fit.derivation
    assert "a is integrated out for sampling" in str(page)
    assert "integral" in page.latex()
    assert ", integral" in model.after_stage("integrate")
    value = sympy.lambdify(page.coordinates, page.log_density)(
        *fit.run.positions[0, 0, : len(page.coordinates)]
    )
    assert value == pytest.approx(fit.run.statistics["lp"][0, 0])


def test_a_cached_model_draws_its_effects_without_sympy():
    text = "data y[K]\nz ~ Bernoulli(0.5)\ns ~ HalfNormal(1)\nb[1:K] ~ Normal(0, s)\ny ~ Normal(z * b, 1)"
    script = (
        f"import sys, mhdsl; print(mhdsl.parse({text!r}, dict(y=[1, 3])).sample(seed=1, progress=False));"
        "print('sympy' in sys.modules or 'numba' in sys.modules)"
    )
    first, second = (subprocess.check_output([sys.executable, "-c", script], text=True) for _ in range(2))
    assert "b[2]" in first
    assert second == first.replace("True", "False")
