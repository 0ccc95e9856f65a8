"""The No-U-Turn sampler (Hoffman and Gelman), with Betancourt's weights and criterion, and no recursion.

A span of the trajectory is three vectors: its first momentum, its last, and the sum of them all.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from mhdsl.machine.instructions import Doubles, reordered, shifted
from mhdsl.numerics.vectors import copy
from mhdsl.sampling import tuning
from mhdsl.sampling.kernels.base import Kernel
from mhdsl.sampling.kernels.hamiltonian import draw_phase, is_blocked, leapfrog, reverse
from mhdsl.sampling.native.entries import Entry
from mhdsl.sampling.native.layout import Struct, struct
from mhdsl.sampling.native.memory import Memory
from mhdsl.sampling.native.points import adapt, copy_point, step_at
from mhdsl.sampling.native.random import uniform
from mhdsl.sampling.native.state import Chain, Metric, Point
from mhdsl.sampling.target import Target

LARGEST_LOG_WEIGHT = 500.0  # reached only on the way in from a wild start


@struct
class TreeState(Struct):
    step: int
    max_depth: int
    forward: Point
    backward: Point
    phases: Doubles  # one for each end
    spans: Doubles  # a stack: the tree so far, and the unfinished parts of its new half


def _begin_span(span: Doubles, momentum: Doubles, count: int) -> None:
    for part in range(3):
        copy(shifted(span, part * count), momentum, count)


@reordered
def _join(span: Doubles, count: int) -> bool:
    """Add the next span on the stack to this one. Returns whether both ends still lead away from each other.

    A whole turn would look like none. So each half is checked too, with one more point from across the join.
    """
    other = shifted(span, 3 * count)
    whole_first = whole_last = early_first = early_last = late_first = late_last = 0.0
    for i in range(count):
        first, before, after, last = span[i], span[count + i], other[i], other[count + i]
        early, late = span[2 * count + i], other[2 * count + i]
        whole_first += first * (early + late)
        whole_last += last * (early + late)
        early_first += first * (early + after)
        early_last += after * (early + after)
        late_first += before * (before + late)
        late_last += last * (before + late)
        span[count + i], span[2 * count + i] = last, early + late
    is_open_across = early_first > 0.0 and early_last > 0.0 and late_first > 0.0 and late_last > 0.0
    return whole_first > 0.0 and whole_last > 0.0 and is_open_across


def _extend(
    state: TreeState, metric: Metric, chain: Chain, end: Point, phase: Doubles, leaves: int
) -> tuple[float, int]:
    """Add a subtree beyond `end`, and leave a draw from it as the candidate.

    Returns its weight, which is -1 if it diverged or turned, and how many leaves count towards acceptance.
    """
    kick, count = math.tan(0.5 * step_at(state.step).size), metric.count
    total, top = 0.0, 0
    for leaf in range(leaves):
        log_weight = chain.energy - leapfrog(chain, metric, end, phase, kick)
        if not log_weight > -tuning.DIVERGENCE:
            if is_blocked(chain, end):  # says nothing of the step, unless it is the first
                return -1.0, 1 if leaves == 1 else leaf
            chain.diverging = 1
            return -1.0, leaf + 1
        weight = math.exp(log_weight if log_weight < LARGEST_LOG_WEIGHT else LARGEST_LOG_WEIGHT)
        chain.acceptance += weight if weight < 1.0 else 1.0
        total += weight
        if uniform(chain.random) * total < weight:
            copy_point(chain, chain.candidate, end)
        top, index = top + 1, leaf
        _begin_span(shifted(state.spans, 3 * count * top), phase, count)
        while index % 2 == 1:  # each trailing 1 of the leaf's index finishes a part
            top, index = top - 1, index // 2
            if not _join(shifted(state.spans, 3 * count * top), count):
                return -1.0, leaf + 1
    return total, leaves


def no_u_turn(state: TreeState, metric: Metric, chain: Chain) -> None:
    # Each end's momentum points away from the other end, so that both are integrated forwards.
    count, tree = metric.count, state.spans
    end, phase = state.forward, state.phases
    other, other_phase = state.backward, shifted(state.phases, 2 * count)
    draw_phase(chain, metric, phase)
    reverse(other_phase, phase, count)
    copy_point(chain, end, chain.current)
    copy_point(chain, other, chain.current)
    _begin_span(tree, phase, count)
    total, counted = 1.0, 0
    chain.acceptance, chain.depth = 0.0, 0
    while chain.depth < state.max_depth:
        if uniform(chain.random) < 0.5:
            end, phase, other, other_phase = other, other_phase, end, phase
            for i in range(count):
                tree[i], tree[count + i] = -tree[count + i], -tree[i]
                tree[2 * count + i] = -tree[2 * count + i]
        weight, leaves = _extend(state, metric, chain, end, phase, 1 << chain.depth)
        counted += leaves
        if weight < 0.0:
            break
        chain.depth += 1
        if uniform(chain.random) * total < weight:
            copy_point(chain, chain.current, chain.candidate)
        total += weight
        if not _join(tree, count):
            break
    adapt(chain, step_at(state.step), chain.acceptance / counted)


_NO_U_TURN = Entry(no_u_turn)


@dataclass(frozen=True, kw_only=True)
class NoUTurn(Kernel):
    max_depth: int = tuning.MAX_DEPTH
    name: str = "nuts"
    entry: Entry = _NO_U_TURN
    largest_step: float = math.pi / 4  # so that half a turn has several points to choose from
    needs_gradient: bool = True
    statistics: tuple[str, ...] = ("energy", "tree_depth")

    def state(self, target: Target, count: int, steps: int, memory: Memory) -> Struct:
        ends = memory.point(target.size), memory.point(target.size)
        spans = memory.zeros(3 * count * (self.max_depth + 1))
        return TreeState(steps, self.max_depth, *ends, memory.zeros(4 * count), spans)

    def target_acceptance(self, count: int) -> float:
        return tuning.NUTS_ACCEPTANCE

    def first_step(self, count: int) -> float:
        return tuning.FIRST_ANGLE


NUTS = NoUTurn()
