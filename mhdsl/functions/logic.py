"""Conditions as numbers worth 1 or 0, and the functions that choose by comparing."""

from __future__ import annotations

from typing import Any

import numpy as np
import sympy
from sympy import Expr, S

from mhdsl.functions.primitive import Comparison, Less, LessEqual, Primitive, Where
from mhdsl.functions.record import CONCAVE, CONVEX, REALS, RISES, UNIT, quietly, shorthand
from mhdsl.numerics import choices


class Present(Primitive):
    """1 where a value of the data is not missing."""

    kernel, cost, image, flaw = choices.present, 0.0, UNIT, "jump"
    is_integer = True
    is_nonnegative = True
    definition = staticmethod(lambda value: S.One)
    on_arrays = staticmethod(lambda value: ~np.isnan(value) * 1.0)


class Extreme(Primitive):
    takes, pairwise, cost, gates = ("a", "b"), True, 0.0, True
    domain, flaw, direction = (REALS, REALS), "kink", RISES

    def _eval_is_integer(self) -> bool | None:
        return all(side.is_integer for side in self.args) or None


class Larger(Extreme):
    called, notation, replaces, curvature = "max", "max", sympy.Max, CONVEX
    definition, kernel, on_arrays = staticmethod(sympy.Max), choices.larger, quietly(np.maximum)

    @classmethod
    def eval(cls, left: Expr, right: Expr) -> Expr | None:
        if LessEqual(left, right) == 1:
            return right
        return left if LessEqual(right, left) == 1 else None

    def fdiff(self, argindex: int = 1) -> Expr:
        return LessEqual(*self.args[::-1]) if argindex == 1 else Less(*self.args)

    def _eval_is_extended_positive(self) -> bool | None:
        return any(side.is_extended_positive for side in self.args) or None

    def _eval_is_extended_nonnegative(self) -> bool | None:
        return any(side.is_extended_nonnegative for side in self.args) or None


class Smaller(Extreme):
    called, notation, replaces, curvature = "min", "min", sympy.Min, CONCAVE
    definition, kernel, on_arrays = staticmethod(sympy.Min), choices.smaller, quietly(np.minimum)

    @classmethod
    def eval(cls, left: Expr, right: Expr) -> Expr | None:
        if LessEqual(left, right) == 1:
            return left
        return right if LessEqual(right, left) == 1 else None

    def fdiff(self, argindex: int = 1) -> Expr:
        return LessEqual(*self.args) if argindex == 1 else Less(*self.args[::-1])

    def _eval_is_extended_positive(self) -> bool | None:
        return all(side.is_extended_positive for side in self.args) or None


class Floor(Primitive):
    called, brackets, replaces = "floor", "⌊⌋", sympy.floor
    definition, kernel, cost, on_arrays = staticmethod(sympy.floor), choices.floor, 0.0, quietly(np.floor)
    flaw, direction = "jump", RISES
    is_integer = True

    @classmethod
    def eval(cls, value: Expr) -> Expr | None:
        if value.is_integer or value.is_infinite:
            return value
        return sympy.floor(value) if value.is_number else None

    def fdiff(self, argindex: int = 1) -> Expr:
        return S.Zero

    @classmethod
    def call(cls, *arguments: Expr) -> Expr:
        """A quotient of whole numbers is moved off the step, where it could be rounded either way."""
        (x,) = arguments
        top, bottom = x.as_numer_denom() if x.is_rational and not x.is_integer else (x, S.One)
        return cls((top + S.Half) / bottom if top.is_integer and bottom.is_Integer and bottom > 1 else x)


@shorthand("x")
def ceil(x: Expr) -> Expr:
    return -Floor.call(-x)


@shorthand("x")
def round_(x: Expr) -> Expr:
    return Floor(x + S.Half)


@shorthand("a", "b")
def mod(a: Expr, b: Expr) -> Expr:
    return a - b * Floor.call(a / b)


def is_condition(expression: Expr) -> bool:
    """Whether the expression is evidently worth 0 or 1."""
    if expression.is_Mul:
        return all(map(is_condition, expression.args))
    if expression.is_Add:
        return len(expression.args) == 2 and S.One in expression.args and is_condition(1 - expression)
    return expression in (0, 1) or isinstance(expression, Comparison | Present)


def between(value: Expr, low: Expr, high: Expr, closed: bool) -> Expr:
    below: Any = LessEqual if closed else Less
    above_low = S.One if low == S.NegativeInfinity else below(0, value - low)
    return above_low * (S.One if high == S.Infinity else below(0, high - value))


def wall(condition: Expr) -> Expr:
    """The log density that forbids everything outside a condition."""
    return Where(condition, S.Zero, S.NegativeInfinity)


def wall_condition(term: Expr) -> Expr | None:
    """The condition of a wall, and None for any other term."""
    return term.args[0] if isinstance(term, Where) and term.args[1:] == (0, S.NegativeInfinity) else None
