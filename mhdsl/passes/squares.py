"""The terms that read a Gaussian effect b, as squares with one row for each element of b.

Where several rows read one element, each column d of the offset is regressed on the slope k within the group:
with n = Σ w k² and c = Σ w k d / n, Σ w (d + k b)² = Σ w (d - k c)² + n (c + b)². No large sums cancel there.
Factors that a group shares stay outside the sums, which then hold data alone and are computed once.

A column e of crossed effects changes at each evaluation, and so does its c. Its square is multiplied out, as
Σ w (r + e)² - n c², so that the rows can be collapsed without regard to the groups. The first group's c is
taken from e beforehand, so a large common level does not cancel there either.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import sympy
from sympy import Add, Expr, Mul, S, Symbol

from mhdsl.functions.logic import wall
from mhdsl.functions.primitive import Less, LessEqual, Where
from mhdsl.ir.array import Shape
from mhdsl.ir.indexed import Choose, Element, array_and_indices, is_read, parts_of, symbols_of
from mhdsl.ir.steps import Loop, Rows, Step
from mhdsl.passes.joint import Joint, Term
from mhdsl.passes.quadratic import QuadraticForms

MOST_COMBINATIONS = 0.1  # of the crossed effects, for each row


class Unsuited(Exception):
    """The effects are not independent Gaussians, or integrating them out would not pay."""


class Square(NamedTuple):
    """-weight (offset + slope b)² / (2 variance). The weight or the slope may be 0."""

    weight: Expr
    variance: Expr
    offset: Expr
    slope: Expr


class Squares:
    """For one array of effects, whose elements are numbered by `rows`."""

    def __init__(self, joint: Joint, effect: Symbol, rows: Rows, may_cross: bool) -> None:
        self.joint, self.evaluator, self.effect, self.rows = joint, joint.evaluator, effect, rows
        self.sums: list[Step] = []  # over the rows of each group
        self.shapes: dict[Symbol, Shape] = {}
        self.varying: set[Symbol] = set()  # the sums that read more than data
        self.may_cross = may_cross
        self.surplus = S.Zero  # for each element: what the rows' squares count too much of crossed effects

    def split(self, term: Term) -> tuple[list[Square], Expr]:
        """The term's squares, and what is left of its body."""
        squares, rest = [], []
        for part in Add.make_args(term.body):
            if self.effect in symbols_of(part):
                square, at = _as_square(part, self.effect, term)
                rest.append(self._guard(square, term))
                square, part = _Groups(self, term, at).reduced(square)
                squares.append(square)
            rest.append(part)
        return squares, Add(*rest)

    def _guard(self, square: Square, term: Term) -> Expr:
        """The logarithm that rules out a negative variance may cancel against the integral."""
        sign = square.weight * square.variance
        is_settled = term.kind == "integral" or sign.is_nonnegative or self.evaluator.is_fixed(sign)
        return S.Zero if is_settled else wall(LessEqual(0, square.weight) * LessEqual(0, square.variance))

    def total(self, name: str, term: Term, at: tuple[Expr, ...], body: Expr, *loops: Loop) -> Expr:
        """The sum of the body over each group, for each pass of the loops, as a row of the term reads it."""
        unknowns = symbols_of(body) & self.evaluator.varying
        # A sum that read discrete unknowns would tie them. One that reads crossed effects seldom pays.
        if any(u.is_integer or (self.evaluator.shape(u) and not self.may_cross) for u in unknowns):
            raise Unsuited
        array = sympy.Dummy(f"{name}{len(self.sums) or ''}_{self.effect.name}", real=True)
        indices = (*at, *(loop.symbol - loop.low + 1 for loop in loops))
        self.sums.append(Step(array, indices, term.rows.within(*loops), body, term.span, accumulates=True))
        self.shapes[array] = tuple(loop.length for loop in (*self.rows.loops, *loops))
        if unknowns or self.varying & symbols_of(body):
            self.varying.add(array)
        return Element(array, *indices)


def _as_square(part: Expr, effect: Symbol, term: Term) -> tuple[Square, tuple[Expr, ...]]:
    """A part of a term, and the indices of the one element that it reads."""
    factor, square = part.as_independent(effect, as_Add=False)
    reads = {p for p in parts_of(square) if is_read(p) and array_and_indices(p)[0] == effect}
    read, *others = reads - {effect} or reads
    # A density that grew with a square could not be normalised, so only the sign of a `factor` is in doubt.
    is_concave = factor.is_nonpositive if term.kind == "factor" else factor.as_coeff_Mul()[0] < 0
    if others or not (square.is_Pow and square.exp == 2 and is_concave):
        raise Unsuited
    slope, offset = _slope(square.base, read), square.base.xreplace({read: S.Zero})
    weight, variance = sympy.fraction(-2 * factor)
    return Square(weight, variance, offset, slope), array_and_indices(read)[1]


def _slope(node: Expr, read: Expr) -> Expr:
    effect = array_and_indices(read)[0]
    if node == read or effect not in symbols_of(node):
        return S.One if node == read else S.Zero
    if node.is_Add:
        return Add(*(_slope(term, read) for term in node.args))
    if isinstance(node, Where | Choose) and effect not in symbols_of(node.args[0]):
        return node.func(node.args[0], *(_slope(branch, read) for branch in node.args[1:]))
    factor, rest = node.as_independent(effect, as_Add=False)
    if not node.is_Mul or rest.is_Mul:
        raise Unsuited
    return factor * _slope(rest, read)


