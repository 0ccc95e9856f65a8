"""Between a position in the coordinates that `derive` prints and the user's own variables, in NumPy."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from sympy import Symbol

from mhdsl.ir.evaluator import Evaluator
from mhdsl.passes.blocks import Block
from mhdsl.passes.joint import Joint
from mhdsl.sampling.target import Floats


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
