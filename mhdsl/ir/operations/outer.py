"""The outer product of two vectors."""

from __future__ import annotations

from mhdsl.ir.array import Array
from mhdsl.ir.operations.record import Operation, register


@register
class Outer(Operation):
    called, takes, gives = "outer", {"a": "n", "b": "m"}, "nm"
    on_arrays = staticmethod(lambda left, right: left[..., :, None] * right[..., None, :])

    @classmethod
    def of(cls, *arguments: Array) -> Array:
        left, right = arguments
        return Array(left.shape + right.shape, lambda i, j: left.at(i) * right.at(j))
