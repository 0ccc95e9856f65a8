"""The integral of exp(-|A x + c|² / 2) over x, by a sparse QR factorisation of [A c].

AᵀA is never formed, so rows may differ in size by many orders of magnitude, as they do when a variance is
near 0. The factor is built by Gentleman's rotations, which need no square root: each of its rows is a weight
d, kept on the diagonal, and a row u that begins with 1. The constant c is the last column, and its weight is
the least sum of squares.

Columns are eliminated a few at a time, each few in a front: a small dense triangle. Its first rows, the
pivots, are rows of the factor, and it passes the others to its parent. `fronts` makes the table of them.
"""

from __future__ import annotations

import math

from mhdsl.machine.instructions import Doubles, not_inlined, reordered, select, shifted
from mhdsl.numerics.elementary import log

# The table begins with these, and with where each front's record is, children before their parents.
COUNT, WIDEST, RECORDS = range(3)
# A record begins with these. PLACE is of its triangle in the work, whose start is spare for one front.
# Then come its columns; for each child, its record and where its other columns go; and for each row of [A c],
# the number of its entries, its weight, and each entry's column and value.
WIDTH, PIVOTS, PLACE, CHILDREN, ROWS, COLUMNS = range(6)
# The tape has four numbers for each rotation, and before them for the row that is rotated.
TAPED, FROM_CHILD, FROM_MATRIX = 4, -1.0, -2.0

NEGLIGIBLE = 1e-120  # a weight: the rest of its row is then huge, and must survive meeting a far larger one
MODERATE = 1e280  # a product that is far from overflow
ROUNDING = 2.0**-46  # what is left of a cancellation is 0, or in a huge row it would outweigh real entries


def _note(tape: Doubles, end: int, first: float, second: float, third: float, fourth: float) -> int:
    """A negative end stands for no tape."""
    if end < 0:
        return end
    tape[end], tape[end + 1], tape[end + 2], tape[end + 3] = first, second, third, fourth
    return end + TAPED


def _rotate_in(
    triangle: Doubles, width: int, row: Doubles, weight: float, first: int, tape: Doubles, end: int
) -> int:
    """Add a weighted row, which is 0 before `first`, and leave it all 0."""
    for k in range(first, width):
        lead, row[k] = row[k], 0.0
        added = weight * lead * lead
        if added < NEGLIGIBLE:
            continue
        own = shifted(triangle, k * width)
        old = own[k]
        own[k] = old + added
        inverse = 1.0 / own[k]
        kept, taken = old * inverse, weight * lead * inverse
        end = _note(tape, end, k, lead, kept, taken)
        if old == 0.0:
            for j in range(k + 1, width):
                own[j], row[j] = taken * row[j], 0.0
            break
        weight *= kept
        if weight < 1 / MODERATE:  # underflow would lose what is left of the row
            own[k] = math.nan
        for j in range(k + 1, width):
            entry, rest = row[j], row[j] - lead * own[j]
            own[j] = kept * own[j] + taken * entry
            row[j] = select(abs(rest) < ROUNDING * abs(entry), 0.0, rest)
    return end


def _assemble(values: Doubles, table: Doubles, work: Doubles, front: Doubles, tape: Doubles, end: int) -> int:
    """A front's triangle, from what its children pass on and from its own rows."""
    width, triangle, row = int(front[WIDTH]), shifted(work, int(front[PLACE])), work
    for k in range(width):
        triangle[k * width + k] = row[k] = 0.0
    at = COLUMNS + width
    for _ in range(int(front[CHILDREN])):
        child = shifted(table, int(front[at]))
        size, pivots = int(child[WIDTH]), int(child[PIVOTS])
        places = shifted(front, at + 1 - pivots)
        for i in range(pivots, size):
            passed = shifted(work, int(child[PLACE]) + i * size)
            end = _note(tape, end, FROM_CHILD, at, i, 0.0)
            if passed[i] != 0.0:
                row[int(places[i])] = 1.0
                for j in range(i + 1, size):
                    row[int(places[j])] = passed[j]
                end = _rotate_in(triangle, width, row, passed[i], int(places[i]), tape, end)
        at += 1 + size - pivots
    for _ in range(int(front[ROWS])):
        end = _note(tape, end, FROM_MATRIX, at, 0.0, 0.0)
        count, first = int(front[at]), int(front[at + 2])
        for j in range(count):
            row[int(front[at + 2 + 2 * j])] += values[int(front[at + 3 + 2 * j])]
        end = _rotate_in(triangle, width, row, front[at + 1], first, tape, end)
        at += 2 + 2 * count
    return end


