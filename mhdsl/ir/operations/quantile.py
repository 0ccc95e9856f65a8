"""Quantiles and the median, interpolated as R and NumPy do by default.

Of n values in order, counted from 0, the quantile p lies at the place p (n - 1).
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Any

import numpy as np
import sympy
from sympy import Expr, S

from mhdsl.functions.logic import Floor, Larger, Smaller
from mhdsl.functions.primitive import Equal, Less
from mhdsl.ir.array import Array, each_element, over, scalar
from mhdsl.ir.operations.record import Operation, Partial, register
from mhdsl.machine.instructions import Doubles


def _sorted(values: Doubles, included: Doubles, order: Doubles, size: int) -> int:
    """Shell's sort of the included values' indices. Gives how many there are, or 0 if one is NaN."""
    count = 0
    for i in range(size):
        if included[i] != 0.0:
            if values[i] != values[i]:
                return 0
            order[count] = i
            count += 1
    gap = count
    while gap > 1:
        gap = max(1, (5 * gap - 1) // 11)
        for i in range(gap, count):
            moved, place = order[i], i
            while place >= gap and values[int(order[place - gap])] > values[int(moved)]:
                order[place] = order[place - gap]
                place -= gap
            order[place] = moved
    return count


def _neighbours(order: Doubles, p: float, count: int) -> tuple[int, int, float]:
    """The indices of the values on either side of a quantile, and the weight of the upper one."""
    place = p * (count - 1)
    below = int(place)
    return int(order[below]), int(order[min(below + 1, count - 1)]), place - below


def quantile(
    values: Doubles, p: Doubles, included: Doubles, result: Doubles, order: Doubles, count: Doubles,
    size: int, levels: int,
) -> None:  # fmt: skip
    count[0] = _sorted(values, included, order, size)
    for k in range(levels):
        result[k] = math.nan
        if count[0] > 0.0 and 0.0 <= p[k] <= 1.0:
            low, high, weight = _neighbours(order, p[k], int(count[0]))
            result[k] = (1.0 - weight) * values[low] + (weight * values[high] if weight > 0.0 else 0.0)


def quantile_adjoint(
    values: Doubles, p: Doubles, included: Doubles, result: Doubles, order: Doubles, count: Doubles,
    values_adjoint: Doubles, p_adjoint: Doubles, included_adjoint: Doubles, adjoint: Doubles,
    size: int, levels: int,
) -> None:  # fmt: skip
    for k in range(levels):
        if math.isfinite(result[k]):
            low, high, weight = _neighbours(order, p[k], int(count[0]))
            values_adjoint[low] += adjoint[k] * (1.0 - weight)
            values_adjoint[high] += adjoint[k] * weight
            p_adjoint[k] += adjoint[k] * (count[0] - 1.0) * (values[high] - values[low])


def _in_order(values: Sequence[Expr]) -> list[Expr]:
    """Exactly. Symbols are merged into place one at a time, by `max` and `min`."""
    ordered = sorted(value for value in values if value.is_comparable)
    for value in (value for value in values if not value.is_comparable):
        above = [*(Smaller(value, other) for other in ordered), value]
        ordered = [above[0], *map(Larger, ordered, above[1:])]
    return ordered


def _weight(rank: Expr, place: Expr) -> Expr:
    return Larger(S.Zero, 1 - abs(rank - place))


@register
class Quantile(Operation):
    called, takes, gives, work = "quantile", {"x": "n", "p": "k?", "included": "n"}, "k", ("n", "")
    kernel, adjoint = staticmethod(quantile), staticmethod(quantile_adjoint)
    cost = staticmethod(lambda n, k: 5 * n * math.log2(n + 1) + 5 * k)
    notation = "quantile"
    meaning = "quantile(x, p) interpolates between the sorted values of x; a third argument picks among them"
    domain = "probabilities from 0 to 1"

    @staticmethod
    def on_arrays(values: Any, p: Any, included: Any) -> Any:
        leading = np.broadcast_shapes(values.shape[:-1], p.shape[:-1], included.shape[:-1])
        ordered = np.sort(np.where(included, values, np.inf))
        ordered = np.broadcast_to(ordered, (*leading, ordered.shape[-1]))
        if not ordered.shape[-1]:
            return np.full((*leading, p.shape[-1]), np.nan)
        last = np.count_nonzero(included, axis=-1, keepdims=True) - 1
        valid = (p >= 0) & (p <= 1) & (last >= 0) & ~np.isnan(ordered[..., -1:])
        place = np.where(valid, p * last, 0)
        low, high = (np.take_along_axis(ordered, f(place).astype(np.intp), -1) for f in (np.floor, np.ceil))
        return np.where(valid, np.where(low == high, low, low + place % 1 * (high - low)), np.nan)

    @staticmethod
    def exactly(values: Any, p: Any, included: Any) -> Any:
        ordered = _in_order(list(compress(values, included)))
        places = [level * (len(ordered) - 1) for level in p]
        return {
            (k,): sympy.Add(*(_weight(rank, place) * value for rank, value in enumerate(ordered)))
            for k, place in enumerate(places)
        }

    def partials(self) -> Iterator[Partial]:
        (values, p, included), (level,) = self.operands, self.indices
        (size,) = values.shape
        (m,), rows = each_element(size)
        rows, value = rows.where(included.at(m)), values.at(m)

        def is_before(k: Expr) -> Expr:
            return included.at(k) * (Less(values.at(k), value) + Equal(values.at(k), value) * Less(k, m))

        rank, last = over(size, is_before), over(size, included.at) - 1
        place = p.at(level) * last
        yield Partial(value, rows, _weight(rank, place))
        side = Equal(rank, Floor(place) + 1) - Equal(rank, Floor(place))
        yield Partial(p.at(level), rows, last * side * value)

    def outside(self) -> Expr:
        level = self.operands[1].at(*self.indices)
        return Less(level, 0) + Less(1, level)

    def printed(self) -> tuple[str, tuple[Expr, ...]]:
        values, p, included = self.operands
        if included.args[0] != 1:
            return super().printed()
        return ("median", (values,)) if p.args[0] == S.Half else (self.notation, (values, p))


@register
class Median(Operation):
    called, takes = "median", {"x": "n", "included": "n"}

    @staticmethod
    def on_arrays(values: Any, included: Any) -> Any:
        return Quantile.on_arrays(values, np.array([0.5]), included)[..., 0]

    @classmethod
    def of(cls, *arguments: Array) -> Array:
        values, included = arguments
        return Quantile.of(values, scalar(S.Half), included)
