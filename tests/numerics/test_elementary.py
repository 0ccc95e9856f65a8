"""The vectorisable kernels, as a generated loop compiles them."""

import subprocess
import sys

import mpmath
import numpy as np
import pytest

from mhdsl.machine.kernels import on_arrays
from mhdsl.numerics import elementary

_random = np.random.default_rng(0)
SIZES = np.concatenate(
    [10 ** _random.uniform(-323, 308, 300), _random.uniform(0, 3, 600), _random.uniform(0, 750, 300)]
)
POINTS = np.concatenate([SIZES, -SIZES, 1 + _random.normal(0, 1e-6, 50), [709.78, -745.1, 1.79e308, 5e-324]])
EDGES = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0, -2.0, 709.79, -745.2, 1e300, -1e300] * 3)

# The function in mpmath, the same in NumPy for the edges, and the error allowed in ulp.
KERNELS = {
    "exp": (mpmath.exp, np.exp, 1.5),
    "log": (mpmath.log, np.log, 1.5),
    "log1p": (mpmath.log1p, np.log1p, 2),
    "expm1": (mpmath.expm1, np.expm1, 2.5),
    "tanh": (mpmath.tanh, np.tanh, 4),
    "softplus": (lambda x: mpmath.log1p(mpmath.exp(x)), lambda x: np.logaddexp(0, x), 2.5),
    "sigmoid": (lambda x: 1 / (1 + mpmath.exp(-x)), lambda x: 1 / (1 + np.exp(-x)), 3),
}


@pytest.mark.parametrize("name", KERNELS)
def test_accuracy_and_edges(name):
    exact, plain, ulps = KERNELS[name]
    with np.errstate(all="ignore"):
        points, at_edges = POINTS[np.isfinite(plain(POINTS))], plain(EDGES)
    with mpmath.workdps(30):
        expected = [exact(mpmath.mpf(x)) for x in points]
    kernel = getattr(elementary, name)
    for function in (on_arrays(kernel), np.errstate(all="ignore")(lambda xs: [kernel(x) for x in xs])):
        errors = [
            abs(e - a) / np.spacing(abs(float(e))) for a, e in zip(function(points), expected, strict=True)
        ]
        assert max(errors) <= ulps
        np.testing.assert_allclose(function(EDGES), at_edges, rtol=1e-15)


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_sines_are_accurate_near_their_zeros_too(name):
    points = np.concatenate([POINTS[abs(POINTS) < 1e8], np.pi / 2 * np.arange(-50, 50), [np.pi * 1e7]])
    with mpmath.workdps(40):
        expected = [float(getattr(mpmath, name)(mpmath.mpf(x))) for x in points]
    kernel = getattr(elementary, name)
    for function in (on_arrays(kernel), np.errstate(all="ignore")(lambda xs: [kernel(x) for x in xs])):
        np.testing.assert_allclose(function(points), expected, rtol=6e-16)
        assert np.isnan(function(EDGES[:3])).all()
        assert np.max(np.abs(function(POINTS))) <= 1


def test_log_add_exp_at_the_edges():
    a, b = np.meshgrid(EDGES, EDGES)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(on_arrays(elementary.log_add_exp)(a, b), np.logaddexp(a, b), rtol=1e-15)


def test_the_symbolic_side_loads_neither_numba_nor_scipy():
    program = (
        "import sys, mhdsl.ir.stable, mhdsl.distributions.interval;"
        "mhdsl.functions.LogGamma.on_arrays([1.0, 2.5]);"
        "print([name for name in ('numba', 'scipy') if name in sys.modules])"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "[]\n"
