"""Draws a block at a time, so that memory does not grow with their number."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np
from sympy import Symbol

from mhdsl.ir.indexed import Operand, parts_of, symbols_of
from mhdsl.machine.threads import one_blas_thread
from mhdsl.model.checked import CheckedModel
from mhdsl.simulation.distributions import Floats

Key = TypeVar("Key")
Name = TypeVar("Name")
Parameters = Mapping[Symbol, Any]  # each with a first axis of draws
BLOCK = 1 << 20  # elements of one array


def _widths(model: CheckedModel) -> Iterator[int]:
    """How many elements each array, and each matrix within a statement, has in one draw."""
    evaluator = model.evaluator
    statements = [(step.rows, step.body) for step in model.definitions if step.array in evaluator.varying]
    for rows, body in [
        *statements,
        *((site.element_rows, site.distribution.dependencies) for site in model.sites),
    ]:
        yield evaluator.grid(rows).size
        for part in parts_of(body):
            if isinstance(part, Operand):
                copies = 1 if symbols_of(part).isdisjoint(rows.indices) else evaluator.grid(rows).size
                yield copies * math.prod(map(evaluator.integer, part.shape))


def widest(model: CheckedModel) -> int:
    return max([1, *_widths(model)])


@one_blas_thread()  # its threads only contend over a stack of small matrices
def in_blocks(
    function: Callable[[int, dict[Name, Floats]], Mapping[Key, Floats]],
    model: CheckedModel,
    parameters: Mapping[Name, Any],
    count: int | None = None,
    copies: int = 1,
) -> dict[Key, Floats]:
    """Join the results of `function(count, parameters)`, which may hold `copies` of each array."""
    count = len(next(iter(parameters.values()), [0])) if count is None else count
    stride = max(1, BLOCK // max(1, copies * widest(model)))
    joined: dict[Key, Floats] = {}
    for start in range(0, max(count, 1), stride):
        end = min(start + stride, count)
        block = {name: np.asarray(values[start:end], float) for name, values in parameters.items()}
        for key, values in function(end - start, block).items():
            if key not in joined:
                joined[key] = np.empty((count, *values.shape[1:]))
            joined[key][start:end] = values
    return joined
