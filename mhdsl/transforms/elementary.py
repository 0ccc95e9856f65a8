"""The branches of a function, a power or a simple ratio, with inverses written so that they do not cancel."""

from __future__ import annotations

import sympy
from sympy import Expr, S, exp, oo, pi, sqrt

from mhdsl.functions.record import record_of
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
MOST_TURNS = 6


def numeric_inverse(forward: Expr, domain: Interval, direction: int) -> Expr:
    """The inverse of a monotone expression, to be found by root finding."""
    unknown = sympy.Dummy("t", real=True)
    return Root(direction * VALUE, direction * at(forward, unknown), unknown, *domain)


def function_branches(node: Expr, span: Interval) -> list[Branch]:
    """The branches of the node's function: at least those that meet the numeric interval `span`."""
    record, name = record_of(node), node.func.__name__
    if len(node.args) != 1 or not record.direction or record.flaw == "jump":
        raise Undecided(f"the shape of `{name}` is not known")
    (low, high), (least, most) = map(S, record.branch or record.domain[0]), map(S, record.image)
    forward, direction = node.func(POINT), record.direction
    inverse = record.inverted(VALUE) if record.inverted else numeric_inverse(forward, (low, high), direction)
    if not record.period:
        mirror = [Branch(NEGATIVE, (least, most), -direction, forward, -inverse)] if record.mirrors else []
        return [*mirror, Branch((low, high), (least, most), direction, forward, inverse)]
    if not span[1] - span[0] <= MOST_TURNS * pi:
        raise Undecided(f"`{name}` repeats itself")
    first, last = (int(sympy.floor((end - low) / pi)) for end in span)
    branches = []
    for shift in (turn * pi for turn in range(first, last + 1)):
        flip = 1 if (shift / record.period).is_integer else -1
        back = shift + inverse.xreplace({VALUE: flip * VALUE})
        branches.append(Branch((low + shift, high + shift), (least, most), flip * direction, forward, back))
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
