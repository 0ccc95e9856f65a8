"""Conditions on arguments. The audit checks those that data settles; the rest bound the density."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from sympy import Abs, Expr, Rational, S

from mhdsl.distributions.base import Domain
from mhdsl.functions.logic import Floor, between
from mhdsl.functions.primitive import Equal, Less, Where
from mhdsl.ir.array import Array, cholesky, over
from mhdsl.ir.indexed import new_index
from mhdsl.ir.steps import Loop

SUM_TOLERANCE = Rational(1, 10**6)
MOST_WRITTEN_OUT = 12


@dataclass(frozen=True)
class Requirement:
    condition: Expr
    value: Expr | None  # shown if the condition fails
    message: str
    loops: tuple[Loop, ...] = ()  # over the elements of a vector or matrix
    self_enforcing: bool = False  # the density is NaN without it, so it needs no guard


def requirements_of(value: Any, domain: Domain, what: str, is_factor: bool = False) -> list[Requirement]:
    shape = value.shape if isinstance(value, Array) else ()
    loops = tuple(Loop(new_index(name), S.One, length) for name, length in zip("kl", shape, strict=False))
    at = [loop.symbol for loop in loops]
    element = value.at(*at) if loops else value
    high = S.Infinity if domain.structure == "simplex" else domain.high  # the sum sees to that
    condition = between(element, domain.low, high, domain.closed)
    if domain.integer:
        condition *= Equal(Floor(element), element)
    message = f"{what} must be {domain.description}"
    found = [Requirement(condition, element, message, loops)]
    found.append(Requirement(Less(Abs(element), S.Infinity, evaluate=False), element, message, loops, True))
    if domain.structure == "simplex":
        size = shape[0]
        short = size.is_Integer and size <= MOST_WRITTEN_OUT  # so that p + (1 - p) cancels
        total = sum(value.at(S(k + 1)) for k in range(size)) if short else over(size, value.at)
        found.append(Requirement(Less(Abs(total - 1), SUM_TOLERANCE), total, f"{what} must sum to 1"))
    elif domain.structure == "ordered":
        later = (Loop(at[0], S(2), shape[0]),)
        found.append(Requirement(Less(value.at(at[0] - 1), element), element, f"{what} must increase", later))
    elif is_factor:
        lower = Where(Less(*at), Equal(element, 0), Where(Equal(*at), Less(0, element), 1))
        message = f"{what} must be lower triangular, with a positive diagonal"
        found.append(Requirement(lower, element, message, loops))
    elif domain.structure == "covariance":
        definite = Less(0, cholesky(value).at(shape[0], shape[0]))
        found.append(Requirement(definite, None, f"{what} must be symmetric and positive definite", (), True))
    return found
