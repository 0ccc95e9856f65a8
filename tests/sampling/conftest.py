"""Hand-written targets with known answers, so that the samplers are tested without the compiler."""

import functools
import math
from dataclasses import replace

import numba
import numpy as np
import pytest

from mhdsl.machine.building import DENSITY_SIGNATURE
from mhdsl.results.diagnostics import estimate
from mhdsl.sampling.target import Proposal, Target

NORMAL, SKEWED, FUNNEL, STUDENT, MIXTURE, SEPARABLE, BOXED, COUNTS, SWITCH, GROUPS = range(10)


@numba.njit(error_model="numpy")
def _continuous(kind, x, gradient, data):
    n, total = len(x), 0.0
    if kind == NORMAL:  # data: the mean, then the precision matrix
        for i in range(n):
            gradient[i] = 0.0
            for j in range(n):
                gradient[i] -= data[n + i * n + j] * (x[j] - data[j])
            total += 0.5 * gradient[i] * (x[i] - data[i])
    elif kind == SKEWED:  # exp(x0) ~ Gamma(1.5), and x1 ~ Normal(x0, 1/2)
        gradient[1] = 4 * (x[0] - x[1])
        gradient[0] = 1.5 - math.exp(x[0]) - gradient[1]
        total = 1.5 * x[0] - math.exp(x[0]) - 2 * (x[0] - x[1]) ** 2
    elif kind == FUNNEL:  # x0 ~ Normal(0, data), and the others have the variance exp(x0)
        total, gradient[0] = -0.5 * (x[0] / data[0]) ** 2, -x[0] / data[0] ** 2
        for i in range(1, n):
            gradient[i] = -x[i] * math.exp(-x[0])
            total += 0.5 * (gradient[i] * x[i] - x[0])
            gradient[0] -= 0.5 * (gradient[i] * x[i] + 1)
    elif kind == STUDENT:
        df, squares = data[0], 0.0
        for i in range(n):
            squares += x[i] ** 2
        for i in range(n):
            gradient[i] = -(df + n) * x[i] / (df + squares)
        total = math.lgamma((df + n) / 2) - math.lgamma(df / 2) - n / 2 * math.log(df * math.pi)
        total -= (df + n) / 2 * math.log1p(squares / df)
    elif kind == MIXTURE:  # data: the first's weight, and the second's mean and sd in every coordinate
        first, second = math.log(data[0]), math.log(1 - data[0]) - n * math.log(data[2])
        for i in range(n):
            first -= 0.5 * x[i] ** 2
            second -= 0.5 * ((x[i] - data[1]) / data[2]) ** 2
        total = np.logaddexp(first, second)
        for i in range(n):
            gradient[i] = -math.exp(first - total) * x[i]
            gradient[i] -= math.exp(second - total) * (x[i] - data[1]) / data[2] ** 2
    elif kind == SEPARABLE:  # a logistic likelihood that a flat prior leaves improper
        total, gradient[0] = -2 * np.logaddexp(0.0, -x[0]), 2 / (1 + math.exp(x[0]))
    elif kind == BOXED:  # Exponential(1), with the data's value outside its support
        total, gradient[0] = -x[0] if x[0] > 0 else data[0], -1.0
    return total


@numba.njit(error_model="numpy")
def _mixed(kind, x, gradient, data, settings):
    n, total = len(x), 0.0
    if kind == COUNTS:  # Poisson(data), then categories 1 and 4 with the odds 1:3, then Bernoulli(0.2)s
        if x[0] < 0 or (x[1] != 1 and x[1] != 4):
            return -math.inf
        total = x[0] * math.log(data[0]) - math.lgamma(x[0] + 1) + (math.log(3.0) if x[1] == 4 else 0.0)
        for i in range(2, n):
            total += x[i] * math.log(0.25) if x[i] == 0 or x[i] == 1 else -math.inf
    elif kind == SWITCH:  # x1 ~ Bernoulli(0.75), and x0 ~ Normal(data x1, 1)
        gradient[0], gradient[1] = data[0] * x[1] - x[0], 0.0
        total = x[1] * math.log(3.0) - 0.5 * gradient[0] ** 2 if x[1] == 0 or x[1] == 1 else -math.inf
    elif kind == GROUPS:  # x + settings is standard normal
        for i in range(n):
            gradient[i] = -(x[i] + settings[0])
            total -= 0.5 * gradient[i] ** 2
    return total


