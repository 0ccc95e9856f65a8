"""A Gaussian process of any inputs: the Cholesky factor of their correlations, times coefficients."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from sympy import Expr, Mul, S, Symbol, oo

from mhdsl.errors import DataError
from mhdsl.functions.logic import Present
from mhdsl.functions.primitive import Equal
from mhdsl.ir.array import Array
from mhdsl.ir.evaluator import NotSupplied
from mhdsl.ir.grid import Grid
from mhdsl.ir.indexed import Element, Total, new_index, symbols_of
from mhdsl.ir.operations import Cholesky
from mhdsl.ir.steps import Loop, Rows
from mhdsl.model.checked import Effect
from mhdsl.model.points import Floats, Integers
from mhdsl.model.processes.base import over
from mhdsl.model.processes.exact import Exact
from mhdsl.model.processes.kernels import ROUNDING, Kernel
from mhdsl.model.readings import Readings

MOST_POINTS = 5000  # of one group
PHASES = 2**36  # inputs that are whole periods apart, to one part in this many of a period, are one point


@dataclass(frozen=True)
class Factored:
    """Some points, with a Cholesky factor for each group. Smaller groups are filled out with any point."""

    array: Symbol  # it has no axis of groups if they share one factor
    axes: int
    side: Expr
    group: Callable[[Expr], tuple[Expr, ...]]  # of a point
    rank: Callable[[Expr], Expr]  # of a point, within its group
    member: Callable[..., Expr]  # the point, from a group and a rank

    def factor(self, *at: Expr) -> Expr:
        """From a group and two ranks."""
        return Element(self.array, *at[-self.axes :])

    def parts(self, coefficients: Symbol, point: Expr) -> tuple[Expr, Expr]:
        """What the earlier coefficients add to the value at a point, and the weight of its own."""
        group, rank = self.group(point), self.rank(point)
        return self.times(coefficients, point, rank - 1), self.factor(*group, rank, rank)

    def times(self, coefficients: Symbol, point: Expr, last: Expr | None = None) -> Expr:
        group, rank, b = self.group(point), self.rank(point), new_index("b")
        return Total(
            self.factor(*group, rank, b) * Element(coefficients, self.member(*group, b)),
            b,
            1,
            rank if last is None else last,
        )


class Dense(Exact):
    all_inputs: Symbol  # of all the points
    factored: Factored  # the first points
    is_periodic = False  # then its inputs may be far fewer points than they seem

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
        arrays, points, rows = self.arrays, self.points, over("p", [self.count])
        self.coefficients = arrays.parameter("z", self.count)
        self.group = self.group_of("g", self.count, None if points is None else points[:, 0])
        (p,), kernel = rows.indices, self.kernel(*self.group(*rows.indices))
        self.all_inputs = self._first_inputs = self._inputs(readings)
        if self.fitted is None:
            first = None if points is None else points[: self.batches[0]]
            if first is not None and np.isfinite(first).all():
                self._first_inputs = self._given
            self.factored = self._write(self.first, self.first_count, first, self._first_inputs)
            earlier, own = self.factored.parts(self.coefficients.symbol, p)
            first_rows, rows = (
                Rows((Loop(p, S.One, self.first_count),)),
                Rows((Loop(p, self.first_count + 1, self.count),)),
            )
            arrays.normal(
                self.coefficients,
                first_rows,
                kernel.amplitude,
                kernel.positive,
                Effect(own, earlier, self.first),
            )
        if self.has_others:
            arrays.normal(self.coefficients, rows, kernel.amplitude, kernel.positive)
            self._write(self.values, self.count, points, self.all_inputs)

    def correlation(self, p: Expr, q: Expr) -> Expr:
        """Of two of the first points."""
        pairs = zip(self.group(p), self.group(q), strict=True)
        return Mul(*(Equal(*pair) for pair in pairs)) * self._within(self.group(p), self._first_inputs, p, q)

    def _within(self, group: tuple[Expr, ...], inputs: Symbol, p: Expr, q: Expr) -> Expr:
        gaps = [Element(inputs, p, d + 1) - Element(inputs, q, d + 1) for d in range(self.width)]
        return self.kernel(*group).correlation(gaps)

    def _inputs(self, readings: Readings) -> Symbol:
        shape, known = (
            (self.count, S(self.width)),
            None if self.points is None else self.points[:, -self.width :],
        )
        given = self._given = self.arrays.data("x", shape, known)
        if not readings.has_unknown_inputs and (known is None or np.isfinite(known).all()):
            return given
        arrays, inputs, rows = self.arrays, self.arrays.new("X", *shape, varies=True), over("pd", shape)
        if (
            isinstance(self.fitted, Dense)
            and self.fitted.all_inputs in self.fitted.arrays.model.evaluator.varying
        ):
            fitted = over("pd", (S(self.fitted.batches[-1]), shape[1]))
            copy = arrays.new("fitted", *(loop.high for loop in fitted.loops), varies=True)
            self.copies[self.fitted.all_inputs] = copy
            arrays.define(inputs, fitted, Element(copy, *fitted.indices))
            rows = Rows((Loop(rows.indices[0], fitted.loops[0].high + 1, self.count), rows.loops[1]))
        arrays.define(
            inputs, rows.where(Present(Element(given, *rows.indices))), Element(given, *rows.indices)
        )
        for step in readings.unknown_inputs(inputs):
            arrays.model.define(step)
        return inputs

    def _write(self, values: Symbol, count: Symbol, points: Floats | None, inputs: Symbol) -> Factored:
        arrays, groups, side = self.arrays, self.groups(), count
        table, ranks = (None, None) if points is None else self._by_group(points)
        if groups.loops:
            side = arrays.size("s", None if table is None else table.shape[1])
            by_rank = arrays.data("q", (*self.variable.shape, side), table, integer=True, positive=True)
            by_point = arrays.data("r", [count], ranks, integer=True, positive=True)

        def member(*at: Expr) -> Expr:
            return Element(by_rank, *at) if groups.loops else at[0]

        def rank(point: Expr) -> Expr:
            return Element(by_point, point) if groups.loops else point

        group = groups.indices
        rows = groups.within(*over("ab", (side, side)).loops)
        if points is not None and table is not None and self._are_alike(points, table):
            group, rows = (S.One,) * len(group), Rows(rows.loops[-2:])

        def element(a: Expr, b: Expr) -> Expr:
            return self._within(group, inputs, member(*group, a), member(*group, b)) + ROUNDING * Equal(a, b)

        factor = arrays.computed("L", rows, Cholesky.of(Array((side, side), element)).at(*rows.indices[-2:]))
        factored, rows = Factored(factor, len(rows.loops), side, self.group, rank, member), over("p", [count])
        arrays.define(values, rows, factored.times(self.coefficients.symbol, *rows.indices))
        return factored

    def _by_group(self, points: Floats) -> tuple[Floats, Floats]:
        """The points of each group, and the rank of each point in its group."""
        members = self._members(points)
        self._require_few(longest := max(map(len, members)))
        table, ranks = np.ones((len(members), longest)), np.empty(len(points))
        for row, own in zip(table, members, strict=True):
            row[: len(own)], ranks[own] = own + 1, np.arange(len(own)) + 1
        return table, ranks

    def _are_alike(self, points: Floats, members: Floats) -> bool:
        """Groups that have the same inputs and the same reach have the same factor."""
        groups = self.groups().indices
        kernel, inputs = self.kernel(*groups), points[members.astype(np.intp) - 1, -self.width :]
        differs = any(symbols_of(value) & set(groups) for value in (*kernel.reaches, *kernel.periods))
        return not differs and bool(np.all(inputs == inputs[0]))
