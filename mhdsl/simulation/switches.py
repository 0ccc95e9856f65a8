"""Leave-one-out for an unknown such as a change point, at a cost of rows plus states and not their product.

An observation then has one likelihood in the early states and another in the late ones. So the states fall
into two classes for it, whose weights are running totals.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray
from sympy import Expr, S, oo

from mhdsl.functions import LogAddExp
from mhdsl.functions.primitive import Equal, Less, Where
from mhdsl.ir.array import over
from mhdsl.ir.evaluator import Evaluator
from mhdsl.ir.indexed import Element, Operand, new_index, symbols_of
from mhdsl.ir.steps import Loop, Loops, Rows, Step
from mhdsl.passes.workspace import Workspace

Integers = NDArray[np.intp]
LOWEST = -1e308  # SymPy takes any expression to be above -inf


def finite_and_zero(log_weight: Expr) -> tuple[Expr, Expr]:
    """A weight of zero could not be divided out of a product again, so those are counted apart."""
    is_possible = Less(LOWEST, log_weight)
    return Where(is_possible, log_weight, 0), 1 - is_possible


def last_early_states(evaluator: Evaluator, parts: Mapping[Step, Integers], count: int) -> Integers | None:
    """For each of `count` observations. None if the terms of one change more than once along the states.

    Each step runs over the states and then over rows, and `parts` gives the observation of each row.
    """
    changes = [np.empty((2, 0), np.intp)]
    for step, observations in parts.items():
        state, *others = step.rows.loops
        rows = evaluator.grid(Rows(tuple(others), step.rows.condition))
        grid = rows.around(state.symbol, 1 + rows.counting(evaluator.integer(state.high)))
        for key in _data_of_state(step.body, state.symbol, evaluator):
            if any(
                symbol not in grid.indices and evaluator.has_counters(symbol) for symbol in symbols_of(key)
            ):
                return None
            values = np.broadcast_to(evaluator.at(key, grid), grid.shape).reshape(grid.shape[0], rows.size)
            differs = values[1:] != values[:-1]
            if np.any(differs.sum(0) > 1):
                return None
            states, at = np.nonzero(differs)
            changes.append(np.array([observations[at], states + 1]))
    changed, states = np.unique(np.concatenate(changes, axis=1), axis=1)
    last = np.zeros(count, np.intp)  # an observation that never changes has only late states
    last[changed] = states
    return None if np.any(np.diff(changed) == 0) else last


def _data_of_state(node: Expr, state: Expr, evaluator: Evaluator) -> Iterator[Expr]:
    """The largest parts that read the state and no parameter."""
    if state in symbols_of(node):
        if evaluator.is_fixed(node) and not isinstance(node, Operand):
            yield node
        else:
            yield from (key for part in node.args for key in _data_of_state(part, state, evaluator))


def at_both_ends(step: Step) -> Step:
    """The step for two states alone: the first stands for the early ones, and the last for the late."""
    state, *others = step.rows.loops
    body = step.body.xreplace({state.symbol: 1 + (state.symbol - 1) * (state.high - 1)})
    return replace(
        step, rows=Rows((Loop(state.symbol, S.One, S(2)), *others), step.rows.condition), body=body
    )


def without_own(
    workspace: Workspace,
    own: tuple[Expr, Expr],
    last: Expr,
    loops: Loops,
    others: Callable[[Expr], Expr],
    width: int,
) -> tuple[Expr, Expr]:
    """The log weights of an observation's early and late states, from all but its `own` two terms."""
    define, k = workspace.evaluator.define, new_index("k")
    states, totals = Rows((Loop(k, S.One, S(width)),)), []
    for early_term, late_term in zip(*map(finite_and_zero, own), strict=True):
        early, late, total = (workspace.temporary([width]) for _ in range(3))
        define(Step(early, (width - last,), Rows(loops), early_term, accumulates=True))  # from the end
        define(Step(late, (last + 1,), Rows(loops), late_term, accumulates=True))
        body = over(width - k, partial(Element, early)) + over(k, partial(Element, late))
        define(Step(total, (k,), states, body))
        totals.append(total)

    # Running totals of the states in which no observation is impossible, or one is: from the first state,
    # and then from the last. They share one recurrence, in which the processor overlaps their arithmetic.
    weights, running = workspace.temporary([width, 4]), workspace.temporary([width + 1, 4])
    for column, (state, zeros) in enumerate(itertools.product((k, width + 1 - k), (0, 1)), 1):
        finite, count = (Element(total, state) for total in totals)
        define(Step(weights, (k, S(column)), states, Where(Equal(count, zeros), others(state) + finite, -oo)))
    c = new_index("c")
    columns = Loop(c, S.One, S(4))
    define(Step(running, (S.One, c), Rows((columns,)), -oo))
    body = LogAddExp(Element(running, k, c), Element(weights, k, c))
    define(Step(running, (k + 1, c), states.within(columns), body))

    def of_class(term: Expr, length: Expr, column: int) -> Expr:
        finite, is_zero = finite_and_zero(term)
        with_it, without = (Element(running, length + 1, column + zeros) for zeros in (0, 1))
        return Where(is_zero, without, with_it - finite)

    return of_class(own[0], last, 1), of_class(own[1], width - last, 3)
