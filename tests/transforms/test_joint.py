import numpy as np
import pytest
import sympy
from sympy import atan2, cos, exp, log, oo, pi, sin, sqrt

from mhdsl.errors import ModelError
from mhdsl.functions.primitive import plain
from mhdsl.transforms.joint import joint_change

a, b, c, u, v = sympy.symbols("a b c u v", real=True)
REAL, POSITIVE, UNIT, CIRCLE = (-oo, oo), (0, oo), (0, 1), (-pi, pi)
RADIUS = sqrt(-2 * log(a))


def random_point(generator, supports):
    return [generator.uniform(float(max(low, -3)), float(min(high, 7))) for low, high in supports]


@pytest.mark.parametrize(
    ("expressions", "supports", "targets", "covers"),
    [
        ((a / (a + b), a + b), [POSITIVE, POSITIVE], [UNIT, POSITIVE], True),
        ((a + b, a - b), [REAL, REAL], [REAL, REAL], True),
        ((a + b, a - b), [POSITIVE, POSITIVE], [REAL, REAL], False),
        ((a * b, a / b), [POSITIVE, POSITIVE], [POSITIVE, POSITIVE], True),
        ((a * b, a / b), [POSITIVE, POSITIVE], [REAL, POSITIVE], False),
        ((a, b * exp(-a / 2)), [REAL, REAL], [REAL, REAL], True),
        ((log(a / b), log(a + b)), [POSITIVE, POSITIVE], [REAL, REAL], True),
        ((a + log(b), b), [REAL, REAL], [REAL, REAL], False),
        ((a**3 + a, b - a), [REAL, REAL], [REAL, REAL], True),
        ((a * cos(b), a * sin(b)), [POSITIVE, (0, 2 * pi)], [REAL, REAL], True),
        ((a * sin(b), a * cos(b)), [POSITIVE, (0, 1)], [REAL, REAL], False),
        ((RADIUS * cos(2 * pi * b), RADIUS * sin(2 * pi * b)), [UNIT, UNIT], [REAL, REAL], True),
        ((sqrt(a**2 + b**2), atan2(b, a)), [REAL, REAL], [POSITIVE, CIRCLE], True),
        ((sqrt(a**2 + b**2), atan2(b, a)), [POSITIVE, REAL], [POSITIVE, CIRCLE], False),
        ((a / (a + b), (a + b) / (a + b + c), a + b + c), [POSITIVE] * 3, [UNIT, UNIT, POSITIVE], True),
        ((a / (a + b + c), b / (a + b + c), a + b + c), [POSITIVE] * 3, [UNIT, UNIT, POSITIVE], False),
    ],
    ids=str,
)
def test_inverses_determinants_and_coverage(expressions, supports, targets, covers):
    variables = [a, b, c][: len(expressions)]
    change = joint_change(expressions, variables, supports, targets)
    assert change.covers is covers
    forward, inverse, log_determinant = (
        sympy.lambdify(variables, plain(sympy.Tuple(*parts)), "numpy")
        for parts in (expressions, change.inverse(variables), [change.log_determinant])
    )
    generator = np.random.default_rng(1)
    for _ in range(5):
        point = np.array(random_point(generator, change.supports))
        steps = 1e-6 * np.eye(len(point))
        slopes = [np.subtract(forward(*(point + step)), forward(*(point - step))) / 2e-6 for step in steps]
        with np.errstate(invalid="ignore"):  # NumPy evaluates both sides of a `Where`
            np.testing.assert_allclose(inverse(*forward(*point)), point, rtol=1e-9)
        assert log_determinant(*point)[0] == pytest.approx(np.linalg.slogdet(slopes)[1], abs=1e-5)


def test_the_beta_gamma_change_is_tidy():
    change = joint_change([a / (a + b), a + b], [a, b], [POSITIVE] * 2, [UNIT, POSITIVE])
    assert change.log_determinant == -log(a + b)
    assert [part.expand() for part in change.inverse([u, v])] == [u * v, v - u * v]


@pytest.mark.parametrize(
    ("expressions", "targets", "supports"),
    [
        ((log(a), b / a), [REAL, REAL], (POSITIVE, REAL)),
        ((a / (a + b), a + b), [UNIT, POSITIVE], (POSITIVE,) * 2),
    ],
)
def test_supports_are_narrowed(expressions, targets, supports):
    assert joint_change(expressions, [a, b], [REAL, REAL], targets).supports == supports


def test_values_that_make_a_logarithm_complex_are_not_covered():
    assert not joint_change([a + log(a + b), a + b], [a, b], [REAL, REAL], [REAL, REAL]).covers


def test_positive_minors_prove_a_map_that_has_no_formula():
    change = joint_change([a + a**3 + b + b**3, a + a**5 - b - b**5], [a, b], [REAL, REAL], [REAL, REAL])
    assert change.inverse([u, v]) is None
    assert change.log_determinant.subs({a: 1, b: 1}) == log(48)


@pytest.mark.parametrize(
    ("expressions", "supports", "words"),
    [
        ((a * b, a + b), [POSITIVE, POSITIVE], r"\(1, 2\) and \(2, 1\)"),
        ((a * b, a / b), [REAL, REAL], r"\(1, 2\) and \(-1, -2\)"),
        ((a**2 - b**2, 2 * a * b), [REAL, REAL], r"\(1, 2\) and \(-1, -2\)"),
        ((exp(a) * cos(b), exp(a) * sin(b)), [REAL, REAL], r"\(1, 2\) and \(1, 8.28319\)"),
        ((a * cos(b), a * sin(b)), [REAL, CIRCLE], "cannot decide"),
        ((a + 7 * b, 2 * a + 14 * b), [POSITIVE, POSITIVE], "determinant is 0"),
        ((a * sympy.Max(b, 0), b), [REAL, REAL], "not one-to-one"),
        ((a + b,), [REAL, REAL], "as many expressions"),
    ],
    ids=str,
)
def test_refusals(expressions, supports, words):
    with pytest.raises(ModelError, match=words) as refusal:
        joint_change(expressions, [a, b], supports, [REAL] * len(expressions))
    assert "`a`, `b`" in refusal.value.message
    assert "not one-to-one" in refusal.value.message
