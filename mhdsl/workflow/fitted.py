"""What new data keeps from the data of a fit: its rows or not, and the reductions of its columns."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import fields, replace
from fractions import Fraction
from typing import Any

import numpy as np
import sympy
from sympy import Expr, S, Symbol

from mhdsl.data.dataset import Dataset
from mhdsl.functions.primitive import Equal, LessEqual, Where
from mhdsl.ir.indexed import Element, Reduction, parts_of, rewrite, symbols_of
from mhdsl.model.checked import CheckedModel, Variable
from mhdsl.syntax import tree


def sizes_in(lengths: Iterable[Expr]) -> set[str]:
    return {symbol.name for length in lengths for symbol in symbols_of(length)}


def padded(values: Any, shape: tuple[int, ...]) -> Any:
    """Cut, or filled out with NaN."""
    result = np.full(shape, np.nan)
    common = tuple(map(slice, np.minimum(shape, values.shape)))
    result[common] = values[common]
    return result


class Fitted:
    """A model on the data that it was fitted to, beside new data."""

    def __init__(self, model: CheckedModel, new: Dataset) -> None:
        assert model.dataset is not None
        self.model, self.old, self.new = model, model.dataset, new
        self.groups = {v.labelled for v in model.variables.values() if v.labelled} | self.old.labels.keys()
        self.resized = {size for size, count in self.old.sizes.items() if new.sizes[size] != count}
        self.rows = sizes_in(n for site in model.likelihoods for n in site.variable.shape[:1]) - self.groups
        # Sizes along which the new data is not the old, nor the old with more at its end.
        self.replaced = {size for size in self.resized if new.sizes[size] < self.old.sizes[size]}
        for name, old in self.old.values.items():
            now = padded(new.values[name], old.shape)
            if np.any(~np.isclose(now, old, 1e-9, 0) & ~np.isnan(now) & ~np.isnan(old)):
                self.replaced |= sizes_in(model.variables[name].shape)
        self.replaced -= self.groups
        self._copies: dict[Symbol, Symbol] = {}

    def statements(self, node: Any) -> Any:
        """A size that is used as a number, as in `t / T` or `sum(x) / N`, keeps its fitted value."""
        if isinstance(node, tuple):
            return tuple(map(self.statements, node))
        if isinstance(node, tree.Name) and node.name in self.resized:
            return tree.Number(node.span, Fraction(self.old.sizes[node.name]))
        if isinstance(node, tree.Function) and self.resized & {name.name for name in node.parameters}:
            return node
        if isinstance(node, tree.Index):
            return replace(node, base=self.statements(node.base))
        is_comparison = isinstance(node, tree.Binary) and node.operator != "^"
        if is_comparison or isinstance(node, tree.Data | tree.For) or not isinstance(node, tree.Node):
            return node
        return replace(node, **{f.name: self.statements(getattr(node, f.name)) for f in fields(node)})

    def reduction(self, model: CheckedModel, expression: Expr) -> Expr:
        """`mean(x)` over the fitted rows. One that is computed for each row stays as it is."""
        variables = {variable.symbol: variable for variable in model.variables.values()}
        reductions = [part for part in parts_of(expression) if isinstance(part, Reduction)]
        bound = {part.bound[0] for part in reductions}
        ends = [end for part in reductions for end in part.args[2:]]
        reads = [p for p in parts_of(expression) if isinstance(p, Element) and symbols_of(p) & bound]
        reads = [read for read in reads if read.args[0] in variables]
        arrays = [variables[read.args[0]] for read in reads]
        unknown = [variables[symbol] for symbol in symbols_of(expression) & model.evaluator.varying]
        over_groups = sizes_in(ends) <= self.groups and all(v.role == "parameter" for v in unknown)
        if (unknown and not over_groups) or self._is_row_wise(model, expression, reads, bound):
            return expression
        copies = {v.symbol: self._copy(model, v) for v in arrays if v not in unknown}
        if None in copies.values():
            return expression
        sizes = {s: S(self.old.sizes[s.name]) for s in variables if s.name in self.old.sizes}

        def fitted(part: Expr) -> Expr:
            if isinstance(part, Element) and symbols_of(part) & bound:
                return Element(copies.get(part.args[0], part.args[0]), *part.args[1:])
            return part

        seen = S.One  # `mean(x[i] for i in 1:N if g[i] == j)` has no fitted rows if j is a new group
        for sides in (part.args for part in parts_of(expression) if isinstance(part, Equal)):
            for column, other in sides, sides[::-1]:
                size = variables[column.args[0]].labelled if column in reads else None
                if size in self.resized and not symbols_of(other) & bound:
                    seen *= LessEqual(other, self.old.sizes[size])
        return Where(seen, rewrite(expression, fitted).xreplace(sizes), expression)

    def _is_row_wise(
        self, model: CheckedModel, expression: Expr, reads: list[Expr], bound: set[Symbol]
    ) -> bool:
        evaluator, moving = model.evaluator, self.rows | (self.resized - self.groups)
        free = symbols_of(expression) - evaluator.shapes.keys() - evaluator.values.keys()
        for array, *indices in (read.args for read in reads):
            for index, length in zip(indices, evaluator.shapes[array], strict=True):
                if sizes_in([length]) & moving and (
                    symbols_of(index) & free or not symbols_of(index) & bound
                ):
                    return True
        # An outer index may pick a column or a group. Used in any other way, it makes a running total.
        picks = [part for part in parts_of(expression) if part in reads or isinstance(part, Equal)]
        return bool(free & symbols_of(expression.xreplace({pick: sympy.Dummy(real=True) for pick in picks})))

    def _copy(self, model: CheckedModel, variable: Variable) -> Symbol | None:
        """An array of the new model that holds the fitted values."""
        if variable.symbol not in self._copies:
            old = self.model.variables.get(variable.name)
            if variable.name in self.old.values:
                values = self.old.values[variable.name]
            elif old is not None and self.model.evaluator.is_fixed(old.symbol):
                values = self.model.evaluator.array(old.symbol)
            else:
                return None
            copy = sympy.Dummy(f"fitted_{variable.name}", **variable.symbol.assumptions0)
            model.evaluator.values[copy], self._copies[variable.symbol] = values, copy
        return self._copies[variable.symbol]
