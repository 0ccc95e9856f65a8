"""Comparisons and choices without branches. A condition is a double, and any but 0 is true."""

from __future__ import annotations

import math

from mhdsl.numerics.inline import Value, equal, from_bits, select, square_root, to_bits, vectorisable


@vectorisable
def where(condition: Value, chosen: Value, otherwise: Value) -> Value:
    return select(equal(condition, 0.0), otherwise, chosen)


@vectorisable
def weighted(weight: Value, value: Value) -> Value:
    return select(equal(weight, 0.0), 0.0, weight * value)


@vectorisable
def less(left: Value, right: Value) -> Value:
    return select(left < right, 1.0, 0.0)


@vectorisable
def less_equal(left: Value, right: Value) -> Value:
    return select(left < right, 1.0, equals(left, right))


@vectorisable
def equals(left: Value, right: Value) -> Value:
    return select(equal(left, right), 1.0, 0.0)


@vectorisable
def present(value: Value) -> Value:
    return equals(value, value)


@vectorisable
def larger(left: Value, right: Value) -> Value:
    """NaN if either is."""
    return select(left < right, right, select(equal(right, right), left, math.nan))


@vectorisable
def smaller(left: Value, right: Value) -> Value:
    return -larger(-left, -right)


@vectorisable
def sqrt(value: Value) -> Value:
    """libm's branches to set `errno`."""
    return square_root(value)


@vectorisable
def sign(value: Value) -> Value:
    return less(0.0, value) - less(value, 0.0)


@vectorisable
def floor(value: Value) -> Value:
    rounded = sign(value) * ((abs(value) + 2.0**52) - 2.0**52)
    return select(abs(value) < 2.0**52, rounded - less(value, rounded), value)


@vectorisable
def clamp(index: Value, length: Value) -> Value:
    """Within 1..length, even for NaN, so that it is safe to index by."""
    return select(index > 1.0, select(index < length, index, length), 1.0)


@vectorisable
def midway(low: Value, high: Value) -> Value:
    """Halfway through the doubles between two ends, so that 65 bisections leave none."""
    half = from_bits((to_bits(abs(low)) >> 1) + (to_bits(abs(high)) >> 1))
    return select(low < 0.0, select(high > 0.0, 0.0, -half), half)
