"""Comparisons and choices without branches. A condition is a double, and any but 0 is true."""

from __future__ import annotations

import math

from mhdsl.machine.instructions import from_bits, select, to_bits


def where(condition: float, chosen: float, otherwise: float) -> float:
    return select(condition == 0.0, otherwise, chosen)


def weighted(weight: float, value: float) -> float:
    return select(weight == 0.0, 0.0, weight * value)


def less(left: float, right: float) -> float:
    return select(left < right, 1.0, 0.0)


def less_equal(left: float, right: float) -> float:
    return select(left <= right, 1.0, 0.0)


def equals(left: float, right: float) -> float:
    return select(left == right, 1.0, 0.0)


def present(value: float) -> float:
    return equals(value, value)


def larger(left: float, right: float) -> float:
    """NaN if either is."""
    return select(left < right, right, select(right == right, left, math.nan))


def smaller(left: float, right: float) -> float:
    return -larger(-left, -right)


def sign(value: float) -> float:
    return less(0.0, value) - less(value, 0.0)


def floor(value: float) -> float:
    rounded = sign(value) * ((abs(value) + 2.0**52) - 2.0**52)
    return select(abs(value) < 2.0**52, rounded - less(value, rounded), value)


def clamp(index: float, length: float) -> float:
    """Within 1..length, even for NaN, so that it is safe to index by."""
    return select(index > 1.0, select(index < length, index, length), 1.0)


def midway(low: float, high: float) -> float:
    """Halfway through the doubles between two ends, so that 65 bisections leave none."""
    half = from_bits((to_bits(abs(low)) >> 1) + (to_bits(abs(high)) >> 1))
    return select(low < 0.0, select(high > 0.0, 0.0, -half), half)
