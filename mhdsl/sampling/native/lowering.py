"""What Numba needs to compile code over C structures: their types, and calls by address."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

from mhdsl.machine.building import POINTER, c_module, link
from mhdsl.machine.loading import Code
from mhdsl.sampling.native.layout import C_TYPES, Doubles, Layout, Struct

_PLAIN_TYPES = {
    "None": types.void,
    "float": types.float64,
    "int": types.int64,
    "Bits": types.uint64,
    "Doubles": POINTER,
    "Integers": types.CPointer(types.int64),
}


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


def object_code(name: str, function: Callable[..., Any], signature: Any = None) -> Code:
    """A C function called `name`. Its signature is by default the one that its annotations give."""
    if signature is None:
        *arguments, returned = map(numba_type, function.__annotations__.values())
        signature = returned(*arguments)
    return link([c_module(name, function, signature, fastmath={"contract"}, _nrt=False)], [name])


def _call_address(builder: Any, result: Any, address: Any, arguments: Any) -> Any:
    prototype = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(builder.inttoptr(address, prototype.as_pointer()), arguments)


def _call_model(
    _: Any, address: Any, first: Any, second: Any, data: Any, settings: Any, scratch: Any, mode: Any
) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _call_address(builder, ir.DoubleType(), arguments[0], arguments[1:])

    return types.float64(types.int64, first, second, data, settings, scratch, types.int64), generate


def _call_entry(_: Any, address: Any, argument: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        _call_address(builder, ir.VoidType(), arguments[0], arguments[1:])
        return context.get_dummy_value()

    return types.void(types.int64, argument), generate


def _call_kernel(_: Any, address: Any, state: Any, metric: Any, chain: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        _call_address(builder, ir.VoidType(), arguments[0], arguments[1:])
        return context.get_dummy_value()

    return types.void(types.int64, types.int64, types.int64, chain), generate


def struct_at(cls: type[Layout]) -> Callable[[int], Layout]:
    """A function for compiled code, which gives the structure of this class at an address."""
    record = numba_type(cls.__name__)

    def cast(_: Any, address: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.inttoptr(arguments[0], context.get_value_type(record))

        return record(types.int64), generate

    function: Callable[[int], Layout] = _intrinsic(cast)
    return function


def _shifted(_: Any, start: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.gep(arguments[0], arguments[1:])

    return start(start, types.int64), generate


_intrinsic: Any = intrinsic
call_model: Callable[[int, Doubles, Doubles, Doubles, Doubles, Doubles, int], float] = _intrinsic(_call_model)
call_entry: Callable[[int, Struct], None] = _intrinsic(_call_entry)
# Calls kernel(state, metric, chain), given the addresses of the first three.
call_kernel: Callable[[int, int, int, Struct], None] = _intrinsic(_call_kernel)
shifted: Callable[[Doubles, int], Doubles] = _intrinsic(_shifted)  # pointer + count
