"""The priors on functions and maps, against covariances from their definitions.

A value is linear in the coefficients, so its exact covariance follows from one draw for each coefficient.
"""

import mpmath
import numpy as np
import pytest
from scipy import integrate, interpolate, linalg, special, stats

import mhdsl

SMOOTHNESSES = {"1/2": 0.5, "3/2": 1.5, "5/2": 2.5, "inf": np.inf}
X = np.array([0.3, 2.0, -1.0, 0.3, 0.9, 4.0, 2.0 + 1e-9, 2.5])
GRID = np.array([-30, -1.5, -1.0, 0.5, 0.5 + 1e-8, 0.6, 2.0 - 1e-10, 2.0 + 5e-10, 3.999, 4.5, 9])


def loadings(text, **data):
    """Of `mu` and then `other`, on standard normals."""
    checked = mhdsl.parse(text, data).checked
    evaluator, sds = checked.evaluator, {}
    for site in checked.priors:
        grid = evaluator.grid(site.rows)
        symbol = site.variable.symbol
        own = sds.setdefault(symbol, np.zeros(np.prod(evaluator.shape(symbol), dtype=int)))
        places = grid.flat(evaluator.positions(symbol, site.indices, grid))
        own[places] = grid.flat(evaluator.at(site.distribution.arguments[1], grid))
    draws = np.diag(np.concatenate(list(sds.values())))
    parts = np.split(draws, np.cumsum([len(sd) for sd in sds.values()])[:-1], axis=1)
    given = {
        symbol: part.reshape(-1, *evaluator.shape(symbol)) for symbol, part in zip(sds, parts, strict=True)
    }
    names = [checked.variables[name].symbol for name in ("mu", "other") if name in checked.variables]
    return np.hstack([evaluator.branch(len(draws), given).array(name) for name in names]).T


def covariance(text, **data):
    found = loadings(text, **data)
    return found @ found.T


def matern(distance, nu):
    if nu == np.inf:
        return np.exp(-(distance**2) / 2)
    r = np.sqrt(2 * nu) * np.maximum(distance, 1e-30)
    return 2 ** (1 - nu) / special.gamma(nu) * r**nu * special.kv(nu, r)


def gaps(x):
    return np.abs(np.subtract.outer(x, x))


# Under the second, a Markov chain is sampled, and so goes from coarse to fine.
LIKELIHOODS = pytest.mark.parametrize("likelihood", ["Normal(mu, 1)", "Laplace(mu, 1)"])


def one_input(prior, x=X, grid=GRID, likelihood="Normal(mu, 1)"):
    text = f"data x[N], y[N], grid[M]\nf ~ {prior}\nmu = f(x)\nother = f(grid)\ny ~ {likelihood}"
    return loadings(text, x=x, y=np.zeros(len(x)), grid=grid)


@pytest.mark.parametrize("smoothness", SMOOTHNESSES)
@pytest.mark.parametrize("reach", [0.02, 1.3, 500])
@LIKELIHOODS
def test_one_input_has_the_matern_covariance(smoothness, reach, likelihood):
    found = one_input(f"GaussianProcess(2, {reach}, smoothness={smoothness})", likelihood=likelihood)
    expected = 4 * matern(gaps(np.r_[X, GRID]) / reach, SMOOTHNESSES[smoothness])
    np.testing.assert_allclose(found @ found.T, expected, atol=1e-9)


@pytest.mark.parametrize("smoothness", ["1/2", "3/2", "5/2"])
@pytest.mark.parametrize("seed", range(4))
@LIKELIHOODS
def test_a_chain_whose_gaps_are_of_every_size(smoothness, seed, likelihood):
    x = np.cumsum(10 ** np.random.default_rng(seed).uniform(-16, 1, 70))
    found = one_input(f"GaussianProcess(1, 2, smoothness={smoothness})", x[::2], x[1::2], likelihood)
    expected = matern(gaps(np.r_[x[::2], x[1::2]]) / 2, SMOOTHNESSES[smoothness])
    np.testing.assert_allclose(found @ found.T, expected, atol=1e-9)


@pytest.mark.parametrize(
    ("statement", "is_halved"),
    [
        ("mu = 2 * f(x) + s\ny ~ Normal(mu, s)", False),
        ("y ~ LogNormal(f(x), s)", False),
        ("y ~ Normal(exp(f(x)), s)", True),
        ("y ~ Normal(0, exp(f(x)))", True),
        ("y ~ Gamma(2, exp(f(x)))", True),
        ("a[i] ~ Normal(f(x[i]), s) for i in 1:N\ny ~ Gamma(2, exp(a))", True),
    ],
)
def test_a_chain_is_halved_unless_it_can_be_integrated_out(statement, is_halved):
    text = f"data x[N], y[N]\ns ~ HalfNormal(1)\nf ~ GaussianProcess(1, 2, smoothness=3/2)\n{statement}"
    for data in None, {"x": X, "y": np.exp(X)}:
        assert mhdsl.parse(text, data).checked.functions["f"].is_in_order != is_halved


