"""Gaussian effects that are integrated out together, against dense algebra and a Kalman filter."""

import itertools
import subprocess
import sys

import mpmath
import numpy as np
import pytest
from scipy import stats

import mhdsl
from mhdsl.ir.sparse import long_rows, rotations
from mhdsl.ir.sparse.fronts import Entries, eliminate
from mhdsl.ir.sparse.operations import drawn
from mhdsl.machine.kernels import on_pointers
from mhdsl.passes import integrate, latent, squares
from mhdsl.sampling.evaluate import density, density_and_gradient

N, J, T = 90, 5, 12
_random = np.random.default_rng(5)
DATA = {
    "J": J,
    "T": T,
    "g[N] in J": _random.integers(1, J, N),  # the last group has no rows
    "h[N] in T": np.r_[T, _random.integers(1, T + 1, N - 1)],
    "y[N]": _random.normal(1, 2, N),
    "x[N]": _random.normal(size=N) * (np.arange(N) % 4 > 0),
    "w[N]": _random.uniform(0.5, 2, N) * (np.arange(N) % 9 > 0),
    "X[N, 3]": _random.normal(size=(N, 3)),
    "u[T]": _random.normal(size=T),
    "v[T]": _random.normal(size=T),
    "gappy[T]": np.where(np.arange(T) % 5, _random.normal(size=T), np.nan),
    "left[E] in T": np.r_[1:T, 1, 3],
    "right[E] in T": np.r_[2 : T + 1, T, 8],
}
HYPER = "tau ~ HalfNormal(2); s ~ HalfNormal(2); phi ~ Uniform(-1, 1)"
WALK = "a[1] ~ Normal(0, 3); a[t] ~ Normal(a[t - 1], tau) for t in 2:T"
CROSSED = "a[1:J] ~ Normal(0, tau); b[1:T] ~ Normal(0, 1 + phi)"


def model_of(*lines):
    text = "\n".join(statement.strip() for line in lines for statement in line.split(";"))
    words = set("".join(c if c.isalnum() else " " for c in text).split()) | {"T"}
    data = {line: values for line, values in DATA.items() if line.partition("[")[0] in words}
    named = {line.partition("[")[0]: values for line, values in data.items()}
    return mhdsl.parse(f"data {', '.join(data)}\n{text}", named)


def integrated(model):
    return sorted(
        effect.name for part in model.pipeline.sampled.integrated.integrated for effect in part.effects
    )


@pytest.fixture
def at_any_cost(monkeypatch):
    monkeypatch.setattr(latent, "GRADIENTS", 10**9)
    monkeypatch.setattr(latent, "TIED_GRADIENTS", 10**9)


@pytest.mark.parametrize("seed", range(12))
def test_a_random_matrix_against_dense_algebra(seed):
    random = np.random.default_rng(seed)
    size, count = random.integers(2, 40), random.integers(1, 150)
    rows = np.r_[:size, random.integers(0, size + 30, count)]
    columns = np.r_[:size, random.integers(0, size + 1, count)]
    values, sources = random.normal(size=20), random.integers(0, 20, len(rows))
    values[sources[:size]] += 5 * np.sign(values[sources[:size]])
    elimination = eliminate(
        Entries(rows, columns, sources, size + 1, np.ones(size + 30), np.full(size + 30, -1))
    )

    def dense(values):
        matrix = np.zeros((size + 30, size + 1))
        np.add.at(matrix, (rows, columns), values[sources])
        a, c = matrix[:, :-1], matrix[:, -1]
        covariance = np.linalg.inv(a.T @ a)
        mean = -covariance @ a.T @ c
        value = np.linalg.slogdet(2 * np.pi * covariance)[1] / 2 - np.sum((a @ mean + c) ** 2) / 2
        return value, mean, covariance

    expected, mean, covariance = dense(values)
    result, work, slopes = np.empty(1), np.full(elimination.space, np.nan), np.zeros(20)
    arrays, lengths = (values, elimination.table, result, work), (0, 0, size + 1, 0, 0)
    on_pointers(rotations.log_integral)(*arrays, *lengths)
    on_pointers(rotations.log_integral_adjoint)(*arrays, slopes, np.full(1, 2.0), *lengths)
    assert result[0] == pytest.approx(expected)
    changes = [dense(values + step)[0] - dense(values - step)[0] for step in 1e-6 * np.eye(20)]
    assert slopes == pytest.approx(np.divide(changes, 1e-6), rel=1e-5, abs=1e-5)
    centre, *moved = (drawn(values, elimination, noise)[:-1] for noise in np.eye(size + 1)[::-1].copy())
    assert centre == pytest.approx(mean)
    assert (moved - centre).T @ (moved - centre) == pytest.approx(covariance, abs=1e-9)


