import mpmath
import numpy as np
import pytest
import scipy.special
import sympy
from sympy import exp, log, oo

from mhdsl.functions.root import Root

x, a, t = sympy.symbols("x a t", real=True)
LAMBERT = Root(x, t * exp(t), t, -1, oo)
OMEGA = Root(x, t + log(t), t, 0, oo)


def test_evalf_gives_every_digit_asked_for():
    with mpmath.workdps(50):
        assert abs(LAMBERT.subs(x, 3).evalf(50) - mpmath.lambertw(3)) < 1e-48


@pytest.mark.parametrize("level", [-700, -1, 1e-30, 700])
def test_lambdify_needs_no_help_in_mpmath(level):
    with mpmath.workdps(30):
        root = sympy.lambdify(x, OMEGA, "mpmath")(mpmath.mpf(level))
        assert abs(root / mpmath.lambertw(mpmath.exp(level)) - 1) < 1e-28


def test_lambdify_needs_no_help_on_arrays():
    levels = np.array([-0.3, -1e-200, 1e-200, 3, 1e300, np.nan])
    expected = scipy.special.lambertw(levels).real
    np.testing.assert_allclose(sympy.lambdify(x, LAMBERT)(levels), expected, rtol=1e-14)


def test_a_round_root_is_exact():
    assert LAMBERT.subs(x, 0) == 0
    assert Root(10, t**3 + t, t, -oo, oo) == 2
    assert Root(4, t**2, t, 0, oo) == 2


@pytest.mark.parametrize("orders", [(1, 0), (0, 1), (2, 0)])
def test_derivatives_of_nested_roots_match_differences(orders):
    nested = Root(OMEGA, t**3 + a * t, t, -oo, oo)
    derivative = nested.diff((x, orders[0]), (a, orders[1]))
    expected = mpmath.diff(sympy.lambdify([x, a], nested, "mpmath"), (0.7, 2), orders)
    assert float(derivative.subs({x: 0.7, a: 2})) == pytest.approx(float(expected), rel=1e-10)
