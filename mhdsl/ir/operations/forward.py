"""The forward algorithm: log Σ_z exp(Σ_t single[t, z_t] + Σ_{t>1} pair[t, z_{t-1}, z_t]).

A `pair` with one leading row holds at every step.

The kernel multiplies scaled probabilities, which is fast. A state that falls far behind then underflows, and
that matters if no transition refills it. Such a chain is run again in logarithms.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import sympy

from mhdsl.ir.operations.record import Operation, register
from mhdsl.machine.instructions import Doubles, reordered, shifted
from mhdsl.numerics.elementary import exp

TINY = 1e-100  # a product of three numbers this small does not yet underflow
LOG_TINY = math.log(TINY)


def greatest(values: Doubles, count: int) -> float:
    largest = -math.inf
    for k in range(count):
        largest = max(largest, values[k])
    return largest


@reordered
def _exponentiate(logs: Doubles, scaled: Doubles, rows: int, width: int) -> float:
    """Divide the exponentials of each row by their largest, and return the sum of the logs of those."""
    total = 0.0
    for row in range(rows):
        largest = greatest(shifted(logs, row * width), width)
        total += largest
        for k in range(width):
            scaled[row * width + k] = logs[row * width + k] - largest
    for i in range(rows * width):
        scaled[i] = exp(scaled[i])
    return total


def _has_tiny(logs: Doubles, rows: int, width: int) -> bool:
    """Whether a row has an exponential that is tiny beside its largest, and yet is not 0."""
    found = False
    for row in range(rows):
        largest = greatest(shifted(logs, row * width), width)
        for k in range(width):
            found |= -math.inf < logs[row * width + k] < largest + LOG_TINY
    return found


@reordered
def _predicted(before: Doubles, moves: Doubles, states: int, k: int) -> float:
    total = 0.0
    for j in range(states):
        total += before[j] * moves[j * states + k]
    return total


@reordered
def _scaled(
    single: Doubles, pair: Doubles, filtered: Doubles, moves: Doubles, steps: int, states: int, stride: int
) -> float:
    """NaN, unless it is certain that underflow has lost nothing that matters."""
    tables = steps - 1 if stride else min(steps - 1, 1)
    total = _exponentiate(shifted(pair, stride), shifted(moves, stride), tables, states * states)
    total = (total if stride else total * (steps - 1)) + _exponentiate(single, filtered, steps, states)
    running, least = 1.0, 1.0
    for t in range(steps):
        row, mass = t * states, 0.0
        for k in range(states):
            if t:
                predicted = _predicted(shifted(filtered, row - states), shifted(moves, t * stride), states, k)
                least = min(least, predicted)
                filtered[row + k] *= predicted
            mass += filtered[row + k]
        inverse = 1.0 / mass
        for k in range(states):
            filtered[row + k] *= inverse
        if mass >= TINY and TINY < running < 1 / TINY:
            running *= mass
        else:
            total, running = total + math.log(running) + math.log(mass), 1.0
    # What underflows is swamped if every state is always refilled. Otherwise nothing may have been tiny.
    if least < TINY:
        lost = _has_tiny(single, steps, states) or _has_tiny(shifted(pair, stride), tables, states * states)
        for i in range(steps * states):
            lost |= 0.0 < filtered[i] < TINY
        if lost:
            return math.nan
    return total + math.log(running)


def _log_predicted(before: Doubles, pair: Doubles, states: int, k: int) -> float:
    largest, total = -math.inf, 0.0
    for j in range(states):
        largest = max(largest, before[j] + pair[j * states + k])
    if largest == -math.inf:
        return largest
    for j in range(states):
        total += math.exp(before[j] + pair[j * states + k] - largest)
    return largest + math.log(total)


def _in_logs(
    single: Doubles, pair: Doubles, filtered: Doubles, steps: int, states: int, stride: int
) -> float:
    """This is seldom needed, so it calls libm: inlining mhdsl's own `exp` would slow every compilation."""
    total = 0.0
    for t in range(steps):
        row, mass = shifted(filtered, t * states), 0.0
        for k in range(states):
            row[k] = single[t * states + k]
            if t:
                row[k] += _log_predicted(
                    shifted(filtered, (t - 1) * states), shifted(pair, t * stride), states, k
                )
        largest = greatest(row, states)
        if largest == -math.inf:
            return largest
        for k in range(states):
            mass += math.exp(row[k] - largest)
        log_mass = largest + math.log(mass)
        for k in range(states):
            row[k] -= log_mass
        total += log_mass
    return total