GAUSSIAN = {
    "a local level with gaps": (f"{WALK}; gappy ~ Normal(a, s)", "a"),
    "an autoregression": (
        "m ~ Normal(0, 2); a[1] ~ Normal(m, tau / sqrt(1 - phi^2)); u ~ Normal(a, s)",
        "a[t] ~ Normal(m + phi * (a[t - 1] - m), tau) for t in 2:T",
        "am",
    ),
    "a coefficient that multiplies the state": (
        "r ~ Normal(0, 1); a[1] ~ Normal(0, 1); a[t] ~ Normal(r * a[t - 1], tau) for t in 2:T",
        "u ~ Normal(a, s)",
        "a",
    ),
    "a dynamic regression, with seasons": (
        f"{WALK}; b[1:3] ~ Normal(0, 2); b[t] ~ Normal(-sum(b[t - 3:t - 1]), 1 + phi) for t in 4:T",
        "u ~ Normal(a * v + b, s)",
        "ab",
    ),
    "a known start": ("a[1] = 2; a[t] ~ Normal(a[t - 1], tau) for t in 2:T; u ~ Normal(a, s)", "a"),
    "a running total": ("a[1:T] ~ Normal(0, 1); u ~ Normal(phi + cumsum(tau * a), s)", "a"),
    "a total of totals": ("a[1:T] ~ Normal(0, 1); f = cumsum(tau * a); u ~ Normal(f + cumsum(f), s)", "a"),
    "a recurrence": (
        "a[1:T] ~ Normal(0, 1); f[1] = a[1]; f[t] = phi * f[t - 1] + v[t] + tau * a[t] for t in 2:T",
        "y ~ Normal(f[h], s)",
        "a",
    ),
    "noise that goes first": (f"{WALK}; b[1:T] ~ Normal(a, 1 + phi); y ~ Normal(b[h], s)", "ab"),
    "crossed, with weights": (
        f"{CROSSED}; c[1:3] ~ Normal(0, 1); y ~ Normal(a[g] + b[h] + X @ c, s) weighted (w)",
        "abc",
    ),
    "a coefficient that is left": (
        f"{CROSSED}; c ~ StudentT(4, 0, 1); y ~ Normal(a[g] + where(x > 0, b[h], c * x), s * exp(c * w / 9))",
        "ab",
    ),
    "correlated slopes": (
        "m[1:2] ~ Normal(0, 3); R[1:2, 1:2] ~ LKJ(2); D = diag([tau, 1 + phi])",
        "b[j, 1:2] ~ MvNormal(m, D @ R @ D) for j in 1:J; y ~ Normal(b[g, 1] + b[g, 2] * x, s)",
        "bm",
    ),
    "a field": ("a[1:T] ~ Flat(); factor -(a[left] - a[right])^2 / 2; y ~ Normal(tau * a[h], s)", "a"),
}


@pytest.mark.parametrize("name", GAUSSIAN)
def test_the_marginal_and_the_draws_follow_from_the_printed_density(name, at_any_cost, assert_exact):
    *lines, effects = GAUSSIAN[name]
    assert_exact(model_of(HYPER, *lines), effects)


@pytest.mark.parametrize(
    "text",
    [
        "a[1:T] ~ ICAR(left, right, tau); m ~ Normal(0, 1); u ~ Normal(m + a, s)",
        f"{WALK}; factor logpdf(Normal(phi, 0.01), sum(a)); u ~ Normal(a, s)",
    ],
)
def test_long_rows_are_cut_into_links(text, at_any_cost, assert_exact, monkeypatch):
    monkeypatch.setattr(long_rows, "LONG", 8)
    model = model_of(HYPER, text)
    assert_exact(model, integrated(model))
    assert model.pipeline.sampled.integrated.integrated[0].size >= T + 2


