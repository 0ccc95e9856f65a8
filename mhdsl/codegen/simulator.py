"""Runs a model forwards: machine code, with NumPy's generators between its stages where they are needed."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import sympy
from sympy import Symbol

from mhdsl.codegen.arrays import CompiledArrays, Given
from mhdsl.ir.evaluator import Evaluator
from mhdsl.ir.graphs import components
from mhdsl.ir.grid import Grid
from mhdsl.ir.indexed import Reduction, parts_of
from mhdsl.ir.steps import Step
from mhdsl.model.checked import SampleSite
from mhdsl.model.distributions import JointPart
from mhdsl.model.scope import located
from mhdsl.sampling.target import Floats
from mhdsl.simulation.ancestral import drawn
from mhdsl.simulation.blocks import report_share, stride_for
from mhdsl.simulation.distributions import Sampler
from mhdsl.simulation.forwards import Forwards

MOST_IN_A_RECURRENCE = 1 << 26  # numbers that are held at once


class Stage(NamedTuple):
    compiled: CompiledArrays
    interpreted: list[Symbol]  # in NumPy, from what has been compiled


class Simulator:
    def __init__(self, forwards: Forwards, wanted: Iterable[Symbol]) -> None:
        self.forwards, self.evaluator = forwards, forwards.finished()
        self._inputs = {s: own if s in self.evaluator.steps else s for s, own in forwards.inputs.items()}
        wanted = [array for array in wanted if array in self.evaluator.varying]
        groups = components(wanted, self._reads)
        self._needed = {array for group in groups for array in group}
        self.reads = [symbol for symbol, own in self._inputs.items() if own in self._needed]
        turns, known = self._turns(groups), {*self._inputs.values(), *forwards.noise}
        # An array is handed on if it is wanted, or is read in a later turn. So none is computed twice.
        handed = {*wanted, *(read for a in turns for read in self._reads(a) if turns[read] < turns[a])}
        self._stages: list[Stage] = []
        for turn in range(0, max(turns.values(), default=0) + 1, 2):
            compiled = [
                array for array in turns if turns[array] == turn and array in handed and array not in known
            ]
            interpreted = [array for array in turns if turns[array] == turn + 1]
            self._stages.append(Stage(CompiledArrays(self.evaluator, compiled, known), interpreted))
            known.update(compiled, interpreted)
        self.width = sum(math.prod(self.evaluator.shape(array)) for array in known & self._needed)
        self._drawn_rows = sum(self.evaluator.grid(step.rows).size for step in forwards.sources)
        self._is_slow = any(
            turns[first] % 2 and {first, *rest} & {*self._reads(first)} for first, *rest in groups
        )

    def stride(self, count: int, width: int = 0) -> int:
        """The draws in a block. In NumPy, a turn of a recurrence costs as much for few as for many."""
        if self._is_slow:
            return max(1, MOST_IN_A_RECURRENCE // max(self.width, width))
        return stride_for(count, max(self.width, width))

    def __call__(self, given: Given, count: int, generator: np.random.Generator) -> Evaluator:
        """A branch that holds `count` draws of the wanted arrays."""
        shape, forwards = self.evaluator.shape, self.forwards
        values = {self._inputs[symbol]: given[symbol] for symbol in self.reads}
        for array, variates in forwards.noise.items():
            if array in self._needed:
                values[array] = variates(generator, (count, *shape(array)))
        evaluator = self.evaluator.branch(count, values)
        sampler, done = Sampler(evaluator, generator), 0

        def draw(site: SampleSite, evaluator: Evaluator, grid: Grid) -> Floats:
            nonlocal done
            report_share(done / max(count * self._drawn_rows, 1))
            done += grid.size
            return _drawn(sampler, site, evaluator, grid)

        for step, site in forwards.sources.items():
            evaluator.initial[step.array] = np.full((count, *shape(step.array)), np.nan)
            evaluator.sources[step] = partial(draw, site)
        for compiled, interpreted in self._stages:
            evaluator.values.update(compiled(evaluator.values, count))
            for array in interpreted:
                evaluator.array(array)
        return evaluator

    def _reads(self, array: Symbol) -> list[Symbol]:
        return [read for read in self.evaluator.inputs(array) if read in self.evaluator.varying]

    def _turns(self, groups: Sequence[list[Symbol]]) -> dict[Symbol, int]:
        """The earliest at which each array can be computed. Machine code has even turns, and NumPy odd."""
        turns: dict[Symbol, int] = {}
        for group in groups:
            turn = max((turns.get(read, 0) for array in group for read in self._reads(array)), default=0)
            steps = (step for array in group for step in self.evaluator.steps.get(array, ()))
            is_for_numpy = any(map(self._needs_numpy, steps))
            turns |= dict.fromkeys(group, turn if bool(turn % 2) == is_for_numpy else turn + 1)
        return turns

    def _needs_numpy(self, step: Step) -> bool:
        """A compiled loop has a known length, which a sum over simulated data may lack."""
        ends = (end for part in parts_of(step.body) if isinstance(part, Reduction) for end in part.args[2:])
        return step in self.forwards.sources or not self.evaluator.is_fixed(sympy.Tuple(*ends))


def _drawn(sampler: Sampler, site: SampleSite, evaluator: Evaluator, grid: Grid) -> Floats:
    """None of the elements is given, so single values need not look for any."""
    if site.event or isinstance(site.distribution, JointPart):
        return drawn(sampler, site, False, evaluator, grid)
    with located(site.span):
        return sampler.sample(site.distribution, grid)
