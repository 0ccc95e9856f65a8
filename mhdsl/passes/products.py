"""Use what the data shows of a matrix in a product: columns of zeros, sparse rows and repeated rows."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from sympy import Expr, Mul, S

from mhdsl.ir.evaluator import CHUNK, Evaluator
from mhdsl.ir.grid import Grid
from mhdsl.ir.indexed import Element, Total, rewrite, symbols_of
from mhdsl.ir.steps import Rows, Step
from mhdsl.model.scope import located
from mhdsl.passes.flatten import Program
from mhdsl.passes.workspace import Workspace, row_count

FEWEST_ROWS, FEWEST_COLUMNS = 64, 13  # a smaller product is cheap, or is written out term by term
SAMPLED_ROWS = 500
MOST_USED = 0.8  # of the columns; with more, leaving out the rest is not worth an index
INDEXED_READ = 10  # costs as much as this many consecutive ones, with its adjoint


class Product(NamedTuple):
    """Σ_k matrix[row, k] × vector[k]."""

    node: Total
    data: Expr  # the matrix's element
    vector: Expr
    grid: Grid  # of the rows
    evaluator: Evaluator

    @property
    def columns(self) -> int:
        return self.evaluator.integer(self.node.args[3] - self.node.args[2] + 1)

    def matrix(self, rows: Any) -> Any:
        grid, (_, k, low, _) = self.grid.take(rows), self.node.args
        grid = grid.inside(k, first := self.evaluator.integer(low), first + self.columns - 1)
        return np.broadcast_to(self.evaluator.at(self.data, grid), grid.shape)

    def sample(self) -> Any:
        """Rows from all along the matrix. For most matrices they show that there is nothing to gain."""
        return self.matrix(np.arange(0, self.grid.size, 1 + self.grid.size // SAMPLED_ROWS))

    def blocks(self) -> Iterator[Any]:
        count = 1 + self.grid.size * self.columns // CHUNK
        return map(self.matrix, np.array_split(np.arange(self.grid.size), min(count, self.grid.size)))


def without_zero_columns(program: Program) -> Program:
    """This comes before `collapse`, since a model may be linear without them."""
    return _Products(program).rewritten(_Products.without_zero_columns)


def compress_products(program: Program) -> Program:
    return _Products(program).rewritten(_Products.compressed)


class _Products:
    def __init__(self, program: Program) -> None:
        self.program, self.workspace = program, program.workspace
        self.tables: list[Step] = []
        self.sentences: list[str] = []

    def rewritten(self, rule: Callable[[_Products, Product, Step], Expr]) -> Program:
        def visit(step: Step) -> Step:
            if row_count(step.rows.loops) < FEWEST_ROWS or not step.body.has(Total):
                return step

            def at_a_product(node: Expr) -> Expr:
                product = _product(node, step, self.workspace)
                return node if product is None else rule(self, product, step)

            with located(step.span):
                return step.with_body(rewrite(step.body, at_a_product))

        steps, terms = (tuple(map(visit, part)) for part in (self.program.steps, self.program.terms))
        sentences = (*self.program.collapses, *dict.fromkeys(self.sentences))
        return replace(self.program, steps=(*steps, *self.tables), terms=terms, collapses=sentences)

    def _say(self, step: Step, words: str) -> None:
        if step.span is not None and not step.array.is_integer:
            self.sentences.append(f"Line {step.span.line}: a product {words}.")

    def without_zero_columns(self, product: Product, step: Step) -> Expr:
        body, k, low, _ = product.node.args
        used = np.zeros(product.columns, bool)
        for block in itertools.chain([product.sample()], product.blocks()):
            used |= block.any(axis=0)
            if np.mean(used) > MOST_USED:
                return product.node
        self._say(step, f"leaves out {np.sum(~used):,} of its {len(used):,} columns, which data makes zero")
        kept = np.flatnonzero(used)
        if not len(kept):
            return S.Zero
        if np.ptp(kept) < len(kept):
            return Total(body, k, low + int(kept[0]), low + int(kept[-1]))
        column = low + Element(self.workspace.column(kept, integer=True), k)
        return Total(body.xreplace({k: column}), k, 1, len(kept))

    def compressed(self, product: Product, step: Step) -> Expr:
        loops, (_, k, low, _) = step.rows.loops, product.node.args
        columns = product.columns
        if len(loops) > 1 or loops[0].symbol in symbols_of(product.vector) or columns < FEWEST_COLUMNS:
            return product.node
        sample = product.sample()
        if _width(sample) * INDEXED_READ > columns and len(distinct_rows(sample)[0]) > len(sample) / 2:
            return product.node
        row, matrix = loops[0].symbol, np.concatenate(list(product.blocks()))
        if (width := _width(matrix)) * INDEXED_READ <= columns:
            self._say(step, f"reads only the nonzero elements of each row, at most {width:,} of {columns:,}")
            places = np.argsort(matrix == 0, axis=1, kind="stable")[:, :width]
            value = Element(self.workspace.column(np.take_along_axis(matrix, places, 1)), row, k)
            place = low + Element(self.workspace.column(places, integer=True), row, k)
            return Total(value * product.vector.xreplace({k: place}), k, 1, width)
        first, member = distinct_rows(matrix)
        is_cheaper = len(first) * columns + len(matrix) * INDEXED_READ < 0.7 * matrix.size
        if not is_cheaper or step.array in self.workspace.evaluator.ancestors(product.vector):
            return product.node
        self._say(step, f"is computed once for each of its {len(first):,} distinct rows")
        own = self.workspace.loops(len(first))
        value = Element(self.workspace.column(matrix[first]), own[0].symbol, k)
        total = Total(value * product.vector.xreplace({k: low + k - 1}), k, 1, columns)
        self.tables.append(Step(self.workspace.spanning(own), (own[0].symbol,), Rows(own), total, step.span))
        return Element(self.tables[-1].array, Element(self.workspace.column(member + 1, integer=True), row))


def _product(node: Expr, step: Step, workspace: Workspace) -> Product | None:
    """A sum over a plain range, with factors that are data."""
    evaluator = workspace.evaluator
    if not isinstance(node, Total) or evaluator.is_fixed(node):
        return None
    body, k, low, high = node.args
    if evaluator.has_counters(low) or evaluator.has_counters(high) or evaluator.integer(high - low) < 0:
        return None
    factors, counters = Mul.make_args(body), (k, *step.rows.indices)
    data = [f for f in factors if evaluator.is_fixed(f) and not evaluator.has_counters(f, but=counters)]
    vector = Mul(*(factor for factor in factors if factor not in data))
    return Product(node, Mul(*data), vector, workspace.grid(step.rows.loops), evaluator) if data else None


def _width(matrix: Any) -> int:
    """The most elements in a row that are not zero."""
    return max(1, int(np.count_nonzero(matrix, axis=1).max()))


def distinct_rows(matrix: Any) -> tuple[Any, Any]:
    """One of each kind of row, and the kind of each row. Rows are compared by their bytes."""
    rows = np.ascontiguousarray(matrix + 0.0).view(np.dtype((np.void, 8 * matrix.shape[1]))).ravel()
    return np.unique(rows, return_index=True, return_inverse=True)[1:]
