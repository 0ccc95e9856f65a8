"""Compiled densities against SciPy's, with Jacobians and gradients by finite differences."""

import itertools

import numpy as np
import pytest
from scipy import special, stats


def summed(family):
    log_density = getattr(family, "logpdf", None) or family.logpmf
    return lambda *arguments, **named: np.sum(log_density(*arguments, **named))


def truncated(frozen, x, low, high):
    return np.sum(frozen.logpdf(x) - np.log(frozen.cdf(high) - frozen.cdf(low)))


def over_states(states, length, log_density):
    """The log of a sum over every sequence of states."""
    sequences = itertools.product(states, repeat=length)
    return special.logsumexp([log_density(np.array(sequence)) for sequence in sequences])


def recur(first, length, step):
    values = [first]
    for t in range(1, length):
        values.append(step(values[-1], t))
    return np.array(values)


FAMILIES = "norm halfnorm expon gamma beta t uniform lognorm laplace cauchy bernoulli binom poisson dirichlet"
REFERENCE = {
    **vars(np),
    **vars(special),
    **{name.title(): summed(getattr(stats, name)) for name in FAMILIES.split()},
    "Mvn": summed(stats.multivariate_normal),
    **{function.__name__: function for function in (truncated, over_states, recur)},
    "st": stats,
    "G": np.array([1, 0, 2, 0, 1]),  # the positions of the labels of `g` and `year`
    "H": np.array([2, 2, 0, 1, 0]),
}


def slopes(function, position, step=1e-5):
    shifts = step * np.eye(len(position))
    return np.array([(function(position + s) - function(position - s)) / (2 * step) for s in shifts])


def log_jacobian(model, position):
    """With respect to the first elements that are free: a simplex's last, for one, is not."""
    rows = slopes(lambda u: np.concatenate([np.ravel(v) for v in model.constrain(u).values()]), position).T
    free = []
    for row in rows:
        if np.linalg.matrix_rank([*free, row], tol=1e-8) > len(free):
            free.append(row)
    return np.linalg.slogdet(free)[1]


def test_density_and_gradient(density):
    model = density.model()
    data = {name: np.asarray(values) for name, values in density.data.items()}
    position = np.random.default_rng(1).uniform(-1, 1, model.dimension)
    reference = eval(f"({density.expected})", REFERENCE | data | model.constrain(position))
    value, gradient = model.log_density_and_gradient(position)
    assert np.isfinite(reference)
    assert value == pytest.approx(reference + log_jacobian(model, position), abs=1e-6)
    assert model.log_density(position) == pytest.approx(value)
    assert gradient == pytest.approx(slopes(model.log_density, position), rel=1e-5, abs=1e-6)
    assert model.unconstrain(model.constrain(position)) == pytest.approx(position)
