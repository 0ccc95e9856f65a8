"""Log densities and gradients against mpmath, where their formulas as written cancel or underflow."""

import functools

import mpmath
import numpy as np
import pytest
from mpmath import exp, log, loggamma, mpf
from numpy.testing import assert_allclose

import mhdsl
from mhdsl.workflow.draws import Draws

DIGITS = 520
Y, X = [1, 2, 3, 2], [-1.0, 0.5, 1.0, 30.0]


def ncdf(x):
    return _ncdf(x, mpmath.mp.prec)


@functools.cache
def _ncdf(x, precision):
    return mpmath.ncdf(x)


def sigmoid(x):
    return 1 / (1 + exp(-x))


def check(model, exact, points, digits=DIGITS, tolerance=1e-8):
    """`exact` is the log density in the coordinates."""
    for point in points:
        value, gradient = model.log_density_and_gradient(point)
        with mpmath.workdps(digits):
            at, step = [mpf(x) for x in point], mpf(10) ** -30
            height = exact(*at)
            moved = (exact(*at[:k], at[k] + step, *at[k + 1 :]) for k in range(len(at)))
            expected = [float(height), *(float((other - height) / step) for other in moved)]
        assert_allclose([value, *gradient], expected, tolerance, tolerance, err_msg=str(point))


# As the model spells it, in mpmath, and a slope at which the last row's probability underflows.
CDFS = {
    "Phi(z)": (ncdf, 1.5),
    "inv_logit(z)": (sigmoid, 30),
    "1 / (1 + exp(-z))": (sigmoid, 30),
    "0.5 * (1 + erf(z))": (lambda z: (1 + mpmath.erf(z)) / 2, 1),
    "(1 + tanh(z)) / 2": (lambda z: sigmoid(2 * z), 15),
    "0.5 + atan(z) / pi": (lambda z: 0.5 + mpmath.atan(z) / mpmath.pi, 1e4),
    "exp(logcdf(Normal(0, 2), z))": (lambda z: ncdf(z / 2), 3),
    "1 - exp(logccdf(Logistic(0, 1), z))": (sigmoid, 30),
    "exp(logcdf(Laplace(0, 1), z))": (lambda z: exp(z) / 2 if z < 0 else 1 - exp(-z) / 2, 30),
    "1 - exp(-exp(z))": (lambda z: -mpmath.expm1(-exp(z)), 0.23),
    "exp(logcdf(Gamma(2, 1), exp(z)))": (lambda z: 1 - (1 + exp(z)) * exp(-exp(z)), 0.23),
    "0.3 * Phi(z) + 0.7 * Phi(2 * z)": (lambda z: (3 * ncdf(z) + 7 * ncdf(2 * z)) / 10, 1.5),
    "Phi(z)^2": (lambda z: ncdf(z) ** 2, 1.5),
}
LISTED = "y[i] ~ Categorical([F(lo[i]), F(hi[i]) - F(lo[i]), 1 - F(hi[i])]) for i in 1:N"
EACH_ROW = "\ny[i] ~ Categorical(p[i, :]) for i in 1:N"
SPELLINGS = {
    "where": "factor log(where(y == 1, F(lo), where(y == 2, F(hi) - F(lo), 1 - F(hi))))",
    "indicators": "factor log((y == 1) * F(lo) + (y == 2) * (F(hi) - F(lo)) + (y == 3) * (1 - F(hi)))",
    "infinite cuts": "cut = concat(-inf, c, inf)\nfactor log(F(cut[y + 1] - b * x) - F(cut[y] - b * x))",
    "named": "P = F(hi) - F(lo)\nfactor log(where(y == 1, F(lo), where(y == 2, P, 1 - F(lo) - P)))",
    "cumulative": """
        Q[i, k] = F(b * x[i] - c[k]) for i in 1:N, k in 1:2
        p[i, 1] = 1 - Q[i, 1] for i in 1:N
        p[i, k] = Q[i, k - 1] - Q[i, k] for i in 1:N, k in 2:2
        p[i, 3] = Q[i, 2] for i in 1:N"""
    + EACH_ROW,
    "remainder": """
        p[i, 1] = F(lo[i]) for i in 1:N
        p[i, 3] = F(-hi[i]) for i in 1:N
        p[i, 2] = 1 - p[i, 1] - p[i, 3] for i in 1:N"""
    + EACH_ROW,
    "less a sum": """
        K = N - 1
        p[i, 1] = F(lo[i]) for i in 1:N
        p[i, k] = F(c[k] - b * x[i]) - F(c[k - 1] - b * x[i]) for i in 1:N, k in 2:K - 1
        p[i, 3] = 1 - sum(p[i, 1:K - 1]) for i in 1:N"""
    + EACH_ROW,
    "padded": """
        C[i, 1] = 0 for i in 1:N
        C[i, k + 1] = F(c[k] - b * x[i]) for i in 1:N, k in 1:2
        C[i, 4] = 1 for i in 1:N
        p[i, k] = C[i, k + 1] - C[i, k] for i in 1:N, k in 1:3"""
    + EACH_ROW,
    "multinomial": """
        data n[N, 3]
        n[i, :] ~ Multinomial(1, [F(lo[i]), F(hi[i]) - F(lo[i]), 1 - F(hi[i])]) for i in 1:N""",
    "ordered logistic": "y ~ OrderedLogistic(b * x, c)",
}


