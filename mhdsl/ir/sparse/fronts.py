"""The order in which a sparse matrix's columns are eliminated, its cost, and the table for `rotations`.

The next column is always one that shares rows with the fewest others: the minimum degree rule. But a column
that a row defines goes before those that it is defined by. Solving that row for another could divide by a
tiny coefficient, and the draws of that other would then be rounding errors.
"""

from __future__ import annotations

import heapq
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mhdsl.ir.sparse import rotations

Indices = NDArray[np.intp]

# Nanoseconds for a front, for one rotation, and for each element that is rotated or passed on.
FRONT_COST, ROTATION_COST, ELEMENT_COST = 25.0, 3.0, 0.35
# A front takes in the next pivot if that adds no column, or adds few while it has few. That saves a copy.
FEW_PIVOTS, FEW_COLUMNS = 4, 2
# Columns in definitions hold one another up, so each front that passes one on takes 1 from its degree.
# Otherwise the simpler of two recurrences would run ahead, and gather all of the other's columns.
LONGEST_HEAD_START = 16  # less the column's rows: one that many read must wait for them


class Entries(NamedTuple):
    """The nonzero entries of a matrix. Those in one place add up."""

    rows: Indices
    columns: Indices  # the last column is the constant
    sources: Indices  # where each one's value is, in an array of values
    size: int  # the number of columns
    weights: NDArray[np.float64]  # of each row's square
    defines: Indices  # for each row, the column that it defines, or -1


class Elimination(NamedTuple):
    table: NDArray[np.float64]
    size: int  # the number of columns
    space: int  # of the work
    cost: float  # of a factorisation, in nanoseconds
    widest: int


@dataclass(eq=False)
class _Front:
    pivots: list[int]
    others: set[int]  # the columns that it passes on, but for the constant
    rows: list[int]
    children: list[_Front]
    arriving: int = field(init=False)  # rows, with those that its children pass on

    def __post_init__(self) -> None:
        self.arriving = len(self.rows) + sum(child.passed for child in self.children)

    @property
    def width(self) -> int:
        return len(self.pivots) + len(self.others) + 1

    @property
    def passed(self) -> int:
        return max(0, min(self.arriving, self.width) - len(self.pivots))

    @property
    def cost(self) -> float:
        """The rows of one child fall into place, and the others are rotated against those before them."""
        width, copied = self.width, max((child.passed for child in self.children), default=0)
        return float(_cost(width, self.arriving, copied, min(width, (copied + self.arriving) / 2)))

    def takes(self, parent: _Front) -> bool:
        added = len(parent.others) + 1 - len(self.others)
        return not added or (added <= FEW_COLUMNS and len(self.pivots) < FEW_PIVOTS)


def _cost(width: Any, arriving: Any, copied: int, depth: Any) -> Any:
    """Of a front, or of arrays of them. `depth` is the rotations for each row that is not merely copied."""
    turns = (arriving - copied) * depth
    elements = turns * (width - depth / 2) + copied * width
    return FRONT_COST + ROTATION_COST * (turns + copied) + ELEMENT_COST * elements


