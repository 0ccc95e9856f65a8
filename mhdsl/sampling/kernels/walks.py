"""Kernels that propose a whole block and need no gradient."""

from __future__ import annotations

import math
from dataclasses import dataclass

from mhdsl.machine.instructions import Doubles, shifted
from mhdsl.numerics.vectors import dot, set_scaled
from mhdsl.sampling import tuning
from mhdsl.sampling.kernels.base import Kernel
from mhdsl.sampling.native.entries import Entry
from mhdsl.sampling.native.layout import Struct, call_model, pointer, struct
from mhdsl.sampling.native.memory import Memory
from mhdsl.sampling.native.points import (
    adapt,
    begin_candidate,
    displace,
    metropolis,
    place_candidate,
    step_at,
    whiten,
)
from mhdsl.sampling.native.random import fill_normal, uniform
from mhdsl.sampling.native.state import Chain, Metric
from mhdsl.sampling.target import Compiled, Floats, Target


@struct
class WalkState(Struct):
    step: int
    whitened: Doubles  # two vectors


@struct
class ProposalState(Struct):
    function: int
    data: Doubles


def random_walk(state: WalkState, metric: Metric, chain: Chain) -> None:
    step = step_at(state.step)
    fill_normal(chain.random, state.whitened, metric.count)
    displace(chain, metric, begin_candidate(chain), step.size, state.whitened)
    adapt(chain, step, metropolis(chain, 0.0))


def fill_student(chain: Chain, vector: Doubles, count: int) -> None:
    product = 1.0
    for _ in range(tuning.T_DEGREES // 2):
        product *= uniform(chain.random)
    chi_squared = -2 * math.log(product)
    fill_normal(chain.random, vector, count)
    set_scaled(vector, math.sqrt(tuning.T_DEGREES / chi_squared), vector, count)


def leap(state: WalkState, metric: Metric, chain: Chain) -> None:
    """Propose from the Student t that the metric describes, wherever the chain is."""
    count, degrees = metric.count, tuning.T_DEGREES
    old, new = state.whitened, shifted(state.whitened, count)
    whiten(chain, metric, chain.current.position, old)
    fill_student(chain, new, count)
    place_candidate(chain, metric, new)
    ratio = (degrees + dot(new, new, count)) / (degrees + dot(old, old, count))
    metropolis(chain, 0.5 * (degrees + count) * math.log(ratio))


def walk_and_leap(state: WalkState, metric: Metric, chain: Chain) -> None:
    leap(state, metric, chain)
    random_walk(state, metric, chain)


def user_proposal(state: ProposalState, metric: Metric, chain: Chain) -> None:
    model, current, candidate = chain.model, chain.current.position, begin_candidate(chain)
    for i in range(metric.count):
        candidate[metric.coordinates[i]] = uniform(chain.random)
    log_hastings = call_model(
        state.function, current, candidate, state.data, model.settings, model.scratch, 0
    )
    chain.acceptance = metropolis(chain, log_hastings)


_USER_PROPOSAL = Entry(user_proposal)


@dataclass(frozen=True, kw_only=True)
class Walk(Kernel):
    acceptance: float | None = None  # to tune the step for; None for the best rate of a random walk
    evaluations: int | None = 1

    def state(self, target: Target, count: int, steps: int, memory: Memory) -> Struct:
        return WalkState(steps, memory.zeros(2 * count))

    # The optima for a normal target, in one dimension and in many (Gelman, Roberts and Gilks).
    def target_acceptance(self, count: int) -> float:
        return self.acceptance or 0.234 + 0.206 / count

    def first_step(self, count: int) -> float:
        return 1.0 if self.acceptance else 2.38 / math.sqrt(count)

    def pace(self, count: int) -> int:
        return min(2 + 3 * count, tuning.SLOWEST_PACE)


@dataclass(frozen=True, kw_only=True)
class UserProposal(Kernel):
    """A `propose` statement."""

    function: Compiled
    data: Floats
    name: str = "metropolis"
    entry: Entry = _USER_PROPOSAL
    uses_metric: bool = False

    def state(self, target: Target, count: int, steps: int, memory: Memory) -> Struct:
        return ProposalState(self.function.address, pointer(self.data))

    def pace(self, count: int) -> int:
        return tuning.GIBBS_PACE


RANDOM_WALK = Walk(name="rwm", entry=Entry(random_walk))
WALK_AND_LEAP = Walk(name="rwm with independence proposals", entry=Entry(walk_and_leap), evaluations=2)
