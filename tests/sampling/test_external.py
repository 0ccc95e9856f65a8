"""Plain Python and Numba log densities."""

import math

import numba
import numpy as np
import pytest

from mhdsl import external
from mhdsl.errors import Error


def gamma(theta):
    return 2 * math.log(theta) - 2 * theta


def test_a_python_density_of_a_positive_number(assert_mean):
    fit = external.sample(gamma, 1.0, "positive", name="theta", seed=1)
    assert fit.ok
    assert_mean(fit["theta"], 1.5)  # 1.0 without the Jacobian
    assert "x = log(theta)" in str(fit.derivation)
    assert "theta" in str(fit.summary())


@pytest.mark.parametrize("compile", [numba.njit, lambda function: function], ids=["numba", "python"])
def test_a_vector_with_every_kind_of_support_and_a_gradient(compile, assert_mean):
    def log_density(x):
        return -0.5 * (x[0] - 3) ** 2 - (x[1] - 5) + 2 * x[2] + math.log(x[3] - 2) + 2 * math.log(4 - x[3])

    def gradient(x):
        return np.array([3 - x[0], -1.0, 2.0, 1 / (x[3] - 2) - 2 / (4 - x[3])])

    support = ["real", (5, math.inf), "negative", (2, 4)]
    fit = external.sample(
        compile(log_density),
        [0, 6, -1, 3],
        support,
        gradient=compile(gradient),
        kernel="hmc",
        draws=2000,
        seed=1,
    )
    assert fit.run.statistics["n_steps"].mean() < 10  # a wrong gradient would force short steps
    assert_mean(fit["x"], [3, 6, -0.5, 2.8])


def test_heavy_tails_are_morphed(assert_mean):
    fit = external.sample(numba.njit(lambda x: -math.log1p(x * x)), 0.0, seed=1, draws=10_000)
    assert fit.run.morph is not None
    assert_mean(np.abs(fit["x"]) > 5, 1 - 2 / math.pi * math.atan(5))


def test_errors_of_arithmetic_reject_and_other_exceptions_are_raised(assert_mean):
    assert_mean(external.sample(gamma, 1.0, seed=1, draws=3000)["x"], 1.5)
    with pytest.raises(KeyError):
        external.sample(lambda x: {True: -x * x}[x < 2], 0.0, seed=1)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((-1.0, "positive"), {}, "inside the support"),
        ((1.0, "postive"), {}, "did you mean `positive`"),
        ((1.0, (2, 0)), {}, "lower bound"),
        (([1.0, 2.0], ["unit"] * 3), {}, "list of 2"),
        ((1.0,), {"draw": 5}, "did you mean `draws`"),
        ((1.0,), {"gradient": lambda x: [1, 2]}, "has the shape"),
    ],
)
def test_mistakes_are_refused(arguments, options, message):
    with pytest.raises(Error, match=message):
        external.sample(gamma, *arguments, **options)
