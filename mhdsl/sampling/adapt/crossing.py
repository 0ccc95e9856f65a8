"""Stages for chains that stay apart: noting where, and tempering."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from mhdsl.sampling import tuning
from mhdsl.sampling.chains import Draws
from mhdsl.sampling.kernels.hamiltonian import HMC
from mhdsl.sampling.kernels.tempering import tempered
from mhdsl.sampling.kernels.walks import RANDOM_WALK
from mhdsl.sampling.plan import Block, Plan
from mhdsl.sampling.target import Floats


def have_mixed(draws: Draws) -> bool:
    """Whether, in each coordinate, the chains' means vary less than the draws within them do."""
    positions = draws.positions
    if len(positions) == 1 or len(draws.rows) < tuning.FEWEST_TO_FIT:
        return True
    return not (positions.mean(1).var(0, ddof=1) > positions.var(1).mean(0)).any()


def are_separated(draws: Draws) -> bool:
    """Whether, in some coordinate, the chains do not even overlap."""
    if len(draws.rows) < tuning.FEWEST_TO_FIT:
        return False
    means, sds = draws.positions.mean(1), draws.positions.std(1).mean(0)
    return bool((np.ptp(means, axis=0) > 2 * tuning.FAR_OFF * sds).any())


def _stay_apart(plan: Plan, draws: Draws) -> bool:
    """Even after the longest window; or some chain never entered a mode that seems to hold real mass."""
    if are_separated(draws) or (plan.repeats == tuning.MOST_DOUBLINGS and not have_mixed(draws)):
        return True
    for block in plan.joint_blocks:
        if block.mixture is not None and len(draws.rows) >= tuning.FEWEST_TO_FIT:
            heavy = np.flatnonzero(block.mixture.shares > 5 * tuning.REAL_SHARE)
            owners = block.mixture.owners(draws.rows[:, block.columns]).reshape(draws.positions.shape[:2])
            if not (owners[..., None] == heavy).any(1).all():
                return True
    return False


def note_separation(plan: Plan, draws: Draws) -> Plan:
    """If the chains stay apart, note where."""
    if not _stay_apart(plan, draws):
        return plan
    places = np.median(draws.positions, axis=1)
    return replace(plan, apart=places if plan.apart is None else np.concatenate((plan.apart, places)))


def may_temper(plan: Plan) -> bool:
    kernel, is_small = plan.context.options.kernel, plan.target.size <= tuning.MOST_FOR_TEMPERING
    return kernel == "tempering" or (kernel == "auto" and is_small and not plan.is_hopeless)


def temper(plan: Plan, draws: Draws) -> Plan:
    """Give each chain replicas, if the user asks or if there are places that it cannot otherwise reach."""
    kernel, size = plan.context.options.kernel, plan.target.size
    if not (kernel == "tempering" or (plan.apart is not None and may_temper(plan))):
        return plan
    sds = np.ones(size)
    for block in plan.joint_blocks:
        sds[block.columns] = np.sqrt(block.metric.variances)
    # The reference covers the draws, the modes, and the bulk of the landmarks.
    modes = [block.mixture.modes for block in plan.blocks if block.mixture is not None]
    covered = np.concatenate((plan.positions if plan.apart is None else plan.apart, draws.rows, *modes))
    center = (covered.max(0) + covered.min(0)) / 2
    spread = np.fmax(np.ptp(covered, axis=0), tuning.FAR_OFF * sds)
    if plan.landmarks is not None:
        spread = np.fmax(spread, np.fmin(np.median(np.abs(plan.landmarks - center), axis=0), 30 * spread))
    depth = 2 * math.log(2 * (spread / sds).max())  # the hottest target is then flat across the reference
    count = math.ceil(depth * math.sqrt(size) / tuning.LADDER_SPACING) - 1
    count = min(max(count, tuning.FEWEST_REPLICAS), tuning.MOST_REPLICAS)
    inverse_temperatures = np.exp(np.linspace(0, -depth, count + 1)[1:])
    replicas = tuple(_replica(plan, beta, center, spread, sds) for beta in inverse_temperatures)
    reason = "" if kernel == "tempering" else "The chains stayed apart in warm-up. "
    return replace(plan, replicas=replicas).noting(f"{reason}Each chain was tempered with {count} replicas.")


def _replica(plan: Plan, inverse_temperature: float, center: Floats, spread: Floats, sds: Floats) -> Plan:
    """A replica needs only to wander, so its trajectories have a set length and few steps."""
    factors = (inverse_temperature + (1 - inverse_temperature) * (sds / spread) ** 2) ** -0.5
    target = tempered(plan.target, inverse_temperature, center, spread)

    def widened(block: Block) -> Block:
        kernel = replace(HMC, smallest_step=tuning.FIRST_ANGLE / 2) if block.is_smooth else RANDOM_WALK
        return Block(block.coordinates, kernel, block.metric.widened(factors[block.columns]))

    return Plan(plan.context, target, plan.blocks, plan.positions).with_each(widened)
