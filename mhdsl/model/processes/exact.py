"""An exact Gaussian process is known at a list of points, and each is drawn given those before it.

The points that the density reads come first, and are all that sampling needs. Any others follow them, so a
prediction only adds coefficients at the end of those that were fitted.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable

import numpy as np
from sympy import Expr, Symbol

from mhdsl.errors import Span
from mhdsl.ir.indexed import Element
from mhdsl.model.checked import CheckedModel, Variable
from mhdsl.model.points import Floats, Integers, distinct_rows
from mhdsl.model.processes.kernels import GaussianProcess, Kernel
from mhdsl.model.readings import Reading, Readings, UnknownFunction


class Exact(GaussianProcess):
    def __init__(self, variable: Variable, span: Span, width: int, smoothness: Expr) -> None:
        super().__init__(variable, span, width, smoothness)
        self.points: Floats | None = None  # the group, if there are groups, and the inputs; None without data
        self.batches: list[int] = []  # how many points there were, after each addition

    def prepare(self, model: CheckedModel, readings: Readings, fitted: UnknownFunction | None) -> None:
        super().prepare(model, readings, fitted)
        self.fitted = fitted if isinstance(fitted, Exact) else None
        self.count, self.first_count = self.arrays.size("m"), self.arrays.size("n")
        self.first = self.arrays.new("v", self.first_count, varies=True)  # its values at the first points
        self.values = self.arrays.new("V", self.count, varies=True)  # and at all of them
        self.has_others = self.fitted is not None

    def value(self, reading: Reading, readings: Readings) -> Expr:
        is_first = self.fitted is None and readings.is_sampled(reading)
        self.has_others |= not is_first
        return Element(self.first if is_first else self.values, readings.place(reading))

    def write(self, readings: Readings) -> None:
        if readings.table is not None:
            self._number(readings, self.identified(readings.table, self.kernel(*self.groups().indices)))
            self.arrays.fill(self.first_count, self.batches[0])
            self.arrays.fill(self.count, self.batches[-1])
        self.write_values(readings)

    def _number(self, readings: Readings, table: Floats) -> None:
        known = table[:0] if self.fitted is None or self.fitted.points is None else self.fitted.points
        distinct, places = distinct_rows(np.concatenate([known, table]))
        order, own = places[: len(known)], places[len(known) :]
        self.batches = list(self.fitted.batches) if self.fitted else []
        for batch in [own] if self.fitted else [own[readings.sampled], own]:
            new = np.setdiff1d(batch, order)
            order = np.concatenate([order, new[self.order(distinct[new])]])
            self.batches.append(len(order))
        self.points = distinct[order]
        readings.number(np.argsort(order)[own] + 1)

    def group_of(self, stem: str, count: Symbol, groups: Floats | None) -> Callable[[Expr], tuple[Expr, ...]]:
        """The index of the group, if there are groups, at each place of an array."""
        if not self.variable.shape:
            return lambda place: ()
        array = self.arrays.data(stem, [count], groups, integer=True, positive=True)
        return lambda place: (Element(array, place),)

    def identified(self, table: Floats, kernel: Kernel) -> Floats:
        """With one spelling for all the inputs at which the function must have one value."""
        return table

    def order(self, points: Floats) -> Integers:
        """In which to add some sorted points."""
        return np.arange(len(points))

    @abstractmethod
    def write_values(self, readings: Readings) -> None:
        """The coefficients, `first` and, if it `has_others`, `values`."""
