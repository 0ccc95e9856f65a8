"""Loops over vectors. As functions of bare pointers they vectorise, and compile once."""

from __future__ import annotations

from mhdsl.machine.instructions import Doubles, reordered, shifted


def copy(out: Doubles, source: Doubles, count: int) -> None:
    for i in range(count):
        out[i] = source[i]


def set_scaled(out: Doubles, factor: float, source: Doubles, count: int) -> None:
    for i in range(count):
        out[i] = factor * source[i]


def add_scaled(out: Doubles, factor: float, source: Doubles, count: int) -> None:
    for i in range(count):
        out[i] += factor * source[i]


@reordered
def dot(left: Doubles, right: Doubles, count: int) -> float:
    total = 0.0
    for i in range(count):
        total += left[i] * right[i]
    return total


def combine(out: Doubles, rows: Doubles, weights: Doubles, count: int) -> None:
    """out = Σ weights[k] rows[k], for a square matrix. Four sums at a time stay in registers."""
    whole = count - count % 4
    for i in range(0, whole, 4):
        a = b = c = d = 0.0
        for k in range(count):
            row, weight = shifted(rows, k * count + i), weights[k]
            a += weight * row[0]
            b += weight * row[1]
            c += weight * row[2]
            d += weight * row[3]
        out[i], out[i + 1], out[i + 2], out[i + 3] = a, b, c, d
    for i in range(whole, count):
        a = 0.0
        for k in range(count):
            a += weights[k] * rows[k * count + i]
        out[i] = a
