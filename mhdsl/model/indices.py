"""Whether every index stays within its array, even one that depends on unknowns."""

from __future__ import annotations

import numpy as np
from sympy import Expr, Symbol

from mhdsl.errors import ModelError
from mhdsl.functions.logic import is_condition
from mhdsl.functions.record import record_of
from mhdsl.ir.fold import Fold
from mhdsl.ir.grid import Grid
from mhdsl.ir.indexed import Choose, Element, Total, array_and_indices
from mhdsl.ir.intervals import Range, enclose
from mhdsl.ir.reads import Read
from mhdsl.model.blame import Blame, first_row, show
from mhdsl.model.checked import CheckedModel

NEVER_WRAP = "indices are whole numbers that start at 1, and never wrap"


class Ranges:
    """The least and greatest value that an expression could take at each row, by interval arithmetic."""

    def __init__(self, model: CheckedModel) -> None:
        self.model, self.evaluator = model, model.evaluator
        self._arrays: dict[Symbol, Range | None] = {}

    def of(self, node: Expr, grid: Grid) -> Range:
        return Fold(lambda part: self._evident(part, grid), enclose)(node)

    def _evident(self, node: Expr, grid: Grid) -> Range | None:
        if self.evaluator.is_fixed(node):
            return Range(self.evaluator.at(node, grid), self.evaluator.at(node, grid))
        if is_condition(node):
            return Range(0.0, 1.0)
        if node.is_Symbol or isinstance(node, Element):
            return self._read(*array_and_indices(node), grid)
        if isinstance(node, Total):
            low, high, longest = self.evaluator.span(node, grid)
            counter = low + grid.counting(longest)
            terms = self.of(node.args[0], grid.around(node.args[1], counter))
            return Range(*(np.where(counter <= high, ends, 0).sum(0) for ends in terms))
        # Other functions may take whole numbers to fractions, which a range would not show.
        keeps_whole = node.is_Add or node.is_Mul or isinstance(node, Choose) or record_of(node).cost == 0
        return None if keeps_whole else Range()

    def overall(self, array: Symbol) -> Range:
        lows, highs = map(np.ravel, self._whole(array) or Range())
        return Range(np.fmin.reduce(lows, initial=np.inf), np.fmax.reduce(highs, initial=-np.inf))

    def _read(self, array: Symbol, indices: tuple[Expr, ...], grid: Grid) -> Range:
        whole = self._whole(array)
        if whole is None or not all(map(self.evaluator.is_fixed, indices)):
            return self.overall(array)
        positions = self.evaluator.positions(array, indices, grid)
        return Range(whole.low[positions], whole.high[positions])

    def _whole(self, array: Symbol) -> Range | None:
        """Flattened, with one slot more for position -1. None within a recurrence."""
        evaluator = self.evaluator
        if array not in self._arrays and array not in evaluator.varying:
            self._arrays[array] = Range(*[np.append(evaluator.array(array), np.nan)] * 2)
        if array not in self._arrays:
            self._arrays[array] = None
            whole = np.full((2, np.prod(evaluator.shape(array), dtype=int) + 1), np.nan)
            sites = (site for site in self.model.sites if site.variable.symbol == array)
            pieces = [(site.element_rows, site.indices, site.support) for site in sites]
            pieces += [(s.rows, s.indices, (s.body, s.body)) for s in evaluator.steps.get(array, ())]
            for rows, indices, ends in pieces:
                grid = evaluator.grid(rows)
                positions = grid.flat(evaluator.positions(array, indices, grid))
                for side, end in enumerate(ends):
                    whole[side, positions] = grid.flat(self.of(end, grid)[side])
            self._arrays[array] = Range(*whole)
        return self._arrays[array]


def check_index(blame: Blame, ranges: Ranges, read: Read, index: Expr, length: int, what: str) -> None:
    fixed = blame.evaluator.is_fixed(index)
    if not read.grid.size or not (fixed or read.certain):
        return
    low, high = ranges.of(index, read.grid)
    wrong = (low < 1) | (high > length) | (low > np.floor(low))
    if np.any(wrong) and np.any(wrong := wrong & read.active):
        row = first_row(read.grid, wrong)
        least, most = (np.ravel(end)[0] for end in ranges.of(index, row))
        extent = f"its indices are 1 to {length}{blame.where(index, row)}"
        if fixed:
            hint = NEVER_WRAP
            if index.is_Integer and _is_label(blame.model, str(index), length):
                hint = f'a bare number is a position; for the label, write "{index}" in quotes'
            raise blame.kind(index)(f"{what} has no element {show(least)}: {extent}", hint=hint)
        message = (
            f"an unknown index of {what} may be anything from {show(least)} to {show(most)}, but {extent}"
        )
        raise ModelError(
            message, hint=f"add 1 to a Bernoulli; bound a count, or write `min(max(k, 1), {length})`"
        )


def _is_label(model: CheckedModel, text: str, length: int) -> bool:
    groups = model.dataset.labels.values() if model.dataset else ()
    return any(len(labels) == length and text in map(str, labels) for labels in groups)
