"""Interval arithmetic in doubles, on single ranges or on arrays of them.

Where an end underflows or overflows it moves outwards, and keeps its sign: a lower end of `TINY` says only
"above 0". Ordinary rounding is not tracked. An end is NaN where a value is missing or may be undefined.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from sympy import Expr

from mhdsl.functions.primitive import Primitive, Weighted, Where
from mhdsl.functions.record import REALS, Record, record_of
from mhdsl.ir.indexed import Choose

TINY, SMALL, LARGE = math.ulp(0.0), 1e-300, 1e300


class Range(NamedTuple):
    low: Any = -math.inf
    high: Any = math.inf

    def or_anything(self) -> Range:
        """A single range in Python's floats, or the whole line if nothing is known."""
        return Range(float(self.low), float(self.high)) if self.low <= self.high else Range()

    def negated(self) -> Range:
        return Range(-self.high, -self.low)

    def size(self) -> Range:
        """That of the absolute value."""
        return Range(np.maximum(np.maximum(self.low, -self.high), 0.0), np.maximum(-self.low, self.high))

    @np.errstate(all="ignore")
    def times(self, other: Range) -> Range:
        return _spanning([_product(a, b) for a in self for b in other])


def hull(ranges: Iterable[Range]) -> Range:
    lows, highs = zip(*ranges, strict=True)
    return Range(reduce(np.minimum, lows), reduce(np.maximum, highs))


@np.errstate(all="ignore")
def enclose(node: Expr, parts: Sequence[Range]) -> Range:
    """The values of a node, given those of its arguments."""
    if node.is_Add:
        return Range(sum(part.low for part in parts), sum(part.high for part in parts))
    if node.is_Mul or isinstance(node, Weighted):
        return reduce(Range.times, parts)
    if node.is_Pow:
        return _power(node.exp, *parts)
    if isinstance(node, Choose):
        return hull(parts[1:])
    if isinstance(node, Where):
        (low, high), chosen, otherwise = parts
        cases = [(low == 0) & (high == 0), (low <= 0) & (high >= 0)]  # the condition must fail, or may
        ends = zip(otherwise, hull(parts[1:]), chosen, strict=True)
        return Range(*(np.select(cases, [second, either], first) for second, either, first in ends))
    record = record_of(node)
    if not record.direction:
        return Range(*map(float, record.image))
    return _periodic(record, parts[0]) if record.period else _monotone(record, parts)


def where_defined(node: Expr, parts: Sequence[Range]) -> list[Range]:
    """The arguments' ranges, less the values at which the node has none."""
    is_root = node.is_Pow and node.exp.is_number and not node.exp.is_integer
    domain = [(0, math.inf)] if is_root else record_of(node).domain
    clipped = [Range(*np.clip(part, float(a), float(b))) for part, (a, b) in zip(parts, domain, strict=False)]
    return [*clipped, *parts[len(clipped) :]]


def _product(a: Any, b: Any) -> Any:
    """0 times infinity is 0, and a product that underflows keeps its sign."""
    sign = np.sign(a) * np.sign(b)
    is_lost = (abs(a) < SMALL) | (abs(b) < SMALL) | (abs(a * b) < SMALL)
    return np.where((a == 0) | (b == 0), 0.0, np.where(is_lost, sign * TINY, a * b))


def _spanning(values: Sequence[Any]) -> Range:
    return Range(_downwards(reduce(np.minimum, values)), -_downwards(-reduce(np.maximum, values)))


def _downwards(low: Any) -> Any:
    """A lower end that is safe, although it may have underflowed or overflowed."""
    return np.where(abs(low) < SMALL, np.where(low < 0, -SMALL, np.sign(low) * TINY), np.minimum(low, LARGE))


def _exactly(end: Any) -> Any:
    """With 0 for what stands for "just beside 0"."""
    return np.where(abs(end) < SMALL, 0.0, end)


def _power(exponent: Expr, base: Range, exponents: Range) -> Range:
    def of_size(size: Range) -> Range:
        low, high = _spanning([np.power(_exactly(end), power) for end in size for power in exponents])
        return Range(np.maximum(low, np.sign(size.low) * TINY), np.maximum(high, np.sign(size.high) * SMALL))

    if exponent.is_even:
        return of_size(base.size())
    if not exponent.is_odd:
        return Range(*(np.where(base.low < 0, np.nan, end) for end in of_size(base)))
    above, below = (of_size(Range(*np.maximum(side, 0.0))) for side in (base, base.negated()))
    is_negative = (base.high <= 0) & (base.low < 0)
    return Range(
        np.where(base.low < 0, -below.high, above.low), np.where(is_negative, -below.low, above.high)
    )


def _monotone(record: type[Record], parts: Sequence[Range]) -> Range:
    """The values at the lower ends and at the upper ends."""
    parts = [part.size() for part in parts] if record.mirrors else parts
    if record.domain and 0 in record.domain[0]:
        parts = [Range(*map(_exactly, part)) for part in parts]
    low, high = _spanning([_value(record, *ends) for ends in zip(*parts, strict=True)])
    if record.mirrors or record.domain != (REALS,) or 0 not in record.image:
        return Range(low, high)
    if record.image[0] == 0:  # a limit of 0 at an infinity is never reached
        return Range(np.maximum(low, TINY), np.maximum(high, SMALL))
    return Range(np.minimum(low, -SMALL), np.minimum(high, -TINY))


def _periodic(record: type[Record], angle: Range) -> Range:
    """The values at the ends, and where one branch meets the next."""
    assert record.branch is not None
    start, image = float(record.branch[0]), Range(*map(float, record.image))
    first, last = np.floor((angle.low - start) / math.pi), np.ceil((angle.high - start) / math.pi) - 1
    turning = np.where(first < last, start + (first + 1) * math.pi, angle.low)
    within = _spanning([_value(record, end) for end in (*angle, turning)])
    is_part = last - first < (1 if math.isinf(image.high) else 2)
    return Range(*(np.where(is_part, end, widest) for end, widest in zip(within, image, strict=True)))


def _value(record: type[Record], *arguments: Any) -> Any:
    if record.pairwise:
        return reduce(record.on_arrays, arguments)
    if issubclass(record, Primitive) and record.kernel and not np.ndim(arguments[0]):
        return record.kernel(*map(np.float64, arguments))  # which is quicker than loading SciPy
    return record.on_arrays(*arguments)
