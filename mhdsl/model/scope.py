"""What the names of a model mean, and whether shapes and labels agree."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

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


@contextmanager
def if_known(span: Span | None) -> Iterator[None]:
    """A check that is passed over if it needs data that is not there."""
    with located(span), suppress(NotSupplied):
        yield


class Scope:
    def __init__(self, source: Source, dataset: Dataset | None) -> None:
        self.model = CheckedModel(source, dataset, Evaluator())
        self.dataset, self.evaluator, self.variables = dataset, self.model.evaluator, self.model.variables
        self.functions: dict[str, tree.Function] = {}
        self.names: set[str] = set()  # every name that some statement introduces
        self.continuous: set[Symbol] = set()  # parameters that are not whole numbers, and their dependants
        self.labels = Labels(dataset, self.evaluator)
        self.written: dict[str, tree.Node] = {}  # the right side of each `name = ...`
        self.recorded: dict[str, Variable] = {}  # the data of each variable that is partly imputed
        self.diagonal: set[str] = set()  # those that are diagonal matrices
        self.lengths: Mapping[str, int] = {}  # that a fit has settled, such as `max(y)`, by how they print

    def declare(self, variable: Variable, varies: bool = False) -> Variable:
        if variable.role == "parameter" and not variable.symbol.is_integer:
            self.continuous.add(variable.symbol)
        return self.model.declare(variable, varies)

    def define(self, step: Step) -> None:
        self.model.define(step)
        if self.is_continuous(step.body):
            self.continuous.add(step.array)

    def is_continuous(self, expression: Expr) -> bool:
        """Whether it depends on parameters, and need not be a whole number."""
        return not (expression.is_integer or self.continuous.isdisjoint(symbols_of(expression)))

    def look_up(self, name: tree.Name, local: Locals) -> Array:
        if name.name in local:
            return local[name.name]
        if name.name in self.diagonal:
            matrix = self.variables[name.name].array()
            return Diagonal(Array(matrix.shape[:1], lambda k: matrix.at(k, k)))
        if name.name in self.variables and name.name not in self.model.functions:
            return self.variables[name.name].array()
        if name.name in self.functions or name.name in self.model.functions:
            raise ModelError(f"`{name.name}` is a function", name.span, f"call it: `{name.name}(...)`")
        if name.name in self.names:
            raise ModelError(f"`{name.name}` depends on itself", name.span, "a cycle cannot be sampled")
        raise ModelError(f"`{name.name}` is not defined", name.span, self._hint_for(name.name, local))

    def _hint_for(self, name: str, local: Locals) -> str:
        if self.dataset and name.casefold() in map(str.casefold, self.dataset.supplied):
            return f"the data has it; declare it in a `data` line, such as `data {name}[N]`"
        if any(name in (self.labels.of(size) or ()) for size in self.labels.sizes):
            return f'a label is written in quotes: `"{name}"`'
        if name.islower() and name.upper() in self.names:
            return f"if it is an index, end the line with `for {name} in 1:{name.upper()}`"
        if (whole := name.removesuffix("_imputed")) in self.names:
            return f"write `{whole}`, whose gaps hold the imputed values; `missing({whole})` marks them"
        close = did_you_mean(name, filter(str.isidentifier, [*self.names, *local, *tree.CONSTANTS]))
        return close or "declare it with `data`, `~` or `=`, or in a `for`"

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
        lengths = (
            f"{s}" if s.is_Integer or self.number(s) is None else f"{s} = {self.number(s)}" for s in shape
        )
        return f"has shape [{', '.join(lengths)}]" if shape else "is a single value"

    def common_shape(self, shapes: Sequence[tuple[Shape, Span]]) -> Shape:
        """The one shape among these that is not a scalar's."""
        arrays = [(shape, span) for shape, span in shapes if shape]
        if not arrays:
            return ()
        (first, left), *others = arrays
        for shape, span in others:
            if len(shape) == len(first) and all(map(self.same_length, shape, first)):
                continue
            message = f"`{left.text}` {self.describe(first)}, but `{span.text}` {self.describe(shape)}"
            hint = "only scalars broadcast; index by a grouping column, or write the statement with `for`"
            if list(map(self.number, shape)) == list(map(self.number, first)):
                hint = "file order is never taken for the order of labels: index by the column, or use `by`"
            raise ModelError(message, span, hint)
        return first

    def index_for(self, length: Expr, taken: Sequence[Symbol]) -> Symbol:
        """A new index with a name that a reader would expect, and that means nothing else."""
        natural = [str(length).lower()] if len(str(length)) == 1 and str(length) in "IJKTGS" else []
        used = {symbol.name for symbol in taken}
        free = (name for name in [*natural, *"ijklmnrsqvw"] if name not in used and name not in self.names)
        return new_index(next(free, f"i{len(taken)}"))

    def require_fixed(self, expression: Expr, what: str, span: Span, hint: str | None = None) -> None:
        if unknown := self.model.unknowns_in(expression):
            hint = hint or "use `where(condition, a, b)` for a choice that depends on parameters"
            raise ModelError(f"{what} must depend on data alone, but `{unknown[0]}` is unknown", span, hint)