@pytest.mark.parametrize(
    "mean",
    [
        "a[g] + b[h] + phi * x",
        "b[h] + a[g] * x + exp(a[g] / 9) + X @ [phi, 1, s]",
        "(1 + tau) * x * b[h] + a[g] - a[1]",
    ],
)
def test_the_largest_of_crossed_effects_goes_alone(mean, assert_exact, monkeypatch):
    monkeypatch.setattr(integrate, "FEWEST_CROSSED", T)
    model = model_of(
        HYPER, "a[1:J] ~ Normal(phi, tau); b[1:T] ~ Normal(1, 2 + phi)", f"y ~ Normal({mean}, s)"
    )
    assert_exact(model, "b")
    monkeypatch.setattr(squares, "MOST_COMBINATIONS", 0.01)
    assert integrated(model.with_data(model.dataset)) == []


def test_crossed_effects_may_have_a_large_common_level(monkeypatch):
    monkeypatch.setattr(integrate, "FEWEST_CROSSED", T)
    text = "data y[N], g[N] in J, h[N] in T\nm ~ Flat()\ns ~ HalfNormal(1)\na[1:J] ~ Normal(m, 1)\n"
    text += "b[1:T] ~ Normal(0, s)\ny ~ Normal(a[g] + b[h], s)"
    values = []
    for level in (0, 1e7):
        data = {"y": DATA["y[N]"] + level, "g": DATA["g[N] in J"], "h": DATA["h[N] in T"], "J": J}
        target = mhdsl.parse(text, data).sampled_target
        position = np.r_[level, 0.3, level + np.arange(J)]
        values.append(density(target, np.zeros_like(target.settings), position))
    assert values[1] == pytest.approx(values[0], abs=1e-5)


@pytest.mark.parametrize(
    "text",
    [
        f"{WALK}; u ~ StudentT(4, a, s)",
        f"{WALK}; u ~ Normal(0, exp(a))",
        f"{WALK}; u ~ Normal(a^2, s)",
        f"{WALK}; u ~ Normal(where(a > 0, a, 0), s)",
        f"{WALK}; u ~ Normal(a, s); factor v * (a - 1)^2 / 99",
        f"{WALK}; u ~ Normal(a, s); c ~ Uniform(a[1], a[1] + 1)",
        f"{WALK}; b[1:T] ~ Normal(a, s); u ~ Cauchy(b, 1)",
        f"{WALK}; z[1:T] ~ Bernoulli(0.1); u ~ Normal(a, where(z == 1, 10, s))",
        f"{WALK}; u ~ Normal(a, s); propose a' ~ Normal(a, 1)",
        f"{WALK}; f[1] = 0; f[t] = tanh(f[t - 1]) + a[t] for t in 2:T; u ~ Normal(f, s)",
        "c[1:3] ~ Normal(0, 1); y ~ Normal(X @ c, s)",
        "a[1:T] ~ Flat(); factor -(a[left] - a[right])^2 / 2; y ~ Normal(tau * (a[h] - a[1]), s)",
    ],
)
def test_other_effects_are_left_alone(text, at_any_cost):
    assert integrated(model_of(HYPER, text)) == []


def test_the_choice_is_by_cost():
    random, rows = np.random.default_rng(0), 5000
    text = (
        "data y[N], g[N] in J, h[N] in K\ns ~ HalfNormal(1)\na[1:J] ~ Normal(0, s)\nb[1:K] ~ Normal(0, s)\n"
    )
    for levels, effects in {1: ["a", "b"], 10_000: []}.items():  # nested, and crossed
        data = {"y": random.normal(size=rows), "g": np.arange(rows) % 500 + 1}
        data["h"] = (data["g"] + random.integers(levels, size=rows)) // 100 + 1
        assert integrated(mhdsl.parse(text + "y ~ Normal(a[g] + b[h], 1)", data)) == effects


