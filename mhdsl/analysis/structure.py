"""What can be read off an expression in the coordinates: its degree, its range and its smoothness."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import TypeVar

import numpy as np
import sympy
from sympy import Expr, S, Symbol

from mhdsl.functions.logic import Present
from mhdsl.functions.primitive import Comparison, Equal, Less, LessEqual, Weighted, Where
from mhdsl.functions.record import record_of
from mhdsl.functions.root import Root
from mhdsl.ir.fold import Fold
from mhdsl.ir.indexed import (
    Choose,
    Element,
    Largest,
    LogSumExp,
    Operand,
    Reduction,
    Smallest,
    Total,
    array_and_indices,
    symbols_of,
)
from mhdsl.ir.intervals import Range, enclose, hull
from mhdsl.ir.operations import Operation
from mhdsl.ir.stable import stabilise
from mhdsl.ir.steps import Loop, Rows
from mhdsl.passes.joint import Joint
from mhdsl.sampling.target import Floats
from mhdsl.transforms.structured import SIMPLEX

Fact = TypeVar("Fact")
Part = tuple[Expr, Rows]
Flaws = frozenset[str]


def inside(node: Reduction, rows: Rows) -> Rows:
    """The rows of a reduction's body."""
    return rows.within(Loop(*node.args[1:]))


def branches(node: Where | Choose, rows: Rows) -> list[tuple[Expr, Rows]]:
    """The options of a choice that the data make, each with the rows that take it."""
    key, *options = node.args
    if isinstance(node, Where):
        return [(options[0], rows.where(1 - Equal(key, 0))), (options[1], rows.where(Equal(key, 0)))]
    return [(option, rows.where(Equal(key, k))) for k, option in enumerate(options, 1)]


