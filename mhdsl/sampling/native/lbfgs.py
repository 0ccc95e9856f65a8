"""L-BFGS, going uphill in a metric's whitened coordinates."""

from __future__ import annotations

import math

from mhdsl.machine.instructions import Doubles, shifted
from mhdsl.numerics.vectors import add_scaled, copy, dot, set_scaled
from mhdsl.sampling.native.layout import Struct, struct
from mhdsl.sampling.native.points import (
    begin_candidate,
    chain_at,
    copy_point,
    displace,
    evaluate,
    metric_at,
    whiten_gradient,
)
from mhdsl.sampling.native.state import Chain, Metric, Point
from mhdsl.sampling.target import GRADIENT

REMEMBERED = 7  # steps
LINE_TRIALS = 60


@struct
class Optimisation(Struct):
    """Positions to take uphill in place: every `stride`th, from `row` on."""

    chain: int
    best: Point
    memory: Doubles  # 3 vectors, and 3 more for each remembered step
    metric: int
    iterations: int
    tolerance: float
    row: int
    rows: int
    stride: int
    positions: Doubles
    log_densities: Doubles


def _remembered(state: Optimisation, step: int, count: int) -> tuple[Doubles, Doubles, Doubles]:
    """A step's move and the fall in the gradient, scaled so that their product is 1, and a weight."""
    move = shifted(state.memory, 3 * (1 + step % REMEMBERED) * count)
    return move, shifted(move, count), shifted(move, 2 * count)


def _precondition(state: Optimisation, direction: Doubles, steps: int, scale: float, count: int) -> None:
    """The two-loop recursion."""
    oldest = steps - REMEMBERED if steps > REMEMBERED else 0
    for step in range(steps - 1, oldest - 1, -1):
        move, fall, weight = _remembered(state, step, count)
        weight[0] = dot(move, direction, count)
        add_scaled(direction, -weight[0], fall, count)
    set_scaled(direction, scale, direction, count)
    for step in range(oldest, steps):
        move, fall, weight = _remembered(state, step, count)
        add_scaled(direction, weight[0] - dot(fall, direction, count), move, count)


def _search_line(
    state: Optimisation, metric: Metric, chain: Chain, direction: Doubles, slope: float
) -> float:
    """Leave in `best` a higher point, meeting the weak Wolfe conditions if any does. Returns its step."""
    trial, gradient = chain.candidate, shifted(state.memory, 2 * metric.count)
    low, high, length = 0.0, math.inf, 1.0
    for _ in range(LINE_TRIALS):
        displace(chain, metric, begin_candidate(chain), length, direction)
        evaluate(chain, trial, GRADIENT)
        whiten_gradient(chain, metric, trial.gradient, gradient)
        new_slope = dot(gradient, direction, metric.count)
        is_higher = trial.log_density >= chain.current.log_density + 1e-4 * length * slope
        if is_higher and abs(new_slope) < math.inf:
            copy_point(chain, state.best, trial)
            low = length
            if new_slope < 0.9 * slope:
                break
        else:
            high = length
        length = 4 * low if high == math.inf else low + 0.3 * (high - low)
    return low


def _ascend(state: Optimisation, metric: Metric, chain: Chain) -> None:
    current, count = chain.current, metric.count
    direction, gradient = state.memory, shifted(state.memory, count)
    evaluate(chain, current, GRADIENT)
    whiten_gradient(chain, metric, current.gradient, gradient)
    scale = 1.0 / math.sqrt(1.0 + dot(gradient, gradient, count))
    steps = calm = 0
    for _ in range(state.iterations):
        copy(direction, gradient, count)
        _precondition(state, direction, steps, scale, count)
        slope, evaluations = dot(direction, gradient, count), chain.evaluations
        length = _search_line(state, metric, chain, direction, slope) if slope > 1e-14 else 0.0
        if not length:
            return
        move, fall, _weight = _remembered(state, steps, count)
        copy(fall, gradient, count)
        whiten_gradient(chain, metric, state.best.gradient, gradient)
        add_scaled(fall, -1.0, gradient, count)
        curvature = length * dot(direction, fall, count)
        if curvature > 0.0:
            scale = curvature / dot(fall, fall, count)
            set_scaled(move, length / math.sqrt(curvature), direction, count)
            set_scaled(fall, 1.0 / math.sqrt(curvature), fall, count)
            steps += 1
        else:
            steps = 0
        is_stuck = chain.evaluations - evaluations == LINE_TRIALS  # at a wall, or lost in rounding
        calm = calm + 1 if is_stuck or state.best.log_density - current.log_density < state.tolerance else 0
        copy_point(chain, current, state.best)
        if calm == 2:
            return


def optimise(state: Optimisation) -> None:
    chain = chain_at(state.chain)
    while state.row < state.rows:
        position = shifted(state.positions, state.row * chain.model.size)
        copy(chain.current.position, position, chain.model.size)
        _ascend(state, metric_at(state.metric), chain)
        copy(position, chain.current.position, chain.model.size)
        state.log_densities[state.row] = chain.current.log_density
        state.row += state.stride
