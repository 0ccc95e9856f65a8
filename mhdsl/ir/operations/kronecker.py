"""The Kronecker product of two matrices. `passes.kronecker` finds it again in a covariance."""

from __future__ import annotations

from typing import Any

from sympy import Expr, S

from mhdsl.functions.logic import Floor
from mhdsl.ir.array import Array
from mhdsl.ir.operations.record import Operation, register


@register
class Kronecker(Operation):
    called, takes, gives = "kronecker", {"A": "nm", "B": "pq"}, "rc"

    @staticmethod
    def on_arrays(left: Any, right: Any) -> Any:
        blocks = left[..., :, None, :, None] * right[..., None, :, None, :]
        return blocks.reshape(*blocks.shape[:-4], left.shape[-2] * right.shape[-2], -1)

    @classmethod
    def of(cls, *arguments: Array) -> Array:
        left, right = arguments

        def element(*at: Expr) -> Expr:
            before = [Floor((index - S.Half) / length) for index, length in zip(at, right.shape, strict=True)]
            within = (index - k * length for index, k, length in zip(at, before, right.shape, strict=True))
            return left.at(*(k + 1 for k in before)) * right.at(*within)

        return Array(tuple(n * p for n, p in zip(left.shape, right.shape, strict=True)), element)
