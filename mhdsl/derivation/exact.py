"""A joint density written out with its data, one exact SymPy expression for each row of each term."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any

import sympy
from sympy import Expr, Integer, S, Symbol

from mhdsl.derivation.plain import coordinate_symbol
from mhdsl.errors import DataError, ModelError
from mhdsl.functions.logic import Present
from mhdsl.functions.primitive import Equal, Where
from mhdsl.ir.evaluator import NotSupplied
from mhdsl.ir.indexed import (
    Choose,
    Element,
    Operand,
    Prod,
    Reduction,
    Total,
    array_and_indices,
    depth_of,
    size_of,
    symbols_of,
)
from mhdsl.ir.operations import Forward, Operation
from mhdsl.ir.stable import log_of
from mhdsl.ir.steps import Rows, Step
from mhdsl.passes.joint import Joint, Term

MOST_OPERATIONS = 30_000  # a few seconds of SymPy
MOST_NODES = 100_000  # of the result, with its shared parts written out
DEEPEST = 120  # SymPy's printers and Python's parser both recurse
LARGEST_MATRIX = 6  # exact factors and solutions grow exponentially with the size
_LONGEST_CHAIN = 4  # of elements that wait for each other on Python's stack
_SHALLOW = 12

Place = tuple[Symbol, tuple[int, ...]]  # an element of an array, indexed from 1
Point = dict[Place, Expr]
Row = Mapping[Symbol, Expr]  # the values of loop indices


class NotExact(ModelError):
    """The model cannot be written out exactly."""


class TooLarge(NotExact):
    def __init__(self, limit: str) -> None:
        super().__init__(
            f"this model is too large to write out exactly: the limit is {limit}",
            hint="use fewer rows of data",
        )


class _Postponed(Exception):
    """An element of a long recurrence, to be computed before the one that asked for it."""


def exact_decimal(value: float) -> Expr:
    """The shortest decimal that reads back as this double."""
    if not math.isfinite(value):
        return S(value)
    return Integer(int(value)) if value == int(value) and abs(value) < 2**53 else sympy.Rational(repr(value))


def place_name(place: Place) -> str:
    array, at = place
    return f"{array.name}[{', '.join(map(str, at))}]" if at else str(array.name)


def checked(expression: Expr) -> Expr:
    if size_of(expression) > MOST_NODES or depth_of(expression) > DEEPEST:
        raise TooLarge(f"{MOST_NODES:,} symbols, nested {DEEPEST} deep")
    return expression


@contextmanager
def _needing_data() -> Iterator[None]:
    try:
        yield
    except NotSupplied as lacking:
        raise DataError(f"this needs data: `{lacking.args[0].name}` has no value") from None


class Exact:
    """The coordinates are symbols, and other elements that no step gives must be made known."""

    def __init__(self, joint: Joint) -> None:
        self.joint, self._evaluator = joint, joint.evaluator
        self._writers: dict[Symbol, dict[tuple[int, ...], list[tuple[Step, Row]]]] = {}
        self._shared: dict[tuple[Expr, frozenset[tuple[Symbol, Expr]]], Any] = {}
        self._operations = self._chain = 0
        self._elements: dict[Place, Expr] = {}
        self.coordinates: dict[Place, Symbol] = {}
        for block in joint.blocks:
            for place in (self.place(block.element, row) for row in self.rows(block.rows)):
                self.coordinates[place] = coordinate_symbol(place_name(place), block.integer)
        self._elements = dict(self.coordinates)

    def know(self, values: Point) -> None:
        self._elements.update(values)

    def each_row(self, terms: Sequence[Term]) -> list[Expr]:
        self.require_affordable(terms)
        found = [self.value(term.body, row) for term in terms for row in self.rows(term.rows)]
        checked(sympy.Tuple(*found))
        return found

    def value(self, expression: Expr, row: Row | None = None) -> Expr:
        """Any expression of the model. `row` gives its free indices, if it has any."""
        waiting: list[tuple[Expr, Row]] = [(S(expression), row or {})]
        while True:
            self._chain = 0
            try:
                result = self._value(*waiting[-1])
            except _Postponed as postponed:
                waiting.append((postponed.args[0], {}))
                continue
            waiting.pop()
            if not waiting:
                return checked(result)

    def rows(self, rows: Rows) -> Iterator[Row]:
        """In loop order."""
        with _needing_data():
            grid = self._evaluator.grid(rows)
        self._spend(grid.size)
        columns = [grid.flat(grid.indices[index]).tolist() for index in rows.indices]
        for n in range(grid.size):
            yield {
                index: Integer(int(column[n])) for index, column in zip(rows.indices, columns, strict=True)
            }

    def place(self, element: Expr, row: Row) -> Place:
        array, indices = array_and_indices(element)
        return array, tuple(int(self._value(index, row)) for index in indices)

    def shape(self, array: Symbol) -> tuple[int, ...]:
        with _needing_data():
            return self._evaluator.shape(array)

    def require_affordable(self, terms: Sequence[Term]) -> None:
        with _needing_data():
            nodes = sum(self._evaluator.grid(term.rows).size * size_of(term.body) for term in terms)
        if nodes > 2 * MOST_OPERATIONS:  # about half of them are leaves
            raise TooLarge(f"{MOST_OPERATIONS:,} operations")

    def _spend(self, operations: int) -> None:
        self._operations += operations
        if self._operations > MOST_OPERATIONS:
            raise TooLarge(f"{MOST_OPERATIONS:,} operations")

    def _value(self, node: Expr, row: Row) -> Expr:
        if node in row:
            return row[node]
        if node.is_Symbol or isinstance(node, Element):
            array, indices = array_and_indices(node)
            return self._read(array, [self._value(index, row) for index in indices])
        if not node.args:
            return node
        self._spend(1)
        if isinstance(node, Where):
            condition = self._value(node.args[0], row)
            if condition.is_Number:
                return self._value(node.args[2 if condition == 0 else 1], row)
        if isinstance(node, Choose):
            index = self._value(node.args[0], row)
            return _pick([index], [len(node.args) - 1], lambda k: self._value(node.args[k], row))
        if isinstance(node, Reduction):
            return self._once(node, row, self._reduce)
        if isinstance(node, Operation):
            whole = node.func(*node.operands, *node.counts, evaluate=False)
            table = self._once(whole, row, self._operate)
            at = [self._value(index, row) for index in node.indices]
            shape = [int(self._value(length, row)) for length in node.shape]
            return _pick(at, shape, lambda *at: table[tuple(k - 1 for k in at)])
        return self._apply(node, [self._value(argument, row) for argument in node.args])

    def _apply(self, node: Expr, arguments: list[Expr]) -> Expr:
        if isinstance(node, Present):
            return Integer(not arguments[0].has(S.NaN))
        if S.NaN in arguments and not isinstance(node, Where):
            return S.NaN
        if isinstance(node, sympy.log):
            return log_of(arguments[0])
        if node.is_Mul:  # multiplied out, a linear recurrence stays shallow
            deep = [a for a in arguments if a.is_Add and depth_of(a) > _SHALLOW]
            if len(deep) == 1 and isinstance(node.args[arguments.index(deep[0])], Element):
                self._spend(len(deep[0].args))
                weight = sympy.Mul(*(a for a in arguments if a is not deep[0]))
                return sympy.Add(*(weight * term for term in deep[0].args))
        return node.func(*arguments)

    def _once(self, node: Expr, row: Row, compute: Callable[[Any, Row], Any]) -> Any:
        """Rows that differ only in indices that the node does not read share its value."""
        key = node, frozenset((index, row[index]) for index in symbols_of(node) if index in row)
        if key not in self._shared:
            self._shared[key] = compute(node, row)
        return self._shared[key]

    def _reduce(self, node: Reduction, row: Row) -> Expr:
        body, index = node.args[:2]
        low, high = (self._value(end, row) for end in node.args[2:])
        if not (low.is_Integer and high.is_Integer):
            if not isinstance(node, Total | Prod):
                raise ModelError("a largest or smallest element over a range that varies has no exact form")
            kind = sympy.Sum if isinstance(node, Total) else sympy.Product
            return kind(self._value(body, {**row, index: index}), (index, low, high))
        self._spend(max(0, int(high - low)))
        parts = [self._value(body, {**row, index: Integer(k)}) for k in range(low, high + 1)]
        combine = type(node).combine
        if isinstance(node, Total | Prod):
            return combine(*parts)
        while len(parts) > 1:  # in pairs, which keeps the tree shallow
            parts = [reduce(combine, parts[k : k + 2]) for k in range(0, len(parts), 2)]
        return parts[0] if parts else node.identity

    def _operate(self, node: Operation, row: Row) -> Any:
        if node.inexact:
            raise NotExact(f"{node.inexact} has no exact form", hint="`log_density` gives it as a number")
        size = [int(self._value(length, row)) for length in node.operands[0].shape]
        if not hasattr(node, "exactly"):  # a sparse factorisation, which is never of a small matrix
            raise TooLarge(f"{LARGEST_MATRIX} rows in a matrix that is factored")
        if isinstance(node, Forward):
            if size[0] * math.log(size[1]) > math.log(MOST_OPERATIONS / 100):
                raise TooLarge(f"{MOST_OPERATIONS // 100} paths of a Markov chain")
        elif len(size) == 2 and size[0] > LARGEST_MATRIX:
            raise TooLarge(f"{LARGEST_MATRIX} rows in a matrix that is factored")
        if not self._evaluator.is_fixed(node.operands[0]):
            self._spend(size[0] ** 2)
        return node.exactly(*(self._nested(operand, row) for operand in node.operands))

    def _nested(self, operand: Operand, row: Row, axis: int = 0) -> Any:
        if axis == len(operand.bound):
            return self._value(operand.args[0], row)
        positions = range(1, int(self._value(operand.shape[axis], row)) + 1)
        return [self._nested(operand, {**row, operand.bound[axis]: Integer(k)}, axis + 1) for k in positions]

    def _read(self, array: Symbol, indices: list[Expr]) -> Expr:
        shape = self.shape(array) if indices else ()
        return _pick(indices, shape, lambda *at: self._element((array, at)))

    def _element(self, place: Place) -> Expr:
        if place not in self._elements:
            array, at = place
            if array in self._evaluator.steps:
                self._elements[place] = self._computed(place)
            elif array in self._evaluator.values:
                stored = self._evaluator.values[array][tuple(k - 1 for k in at)]
                self._elements[place] = exact_decimal(float(stored))
            elif at and self._evaluator.is_fixed(array):
                raise DataError(f"this needs data: `{array.name}` has no value")
            else:
                return S.NaN if at else array  # scalar data that was not supplied stays a symbol
        return self._elements[place]

    def _computed(self, place: Place) -> Expr:
        array, at = place
        if self._chain > _LONGEST_CHAIN:
            raise _Postponed(Element(array, *at))
        steps = self._evaluator.steps[array]
        if array not in self._writers:
            writers: dict[tuple[int, ...], list[tuple[Step, Row]]] = {}
            for step in steps:
                for row in self.rows(step.rows):
                    writers.setdefault(self.place(step.left, row)[1], []).append((step, row))
            self._writers[array] = writers
        self._chain += 1
        parts = [self._value(step.body, row) for step, row in self._writers[array].get(at, ())]
        self._chain -= 1
        return checked(sympy.Add(*parts)) if parts or steps[0].accumulates else S.NaN


def _pick(
    indices: list[Expr], shape: Sequence[int], entry: Callable[..., Expr], chosen: tuple[int, ...] = ()
) -> Expr:
    """entry(*indices), by cases where an index is a whole-number coordinate."""
    if not indices:
        return entry(*chosen)
    index, length = indices[0], shape[0]

    def case(k: int) -> Expr:
        return _pick(indices[1:], shape[1:], entry, (*chosen, k))

    if index.is_Number:
        return case(int(index)) if index.is_Integer and 1 <= index <= length else S.NaN
    if length > DEEPEST:
        raise TooLarge(f"{DEEPEST} values of an unknown index")
    return reduce(
        lambda rest, k: Where(Equal(index, k), case(k), rest), range(length - 1, 0, -1), case(length)
    )
