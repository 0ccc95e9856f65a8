"""Messages that name the data, the row and the value at fault."""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
from sympy import Expr, Symbol

from mhdsl.errors import DataError, Error, ModelError
from mhdsl.ir.evaluator import Evaluator, NotSupplied
from mhdsl.ir.graphs import components
from mhdsl.ir.grid import DRAW, Grid
from mhdsl.ir.indexed import Element, array_and_indices, parts_of, symbols_of
from mhdsl.ir.operations.record import Operation, Trouble
from mhdsl.ir.reads import visits
from mhdsl.ir.steps import Rows, Step
from mhdsl.model.checked import CheckedModel
from mhdsl.model.distributions import Distribution, Named, Truncated

MOST_LISTED = 5


def show(value: Any) -> str:
    return f"{float(value):.12g}"


def first_row(grid: Grid, wrong: Any) -> Grid:
    return grid.take(np.flatnonzero(grid.flat(wrong))[:1])


class Blame:
    def __init__(self, model: CheckedModel, evaluator: Evaluator) -> None:
        self.model, self.evaluator = model, evaluator
        values = model.dataset.values if model.dataset else {}
        self._gappy = {name for name in values if np.isnan(values[name]).any()}
        self.has_gaps = bool(self._gappy)
        self._visited: dict[Step, Any] = {}

    def _inputs(self, array: Symbol) -> list[Symbol]:
        read = {symbol for step in self.evaluator.steps.get(array, ()) for symbol in symbols_of(step.body)}
        return sorted(read, key=Symbol.sort_key)

    def _ancestors(self, expression: Expr) -> list[Symbol]:
        roots = sorted(symbols_of(expression), key=Symbol.sort_key)
        return [symbol for group in components(roots, self._inputs) for symbol in group]

    def gaps_under(self, expression: Expr) -> list[Symbol]:
        """The data with missing values that an expression is computed from."""
        ancestors = self._ancestors(expression) if self._gappy else []
        return [
            s
            for s in ancestors
            if s.name in self._gappy and not s.is_Dummy and s not in self.evaluator.varying
        ]

    @cached_property
    def recursive(self) -> set[Symbol]:
        groups = components(self.evaluator.steps, self._inputs)
        return {
            array for group in groups for array in group if len(group) > 1 or array in self._inputs(array)
        }

    def first_visit(self, step: Step, rows: Any) -> bool:
        """Whether any of these rows of a step has yet to be checked."""
        before = self._visited.get(step, np.False_)
        self._visited[step] = before | rows
        return bool(np.any(rows & ~before))

    def kind(self, expression: Expr) -> type[Error]:
        data = self.model.dataset.values if self.model.dataset else {}
        return DataError if any(symbol.name in data for symbol in self._ancestors(expression)) else ModelError

    def place(self, array: Symbol, index: tuple[int, ...]) -> str:
        name, dataset = (
            array.name.removesuffix("_observed") if array.is_Dummy else array.name,
            self.model.dataset,
        )
        if dataset is not None and name in dataset.values:
            return dataset.locate(name, index)
        return f"{name}[{', '.join(str(i + 1) for i in index)}]" if index else str(name)

    def name(self, read: Expr, row: Grid) -> str:
        array, indices = array_and_indices(read)
        return self.place(array, tuple(int(np.ravel(self.evaluator.at(i, row))[0]) - 1 for i in indices))

    def value(self, expression: Expr, row: Grid) -> str:
        return show(np.ravel(self.evaluator.at(expression, row))[0])

    def where(self, expression: Expr, row: Grid) -> str:
        """ ", where x[3] is 0": the values that an expression reads at one row."""
        free, facts = symbols_of(expression), []
        arrays = {part.args[0] for part in parts_of(expression) if isinstance(part, Element)}
        reads = [
            p for p in parts_of(expression) if (isinstance(p, Element) or p.is_Symbol) and p not in arrays
        ]
        for read in (read for read in reads if read not in row.indices and symbols_of(read) <= free):
            with suppress(NotSupplied, KeyError, ValueError):
                facts.append(f"{self.name(read, row)} is {self.value(read, row)}")
        facts = facts or [f"{read.name} is {self.value(read, row)}" for read in reads if read in row.indices]
        return f", where {' and '.join(facts[:MOST_LISTED])}" if facts else ""

    def missing(self, read: Expr, grid: Grid, absent: Any) -> DataError:
        array = array_and_indices(read)[0]
        source = next(iter(self.gaps_under(read)), array)
        gaps = np.isnan(self.evaluator.array(source))
        if source == array and self.evaluator.is_fixed(read) and gaps.ndim:
            positions, used = np.broadcast_arrays(
                self.evaluator.positions(*array_and_indices(read), grid), absent
            )
            gaps = gaps & np.isin(np.arange(gaps.size), positions[used]).reshape(gaps.shape)
        found = np.argwhere(gaps)
        listed = "; ".join(self.place(source, tuple(map(int, index))) for index in found[:MOST_LISTED])
        more = f"; and {len(found) - MOST_LISTED:,} more" if len(found) > MOST_LISTED else ""
        name, variable = source.name, self.model.variables.get(source.name)
        distribution = "Categorical(p)" if variable and variable.labelled else "Normal(m, s)"
        hint = f"remove those rows, or give it a distribution to be imputed from: `{name} ~ {distribution}`"
        return DataError(f"`{name}` is needed here, but is missing at {listed}{more}", hint=hint)

    def rounding(self, node: Operation, grid: Grid) -> Trouble | None:
        """Why rounding may make an operation fail here, although it is within its domain."""
        if np.any(self.evaluator.at(node.outside(), grid)):
            return None
        first, rank = self.evaluator.operand(node.operands[0], grid), len(node.operands[0].shape)
        finite = first[np.isfinite(first).all(tuple(range(-rank, 0)))]
        return node.rounding(finite) if finite.size else None

    def check_operations(self, expression: Expr, rows: Rows) -> None:
        """As far as the data settles them."""
        evaluator = self.evaluator
        for node, grid, active, certain in visits(
            expression, evaluator.grid(rows), evaluator, symbols_of(expression)
        ):
            if not (isinstance(node, Operation) and certain and evaluator.is_fixed(node.outside())):
                continue
            if evaluator.is_fixed(node) and not np.any(active & np.isnan(evaluator.at(node, grid))):
                continue
            if np.any(active & (evaluator.at(node.outside(), grid) > 0)):
                raise self.kind(node)(f"`{node.called}` takes {node.domain}")
            if evaluator.is_fixed(node) and (trouble := self.rounding(node, grid)):
                raise self.kind(node)(trouble.cause, hint=trouble.cure)

    def check_requirements(self, distribution: Distribution, rows: Rows) -> None:
        """Those that data settles; and all of them, if the evaluator holds a draw."""
        for requirement in distribution.requirements():
            if requirement.condition == 1 or not (
                self.evaluator.draws or self.evaluator.is_fixed(requirement.condition)
            ):
                continue
            with suppress(NotSupplied):
                grid = (
                    Grid()
                    if requirement.condition.is_Integer
                    else self.evaluator.grid(rows.within(*requirement.loops))
                )
                grid = grid.for_draws(self.evaluator.draws)
                wrong = self.evaluator.at(requirement.condition, grid) != 1
                if grid.size and np.any(wrong):
                    row, message, value = first_row(grid, wrong), requirement.message, requirement.value
                    if value is not None and (
                        value.is_number or row.indices.keys() - {DRAW} or not rows.loops
                    ):
                        message += f", but it is {self.value(value, row)}{self.where(value, row)}"
                    kind = self.kind(requirement.condition)
                    raise kind(
                        message,
                        hint="correct or remove that row" if kind is DataError else _usage(distribution),
                    )


def _usage(distribution: Distribution) -> str:
    family = next((part for part in distribution.nested() if isinstance(part, Named)), None)
    if family is None or distribution.name == "Mixture":
        return "check the arguments and their order"
    names = ", ".join(name for name, _ in family.written)
    return f"here it is `{family.name}({names})`" + ", with bounds `(low, high)`" * isinstance(
        distribution, Truncated
    )