def kalman(y, transition, variances, noise):
    """The log likelihood, where y is the first two states' sum plus noise, and they start at variance 4."""
    size, total = len(variances), 0
    mean, covariance = np.zeros(size, object), 4 * np.eye(size, dtype=object)
    reading = np.r_[1, 1, [0] * (size - 2)].astype(object)
    for observation in y:
        gain = covariance @ reading
        error, variance = observation - mean @ reading, gain @ reading + noise
        total -= (mpmath.log(2 * mpmath.pi * variance) + error**2 / variance) / 2
        mean, covariance = mean + gain * (error / variance), covariance - np.outer(gain, gain) / variance
        mean, covariance = transition @ mean, transition @ covariance @ transition.T + np.diag(variances)
    return total


@pytest.mark.parametrize("seed", range(4))
def test_generated_state_space_models_agree_with_a_kalman_filter(seed):
    random = np.random.default_rng(seed)
    size, y, sds = random.integers(2, 5), random.normal(size=30), random.lognormal(0, 2, 5)
    transition = random.normal(0, 0.6, (size, size)) * (random.random((size, size)) < 0.7)
    mean = random.choice(["(F @ x[t - 1, :])[k]", "sum(F[k, j] * x[t - 1, j] for j in 1:K)"])
    moves = [
        f"x[t, k] ~ Normal({mean}, exp(v[k])) for t in 2:T, k in 1:K",
        "x[t, 1:K] ~ MvNormal(F @ x[t - 1, :], diag(exp(2 * v[1:K]))) for t in 2:T",
    ]
    text = f"data y[T], F[K, K]\nv[1:5] ~ Flat()\nx[1, 1:K] ~ Normal(0, 2)\n{moves[seed % 2]}\n"
    model = mhdsl.parse(f"{text}y ~ Normal(x[:, 1] + x[:, 2], exp(v[5]))", {"y": y, "F": transition})
    target, expected = model.sampled_target, kalman(y, transition, sds[:size] ** 2, sds[4] ** 2)
    assert density(target, target.settings, np.log(sds)) == pytest.approx(float(expected), rel=1e-9)


TREND = "data y[T]\nv[1:4] ~ Flat()\ny ~ Normal(level + cycle, exp(v[4]))\n"
FORMS = {
    "centred": """level[1] ~ Normal(0, 2)\ncycle[1] ~ Normal(0, 2)\nslope[1] ~ Normal(0, 2)
        level[t] ~ Normal(level[t - 1] + slope[t - 1], exp(v[1])) for t in 2:T
        cycle[t] ~ Normal(-0.7 * cycle[t - 1], exp(v[2])) for t in 2:T
        slope[t] ~ Normal(slope[t - 1], exp(v[3])) for t in 2:T""",
    "non-centred": """z[1:T, 1:3] ~ Normal(0, 1)
        level[1] = 2 * z[1, 1]\ncycle[1] = 2 * z[1, 2]\nslope[1] = 2 * z[1, 3]
        level[t] = level[t - 1] + slope[t - 1] + exp(v[1]) * z[t, 1] for t in 2:T
        cycle[t] = -0.7 * cycle[t - 1] + exp(v[2]) * z[t, 2] for t in 2:T
        slope[t] = slope[t - 1] + exp(v[3]) * z[t, 3] for t in 2:T""",
}


@pytest.mark.parametrize("form", FORMS)
def test_a_kalman_filter_agrees_where_variances_are_tiny_or_huge(form):
    y = np.random.default_rng(2).normal(size=20).cumsum()
    target = mhdsl.parse(TREND + FORMS[form], {"y": y}).sampled_target
    transition = np.array([[1, 0, 1], [0, mpmath.mpf(-0.7), 0], [0, 0, 1]], object)

    def expected(*v):
        *variances, noise = (mpmath.exp(2 * mpmath.mpf(x)) for x in v)
        return kalman(y, transition, variances, noise)

    corners = np.array(list(itertools.product([-45, -18, 0, 12], repeat=4)), float)
    for v in np.random.default_rng(0).choice(corners, 16):
        value, gradient = density_and_gradient(target, target.settings, v)
        with mpmath.workdps(120):
            exact = expected(*v)
            slope = (expected(*(x + mpmath.mpf(k) / 10**40 for k, x in enumerate(v, 1))) - exact) * 10**40
        assert value == pytest.approx(float(exact), rel=1e-8)
        assert gradient @ [1, 2, 3, 4] == pytest.approx(float(slope), rel=1e-6, abs=1e-6)


