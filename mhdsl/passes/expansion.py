"""What named elements stand for, so that `rearrange` can see the probabilities and the gaps behind them.

Unlike `inline`, it follows an array that several statements fill, and it leaves the parameters as they are.
"""

from __future__ import annotations

from contextlib import suppress
from functools import cache
from itertools import product
from typing import NamedTuple

from sympy import Add, Expr, Mul, S, exp, oo

from mhdsl.functions import Expm1
from mhdsl.functions.logic import between
from mhdsl.functions.primitive import Equal, Where
from mhdsl.ir.evaluator import NotSupplied
from mhdsl.ir.grid import Grid
from mhdsl.ir.indexed import Choose, Element, Total, array_and_indices, depth_of, is_read, size_of, symbols_of
from mhdsl.ir.probability import antilog, map_operands
from mhdsl.ir.stable import stabilise
from mhdsl.ir.steps import Loop, Step
from mhdsl.passes.joint import Joint

MOST_TERMS = 8  # of a sum that is written out
LARGEST, DEEPEST = 600, 20  # nodes of a named element, which otherwise keeps its name


class Case(NamedTuple):
    """When a step writes some element, and what it writes."""

    step: Step
    condition: Expr
    body: Expr


class Expander:
    def __init__(self, joint: Joint) -> None:
        self.evaluator = joint.evaluator
        self._kept = {block.site.variable.symbol for block in joint.blocks}
        self._kept |= {step.array for step in joint.model.definitions if joint.model.is_helper(step.array)}
        self._open: set[Step] = set()  # being expanded
        self.expand = cache(self._expand)

    def _expand(self, node: Expr) -> Expr:
        """With the named arrays and short sums that its arithmetic reads written out."""
        if is_read(node):
            return self._element(node)
        if isinstance(node, exp | Expm1):
            power = antilog(self.expand(node.args[0]))
            return power - 1 if isinstance(node, Expm1) else power
        if isinstance(node, Total):
            (body, index), (low, high) = node.args[:2], map(self._settled, node.args[2:])
            if low.is_Integer and high.is_Integer and low <= high < low + MOST_TERMS:
                return Add(*(self.expand(body.xreplace({index: S(k)})) for k in range(low, high + 1)))
        node = map_operands(node, self.expand)
        return stabilise(node) if _may_be_sigmoid(node) else node

    def _element(self, read: Expr) -> Expr:
        """That of a recurrence keeps its name."""
        array, indices = array_and_indices(read)
        if array in self._kept or len(self._open) > DEEPEST:
            return read
        cases = [self._case(step, indices) for step in self.evaluator.steps.get(array, ())]
        possible = [case for case in cases if case and case.condition != 0]
        if None in cases or not possible or any(case.step in self._open for case in possible):
            return read
        value = None
        for step, condition, body in reversed(possible):
            self._open.add(step)
            value = self.expand(body) if value is None else Where(condition, self.expand(body), value)
            self._open.remove(step)
        is_small = size_of(value) <= LARGEST and depth_of(value) <= DEEPEST
        return value if is_small and array not in symbols_of(value) else read

    def _case(self, step: Step, indices: tuple[Expr, ...]) -> Case | None:
        """Solve the step's indices for its counters. None unless each is fixed, or a counter plus a shift."""
        loops = {loop.symbol: loop for loop in step.rows.loops}
        counters, conditions = {}, [step.rows.condition]
        for own, index, length in zip(step.indices, indices, self.evaluator.shapes[step.array], strict=False):
            shift, counter = own.as_independent(*loops, as_Add=True) if loops else (own, S.Zero)
            if counter == 0:
                conditions.append(Equal(index, own))
            elif counter in loops and counter not in counters:
                counters[counter] = index - shift
                # The ends of the axis itself need no test.
                low, high = loops[counter].low + shift, loops[counter].high + shift
                low, high = -oo if low == 1 else low, oo if high == length else high
                conditions.append(between(index, low, high, closed=True))
            else:
                return None
        if len(counters) < len(loops) or len(indices) != len(step.indices):
            return None
        condition = Mul(*(self._settled(part.xreplace(counters)) for part in conditions))
        return Case(step, condition, step.body.xreplace(counters))

    def _settled(self, node: Expr) -> Expr:
        """Its value, if the data makes it one whole number at every row."""
        if self.evaluator.is_fixed(node) and not self.evaluator.has_counters(node):
            with suppress(NotSupplied):
                value = float(self.evaluator.at(node, Grid()))
                return S(int(value)) if value.is_integer() else node
        return node

    def gap(self, high: Expr, low: Expr) -> Expr:
        """high - low, with c[k + 1] - c[k] replaced by the increment that c is built from."""
        difference = self.expand(high - low)
        terms = [t.as_independent(Element, Total, Choose, as_Add=False) for t in Add.make_args(difference)]
        for (weight, later), (other_weight, earlier) in product(terms, terms):
            is_difference = weight + other_weight == 0 and _are_neighbours(later, earlier)
            if is_difference and (increment := self._increment(later, earlier)) is not None:
                return difference - weight * later - other_weight * earlier + weight * increment
        return high - low

    def _increment(self, later: Expr, earlier: Expr) -> Expr | None:
        if isinstance(later, Total):  # its last term
            body, index, _, high = later.args
            return body.xreplace({index: high})
        if isinstance(later, Choose):
            options = [self.expand(option) for option in later.args[1:]]
            return Choose(earlier.args[0], *map(self.gap, options[1:], options))
        array, indices = array_and_indices(later)
        # The later of two elements is not the first, so a step that writes only that one does not apply.
        steps = [step for step in self.evaluator.steps.get(array, ()) if not _writes_first(step)]
        case = self._case(steps[0], indices) if len(steps) == 1 else None
        if case is None:
            return None
        if array in symbols_of(case.body):  # c[k + 1] = c[k] + increment
            return case.body - earlier if earlier in Add.make_args(case.body) else None
        before = self._case(case.step, earlier.args[1:]) if case.step.whole else None
        if before is None:
            return None
        increment = self.gap(case.body, before.body)
        return None if increment == case.body - before.body else increment


def _may_be_sigmoid(node: Expr) -> bool:
    """As 1 / (1 + exp(-x)) and exp(x) / (1 + exp(x)) are."""
    if node.is_Pow:
        return any(isinstance(f, exp) for term in Add.make_args(node.base) for f in Mul.make_args(term))
    return bool(node.is_Mul) and any(isinstance(factor, exp) for factor in node.args)


def _are_neighbours(later: Expr, earlier: Expr) -> bool:
    """Whether they differ only by 1 in an element's last index, a sum's upper end or a list's position."""
    if later.func is not earlier.func or not isinstance(later, Element | Total | Choose):
        return False
    arguments = list(earlier.args)
    arguments[0 if isinstance(later, Choose) else -1] += 1
    return arguments == list(later.args)


def _writes_first(step: Step) -> bool:
    return step.indices[-1] == 1 or Loop(step.indices[-1], S.One, S.One) in step.rows.loops
