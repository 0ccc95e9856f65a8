"""The branches of each elementary function, with inverses written so that they do not cancel."""

from __future__ import annotations

from functools import cache

import sympy
from sympy import Expr, S, exp, log, oo, pi, sqrt

from mhdsl import functions
from mhdsl.functions.root import Root
from mhdsl.transforms.branch import (
    POINT,
    REAL_LINE,
    VALUE,
    Branch,
    Interval,
    Undecided,
    UnknownSign,
    at,
    between,
)

POSITIVE: Interval = (S.Zero, oo)
NEGATIVE: Interval = (-oo, S.Zero)
PERIODIC = (sympy.sin, sympy.cos, sympy.tan, sympy.cot)
MOST_TURNS = 6


def numeric_inverse(forward: Expr, domain: Interval, direction: int) -> Expr:
    """The inverse of a monotone expression, to be found by root finding."""
    unknown = sympy.Dummy("t", real=True)
    return Root(direction * VALUE, direction * at(forward, unknown), unknown, *domain)


def function_branches(function: type, span: Interval) -> list[Branch]:
    """The branches of a function of one argument: at least those that meet the numeric interval `span`."""
    return _periodic_branches(function, span) if function in PERIODIC else _tabulated_branches(function)


@cache
def _tabulated_branches(function: type) -> list[Branch]:
    y, unit, signed_unit, above_one = VALUE, (S.Zero, S.One), (-S.One, S.One), (S.One, oo)
    quarter_turns = (-pi / 2, pi / 2)
    # Each row is a domain, its image, a direction and an inverse.
    table = {
        exp: lambda: [(REAL_LINE, POSITIVE, 1, log(y))],
        log: lambda: [(POSITIVE, REAL_LINE, 1, exp(y))],
        sympy.Abs: lambda: [(NEGATIVE, POSITIVE, -1, -y), (POSITIVE, POSITIVE, 1, y)],
        sympy.sinh: lambda: [(REAL_LINE, REAL_LINE, 1, sympy.asinh(y))],
        sympy.asinh: lambda: [(REAL_LINE, REAL_LINE, 1, sympy.sinh(y))],
        sympy.cosh: lambda: [
            (NEGATIVE, above_one, -1, -sympy.acosh(y)),
            (POSITIVE, above_one, 1, sympy.acosh(y)),
        ],
        sympy.acosh: lambda: [(above_one, POSITIVE, 1, sympy.cosh(y))],
        sympy.tanh: lambda: [(REAL_LINE, signed_unit, 1, sympy.atanh(y))],
        sympy.atanh: lambda: [(signed_unit, REAL_LINE, 1, sympy.tanh(y))],
        sympy.asin: lambda: [(signed_unit, quarter_turns, 1, sympy.sin(y))],
        sympy.acos: lambda: [(signed_unit, (S.Zero, pi), -1, sympy.cos(y))],
        sympy.atan: lambda: [(REAL_LINE, quarter_turns, 1, sympy.tan(y))],
        functions.Softplus: lambda: [(REAL_LINE, POSITIVE, 1, functions.InverseSoftplus(y))],
        functions.InverseSoftplus: lambda: [(POSITIVE, REAL_LINE, 1, functions.Softplus(y))],
        functions.LogSoftplus: lambda: [(REAL_LINE, REAL_LINE, 1, functions.InverseSoftplus(exp(y)))],
        functions.Sigmoid: lambda: [(REAL_LINE, unit, 1, log(y) - functions.Log1p(-y))],
        functions.Log1p: lambda: [((-S.One, oo), REAL_LINE, 1, functions.Expm1(y))],
        functions.Expm1: lambda: [(REAL_LINE, (-S.One, oo), 1, functions.Log1p(y))],
        functions.Log1mExp: lambda: [(NEGATIVE, NEGATIVE, -1, functions.Log1mExp(y))],
        functions.Phi: lambda: [(REAL_LINE, unit, 1, functions.Probit(y))],
        functions.Probit: lambda: [(unit, REAL_LINE, 1, functions.Phi(y))],
        functions.LogPhi: lambda: [(REAL_LINE, NEGATIVE, 1, numeric_inverse(function(POINT), REAL_LINE, 1))],
        functions.Erf: lambda: [(REAL_LINE, signed_unit, 1, numeric_inverse(function(POINT), REAL_LINE, 1))],
    }
    if function not in table:
        raise Undecided(f"the shape of `{function.__name__}` is not known")
    rows = table[function]()  # type: ignore[no-untyped-call]
    return [Branch(domain, image, way, function(POINT), inverse) for domain, image, way, inverse in rows]


def _periodic_branches(function: type, span: Interval) -> list[Branch]:
    if not span[1] - span[0] <= MOST_TURNS * pi:
        raise Undecided(f"`{function.__name__}` repeats itself")
    offset = S.Half if function in (sympy.sin, sympy.tan) else S.Zero
    first, last = (int(sympy.floor(end / pi + offset)) for end in span)
    branches = []
    for turn in range(first, last + 1):
        domain, flip = ((turn - offset) * pi, (turn + 1 - offset) * pi), -1 if turn % 2 else 1
        direction, angle = {
            sympy.sin: (flip, sympy.asin(flip * VALUE)),
            sympy.cos: (-flip, sympy.acos(flip * VALUE)),
            sympy.tan: (1, sympy.atan(VALUE)),
            sympy.cot: (-1, pi / 2 - sympy.atan(VALUE)),
        }[function]
        image = (-S.One, S.One) if function in (sympy.sin, sympy.cos) else REAL_LINE
        branches.append(Branch(domain, image, direction, function(POINT), turn * pi + angle))
    return branches


