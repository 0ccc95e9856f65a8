"""`Spline`: a cubic spline whose log prior is the penalty, -∫ f''(x)² dx / 2, over a variance.

Its basis makes the penalty a sum of squares, so the coefficients are independent. The basis is roughly one of
waves, which the data leaves roughly independent too. It takes no computed eigenvectors, whose signs would
differ between machines, so a saved fit means the same anywhere.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from sympy import Expr, S, oo

from mhdsl.errors import DataError, ModelError, Span, counted
from mhdsl.functions.logic import Floor
from mhdsl.functions.primitive import LessEqual
from mhdsl.ir.array import Array
from mhdsl.ir.evaluator import NotSupplied
from mhdsl.ir.grid import Grid
from mhdsl.ir.indexed import Element, Total, new_index
from mhdsl.ir.steps import Rows
from mhdsl.model.checked import CheckedModel, Variable
from mhdsl.model.points import Floats
from mhdsl.model.processes.base import over
from mhdsl.model.processes.basis import Expansion
from mhdsl.model.readings import Readings, UnknownFunction

FEWEST_KNOTS, MOST_KNOTS = 3, 1000


class Cubics(NamedTuple):
    """Several piecewise cubics. The first piece lies before the knots, and each other starts at one."""

    knots: Floats
    powers: Floats  # [piece, power, function], of the distance from the piece's origin
    period: float = np.inf

    @classmethod
    def through(cls, knots: Floats, values: Floats, bends: Floats, period: float = np.inf) -> Cubics:
        """Given the values and the second derivatives at the knots. The outer pieces are straight."""
        gaps, powers = np.diff(knots)[:, None], np.zeros((len(knots) + 1, 4, values.shape[1]))
        slopes = np.diff(values, axis=0) / gaps - gaps * (2 * bends[:-1] + bends[1:]) / 6
        powers[1:-1] = np.stack([values[:-1], slopes, bends[:-1] / 2, np.diff(bends, axis=0) / gaps / 6], 1)
        powers[0, :2] = values[0], slopes[0]
        powers[-1, :2] = values[-1], slopes[-1] + gaps[-1] * (bends[-2] + bends[-1]) / 2
        return cls(knots, powers, period)

    @property
    def origins(self) -> Floats:
        return np.concatenate([self.knots[:1], self.knots])

    def at(self, inputs: Floats) -> Floats:
        inputs = inputs % self.period if np.isfinite(self.period) else inputs
        pieces = np.searchsorted(self.knots, inputs, "right")
        distances = (inputs - self.origins[pieces])[:, None]
        return np.asarray(sum(self.powers[pieces, power] * distances**power for power in range(4)))

    def centred(self, inputs: Floats) -> Cubics:
        return self._replace(powers=self.powers - np.eye(4, 1) * self.at(inputs).mean(0))

    def scaled(self, inputs: Floats, variance: float) -> Cubics:
        """So that their squares add up to this, on average over the inputs."""
        return self._replace(powers=self.powers * np.sqrt(variance / (self.at(inputs) ** 2).sum(1).mean()))


def natural_basis(knots: Floats, inputs: Floats) -> Cubics:
    """A line, and then curves with no mean and no trend over the inputs. The line has half the variance."""
    gaps, inner = np.diff(knots), np.arange(1, len(knots) - 1)
    # The penalty is γᵀ M γ in the second derivatives γ at the inner knots. M γ is each change of slope.
    beside = np.diag(gaps[1:-1] / 6, 1)
    factor = np.linalg.cholesky(np.diag((gaps[:-1] + gaps[1:]) / 3) + beside + beside.T)
    waves = np.sin(np.pi * np.outer(inner, inner) / (len(knots) - 1))
    bends = np.pad(np.linalg.solve(factor.T, waves), ((1, 1), (0, 0)))
    slopes = np.pad(np.cumsum(factor @ waves, axis=0), ((1, 0), (0, 0)))
    values = np.pad(np.cumsum(gaps[:, None] * slopes, axis=0), ((1, 0), (0, 0)))
    curves = Cubics.through(knots, values, bends).centred(inputs)
    line = Cubics.through(knots, knots[:, None] - knots[0], np.zeros((len(knots), 1))).centred(inputs)
    trends = np.linalg.lstsq(line.at(inputs), curves.at(inputs))[0]
    curves = curves._replace(powers=curves.powers - line.powers * trends)
    return curves._replace(powers=np.dstack([part.scaled(inputs, 0.5).powers for part in (line, curves)]))


def cyclic_basis(count: int, period: float, inputs: Floats) -> Cubics:
    """At even knots, cosines and sines are the penalty's eigenvectors. The last knot is the first."""
    numbers = np.arange(1, count)
    angles = 2 * np.pi * ((numbers + 1) // 2) / count
    values = np.cos(np.outer(np.arange(count + 1), angles) - np.pi / 2 * (1 - numbers % 2))
    bends = -6 * (count / period) ** 2 * (1 - np.cos(angles)) / (2 + np.cos(angles)) * values
    roots = np.sqrt((2 + np.cos(angles)) * (bends[:-1] ** 2).sum(0))  # of each penalty, but for a constant
    knots = np.linspace(0, period, count + 1)
    return Cubics.through(knots, values / roots, bends / roots, period).centred(inputs).scaled(inputs, 1)


class Spline(Expansion):
    reads_anywhere = True

    def __init__(self, variable: Variable, span: Span, knots: Array, period: Expr) -> None:
        """`knots` is their number, or their places."""
        super().__init__(variable, span, 1)
        self._knots, self.period = knots, period
        self.cubics: Cubics | None = None  # without the data

    def prepare(self, model: CheckedModel, readings: Readings, fitted: UnknownFunction | None) -> None:
        super().prepare(model, readings, fitted)
        with suppress(NotSupplied):
            self.cubics = fitted.cubics if isinstance(fitted, Spline) else self._placed(model, readings)
        arrays, cubics = self.arrays, self.cubics
        self.pieces = arrays.size("pieces", cubics and len(cubics.powers))
        arrays.fill(self.count, cubics and cubics.powers.shape[2])
        self.origins = arrays.data("kappa", (self.pieces,), cubics and cubics.origins)
        self.powers = arrays.data("c", (self.pieces, S(4), self.count), cubics and cubics.powers)
        if self.period != oo and not self.period.is_number:
            self.period = arrays.data("period", (), cubics and cubics.period)

    def _placed(self, model: CheckedModel, readings: Readings) -> Cubics:
        name, inputs = self.variable.name, readings.fitted_inputs()[:, 0]
        period = float(model.evaluator.at(self.period, Grid()))
        if not period > 0:
            raise ModelError(
                f"the period of Spline must be positive, but it is {period:g}", hint="or leave it out"
            )
        knots = model.evaluator.operand(self._knots.operand(), Grid()) if self._knots.shape else None
        count = self._knots.at() if knots is None else S(len(knots))
        count = self.whole_number(count, "the number of knots", FEWEST_KNOTS, MOST_KNOTS)
        if knots is not None and not (np.all(np.diff(knots) > 0) and np.isfinite(knots).all()):
            raise ModelError(
                "the knots of Spline must be finite, and in increasing order", hint="or give their number"
            )
        if readings.has_unknown_inputs and not len(inputs):
            if knots is None and period == np.inf:
                message = f"the inputs of `{name}` depend on parameters, so they cannot place its knots"
                raise ModelError(message, hint="list them, as in `knots=[0, 1, 2, 3]`")
            inputs = np.arange(count) * period / count if knots is None else knots
        distinct = np.unique(inputs % period if period < np.inf else inputs)
        if len(distinct) < FEWEST_KNOTS:
            message = (
                f"`{name}` is fitted at {counted(len(distinct), 'distinct input')}, too few for a Spline"
            )
            raise DataError(
                message, hint=f"it needs {FEWEST_KNOTS}; use a slope, or an effect for each value"
            )
        if period < np.inf:
            return cyclic_basis(count, period, inputs)
        if knots is None:
            knots = np.quantile(distinct, np.linspace(0, 1, min(count, len(distinct))))
        return natural_basis(knots, inputs)

    def basis_at(self, inputs: Sequence[Expr], k: Expr) -> Expr:
        (x,), m = inputs, new_index("m")
        x = x if self.period == oo else x - self.period * Floor(x / self.period)
        piece = 1 + Total(LessEqual(Element(self.origins, m), x), m, 2, self.pieces)
        distance = x - Element(self.origins, piece)
        return sum(
            (Element(self.powers, piece, power + 1, k) * distance**power for power in range(4)), S.Zero
        )

    def shortened(self, body: Expr, points: Rows) -> Expr:
        (count,) = body.atoms(Total)
        piece = self.arrays.new("i", self.points, integer=True)
        self.arrays.define(piece, points, count + 1)
        return body.xreplace({count: Element(piece, *points.indices) - 1})

    def write(self, readings: Readings) -> None:
        groups = self.groups()
        (sd,) = self.arguments(*groups.indices)
        rows = groups.within(*over("k", [self.count]).loops)
        self.arrays.normal(self.coefficients, rows, sd, {"the sd of Spline": sd})
        self.tabulate(readings)
