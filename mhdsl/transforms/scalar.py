"""Coordinates for a scalar on an interval: the default, the named ones, and a user's expression."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import sympy
from sympy import Expr, S, Symbol, exp, log, oo

from mhdsl.errors import ModelError, did_you_mean
from mhdsl.functions import Expm1, InverseSoftplus, Log1p, Phi, Probit, Sigmoid, Softplus
from mhdsl.functions.logic import Larger, Smaller
from mhdsl.functions.primitive import LessEqual, Where
from mhdsl.ir.stable import log_of
from mhdsl.transforms.branch import POINT, REAL_LINE, VALUE, at_most, shown_interval


@dataclass(frozen=True)
class Transform:
    """A one-to-one map between a support and the open interval `image` that its coordinate ranges over."""

    name: str  # empty for a user's expression
    image: tuple[Expr, Expr]
    _forward: Expr
    _inverse: Expr
    _jacobian: Expr
    _log_jacobian: Expr

    def forward(self, theta: Expr) -> Expr:
        """The coordinate of theta."""
        return self._forward.xreplace({POINT: S(theta)})

    def inverse(self, x: Expr) -> Expr:
        """The theta whose coordinate is x."""
        return self._inverse.xreplace({VALUE: S(x)})

    def jacobian(self, x: Expr) -> Expr:
        """|d theta / dx|."""
        return self._jacobian.xreplace({VALUE: S(x)})

    def log_jacobian(self, x: Expr) -> Expr:
        """log |d theta / dx|, in a form that stays accurate in the tails."""
        return self._log_jacobian.xreplace({VALUE: S(x)})


@dataclass(frozen=True)
class Standard:
    """An increasing map from `domain` onto the real line, and its inverse."""

    domain: tuple[Expr, Expr]
    forward: Callable[[Expr], Expr]
    inverse: Callable[[Expr], Expr]


HALF_LINE, UNIT_INTERVAL = (S.Zero, oo), (S.Zero, S.One)
NAMED: dict[str, Standard] = {}


def register(
    name: str, domain: tuple[Expr, Expr], forward: Callable[[Expr], Expr], inverse: Callable[[Expr], Expr]
) -> None:
    """Add `via name`: an increasing map from `domain` onto the real line. Its Jacobian is derived."""
    if domain not in (REAL_LINE, HALF_LINE, UNIT_INTERVAL):
        raise ValueError(f"the domain of `{name}` must be (-oo, oo), (0, oo) or (0, 1), not {domain}")
    NAMED[name] = Standard(domain, forward, inverse)


register("identity", REAL_LINE, lambda theta: theta, lambda x: x)
register("log", HALF_LINE, log, exp)
register("softplus", HALF_LINE, InverseSoftplus, Softplus)
register("logit", UNIT_INTERVAL, lambda p: log(p / (1 - p)), Sigmoid)
register("probit", UNIT_INTERVAL, Probit, Phi)
register("cloglog", UNIT_INTERVAL, lambda p: log(-Log1p(-p)), lambda x: -Expm1(-exp(x)))


def may_be_infinite(end: Expr, infinity: Expr) -> bool:
    """Whether a bound is this infinity in some rows, as `where(c, 0, inf)` is."""
    if not isinstance(end, Where | Larger | Smaller):
        return bool(end == infinity)
    every = not isinstance(end, Where) and isinstance(end, Larger) == (infinity == -oo)
    return (all if every else any)(may_be_infinite(part, infinity) for part in end.args[-2:])


def default_transform(low: Expr, high: Expr) -> Transform:
    """The identity on the real line, a log on a half-line, and a logit between two bounds."""
    for side, (end, infinity) in enumerate(((low, -oo), (high, oo))):
        if end != infinity and may_be_infinite(S(end), infinity):
            finite, bound = LessEqual(abs(end), sys.float_info.max), sympy.Dummy(real=True)
            cases = [default_transform(*((low, e) if side else (e, high))) for e in (bound, infinity)]
            formulas = zip(
                *((c._forward, c._inverse, c._jacobian, c._log_jacobian) for c in cases), strict=True
            )
            return Transform(
                "", REAL_LINE, *(Where(finite, a.xreplace({bound: end}), b) for a, b in formulas)
            )
    finite_ends = (low != -oo) + (high != oo)
    return named_transform(("identity", "log", "logit")[finite_ends], low, high)


def named_transform(name: str, low: Expr, high: Expr) -> Transform:
    """A registered transform, shifted, scaled or reflected to fit the support (low, high)."""
    if name not in NAMED:
        hint = did_you_mean(name, NAMED) or f"the named transforms are {', '.join(NAMED)}"
        raise ModelError(f"there is no transform called `{name}`", hint=hint)
    standard, low, high = NAMED[name], S(low), S(high)
    origin, width, direction, image = S.Zero, S.One, 1, REAL_LINE
    if standard.domain == REAL_LINE:
        image = (low if low == -oo else standard.forward(low), high if high == oo else standard.forward(high))
    elif standard.domain == UNIT_INTERVAL:
        if low == -oo or high == oo:
            raise _misfit(name, "a lower and an upper bound", low, high)
        origin, width = low, high - low
    elif low != -oo:
        origin, image = low, (-oo, oo if high == oo else standard.forward(high - low))
    elif high != oo:
        origin, direction = high, -1
    else:
        raise _misfit(name, "a lower or an upper bound", low, high)

    forward, inverse, slope, log_slope = _derive(standard)
    fitted = {POINT: direction * (POINT - origin) / width}
    if standard.domain == UNIT_INTERVAL:
        fitted[1 - POINT] = (high - POINT) / width  # so that the widths cancel in a logit
    theta = origin + direction * width * inverse
    return Transform(name, image, forward.xreplace(fitted), theta, width * slope, log_of(width) + log_slope)


def from_expression(expression: Expr, variable: Symbol, low: Expr, high: Expr) -> Transform:
    """The coordinate that a user writes out, which must be one-to-one on the whole of (low, high)."""
    # Imported here because most models need only the named transforms.
    from mhdsl.transforms.monotone import Problem
    from mhdsl.transforms.tidy import magnitude, slope_of

    problem = Problem.of(expression, variable, (low, high), REAL_LINE)
    branch = problem.solve(Problem.only_branch)
    if not (
        at_most(branch.domain[0], problem.interval[0]) and at_most(problem.interval[1], branch.domain[1])
    ):
        raise ModelError(
            f"the expression after `via` is defined only for `{variable.name}` in "
            f"{shown_interval(*problem.restore_ends(branch.domain))}, "
            f"but the support is {shown_interval(S(low), S(high))}",
            hint=f"constrain `{variable.name}` to that interval, or choose another expression",
        )
    slopes = magnitude(slope_of(branch.inverse.xreplace({VALUE: POINT})), branch.image)
    return Transform(
        "",
        problem.restore_ends(branch.image),
        S(expression).xreplace({variable: POINT}),
        problem.restore(branch.inverse),
        *(problem.restore(slope.xreplace({POINT: VALUE})) for slope in slopes),
    )


@cache
def _derive(standard: Standard) -> tuple[Expr, Expr, Expr, Expr]:
    inverse = standard.inverse(VALUE)
    slope = inverse.diff(VALUE)
    return standard.forward(POINT), inverse, slope, log_of(slope)


def _misfit(name: str, needs: str, low: Expr, high: Expr) -> ModelError:
    return ModelError(
        f"`via {name}` needs {needs}, but the support is {shown_interval(low, high)}",
        hint="add a constraint such as `positive` or `in (low, high)`, or leave `via` out",
    )
