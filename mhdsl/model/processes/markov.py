"""A Matérn process of one input is a Markov chain, so its cost is in proportion to its points.

At smoothness s - 1/2, white noise passes through s filters in turn: y₀' = -y₀ + noise and yᵢ' = -yᵢ + yᵢ₋₁,
in units of reach / √(2s - 1). The process is the last. Over a gap u the state moves to A y + L z, with

    A[i, j] = e⁻ᵘ uⁱ⁻ʲ / (i - j)!        (L Lᵀ)[i, j] ∝ C(i + j, i) P(i + j + 1, 2u) / 2ⁱ⁺ʲ

where P is the incomplete gamma function. Nothing cancels in these, so they hold for nearly equal inputs too.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations_with_replacement
from math import comb, factorial

import numpy as np
from sympy import Add, Expr, Rational, S, Symbol, exp, sqrt

from mhdsl.errors import ModelError
from mhdsl.functions import Expm1
from mhdsl.functions.incomplete import LogGammaP
from mhdsl.functions.primitive import Less, Where
from mhdsl.ir.indexed import Element
from mhdsl.ir.steps import Loop, Rows
from mhdsl.model.points import Floats, Integers, distinct_rows
from mhdsl.model.processes.base import Arrays, over
from mhdsl.model.processes.dense import Dense
from mhdsl.model.processes.exact import Exact
from mhdsl.model.processes.kernels import Kernel
from mhdsl.model.readings import Readings, UnknownFunction

FAR = 100  # a gap over which the state forgets everything


class Move:
    """Over a gap for each row, in the filters' units."""

    def __init__(self, arrays: Arrays, rows: Rows, gap: Expr, size: int) -> None:
        def stored(stem: str, body: Expr) -> Expr:
            return Element(arrays.computed(stem, rows, body), *rows.indices)

        self.size, self.gap = size, (u := stored("u", gap))
        last = 2 * size - 1
        top = stored("P", exp(LogGammaP(last, 2 * u)) if size > 1 else -Expm1(-2 * u))
        self._shares = [
            top + exp(-2 * u) * Add(*((2 * u) ** n / factorial(n) for n in range(k + 1, last)))
            for k in range(last)
        ]
        self.factor: dict[tuple[int, int], Expr] = {}
        for j, i in combinations_with_replacement(range(size), 2):
            rest = self.covariance(i, j) - Add(*(self.factor[i, k] * self.factor[j, k] for k in range(j)))
            self.factor[i, j] = stored(f"L{i + 1}{j + 1}", sqrt(rest) if i == j else rest / self.factor[j, j])

    def covariance(self, i: int, j: int) -> Expr:
        """With the process at a variance of 1."""
        last = self.size - 1
        return Rational(comb(i + j, i) * 4**last, comb(2 * last, last) * 2 ** (i + j)) * self._shares[i + j]

    def transition(self, i: int, j: int) -> Expr:
        return exp(-self.gap) * self.gap ** (i - j) / factorial(i - j) if j <= i else S.Zero

    def carried(self, state: Sequence[Expr], i: int) -> Expr:
        return Add(*(self.transition(i, j) * state[j] for j in range(i + 1)))

    def noise(self, coefficients: Sequence[Expr], i: int) -> Expr:
        return Add(*(self.factor[i, j] * coefficients[j] for j in range(i + 1)))


