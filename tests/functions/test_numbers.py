"""Primitives and comparisons at the edges of what SymPy decides by itself."""

import mpmath
import pytest
import sympy
from sympy import Rational, oo

import mhdsl
from mhdsl.functions import Log1mExp, Softplus
from mhdsl.functions.incomplete import LogGammaP
from mhdsl.functions.primitive import Less, Weighted, Where, plain


def test_definitions_do_not_cancel():
    assert abs(Softplus(-800).evalf() / mpmath.exp(-800) - 1) < 1e-14
    assert float(Log1mExp(-Rational(1, 10**60))) == pytest.approx(-60 * float(mpmath.log(10)), rel=1e-14)


def test_an_undecided_condition_stays_open():
    assert isinstance(Where(Less(LogGammaP(10**6, 999_000), -1), 1, 2), Where)


def test_a_count_of_zero_outweighs_an_infinite_log():
    count, value = sympy.Symbol("count", integer=True), sympy.Symbol("value")
    assert sympy.lambdify((count, value), plain(Weighted(count, value)), "mpmath")(0, -mpmath.inf) == 0
    assert plain(Weighted(value, -oo)).subs(value, 0) == 0


@pytest.mark.parametrize(
    ("test", "count"), [("u < inf", 3), ("u == inf", 1), ("u >= inf", 1), ("u > -inf", 3)]
)
def test_data_compares_with_infinity(test, count):
    data = {"u": [1, float("inf"), 2, float("-inf")]}
    assert f"Normal(mean={count}, precision=1)" in str(
        mhdsl.parse(f"data u[N]\nx ~ Normal(0, 1)\nfactor x * sum({test})", data=data).derive()
    )
