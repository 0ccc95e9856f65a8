"""L-BFGS in the whitened coordinates, to find modes and places to start."""

from __future__ import annotations

import math

from mhdsl.machine.inlining import compiled
from mhdsl.sampling.native.layout import Doubles
from mhdsl.sampling.native.points import copy_point, evaluate, place, require, vector
from mhdsl.sampling.native.state import Chain
from mhdsl.sampling.native.vectors import add_scaled, copy, dot, set_scaled
from mhdsl.sampling.target import GRADIENT

MEMORY = 7  # each remembered step has three work vectors: the move, the fall in force, and a weight
LINE_TRIALS = 60


@compiled
def _remembered(chain: Chain, step: int) -> tuple[Doubles, Doubles, Doubles]:
    slot = 1 + 3 * (step % MEMORY)
    return vector(chain, slot), vector(chain, slot + 1), vector(chain, slot + 2)


@compiled
def _set_direction(chain: Chain, direction: Doubles, steps: int, scale: float) -> None:
    """The two-loop recursion. Each move and fall are stored scaled so that their product is 1."""
    free = chain.free
    oldest = steps - MEMORY if steps > MEMORY else 0
    copy(direction, chain.current.force, free)
    for step in range(steps - 1, oldest - 1, -1):
        move, fall, weight = _remembered(chain, step)
        weight[0] = dot(move, direction, free)
        add_scaled(direction, -weight[0], fall, free)
    set_scaled(direction, scale, direction, free)
    for step in range(oldest, steps):
        move, fall, weight = _remembered(chain, step)
        add_scaled(direction, weight[0] - dot(fall, direction, free), move, free)


@compiled
def _search_line(chain: Chain, direction: Doubles, slope: float) -> bool:
    """Leave in `pick` a higher point, which meets the weak Wolfe conditions if any trial does."""
    current, trial, free = chain.current, chain.candidate, chain.free
    low, high, length, found = 0.0, math.inf, 1.0, False
    for _ in range(LINE_TRIALS):
        copy_point(chain, trial, current)
        add_scaled(trial.whitened, length, direction, free)
        place(chain, trial)
        evaluate(chain, trial, GRADIENT)
        new_slope = dot(trial.force, direction, free)
        if trial.density >= current.density + 1e-4 * length * slope and abs(new_slope) < math.inf:
            copy_point(chain, chain.pick, trial)
            low, found = length, True
            if new_slope < 0.9 * slope:
                break
        else:
            high = length
        length = 4 * low if high == math.inf else low + 0.3 * (high - low)
    return found


def climb(chain: Chain) -> None:
    """Take the current point uphill, for at most `iterations` steps."""
    current, free, direction = chain.current, chain.free, chain.work
    require(chain, GRADIENT)
    scale = 1.0 / math.sqrt(1.0 + dot(current.force, current.force, free))
    steps = calm = 0
    for _ in range(chain.iterations):
        _set_direction(chain, direction, steps, scale)
        slope = dot(direction, current.force, free)
        if not slope > 1e-14 or not _search_line(chain, direction, slope):
            return
        move, fall, _weight = _remembered(chain, steps)
        for i in range(free):
            move[i] = chain.pick.whitened[i] - current.whitened[i]
            fall[i] = current.force[i] - chain.pick.force[i]
        curvature = dot(move, fall, free)
        if curvature > 0.0:
            scale = curvature / dot(fall, fall, free)
            set_scaled(move, 1.0 / math.sqrt(curvature), move, free)
            set_scaled(fall, 1.0 / math.sqrt(curvature), fall, free)
            steps += 1
        else:
            steps = 0
        calm = calm + 1 if chain.pick.density - current.density < chain.tolerance else 0
        copy_point(chain, current, chain.pick)
        if calm == 2:
            return
