import re

import mpmath
import pytest
import sympy
from sympy import Abs, Rational, S, cos, exp, log, oo, pi, sin, sqrt

from mhdsl import functions
from mhdsl.errors import ModelError
from mhdsl.functions.primitive import plain
from mhdsl.transforms.monotone import change_of_variable, check_one_to_one

x, y, b, m = sympy.symbols("x y b m", real=True)
s = sympy.Symbol("s", positive=True)
REAL, POSITIVE, NEGATIVE, UNIT = (-oo, oo), (0, oo), (-oo, 0), (0, 1)
SETTINGS = [{b: Rational(3, 2), m: Rational(1, 3), s: 2}, {b: -Rational(5, 2), m: -2, s: Rational(1, 2)}]
FUNCTIONS = """sinh asinh cosh acosh tanh atanh asin acos atan tan cot Softplus InverseSoftplus LogSoftplus
Sigmoid Log1p Expm1 Log1mExp Log1pSquare Phi Probit LogPhi Erf"""


class Read(sympy.Function):
    is_extended_real = True


def assert_consistent(change, expression):
    for setting in SETTINGS if expression.free_symbols - {x} else [{}]:
        forward, log_slope, inverse = (
            sympy.lambdify(x, plain(e.subs(setting)), "mpmath")
            for e in (expression, change.log_slope, change.inverse(x))
        )
        low, high = (float(end.subs(setting)) for end in change.support)
        low = max(low, min(high, 2) - 4)
        high = min(high, low + 4)
        for share in (0.15, 0.6, 0.9):
            point = mpmath.mpf(low + share * (high - low))
            assert change.image[0].subs(setting) < forward(point) < change.image[1].subs(setting)
            assert inverse(forward(point)) == pytest.approx(point, rel=1e-9)
            assert log_slope(point) == pytest.approx(mpmath.log(abs(mpmath.diff(forward, point))), abs=1e-10)


@pytest.mark.parametrize(
    ("expression", "given", "target", "support", "image"),
    [
        (log(x), REAL, REAL, POSITIVE, REAL),
        (log(x), REAL, POSITIVE, (1, oo), POSITIVE),
        (1 / x**2, POSITIVE, POSITIVE, POSITIVE, POSITIVE),
        (x**2, NEGATIVE, POSITIVE, NEGATIVE, POSITIVE),
        (1 / x, REAL, POSITIVE, POSITIVE, POSITIVE),
        (sqrt(x), REAL, REAL, POSITIVE, POSITIVE),
        (2**x, REAL, (1, 8), (0, log(8) / log(2)), (1, 8)),
        (log(x) - log(1 - x), REAL, REAL, UNIT, REAL),
        (exp(x) / (1 + exp(x)), REAL, REAL, REAL, UNIT),
        (x**2 + x, POSITIVE, REAL, POSITIVE, POSITIVE),
        (3 * x - x**2, (2, oo), REAL, (2, oo), (-oo, 2)),
        (x + 4 / x, (0, 2), REAL, (0, 2), (4, oo)),
        (-x - 4 / x, (-oo, -2), REAL, (-oo, -2), (4, oo)),
        (sin(x), (pi / 2, 3 * pi / 2), REAL, (pi / 2, 3 * pi / 2), (-1, 1)),
        (cos(x), (-pi, 0), REAL, (-pi, 0), (-1, 1)),
        (x * Abs(x), REAL, REAL, REAL, REAL),
        (sympy.Max(x, 2 * x), REAL, REAL, REAL, REAL),
        (x**3 + x, REAL, (0, 10), (0, 2), (0, 10)),
        (x**5 - x**3 + x, REAL, REAL, REAL, REAL),
        (x + sin(x), REAL, REAL, REAL, REAL),
        (x * exp(x), REAL, POSITIVE, POSITIVE, POSITIVE),
        (exp(x) - x**2 / 2, REAL, REAL, REAL, REAL),
        (x**x, (1, oo), REAL, (1, oo), (1, oo)),
        (x - exp(-((x - 3) ** 2)) / 100, REAL, REAL, REAL, REAL),
        (functions.LogAddExp(x, 1), REAL, REAL, REAL, (1, oo)),
        ((x - m) / s, REAL, POSITIVE, (m, oo), POSITIVE),
        ((x - m) / b, REAL, REAL, REAL, REAL),
        (x + b * x, REAL, REAL, REAL, REAL),
        (x**3 + s * x, REAL, REAL, REAL, REAL),
        (x**2 / (s**2 + x**2), POSITIVE, REAL, POSITIVE, UNIT),
    ],
    ids=str,
)
def test_supports_images_inverses_and_slopes(expression, given, target, support, image):
    change = change_of_variable(expression, x, *given, target)
    assert (change.support, change.image) == (support, image)
    assert_consistent(change, expression)


