"""Conditions on arguments. The audit checks those that data settles; the rest bound the density."""

from __future__ import annotations

from sympy import Abs, Expr, S

from mhdsl.distributions.base import Domain
from mhdsl.functions.logic import Floor, between
from mhdsl.functions.primitive import Equal, Less, Where
from mhdsl.ir.array import Array
from mhdsl.ir.indexed import new_index
from mhdsl.ir.requirement import Requirement
from mhdsl.ir.steps import Loop
from mhdsl.transforms.structured import STRUCTURES


def requirements_of(
    value: Array | Expr, domain: Domain, what: str, is_factor: bool = False
) -> list[Requirement]:
    shape = value.shape if isinstance(value, Array) else ()
    loops = tuple(Loop(new_index(name), S.One, length) for name, length in zip("kl", shape, strict=False))
    at = [loop.symbol for loop in loops]
    element = value.at(*at) if loops else value
    structure = STRUCTURES[domain.structure] if domain.structure else None
    high = S.Infinity if structure and structure.total is not None else domain.high  # the sum sees to that
    condition = between(element, domain.low, high, domain.closed)
    if domain.integer:
        condition *= Equal(Floor(element), element)
    message = f"{what} must be {domain.description}"
    found = [Requirement(condition, element, message, loops)]
    found.append(Requirement(Less(Abs(element), S.Infinity, evaluate=False), element, message, loops, True))
    if is_factor:
        lower = Where(Less(*at), Equal(element, 0), Where(Equal(*at), Less(0, element), 1))
        message = f"{what} must be lower triangular, with a positive diagonal"
        found.append(Requirement(lower, element, message, loops))
    elif structure:
        found += structure.conditions(value, what)
    return found
