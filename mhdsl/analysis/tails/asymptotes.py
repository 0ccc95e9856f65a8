"""The growth of an expression, from the growth of what it reads."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

import numpy as np
import sympy
from sympy import Expr, S, exp, log

from mhdsl.analysis.tails import growth
from mhdsl.analysis.tails.growth import SERIES, SIGN, UNKNOWN, ZERO, Growth, choose
from mhdsl.functions import LogAddExp, Magnitude
from mhdsl.functions.logic import Larger, Present, Smaller
from mhdsl.functions.primitive import Comparison, Weighted, Where
from mhdsl.functions.record import Record, record_of
from mhdsl.ir.fold import Fold
from mhdsl.ir.indexed import Choose


def of_formula(node: Expr, known: Callable[[Expr], Growth | None]) -> Growth:
    """`known` gives the growth of every leaf, and of any other part that it wishes to."""
    return Fold(known, _applied)(node)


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
    if isinstance(node, sympy.Abs | Magnitude):
        return growth.by_sign(first, first, first, growth.negative(first))
    if isinstance(node, LogAddExp):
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
    return _by_record(record_of(node), parts)


def _by_record(record: type[Record], parts: list[Growth]) -> Growth:
    """By continuity where the arguments have finite limits, and otherwise by the function's asymptotes."""
    if record.kernel is None:
        return UNKNOWN
    constants = list(map(growth.is_constant, parts))
    are_constant = reduce(np.logical_and, constants)
    limits = [growth.limit(part[..., SERIES]) for part in parts]
    are_finite = np.isfinite(sum(limits))
    value = record.on_arrays(*(np.where(are_finite, end, 1.0) for end in limits))
    is_continuous = are_constant | bool(record.domain)
    result = choose(are_finite & is_continuous, growth.tending_to(value, are_constant), UNKNOWN)
    moves_alone = ~constants[record.asymptotic_in] & (sum(constants) == len(parts) - 1)
    symbols = sympy.symbols(f"x:{len(parts)}", real=True)
    for end, formula in record.asymptotes(*symbols).items() if record.asymptotes else ():
        if np.any(rows := moves_alone & (limits[record.asymptotic_in] == float(end))):
            found = of_formula(S(formula), dict(zip(symbols, parts, strict=True)).get)
            result = choose(rows, choose(found[..., SIGN] == 0, ZERO, growth.varying(found)), result)
    return result
