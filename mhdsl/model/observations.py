"""Whether each observation is one that its distribution could produce."""

from __future__ import annotations

from functools import partial

import numpy as np
from sympy import Abs, Expr, S

from mhdsl.errors import DataError
from mhdsl.functions.logic import Floor, Present
from mhdsl.functions.primitive import Equal, Less, LessEqual
from mhdsl.ir.array import over
from mhdsl.ir.indexed import symbols_of
from mhdsl.ir.steps import Rows
from mhdsl.model.blame import Blame, first_row
from mhdsl.model.checked import SampleSite
from mhdsl.model.distributions import Changed, Mixture, Named
from mhdsl.model.missing import ONLY_WHOLE

CORRECT = "correct the data, or choose a distribution that allows it"
FROM_ONE = "categories are numbered from 1, or declared as labels: `y[N] in K`"
ORDINAL = {"OrderedLogistic", "OrderedProbit"}
ON_AN_EDGE = (
    "there the density is zero or infinite. If such values are real, give them a probability, as in "
    "`Mixture([p, 1 - p], PointMass(0), ...)`; if they stand for values under a limit, use `left_censored`"
)


def check_observations(blame: Blame, site: SampleSite) -> None:
    _check_weights(blame, site)
    if not blame.evaluator.is_fixed(site.element):
        return
    _check_labels(blame, site)
    distribution, x, require = site.distribution, site.element, partial(_require, blame, site)
    name = distribution.name
    if isinstance(distribution, Changed):
        name = f"`{site.span.text.partition('~')[0].strip()} ~ {name}`"
    exact = site.element_rows.where(site.uncensored)
    hint = "make the conditions exclusive"
    require(site.element_rows, LessEqual(0, site.uncensored), "is censored in more than one way", hint)
    for part in site.censored:
        rows, (low, high) = site.element_rows.where(part.condition), part.interval
        if part.kind == "interval":
            hint = "leave a value that is known exactly uncensored: `if low < high`"
            require(rows, distribution.has_room(low, high), "is censored to an empty interval", hint)
        else:
            require(rows, Present(x), "is censored, and so needs its limit", "record the limit as its value")
        below = LessEqual if any(component.discrete for component in distribution.nested()) else Less
        reached = below(distribution.support[0], high) * below(low, distribution.support[1])
        require(rows, reached, f"is censored to an interval that {name} never reaches")
    require(exact, Present(x), "leaves its vector incomplete", ONLY_WHOLE)
    require(exact, Less(Abs(x), S.Infinity, evaluate=False), "is not finite")
    if distribution.discrete and not isinstance(distribution, Mixture):
        require(exact, Equal(Floor(x), x), f"is not a whole number, as {name} needs")
    for side, end in enumerate(distribution.support):
        starts_at_one = distribution.discrete and (side, end) == (0, 1)
        hint = FROM_ONE if starts_at_one else CORRECT
        complaint = f"is {('below', 'above')[side]} the support of {name}"
        require(exact, LessEqual(x, end) if side else LessEqual(end, x), complaint, hint, end)
        inside = distribution.below_high(x) if side else distribution.above_low(x)
        require(exact, inside, f"is on the edge of the support of {name}", ON_AN_EDGE)
    if not distribution.shape:
        require(exact, distribution.contains(x), f"is outside the support of {name}")
    _check_structure(blame, site)


def _check_weights(blame: Blame, site: SampleSite) -> None:
    if site.weight == 1 or not blame.evaluator.is_fixed(site.weight):
        return
    grid = blame.evaluator.grid(site.rows)
    weights = blame.evaluator.at(site.weight, grid)
    wrong = ~(np.isfinite(weights) & (weights >= 0))
    if grid.size and np.any(wrong):
        row = first_row(grid, wrong)
        found = f"{blame.value(site.weight, row)}{blame.where(site.weight, row)}"
        message = f"a weight must be finite and at least 0, but it is {found}"
        raise blame.kind(site.weight)(message, hint="a weight of 0 leaves a row out")


def _check_labels(blame: Blame, site: SampleSite) -> None:
    dataset, size, name = blame.model.dataset, site.variable.labelled, site.variable.name
    labels = dataset.labels.get(size or "") if dataset else None
    if dataset is None or labels is None:
        return
    families = {distribution.name for distribution in site.distribution.find(Named)}
    if size in dataset.unordered and families & ORDINAL:
        hint = f'state it in the `data` line: `{name}[N] in {size} = ["low", "mid", "high"]`'
        message = f"`{name}` is text with no stated order, so it cannot be an ordinal response"
        raise DataError(message, hint=hint)
    if not families <= {"Categorical", *ORDINAL} and labels != tuple(range(1, len(labels) + 1)):
        last = f'"{labels[-1]}"' if isinstance(labels[-1], str) else labels[-1]
        hint = f"use Categorical, or observe a comparison such as `({name} == {last}) ~ Bernoulli(p)`"
        raise DataError(f"`{name}` holds labels, and {site.distribution.name} needs numbers", hint=hint)


def _check_structure(blame: Blame, site: SampleSite) -> None:
    values, distribution = site.along_event(site.element), site.distribution
    for need in site.structure.conditions(values, "it") if site.structure else ():
        _require(blame, site, site.rows.within(*need.loops), need.condition, f"is not valid: {need.message}")
    if distribution.structure == "counts" and isinstance(distribution, Named):
        adds_up = Equal(over(values.shape[0], values.at), distribution.arguments[0])
        _require(blame, site, site.rows, adds_up, "has counts that do not add up to n")


def _require(
    blame: Blame,
    site: SampleSite,
    rows: Rows,
    condition: Expr,
    complaint: str,
    hint: str = CORRECT,
    end: Expr | None = None,
) -> None:
    evaluator = blame.evaluator
    if condition == 1 or not evaluator.is_fixed(condition):
        return
    grid = evaluator.grid(rows)
    wrong = evaluator.at(condition, grid) != 1
    if not grid.size or not np.any(wrong):
        return
    row, count = first_row(grid, wrong), int(grid.flat(wrong).sum())
    whole = set(site.element_rows.indices) - row.indices.keys()  # the indices that the condition spans
    if whole.isdisjoint(symbols_of(site.element)):
        value = blame.value(site.element, row).replace("nan", "missing")
        subject = f"{blame.name(site.element, row)} is {value}, which"
    else:
        at = (blame.value(i, row) if whole.isdisjoint(symbols_of(i)) else ":" for i in site.indices)
        subject = f"`{site.variable.name}[{', '.join(at)}]`"
    limit = "" if end is None else f" (it ends at {blame.value(end, row)})"
    others = f"; {count - 1:,} more like it" if count > 1 else ""
    raise DataError(f"{subject} {complaint}{limit}{others}", hint=hint)
