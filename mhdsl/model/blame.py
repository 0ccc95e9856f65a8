"""Messages that name the data, the row and the value at fault."""

from __future__ import annotations

from contextlib import suppress
from typing import SupportsFloat

import numpy as np
from numpy.typing import ArrayLike
from sympy import Expr, Symbol

from mhdsl.data.dataset import element_name
from mhdsl.errors import DataError, Error, ModelError
from mhdsl.ir.evaluator import Evaluator, NotSupplied
from mhdsl.ir.grid import DRAW, Grid
from mhdsl.ir.indexed import Element, array_and_indices, is_read, parts_of, symbols_of
from mhdsl.ir.operations.record import Operation, Trouble
from mhdsl.ir.reads import visits
from mhdsl.ir.steps import Rows
from mhdsl.model.checked import CheckedModel, written_name
from mhdsl.model.distributions import Distribution, Named, Truncated

MOST_LISTED = 5


def show(value: SupportsFloat) -> str:
    return f"{float(value):.12g}"


def first_row(grid: Grid, wrong: ArrayLike) -> Grid:
    return grid.take(np.flatnonzero(grid.flat(wrong))[:1])


class Blame:
    def __init__(self, model: CheckedModel, evaluator: Evaluator) -> None:
        self.model, self.evaluator = model, evaluator
        self.gappy = {name for name, values in model.data.items() if np.isnan(values).any()}

    def kind(self, expression: Expr) -> type[Error]:
        reads_data = any(symbol.name in self.model.data for symbol in self.evaluator.ancestors(expression))
        return DataError if reads_data else ModelError

    def place(self, array: Symbol, index: tuple[int, ...]) -> str:
        name, dataset = written_name(array), self.model.dataset
        return (
            dataset.locate(name, index) if dataset and name in dataset.values else element_name(name, index)
        )

    def name(self, read: Expr, row: Grid) -> str:
        array, indices = array_and_indices(read)
        return self.place(array, tuple(int(np.ravel(self.evaluator.at(i, row))[0]) - 1 for i in indices))

    def value(self, expression: Expr, row: Grid) -> str:
        return show(np.ravel(self.evaluator.at(expression, row))[0])

    def where(self, expression: Expr, row: Grid) -> str:
        """ ", where x[3] is 0": the values that an expression reads at one row."""
        free, facts = symbols_of(expression), []
        arrays = {part.args[0] for part in parts_of(expression) if isinstance(part, Element)}
        reads = [part for part in parts_of(expression) if is_read(part) and part not in arrays]
        for read in (read for read in reads if read not in row.indices and symbols_of(read) <= free):
            with suppress(NotSupplied, KeyError, ValueError):
                facts.append(f"{self.name(read, row)} is {self.value(read, row)}")
        facts = facts or [f"{read.name} is {self.value(read, row)}" for read in reads if read in row.indices]
        return f", where {' and '.join(facts[:MOST_LISTED])}" if facts else ""

    def missing(self, read: Expr, grid: Grid, absent: ArrayLike) -> DataError:
        array = array_and_indices(read)[0]
        data = (s for s in self.evaluator.ancestors(read) if not s.is_Dummy and self.evaluator.is_fixed(s))
        source = next((symbol for symbol in data if symbol.name in self.gappy), array)
        gaps = np.isnan(self.evaluator.array(source))
        if source == array and self.evaluator.is_fixed(read) and gaps.ndim:
            positions = self.evaluator.positions(*array_and_indices(read), grid)
            positions, used = np.broadcast_arrays(positions, absent)
            gaps = gaps & np.isin(np.arange(gaps.size), positions[used]).reshape(gaps.shape)
        found = np.argwhere(gaps)
        listed = "; ".join(self.place(source, tuple(map(int, index))) for index in found[:MOST_LISTED])
        more = f"; and {len(found) - MOST_LISTED:,} more" if len(found) > MOST_LISTED else ""
        name, variable = source.name, self.model.variables.get(source.name)
        distribution = "Categorical(p)" if variable and variable.labelled else "Normal(m, s)"
        is_response = any(site.variable.symbol == source for site in self.model.likelihoods)
        left = element_name(name, tuple(map(int, found[0]))) if is_response and len(found) else name
        hint = f"remove those rows, or give it a distribution to be imputed from: `{left} ~ {distribution}`"
        return DataError(f"`{name}` is needed here, but is missing at {listed}{more}", hint=hint)

    def rounding(self, node: Operation, grid: Grid) -> Trouble | None:
        """Why rounding may make an operation fail here, although it is within its domain."""
        if np.any(self.evaluator.at(node.outside(), grid)):
            return None
        if node.failure:
            return node.failure if np.isnan(self.evaluator.at(node, grid)).any() else None
        first, rank = self.evaluator.operand(node.operands[0], grid), len(node.operands[0].shape)
        finite = first[np.isfinite(first).all(tuple(range(-rank, 0)))]
        return node.rounding(finite) if finite.size else None

    def check_operations(self, expression: Expr, rows: Rows) -> None:
        """As far as the data settles them."""
        evaluator = self.evaluator
        parts = visits(expression, evaluator.grid(rows), evaluator, symbols_of(expression))
        for node, grid, active, certain in parts:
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
        evaluator = self.evaluator
        for requirement in distribution.requirements():
            condition, message, value = requirement.condition, requirement.message, requirement.value
            if condition == 1 or not (evaluator.draws or evaluator.is_fixed(condition)):
                continue
            with suppress(NotSupplied):
                grid = Grid() if condition.is_Integer else evaluator.grid(rows.within(*requirement.loops))
                grid = grid.for_draws(evaluator.draws)
                wrong = evaluator.at(condition, grid) != 1
                if not (grid.size and np.any(wrong)):
                    continue
                row = first_row(grid, wrong)
                if value is not None and (value.is_number or row.indices.keys() - {DRAW} or not rows.loops):
                    message += f", but it is {self.value(value, row)}{self.where(value, row)}"
                if self.kind(condition) is DataError:
                    raise DataError(message, hint="correct or remove that row")
                raise ModelError(message, hint=requirement.hint or _usage(distribution))


def _usage(distribution: Distribution) -> str:
    named = distribution.find(Named)
    if not named or distribution.name == "Mixture":
        return "check the arguments and their order"
    usage = f"here it is `{named[0].name}({', '.join(name for name, _ in named[0].written)})`"
    return f"{usage}, with bounds `(low, high)`" if isinstance(distribution, Truncated) else usage