def ordinal(cdf, likelihood):
    text = f"""
        data y[N], x[N]
        def F(z) = {cdf}
        c[1:2] ~ Normal(0, 1) ordered
        b ~ Flat()
        lo = c[1] - b * x
        hi = c[2] - b * x
        {likelihood}"""
    counts = {"n": np.eye(3)[np.array(Y) - 1]} if "data n" in likelihood else {}
    return mhdsl.parse(text, data={"y": Y, "x": X} | counts)


def ordinal_rows(function, first, log_gap, b):
    cuts = first, first + exp(log_gap)
    cumulative = ([0, *(function(cut - b * x) for cut in cuts), 1] for x in X)
    return [log(row[y] - row[y - 1]) for row, y in zip(cumulative, Y, strict=True)]


def ordinal_density(function):
    def density(first, log_gap, b):
        prior = -(first**2 + (first + exp(log_gap)) ** 2) / 2 - log(mpmath.pi) + log_gap
        return prior + sum(ordinal_rows(function, first, log_gap, b))

    return density


def in_both_tails(slope):
    return [[-0.5, 0, 0], *([-0.2, 0.3, share * slope] for share in (0.3, -0.3, 1, -1))]


@pytest.mark.parametrize("cdf", CDFS)
def test_every_distribution_function(cdf):
    (function, slope), model = CDFS[cdf], ordinal(cdf, LISTED)
    check(model, ordinal_density(function), in_both_tails(slope))
    for b in (slope, -slope):
        values = model.constrain([-0.2, 0.3, b])
        with mpmath.workdps(DIGITS):
            expected = [float(row) for row in ordinal_rows(function, mpf(-0.2), mpf(0.3), mpf(b))]
        assert_allclose(Draws(model, values, (), 0).log_likelihood("y"), expected, 1e-8, 1e-12)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling(spelling):
    cdf = "inv_logit(z)" if spelling == "ordered logistic" else "Phi(z)"
    function, slope = CDFS[cdf]
    check(ordinal(cdf, SPELLINGS[spelling]), ordinal_density(function), in_both_tails(slope))


@pytest.mark.parametrize(
    ("cdf", "likelihood"),
    [
        ("Phi(z)", LISTED),
        ("inv_logit(z)", SPELLINGS["cumulative"]),
        ("inv_logit(z)", SPELLINGS["ordered logistic"]),
    ],
)
def test_close_cuts(cdf, likelihood):
    gaps = [-5, -11, -14, -25, -45, -300]
    check(ordinal(cdf, likelihood), ordinal_density(CDFS[cdf][0]), [[2, gap, 0.2] for gap in gaps], 400)


