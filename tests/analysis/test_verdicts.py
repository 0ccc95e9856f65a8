"""Verdicts against tails that were worked out by hand."""

from pathlib import Path

import numpy as np
import pytest

import mhdsl
from mhdsl.analysis.tails import cones
from mhdsl.analysis.tails.analysis import impropriety

SUPER, EXPONENTIAL, SUB = "super-exponential", "exponential", "sub-exponential"
EXAMPLES = Path(__file__).parents[2] / "examples" / "tails"
PLANE = "x ~ Flat()\ny ~ Flat()\nfactor "
X = np.column_stack((np.ones(8), [-3, -2, -1, -0.5, 0.5, 1, 2, 3]))
MIXED, SEPARATED, COUNTS = [0, 1, 0, 0, 1, 1, 0, 1], [0, 0, 0, 0, 1, 1, 1, 1], [1, 2, 1, 3, 1, 2, 3, 3]


def regression(prior, likelihood, y, design=X):
    return mhdsl.parse(
        f"data X[N, K], y[N]\nb[1:K] ~ {prior}\ny ~ {likelihood}", data={"X": design, "y": y}
    ).tails()


def maps_of(tails):
    return (False, False) if tails.morph is None else (tails.morph.is_polynomial, tails.morph.is_exponential)


def assert_proved(tails, kind):
    assert (tails.kind, tails.proved, tails.numerical) == (kind, True, False)
    assert maps_of(tails) == (kind != SUPER, kind == SUB)


@pytest.mark.parametrize(
    ("text", "kind", "finding"),
    [
        ("x ~ Normal(0, 1)", SUPER, "-∞"),
        ("x ~ LogNormal(0, 1)", SUPER, "-∞"),
        ("x ~ SkewNormal(0, 1, 2)", SUPER, "-∞"),
        ("x ~ Beta(3, 2) via probit", SUPER, "-∞"),
        ("x ~ LogDensity(x^2 - x^4)", SUPER, "-∞"),
        ("x ~ LogDensity(-abs(x)^1.5)", SUPER, "-∞"),
        ("x ~ Density(exp(-x^2) * (2 + sin(x)))", SUPER, "-∞"),
        ("z ~ Bernoulli(0.3)\nx ~ Normal(3 * z, 1)", SUPER, "-∞"),
        ("theta ~ Gamma(3, 2)", EXPONENTIAL, "tends to -3."),
        ("x ~ Gamma(3, 2) via softplus", EXPONENTIAL, "tends to -2."),
        ("x ~ Beta(0.5, 0.25)", EXPONENTIAL, "tends to -0.25."),
        ("x ~ HalfCauchy(2)", EXPONENTIAL, "tends to -1."),
        ("x ~ Pareto(1, 3)", EXPONENTIAL, "tends to -3."),
        ("x ~ LogDensity(-sqrt(1 + 4 * x^2))", EXPONENTIAL, "tends to -2."),
        ("x ~ StudentT(3, 0, 1)", SUB, "|x|^-4."),
        ("x ~ Density(1 / (1 + x + x^2))", SUB, "|x|^-2."),
        ("x ~ Mixture([0.99, 0.01], Normal(0, 1), Cauchy(3, 1))", SUB, "|x|^-2."),
        ("t ~ Gamma(3, 2) via t - 1/t", SUB, "|x|^-4."),
        ("x ~ LogDensity(-(1 + x^2)^(1/4))", SUB, "faster than any power"),
        ("x ~ LogDensity(-log(1 + x^2)^2)", SUB, "faster than any power"),
        ("x[1:3] ~ MvNormal(0, precision=[[2, 1, 0], [1, 2, 0], [0, 0, 1]])", SUPER, "curvature"),
        ("x[1:4] ~ Normal(0, 1) sum_to_zero", SUPER, "concave"),
        (PLANE + "3 * x * y - x^4 - y^4", SUPER, "cone"),
        (PLANE + "-(sqrt(1 + x^2 + y^2) - 3)^2", SUPER, "ellipsoids"),
        (PLANE + "log(exp(-x^2 - 9 * y^2) + exp(-9 * x^2 - y^2))", SUPER, "curvature"),
        (PLANE + "-sqrt(1 + x^2 + 2 * y^2)", EXPONENTIAL, "ellipsoids"),
        ("p[1:3] ~ Dirichlet([1, 0.2, 3])", EXPONENTIAL, "bounded"),
        ("a ~ Beta(0.5, 0.5)\nb ~ Beta(2, 3)", EXPONENTIAL, "bounded"),
        ("a ~ Gamma(0.001, 1)\nb ~ Gamma(100000, 1)", EXPONENTIAL, "cone"),
        ("x[1:2] ~ Flat()\nfactor -3 * log(1 + (x - 1) @ solve([[2, 1], [1, 1]], x - 1))", SUB, "|x|^-6."),
    ],
)
def test_proved_tails(text, kind, finding):
    tails = mhdsl.parse(text).tails()
    assert_proved(tails, kind)
    assert finding in tails.reason


