"""Arrays that depend on a draw, in machine code. All that is computed after sampling goes through here."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sympy import Symbol

from mhdsl.codegen.compiled import DENSITY_FUNCTION
from mhdsl.codegen.module import generate_outputs
from mhdsl.ir.evaluator import Evaluator
from mhdsl.machine.kernels import cached_module
from mhdsl.machine.loading import Library
from mhdsl.passes.collapse import collapse
from mhdsl.passes.extract import extract
from mhdsl.passes.lower import lower, order
from mhdsl.passes.structure import use_matrices
from mhdsl.sampling.evaluate import values
from mhdsl.sampling.target import Floats, Target
from mhdsl.simulation.blocks import over_draws, require_room, stride_for

Given = Mapping[Symbol, NDArray[Any]]  # each with a first axis of draws


def computed(
    evaluator: Evaluator, wanted: Iterable[Symbol], given: Given, count: int, stage: str = "Computing"
) -> dict[Symbol, Floats]:
    """The wanted arrays at `count` draws, by the evaluator's steps. `stage` labels the progress bar."""
    wanted = list(wanted)
    require_room(count, sum(math.prod(evaluator.shape(a)) for a in wanted if a in evaluator.varying))
    arrays = CompiledArrays(evaluator, wanted, given.keys())

    def block(draws: slice) -> dict[Symbol, Floats]:
        return arrays({array: given[array][draws] for array in arrays.reads}, draws.stop - draws.start)

    found = over_draws(block, count, stride_for(count, arrays.width), stage)
    fixed = (array for array in wanted if array not in evaluator.varying)
    return found | {a: np.broadcast_to(evaluator.array(a), (count, *evaluator.shape(a))) for a in fixed}


class CompiledArrays:
    """A function from the given arrays that it `reads` to the wanted ones that differ from draw to draw."""

    def __init__(self, evaluator: Evaluator, wanted: Iterable[Symbol], given: Collection[Symbol]) -> None:
        self.shapes = {array: evaluator.shape(array) for array in wanted if array in evaluator.varying}
        self.reads: list[Symbol] = []
        self.width = 0  # of all that is held for one draw
        if not self.shapes:
            return
        program, sources = extract(evaluator, list(self.shapes), given)
        self.reads = list(sources)
        module = generate_outputs(order(lower(use_matrices(collapse(program)))))
        function = Library(cached_module(module.source, module.functions)).function(DENSITY_FUNCTION)
        no_starts = np.empty((0, program.size))
        self._target = Target(
            function, program.size, module.data, module.settings, module.scratch_size, no_starts
        )
        self._places = dict(zip(self.shapes, module.values.values(), strict=True))
        self._end = max((place.stop for place in self._places.values()), default=0)
        self.width = program.size + self._end

    def __call__(self, given: Given, count: int) -> dict[Symbol, Floats]:
        if not self.shapes:
            return {}
        columns = (given[array].reshape(count, math.prod(given[array].shape[1:])) for array in self.reads)
        rows = np.concatenate([np.empty((count, 0)), *columns], axis=1)
        found = values(self._target, self._target.settings, rows, self._end)
        return {array: found[:, at].reshape(count, *self.shapes[array]) for array, at in self._places.items()}
