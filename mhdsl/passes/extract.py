"""A program with no density: the steps that lead from some arrays to others."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from functools import cache

import numpy as np
import sympy
from sympy import Expr, Symbol

from mhdsl.functions.logic import Present
from mhdsl.functions.primitive import Comparison, Where
from mhdsl.ir.evaluator import Evaluator
from mhdsl.ir.graphs import reachable
from mhdsl.ir.indexed import Choose, Element, rewrite, symbols_of
from mhdsl.ir.steps import Rows, Step
from mhdsl.model.scope import located
from mhdsl.passes.flatten import Program
from mhdsl.passes.workspace import Workspace


def extract(
    evaluator: Evaluator, wanted: Sequence[Symbol], given: Collection[Symbol]
) -> tuple[Program, dict[Symbol, Symbol]]:
    """The program, whose outputs are named by their places in `wanted`; and the input for each given array.

    It computes what `evaluator.branch(count, given)` would.
    """
    workspace = Workspace(evaluator)
    whole = set(given) - evaluator.partial

    def inputs(array: Symbol) -> list[Symbol]:
        return (
            [] if array in whole else [read for read in evaluator.inputs(array) if read in evaluator.varying]
        )

    needed, missing = reachable(wanted, inputs), _Missing(workspace)
    sources = {
        array: array if array in whole else workspace.temporary(evaluator.shape(array))
        for array in needed
        if array in given
    }
    steps: list[Step] = []
    for array in (array for array in needed if array not in whole):
        steps += unwritten(workspace, array, sources.get(array), missing.value)
        steps += (step.with_body(missing.passed_on(step.body)) for step in evaluator.steps.get(array, ()))
    outputs = {}
    for place, array in enumerate(wanted):
        is_sum = any(step.accumulates for step in evaluator.steps.get(array, ()))
        if array in whole or is_sum:  # neither can lie where the outputs do
            loops = workspace.loops(*evaluator.shape(array))
            copy, indices = workspace.spanning(loops), Rows(loops).indices
            steps.append(Step(copy, indices, Rows(loops), Element(array, *indices)))
            array = copy
        outputs[str(place)] = array

    ends = np.cumsum([0, *(math.prod(evaluator.shape(array)) for array in sources)]).tolist()
    starts = dict(zip(sources.values(), ends, strict=False))
    flat = tuple(_rectangular(workspace, steps))
    return Program(workspace, ends[-1], starts, flat, (), outputs, (), None), sources


def _rectangular(workspace: Workspace, steps: Sequence[Step]) -> Iterator[Step]:
    for step in steps:
        with located(step.span):
            flat = workspace.rectangular(step.with_body(workspace.with_signs(step.body)))
        if flat is not None:
            yield flat


def unwritten(workspace: Workspace, array: Symbol, source: Symbol | None, nan: Symbol) -> list[Step]:
    """A step for the elements that the array's own steps leave: they come from the source, or are NaN."""
    evaluator = workspace.evaluator
    steps = evaluator.steps.get(array, ())
    if any(step.accumulates for step in steps):
        return []
    is_left = np.ones(evaluator.shape(array), bool)
    for step in steps:
        grid = evaluator.grid(step.rows)
        is_left.flat[grid.flat(evaluator.positions(array, step.indices, grid))] = False
    if not is_left.any():
        return []
    axes = workspace.loops(*is_left.shape)
    loops, values = workspace.listing(workspace.grid(axes).take(np.flatnonzero(is_left)))
    indices = tuple(values[axis.symbol] for axis in axes)
    return [Step(array, indices, Rows(loops), nan if source is None else Element(source, *indices))]


class _Missing:
    """A missing value makes a comparison, a choice or a read missing. Machine code would pick a side."""

    def __init__(self, workspace: Workspace) -> None:
        self.evaluator, self.value = workspace.evaluator, workspace.column(np.nan)
        self._has_gaps = cache(self._may_have_gaps)

    def passed_on(self, body: Expr) -> Expr:
        return rewrite(body, self._guarded)

    def _guarded(self, node: Expr) -> Expr:
        deciding: Sequence[Expr] = ()
        if isinstance(node, Comparison):
            deciding = node.args
        elif isinstance(node, Where | Choose):
            deciding = node.args[:1]
        elif isinstance(node, Element):
            deciding = node.args[1:]
        doubtful = [part for part in deciding if self._may_be_missing(part)]
        if not doubtful or self.evaluator.is_fixed(node):
            return node
        return Where(sympy.Mul(*map(Present, doubtful)), node, self.value)

    def _may_be_missing(self, part: Expr) -> bool:
        return not isinstance(part, Present) and any(map(self._has_gaps, symbols_of(part)))

    def _may_have_gaps(self, symbol: Symbol) -> bool:
        evaluator = self.evaluator
        if symbol in evaluator.varying:
            return True
        is_data = symbol in evaluator.values or symbol in evaluator.steps
        return is_data and bool(np.isnan(evaluator.array(symbol)).any())
