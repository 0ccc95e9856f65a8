"""SymPy's own functions, whose definitions and derivatives it has, and shorthands in terms of them."""

from __future__ import annotations

import math

import numpy as np
import sympy
from sympy import Expr, Mul, S, exp, log, oo, pi

from mhdsl.functions.elementary import LogCosh, Sigmoid
from mhdsl.functions.logic import Larger
from mhdsl.functions.normal import CauchyCdf, Phi
from mhdsl.functions.primitive import Less, Where
from mhdsl.functions.record import (
    CONCAVE,
    CONVEX,
    FALLS,
    POSITIVE,
    REALS,
    REPLACEMENTS,
    RISES,
    SIGNED_UNIT,
    Record,
    quietly,
    scipy_special,
    shorthand,
)
from mhdsl.numerics import choices, elementary

HALF_TURN = (-pi / 2, pi / 2)


class Exp(Record):
    function, called = exp, "exp"
    kernel, cost, on_arrays = elementary.exp, 1.0, quietly(np.exp)
    domain, image, direction, curvature = (REALS,), POSITIVE, RISES, CONVEX
    inverted = log


class Log(Record):
    function, called = log, "log"
    kernel, cost, on_arrays = elementary.log, 1.0, quietly(np.log)
    domain, direction, curvature = (POSITIVE,), RISES, CONCAVE
    inverted, antilog = exp, lambda x: x

    @classmethod
    def call(cls, *arguments: Expr) -> Expr:
        return -oo if arguments[0] == 0 else log(*arguments)

    @classmethod
    def outside(cls, *arguments: Expr) -> list[tuple[Expr, Expr]]:
        return [(Mul(*(f for f in Mul.make_args(arguments[0]) if not f.is_extended_positive)), S.Zero)]


class Abs(Record):
    function, called, brackets = sympy.Abs, "abs", "||"
    kernel, cost, on_arrays = elementary.magnitude, 0.1, quietly(np.abs)
    domain, image, flaw, curvature = (REALS,), POSITIVE, "kink", CONVEX
    branch, direction, mirrors, inverted = POSITIVE, RISES, True, lambda y: y

    @classmethod
    def call(cls, *arguments: Expr) -> Expr:
        # Of a value that might be complex, SymPy would write it with its real and imaginary parts.
        (x,) = arguments
        return sympy.Abs(x) if x.is_extended_real else Larger(x, -x)


class Sign(Record):
    function, called = sympy.sign, "sign"
    kernel, cost, on_arrays = choices.sign, 0.1, quietly(np.sign)
    image, flaw, direction = SIGNED_UNIT, "jump", RISES

    @classmethod
    def call(cls, *arguments: Expr) -> Expr:
        (x,) = arguments
        return sympy.sign(x) if x.is_extended_real else Less(0, x) - Less(x, 0)


class Sin(Record):
    function, called = sympy.sin, "sin"
    kernel, cost, on_arrays = elementary.sin, 1.0, quietly(np.sin)
    domain, image, period = (REALS,), SIGNED_UNIT, 2 * pi
    branch, direction, inverted = HALF_TURN, RISES, sympy.asin
    asymptotes = lambda x: {0: x}


class Cos(Record):
    function, called = sympy.cos, "cos"
    kernel, cost, on_arrays = elementary.cos, 1.0, quietly(np.cos)
    domain, image, period = (REALS,), SIGNED_UNIT, 2 * pi
    branch, direction, inverted = (0, pi), FALLS, sympy.acos


class Tan(Record):
    function, called = sympy.tan, "tan"
    kernel, on_arrays = math.tan, quietly(np.tan)
    period, branch, direction, inverted = pi, HALF_TURN, RISES, sympy.atan


class Cot(Record):
    """SymPy writes it for a shifted tangent."""

    function = sympy.cot
    kernel, on_arrays = elementary.cot, quietly(lambda x: 1 / np.tan(x))
    period, branch, direction, inverted = pi, (0, pi), FALLS, lambda y: pi / 2 - sympy.atan(y)