class Structure:
    """Facts about a joint's expressions as the `moving` coordinates, by default all, range over the reals."""

    def __init__(self, joint: Joint, moving: Iterable[Symbol] | None = None) -> None:
        self.joint, self.evaluator = joint, joint.evaluator
        self.coordinates = set((block.coordinate for block in joint.blocks) if moving is None else moving)
        self.moving = self.coordinates | (self.evaluator.varying if moving is None else set())
        while reached := {s.array for s in joint.steps if not self.is_fixed(s.body)} - self.moving:
            self.moving |= reached
        # A recurrence is affine if assuming so bears itself out.
        self._affine = set(self.moving)
        # As a polynomial, at most; infinite if it is not one.
        self.degree: Fold[Expr, float] = Fold(self._evident_degree, self._degree)
        while curved := {s.array for s in joint.steps if self.degree(s.body) > 1} & self._affine:
            self._affine -= curved
            self.degree.facts.clear()
        self._ranges = self.fold(self._evident_range, hull, self._range, Range())
        self._flaws = self.fold(self._evident_flaws, _all_of, self._own_flaws, Flaws())

    def is_fixed(self, node: Expr) -> bool:
        return symbols_of(node).isdisjoint(self.moving)

    def is_choice(self, node: Expr) -> bool:
        return isinstance(node, Where | Choose) and self.is_fixed(node.args[0])

    @cached_property
    def dimension(self) -> int:
        return sum(self.evaluator.grid(block.rows).size for block in self.joint.blocks)

    def values(self, fixed: Expr, rows: Rows) -> Floats:
        grid = self.evaluator.grid(rows)
        return grid.flat(self.evaluator.at(fixed, grid))

    def fold(
        self,
        known: Callable[[Expr, Rows], Fact | None],
        either: Callable[[list[Fact]], Fact],
        combine: Callable[[Expr, Rows, list[Fact]], Fact],
        in_a_cycle: Fact,
    ) -> Fold[Part, Fact]:
        """A fact at every row. `either` joins the steps of an array, or the options that the data choose."""

        def joined(part: Part, facts: list[Fact]) -> Fact:
            is_read = part[0].is_Symbol or isinstance(part[0], Element)
            return either(facts) if is_read or self.is_choice(part[0]) else combine(*part, facts)

        return Fold(lambda part: known(*part), joined, lambda part: self._parts(*part), in_a_cycle)

    def _parts(self, node: Expr, rows: Rows) -> list[Part]:
        if isinstance(node, Element) or (node.is_Symbol and rows != Rows()):
            return [(array_and_indices(node)[0], Rows())]
        if node.is_Symbol:
            return [(step.body, step.rows) for step in self.evaluator.steps.get(node, ())]
        if isinstance(node, Reduction):
            return [(node.args[0], inside(node, rows))]
        if isinstance(node, Operation | Root):
            return []
        return branches(node, rows) if self.is_choice(node) else [(argument, rows) for argument in node.args]

    def _evident_degree(self, node: Expr) -> float | None:
        if self.is_fixed(node):
            return 0
        if node.is_Symbol or isinstance(node, Element):
            array, indices = array_and_indices(node)
            return 1 if array in self._affine and all(map(self.is_fixed, indices)) else math.inf
        return None

    def _degree(self, node: Expr, degrees: list[float]) -> float:
        if node.is_Mul or isinstance(node, Weighted):
            return sum(degrees)
        if node.is_Pow and node.exp.is_Integer and node.exp > 0:
            return degrees[0] * int(node.exp)
        if isinstance(node, Operation) and node.linear_in is not None:
            return degrees[node.linear_in] if sum(degrees) == degrees[node.linear_in] else math.inf
        is_linear = node.is_Add or isinstance(node, Total | Operand) or self.is_choice(node)
        return max(degrees) if is_linear else math.inf

    def range(self, node: Expr, rows: Rows) -> Range:
        """Encloses the values at every row."""
        return self._ranges((node, rows))

    def _evident_range(self, node: Expr, rows: Rows) -> Range | None:
        if self.is_fixed(node):
            values = np.array([float(node)]) if node.is_Number else self.values(node, rows)
            return Range(values.min(), values.max()).or_anything() if values.size else Range(1.0, 1.0)
        if isinstance(node, Less | LessEqual):  # the two sides may share terms
            gap = self.range(node.args[1] - node.args[0], rows)
            return Range(float(gap.low > 0 or (gap.low == 0 and isinstance(node, LessEqual))), 1.0)
        is_a_sum = any(step.accumulates for step in self.evaluator.steps.get(node, ()))
        return Range() if self.degree(node) == 1 or node in self.coordinates or is_a_sum else None

    def _range(self, node: Expr, rows: Rows, parts: list[Range]) -> Range:
        if not isinstance(node, Reduction):
            return enclose(node, parts).or_anything()
        (body,), count = parts, self.range(node.args[3] - node.args[2] + 1, rows)
        if isinstance(node, Total):
            return body.times(Range(max(count.low, 0), max(count.high, 0))).or_anything()
        if count.low >= 1 and isinstance(node, LogSumExp):
            return Range(body.low, body.high + math.log(count.high))
        return body if count.low >= 1 and isinstance(node, Largest | Smallest) else Range()

    def holds(self, condition: Expr, rows: Rows) -> bool:
        """Whether the condition is shown to hold whatever the coordinates are."""
        if isinstance(condition, Less) and isinstance(condition.args[0], sympy.Abs):
            gap, tolerance = condition.args[0].args[0], condition.args[1]
            if tolerance.is_positive and (self._is_whole(1 + gap) or self._is_whole(1 - gap)):
                return True
        return bool(self.range(condition, rows).low > 0)

    def _is_whole(self, total: Expr) -> bool:
        """Whether this is the sum of all the shares of a softmax, or of a simplex parameter."""
        shares = []
        for normaliser in total.atoms(LogSumExp):
            body, index, low, high = normaliser.args
            shares.append((sympy.exp(body - normaliser), index, low, high))
        for block in self.joint.blocks:
            if block.site.structure is SIMPLEX and block.helper and len(block.indices) == 1:
                index, low, high = block.site.event[0]
                shares.append((sympy.exp(Element(block.helper, index)), index, low, high))
        return any(_is_sum_of(total, *share) for share in shares)

    def assume(self, node: Expr, rows: Rows, known: Range) -> None:
        """Record a range that was found by other means."""
        self._ranges.facts[node, rows] = known

    def flaws(self, node: Expr, rows: Rows) -> Flaws:
        """Why it may not be finite and continuously differentiable: `kink`, `jump` or `singularity`."""
        return self._flaws((node, rows))

    def _evident_flaws(self, node: Expr, rows: Rows) -> Flaws | None:
        if self.degree(node) < math.inf:
            return Flaws()
        if isinstance(node, Where) and node.args[0] == Present(node.args[1]):
            return self.flaws(node.args[1], rows)
        if node.is_Pow and record_of(node.base).mirrors and self.range(node.exp, rows).low > 1:
            return self.flaws(node.base.args[0], rows) | self.flaws(node.exp, rows)  # |x|^p is smooth
        return None

    def _own_flaws(self, node: Expr, rows: Rows, inner: list[Flaws]) -> Flaws:
        record, flaw = record_of(node), ""
        if isinstance(node, Largest | Smallest):
            flaw = "kink"
        elif isinstance(node, Comparison | Where | Choose):
            flaw = "singularity" if node.has(S.Infinity, S.NegativeInfinity) else "jump"
        elif node.is_Pow:
            if not (node.exp.is_Integer and node.exp > 0) and not self._exceeds(node.base, 0, rows):
                least = self.range(node.exp, rows).low if self.range(node.base, rows).low >= 0 else 0
                flaw = "" if least > 1 else "kink" if least > 0 else "singularity"
        elif not (node.is_Add or node.is_Mul or isinstance(node, Reduction)):
            is_inside = record.domain and all(
                self._exceeds(argument, low, rows) and self._exceeds(-argument, -high, rows)
                for argument, (low, high) in zip(node.args, record.domain, strict=False)
            )
            flaw = record.flaw if is_inside else "singularity"
        return _all_of(inner) | ({flaw} - {""})

    def _exceeds(self, node: Expr, bound: float, rows: Rows) -> bool:
        if bound == -S.Infinity or self.range(node, rows).low > float(bound):
            return True
        if len(symbols_of(node)) != 1 or self.degree(node) > 20:
            return False
        polynomial = (node - bound).as_poly(*symbols_of(node))
        is_exact = polynomial is not None and (polynomial.domain.is_ZZ or polynomial.domain.is_QQ)
        return bool(is_exact and polynomial.LC() > 0 and not polynomial.count_roots())


def _all_of(flaws: list[Flaws]) -> Flaws:
    return Flaws().union(*flaws)


def _is_sum_of(total: Expr, share: Expr, index: Symbol, low: Expr, high: Expr) -> bool:
    if isinstance(total, Total):
        return bool(total.args[2:] == (low, high) and total.args[0] == _at(share, index, total.args[1]))
    positions = range(low, high + 1) if low.is_Integer and high.is_Integer else ()
    return bool(total == sympy.Add(*(_at(share, index, S(k)) for k in positions)))


def _at(share: Expr, index: Symbol, value: Expr) -> Expr:
    """With the index given a value wherever it is free."""
    closed = {part: part for part in share.atoms(LogSumExp) if index in part.bound}
    return stabilise(share.xreplace({index: value, **closed}))
