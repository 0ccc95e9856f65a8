import mpmath
import pytest
import sympy
from sympy import Rational, exp, log, oo, sqrt

from mhdsl.functions import (
    Expm1,
    InverseSoftplus,
    Log1mExp,
    Log1mExpExp,
    Log1p,
    Log1pSquare,
    LogAddExp,
    LogGamma,
    LogPhi,
    LogSoftplus,
    Phi,
    Sigmoid,
    Softplus,
)
from mhdsl.functions.primitive import Less, Weighted, Where, plain
from mhdsl.ir.stable import log_of, stabilise

x, y = sympy.symbols("x y", real=True)
c = sympy.Symbol("c", positive=True)
Opaque = sympy.Function("Opaque", real=True)
between = y + (c - y) * Sigmoid(x)

REWRITES = [
    (log(c * y * exp(x)), log(c) + log(y) + x),
    (log(sqrt(y)), log(y) / 2),
    (log(c**y), y * log(c)),
    (log(between - y), log(c - y) - Softplus(-x)),
    (log(c - between), log(c - y) - Softplus(x)),
    (log(3 - 3 * Phi(x)), log(3) + LogPhi(-x)),
    (log(Softplus(x)), LogSoftplus(x)),
    (log(1 + exp(x)), Softplus(x)),
    (Log1p(c * exp(x) ** 2), Softplus(2 * x + log(c))),
    (Log1pSquare(-exp(x) / c), Softplus(2 * x - 2 * log(c))),
    (log(c + exp(x)), LogAddExp(log(c), x)),
    (log(exp(x) + exp(y)), LogAddExp(x, y)),
    (log(1 - exp(x)), Log1mExp(x)),
    (log(-Expm1(x)), Log1mExp(x)),
    (log(Expm1(y)), InverseSoftplus(y)),
    (log(1 + Expm1(x)), x),
    (log(1 - exp(-c * exp(x))), Log1mExpExp(x + log(c))),
    (Log1p(exp(-exp(x)) - 1), -exp(x)),
    (Log1p(-Sigmoid(x)), -Softplus(x)),
    (Log1mExp(log(Sigmoid(x))), -Softplus(x)),
    (Log1mExp(log(Phi(x))), LogPhi(-x)),
    (log(1 - 1 / (1 + exp(-x))), -Softplus(x)),
    (exp(x) / (1 + exp(x)), Sigmoid(x)),
    (log(Sigmoid(x) / (1 - Sigmoid(x))), x),
    (log(Sigmoid(y) - Sigmoid(x)), Log1mExp(x - y) - Softplus(-y) - Softplus(x)),
    (log(Where(Less(y, 0), Sigmoid(x), 1 - Sigmoid(x))), Where(Less(y, 0), -Softplus(-x), -Softplus(x))),
    (exp(x) * exp(y) * c, c * exp(x + y)),
    ((exp(x) / c) ** y, exp(y * (x - log(c)))),
    (LogGamma(exp(x)), LogGamma(1 + exp(x)) - x),
    (Weighted(y, log(Sigmoid(x))), -y * Softplus(-x)),
]


@pytest.mark.parametrize(("before", "after"), REWRITES, ids=str)
def test_rewrite(before, after):
    assert stabilise(before) == after
    assert stabilise(after) == after
    with mpmath.workdps(30):
        point = [mpmath.mpf(value) for value in (-0.7, 0.4, 1.9)]
        old, new = (sympy.lambdify([x, y, c], plain(e), "mpmath")(*point) for e in (before, after))
        assert abs(old - new) < 1e-25


@pytest.mark.parametrize(
    "expression",
    [
        log(x * y),
        log(y**2),
        log(y + exp(x)),
        2 - Sigmoid(x),
        (y * exp(x)) ** c,
        Log1p(x + Rational(1, 10**30)),
        Weighted(y, log(x)),
        Weighted(y, 1 / x),
        Weighted(y, -exp(x)),
    ],
    ids=str,
)
def test_what_is_not_provably_safe_is_left_alone(expression):
    assert stabilise(expression) == expression


def test_unknown_nodes_are_rebuilt_and_count_as_real():
    assert stabilise(Opaque(log(Sigmoid(x)), 2)) == Opaque(-Softplus(-x), 2)
    assert stabilise(Weighted(y, log(1 - Sigmoid(Opaque(x))))) == -y * Softplus(Opaque(x))


def test_log_of():
    assert log_of(0) == -oo
    assert log_of(1 - Sigmoid(x)) == -Softplus(x)
