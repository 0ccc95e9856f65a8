"""Where each array of a program lives, and the Python that addresses its elements."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import sympy
from sympy import Expr, Symbol

from mhdsl.ir.indexed import Element, array_and_indices, symbols_of
from mhdsl.ir.steps import Loops
from mhdsl.passes.workspace import Workspace
from mhdsl.sampling.native.memory import aligned_zeros
from mhdsl.sampling.target import Floats

ALIGNMENT = 8  # doubles in a cache line


class Place(NamedTuple):
    memory: str  # the name of an argument of the compiled function
    offset: int


class Memory:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace, self.evaluator = workspace, workspace.evaluator
        self.places: dict[Symbol, Place] = {}
        self.used = {"scratch": 0, "data": 0, "settings": 0}
        self.adjoint_shift = 0  # from an element of scratch to its adjoint
        self.clamps = False

    def size(self, array: Symbol) -> int:
        return math.prod(self.evaluator.shape(array))

    def allocate(self, array: Symbol, memory: str) -> Place:
        if array not in self.places:
            size = self.size(array)
            offset = self.used[memory] + (-self.used[memory] % ALIGNMENT if size >= 32 else 0)
            self.places[array] = Place(memory, offset)
            self.used[memory] = offset + size
        return self.places[array]

    def begin_function(self) -> None:
        """Each function has its own stretch of scratch, and shares the data and the settings."""
        self.places = {a: place for a, place in self.places.items() if place.memory in ("data", "settings")}

    def place(self, array: Symbol) -> Place:
        return self.allocate(array, "data") if self.workspace.is_fixed(array) else self.places[array]

    def stretch(self, array: Symbol) -> slice:
        return slice(start := self.place(array).offset, start + self.size(array))

    def moves(self, read: Expr) -> bool:
        array = array_and_indices(read)[0]
        is_constant = array.is_integer or array in self.workspace.constants
        return self.place(array).memory in ("scratch", "position") and not is_constant

    def is_finite(self, read: Expr) -> bool | None:
        array = array_and_indices(read)[0]
        if not self.workspace.is_fixed(array):
            return None
        return bool(np.isfinite(self.evaluator.array(array)).all())

    def value(self, read: Expr, loops: Loops) -> str:
        array, indices = array_and_indices(read)
        memory, offset = self.place(array)
        return f"{memory}[{self.address(array, indices, loops, offset)}]"

    def adjoint(self, read: Expr, loops: Loops) -> str:
        array, indices = array_and_indices(read)
        memory, offset = self.place(array)
        if memory == "position":
            return f"gradient[{self.address(array, indices, loops, offset)}]"
        return f"scratch[{self.address(array, indices, loops, offset + self.adjoint_shift)}]"

    def stride(self, read: Expr, counter: Symbol) -> float:
        """How far a read moves at each step of a loop; infinite if data decides that."""
        array, indices = array_and_indices(read)
        shape, moved = self.evaluator.shape(array), 0.0
        for axis, index in enumerate(indices):
            if counter in symbols_of(index):
                pace = math.inf if isinstance(index, Element) else abs(index.coeff(counter))
                moved += float(pace) * math.prod(shape[axis + 1 :])
        return moved

    def address(self, array: Symbol, indices: Sequence[Expr], loops: Loops, offset: int) -> str:
        """Leading indices alone give the start of a block."""
        shape, linear, others = self.evaluator.shape(array), sympy.S(offset), []
        for axis, index in enumerate(indices):
            stride = math.prod(shape[axis + 1 :])
            if self._is_affine(index, loops) and self._stays_within(index, loops, shape[axis]):
                linear += stride * (_from_zero(index, loops) - 1)
                continue
            text = self.number(index, loops)
            if not self._stays_within(index, loops, shape[axis]):
                text, self.clamps = f"clamp({text}, {float(shape[axis])})", True
            others.append(f"int({text})" if stride == 1 else f"{stride} * int({text})")
            linear -= stride
        return " + ".join([integer_text(linear), *others]).replace("+ -", "- ")

    def number(self, index: Expr, loops: Loops) -> str:
        """An index, which is a read or is linear in the loops."""
        if self._is_affine(index, loops):
            return integer_text(_from_zero(index, loops))
        return self.value(index, loops)

    @staticmethod
    def _is_affine(index: Expr, loops: Loops) -> bool:
        return not isinstance(index, Element) and symbols_of(index) <= {loop.symbol for loop in loops}

    def _stays_within(self, index: Expr, loops: Loops, length: int) -> bool:
        if not self.workspace.is_fixed(index):
            return False
        if self._is_affine(index, loops):
            for loop in loops:
                if not loop.high.is_Integer and loop.symbol in symbols_of(index):  # it ends with an outer one
                    ends = (index.xreplace({loop.symbol: end}) for end in (loop.low, loop.high))
                    return all(self._stays_within(end, loops, length) for end in ends)
            constant, terms = index.as_coeff_Add()
            paces = [(terms.coeff(loop.symbol), loop) for loop in loops if loop.symbol in symbols_of(terms)]
            reach = [(pace, pace * loop.high) for pace, loop in paces]
            return bool(constant + sum(map(min, reach)) >= 1 and constant + sum(map(max, reach)) <= length)
        values = self.evaluator.array(array_and_indices(index)[0])
        return bool(np.all((values >= 1) & (values <= length)))

    def offsets(self, read: Expr, loops: Loops) -> Any:
        """Where a read is in its memory, at each row."""
        array, indices = array_and_indices(read)
        grid = self.workspace.grid(loops)
        return self.place(array).offset + grid.flat(self.evaluator.positions(array, indices, grid))

    def pack_data(self) -> Floats:
        """The last thing to do: each column is let go once it is copied."""
        packed = aligned_zeros(self.used["data"] + 1)
        for array, (memory, offset) in self.places.items():
            if memory == "data":
                values = self.evaluator.array(array)
                packed[offset : offset + values.size].reshape(values.shape)[...] = values
                with suppress(KeyError):  # the model's own data stays
                    del self.evaluator.values[array]
        return packed


def _from_zero(index: Expr, loops: Loops) -> Expr:
    """In counters that start from 0, as Python's do."""
    return index.xreplace({loop.symbol: loop.symbol + 1 for loop in loops})


def integer_text(linear: Expr) -> str:
    constant, terms = linear.as_coeff_Add()
    pairs = sorted((symbol.name, factor) for symbol, factor in terms.as_coefficients_dict().items() if factor)
    parts = [name if factor == 1 else f"{int(factor)} * {name}" for name, factor in pairs]
    if constant or not pairs:
        parts.insert(0, str(int(constant)))
    return " + ".join(parts).replace("+ -", "- ")
