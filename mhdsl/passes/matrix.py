"""The squares of a Gaussian part as a sparse matrix [A c], so that they add up to -|A x + c|² / 2.

An array that steps define, such as the state of a recurrence, joins the effects x. Each of its elements gets
a row that is so large as to hold it at its definition.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import sympy
from sympy import Expr, Mul, S, Symbol

from mhdsl.ir.affine import Affine, Slope, SquaredForm
from mhdsl.ir.indexed import array_and_indices, symbols_of
from mhdsl.ir.sparse.fronts import Entries
from mhdsl.ir.stable import stabilise
from mhdsl.ir.steps import Loops, Rows, Step
from mhdsl.machine.threads import one_blas_thread
from mhdsl.passes.collapse import Collapser
from mhdsl.passes.flatten import TOTAL, row_number
from mhdsl.passes.gaussian import Gaussian
from mhdsl.passes.joint import Joint, Term
from mhdsl.passes.squares import Unsuited
from mhdsl.passes.workspace import Workspace, row_count

HOLD = S(2) ** 100  # an element then strays from its definition by 10⁻³⁰
MOST_ENTRIES = 200  # for each row and column: a denser matrix is not even listed


class Matrix:
    """Entries with the same expression share a place in the array of `values`, which the `steps` compute."""

    def __init__(self, joint: Joint, gaussian: Gaussian) -> None:
        self.blocks = tuple(block for block in joint.blocks if block.coordinate in gaussian.effects)
        self.forms, self.workspace = gaussian.forms, Workspace(gaussian.forms.evaluator)
        self.evaluator = self.forms.evaluator = self.workspace.evaluator
        self.values, self.steps = sympy.Dummy("entries", real=True), list[Step]()
        self.starts: dict[Symbol, int] = {}  # of each array's columns
        self.count = self._width = self._height = self._listed = 0  # of values, columns, rows and entries
        self._sources: dict[tuple[Expr, Loops], int] = {}
        self._entries: list[Any] = []
        for array in dict.fromkeys([*gaussian.effects, *(step.array for step in gaussian.definitions)]):
            self.starts[array] = self._width
            self._width += math.prod(self.evaluator.shape(array))
        for term, square in gaussian.squares:
            for collapsed in self._collapsed(square, term):
                self._add_square(collapsed)
        held = self._add_definitions(gaussian.definitions)
        rows, columns, sources = np.hstack(self._entries).astype(np.intp)
        defines = np.r_[np.full(self._height, -1), : self._width]
        self.entries = Entries(rows, columns, sources, self._width + 1, np.ones(len(defines)), defines)
        self.log_normaliser = held * math.log(HOLD / math.sqrt(2 * math.pi))  # of the rows that hold

    def column(self, read: Expr) -> Expr:
        """From 0."""
        array, indices = array_and_indices(read)
        place = S.Zero
        for index, length in zip(indices, self.evaluator.shape(array), strict=True):
            place = place * length + index - 1
        return self.starts[array] + place

    def source(self, value: Expr, loops: Loops = ()) -> Any:
        """Where the value is among the `values`, at each row of the loops."""
        used = tuple(loop for loop in loops if loop.symbol in symbols_of(value))
        if (value, used) not in self._sources:
            self._sources[value, used] = self.count
            self.steps.append(Step(self.values, (self.count + row_number(used),), Rows(used), value))
            self.count += row_count(used)
        numbers = self.evaluator.at(row_number(used), self.workspace.grid(loops))
        return self._sources[value, used] + numbers - 1

    def _collapsed(self, square: SquaredForm, term: Term) -> Iterator[SquaredForm]:
        """Observations, with no more rows in a group than it has columns."""
        whole = Step(TOTAL, (), square.rows, square.body, term.span, accumulates=True)
        step = self.workspace.rectangular(whole) if term.site and term.site.observed else None
        if step is None:
            yield square
            return
        with one_blas_thread():
            pieces = Collapser(self.workspace, step).steps()
        for piece in pieces:
            yield from self.forms.squares(piece.body, piece.rows)[0]

    def _add_square(self, square: SquaredForm) -> None:
        step = self.workspace.rectangular(Step(TOTAL, (), square.rows, sympy.Tuple(*square[1:])))
        if step is not None:
            (weight, base), rows, first = step.body, step.rows, self._height
            self._height += row_count(rows.loops)
            form = self.forms.affine(base, rows).times(sympy.sqrt(weight))
            self._add(form, rows, first - 1 + row_number(rows.loops))

    def _add_definitions(self, steps: tuple[Step, ...]) -> int:
        """A row for each element that is not a coordinate. Says how many there are."""
        is_held = np.ones(self._width, bool)
        for block in self.blocks:
            grid = self.evaluator.grid(block.rows)
            is_held[grid.flat(self.evaluator.at(self.column(block.element), grid)).astype(np.intp)] = False
        if len(columns := np.flatnonzero(is_held)):
            self._entries.append(np.broadcast_arrays(self._height + columns, columns, self.source(-HOLD)))
        for step in steps:
            form = self.forms.affine(step.body, step.rows).times(HOLD)
            self._add(form, step.rows, self._height + self.column(step.left))
        return len(columns)

    def _add(self, form: Affine, rows: Rows, number: Expr) -> None:
        """The entries of a form at each of some rows, which `number` numbers in the matrix."""
        for coefficient, read, inner in (*form.slopes, Slope(form.offset, S.One)):
            if coefficient != 0:
                self._require_sparse(rows, inner.loops)
                body = sympy.Tuple(stabilise(coefficient), read, number)
                whole = Step(TOTAL, (), rows.within(*inner.loops).where(inner.condition), body)
                if step := self.workspace.rectangular(whole):
                    self._add_entries(step.rows.loops, *step.body)

    def _add_entries(self, loops: Loops, coefficient: Expr, read: Expr, number: Expr) -> None:
        """But for those that data makes 0. A read of 1 stands for the constant."""
        grid, data = self.workspace.grid(loops), filter(self.evaluator.is_fixed, Mul.make_args(coefficient))
        is_entry, columns = self.evaluator.at(Mul(*data), grid) != 0, self._width
        if read != 1:
            array, indices = array_and_indices(read)
            places = self.evaluator.positions(array, indices, grid)
            is_entry, columns = is_entry & (places >= 0), self.starts[array] + places
        parts = self.evaluator.at(number, grid), columns, self.source(coefficient, loops)
        self._entries.append([grid.flat(part)[grid.flat(is_entry)] for part in parts])

    def _require_sparse(self, rows: Rows, sums: Loops) -> None:
        grid = self.evaluator.grid(rows)
        plain = (loop for loop in sums if not self.evaluator.has_counters(loop.length, but=rows.indices))
        self._listed += grid.flat(math.prod(self.evaluator.at(loop.length, grid) for loop in plain)).sum()
        if self._listed > MOST_ENTRIES * (self._height + self._width):
            raise Unsuited
