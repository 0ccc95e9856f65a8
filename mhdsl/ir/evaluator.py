"""The value of an expression at every row of a grid."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, MutableMapping, Set
from functools import lru_cache, reduce
from typing import Any

import numpy as np
import sympy
from numpy.typing import NDArray
from sympy import Expr, Symbol

from mhdsl.errors import DataError
from mhdsl.functions.logic import Floor
from mhdsl.functions.primitive import Comparison, Where
from mhdsl.functions.record import record_of
from mhdsl.functions.root import Root, root_on_arrays
from mhdsl.ir.graphs import components, reachable
from mhdsl.ir.grid import DRAW, MOST_TERMS, Grid, require_few
from mhdsl.ir.indexed import (
    MEMO_SIZE,
    Choose,
    Operand,
    Reduction,
    array_and_indices,
    is_read,
    size_of,
    symbols_of,
)
from mhdsl.ir.operations import Operation
from mhdsl.ir.scan import RESTS, Scan
from mhdsl.ir.schedule import schedule
from mhdsl.ir.steps import Loop, Rows, Step

CHUNK = 1 << 21  # elements of a sum that are held at once
SHORT = 20  # nodes of a quotient that is divided exactly
ARITHMETIC = {sympy.Add: np.add, sympy.Mul: np.multiply, sympy.Pow: np.power}


class NotSupplied(Exception):
    """A value was needed that only data or a draw could give."""


class Evaluator:
    """Holds arrays, and computes those that steps define when they are first read."""

    def __init__(self) -> None:
        self.values: MutableMapping[Symbol, NDArray[np.float64]] = {}
        self.steps: MutableMapping[Symbol, list[Step]] = {}
        self.shapes: MutableMapping[Symbol, tuple[Expr, ...]] = {}
        self.varying: set[Symbol] = set()  # not fixed by the data; these have a first axis of draws
        self.draws: int | None = None
        self.sources: dict[Step, Callable[[Evaluator, Grid], Any]] = {}  # used in place of a step's body
        self.initial: dict[Symbol, Any] = {}  # what an array holds before its steps run
        self.partial: frozenset[Symbol] = frozenset()  # given to `branch` in part; their steps write the rest
        self._grids: dict[Rows, Grid] = {}

    def branch(self, draws: int | None = None, values: Mapping[Symbol, Any] | None = None) -> Evaluator:
        """A copy whose additions leave this one alone."""
        copy, given = Evaluator(), values or {}
        copy.values = ChainMap({a: v for a, v in given.items() if a not in self.partial}, self.values)
        copy.initial = {a: v for a, v in given.items() if a in self.partial}
        copy.steps, copy.shapes, copy.varying = dict(self.steps), dict(self.shapes), set(self.varying)
        copy.draws, copy.partial, copy._grids = draws, self.partial, self._grids
        return copy

    def forgetting(self, arrays: Set[Symbol]) -> Evaluator:
        """A copy in which these arrays, and all that are computed from them, are unknown."""
        copy, stale = self.branch(), set(arrays)
        steps = [step for found in self.steps.values() for step in found]
        while more := {step.array for step in steps if symbols_of(step.body) & stale} - stale:
            stale |= more
        copy.varying |= stale
        copy.values = {array: values for array, values in self.values.items() if array not in stale}
        copy.steps = {array: found for array, found in self.steps.items() if array not in arrays}
        return copy

    def define(self, step: Step) -> None:
        self.steps[step.array] = [*self.steps.get(step.array, ()), step]

    def inputs(self, array: Symbol) -> list[Symbol]:
        """What the steps of an array read, in a fixed order."""
        read = frozenset().union(*(symbols_of(step.body) for step in self.steps.get(array, ())))
        return sorted(read, key=Symbol.sort_key)

    def ancestors(self, expression: Expr) -> list[Symbol]:
        """What an expression reads, directly or through steps."""
        return reachable(sorted(symbols_of(expression), key=Symbol.sort_key), self.inputs)

    def is_fixed(self, expression: Expr) -> bool:
        return symbols_of(expression).isdisjoint(self.varying)

    def has_counters(self, expression: Expr, but: Iterable[Symbol] = ()) -> bool:
        """Whether it reads the index of a loop around it, other than these."""
        others = symbols_of(expression).difference(but)
        return any(s.is_Dummy and s.is_integer and s not in self.values for s in others)

    def integer(self, expression: Expr) -> int:
        return int(self.whole(expression, Grid()))

    def whole(self, expression: Expr, grid: Grid) -> Any:
        values = self.at(expression, grid)
        if not np.all(np.isfinite(values) & (values == np.floor(values))):
            hint = "look for a missing value or a fraction in the data that gives it"
            raise DataError("a size, or the end of a range, is not a whole number", hint=hint)
        return values

    def shape(self, array: Symbol) -> tuple[int, ...]:
        if array not in self.shapes:
            return self.values[array].shape
        shape = tuple(max(0, self.integer(length)) for length in self.shapes[array])
        require_few(np.prod(shape, dtype=float))
        return shape

    def grid(self, rows: Rows) -> Grid:
        """One axis for each loop if the rows are rectangular, and otherwise one axis in all."""
        if rows not in self._grids:
            grid = Grid()
            for loop in rows.loops:
                if symbols_of(sympy.Tuple(loop.low, loop.high)).isdisjoint(grid.indices):
                    grid = self.within(grid, [loop])
                    continue
                if symbols_of(rows.condition) & set(rows.indices) <= grid.indices.keys():
                    grid = self._chosen(grid, rows.condition)  # the other rows may have no ends
                grid = grid.ragged(loop.symbol, self.whole(loop.low, grid), self.whole(loop.high, grid))
            self._grids[rows] = self._chosen(grid, rows.condition)
        return self._grids[rows].with_values({})  # with a memo of its own

    def within(self, grid: Grid, loops: Iterable[Loop]) -> Grid:
        """With a last axis for each of some plain loops."""
        for index, low, high in loops:
            grid = grid.inside(index, self.integer(low), self.integer(high))
        return grid

    def _chosen(self, grid: Grid, condition: Expr) -> Grid:
        return grid if condition == 1 else grid.take(np.flatnonzero(grid.flat(self.at(condition, grid))))

    def positions(self, array: Symbol, indices: Iterable[Expr], grid: Grid) -> Any:
        """Where elements lie in the flattened array, or -1 if outside it."""
        position: Any = 0.0
        inside: Any = True
        for index, length in zip(indices, self.shape(array), strict=True):
            at = self.at(index, grid)
            position, inside = position * length + at - 1, inside & (at >= 1) & (at <= length)
        return np.where(inside, position, -1).astype(np.intp)

    def array(self, symbol: Symbol) -> NDArray[np.float64]:
        if symbol not in self.values:
            for arrays in components([symbol], self._unknown_inputs):
                if arrays[0] not in self.values:
                    self._compute(arrays)
        return self.values[symbol]

    def _unknown_inputs(self, array: Symbol) -> list[Symbol]:
        if array not in self.steps or (array in self.varying and self.draws is None):
            raise NotSupplied(array)
        return [read for read in self.inputs(array) if read in self.steps and read not in self.values]

    def _compute(self, arrays: list[Symbol]) -> None:
        steps = [step for array in arrays for step in self.steps[array]]
        order = schedule(steps, self)
        for array in arrays:
            leading = (self.draws or 0,) if array in self.varying else ()
            start = 0.0 if self.steps[array][0].accumulates else self.initial.get(array, np.nan)
            self.values[array] = np.full(leading + self.shape(array), start)
        try:
            for part in order:
                if isinstance(part, Scan):
                    self._scan(part)
                else:
                    self._store(part, self.grid(part.rows))
        except NotSupplied:
            for array in arrays:
                del self.values[array]
            raise

    def _scan(self, scan: Scan) -> None:
        for turn in range(scan.turns):
            for step, outer, inner, rows in scan.members:
                if rows[turn] != RESTS:
                    self._store(step, self.within(self.grid(outer).take(rows[turn : turn + 1]), inner))

    def _store(self, step: Step, grid: Grid) -> None:
        grid = grid.for_draws(self.draws if step.array in self.varying else None)
        values = self.sources[step](self, grid) if step in self.sources else self.at(step.body, grid)
        stored = self.values[step.array][..., None]  # so that a scalar is indexed like any array
        where = (*self._subscripts(step.array, step.indices, grid), np.zeros(grid.shape, np.intp))
        if step.accumulates:
            np.add.at(stored, where, values)
        else:
            stored[where] = values

    def _subscripts(self, array: Symbol, indices: Iterable[Expr], grid: Grid) -> tuple[Any, ...]:
        leading = (grid.indices[DRAW],) if array in self.varying else ()
        shape = self.array(array).shape[len(leading) :]
        return leading + tuple(self._clipped(i, n, grid) for i, n in zip(indices, shape, strict=True))

    def _clipped(self, index: Expr, length: int, grid: Grid) -> Any:
        # Indices are audited beforehand; one that is out of range here is in an unused branch.
        return np.fmin(np.fmax(self.at(index, grid), 1), length).astype(np.intp) - 1

    def at(self, expression: Expr, grid: Grid) -> Any:
        """An array that broadcasts to the grid's shape."""
        if expression in grid.indices:
            return grid.indices[expression]
        if expression not in grid.memo:
            with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
                grid.memo[expression] = self._evaluate(expression, grid)
        return grid.memo[expression]

    def _evaluate(self, node: Expr, grid: Grid) -> Any:
        if is_read(node):
            return self._read(*array_and_indices(node), grid)
        if not node.args:
            return np.float64(node if node.is_extended_real else np.nan)
        if isinstance(node, Reduction):
            return self._reduce(node, grid)
        if isinstance(node, Operation):
            return self._operate(node, grid)
        if isinstance(node, Root):
            return self._bisect(node, grid)
        if (parts := _as_quotient(node)) is not None:
            quotient = self.at(parts[0], grid) / self.at(parts[1], grid)
            return np.floor(quotient) if isinstance(node, Floor) else quotient
        arguments = [self.at(argument, grid) for argument in node.args]
        if isinstance(node, Choose):
            options = np.stack(np.broadcast_arrays(*arguments[1:]), axis=-1)
            return np.where(np.isnan(arguments[0]), np.nan, self._pick(options, node.args[:1], grid))
        if isinstance(node, Comparison | Where):  # a missing value makes a missing verdict
            deciding = arguments[:1] if isinstance(node, Where) else arguments
            is_missing = reduce(np.logical_or, map(np.isnan, deciding))
            return np.where(is_missing, np.nan, node.on_arrays(*arguments))
        if node.func in ARITHMETIC:
            return reduce(ARITHMETIC[node.func], arguments)
        record = record_of(node)
        return reduce(record.on_arrays, arguments) if record.pairwise else record.on_arrays(*arguments)

    def _read(self, array: Symbol, indices: tuple[Expr, ...], grid: Grid) -> Any:
        stored = self.array(array)
        if not stored.size:
            return np.broadcast_to(np.nan, grid.shape)
        values = stored[self._subscripts(array, indices, grid)]
        for missing in (np.isnan(self.at(index, grid)) for index in indices):
            values = np.where(missing, np.nan, values) if missing.any() else values
        return values

    def _pick(self, table: Any, indices: tuple[Expr, ...], grid: Grid) -> Any:
        """Index the last axes of a table whose first axes broadcast against the grid."""
        split = table.ndim - len(indices)
        chosen = (self._clipped(i, n, grid) for i, n in zip(indices, table.shape[split:], strict=True))
        return table[(*np.indices(table.shape[:split], sparse=True), *chosen)]

    def span(self, node: Reduction, grid: Grid) -> tuple[Any, Any, int]:
        """A reduction's first and last index at each row, and its greatest length."""
        low, high = (self.at(end, grid) for end in node.args[2:])
        longest = int(np.fmax.reduce(np.ravel(high - low + 1), initial=0))
        require_few(longest)
        if not is_prefix(node, grid.indices):
            require_few(longest * grid.count(symbols_of(node)), MOST_TERMS, "terms")
        return low, high, longest

    def _reduce(self, node: Reduction, grid: Grid) -> Any:
        body, index = node.args[:2]
        low, high, longest = self.span(node, grid)
        total: Any = np.float64(node.identity)
        if longest and is_prefix(node, grid.indices):
            terms = self._terms(body, grid.around(index, low + grid.counting(longest)))
            running = np.moveaxis(node.ufunc.accumulate(terms, axis=0), 0, -1)
            return np.where(high < low, total, self._pick(running, (node.args[3] - node.args[2] + 1,), grid))
        stride = max(1, CHUNK // max(1, grid.count(symbols_of(node)) * np.size(grid.indices.get(DRAW, 1))))
        for start in range(0, longest, stride):
            values = low + start + grid.counting(min(stride, longest - start))
            terms = self._terms(body, grid.around(index, values))
            terms = np.where(values <= high, terms, float(node.identity))
            total = node.ufunc(total, node.ufunc.reduce(terms, axis=0))
        return np.where(np.isnan(low + high), np.nan, total)

    def _terms(self, body: Expr, grid: Grid, axes: int = 1) -> Any:
        """The body, with the grid's first axes written out in full."""
        values = self.at(body, grid)
        outline = grid.shape[:axes] + (1,) * (len(grid.shape) - axes)
        return np.broadcast_to(values, np.broadcast_shapes(np.shape(values), outline))

    def operand(self, operand: Operand, grid: Grid) -> Any:
        """With the operand's own axes last."""
        for index, length in reversed(list(zip(operand.bound, operand.shape, strict=True))):
            grid = grid.around(index, 1 + grid.counting(self.integer(length)))
        rank = len(operand.bound)
        return np.moveaxis(self._terms(operand.args[0], grid, rank), range(rank), range(-rank, 0))

    def _operate(self, node: Operation, grid: Grid) -> Any:
        result = node.on_arrays(*(self.operand(operand, grid) for operand in node.operands))
        return self._pick(np.asarray(result), node.indices, grid)

    def _bisect(self, node: Root, grid: Grid) -> Any:
        level, increasing, unknown, *ends = node.args

        def value(trial: Any) -> Any:
            return self.at(increasing, grid.with_values({unknown: trial}))

        return root_on_arrays(self.at(level, grid), value, *(self.at(end, grid) for end in ends))


@lru_cache(MEMO_SIZE)
def _as_quotient(node: Expr) -> tuple[Expr, Expr] | None:
    """SymPy holds (t - 1) / 49 as t/49 - 1/49, and 49 times 1/49 falls short of 1 in floating point."""
    if isinstance(node, Floor) and size_of(node) < SHORT:
        top, bottom = node.args[0].as_numer_denom()
    elif node.is_Mul and size_of(node) < SHORT:
        coefficient, rest = node.as_coeff_Mul(rational=True)
        factors = sympy.Mul.make_args(rest)
        below = [factor for factor in factors if factor.is_Pow and factor.exp == -1][:1]
        if coefficient.q > 2**53:
            return None
        top = sympy.Mul(coefficient.p, *(factor for factor in factors if factor not in below))
        bottom = sympy.Mul(coefficient.q, *(factor.base for factor in below))
    else:
        return None
    return None if bottom == 1 else (top, bottom)


def is_prefix(node: Reduction, indices: Iterable[Symbol]) -> bool:
    """Whether only the upper end moves from row to row, so that one running total serves every row."""
    body, _, low, high = node.args
    outer = set(indices)
    return bool((symbols_of(high) & outer) - symbols_of(body)) and symbols_of(low).isdisjoint(outer)