@pytest.mark.parametrize(
    ("prior", "likelihood", "y", "kind"),
    [
        ("Flat()", "Bernoulli(inv_logit(X @ b))", MIXED, EXPONENTIAL),
        ("Cauchy(0, 1)", "Bernoulli(inv_logit(X @ b))", MIXED, EXPONENTIAL),
        ("Normal(0, 9)", "Bernoulli(inv_logit(X @ b))", SEPARATED, SUPER),
        ("Flat()", "Bernoulli(Phi(X @ b))", MIXED, SUPER),
        ("Flat()", "NegativeBinomial(exp(X @ b), 3)", COUNTS, EXPONENTIAL),
        ("Normal(0, 9)", "Poisson(exp(X @ b))", COUNTS, SUPER),
        ("Cauchy(0, 1)", "Normal(X @ b, 1)", COUNTS, SUPER),
        ("Normal(0, 9)", "StudentT(3, X @ b, 1)", COUNTS, SUPER),
    ],
)
def test_regressions(prior, likelihood, y, kind):
    assert_proved(regression(prior, likelihood, y), kind)
    assert_proved(regression(prior, likelihood, y, X * [1e-6, 1e7]), kind)


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.mh")), ids=lambda path: path.stem)
def test_each_example_has_the_verdict_that_it_states(path):
    data = [other for other in EXAMPLES.glob(f"{path.stem}.*") if other != path]
    stated = path.read_text(encoding="utf-8").removeprefix("# Tails: ").partition(",")[0]
    assert_proved(mhdsl.load(path, data=data or None).tails(), stated)


def test_the_data_decide_whether_a_flat_prior_is_proper():
    logistic = "Bernoulli(inv_logit(X @ b))"
    tied = np.vstack((X, [1, 0], [1, 0]))
    for tails in (
        regression("Flat()", logistic, SEPARATED),
        regression("Flat()", logistic, [*SEPARATED, 0, 1], tied),
        regression("Flat()", logistic, MIXED, X[:, [0, 1, 1]]),
        regression("Flat()", "Bernoulli(Phi(X @ b))", SEPARATED),
        regression("Flat()", "Poisson(exp(X @ b))", [0] * 7 + [4]),
    ):
        assert tails.improper
        assert not tails.proved
    heavy = regression("Cauchy(0, 1)", logistic, SEPARATED)
    assert (heavy.kind, heavy.improper, heavy.proved) == (SUB, False, False)


def test_propriety_agrees_with_the_overlap_of_the_two_classes():
    generator = np.random.default_rng(0)
    for _ in range(25):
        x, y = generator.integers(-3, 4, 5), generator.integers(0, 2, 5)
        overlaps = all(x[y == k].max(initial=-9) > x[y != k].min(initial=9) for k in (0, 1))
        tails = regression("Flat()", "Bernoulli(inv_logit(X @ b))", y, np.column_stack((np.ones(5), x)))
        assert (tails.proved, tails.improper) == (overlaps, not overlaps)


@pytest.mark.parametrize(("baseline", "columns", "is_proper"), [("[0], ", 2, True), ("", 3, False)])
def test_a_softmax_needs_a_baseline(baseline, columns, is_proper):
    text = f"""data X[N, K], y[N]
    B[1:K, 1:{columns}] ~ Flat()
    y[i] ~ Categorical(softmax(concat({baseline}X[i, :] @ B))) for i in 1:N"""
    tails = mhdsl.parse(text, data={"X": X, "y": COUNTS}).tails()
    assert (tails.proved, tails.improper) == (is_proper, not is_proper)


