"""A model whose names, shapes and supports are settled. Every statement is scalar, over rows."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sympy import Expr, S, Symbol

from mhdsl.data.dataset import Dataset
from mhdsl.errors import Source, Span
from mhdsl.ir.array import Array, Shape, tabulated
from mhdsl.ir.evaluator import Evaluator
from mhdsl.ir.indexed import Element, symbols_of
from mhdsl.ir.steps import Loop, Rows, Step
from mhdsl.model.distributions import Distribution, Interval, PointMass
from mhdsl.transforms.scalar import Transform
from mhdsl.transforms.structured import Structure

RECORDED = "_observed"  # ends the name of the data behind a variable that is partly imputed


def written_name(array: Symbol) -> str:
    return str(array.name.removesuffix(RECORDED) if array.is_Dummy else array.name)


@dataclass(frozen=True)
class Variable:
    symbol: Symbol
    shape: Shape
    role: Literal["data", "size", "parameter", "expression"]
    span: Span
    labelled: str | None = None  # for a grouping column, the size that it is `in`
    part_of: str | None = None  # what it helps to make up: a function, a field, or a parameter with a spike

    @property
    def name(self) -> str:
        return str(self.symbol.name)

    def array(self) -> Array:
        return Array(self.shape, lambda *at: Element(self.symbol, *at), self.labelled)


@dataclass(frozen=True)
class Censored:
    """Rows at which the value is known only to lie in an interval."""

    kind: str
    condition: Expr
    interval: Interval


class Effect(NamedTuple):
    """The model reads an element x only through `array`, which is slope × x + offset at the same place."""

    slope: Expr
    offset: Expr
    array: Symbol


@dataclass(frozen=True, eq=False)
class SampleSite:
    """A `~` statement."""

    span: Span
    variable: Variable
    indices: tuple[Expr, ...]  # of the variable, in the indices of `rows` and `event`
    rows: Rows
    # Over the elements of one multivariate value, or along the axis that `structure` ties together.
    event: tuple[Loop, ...]
    distribution: Distribution
    observed: bool
    support: Interval  # of each element; data may narrow a parameter's below its distribution's
    structure: Structure | None = None
    structure_normaliser: Expr = S.Zero  # for each row
    drops_constant: bool = False  # a constant factor of the normaliser has no closed form
    via: Transform | None = None
    censored: tuple[Censored, ...] = ()
    effect: Effect | None = None
    weight: Expr = S.One  # multiplies each row's log likelihood
    # Ends of an observation's support (0 or 1) that the coordinates of a parameter already respect.
    implied_ends: frozenset[int] = frozenset()

    @property
    def element(self) -> Expr:
        return Element(self.variable.symbol, *self.indices)

    @property
    def is_constrained(self) -> bool:
        """Whether the statement adds a structure that its distribution lacks."""
        return self.structure is not None and self.structure.name != self.distribution.structure

    @property
    def has_point_mass(self) -> bool:
        """Other than as one of the values of a whole number."""
        return not self.variable.symbol.is_integer and bool(self.distribution.find(PointMass))

    @property
    def element_rows(self) -> Rows:
        return self.rows.within(*self.event)

    @property
    def term_rows(self) -> Rows:
        """The rows at each of which the distribution gives one term."""
        return self.rows if self.distribution.shape else self.element_rows

    def along_event(self, expression: Expr) -> Array:
        return tabulated(expression, self.event)

    @property
    def subject(self) -> Array | Expr:
        """What the distribution is the distribution of."""
        return self.along_event(self.element) if self.distribution.shape else self.element

    @property
    def uncensored(self) -> Expr:
        return 1 - sum((part.condition for part in self.censored), S.Zero)

    @property
    def parts(self) -> tuple[Censored, ...]:
        """What is known at every row: where it is not censored, both ends are the value."""
        return Censored("exact", self.uncensored, (self.element, self.element)), *self.censored


@dataclass(frozen=True, eq=False)
class Factor:
    span: Span
    rows: Rows
    body: Expr


@dataclass(frozen=True, eq=False)
class Proposal:
    """The distribution of an element's proposed value, written in the current values."""

    span: Span
    variable: Variable
    indices: tuple[Expr, ...]
    rows: Rows
    distribution: Distribution


class Function(Protocol):
    """A name that stands for a function. `model.readings` has the rest."""

    variable: Variable
    copies: dict[Symbol, Symbol]
    is_in_order: bool


@dataclass
class CheckedModel:
    source: Source
    dataset: Dataset | None
    evaluator: Evaluator  # knows the data, and the steps of every `=`
    variables: dict[str, Variable] = field(default_factory=dict)
    definitions: list[Step] = field(default_factory=list)
    sites: list[SampleSite] = field(default_factory=list)
    factors: list[Factor] = field(default_factory=list)
    proposals: list[Proposal] = field(default_factory=list)
    functions: dict[str, Function] = field(default_factory=dict)
    borders: dict[str, NDArray[np.intp]] = field(default_factory=dict)  # of each ICAR; none without the data
    notes: list[str] = field(default_factory=list)
    # Each piece of text with its value, inner ones first, so that a message can quote the model.
    phrases: list[tuple[Span, Array]] = field(default_factory=list)

    @property
    def data(self) -> dict[str, NDArray[np.float64]]:
        return self.dataset.values if self.dataset else {}

    @property
    def priors(self) -> list[SampleSite]:
        return [site for site in self.sites if not site.observed]

    @property
    def likelihoods(self) -> list[SampleSite]:
        return [site for site in self.sites if site.observed]

    def declare(self, variable: Variable, varies: bool = False) -> Variable:
        self.variables[variable.name] = variable
        self.evaluator.shapes[variable.symbol] = variable.shape
        if varies:
            self.evaluator.varying.add(variable.symbol)
        return variable

    def helper(self, name: str, *shape: Expr, varies: bool = False, **facts: bool) -> Symbol:
        """A new array that the model does not name, and that a fit does not show."""
        taken = {*self.variables, *(symbol.name for symbol in self.evaluator.shapes)}
        while name in taken:
            name += "_"
        symbol = Symbol(name, real=True, **facts)
        self.evaluator.shapes[symbol] = shape
        if varies:
            self.evaluator.varying.add(symbol)
        return symbol

    def is_process(self, name: str | None) -> bool:
        """Whether it is a function or an ICAR."""
        return name in self.functions or name in self.borders

    def known_as(self, name: str) -> str:
        """The coefficients of a function go by its name."""
        whole = self.variables[name].part_of
        return whole if whole and self.is_process(whole) else name

    def is_helper(self, array: Symbol) -> bool:
        return array.name not in self.variables

    def constant(self, name: str, values: ArrayLike, **facts: bool) -> Symbol:
        """A helper with these values."""
        symbol = self.helper(name, *map(S, np.shape(values)), **facts)
        self.fill(symbol, values)
        return symbol

    def fill(self, helper: Symbol, values: ArrayLike) -> None:
        self.evaluator.values[helper] = np.asarray(values, float)

    def define(self, step: Step) -> None:
        self.definitions.append(step)
        self.evaluator.define(step)

    def unknowns_in(self, expression: Expr) -> list[str]:
        return sorted(symbol.name for symbol in symbols_of(expression) & self.evaluator.varying)

    def without_responses(self) -> CheckedModel:
        """The observed values, and all that is computed from them, are unknown."""
        responses = {site.variable.symbol for site in self.likelihoods}
        return replace(self, evaluator=self.evaluator.forgetting(responses))
