"""The values of loop indices, as arrays that broadcast against each other."""

from __future__ import annotations

import math
from collections.abc import Container
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import sympy
from numpy.typing import NDArray
from sympy import Expr, Symbol

from mhdsl.errors import ModelError

MOST_ROWS = 200_000_000  # of a statement or an array
MOST_TERMS = 10_000_000_000  # of one sum, over all its rows
DRAW = sympy.Dummy("draw")  # numbers the draws, from 0, when values differ from draw to draw


def require_few(count: float, limit: int = MOST_ROWS, things: str = "elements") -> None:
    if count > limit:
        shown = f"{count:,.0f}" if count < 1e15 else "over 10^15"
        raise ModelError(f"this has {shown} {things}; the limit is {limit:,}", hint="check its ranges")


@dataclass
class Grid:
    indices: dict[Symbol, Any] = field(default_factory=dict)
    shape: tuple[int, ...] = ()
    memo: dict[Expr, Any] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def count(self, symbols: Container[Symbol]) -> int:
        """At how many rows something that reads these symbols may differ."""
        shapes = (np.shape(values) for index, values in self.indices.items() if index in symbols)
        return math.prod(np.broadcast_shapes(*shapes))

    def counting(self, length: int) -> NDArray[np.float64]:
        """0..length-1 along a new first axis."""
        return np.arange(float(length)).reshape(length, *[1] * len(self.shape))

    def with_values(self, values: dict[Symbol, Any]) -> Grid:
        """The same rows, at which more symbols have values."""
        return Grid(self.indices | values, self.shape)

    def around(self, index: Symbol, values: Any) -> Grid:
        """With one more index, along a new first axis."""
        return Grid({**self.indices, index: values}, (len(values), *self.shape))

    def inside(self, index: Symbol, low: int, high: int) -> Grid:
        """With one more index, along a new last axis."""
        require_few(max(self.size, 1) * (high - low + 1))
        values = float(low) + np.arange(float(max(0, high - low + 1)))
        outer = {symbol: np.asarray(known)[..., None] for symbol, known in self.indices.items()}
        return Grid({**outer, index: values}, (*self.shape, len(values)))

    def ragged(self, index: Symbol, low: Any, high: Any) -> Grid:
        """With one more index, whose ends differ from row to row. All the rows are then along one axis."""
        first = self.flat(low)
        counts = np.maximum(self.flat(high) - first + 1, 0)
        require_few(counts.sum())
        parents = np.repeat(np.arange(self.size), counts.astype(np.intp))
        values = np.arange(len(parents)) + (first + counts - np.cumsum(counts))[parents]
        return self.take(parents).with_values({index: values})

    def flat(self, values: Any) -> NDArray[Any]:
        return np.broadcast_to(values, self.shape).reshape(-1)

    def take(self, rows: Any) -> Grid:
        """The rows with these numbers, along one axis."""
        at = np.unravel_index(rows, self.shape) if self.shape else ()
        chosen = {symbol: np.broadcast_to(values, self.shape)[at] for symbol, values in self.indices.items()}
        return Grid(chosen, (len(rows),))

    def for_draws(self, count: int | None) -> Grid:
        return self if count is None else self.around(DRAW, self.counting(count).astype(np.intp))
