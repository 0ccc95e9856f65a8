"""In `weighted (w)` and `factor w * ...`, a weight of 0 silences its row, whatever the rest is there."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

import numpy as np
from sympy import Add, Expr, Mul

from mhdsl.errors import ModelError
from mhdsl.functions.logic import Present
from mhdsl.functions.primitive import Equal, Weighted, Where
from mhdsl.ir.evaluator import Evaluator, NotSupplied
from mhdsl.ir.indexed import Total
from mhdsl.ir.steps import Rows, loops_of
from mhdsl.model.checked import SampleSite
from mhdsl.model.scope import Scope
from mhdsl.syntax import tree


def refuse_weight(statement: tree.Sampling, name: str, is_imputed: bool) -> None:
    """The statement gives a prior, whose power would be another prior with an unknown normaliser."""
    if statement.weight is None:
        return
    if is_imputed:
        hint = f"remove the rows where `{name}` is missing, or this statement's weights"
        raise ModelError(f"`{name}` is weighted, so its gaps cannot be imputed", statement.weight.span, hint)
    hint = f"to observe `{name}`, declare it in a `data` line"
    raise ModelError("only observations can be weighted", statement.weight.span, hint)


def without_silenced(site: SampleSite, scope: Scope) -> SampleSite:
    weight, evaluator = site.weight, scope.evaluator
    with suppress(NotSupplied):
        values = evaluator.at(weight, evaluator.grid(site.rows)) if evaluator.is_fixed(weight) else 1
        if np.any(values == 0):
            # A row with a missing weight stays, and is refused unless it has no value either.
            known = Present(weight) if np.any(np.isnan(values)) else 1
            return replace(site, rows=site.rows.where(Where(known, 1 - Equal(weight, 0), 1)))
    return site


def weighted(body: Expr, rows: Rows, evaluator: Evaluator) -> tuple[Rows, Expr]:
    """Rows that the data silences are left out, so that nothing reads them or checks them."""
    kept = _is_kept(body, rows, evaluator)
    return rows.where(kept), _silenced(body, rows.where(kept), evaluator)


def _is_kept(term: Expr, rows: Rows, evaluator: Evaluator) -> Expr:
    """The condition that no factor from the data is 0. It is 1 if none ever is."""
    conditions = []
    for factor in Mul.make_args(term) if term.is_Mul else ():
        with suppress(NotSupplied):
            is_data = evaluator.is_fixed(factor) and not factor.is_number
            if is_data and np.any(evaluator.at(factor, evaluator.grid(rows)) == 0):
                conditions.append(1 - Equal(factor, 0))
    return Mul(*conditions)


def _silenced(node: Expr, rows: Rows, evaluator: Evaluator) -> Expr:
    """The weights within sums, and those that are unknown indicators."""
    if node.is_Add:
        return Add(*(_silenced(term, rows, evaluator) for term in node.args))
    if isinstance(node, Total):
        return Total(_silenced(node.args[0], rows.within(*loops_of(node)), evaluator), *node.args[1:])
    if not node.is_Mul:
        return node
    kept = _is_kept(node, rows, evaluator)
    weights = [f for f in node.args if (f.is_integer and not f.is_number) or kept.has(Equal(f, 0))]
    rest = Mul(*(_silenced(f, rows.where(kept), evaluator) for f in node.args if f not in weights))
    return Weighted(Mul(*weights), rest)
