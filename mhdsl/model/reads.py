"""Whether what a statement reads is there: indices are within their arrays, and the data is not missing."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import sympy
from sympy import Expr, Symbol

from mhdsl.ir.graphs import components
from mhdsl.ir.indexed import Choose, Element, array_and_indices, parts_of, symbols_of
from mhdsl.ir.operations import Operation
from mhdsl.ir.reads import Read, reads, visits
from mhdsl.ir.steps import Rows, Step
from mhdsl.model.blame import Blame, first_row
from mhdsl.model.checked import CheckedModel
from mhdsl.model.indices import Ranges, check_index

NEVER = 1e9  # stands in for the end of an unbounded count


class ReadChecker:
    def __init__(self, model: CheckedModel) -> None:
        self.model, self.evaluator = model, model.evaluator
        self.blame, self.ranges = Blame(model, model.evaluator), Ranges(model)
        self._followed: dict[Step, Any] = {}  # the rows of each that are known to read no gap

    def check(self, expression: Expr, rows: Rows, gaps_allowed: bool = False) -> None:
        evaluator, guarded = self.evaluator, set[Symbol]()
        if rows.condition != 1:
            self.check(rows.condition, Rows(rows.loops))
        for read in reads(expression, evaluator.grid(rows), evaluator, symbols_of(expression)):
            array, indices = array_and_indices(read.node)
            if isinstance(read.node, Choose):
                indices = read.node.args[:1]
                check_index(self.blame, self.ranges, read, indices[0], len(read.node.args) - 1, "the list")
            elif self._is_stored(array):
                for index, length in zip(indices, evaluator.shape(array), strict=True):
                    check_index(self.blame, self.ranges, read, index, length, f"`{array.name}`")
                if self.blame.gappy and not gaps_allowed:
                    self._require_present(read)
            if not read.certain:
                guarded |= symbols_of(sympy.Tuple(*indices)) & evaluator.varying
        if unknowns := [symbol for symbol in guarded if symbol.is_integer]:
            self._check_extremes(expression, rows, min(unknowns, key=Symbol.sort_key))
        if any(isinstance(part, Operation) for part in parts_of(expression)):
            self.blame.check_operations(expression, rows)

    def check_defined(self, step: Step) -> None:
        """A value computed from data may be missing only because the data is."""
        evaluator = self.evaluator
        if not np.isnan(evaluator.array(step.array)).any():
            return
        grid = evaluator.grid(step.rows)
        wrong = np.broadcast_to(np.isnan(evaluator.at(step.left, grid)), grid.shape)
        for read in reads(step.body, grid, evaluator, symbols_of(step.body) - set(step.rows.indices)):
            absent = read.active & np.isnan(evaluator.at(read.node, read.grid))
            wrong = wrong & ~np.any(absent, axis=tuple(range(np.ndim(absent) - len(grid.shape))))
        if wrong.any():
            where = self.blame.where(step.body, first_row(grid, wrong))
            message = f"`{step.array.name}` is not a real number{where}"
            raise self.blame.kind(step.body)(message, hint="guard it with `where(condition, a, b)`")

    def _check_extremes(self, expression: Expr, rows: Rows, unknown: Symbol) -> None:
        """`where(z > 0, a[z], 0)` is checked at the two ends of z, if every row can reach them."""
        supports = {site.support for site in self.model.priors if site.variable.symbol == unknown}
        elements = [p for p in parts_of(expression) if isinstance(p, Element) and p.args[0] == unknown]
        is_data = symbols_of(sympy.Tuple(*supports)) <= self.evaluator.values.keys()
        if len(supports) == 1 and is_data and len(elements) < 2:
            read = elements[0] if elements else unknown
            for end in np.clip(self.ranges.overall(unknown), -NEVER, NEVER):
                self.check(expression.xreplace({read: sympy.Integer(end)}), rows, gaps_allowed=True)

    def _require_present(self, read: Read) -> None:
        evaluator = self.evaluator
        for node, grid, active, _ in self.followed(read):
            array = array_and_indices(node)[0]
            is_data = self._is_stored(array) and array not in evaluator.varying
            if is_data and np.isnan(evaluator.array(array)).any():
                absent = active & (np.isnan(evaluator.at(node, grid)) if evaluator.is_fixed(node) else True)
                if grid.size and np.any(absent):
                    raise self.blame.missing(node, grid, absent)

    def followed(self, visit: Read) -> Iterator[Read]:
        """With the parts of the named expressions behind it, at the elements that are really used."""
        waiting = [visit]
        while waiting:
            yield (visit := waiting.pop())
            if array_and_indices(visit.node)[0] in self.evaluator.varying:
                waiting += self._visits_behind(visit)

    def _visits_behind(self, read: Read) -> list[Read]:
        """Those that give the elements of a read, unless they have been followed already."""
        evaluator, (array, indices) = self.evaluator, array_and_indices(read.node)
        used = np.zeros(np.prod(evaluator.shape(array), dtype=int) + 1, bool)
        if all(map(evaluator.is_fixed, indices)) and array not in self._recursive:
            positions = evaluator.positions(array, indices, read.grid)
            positions, active = np.broadcast_arrays(positions, read.active)
            used[positions[active]] = True
        else:
            used[:] = True
        found: list[Read] = []
        for step in evaluator.steps.get(array, ()):
            grid, before = evaluator.grid(step.rows), self._followed.get(step, np.False_)
            wanted = used[evaluator.positions(array, step.indices, grid)]
            self._followed[step] = before | wanted
            if np.any(wanted & ~before):
                found += visits(step.body, grid, evaluator, symbols_of(step.body), active=wanted)
        return found

    @cached_property
    def _recursive(self) -> set[Symbol]:
        inputs = self.evaluator.inputs
        groups = components(self.evaluator.steps, inputs)
        return {array for group in groups for array in group if len(group) > 1 or array in inputs(array)}

    def _is_stored(self, array: Symbol) -> bool:
        return array in self.evaluator.shapes or array in self.evaluator.values
