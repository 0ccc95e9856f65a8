import pickle

import numpy as np
import pytest

import mhdsl

SCHOOLS = """
data y[J], sigma[J]
mu ~ Normal(0, 5)
tau ~ HalfCauchy(5)
theta[1:J] ~ Normal(mu, tau)
y ~ Normal(theta, sigma)
gap = theta[1] - theta[2]
grid[i, j] = theta[i] * j for i in 1:J, j in 1:50
"""
DATA = {"y": [28, 8, -3], "sigma": [15, 10, 16]}


@pytest.fixture(scope="module")
def model():
    return mhdsl.parse(SCHOOLS, DATA)


def test_coordinates_follow_the_statements(model):
    assert model.dimension == 5
    values = model.constrain([1, 2, 3, 4, 5])
    assert (values["mu"], values["tau"], values["theta"].tolist()) == (1, np.exp(2), [3, 4, 5])
    np.testing.assert_allclose(model.unconstrain(values), [1, 2, 3, 4, 5])


@pytest.mark.parametrize(
    "text",
    [
        "p[1:4] ~ Dirichlet([1, 2, 3, 4])",
        "c[1:3] ~ Normal(0, 1) in (-1, 2) ordered",
        "a[1:4] ~ Normal(0, 1) sum_to_zero",
        "R[1:3, 1:3] ~ LKJ(2)",
        "S[1:2, 1:2] ~ Wishart(4, [[1, 0], [0, 1]])",
        "a ~ Beta(2, 2)\nb ~ Flat() in (0, 1 - a)",
        "a[1] = 0\na[2:3] ~ Exponential(1)",
    ],
)
def test_round_trips(text):
    model = mhdsl.parse(text)
    position = np.random.default_rng(0).normal(size=model.dimension)
    np.testing.assert_allclose(model.unconstrain(model.constrain(position)), position)


@pytest.mark.parametrize(
    ("text", "values", "words"),
    [
        ("x ~ Gamma(3, 2)", {"x": -1}, "not inside its support"),
        ("x ~ Gamma(3, 2) via identity", {"x": -1}, "not inside its support"),
        ("x[1:2] ~ Dirichlet([1, 1])", {"x": [0.5, 0.7]}, "not inside its support"),
        ("x ~ Poisson(3)", {"x": 1.5}, "not inside its support"),
        ("theta ~ Gamma(3, 2)", {"thetta": 1}, "did you mean `theta`"),
        ("x ~ Gamma(3, 2)", {}, "no value"),
        ("x[1:2] ~ Gamma(3, 2)", {"x": [1, 2, 3]}, "shape"),
    ],
)
def test_bad_values(text, values, words):
    with pytest.raises(mhdsl.Error, match=words):
        mhdsl.parse(text).unconstrain(values)


def test_bad_calls(model):
    with pytest.raises(mhdsl.Error, match="5 numbers"):
        model.log_density([0, 0])
    with pytest.raises(mhdsl.Error, match="did you mean `thin`"):
        model.sample(thinn=2)
    with pytest.raises(mhdsl.DataError, match=r"(?s)`y`, `sigma`.*--data"):
        mhdsl.parse(SCHOOLS).sample()


def test_named_expressions_agree_with_the_parameters(model):
    fit = model.sample(seed=1, draws=200, progress=False)
    theta = fit["theta"]
    np.testing.assert_allclose(fit["gap"], theta[..., 0] - theta[..., 1], atol=1e-12)
    np.testing.assert_allclose(fit["grid"], theta[..., None] * np.arange(1, 51))


def test_initial_values_are_on_the_users_scale(model):
    initial = {"tau": 0.5, "theta": [7, 8, 9]}
    fit = model.sample(seed=1, draws=1, warmup=0, kernel="rwm", scale=1e-9, initial=initial, progress=False)
    np.testing.assert_allclose(fit["theta"][:, 0], [[7, 8, 9]] * 4, 1e-6)
    np.testing.assert_allclose(fit["tau"], 0.5, 1e-6)


def test_only_the_gaps_in_data_are_summarised():
    text = "data x[N], y[N]\nx ~ Normal(0, 1)\ny ~ Normal(x, 1)"
    fit = mhdsl.parse(text, {"x": [1, None, 3], "y": [0, 2, 0]}).sample(seed=1, progress=False)
    assert fit.parameters == ("x_imputed",)
    assert "x_imputed[2]" in str(fit.summary())
    np.testing.assert_array_equal(fit["x"][..., 1], fit["x_imputed"][..., 0])
    assert np.all(fit["x"][..., ::2] == [1, 3])


def test_models_and_fits_pickle(model):
    fit = model.sample(seed=1, draws=50, progress=False)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fit))["grid"], fit["grid"])
    assert pickle.loads(pickle.dumps(model)).log_density(np.ones(5)) == model.log_density(np.ones(5))


@pytest.mark.parametrize(
    ("statement", "words"),
    [("y ~ Normal(0, -1 - x^2)", "sd of Normal must be positive"), ("factor log(y - 2 - x^2)", "undefined")],
)
def test_no_finite_start_names_the_statement(statement, words):
    with pytest.raises(mhdsl.ModelError, match=rf"3:\d: .*{words}"):
        mhdsl.parse(f"data y\nx ~ Normal(0, 1)\n{statement}", {"y": 1}).sample(seed=1, progress=False)


def test_check_describes_the_model(model):
    assert "5 coordinates" in model.check()
    assert "theta[J]" in mhdsl.parse(SCHOOLS).check()
