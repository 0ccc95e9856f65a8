"""Expressions as affine forms in some arrays, and as sums of the squares of such forms."""

from __future__ import annotations

import math
from collections.abc import Iterator, Set
from typing import NamedTuple

import sympy
from sympy import Add, Expr, Mul, S, Symbol

from mhdsl.functions.primitive import Equal, Weighted, Where
from mhdsl.ir.evaluator import Evaluator, is_prefix
from mhdsl.ir.indexed import Choose, Element, Total, array_and_indices, is_read, new_index, symbols_of
from mhdsl.ir.operations import Operation
from mhdsl.ir.operations.solve import unit_matrix
from mhdsl.ir.steps import Loop, Rows, Step, loops_of

_K = new_index("k")  # of every running total, so that equal ones are recognised


class NotAffine(Exception):
    """The form would be affine without these arrays."""

    def __init__(self, arrays: Set[Symbol]) -> None:
        self.arrays = arrays


class Slope(NamedTuple):
    """coefficient × read, summed over the rows."""

    coefficient: Expr
    read: Expr
    rows: Rows = Rows()


class Affine(NamedTuple):
    slopes: tuple[Slope, ...]
    offset: Expr

    def times(self, factor: Expr) -> Affine:
        slopes = (slope._replace(coefficient=factor * slope.coefficient) for slope in self.slopes)
        return Affine(tuple(slopes), factor * self.offset)


class SquaredForm(NamedTuple):
    """-weight base² / 2, summed over the rows."""

    rows: Rows
    weight: Expr
    base: Expr

    @property
    def body(self) -> Expr:
        return -self.weight * self.base**2 / 2