@pytest.mark.parametrize("order", [0, 1, 2])
def test_a_matern_process_with_nearly_equal_inputs(order):
    random = np.random.default_rng(order)
    x = np.sort(np.r_[np.linspace(0, 5, 20), np.linspace(0, 5, 20) + np.logspace(-12, -1, 20)])
    y = np.sin(x) + random.normal(0, 0.3, 40)
    text = "data x[N], y[N]\nv[1:3] ~ LogNormal(0, 1)\ny ~ Normal(f(x), v[3])\nfitted = f(x)\n"
    model = mhdsl.parse(f"{text}f ~ GaussianProcess(v[1], v[2], smoothness={order} + 1/2)", {"x": x, "y": y})
    target, position = model.sampled_target, np.log([1.5, 2, 0.3])
    d = np.sqrt(2 * order + 1) * np.abs(x - x[:, None]) / 2
    prior = 1.5**2 * np.exp(-d) * [1, 1 + d, 1 + d + d**2 / 3][order]
    marginal = stats.multivariate_normal(cov=prior + 0.09 * np.eye(40))
    expected = marginal.logpdf(y) + stats.norm.logpdf(position).sum()
    assert density(target, target.settings, position) == pytest.approx(expected, rel=1e-10)

    noise = np.eye(model.sampled.noise + 1, model.sampled.noise, -1)
    shown = model.sampled.shown(target, target.settings, np.c_[[position] * len(noise), noise])
    gain, (mean, *moved) = np.linalg.solve(marginal.cov, prior).T, shown["fitted"]
    assert mean == pytest.approx(gain @ y, abs=1e-9)
    assert (moved - mean).T @ (moved - mean) == pytest.approx(prior - gain @ prior, abs=1e-9)
    # The data says nothing of the innovations across the tiniest gap, so they keep their prior.
    mean, *moved = np.column_stack([shown[f"z{k + 1}_f"][:, 1] for k in range(order + 1)])
    assert mean == pytest.approx(0, abs=1e-4)
    assert np.linalg.norm(moved - mean, axis=0) == pytest.approx(1.5, rel=1e-6)


LEVEL = """data y[T]\ntau ~ HalfNormal(1)\ns ~ HalfNormal(1)\na[1] ~ Normal(0, 3)
a[t] ~ Normal(a[t - 1], tau) for t in 2:T\ny ~ Normal(a, s)\nrise = a[T] - a[1]"""


def level(length):
    random = np.random.default_rng(3)
    return {"y": 0.3 * random.normal(size=length).cumsum() + random.normal(size=length)}


def test_the_cost_is_in_proportion():
    short, long = (mhdsl.parse(LEVEL, level(n)).pipeline.sampled.differentiated for n in (300, 3000))
    for size in (lambda m: m.cost, lambda m: m.scratch_size, lambda m: len(m.data)):
        assert 8 < size(long) / size(short) < 11


@pytest.mark.parametrize("seed", range(3))
def test_a_local_level_agrees_with_a_grid(seed):
    (y,), t = level(40).values(), np.arange(40)
    tau, s = (x[..., None, None] for x in np.meshgrid(*[np.arange(0.0125, 2, 0.025)] * 2))
    prior = 9 + tau**2 * np.minimum.outer(t, t)
    weights = np.linalg.solve(covariance := prior + s**2 * np.eye(40), y)
    mass = np.exp(-(np.linalg.slogdet(covariance)[1] + weights @ y + (tau**2 + s**2)[..., 0, 0]) / 2)
    summary = mhdsl.parse(LEVEL, {"y": y}).sample(seed=seed, progress=False).summary().to_dict()
    for name, values in {"tau": tau[..., 0, 0], "a[7]": (prior[..., 6, :] * weights).sum(-1)}.items():
        assert abs(summary[name]["mean"] - np.average(values, weights=mass)) < 4.5 * summary[name]["mcse"]


