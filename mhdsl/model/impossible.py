"""Rows whose density is zero, infinite or undefined whatever the parameters are.

Suspect rows are found in NumPy: those with a value such as 0 or inf. SymPy then decides each one exactly.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import numpy as np
import sympy
from sympy import Add, Expr, Mul, S

from mhdsl.errors import DataError
from mhdsl.ir.evaluator import Evaluator
from mhdsl.ir.grid import Grid
from mhdsl.ir.indexed import Element, Node, array_and_indices, rewrite, size_of
from mhdsl.ir.steps import Rows
from mhdsl.model.blame import Blame
from mhdsl.model.checked import SampleSite

MOST_SUSPECTS, LARGEST_EXPANDED, MOST_EXPANSIONS = 12, 200, 4


def check_possible(blame: Blame, site: SampleSite) -> None:
    evaluator, distribution = blame.evaluator, site.distribution
    if distribution.shape:
        return
    exact = site.observed and evaluator.is_fixed(site.element)
    rows = site.term_rows.where(site.uncensored)
    inputs = _expanded(distribution.dependencies, evaluator)
    needs = [need for need in distribution.requirements() if not need.loops and need.value is not None]
    for row in islice(_suspects(inputs, site.element if exact else S.Zero, rows, evaluator), MOST_SUSPECTS):
        for need in needs:
            value = _expanded(need.value, evaluator)
            is_broken = _at(need.condition, row, evaluator) == 0
            if is_broken or (need.self_enforcing and _is_lost(value, row, evaluator)):
                message = f"{need.message}, but it cannot be{blame.where(value, row)}"
                raise blame.kind(value)(message, hint="correct or remove that row, or change the expression")
        if exact and _is_lost(distribution.log_kernel(site.element), row, evaluator):
            observed = f"{blame.name(site.element, row)} is {blame.value(site.element, row)}"
            message = f"{observed}, which has probability 0 whatever the parameters{blame.where(inputs, row)}"
            raise DataError(message, hint="correct or remove that row")


def _expanded(expression: Expr, evaluator: Evaluator) -> Expr:
    """With short named expressions written out."""

    def rule(node: Expr) -> Expr:
        array, indices = array_and_indices(node)
        steps = evaluator.steps.get(array, []) if array in evaluator.varying else []
        if len(steps) != 1 or not steps[0].whole or len(indices) != len(steps[0].indices):
            return node
        body = steps[0].body.xreplace(dict(zip(steps[0].indices, indices, strict=True)))
        return body if size_of(body) < LARGEST_EXPANDED else node

    for _ in range(MOST_EXPANSIONS):
        expression = rewrite(expression, rule) if size_of(expression) < LARGEST_EXPANDED else expression
    return expression


def _fixed_parts(node: Expr, evaluator: Evaluator) -> Iterator[Expr]:
    """The largest ones, outside sums."""
    if isinstance(node, Expr) and evaluator.is_fixed(node):
        yield node
    elif isinstance(node, Element) or not isinstance(node, Node):
        for argument in node.args[1:] if isinstance(node, Element) else node.args:
            yield from _fixed_parts(argument, evaluator)


def _suspects(inputs: Expr, response: Expr, rows: Rows, evaluator: Evaluator) -> Iterator[Grid]:
    grid = evaluator.grid(rows)
    parts = (part for part in dict.fromkeys(_fixed_parts(inputs, evaluator)) if not part.is_number)
    masks = [~np.isfinite(evaluator.at(part, grid)) for part in parts]
    factors = (f for value in inputs for f in Mul.make_args(value) if evaluator.is_fixed(f))
    for factor in dict.fromkeys(factor for factor in factors if not factor.is_number or factor == 0):
        values = evaluator.at(factor, grid)
        masks += [values == 0, values < 0, values == 1]
    zero = evaluator.at(response, grid) == 0
    found = (grid.flat(mask & kind) for mask in masks if np.any(mask) for kind in (zero, ~zero))
    for first in dict.fromkeys(int(mask.argmax()) for mask in found if mask.any()):
        yield grid.take(np.array([first]))


def _at(expression: Expr, row: Grid, evaluator: Evaluator) -> Expr | None:
    """In the parameters alone; None if SymPy cannot work with the values."""
    expression = _expanded(expression, evaluator)
    parts = (part for part in _fixed_parts(expression, evaluator) if not part.is_number)
    values = {part: float(np.ravel(evaluator.at(part, row))[0]) for part in parts}
    exact = {part: sympy.Rational(v) if np.isfinite(v) else S(v) for part, v in values.items()}
    with suppress(TypeError, ValueError):
        return expression.xreplace(exact)
    return None


def _is_lost(expression: Expr, row: Grid, evaluator: Evaluator) -> bool:
    value = _at(expression, row, evaluator)
    factors = () if value is None else (f for term in Add.make_args(value) for f in Mul.make_args(term))
    return any(factor is S.NaN or (factor.is_number and factor.is_infinite) for factor in factors)
