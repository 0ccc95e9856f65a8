"""A draw of a hidden Markov chain: forward filtering, and backward sampling."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from mhdsl.ir.operations.forward import Forward, forward, greatest
from mhdsl.ir.operations.record import Operation, register
from mhdsl.machine.instructions import Doubles, not_inlined, shifted
from mhdsl.numerics.matrices import fill


def _chosen(weights: Doubles, states: int, uniform: float) -> int:
    """The first state, from 0, at which the distribution function passes the variate."""
    total = 0.0
    for k in range(states):
        total += weights[k]
    level, state, total = uniform * total, 0, 0.0
    for k in range(states - 1):
        total += weights[k]
        state += total <= level
    return state


@not_inlined
def path(
    single: Doubles, pair: Doubles, uniforms: Doubles, result: Doubles, filtered: Doubles, moves: Doubles,
    in_logs: Doubles, steps: int, states: int, tables: int,
) -> None:  # fmt: skip
    stride, state = states * states if tables > 1 else 0, 0
    forward(single, pair, result, filtered, moves, in_logs, steps, states, tables)
    if not math.isfinite(result[0]):
        fill(result, math.nan, steps)
        return
    for t in range(steps - 1, -1, -1):
        weights, into = shifted(filtered, t * states), (t + 1) * stride + state
        if in_logs[0]:
            for j in range(states if t < steps - 1 else 0):
                weights[j] += pair[into + j * states]
            largest = greatest(weights, states)
            for j in range(states):
                weights[j] = math.exp(weights[j] - largest)
        elif t < steps - 1:
            for j in range(states):
                weights[j] *= moves[into + j * states]
        state = _chosen(weights, states, uniforms[t])
        result[t] = state + 1


@register
class Path(Operation):
    """The states, from 1, that uniform variates draw. They are NaN if no path is possible."""

    takes, gives, work = Forward.takes | {"uniforms": "t"}, "t", Forward.work
    kernel, cost = staticmethod(path), staticmethod(Forward.cost)

    @staticmethod
    def on_arrays(single: Any, pair: Any, uniforms: Any) -> Any:
        filtered, states, onward = Forward.filtered(single, pair), [], 0.0
        for t in reversed(range(single.shape[-2])):
            logs = filtered[..., t, :] + onward
            totals = np.exp(logs - logs.max(-1, keepdims=True)).cumsum(-1)
            state = (totals[..., :-1] <= uniforms[..., t, None] * totals[..., -1:]).sum(-1)
            is_taken = np.arange(logs.shape[-1]) == state[..., None, None]
            onward = np.where(is_taken, pair[..., min(t, pair.shape[-3] - 1), :, :], 0).sum(-1)
            states.append(np.where(np.isnan(totals[..., -1]), np.nan, state + 1))
        return np.stack(states[::-1], axis=-1)
