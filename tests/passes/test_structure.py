"""Each use of structure, against NumPy's evaluation of the model as it was written, and against SciPy."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mhdsl
from mhdsl.ir.indexed import Element
from mhdsl.sampling import evaluate
from mhdsl.sampling.target import shift_and_spread

GENERATOR = np.random.default_rng(0)


def as_written(model, position):
    joint = model.pipeline.reparameterised
    evaluator = joint.evaluator.branch(1, model.pipeline.outline.coordinates.arrays(position[None]))
    grids = [(term, evaluator.grid(term.rows).for_draws(1)) for term in joint.terms]
    return sum(grid.flat(evaluator.at(term.body, grid)).sum() for term, grid in grids)


def check(text, data, words):
    """The compiled density and its slopes in a few directions. `derive` must describe the method."""
    model, generator = mhdsl.parse(text, data), np.random.default_rng(1)
    described = " ".join(model.program.module.collapses)
    assert words in described
    for position, direction in generator.normal(0, 0.4, (3, 2, model.dimension)):
        value, gradient = model.log_density_and_gradient(position)
        np.testing.assert_allclose([value, model.log_density(position)], as_written(model, position), 1e-10)
        ahead, behind = (model.log_density(position + h * direction) for h in (1e-5, -1e-5))
        assert gradient @ direction == pytest.approx((ahead - behind) / 2e-5, 1e-6, 1e-9 * abs(value))
    return model


def responses():
    """Most of 12 items by 400 persons, shuffled. One person is absent, and one item is asked twice."""
    item, person = np.divmod(GENERATOR.permutation(4800)[:4500], 400)
    item, person = (np.append(x[person != 7], x[(person != 7) & (item == 0)]) + 1 for x in (item, person))
    steps = np.array([1] * 8 + [2, 4, 4, 4])
    y = GENERATOR.integers(1, steps[item - 1] + 2)
    x = GENERATOR.normal(size=(len(y), 2))
    return {
        "item": item,
        "person": person,
        "steps": steps,
        "y": y,
        "x": x,
        "I": 12,
        "J": 400,
        "hit": 1 * (y > 1),
    }


RESPONSES = responses()
ITEMS = """
data y[N], hit[N], item[N] in I, person[N] in J, steps[I], x[N, 2]
a[1:I] ~ LogNormal(0, 1)
b[1:I, 1:4] ~ Normal(0, 1)
theta[1:J] ~ Normal(0, 1)
"""


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("hit ~ Bernoulli(inv_logit(a[item] * theta[person] + x @ b[1, 1:2]))", "table"),
        ("x[:, 1] ~ Cauchy(b[item, 1] + b[item, 2] * x[:, 2], 1)", "table"),
        (
            "x[n, 1] ~ Cauchy(log(a[item[n]] * x[n, 2]), exp(theta[person[n]])) for n in 1:N if x[n, 2] > 0",
            "",
        ),
        (
            """y[n] ~ Categorical(softmax(cumsum(concat(
                0, a[item[n]] * theta[person[n]] - b[item[n], 1:steps[item[n]]])))) for n in 1:N""",
            "table",
        ),
        ("y[n] ~ Categorical(softmax(concat(0, x[n, :] @ b[1:2, :]))) for n in 1:N", ""),
    ],
)
def test_rows_in_another_order(statement, words):
    check(ITEMS + statement, RESPONSES, words)


def test_nested_effects_in_sorted_rows():
    data = {"g": np.sort(GENERATOR.geometric(0.05, 1501)), "y": GENERATOR.normal(size=1501), "J": 300}
    text = """
        data y[N], g[N] in J
        a[1:J] ~ Normal(0, 1)
        b[1:J] ~ Normal(0, 1)
        y ~ Cauchy(a[g] - 2 * b[ceil(g / 10)], 1)"""
    (term,) = (
        term
        for term in check(text, data, "").pipeline.structured.terms
        if term.span.line == 5 and term.rows.loops
    )
    assert len(term.body.atoms(Element)) == 3  # y, and one table of effects with its index


@pytest.mark.parametrize("rows", [1, 100])
@pytest.mark.parametrize("categories", [3, 20])
def test_a_softmax_with_impossible_and_overwhelming_categories(rows, categories):
    text = """
        data y[N], dose[K], x[N]
        u[1:K] ~ Flat()
        y[n] ~ Categorical(softmax(x[n] * u + log(dose * exp(u)))) for n in 1:N"""
    dose, x = np.append(0.0, np.ones(categories - 1)), np.linspace(0.5, 2, rows)
    model = mhdsl.parse(text, {"y": np.full(rows, 2), "dose": dose, "x": x})
    u = np.append([5.0, -300], 900 + np.arange(categories - 2))
    logits = (x[:, None] + 1) * u[1:]
    shares = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    value, gradient = model.log_density_and_gradient(u)
    assert value == pytest.approx(shares[:, 0].sum(), 1e-13)
    expected = (x + 1) @ (np.eye(categories - 1)[0] - np.exp(shares))
    np.testing.assert_allclose(gradient, np.append(0, expected), 1e-9, 1e-12)
    assert "1e-06" not in model.program.source  # no test that the probabilities sum to 1


def test_a_quotient_of_huge_numbers_has_its_gradient():
    model = mhdsl.parse("u ~ Flat()\nfactor sinh(u) / cosh(u)")
    assert model.log_density_and_gradient([400.0])[1] == pytest.approx([0], abs=1e-15)


@pytest.mark.parametrize(
    "statement",
    [
        "R[1:3, 1:3] ~ LKJ(2)\nX[n, 1:3] ~ MvStudentT(4, tanh(b[1:3] * y[n]), R) for n in 1:N",
        "C[i, j] = 0.5^abs(i - j) for i in 1:K, j in 1:K\nX[n, :] ~ MvNormal(sin(b * y[n]), C) for n in 1:2",
        "r[1] = 0\nr[t] = tanh(r[t - 1] + exp(b[1] * y[t])) for t in 2:N\ny ~ Cauchy(r, 1)",
        "r[1] = 1\nr[t] = sum(r[t - k] * exp(-k * b[1]^2) for k in 1:t-1) / t for t in 2:N\ny ~ Cauchy(r, 1)",
        """r[1, k] = b[k] for k in 1:K
           r[t, k] = sin(sum(r[u, k] * y[t - u] for u in 1:t - 1) / t) for t in 2:30, k in 1:K
           X[1, :] ~ Cauchy(r[30, :], 1)""",
        "y[n] ~ Cauchy(logsumexp(b[1:1 + mod(n, 30)] * y[n]), 1) for n in 1:N",
    ],
)
def test_loops_in_another_order(statement):
    check("data y[N], X[N, K]\nb[1:K] ~ Normal(0, 1)\n" + statement, DESIGNS, "")


def test_a_long_prior_with_a_scale_for_each_element_is_recentred_exactly():
    model = mhdsl.parse(
        "s[1:1000] ~ HalfCauchy(1)\nb[1:1000] ~ Normal(1, s / sqrt(1 + s^2))\nfactor -sum(b^4)"
    )
    target, generator = model.target, np.random.default_rng(2)
    precision, centre, u, v, direction = (*generator.uniform(0, 2, (4, 1000)), generator.normal(size=2000))
    settings = np.zeros(len(target.settings))
    settings[0], refit = 1, model.program.module.refit
    settings[refit.precisions], settings[refit.centres] = precision, centre
    scale = np.exp(u) / np.sqrt(1 + np.exp(2 * u))
    shift, spread = shift_and_spread(1, scale, precision, centre)
    printed = model.log_density(np.append(u, 1 + scale * (shift + spread * v)))
    value, gradient = evaluate.density_and_gradient(target, settings, np.append(u, v))
    assert value == pytest.approx(printed + np.log(scale * spread).sum(), 1e-12)
    ahead, behind = (
        evaluate.density(target, settings, np.append(u, v) + h * direction) for h in (1e-6, -1e-6)
    )
    assert gradient @ direction == pytest.approx((ahead - behind) / 2e-6, 1e-6)


TIMES = np.linspace(0, 1, 300)
DESIGNS = {
    "y": GENERATOR.normal(size=300),
    "X": GENERATOR.normal(size=(300, 40)),
    "A": 1.0 * (TIMES[:, None] > np.linspace(0.1, 0.9, 40)),
    "B": np.maximum(0, 1 - 39 * abs(TIMES[:, None] - np.linspace(0, 1, 40))) * (TIMES[:, None] < 0.9),
    "some": 1.0 * (np.arange(40) % 3 == 0),
    "late": 1.0 * (np.arange(40) > 25),
}


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("y ~ Cauchy(X @ (b * some) + X @ (b^2 * (1 - some)), 1)", "leaves out 26 of its 40 columns"),
        ("y ~ Cauchy(X[:, 3:40] @ (b * late)[3:40], 1)", "leaves out 24 of its 38 columns"),
        ("y ~ Normal((X @ b) * (1 + X @ (b * some * (1 - some))), 1)", "QR"),
        ("y ~ Cauchy(A @ b * (1 + A[:, 2:40] @ exp(b[2:40])), 1)", "41 distinct rows"),
        ("y ~ Cauchy(B @ b, 1)", "only the nonzero elements"),
        ("r[1] = 0\nr[t] = r[t - 1] / 2 + A[t, :] @ b for t in 2:N\ny ~ Cauchy(r, 1)", "distinct rows"),
    ],
)
def test_products_with_data(statement, words):
    header = "data y[N], X[N, K], A[N, K], B[N, K], some[K], late[K]\nb[1:K] ~ Normal(0, 1)\n"
    check(header + statement, DESIGNS, words)


ROWS, COLUMNS = np.divmod(GENERATOR.permutation(48), 6)
SITES = {
    "x": GENERATOR.normal(size=8)[ROWS],
    "z": GENERATOR.normal(size=6)[COLUMNS],
    "w": GENERATOR.normal(size=48),
    "task": COLUMNS + 1,
    "Y": GENERATOR.normal(size=(3, 48)),
}
FIELD = """
data x[N], z[N], w[N], task[N] in T, Y[3, N]
m ~ Normal(0, 1)
a ~ LogNormal(0, 1)
s ~ LogNormal(0, 1)
y = Y[1, :]
def bell(d) = exp(-d^2 / 2)
"""
SMALL = """
A[i, j] = a * exp(-abs(i - j) / s) for i in 1:8, j in 1:8
B[1:6, 1:6] ~ LKJ(2)
I[i, j] = i == j for i in 1:N, j in 1:N
"""


def field(element, statement="y ~ MvNormal(m, C)"):
    return f"C[i, j] = {element} for i in 1:N, j in 1:N\n{statement}"


TRIANGLE, PLAIN, NOISY = "one triangle", "each part is factored", "two eigendecompositions"
COVARIANCES = {
    "a kernel": (field("a * bell((w[i] - w[j]) / s) + (i == j) / 9"), TRIANGLE),
    "latent inputs": (field("1 / cosh((w[i] + m * x[i] - w[j] - m * x[j]) / s) + a * (i == j)"), TRIANGLE),
    "several rows": (
        field("exp(-abs(w[i] - w[j])) + s * (i == j)", "Y[k, :] ~ MvStudentT(3 + a, m, C) for k in 1:3"),
        TRIANGLE,
    ),
    "a low rank": (
        field("sum(exp(a * k * w[i] / 20) * exp(a * k * w[j] / 20) for k in 1:20) + s * (i == j)"),
        TRIANGLE,
    ),
    "symmetric in value only": (
        field("where(i > j, exp(a * (j - i)), exp(a * (i - j))) + s * (i == j)"),
        "",
    ),
    "a latent field": (
        field(
            "bell((w[i] - w[j]) / s) + (i == j) / 99",
            "f[1:N] ~ MvNormal(m, C)\ny ~ Cauchy(f + cholesky(C) @ w, a)",
        ),
        TRIANGLE,
    ),
    "a separable kernel": (field("a * exp(-((x[i] - x[j])^2 + (z[i] - z[j])^2) / s) + (i == j) / 9"), NOISY),
    "named distances": (
        "D[i, j] = abs(x[i] - x[j]) for i in 1:N, j in 1:N\n"
        + field("exp(-D[i, j] / s - a * abs(z[i] - z[j]))"),
        PLAIN,
    ),
    "noise for each task": (
        "R[1:T, 1:T] ~ LKJ(2)\nt[1:T] ~ LogNormal(0, 1)\n"
        + field("R[task[i], task[j]] * bell(a * (x[i] - x[j])) + t[task[i]]^2 * (i == j)"),
        NOISY,
    ),
    "equal eigenvalues": (field("a * (task[i] == task[j]) * (s + (x[i] == x[j])) + m^2 * (i == j)"), NOISY),
    "a part that is data": (field("a * bell(x[i] - x[j]) * bell(z[i] - z[j]) + s * (i == j)"), NOISY),
    "as a function": (SMALL + "Y[k, :] ~ MvNormal(m * w, kronecker(A, B)) for k in 1:3", PLAIN),
    "with an identity": (SMALL + "y ~ MvNormal(m, a * (kronecker(B, A) + s * I))", NOISY),
    "with a diagonal": (SMALL + "y ~ MvNormal(m, kronecker(A, B) + diag([s for i in 1:N]))", NOISY),
    "noise for each row": (
        field("bell(x[i] - x[j]) * bell(a * (z[i] - z[j])) + exp(m * w[i]) * (i == j)"),
        TRIANGLE,
    ),
    "off the grid": (field("bell(x[i] - x[j]) * bell(a * (w[i] - w[j])) + s * (i == j)"), TRIANGLE),
}


@pytest.mark.parametrize("name", COVARIANCES)
def test_large_covariances(name):
    check(FIELD + COVARIANCES[name][0], SITES, COVARIANCES[name][1])


def test_a_factor_of_one_triangle_is_exported():
    model, exported = mhdsl.parse(FIELD + COVARIANCES["a kernel"][0], SITES), {}
    exec(model.export(), exported)
    found, expected = (
        f([0.1, 0.2, 0.3]) for f in (exported["log_density_and_gradient"], model.log_density_and_gradient)
    )
    np.testing.assert_allclose(np.append(*found), np.append(*expected), 1e-10)


def test_a_kronecker_product_is_that_of_numpy_and_is_exported_and_shown():
    left, right = np.cov(GENERATOR.normal(size=(8, 30))), np.cov(GENERATOR.normal(size=(6, 30)))
    text = (
        "data y[N], A[P, P], B[Q, Q]\nu ~ Flat()\ny ~ MvNormal(0, kronecker(A, B) + diag([u for i in 1:N]))"
    )
    model, exported = mhdsl.parse(text, {"y": SITES["w"], "A": left, "B": right}), {}
    exec(model.export(), exported)
    covariance = np.kron(left, right) + 0.3 * np.eye(48)
    inverse = np.linalg.inv(covariance)
    for density in (model.log_density_and_gradient, exported["log_density_and_gradient"]):
        value, gradient = density([0.3])
        assert value == pytest.approx(stats.multivariate_normal(cov=covariance).logpdf(SITES["w"]), 1e-12)
        assert gradient[0] == pytest.approx(
            (np.sum((inverse @ SITES["w"]) ** 2) - np.trace(inverse)) / 2, 1e-10
        )
    assert model.log_density([-5.0]) == -np.inf
    assert NOISY in " ".join(str(model.derive()).split())


@pytest.mark.parametrize("element", ["exp(-abs(w[i] - w[j])) + u * (i == j)", "(i == j) + u * (i > j)"])
def test_a_large_matrix_that_is_no_covariance_has_a_density_of_zero(element):
    model = mhdsl.parse("data w[N]\nu ~ Flat()\n" + field(element, "w ~ MvNormal(0, C)"), {"w": SITES["w"]})
    assert model.log_density([-0.9]) == -np.inf
    assert np.isfinite(model.log_density([0.0]))


def test_many_rows_may_add_up_data_alone():
    """Each copy of the birds' histories adds the same amount, also where there are enough to reorder."""
    example = Path(__file__).parents[2] / "examples" / "gallery" / "capture_recapture.mh"
    birds = pd.read_csv(example.with_suffix(".csv"))
    one, two, ten = (
        np.hstack(mhdsl.load(example, pd.concat([birds] * k)).log_density_and_gradient(np.array([0.3, -0.4])))
        for k in (1, 2, 10)
    )
    np.testing.assert_allclose(ten - one, 9 * (two - one), 1e-10)
