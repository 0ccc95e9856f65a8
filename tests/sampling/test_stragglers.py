"""Two predictors that are the same, so that a sparse prior must take each of them half of the time."""

import numpy as np

import mhdsl
from mhdsl.sampling import tuning
from mhdsl.sampling.adapt.stragglers import NOTE

TEXT = """data y[N], X[N, P]
reach[1:P] ~ HalfCauchy(1)
b[1:P] ~ Normal(0, 0.002 * reach / sqrt(1 + (0.002 * reach / 3)^2))
y ~ Bernoulli(inv_logit(X @ b))"""


def test_rivals_take_turns(assert_mean, monkeypatch):
    generator = np.random.default_rng(0)
    X = generator.normal(size=(60, 150))
    X[:, 1] = X[:, 0]
    model = mhdsl.parse(TEXT, {"y": generator.logistic(size=60) < 4 * X[:, 0], "X": X})
    fits = [model.sample(seed=seed, draws=1000, progress=False) for seed in range(4)]
    hastened = [fit for fit in fits if NOTE in fit.notes]
    b = np.concatenate([fit["b"] for fit in hastened])
    assert_mean(b[..., 0] > b[..., 1], 0.5)

    monkeypatch.setattr(tuning, "MOST_STRAGGLERS", 0)
    plain = [model.sample(seed=fit.seed, draws=1000, progress=False) for fit in hastened]
    sizes = [np.mean([fit.estimates("b").ess_bulk[:2] for fit in each]) for each in (hastened, plain)]
    assert sizes[0] > 2 * sizes[1]
