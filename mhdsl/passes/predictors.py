"""How a likelihood reads a large array of effects: as slope × effect + offset, within a linear predictor.

The data pins the predictor down, so an effect must make way for whatever its rows share: an intercept, the
effect of a coarser group, or a field at the same place. `recentre` lets it do that within its own coordinate.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import sympy
from sympy import Add, Expr, Symbol

from mhdsl.ir.affine import AffineForms, NotAffine, Slope
from mhdsl.ir.indexed import Element, array_and_indices, parts_of, symbols_of
from mhdsl.ir.steps import Rows
from mhdsl.model.checked import SampleSite
from mhdsl.passes.blocks import Block
from mhdsl.passes.inline import Inliner
from mhdsl.passes.joint import Joint
from mhdsl.sampling.target import Floats


class Predictor(NamedTuple):
    """At the block's rows."""

    slope: Expr
    offset: Expr
    tables: dict[Symbol, Floats]  # for each element, a row of the likelihood that reads it


def predictors(joint: Joint, blocks: Sequence[Block]) -> dict[Block, Predictor]:
    """One block for each likelihood, the first that suits: if two made way, they would overshoot."""
    inliner, found = Inliner(joint), dict[Block, Predictor]()
    unfit = {*joint.noise, *(block.coordinate for block in joint.blocks if block.integer)}
    for site in joint.model.likelihoods:
        arguments = inliner(site.distribution.dependencies)
        for block in (block for block in blocks if block.coordinate not in unfit):
            if predictor := _predictor(joint, block, site, arguments, unfit | {block.coordinate}):
                found[block] = predictor
                unfit.add(block.coordinate)  # so that no two offsets read each other
                break
    return found


def _predictor(
    joint: Joint, block: Block, site: SampleSite, arguments: Expr, unfit: set[Symbol]
) -> Predictor | None:
    forms = list(_largest_affine(arguments, AffineForms(joint.evaluator.branch(), {block.coordinate})))
    if len(set(forms)) != 1 or site.event:
        return None
    (coefficient, read, inner), offset = forms[0]
    groups = _Groups(joint, block, site.term_rows, read)

    def is_shared(node: Expr) -> bool:
        return unfit.isdisjoint(joint.ancestors([node])) and groups.share(node)

    if inner != Rows() or not is_shared(coefficient):
        return None
    offset = Add(*(part for part in Add.make_args(offset) if is_shared(part)))
    if joint.evaluator.is_fixed(offset):
        return None
    return Predictor(coefficient.xreplace(groups.rows), offset.xreplace(groups.rows), groups.tables)


def _largest_affine(node: Expr, forms: AffineForms) -> Iterator[tuple[Slope, Expr]]:
    """The parts that read one element, each with its offset."""
    if not forms.read_by(node):
        return
    with suppress(NotAffine):
        slopes, offset = forms.affine(node, Rows())
        yield from ((slope, offset) for slope in slopes)
        return
    for argument in node.args if not isinstance(node, Element) else ():
        yield from _largest_affine(argument, forms)


class _Groups:
    """The rows of a likelihood, by the element that each reads."""

    def __init__(self, joint: Joint, block: Block, rows: Rows, read: Expr) -> None:
        self.evaluator, self.indices = joint.evaluator, rows.indices
        self.grid = self.evaluator.grid(rows)
        self.rows: dict[Symbol, Expr] = {}  # each index of a row, from those of its element
        self.tables: dict[Symbol, Floats] = {}
        self.elements = self.examples = np.zeros(0, np.intp)
        if self.evaluator.has_counters(read, but=self.indices) or not self.grid.size:
            return
        shape = self.evaluator.shape(block.coordinate)
        self.elements = self.grid.flat(self.evaluator.positions(*array_and_indices(read), self.grid))
        self.examples = np.zeros(np.prod(shape), np.intp)
        self.examples[self.elements] = np.arange(self.grid.size)
        for index in self.indices:
            values = self.grid.flat(self.grid.indices[index])[self.examples]
            if len(shape) == 1 and np.array_equal(values, np.arange(shape[0]) + 1):
                self.rows[index] = block.indices[0]
            else:
                table = sympy.Dummy(f"row{len(self.tables) or ''}", integer=True, positive=True)
                self.rows[index], self.tables[table] = Element(table, *block.indices), values.reshape(shape)

    def share(self, node: Expr) -> bool:
        """Whether it is the same in all of a group's rows."""
        if not len(self.examples) or self.evaluator.has_counters(node, but=self.indices):
            return False
        if symbols_of(node).isdisjoint(self.indices):
            return True
        if not self.evaluator.is_fixed(node):
            is_bound = any(getattr(part, "bound", ()) for part in parts_of(node))
            return all(map(self.share, node.args)) if not is_bound else self._have_one_row_each()
        values = self.grid.flat(self.evaluator.at(node, self.grid))
        return np.array_equal(values, values[self.examples][self.elements])

    def _have_one_row_each(self) -> bool:
        return np.array_equal(self.examples[self.elements], np.arange(self.grid.size))
