"""Two variances that can stand in for each other, so that a few percent of the mass is in a narrow arm."""

from dataclasses import replace

import numpy as np
import pytest

import mhdsl
from mhdsl.results.diagnostics import estimate
from mhdsl.sampling.run import Options
from mhdsl.sampling.runner import sample

# A smoothed periodogram of an autoregression seen with noise.
TEXT = """data power[K], c[K]
noise ~ HalfNormal(1)
shock ~ HalfNormal(1)
phi ~ Uniform(0, 1)
power ~ Gamma(4, 4 / (noise^2 + shock^2 / (1 + phi^2 - 2 * phi * c)))"""
COSINES = np.cos(np.pi * (np.arange(80) + 0.5) / 80)


def spectrum(noise, shock, phi, c):
    return noise**2 + shock**2 / (1 + phi**2 - 2 * phi * c)


def exact_mean_of_noise(power):
    middles = (np.arange(70) + 0.5) / 70
    noise, shock, phi = np.meshgrid(0.5 * middles, 0.6 * middles, middles, indexing="ij", sparse=True)
    level = -(noise**2 + shock**2) / 2
    for value, c in zip(power, COSINES, strict=True):
        mean = spectrum(noise, shock, phi, c)
        level = level - 4 * (np.log(mean) + value / mean)
    weights = np.exp(level - level.max())
    return (weights * noise).sum() / weights.sum()


@pytest.mark.parametrize("cost", [None, 3e5], ids=["cheap", "costly"])
def test_the_errors_are_as_small_as_they_are_said_to_be(cost):
    errors, steps = [], []
    for case in range(8):
        power = np.random.default_rng(case).gamma(4, spectrum(0.3, 0.22, 0.7, COSINES) / 4)
        target, exact = mhdsl.parse(TEXT, {"power": power, "c": COSINES}).target, exact_mean_of_noise(power)
        target = replace(target, cost=cost or target.cost, value_share=0.3)
        for seed in range(5):
            run = sample(target, Options(seed=seed, draws=1000))
            found = estimate(np.exp(run.positions[..., :1]))
            errors.append((found.mean[0] - exact) / found.mcse[0])
            steps.append(run.statistics["n_steps"].mean())
    assert np.mean(np.square(errors)) < 1 + 4 * np.sqrt(2 / len(errors))
    assert cost is None or max(steps) < 6