@pytest.mark.parametrize("cuts", ["cumsum(d)", "[d[1], d[1] + d[2]]"])
def test_cuts_that_are_built_from_their_gaps(cuts):
    text = f"data y[N], x[N]\nu[1:3] ~ Flat()\nd = [u[1], exp(u[2])]\ny ~ OrderedLogistic(u[3] * x, {cuts})"
    model = mhdsl.parse(text, data={"y": Y, "x": X})
    check(model, lambda *u: sum(ordinal_rows(sigmoid, *u)), [[2, 0, 0.2], [2, -45, 0.2]], 100)


BINARY = {
    "Phi(a) * inv_logit(b)": lambda a, b, g: ncdf(a) * sigmoid(b),
    "g * Phi(a)": lambda a, b, g: g * ncdf(a),
    "g + (1 - g) * Phi(a)": lambda a, b, g: g + (1 - g) * ncdf(a),
    "g * Phi(a) + (1 - g) * Phi(b)": lambda a, b, g: g * ncdf(a) + (1 - g) * ncdf(b),
    "Phi(a) * Phi(b) + (1 - Phi(a)) * inv_logit(b)": lambda a, b, g: (
        ncdf(a) * ncdf(b) + (1 - ncdf(a)) * sigmoid(b)
    ),
    "1 - prod(1 - Phi([a, b][k]) for k in 1:2)": lambda a, b, g: 1 - ncdf(-a) * ncdf(-b),
    "1 - (1 - Phi(a))^(1 + g)": lambda a, b, g: 1 - ncdf(-a) ** (1 + g),
    "mean([Phi(a), Phi(b)])": lambda a, b, g: (ncdf(a) + ncdf(b)) / 2,
    "exp(logcdf(Mixture([g, 1 - g], Normal(0, 1), Normal(a - b, 1)), a))": lambda a, b, g: (
        g * ncdf(a) + (1 - g) * ncdf(b)
    ),
    "(Phi(a + 1) - Phi(a)) / (1 - Phi(a))": lambda a, b, g: 1 - ncdf(-a - 1) / ncdf(-a),
}


@pytest.mark.parametrize("probability", BINARY)
def test_successes_and_failures(probability):
    text = f"data y[N]\na ~ Flat()\nb ~ Flat()\ng ~ Beta(1, 1)\np = {probability}\ny ~ Binomial(2, p)"

    def density(a, b, u):
        p = BINARY[probability](a, b, sigmoid(u))
        return 3 * log(p) + 3 * log(1 - p) + log(2) + log(sigmoid(u) * sigmoid(-u))

    points = [[0, 0, 0], [0.3, -1, 1], [9, 40, 40], [45, 44, -1], [-45, -44, 1], [-9, 10, 0]]
    check(mhdsl.parse(text, data={"y": [0, 1, 2]}), density, points, 920)


def test_the_weights_of_a_mixture():
    text = "data y\na ~ Flat()\ny ~ Mixture([Phi(a), 1 - Phi(a)], Normal(-50, 1), Normal(50, 1))"
    model = mhdsl.parse(text, data={"y": 50})
    check(model, lambda a: log(ncdf(a) * mpmath.npdf(100) + ncdf(-a) * mpmath.npdf(0)), [[45]])


@pytest.mark.parametrize("count", [3, 12, 14])
def test_probabilities_that_are_normalised(count):
    weights = f"w[k] = Phi(k + 1 - a) - Phi(k - a) for k in 1:{count}"
    text = f"data y\na ~ Flat()\n{weights}\ny ~ Categorical(w / sum(w))"
    model = mhdsl.parse(text, data={"y": 2})
    check(
        model,
        lambda a: log((ncdf(3 - a) - ncdf(2 - a)) / (ncdf(count + 1 - a) - ncdf(1 - a))),
        [[1], [-42], [56]],
    )