class Markov(Exact):
    def suited(self, readings: Readings, fitted: UnknownFunction | None) -> UnknownFunction:
        """Inputs that depend on parameters have no order."""
        is_dense = readings.has_unknown_inputs if fitted is None else isinstance(fitted, Dense)
        return Dense(self.variable, self.span, self.width, self.smoothness) if is_dense else self

    def write_values(self, readings: Readings) -> None:
        if readings.has_unknown_inputs:
            message = f"`{self.variable.name}` was fitted as a Markov chain, so its inputs must be data"
            raise ModelError(message, hint="put this reading in the model, and fit it again")
        arrays, self.size = self.arrays, int(self.smoothness + S.Half)
        rows = over("p", [self.first_count])
        (p,), first = rows.indices, None if self.points is None else self.points[: self.batches[0]]
        before = None if first is None else np.arange(len(first)) - 1
        gap = Element(arrays.data("d", [self.first_count], self._gaps(first, before)), p)
        own, coefficients = self._coefficients("z", rows, first, self.size)
        move = Move(arrays, rows, self._scaled(gap, own), self.size)
        states = [*(arrays.new(f"y{i}", self.first_count) for i in range(1, self.size)), self.first]
        earlier = [Element(state, p - 1) for state in states]
        for i, state in enumerate(states):
            carried = Where(Less(0, gap), move.carried(earlier, i), 0)
            arrays.define(state, rows, carried + move.noise(coefficients, i))
        if self.has_others:
            self._write_others(states)

    def _coefficients(
        self, stem: str, rows: Rows, points: Floats | None, each: int
    ) -> tuple[Kernel, list[Expr]]:
        """The kernel at each of these points, and their coefficients."""
        ((p, _, count),) = rows.loops
        kernel = self.kernel(*self.group_of("g", count, None if points is None else points[:, 0])(p))
        variable = self.arrays.parameter(stem, count, S(each))
        self.arrays.normal(
            variable, rows.within(*over("k", [S(each)]).loops), kernel.amplitude, kernel.positive
        )
        return kernel, [Element(variable.symbol, p, k + 1) for k in range(each)]

    def _scaled(self, gap: Expr, kernel: Kernel) -> Expr:
        return Where(Less(0, gap), sqrt(2 * self.smoothness) * gap / kernel.reaches[0], FAR)

    def _gaps(self, points: Floats | None, neighbours: Integers | None) -> Floats | None:
        """From each point to the one at a place, or 0 if there is none there in its group."""
        if points is None or neighbours is None or self.points is None:
            return None
        others = self.points[neighbours]
        is_linked = (neighbours >= 0) & np.all(points[:, :-1] == others[:, :-1], axis=1)
        return np.where(is_linked, np.abs(points[:, -1] - others[:, -1]), 0)

    def _write_others(self, fitted: Sequence[Symbol]) -> None:
        """Each later point lies between two earlier ones, and is drawn given their states.

        The chain is run from the left one through the point to the right one. The point is then corrected by
        its regression on how far the chain missed the right one.
        """
        arrays, size, start = self.arrays, self.size, self.first_count
        states = [*(arrays.new(f"Y{i}", self.count) for i in range(1, size)), self.values]
        for state, known in zip(states, fitted, strict=True):
            rows = over("p", [start])
            arrays.define(state, rows, Element(known, *rows.indices))
        points = None if self.points is None else self.points[self.batches[0] :]
        if points is not None and not len(points):
            return
        rows = over("p", [self.count - start])
        (p,), neighbours, gaps = rows.indices, [], []
        own, coefficients = self._coefficients("w", rows, points, 2 * size)
        for stem, places in zip(("left", "right"), self._neighbours(), strict=True):
            numbers = None if places is None else np.maximum(places, 0) + 1
            place = Element(arrays.data(stem, [self.count - start], numbers, integer=True), p)
            neighbours.append([Element(state, place) for state in states])
            gaps.append(
                self._scaled(
                    Element(arrays.data("d", [self.count - start], self._gaps(points, places)), p), own
                )
            )
        there, on, across = (Move(arrays, rows, gap, size) for gap in (*gaps, sum(gaps)))

        def stored(stem: str, body: Expr) -> Expr:
            array = arrays.new(stem, self.count - start, varies=True)
            arrays.define(array, rows, body)
            return Element(array, p)

        free = [
            stored("a", there.carried(neighbours[0], i) + there.noise(coefficients, i)) for i in range(size)
        ]
        misses: list[Expr] = []  # whitened
        weights: list[list[Expr]] = []  # of each, in each element of the state
        for i in range(size):
            miss = neighbours[1][i] - on.carried(free, i) - on.noise(coefficients[size:], i)
            miss -= Add(*(across.factor[i, k] * misses[k] for k in range(i)))
            misses.append(stored("e", miss / across.factor[i, i]))
            shared = (on.carried([there.covariance(k, j) for k in range(size)], i) for j in range(size))
            earlier = (Add(*(across.factor[i, k] * weights[k][j] for k in range(i))) for j in range(size))
            weights.append(
                [stored("G", (a - b) / across.factor[i, i]) for a, b in zip(shared, earlier, strict=True)]
            )
        later = Rows((Loop(p, start + 1, self.count),))
        for j, state in enumerate(states):
            body = free[j] + Add(*(weights[i][j] * misses[i] for i in range(size)))
            arrays.define(state, later, body.xreplace({p: p - start}))

    def _neighbours(self) -> tuple[Integers | None, Integers | None]:
        """The places of the nearest earlier points on either side of each later one, or -1."""
        if self.points is None:
            return None, None
        lefts, rights = [], []
        for start, end in zip(self.batches, self.batches[1:], strict=False):
            ranks = distinct_rows(self.points[:end])[1]
            by_rank = np.append(np.argsort(ranks), -1)
            old = np.append(np.sort(ranks[:start]), -1)
            lefts.append(by_rank[ranks[start:] - 1])
            rights.append(by_rank[old[np.searchsorted(old[:-1], ranks[start:])]])
        return np.concatenate(lefts), np.concatenate(rights)