class _Groups:
    """The rows of a term, by the element that each reads."""

    def __init__(self, squares: Squares, term: Term, at: tuple[Expr, ...]) -> None:
        self.squares, self.evaluator, self.term, self.at = squares, squares.evaluator, term, at
        self.indices = frozenset(term.rows.indices)
        numbering = zip(at, squares.rows.indices, strict=True)
        self._by_element = {index: own for index, own in numbering if symbols_of(index) & self.indices}
        if not all(map(self.evaluator.is_fixed, at)):
            raise Unsuited
        if np.any(self.evaluator.positions(squares.effect, at, self.evaluator.grid(term.rows)) < 0):
            raise Unsuited  # in a branch that is not taken

    def reduced(self, square: Square) -> tuple[Square, Expr]:
        """A square for each element, and the part of each row that the effects cannot explain."""
        if self._has_one_row_each():
            return Square(*(part.xreplace(self._by_element) for part in square)), S.Zero
        (weight, own_weight), (variance, own_variance) = map(self._parted, square[:2])
        (slope, k), w = self._parted(square.slope), own_weight / own_variance
        count = self.squares.total("n", self.term, self.at, w * k**2)
        offset = residual = crossed = S.Zero
        for product in QuadraticForms(self.indices, self.evaluator).linear(square.offset).products:
            whole, loops = product.data * product.parameters, Rows(product.loops)
            if self._is_shared(whole / k):
                offset += loops.reduce(whole / k)
                continue
            shared, column = self._parted(whole)
            share = Where(Less(0, count), w * k * column / count, S.Zero)
            coefficient = self.squares.total("c", self.term, self.at, share, *product.loops)
            offset += loops.reduce(shared * coefficient)
            if self.squares.may_cross and not self.evaluator.is_fixed(column):
                self._require_collapse(square)
                level = self._in_first_group(coefficient)
                crossed += loops.reduce(self._of_element(shared) * (self._of_element(coefficient) - level))
                coefficient = level
            residual += loops.reduce(shared * (column - k * coefficient))
        self.squares.surplus += self._of_element(weight * count / (2 * variance)) * crossed**2
        group = (self._of_element(part) for part in (weight * count, variance, offset, slope))
        return Square(*group), -square.weight * residual**2 / (2 * square.variance)

    def _in_first_group(self, read: Expr) -> Expr:
        grid = self.evaluator.grid(self.term.rows)
        first = (int(grid.flat(self.evaluator.at(index, grid))[0]) for index in self.at)
        return Element(read.args[0], *first, *read.args[1 + len(self.at) :])

    def _require_collapse(self, square: Square) -> None:
        """Unless the other effects have few combinations, the rows would be read twice."""
        grid, reads = self.evaluator.grid(self.term.rows), parts_of(sympy.Tuple(*square))
        others = (read for read in reads if isinstance(read, Element) and not self.evaluator.is_fixed(read))
        combinations: Any = np.zeros(grid.size)
        for index in {at for read in others for at in read.args[1:] if symbols_of(at) & self.indices}:
            if not self.evaluator.is_fixed(index) or self.evaluator.has_counters(index, but=self.indices):
                raise Unsuited
            values = grid.flat(self.evaluator.at(index, grid))
            combinations = np.unique(combinations * (values.max() + 1) + values, return_inverse=True)[1]
        if combinations.max() > MOST_COMBINATIONS * grid.size:
            raise Unsuited

    def _has_one_row_each(self) -> bool:
        rows = self.term.rows
        is_plain = rows.rectangular and len(self.at) == len(rows.loops) and set(self.at) == self.indices
        return is_plain and self.evaluator.grid(rows).size == self.evaluator.grid(self.squares.rows).size

    def _of_element(self, node: Expr) -> Expr:
        """What a group shares, from any of its rows."""
        sums = (part for part in parts_of(node) if isinstance(part, Element))
        own = {
            read: Element(read.args[0], *self.squares.rows.indices, *read.args[1 + len(self.at) :])
            for read in sums
            if read.args[0] in self.squares.shapes
        }
        return node.xreplace(own | self._by_element)

    def _is_shared(self, node: Expr) -> bool:
        """Whether it is the same in all of a group's rows, and has a value even where there are none."""
        if symbols_of(node).isdisjoint(self.indices):
            return True
        symbols, known = symbols_of(node.xreplace(self._by_element)), self.evaluator
        data = (s for s in symbols if known.is_fixed(s) and (s in known.values or s in known.steps))
        return symbols.isdisjoint(self.indices) and all(np.isfinite(known.array(s)).all() for s in data)

    def _parted(self, node: Expr) -> tuple[Expr, Expr]:
        """The factors that a group shares, and the others."""
        if self._is_shared(node):
            return node, S.One
        if node.is_Mul:
            shared, own = zip(*map(self._parted, node.args), strict=True)
            return Mul(*shared), Mul(*own)
        if isinstance(node, Where) and 0 in node.args[1:] and not self.evaluator.is_fixed(node.args[0]):
            condition, *branches = node.args  # a switch, as in where(z == 1, b * x, 0)
            if self._is_shared(condition):
                switch = Where(condition, *(S.Zero if branch == 0 else S.One for branch in branches))
                return self._parted(switch * Add(*branches))
        return S.One, node
