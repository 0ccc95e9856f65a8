"""The No-U-Turn sampler (Hoffman and Gelman), with multinomial weights and no recursion."""

from __future__ import annotations

import math

from mhdsl.machine.inlining import compiled, reordered
from mhdsl.sampling.kernels.hamiltonian import draw_momentum, hit_wall, leapfrog, shears
from mhdsl.sampling.native.layout import Doubles
from mhdsl.sampling.native.points import copy_point, vector
from mhdsl.sampling.native.random import uniform
from mhdsl.sampling.native.state import Chain, Point
from mhdsl.sampling.native.vectors import copy, set_scaled

DIVERGENCE = 1000.0
LARGEST_LOG_WEIGHT = 500.0  # reached only on the way in from a wild start
STEP_JITTER = 0.15  # keeps the doubled lengths from resonating with the target's period


@reordered
def _turned(
    start: Doubles, start_momentum: Doubles, end: Doubles, end_momentum: Doubles, sign: float, count: int
) -> bool:
    """Whether either end is closing the gap. `sign` makes the start's momentum point towards the end."""
    at_start = at_end = 0.0
    for i in range(count):
        gap = end[i] - start[i]
        at_start += gap * start_momentum[i]
        at_end += gap * end_momentum[i]
    return sign * at_start <= 0.0 or at_end <= 0.0


@compiled
def _extend(chain: Chain, end: Point, momentum: Doubles, step: float, leaves: int) -> tuple[float, int]:
    """Add a subtree beyond `end`, and leave a draw from it in `pick`.

    Returns its weight, which is -1 if it diverged or turned, and how many leaves count towards the
    acceptance rate. The first leaf of each unfinished part waits on a stack of work vectors.
    """
    kick, drift = shears(step)
    free, total, waiting = chain.free, 0.0, 0
    for leaf in range(leaves):
        log_weight = chain.energy - leapfrog(chain, end, momentum, kick, drift)
        if not log_weight > -DIVERGENCE:
            if hit_wall(chain, end):  # says nothing of the step, unless it is the first
                return -1.0, leaf + (leaves == 1)
            chain.diverging = 1
            return -1.0, leaf + 1
        weight = math.exp(log_weight if log_weight < LARGEST_LOG_WEIGHT else LARGEST_LOG_WEIGHT)
        chain.acceptance += weight if weight < 1.0 else 1.0
        total += weight
        if uniform(chain.random) * total < weight:
            copy_point(chain, chain.pick, end)
        if leaf % 2 == 0:
            waiting += 1
            copy(vector(chain, 2 * waiting), end.whitened, free)
            copy(vector(chain, 2 * waiting + 1), momentum, free)
            continue
        # Each trailing 1 of the leaf's index finishes a part; the largest may be half of a later one.
        finished, index = waiting, leaf
        while index % 2 == 1:
            start, start_momentum = vector(chain, 2 * finished), vector(chain, 2 * finished + 1)
            if _turned(start, start_momentum, end.whitened, momentum, 1.0, free):
                return -1.0, leaf + 1
            waiting, finished, index = finished, finished - 1, index // 2
    return total, leaves


def no_u_turn(chain: Chain) -> None:
    # Each end's momentum points away from the other end, so that both are integrated forwards.
    end, momentum = chain.candidate, chain.work
    other, other_momentum = chain.spare, vector(chain, 1)
    draw_momentum(chain, momentum)
    set_scaled(other_momentum, -1.0, momentum, chain.free)
    copy_point(chain, end, chain.current)
    copy_point(chain, other, chain.current)
    step = chain.dial[0] * (1 + STEP_JITTER * (2 * uniform(chain.random) - 1))
    total, counted = 1.0, 0
    chain.acceptance, chain.depth = 0.0, 0
    while chain.depth < chain.max_depth:
        if uniform(chain.random) < 0.5:
            end, momentum, other, other_momentum = other, other_momentum, end, momentum
        weight, leaves = _extend(chain, end, momentum, step, 1 << chain.depth)
        counted += leaves
        if weight < 0.0:
            break
        chain.depth += 1
        if uniform(chain.random) * total < weight:
            copy_point(chain, chain.current, chain.pick)
        total += weight
        if _turned(other.whitened, other_momentum, end.whitened, momentum, -1.0, chain.free):
            break
    chain.acceptance /= counted
