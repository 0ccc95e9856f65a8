"""Memory for compiled code, which lives as long as the object that gave it out."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mhdsl.sampling.native.layout import Struct, pointer
from mhdsl.sampling.native.state import Point

CHUNK = 1024  # doubles
PADDING = 16  # doubles between what two threads write to, so that they share no cache line


def aligned(address: int) -> Any:
    """The start of the next cache line. Vectors that straddle two lines take half as long again to read."""
    return address + -address % 64


def aligned_zeros(count: int) -> NDArray[np.float64]:
    array = np.zeros(count + PADDING)
    return array[(aligned(pointer(array)) - pointer(array)) // 8 :][:count]


def aligned_copy(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """The array itself if it is aligned, which one that was read from a cache seldom is."""
    if aligned(pointer(values)) == pointer(values):
        return values
    copy = aligned_zeros(len(values))
    copy[:] = values
    return copy


class Memory:
    def __init__(self) -> None:
        self._kept: list[object] = []
        self._next = self._end = 0

    def zeros(self, count: int) -> Any:
        """The address of this many doubles."""
        if self._next + 8 * count >= self._end:
            self._next = self.shared(np.zeros(count + CHUNK + 2 * PADDING)) + 8 * PADDING
            self._end = self._next + 8 * (count + CHUNK)
        self._next += 8 * count
        return self._next - 8 * count

    def point(self, size: int) -> Point:
        position = self.zeros(2 * size)
        return Point(position, position + 8 * size)

    def shared(self, array: NDArray[Any]) -> Any:
        """The address of numbers that are only read."""
        self._kept.append(array := np.ascontiguousarray(array))
        return pointer(array)

    def integers(self, values: list[int]) -> Any:
        self._kept.append(array := (ctypes.c_int64 * len(values))(*values))
        return ctypes.addressof(array)

    def keep(self, state: Struct) -> int:
        ctypes.resize(state, ctypes.sizeof(state) + 8 * PADDING)
        self._kept.append(state)
        return ctypes.addressof(state)
