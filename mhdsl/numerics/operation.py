"""Whole-array operations as C functions, compiled once for each installation and called by name.

    operation(scratch, first, second, result, shift, rows, columns, third)

The first three integers are offsets into scratch, of two operands and the result, all in row order. An
element's adjoint lies `shift` further on. `rows` and `columns` are the first operand's shape, and `third` is
the second's remaining length. An adjoint function adds to the adjoints of the operands.
"""

from __future__ import annotations

import functools
import importlib
from typing import Any

import llvmlite.binding
import numba
from numba import types

SIGNATURE = types.void(types.CPointer(types.float64), *[types.int64] * 7)


@functools.cache
def _compiled(kernel: str) -> Any:
    module, name = kernel.split(".")
    function = getattr(importlib.import_module(f"mhdsl.numerics.{module}"), name)
    return numba.cfunc(SIGNATURE, cache=True, error_model="numpy", fastmath={"reassoc", "contract"})(function)


def linked(kernel: str) -> Any:
    """What generated code calls. Only the name is stored with that code, so it can be cached."""
    symbol = f"mhdsl_{kernel.replace('.', '_')}"
    llvmlite.binding.add_symbol(symbol, _compiled(kernel).address)
    return types.ExternalFunction(symbol, SIGNATURE)