class Asin(Record):
    function, called = sympy.asin, "asin"
    kernel, on_arrays = math.asin, quietly(np.arcsin)
    domain, image, direction, inverted = (SIGNED_UNIT,), HALF_TURN, RISES, sympy.sin
    asymptotes = lambda x: {0: x}


class Acos(Record):
    function, called = sympy.acos, "acos"
    kernel, on_arrays = math.acos, quietly(np.arccos)
    domain, image, direction, inverted = (SIGNED_UNIT,), (0, pi), FALLS, sympy.cos


class Atan(Record):
    function, called = sympy.atan, "atan"
    kernel, on_arrays = math.atan, quietly(np.arctan)
    domain, image, direction, inverted = (REALS,), HALF_TURN, RISES, sympy.tan
    asymptotes = lambda x: {-oo: -pi / 2, 0: x, oo: pi / 2}
    as_cdf = CauchyCdf


class Atan2(Record):
    function, called, takes = sympy.atan2, "atan2", ("y", "x")
    kernel, on_arrays = math.atan2, quietly(np.arctan2)
    image = (-pi, pi)

    @classmethod
    def call(cls, *arguments: Expr) -> Expr:
        y, x = arguments
        return Where(Less(x, 0), pi, 0) if y == 0 else sympy.atan2(y, x)


class Sinh(Record):
    function, called = sympy.sinh, "sinh"
    kernel, on_arrays = math.sinh, quietly(np.sinh)
    domain, direction, inverted = (REALS,), RISES, sympy.asinh
    asymptotes = lambda x: {-oo: -exp(-x) / 2, 0: x, oo: exp(x) / 2}


class Cosh(Record):
    function, called = sympy.cosh, "cosh"
    kernel, on_arrays = math.cosh, quietly(np.cosh)
    domain, image, curvature = (REALS,), (1, oo), CONVEX
    branch, direction, mirrors, inverted = POSITIVE, RISES, True, sympy.acosh
    asymptotes = lambda x: {-oo: exp(-x) / 2, oo: exp(x) / 2}
    logarithm = LogCosh


class Tanh(Record):
    function, called = sympy.tanh, "tanh"
    kernel, cost, on_arrays = elementary.tanh, 1.0, quietly(np.tanh)
    domain, image, direction, inverted = (REALS,), SIGNED_UNIT, RISES, sympy.atanh
    asymptotes = lambda x: {-oo: -1, 0: x, oo: 1}
    as_cdf = lambda x: Sigmoid(2 * x)


class Asinh(Record):
    function, called = sympy.asinh, "asinh"
    kernel, on_arrays = math.asinh, quietly(np.arcsinh)
    domain, direction, inverted = (REALS,), RISES, sympy.sinh
    asymptotes = lambda x: {-oo: -log(-2 * x), 0: x, oo: log(2 * x)}


class Acosh(Record):
    function, called = sympy.acosh, "acosh"
    kernel, on_arrays = math.acosh, quietly(np.arccosh)
    domain, image, direction, curvature, inverted = ((1, oo),), POSITIVE, RISES, CONCAVE, sympy.cosh
    asymptotes = lambda x: {oo: log(2 * x)}


class Atanh(Record):
    function, called = sympy.atanh, "atanh"
    kernel, on_arrays = math.atanh, quietly(np.arctanh)
    domain, direction, inverted = (SIGNED_UNIT,), RISES, sympy.tanh
    asymptotes = lambda x: {0: x}


class Erfc(Record):
    """SymPy writes it in the limits of an expression in `Phi`."""

    function = sympy.erfc
    kernel, on_arrays = math.erfc, quietly(lambda x: scipy_special().erfc(x))
    domain, image, direction = (REALS,), (0, 2), FALLS


REPLACEMENTS[sympy.erfc] = lambda x: 2 * Phi(-sympy.sqrt(2) * x)


@shorthand("x")
def sqrt(x: Expr) -> Expr:
    return sympy.sqrt(x)


@shorthand("x")
def log2(x: Expr) -> Expr:
    return log(x) / log(2)


@shorthand("x")
def log10(x: Expr) -> Expr:
    return log(x) / log(10)


@shorthand("p")
def logit(p: Expr) -> Expr:
    return log(p) - log(1 - p)