def test_a_class_is_still_summed_out():
    text = """
        data y[N], x[N]
        c[1:2] ~ Normal(0, 1) ordered
        z[1:N] ~ Bernoulli(0.5)
        cut = concat(-inf, c, inf)
        terms = log(Phi(cut[y + 1] - z * x) - Phi(cut[y] - z * x))
        factor terms"""

    def density(first, log_gap):
        rows = zip(*(ordinal_rows(ncdf, first, log_gap, z) for z in (0, 1)), strict=True)
        return ordinal_density(ncdf)(first, log_gap, 0) + sum(log((1 + exp(b - a)) / 2) for a, b in rows)

    check(mhdsl.parse(text, data={"y": Y, "x": X}), density, [[0.1, 0.2], [12, 0]])


def test_a_simplex_of_weights_sums_to_one():
    text = "w[1:2] ~ Dirichlet([1, 1])\na ~ Flat()\nfactor log(1 - sum(w[k] * Phi(a + k) for k in 1:2))"

    def density(u, a):
        w = sigmoid(u)
        return log(w * (1 - w) * (w * ncdf(-a - 1) + (1 - w) * ncdf(-a - 2)))

    check(mhdsl.parse(text), density, [[0.4, 0], [0.4, 9], [-1, 45]])


def test_small_values_of_a_half_normal_and_an_exponential():
    text = "t ~ Flat() positive\nfactor log(2 * Phi(t) - 1) + log(exp(-t) - exp(-2 * t))"
    check(
        mhdsl.parse(text),
        lambda u: u + log(2 * ncdf(exp(u)) - 1) + log(exp(-exp(u)) - exp(-2 * exp(u))),
        [[-60], [-11], [0], [7]],
    )


def test_a_negative_difference_keeps_its_sign():
    model = mhdsl.parse("a ~ Flat()\nfactor log((Phi(a) - Phi(a + 1)) / (Phi(a) - Phi(a + 2)))")
    ratio = lambda a: (ncdf(a) - ncdf(a + 1)) / (ncdf(a) - ncdf(a + 2))  # noqa: E731
    check(model, lambda a: log(ratio(a)), [[0], [45], [-45]])


@pytest.mark.parametrize(
    ("spelling", "exact"),
    [
        ("abs(Phi(a) - Phi(a + 1))", lambda a: ncdf(a + 1) - ncdf(a)),
        ("min(max(Phi(a + 1) - Phi(a), 1e-300), 1)", lambda a: max(ncdf(a + 1) - ncdf(a), mpf(1e-300))),
        ("max(0, Phi(a + 1) - Phi(a))", lambda a: ncdf(a + 1) - ncdf(a)),
        ("Phi(a + 2) - (Phi(a) + Phi(a + 1)) / 2", lambda a: ncdf(a + 2) - (ncdf(a) + ncdf(a + 1)) / 2),
        ("Phi(a + 3) + Phi(a + 1) - 2 * Phi(a)", lambda a: ncdf(a + 3) + ncdf(a + 1) - 2 * ncdf(a)),
    ],
)
def test_differences_that_are_clipped_or_share_a_term(spelling, exact):
    model = mhdsl.parse(f"a ~ Flat()\np = {spelling}\nfactor log(p)")
    check(model, lambda a: log(exact(a)), [[0.2], [9], [-9], [30], [45], [-45]])


def test_a_named_difference_is_reported_accurately():
    fit = mhdsl.parse("a ~ Uniform(9, 10)\np = Phi(a + 1) - Phi(a)").sample(seed=1, draws=50, progress=False)
    expected = [float(ncdf(-a) - ncdf(-a - 1)) for a in fit["a"][0]]
    assert_allclose(fit["p"][0], expected, 1e-10)


def log_gamma(y, shape, rate):
    return shape * log(rate) - loggamma(shape) + (shape - 1) * log(y) - rate * y


def log_dirichlet(shares, shapes):
    return loggamma(sum(shapes)) + sum(
        (a - 1) * log(x) - loggamma(a) for x, a in zip(shares, shapes, strict=True)
    )


