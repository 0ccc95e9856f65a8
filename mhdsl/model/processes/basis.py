"""A function that is a weighted sum of basis functions, which all its groups share."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np
from sympy import Expr, S

from mhdsl.ir.indexed import Element, Total, new_index
from mhdsl.ir.steps import Rows
from mhdsl.model.checked import CheckedModel
from mhdsl.model.processes.base import Process, over
from mhdsl.model.readings import Reading, Readings, UnknownFunction


class Expansion(Process):
    """The basis is a table at the inputs that are data, and is written out at any others."""

    def prepare(self, model: CheckedModel, readings: Readings, fitted: UnknownFunction | None) -> None:
        super().prepare(model, readings, fitted)
        arrays, table = self.arrays, readings.table
        self.count, self.points = arrays.size("K"), arrays.size("n", None if table is None else len(table))
        self.basis = arrays.new("B", self.points, self.count)
        self.coefficients = arrays.parameter("b", *self.variable.shape, self.count)

    @abstractmethod
    def basis_at(self, inputs: Sequence[Expr], k: Expr) -> Expr: ...

    def value(self, reading: Reading, readings: Readings) -> Expr:
        k = new_index("k")
        if all(map(readings.model.evaluator.is_fixed, reading.inputs)) and not readings.is_simulated(reading):
            basis = Element(self.basis, readings.place(reading), k)
        else:
            basis = self.basis_at(reading.inputs, k)
        return Total(basis * Element(self.coefficients.symbol, *reading.indices, k), k, 1, self.count)

    def tabulate(self, readings: Readings) -> None:
        table = None if readings.table is None else np.nan_to_num(readings.table[:, -self.width :])
        inputs = self.arrays.data("x", (self.points, S(self.width)), table)
        rows = over("pk", (self.points, self.count))
        p, k = rows.indices
        body = self.basis_at([Element(inputs, p, d + 1) for d in range(self.width)], k)
        self.arrays.define(self.basis, rows, self.shortened(body, Rows(rows.loops[:1])))

    def shortened(self, body: Expr, points: Rows) -> Expr:
        """With arrays for its parts that are the same for every basis function."""
        return body