@functools.cache
def _compiled():
    @numba.cfunc(DENSITY_SIGNATURE, error_model="numpy")
    def density(position, gradient, data, settings, scratch, mode):
        kind, n = int(data[0]), int(data[1])
        x, out, constants = (
            numba.carray(position, n),
            numba.carray(gradient, n),
            numba.carray(data, 2 + n + n * n + 3)[2:],
        )
        for i in range(n):
            scratch[i] = 2 * x[i]
        return (
            _continuous(kind, x, out, constants)
            if kind < COUNTS
            else _mixed(kind, x, out, constants, settings)
        )

    @numba.cfunc(DENSITY_SIGNATURE, error_model="numpy")
    def drift(position, candidate, data, settings, scratch, mode):
        """x0' ~ Logistic(x0 + 1/2, 1)."""
        noise = math.log(candidate[0] / (1 - candidate[0]))
        candidate[0] = position[0] + 0.5 + noise
        return 2 * (math.log(math.cosh(noise / 2)) - math.log(math.cosh((noise + 1) / 2)))

    return density, drift


class Targets:
    """Each has `starts` that are exact draws, where it is proper."""

    def __init__(self):
        self.random = np.random.default_rng(0)

    @staticmethod
    def _target(kind, data, starts, integers=0):
        size = starts.shape[1]
        data = np.concatenate(([kind, size], data), dtype=float)
        return Target(_compiled()[0], size - integers, data, np.zeros(1), size, starts, integers)

    def normal(self, mean, covariance, count=32):
        starts = mean + self.random.normal(size=(count, len(mean))) @ np.linalg.cholesky(covariance).T
        return self._target(NORMAL, np.r_[mean, np.linalg.inv(covariance).ravel()], starts)

    def skewed(self, count=32):
        first = np.log(self.random.gamma(1.5, size=count))
        return self._target(SKEWED, [], np.c_[first, self.random.normal(first, 0.5)])

    def skewed_with_proposal(self, count=32):
        return replace(self.skewed(count), proposals=(Proposal("x0", _compiled()[1], np.array([0])),))

    def funnel(self, sd, size, count=32):
        first = self.random.normal(0, sd, (count, 1))
        rest = self.random.normal(size=(count, size - 1)) * np.exp(first / 2)
        return self._target(FUNNEL, [sd], np.c_[first, rest])

    def student(self, df, size, count=32):
        starts = self.random.normal(size=(count, size)) / np.sqrt(self.random.chisquare(df, (count, 1)) / df)
        return self._target(STUDENT, [df], starts)

    def mixture(self, weight, mean, sd, size, count=32):
        noise = self.random.normal(size=(count, size))
        starts = np.where(self.random.random((count, 1)) < weight, noise, mean + sd * noise)
        return self._target(MIXTURE, [weight, mean, sd], starts)

    def separable(self):
        return self._target(SEPARABLE, [], self.random.normal(size=(32, 1)))

    def exponential(self, outside=-math.inf):
        return replace(
            self._target(BOXED, [outside], self.random.exponential(size=(32, 1))), has_hard_constraints=True
        )

    def counts(self, rate, indicators, count=32):
        random = self.random
        columns = (
            random.poisson(rate, count),
            random.choice([1, 4, 4, 4], count),
            random.random((count, indicators)) < 0.2,
        )
        return self._target(COUNTS, [rate], np.column_stack(columns).astype(float), 2 + indicators)

    def switch(self, gap, count=32):
        on = self.random.random(count) < 0.75
        return self._target(SWITCH, [gap], np.c_[self.random.normal(gap * on), on], 1)

    def shifted(self, size):
        return self._target(GROUPS, [], self.random.normal(size=(32, size)))


@pytest.fixture
def targets():
    return Targets()


@pytest.fixture(scope="session")
def assert_mean():
    """Checks the means of (chains, draws, ...) to five Monte Carlo errors, which must be small."""

    def check(draws, expected, fewest=400):
        draws = np.asarray(draws, float)
        estimates = estimate(draws)
        assert (estimates.mcse < estimates.sd / math.sqrt(fewest)).all(), "too few effective draws"
        assert (np.abs(estimates.mean - np.ravel(expected)) < 5 * estimates.mcse).all(), estimates.mean

    return check