def test_a_fit_looks_the_same(tmp_path):
    model = mhdsl.parse(LEVEL, level(40))
    fit = model.sample(seed=3, threads=1, progress=False)
    assert fit.ok
    assert "`a` is integrated out" in " ".join(fit.notes)
    assert np.array_equal(fit["a"], model.sample(seed=3, threads=2, progress=False)["a"])
    assert fit["rise"] == pytest.approx(fit["a"][..., -1] - fit["a"][..., 0])
    pointwise = fit.posterior.log_likelihood("y", fit.run)
    assert pointwise == pytest.approx(stats.norm(fit["a"], fit["s"][..., None]).logpdf(level(40)["y"]))
    fit.save(tmp_path / "fit.nc")
    assert np.array_equal(fit["a"], mhdsl.load_fit(tmp_path / "fit.nc")["a"])
    for page in (fit.derivation, model.derive()):
        assert "a is integrated out for sampling" in str(page)
        assert "QR" in page.latex()


def test_a_cached_model_needs_no_sympy_and_others_need_no_factorisation():
    script = (
        "import sys, mhdsl; mhdsl.parse(sys.argv[1], dict(y=[1, 3] * 9)).sample(seed=1, progress=False).ok;"
        "print([name for name in ('sympy', 'mhdsl.passes.gaussian') if name in sys.modules])"
    )
    plain = "data y[T]\nb[1:3] ~ Normal(0, 9)\ny ~ Normal(sum(b), 1.25)"
    runs = [
        subprocess.check_output([sys.executable, "-c", script, t], text=True) for t in (LEVEL, LEVEL, plain)
    ]
    assert runs[1] == "[]\n"
    assert "affine" not in runs[2]


def test_the_starting_values_of_a_long_filter_are_sampled():
    text = """data y[T]
    alpha ~ Beta(2, 2)
    level[1] ~ Normal(0, 10)
    season[1:12] ~ Normal(0, 1)
    error[t] = y[t] - level[t] - season[t] for t in 1:T
    level[t + 1] = level[t] + alpha * error[t] for t in 1:T - 1
    season[t + 12] = season[t] + 0.1 * error[t] for t in 1:T - 12
    y ~ Normal(level + season, 1)"""
    assert integrated(mhdsl.parse(text, {"y": np.random.default_rng(0).normal(size=2000)})) == []


def test_the_page_typesets_an_inverse_in_a_sentence():
    page = mhdsl.parse(LEVEL, {"y": np.sin(np.arange(200))}).derive()
    assert "R⁻¹" in str(page) and "⁻" not in page.latex()


@pytest.mark.parametrize("other", ["GaussianProcess(1, v[2], smoothness=1/2)", "Spline(v[2], knots=60)"])
def test_a_chain_is_integrated_out_beside_another_function(other):
    text = f"""data t[N], y[N]
    v[1:3] ~ LogNormal(0, 1)
    f ~ GaussianProcess(1, v[1], smoothness=5/2)
    g ~ {other}
    y ~ Normal(f(t) + g(t), v[3])"""
    model = mhdsl.parse(text, {"t": np.arange(600.0), "y": np.sin(np.arange(600) / 9)})
    (part,) = model.pipeline.sampled.integrated.integrated
    assert {"z1_f", "z2_f", "z3_f"} <= set(integrated(model)) and part.widest < 20
    assert ("z1_g" in integrated(model)) == ("Spline" not in other)


@pytest.mark.parametrize("order", [0, 1, 2])
def test_a_chain_that_forgets_nearly_everything_between_its_points(order):
    """Its transitions pass through every power of ten, down to underflow."""
    random = np.random.default_rng(order)
    x, y = np.cumsum(random.exponential(size=30)), random.normal(size=30)
    text = "data x[N], y[N]\nreach ~ LogNormal(0, 1)\ny ~ Normal(f(x), 0.5)\n"
    model = mhdsl.parse(f"{text}f ~ GaussianProcess(2, reach, smoothness={order} + 1/2)", {"x": x, "y": y})
    for position in np.linspace(-8, -1, 60):
        d = np.sqrt(2 * order + 1) * np.abs(x - x[:, None]) / np.exp(position)
        covariance = 4 * np.exp(-d) * [1, 1 + d, 1 + d + d**2 / 3][order] + np.eye(30) / 4
        expected = stats.multivariate_normal(cov=covariance).logpdf(y) + stats.norm.logpdf(position)
        target = model.sampled_target
        assert target.size == 1 and density(target, target.settings, [position]) == pytest.approx(
            expected, 1e-10
        )
