"""The growth of an expression, from the growth of what it reads."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, reduce
from typing import Any

import numpy as np
import sympy
from sympy import Expr, S, exp, log, pi

from mhdsl import functions
from mhdsl.analysis.tails import growth
from mhdsl.analysis.tails.growth import SERIES, SIGN, UNKNOWN, ZERO, Growth, choose
from mhdsl.functions.incomplete import LogGammaP, LogGammaQ, LogStudentCdf, log_student_density
from mhdsl.functions.integrals import LogBesselI0
from mhdsl.functions.logic import Larger, Present, Smaller
from mhdsl.functions.primitive import Comparison, Less, Primitive, Weighted, Where
from mhdsl.ir.evaluator import NUMPY
from mhdsl.ir.indexed import Choose

Z, OTHER = sympy.symbols("z a", real=True)


@cache
def _templates() -> dict[type, tuple[Any, Any, Any]]:
    """What f(z), or f(a, z), is like as z → -∞, 0 and ∞: the difference tends to 0, and the ratio to 1.

    None means that continuity settles it, or nothing does.
    """
    z, a = Z, OTHER
    log_tail = -(z**2) / 2 - log(functions.Magnitude(z)) - log(2 * pi) / 2
    gamma_head = a * log(z) - functions.LogGamma(a + 1)
    gamma_tail = (a - 1) * log(z) - z - functions.LogGamma(a)
    student_tail = log_student_density(a, z) + log(functions.Magnitude(z) / a)
    rising_head = Where(Less(0, a), log(z) + functions.LogGamma(a), Where(a, S.NaN, 0))
    return {
        functions.Softplus: (exp(z), None, z),
        functions.Sigmoid: (exp(z), None, S.One),
        functions.LogSoftplus: (z, None, log(z)),
        functions.InverseSoftplus: (None, log(z), z),
        functions.Log1p: (None, z, log(z)),
        functions.Expm1: (-S.One, z, exp(z) - 1),
        functions.Log1mExp: (-exp(z), log(-z), None),
        functions.Log1mExpExp: (z, None, -exp(-exp(z))),
        functions.Log1pSquare: (2 * log(-z), z**2, 2 * log(z)),
        functions.Phi: (exp(log_tail), None, S.One),
        functions.LogPhi: (log_tail, None, -exp(log_tail)),
        functions.Erf: (-S.One, 2 * z / sympy.sqrt(pi), S.One),
        functions.LogGamma: (None, -log(z), (z - S.Half) * log(z) - z + log(2 * pi) / 2),
        functions.LogRising: (None, rising_head, a * log(z)),  # here z is the first argument
        LogGammaP: (None, gamma_head, -exp(gamma_tail)),
        LogGammaQ: (None, -exp(gamma_head), gamma_tail),
        LogStudentCdf: (student_tail, None, -exp(student_tail)),
        LogBesselI0: (None, z**2 / 4, z - log(2 * pi * z) / 2),
        sympy.atan: (-pi / 2, z, pi / 2),
        sympy.tanh: (-S.One, z, S.One),
        sympy.sinh: (-exp(-z) / 2, z, exp(z) / 2),
        sympy.cosh: (exp(-z) / 2, None, exp(z) / 2),
        sympy.asinh: (-log(-2 * z), z, log(2 * z)),
        sympy.sin: (None, z, None),
        sympy.cos: (None, None, None),
    }


def of_formula(node: Expr, known: Callable[[Expr], Growth | None]) -> Growth:
    """`known` gives the growth of every leaf, and of any other part that it wishes to."""

    @cache
    def visit(part: Expr) -> Growth:
        found = known(part)
        return _applied(part, [visit(argument) for argument in part.args]) if found is None else found

    return visit(node)


def _applied(node: Expr, parts: list[Growth]) -> Growth:
    if not parts:
        return growth.constant(float(node)) if node.is_number and node.is_extended_real else UNKNOWN
    first = parts[0]
    if node.is_Add:
        return reduce(growth.add, parts)
    if node.is_Mul or isinstance(node, Weighted):
        return reduce(growth.multiply, parts)
    if node.is_Pow:
        if node.exp == 2:
            return growth.multiply(first, first)
        if growth.is_constant(parts[1]).all():
            return growth.power(first, parts[1][..., 3])
        return growth.exp(growth.multiply(parts[1], growth.log(first)))
    if isinstance(node, exp | log):
        return growth.exp(first) if isinstance(node, exp) else growth.log(first)
    if isinstance(node, sympy.Abs | functions.Magnitude):
        return growth.by_sign(first, first, first, growth.negative(first))
    if isinstance(node, functions.LogAddExp):
        return growth.log_add_exp(*parts)
    if isinstance(node, Larger):
        return growth.larger(*parts)
    if isinstance(node, Smaller):
        return growth.negative(growth.larger(*map(growth.negative, parts)))
    if isinstance(node, Present):
        return choose(np.isnan(first[..., 0]), UNKNOWN, growth.constant(1.0))
    if isinstance(node, Where):
        return growth.by_sign(first, parts[1], parts[2], parts[1])
    if isinstance(node, Choose):
        index = np.where(growth.is_constant(first), first[..., 3], 0)
        return reduce(lambda rest, k: choose(index == k, parts[k], rest), range(1, len(parts)), UNKNOWN)
    if isinstance(node, Comparison):
        gap = growth.add(first, growth.negative(parts[1]))
        return growth.by_sign(gap, *(growth.constant(node.on_arrays(sign, 0)) for sign in (1, 0, -1)))
    return _special(node, parts)


def _special(node: Expr, parts: list[Growth]) -> Growth:
    name, templates = type(node).__name__, _templates().get(type(node))
    are_constant = reduce(np.logical_and, map(growth.is_constant, parts))
    if not (templates or isinstance(node, Primitive)):
        return UNKNOWN
    function = getattr(node, "on_arrays", None) or NUMPY.get(name) or getattr(np, name)
    limits = [growth.limit(part[..., SERIES]) for part in parts]
    are_finite = np.isfinite(sum(limits))
    value = function(*(np.where(are_finite, end, 1.0) for end in limits))
    result = choose(
        are_finite & (are_constant | bool(templates)), growth.tending_to(value, are_constant), UNKNOWN
    )
    moving = 0 if isinstance(node, functions.LogRising) else -1
    leaves = {Z: parts[moving], OTHER: parts[-1 - moving]}
    is_covered = ~are_constant & (len(parts) == 1 or growth.is_constant(leaves[OTHER]))
    for end, template in zip((-np.inf, 0.0, np.inf), templates or (), strict=False):
        if template is not None and np.any(rows := is_covered & (limits[moving] == end)):
            found = of_formula(template, leaves.get)
            result = choose(rows, choose(found[..., SIGN] == 0, ZERO, growth.varying(found)), result)
    return result