@LIKELIHOODS
def test_a_chain_is_accurate_between_nearly_equal_inputs(likelihood):
    x = np.array([0, 1e-4, 2e-4, 1])
    found = one_input("GaussianProcess(1, 1, smoothness=5/2)", x, [5.0], likelihood)
    with mpmath.workdps(50):
        r = [mpmath.sqrt(5) * mpmath.mpf(gap) for gap in x[:3]]
        kernel = [(1 + u + u**2 / 3) * mpmath.exp(-u) for u in r]
        expected = float(6 * kernel[0] - 8 * kernel[1] + 2 * kernel[2])
    assert ((found[0] - 2 * found[1] + found[2]) ** 2).sum() == pytest.approx(expected, rel=1e-6, abs=0)


@pytest.mark.parametrize("smoothness", ["3/2", "inf"])
def test_a_period_bends_the_input_into_a_circle(smoothness):
    x = np.array([0, 1, 2.5, 12, 13, 30.2])
    found = one_input(f"GaussianProcess(1, 2, smoothness={smoothness}, period=12)", x, [-11, 5])
    chords = 12 / np.pi * np.abs(np.sin(np.pi * gaps(np.r_[x, -11, 5]) / 12))
    np.testing.assert_allclose(found @ found.T, matern(chords / 2, SMOOTHNESSES[smoothness]), atol=1e-8)
    assert found.shape[1] == 5


@pytest.mark.parametrize("smoothness", ["1/2", "inf"])
def test_each_input_has_a_reach(smoothness):
    w = np.cos(np.arange(len(X)))
    text = f"data x[N], w[N]\nf ~ GaussianProcess(3, [2, 0.5], smoothness={smoothness})\nmu = f(x, w)"
    expected = 9 * matern(np.hypot(gaps(X) / 2, gaps(w) / 0.5), SMOOTHNESSES[smoothness])
    np.testing.assert_allclose(covariance(text, x=X, w=w), expected, atol=1e-8)


@pytest.mark.parametrize("smoothness", ["5/2", "inf"])
@pytest.mark.parametrize("x", [X, np.tile([1.0, 1.0, 2.0, 2.0], 2)], ids=["ragged", "balanced"])
@pytest.mark.parametrize("reaches", [[1, 1], [0.7, 3]])
@LIKELIHOODS
def test_groups_are_independent(smoothness, x, reaches, likelihood):
    text = f"""data x[N], y[N], g[N] in J
    f[1:J] ~ GaussianProcess([2, 3], {reaches if reaches != [1, 1] else 1}, smoothness={smoothness})
    mu = f[g](x)
    other = f["b"]([0.1, 7])
    y ~ {likelihood}"""
    labels = list("babbaaab" if x is X else "abababab")
    group, inputs = np.array([*labels, "b", "b"]) == "b", np.r_[x, 0.1, 7]
    expected = np.where(group, 9, 4) * matern(
        gaps(inputs) / np.take(reaches, group), SMOOTHNESSES[smoothness]
    )
    found = covariance(text, x=x, y=x, g=labels)
    np.testing.assert_allclose(found, expected * np.equal.outer(group, group), atol=1e-8)


def test_readings_in_loops_sums_and_functions_are_of_one_function():
    text = """data x[N]
    f ~ GaussianProcess(1, 2, smoothness=3/2)
    def rise(t) = f(t + 1) - f(t)
    mu[i] = where(i > 1, rise(x[i - 1]), sum(f(k) for k in -1:1)) for i in 1:N"""
    inputs = np.r_[-1, 0, 1, X[:-1], X[:-1] + 1]
    weights = linalg.block_diag(np.ones(3), np.kron([-1, 1], np.eye(len(X) - 1)))
    expected = weights @ matern(gaps(inputs) / 2, 1.5) @ weights.T
    np.testing.assert_allclose(covariance(text, x=X), expected, atol=1e-10)


@pytest.mark.parametrize(
    ("options", "error"),
    [("basis=60", 1e-5), ("smoothness=5/2, basis=200", 1e-3), ("basis=41, period=5", 1e-7)],
)
def test_a_basis_approaches_the_exact_process(options, error):
    exact = ", ".join(option for option in ["2", "1", *options.split(", ")] if "basis" not in option)
    found, expected = (one_input(f"GaussianProcess({o})", grid=[4.5]) for o in (f"2, 1, {options}", exact))
    np.testing.assert_allclose(found @ found.T, expected @ expected.T, atol=4 * error)


