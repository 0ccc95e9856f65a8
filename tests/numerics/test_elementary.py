"""The vectorisable kernels, as a generated loop compiles them."""

import ctypes
import subprocess
import sys

import mpmath
import numba
import numpy as np
import pytest
from numba import types

from mhdsl.numerics import elementary
from mhdsl.numerics.elementary import sigmoid, softplus

POINTER = types.CPointer(types.float64)
compile_loop = numba.cfunc(
    types.void(POINTER, POINTER, types.int64), fastmath={"reassoc", "contract"}, error_model="numpy"
)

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


def run(loop, x):
    out = np.zeros_like(x)
    loop.ctypes(*(a.ctypes.data_as(ctypes.POINTER(ctypes.c_double)) for a in (x, out)), x.size)
    return out


def mapped(kernel):
    @compile_loop
    def loop(x, out, size):
        for i in range(size):
            out[i] = kernel(x[i])

    return lambda x: run(loop, x)


@pytest.mark.parametrize("name", KERNELS)
def test_accuracy_and_edges(name):
    exact, plain, ulps = KERNELS[name]
    with np.errstate(all="ignore"):
        points, at_edges = POINTS[np.isfinite(plain(POINTS))], plain(EDGES)
    with mpmath.workdps(30):
        expected = [exact(mpmath.mpf(x)) for x in points]
    for function in (mapped(getattr(elementary, name)), getattr(elementary, name)):
        errors = [
            abs(e - a) / np.spacing(abs(float(e))) for a, e in zip(function(points), expected, strict=True)
        ]
        assert max(errors) <= ulps
        np.testing.assert_allclose(function(EDGES), at_edges, rtol=1e-15)


def test_log_add_exp_at_the_edges():
    a, b = np.meshgrid(EDGES, EDGES)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(elementary.log_add_exp(a, b), np.logaddexp(a, b), rtol=1e-15)


def test_integers_are_taken_as_doubles():
    assert numba.njit(lambda k: elementary.log(k))(10) == pytest.approx(np.log(10), rel=1e-15)


def test_a_logistic_loop_vectorises_with_one_exponential():
    @compile_loop
    def loop(x, out, size):
        value = slope = 0.0
        for i in range(size):
            value += softplus(x[i]) + 2 * softplus(-x[i])
            slope += sigmoid(x[i]) - 2 * sigmoid(-x[i])
        out[0], out[1] = value, slope

    lines = [line for line in loop.inspect_llvm().splitlines() if " x double>" in line]
    # Each vector of rows has one shift, which builds a power of 2, and one division for each function.
    shifts = [line for line in loop.inspect_llvm().splitlines() if "= shl <" in line]
    assert sum("fdiv" in line for line in lines) == 2 * len(shifts) > 0
    x = np.linspace(-5, 9, 101)
    assert run(loop, x)[0] == pytest.approx(np.sum(np.logaddexp(0, x) + 2 * np.logaddexp(0, -x)), rel=1e-14)


def test_the_symbolic_side_loads_neither_numba_nor_scipy():
    program = (
        "import sys, mhdsl.ir.stable, mhdsl.distributions.interval;"
        "mhdsl.functions.LogGamma.on_arrays([1.0, 2.5]);"
        "print([name for name in ('numba', 'scipy') if name in sys.modules])"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "[]\n"
