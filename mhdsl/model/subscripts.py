"""What goes between square brackets: ranges, labels, and arrays of indices."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from sympy import Expr, S

from mhdsl.errors import DataError, ModelError, Span
from mhdsl.functions.logic import is_condition
from mhdsl.ir.array import Array, Shape, scalar
from mhdsl.ir.indexed import Element
from mhdsl.model.scope import Locals, Scope
from mhdsl.syntax import tree

Lengths = Sequence[Expr | None]  # None where the statements have yet to settle one


class Elaborator(Protocol):
    """An index is an expression in its turn. `model.expressions` reads those."""

    scope: Scope

    def raw(self, node: tree.Node, local: Locals) -> Array: ...

    def end(self, node: tree.Node, local: Locals) -> Expr: ...

    def indexing(self, axis: str | None) -> AbstractContextManager[None]: ...


def subscripts(
    elaborator: Elaborator, node: tree.Index, lengths: Lengths, local: Locals
) -> tuple[Shape, Callable[..., tuple[Expr, ...]]]:
    """The shape of `x[...]`, and the indices of x at each of its elements.

    Each range is an axis of its own; index arrays are paired, and share their axes.
    """
    name, given = node.base.span.text, len(node.indices)
    if given != len(lengths):
        hint = f"write `:` for a whole axis, as in `{name}[i, :]`" if given < len(lengths) else None
        hint = hint if lengths else f"a vector is introduced with its range, as in `{name}[1:J] ~ ...`"
        shape = elaborator.scope.describe(tuple(lengths))
        indices = "1 index" if given == 1 else f"{given} indices"
        raise ModelError(f"`{name}` {shape}, but is given {indices}", node.span, hint)
    pairs = zip(node.indices, lengths, strict=True)
    parts = [(_subscript(elaborator, index, length, name, local), index) for index, length in pairs]
    elaborator.scope.common_shape([(a.shape, i.span) for a, i in parts if not isinstance(i, tree.Range)])
    result: list[Expr] = []
    starts, shared = [], None  # where the axes of each part begin, and those of the index arrays
    for part, index in parts:
        is_paired = bool(part.shape) and not isinstance(index, tree.Range)
        if is_paired and shared is not None:
            starts.append(shared)
        else:
            starts.append(len(result))
            shared = len(result) if is_paired else shared
            result += part.shape

    def indices_at(*at: Expr) -> tuple[Expr, ...]:
        return tuple(part.broadcast(at[start:]) for (part, _), start in zip(parts, starts, strict=True))

    return tuple(result), indices_at


def _subscript(
    elaborator: Elaborator, node: tree.Node, length: Expr | None, name: str, local: Locals
) -> Array:
    scope = elaborator.scope
    if isinstance(node, tree.Text):
        size = scope.labels.owner(node.value) if length is None else str(length)
        return scalar(scope.labels.position(size, node.value, node.span))
    if isinstance(node, tree.Range):
        high = length if node.high is None else elaborator.end(node.high, local)
        if high is None:
            hint = "write the range out, as in `1:J`"
            raise ModelError(f"the size of `{name}` is not known yet", node.span, hint)
        low = S.One if node.low is None else elaborator.end(node.low, local)
        _require_within(low, None, name, node.span)
        if (high - low + 1).is_negative:
            raise ModelError("this range runs backwards", node.span, "write `low:high`; indices never wrap")
        if (low - high).is_nonpositive:
            _require_within(high, length, name, node.span)
        return Array((high - low + 1,), lambda k: k + low - 1)
    with elaborator.indexing(scope.labels.size_in(length) or ""):
        index = elaborator.raw(node, local)
    sample = index.any_element()
    if is_condition(sample) and not sample.is_number:
        hint = "choose rows with `for i in 1:N if CONDITION`, or one of two elements with `1 + (CONDITION)`"
        raise ModelError("a condition is worth 0 or 1, so it cannot be an index", node.span, hint)
    if scope.is_continuous(sample):
        hint = "an unknown index needs a discrete distribution, such as Categorical"
        raise ModelError(f"the index `{node.span.text}` is not a whole number", node.span, hint)
    if length is not None:
        _require_same_labels(scope, index.labelled, sample, length, name, node.span)
    _require_within(sample, length, name, node.span)
    return index


def _require_same_labels(
    scope: Scope, size: str | None, index: Expr, length: Expr, name: str, span: Span
) -> None:
    labels, axis = scope.labels, scope.labels.size_in(length)
    own, other = labels.of(size), labels.of(axis)
    mismatch = f"`{span.text}` holds labels of `{size}`, but `{name}` runs over `{length}`"
    if own and other and own != other:
        raise ModelError(mismatch, span, "columns share their labels if they are `in` the same size")
    named = scope.variables.get(str(length))
    fits = own is None or ((named is None or named.role != "size") and scope.same_length(length, S(len(own))))
    if not (other or fits or labels.are_positions(size)):
        hint = f"a value for each label is `{name}[1:{size}] ~ ...`, or `data {name}[{size}] by ...`"
        raise DataError(mismatch, span, hint)
    if not own and not labels.are_positions(axis) and not labels.are_text(axis):
        for column in map(scope.variables.get, _read_directly(index)):
            if column and column.shape and column.role == "data" and labels.of(column.labelled) != other:
                message = f"`{column.name}` could hold labels of `{axis}`, or their positions"
                raise DataError(message, span, f"if they are labels, declare it `in {axis}`")


def _read_directly(index: Expr) -> list[str]:
    """The arrays whose values go into an index: `truth`, but not `item`, in `truth[item]`."""
    if isinstance(index, Element):
        return [] if index.args[0].is_Dummy else [index.args[0].name]
    return [name for part in index.args for name in _read_directly(part)]


def _require_within(index: Expr, length: Expr | None, name: str, span: Span) -> None:
    if not index.is_number:
        return
    if not index.is_Integer or index < 1:
        hint = "indices start at 1, and never wrap" if index.is_Integer else "an index is a whole number"
        raise ModelError(f"`{name}` has no element {index}", span, hint)
    if length is not None and length.is_Integer and index > length:
        raise ModelError(
            f"`{name}` has no element {index}", span, f"along this axis its indices are 1 to {length}"
        )
