"""What the priors on functions share: the checks of a call, their coefficients, and their unnamed arrays."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace

from numpy.typing import ArrayLike
from sympy import Expr, S, Symbol

from mhdsl.distributions import REGISTRY
from mhdsl.distributions.base import POSITIVE
from mhdsl.errors import ModelError, Span, counted
from mhdsl.ir.array import Array
from mhdsl.ir.grid import Grid
from mhdsl.ir.indexed import new_index
from mhdsl.ir.requirement import Requirement
from mhdsl.ir.steps import Loop, Rows, Step
from mhdsl.model.checked import CheckedModel, Effect, SampleSite, Variable
from mhdsl.model.distributions import REAL_LINE, Named
from mhdsl.model.expressions import Elaborator
from mhdsl.model.readings import Readings, UnknownFunction
from mhdsl.model.requirements import requirements_of
from mhdsl.model.scope import Locals
from mhdsl.syntax import tree


@dataclass(frozen=True, eq=False)
class Coefficients(Named):
    """Their distribution answers for the arguments of the prior that they stand for."""

    positive: tuple[tuple[str, Expr], ...] = ()  # each argument, with what a message calls it

    def requirements(self) -> list[Requirement]:
        found = (need for what, value in self.positive for need in requirements_of(value, POSITIVE, what))
        return [replace(need, hint="check the arguments and their order") for need in found]


def over(letters: str, shape: Sequence[Expr]) -> Rows:
    """Rows that cover an array, with an index named by each letter."""
    return Rows(tuple(Loop(new_index(name), S.One, n) for name, n in zip(letters, shape, strict=True)))


class Arrays:
    """Adds unnamed arrays to a model, for one statement. Each is called by a stem and its name."""

    def __init__(self, model: CheckedModel, name: str, span: Span) -> None:
        self.model, self.name, self.span = model, name, span

    def new(self, stem: str, *shape: Expr, **facts: bool) -> Symbol:
        return self.model.helper(f"{stem}_{self.name}", *shape, **facts)

    def data(self, stem: str, shape: Sequence[Expr], values: ArrayLike | None, **facts: bool) -> Symbol:
        """Without the model's data it has no values."""
        symbol = self.new(stem, *shape, **facts)
        self.fill(symbol, values)
        return symbol

    def size(self, stem: str, value: int | None = None) -> Symbol:
        return self.data(stem, (), value, integer=True, positive=True)

    def fill(self, array: Symbol, values: ArrayLike | None) -> None:
        if values is not None:
            self.model.fill(array, values)

    def computed(self, stem: str, rows: Rows, body: Expr) -> Symbol:
        symbol = self.new(stem, *(loop.high for loop in rows.loops))
        self.define(symbol, rows, body)
        return symbol

    def define(self, array: Symbol, rows: Rows, body: Expr) -> None:
        if not self.model.evaluator.is_fixed(body):
            self.model.evaluator.varying.add(array)
        self.model.define(Step(array, rows.indices, rows, body, self.span))

    def parameter(self, stem: str, *shape: Expr) -> Variable:
        variable = Variable(self.new(stem, *shape), shape, "parameter", self.span, part_of=self.name)
        return self.model.declare(variable, varies=True)

    def normal(
        self,
        variable: Variable,
        rows: Rows,
        sd: Expr,
        positive: dict[str, Expr],
        effect: Effect | None = None,
    ) -> None:
        written = (("mean", S.Zero), ("sd", sd))
        prior = Coefficients(REGISTRY["Normal"], (S.Zero, sd), written, positive=tuple(positive.items()))
        self.model.sites.append(
            SampleSite(self.span, variable, rows.indices, rows, (), prior, False, REAL_LINE, effect=effect)
        )


class Process(UnknownFunction):
    """A function with a Gaussian prior: one, or one for each group."""

    arrays: Arrays
    reads_anywhere = False  # whether it can be read at inputs that are not known beforehand

    def __init__(self, variable: Variable, span: Span, width: int) -> None:
        super().__init__(variable)
        self.span, self.width = span, width  # of its statement; and its number of inputs

    def read(self, elaborator: Elaborator, node: tree.Call, local: Locals) -> Array:
        name = self.variable.name
        if len(node.arguments) != self.width:
            message = f"`{name}` is read with {counted(self.width, 'input')} elsewhere"
            raise ModelError(
                f"{message}, but here with {len(node.arguments)}",
                node.span,
                "give each set of inputs its own function",
            )
        if self.variable.shape and not node.indices and elaborator.value(node.arguments[0], local).shape:
            hint = f"say which, as in `{name}[group]({', '.join(x.span.text for x in node.arguments)})`"
            raise ModelError(f"`{name}` is a function for each group", node.span, hint)
        return super().read(elaborator, node, local)

    def prepare(self, model: CheckedModel, readings: Readings, fitted: UnknownFunction | None) -> None:
        self.arrays = Arrays(model, self.variable.name, self.span)
        for call in () if self.reads_anywhere else readings.calls.values():
            if readings.is_simulated(call.reading):
                message = f"an input of `{self.variable.name}` is a response, so it cannot be simulated"
                raise ModelError(message, call.span, "a Spline can be")

    def whole_number(self, setting: Expr, what: str, fewest: int, most: int) -> int:
        value = float(self.arrays.model.evaluator.at(setting, Grid()))
        if not (value.is_integer() and fewest <= value <= most):
            message = f"{what} must be a whole number from {fewest} to {most:,}, but it is {value:g}"
            raise ModelError(message, self.span, "20 is usual")
        return int(value)

    def lower(
        self, model: CheckedModel, readings: Readings, steps: Sequence[Step], fitted: UnknownFunction | None
    ) -> None:
        (self._step,), self.arrays.model = steps, model
        self.write(readings)

    @abstractmethod
    def write(self, readings: Readings) -> None:
        """Add the coefficients' prior, and the steps."""

    def arguments(self, *group: Expr) -> tuple[Expr, ...]:
        return tuple(self._step.body.xreplace(dict(zip(self._step.indices, group, strict=True))).args)

    def groups(self) -> Rows:
        return over("j"[: len(self.variable.shape)], self.variable.shape)
