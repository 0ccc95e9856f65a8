import numpy as np
import pytest

import mhdsl
from mhdsl.analysis.convexity import is_log_concave

DATA = {"X": [[1, -2], [1, 0.5], [1, 3]], "y": [1, 0, 1], "w": [1, -1, 2]}
REGRESSION = "data X[N, K], y[N], w[N]\nb[1:K] ~ Normal(0, 1)\n"


def model_of(text):
    return mhdsl.parse(text, data=DATA if text.startswith("data") else None)


@pytest.mark.parametrize(
    "text",
    [
        "t ~ Gamma(0.1, 2)",
        "t ~ Beta(0.5, 0.5)",
        "t ~ HalfCauchy(1)",
        "t ~ Gamma(3, 2) via identity",
        "x ~ SkewNormal(0, 1, 3)",
        "x[1:2] ~ MvNormal(0, [[2, 1], [1, 2]])",
        "p[1:3] ~ Dirichlet([1, 2, 3])",
        "x[1] ~ Laplace(0, 1)\nx[t] ~ Normal(x[t-1], 1) for t in 2:4",
        REGRESSION + "y ~ Bernoulli(inv_logit(X @ b))",
        REGRESSION + "y ~ Bernoulli(Phi(X @ b))",
        REGRESSION + "y ~ Poisson(w^2 * exp(X @ b))",
        REGRESSION + "c = y + 1\nc[i] ~ Categorical(softmax([0, X[i, :] @ b, b[1]])) for i in 1:N",
    ],
)
def test_a_proof_is_found_and_no_chord_contradicts_it(text):
    model = model_of(text)
    assert is_log_concave(model.joint)
    for a, b in 3 * np.random.default_rng(0).standard_normal((100, 2, model.dimension)):
        assert 2 * model.log_density((a + b) / 2) >= model.log_density(a) + model.log_density(b) - 1e-9


@pytest.mark.parametrize(
    "text",
    [
        "x ~ StudentT(30, 0, 1)",
        "x ~ Normal(5, 1) positive",
        "x ~ LogDensity(-(x^2 - 1)^2)",
        "x ~ LogDensity(-sqrt(abs(x)))",
        "x ~ Normal(0, 1)\nfactor where(abs(x) > 1, 0, -inf)",
        "x ~ Mixture([0.5, 0.5], Normal(-3, 1), Normal(3, 1))",
        "v ~ Normal(0, 3)\nx ~ Normal(0, exp(v / 2))",
        "k ~ Poisson(3)",
        REGRESSION + "factor -9 * w * softplus(X @ b)",
        REGRESSION + "y ~ Normal(b[1] * b[2], 0.1)",
    ],
)
def test_densities_that_are_not_log_concave(text):
    assert not is_log_concave(model_of(text).joint)
