"""The coefficients of affine and quadratic expressions in the coordinates, at every row."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import sympy
from sympy import Expr, S

from mhdsl.analysis.structure import Structure
from mhdsl.analysis.summands import split
from mhdsl.analysis.tails.rays import STRIDE, evaluator_at, slopes
from mhdsl.analysis.tails.verdict import Unsettled
from mhdsl.functions import Log1p, LogAddExp, Softplus
from mhdsl.ir.indexed import LogSumExp, Node, Reduction, Total, parts_of
from mhdsl.ir.operations import Operation
from mhdsl.ir.stable import log_of
from mhdsl.ir.steps import Rows
from mhdsl.sampling.target import Floats

MOST_COORDINATES, MOST_ENTRIES, MOST_WORK, MOST_OPTIONS = 1200, 2e7, 3e8, 50
NEGLIGIBLE = 1e-11  # relative to the largest of its kind


class Affine(NamedTuple):
    offset: Floats  # (rows,)
    matrix: Floats  # (rows, coordinates)


class Quadratic(NamedTuple):
    """constant + linear·x + xᵀ matrix x, with a leading axis of rows."""

    constant: Floats
    linear: Floats
    matrix: Floats


class Forms:
    def __init__(self, structure: Structure) -> None:
        self.structure, self.dimension = structure, structure.dimension
        self._known: dict[tuple[Expr, Rows], Affine] = {}
        self._entries = self._work = 0.0
        self._spend(0 if self.dimension <= MOST_COORDINATES else np.inf, 0)
        points = np.eye(self.dimension + 1, self.dimension, -1) * STRIDE
        self._evaluator = evaluator_at(structure.joint, points)

    def _spend(self, entries: float, work: float) -> None:
        self._entries, self._work = self._entries + entries, self._work + work
        if self._entries > MOST_ENTRIES or self._work > MOST_WORK:
            raise Unsettled("The model is too large for its structure to be examined.")

    def affine(self, node: Expr, rows: Rows) -> Affine:
        if (node, rows) not in self._known:
            grid = self._evaluator.grid(rows).for_draws(self.dimension + 1)
            is_deep = any(isinstance(part, Reduction | Operation) for part in parts_of(node))
            self._spend(grid.size, grid.size * (self.dimension if is_deep else 1))
            values = grid.flat(self._evaluator.at(node, grid)).reshape(self.dimension + 1, -1)
            self._known[node, rows] = Affine(values[0], slopes(values[0], values[1:]).T)
        return self._known[node, rows]

    def quadratic(self, node: Expr, rows: Rows, summed: bool = False) -> Quadratic:
        """Of an expression of degree 2 at most: at each row, or summed over them."""
        grid, k = self._evaluator.grid(rows), self.dimension
        count = 1 if summed else grid.size
        self._spend(count * k * k, 0)
        at_origin = self.affine(node, rows).offset
        constant = at_origin.sum(keepdims=True) if summed else at_origin
        linear, matrix = np.zeros((count, k)), np.zeros((count, k, k))
        for inner, weight, atom in split(self.structure, node, rows):
            factors = (
                [atom.base] * 2 if atom.is_Pow else [atom, S.One] if self._is_affine(atom) else atom.args
            )
            if len(factors) != 2 or not all(map(self._is_affine, factors)):
                raise Unsettled("A quadratic term is not a sum of products.")
            (a0, a), (b0, b) = (self.affine(factor, inner) for factor in factors)
            weights = self.structure.values(weight, inner)[:, None]
            a0, a, b0 = weights * a0[:, None], weights * a, b0[:, None]
            owners = np.zeros(len(a), int) if summed else self._owners(rows, inner)
            np.add.at(linear, owners, a0 * b + b0 * a)
            self._spend(0, a.size * k / 100 if count == 1 else a.size * k)
            for column in range(0 if count == 1 else k):
                np.add.at(matrix[:, column], owners, a[:, column, None] * b)
            matrix += a.T @ b if count == 1 else 0
        return Quadratic(constant, linear, (matrix + matrix.swapaxes(1, 2)) / 2)

    def _is_affine(self, node: Expr) -> bool:
        return self.structure.degree(node) <= 1

    def _owners(self, outer: Rows, inner: Rows) -> np.typing.NDArray[np.intp]:
        """For each inner row, the number of the outer row that it lies in. Both come in sorted order."""
        grids = [self._evaluator.grid(rows) for rows in (outer, inner)]
        keys = [np.column_stack([g.flat(0), *(g.flat(g.indices[i]) for i in outer.indices)]) for g in grids]
        return np.unique(np.vstack(keys), axis=0, return_inverse=True)[1].ravel()[len(keys[0]) :]

    def leaves(self, node: Expr, degree: int) -> set[Expr] | None:
        """The largest moving parts of at most this degree, or None if the rest is not a scalar formula."""
        if self.structure.degree(node) <= degree:
            return set() if self.structure.is_fixed(node) else {node}
        if (isinstance(node, Node) and not self.structure.is_choice(node)) or not node.args:
            return None
        found = [self.leaves(argument, degree) for argument in node.args]
        return None if None in found else set().union(*filter(None, found))

    def options(self, node: Expr, rows: Rows) -> list[Expr]:
        """The a's for which the expression is log Σ exp(a). There may be just one."""
        if isinstance(node, Softplus | LogAddExp):
            parts = list((S.Zero, *node.args)[-2:])
        elif isinstance(node, LogSumExp):
            parts = self._written_out(node, rows) or [node]
        elif isinstance(node, sympy.log | Log1p):
            terms = [*[S.One] * isinstance(node, Log1p)]
            for term in sympy.Add.make_args(node.args[0]):
                terms += (isinstance(term, Total) and self._written_out(term, rows)) or [term]
            are_positive = all(self.structure.range(term, rows).low > 0 for term in terms)
            parts = list(map(log_of, terms)) if are_positive and len(terms) > 1 else [node]
        else:
            parts = [node]
        return parts if parts == [node] else [option for part in parts for option in self.options(part, rows)]

    def _written_out(self, node: Reduction, rows: Rows) -> list[Expr]:
        """The terms of a short reduction whose range is the same at every row."""
        (low, other_low), (high, other_high) = (self.structure.range(end, rows) for end in node.args[2:])
        if low != other_low or high != other_high or high - low >= MOST_OPTIONS:
            return []
        return [node.args[0].xreplace({node.args[1]: S(k)}) for k in range(int(low), int(high) + 1)]


def spectrum(matrices: Floats) -> tuple[Floats, Floats]:
    """Signs s and rows v for which xᵀ matrix x = Σ s (v·x)², however the coordinates are scaled."""
    scales = np.sqrt(np.abs(np.diagonal(matrices, axis1=-2, axis2=-1)))
    scales = np.where(scales > 0, scales, 1.0)[..., None, :]
    values, vectors = np.linalg.eigh(matrices / scales / scales.swapaxes(-1, -2))
    values[np.abs(values) <= NEGLIGIBLE * np.abs(values).max(axis=-1, keepdims=True)] = 0.0
    return np.sign(values), np.sqrt(np.abs(values))[..., None] * vectors.swapaxes(-1, -2) * scales
