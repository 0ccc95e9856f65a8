"""The forward algorithm and its adjoint. See `matrices` for the arguments.

Both operands are overwritten: `single` with the filtered probabilities of the states, and `pair` with
transition weights scaled to a largest of 1.
"""

from __future__ import annotations

import math

from mhdsl.machine.instructions import Doubles, reordered
from mhdsl.numerics.elementary import exp

TINY = 1e-150  # a running product is moved into the logarithm before it can underflow


@reordered
def _exponentiate(scratch: Doubles, start: int, rows: int, width: int) -> float:
    """Divide the exponentials of each row by their largest, and return the sum of the logs of those."""
    total = 0.0
    for number in range(rows):
        row, largest = start + number * width, -math.inf
        for k in range(width):
            largest = max(largest, scratch[row + k])
        total += largest
        for k in range(width):
            scratch[row + k] -= largest
    for i in range(rows * width):
        scratch[start + i] = exp(scratch[start + i])
    return total


@reordered
def _predicted(scratch: Doubles, before: int, moves: int, states: int, k: int) -> float:
    total = 0.0
    for j in range(states):
        total += scratch[before + j] * scratch[moves + j * states + k]
    return total


@reordered
def forward(
    scratch: Doubles, single: int, pair: int, result: int, shift: int, steps: int, states: int, tables: int
) -> None:
    stride = states * states if tables > 1 else 0
    total = _exponentiate(scratch, single, steps, states)
    if tables > 1:
        total += _exponentiate(scratch, pair + stride, steps - 1, stride)
    elif steps > 1:
        total += (steps - 1) * _exponentiate(scratch, pair, 1, states * states)
    running = 1.0
    for t in range(steps):
        row, mass = single + t * states, 0.0
        for k in range(states):
            if t:
                scratch[row + k] *= _predicted(scratch, row - states, pair + t * stride, states, k)
            mass += scratch[row + k]
        inverse = 1.0 / mass
        for k in range(states):
            scratch[row + k] *= inverse
        if mass < TINY or not TINY < running < 1 / TINY:
            total, running = total + math.log(running) + math.log(mass), 1.0
        else:
            running *= mass
    scratch[result] = total + math.log(running)


@reordered
def forward_adjoint(
    scratch: Doubles, single: int, pair: int, result: int, shift: int, steps: int, states: int, tables: int
) -> None:
    """The adjoint of each term is the posterior probability of its states."""
    stride, last = states * states if tables > 1 else 0, single + (steps - 1) * states
    for k in range(states):
        scratch[last + shift + k] = scratch[result + shift] * scratch[last + k]
    for t in range(steps - 1, 0, -1):
        before, moves = single + (t - 1) * states, pair + t * stride
        for k in range(states):
            later = scratch[before + states + shift + k]
            if later != 0.0:
                later /= _predicted(scratch, before, moves, states, k)
                for j in range(states):
                    share = later * scratch[before + j] * scratch[moves + j * states + k]
                    scratch[moves + shift + j * states + k] += share
                    scratch[before + shift + j] += share
