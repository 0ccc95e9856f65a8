"""The elements that a statement covers, as loops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sympy import Expr, S

from mhdsl.errors import ModelError, Span
from mhdsl.ir.array import Array, Shape, tabulated
from mhdsl.ir.indexed import Largest, new_index, symbols_of
from mhdsl.ir.steps import Loop, Rows
from mhdsl.model.expressions import Elaborator
from mhdsl.model.names import Reference
from mhdsl.model.scope import Locals, Scope
from mhdsl.model.subscripts import Lengths, subscripts
from mhdsl.syntax import tree

Indices = tuple[Expr, ...]


@dataclass(frozen=True)
class Covered:
    """A statement's `for` rows, and then one loop for each axis of its left side."""

    scope: Scope
    rows: Rows
    shape: Shape
    positions: Indices  # along each axis of the left side, from 1
    indices: Indices  # into the variable

    def element(self, array: Array, span: Span, left: Span) -> Expr:
        """The element of a matching array, or a scalar, that goes with each row."""
        if array.shape and not self.shape:
            has_shape = self.scope.describe(array.shape)
            if span == left:
                message = f"the left side {has_shape}, but its variable is a single value"
                raise ModelError(message, span, "write the variable's range, as in `a[1:N]`")
            message = f"`{left.text}` is a single value, but `{span.text}` {has_shape}"
            raise ModelError(message, span, "index it as the left side is indexed")
        self.scope.common_shape([(self.shape, left), (array.shape, span)])
        return array.broadcast(self.positions)

    def array_of(self, expression: Expr) -> Array:
        """An expression in these loops, as an array along the axes of the left side."""
        return tabulated(expression, self.rows.loops[len(self.rows.loops) - len(self.shape) :])


def cover(
    scope: Scope, rows: Rows, shape: Shape, indices_at: Callable[..., Indices] = lambda *at: at
) -> Covered:
    probes = [new_index("i") for _ in shape]
    probed = indices_at(*probes)
    positions = []
    for probe, length in zip(probes, shape, strict=True):
        # `a[2:J]` loops over 2..J, so that it prints as written.
        offsets = (index - probe for index in probed if probe not in symbols_of(index - probe))
        offset = next(offsets, S.Zero)
        symbol = scope.index_for(length + offset, rows.indices)
        rows = rows.within(Loop(symbol, 1 + offset, length + offset))
        positions.append(symbol - offset)
    return Covered(scope, rows, shape, tuple(positions), indices_at(*positions))


def cover_reference(
    elaborator: Elaborator, target: Reference, rows: Rows, local: Locals, lengths: Lengths
) -> Covered:
    """The variable's lengths may be unknown only if the target has indices."""
    if not isinstance(target, tree.Index):
        return cover(elaborator.scope, rows, tuple(lengths))
    covered = cover(elaborator.scope, rows, *subscripts(elaborator, target, lengths, local))
    for index in covered.indices:
        elaborator.scope.require_fixed(index, "an index on the left", target.span)
    return covered


def _highest(index: Expr, loops: Sequence[Loop]) -> Expr:
    for symbol, low, high in reversed(loops):
        if symbol in symbols_of(index):
            slope, rest = index.coeff(symbol), index.coeff(symbol, 0)
            linear = slope.is_Integer and index == slope * symbol + rest and symbol not in symbols_of(rest)
            end = high if linear and slope > 0 else low
            index = rest + slope * end if linear else Largest(index, symbol, low, high)
    return index


def shape_covering(scope: Scope, covers: Sequence[Covered]) -> Shape:
    """The shape of an array that several statements give."""

    def reach(end: Expr) -> tuple[float, bool, Expr]:
        known = scope.number(end)
        is_size = not end.is_number and not str(end).startswith('"')
        return float("inf") if known is None else known, is_size, end.as_coeff_Add()[0]

    ends = ([_highest(index, covered.rows.loops) for index in covered.indices] for covered in covers)
    return tuple(max(axis, key=reach) for axis in zip(*ends, strict=True))
