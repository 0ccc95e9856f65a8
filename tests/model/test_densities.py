"""Densities against SciPy's, with Jacobians and gradients by finite differences.

Each case expects the log density of its parameters. Those marked `(compiled)` also run as machine code.
"""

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


def in_numpy(model, position):
    evaluator, total = model.pipeline.outline.coordinates.at_position(position), 0.0
    for term in model.joint.terms:
        grid = evaluator.grid(term.rows).for_draws(1)
        total += grid.flat(evaluator.at(term.body, grid)).sum()
    return total


def test_density(density):
    model = density.model()
    data = {name: np.asarray(values) for name, values in density.data.items()}
    position = np.random.default_rng(1).uniform(-1, 1, model.dimension)
    parameters = model.constrain(position)
    reference = eval(f"({density.expected})", REFERENCE | data | parameters) + log_jacobian(model, position)
    assert np.isfinite(reference)
    assert in_numpy(model, position) == pytest.approx(reference, abs=1e-6)
    assert model.unconstrain(parameters) == pytest.approx(position)
    if density.name.endswith("(compiled)"):
        value, gradient = model.log_density_and_gradient(position)
        assert value == pytest.approx(reference, abs=1e-6)
        assert gradient == pytest.approx(slopes(model.log_density, position), rel=1e-5, abs=1e-6)