def log_wishart(df, diagonal):
    """Of the identity, with a scale of the identity times `diagonal`."""
    gammas = log(mpmath.pi) / 2 + loggamma(df / 2) + loggamma((df - 1) / 2)
    return -1 / diagonal - df * log(2 * diagonal) - gammas


HUGE_SHAPES = {
    "Gamma(s, s / 2)": (2, lambda s: log_gamma(2, s, s / 2)),
    "InverseGamma(s, 2 * s)": (2, lambda s: log_gamma(mpf(0.5), s, 2 * s) - log(4)),
    "Beta(s / 4, 3 * s / 4)": (0.25, lambda s: log_dirichlet([0.25, 0.75], [s / 4, 3 * s / 4])),
    "Beta(2, s)": (2.0**-60, lambda s: log_dirichlet([mpf(2) ** -60, 1 - mpf(2) ** -60], [2, s])),
    "Dirichlet(s * [0.25, 0.25, 0.5])": (
        [0.25, 0.25, 0.5],
        lambda s: log_dirichlet([0.25, 0.25, 0.5], [s / 4, s / 4, s / 2]),
    ),
    "Wishart(s + 2, diag([1, 1]) / (s + 2))": (np.eye(2), lambda s: log_wishart(s + 2, 1 / (s + 2))),
    "LKJ(s)": (np.eye(2), lambda s: loggamma(s + 0.5) - loggamma(s) - log(mpmath.pi) / 2),
    "MvStudentT(s, [0, 0], diag([1, 1]))": (
        [1, 0],
        lambda s: -log(2 * mpmath.pi) - (s / 2 + 1) * log(1 + 1 / s),
    ),
}


@pytest.mark.parametrize("distribution", HUGE_SHAPES)
def test_huge_shapes(distribution):
    y, density = HUGE_SHAPES[distribution]
    shape = str(list(np.shape(y))).replace("[]", "")
    model = mhdsl.parse(f"data y{shape}\nc ~ Flat()\ns = exp(c)\ny ~ {distribution}", data={"y": y})
    check(model, lambda c: density(exp(c)), [[-30], [0], [2], [14], [25], [36]], 150)


def test_a_prior_with_a_huge_shape_and_an_unknown_rate():
    model = mhdsl.parse("c ~ Flat()\nx ~ Gamma(1e14, 1e14 * exp(c))")
    check(model, lambda c, u: log_gamma(exp(u), mpf(1e14), 1e14 * exp(c)) + u, [[0, 1e-7]], 100, 1e-6)


def test_a_huge_multinomial():
    counts = [10**14 + 10**7, 10**14 - 10**7, 0]
    text = "data y[3]\nc ~ Flat()\np = inv_logit(c)\ny ~ Multinomial(2e14, [p, 1 - p, 0])"
    density = functools.partial(HUGE_COUNTS["Binomial(2e14, inv_logit(c))"], mpf(counts[0]))
    check(mhdsl.parse(text, data={"y": counts}), density, [[1e-7]], 100, 1e-6)


def test_a_shape_that_underflows():
    model = mhdsl.parse("data y\nc ~ Flat()\ny ~ Gamma(exp(c), 3)", data={"y": 2})
    check(model, lambda c: log_gamma(2, exp(c), 3), [[-800]], 150)


def log_choose(n, k):
    return loggamma(n + 1) - loggamma(k + 1) - loggamma(n - k + 1)


HUGE_COUNTS = {
    "Poisson(1e14 * exp(c))": lambda y, c: y * (log(mpf(1e14)) + c) - 1e14 * exp(c) - loggamma(y + 1),
    "Binomial(2e14, inv_logit(c))": lambda y, c: log_choose(mpf(2e14), y) + y * c + 2e14 * log(sigmoid(-c)),
    "NegativeBinomial(1e14 * exp(c), 5)": lambda y, c: (
        log_choose(y + 4, y) + 5 * log(5 / (5 + 1e14 * exp(c))) - y * log(1 + 5 / (1e14 * exp(c)))
    ),
    "BetaBinomial(2e14, exp(c), 2)": lambda y, c: (
        log_choose(mpf(2e14), y) + log(mpmath.beta(y + exp(c), 2e14 - y + 2) / mpmath.beta(exp(c), 2))
    ),
}


