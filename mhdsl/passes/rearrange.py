"""Forms that stay accurate where the written ones cancel or underflow. The page keeps the written ones.

A density takes its saddle-point form where its shapes may be huge. For the logarithm or the sign of a
probability, `expansion` writes out the named arrays that it reads, `ir.probability` takes each difference in
the smaller tail, and `ir.scaled` keeps the result from underflow. `ir.stable` comes later, and has the short
rules that need no knowledge of the model and that the page shows too.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache

import numpy as np
import sympy
from sympy import Add, Expr, Mul, S, log

from mhdsl.functions import ExpRemainder, Log1mExp, Log1p
from mhdsl.functions.cancelling import LARGEST_SIZE, Cancelling
from mhdsl.functions.primitive import Comparison, Less, LessEqual, Where
from mhdsl.ir.evaluator import NotSupplied
from mhdsl.ir.indexed import Element, Total, parts_of, rewrite, size_of
from mhdsl.ir.probability import Rewriter, atoms_of, has_cdf, under_log
from mhdsl.ir.stable import stabilise
from mhdsl.ir.steps import Rows, loops_of
from mhdsl.passes.expansion import Expander
from mhdsl.passes.joint import Joint, Term

LARGEST_REWRITTEN = 30_000  # nodes


def rearrange(joint: Joint) -> Joint:
    """`joint` has not been inlined. It is returned itself if nothing changes."""
    forms = _Forms(joint)
    terms = tuple(part for term in joint.terms for part in _by_element(term, forms(term.body, term.rows)))
    needed = joint.ancestors(term.body for term in terms)
    named, steps = {step for step in joint.model.definitions if not joint.model.is_helper(step.array)}, []
    for step in joint.steps:
        body = forms(step.body, step.rows) if step in named else step.body
        if step in named and step.array not in needed:
            body = forms.reported(body)
        steps.append(step if body == step.body else step.with_body(body))
    if terms == joint.terms and tuple(steps) == joint.steps:
        return joint
    return replace(joint, terms=terms, steps=tuple(steps))


def _by_element(term: Term, body: Expr) -> Iterator[Term]:
    """A sum of deviances, as a Dirichlet has, becomes rows of its own, which `collapse` can then merge."""
    if body == term.body:
        yield term
        return
    sums = [part for part in Add.make_args(body) if isinstance(part, Total) and part.has(ExpRemainder)]
    yield replace(term, body=body - Add(*sums))
    yield from (replace(term, rows=term.rows.within(*loops_of(part)), body=part.args[0]) for part in sums)


class _Forms:
    def __init__(self, joint: Joint) -> None:
        self.evaluator, expander = joint.evaluator, Expander(joint)
        self.expand, self.gap = expander.expand, expander.gap
        self.rewriter = Rewriter(self._is_zero, self._may_vanish, self.gap)
        self._structures = {block.site.variable.symbol: block.site.structure for block in joint.blocks}
        self._rule = cache(self._apply_rule)

    def __call__(self, body: Expr, rows: Rows) -> Expr:
        return rewrite(self._for_huge_shapes(body, rows), self._rule)

    def reported(self, body: Expr) -> Expr:
        """A value that the density does not read, so that it is wanted for its own sake."""
        written = self.expand(body)
        return _better(body, written, self.rewriter.value(written)) if atoms_of(written) else body

    def _for_huge_shapes(self, node: Expr, rows: Rows) -> Expr:
        """With the second form of each `Cancelling` at the rows that may need it."""
        if not node.has(Cancelling):
            return node
        rows = rows.within(*loops_of(node))
        node = node.func(*(self._for_huge_shapes(argument, rows) for argument in node.args))
        if not isinstance(node, Cancelling):
            return node
        textbook, rearranged, *sizes = node.args
        fixed = list(filter(self.evaluator.is_fixed, sizes))
        if any(size.is_integer for size in sizes if size not in fixed):  # a sampled count stays modest
            return node
        is_large = Mul(*(Less(LARGEST_SIZE, size) for size in fixed))
        with suppress(NotSupplied):
            verdicts = self.evaluator.at(is_large, self.evaluator.grid(rows)) == 1
            if np.any(verdicts):
                return rearranged if np.all(verdicts) else Where(is_large, rearranged, textbook)
        return node

    def _apply_rule(self, node: Expr) -> Expr:
        if isinstance(node, Log1mExp):
            return Log1mExp(-self.gap(S.Zero, node.args[0]))
        if isinstance(node, log | Log1p) and self._needs_care(value := self.expand(under_log(node))):
            return _better(node, log(value), self.rewriter.logarithm(value))
        return self._comparison(node) if isinstance(node, Less | LessEqual) else node

    def _comparison(self, node: Less | LessEqual) -> Expr:
        left, right = node.args
        if isinstance(left, sympy.Abs) and self._needs_care(value := self.expand(left.args[0])):
            # Probabilities must sum to 1, which is best seen without computing them.
            return node.func(0 if self._is_zero(value) else abs(self.rewriter.value(value)), right)
        if left != 0 and (gap := self.gap(right, left)) != right - left:
            return node.func(0, gap)
        if left == 0 and self._needs_care(value := self.expand(right)):
            return _better(node, node.func(0, value), node.func(0, self.rewriter.sign(value)))
        return node

    def _needs_care(self, value: Expr) -> bool:
        """Plain exponentials that are only added or multiplied are left to `stabilise`."""
        return has_cdf(value) or self.rewriter.value(value) != value

    def _is_zero(self, weights: Expr) -> bool:
        """Whether they cancel, perhaps as the elements of a simplex do against 1."""
        total = sympy.expand_mul(weights.as_numer_denom()[0])
        for first in (part for part in parts_of(total) if isinstance(part, Element) and part.args[-1] == 1):
            structure = self._structures.get(first.args[0])
            if structure and structure.total is not None:
                with suppress(NotSupplied):
                    length = self.evaluator.shape(first.args[0])[-1]
                    if length <= len(Add.make_args(total)):
                        others = (Element(*first.args[:-1], S(k)) for k in range(2, length + 1))
                        total = total.xreplace({first: structure.total - Add(*others)})
        return bool(sympy.expand_mul(total) == 0)

    def _may_vanish(self, value: Expr) -> bool:
        """A continuous function of the parameters is almost never exactly 0."""
        factors = (factor for factor in Mul.make_args(value) if not (factor.is_number and factor != 0))
        return any(self.evaluator.is_fixed(f) or f.is_integer or f.has(Where, Comparison) for f in factors)


def _better(node: Expr, written: Expr, rewritten: Expr) -> Expr:
    """The node stays if inlining would make as much of it."""
    is_same = stabilise(rewritten) == stabilise(written)
    return node if is_same or size_of(rewritten) > LARGEST_REWRITTEN else rewritten