@pytest.mark.parametrize(
    "text", ["x ~ Density(1 / sqrt(1 + x^2))", "x ~ LogDensity(-softplus(x))", PLANE + "-log(1 + x^2 + y^2)"]
)
def test_improper_densities(text):
    tails = mhdsl.parse(text).tails()
    assert (tails.improper, tails.proved, tails.morph) == (True, False, None)


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("x[1:2] ~ StudentT(3, 0, 1)", SUB),
        ("x ~ Normal(0, 1)\ny ~ Cauchy(0, 1)", SUB),
        ("x ~ Gamma(3, 2) via identity", EXPONENTIAL),
        ("x ~ Density(x^2 * exp(-x^2))", SUPER),
        ("k ~ Poisson(3)", "unknown"),
        ("data y[N]\nm ~ Flat()\ny ~ Cauchy(m, 1)", "unknown"),
    ],
)
def test_what_the_theorems_do_not_cover(text, kind):
    tails = mhdsl.parse(text).tails()
    assert (tails.kind, tails.proved, tails.improper, tails.morph) == (kind, False, False, None)


@pytest.mark.parametrize(
    ("text", "theorem", "is_morphed"),
    [
        ("x ~ Laplace(0, 2)", "Cheeger", False),
        ("x ~ LogDensity(-x^2 - abs(x))", "Cheeger", False),
        ("x ~ Mixture([0.5, 0.5], Laplace(-3, 1), Laplace(3, 1))", None, True),
        ("x ~ Density(1 / (1 + abs(x))^3)", None, True),
        ("x ~ LogDensity(-x^2 + (x > 1))", None, False),
        (PLANE + "-(sqrt(x^2 + y^2) - 3)^2", None, False),
        ("x ~ StudentT(3, 0, 1)", "Theorems 3 and 5,", True),
        ("x ~ LogDensity(-(1 + x^2)^(1/4))", "Theorem 3,", True),  # its slope is not O(1/x)
    ],
)
def test_only_theorems_whose_hypotheses_hold_are_cited(text, theorem, is_morphed):
    tails = mhdsl.parse(text).tails()
    assert theorem in tails.theorem if theorem else not tails.proved
    assert (tails.morph is not None) == is_morphed


@pytest.mark.parametrize(
    "design",
    [
        np.column_stack((np.ones(8), 1.7e12 + 20 * np.arange(8))),
        np.vander(1.7e12 + 6e4 * np.arange(8), 3),
        *(np.vander(2000.0 + 3 * np.arange(8), columns) for columns in range(2, 9)),
    ],
)
def test_a_design_of_full_rank_is_not_called_improper(design):
    assert not regression("Flat()", "Normal(X @ b, 1)", COUNTS, design).improper
    assert not regression("Flat()", "Poisson(exp(X @ b))", COUNTS, design).improper
    assert not regression("Flat()", "Bernoulli(inv_logit(X @ b))", MIXED, design[:, -2:]).improper


def test_columns_that_are_collinear_to_rounding_are_improper():
    assert regression("Flat()", "Normal(X @ b, 0.3)", COUNTS, np.column_stack((X, X @ [32, 1.8]))).improper


@pytest.mark.parametrize("rows", [3, 30])
@pytest.mark.parametrize("mean", ["Flat()", "Normal(0, 1)", "Normal(0, 10)"])
@pytest.mark.parametrize("sd", ["HalfNormal(1)", "LogNormal(0, 1)"])
def test_an_unknown_mean_and_sd_are_not_super_exponential(rows, mean, sd):
    text = f"data y[N]\nm ~ {mean}\ns ~ {sd}\ny ~ Normal(m, s)"
    assert mhdsl.parse(text, data={"y": np.linspace(-1, 2, rows)}).tails().kind == "unknown"


MIXTURE = "data y[N]\nm ~ Flat()\ny ~ Mixture([0.5, 0.5], Normal(m, s), Normal(0, 1))\n"


