"""What Numba needs to compile code over C structures: their types, and calls by address."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import models, register_model

from mhdsl.machine.building import TYPES, c_module, instruction
from mhdsl.machine.linking import link
from mhdsl.machine.loading import Code
from mhdsl.sampling.native.layout import C_TYPES, CASTS, call_kernel, call_model

_PLAIN_TYPES = TYPES | {"Bits": types.uint64, "Integers": types.CPointer(types.int64)}


class _Record(types.Record):
    """Numba asks a record for its NumPy type, and NumPy has none for pointers."""

    @property
    def dtype(self) -> Any:
        return np.dtype((np.void, self.size))


register_model(_Record)(models.RecordModel)


@functools.cache
def numba_type(annotation: str) -> Any:
    if annotation in _PLAIN_TYPES:
        return _PLAIN_TYPES[annotation]
    cls = C_TYPES[annotation]
    members: Any = [
        (name, {"type": numba_type(kind), "offset": getattr(cls, name).offset})
        for name, kind in cls.__annotations__.items()
    ]
    record = _Record(members, ctypes.sizeof(cls), True)
    record.name = annotation  # the default spells out every field, in every symbol
    return record


def object_code(name: str, function: Callable[..., Any]) -> Code:
    """A C function called `name`, with the signature that its annotations give."""
    declare_casts()
    return link(c_module(name, function, numba_type), [name])


@functools.cache
def _declare(cast: Callable[[int], Any]) -> None:
    pointer = ir.ArrayType(ir.IntType(8), ctypes.sizeof(CASTS[cast])).as_pointer()
    instruction(cast, numba_type(CASTS[cast].__name__), lambda builder, at: builder.inttoptr(at, pointer))


def declare_casts() -> None:
    for cast in CASTS:
        _declare(cast)


def _call_address(result: Any, builder: Any, address: Any, *arguments: Any) -> Any:
    prototype = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(builder.inttoptr(address, prototype.as_pointer()), arguments)


_NONE = ir.IntType(8).as_pointer()  # what Numba's C functions return for None
instruction(call_model, types.float64, functools.partial(_call_address, ir.DoubleType()))
instruction(call_kernel, types.void, functools.partial(_call_address, _NONE))
