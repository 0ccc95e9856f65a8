"""A condition on values, with the words to say when it fails."""

from __future__ import annotations

from dataclasses import dataclass

from sympy import Expr

from mhdsl.ir.steps import Loop


@dataclass(frozen=True)
class Requirement:
    condition: Expr
    value: Expr | None  # shown if the condition fails
    message: str
    loops: tuple[Loop, ...] = ()  # over the elements of a vector or matrix
    self_enforcing: bool = False  # the density is NaN without it, so it needs no guard
    hint: str | None = None  # in place of the distribution's usage
