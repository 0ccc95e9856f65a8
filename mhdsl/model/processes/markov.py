"""A Matérn process of one input is a Markov chain, so its cost is in proportion to its points.

Each point's state is drawn given those of the nearest earlier points on either side. A process that can be
integrated out runs from left to right, which is cheapest. One that is sampled goes from coarse to fine, by
halving: the data then bears on few coefficients, and each of those can be centred.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np
from sympy import Add, Expr, Matrix, S, Symbol, sqrt, zeros

from mhdsl.errors import ModelError
from mhdsl.functions.primitive import Less, Where
from mhdsl.ir.affine import AffineForms, NotAffine
from mhdsl.ir.evaluator import NotSupplied
from mhdsl.ir.indexed import Element, is_read
from mhdsl.ir.steps import Loop, Rows
from mhdsl.model.checked import CheckedModel, Effect
from mhdsl.model.points import Floats, Integers, distinct_rows
from mhdsl.model.processes.base import over
from mhdsl.model.processes.dense import MOST_POINTS, Dense
from mhdsl.model.processes.exact import Exact
from mhdsl.model.processes.filters import Filters, Link
from mhdsl.model.readings import Readings, UnknownFunction

FAR = 100  # a gap over which the state forgets everything
SIDES = "left", "right"


class Markov(Exact):
    def suited(self, readings: Mapping[str, Readings], fitted: UnknownFunction | None) -> UnknownFunction:
        """Inputs that depend on parameters have no order."""
        is_dense = isinstance(fitted, Dense)
        if fitted is None:
            is_dense = readings[self.variable.name].has_unknown_inputs or self._shares_a_factor(readings)
        return Dense(self.variable, self.span, self.width, self.smoothness) if is_dense else self

    def _shares_a_factor(self, readings: Mapping[str, Readings]) -> bool:
        """Added to a dense process of its own size under normal noise, it is integrated out at no cost."""
        model, own = readings[self.variable.name].model, readings[self.variable.name].sampled.sum()
        dense = (f for f in model.functions.values() if isinstance(f, Dense) and not f.is_periodic)
        large = {
            f.variable.symbol
            for f in dense
            if not f.variable.shape
            and 0 < own <= min(2 * readings[f.variable.name].sampled.sum(), MOST_POINTS)
        }
        normal = (site for site in model.likelihoods if site.distribution.name in ("Normal", "LogNormal"))
        reads = (model.evaluator.ancestors(site.distribution.dependencies) for site in normal)
        return any(self.variable.symbol in read and not large.isdisjoint(read) for read in reads)

    def write(self, readings: Readings) -> None:
        if readings.has_unknown_inputs:
            message = f"`{self.variable.name}` was fitted as a Markov chain, so its inputs must be data"
            raise ModelError(message, hint="put this reading in the model, and fit it again")
        if isinstance(self.fitted, Markov):
            self.is_in_order = self.fitted.is_in_order
        else:
            self.is_in_order = _is_gaussian_in(self.arrays.model, self.first)
        super().write(readings)

    def order(self, points: Floats) -> Integers:
        """In halving, those come first whose ranks hold the highest power of 2."""
        ranks = np.arange(1, len(points) + 1)
        return ranks - 1 if self.is_in_order else np.argsort(-(ranks & -ranks), kind="stable")

    def write_values(self, readings: Readings) -> None:
        arrays, start, size = self.arrays, self.first_count, int(self.smoothness + S.Half)
        neighbours = None if self.points is None else _neighbours(self.points)
        first = [*(arrays.new(f"y{i}", start, varies=True) for i in range(1, size)), self.first]
        self._write(first, S.Zero, start, neighbours, is_bridge=not self.is_in_order)
        if not self.has_others:
            return
        states = [*(arrays.new(f"Y{i}", self.count, varies=True) for i in range(1, size)), self.values]
        for state, known in zip(states, first, strict=True):
            rows = over("p", [start])
            arrays.define(state, rows, Element(known, *rows.indices))
        if self.points is None or len(self.points) > self.batches[0]:
            self._write(states, start, self.count, neighbours, is_bridge=True)

    def _write(
        self, states: Sequence[Symbol], start: Expr, end: Symbol, neighbours: Integers | None, is_bridge: bool
    ) -> None:
        """The coefficients and the states of the points after `start`, up to `end`."""
        arrays, count, sides = self.arrays, end - start, SIDES if is_bridge else SIDES[:1]
        rows, points, gaps = over("p", [count]), None, None
        if self.points is not None and neighbours is not None:
            own = slice(*(arrays.model.evaluator.integer(place) for place in (start, end)))
            points, neighbours = self.points[own], neighbours[own, : len(sides)]
            gaps = np.where(neighbours < 0, 0, np.abs(points[:, -1:] - self.points[neighbours, -1]))
        (p,), mean = rows.indices, zeros(len(states), 1)
        link = self._link(count, p, points, gaps, len(sides))
        for column, (side, weights) in enumerate(zip(sides, link.weights, strict=True)):
            places = None if neighbours is None else neighbours[:, column] + 1
            place = Element(arrays.data(side, [count], places, integer=True), p)
            known = Matrix([Element(state, place if is_bridge else p - 1) for state in states])
            mean += (weights * known).applyfunc(lambda part, place=place: Where(Less(0, place), part, 0))
        kernel = self.kernel(*self.group_of("g", count, None if points is None else points[:, 0])(p))
        stem, later = "z" if start == 0 else "w", Rows((Loop(p, start + 1, end),))
        variables = [arrays.parameter(f"{stem}{k + 1}", count) for k in range(len(states))]
        noise = [Element(variable.symbol, p) for variable in variables]
        for k, (state, variable) in enumerate(zip(states, variables, strict=True)):
            slope, effect = link.spread[k, k], None
            offset = mean[k] + Add(*(link.spread[k, j] * z for j, z in enumerate(noise) if j != k))
            if is_bridge and start == 0:
                offset = Element(arrays.computed(f"m{k + 1}", rows, offset), p)
                effect = Effect(slope, offset, state)
            arrays.normal(variable, rows, kernel.amplitude, kernel.positive, effect)
            arrays.define(state, later, (offset + slope * noise[k]).xreplace({p: p - start}))

    def _link(self, count: Expr, p: Expr, points: Floats | None, gaps: Floats | None, sides: int) -> Link:
        """At point p. It is worked out once for each kind: the points of a group that have the same gaps."""
        arrays, table, numbers = self.arrays, None, None
        if points is not None and gaps is not None:
            table, numbers = _kinds(np.column_stack([points[:, :-1], gaps]))
        kinds = arrays.size("kinds", None if table is None else len(table))
        rows, kind = over("k", [kinds]), arrays.data("kind", [count], numbers, integer=True, positive=True)
        (k,), lengths = (
            rows.indices,
            arrays.data("d", [kinds, S(sides)], None if table is None else table[:, -sides:]),
        )
        (reach,) = self.kernel(*self.group_of("j", kinds, None if table is None else table[:, 0])(k)).reaches
        scaled = [
            Where(Less(0, gap), sqrt(2 * self.smoothness) * gap / reach, FAR)
            for gap in (Element(lengths, k, side + 1) for side in range(sides))
        ]

        def store(stem: str, body: Expr) -> Expr:
            return body if is_read(body) else Element(arrays.computed(stem, rows, body), k)

        filters = Filters(int(self.smoothness + S.Half), store)
        weights, spread = filters.onward(*scaled) if sides == 1 else filters.bridge(*scaled)
        at_point = {k: Element(kind, p)}
        return Link(tuple(matrix.xreplace(at_point) for matrix in weights), spread.xreplace(at_point))


def _kinds(rows: Floats) -> tuple[Floats, Integers]:
    """The distinct rows, and each row's number among them. They are read in the order of memory."""
    distinct, places = distinct_rows(rows)
    order = np.argsort(np.unique(places, return_index=True)[1])
    return distinct[order], np.argsort(order)[places] + 1


