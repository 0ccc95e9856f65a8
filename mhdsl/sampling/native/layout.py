"""C structures and pointers, which Python and compiled code share."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from numpy.typing import NDArray

from mhdsl.machine.instructions import Doubles as Doubles


class Integers(Protocol):
    """A pointer to 64-bit integers."""

    def __getitem__(self, index: int) -> int: ...

    def __setitem__(self, index: int, value: int) -> None: ...


class Struct(ctypes.Structure):
    """Whoever sets a pointer keeps its array alive."""


Bits = int  # unsigned
Layout = TypeVar("Layout", bound=Struct)
# By the text of an annotation.
C_TYPES: dict[str, Any] = {
    "float": ctypes.c_double,
    "int": ctypes.c_int64,
    "Bits": ctypes.c_uint64,
    "Doubles": ctypes.c_void_p,
    "Integers": ctypes.c_void_p,
}


def struct(cls: type[Layout]) -> type[Layout]:
    """Lay out a class's annotated fields."""
    cls._fields_ = [(name, C_TYPES[kind]) for name, kind in cls.__annotations__.items()]
    C_TYPES[cls.__name__] = cls
    return cls


def pointer(array: NDArray[Any]) -> Any:
    """The address of a contiguous array."""
    if array.size and array.flags.carray:  # three times as quick, and a small run asks hundreds of times
        return ctypes.addressof(ctypes.c_char.from_buffer(array))  # type: ignore[arg-type]
    return array.ctypes.data


# What compiled code does with an address. `lowering` has the machine form of each.
CASTS: dict[Callable[[int], Any], type[Struct]] = {}


def struct_at(cls: type[Layout]) -> Callable[[int], Layout]:
    """A function that gives the structure of this class at an address."""

    def at(address: int) -> Layout:
        return cls.from_address(address)

    CASTS[at] = cls
    return at


def call_model(
    address: int, first: Doubles, second: Doubles, data: Any, settings: Doubles, scratch: Doubles, mode: int
) -> float:
    """Call a function with the signature in `mhdsl.sampling.target`."""
    raise NotImplementedError("only compiled code calls by address")


def call_kernel(address: int, state: int, metric: int, chain: Struct) -> None:
    """Call kernel(state, metric, chain), given the addresses of the first three."""
    raise NotImplementedError("only compiled code calls by address")
