"""The distinct points at which a function is read, and which of them each reading means."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence, Set
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sympy import Expr, S, Symbol, Tuple

from mhdsl.errors import Span
from mhdsl.ir.evaluator import Evaluator, NotSupplied
from mhdsl.ir.grid import Grid, require_few
from mhdsl.ir.indexed import Element, Node, array_and_indices, new_index, parts_of, symbols_of
from mhdsl.ir.reads import Read
from mhdsl.ir.steps import Loop, Rows, Step
from mhdsl.model.checked import CheckedModel, Variable

Floats = NDArray[np.float64]
Integers = NDArray[np.intp]


class Reading(Node):
    """`Reading(Element(f, g), x, z)` is f[g](x, z)."""

    @property
    def function(self) -> Symbol:
        return array_and_indices(self.args[0])[0]

    @property
    def indices(self) -> tuple[Expr, ...]:
        return array_and_indices(self.args[0])[1]

    @property
    def inputs(self) -> tuple[Expr, ...]:
        return tuple(self.args[1:])


class Visit(NamedTuple):
    reading: Reading
    span: Span | None
    rows: Read | None = None  # that make it, if the data is there to tell
    in_density: bool = False


def distinct_rows(rows: Floats) -> tuple[Floats, Integers]:
    """In order, and where each row is among them. A row that has a NaN is like no other."""
    order = np.lexsort(rows.T[::-1]) if rows.shape[1] else np.arange(len(rows))
    is_first = np.ones(len(rows), bool)
    is_first[1:] = np.any(rows[order][1:] != rows[order][:-1], axis=1)
    places = np.empty(len(rows), np.intp)
    places[order] = np.cumsum(is_first) - 1
    return rows[order][is_first], places


def _counters(reading: Reading, evaluator: Evaluator) -> list[Symbol]:
    free = symbols_of(reading)
    return [part for part in parts_of(reading) if part in free and evaluator.has_counters(part)]


def _key(reading: Reading, evaluator: Evaluator) -> list[Expr]:
    """What tells one row of a reading from another: its loop indices, and any unknown index."""
    return [*_counters(reading, evaluator), *(i for i in reading.indices if not evaluator.is_fixed(i))]


def _spelling(reading: Reading, evaluator: Evaluator) -> Expr:
    """The same for readings that differ only in the names of their loop indices."""
    counters = enumerate(_counters(reading, evaluator))
    return reading.xreplace({counter: Symbol(f" {n}", integer=True) for n, counter in counters})


def _rows(visit: Read, evaluator: Evaluator) -> Floats:
    """The key, the indices and the inputs at each row. An unknown index could be any of the groups."""
    reading, grid, active, _ = visit
    counters = _counters(reading, evaluator)
    parts = (*counters, *reading.indices, *reading.inputs)
    values = (evaluator.at(part, grid) if evaluator.is_fixed(part) else np.nan for part in parts)
    *columns, active = np.broadcast_arrays(*values, np.logical_and(active, grid.size > 0))
    rows, key = np.stack(columns, -1)[active], list(range(len(counters)))
    for index, count in zip(reading.indices, evaluator.shape(reading.function), strict=True):
        if not evaluator.is_fixed(index):
            key.append(parts.index(index, key[-1] + 1 if key else 0))
            rows = np.repeat(rows, count, axis=0)
            rows[:, key[-1]] = np.arange(len(rows)) % count + 1
    return np.column_stack([rows[:, key], rows[:, len(counters) :]])


class Call:
    """The readings that have one spelling, with a row for each of their keys."""

    def __init__(self, visits: Sequence[Visit], evaluator: Evaluator) -> None:
        self.reading, self.span = reading, _ = visits[0][:2]
        self.inputs = reading.inputs  # later, with any readings within them resolved
        self.is_fixed = list(map(evaluator.is_fixed, reading.inputs))
        width, seen = len(_key(reading, evaluator)), [visit for visit in visits if visit.rows]
        try:
            found = [_rows(visit.rows, evaluator) for visit in seen if visit.rows]
        except NotSupplied:
            found, seen = [], []
        self.is_known = bool(seen)
        needed = np.repeat([visit.in_density for visit in seen], list(map(len, found)) or 0)
        rows = np.concatenate([np.empty((0, width + len(reading.indices) + len(reading.inputs))), *found])
        self.keys, places = distinct_rows(rows[:, :width])
        self.points = np.empty((len(self.keys), rows.shape[1] - width))
        self.points[places] = rows[:, width:]
        self.in_density = np.bincount(places, needed, len(self.keys)) > 0
        self.is_present = np.isfinite(self.points[:, [True] * len(reading.indices) + self.is_fixed]).all(1)
        self.lowest = self.keys.min(0, initial=1).astype(int)
        self.lengths = self.keys.max(0, initial=1).astype(int) - self.lowest + 1


class Readings:
    """Where one function is read. A point is a distinct row of indices and inputs.

    `table` has a row for each point, in order, and is None without the data. An input that depends on
    parameters is NaN there, and each row that reads one is a point of its own.
    """

    def __init__(
        self, model: CheckedModel, function: Variable, visits: Sequence[Visit], simulated: Set[Symbol]
    ) -> None:
        """The `simulated` responses are about to be drawn afresh."""
        self._simulated = simulated
        self.model, self.function, self._evaluator = model, function, model.evaluator
        alike: dict[Expr, list[Visit]] = {}
        for visit in visits:
            alike.setdefault(_spelling(visit.reading, model.evaluator), []).append(visit)
        self.calls = {spelling: Call(found, model.evaluator) for spelling, found in alike.items()}
        calls = list(self.calls.values())
        self.has_unknown_inputs = not all(all(call.is_fixed) for call in calls)
        points = [call.points[call.is_present] for call in calls] or [np.empty((0, len(function.shape) + 1))]
        table, places = distinct_rows(np.concatenate(points))
        self.table = table if all(call.is_known for call in calls) else None
        self._points = dict(zip(calls, np.split(places, np.cumsum(list(map(len, points)))), strict=False))
        self.in_density, self.spans = np.zeros(len(table), bool), np.empty(len(table), object)
        for call, own in self._points.items():
            self.in_density[own[call.in_density[call.is_present]]] = True
            self.spans[own] = call.span
        # Sampling computes whole calls. If the density has none, the prior is sampled at all of them.
        self._sampled = [call for call in calls if call.in_density.any() or not self.in_density.any()]
        self.sampled = np.zeros(len(table), bool)
        for call in self._sampled:
            self.sampled[self._points[call]] = True
        self._numbers = np.arange(1.0, len(table) + 1)
        self._places: dict[Call, Symbol] = {}  # the number of the point, by key

    def call(self, reading: Reading) -> Call:
        return self.calls[_spelling(reading, self._evaluator)]

    def points(self, call: Call) -> Integers:
        """Its rows of the table."""
        return self._points[call]

    def is_simulated(self, reading: Reading) -> bool:
        return not self._simulated.isdisjoint(self._evaluator.ancestors(Tuple(*reading.inputs)))

    def is_sampled(self, reading: Reading) -> bool:
        return self.call(reading) in self._sampled

    def fitted_inputs(self) -> Floats:
        """A row for each that the density reads, with repeats, as far as the data gives them."""
        if self.table is None:
            raise NotSupplied(self.function.symbol)
        found, evaluator = [self.table[:0, len(self.function.shape) :]], self._evaluator.branch(1)
        for call in self._sampled:
            unknowns = evaluator.varying.intersection(evaluator.ancestors(Tuple(*call.reading.inputs)))
            if any(symbol.name in self.model.functions for symbol in unknowns):
                continue
            for symbol in unknowns - evaluator.steps.keys():
                evaluator.values[symbol] = np.full((1, *evaluator.shape(symbol)), np.nan)
            keys = call.keys[call.in_density if self.in_density.any() else call.is_present]
            counters = zip(_counters(call.reading, evaluator), keys.T, strict=False)
            grid = Grid(dict(counters), (len(keys),)).for_draws(1)
            found.append(np.stack([grid.flat(evaluator.at(x, grid)) for x in call.reading.inputs], 1))
        inputs = np.concatenate(found)
        return np.compress(np.isfinite(inputs).all(1), inputs, axis=0)

    def place(self, reading: Reading) -> Expr:
        """The number of a reading's point."""
        call = self.call(reading)
        if call not in self._places:
            name, lengths = f"p_{self.function.name}", map(S, call.lengths.tolist())
            self._places[call] = self.model.helper(name, *lengths, integer=True, positive=True)
            self._fill(call)
        key = zip(_key(reading, self._evaluator), call.lowest.tolist(), strict=True)
        return Element(self._places[call], *(part - low + 1 for part, low in key))

    def number(self, places: ArrayLike) -> None:
        """Give each point of the table a number. They start as 1, 2, 3, ..."""
        self._numbers = np.asarray(places, float)
        for call in self._places:
            self._fill(call)

    def _fill(self, call: Call) -> None:
        if self.table is not None:
            require_few(math.prod(call.lengths.tolist()))
            values = np.full((*call.lengths, 1), np.nan)
            at = (call.keys[call.is_present] - call.lowest).astype(np.intp)
            values[(*at.T, np.zeros(len(at), np.intp))] = self._numbers[self._points[call]]
            self.model.evaluator.values[self._places[call]] = values[..., 0]

    def unknown_inputs(self, array: Symbol, calls: Sequence[Call] = ()) -> Iterator[Step]:
        """Steps that give `array[place, d]`, wherever input d of these calls, or of any, is unknown."""
        for call in (call for call in calls or self.calls.values() if not all(call.is_fixed)):
            rows = np.column_stack([self._numbers[self._points[call]], call.keys[call.is_present]])
            keys, row = self.model.constant(f"rows_{self.function.name}", rows, integer=True), new_index("r")
            counters = enumerate(_counters(call.reading, self._evaluator), 2)
            at_row = {counter: Element(keys, row, n) for n, counter in counters}
            each = Rows((Loop(row, S.One, S(len(rows))),))
            for d, (x, is_fixed) in enumerate(zip(call.inputs, call.is_fixed, strict=True), 1):
                if not is_fixed:
                    yield Step(array, (Element(keys, row, 1), S(d)), each, x.xreplace(at_row), call.span)