def _neighbours(points: Floats) -> Integers:
    """For each point, the nearest earlier ones of its group on its left and on its right, or -1."""
    found, by_input = np.full((len(points), 2), -1), np.argsort(distinct_rows(points)[1]).tolist()
    for side, sweep in enumerate([by_input, by_input[::-1]]):
        passed = [-1]
        for point in sweep:
            while passed[-1] > point:
                passed.pop()
            found[point, side] = passed[-1]
            passed.append(point)
    return np.where(np.all(points[found, :-1] == points[:, None, :-1], axis=2), found, -1)


def _is_gaussian_in(model: CheckedModel, values: Symbol) -> bool:
    """Whether only normal observations read the values, and their means are linear in them."""
    evaluator = model.evaluator.branch()
    sites = [s for s in model.sites if values in evaluator.ancestors(s.distribution.dependencies)]
    factors = [factor for factor in model.factors if values in evaluator.ancestors(factor.body)]
    if factors or not all(site.observed and not site.censored for site in sites):
        return False
    read = {array for site in sites for array in evaluator.ancestors(site.distribution.dependencies)}
    forms = AffineForms(evaluator, {array for array in read if values in evaluator.ancestors(array)})
    evaluator.shapes.update(dict.fromkeys(forms.arrays, ()))  # they are not known yet, and do not matter
    steps = [step for step in model.definitions if step.array in forms.arrays]
    with suppress(NotAffine, NotSupplied):
        for site in sites:
            for square in forms.squares(site.distribution.log_kernel(site.subject), site.term_rows)[0]:
                forms.affine(square.base, square.rows)
        for step in steps:
            forms.affine(step.body, step.rows)
        return True
    return False
