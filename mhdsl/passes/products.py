"""Use what the data shows of a matrix in a product: columns of zeros, sparse rows and repeated rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from sympy import Expr, Mul, S

from mhdsl.ir.indexed import Element, Total, rewrite, symbols_of
from mhdsl.ir.steps import Loop, Rows, Step
from mhdsl.model.scope import located
from mhdsl.passes.flatten import Program
from mhdsl.passes.workspace import Workspace, row_count

FEWEST_ROWS, FEWEST_COLUMNS = 64, 13  # a smaller product is cheap, or is written out term by term
MOST_HELD = 1 << 26  # elements of a matrix
INDEXED_READ = 10  # costs as much as this many consecutive ones, with its adjoint


class Product(NamedTuple):
    """Σ_k matrix[row, k] × vector[k]. The matrix is the product of the `data`, which broadcast together."""

    node: Total
    data: list[Any]
    vector: Expr

    def matrix(self, rows: int) -> Any:
        whole = np.prod(np.broadcast_arrays(*self.data), axis=0)
        return np.broadcast_to(whole.reshape(len(whole), -1), (len(whole), rows)).T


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
        used = np.all([factor.reshape(len(factor), -1).any(axis=1) for factor in product.data], axis=0)
        if np.mean(used) > 0.8:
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
        columns = len(product.data[0])
        if len(loops) > 1 or loops[0].symbol in symbols_of(product.vector) or columns < FEWEST_COLUMNS:
            return product.node
        row, matrix = loops[0].symbol, product.matrix(row_count(loops))
        width = max(1, int(np.count_nonzero(matrix, axis=1).max()))
        if width * INDEXED_READ <= columns:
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
    """A sum over a plain range, with factors that are data. Each has a first axis for the range."""
    evaluator, rows = workspace.evaluator, step.rows.indices
    if not isinstance(node, Total) or evaluator.is_fixed(node):
        return None
    body, k, low, high = node.args
    if evaluator.has_counters(low) or evaluator.has_counters(high):
        return None
    factors = Mul.make_args(body)
    data = [f for f in factors if evaluator.is_fixed(f) and not evaluator.has_counters(f, but=(k, *rows))]
    count = evaluator.integer(Loop(k, low, high).length)
    if not data or not 0 < count * row_count(step.rows.loops) <= MOST_HELD:
        return None
    grid = workspace.grid(step.rows.loops)
    grid = grid.around(k, evaluator.integer(low) + grid.counting(count))
    values = [evaluator.at(factor, grid) * np.ones_like(grid.indices[k]) for factor in data]
    return Product(node, values, Mul(*(factor for factor in factors if factor not in data)))


def distinct_rows(matrix: Any) -> tuple[Any, Any]:
    """One of each kind of row, and the kind of each row. Rows are compared by their bytes."""
    rows = np.ascontiguousarray(matrix + 0.0).view(np.dtype((np.void, 8 * matrix.shape[1]))).ravel()
    return np.unique(rows, return_index=True, return_inverse=True)[1:]
