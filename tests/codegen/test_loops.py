"""Each way of lowering a statement, against NumPy's evaluation of the model as it was written."""

import numpy as np
import pytest

import mhdsl
from mhdsl.pipeline import Pipeline
from mhdsl.sampling import evaluate

GENERATOR = np.random.default_rng(0)
N, GROUPS = 120, 6
POSITIONS = GENERATOR.normal(size=(45, 2))
DATA = {
    "x": GENERATOR.normal(size=N),
    "y": GENERATOR.normal(size=N),
    "w": GENERATOR.uniform(0.5, 2, N),
    "flag": GENERATOR.integers(2, size=N),
    "hit": GENERATOR.integers(2, size=N),
    "count": GENERATOR.poisson(3, N),
    "g": GENERATOR.integers(1, GROUPS + 1, N),
    "J": GROUPS,
    "X": GENERATOR.normal(size=(N, 20)),
    "D": np.linalg.norm(POSITIONS[:, None] - POSITIONS, axis=2),
}
HEADER = """
data x[N], y[N], w[N], flag[N], hit[N], count[N], g[N] in J, X[N, K], D[M, M]
m ~ Normal(0, 1)
s ~ LogNormal(0, 1)
"""
MATRIX = "S[1:3, 1:3] ~ LKJ(2)\n"
# Each model, and the words with which the compiler must describe its collapse.
COLLAPSING = {
    "regression": ("y ~ Normal(m + 2 * m * x, s)", "QR"),
    "wide regression": ("b[1:K] ~ Normal(0, 1)\ny ~ Normal(X @ b, s)", "QR"),
    "weights": ("y ~ Normal(m * x, s / sqrt(w))", "QR"),
    "groups": ("a[1:J] ~ Normal(m, s)\nb[1:J] ~ Normal(0, 1)\ny ~ Normal(a[g] + b[g] * x, 1)", "each group"),
    "a scale for each group": ("t[1:J] ~ Exponential(1)\ny ~ Normal(m * x, t[g])", "each group"),
    "lags": ("y[t] ~ Normal(m * y[t - 1] + y[t - 2] / 2, s) for t in 3:N", "QR"),
    "logs": ("w ~ LogNormal(m * x, s)", "QR"),
    "vectors": (MATRIX + "X[i, 1:3] ~ MvNormal([m, 0, m * x[i]], S) for i in 1:N", "QR"),
    "vectors about 0": (MATRIX + "X[i, 1:3] ~ MvNormal(0, precision=S) for i in 1:N", "QR"),
    "grouped vectors": (
        MATRIX + "X[i, 1:3] ~ MvNormal(S[1, :] * w[i], S * (1 + flag[i])) for i in 1:N",
        "QR",
    ),
    "sums": ("w ~ Gamma(s, exp(m))", "their sums"),
    "repeated rows": ("a[1:J] ~ Normal(0, 1)\nhit ~ Bernoulli(inv_logit(a[g] + m * flag))", "distinct rows"),
    "counts": ("count ~ NegativeBinomial(exp(m * flag), s)", "distinct rows"),
}
OTHERS = {
    "gather": "a[1:J] ~ Normal(0, s)\ncount ~ Poisson(exp(a[g] + m * x))",
    "inner loop": "b[1:K] ~ Normal(0, 1)\nhit ~ Bernoulli(Phi(X @ b / 3))",
    "table": "t[1:J] ~ Exponential(1)\nw ~ Weibull(t[g], s)",
    "chosen rows": "y[i] ~ StudentT(3, m * x[i], s) for i in 1:N if flag[i] == 1",
    "ragged sum": "e[i] = sum(exp(-s * (i - k)) * w[k] for k in 1:i - 1) for i in 1:N\ny ~ Cauchy(e, 1)",
    "running sum": "b[1:K] ~ Normal(0, 1)\nc = cumsum(exp(b))\nX[1, :] ~ Normal(c, s)",
    "reductions": "b[1:K] ~ Normal(0, 1)\nfactor -logsumexp(b) - max(b) * min(b) + prod(b) - sd(b)",
    "backward recurrence": "r[N] = m\nr[t] = tanh(r[t + 1]) + x[t] for t in 1:N-1\ny ~ Normal(r, s)",
    "two recurrences": """
        l[1] = m
        d[1] = 0
        l[t] = (y[t - 1] + l[t - 1] + d[t - 1]) / (2 + s) for t in 2:N
        d[t] = (l[t] - l[t - 1] + d[t - 1]) / 2 for t in 2:N
        y ~ Normal(l + d, s)""",
    "unused branch": "y ~ Normal(where(x > 0, log(x * s), m), 1)",
    "power": "y ~ Normal(m * (w * flag)^s, 1)",
    "a dose of 0": "d = w * flag\ny ~ Normal(m / (1 + (d / s)^exp(m)), 1)",
    "a root of 0": "y ~ Normal(sqrt(s * flag + exp(m) * flag) + (s * flag + flag)^(1/3), 1)",
    "small factor": "C[i, j] = exp(-D[i, j] / s) for i in 1:5, j in 1:5\ny[1:5] ~ MvNormal(m, C)",
    "large factor": "C[i, j] = exp(-D[i, j] / s) for i in 1:M, j in 1:M\ny[1:M] ~ MvNormal(m, C)",
    "solve": """
        A[i, j] = s * D[i, j] + m * (i > j) for i in 1:4, j in 1:4
        y[1:4] ~ Normal(solve(A, x[1:4]), 9)""",
    "large product": "P = exp(-D / s) @ exp(-m^2 * D)\nfactor -sum(P[i, j]^2 for i in 1:M, j in 1:M) / 1e4",
    "correlated effects": """
        R[1:3, 1:3] ~ LKJ(2)
        t[1:3] ~ Exponential(1)
        b[j, 1:3] ~ MvNormal(m, diag(t) @ R @ diag(t)) for j in 1:J
        y ~ Normal(b[g, 1] + b[g, 2] * x + b[g, 3] * w, s)""",
    "groups with outliers": (
        "a[1:J] ~ Mixture([0.9, 0.1], Normal(m, s), StudentT(3, m, 4 * s))\ny ~ Normal(a[g], 1)"
    ),
    "latent series": "h[1] ~ Normal(m, 1)\nh[t] ~ Normal(h[t-1] / 2, s) for t in 2:K\ny[1:K] ~ Cauchy(h, 1)",
    "numerical inverse": "v ~ Normal(m, s) via v + exp(v)",
    "many statements": "\n".join(f"p{k} ~ Gamma({k}, s)\nfactor -(p{k} - m)^2" for k in range(1, 30)),
}
MODELS = {name: text for name, (text, _) in COLLAPSING.items()} | OTHERS