class AffineForms:
    """Reads expressions as affine in some arrays."""

    def __init__(self, evaluator: Evaluator, arrays: Set[Symbol]) -> None:
        self.evaluator, self.arrays = evaluator, set(arrays)
        self.running: dict[Symbol, Step] = {}  # running totals, each an array of its own that starts at 0
        self._totals: dict[Expr, Symbol] = {}  # the same arrays, by what they add up

    def read_by(self, node: Expr) -> Set[Symbol]:
        return symbols_of(node) & self.arrays

    def squares(self, body: Expr, rows: Rows, factor: Expr = S.One) -> tuple[list[SquaredForm], Expr]:
        """The squares in factor × body, and what is left of the body."""
        if not self.read_by(body):
            return [], body
        if body.is_Add:
            found, rests = zip(*(self.squares(part, rows, factor) for part in body.args), strict=True)
            return [square for squares in found for square in squares], Add(*rests)
        if body.is_Pow and body.exp == 2:
            return [SquaredForm(rows, -2 * factor, body.base)], S.Zero
        if body.is_Mul or isinstance(body, Weighted):
            outer, inner = self._one_factor(body)
            squares, rest = self.squares(inner, rows, factor * outer)
            return squares, Weighted(outer, rest) if isinstance(body, Weighted) else outer * rest
        if isinstance(body, Total):
            squares, rest = self.squares(body.args[0], rows.within(*self._loops(body)), factor)
            return squares, Total(rest, *body.args[1:])
        if isinstance(body, Where) and self.evaluator.is_fixed(body.args[0]):
            (first, chosen), (second, otherwise) = (
                self.squares(branch, rows.where(holds), factor) for holds, branch in _branches(body)
            )
            return first + second, Where(body.args[0], chosen, otherwise)
        raise NotAffine(self.read_by(body))

    def affine(self, node: Expr, rows: Rows) -> Affine:
        """The node is read at these rows."""
        if not self.read_by(node):
            return Affine((), node)
        if is_read(node) and all(map(self.evaluator.is_fixed, array_and_indices(node)[1])):
            return Affine((Slope(S.One, node),), S.Zero)
        if node.is_Add:
            forms = [self.affine(part, rows) for part in node.args]
            return Affine(tuple(s for form in forms for s in form.slopes), Add(*(f.offset for f in forms)))
        if node.is_Mul:
            outer, inner = self._one_factor(node)
            return self.affine(inner, rows).times(outer)
        if isinstance(node, Where | Choose):
            return self._chosen(node, rows)
        if isinstance(node, Total):
            return self._total(node, rows)
        if isinstance(node, Operation) and node.linear_in == 1:
            return self._solution(node, rows)
        raise NotAffine(self.read_by(node))

    def _one_factor(self, node: Expr) -> tuple[Expr, Expr]:
        """The factors that read none of the arrays, and the one that does. The largest array may stay."""

        def size(factor: Expr) -> int:
            shapes = (self.evaluator.shape(array) for array in self.read_by(factor))
            return max(map(math.prod, shapes), default=-1)

        inner = max(node.args, key=size) if node.is_Mul else node.args[1]
        outer = Mul(*(factor for factor in node.args if factor is not inner))
        if arrays := self.read_by(outer):
            raise NotAffine(arrays)
        return outer, inner

    def _loops(self, node: Total) -> list[Loop]:
        if not all(map(self.evaluator.is_fixed, node.args[2:])):
            raise NotAffine(self.read_by(node))
        return loops_of(node)

    def _chosen(self, node: Expr, rows: Rows) -> Affine:
        if arrays := self.read_by(node.args[0]):
            raise NotAffine(arrays)
        slopes, offsets = [], []
        for holds, branch in _branches(node):
            form = self.affine(branch, rows)
            offsets.append(form.offset)
            for slope in form.slopes:
                if self.evaluator.is_fixed(holds):
                    slopes.append(slope._replace(rows=slope.rows.where(holds)))
                else:
                    slopes.append(slope._replace(coefficient=Where(holds, slope.coefficient, S.Zero)))
        return Affine(tuple(slopes), node.func(node.args[0], *offsets))

    def _total(self, node: Total, rows: Rows) -> Affine:
        (loop,), body = self._loops(node), node.args[0]
        if is_prefix(node, rows.indices) and symbols_of(body).isdisjoint(rows.indices):
            return Affine((Slope(S.One, self._running_total(node, rows)),), S.Zero)
        form = self.affine(body, rows.within(loop))
        slopes = (s._replace(rows=Rows((loop, *s.rows.loops), s.rows.condition)) for s in form.slopes)
        return Affine(tuple(slopes), Total(form.offset, *loop))

    def _running_total(self, node: Total, rows: Rows) -> Expr:
        """As a recurrence it has two entries in a row, where the sum would fill a triangle."""
        body, index, low, high = node.args
        added, longest = (
            body.xreplace({index: _K + low - 1}),
            self.evaluator.span(node, self.evaluator.grid(rows))[2],
        )
        if added not in self._totals:
            self._totals[added] = sympy.Dummy(f"total{len(self._totals) or ''}", real=True)
        array = self._totals[added]
        if array not in self.arrays or self.evaluator.shape(array)[0] <= longest:
            passes = Rows((Loop(_K, S.One, S(longest)),))
            self.affine(added, passes)
            self.evaluator.shapes[array] = (S(longest + 1),)
            self.evaluator.varying.add(array)
            self.arrays.add(array)
            self.running[array] = Step(array, (_K + 1,), passes, Element(array, _K) + added)
        return Element(array, high - low + 2)

    def _solution(self, node: Operation, rows: Rows) -> Affine:
        """A⁻¹ b is Σₖ A⁻¹[i, k] b[k]."""
        (matrix, right), (i, j), k = node.operands, node.indices, new_index("k")
        if arrays := self.read_by(matrix):
            raise NotAffine(arrays)
        inverse = node.func(matrix, unit_matrix(matrix.shape[0]), i, k)
        return self.affine(Total(inverse * right.at(k, j), k, 1, matrix.shape[0]), rows)


def _branches(node: Where | Choose) -> Iterator[tuple[Expr, Expr]]:
    """Each with its condition."""
    selector, *branches = node.args
    if isinstance(node, Where):
        return zip((selector, Equal(selector, 0)), branches, strict=True)
    return ((Equal(selector, k), branch) for k, branch in enumerate(branches, 1))
