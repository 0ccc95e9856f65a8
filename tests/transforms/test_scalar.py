import mpmath
import numpy as np
import pytest
import sympy
from sympy import S, exp, log, oo, pi, sqrt

from mhdsl.errors import ModelError
from mhdsl.functions import Log1p, Sigmoid, Softplus
from mhdsl.functions.primitive import Primitive, plain
from mhdsl.functions.root import Root
from mhdsl.transforms import scalar
from mhdsl.transforms.scalar import NAMED, default_transform, from_expression, named_transform

theta, x, a, b = sympy.symbols("theta x a b", real=True)
REAL, POSITIVE, UNIT = (-oo, oo), (0, oo), (0, 1)
FITTING = {REAL: [REAL, (2, 5)], POSITIVE: [POSITIVE, (-oo, 3), (2, 5)], UNIT: [UNIT, (-2, 5)]}
NAMED_CASES = [(name, support) for name, standard in NAMED.items() for support in FITTING[standard.domain]]
ONTO_THE_LINE = [
    (theta - 1 / theta, POSITIVE),
    (-log(theta), POSITIVE),
    (log(exp(theta) - 1), POSITIVE),
    (log(theta * (theta + 2)), POSITIVE),
    (log(theta / (1 - theta)), UNIT),
    (log(theta) - Log1p(-theta), UNIT),
    (sympy.tan(pi * (theta - S.Half)), UNIT),
    (sympy.atanh(theta), (-1, 1)),
    (theta / sqrt(1 - theta**2), (-1, 1)),
    (exp(theta) - exp(-theta), REAL),
    (theta**3, REAL),
]
WITHOUT_CLOSED_FORM = [(theta**3 + theta, REAL), (-theta - log(theta), POSITIVE)]


def in_mpmath(expression):
    return sympy.lambdify(x, plain(expression), "mpmath")


def in_doubles(expression, point):
    kernels = {type(node).__name__: node.on_arrays for node in expression.atoms(Primitive)}
    with np.errstate(all="ignore"):
        return float(sympy.lambdify(x, expression, [kernels, "numpy"])(np.float64(point)))


def assert_consistent(transform, support):
    points = [mpmath.mpf(p) for p in (-2.5, -0.3, 0.7, 2.5) if transform.image[0] < p < transform.image[1]]
    inverse = in_mpmath(transform.inverse(x))
    assert points
    for point in points:
        slope = float(abs(mpmath.diff(inverse, point)))
        assert support[0] < inverse(point) < support[1]
        assert in_mpmath(transform.forward(x))(inverse(point)) == pytest.approx(point, rel=1e-9)
        assert in_mpmath(transform.jacobian(x))(point) == pytest.approx(slope, rel=1e-10)
        assert in_mpmath(transform.log_jacobian(x))(point) == pytest.approx(np.log(slope), abs=1e-10)


def assert_accurate_in_the_tails(transform, points, digits):
    inverse = in_mpmath(transform.inverse(x))
    for point in points:
        with mpmath.workdps(digits):
            step = mpmath.mpf(10) ** -15
            slope = (inverse(point + step) - inverse(point - step)) / (2 * step)
            exact, log_slope = float(inverse(mpmath.mpf(point))), float(mpmath.log(abs(slope)))
        assert in_doubles(transform.inverse(x), point) == pytest.approx(exact, rel=1e-12, abs=0)
        assert in_doubles(transform.log_jacobian(x), point) == pytest.approx(log_slope, rel=1e-12, abs=1e-12)


@pytest.mark.parametrize(
    ("support", "name", "coordinate", "inverse"),
    [
        (REAL, "identity", theta, x),
        ((a, oo), "log", log(theta - a), a + exp(x)),
        ((-oo, b), "log", log(b - theta), b - exp(x)),
        ((a, b), "logit", log((theta - a) / (b - theta)), a + (b - a) * Sigmoid(x)),
    ],
)
def test_default_coordinates(support, name, coordinate, inverse):
    transform = default_transform(*support)
    assert (transform.name, transform.image) == (name, REAL)
    assert (transform.forward(theta), transform.inverse(x)) == (coordinate, inverse)


def test_a_bound_may_hold_the_symbols_that_are_passed_in():
    transform = default_transform(x, oo)
    assert transform.inverse(theta) == x + exp(theta)


@pytest.mark.parametrize(("name", "support"), NAMED_CASES)
def test_named_transforms_fit_their_bounds(name, support):
    assert_consistent(named_transform(name, *support), support)


@pytest.mark.parametrize(
    ("name", "points"),
    [
        ("log", (-700, 700)),
        ("softplus", (-700, 700)),
        ("logit", (-700, 700)),
        ("probit", (-35, 35)),
        ("cloglog", (-700, 6)),
    ],
)
def test_named_transforms_are_accurate_in_the_tails(name, points):
    assert_accurate_in_the_tails(named_transform(name, *NAMED[name].domain), points, 400)


@pytest.mark.parametrize(("expression", "support"), ONTO_THE_LINE, ids=str)
def test_expressions_get_accurate_closed_forms(expression, support):
    transform = from_expression(expression, theta, *support)
    assert (transform.name, transform.image) == ("", REAL)
    assert not transform.inverse(x).has(Root)
    assert_consistent(transform, support)
    assert_accurate_in_the_tails(transform, (-700, -40, 40, 700), 700)


@pytest.mark.parametrize(("expression", "support"), WITHOUT_CLOSED_FORM, ids=str)
def test_other_monotone_expressions_are_inverted_numerically(expression, support):
    transform = from_expression(expression, theta, *support)
    assert transform.inverse(x).has(Root)
    assert_consistent(transform, support)
    assert_accurate_in_the_tails(transform, (-700, 700), 40)


def test_an_image_may_be_less_than_the_line():
    assert from_expression(sqrt(theta), theta, 0, oo).image == POSITIVE
    assert from_expression(1 / theta, theta, 2, oo).image == (0, S.Half)
    assert named_transform("identity", a, b).image == (a, b)
    assert named_transform("log", 2, 5).image == (-oo, log(3))


def test_symbolic_bounds_are_taken_to_be_in_order():
    written, named = from_expression(log((theta - a) / (b - theta)), theta, a, b), default_transform(a, b)
    assert (written.inverse(x), written.log_jacobian(x)) == (named.inverse(x), named.log_jacobian(x))


def test_a_plug_in_gives_only_the_mathematics(monkeypatch):
    monkeypatch.setattr(scalar, "NAMED", dict(NAMED))
    scalar.register("gumbel", UNIT, lambda p: -log(-log(p)), lambda z: exp(-exp(-z)))
    assert_consistent(named_transform("gumbel", 1, 4), (1, 4))
    with pytest.raises(ValueError, match="domain"):
        scalar.register("shifted", (1, oo), log, Softplus)


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: named_transform("softpuls", 0, oo), "did you mean `softplus`"),
        (lambda: named_transform("probit", 0, oo), r"a lower and an upper bound.*\(0, inf\)"),
        (lambda: named_transform("log", -oo, oo), "a lower or an upper bound"),
        (lambda: from_expression(log(theta), theta, -oo, oo), r"only for `theta` in \(0, inf\)"),
        (lambda: from_expression(theta**2, theta, -oo, oo), "not one-to-one.*theta = -1 and theta = 1"),
    ],
)
def test_refusals(build, words):
    with pytest.raises(ModelError, match=words):
        build()
