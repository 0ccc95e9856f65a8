"""`GaussianProcess(..., basis=m)`: a sum of waves, whose variances follow the kernel's spectrum.

The waves vanish at the edges of a box around the fitted inputs, as in the Hilbert-space method.
For a periodic input they are its Fourier series.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from sympy import Expr, Mul, S, cos, oo, pi, sin, sqrt

from mhdsl.errors import DataError, ModelError, Span
from mhdsl.functions.logic import Floor
from mhdsl.ir.evaluator import NotSupplied
from mhdsl.ir.grid import Grid
from mhdsl.ir.indexed import Element, Total, new_index
from mhdsl.model.checked import CheckedModel, Variable
from mhdsl.model.points import Floats
from mhdsl.model.processes.base import over
from mhdsl.model.processes.basis import Expansion
from mhdsl.model.processes.kernels import ROUNDING, GaussianProcess, Kernel
from mhdsl.model.readings import Readings, UnknownFunction

MOST_WAVES = 10_000
NARROWEST_BOX = 1.5  # times the range of the inputs


class Waves(GaussianProcess, Expansion):
    def __init__(self, variable: Variable, span: Span, width: int, smoothness: Expr, each: Expr) -> None:
        super().__init__(variable, span, width, smoothness)
        self.each = each  # how many waves there are along each input

    def waves_along_each(self) -> int:
        return self.whole_number(self.each, "the basis", 1, int(MOST_WAVES ** (1 / self.width) + 1e-9))

    def write(self, readings: Readings) -> None:
        groups, waves = self.groups(), over("k", [self.count])
        kernel = self.kernel(*groups.indices)
        sd = kernel.amplitude * sqrt(self.variance(kernel, *waves.indices) + ROUNDING)
        self.arrays.normal(self.coefficients, groups.within(*waves.loops), sd, kernel.positive)
        self.tabulate(readings)

    @abstractmethod
    def variance(self, kernel: Kernel, k: Expr) -> Expr:
        """Of the weight of a wave, for an amplitude of 1."""


class BoxWaves(Waves):
    boundary: Expr | None = None  # the width of the box, over the range of the fitted inputs
    box: Floats | None = None  # its low ends and its widths

    def prepare(self, model: CheckedModel, readings: Readings, fitted: UnknownFunction | None) -> None:
        super().prepare(model, readings, fitted)
        if readings.has_unknown_inputs:
            message = (
                f"an input of `{self.variable.name}` depends on parameters, so it could leave the basis's box"
            )
            raise ModelError(message, hint="leave out `basis=`")
        arrays, orders, inputs = self.arrays, None, S(self.width)
        with suppress(NotSupplied):
            each = self.waves_along_each()
            orders = np.indices([each] * self.width).reshape(self.width, -1).T + 1
            self.box = fitted.box if isinstance(fitted, BoxWaves) else self._box(model, readings, each)
            self._require_inside(readings)
        arrays.fill(self.count, None if orders is None else len(orders))
        self.orders = arrays.data("h", (self.count, inputs), orders, positive=True)
        low, widths = (None, None) if self.box is None else self.box
        self.low, self.widths = (
            arrays.data("a", [inputs], low),
            arrays.data("w", [inputs], widths, positive=True),
        )

    def _box(self, model: CheckedModel, readings: Readings, each: int) -> Floats:
        """It grows with the basis, so that the approximation improves at long reaches as well as short."""
        inputs, times = readings.fitted_inputs(), max(NARROWEST_BOX, np.sqrt(each) / 3)
        if self.boundary is not None:
            times = float(model.evaluator.at(self.boundary, Grid()))
        if not 1 < times < np.inf:
            raise ModelError(
                f"the boundary of GaussianProcess must be above 1, but it is {times:g}",
                hint="2 covers twice the range of the inputs",
            )
        if not len(inputs) or not np.all((ranges := np.ptp(inputs, axis=0)) > 0):
            message = f"an input of `{self.variable.name}` has no range to spread the basis over"
            raise DataError(message, hint="leave out `basis=`")
        box = np.stack([inputs.min(0) - (times - 1) * ranges / 2, times * ranges])
        # Shorter reaches need more waves, and longer ones feel the edges.
        limits = zip(box[1] / each * (1 if self.smoothness == oo else 2), (box[1] - ranges) / 3, strict=True)
        reaches = "; ".join(f"{low:.2g} to {high:.2g}" for low, high in limits)
        model.notes.append(f"The basis of `{self.variable.name}` suits a reach from about {reaches}.")
        return box

    def _require_inside(self, readings: Readings) -> None:
        assert readings.table is not None
        assert self.box is not None
        inputs, (low, widths) = readings.table[:, -self.width :], self.box
        for point, d in np.argwhere((inputs <= low) | (inputs >= low + widths))[:1]:
            box = f"its basis covers only {low[d]:.6g} to {low[d] + widths[d]:.6g}"
            message = f"`{self.variable.name}` is read at {inputs[point, d]:.6g}, but {box}"
            hint = "fit again without `basis=`, or widen it: `boundary=4` covers 4 times the fitted range"
            raise DataError(message, readings.spans[point], hint)

    def _frequencies(self, k: Expr) -> list[Expr]:
        return [pi * Element(self.orders, k, d + 1) / Element(self.widths, d + 1) for d in range(self.width)]

    def basis_at(self, inputs: Sequence[Expr], k: Expr) -> Expr:
        pairs = enumerate(zip(inputs, self._frequencies(k), strict=True), 1)
        return Mul(*(sin(frequency * (x - Element(self.low, d))) for d, (x, frequency) in pairs))

    def variance(self, kernel: Kernel, k: Expr) -> Expr:
        return kernel.spectrum(self._frequencies(k)) * Mul(
            *(2 / Element(self.widths, d + 1) for d in range(self.width))
        )


class PeriodicWaves(Waves):
    """A constant, and then a sine and a cosine for each harmonic."""

    period: Expr
    reads_anywhere = True

    def prepare(self, model: CheckedModel, readings: Readings, fitted: UnknownFunction | None) -> None:
        super().prepare(model, readings, fitted)
        with suppress(NotSupplied):
            self.arrays.fill(self.count, self.waves_along_each() // 2 * 2 + 1)
        self.period = self.arrays.new("period", positive=True)

    def write(self, readings: Readings) -> None:
        groups = self.groups()
        (period,) = self.kernel(*groups.indices).periods
        if period.has(*groups.indices):
            raise ModelError("with `basis=`, the groups must have one period", hint="leave out `basis=`")
        self.arrays.define(self.period, over("", ()), period)
        super().write(readings)

    def basis_at(self, inputs: Sequence[Expr], k: Expr) -> Expr:
        harmonic = Floor(k / 2)
        return sin(2 * pi * harmonic * inputs[0] / self.period + pi / 2 * (k - 2 * harmonic))

    def variance(self, kernel: Kernel, k: Expr) -> Expr:
        """The discrete Fourier transform, which makes the kernel exact at as many lags as there are waves."""
        lag, harmonic = new_index("l"), Floor(k / 2)
        term = kernel.correlation([lag * kernel.periods[0] / self.count]) * cos(
            2 * pi * harmonic * lag / self.count
        )
        return (2 - Floor(1 / k)) * Total(term, lag, 1, self.count) / self.count
