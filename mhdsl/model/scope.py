"""What the names of a model mean, and whether shapes and labels agree."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from sympy import Expr, Symbol

from mhdsl.data.dataset import Dataset
from mhdsl.errors import Error, ModelError, Source, Span, did_you_mean
from mhdsl.ir.array import Array, Diagonal, Shape
from mhdsl.ir.evaluator import Evaluator, NotSupplied
from mhdsl.ir.indexed import new_index, symbols_of
from mhdsl.ir.steps import Step
from mhdsl.model.checked import CheckedModel, Variable
from mhdsl.model.labels import Labels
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


class Scope:
    def __init__(self, source: Source, dataset: Dataset | None) -> None:
        self.model = CheckedModel(source, dataset, Evaluator())
        self.dataset, self.evaluator, self.variables = dataset, self.model.evaluator, self.model.variables
        self.functions: dict[str, tree.Function] = {}
        self.names: set[str] = set()  # every name that some statement introduces
        self.continuous: set[Symbol] = set()  # parameters that are not whole numbers, and their dependants
        self.labels = Labels(dataset, self.evaluator)
        self.written: dict[str, tree.Node] = {}  # the right side of each `name = ...`
        self.diagonal: set[str] = set()  # those that are diagonal matrices
        self.lengths: Mapping[str, int] = {}  # that a fit has settled, such as `max(y)`, by how they print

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
        if name.name in self.diagonal:
            matrix = self.variables[name.name].array()
            return Diagonal(Array(matrix.shape[:1], lambda k: matrix.at(k, k)))
        if name.name in self.variables:
            return self.variables[name.name].array()
        if name.name in self.functions:
            raise ModelError(f"`{name.name}` is a function", name.span, f"call it: `{name.name}(...)`")
        if name.name in self.names:
            raise ModelError(f"`{name.name}` depends on itself", name.span, "a cycle cannot be sampled")
        hint = did_you_mean(name.name, [*self.names, *local, "pi", "inf"])
        if name.name.islower() and name.name.upper() in self.names:
            hint = f"if it is an index, end the line with `for {name.name} in 1:{name.name.upper()}`"
        if any(name.name in (self.labels.of(size) or ()) for size in self.labels.sizes):
            hint = f'a label is written in quotes: `"{name.name}"`'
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
        """False only if they are known to differ, or if one counts labels that the other size does not."""
        gap = first - second
        if gap.is_number:
            return bool(gap == 0)
        ours, theirs = self.labels.of(first), self.labels.of(second)
        plain = self.labels.are_positions(first) and self.labels.are_positions(second)
        if first.is_Symbol and second.is_Symbol and not plain:
            return ours == theirs
        return self.number(gap) in (0, None)

    def describe(self, shape: Shape) -> str:
        """What follows "`x` " in a message."""
        known = (self.number(length) for length in shape)
        lengths = (
            f"{s}" if n is None or s.is_Integer else f"{s} = {n}" for s, n in zip(shape, known, strict=True)
        )
        return f"has shape [{', '.join(lengths)}]" if shape else "is a single value"

    def common_shape(self, shapes: Sequence[tuple[Shape, Span]]) -> Shape:
        """The one shape among these that is not a scalar's."""
        arrays = [(shape, span) for shape, span in shapes if shape]
        for shape, span in arrays[1:]:
            first, first_span = arrays[0]
            if len(shape) != len(first) or not all(map(self.same_length, shape, first)):
                message = (
                    f"`{first_span.text}` {self.describe(first)}, but `{span.text}` {self.describe(shape)}"
                )
                hint = "only scalars broadcast; index by a grouping column, or write the statement with `for`"
                if len(shape) == len(first) and list(map(self.number, shape)) == list(
                    map(self.number, first)
                ):
                    hint = (
                        "file order is never taken for the order of labels: index by the column, or use `by`"
                    )
                raise ModelError(message, span, hint)
        return arrays[0][0] if arrays else ()

    def index_for(self, length: Expr, taken: Sequence[Symbol]) -> Symbol:
        """A new index with a name that a reader would expect, and that means nothing else."""
        natural = [str(length).lower()] if len(str(length)) == 1 and str(length) in "IJKTGS" else []
        used = {symbol.name for symbol in taken}
        free = (name for name in [*natural, *"ijklmnrsqvw"] if name not in used and name not in self.names)
        return new_index(next(free, f"i{len(taken)}"))

    def require_fixed(self, expression: Expr, what: str, span: Span, hint: str | None = None) -> Expr:
        unknown = sorted(symbol.name for symbol in symbols_of(expression) & self.evaluator.varying)
        if unknown:
            hint = hint or "use `where(condition, a, b)` for a choice that depends on parameters"
            raise ModelError(f"{what} must depend on data alone, but `{unknown[0]}` is unknown", span, hint)
        return expression