def test_a_basis_of_two_inputs():
    w = np.cos(np.arange(len(X)))
    found = covariance(
        "data x[N], w[N]\nf ~ GaussianProcess(1, [1.5, 0.6], basis=20, boundary=2.5)\nmu = f(x, w)", x=X, w=w
    )
    np.testing.assert_allclose(found, matern(np.hypot(gaps(X) / 1.5, gaps(w) / 0.6), np.inf), atol=1e-4)


@pytest.mark.parametrize("options", ["knots=7", "knots=7, period=4", "knots=8, period=4"])
def test_a_spline_is_centred_scaled_and_penalised(options):
    x = np.random.default_rng(1).exponential(1, 40).round(1)
    is_cyclic, count = "period" in options, int(options[6])
    knots = np.linspace(0, 4, count + 1) if is_cyclic else np.quantile(np.unique(x), np.linspace(0, 1, count))
    found = one_input(f"Spline(3, {options})", x, np.r_[knots, -2, 11])
    fitted, at_knots, beyond = np.split(found, [len(x), -2])
    np.testing.assert_allclose(fitted.sum(0), 0, atol=1e-10)
    assert (fitted**2).sum(1).mean() == pytest.approx(9)

    at_knots[-1] = at_knots[0] if is_cyclic else at_knots[-1]
    spline = interpolate.CubicSpline(knots, at_knots, bc_type="periodic" if is_cyclic else "natural")
    np.testing.assert_allclose(spline(x), fitted, atol=1e-10)
    ends = knots[[0, -1]]
    straight = spline(ends) + spline(ends, 1) * ([-2, 11] - ends)[:, None]
    np.testing.assert_allclose(beyond, spline([-2, 11]) if is_cyclic else straight, atol=1e-9)
    penalty = integrate.quad_vec(lambda t: np.outer(spline(t, 2), spline(t, 2)), *ends, points=knots)[0]
    np.testing.assert_allclose(penalty / penalty[-1, -1], np.diag([is_cyclic] + [1] * (count - 2)), atol=1e-8)


def test_rows_without_a_response_do_not_place_the_knots():
    text = "data x[N], y[N]\nf ~ Spline(1)\nmu = f(x)\ny ~ Normal(mu, 1)"
    longer = loadings(text, x=np.r_[X, 50], y=np.r_[X, np.nan])
    np.testing.assert_allclose(longer[:-1], loadings(text, x=X, y=X))


def _map(count, left, right):
    """The covariance of a field of scale 1."""
    adjacency = np.zeros((count, count))
    adjacency[left - 1, right - 1] = adjacency[right - 1, left - 1] = 1
    together = np.linalg.matrix_power(adjacency + np.eye(count), count) > 0
    inverse = np.linalg.pinv(np.diag(adjacency.sum(0)) - adjacency, hermitian=True) + np.diag(
        together.sum(0) == 1
    )
    return inverse / np.exp(together @ np.log(np.diag(inverse)) / together.sum(0))


@pytest.mark.parametrize("seed", range(3))
def test_a_field_has_a_normalised_density_and_the_scaled_covariance(seed):
    generator = np.random.default_rng(seed)
    left, right = generator.integers(1, 31, (2, 24 + 12 * seed))
    left, right = (np.r_[a[left != right], b[left != right][:3]] for a, b in ((left, right), (right, left)))
    model = mhdsl.parse(
        "data N, left[E] in N, right[E] in N\nu[1:N] ~ ICAR(left, right, 2)",
        {"N": 30, "left": left, "right": right},
    )
    checked, points = model.checked, np.eye(30)
    precision = -np.array([model.log_density_and_gradient(point)[1] for point in points])
    field = checked.evaluator.branch(30, {checked.priors[0].variable.symbol: points}).array(
        checked.variables["u"].symbol
    )
    expected = 4 * _map(30, left, right)
    np.testing.assert_allclose(field.T @ np.linalg.solve(precision, field), expected, atol=1e-9)
    density = stats.multivariate_normal(cov=np.linalg.inv(precision)).logpdf(points[3])
    assert model.log_density(points[3]) == pytest.approx(density)

    draws = model.predict(draws=4000, seed=seed)["u"]
    errors = np.sqrt((np.outer(np.diag(expected), np.diag(expected)) + expected**2) / len(draws))
    assert np.all(np.abs(draws.T @ draws / len(draws) - expected) < 5 * errors)
