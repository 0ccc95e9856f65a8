"""Each pair of the solver against the conditions for its order, one for each rooted tree."""

import functools
import math

import numpy as np
import pytest

from mhdsl.numerics.solver import tableaux


@functools.cache
def trees(order):
    """A tree is the sorted tuple of the trees on its root."""
    if order == 1:
        return {()}
    splits = ((rest, branch) for k in range(1, order) for rest in trees(order - k) for branch in trees(k))
    return {tuple(sorted((*rest, branch))) for rest, branch in splits}


def size(tree):
    return 1 + sum(map(size, tree))


def density(tree):
    return size(tree) * math.prod(map(density, tree))


def stage_weights(matrix, tree):
    return math.prod((matrix @ stage_weights(matrix, branch) for branch in tree), start=np.ones(len(matrix)))


def order_of(matrix, weights, fraction=1.0):
    for order in range(1, 8):
        errors = (weights @ stage_weights(matrix, t) - fraction**order / density(t) for t in trees(order))
        if max(map(abs, errors)) > 1e-14:
            return order - 1


def matrix_of(table, stages):
    return np.reshape(table, (stages, 7))[:, :stages]


def test_the_trees_are_all_there():
    assert [len(trees(order)) for order in range(1, 7)] == [1, 1, 2, 4, 9, 20]


@pytest.mark.parametrize(("name", "order"), [("EXPLICIT", 5), ("IMPLICIT", 4)])
def test_a_pair_has_its_orders(name, order):
    table, times, errors = (getattr(tableaux, name + part) for part in ("", "_TIMES", "_ERRORS"))
    matrix = matrix_of(table, len(times))
    np.testing.assert_allclose(matrix.sum(1), times, atol=1e-15)
    assert order_of(matrix, matrix[-1]) == order
    assert order_of(matrix, matrix[-1] - errors) == order - 1


@pytest.mark.parametrize("fraction", [0.2, 0.7, 1])
def test_dense_output(fraction):
    weights = np.reshape(tableaux.DENSE, (7, 4)) @ fraction ** np.arange(1, 5)
    assert order_of(matrix_of(tableaux.EXPLICIT, 7), weights, fraction) == (5 if fraction == 1 else 4)


def test_the_implicit_pair_is_l_stable():
    matrix = matrix_of(tableaux.IMPLICIT, 6)

    def growth(z):
        return abs(np.linalg.solve(np.eye(6) - z * matrix, np.ones(6))[-1])

    assert max(growth(1j * y) for y in np.logspace(-2, 4, 200)) <= 1 + 1e-12
    assert growth(-1e8) < 1e-6
