"""A Gaussian process of any inputs: the Cholesky factor of their correlations, times coefficients."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from sympy import Expr, S, Symbol, oo

from mhdsl.errors import DataError
from mhdsl.functions.logic import Present
from mhdsl.functions.primitive import Equal
from mhdsl.ir.array import Array
from mhdsl.ir.evaluator import NotSupplied
from mhdsl.ir.grid import Grid
from mhdsl.ir.indexed import Element, Total, new_index, symbols_of
from mhdsl.ir.operations import Cholesky
from mhdsl.ir.steps import Loop, Rows
from mhdsl.model.points import Floats, Integers
from mhdsl.model.processes.base import over
from mhdsl.model.processes.exact import Exact
from mhdsl.model.processes.kernels import ROUNDING, Kernel
from mhdsl.model.readings import Readings

MOST_POINTS = 5000  # of one group
PHASES = 2**36  # inputs that are whole periods apart, to one part in this many of a period, are one point


@dataclass(frozen=True)
class Factored:
    """Some points, with a matrix for each group. Smaller groups fill theirs out by repeating a point."""

    side: Expr
    group: Callable[[Expr], tuple[Expr, ...]]  # of a point
    rank: Callable[[Expr], Expr]  # of a point, within its group
    member: Callable[..., Expr]  # the point, from a group and a rank
    correlation: Callable[..., Expr]  # from a group and two ranks
    factor: Callable[..., Expr]  # likewise


class Dense(Exact):
    inputs: Symbol  # of all the points
    factored: Factored  # the first points

    def identified(self, table: Floats, kernel: Kernel) -> Floats:
        table = table.copy()
        for column, period in enumerate(kernel.periods, len(self.variable.shape)):
            with suppress(NotSupplied):
                if period != oo and not self.arrays.model.evaluator.has_counters(period):
                    length = float(self.arrays.model.evaluator.at(period, Grid())) or 1.0
                    table[:, column] = np.round(table[:, column] / length * PHASES) % PHASES / PHASES * length
        return table

    def order(self, points: Floats) -> Integers:
        """Each is the furthest from those before it, which is roughly the order that pivoting would give.

        The factor is then accurate even if the matrix is singular to rounding, and goes from coarse to fine.
        """
        inputs = np.nan_to_num(points[:, -self.width :])
        ranges = inputs.max(0, initial=-np.inf) - inputs.min(0, initial=np.inf)
        inputs, order = inputs / np.where(ranges > 0, ranges, 1), []
        for members in self._members(points):
            self._require_few(len(members))
            own, nearest = inputs[members], np.full(len(members), np.inf)
            for _ in members:
                chosen = int(nearest.argmax())
                nearest = np.minimum(nearest, ((own - own[chosen]) ** 2).sum(1))
                nearest[chosen] = -1
                order.append(members[chosen])
        return np.array(order, np.intp)

    def _members(self, points: Floats) -> list[Integers]:
        """The places of each group's points."""
        if not self.variable.shape:
            return [np.arange(len(points))]
        groups, count = (
            points[:, 0].astype(np.intp),
            self.arrays.model.evaluator.integer(*self.variable.shape),
        )
        return np.split(
            np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups, minlength=count + 1))
        )[1:-1]

    def _require_few(self, count: int) -> None:
        if count > MOST_POINTS:
            message = (
                f"`{self.variable.name}` is read at {count:,} distinct inputs; the limit is {MOST_POINTS:,}"
            )
            hint = "add `basis=40` to approximate it; with one input, `smoothness=5/2` has no limit"
            raise DataError(message, hint=hint)

    def write_values(self, readings: Readings) -> None:
        arrays, points = self.arrays, self.points
        self.coefficients = arrays.parameter("z", self.count)
        rows, groups = over("p", [self.count]), None if points is None else points[:, 0]
        own = self.kernel(*self.group_of("g", self.count, groups)(*rows.indices))
        arrays.normal(self.coefficients, rows, own.amplitude, own.positive)
        self.inputs = self._inputs(readings)
        if self.fitted is None:
            first = None if points is None else points[: self.batches[0]]
            self.factored = self._write(self.first, self.first_count, first)
        if self.has_others:
            self._write(self.values, self.count, points)

    def _inputs(self, readings: Readings) -> Symbol:
        shape, known = (
            (self.count, S(self.width)),
            None if self.points is None else self.points[:, -self.width :],
        )
        given = self.arrays.data("x", shape, known)
        if not readings.has_unknown_inputs and (known is None or np.isfinite(known).all()):
            return given
        arrays, inputs, rows = self.arrays, self.arrays.new("X", *shape, varies=True), over("pd", shape)
        if (
            isinstance(self.fitted, Dense)
            and self.fitted.inputs in self.fitted.arrays.model.evaluator.varying
        ):
            fitted = over("pd", (S(self.fitted.batches[-1]), shape[1]))
            copy = arrays.new("fitted", *(loop.high for loop in fitted.loops), varies=True)
            self.copies[self.fitted.inputs] = copy
            arrays.define(inputs, fitted, Element(copy, *fitted.indices))
            rows = Rows((Loop(rows.indices[0], fitted.loops[0].high + 1, self.count), rows.loops[1]))
        arrays.define(
            inputs, rows.where(Present(Element(given, *rows.indices))), Element(given, *rows.indices)
        )
        for step in readings.unknown_inputs(inputs):
            arrays.model.define(step)
        return inputs

    def _write(self, values: Symbol, count: Symbol, points: Floats | None) -> Factored:
        factored, rows, b = self._factored(count, points), over("p", [count]), new_index("b")
        (p,) = rows.indices
        group, rank = factored.group(p), factored.rank(p)
        term = factored.factor(*group, rank, b) * Element(
            self.coefficients.symbol, factored.member(*group, b)
        )
        self.arrays.define(values, rows, Total(term, b, 1, rank))
        return factored

    def _factored(self, count: Symbol, points: Floats | None) -> Factored:
        arrays, groups, inputs = self.arrays, self.groups(), self.inputs
        side: Expr = count
        table = ranks = None
        if points is not None:
            members = self._members(points)
            self._require_few(longest := max(map(len, members)))
            table, ranks = np.ones((len(members), longest)), np.empty(len(points))
            for row, own in zip(table, members, strict=True):
                row[: len(own)], ranks[own] = own + 1, np.arange(len(own)) + 1
            if inputs in arrays.model.evaluator.varying and np.isfinite(points).all():
                inputs = arrays.data("x", (count, S(self.width)), points[:, -self.width :])
        if self.variable.shape:
            side = arrays.size("s", None if table is None else table.shape[1])
            by_rank = arrays.data("q", (*self.variable.shape, side), table, integer=True, positive=True)
            by_point = arrays.data("r", [count], ranks, integer=True, positive=True)

        def member(*at: Expr) -> Expr:
            return Element(by_rank, *at) if self.variable.shape else at[0]

        def correlation(*at: Expr) -> Expr:
            *group, a, b = at
            ends = ([Element(inputs, member(*group, k), d + 1) for k in (a, b)] for d in range(self.width))
            return self.kernel(*group).correlation([x - y for x, y in ends])

        # Groups that have the same inputs and the same reach have the same factor.
        is_shared = points is not None and table is not None and self._are_alike(points, table)
        batch = Rows() if is_shared else groups
        group = (S.One,) * len(groups.loops) if is_shared else groups.indices
        matrix = Array((side, side), lambda a, b: correlation(*group, a, b) + ROUNDING * Equal(a, b))
        rows = batch.within(*over("ab", matrix.shape).loops)
        factor = arrays.computed("L", rows, Cholesky.of(matrix).at(*rows.indices[-2:]))
        return Factored(
            side,
            self.group_of("g", count, None if points is None else points[:, 0]),
            lambda p: Element(by_point, p) if self.variable.shape else p,
            member,
            correlation,
            lambda *at: Element(factor, *at[-len(rows.loops) :]),
        )

    def _are_alike(self, points: Floats, members: Floats) -> bool:
        groups = self.groups().indices
        kernel, inputs = self.kernel(*groups), points[members.astype(np.intp) - 1, -self.width :]
        differs = any(symbols_of(value) & set(groups) for value in (*kernel.reaches, *kernel.periods))
        return not differs and bool(np.all(inputs == inputs[0]))
