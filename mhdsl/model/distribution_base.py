"""What every distribution offers: its support, its density, and the probability of an interval."""

from __future__ import annotations

from typing import TypeAlias, TypeVar

import sympy
from sympy import Expr, S, oo

from mhdsl.errors import ModelError
from mhdsl.functions.logic import Floor, Larger, Smaller, between
from mhdsl.functions.primitive import Equal, Less, Where
from mhdsl.ir.array import Array, Shape
from mhdsl.ir.requirement import Requirement

Interval = tuple[Expr, Expr]
REAL_LINE: Interval = (-oo, oo)
Value: TypeAlias = "Expr | Array"
Kind = TypeVar("Kind", bound="Distribution")


def intersect(first: Interval, second: Interval) -> Interval:
    return Larger(first[0], second[0]), Smaller(first[1], second[1])


def whole_numbers(interval: Interval) -> Interval:
    def rounded(end: Expr, sign: int) -> Expr:
        """Within each branch, since SymPy takes a floor to be finite."""
        if isinstance(end, Where | Larger | Smaller):
            return end.func(*end.args[:-2], *(rounded(branch, sign) for branch in end.args[-2:]))
        return sign * Floor(sign * end)

    return rounded(interval[0], -1), rounded(interval[1], 1)


class Distribution:
    """The value `x` is an expression, or an Array if the distribution has a shape."""

    name: str
    discrete = False
    normalised = True  # false for a density that is taken as given
    shape: Shape = ()
    structure: str | None = None

    @property
    def support(self) -> Interval:
        return REAL_LINE

    @property
    def parts(self) -> tuple[Distribution, ...]:
        """The distributions that this one is built from."""
        return ()

    @property
    def inputs(self) -> tuple[Expr, ...]:
        """Everything that the distribution depends on, but for its parts."""
        return ()

    @property
    def log_normaliser(self) -> Expr:
        """What truncation adds to the log density."""
        return S.Zero

    def log_kernel(self, x: Value) -> Expr:
        """The log density before truncation, for x in the support."""
        raise NotImplementedError

    def log_density(self, x: Value) -> Expr:
        return self.log_kernel(x) + self.log_normaliser

    def log_mass(self, low: Expr, high: Expr) -> Expr:
        """The log probability of an interval; for whole numbers, with its ends."""
        raise ModelError(f"{self.name} has no distribution function", hint="use a named distribution")

    def log_above(self, x: Expr) -> Expr:
        """log P(X > x)."""
        return self.log_mass(Floor(x) + 1 if self.discrete else x, oo)

    def at_any_angle(self) -> Distribution:
        """For a value that is given, not drawn: an angle may then lie in any turn."""
        return self

    def has_room(self, low: Expr, high: Expr) -> Expr:
        """Whether an interval holds any values; one of whole numbers includes its ends."""
        return Less(low, high + 1 if self.discrete else high)

    def includes_edge(self, side: int) -> bool:
        """Whether the density can be positive and finite at the lower (0) or upper (1) end of the support."""
        return True

    def above_low(self, x: Expr) -> Expr:
        return between(x, self.support[0], oo, self.includes_edge(0))

    def below_high(self, x: Expr) -> Expr:
        return between(x, -oo, self.support[1], self.includes_edge(1))

    def contains(self, x: Expr) -> Expr:
        return self.above_low(x) * self.below_high(x) * (Equal(Floor(x), x) if self.discrete else 1)

    def log_density_anywhere(self, x: Value) -> Expr:
        return self.log_density(x) if self.shape else Where(self.contains(x), self.log_density(x), -oo)

    def requirements(self) -> list[Requirement]:
        return [requirement for part in self.parts for requirement in part.requirements()]

    def nested(self) -> list[Distribution]:
        return [self, *(distribution for part in self.parts for distribution in part.nested())]

    def find(self, kind: type[Kind]) -> list[Kind]:
        """Those of one kind, among this distribution and all that it is built from."""
        return [distribution for distribution in self.nested() if isinstance(distribution, kind)]

    @property
    def dependencies(self) -> Expr:
        return sympy.Tuple(*(value for distribution in self.nested() for value in distribution.inputs))
