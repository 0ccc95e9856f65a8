"""What the names of a model mean, and whether shapes and labels agree."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
import sympy
from sympy import Expr, S, Symbol

from mhdsl.algebra.array import Array, Shape
from mhdsl.algebra.indexed import Element, new_index, symbols_of
from mhdsl.algebra.steps import Step
from mhdsl.data.dataset import Dataset, Label
from mhdsl.errors import DataError, Error, ModelError, Source, Span, did_you_mean
from mhdsl.evaluation.evaluator import Evaluator, NotSupplied
from mhdsl.model.checked import CheckedModel, Variable
from mhdsl.syntax import tree

Locals = Mapping[str, Array]  # loop indices, and the parameters of a function


@contextmanager
def located(span: Span | None) -> Iterator[None]:
    """Give a place to errors that have none."""
    try:
        yield
    except Error as error:
        if error.span is not None or span is None:
            raise
        raise type(error)(error.message, span, error.hint) from None


def show_shape(shape: Shape) -> str:
    return f"[{', '.join(map(str, shape))}]" if shape else "a scalar"


class Scope:
    def __init__(self, source: Source, dataset: Dataset | None) -> None:
        self.model = CheckedModel(source, dataset, Evaluator())
        self.dataset, self.evaluator, self.variables = dataset, self.model.evaluator, self.model.variables
        self.functions: dict[str, tree.Function] = {}
        self.names: set[str] = set()  # every name that some statement introduces
        self.continuous: set[Symbol] = set()  # parameters that are not whole numbers, and their dependants
        self.stated_labels: dict[str, tuple[Label, ...]] = {}
        self.work = 0  # nodes elaborated, which bounds the expansion of functions
        self.depth = 0  # of calls to the model's own functions
        self.reduction: Callable[[CheckedModel, Expr], Expr] = lambda _, same: same
        self._label_values: dict[str, Symbol] = {}

    def declare(self, variable: Variable, varies: bool = False) -> Variable:
        self.variables[variable.name] = variable
        self.evaluator.shapes[variable.symbol] = variable.shape
        if varies:
            self.evaluator.varying.add(variable.symbol)
        if variable.role == "parameter" and not variable.symbol.is_integer:
            self.continuous.add(variable.symbol)
        return variable

    def define(self, step: Step) -> None:
        self.model.definitions.append(step)
        self.evaluator.define(step)
        if not step.body.is_integer and not self.continuous.isdisjoint(symbols_of(step.body)):
            self.continuous.add(step.array)

    def is_data(self, name: str) -> bool:
        return self.dataset is not None and name in self.dataset.values

    def look_up(self, name: tree.Name, local: Locals) -> Array:
        if name.name in local:
            return local[name.name]
        if name.name in self.variables:
            return self.variables[name.name].array()
        if name.name in self.functions:
            raise ModelError(f"`{name.name}` is a function", name.span, f"call it: `{name.name}(...)`")
        if name.name in self.names:
            raise ModelError(f"`{name.name}` depends on itself", name.span, "a cycle cannot be sampled")
        hint = did_you_mean(name.name, [*self.names, *local, "pi", "inf"])
        if self.dataset and name.name.casefold() in {
            supplied.casefold() for supplied in self.dataset.supplied
        }:
            hint = f"the data has it; declare it in a `data` line, such as `data {name.name}[N]`"
        raise ModelError(
            f"`{name.name}` is not defined",
            name.span,
            hint or "declare it with `data`, `~` or `=`, or in a `for`",
        )

    def number(self, expression: Expr) -> int | None:
        """The value of a size, if it is known."""
        if expression.is_Integer:
            return int(expression)
        try:
            return self.evaluator.integer(expression)
        except NotSupplied:
            return None

    def same_length(self, first: Expr, second: Expr) -> bool:
        """False only if they are known to differ, or count different labels."""
        gap = first - second
        if gap.is_number:
            return bool(gap == 0)
        if self.labels(str(first)) and self.labels(str(second)):
            return self.labels(str(first)) == self.labels(str(second))
        return self.number(gap) in (0, None)

    def describe(self, shape: Shape) -> str:
        known = (self.number(length) for length in shape)
        lengths = (
            f"{s}" if n is None or s.is_Integer else f"{s} = {n}" for s, n in zip(shape, known, strict=True)
        )
        return f"shape [{', '.join(lengths)}]" if shape else "a single value"

    def common_shape(self, shapes: Sequence[tuple[Shape, Span]]) -> Shape:
        """The one shape among these that is not a scalar's."""
        arrays = [(shape, span) for shape, span in shapes if shape]
        for shape, span in arrays[1:]:
            first, first_span = arrays[0]
            if len(shape) != len(first) or not all(map(self.same_length, shape, first)):
                raise ModelError(
                    f"`{first_span.text}` has {self.describe(first)}, but `{span.text}` has {self.describe(shape)}",
                    span,
                    "only scalars broadcast; index by a grouping column, or write the statement with `for`",
                )
        return arrays[0][0] if arrays else ()

    def index_for(self, length: Expr, taken: Sequence[Symbol]) -> Symbol:
        """A new index with a name that a reader would expect, and that means nothing else."""
        used = self.names | {symbol.name for symbol in taken}
        natural = [str(length).lower()] if len(str(length)) == 1 and str(length) in "IJKTGS" else []
        return new_index(
            next((name for name in [*natural, *"ijklmnrsqvw"] if name not in used), f"i{len(taken)}")
        )

    def labels(self, size: str | None) -> tuple[Label, ...] | None:
        return (self.dataset.labels if self.dataset else self.stated_labels).get(size or "")

    def label_position(self, size: str | None, label: Label, span: Span) -> Expr:
        labels = self.labels(size)
        if labels is None and self.dataset is None and size is not None:
            return Symbol(f'"{label}"', integer=True)
        if labels is None:
            hint = "text can be compared with, or index by, a grouping column: `data arm[N] in J`"
            raise ModelError(f'there are no labels here to find "{label}" among', span, hint)
        if label not in labels:
            shown = ", ".join(map(str, labels[:10])) + (", ..." if len(labels) > 10 else "")
            hint = did_you_mean(str(label), map(str, labels)) or f"the labels are {shown}"
            raise DataError(f"{span.text} is not one of the labels of `{size}`", span, hint)
        return S(labels.index(label) + 1)

    def require_order(self, size: str | None, span: Span) -> None:
        if self.dataset and size in self.dataset.unordered:
            hint = f'state it in the `data` line: `in {size} = ["low", "mid", "high"]`'
            raise DataError(f"`{span.text}` is text with no stated order", span, hint)

    def as_numbers(self, values: Array, span: Span) -> Array:
        """In arithmetic a label stands for itself, not for its position."""
        size, labels = values.labelled or "", self.labels(values.labelled)
        if labels is None or labels == tuple(range(1, len(labels) + 1)):
            return Array(values.shape, values.at) if values.labelled else values
        if any(isinstance(label, str) for label in labels):
            hint = f'index by it, as in `a[{span.text}]`, or compare it: `{span.text} == "{labels[-1]}"`'
            raise DataError(f"`{span.text}` holds text labels, which are not numbers", span, hint)
        if size not in self._label_values:
            self._label_values[size] = sympy.Dummy(f"label_{size}", real=True)
            self.evaluator.values[self._label_values[size]] = np.array(labels, float)
        return values.map(lambda position: Element(self._label_values[size], position))

    def require_fixed(self, expression: Expr, what: str, span: Span) -> Expr:
        unknown = sorted(symbol.name for symbol in symbols_of(expression) & self.evaluator.varying)
        if unknown:
            hint = "use `where(condition, a, b)` for a choice that depends on parameters"
            raise ModelError(f"{what} must depend on data alone, but `{unknown[0]}` is unknown", span, hint)
        return expression
