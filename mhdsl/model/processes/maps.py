"""The connected pieces of a map, and the variances of an intrinsic autoregression on each."""

from __future__ import annotations

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, laplacian
from scipy.sparse.linalg import splu

from mhdsl.model.points import Floats, Integers


class Map:
    """Areas are put in order of their pieces, with the islands last, and everything here is in that order."""

    def __init__(self, count: int, borders: Integers) -> None:
        """Each border is listed once, as a row of two areas that are counted from 0."""
        adjacency = sparse.csr_array((np.ones(len(borders)), borders.T), shape=(count, count))
        labels = connected_components(adjacency, directed=False)[1]
        is_island = np.bincount(labels)[labels] == 1
        order = np.argsort(np.where(is_island, count, labels), kind="stable")
        self.places, self.linked = np.argsort(order), count - int(is_island.sum())
        self.borders = self.places[borders]
        _, self.starts, self.pieces, self.sizes = np.unique(
            labels[order[: self.linked]], return_index=True, return_inverse=True, return_counts=True
        )
        # Tying the first area of each piece to 0 makes the precision invertible, and changes no difference.
        ties = sparse.diags_array(np.isin(np.arange(self.linked), self.starts).astype(float))
        precision = laplacian((adjacency + adjacency.T)[order[: self.linked]][:, order[: self.linked]]) + ties
        self._factor = splu(
            sparse.csc_array(precision), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True}
        )
        sums, sizes = self._factor.solve(np.ones(self.linked)), self.sizes[self.pieces]
        variances = self._inverse_diagonal() - (2 * sums - self._means(sums)) / sizes
        self.weights = np.exp(self._means(np.log(variances)))  # make each piece's geometric mean variance 1

    def _means(self, values: Floats) -> Floats:
        """Of each area's piece, along a last axis."""
        return (np.add.reduceat(values, self.starts, axis=-1) / self.sizes)[..., self.pieces]

    @property
    def log_determinant(self) -> float:
        """Of the weighted precision, without the constant direction of each piece."""
        weighted = (self.sizes - 1) * np.log(self.weights[self.starts]) + np.log(self.sizes)
        return float(np.log(self._factor.U.diagonal()).sum() + weighted.sum())

    def _inverse_diagonal(self) -> Floats:
        """By Takahashi's recurrence, which needs the inverse only where the factor L D Lᵀ has entries.

        The rows of a column are among its parent's, so the inverse on them is cut from the parent's block.
        """
        lower, pivots = sparse.tril(self._factor.L, -1, "csc"), self._factor.U.diagonal()
        lower.sort_indices()
        rows, entries = (np.split(values, lower.indptr[1:-1]) for values in (lower.indices, lower.data))
        children: list[list[int]] = [[] for _ in range(self.linked + 1)]
        for column, below in enumerate(rows):
            children[below[0] if len(below) else -1].append(column)
        diagonal, waiting = np.empty(self.linked), [(root, np.empty((0, 0))) for root in children[-1]]
        while waiting:
            column, inner = waiting.pop()
            block = np.empty((len(inner) + 1,) * 2)
            block[1:, 1:] = inner
            block[0, 1:] = block[1:, 0] = -inner @ entries[column]
            block[0, 0] = diagonal[column] = 1 / pivots[column] - entries[column] @ block[0, 1:]
            for child in children[column]:
                kept = np.searchsorted(rows[column], rows[child], "right")
                waiting.append((child, block.take(kept, 0).take(kept, 1)))
        return np.asarray(diagonal[self._factor.perm_c])

    def simulate(self, generator: np.random.Generator, size: tuple[int, ...]) -> Floats:
        """The field on the linked areas, plus a mean for each piece with a variance of one over its size."""
        count = int(np.prod(size[:-1]))
        ends = [sparse.eye_array(self.linked, format="csc")[:, areas] for areas in self.borders.T]
        sources = (ends[0] - ends[1]) @ generator.standard_normal((len(self.borders), count))
        field = self._factor.solve(sources).T / np.sqrt(self.weights)
        means = self._means(generator.standard_normal(field.shape))
        return np.reshape(field - self._means(field) + means, size)
