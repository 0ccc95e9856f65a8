"""Proves a log density concave by the composition rules of convex analysis."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from enum import Flag
from functools import reduce

import sympy
from sympy import Expr, Symbol

from mhdsl.analysis.structure import Structure
from mhdsl.analysis.summands import is_wall, summands
from mhdsl.functions.primitive import Less, LessEqual, Weighted
from mhdsl.functions.record import CONCAVE, CONVEX, FALLS, record_of
from mhdsl.ir.evaluator import NotSupplied
from mhdsl.ir.indexed import Largest, LogSumExp, Smallest, Total
from mhdsl.ir.steps import Rows
from mhdsl.passes.joint import Joint


class Bend(Flag):
    UNKNOWN = 0
    CONVEX = 1
    CONCAVE = 2
    AFFINE = 3

    def negated(self) -> Bend:
        return {Bend.CONVEX: Bend.CONCAVE, Bend.CONCAVE: Bend.CONVEX}.get(self, self)


# A concave function counts as -inf outside its domain, where the sampler rejects it.
_CURVATURES = {CONVEX: Bend.CONVEX, CONCAVE: Bend.CONCAVE, 0: Bend.UNKNOWN}
_REDUCTIONS = {Total: Bend.AFFINE, LogSumExp: Bend.CONVEX, Largest: Bend.CONVEX, Smallest: Bend.CONCAVE}


def is_log_concave(joint: Joint) -> bool:
    """True only if the log density of an inlined joint is proved concave in its coordinates."""
    return next(not_concave(joint), None) is None


def not_concave(joint: Joint) -> Iterator[set[Symbol]]:
    """For each obstacle to that proof, the arrays that it involves."""
    yield from ({block.coordinate} for block in joint.blocks if block.integer)
    try:
        structure = Structure(joint)
        rules = _Rules(structure)
        for rows, weight, atom in summands(structure):
            if Bend.CONCAVE not in rules.signed(rules.bend(atom, rows), weight, rows):
                yield joint.ancestors([atom])
    except NotSupplied:
        yield {block.coordinate for block in joint.blocks}


def _shared(bends: Iterable[Bend]) -> Bend:
    return reduce(Bend.__and__, bends, Bend.AFFINE)


class _Rules:
    def __init__(self, structure: Structure) -> None:
        self.structure = structure
        self._bends = structure.fold(self._evident, _shared, self._composed, Bend.UNKNOWN)

    def bend(self, node: Expr, rows: Rows) -> Bend:
        return self._bends((node, rows))

    def signed(self, bend: Bend, sign: Expr, rows: Rows) -> Bend:
        """The bend after multiplying by something with the same sign as `sign`."""
        low, high = (0, 0) if bend is Bend.AFFINE else self.structure.range(sign, rows)
        return bend if low >= 0 else bend.negated() if high <= 0 else Bend.UNKNOWN

    def _evident(self, node: Expr, rows: Rows) -> Bend | None:
        if self.structure.degree(node) <= 1:
            return Bend.AFFINE
        if is_wall(node) and not self.structure.is_choice(node):
            return _shared(self._region(part, rows) for part in sympy.Mul.make_args(node.args[0]))
        return None

    def _composed(self, node: Expr, rows: Rows, bends: list[Bend]) -> Bend:
        if node.is_Add or type(node) in _REDUCTIONS:
            return _REDUCTIONS.get(type(node), Bend.AFFINE) & _shared(bends)
        if node.is_Mul or isinstance(node, Weighted):
            weights = list(filter(self.structure.is_fixed, node.args))
            is_multiple = len(weights) == len(node.args) - 1
            return self.signed(_shared(bends), sympy.Mul(*weights), rows) if is_multiple else Bend.UNKNOWN
        if node.is_Pow:
            return self._power(node, rows)
        record, inner = record_of(node), _shared(bends)
        if record.mirrors:
            inner = self.signed(inner, node.args[0], rows)
        elif inner is not Bend.AFFINE and not record.direction:
            return Bend.UNKNOWN
        return _CURVATURES[record.curvature] & (inner.negated() if record.direction == FALLS else inner)

    def _region(self, condition: Expr, rows: Rows) -> Bend:
        """Concave if the condition holds on a convex set."""
        if self.structure.is_fixed(condition) or self.structure.holds(condition, rows):
            return Bend.CONCAVE
        if isinstance(condition, Less | LessEqual):
            return Bend.CONCAVE & self.bend(condition.args[1] - condition.args[0], rows)
        return Bend.UNKNOWN

    def _power(self, node: Expr, rows: Rows) -> Bend:
        base, exponent = node.args
        if self.structure.is_fixed(base):
            is_positive = self.structure.range(base, rows).low > 0
            return Bend.CONVEX if is_positive and self.structure.degree(exponent) == 1 else Bend.UNKNOWN
        if not self.structure.is_fixed(exponent):
            return Bend.UNKNOWN
        if exponent.is_even and exponent.is_positive:
            return Bend.CONVEX & self.signed(self.bend(base, rows), base, rows)
        if self.structure.range(base, rows).low < 0:
            return Bend.UNKNOWN
        bend, (low, high) = self.bend(base, rows), self.structure.range(exponent, rows)
        if low >= 1 or high < 0:
            return Bend.CONVEX & (bend if low >= 1 else bend.negated())
        return Bend.CONCAVE & bend if low > 0 and high <= 1 else Bend.UNKNOWN
