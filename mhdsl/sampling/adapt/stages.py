"""What a stage is, and ways to make one from others."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from mhdsl.sampling import evaluate, tuning
from mhdsl.sampling.chains import Draws
from mhdsl.sampling.explore.failures import failure_near_mass
from mhdsl.sampling.explore.starts import are_negligible
from mhdsl.sampling.metric import diagonal_of
from mhdsl.sampling.plan import Plan

Stage = Callable[[Plan, Draws], Plan]


def in_turn(*stages: Stage) -> Stage:
    def each(plan: Plan, draws: Draws) -> Plan:
        for stage in stages:
            plan = stage(plan, draws)
        return plan

    return each


def look_for_failures(plan: Plan, draws: Draws) -> Plan:
    """Of the arithmetic near the mass, if any proposal has met one."""
    if plan.is_hopeless or not draws.statistic("n_invalid").any():
        return plan
    failure = failure_near_mass(plan.target, plan.target.settings, draws.positions, plan.warmup)
    return plan if failure is None else replace(plan, failures=failure[None])


def rescuing(stage: Stage) -> Stage:
    """First, chains that are stuck where there is no mass join the best one, and take its draws."""

    def rescue(plan: Plan, draws: Draws) -> Plan:
        if draws.done > 1 and plan.context.options.initial is None:
            levels = draws.statistic("lp")[:, draws.done // 2 :].mean(1)
            if (stranded := are_negligible(levels, plan.target.size)).any():
                chains = np.where(stranded, levels.argmax(), np.arange(len(levels)))
                gradients = None if draws.gradients is None else draws.gradients[chains]
                draws = replace(draws, positions=draws.positions[chains], gradients=gradients)
                plan = replace(plan, positions=plan.positions[chains])
        return stage(plan, draws)

    return rescue


def recentring(stage: Stage) -> Stage:
    """First, group effects get better coordinates, and the draws are moved into those."""

    def recentre(plan: Plan, draws: Draws) -> Plan:
        target, refit, shape = plan.target, plan.target.recentring, draws.positions.shape
        if refit is None or draws.gradients is None or len(draws.rows) < tuning.FEWEST_TO_FIT:
            return stage(plan, draws)
        settings = refit.refit(target.settings, draws.rows, draws.gradients.reshape(draws.rows.shape))
        move = partial(refit.moved, target.settings, settings)
        log_densities, gradients = evaluate.gradients(target, settings, rows := move(draws.rows))
        if math.isfinite(log_densities.sum() + gradients.sum()):
            draws = replace(draws, positions=rows.reshape(shape), gradients=gradients.reshape(shape))
            draws.stored = np.concatenate((log_densities.reshape(1, *shape[:2]), draws.stored[1:]))
            plan = plan.in_coordinates(replace(target, settings=settings), move)
            plan = plan.with_each(lambda block: replace(block, metric=diagonal_of(block.metric)))
        return stage(plan, draws)

    return recentre
