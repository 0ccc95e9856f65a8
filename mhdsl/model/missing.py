"""Missing values: integrated out when nothing else reads them, and otherwise imputed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import sympy
from sympy import Expr, S

from mhdsl.algebra.indexed import Element, Total
from mhdsl.algebra.logic import Present
from mhdsl.algebra.primitive import Less, Where
from mhdsl.algebra.steps import Rows, Step
from mhdsl.errors import DataError
from mhdsl.evaluation.evaluator import NotSupplied
from mhdsl.model.checked import Censored, Draw, Variable
from mhdsl.model.draws import parameter_symbol
from mhdsl.model.laws import Custom
from mhdsl.model.left_sides import cover
from mhdsl.model.names import Names, Reference, has_density, last_written, name_of, references
from mhdsl.model.scope import Scope
from mhdsl.syntax import tree


def to_impute(
    statements: Sequence[tree.Statement], names: Names, scope: Scope
) -> dict[str, list[tuple[tree.Draw, Reference]]]:
    """Data that has gaps and a distribution, and that the model also reads; with its `~` statements."""
    values = scope.dataset.values if scope.dataset else {}
    gappy = {name for name in values if np.isnan(values[name]).any()}
    draws: dict[str, list[tuple[tree.Draw, Reference]]] = {}
    read: set[str] = set()
    for statement in statements if gappy else ():
        if isinstance(statement, tree.Draw):
            left = list(references(statement.left))
            target = last_written(left)
            own = name_of(target) or "" if target else ""
            lags = {reference.span.text for reference in left if name_of(reference) == own}
            read.update([own] if len(lags) > 1 else [])
            read.update(names.mentioned(statement.left, [own]))
            read.update(names.mentioned(statement.right, [own] if has_density(statement) else []))
            columns = {name_of(reference) for reference in left} & values.keys()
            if target and own in gappy and len(columns) == 1 and id(statement) not in names.targets:
                draws.setdefault(own, []).append((statement, target))
                read.update([own] if _is_multivariate(statement) else [])
        elif isinstance(statement, tree.Define | tree.Factor):
            read.update(names.mentioned(statement))
    return {name: found for name, found in draws.items() if name in read}


def _is_multivariate(statement: tree.Draw) -> bool:
    return isinstance(statement.right, tree.Call) and statement.right.function.name in (
        "MvNormal",
        "MvStudentT",
    )


def complete(scope: Scope, name: str, discrete: bool) -> Variable:
    """Make the name a parameter that equals the data wherever there is any, and return that data."""
    declared = scope.variables[name]
    recorded = replace(declared, symbol=sympy.Dummy(f"{name}_observed", real=True))
    scope.evaluator.values[recorded.symbol] = scope.evaluator.values.pop(declared.symbol)
    whole = scope.declare(replace(declared, symbol=parameter_symbol(name, discrete), role="parameter"), True)
    covered = cover(scope, Rows(), whole.shape, lambda *at: at)
    value = Element(recorded.symbol, *covered.indices)
    scope.define(
        Step(whole.symbol, covered.indices, covered.rows.where(Present(value)), value, declared.span)
    )
    scope.continuous -= {whole.symbol} if discrete else set()
    return recorded


def split(draw: Draw, recorded: Variable, scope: Scope) -> list[Draw]:
    """A likelihood for the rows that have values, and a prior for those that have none."""
    observed = replace(draw, variable=recorded, observed=True, via=None)
    absent = 1 - Present(observed.element)
    _note(scope, draw, draw.element_rows.where(absent), "imputed")
    if draw.law.shape:  # the density is joint, and the gaps are its free arguments
        rows, flat = draw.element_rows.where(absent), Custom("Flat", S.Zero)
        gaps = Draw(draw.span, draw.variable, draw.indices, rows, (), flat, False, draw.support)
        return [replace(draw, observed=True), gaps]
    if draw.censored:
        message = f"`{draw.variable.name}` is censored, so its missing values cannot be imputed"
        raise DataError(message, hint="remove those rows, or the other statements that read it")
    return [replace(observed, rows=draw.rows.where(1 - absent)), replace(draw, rows=draw.rows.where(absent))]


def without_missing(draw: Draw, scope: Scope) -> list[Draw]:
    """A response that nothing else reads integrates to 1, so its row is left out."""
    try:
        if not np.isnan(scope.evaluator.array(draw.variable.symbol)).any():
            return [draw]
    except NotSupplied:
        return [draw]
    known: Expr = Present(draw.element)
    for loop in draw.event:
        known = Total(known, *loop)
    draw = replace(draw, censored=tuple(_decided(part, known) for part in draw.censored))
    # A censored row stays, with or without a value: the audit refuses one that needs it.
    kept = Less(0, known + 1 - draw.uncensored)
    _note(scope, draw, draw.rows.where(1 - kept), "integrated out")
    return [replace(draw, rows=draw.rows.where(kept))]


def _decided(part: Censored, known: Expr) -> Censored:
    """A row with no value, and no word on whether it is censored, is simply missing."""
    stated = Where(known + Present(part.condition), part.condition, 0)
    return part if part.kind == "interval" else replace(part, condition=stated)


def _note(scope: Scope, draw: Draw, rows: Rows, treatment: str) -> None:
    if count := scope.evaluator.grid(rows).size:
        values = "value is" if count == 1 else "values are"
        scope.model.notes.append(f"`{draw.variable.name}`: {count:,} missing {values} {treatment}.")
