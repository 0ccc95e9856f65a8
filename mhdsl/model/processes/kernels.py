"""The Matérn kernels, and their limit of infinite smoothness."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import sympy
from sympy import Abs, Add, Expr, Mul, Rational, S, exp, oo, pi, sqrt

from mhdsl.errors import Span
from mhdsl.functions.primitive import Less, Where
from mhdsl.model.checked import Variable
from mhdsl.model.processes.base import Process

SMOOTHNESSES = (S.Half, Rational(3, 2), Rational(5, 2), oo)
# Rounding can take this much from a correlation matrix's eigenvalues, so it is added back to the diagonal.
ROUNDING = S(2) ** -36


class Kernel(NamedTuple):
    """With a reach and a period for each input. An input that does not repeat has an infinite period."""

    smoothness: Expr
    amplitude: Expr
    reaches: tuple[Expr, ...]
    periods: tuple[Expr, ...]

    @property
    def positive(self) -> dict[str, Expr]:
        found = {"the amplitude of GaussianProcess": self.amplitude}
        for name, values in ("reach", self.reaches), ("period", self.periods):
            for d, value in enumerate(values, 1):
                which = f" for input {d}" if len(set(values)) > 1 else ""
                if value != oo or name == "reach":
                    found[f"the {name} of GaussianProcess{which}"] = value
        return found

    def distance(self, gaps: Sequence[Expr]) -> Expr:
        """Over the reach. A periodic input lies on a circle, and its distance is the chord."""
        pairs = zip(gaps, self.periods, strict=True)
        chords = [
            gap if period == oo else period / pi * sympy.sin(pi * gap / period) for gap, period in pairs
        ]
        if len(chords) == 1:
            return Abs(chords[0]) / self.reaches[0]
        if len(set(self.reaches)) == 1:
            return sqrt(Add(*(chord**2 for chord in chords))) / self.reaches[0]
        return sqrt(Add(*((chord / reach) ** 2 for chord, reach in zip(chords, self.reaches, strict=True))))

    def of_distance(self, distance: Expr) -> Expr:
        if self.smoothness == oo:
            return exp(-(distance**2) / 2)
        r = sqrt(2 * self.smoothness) * distance
        return Add(*[1, r, r**2 / 3][: int(self.smoothness + S.Half)]) * exp(-r)

    def correlation(self, gaps: Sequence[Expr]) -> Expr:
        distance = self.distance(gaps)
        if self.smoothness == oo or len(gaps) == 1:
            return self.of_distance(distance)
        return Where(Less(0, Add(*map(Abs, gaps))), self.of_distance(distance), 1)  # a root has no slope at 0

    def spectrum(self, frequencies: Sequence[Expr]) -> Expr:
        """The spectral density of the correlation."""
        nu, half = self.smoothness, S(len(frequencies)) / 2
        squared = Add(*((w * reach) ** 2 for w, reach in zip(frequencies, self.reaches, strict=True)))
        if nu == oo:
            return (2 * pi) ** half * Mul(*self.reaches) * exp(-squared / 2)
        constant = (4 * pi) ** half * sympy.gamma(nu + half) * (2 * nu) ** nu / sympy.gamma(nu)
        return constant * Mul(*self.reaches) * (2 * nu + squared) ** -(nu + half)


class GaussianProcess(Process):
    """Its arguments are the amplitude, and then the reaches, and then the periods."""

    def __init__(self, variable: Variable, span: Span, width: int, smoothness: Expr) -> None:
        super().__init__(variable, span, width)
        self.smoothness = smoothness

    def kernel(self, *group: Expr) -> Kernel:
        amplitude, *others = self.arguments(*group)
        return Kernel(self.smoothness, amplitude, tuple(others[: self.width]), tuple(others[self.width :]))
