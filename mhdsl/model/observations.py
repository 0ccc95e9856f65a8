"""Whether each observation is one that its distribution could produce."""

from __future__ import annotations

from typing import Any

import numpy as np
import sympy
from sympy import Abs, Expr, S

from mhdsl.algebra.indexed import symbols_of
from mhdsl.algebra.logic import Floor
from mhdsl.algebra.primitive import Equal, Less, LessEqual
from mhdsl.algebra.steps import Rows
from mhdsl.distributions.base import Domain
from mhdsl.errors import DataError
from mhdsl.model.blame import Blame, first_row
from mhdsl.model.checked import Draw
from mhdsl.model.laws import Family, Mixture
from mhdsl.model.requirements import requirements_of

ON_AN_EDGE = (
    "there the density is zero or infinite. If such values are real, give them a probability, as in "
    "`Mixture([p, 1 - p], PointMass(0), ...)`; if they stand for values under a limit, use `left_censored`"
)


def check_observations(blame: Blame, draw: Draw) -> None:
    if not blame.evaluator.is_fixed(draw.element):
        return
    _check_labels(blame, draw)
    law, x = draw.law, draw.element
    exact = draw.element_rows.where(draw.uncensored)
    _require(blame, draw, draw.rows, LessEqual(0, draw.uncensored), "is censored in more than one way")
    for part in draw.censored:
        rows = draw.element_rows.where(part.condition)
        _require(
            blame,
            draw,
            rows,
            LessEqual(*part.interval, evaluate=False),
            "is censored, but has no value or interval",
        )
        beyond = Less(law.support[0], part.interval[1] + int(law.discrete))
        beyond *= Less(part.interval[0], law.support[1] + int(law.discrete))
        _require(blame, draw, rows, beyond, f"is censored to an interval that {law.name} never reaches")
    finite = Less(Abs(x), S.Infinity, evaluate=False)
    _require(
        blame, draw, exact, finite, "cannot be used: an observation must be finite, and a vector complete"
    )
    if law.discrete and not isinstance(law, Mixture):
        _require(blame, draw, exact, Equal(Floor(x), x), f"is not a whole number, as {law.name} needs")
    for side, end in enumerate(law.support):
        reached = LessEqual(end, x) if side == 0 else LessEqual(x, end)
        _require(
            blame, draw, exact, reached, f"is {('below', 'above')[side]} the support of {law.name}", end=end
        )
        inside = law.below_high(x) if side else law.above_low(x)
        _require(blame, draw, exact, inside, f"is on the edge of the support of {law.name}", ON_AN_EDGE)
    if not law.shape:
        _require(blame, draw, exact, law.contains(x), f"is outside the support of {law.name}")
    _check_structure(blame, draw)


def _check_labels(blame: Blame, draw: Draw) -> None:
    dataset, size, name = blame.model.dataset, draw.variable.labelled, draw.variable.name
    labels = dataset.labels.get(size or "") if dataset else None
    if dataset is None or labels is None:
        return
    families = {law.name for law in draw.law.all_laws() if isinstance(law, Family)}
    if size in dataset.unordered and "OrderedLogistic" in families:
        hint = f'state it in the `data` line: `{name}[N] in {size} = ["low", "mid", "high"]`'
        raise DataError(
            f"`{name}` is text with no stated order, so it cannot be an ordinal response", hint=hint
        )
    if not families <= {"Categorical", "OrderedLogistic"} and labels != tuple(range(1, len(labels) + 1)):
        last = f'"{labels[-1]}"' if isinstance(labels[-1], str) else labels[-1]
        hint = f'use Categorical, or observe a comparison such as `({name} == {last}) ~ Bernoulli(p)`'
        raise DataError(f"`{name}` holds labels, and {draw.law.name} needs numbers", hint=hint)


def _check_structure(blame: Blame, draw: Draw) -> None:
    if draw.structure is None:
        return
    values, law = draw.along_event(draw.element), draw.law
    kinds = {"correlation": "covariance"}.get(draw.structure, draw.structure).split()
    for kind in kinds:
        for need in requirements_of(values, Domain("", structure=kind), "it")[2:]:
            _require(
                blame, draw, draw.rows.within(*need.loops), need.condition, f"is not valid: {need.message}"
            )
    if draw.structure == "counts" and isinstance(law, Family):
        _require(blame, draw, draw.rows, law.total_is_right(values), "has counts that do not add up to n")
    if draw.structure == "correlation":
        first, second = (loop.symbol for loop in draw.event)
        unit = Less(Equal(first, second) * Abs(draw.element - 1), sympy.Rational(1, 10**8))
        _require(
            blame, draw, draw.element_rows, unit, "is on the diagonal of a correlation matrix, but is not 1"
        )


def _require(
    blame: Blame,
    draw: Draw,
    rows: Rows,
    condition: Expr,
    complaint: str,
    hint: str | None = None,
    end: Any = None,
) -> None:
    evaluator = blame.evaluator
    if condition == 1 or not evaluator.is_fixed(condition):
        return
    grid = evaluator.grid(rows)
    wrong = evaluator.at(condition, grid) != 1
    if not grid.size or not np.any(wrong):
        return
    row, count = first_row(grid, wrong), int(grid.flat(wrong).sum())
    subject = f"`{draw.variable.name}`"
    if symbols_of(draw.element) - {draw.variable.symbol} <= row.indices.keys() | evaluator.shapes.keys():
        subject = f"{blame.name(draw.element, row)} is {blame.value(draw.element, row).replace('nan', 'missing')}, which"
    limit = "" if end is None else f" (it ends at {blame.value(end, row)})"
    others = f"; so are {count - 1:,} more" if count > 1 else ""
    raise DataError(f"{subject} {complaint}{limit}{others}", hint=hint)
