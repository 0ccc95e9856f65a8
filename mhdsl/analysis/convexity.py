"""Proves a log density concave by the composition rules of convex analysis."""

from __future__ import annotations

from collections.abc import Iterable
from enum import Flag
from functools import reduce

import sympy
from sympy import Expr

from mhdsl import functions
from mhdsl.analysis.structure import Structure, branches, inside
from mhdsl.analysis.summands import is_wall, summands
from mhdsl.functions.logic import Larger, Smaller
from mhdsl.functions.primitive import Less, LessEqual, Weighted
from mhdsl.ir.evaluator import NotSupplied
from mhdsl.ir.indexed import Element, Largest, LogSumExp, Smallest, Total, array_and_indices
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
_CONVEX_RISING = (sympy.exp, functions.Expm1, functions.Softplus, functions.LogAddExp, Larger)
_CONCAVE_RISING = (
    sympy.log, functions.Log1p, functions.LogPhi, functions.LogSoftplus, functions.InverseSoftplus,
    functions.Log1mExpExp, Smaller,
)  # fmt: skip
_CONVEX_EVEN = (sympy.Abs, functions.Magnitude, sympy.cosh)
_REDUCTIONS = {Total: Bend.AFFINE, LogSumExp: Bend.CONVEX, Largest: Bend.CONVEX, Smallest: Bend.CONCAVE}


def is_log_concave(joint: Joint) -> bool:
    """True only if the log density of an inlined joint is proved concave in its coordinates."""
    if any(block.integer for block in joint.blocks):
        return False
    try:
        structure = Structure(joint)
        rules = _Rules(structure)
        return all(
            Bend.CONCAVE in rules.scaled(weight, atom, rows) for rows, weight, atom in summands(structure)
        )
    except NotSupplied:
        return False


def _shared(bends: Iterable[Bend]) -> Bend:
    return reduce(Bend.__and__, bends, Bend.AFFINE)


class _Rules:
    def __init__(self, structure: Structure) -> None:
        self.structure = structure

    def scaled(self, weight: Expr, node: Expr, rows: Rows) -> Bend:
        bend = self.bend(node, rows)
        if bend in (Bend.AFFINE, Bend.UNKNOWN):
            return bend
        low, high = self.structure.range(weight, rows)
        return bend if low >= 0 else bend.negated() if high <= 0 else Bend.UNKNOWN

    def bend(self, node: Expr, rows: Rows) -> Bend:
        structure = self.structure
        if structure.degree(node) <= 1:
            return Bend.AFFINE
        if node.is_Symbol or isinstance(node, Element):
            return _shared(structure.of_steps(array_and_indices(node)[0], self.bend, Bend.UNKNOWN))
        if node.is_Mul or isinstance(node, Weighted):
            moving = [factor for factor in node.args if not structure.is_fixed(factor)]
            weight = sympy.Mul(*filter(structure.is_fixed, node.args))
            return self.scaled(weight, moving[0], rows) if len(moving) == 1 else Bend.UNKNOWN
        if type(node) in _REDUCTIONS:
            return _REDUCTIONS[type(node)] & self.bend(node.args[0], inside(node, rows))
        if structure.is_choice(node):
            return _shared(self.bend(*branch) for branch in branches(node, rows))
        if is_wall(node):
            return _shared(self._region(part, rows) for part in sympy.Mul.make_args(node.args[0]))
        if node.is_Pow:
            return self._power(node, rows)
        if isinstance(node, _CONVEX_EVEN):
            return self._even(node.args[0], rows)
        if isinstance(node, functions.Log1mExp):
            return Bend.CONCAVE & self.bend(node.args[0], rows).negated()
        outer = Bend.AFFINE if node.is_Add else Bend.CONVEX if isinstance(node, _CONVEX_RISING) else None
        if outer or isinstance(node, _CONCAVE_RISING):
            return (outer or Bend.CONCAVE) & _shared(self.bend(argument, rows) for argument in node.args)
        return Bend.UNKNOWN

    def _region(self, condition: Expr, rows: Rows) -> Bend:
        """Concave if the condition holds on a convex set."""
        if self.structure.is_fixed(condition) or self.structure.holds(condition, rows):
            return Bend.CONCAVE
        if isinstance(condition, Less | LessEqual):
            return Bend.CONCAVE & self.bend(condition.args[1] - condition.args[0], rows)
        return Bend.UNKNOWN

    def _even(self, argument: Expr, rows: Rows) -> Bend:
        """Of an even convex function, which falls and then rises."""
        bend, (low, high) = self.bend(argument, rows), self.structure.range(argument, rows)
        if bend is Bend.AFFINE or low >= 0:
            return Bend.CONVEX & bend
        return Bend.CONVEX & bend.negated() if high <= 0 else Bend.UNKNOWN

    def _power(self, node: Expr, rows: Rows) -> Bend:
        base, exponent = node.args
        if self.structure.is_fixed(base):
            is_positive = self.structure.range(base, rows).low > 0
            return Bend.CONVEX if is_positive and self.structure.degree(exponent) == 1 else Bend.UNKNOWN
        if not self.structure.is_fixed(exponent):
            return Bend.UNKNOWN
        if exponent.is_even and exponent.is_positive:
            return self._even(base, rows)
        if self.structure.range(base, rows).low < 0:
            return Bend.UNKNOWN
        bend, (low, high) = self.bend(base, rows), self.structure.range(exponent, rows)
        if low >= 1 or high < 0:
            return Bend.CONVEX & (bend if low >= 1 else bend.negated())
        return Bend.CONCAVE & bend if low > 0 and high <= 1 else Bend.UNKNOWN