@pytest.mark.parametrize("distribution", HUGE_COUNTS)
def test_huge_counts(distribution):
    counts = [10**14 + 10**7, 10**14 - 2 * 10**7] + [0] * ("Beta" in distribution or "Neg" in distribution)
    model = mhdsl.parse(f"data y[N]\nc ~ Flat()\ny ~ {distribution}", data={"y": counts})
    density = lambda c: sum(HUGE_COUNTS[distribution](mpf(y), c) for y in counts)  # noqa: E731
    check(model, density, [[3e-7], [0.5]], 150, 1e-6)  # log(1e14) is rounded by 4e-15, and the sd is 1e-7


@pytest.mark.parametrize(
    ("distribution", "density"),
    [
        ("Gamma(s, s / m[g])", lambda y, s, m: log_gamma(y, s, s / m)),
        ("InverseGamma(s, s * m[g])", lambda y, s, m: log_gamma(1 / y, s, s * m) - 2 * log(y)),
        ("Beta(s * m[g], s * (1 - m[g]))", lambda y, s, m: log_dirichlet([y, 1 - y], [s * m, s * (1 - m)])),
    ],
)
def test_precise_data_keeps_its_sufficient_statistics(distribution, density):
    groups = np.arange(60) % 2
    y = np.array([0.5, sigmoid(1)], float)[groups] + 1e-6 * np.random.default_rng(1).normal(size=60)
    text = (
        f"data y[N], g[N] in J\nc ~ Flat()\nu[1:J] ~ Flat()\ns = exp(c)\nm = inv_logit(u)\ny ~ {distribution}"
    )
    model = mhdsl.parse(text, data={"y": y, "g": groups + 1})
    assert all(loop.high <= 2 for term in model.pipeline.collapsed.terms for loop in term.rows.loops)

    def total(c, *u):
        return sum(density(mpf(value), exp(c), sigmoid(u[g])) for value, g in zip(y, groups, strict=True))

    check(model, total, [[1, 0.3, 0.2], [26, 1e-6, 1 - 1e-6]], 120)


def test_the_page_keeps_the_textbook_form():
    page = str(ordinal("Phi(z)", LISTED + "\ns ~ Gamma(exp(b), 2)\nq = logpdf(Beta(s, s), 0.3)").derive())
    assert "Γ" in page and "Φ" in page
    assert not any(word in page for word in ("Cancelling", "Stirling", "Remainder"))


@pytest.mark.parametrize(
    "factor",
    [
        "w * logpdf(LogNormal(a, 1), y)",
        "w * (-(log(y) - a)^2 / 2 - log(y) - log(2 * pi) / 2)",
        "w @ logpdf(LogNormal(a, 1), y)",
        "sum(w[i] * logpdf(LogNormal(a, 1), y[i]) for i in 1:N) + 0 * a",
        "(w > 0) * logpdf(LogNormal(a, 1), y) + w * (w > 1) * logpdf(LogNormal(a, 1), y) / 2",
    ],
)
def test_a_weight_of_zero_silences_its_row(factor):
    model = mhdsl.parse(
        f"data y[N], w[N]\na ~ Flat()\nfactor {factor}", data={"y": [-1, 0, 2], "w": [0, 0, 2]}
    )
    check(model, lambda a: 2 * log(mpmath.npdf(log(2), a) / 2), [[0.3]], 100)


def test_a_silenced_row_may_be_missing():
    model = mhdsl.parse("data y[N], w[N]\na ~ Flat()\nfactor w * y * a", data={"y": [np.nan, 3], "w": [0, 2]})
    assert model.log_density([0.5]) == 3
