"""Stages that choose the kernels."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from mhdsl.sampling import tuning
from mhdsl.sampling.adapt.metrics import spread
from mhdsl.sampling.chains import Draws
from mhdsl.sampling.kernels.hamiltonian import HMC, hmc_for
from mhdsl.sampling.kernels.nuts import NUTS, NoUTurn
from mhdsl.sampling.plan import Block, Plan
from mhdsl.sampling.registry import AUTOMATIC


def is_chosen_by_warmup(plan: Plan, block: Block) -> bool:
    """Whether it may take either NUTS or HMC."""
    return block.kernel.needs_gradient and plan.context.options.kernel in (*AUTOMATIC, HMC.name)


def choose_kernels(plan: Plan, draws: Draws, longest: float = tuning.LONGEST_FOR_HMC) -> Plan:
    """In a metric that fits, a trajectory of set length takes half the steps of NUTS."""
    is_asked = plan.context.options.kernel == HMC.name

    def chosen(block: Block) -> Block:
        if not is_chosen_by_warmup(plan, block):
            return block
        if not block.is_smooth:  # only a short trajectory stays off a near constraint
            return replace(block, kernel=replace(HMC, length=1.0, jitter=0.95) if is_asked else NUTS)
        slowest = spread(plan, block, draws)
        suits_hmc = is_asked or (slowest < longest and not block.has_heavy_tails)
        if plan.context.options.draws is None and plan.draw_cost > tuning.COSTLY_DRAW:
            # The checks pass soonest if the slowest coordinate turns only a quarter: squares then mix best.
            slowest = max(slowest * math.pi / 2 / tuning.TURN, 1.0)
        return replace(block, kernel=hmc_for(slowest) if suits_hmc else NUTS)

    return plan.with_each(chosen)


def take_more_care(plan: Plan, draws: Draws) -> Plan:
    """A smaller step. The second time, HMC instead, which shortens its steps just where it must."""

    def careful(block: Block) -> Block:
        kernel, step = block.kernel, float(np.max(block.kernel.step or 1.0))
        if isinstance(kernel, NoUTurn) and kernel.caution and is_chosen_by_warmup(plan, block):
            longer = hmc_for(spread(plan, block, draws))
            kernel = replace(longer, caution=kernel.caution, step=step, largest_step=step)
        elif kernel.needs_gradient:
            kernel = replace(kernel, caution=kernel.caution + 1, step=step / 2, largest_step=step / 2)
        return replace(block, kernel=kernel)

    return plan.with_each(careful).noting("Divergences led to a smaller step and another warm-up.")
