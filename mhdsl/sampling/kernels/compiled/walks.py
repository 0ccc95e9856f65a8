"""Proposals for a whole block that need no gradient."""

from __future__ import annotations

import math

from mhdsl.machine.instructions import shifted
from mhdsl.sampling import tuning
from mhdsl.sampling.kernels.walks import ProposalState, WalkState
from mhdsl.sampling.native.lowering import call_model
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
from mhdsl.sampling.native.vectors import dot, set_scaled


def random_walk(state: WalkState, metric: Metric, chain: Chain) -> None:
    step = step_at(state.step)
    fill_normal(chain.random, state.whitened, metric.count)
    displace(chain, metric, begin_candidate(chain), step.size, state.whitened)
    adapt(chain, step, metropolis(chain, 0.0))


def leap(state: WalkState, metric: Metric, chain: Chain) -> None:
    """Propose from the Student t that the metric describes, wherever the chain is."""
    count, degrees = metric.count, tuning.T_DEGREES
    old, new = state.whitened, shifted(state.whitened, count)
    product = 1.0
    for _ in range(degrees // 2):
        product *= uniform(chain.random)
    chi_squared = -2 * math.log(product)
    whiten(chain, metric, chain.current.position, old)
    fill_normal(chain.random, new, count)
    set_scaled(new, math.sqrt(degrees / chi_squared), new, count)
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