@pytest.mark.parametrize("name", FUNCTIONS.split())
def test_every_elementary_function(name):
    expression = (getattr(functions, name, None) or getattr(sympy, name))(x)
    given = {"cosh": NEGATIVE, "Log1pSquare": POSITIVE, "tan": (2, 4), "cot": (-pi, 0)}.get(name, REAL)
    assert_consistent(change_of_variable(expression, x, *given, REAL), expression)


@pytest.mark.parametrize("expression", [b * x, (x**b - 1) / b, s**x, log(x - m)], ids=str)
def test_the_ends_may_depend_on_other_symbols(expression):
    assert_consistent(change_of_variable(expression, x, 0, oo, REAL), expression)


def test_opaque_nodes_are_constants():
    change = change_of_variable((x - Read(m)) / Read(1), x, -oo, oo, REAL)
    assert change.inverse(y) == Read(m) + Read(1) * y
    assert change.log_slope == -log(Abs(Read(1)))


def test_slopes_are_tidy():
    assert change_of_variable(1 / x**2, x, 0, oo, POSITIVE).log_slope == log(2) - 3 * log(x)
    assert change_of_variable(log(x / (1 - x)), x, 0, 1, REAL).log_slope == -log(x) - functions.Log1p(-x)


@pytest.mark.parametrize(
    ("expression", "given"),
    [
        (x**2, REAL),
        (Abs(x - 1), POSITIVE),
        (x + Abs(x), REAL),
        (sin(x), REAL),
        (sympy.tan(x), (0, 4)),
        (x + 2 * sin(x), REAL),
        (x - 1 / x, REAL),
        (x + 1 / x, POSITIVE),
        (x**3 - x / 10**4, REAL),
        (x**x, POSITIVE),
        (x - exp(-(10**6) * (x - 3) ** 2) / 100, REAL),
        (x + 1 / (10**9 * (x - 1)), REAL),
        (functions.LogGamma(x), POSITIVE),
    ],
    ids=str,
)
def test_a_refusal_shows_two_points_that_collide(expression, given):
    with pytest.raises(ModelError, match="not one-to-one in `x`") as refusal:
        change_of_variable(expression, x, *given, REAL)
    first, second = map(float, re.findall(r"x = (\S+)", refusal.value.message))
    assert given[0] < first < second < given[1]
    values = [float(expression.subs(x, point)) for point in (first, second)]
    assert values[0] == pytest.approx(values[1], rel=1e-4, abs=1e-9)


@pytest.mark.parametrize(
    ("expression", "given", "target", "words"),
    [
        (x**3 + b * x, REAL, REAL, "not one-to-one.* when b = -2"),
        ((x - m) ** 2, POSITIVE, POSITIVE, "not one-to-one.* when m = 2"),
        (1 / x, REAL, REAL, "not one-to-one.*pole"),
        (functions.LogGamma(x), (2, oo), REAL, "cannot decide.*`x`.*not one-to-one"),
        (x / b, REAL, POSITIVE, "`x` can take depends on the sign of `b`"),
        (exp(x) + m, REAL, POSITIVE, "`x` can take depends on the sign of `m`"),
        (exp(x), REAL, NEGATIVE, r"no value in \(-inf, 0\) for `x`"),
        (log(x), NEGATIVE, REAL, "no real value for `x`"),
    ],
    ids=str,
)
def test_other_refusals(expression, given, target, words):
    with pytest.raises(ModelError, match=words):
        change_of_variable(expression, x, *given, target)


@pytest.mark.parametrize(
    ("expression", "passing", "failing"),
    [(x**2, (0, 3.5), (-0.1, 3.5)), (sin(x), (-1.5, 1.5), (-1.5, 1.6)), (x - 1 / x, (-0.5, 0.5), REAL)],
    ids=str,
)
def test_data_is_judged_on_its_observed_range(expression, passing, failing):
    check_one_to_one(expression, x, *map(S, passing))
    with pytest.raises(ModelError, match="not one-to-one in `x`"):
        check_one_to_one(expression, x, *map(S, failing))
