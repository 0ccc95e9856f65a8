"""Seeded data, in Stan's layout, for the posteriors that posteriordb has none for."""

import numpy as np
from scipy.special import expit, softmax


def _design(generator, rows, columns):
    """Correlated predictors, and a linear predictor from them."""
    X = generator.normal(size=(rows, columns)) + 0.5 * generator.normal(size=(rows, 1))
    return {"N": rows, "K": columns, "X": X}, X @ np.linspace(-0.6, 0.8, columns)


def survival(generator):
    data, eta = _design(generator, 1000, 5)
    failure, lost = np.exp(1 + eta) * generator.weibull(1.5, len(eta)), generator.exponential(7, len(eta))
    return data | {"time": np.minimum(failure, lost), "event": (failure < lost) * 1}


def ordinal(generator):
    data, eta = _design(generator, 1000, 5)
    return data | {"C": 5, "y": 1 + np.searchsorted([-2, -0.5, 0.5, 2], generator.logistic(eta))}


def robust(generator):
    data, eta = _design(generator, 500, 4)
    return data | {"y": 2 + eta + 0.7 * generator.standard_t(4, len(eta))}


def classes(generator):
    data, _ = _design(generator, 500, 5)
    chances = softmax(data["X"] @ generator.normal(0, 0.5, (5, 4)), axis=1)
    return data | {"C": 4, "y": 1 + generator.multinomial(1, chances).argmax(1)}


def negbin(generator, rows=1500, sites=40, days=25):
    site, day, x = (
        generator.integers(sites, size=rows),
        generator.integers(days, size=rows),
        generator.normal(size=rows),
    )
    mean = np.exp(1.5 + 0.4 * x + generator.normal(0, 0.6, sites)[site] + generator.normal(0, 0.3, days)[day])
    y = generator.negative_binomial(4, 4 / (4 + mean))
    return {"N": rows, "S": sites, "D": days, "site": site + 1, "day": day + 1, "x": x, "y": y}


def volatility(generator, length=500):
    h = np.zeros(length)
    for t in range(1, length):
        h[t] = generator.normal(0.95 * h[t - 1], 0.25)
    return {"T": length, "y": generator.normal(0, np.exp((h - 1) / 2))}


def large_logistic(generator):
    data, eta = _design(generator, 10**6, 5)
    return data | {"y": generator.binomial(1, expit(eta - 0.5))}


def many_groups(generator, rows=10**5, groups=10**4):
    group, x = generator.integers(groups, size=rows), generator.normal(size=rows)
    y = generator.normal(generator.normal(1, 1, groups)[group] + 0.5 * x, 1)
    return {"N": rows, "J": groups, "group": group + 1, "x": x, "y": y}


def regression(generator, rows):
    data, eta = _design(generator, rows, 10)
    return data | {"y": generator.normal(eta, 1)}


SIMULATORS = {
    simulator.__name__: simulator
    for simulator in (survival, ordinal, robust, negbin, volatility, large_logistic, many_groups)
} | {"softmax": classes}