def direction_of(slope: Expr) -> int:
    """The sign of a coefficient."""
    if slope.is_extended_positive or slope.is_extended_negative:
        return 1 if slope.is_extended_positive else -1
    raise UnknownSign(slope)


def power_branches(exponent: Expr) -> list[Branch]:
    """The branches of a power. Only a whole exponent admits a negative base."""
    forward, direction = POINT**exponent, direction_of(exponent)
    branches = [Branch(POSITIVE, POSITIVE, direction, forward, VALUE ** (1 / exponent))]
    if exponent.is_even:
        branches.insert(0, Branch(NEGATIVE, POSITIVE, -direction, forward, -(VALUE ** (1 / exponent))))
    elif exponent.is_odd:
        branches.insert(0, Branch(NEGATIVE, NEGATIVE, direction, forward, -((-VALUE) ** (1 / exponent))))
    return branches


def rational_branches(forward: Expr) -> list[Branch] | None:
    """The branches of a line, a ratio of lines, a parabola or a·t + b + c/t. None for any other shape."""
    if not forward.is_rational_function(POINT):
        return None
    top, bottom = (_coefficients(part) for part in forward.as_numer_denom())
    if top is None or bottom is None:
        return None
    if len(bottom) == 1 and len(top) > 1:
        scaled = [coefficient / bottom[0] for coefficient in top]
        return _line(forward, *scaled) if len(top) == 2 else _parabola(forward, *scaled)
    if len(bottom) == 2 and len(top) <= 2:
        return _ratio_of_lines(forward, *[S.Zero, *top][-2:], *bottom)
    if len(bottom) == 2 and bottom[1] == 0 and top[2] != 0:
        return _hyperbola(forward, *(coefficient / bottom[0] for coefficient in top))
    return None


def _coefficients(polynomial: Expr) -> list[Expr] | None:
    """From the highest power down, if the degree is at most 2. Differentiating leaves them unexpanded."""
    coefficients: list[Expr] = []
    for order in (1, 2, 3):
        coefficients.insert(0, at(polynomial, S.Zero))
        polynomial = polynomial.diff(POINT) / order
        if polynomial == 0:
            return coefficients
    return None


def _line(forward: Expr, slope: Expr, intercept: Expr) -> list[Branch]:
    return [Branch(REAL_LINE, REAL_LINE, direction_of(slope), forward, (VALUE - intercept) / slope)]


def _ratio_of_lines(forward: Expr, a: Expr, b: Expr, c: Expr, d: Expr) -> list[Branch] | None:
    """(a t + b) / (c t + d)."""
    determinant = sympy.expand(a * d - b * c)
    if determinant == 0:
        return None
    direction_of(c)
    direction, pole, level = direction_of(determinant), -d / c, a / c
    if a.could_extract_minus_sign() or (a == 0 and not c.could_extract_minus_sign()):
        a, b, c, d = -a, -b, -c, -d
    inverse = (d * VALUE - b) / (a - c * VALUE)
    return [
        between((-oo, pole), level, sympy.zoo, direction, forward, inverse),
        between((pole, oo), sympy.zoo, level, direction, forward, inverse),
    ]


def _parabola(forward: Expr, a: Expr, b: Expr, c: Expr) -> list[Branch]:
    """a t² + b t + c."""
    opening, vertex, extreme = direction_of(a), -b / (2 * a), c - b**2 / (4 * a)
    image = (extreme, oo) if opening > 0 else (-oo, extreme)
    branches = []
    for domain, direction in (((-oo, vertex), -opening), ((vertex, oo), opening)):
        slope = direction * sqrt(b**2 + 4 * a * (VALUE - c))
        # Of the two forms of the root, take the one that adds like signs.
        inverse = 2 * (VALUE - c) / (b + slope) if (direction * b).is_positive else (slope - b) / (2 * a)
        branches.append(Branch(domain, image, direction, forward, inverse))
    return branches


def _hyperbola(forward: Expr, a: Expr, b: Expr, c: Expr) -> list[Branch]:
    """a t + b + c/t, which is b + k sinh(u) or b + k cosh(u) at t = ±scale·exp(u)."""
    rise, fall = direction_of(a), direction_of(c)
    scale, height = sqrt(rise * fall * c / a), 2 * rise * sqrt(rise * fall * a * c)
    level = (VALUE - b) / height
    if rise != fall:
        return [
            Branch(NEGATIVE, REAL_LINE, rise, forward, -scale * exp(-sympy.asinh(level))),
            Branch(POSITIVE, REAL_LINE, rise, forward, scale * exp(sympy.asinh(level))),
        ]
    left, right, pole = sympy.acosh(-level), sympy.acosh(level), sympy.zoo
    return [
        between((-oo, -scale), pole, b - height, rise, forward, -scale * exp(left)),
        between((-scale, S.Zero), b - height, pole, -rise, forward, -scale * exp(-left)),
        between((S.Zero, scale), pole, b + height, -rise, forward, scale * exp(-right)),
        between((scale, oo), b + height, pole, rise, forward, scale * exp(right)),
    ]
