"""Long models, whose like statements share a function."""

import numpy as np
import pytest
from scipy import special, stats

import mhdsl


def chain(levels):
    lines = (f"s{k} ~ Gamma(2, {k / 7})\na{k} ~ Normal(a{k - 1}, s{k})" for k in range(1, levels + 1))
    return mhdsl.parse("\n".join(["a0 ~ Normal(0, 1)", *lines]))


def slopes(function, position):
    steps = 1e-6 * np.eye(len(position))
    return [(function(position + step) - function(position - step)) / 2e-6 for step in steps]


def test_a_long_chain_of_scalars():
    def exact(position):
        a, log_s = position[::2], position[1::2]
        scales = stats.gamma(2, scale=7 / np.arange(1, 41)).logpdf(np.exp(log_s)) + log_s
        return stats.norm.logpdf(a[0]) + scales.sum() + stats.norm(a[:-1], np.exp(log_s)).logpdf(a[1:]).sum()

    model, position = chain(40), np.random.default_rng(0).normal(0, 0.5, 81)
    value, gradient = model.log_density_and_gradient(position)
    assert value == pytest.approx(exact(position), 1e-12)
    assert gradient == pytest.approx(slopes(exact, position), rel=1e-5, abs=1e-6)
    added = chain(80).program.source.count("\n") - model.program.source.count("\n")
    assert added < 30 * 40  # written out, a level takes 150 lines


def test_many_regressions_of_two_lengths():
    random, sizes = np.random.default_rng(1), [20 + k // 10 for k in range(20)]
    xs, ys = [random.normal(size=n) for n in sizes], [random.integers(0, 2, n) for n in sizes]
    data = {f"x{k}": x for k, x in enumerate(xs)} | {f"y{k}": y for k, y in enumerate(ys)}
    lines = (
        f"data x{k}[{n}], y{k}[{n}]\nb{k} ~ Normal({-1e-5 * k:f}, {k + 1})\n"
        f"w{k} = cumsum(b{k} * x{k})\ny{k} ~ Bernoulli(inv_logit(w{k}))"
        for k, n in enumerate(sizes)
    )

    def exact(b):
        rows = (stats.bernoulli.logpmf(ys[k], special.expit(np.cumsum(b[k] * xs[k]))) for k in range(20))
        return stats.norm(-1e-5 * np.arange(20), np.arange(1, 21)).logpdf(b).sum() + sum(map(np.sum, rows))

    model, position = mhdsl.parse("\n".join(lines), data), random.normal(0, 0.5, 20)
    value, gradient = model.log_density_and_gradient(position)
    assert "k0: int" in model.program.source
    assert value == pytest.approx(exact(position), 1e-12)
    assert gradient == pytest.approx(slopes(exact, position), rel=1e-5, abs=1e-6)
