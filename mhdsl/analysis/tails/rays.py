"""The growth of a model's expressions along the rays start + t · direction of its coordinates."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import sympy
from sympy import Expr, Symbol

from mhdsl.analysis.structure import Structure
from mhdsl.analysis.tails import growth
from mhdsl.analysis.tails.asymptotes import of_formula
from mhdsl.analysis.tails.growth import SERIES, UNKNOWN, Growth
from mhdsl.functions.root import Root
from mhdsl.ir.evaluator import Evaluator
from mhdsl.ir.grid import DRAW, Grid
from mhdsl.ir.indexed import (
    Element,
    Largest,
    LogSumExp,
    Prod,
    Reduction,
    Total,
    array_and_indices,
    parts_of,
    symbols_of,
)
from mhdsl.ir.operations import Operation
from mhdsl.ir.steps import Rows
from mhdsl.passes.coordinates import Coordinates
from mhdsl.passes.joint import Joint
from mhdsl.sampling.target import Floats

STRIDE = 2.0**100  # the slope of an affine expression is read over this distance, which swamps its offset
DEEPEST = 12  # elements of a recurrence that are followed
_COMBINE: dict[type, Callable[[Growth, Growth], Growth]] = {
    Prod: growth.multiply, LogSumExp: growth.log_add_exp, Largest: growth.larger,
}  # fmt: skip


def evaluator_at(joint: Joint, points: Floats) -> Evaluator:
    """With one draw for each row of coordinates."""
    return joint.evaluator.branch(len(points), Coordinates(joint).arrays(points))


def coordinate_names(joint: Joint) -> list[str]:
    names = []
    for block in joint.blocks:
        grid, name = joint.evaluator.grid(block.rows), block.coordinate.name
        places = [
            grid.flat(joint.evaluator.at(index, grid)).astype(int).astype(str) for index in block.indices
        ]
        names += [f"{name}[{', '.join(at)}]" for at in zip(*places, strict=True)] if places else [name]
    return names


def slopes(start: Any, end: Any) -> Floats:
    """Of an affine expression, from its values a stride apart."""
    return np.where(start == end, 0.0, (end - start) / STRIDE)


def can_follow(structure: Structure) -> bool:
    """False if rays would be slow and tell nothing: for a long recurrence, or a matrix that moves."""
    joint = structure.joint
    recurrences = (step for step in joint.steps if step.array in structure.moving & symbols_of(step.body))
    if any(joint.evaluator.grid(step.rows).size > DEEPEST for step in recurrences):
        return False
    parts = (part for term in joint.terms for part in parts_of(term.body))
    return not any(isinstance(part, Operation) and structure.degree(part) > 1 for part in parts)


class Rays:
    """The directions may move only the structure's coordinates."""

    def __init__(self, structure: Structure, starts: Floats, directions: Floats) -> None:
        self.structure, self.count = structure, len(starts)
        self._near = evaluator_at(structure.joint, starts)
        self._far = evaluator_at(structure.joint, starts + STRIDE * directions)
        self._arrays: dict[Symbol, Growth] = {}

    @np.errstate(all="ignore")
    def at_rows(self, node: Expr, rows: Rows) -> Growth:
        """Over (rays, rows)."""
        grid = self._near.grid(rows).for_draws(self.count)
        return np.broadcast_to(self._at(node, grid), (*grid.shape, 10)).reshape(self.count, -1, 10)

    @np.errstate(all="ignore")
    def log_density(self) -> Floats:
        """Its series along each ray, up to a constant."""
        terms = [term for term in self.structure.joint.terms if not self.structure.is_fixed(term.body)]
        parts = [self.at_rows(term.body, term.rows) for term in terms]
        nothing = np.broadcast_to(growth.ZERO, (self.count, 1, 10))
        return growth.total(np.concatenate([nothing, *parts], axis=1).swapaxes(0, 1))[..., SERIES]

    def starts_inside(self) -> Any:
        """Whether the terms that stay the same along each ray are finite."""
        total = np.zeros(self.count)
        for term in self.structure.joint.terms:
            if self.structure.is_fixed(term.body):
                grid = self._near.grid(term.rows).for_draws(self.count)
                total += grid.flat(self._near.at(term.body, grid)).reshape(self.count, -1).sum(axis=1)
        return np.isfinite(total)

    def _at(self, node: Expr, grid: Grid) -> Growth:
        far_grid = Grid(grid.indices, grid.shape)

        def known(part: Expr) -> Growth | None:
            if self.structure.degree(part) <= 1:
                try:
                    with np.errstate(under="raise"):
                        start = self._near.at(part, grid)
                except FloatingPointError:  # a coefficient that rounds to 0 would hide a term's growth
                    return UNKNOWN
                if self.structure.is_fixed(part):
                    return growth.constant(start)
                return growth.line(start, slopes(start, self._far.at(part, far_grid)))
            if part.is_Symbol or isinstance(part, Element):
                return self._read(*array_and_indices(part), grid)
            if isinstance(part, Reduction):
                return self._reduce(part, grid)
            return UNKNOWN if isinstance(part, Operation | Root) else None

        return of_formula(node, known)

    def _reduce(self, node: Reduction, grid: Grid) -> Growth:
        low, high, longest = self._near.span(node, grid)
        if type(node) not in (Total, *_COMBINE) or not self.structure.is_fixed(sympy.Tuple(*node.args[2:])):
            return UNKNOWN
        indices = low + grid.counting(max(longest, 1))
        inner = grid.around(node.args[1], indices)
        terms = growth.choose(
            indices <= high, self._at(node.args[0], inner), growth.constant(float(node.identity))
        )
        terms = np.broadcast_to(terms, (*inner.shape, 10))
        return growth.total(terms) if isinstance(node, Total) else growth.fold(_COMBINE[type(node)], terms)

    def _read(self, array: Symbol, indices: tuple[Expr, ...], grid: Grid) -> Growth:
        if array in self.structure.coordinates or not all(map(self.structure.is_fixed, indices)):
            return UNKNOWN
        if array not in self._arrays:
            self._fill(array)
        found: Growth = self._arrays[array][grid.indices[DRAW], self._near.positions(array, indices, grid)]
        return found

    def _fill(self, array: Symbol) -> None:
        """A recurrence starts unknown, and each pass settles one more of its elements."""
        steps, size = self._near.steps[array], int(np.prod(self._near.shape(array)))
        is_recurrent = array in self.structure.joint.ancestors(step.body for step in steps)
        # The spare last element is what an index out of range reads.
        self._arrays[array] = np.tile(UNKNOWN, (self.count, size + 1, 1))
        for _ in range(min(size, DEEPEST) if is_recurrent else 1):
            table = np.tile(growth.ZERO, (self.count, size + 1, 1))
            for step in steps:
                grid = self._near.grid(step.rows)
                places = grid.flat(self._near.positions(array, step.indices, grid))
                table[:, places] = growth.add(table[:, places], self.at_rows(step.body, step.rows))
                table[:, np.bincount(places, minlength=size + 1) > 1] = UNKNOWN
            self._arrays[array] = table


def diverges(series: Floats, dimension: Any) -> Any:
    """Whether the integral of t^(dimension - 1) exp(series) is known to be infinite."""
    shifted = series + growth.series_of(0, 0, dimension, 0)
    shifted[..., 2] = np.round(shifted[..., 2], 9)
    with np.errstate(invalid="ignore"):
        return growth.limit(shifted) > -np.inf
