"""C structures and pointers, which Python and compiled code share."""

from __future__ import annotations

import ctypes
from typing import Any, Protocol, TypeVar

from numpy.typing import NDArray

from mhdsl.machine.instructions import Doubles as Doubles


class Integers(Protocol):
    """A pointer to 64-bit integers."""

    def __getitem__(self, index: int) -> int: ...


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
    return array.ctypes.data
