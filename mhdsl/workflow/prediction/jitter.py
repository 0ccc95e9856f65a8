"""New inputs may repeat fitted ones, or crowd each other, and so make a covariance singular."""

from __future__ import annotations

from collections.abc import Sequence

from sympy import Expr, Rational

from mhdsl.functions.primitive import Equal, Less
from mhdsl.ir.indexed import Operand, rewrite
from mhdsl.ir.operations import Cholesky
from mhdsl.model.checked import CheckedModel
from mhdsl.model.terms import Term, rewritten
from mhdsl.workflow.prediction.layout import Layout

JITTER = Rational(1, 10**9)  # as a share of each new variance


def with_jitter(layout: Layout, model: CheckedModel) -> CheckedModel:
    """In each distribution's matrix and each `cholesky`. The fitted rows are left as they were sampled."""

    def jittered(body: Expr, axes: Sequence[tuple[Expr, Expr]]) -> Expr:
        (row, length), (column, other) = axes
        if length != other or not layout.sizes(length) & layout.changed & layout.units:
            return body
        fitted = 0 if layout.sizes(length) & layout.replaced else int(layout.fitted_value(length))
        return body * (1 + JITTER * Equal(row, column) * Less(fitted, row))

    def factored(node: Expr) -> Expr:
        if not isinstance(node, Cholesky):
            return node
        (matrix,) = node.operands
        body = jittered(matrix.args[0], list(zip(matrix.bound, matrix.shape, strict=True)))
        return Cholesky(Operand(body, *matrix.args[1:]), *node.indices)

    def rule(term: Term) -> Expr:
        body = rewrite(term.body, factored)
        is_covariance = term.gives and len(term.places) > max(len(term.gives.shape), 1)
        return jittered(body, term.places[-2:]) if is_covariance else body

    return rewritten(model, rule)