def _cost_of_first_fronts(rows: Indices, columns: Indices, size: int) -> float:
    """If each row goes to its rarest column, and nothing is passed on. It is quick, and seldom too high."""
    rarity = np.bincount(columns, minlength=size) * size + np.arange(size)
    firsts = np.full(rows.max(initial=0) + 1, rarity.max() + 1)
    np.minimum.at(firsts, rows, rarity[columns])
    arriving = np.bincount(firsts[firsts <= rarity.max()] % size, minlength=size)
    pairs = np.sort(firsts[rows] % size * size + columns)
    width = np.bincount(pairs[np.diff(pairs, prepend=-1) > 0] // size, minlength=size)
    return float(_cost(width, arriving, 0, np.minimum(width, arriving / 2))[arriving > 0].sum())


class _Lists:
    """The members of each group, as a list that is made when it is first read."""

    def __init__(self, groups: Indices, members: Indices, count: int) -> None:
        self.sizes = np.bincount(groups, minlength=count)
        self._members = members[np.argsort(groups, kind="stable")].tolist()
        self._ends = [0, *np.cumsum(self.sizes).tolist()]

    def __getitem__(self, group: int) -> list[int]:
        members: list[int] = self._members[self._ends[group] : self._ends[group + 1]]
        return members


def eliminate(entries: Entries, most_cost: float = np.inf) -> Elimination | None:
    """None if a factorisation would cost more than the most."""
    fronts = _fronts(entries, most_cost)
    return None if fronts is None else _tabulated(entries, fronts)


def order_of_columns(entries: Entries, most_cost: float) -> list[int] | None:
    """One in which each front comes just after all those below it."""
    fronts = _fronts(entries, most_cost)
    if fronts is None:
        return None
    order, waiting = list[int](), fronts[-1:]
    while waiting:
        front = waiting.pop()
        order += reversed(front.pivots)
        waiting += front.children
    return order[::-1]


def _fronts(entries: Entries, most_cost: float) -> list[_Front] | None:
    """Children come before their parents, and the last is the constant's."""
    constant, count = entries.size - 1, len(entries.weights)
    rows, columns = (at[entries.columns != constant] for at in (entries.rows, entries.columns))
    if _cost_of_first_fronts(rows, columns, entries.size) > 2 * most_cost:
        return None
    columns_of, rows_of = _Lists(rows, columns, count), _Lists(columns, rows, constant)
    is_open, cost = [True] * count, 0.0  # a row, or a front, is open until a front takes it
    fronts: dict[_Front, bool] = {}
    fronts_of: list[list[_Front]] = [[] for _ in range(constant)]
    # A degree is a guess until its column comes up. Among equals, the latest to be touched goes first.
    degrees: list[int] = rows_of.sizes.tolist()
    is_definition = (entries.defines >= 0).tolist()
    defining = (entries.defines[rows] >= 0) & (entries.defines[rows] != columns)
    waits: list[int] = np.bincount(columns[defining], minlength=constant).tolist()
    in_definitions = np.bincount(columns[entries.defines[rows] >= 0], minlength=constant) > 0
    head_starts, longest = [0] * constant, ((LONGEST_HEAD_START - rows_of.sizes) * in_definitions).tolist()
    queue = [(degree, 0, column, degree) for column, degree in enumerate(degrees)]
    heapq.heapify(queue)
    turn = 0
    while queue:
        _, touched, column, degree = heapq.heappop(queue)
        if degree != degrees[column] or waits[column]:
            continue
        own = [row for row in dict.fromkeys(rows_of[column]) if is_open[row]]
        children = fronts_of[column] = [child for child in fronts_of[column] if fronts.get(child)]
        others = set().union(*(child.others for child in children), *map(columns_of.__getitem__, own))
        others.discard(column)
        if len(others) > degree:
            degrees[column] = len(others)
            heapq.heappush(queue, (len(others) - head_starts[column], touched, column, len(others)))
            continue
        front, degrees[column], turn = _Front([column], others, own, children), -1, turn - 1
        for row in own:
            is_open[row] = False
            if is_definition[row]:
                for read in columns_of[row]:
                    waits[read] -= 1
        fronts.update(dict.fromkeys(children, False))
        if (child := max(children, key=lambda child: child.width, default=None)) and child.takes(front):
            del fronts[child]
            cost -= child.cost
            children = [*child.children, *(other for other in children if other is not child)]
            front = _Front([*child.pivots, column], others, child.rows + own, children)
        fronts[front] = True
        if (cost := cost + front.cost) > most_cost:
            return None
        for other in others:
            fronts_of[other].append(front)
            degrees[other] = max(degrees[other] - 1, len(others) - 1)
            heapq.heappush(queue, (degrees[other] - head_starts[other], turn, other, degrees[other]))
            head_starts[other] += head_starts[other] < longest[other]
    unread = np.setdiff1d(entries.rows, rows).tolist()
    return [*fronts, _Front([constant], set(), unread, [front for front in fronts if fronts[front]])]


def _tabulated(entries: Entries, fronts: list[_Front]) -> Elimination:
    constant, count = entries.size - 1, len(entries.weights)
    ranks = np.argsort([pivot for front in fronts for pivot in front.pivots])
    order = np.argsort(ranks[entries.columns], kind="stable")  # so that a row begins with its first entry
    columns_of, sources_of = (_Lists(entries.rows[order], at[order], count) for at in entries[1:3])
    rank_of, widest = ranks.tolist().__getitem__, max(front.width for front in fronts)
    table, space = [len(fronts), widest, *[0] * len(fronts)], widest + widest**2
    records: dict[_Front, tuple[int, list[int]]] = {}  # where each is, and the columns that it passes on
    tape, weights = 0, entries.weights.tolist()
    for number, front in enumerate(fronts):
        others = [*sorted(front.others, key=rank_of), constant] if constant not in front.pivots else []
        places = {column: place for place, column in enumerate(front.pivots + others)}
        table[rotations.RECORDS + number], records[front] = len(table), (len(table), others)
        table += [len(places), len(front.pivots), space, len(front.children), len(front.rows), *places]
        arriving = len(front.rows)
        for child in sorted(front.children, key=lambda child: -child.passed):
            record, passed = records.pop(child)
            table += [record, *map(places.__getitem__, passed)]
            arriving += len(passed)
        for row in front.rows:
            table += len(columns := columns_of[row]), weights[row]
            for column, source in zip(columns, sources_of[row], strict=True):
                table += places[column], source
        space, tape = space + len(places) ** 2, max(tape, rotations.TAPED * arriving * (len(places) + 1))
    cost = sum(front.cost for front in fronts)
    return Elimination(np.array(table, float), entries.size, space + tape, cost, widest)
