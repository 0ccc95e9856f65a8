"""In `factor w * ...`, a weight of 0 silences its row, whatever the rest is there."""

from __future__ import annotations

from contextlib import suppress

import numpy as np
from sympy import Add, Expr, Mul

from mhdsl.functions.primitive import Equal, Weighted
from mhdsl.ir.evaluator import Evaluator, NotSupplied
from mhdsl.ir.indexed import Total
from mhdsl.ir.steps import Rows, loops_of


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