def forward(
    single: Doubles, pair: Doubles, result: Doubles, filtered: Doubles, moves: Doubles, in_logs: Doubles,
    steps: int, states: int, tables: int,
) -> None:  # fmt: skip
    stride = states * states if tables > 1 else 0
    result[0] = _scaled(single, pair, filtered, moves, steps, states, stride)
    in_logs[0] = 0.0 if math.isfinite(result[0]) else 1.0
    if in_logs[0]:
        result[0] = _in_logs(single, pair, filtered, steps, states, stride)


@reordered
def _smooth(before: Doubles, moves: Doubles, pair_adjoint: Doubles, seed: float, states: int) -> None:
    """Turn a step's filtered probabilities into posterior ones, given those of the step that follows it."""
    later = shifted(before, states)
    for k in range(states):
        if later[k] != 0.0:
            later[k] /= _predicted(before, moves, states, k)
    for j in range(states):
        posterior = 0.0
        for k in range(states):
            share = before[j] * moves[j * states + k] * later[k]
            pair_adjoint[j * states + k] += seed * share
            posterior += share
        before[j] = posterior


def _smooth_logs(before: Doubles, pair: Doubles, pair_adjoint: Doubles, seed: float, states: int) -> None:
    """As `_smooth`, where the filtered probabilities and the moves are logarithms."""
    later = shifted(before, states)
    for k in range(states):
        later[k] = (
            math.log(later[k]) - _log_predicted(before, pair, states, k) if later[k] > 0.0 else -math.inf
        )
    for j in range(states):
        posterior = 0.0
        for k in range(states):
            share = math.exp(before[j] + pair[j * states + k] + later[k])
            pair_adjoint[j * states + k] += seed * share
            posterior += share
        before[j] = posterior


def forward_adjoint(
    single: Doubles, pair: Doubles, result: Doubles, filtered: Doubles, moves: Doubles, in_logs: Doubles,
    single_adjoint: Doubles, pair_adjoint: Doubles, adjoint: Doubles, steps: int, states: int, tables: int,
) -> None:  # fmt: skip
    """The derivative with respect to each term is the posterior probability of its states."""
    stride, seed, logs = states * states if tables > 1 else 0, adjoint[0], in_logs[0] != 0.0
    if seed == 0.0:  # the chain may be impossible, and then it has no probabilities
        return
    if logs:
        for i in range((steps - 1) * states, steps * states):
            filtered[i] = math.exp(filtered[i])
    for t in range(steps - 1, -1, -1):
        for i in range(t * states, (t + 1) * states):
            single_adjoint[i] += seed * filtered[i]
        if t:
            before, shares = shifted(filtered, (t - 1) * states), shifted(pair_adjoint, t * stride)
            if logs:
                _smooth_logs(before, shifted(pair, t * stride), shares, seed, states)
            else:
                _smooth(before, shifted(moves, t * stride), shares, seed, states)


@register
class Forward(Operation):
    takes, work = {"single": "tk", "pair": "skk"}, ("tk", "skk", "")
    kernel, adjoint = staticmethod(forward), staticmethod(forward_adjoint)
    cost = staticmethod(lambda t, k, s: 5 * t * k + 0.15 * t * k**2)

    @staticmethod
    def filtered(single: Any, pair: Any) -> Any:
        """log P(z_t = k, everything up to t), over (..., t, k)."""
        steps = [single[..., 0, :]]
        for t in range(1, single.shape[-2]):
            moves = steps[-1][..., None] + pair[..., min(t, pair.shape[-3] - 1), :, :]
            steps.append(np.logaddexp.reduce(moves, axis=-2) + single[..., t, :])
        return np.stack(np.broadcast_arrays(*steps), axis=-2)

    @staticmethod
    def on_arrays(single: Any, pair: Any) -> Any:
        return np.logaddexp.reduce(Forward.filtered(single, pair)[..., -1, :], axis=-1)

    @staticmethod
    def exactly(single: Any, pair: Any) -> Any:
        weights = sympy.Matrix([single[0]]).applyfunc(sympy.exp)
        for t in range(1, len(single)):
            moves = sympy.Matrix(pair[min(t, len(pair) - 1)]).applyfunc(sympy.exp)
            weights = weights * moves * sympy.diag(*map(sympy.exp, single[t]))
        return {(): sympy.log(sum(weights))}
