"""The first models of `benchmarks/exact.py`, whose answers are exact."""

import runpy
from pathlib import Path

import numpy as np

import mhdsl

GENERATOR = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "exact.py"))
SEEDS = range(16)


def test_generated_models_are_ok_and_right():
    scores = {}
    for seed in SEEDS:
        text, data, exact = GENERATOR["compose"](seed)
        fit = mhdsl.parse(text, data).sample(seed=seed, progress=False)
        assert fit.ok, (seed, fit.problems)
        scores |= {(seed, expression): z for expression, z in GENERATOR["z_scores"](fit, exact).items()}
    assert not {answer: z for answer, z in scores.items() if not abs(z) <= GENERATOR["LARGEST_Z"]}
    assert 0.6 < np.sqrt(np.mean(np.square(list(scores.values())))) < 1.4


def test_counts_cross_their_ridge_together():
    """One at a time, they give about 20 effective draws in a run of this length."""
    generator = np.random.default_rng(1)
    y = generator.binomial(generator.poisson(8, (20, 1)), 0.3, (20, 3))
    text = """data y[S, V]
    rate ~ Exponential(0.05)
    p ~ Beta(1, 1)
    n[1:S] ~ Poisson(rate)
    y[i, j] ~ Binomial(n[i], p) for i in 1:S, j in 1:V"""
    for seed in range(3):
        fit = mhdsl.parse(text, {"y": y}).sample(draws=8000, seed=seed, progress=False)
        assert fit.summary()["rate"]["ess_bulk"] > 200
