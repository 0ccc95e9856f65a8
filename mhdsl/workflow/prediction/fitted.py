"""An expression of the model on new data, rewritten to read the fitted rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import sympy
from sympy import Expr, S, Symbol

from mhdsl.functions.logic import is_condition
from mhdsl.functions.primitive import Comparison, Equal, Less, LessEqual, Where
from mhdsl.ir.indexed import Element, Reduction, Total, array_and_indices, parts_of, symbols_of
from mhdsl.ir.operations import Operation
from mhdsl.ir.steps import loops_of
from mhdsl.workflow.generative import ancestors
from mhdsl.workflow.prediction.layout import Layout
from mhdsl.workflow.prediction.terms import leaves, summand, summed_indices


class NoFittedValue(Exception):
    """The value depends on the place of the row that reads it, as a lag does."""


@dataclass
class OverFittedRows:
    """Rewrites one summary over these sizes."""

    layout: Layout
    sizes: set[str]
    outer: set[Symbol]  # the indices of the statement that reads it
    copy: Callable[[Symbol], Expr]  # gives the fitted copy of an array
    own_value: Callable[[Expr], Expr]  # rewrites a value of the row that reads it, such as `g[i]`
    in_range: list[Expr] = field(default_factory=list)

    def rewrite(self, node: Expr, is_place: bool) -> Expr:
        """A place among the fitted rows, such as `first[g[i]]`, must itself be found among them."""
        layout, array = self.layout, array_and_indices(node)[0]
        own = layout.indices(*self.outer, along=self.sizes | layout.rows)
        if node in own or _is_running_total(node, own):
            raise NoFittedValue
        if isinstance(node, Reduction):
            body, index, *ends = node.args
            return node.func(self.rewrite(body, False), index, *(self.rewrite(end, True) for end in ends))
        if array not in layout.variables:
            return node.func(*(self.rewrite(part, is_place) for part in node.args)) if node.args else node
        summed = layout.indices(node, along=self.sizes | layout.rows) - self.outer
        if layout.indices(node) & self.outer and not (summed or is_place):
            return self.own_value(node)
        subscripts = layout.subscripts(node)
        if any(sizes & self.sizes and own & set(leaves(subscript)) for subscript, sizes in subscripts):
            return self.rewrite(self._definition(node), is_place)
        places = [self.rewrite(at, bool(sizes & (self.sizes | layout.rows))) for at, sizes in subscripts]
        for place, length in zip(places, layout.variables[array].shape, strict=True):
            if layout.indices(place) and layout.indices(place) <= self.outer:
                self.in_range.append(LessEqual(place, int(layout.fitted_value(length))))
        return Element(self.copy(array), *places)

    def is_seen(self, rewritten: Expr) -> Expr:
        """Whether the fit has the group that the summary is of."""
        return sympy.Mul(*self.in_range, self._has_rows(rewritten))

    def _has_rows(self, node: Expr) -> Expr:
        """Whether any row passes the tests, such as `g[k] == j`, that pick a sum's group."""
        if node.is_Mul or isinstance(node, Operation | Element):
            return sympy.Mul(*map(self._has_rows, node.args))
        if isinstance(node, Where) or loops_of(node):
            passes = self._has_rows(node.args[0])
            for loop in loops_of(node) if passes != 1 else ():
                passes = Less(0, Total(passes, *loop))
            return passes
        tests = (self.layout.indices(part) for part in parts_of(node) if isinstance(part, Equal))
        picks_group = any(indices & self.outer and indices - self.outer for indices in tests)
        return node if picks_group and is_condition(node) else S.One

    def _definition(self, read: Expr) -> Expr:
        """`K[i, k]` or `first[i]` written out, since it pairs a new row with a fitted one."""
        (array, subscripts), model = array_and_indices(read), self.layout.model
        match model.evaluator.steps.get(array):
            case [step] if step.whole and array not in ancestors(model, [step.body]):
                return step.body.xreplace(dict(zip(step.indices, subscripts, strict=True)))
        raise NoFittedValue


def _is_running_total(node: Expr, own: set[Symbol]) -> bool:
    """`sum(dose[k] for k in 1:N if time[k] <= time[i])`. A sum of such comparisons alone is a rank."""
    summed, orders = summed_indices(node), set()
    for part in parts_of(node) if summed else ():
        is_order = isinstance(part, Less | LessEqual) and len(part.atoms(Comparison)) == 1  # and no `or`
        if is_order and symbols_of(part) & summed and symbols_of(part) & own:
            orders.add(part)
    return bool(orders) and summand(node.args[0]) not in orders
