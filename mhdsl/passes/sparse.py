"""Integrate out Gaussian effects that depend on one another, where a sparse factorisation is cheaper.

Each row of each square is a row of a matrix [A c], so that the squares add up to -|A x + c|² / 2. An array
that steps define, such as the state of a recurrence, joins the effects x. Each of its elements gets a row
that is so large as to hold it at its definition.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import sympy
from sympy import Add, Expr, Mul, S, Symbol, log, pi

from mhdsl.ir.array import Array
from mhdsl.ir.indexed import Element, array_and_indices, symbols_of
from mhdsl.ir.sparse.fronts import Elimination, Entries, eliminate
from mhdsl.ir.sparse.operations import SparseDraw, SparseIntegral, drawn
from mhdsl.ir.stable import stabilise
from mhdsl.ir.steps import Loops, Rows, Step
from mhdsl.machine.threads import one_blas_thread
from mhdsl.passes.affine import Affine, Gaussian, Slope, SquaredForm
from mhdsl.passes.collapse import Collapser
from mhdsl.passes.coordinates import Coordinates
from mhdsl.passes.flatten import TOTAL, row_number
from mhdsl.passes.joint import Factored, Joint, Term
from mhdsl.passes.squares import Unsuited
from mhdsl.passes.workspace import Workspace, row_count

HOLD = S(2) ** 100  # an element then strays from its definition by 10⁻³⁰
MOST_ENTRIES = 200  # for each row and column: a denser matrix is not even listed
WIDEST_DRAW = 1e10  # in a direction that no square holds, only rounding keeps a draw finite

# What a draw costs, in nanoseconds. A gradient of the squares has a cost for each entry and each effect.
ENTRY_COST, EFFECT_COST = 0.6, 3.0
SET_UP_COST = 5000  # a draw's share of this pass
# Factorisations for a draw: independence proposals serve few coordinates, and more need gradients.
FEW_COORDINATES, FEW_FACTORISATIONS, MANY_FACTORISATIONS = 10, 3, 20


def factored(joint: Joint, gaussian: Gaussian, gradients: float) -> Joint:
    """Without the effects, if that is cheaper than so many `gradients` for each draw."""
    discrete = {block.coordinate for block in joint.blocks if block.integer}
    if discrete & joint.ancestors(part for _, square in gaussian.squares for part in square[1:]):
        raise Unsuited  # the factorisation would tie them together
    matrix = _Matrix(joint, gaussian)
    blocks = tuple(block for block in joint.blocks if block.coordinate not in gaussian.effects)
    left = sum(joint.evaluator.grid(block.rows).size for block in blocks)
    entries = matrix.entries()
    gradient = ENTRY_COST * len(entries.rows) + EFFECT_COST * entries.size
    factorisations = FEW_FACTORISATIONS if left <= FEW_COORDINATES else MANY_FACTORISATIONS
    elimination = eliminate(entries, (gradients * gradient - SET_UP_COST) / factorisations)
    if elimination is None:
        raise Unsuited
    reduced = matrix.integrated(replace(joint, blocks=blocks), elimination)
    if not _is_proper(reduced, matrix, elimination):
        raise Unsuited
    return reduced


def _is_proper(reduced: Joint, matrix: _Matrix, elimination: Elimination) -> bool:
    """Flat priors may leave a direction free. The sampler then finds it, and says so."""
    if all(block.site.distribution.name in ("Normal", "MvNormal") for block in matrix.blocks):
        return True
    coordinates, generator = Coordinates(reduced), np.random.default_rng(0)
    values = coordinates.at_position(generator.uniform(0.1, 1, coordinates.size)).array(matrix.values)[0]
    noise = generator.standard_normal(matrix.size)
    return bool(
        np.abs(drawn(values, elimination, noise) - drawn(values, elimination, -noise)).max() < WIDEST_DRAW
    )


class _Matrix:
    """[A c]. Entries with the same expression share a value, and a step computes each array of values."""

    def __init__(self, joint: Joint, gaussian: Gaussian) -> None:
        self.gaussian, self.forms = gaussian, gaussian.forms
        self.blocks = tuple(block for block in joint.blocks if block.coordinate in gaussian.effects)
        self.workspace = Workspace(self.forms.evaluator)
        self.evaluator = self.forms.evaluator = self.workspace.evaluator
        self.starts: dict[Symbol, int] = {}  # of each array's columns
        self.size = 0
        for array in dict.fromkeys([*gaussian.effects, *(step.array for step in gaussian.definitions)]):
            self.starts[array], self.size = self.size, self.size + math.prod(self.evaluator.shape(array))
        self.size += 1
        self.values, self.steps = sympy.Dummy("entries", real=True), list[Step]()
        self._sources: dict[tuple[Expr, Loops], int] = {}
        self._entries: list[Any] = []
        self.count = self._rows = self._listed = 0  # of values, rows and entries
        for term, square in gaussian.squares:
            for rows, weight, base in self._collapsed(square, term):
                if flat := self.workspace.rectangular(Step(TOTAL, (), rows, sympy.Tuple(weight, base))):
                    first, self._rows = self._rows, self._rows + row_count(flat.rows.loops)
                    form = self.forms.affine(flat.body[1], flat.rows).times(sympy.sqrt(flat.body[0]))
                    self._add(form, flat.rows, first - 1 + row_number(flat.rows.loops))
        self.held = self._hold()

    def _collapsed(self, square: SquaredForm, term: Term) -> Iterator[SquaredForm]:
        """With no more rows in a group than it has columns."""
        body = -square.weight * square.base**2 / 2
        step = self.workspace.rectangular(Step(TOTAL, (), square.rows, body, term.span, accumulates=True))
        if step is None or term.site is None or not term.site.observed:
            yield square
            return
        with one_blas_thread():
            pieces = Collapser(self.workspace, step).steps()
        for piece in pieces:
            yield from self.forms.squares(piece.body, piece.rows)[0]

    def _column(self, read: Expr) -> Expr:
        """From 0."""
        array, indices = array_and_indices(read)
        place = S.Zero
        for index, length in zip(indices, self.evaluator.shape(array), strict=True):
            place = place * length + index - 1
        return self.starts[array] + place

    def _hold(self) -> int:
        """Add a row for each element that is not a coordinate, and say how many there are."""
        is_held = np.arange(self.size) < self.size - 1
        for block in self.blocks:
            grid = self.evaluator.grid(block.rows)
            is_held[grid.flat(self.evaluator.at(self._column(block.element), grid)).astype(np.intp)] = False
        first, columns = self._rows, np.flatnonzero(is_held)
        self._rows += self.size
        if len(columns):
            self._entries.append(np.broadcast_arrays(first + columns, columns, self._source(-HOLD, ())))
        for step in self.gaussian.definitions:
            self._add(
                self.forms.affine(step.body, step.rows).times(HOLD),
                step.rows,
                first + self._column(step.left),
            )
        return len(columns)

    def _add(self, form: Affine, rows: Rows, number: Expr) -> None:
        """The entries of a form at each of some rows, which `number` numbers in the matrix."""
        for coefficient, read, inner in (*form.slopes, Slope(form.offset, S.One)):
            within = rows.within(*inner.loops).where(inner.condition)
            self._require_sparse(rows, inner.loops)
            body = sympy.Tuple(stabilise(coefficient), read, number)
            step = None if coefficient == 0 else self.workspace.rectangular(Step(TOTAL, (), within, body))
            if step is None:
                continue
            (coefficient, read, row), loops = step.body, step.rows.loops
            grid, data = (
                self.workspace.grid(loops),
                filter(self.evaluator.is_fixed, Mul.make_args(coefficient)),
            )
            is_entry, columns = self.evaluator.at(Mul(*data), grid) != 0, self.size - 1
            if read != 1:
                array, indices = array_and_indices(read)
                places = self.evaluator.positions(array, indices, grid)
                is_entry, columns = is_entry & (places >= 0), self.starts[array] + places
            parts = self.evaluator.at(row, grid), columns, self._source(coefficient, loops)
            self._entries.append([grid.flat(part)[grid.flat(is_entry)] for part in parts])

    def _require_sparse(self, rows: Rows, loops: Loops) -> None:
        grid = self.evaluator.grid(rows)
        lengths = (self.evaluator.at(loop.length, grid) for loop in loops[:1])
        self._listed += grid.flat(math.prod(lengths)).sum()
        if self._listed > MOST_ENTRIES * (self._rows + self.size):
            raise Unsuited

    def _source(self, value: Expr, loops: Loops) -> Any:
        """Where the value is at each row of the loops."""
        used = tuple(loop for loop in loops if loop.symbol in symbols_of(value))
        if (value, used) not in self._sources:
            self._sources[value, used] = self.count
            self.steps.append(Step(self.values, (self.count + row_number(used),), Rows(used), value))
            self.count += row_count(used)
        return (
            self._sources[value, used] - 1 + self.evaluator.at(row_number(used), self.workspace.grid(loops))
        )

    def entries(self) -> Entries:
        rows, columns, sources = (
            np.concatenate(at).astype(np.intp) for at in zip(*self._entries, strict=True)
        )
        return Entries(rows, columns, sources, self.size, self._rows - self.size)

    def integrated(self, joint: Joint, elimination: Elimination) -> Joint:
        """`joint` has lost the effects' blocks."""
        gaussian, table = self.gaussian, self.workspace.column(elimination.table)
        noise = sympy.Dummy("ε", real=True)
        lengths = {self.values: self.count, table: len(elimination.table), noise: self.size}
        values, fronts, normals = (
            Array((S(n),), lambda k, array=array: Element(array, k)).operand() for array, n in lengths.items()
        )
        counts = elimination.space, round(elimination.cost)
        body = SparseIntegral(values, fronts, self.size, *counts) + self.held * (log(HOLD) - log(2 * pi) / 2)
        integral = Term("integral", Rows(), body, self.blocks[0].site.span)
        draws = (
            Step(
                b.coordinate,
                b.indices,
                b.rows,
                SparseDraw(values, fronts, normals, *counts, 1 + self._column(b.element)),
                b.site.span,
            )
            for b in self.blocks
        )
        rests = {term: replace(term, body=rest) for term, rest in gaussian.rests.items()}
        squares = tuple(
            replace(term, rows=s.rows, body=-s.weight * s.base**2 / 2) for term, s in gaussian.squares
        )
        read = symbols_of(Add(*(step.body for step in self.steps))) | {table}
        found = Factored(
            gaussian.effects, squares, gaussian.definitions, self.size - 1, elimination.widest - 1
        )
        return replace(
            joint,
            steps=(*joint.steps, *self.steps, *draws),
            terms=(*(new for term in joint.terms if (new := rests.get(term, term)).body != 0), integral),
            shapes=joint.shapes | {self.values: (S(self.count),), noise: (S(self.size),)},
            stored=joint.stored | {self.values, *self.starts},
            tables=joint.tables | {a: self.evaluator.values[a] for a in read if a in self.evaluator.values},
            integrated=(*joint.integrated, found),
            noise=(*joint.noise, noise),
        )