@pytest.mark.parametrize(
    ("text", "is_improper"),
    [
        (MIXTURE + "s = 1", True),
        (MIXTURE + "s ~ LogNormal(0, 1)\nother[1:30] ~ Laplace(0, 1)\nk ~ Poisson(3)", True),
        ("data y[N]\nm[1:2] ~ Flat()\nz[1:N] ~ Categorical([0.5, 0.5])\ny ~ Normal(m[z], 1)", True),
        ("data y[N]\ns ~ Exponential(1)\ny ~ Mixture([0.5, 0.5], Normal(0.1, s), Normal(0, 9))", True),
        ("data y[N]\nlog(t) ~ Flat()\nraw[1:N] ~ Normal(0, 1)\ny ~ Normal(t * raw, 1)", True),
        ("data y[N]\nm ~ Flat()\nlog(s) ~ Flat()\ny ~ Normal(m, s)", False),
        # Far from its prior, the peak's shape rounds to 0.
        ("data y[N]\nA ~ Flat()\nm ~ Normal(100, 1)\ny ~ Normal(A * exp(-(m - 100)^2 / 9), 1)", False),
    ],
)
def test_impropriety_along_one_coordinate(text, is_improper):
    model = mhdsl.parse(text, data={"y": [0.1, -0.5, 9, 10, 11, 10.5]})
    assert model.tails().improper == is_improper
    assert bool(impropriety(model.pipeline.textbook)) == is_improper


def test_evidence_is_labelled_and_proves_nothing():
    cauchy = "data y[N]\nm ~ Flat()\nlog(s) ~ Flat()\ny ~ Cauchy(m, s)"
    for model, kind, finding in (
        (mhdsl.parse("v ~ Normal(0, 3)\nx ~ Normal(0, exp(v / 2))"), "unknown", "can be positive"),
        (mhdsl.parse(cauchy, data={"y": [-1.5, 0.2, 0.9, 7, 3.3, -0.4]}), SUB, "distance^-12"),
        (mhdsl.parse("t ~ Gamma(3, 2) via t + log(t)"), EXPONENTIAL, "rate of 2"),
    ):
        tails = model.tails()
        assert (tails.kind, tails.proved, tails.numerical) == (kind, False, True)
        assert "numerical evidence" in str(tails)
        assert finding in tails.reason


def test_curvature_fails_where_a_fast_tail_meets_a_slow_one():
    model = mhdsl.parse("x[1:2] ~ Gamma(1, 1)")
    assert model.tails().curvature is False
    point = np.array([-1e8, np.log(1e8)])
    gradient = model.log_density_and_gradient(point)[1]
    assert abs(point @ gradient) < 1e-6 * np.linalg.norm(point) * np.linalg.norm(gradient)


def test_no_morph_is_advised_where_it_would_stall_the_walk():
    model = mhdsl.parse("x ~ Normal(0, 1)\nt ~ Gamma(2, 1)")
    tails = model.tails()
    assert (tails.kind, tails.proved, tails.morph) == (EXPONENTIAL, True, None)
    morphed, start = model.morphed(mhdsl.Morph(p=3)), np.array([0.0, -1000.0])
    steps = np.random.default_rng(0).standard_normal((500, 2))
    gains = np.array([morphed.log_density(start + step) for step in steps]) - morphed.log_density(start)
    assert np.mean(gains > -5) < 0.02


def test_the_report_shows_every_step():
    tails = mhdsl.parse("x ~ StudentT(3, 0, 1)").tails()
    assert "sub-exponentially light" in str(tails)
    assert tails.theorem in str(tails)
    assert " ".join(tails.steps[-1].split()) in " ".join(str(tails).split())
    assert tails._repr_html_().count("<li>") == len(tails.steps)


def test_a_proof_of_impropriety_fails_a_cached_model_too():
    text, data = MIXTURE + "s = 1\nother[1:3] ~ Normal(0, 1)", {"y": [0.1, -0.5, 9, 10, 11, 10.5]}
    for _ in range(2):
        model = mhdsl.parse(text, data=data)
        assert "improper. As m → +∞" in model.sample(seed=1, progress=False).problems[0]
    assert "pipeline" not in vars(model)


@pytest.mark.parametrize("seed", range(12))
def test_walking_past_the_origin_agrees_with_the_linear_program(seed, monkeypatch):
    """Logistic regressions small enough that about half are separated."""
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(8, 4)) * 10.0 ** rng.integers(-3, 4, 4)
    pieces, walls = [np.stack([np.zeros_like(rows), -rows], axis=1)], np.zeros((0, 4))
    walked = cones.reach(np.zeros(4), pieces, walls)
    monkeypatch.setattr(cones, "MOST_STEPS", 0)
    solved = cones.reach(np.zeros(4), pieces, walls)
    assert (walked == cones.CLEARLY_INSIDE) == (solved > cones.CLEARLY_INSIDE)
