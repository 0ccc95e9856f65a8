"""Between a position in the coordinates that `derive` prints and the user's own variables, in NumPy."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from sympy import Symbol

from mhdsl.errors import Error, did_you_mean
from mhdsl.ir.evaluator import Evaluator
from mhdsl.ir.grid import DRAW
from mhdsl.model.distributions import Mixture
from mhdsl.passes.blocks import Block
from mhdsl.passes.joint import Joint
from mhdsl.sampling.target import Floats, Indices


class Coordinates:
    """Arrays of values have a first axis of draws."""

    def __init__(self, joint: Joint) -> None:
        self.joint, evaluator = joint, joint.evaluator
        self.places: dict[Block, Any] = {}  # of a block's coordinates, in its flattened array
        self.slices: dict[Block, slice] = {}  # and in a position
        self.size = 0
        for block in joint.blocks:
            grid = evaluator.grid(block.rows)
            self.places[block] = grid.flat(evaluator.positions(block.coordinate, block.indices, grid))
            self.slices[block] = slice(self.size, self.size + grid.size)
            self.size += grid.size

    @property
    def mixed(self) -> Indices:
        """The coordinates that a mixture reads, or a sum over the states of a discrete unknown."""
        mixtures = {site for site in self.joint.model.sites if site.distribution.find(Mixture)}
        sums = [term.body for term in self.joint.terms if term.kind == "marginal" or term.site in mixtures]
        read, is_mixed = self.joint.ancestors(sums), np.zeros(self.size, bool)
        for block, columns in self.slices.items():
            is_mixed[columns] = block.coordinate in read
        return np.flatnonzero(is_mixed)

    @property
    def indicators(self) -> dict[int, int]:
        """The coordinates that take two whole values, each with the lower one."""
        found: dict[int, int] = {}
        for block, columns in self.slices.items():
            low, high = block.site.support
            if block.integer and low.is_Integer and high == low + 1:
                found |= dict.fromkeys(range(columns.start, columns.stop), int(low))
        return found

    def arrays(self, positions: Floats) -> dict[Symbol, Floats]:
        """Each array of coordinates, with 0 in the elements that are not coordinates."""
        flat: dict[Symbol, Floats] = {}
        shape = self.joint.evaluator.shape
        for block, places in self.places.items():
            if block.coordinate not in flat:
                flat[block.coordinate] = np.zeros((len(positions), int(np.prod(shape(block.coordinate)))))
            flat[block.coordinate][:, places] = positions[:, self.slices[block]]
        return {array: values.reshape(len(positions), *shape(array)) for array, values in flat.items()}

    def knowing(self, parameters: Mapping[Symbol, Floats], count: int) -> Evaluator:
        """Knows the parameters and every named expression."""
        return self.joint.model.evaluator.branch(count, parameters)

    def positions(
        self, parameters: Mapping[Symbol, Floats], count: int, blocks: Iterable[Block] | None = None
    ) -> Floats:
        """If only some `blocks` are wanted, the coordinates of the others are NaN."""
        evaluator, positions = self.knowing(parameters, count), np.full((count, self.size), np.nan)
        for block in self.slices if blocks is None else blocks:
            grid, columns = evaluator.grid(block.rows).for_draws(count), self.slices[block]
            values = np.broadcast_to(evaluator.at(block.forward, grid), grid.shape)
            positions[:, columns] = values.reshape(count, columns.stop - columns.start)
        return positions

    def beside(self, parameters: Mapping[Symbol, Floats], count: int) -> dict[Symbol, Floats]:
        """The parameters, and their coordinates too."""
        numbers = {DRAW: np.arange(float(count))}  # they tell the count, even when nothing is sampled
        return self.arrays(self.positions(parameters, count)) | dict(parameters) | numbers

    def at_position(self, position: Floats) -> Evaluator:
        """Knows every variable at one position."""
        return self.joint.evaluator.branch(1, self.arrays(position[None]))

    def constrain(self, position: Floats) -> dict[str, Floats]:
        evaluator = self.at_position(position)
        variables = {block.site.variable.name: block.site.variable.symbol for block in self.joint.blocks}
        return {name: evaluator.array(symbol)[0] for name, symbol in variables.items()}

    def unconstrain(self, values: Mapping[str, Any], others: Mapping[str, Any] | None = None) -> Floats:
        """`others` stands in for the parameters that have no value."""
        variables = {block.site.variable.name: block.site.variable for block in self.joint.blocks}
        for name in values.keys() - variables.keys():
            hint = did_you_mean(name, variables) or f"the sampled parameters are {', '.join(variables)}"
            raise Error(f"`{name}` is not a sampled parameter", hint=hint)
        given = {}
        for name, variable in variables.items():
            if name not in values and others is None:
                raise Error(f"no value is given for `{name}`")
            value = values[name] if name in values or others is None else others[name]
            shape = self.joint.evaluator.shape(variable.symbol)
            given[variable.symbol] = _as_array(name, value, shape)[None]
        position: Floats = self.positions(given, 1)[0]
        back = self.at_position(position)
        for block, columns in self.slices.items():
            name, symbol = block.site.variable.name, block.site.variable.symbol
            grid = back.grid(block.site.element_rows).for_draws(1)
            wanted = self.knowing(given, 1).at(block.site.element, grid)
            grid = back.grid(block.site.element_rows).for_draws(1)
            low, high = (back.at(end, grid) for end in block.site.support)
            valid = np.isfinite(position[columns]).all() and np.all((low <= wanted) & (wanted <= high))
            valid &= not (block.integer and (position[columns] % 1).any())
            if name in values and not (
                valid and np.allclose(back.at(block.site.element, grid), wanted, 1e-6, 1e-8)
            ):
                shown = np.array2string(given[symbol][0], threshold=8, separator=", ")
                raise Error(f"`{name}` = {shown} is not inside its support", block.site.span)
        return position


def _as_array(name: str, value: Any, shape: tuple[int, ...]) -> Floats:
    try:
        return np.array(np.broadcast_to(np.asarray(value, float), shape))
    except (TypeError, ValueError):
        wanted = f"numbers of shape {shape}" if shape else "a number"
        raise Error(f"the value of `{name}` must be {wanted}") from None