def as_written(model, position):
    joint = model.pipeline.reparameterised
    evaluator = joint.evaluator.branch(1, model.pipeline.outline.coordinates.arrays(position[None]))
    grids = [(term, evaluator.grid(term.rows).for_draws(1)) for term in joint.terms]
    return sum(grid.flat(evaluator.at(term.body, grid)).sum() for term, grid in grids)


def slopes(function, position, step=1e-5):
    steps = step * np.eye(len(position))
    return np.array([function(position + h) - function(position - h) for h in steps]) / (2 * step)


@pytest.mark.parametrize("name", MODELS)
def test_density_and_gradient(name):
    model = mhdsl.parse(HEADER + MODELS[name], DATA)
    for position in np.random.default_rng(1).normal(0, 0.5, (2, model.dimension)):
        value, gradient = model.log_density_and_gradient(position)
        np.testing.assert_allclose([value, model.log_density(position)], as_written(model, position), 1e-10)
        np.testing.assert_allclose(gradient, slopes(model.log_density, position), 1e-5, 1e-8 * abs(value))


@pytest.mark.parametrize("name", COLLAPSING)
def test_a_collapse_is_shown_and_changes_nothing(name, monkeypatch):
    model = mhdsl.parse(HEADER + COLLAPSING[name][0], DATA)
    assert COLLAPSING[name][1] in " ".join(str(model.derive()).split())
    assert model.program.module.collapses
    monkeypatch.setattr("mhdsl.pipeline.collapse", lambda program: program)
    whole = Pipeline(model.checked).compiled
    assert not whole.module.collapses
    position = np.random.default_rng(2).normal(0, 0.5, model.dimension)
    expected = evaluate.density_and_gradient(whole.target(), 0 * whole.module.settings, position)
    for collapsed, plain in zip(model.log_density_and_gradient(position), expected, strict=True):
        np.testing.assert_allclose(collapsed, plain, 1e-10, 1e-10)


def test_collapsed_code_and_data_do_not_grow_with_the_rows():
    text = "data x[N], y[N]\nb[1:2] ~ Flat()\ns ~ Exponential(1)\ny ~ Normal(b[1] + b[2] * x, s)"
    small, large = (
        mhdsl.parse(text, dict(zip("xy", GENERATOR.normal(size=(2, rows)), strict=True))).program.module
        for rows in (100, 300_000)
    )
    assert (small.cost, len(small.data)) == (large.cost, len(large.data))


@pytest.mark.parametrize("name", ["groups", "groups with outliers", "correlated effects", "latent series"])
def test_recentring_is_a_change_of_variable_whatever_its_settings(name):
    model, generator = mhdsl.parse(HEADER + MODELS[name], DATA), np.random.default_rng(3)
    target = model.target
    settings = np.append(1.0, generator.uniform(0, 3, len(target.settings) - 1))

    def printed(position):
        shown = model.program.shown(target, settings, position[None])
        parameters = model.pipeline.outline.parameters(shown, 1)
        return model.pipeline.outline.coordinates.positions(parameters, 1)[0]

    position = generator.normal(0, 0.5, model.dimension)
    value, gradient = evaluate.density_and_gradient(target, settings, position)
    log_jacobian = np.linalg.slogdet(slopes(printed, position))[1]
    assert abs(log_jacobian) > 0.1
    assert value == pytest.approx(model.log_density(printed(position)) + log_jacobian, abs=1e-6)
    expected = slopes(lambda at: evaluate.density(target, settings, at), position)
    np.testing.assert_allclose(gradient, expected, 1e-5, 1e-5)


def test_generated_source_holds_no_names_labels_or_values():
    data = {"secret": [4321.5, 8765.25], "import_os": ["'); exit(); ('", "other"]}
    text = (
        "data secret[N], import_os[N] in J\nλambda[1:J] ~ Normal(0, 1)\nsecret ~ Cauchy(λambda[import_os], 1)"
    )
    source = mhdsl.parse(text, data).program.source
    assert "def density" in source
    assert not any(word in source for word in ("secret", "import_os", "ambda", "exit", "4321", "8765"))