def _factor(values: Doubles, table: Doubles, work: Doubles) -> float:
    """log det AᵀA, plus the least sum of squares. It is NaN if A is singular."""
    total, product, last = 0.0, 1.0, int(table[COUNT]) - 1
    for number in range(last + 1):
        front = shifted(table, int(table[RECORDS + number]))
        _assemble(values, table, work, front, work, -1)
        for k in range(int(front[PIVOTS])):
            weight = work[int(front[PLACE]) + k * (int(front[WIDTH]) + 1)]
            if number == last:  # the constant has a front of its own
                total += weight
            elif 1 / MODERATE < product * weight < MODERATE:  # many weights share one logarithm
                product *= weight
            else:
                total += log(product) + log(weight) if 0.0 < weight < math.inf else math.nan
                product = 1.0
    return total + log(product)


@not_inlined
def log_integral(
    values: Doubles, table: Doubles, result: Doubles, work: Doubles,
    count: int, length: int, size: int, space: int, cost: int,
) -> None:  # fmt: skip
    result[0] = 0.5 * ((size - 1) * math.log(2 * math.pi) - _factor(values, table, work))


@reordered
def _back_substitute(triangle: Doubles, width: int, pivots: int, vector: Doubles) -> None:
    """Solve for the pivots' part of a vector, which holds the right side there and the solution after it."""
    for k in range(pivots - 1, -1, -1):
        total = vector[k]
        for j in range(k + 1, width):
            total -= triangle[k * width + j] * vector[j]
        vector[k] = total


@not_inlined
def draw(
    values: Doubles, table: Doubles, noise: Doubles, result: Doubles, work: Doubles,
    count: int, length: int, size: int, space: int, cost: int,
) -> None:  # fmt: skip
    """x = U⁻¹ (noise / √d), with a last element of 1 for the constant."""
    _factor(values, table, work)
    result[size - 1], vector = 1.0, work
    for number in range(int(table[COUNT]) - 2, -1, -1):
        front = shifted(table, int(table[RECORDS + number]))
        width, pivots, triangle = int(front[WIDTH]), int(front[PIVOTS]), shifted(work, int(front[PLACE]))
        for k in range(width):
            column = int(front[COLUMNS + k])
            vector[k] = noise[column] / math.sqrt(triangle[k * width + k]) if k < pivots else result[column]
        _back_substitute(triangle, width, pivots, vector)
        for k in range(pivots):
            result[int(front[COLUMNS + k])] = vector[k]


def _rotate_back(
    table: Doubles, work: Doubles, front: Doubles, slopes: Doubles, tape: Doubles, end: int, adjoints: Doubles
) -> None:
    """From the slopes of a front's rows to those of the rows that went into it."""
    width, row = int(front[WIDTH]), work
    for j in range(width):
        row[j] = 0.0
    for turn in range(end - TAPED, -1, -TAPED):
        if tape[turn] >= 0.0:
            own = shifted(slopes, int(tape[turn]) * width)
            lead, kept, taken = tape[turn + 1], tape[turn + 2], tape[turn + 3]
            for j in range(width):
                own[j], row[j] = kept * own[j] - lead * row[j], row[j] + taken * own[j]
            continue
        at = int(tape[turn + 1])
        if tape[turn] == FROM_CHILD:
            child = shifted(table, int(front[at]))
            size, pivots = int(child[WIDTH]), int(child[PIVOTS])
            passed = shifted(work, int(child[PLACE]) + int(tape[turn + 2]) * size)
            for j in range(pivots, size):
                passed[j] = row[int(front[at + 1 + j - pivots])]
        else:
            for j in range(int(front[at])):
                adjoints[int(front[at + 3 + 2 * j])] += row[int(front[at + 2 + 2 * j])]
        for j in range(width):
            row[j] = 0.0


@not_inlined
def log_integral_adjoint(
    values: Doubles, table: Doubles, result: Doubles, work: Doubles, adjoints: Doubles, adjoint: Doubles,
    count: int, length: int, size: int, space: int, cost: int,
) -> None:  # fmt: skip
    """The slope for the factor's row k is -U⁻¹ eₖ, times d for the constant, and the rotations carry it back.

    The same slopes follow from the inverse of AᵀA, but would then lose every digit in the largest rows.
    A parent leaves the slopes of the rows that it took in their place, and each front is assembled again.
    """
    widest, last = int(table[WIDEST]), int(table[COUNT]) - 1
    slopes, tape = shifted(work, widest), shifted(work, int(table[int(table[RECORDS + last]) + PLACE]) + 1)
    for number in range(last, -1, -1):
        front = shifted(table, int(table[RECORDS + number]))
        width, pivots, triangle = int(front[WIDTH]), int(front[PIVOTS]), shifted(work, int(front[PLACE]))
        for i in range(width):
            for j in range(width):
                slopes[i * width + j] = triangle[i * width + j] if min(i, j) >= pivots else 0.0
        end = _assemble(values, table, work, front, tape, 0)
        for i in range(width):
            if i < pivots:
                slopes[i * width + i] = -adjoint[0] * (triangle[0] if number == last else 1.0)
            _back_substitute(triangle, width, pivots, shifted(slopes, i * width))
        _rotate_back(table, work, front, slopes, tape, end, adjoints)
