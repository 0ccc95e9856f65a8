"""Calls of the operations on whole arrays, whose shapes are checked against their records."""

from __future__ import annotations

import math
from collections.abc import Collection

from sympy import Expr, S

from mhdsl.errors import ModelError, Span
from mhdsl.functions.logic import Floor
from mhdsl.functions.primitive import Where
from mhdsl.ir.array import Array
from mhdsl.ir.indexed import symbols_of
from mhdsl.ir.operations import OPERATIONS
from mhdsl.ir.operations.record import letters
from mhdsl.model.expressions import Elaborator
from mhdsl.model.scope import Locals, Scope
from mhdsl.syntax import tree

RECORDS = {record.called: record for record in OPERATIONS if record.called}
_RANKS: dict[int | str, str] = {0: "a number", 1: "a vector", 2: "a matrix", "square": "a square matrix"}


def require_rank(scope: Scope, name: str, value: Array, allowed: Collection[int | str], span: Span) -> None:
    if value.rank in allowed or ("square" in allowed and value.rank == 2 and scope.same_length(*value.shape)):
        return
    wanted = " or ".join(_RANKS[rank] for rank in allowed)
    hint = f"say which index with `for`, as in `{name}(X[i, :])`" if value.rank > 1 and 1 in allowed else None
    raise ModelError(f"`{name}` takes {wanted}, but this {scope.describe(value.shape)}", span, hint)


def _ranks(axes: str) -> list[int | str]:
    rank = len(letters(axes))
    if axes.endswith("?"):
        return [rank - 1, rank]
    return ["square"] if rank == 2 and axes[0] == axes[1] else [rank]


def apply_operation(elaborator: Elaborator, node: tree.Call, local: Locals) -> Array:
    name, scope = node.function.name, elaborator.scope
    record, (first, *others) = RECORDS[name], node.arguments
    is_summary = "included" in record.takes
    terms = first.items[0] if isinstance(first, tree.List) and first.items else first
    if is_summary and isinstance(terms, tree.Comprehension):
        values, included = _terms(elaborator, terms, local)
    else:
        values = elaborator.value(first, local)
        included = values.map(lambda _: S.One)
    arguments = [values, *(elaborator.value(argument, local) for argument in others)]

    lengths: dict[str, list[tuple[tuple[Expr], Span]]] = {}
    for value, axes, argument in zip(arguments, record.takes.values(), node.arguments, strict=False):
        require_rank(scope, name, value, _ranks(axes), argument.span)
        for letter, length in zip(letters(axes), value.shape, strict=False):
            if any(symbol.is_Dummy and symbol.is_integer for symbol in symbols_of(length)):
                hint = "pick terms with `if`: `[x[k] for k in 1:N if k <= i]`" if is_summary else None
                raise ModelError(f"what `{name}` takes must have one size at every row", argument.span, hint)
            lengths.setdefault(letter, []).append(((length,), argument.span))
    for alike in lengths.values():
        scope.common_shape(alike)

    return record.of(*arguments, included) if is_summary else record.of(*arguments)


def _terms(elaborator: Elaborator, node: tree.Comprehension, local: Locals) -> tuple[Array, Array]:
    """Every row of the loops along one axis, and whether the condition includes it."""
    rows, inner = elaborator.rows(node.over, local)
    body = elaborator.value(node.body, inner)
    if body.shape:
        message = f"each term must be a number, but this {elaborator.scope.describe(body.shape)}"
        raise ModelError(message, node.span)
    lengths = [loop.length for loop in rows.loops]

    def along(expression: Expr) -> Array:
        def at(position: Expr) -> Expr:
            indices, rest = {}, position - 1
            for loop, length in zip(rows.loops[:0:-1], lengths[:0:-1], strict=True):
                quotient = Floor((rest + S.Half) / length)
                indices[loop.symbol], rest = loop.low + rest - quotient * length, quotient
            return expression.xreplace(indices | {rows.loops[0].symbol: rows.loops[0].low + rest})

        return Array((math.prod(lengths),), at)

    return along(Where(rows.condition, body.at(), S.Zero)), along(rows.condition)
