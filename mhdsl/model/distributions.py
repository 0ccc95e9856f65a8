"""A distribution with its arguments, at one row of a statement."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import TYPE_CHECKING

import sympy
from sympy import Expr, S, Symbol, log, oo

from mhdsl.distributions.base import Family
from mhdsl.distributions.bounded import Circular
from mhdsl.distributions.categorical import SIMPLEX
from mhdsl.distributions.interval import log_mass
from mhdsl.functions import LogAddExp
from mhdsl.functions.logic import Larger, Smaller, between
from mhdsl.functions.primitive import Equal, Less, Where
from mhdsl.ir.array import Array, Shape, over
from mhdsl.ir.requirement import Requirement
from mhdsl.model.distribution_base import REAL_LINE, Distribution, Interval, Value, intersect, whole_numbers
from mhdsl.model.requirements import requirements_of

if TYPE_CHECKING:
    from mhdsl.transforms.joint import JointChange
    from mhdsl.transforms.monotone import Change

__all__ = [
    "REAL_LINE", "Changed", "Custom", "Distribution", "Interval", "JointPart", "Mixture", "Named",
    "PointMass", "Truncated", "intersect", "whole_numbers",
]  # fmt: skip


def _is_finite(log_density: Expr) -> bool:
    return not log_density.has(S.NaN, S.ComplexInfinity, oo, -oo)


@dataclass(frozen=True, eq=False)
class Named(Distribution):
    family: Family
    arguments: tuple[Value, ...]  # in the distribution's own convention
    written: tuple[tuple[str, Value], ...]  # under the names that the user chose
    shape: Shape = ()
    wraps: bool = False

    def __post_init__(self) -> None:
        for fact in ("name", "discrete", "structure"):
            object.__setattr__(self, fact, getattr(self.family, fact))

    @cached_property
    def support(self) -> Interval:
        low, high = REAL_LINE if self.wraps else self.family.support(*self.arguments)
        return S(low), S(high)

    def at_any_angle(self) -> Distribution:
        return replace(self, wraps=True) if isinstance(self.family, Circular) else self

    @cached_property
    def inputs(self) -> tuple[Expr, ...]:
        return tuple(value.operand() if isinstance(value, Array) else value for _, value in self.written)

    def log_kernel(self, x: Value) -> Expr:
        return self.family.log_density(x, *self.arguments)

    def log_mass(self, low: Expr, high: Expr) -> Expr:
        if self.family.log_cdf is None:
            return super().log_mass(low, high)
        return log_mass(self.family, self.arguments, low, high)

    def includes_edge(self, side: int) -> bool:
        edge = self.support[side]
        if self.discrete or self.shape or edge.is_infinite:
            return self.discrete
        return _is_finite(self.log_kernel(edge))

    def requirements(self) -> list[Requirement]:
        found = []
        for argument, (name, value) in zip(self.family.arguments, self.written, strict=True):
            found += requirements_of(value, argument.domain, f"the {name} of {self.name}", name == "cholesky")
        low, high = self.support
        if low.is_finite and high.is_finite:
            message = f"the upper end of {self.name} must be above its lower end"
            found.append(Requirement(self.has_room(low, high), None, message))
        if self.structure == "covariance":
            df, message = self.arguments[0], f"the df of {self.name} must exceed its size less 1"
            found.append(Requirement(Less(self.shape[0] - 1, df), df, message))
        return found


@dataclass(frozen=True, eq=False)
class Custom(Distribution):
    """`Flat`, `Density` and `LogDensity`."""

    name: str
    expression: Expr  # the log density
    subject: Expr | None = None  # the element that it is written in
    shape: Shape = ()  # of the array that one expression is the joint density of
    normalised = False

    @property
    def inputs(self) -> tuple[Expr, ...]:
        return (self.expression if self.shape else self.log_kernel(sympy.Dummy(real=True)),)

    def log_kernel(self, x: Value) -> Expr:
        return self.expression if self.subject is None else self.expression.xreplace({self.subject: x})


@dataclass(frozen=True, eq=False)
class PointMass(Distribution):
    atom: Expr
    name = "PointMass"
    discrete = True

    @property
    def support(self) -> Interval:
        return self.atom, self.atom

    @property
    def inputs(self) -> tuple[Expr, ...]:
        return (self.atom,)

    def contains(self, x: Expr) -> Expr:
        return Equal(x, self.atom)

    def log_kernel(self, x: Value) -> Expr:
        return S.Zero

    def log_mass(self, low: Expr, high: Expr) -> Expr:
        return Where(between(self.atom, low, high, closed=True), 0, -oo)

    def log_above(self, x: Expr) -> Expr:
        return Where(Less(x, self.atom), 0, -oo)


class Wrapper(Distribution):
    """A distribution made from one other."""

    inner: Distribution

    def __post_init__(self) -> None:
        for fact in ("name", "discrete", "normalised", "shape", "structure"):
            object.__setattr__(self, fact, getattr(self.inner, fact))

    @property
    def parts(self) -> tuple[Distribution, ...]:
        return (self.inner,)


@dataclass(frozen=True, eq=False)
class Truncated(Wrapper):
    inner: Distribution
    bounds: Interval
    restricted: bool = False  # leave the normaliser out

    @cached_property
    def support(self) -> Interval:
        return intersect(self.inner.support, whole_numbers(self.bounds) if self.discrete else self.bounds)

    @property
    def inputs(self) -> tuple[Expr, ...]:
        return self.bounds

    @cached_property
    def log_normaliser(self) -> Expr:
        if self.restricted or self.shape or not self.normalised or self.support == self.inner.support:
            return self.inner.log_normaliser
        return self.inner.log_normaliser - self.inner.log_mass(*self.support)

    def log_kernel(self, x: Value) -> Expr:
        return self.inner.log_kernel(x)

    def log_mass(self, low: Expr, high: Expr) -> Expr:
        low, high = intersect(self.support, (low, high))
        mass = self.inner.log_mass(low, high) + self.log_normaliser - self.inner.log_normaliser
        return Where(Less(high, low), -oo, mass)

    def includes_edge(self, side: int) -> bool:
        return self.support[side] != self.inner.support[side] or self.inner.includes_edge(side)

    def contains(self, x: Expr) -> Expr:
        return self.inner.contains(x) * between(x, *self.bounds, closed=True)

    def requirements(self) -> list[Requirement]:
        message = f"the bounds must leave {self.name} some support"
        return [*super().requirements(), Requirement(self.has_room(*self.support), None, message)]


@dataclass(frozen=True, eq=False)
class Changed(Wrapper):
    """The distribution of a variable, given the distribution of a one-to-one expression of it."""

    inner: Distribution
    expression: Expr
    variable: Symbol
    change: Change

    @property
    def support(self) -> Interval:
        return self.change.support

    @property
    def inputs(self) -> tuple[Expr, ...]:
        return (self.expression,)

    @property
    def log_normaliser(self) -> Expr:
        return self.inner.log_normaliser

    def mapped(self, x: Expr) -> Expr:
        return self.expression.xreplace({self.variable: x})

    def log_slope(self, x: Expr) -> Expr:
        return self.change.log_slope.xreplace({self.variable: x})

    def log_kernel(self, x: Value) -> Expr:
        if self.shape:
            return self.inner.log_kernel(x.map(self.mapped)) + over(x.shape[0], x.map(self.log_slope).at)
        return self.inner.log_kernel(self.mapped(x)) + self.log_slope(x)

    def includes_edge(self, side: int) -> bool:
        edge = self.support[side]
        return bool(edge.is_finite) and not self.shape and _is_finite(self.log_kernel(edge))

    def log_mass(self, low: Expr, high: Expr) -> Expr:
        (first, last), (least, most) = self.support, self.change.image
        inside = high if low.is_infinite else low
        rising = Less(0, self.expression.diff(self.variable).xreplace({self.variable: inside}))

        def image(end: Expr, edge: Expr, limit: Expr) -> Expr:
            return limit if end.is_infinite or end == edge else self.mapped(end)

        upwards = self.inner.log_mass(image(low, first, least), image(high, last, most))
        return Where(rising, upwards, self.inner.log_mass(image(high, last, least), image(low, first, most)))


@dataclass(frozen=True, eq=False)
class Mixture(Distribution):
    weights: Array
    components: tuple[Distribution, ...]
    name = "Mixture"

    def __post_init__(self) -> None:
        object.__setattr__(self, "discrete", all(c.discrete for c in self.components))
        object.__setattr__(self, "normalised", all(c.normalised for c in self.components))
        object.__setattr__(self, "shape", self.components[0].shape)
        object.__setattr__(self, "structure", self.components[0].structure)

    @property
    def parts(self) -> tuple[Distribution, ...]:
        return self.components

    @cached_property
    def inputs(self) -> tuple[Expr, ...]:
        return tuple(self.weights.at(S(k + 1)) for k in range(len(self.components)))

    @cached_property
    def support(self) -> Interval:
        lows, highs = zip(*(component.support for component in self.components), strict=True)
        return reduce(Smaller, lows), reduce(Larger, highs)

    def includes_edge(self, side: int) -> bool:
        return any(c.includes_edge(side) or c.support[side] != self.support[side] for c in self.components)

    def contains(self, x: Expr) -> Expr:
        return Less(0, sympy.Add(*(component.contains(x) for component in self.components)))

    def at_any_angle(self) -> Distribution:
        return replace(self, components=tuple(component.at_any_angle() for component in self.components))

    def _blend(self, logs: list[Expr]) -> Expr:
        return reduce(LogAddExp, (log(w) + value for w, value in zip(self.inputs, logs, strict=True)))

    def log_kernel(self, x: Value) -> Expr:
        supports = {(c.support, c.discrete, c.includes_edge(0), c.includes_edge(1)) for c in self.components}
        alike = len(supports) == 1
        logs = [c.log_density(x) if alike else c.log_density_anywhere(x) for c in self.components]
        atoms = [component.contains(x) for component in self.components if component.discrete and not alike]
        if atoms:  # beside a probability, a density counts for nothing
            on_atom = Less(0, sympy.Add(*atoms))
            pairs = zip(self.components, logs, strict=True)
            logs = [value if c.discrete else Where(on_atom, -oo, value) for c, value in pairs]
        return self._blend(logs)

    def log_mass(self, low: Expr, high: Expr) -> Expr:
        return self._blend([component.log_mass(low, high) for component in self.components])

    def log_above(self, x: Expr) -> Expr:
        return self._blend([component.log_above(x) for component in self.components])

    def requirements(self) -> list[Requirement]:
        return requirements_of(self.weights, SIMPLEX, "the weights of Mixture") + super().requirements()


@dataclass(frozen=True, eq=False)
class JointPart(Distribution):
    """One variable of `(f(a, b), g(a, b)) ~ (F, G)`. The first carries the density of them all."""

    position: int
    variables: tuple[Symbol, ...]  # what the expressions are written in
    elements: tuple[Expr, ...]  # what those stand for
    expressions: tuple[Expr, ...]
    distributions: tuple[Distribution, ...]
    change: JointChange
    name = "joint"

    @property
    def parts(self) -> tuple[Distribution, ...]:
        return self.distributions

    @property
    def inputs(self) -> tuple[Expr, ...]:
        return self.expressions

    @property
    def support(self) -> Interval:
        return self.change.supports[self.position]

    def log_kernel(self, x: Value) -> Expr:
        if self.position:
            return S.Zero
        pairs = zip(self.distributions, self.expressions, strict=True)
        densities = (distribution.log_density_anywhere(value) for distribution, value in pairs)
        total = sympy.Add(*densities, self.change.log_determinant)
        return total.xreplace(dict(zip(self.variables, (x, *self.elements[1:]), strict=True)))

    def requirements(self) -> list[Requirement]:
        return [] if self.position else super().requirements()
