"""An expression on the left of `~`: which value it transforms, and that value's distribution."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import fields, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import sympy
from sympy import Expr, S, Symbol, oo

from mhdsl.errors import ModelError
from mhdsl.ir.evaluator import Evaluator, NotSupplied
from mhdsl.ir.indexed import Element, array_and_indices, is_read, parts_of, symbols_of
from mhdsl.ir.steps import Rows
from mhdsl.model.constraints import bounded
from mhdsl.model.distributions import REAL_LINE, Changed, Distribution, Interval
from mhdsl.model.names import USE_FACTOR

if TYPE_CHECKING:
    from mhdsl.transforms.monotone import Change


def data_in(expression: Expr, rows: Rows, evaluator: Evaluator) -> list[Expr]:
    """The observations that an expression transforms: not its constants, indices or what it sums over."""
    parts, free = list(parts_of(expression)), symbols_of(expression)
    inner = {p for e in parts if isinstance(e, Element) for a in e.args for p in parts_of(a)}
    reads = (p for p in parts if is_read(p) and p not in inner)
    data = [r for r in reads if evaluator.is_fixed(r) and r not in rows.indices and symbols_of(r) <= free]
    return [r for r in data if not symbols_of(r).isdisjoint(rows.indices)] if rows.loops else data


def latest(elements: list[Expr]) -> int | None:
    """Which of x[t - 1], x[t], ... comes last, if they are all lags of one series."""
    first = sympy.Tuple(*elements[0].args)
    if any(len(element.args) != len(first) or element.args[:1] != first[:1] for element in elements):
        return None
    lags = [[a - b for a, b in zip(element.args, first, strict=True)] for element in elements]
    return lags.index(max(lags)) if first and all(gap.is_Integer for lag in lags for gap in lag) else None


def changed(
    distribution: Distribution,
    left: Expr,
    element: Expr,
    bounds: Interval,
    rows: Rows,
    evaluator: Evaluator,
    restricted: bool,
) -> Distribution:
    """The distribution of `element` within `bounds`, where the expression `left` has `distribution`."""
    array, observed = array_and_indices(element)[0], evaluator.is_fixed(element)
    point = sympy.Dummy(array.name, real=True)
    expression = left.xreplace({element: point})
    if point not in symbols_of(expression):
        raise ModelError(f"the left side is not one-to-one in `{array.name}`", hint=USE_FACTOR)
    rename = "draw a new name, and define this one from it with `=`"
    if distribution.discrete or distribution.structure:
        raise ModelError(f"the left side of {distribution.name} must be a plain variable", hint=rename)
    values, is_unbounded_data = evaluator.values.get(array), observed and bounds == REAL_LINE
    change_within = partial(_change, expression, point, distribution.support, rows, evaluator)
    try:
        change = change_within(bounds)
    except ModelError as error:
        if is_unbounded_data and values is not None and not np.any(values <= 0):
            change = change_within((S.Zero, oo))  # one-to-one on the side of 0 where the data lies will do
        elif observed and evaluator.is_fixed(expression):
            hint = f"{error.hint}; to observe the expression itself, name it with `=` first"
            raise ModelError(error.message, hint=hint) from None
        else:
            raise
    if distribution.shape:
        along = rows.indices[-len(distribution.shape) :]
        if change.image != distribution.support or not symbols_of(expression).isdisjoint(along):
            message = "must map every element in one way onto the real line"
            raise ModelError(f"the left side of {distribution.name} {message}", hint=rename)
    inner = distribution if is_unbounded_data else bounded(distribution, change.image, restricted)
    return Changed(inner, expression, point, change)


def _change(
    expression: Expr, point: Symbol, target: Interval, rows: Rows, evaluator: Evaluator, bounds: Interval
) -> Change:
    """Parts that the data fixes, such as `sd(y)`, are analysed as symbols with the signs that they have."""
    from mhdsl.transforms.monotone import change_of_variable

    stand_ins: dict[Expr, Expr] = {}

    def visit(part: Expr) -> None:
        if point in symbols_of(part) or not evaluator.is_fixed(part):
            if isinstance(part, sympy.Add | sympy.Mul | sympy.Pow | sympy.log):
                for argument in part.args:
                    visit(argument)
        elif not (part.is_number or part.is_positive):
            is_positive = part.is_Pow and not part.exp.is_integer
            with suppress(NotSupplied):
                is_positive = is_positive or np.all(evaluator.at(part, evaluator.grid(rows)) > 0)
            if is_positive:
                stand_ins[part] = sympy.Dummy(str(part), positive=True)

    visit(expression)
    change = change_of_variable(expression.xreplace(stand_ins), point, *bounds, target)
    back = {symbol: part for part, symbol in stand_ins.items()}
    restored = {field.name: S(getattr(change, field.name)).xreplace(back) for field in fields(change)}
    return replace(change, **{k: tuple(v) if isinstance(v, sympy.Tuple) else v for k, v in restored.items()})
