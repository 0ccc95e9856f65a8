"""The parts of a position that are independent of each other, element by element."""

from __future__ import annotations

import math
from collections.abc import Iterator, Set
from typing import Any

import numpy as np
from sympy import Expr, Symbol, Tuple

from mhdsl.analysis.convexity import not_concave
from mhdsl.ir.evaluator import Evaluator
from mhdsl.ir.grid import Grid
from mhdsl.ir.indexed import Choose, array_and_indices
from mhdsl.ir.reads import reads
from mhdsl.passes.coordinates import Coordinates
from mhdsl.passes.joint import Joint
from mhdsl.sampling.target import Indices


def independent_parts(coordinates: Coordinates) -> list[Indices]:
    """No term reads coordinates of two parts, directly or through steps."""
    joint, graph = coordinates.joint, Graph(coordinates.joint.evaluator, coordinates.joint.evaluator.varying)
    needed = joint.ancestors(term.body for term in joint.terms)
    for term in joint.terms:
        graph.join(term.body, joint.evaluator.grid(term.rows))
    for step in joint.steps:
        if step.array in needed:
            graph.join(Tuple(step.left, step.body), joint.evaluator.grid(step.rows))
    nodes = [graph.first(block.coordinate) + places for block, places in coordinates.places.items()]
    labels = graph.labels()[np.concatenate([np.empty(0, np.intp), *nodes])]
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1) if len(order) else []


def unproved_parts(coordinates: Coordinates, parts: list[Indices], textbook: Joint) -> list[Indices]:
    """Those that are not proved log-concave. `textbook` has the same blocks, in the same order."""
    is_unproved = np.zeros(coordinates.size, bool)
    for arrays in not_concave(textbook):
        for block, columns in zip(textbook.blocks, coordinates.slices.values(), strict=True):
            is_unproved[columns] |= block.coordinate in arrays
        if all(is_unproved[part].any() for part in parts):
            break
    return [part for part in parts if is_unproved[part].any()]


class Graph:
    """It has a node for each element of each `unknown` array, and for each row of each statement."""

    def __init__(self, evaluator: Evaluator, unknown: Set[Symbol]) -> None:
        self.evaluator, self.unknown, self.size = evaluator, unknown, 0
        self._firsts: dict[Symbol, int] = {}
        self._edges: list[Indices] = [np.empty((2, 0), np.intp)]

    def _new_nodes(self, shape: tuple[int, ...]) -> Indices:
        start, self.size = self.size, self.size + math.prod(shape)
        return np.arange(start, self.size).reshape(shape)

    def first(self, array: Symbol) -> int:
        if array not in self._firsts:
            self._firsts[array] = self.size
            self.size += math.prod(self.evaluator.shape(array))
        return self._firsts[array]

    def join(self, expression: Expr, grid: Grid) -> Indices:
        """Join each row to the elements that the expression reads there, and return the rows' nodes."""
        if not grid.size:
            return np.empty(0, np.intp)
        rows, shared = self._new_nodes(grid.shape), set()
        for array, places in self._elements(expression, grid):
            # Rows that read the same elements are joined through one of them, which keeps the edges few.
            lengths = (1,) * rows.ndim + places.shape
            alike = tuple(length == 1 for length in lengths[len(lengths) - rows.ndim :])
            leaders = rows[tuple(slice(1 if is_alike else None) for is_alike in alike)]
            if alike not in shared and np.size(leaders) < rows.size:
                self._edges.append(np.reshape(np.broadcast_arrays(rows, leaders), (2, -1)))
                shared.add(alike)
            leaders, places = np.broadcast_arrays(leaders, places)
            self._edges.append(np.array([leaders[places >= 0], self.first(array) + places[places >= 0]]))
        return rows.ravel()

    def _elements(self, expression: Expr, grid: Grid) -> Iterator[tuple[Symbol, Any]]:
        """An index that is itself unknown may read any element."""
        evaluator = self.evaluator
        for read in reads(expression, grid, evaluator, self.unknown):
            if isinstance(read.node, Choose):
                continue
            array, indices = array_and_indices(read.node)
            if array not in self.unknown:
                continue
            if all(map(evaluator.is_fixed, indices)):
                yield array, evaluator.positions(array, indices, read.grid)
            else:
                yield array, grid.counting(math.prod(evaluator.shape(array))).astype(np.intp)

    def labels(self) -> Indices:
        """For each node, the lowest that it is connected to."""
        labels, ends = np.arange(self.size), np.concatenate(self._edges, axis=1)
        while (ends := ends[:, ends[0] != ends[1]]).size:
            np.minimum.at(labels, ends.max(0), ends.min(0))
            while not np.array_equal(jumped := labels[labels], labels):
                labels = jumped
            ends = labels[ends]
        return labels
