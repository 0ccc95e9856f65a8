"""Forms that stay accurate where the written ones cancel or underflow. The page keeps the written ones.

A density takes its saddle-point form where its shapes may be huge. The logarithm or the sign of a probability
is worked out from the distribution functions in it, through whatever named arrays lie between.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache

import numpy as np
import sympy
from sympy import Add, Expr, Mul, S, exp, log, oo

from mhdsl.functions import Expm1, ExpRemainder, Log1mExp, Log1p
from mhdsl.functions.cancelling import LARGEST_SIZE, Cancelling
from mhdsl.functions.logic import between
from mhdsl.functions.primitive import Comparison, Equal, Less, LessEqual, Where
from mhdsl.ir.evaluator import NotSupplied
from mhdsl.ir.grid import Grid
from mhdsl.ir.indexed import (
    Choose,
    Element,
    Operand,
    Reduction,
    Total,
    array_and_indices,
    depth_of,
    parts_of,
    rewrite,
    size_of,
    symbols_of,
)
from mhdsl.ir.probability import Rewriter, antilog, atoms_of, has_cdf, operands
from mhdsl.ir.stable import stabilise
from mhdsl.ir.steps import Loop, Rows, Step
from mhdsl.passes.joint import Joint, Term

MOST_WRITTEN_OUT = 8  # terms of a sum
LARGEST_WRITTEN_OUT, DEEPEST_WRITTEN_OUT = 600, 20  # nodes of a named element, which otherwise keeps its name
LARGEST_REWRITTEN = 30_000


def rearrange(joint: Joint) -> Joint:
    """`joint` has not been inlined. It is returned itself if nothing changes."""
    forms = _Forms(joint)
    terms = tuple(part for term in joint.terms for part in _by_element(term, forms(term.body, term.rows)))
    needed = joint.ancestors(term.body for term in terms)
    named = set(joint.model.definitions)
    steps = []
    for step in joint.steps:
        body = forms(step.body, step.rows) if step in named else step.body
        body = forms.value(body) if step in named and step.array not in needed else body
        steps.append(step if body == step.body else step.with_body(body))
    changed = terms, tuple(steps)
    return joint if changed == (joint.terms, joint.steps) else replace(joint, terms=terms, steps=tuple(steps))


def _by_element(term: Term, body: Expr) -> Iterator[Term]:
    """A sum of deviances, as a Dirichlet has, becomes rows of its own, which `collapse` can then merge."""
    sums = [part for part in Add.make_args(body) if isinstance(part, Total) and part.has(ExpRemainder)]
    yield term if body == term.body else replace(term, body=body - Add(*sums))
    for part in sums if body != term.body else ():
        yield replace(term, rows=term.rows.within(Loop(*part.args[1:])), body=part.args[0])


class _Forms:
    def __init__(self, joint: Joint) -> None:
        self.evaluator = joint.evaluator
        self.parameters = {block.site.variable.symbol: block for block in joint.blocks}
        self.rewriter = Rewriter(self._is_zero, self._may_vanish, self._gap)
        self._open: set[Step] = set()  # being written out
        self._written_out, self._rule = cache(self._write_out), cache(self._apply_rule)

    def __call__(self, body: Expr, rows: Rows) -> Expr:
        return rewrite(self._chosen(body, rows) if body.has(Cancelling) else body, self._rule)

    def _chosen(self, node: Expr, rows: Rows) -> Expr:
        """With the second form of each `Cancelling` at the rows that may need it."""
        if not node.has(Cancelling):
            return node
        if isinstance(node, Reduction):
            rows = rows.within(Loop(*node.args[1:]))
        elif isinstance(node, Operand):
            rows = rows.within(*(Loop(k, S.One, n) for k, n in zip(node.bound, node.shape, strict=True)))
        node = node.func(*(self._chosen(argument, rows) for argument in node.args))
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
            return Log1mExp(-self._gap(S.Zero, node.args[0]))
        if isinstance(node, log | Log1p):
            value = self._written_out(node.args[0]) + int(isinstance(node, Log1p))
            if self._needs_care(value):
                return _better(node, log(value), self.rewriter.logarithm(value))
        elif isinstance(node, Less | LessEqual):
            left, right = node.args
            if isinstance(left, sympy.Abs) and self._needs_care(value := self._written_out(left.args[0])):
                # Probabilities must sum to 1, which is best seen without computing them.
                return node.func(0 if self._is_zero(value) else abs(self.rewriter.value(value)), right)
            if left != 0 and (gap := self._gap(right, left)) != right - left:
                return node.func(0, gap)
            if left == 0 and self._needs_care(value := self._written_out(right)):
                return _better(node, node.func(0, value), node.func(0, self.rewriter.sign(value)))
        return node

    def value(self, body: Expr) -> Expr:
        written = self._written_out(body)
        return _better(body, written, self.rewriter.value(written)) if atoms_of(written) else body

    def _needs_care(self, value: Expr) -> bool:
        """Plain exponentials that are only added or multiplied are left to `stabilise`."""
        return has_cdf(value) or self.rewriter.value(value) != value

    def _write_out(self, node: Expr) -> Expr:
        """With the named arrays and short sums that its arithmetic reads written out."""
        if node.is_Symbol or isinstance(node, Element):
            return self._element(node)
        if isinstance(node, exp | Expm1):
            return antilog(self._written_out(node.args[0])) - int(isinstance(node, Expm1))
        if isinstance(node, Total) and (positions := self._positions(node)):
            return Add(*(self._written_out(node.args[0].xreplace({node.args[1]: S(k)})) for k in positions))
        changed = {operand: self._written_out(operand) for operand in operands(node)}
        if any(old != new for old, new in changed.items()):
            node = node.func(*(changed.get(argument, argument) for argument in node.args))
        # 1 / (1 + exp(-x)) and exp(x) / (1 + exp(x)) are sigmoids.
        parts = Add.make_args(node.base) if node.is_Pow else node.args if node.is_Mul else ()
        return stabilise(node) if any(isinstance(f, exp) for p in parts for f in Mul.make_args(p)) else node

    def _positions(self, node: Total) -> range:
        """Of a sum that is short, and the same at every row."""
        low, high = map(self._settled, node.args[2:])
        is_short = low.is_Integer and high.is_Integer and high - low < MOST_WRITTEN_OUT
        return range(low, high + 1) if is_short else range(0)

    def _element(self, read: Expr) -> Expr:
        """What a named element stands for. That of a recurrence keeps its name."""
        array, indices = array_and_indices(read)
        steps = () if array in self.parameters else self.evaluator.steps.get(array, ())
        cases = [(step, *case) for step in steps if (case := self._case(step, indices)) is not None]
        possible = [(step, condition, body) for step, condition, body in cases if condition != 0]
        if len(cases) < len(steps) or not possible or len(self._open) > DEEPEST_WRITTEN_OUT:
            return read
        if any(step in self._open for step, _, _ in possible):
            return read
        value = None
        for step, condition, body in reversed(possible):
            self._open.add(step)
            option = self._written_out(body)
            self._open.remove(step)
            value = option if value is None else Where(condition, option, value)
        is_small = size_of(value) <= LARGEST_WRITTEN_OUT and depth_of(value) <= DEEPEST_WRITTEN_OUT
        return value if is_small and array not in symbols_of(value) else read

    def _is_zero(self, weights: Expr) -> bool:
        """Whether they cancel, perhaps as the elements of a simplex do against 1."""
        total = sympy.expand_mul(weights.as_numer_denom()[0])
        for read in (part for part in parts_of(total) if isinstance(part, Element) and part.args[-1] == 1):
            block = self.parameters.get(read.args[0])
            if block and block.site.structure and block.site.structure.total is not None:
                with suppress(NotSupplied):
                    length = min(self.evaluator.shape(read.args[0])[-1], len(Add.make_args(total)))
                    others = (Element(*read.args[:-1], S(k)) for k in range(2, length + 1))
                    if length == self.evaluator.shape(read.args[0])[-1]:
                        total = total.xreplace({read: block.site.structure.total - Add(*others)})
        return bool(sympy.expand_mul(total) == 0)

    def _may_vanish(self, value: Expr) -> bool:
        """A continuous function of the parameters is almost never exactly 0."""
        factors = (factor for factor in Mul.make_args(value) if not (factor.is_number and factor != 0))
        return any(self.evaluator.is_fixed(f) or f.is_integer or f.has(Where, Comparison) for f in factors)

    def _gap(self, high: Expr, low: Expr) -> Expr:
        """high - low, in which neighbours of an increasing sequence give way to the step between them."""
        difference = self._written_out(high - low)
        terms = [
            term.as_independent(Element, Total, Choose, as_Add=False) for term in Add.make_args(difference)
        ]
        for weight, later in terms:
            for other_weight, earlier in terms:
                if weight + other_weight == 0 and (step := self._step(later, earlier)) is not None:
                    return difference - weight * later - other_weight * earlier + weight * step
        return high - low

    def _step(self, later: Expr, earlier: Expr) -> Expr | None:
        if later.func is not earlier.func or not isinstance(later, Element | Total | Choose):
            return None
        moving = 0 if isinstance(later, Choose) else len(later.args) - 1
        if [a - b for a, b in zip(later.args, earlier.args, strict=False)] != [
            int(k == moving) for k in range(len(later.args))
        ]:
            return None
        if isinstance(later, Total):
            return later.args[0].xreplace({later.args[1]: later.args[3]})
        if isinstance(later, Choose):
            options = [self._written_out(option) for option in later.args[1:]]
            return Choose(earlier.args[0], *map(self._gap, options[1:], options))
        # The later of two elements is not the first, so a step that writes only that one does not apply.
        steps = [step for step in self.evaluator.steps.get(later.args[0], ()) if not _writes_first(step)]
        if len(steps) != 1 or (case := self._case(steps[0], later.args[1:])) is None:
            return None
        if later.args[0] in symbols_of(case[1]):
            return case[1] - earlier if earlier in Add.make_args(case[1]) else None
        before = self._case(steps[0], earlier.args[1:]) if steps[0].whole else None
        step = None if before is None else self._gap(case[1], before[1])
        return None if before is None or step == case[1] - before[1] else step

    def _case(self, step: Step, indices: tuple[Expr, ...]) -> tuple[Expr, Expr] | None:
        """Whether a step writes this element, and what. None if the indices do not tell."""
        loops, values = {loop.symbol: loop for loop in step.rows.loops}, {}
        conditions = [step.rows.condition]
        for own, index, length in zip(step.indices, indices, self.evaluator.shapes[step.array], strict=False):
            offset, counter = own.as_independent(*loops, as_Add=True) if loops else (own, S.Zero)
            if counter == 0:
                conditions.append(Equal(index, own))
            elif counter in loops and counter not in values:
                values[counter] = index - offset
                low, high = (end + offset for end in loops[counter][1:])
                conditions.append(
                    between(index, -oo if low == 1 else low, oo if high == length else high, True)
                )
            else:
                return None
        if len(values) < len(loops) or len(indices) != len(step.indices):
            return None
        return Mul(*(self._settled(c.xreplace(values)) for c in conditions)), step.body.xreplace(values)

    def _settled(self, node: Expr) -> Expr:
        """Its value, if the data makes it one whole number at every row."""
        if self.evaluator.is_fixed(node) and not any(s.is_Dummy and s.is_integer for s in symbols_of(node)):
            with suppress(NotSupplied):
                value = float(self.evaluator.at(node, Grid()))
                return S(int(value)) if value.is_integer() else node
        return node


def _writes_first(step: Step) -> bool:
    return step.indices[-1] == 1 or Loop(step.indices[-1], S.One, S.One) in step.rows.loops


def _better(node: Expr, written: Expr, rewritten: Expr) -> Expr:
    """The node stays if inlining would make as much of it."""
    is_same = stabilise(rewritten) == stabilise(written)
    return node if is_same or size_of(rewritten) > LARGEST_REWRITTEN else rewritten
